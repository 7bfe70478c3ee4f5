"""Types a library call by running it on small samples, so that a new rule needs no typing rule."""

import contextlib
import functools
import math
import warnings
from typing import Any

import numpy as np

from adgen.analysis.traits import generator_classes
from adgen.ir.nodes import Callee, Operand, Var, map_leaves, variables
from adgen.ir.types import Kind, Size, Type, array, other, type_of_constant

# The rank or dtype of their results depends on the values or the sizes.
_UNPREDICTABLE = """squeeze eig eigvals roots poly real_if_close cov corrcoef sqrtm logm funm schur polyfit
min_scalar_type""".split()
_LARGEST_SAMPLE = 200_000


class _NoSample(Exception):
    pass


def _sample(own: Type, size: int) -> Any:
    if isinstance(own.items, tuple):
        return tuple(_sample(item, size) for item in own.items)
    if own.items is not None and own.cls in (list, tuple):
        return [_sample(own.items, size)] * size
    if own.cls and own.cls in generator_classes():
        return own.cls(np.random.PCG64(0))
    if not own.is_known or own.dtype is None:
        raise _NoSample
    if own.is_scalar:
        value = own.dtype.type(size if own.size is not None else size // 6)
        return value.item() if own.kind is Kind.PYTHON else value
    shape = [dim if isinstance(dim, int) else size for dim in own.dims]
    if math.prod(shape) > _LARGEST_SAMPLE:
        raise _NoSample
    values = np.full(shape, 0 if own.has_dtype("iu") else 1 / size)
    if own.has_dtype("fc") and len(shape) >= 2 and shape[-1] == shape[-2]:
        values += np.eye(shape[-1])  # positive definite, as factorisations need
    return values.astype(own.dtype)


def _describe(value: Any) -> Type:
    if type(value) is np.ndarray:
        return array(value.dtype, tuple(Size() for _ in value.shape))
    if isinstance(value, tuple | list):
        return other(type(value), tuple(map(_describe, value)))
    return Type() if isinstance(value, np.ndarray) else type_of_constant(value)


def _run(function: Callee, args: Operand, kwargs: Operand, size: int) -> Any:
    args, kwargs = map_leaves(
        lambda leaf: _sample(leaf.type, size) if type(leaf) is Var else leaf, (args, kwargs)
    )
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return function(*args, **kwargs)


def _first_that_runs(function: Callee, args: Operand, kwargs: Operand) -> Any:
    """An axis of unknown length may have to match one whose length is known."""
    dims = (dim for var in variables((args, kwargs)) if var.type.ndim for dim in var.type.dims)
    *sizes, last = dict.fromkeys([6, *(dim for dim in dims if isinstance(dim, int) and dim > 1)])
    for size in sizes:
        with contextlib.suppress(ValueError):
            return _run(function, args, kwargs, size)
    return _run(function, args, kwargs, last)


def probe(function: Callee, args: Operand, kwargs: Operand) -> Type:
    """The dtype and rank of a pure function's result, or the unknown type."""
    if getattr(function, "__name__", "") in _UNPREDICTABLE or "scimath" in (
        getattr(function, "__module__", None) or ""
    ):
        return Type()
    try:
        result = _first_that_runs(function, args, kwargs)
        if isinstance(result, tuple | list) and len(result) != len(_run(function, args, kwargs, 12)):
            return Type()
    except Exception:  # the samples did not suit it, which says nothing about the real arguments
        return Type()
    if getattr(function, "__name__", "") == "lstsq" and function is not np.linalg.lstsq:
        # SciPy's residues are a scalar or an empty array, as the sizes and the rank fall out.
        x, residues, *rest = map(_describe, result)
        return other(tuple, (x, Type(Kind.NUMPY | Kind.ARRAY, residues.dtype), *rest))
    return _describe(result)


@functools.cache
def probe_scalars(function: Callee, *operands: tuple[Any, bool]) -> Type:
    """The result for scalars, each given as (dtype, whether it is a Python number)."""
    samples = [dtype.type(1).item() if is_python else dtype.type(1) for dtype, is_python in operands]
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return _describe(function(*samples))
    except (TypeError, ValueError, ArithmeticError):
        return Type()
