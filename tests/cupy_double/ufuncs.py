"""Elementwise functions, which take only device arrays and scalars."""

import numpy as np

from cupy_double.array import host_key, ndarray
from cupy_double.calls import check_keywords, leaves, run
from cupy_double.table import names

AT_DTYPES = {"numpy.add": "i4 i8 u4 u8 f2 f4 f8", "numpy.subtract": "i4 u4"}


def _check_operands(operands):
    for operand in operands:
        if not isinstance(operand, ndarray | int | float | complex | np.number | np.bool_):
            raise TypeError(f"Unsupported type {type(operand)}")


def flush_denormals(array):
    host = array._host
    if host.dtype == np.float32:
        np.copyto(host, np.copysign(0, host), where=abs(host) < np.finfo(np.float32).tiny)
    return array


class ufunc:
    __module__ = "cupy"

    def __init__(self, dotted, function):
        self._dotted, self._function = dotted, function
        self.name = self.__name__ = dotted.rpartition(".")[2]

    def __call__(self, *args, **kwargs):
        check_keywords(self._dotted, args, kwargs)
        _check_operands([*args, *(out for out in leaves(kwargs.get("out")) if out is not None)])
        results = run(self._function, args, kwargs)
        for result in leaves(results):
            flush_denormals(result)
        return results

    def _method(self, name):
        if names.counterpart(f"{self._dotted}.{name}") is None:
            raise NotImplementedError(f"`{names.counterpart(self._dotted)}.{name}` is not supported yet")
        return getattr(self._function, name)

    def outer(self, a, b):
        _check_operands([a, b])
        return run(self._method("outer"), (a, b), {})

    def reduce(self, array, axis=0, dtype=None, out=None, keepdims=False):
        _check_operands([array])
        return run(self._method("reduce"), (array, axis, dtype, out, keepdims), {})

    def accumulate(self, array, axis=0, dtype=None, out=None):
        _check_operands([array])
        return run(self._method("accumulate"), (array, axis, dtype, out), {})

    def reduceat(self, array, indices, axis=0, dtype=None, out=None):
        _check_operands([array])
        return run(self._method("reduceat"), (array, indices, axis, dtype, out), {})

    def at(self, a, indices, b=None):
        method = self._method("at")
        _check_operands([a, b])
        if a.dtype.str[1:] not in AT_DTYPES.get(self._dotted, "i4 i8 u4 u8 f4 f8").split():
            raise TypeError(f"cupy.{self.name}.at does not support {a.dtype}")
        run(method, (a, host_key(indices, a.shape)[0], b), {})
