"""Carries values into loops and out of branches.

Aliasing has shown that an array which enters a branch or a loop is either moved or never written again,
so copying it there is always right.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from adgen.analysis.aliasing import Memory
from adgen.backends.nests.loops import (
    INDEX,
    Affine,
    Apply,
    Buffer,
    Load,
    Raw,
    Whole,
)
from adgen.backends.numba.emitter import Array, Unsupported
from adgen.backends.numba.operations import Operations
from adgen.ir.nodes import Op, Operand, Var


class Retry(Exception):
    """Something was learnt that changes how earlier code must be lowered."""


@dataclass
class Lessons:
    in_python: set[Op]
    reshaped: set[Var]  # carried arrays whose shape changes
    short: dict[tuple[Var, int], Affine]  # axes of inputs that the kernel goes on to check are short


@dataclass(eq=False)
class _Move:
    """A value on its way into the variable of a loop or the result of a branch."""

    source: Array
    var: Var
    carrier: Buffer


class Carrying(Operations):
    def __init__(self, memory: Memory, lessons: Lessons, callback: Callable[[Op], str]) -> None:
        super().__init__(memory, callback)
        self.lessons = lessons
        self.carriers: set[Buffer] = set()
        self.swapped: set[Buffer] = set()  # each may hold another's part of the workspace

    def new_carrier(self, var: Var, like: Array) -> Buffer:
        assert var.type.dtype is not None
        if len(like.dims) != len(var.type.dims):
            raise Unsupported
        if var in self.lessons.reshaped:
            buffer = Buffer(var.name, var.type.dtype, given=True, pinned=True)
        else:
            buffer = Buffer(
                var.name, var.type.dtype, tuple(map(self.canonical, like.dims)), self.depth, named=True
            )
        self.carriers.add(buffer)
        return buffer

    def hand_over(
        self, sources: list[Operand], targets: list[Var], carriers: list[Buffer], depth: int
    ) -> None:
        """Assigns carried values all at once. Their shapes must hold in the scope at `depth`."""
        every = map(_Move, map(self.value, sources), targets, carriers)
        moves = [move for move in every if not (move.source.buffer is move.carrier and move.source.is_whole)]
        for move in moves:
            if move.var not in self.lessons.reshaped:
                self._expect_same_shape(move, depth)
        swaps = self._swaps(moves)
        copies = [move for move in moves if move not in swaps]
        # A source that reads a carrier, even through an index, is copied before any carrier changes.
        for move in copies:
            if not self._is_apart(move.source, carriers):
                move.source = self.copy(move.source)
        if swaps:
            self._swap(swaps)
        for move in sorted(copies, key=lambda move: not move.source.dims):
            self._carry(move)

    def _expect_same_shape(self, move: _Move, depth: int) -> None:
        for own, other in zip(move.source.dims, move.carrier.dims, strict=True):
            length, wanted = self.canonical(own), self.canonical(other)
            is_unlikely = not (length - wanted).terms or 0 in (length, wanted) or 1 in (length, wanted)
            if (length != wanted and is_unlikely) or self.depth_of(length) > depth:
                self.lessons.reshaped.add(move.var)
                raise Retry
            self.assume_equal(wanted, length)

    def _swaps(self, moves: list[_Move]) -> list[_Move]:
        """The moves in which arrays only change places, as in `old, new = new, old`."""
        carriers = [move.carrier for move in moves]
        swaps = [
            move
            for move in moves
            if move.source.dims
            and move.source.is_whole
            and move.source.buffer in carriers
            and move.var not in self.lessons.reshaped
        ]
        is_closed = {move.source.buffer for move in swaps} == {move.carrier for move in swaps}
        return swaps if is_closed and all(move.source.dtype == move.carrier.dtype for move in swaps) else []

    def _swap(self, swaps: list[_Move]) -> None:
        carriers = tuple(self.whole(Array.over(move.carrier)) for move in swaps)
        sources = tuple(self.whole(move.source) for move in swaps)
        fields = ", ".join(["{}"] * len(swaps))
        self.add(Raw(Apply(f"{fields} = {fields}", tuple(map(Whole, carriers + sources))), carriers))
        self.swapped.update(carriers)

    def _carry(self, move: _Move) -> None:
        if move.var in self.lessons.reshaped:
            own = Whole(self.whole(self.copy(move.source, dtype=move.carrier.dtype)))
            self.add(Raw(Apply("{} = {}.copy()", (Whole(move.carrier), own)), (move.carrier,)))
        else:
            self.assign(Array.over(move.carrier), move.source)

    def _is_apart(self, x: Array, carriers: list[Buffer]) -> bool:
        element = x.probe()[1]
        is_constant = not isinstance(element, Load | Apply | Affine) or (
            isinstance(element, Affine) and not element.terms
        )
        return is_constant or (
            x.buffer is not None and x.buffer.storage not in carriers and (bool(x.dims) or x.is_whole)
        )

    def receive(self, targets: list[Var], carriers: list[Buffer]) -> None:
        for var, carrier in zip(targets, carriers, strict=True):
            if carrier.given:
                self._rebind(var, carrier)
            elif carrier.dtype == INDEX and not carrier.dims:
                # Index formulas are kept symbolic, so they must not see the carrier change.
                self.values[var] = Array.over(self.let(Load(carrier), INDEX, carrier.hint))
            else:
                carrier.depth = self.depth
                self.values[var] = Array.over(carrier)

    def _rebind(self, var: Var, carrier: Buffer) -> None:
        current = Buffer(carrier.hint, carrier.dtype, given=True, pinned=True)
        self.add(Raw(Apply("{} = {}", (Whole(current), Whole(carrier))), (current,)))
        self.values[var] = self.measured(var, current)
