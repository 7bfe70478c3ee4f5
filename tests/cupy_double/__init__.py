"""A strict stand-in for CuPy that computes with NumPy, so that device code can be tested without a GPU.

It refuses what CuPy refuses, and where CuPy's result is undefined it raises or differs from NumPy on purpose.

    with cupy_double.installed() as device:
        import cupy
        ...
        assert device.waits == 0
"""

import contextlib
import os
import sys
from pathlib import Path

from cupy_double.array import UndefinedOnDevice, ndarray, to_device, to_host
from cupy_double.device import DEVICE
from cupy_double.modules import build_modules

__all__ = ["UndefinedOnDevice", "environment", "installed", "ndarray", "set_aside", "to_device", "to_host"]


_REAL = {}  # the real CuPy's modules, while the double stands in


def _take_cupy_modules():
    loaded = [name for name in sys.modules if name.partition(".")[0] in ("cupy", "cupyx")]
    return {name: sys.modules.pop(name) for name in loaded}


@contextlib.contextmanager
def installed():
    """Makes `cupy` and `cupyx` the double, and yields the devices' record with its counts at zero."""
    _REAL.update(_take_cupy_modules())
    sys.modules.update(build_modules())
    DEVICE.reset()
    try:
        yield DEVICE
    finally:
        _take_cupy_modules()
        sys.modules.update(_REAL)
        _REAL.clear()


@contextlib.contextmanager
def set_aside():
    """Lets the real CuPy be imported, even while the double is installed."""
    if getattr(sys.modules.get("cupy"), "ndarray", None) is not ndarray:
        yield
        return
    double = _take_cupy_modules()
    sys.modules.update(_REAL)
    try:
        yield
    finally:
        _REAL.update(_take_cupy_modules())
        sys.modules.update(double)


def environment():
    """The `env` for a subprocess in which `import cupy` gives the double."""
    here = Path(__file__).resolve().parent
    paths = [str(here / "site"), str(here.parent), os.environ.get("PYTHONPATH")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}
