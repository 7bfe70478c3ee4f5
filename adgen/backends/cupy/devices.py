"""Chooses the device for a call of a live derivative."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from adgen.backends.cupy.helpers import device_of

# Makes a context in which one device is current. Each call takes its own, since threads cannot share one.
OnDevice = Callable[[], contextlib.AbstractContextManager[Any]]


def choose_device(arguments: Any) -> OnDevice:
    """The device of the first CuPy array, or else the one that is current now."""
    try:
        import cupy as cp
    except ImportError:
        return contextlib.nullcontext  # the generated code says what to install
    if not cp.is_available():
        return contextlib.nullcontext
    device = device_of(arguments, cp.ndarray) or cp.cuda.Device()
    return functools.partial(cp.cuda.Device, device.id)


def on_chosen_device(run: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(run)
    def call(*values: Any) -> Any:
        on_device = choose_device(values)
        with on_device():
            return run(*values)

    return call
