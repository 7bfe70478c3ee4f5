"""Pauses the cycle collector while adgen loads and compiles.

Both make many objects and little garbage. With Numba loaded, one full collection takes longer than either.
"""

import contextlib
import gc
import itertools
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def making_lasting_objects() -> Iterator[None]:
    """For imports. Their objects join the oldest generation at once, and so are spared two collections."""
    with collector_paused():
        yield
        if not gc.get_freeze_count():  # or the program's own frozen objects would thaw too
            gc.freeze()
            gc.unfreeze()


_compilations = itertools.count()


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """The first compilation makes mostly objects that last, such as the syntax trees of rules."""
    with collector_paused() if next(_compilations) else making_lasting_objects():
        yield
