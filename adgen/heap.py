"""Keeps the C library from returning a derivative's memory to the system between calls."""

import functools

import numpy as np

_LARGEST_ADAPTED_TO = 32 * 2**20 - 2**16


@functools.cache
def retain_freed_memory() -> None:
    """glibc holds on to twice the largest block that was ever freed, up to 64 MiB, unless told otherwise.

    A tape is many smaller blocks, so every call would fault its pages in anew. This block is never touched.
    """
    np.empty(_LARGEST_ADAPTED_TO, np.uint8)
