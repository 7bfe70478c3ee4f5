"""The modules `cupy` and `cupyx`. They hold a subset of the real ones' names, and nothing else."""

import contextlib
import functools
import importlib.machinery
import importlib.util
import types

import numpy as np

from cupy_double.array import ndarray
from cupy_double.calls import run
from cupy_double.device import DEVICE, DEVICE_COUNT, Device
from cupy_double.kernels import ElementwiseKernel, ReductionKernel
from cupy_double.memory import MemoryPointer, UnownedMemory
from cupy_double.methods import complete_ndarray, counterpart_of
from cupy_double.random import random_members
from cupy_double.table import names
from cupy_double.ufuncs import ufunc

MIRRORED = (
    *("numpy", "numpy.exceptions", "numpy.fft", "numpy.lib", "numpy.lib.stride_tricks", "numpy.linalg"),
    *("scipy", "scipy.fft", "scipy.linalg", "scipy.ndimage", "scipy.signal", "scipy.special"),
    *("scipy.spatial", "scipy.spatial.distance"),
)
# NumPy's own would compute on the host.
NOT_IMITATED = ("broadcast", "flatiter", "poly1d", "vectorize")


class _Indexer:
    """Stands for `mgrid`, `r_` and their like."""

    def __init__(self, host):
        self._host = host

    def __getitem__(self, key):
        return run(self._host.__getitem__, (key,), {})


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a)


@contextlib.contextmanager
def errstate(*, divide=None, over=None, under=None, invalid=None, linalg=None):
    if any((divide, over, under, invalid)):
        raise NotImplementedError
    previous = DEVICE.raises_linalg_errors
    DEVICE.raises_linalg_errors = previous if linalg is None else linalg == "raise"
    try:
        yield
    finally:
        DEVICE.raises_linalg_errors = previous


def _module(name, **members):
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None, is_package=True))
    vars(module).update(members)
    return module


def _mirror(host_name):
    """Members are made on first use, so that SciPy is imported only when needed."""
    listed = (dotted.rpartition(".") for dotted in names.NAMES - names.MODULES)
    members = {name for owner, _, name in listed if owner == host_name and name not in NOT_IMITATED}
    module = _module(names.counterpart(host_name), __all__=sorted(members))

    def load(name):
        if name not in members:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return counterpart_of(f"{host_name}.{name}")

    module.__getattr__ = load
    return module


@functools.cache
def build_modules():
    complete_ndarray()
    created = [
        *map(_mirror, MIRRORED),
        _module("cupy.random", **random_members()),
        _module("cupy.cuda", Device=Device, MemoryPointer=MemoryPointer, UnownedMemory=UnownedMemory),
        _module(
            "cupy.cuda.runtime",
            getDeviceCount=lambda: DEVICE_COUNT,
            getDeviceProperties=lambda device: {"name": b"the test double, whose timings mean nothing"},
        ),
        _module("cupyx", errstate=errstate),
    ]
    modules = {module.__name__: module for module in created}
    vars(modules["cupy"]).update(
        __version__="14.3.0",
        asnumpy=asnumpy,
        ElementwiseKernel=ElementwiseKernel,
        ReductionKernel=ReductionKernel,
        get_default_memory_pool=lambda: types.SimpleNamespace(free_all_blocks=lambda: None),
        is_available=lambda: True,
        ndarray=ndarray,
        ufunc=ufunc,
        **{name: _Indexer(getattr(np, name)) for name in ("c_", "mgrid", "ogrid", "r_")},
    )
    for name, module in modules.items():
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(modules[parent], child, module)
    return modules
