"""Keeps the C library from returning a derivative's memory to the system between calls."""

import ctypes
import functools
import os
import sys

# `mallopt`'s numbers for glibc's settings, and the bytes that adgen asks for
_MMAP_THRESHOLD, _LARGEST_BLOCK_IN_THE_HEAP = -3, 2**25  # the most that it allows
_TRIM_THRESHOLD, _MOST_RETAINED = -1, 2**29


def _is_tuned_by_user() -> bool:
    is_set = any(name.startswith("MALLOC_") and name != "MALLOC_ARENA_MAX" for name in os.environ)
    return is_set or "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "")


@functools.cache
def retain_freed_memory() -> None:
    """A tape is many small blocks, and glibc would have every call fault their pages in anew."""
    if sys.platform == "linux" and not _is_tuned_by_user():
        library = ctypes.CDLL(None)
        if hasattr(library, "gnu_get_libc_version") and library.mallopt(
            _MMAP_THRESHOLD, _LARGEST_BLOCK_IN_THE_HEAP
        ):
            library.mallopt(_TRIM_THRESHOLD, _MOST_RETAINED)
