"""Builds the loop IR: scopes, sizes that are assumed equal, and arrays as functions of their indices."""

from __future__ import annotations

import contextlib
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from adgen.backends.nests.loops import (
    INDEX,
    Affine,
    Apply,
    Bail,
    Buffer,
    Control,
    Effects,
    Expr,
    Indices,
    Load,
    Nest,
    Raw,
    Statement,
    Store,
    View,
    Whole,
    assignment,
    packed,
)

SHORT = 4  # axes up to this long are unrolled, so that short arrays live in scalars
ZERO, ONE = Affine(0), Affine(1)


def is_short(length: Affine) -> bool:
    return not length.terms and length.constant <= SHORT


@dataclass(frozen=True)
class Support:
    """A definition in a module that imports Numba, which waits until a generated module is loaded."""

    name: str
    module: str = "support"


PRODUCT, GREATEST = Support("matmul_into", "blas"), Support("greatest")


class Unsupported(Exception):
    """The kernel cannot do this itself."""


@dataclass(frozen=True)
class Array:
    """A scalar or an array. Views and constants cost nothing: they only change `at`."""

    dtype: np.dtype[Any]
    dims: Indices
    at: Callable[[Indices], Expr]
    buffer: Buffer | None = None  # if set, `at` gives its elements

    @staticmethod
    def over(buffer: Buffer) -> Array:
        return Array(buffer.dtype, buffer.dims, lambda indices: Load(buffer, indices), buffer)

    @staticmethod
    def filled(value: Expr, dtype: Any, dims: Indices = ()) -> Array:
        return Array(np.dtype(dtype), dims, lambda _: value)

    @property
    def value(self) -> Expr:
        return self.at(())

    def viewed(self, dims: Sequence[Affine], indices: Callable[[Indices], Sequence[Affine]]) -> Array:
        return Array(self.dtype, tuple(dims), lambda own: self.at(tuple(indices(own))), self.buffer)

    def probe(self) -> tuple[list[Buffer], Expr]:
        """An element at symbolic indices, which shows how the array lies in its buffer."""
        axes = [Buffer("i", INDEX) for _ in self.dims]
        return axes, self.at(tuple(map(Affine.of, axes)))

    @property
    def is_whole(self) -> bool:
        axes, element = self.probe()
        natural = tuple(ZERO if n == 1 else Affine.of(axis) for axis, n in zip(axes, self.dims, strict=True))
        return (
            self.buffer is not None
            and self.dims == self.buffer.dims
            and element in (Load(self.buffer, natural), Load(self.buffer, tuple(map(Affine.of, axes))))
        )


def converted(value: Expr, source: np.dtype[Any], wanted: np.dtype[Any]) -> Expr:
    if source == wanted:
        return value
    if source.kind == "c" and wanted.kind != "c":
        return converted(Apply("{}.real", (value,)), source.type(0).real.dtype, wanted)
    constant = value.constant if isinstance(value, Affine) and not value.terms else value
    if isinstance(constant, int | float | complex | np.generic) and (
        wanted.kind in "fc" or not isinstance(constant, float | np.floating)
    ):
        return literal(wanted.type(constant))
    return Apply(wanted.type, (value,))


def literal(value: Any) -> Expr:
    if isinstance(value, np.float64 | np.complex128 | np.bool_ | np.int64):
        value = value.item()
    return Affine(value) if type(value) is int else value


@dataclass
class Scope:
    statements: list[Statement] = field(default_factory=list)
    is_branch: bool = False
    known: dict[object, Any] = field(default_factory=dict)  # integers and checks that are already there
    equal: dict[Buffer, Affine] = field(default_factory=dict)


class Emitter:
    def __init__(self) -> None:
        self.scopes = [Scope()]
        self.written_inputs: set[Buffer] = set()

    @property
    def depth(self) -> int:
        return len(self.scopes) - 1

    def add(self, statement: Statement) -> None:
        self.scopes[-1].statements.append(statement)

    @contextlib.contextmanager
    def scope(self, *, is_branch: bool = False) -> Iterator[list[Statement]]:
        self.scopes.append(Scope(is_branch=is_branch))
        try:
            yield self.scopes[-1].statements
        finally:
            self.scopes.pop()

    def depth_of(self, *exprs: Expr) -> int:
        """The outermost scope in which these have the values that they have now."""
        effects = Effects()
        for expr in exprs:
            effects.read(expr)
        return max((self.depth if buffer.dims else buffer.depth for buffer in effects.accesses), default=0)

    def variable(self, hint: str, dtype: Any) -> Buffer:
        return Buffer(hint, np.dtype(dtype), depth=self.depth)

    def let(self, value: Expr, dtype: Any, hint: str = "") -> Buffer:
        self.add(Store(Load(variable := self.variable(hint, dtype)), value))
        return variable

    def affine(self, value: Expr) -> Affine:
        if isinstance(value, Load) and not value.buffer.dims and value.buffer.dtype == INDEX:
            value = Affine.of(value.buffer)
        return (
            self.canonical(value)
            if isinstance(value, Affine)
            else Affine.of(self.let(Apply(np.int64, (value,)), INDEX, "index"))
        )

    def integer(self, value: Expr, hint: str = "n", low: Affine | None = None) -> Affine:
        """An integer that cannot fail, computed once, as far out as it can be."""
        depth = self.depth_of(value)
        scope = self.scopes[depth]
        if value not in scope.known:
            scope.known[value] = variable = Buffer(hint, INDEX, depth=depth, low=low)
            scope.statements.append(Store(Load(variable), value))
        return self.canonical(Affine.of(scope.known[value]))

    def at_least_zero(self, value: Affine) -> Affine:
        if (value := self.canonical(value)).is_never_negative():
            return value
        return self.integer(Apply(max, (value, ZERO)), low=ZERO) if value.terms else ZERO

    def steps_in(self, distance: Affine, step: int) -> Affine:
        """How many positions, `step` apart, lie within a distance that is not negative."""
        rounded = distance + (step - 1)
        if all(factor % step == 0 for _, factor in rounded.terms):
            return Affine(rounded.constant // step, tuple((v, factor // step) for v, factor in rounded.terms))
        return self.integer(Apply(operator.floordiv, (rounded, Affine(step))), low=ZERO)

    def product(self, factors: Sequence[Affine]) -> Affine:
        total = ONE
        for factor in map(self.canonical, factors):
            if total.terms and factor.terms:
                low = ZERO if total.is_never_negative() and factor.is_never_negative() else None
                total = self.integer(Apply(operator.mul, (total, factor)), low=low)
            else:
                total = factor * total.constant if factor.terms else total * factor.constant
        return total

    def lengths(self, buffer: Buffer, ndim: int) -> Indices:
        """Reads the axis lengths of a buffer that a statement has just bound."""
        stem = buffer.hint or "n"
        lengths = tuple(Buffer(f"{stem}_n{axis}", INDEX, depth=self.depth, low=ZERO) for axis in range(ndim))
        dims = tuple(map(Affine.of, lengths))
        if lengths:
            self.add(Raw(assignment(dims, Apply("{}.shape", (Whole(buffer),))), lengths))
        return dims

    def _check_scope(self, *exprs: Expr) -> Scope:
        """A check leaves any loop in which it is invariant, but stays in its branch."""
        branch = max((i for i, scope in enumerate(self.scopes) if scope.is_branch), default=0)
        return self.scopes[max(branch, self.depth_of(*exprs))]

    def bail_if(self, condition: Expr) -> None:
        if not any(("bail", condition) in scope.known for scope in self.scopes):
            scope = self._check_scope(condition)
            scope.known["bail", condition] = True
            scope.statements.append(Bail(condition))

    def bail_later_if(self, condition: Expr) -> None:
        """For values that a formula gets wrong, but that do no other harm until their loop ends."""
        self.add(Bail(condition, can_wait=True))

    def assume_at_least_zero(self, value: Affine) -> None:
        if not (value := self.canonical(value)).is_never_negative():
            self.bail_if(Apply(operator.lt, (value, ZERO)))
            (variable, factor), *others = value.terms or [(None, 0)]
            if (
                variable
                and factor == 1
                and not others
                and self._check_scope(value) is self.scopes[variable.depth]
            ):
                variable.low = Affine(-value.constant)

    def canonical(self, value: Affine) -> Affine:
        while any(variable in scope.equal for scope in self.scopes for variable in value.variables):
            value = value.replace(lambda v: next((s.equal[v] for s in self.scopes if v in s.equal), None))
        return value

    def assume_equal(self, a: Affine, b: Affine) -> Affine:
        """Lengths that NumPy broadcasts together are taken as equal, which lets their loops fuse."""
        a, b = self.canonical(a), self.canonical(b)
        if a != b:
            difference = b - a
            scope = self._check_scope(difference)
            self.bail_if(Apply(operator.ne, (a, b)))
            units = [
                (variable, factor)
                for variable, factor in difference.terms
                if abs(factor) == 1 and variable.high is None
            ]
            deepest = self.depth_of(difference)
            if units := [(variable, factor) for variable, factor in units if variable.depth == deepest]:
                variable, factor = units[0]
                scope.equal[variable] = Affine.of(variable) - difference * factor
        return self.canonical(a)

    def broadcast(self, shapes: Sequence[Indices]) -> Indices:
        dims = []
        for lengths in itertools.zip_longest(*map(reversed, shapes), fillvalue=ONE):
            total = ONE
            for length in map(self.canonical, lengths):
                total = length if total == 1 else total if length == 1 else self.assume_equal(total, length)
            dims.append(total)
        return tuple(reversed(dims))

    def stretched(self, x: Array, dims: Indices) -> Array:
        """`x` broadcast to exactly these lengths, after dropping any extra leading axes of length 1."""
        extra = len(dims) - len(x.dims)
        pairs = [(axis + extra, self.canonical(length)) for axis, length in enumerate(x.dims)]
        for axis, length in pairs:
            if length != 1:
                self.assume_equal(dims[axis] if axis >= 0 else ONE, length)
        return x.viewed(
            dims, lambda own: [ZERO if length == 1 or axis < 0 else own[axis] for axis, length in pairs]
        )

    def allocate(self, hint: str, dtype: Any, dims: Sequence[Affine]) -> Array:
        return Array.over(Buffer(hint, np.dtype(dtype), tuple(map(self.canonical, dims)), self.depth))

    def nest(
        self, dims: Sequence[Affine], body: Callable[[Indices], None], order: Sequence[int] | None = None
    ) -> None:
        """Runs `body` for every index. `order` lists the axes from the outermost loop in."""
        dims = list(map(self.canonical, dims))
        fixed = [n.constant for n in dims if not n.terms]
        unrolls = math.prod(fixed) <= SHORT**2

        def enter(axes: Sequence[int], indices: dict[int, Affine]) -> None:
            if not axes:
                return body(tuple(indices[axis] for axis in range(len(dims))))
            extent = dims[axes[0]]
            if extent == 1 or (unrolls and is_short(extent)):
                for position in range(extent.constant):
                    enter(axes[1:], {**indices, axes[0]: Affine(position)})
                return
            with self.scope(is_branch=False) as statements:
                index = Buffer("i", INDEX, depth=self.depth, low=ZERO, high=extent - 1)
                enter(axes[1:], {**indices, axes[0]: Affine.of(index)})
            self.add(Nest(index, extent, statements))

        enter(range(len(dims)) if order is None else order, {})

    def memory_order(self, x: Array) -> list[int]:
        """The axes of `x`, from that with the longest stride to that with the shortest.

        A window's offset is added to the axis that it slides along. It comes first, as it is usually shorter.
        """
        axes, element = x.probe()
        indices = element.indices if isinstance(element, Load) else ()
        places = {v: (k, -term) for k, index in enumerate(indices) for term, v in enumerate(index.variables)}
        moved = sorted((i for i, axis in enumerate(axes) if axis in places), key=lambda i: places[axes[i]])
        return [moved.pop(0) if axis in places else i for i, axis in enumerate(axes)]

    def assign(
        self, target: Array, source: Array, *, accumulates: bool = False, order: Sequence[int] | None = None
    ) -> None:
        source = self.stretched(source, target.dims)

        def store(indices: Indices) -> None:
            place = target.at(indices)
            assert isinstance(place, Load)
            self.add(Store(place, converted(source.at(indices), source.dtype, target.dtype), accumulates))

        self.nest(target.dims, store, order)

    def copy(self, x: Array, hint: str = "", dtype: Any = None) -> Array:
        self.assign(result := self.allocate(hint, x.dtype if dtype is None else dtype, x.dims), x)
        return result

    def whole(self, x: Array, hint: str = "") -> Buffer:
        """A real array with the elements of `x`."""
        buffer = x.buffer if x.is_whole else self.copy(x, hint).buffer
        assert buffer
        buffer.pinned = True
        return buffer

    def reshaped(self, x: Array, dims: Indices, hint: str = "") -> Array:
        """The elements of `x` in C order, under other lengths that have the same product."""
        base = self.whole(x)
        base.contiguous = True
        view = Buffer(hint, x.dtype, dims, given=True, pinned=True, base=base)
        made = Apply(Support("reshaped", "arrays"), (Whole(base), packed(dims)))
        self.add(View(Apply("{} = {}", (Whole(view), made)), (view,)))
        return Array.over(view)

    def branch(self, condition: Expr, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        clauses = []
        for head, emit in ((Apply("if {}:", (condition,)), then), (Apply("else:", ()), otherwise)):
            with self.scope(is_branch=True) as statements:
                emit()
            clauses.append((head, statements))
        self.add(Control(clauses))
