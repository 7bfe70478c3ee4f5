"""Lowers each array operation to a loop nest of its own. Fusion joins them afterwards."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from adgen.analysis import traits
from adgen.analysis.aliasing import Memory
from adgen.analysis.inference import reduced_axes
from adgen.backends.nests.loops import (
    Affine,
    Apply,
    Buffer,
    Expr,
    Indices,
    Raw,
    Whole,
    assignment,
    packed,
)
from adgen.backends.numba.emitter import ONE, ZERO, Array, Emitter, Support, Unsupported, literal
from adgen.backends.numba.indexing import subscript, true_positions
from adgen.backends.numba.scalars import element
from adgen.ir.nodes import Alias, Callee, Op, Operand, Var, type_of
from adgen.ir.types import Type

BOOL = np.dtype(bool)
Lower = Callable[..., Array | list[Array] | None]
L = TypeVar("L", bound=Lower)
LOWERINGS: dict[Callee, Lower] = {}


def _numba_type(own: Type) -> str:
    name = "boolean" if own.has_dtype("b") else np.dtype(own.dtype).name
    return f"{name}[{':, ' * (len(own.dims) - 1)}::1]" if own.dims else name


def in_interpreter(function: str | Support, types: str, args: tuple[Expr, ...]) -> Apply:
    """A call of one of the module's plain functions, which returns a tuple of these Numba types."""
    return Apply(
        Support("in_python", "running"), (Apply("__name__", ()), cast(Expr, function), types, packed(args))
    )


def is_constant(op: Op) -> bool:
    """Whether it makes an array from nothing but numbers, as `np.hanning(64)` does."""
    return bool(op.args) and all(type(arg) in (int, float, bool) for arg in (*op.args, *op.kwargs.values()))


class Operations(Emitter):
    def __init__(self, memory: Memory, callback: Callable[[Op], str]) -> None:
        """`callback` defines a function that runs one operation in NumPy, and gives its name."""
        super().__init__()
        self.memory, self.callback = memory, callback
        self.values: dict[Var, Array] = {}
        self.strided: set[object] = set()  # the counters of loops whose step is not 1
        self.empties: set[Buffer | None] = set()  # from `np.empty`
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

    def real(self, operand: Operand) -> Array:
        if (value := self.value(operand)).dtype.kind != "f":
            raise Unsupported
        return value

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
        arrays = list(map(Array.over, results))
        return [self.copy(x) for x in arrays] if is_constant(op) else arrays  # the callback keeps its own

    def select(self, x: Operand | Array, index: Operand) -> Array:
        # A derivative's scalar indices are those that its statement has already checked.
        array = x if isinstance(x, Array) else self.value(x)
        is_checked = not self.op.context.derivative
        return subscript(
            self, array, index, self.value, self.positions_in, self.strided, is_checked=is_checked
        )

    def positions_in(self, mask: Var) -> list[Array]:
        """A mask that cannot change is searched once, so that all that it picks has one length."""
        key = "positions", mask, self.values[mask]
        if found := next((scope.known[key] for scope in self.scopes if key in scope.known), None):
            return cast(list[Array], found)
        found = true_positions(self, self.values[mask])
        if not self.memory.writes(mask):
            self.scopes[-1].known[key] = found
        return found

    def lower(self, op: Op) -> Array | list[Array] | None:
        self.op = op
        if lowering := LOWERINGS.get(op.function):
            return lowering(self, *op.args, **op.kwargs)
        operands = list(map(self.value, op.args))
        dims = self.broadcast([x.dims for x in operands])
        operands = [self.stretched(x, dims) for x in operands]
        return self.computed(
            dims, lambda at: element(self, op, [x.at(at) for x in operands], [x.dtype for x in operands])
        )


def _has_idle_dtype(op: Op) -> bool:
    return op.kwargs.keys() == {"dtype"} and all(type_of(arg).dtype == op.out.type.dtype for arg in op.args)


def can_lower(op: Op) -> bool:
    """Whether it is worth trying. Each attempt that fails starts the kernel again."""
    if op.function not in LOWERINGS:
        is_plain = len(op.outs) == 1 and not op.unpacks and (not op.kwargs or _has_idle_dtype(op))
        return is_plain and traits.is_elementwise(op.function)
    try:
        inspect.signature(LOWERINGS[op.function]).bind(None, *op.args, **op.kwargs)
    except TypeError:
        return False
    return True


def lowers(*functions: Callee) -> Callable[[L], L]:
    def register(lowering: L) -> L:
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


def with_axes(x: Array, axes: list[int], ndim: int) -> Array:
    lengths = iter(x.dims)
    dims = [ONE if axis in axes else next(lengths) for axis in range(ndim)]
    return x.viewed(dims, lambda own: [index for axis, index in enumerate(own) if axis not in axes])
