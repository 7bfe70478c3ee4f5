"""Lowers each array operation to a loop nest of its own. Fusion joins them afterwards."""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from adgen.analysis import traits
from adgen.analysis.aliasing import Memory
from adgen.analysis.inference import axis_order, reduced_axes
from adgen.backends.nests.loops import (
    INDEX,
    Affine,
    Apply,
    Buffer,
    Expr,
    Indices,
    Load,
    Raw,
    Store,
    Whole,
    assignment,
    packed,
)
from adgen.backends.numba import contractions
from adgen.backends.numba.emitter import ONE, ZERO, Array, Emitter, Support, Unsupported, converted, literal
from adgen.backends.numba.indexing import subscript
from adgen.backends.numba.scalars import CHOOSE, element
from adgen.ir import intrinsics
from adgen.ir.nodes import Alias, Callee, Op, Operand, Var, type_of, variables
from adgen.ir.types import Type
from adgen.runtime import helpers

BOOL = np.dtype(bool)
Lower = Callable[..., Array | None]
LOWERINGS: dict[Callee, Lower] = {}


def _numba_type(own: Type) -> str:
    name = "boolean" if own.has_dtype("b") else np.dtype(own.dtype).name
    return f"{name}[{':, ' * (len(own.dims) - 1)}::1]" if own.dims else name


def in_interpreter(function: str | Support, types: str, args: tuple[Expr, ...]) -> Apply:
    """A call of one of the module's plain functions, which returns a tuple of these Numba types."""
    return Apply(Support("in_python"), (Apply("__name__", ()), cast(Expr, function), types, packed(args)))


class Operations(Emitter):
    def __init__(self, memory: Memory, callback: Callable[[Op], str]) -> None:
        """`callback` defines a function that runs one operation in NumPy, and gives its name."""
        super().__init__()
        self.memory, self.callback = memory, callback
        self.values: dict[Var, Array] = {}
        self.strided: set[object] = set()  # the counters of loops whose step is not 1
        self.written_inputs: set[Buffer] = set()
        self.op: Op

    @property
    def dtype(self) -> np.dtype[Any]:
        assert self.op.out.type.dtype is not None
        return self.op.out.type.dtype

    @property
    def hint(self) -> str:
        return self.op.out.name

    def value(self, operand: Operand) -> Array:
        if isinstance(operand, Var):
            return self.values[operand]
        if type(operand) in (list, tuple):
            return joined(
                self,
                [self.value(item) for item in operand],
                None,
                np.dtype(
                    np.result_type(*(self.value(item).dtype for item in operand), BOOL if operand else float)
                ),
            )
        own = type_of(operand)
        if not own.is_scalar or (type(operand) is int and abs(operand) >= 2**62):
            raise Unsupported
        return Array.filled(literal(operand), own.dtype)

    def count(self, operand: Operand) -> Affine:
        if not type_of(operand).is_integer:
            raise Unsupported
        return self.affine(self.value(operand).value)

    def shape(self, operand: Operand) -> Indices:
        dims = tuple(map(self.count, operand if type(operand) in (tuple, list) else [operand]))
        for length in dims:
            self.assume_at_least_zero(length)
        return dims

    def held(self, x: Array) -> Array:
        """A lazy result, made real if it is written, or if what it reads may change."""
        is_stable = not any(map(self.memory.writes, [*traits.values_read(self.op), self.op.out]))
        return x if is_stable and x.dtype == self.dtype else self.copy(x, self.hint, self.dtype)

    def as_result(self, x: Array) -> Array:
        return x if x.is_whole and x.dtype == self.dtype else self.copy(x, self.hint, self.dtype)

    def computed(self, dims: Indices, at: Callable[[Indices], Expr]) -> Array:
        if not dims and isinstance(value := at(()), Affine) and not self.memory.writes(self.op.out):
            return Array.filled(value, self.dtype)
        result = self.copy(Array(self.dtype, dims, at if dims else lambda _: value), self.hint)
        assert result.buffer
        result.buffer.named = self.op.out.named
        return result

    def measured(self, var: Var, buffer: Buffer) -> Array:
        """The array that a statement has just bound to `buffer`, with its lengths read at run time."""
        lengths = self.lengths(buffer, len(var.type.dims))
        buffer.dims = tuple(
            Affine(dim) if isinstance(dim, int) else n for dim, n in zip(var.type.dims, lengths, strict=True)
        )
        return Array.over(buffer)

    def in_python(self, op: Op) -> list[Array]:
        """What Numba cannot compile costs only its own statement."""
        if op.alias is Alias.VIEW and any(map(self.memory.writes, op.outs)):  # the kernel would get a copy
            raise Unsupported
        operands = {var: self.values[var] for var in op.operands()}
        written: list[Buffer] = []
        if op.function in traits.STORES:
            target = operands[op.args[0]]
            if not (target.dims and target.is_whole):
                raise Unsupported
            written.append(self.whole(target))
        args = tuple(Whole(self.whole(x, var.name)) if x.dims else x.value for var, x in operands.items())
        results = [
            Buffer(out.name, np.dtype(out.type.dtype), given=True, pinned=True, depth=self.depth)
            for out in op.outs
        ]
        types = f"({''.join(f'{_numba_type(out.type)}, ' for out in op.outs).rstrip()})"
        call = in_interpreter(self.callback(op), types, args)
        code = assignment(tuple(map(Whole, results)), call) if results else call
        self.add(Raw(code, (*results, *written)))
        known = {dim: n for var, x in operands.items() for dim, n in zip(var.type.dims, x.dims, strict=True)}
        for out, result in zip(op.outs, results, strict=True):
            lengths = zip(out.type.dims, self.measured(out, result).dims, strict=True)
            result.dims = tuple(self.assume_equal(known.get(dim, length), length) for dim, length in lengths)
        return list(map(Array.over, results))

    def select(self, x: Operand | Array, index: Operand) -> Array:
        # A derivative's scalar indices are those that its statement has already checked.
        array = x if isinstance(x, Array) else self.value(x)
        is_checked = not self.op.context.derivative
        return subscript(self, array, index, self.value, self.strided, is_checked=is_checked)

    def lower(self, op: Op) -> Array | None:
        self.op = op
        if lowering := LOWERINGS.get(op.function):
            try:
                inspect.signature(lowering).bind(self, *op.args, **op.kwargs)
            except TypeError:
                raise Unsupported from None
            return lowering(self, *op.args, **op.kwargs)
        if not traits.is_elementwise(op.function) or op.kwargs or op.unpacks:
            raise Unsupported
        operands = list(map(self.value, op.args))
        dims = self.broadcast([x.dims for x in operands])
        operands = [self.stretched(x, dims) for x in operands]
        return self.computed(
            dims, lambda at: element(self, op, [x.at(at) for x in operands], [x.dtype for x in operands])
        )


def lowers(*functions: Callee) -> Callable[[Lower], Lower]:
    def register(lowering: Lower) -> Lower:
        LOWERINGS.update(dict.fromkeys(functions, lowering))
        return lowering

    return register


def axes_of(axis: Operand, x: Array) -> list[int]:
    if (axes := reduced_axes(axis, len(x.dims))) is None:
        raise Unsupported
    return axes


def one_axis(axis: Operand, x: Array) -> int:
    if len(axes := axes_of(axis, x)) != 1:
        raise Unsupported
    return axes[0]


lowers(len)(
    lambda k, x: Array.filled(k.canonical(k.value(x).dims[0]), INDEX) if type_of(x).ndim else _unsupported()
)
lowers(intrinsics.dim)(lambda k, x, axis: Array.filled(k.canonical(k.value(x).dims[axis]), INDEX))
lowers(np.size)(lambda k, x: Array.filled(k.product(k.value(x).dims), INDEX))
lowers(helpers.outline)(lambda k, x: Array.filled(literal(k.dtype.type(0)), k.dtype, k.value(x).dims))
lowers(intrinsics.unpack)(lambda k, x, count: k.assume_equal(k.value(x).dims[0], Affine(count)) and None)
lowers(helpers.spread)(lambda k, value, x: k.held(k.stretched(k.value(value), k.value(x).dims)))
lowers(np.full)(
    lambda k, shape, fill_value, dtype=None: k.held(k.stretched(k.value(fill_value), k.shape(shape)))
)


def _unsupported() -> Array:
    raise Unsupported


@lowers(bool, operator.not_, int, float, math.floor, math.ceil, np.float64, np.float32)
def _scalar(k: Operations, x: Operand) -> Array:
    source, function = k.value(x), k.op.function
    if source.dims or source.dtype.kind == "c":
        raise Unsupported
    value = source.value
    if k.dtype.kind == "i" and source.dtype.kind == "f":
        k.bail_if(Apply(operator.not_, (Apply(operator.lt, (Apply(abs, (value,)), 2.0**62)),)))
        value = Apply(getattr(np, function.__name__), (value,)) if function is not int else value
    value = converted(value, source.dtype, k.dtype)
    return k.computed((), lambda _: Apply(operator.not_, (value,)) if function is operator.not_ else value)


@lowers(np.real, np.imag)
def _part(k: Operations, x: Operand) -> Array:
    source, name = k.value(x), k.op.function.__name__
    if source.dtype.kind != "c":
        return (
            source if name == "real" else k.held(Array.filled(literal(k.dtype.type(0)), k.dtype, source.dims))
        )
    return k.computed(source.dims, lambda at: Apply(f"{{}}.{name}", (source.at(at),)))


@lowers(np.zeros, np.ones, np.empty, np.zeros_like, np.ones_like, np.empty_like, helpers.zeros_for)
def _blank(k: Operations, shape: Operand, dtype: Operand = None) -> Array:
    name = k.op.function.__name__
    dims = k.value(shape).dims if "_" in name else k.shape(shape)
    if name.startswith("empty"):
        return k.allocate(k.hint, k.dtype, dims)
    return k.held(Array.filled(literal(k.dtype.type(name.startswith("ones"))), k.dtype, dims))


@lowers(np.eye, np.tri)
def _triangular(
    k: Operations, n: Operand, m: Operand = None, offset: Operand = 0, *, dtype: Operand = None
) -> Array:
    test = operator.ge if k.op.function is np.tri else operator.eq
    wanted, shift, dims = k.dtype, k.count(offset), k.shape((n, n if m is None else m))
    return k.held(
        Array(wanted, dims, lambda at: converted(Apply(test, (at[0] + shift, at[1])), BOOL, wanted))
    )


lowers(np.identity)(lambda k, n, dtype=None: _triangular(k, n))


@lowers(np.arange)
def _arange(k: Operations, start: Operand, stop: Operand = None) -> Array:
    first, last = (ZERO, k.count(start)) if stop is None else (k.count(start), k.count(stop))
    return k.held(Array(INDEX, (k.at_least_zero(last - first),), lambda at: first + at[0]))


def _truncated(k: Operations, x: Array, dtype: np.dtype[Any]) -> Array:
    """Floats as integers. What does not fit is left to NumPy."""
    if x.dtype.kind != "f" or dtype != INDEX:
        raise Unsupported

    def fits(at: Indices) -> Expr:
        return Apply(operator.lt, (Apply(abs, (x.at(at),)), 2.0**62))

    # Counting first keeps the check out of the loops, which it would stop from vectorising.
    every = range(len(x.dims))
    count = contractions.reduce(k, Array(BOOL, x.dims, fits), every, np.add, "count", every, INDEX)
    k.bail_if(Apply(operator.ne, (count.value, k.product(x.dims))))
    return Array(dtype, x.dims, lambda at: Apply(np.int64, (x.at(at),)))


@lowers(np.copy, helpers.snapshot, np.array, np.asarray, np.asanyarray, helpers.cast)
def _copy(k: Operations, a: Operand, dtype: Operand = None, order: Operand = None) -> Array:
    source = k.value(a)
    if source.dtype.kind in "fc" and k.dtype.kind in "iu":
        return k.copy(_truncated(k, source, k.dtype), k.hint)
    is_new = type(a) in (list, tuple) and source.dtype == k.dtype
    return source if is_new else k.copy(source, k.hint, k.dtype)


def shifted(axis: int, offset: Affine, indices: Indices) -> Indices:
    return (*indices[:axis], indices[axis] + offset, *indices[axis + 1 :])


def joined(
    k: Operations, parts: list[Array], axis: int | None, dtype: np.dtype[Any], new_axis: int = 0
) -> Array:
    """Concatenates along `axis`, or stacks along `new_axis`."""
    if axis is None:
        at = new_axis % (len(parts[0].dims) + 1) if parts else 0
        parts = [
            p.viewed((*p.dims[:at], ONE, *p.dims[at:]), lambda own: own[:at] + own[at + 1 :]) for p in parts
        ]
        axis = at
    if not parts or len({len(part.dims) for part in parts}) != 1 or not parts[0].dims:
        raise Unsupported
    axis %= len(dims := list(parts[0].dims))
    for part in parts[1:]:
        dims = [
            a + b if i == axis else k.assume_equal(a, b)
            for i, (a, b) in enumerate(zip(dims, part.dims, strict=True))
        ]
    result, start = k.allocate(k.hint if k.op.outs else "", dtype, dims), ZERO
    for part in parts:
        k.assign(result.viewed(part.dims, functools.partial(shifted, axis, start)), part)
        start += part.dims[axis]
    return result


@lowers(np.concatenate, np.stack)
def _join(k: Operations, arrays: Operand, axis: Operand = 0) -> Array:
    if type(arrays) not in (list, tuple) or type(axis) is not int:
        raise Unsupported
    return joined(
        k, list(map(k.value, arrays)), axis if k.op.function is np.concatenate else None, k.dtype, axis
    )


@lowers(np.transpose, np.swapaxes, np.moveaxis, np.expand_dims)
def _moved(k: Operations, a: Operand, *args: Operand, **kwargs: Operand) -> Array:
    if variables((args, kwargs)):
        raise Unsupported
    x = k.value(a)
    order = axis_order(k.op.function, len(x.dims), *args, **kwargs)
    return x.viewed(
        [ONE if axis is None else x.dims[axis] for axis in order],
        lambda own: [own[order.index(axis)] for axis in range(len(x.dims))],
    )


@lowers(np.reshape, np.ravel)
def _reshape(k: Operations, a: Operand, shape: Operand = -1, order: Operand = "C") -> Array:
    if k.op.function is np.ravel and shape != -1:
        order, shape = shape, -1
    if order != "C":
        raise Unsupported
    x, wanted = k.value(a), list(shape) if type(shape) in (tuple, list) else [shape]
    known = [k.shape(n)[0] for n in wanted if type(n) is not int or n != -1]
    old = [axis for axis, n in enumerate(x.dims) if k.canonical(n) != 1]
    if len(known) < len(wanted):
        size, rest = k.product(x.dims), k.product(known)
        k.assume_at_least_zero(rest - 1)
        known.insert(
            wanted.index(-1),
            size if rest == 1 else k.integer(Apply(operator.floordiv, (size, rest)), low=ZERO),
        )
    new = [axis for axis, n in enumerate(known) if n != 1]
    if [k.canonical(x.dims[axis]) for axis in old] == [k.canonical(known[axis]) for axis in new] or len(
        old
    ) == len(new) == 1:
        for before, after in zip(old, new, strict=True):
            k.assume_equal(x.dims[before], known[after])
        return x.viewed(
            known,
            lambda own: [own[new[old.index(axis)]] if axis in old else ZERO for axis in range(len(x.dims))],
        )
    if not x.dims or not known:
        raise Unsupported
    k.bail_if(Apply(operator.ne, (k.product(x.dims), k.product(known))))
    return k.reshaped(x, tuple(known), k.hint)


@lowers(operator.getitem)
def _getitem(k: Operations, x: Operand, index: Operand) -> Array:
    picked = k.select(x, index)
    return picked if traits.is_basic(index) and k.op.out.type.is_array else k.computed(picked.dims, picked.at)


@lowers(*traits.STORES)
def _store(k: Operations, target: Operand, index: Operand, value: Operand) -> None:
    function, source, whole = k.op.function, k.value(value), k.value(target)
    assert whole.buffer
    if source.dtype.kind in "fc" and not np.can_cast(source.dtype, whole.dtype, "same_kind"):
        if function is not operator.setitem:
            raise Unsupported
        source = k.copy(_truncated(k, source, whole.dtype))
    if (
        source.dtype != whole.dtype
        and whole.dtype.kind in "biu"
        and whole.dtype != INDEX
        and source.dtype != BOOL
    ):
        raise Unsupported  # the value may not fit
    if (
        source.buffer and source.buffer.storage is whole.buffer.storage
    ):  # the right side is read in full first
        source = k.copy(source)
    if any(k.values[var].buffer is whole.buffer for var in variables(index)):
        raise Unsupported
    if function is intrinsics.subtract_from:
        positive = source
        source = Array(
            whole.dtype,
            source.dims,
            lambda at: Apply(operator.neg, (converted(positive.at(at), positive.dtype, whole.dtype),)),
        )
    if (
        isinstance(index, Var)
        and index.type.has_dtype("b")
        and not source.dims
        and index.type.ndim == len(whole.dims)
    ):
        return _store_where(k, whole, k.value(index), source, function is not operator.setitem)
    if function in (intrinsics.add_to, intrinsics.subtract_from) and not traits.is_basic(index):
        raise Unsupported  # a repeated index counts once
    k.assign(k.select(target, index), source, accumulates=function is not operator.setitem)


def _store_where(k: Operations, target: Array, mask: Array, source: Array, adds: bool) -> None:
    for own, other in zip(target.dims, mask.dims, strict=True):
        k.assume_equal(own, other)

    def store(at: Indices) -> None:
        place, new = target.at(at), converted(source.value, source.dtype, target.dtype)
        assert isinstance(place, Load)
        k.add(
            Store(
                place, Apply(CHOOSE, (mask.at(at), Apply(operator.add, (place, new)) if adds else new, place))
            )
        )

    k.nest(target.dims, store)


_COMBINERS: dict[str, np.ufunc] = {"max": np.maximum, "min": np.minimum, "prod": np.multiply}


@lowers(np.sum, np.prod, np.mean, np.max, np.min, np.amax, np.amin, np.any, np.all)
def _reduce(
    k: Operations, a: Operand, axis: Operand = None, *, dtype: Operand = None, keepdims: Operand = False
) -> Array:
    x, name, wanted = k.value(a), k.op.function.__name__, k.dtype
    axes = reduced_axes(axis, len(x.dims))
    combine = _COMBINERS.get(name.removeprefix("a"), np.add)
    if axes is None or isinstance(keepdims, Var) or (combine is not np.add and x.dtype.kind not in "fi"):
        raise Unsupported
    if name in ("any", "all"):
        flags = Array(BOOL, x.dims, lambda at: converted(x.at(at), x.dtype, BOOL))
        total = contractions.reduce(k, flags, axes, combine, "", dtype=INDEX)
        needed = ONE if name == "any" else k.product([x.dims[axis] for axis in axes])
        result = k.computed(total.dims, lambda at: Apply(operator.ge, (total.at(at), needed)))
    else:
        result = total = contractions.reduce(k, x, axes, combine, k.hint, dtype=wanted)
    if name == "mean":
        count = converted(k.product([x.dims[axis] for axis in axes]), INDEX, wanted)
        result = k.computed(total.dims, lambda at: Apply(operator.truediv, (total.at(at), count)))
    return with_axes(result, axes, len(x.dims)) if keepdims else result


def with_axes(x: Array, axes: list[int], ndim: int) -> Array:
    lengths = iter(x.dims)
    dims = [ONE if axis in axes else next(lengths) for axis in range(ndim)]
    return x.viewed(dims, lambda own: [index for axis, index in enumerate(own) if axis not in axes])


@lowers(helpers.unbroadcast, helpers.unbroadcast_stored)
def _unbroadcast(k: Operations, x_b: Operand, x: Operand) -> Array:
    wide, dims = k.value(x_b), tuple(map(k.canonical, k.value(x).dims))
    if len(wide.dims) < len(dims):
        wide = with_axes(wide, list(range(len(dims) - len(wide.dims))), len(dims))
    extra = len(wide.dims) - len(dims)
    axes = [
        axis
        for axis, n in enumerate(wide.dims)
        if (axis < extra or dims[axis - extra] == 1) and k.canonical(n) != 1
    ]
    if axes:
        wide = with_axes(contractions.reduce(k, wide, axes, np.add, k.hint), axes, len(wide.dims))
    result = k.stretched(wide, dims)
    return result if (axes or dims) and result.buffer and wide.dims[extra:] == dims else k.held(result)
