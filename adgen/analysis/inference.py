"""The type, symbolic shape and aliasing of an operation's result."""

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from adgen.analysis import traits
from adgen.analysis.index_types import indexed_type
from adgen.analysis.probing import probe, probe_scalars
from adgen.ir import intrinsics
from adgen.ir.nodes import Alias, Callee, Operand, Var, made_by, type_of, variables
from adgen.ir.types import (
    BOOL,
    COMPLEX,
    FLOAT,
    INT,
    Dim,
    Kind,
    Shape,
    Size,
    Type,
    array,
    broadcast,
    broadcast_dim,
    join,
    other,
    promote,
    scalar,
    unknown_shape,
)
from adgen.rules.registry import CONSTANTS, PRIMITIVES
from adgen.runtime import helpers

_RULES: dict[Callee, Callable[..., Type]] = {}


def _types(*functions: Callee) -> Callable[[Callable[..., Type]], Callable[..., Type]]:
    """Registers a typing rule, which takes the function and then the operands of a call."""

    def register(rule: Callable[..., Type]) -> Callable[..., Type]:
        _RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


def _always(result: Type, *functions: Callee) -> None:
    _types(*functions)(lambda *args, **kwargs: result)


_always(
    BOOL, bool, operator.not_, operator.is_, operator.is_not, operator.contains, np.isscalar, np.iscomplexobj
)
_always(BOOL, np.allclose, np.array_equal, helpers.fits, helpers.overlaps)
_always(BOOL, helpers.are_floats, helpers.are_plain)
_always(INT, int, np.ndim)
_always(FLOAT, float)
_always(COMPLEX, complex)
_always(other(str), str, repr, format, intrinsics.formatted)
_always(other(tuple, INT), np.shape)
_always(other(np.dtype), np.result_type)
_always(other(list), intrinsics.new_tape)
_types(operator.getitem)(lambda _, x, index: indexed_type(x, index))


def computed(dtype: Any, shape: Shape) -> Type:
    """What NumPy returns from a computation: a scalar where there are no axes."""
    if isinstance(shape, tuple):
        return array(dtype, shape) if shape else scalar(dtype)
    return Type(Kind.NUMPY | Kind.ARRAY, dtype, shape)


def _elementwise(function: Callee, args: tuple[Operand, ...]) -> Type:
    types = [type_of(arg) for arg in args]
    if any(own.kind is Kind.OTHER for own in types):
        return Type()
    shape = broadcast(own.shape for own in types)
    sample = Type()
    if all(own.dtype is not None for own in types):
        sample = probe_scalars(function, *((own.dtype, own.kind is Kind.PYTHON) for own in types))
    dtype = sample.dtype
    if dtype is None and function in traits.COMPARISONS:
        dtype = np.dtype(bool)
    if traits.is_math(function):
        return scalar(dtype or float, Kind.PYTHON)
    if function is np.where:
        return array(promote(types[1:]), shape)
    if function in (max, min):
        return replace(join(*types), dtype=promote(types), size=None)
    all_python = all(Kind.PYTHON in own.kind for own in types)
    if function is operator.pow and all_python and types[0].has_dtype("bi") and types[1].has_dtype("i"):
        # In Python, an integer to a negative power is a float.
        dtype = None if isinstance(args[1], Var) else np.dtype(float if args[1] < 0 else int)
    result = computed(dtype, shape)
    if all_python and not isinstance(function, np.ufunc):
        only_python = all(own.kind is Kind.PYTHON for own in types)
        return replace(result, kind=Kind.PYTHON if only_python else result.kind | Kind.PYTHON)
    return replace(result, kind=Kind.ARRAY) if any(own.is_array and own.ndim for own in types) else result


def _length(dim: Dim) -> Type:
    return replace(INT, size=dim)


@_types(len, intrinsics.dim)
def _dim(_: Callee, x: Operand, axis: Operand = 0) -> Type:
    own = type_of(x)
    known = own.ndim and type(axis) is int and -own.ndim <= axis < own.ndim
    return _length(own.dims[axis]) if known else INT


@_types(np.size)
def _size(_: Callee, x: Operand) -> Type:
    return _length(type_of(x).dims[0]) if type_of(x).ndim == 1 else INT


def dim_of(length: Operand) -> Dim:
    if isinstance(length, Var):
        return length.type.size if length.type.size is not None else Size(("value", length))
    return int(length) if length >= 0 else Size()


def _shape_from(shape: Operand) -> Shape:
    if op := made_by(shape, np.shape):
        return type_of(op.args[0]).shape
    if type(shape) in (tuple, list):
        return tuple(map(dim_of, shape))
    return (dim_of(shape),) if type_of(shape).is_integer else unknown_shape()


def _dtype(given: Operand, default: Any) -> Any:
    if isinstance(given, Var):
        op = made_by(given, np.result_type)
        return promote(map(type_of, op.args)) if op else None
    return default if given is None else np.dtype(given)


@_types(np.zeros, np.ones, np.empty)
def _blank(_: Callee, shape: Operand, dtype: Operand = None, order: str = "C") -> Type:
    return array(_dtype(dtype, float), _shape_from(shape))


@_types(np.full)
def _full(_: Callee, shape: Operand, fill_value: Operand, dtype: Operand = None) -> Type:
    return array(_dtype(dtype, type_of(fill_value).dtype), _shape_from(shape))


@_types(np.eye, np.identity, np.tri)
def _square(
    function: Callee, n: Operand, m: Operand = None, k: Operand = 0, *, dtype: Operand = None
) -> Type:
    if function is np.identity:
        m, dtype = None, dtype or m
    return array(_dtype(dtype, float), (dim_of(n), dim_of(n if m is None else m)))


@_types(np.arange)
def _arange(_: Callee, stop: Operand) -> Type:
    if not type_of(stop).is_integer:
        raise TypeError
    return array(int, (dim_of(stop),))


def _nested(items: Operand) -> Type:
    """The array that NumPy makes of an operand."""
    own = type_of(items)
    if type(items) not in (tuple, list):
        if isinstance(own.items, Type):
            return probe(np.array, (items,), {})
        return array(own.dtype, own.shape if own.kind is not Kind.OTHER else unknown_shape())
    parts = [_nested(item) for item in items]
    if not parts:
        return array(float, (0,))
    inner = next((part.shape for part in parts if part.ndim is not None), None)
    return array(promote(parts), (len(parts), *inner) if isinstance(inner, tuple) else unknown_shape())


@_types(np.array, np.asarray, np.asanyarray, np.copy, np.zeros_like, np.ones_like, np.empty_like)
def _converted(function: Callee, a: Operand, dtype: Operand = None, order: Operand = None) -> Type:
    result = _nested(a)
    if function is np.copy:
        return result
    result = array(_dtype(dtype, result.dtype), result.shape)
    is_from_tuples = result.has_dtype("V") and not type_of(a).is_array  # each is a record, and no axis
    return replace(result, shape=unknown_shape()) if is_from_tuples else result


@_types(helpers.constant, helpers.snapshot, helpers.preserve, helpers.outline, helpers.zeros_for)
def _same(function: Callee, x: Operand) -> Type:
    own = type_of(x)
    if function is helpers.zeros_for and Kind.OTHER not in own.kind:
        return array(own.dtype, own.shape)
    return own


@_types(helpers.unbroadcast, helpers.unbroadcast_stored, helpers.spread)
def _reshaped_like(function: Callee, value: Operand, x: Operand) -> Type:
    dtype = promote([type_of(value), type_of(x)]) if function is helpers.spread else type_of(value).dtype
    result = computed(dtype, type_of(x).shape)
    return replace(result, kind=Kind.ARRAY) if type_of(x).is_array and type_of(x).ndim is None else result


@_types(helpers.cast)
def _cast(_: Callee, value: Operand, x: Operand) -> Type:
    return computed(type_of(x).dtype, type_of(value).shape)


_types(helpers.check_seed, helpers.copy_like)(lambda _, seed, x: type_of(x))
_types(helpers.last_writes)(lambda _, x, index: indexed_type(x, index))


@_types(np.real, np.imag)
def _part(_: Callee, x: Operand) -> Type:
    own = type_of(x)
    return replace(own, dtype=None if own.dtype is None else own.dtype.type(0).real.dtype, size=None)


def reduced_axes(axis: Operand, ndim: int) -> list[int] | None:
    """The axes of a reduction, or None if they are known only at run time."""
    if axis is None:
        return list(range(ndim))
    axes = axis if type(axis) is tuple else (axis,)
    return sorted(a % ndim for a in axes) if all(type(a) is int and -ndim <= a < ndim for a in axes) else None


@_types(np.sum, np.mean, np.prod, np.max, np.min, np.amax, np.amin, np.any, np.all)
def _reduced(
    function: Callee, a: Operand, axis: Operand = None, *, dtype: Any = None, keepdims: Any = False
) -> Type:
    own = _nested(a)
    dtype = _dtype(dtype, None if own.dtype is None else function(np.ones(1, own.dtype)).dtype)
    if axis is None and keepdims is False:
        return scalar(dtype)
    if own.ndim is None:
        return computed(dtype, frozenset([("reduced", own.shape, axis, keepdims)]))
    if (axes := reduced_axes(axis, own.ndim)) is None or isinstance(keepdims, Var):
        raise TypeError
    kept = [1 if i in axes else dim for i, dim in enumerate(own.dims) if keepdims or i not in axes]
    return computed(dtype, tuple(kept))


@_types(operator.matmul, np.matmul, np.dot)
def _matmul(function: Callee, a: Operand, b: Operand) -> Type:
    left, right = _nested(a), _nested(b)
    dtype = promote([left, right])
    if not left.ndim or not right.ndim or (function is np.dot and right.ndim > 2):
        return (
            computed(dtype, unknown_shape())
            if None in (left.ndim, right.ndim)
            else probe(function, (a, b), {})
        )
    batch = broadcast([left.dims[:-2], right.dims[:-2]])
    return computed(dtype, (*batch, *left.dims[-2:-1], *right.dims[1:][-1:]))


_types(np.vdot)(lambda _, a, b: scalar(promote([_nested(a), _nested(b)])))


def _flat_dim(own: Type) -> Dim:
    return own.dims[0] if own.ndim == 1 else Size(("size", own.shape))


@_types(np.outer)
def _outer(_: Callee, a: Operand, b: Operand) -> Type:
    left, right = _nested(a), _nested(b)
    return array(promote([left, right]), (_flat_dim(left), _flat_dim(right)))


_types(np.ravel)(lambda _, a, order="C": array(type_of(a).dtype, (_flat_dim(_nested(a)),)))
_types(np.reshape)(lambda _, a, shape, order="C": array(type_of(a).dtype, _shape_from(shape)))


def axis_order(function: Callee, ndim: int, *args: Operand, **kwargs: Operand) -> list[int | None]:
    """For a function that only moves or adds axes, the operand's axis behind each of the result's."""
    if variables((args, kwargs)):
        raise TypeError
    moved = function(np.broadcast_to(0, range(2, ndim + 2)), *args, **kwargs)
    return [length - 2 if length > 1 else None for length in moved.shape]


@_types(np.transpose, np.swapaxes, np.moveaxis, np.expand_dims)
def _moved(function: Callee, a: Operand, *args: Operand, **kwargs: Operand) -> Type:
    own = _nested(a)
    if own.ndim is None:
        return array(own.dtype, unknown_shape())
    order = axis_order(function, own.ndim, *args, **kwargs)
    return array(own.dtype, tuple(1 if axis is None else own.dims[axis] for axis in order))


@_types(np.roll, np.flip, np.fliplr, np.flipud)
def _rearranged(_: Callee, a: Operand, *args: Operand, **kwargs: Operand) -> Type:
    if not (type_of(a).is_array and type_of(a).ndim):
        raise TypeError
    return array(type_of(a).dtype, type_of(a).shape)


@_types(np.diag)
def _diag(_: Callee, v: Operand) -> Type:
    own = _nested(v)
    if own.ndim == 2:
        return array(own.dtype, (own.dims[0] if own.dims[0] == own.dims[1] else Size(),))
    return array(own.dtype, own.dims * 2 if own.ndim == 1 else unknown_shape())


@_types(np.linalg.cholesky, np.linalg.inv, np.linalg.solve)
def _solved(function: Callee, a: Operand, b: Operand = None) -> Type:
    matrix, like = _nested(a), _nested(a if b is None else b)
    if not matrix.has_dtype("fc") or (b is not None and matrix.ndim != 2):
        raise TypeError
    if b is None and matrix.ndim and matrix.ndim >= 2:
        return array(matrix.dtype, (*matrix.dims[:-2], *[broadcast_dim(*matrix.dims[-2:])] * 2))
    return array(promote([matrix, like]), like.shape)


def _drawn(function: Callee, args: tuple[Operand, ...], kwargs: dict[str, Operand]) -> Type:
    if function is np.random.default_rng:
        return other(np.random.Generator)
    if function is np.random.RandomState:
        return other(np.random.RandomState)
    return probe(getattr(np.random.RandomState(0), function.__name__), args, kwargs)


def result_type(function: Callee, args: tuple[Operand, ...], kwargs: dict[str, Operand]) -> Type:
    if rule := _RULES.get(function):
        try:
            return rule(function, *args, **kwargs)
        except (TypeError, ValueError):  # a form of the call that the rule does not cover
            pass
    elif traits.is_elementwise(function) and not kwargs and (function is not np.where or len(args) == 3):
        return _elementwise(function, args)
    if traits.is_random(function):
        return _drawn(function, args, kwargs)
    result = probe(function, args, kwargs)
    return scalar(None, Kind.PYTHON) if result.kind is Kind.ANY and function is round else result


def result_alias(
    function: Callee, args: tuple[Operand, ...], kwargs: dict[str, Operand], result: Type
) -> Alias:
    if result.is_scalar or not any(not var.type.is_scalar for var in variables((args, kwargs))):
        return Alias.FRESH
    if function is operator.getitem:
        if type_of(args[0]).items is not None:
            return Alias.VIEW
        if traits.is_basic(args[1]):
            return Alias.VIEW if result.is_array or isinstance(args[1], slice) else Alias.MAYBE
        types = map(type_of, traits.index_parts(args[1]))
        return Alias.FRESH if any(t.cls is list or (t.is_array and t.ndim) for t in types) else Alias.MAYBE
    if function in (helpers.unbroadcast, helpers.unbroadcast_stored):
        wider, own = type_of(args[0]), result
        return Alias.FRESH if wider.ndim and own.ndim and wider.ndim > own.ndim else Alias.MAYBE
    if type(args[0] if args else None) in (list, tuple) or (
        function is np.diag and type_of(args[0]).ndim == 1
    ):
        return Alias.FRESH if function in PRIMITIVES or function in CONSTANTS else Alias.MAYBE
    if function in PRIMITIVES and PRIMITIVES[function].bind(args, kwargs):
        return PRIMITIVES[function].alias
    fresh = function in CONSTANTS or traits.is_elementwise(function) or function in _MAKE_NEW
    return Alias.FRESH if fresh and function not in traits.IN_PLACE else Alias.MAYBE


_MAKE_NEW = {
    helpers.copy_like,
    helpers.last_writes,
    np.full_like,
    np.hstack,
    np.vstack,
    np.pad,
    np.tile,
    np.sort,
}
