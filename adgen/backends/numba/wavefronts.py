"""Fills a table along diagonals, a few rows at a time, so that no cell has to wait for the one before it.

for i in range(n):                          for first in range(0, n, 8):
    for j in range(m):                          for wave in range(m + 7):
        t[i + 1, j + 1] = f(t[i + 1, j])            for lane in (those of the rows that the wave crosses):
                                                        i, j = first + lane, wave - lane

Each cell is computed from the same numbers as before. The processor overlaps the cells of one wave.
"""

import itertools
import operator
from dataclasses import dataclass, replace
from typing import cast

from adgen.backends.nests.loops import (
    INDEX,
    Affine,
    Apply,
    Bail,
    Buffer,
    Control,
    Effects,
    Indices,
    Load,
    Statement,
    Store,
    bodies,
    counted,
    effects_of,
    range_of,
)
from adgen.backends.numba.costs import arithmetic_in
from adgen.backends.numba.emitter import ZERO
from adgen.backends.numba.scalars import without_branches

_ROWS = 8
_LEAST_ARITHMETIC = 4  # with less, a cell takes no longer than the counting


@dataclass
class _Axis:
    """A loop that counts up or down by one."""

    index: Buffer
    start: Affine
    step: int
    trips: Affine

    @staticmethod
    def of(statement: Statement) -> "_Axis | None":
        if not (isinstance(statement, Control) and statement.index and (bounds := range_of(statement))):
            return None
        start, stop, step = bounds
        if step not in (1, -1):
            return None
        return _Axis(statement.index, start, step.constant, (stop - start) * step.constant)

    def set_to(self, passes: Affine) -> Store:
        return Store(Load(self.index), self.start + passes * self.step)


@dataclass
class _TapeRow:
    """The two statements by which a pass takes the next row of a tape, or the last."""

    row: Buffer
    top: Buffer
    step: int

    @staticmethod
    def opening(body: list[Statement]) -> "_TapeRow | None":
        if (
            len(body) < 2
            or not isinstance(first := body[0], Store)
            or not isinstance(second := body[1], Store)
        ):
            return None
        row, top = first.target.buffer, second.target.buffer
        pushes, pops = (Load(top), Affine.of(row) + 1), (Affine.of(top) - 1, Load(row))
        step = {pushes: 1, pops: -1}.get((first.value, second.value))
        return _TapeRow(row, top, step) if step and not (row.dims or top.dims) else None


def _passes_between(a: Indices, b: Indices, axis: _Axis, varying: set[Buffer]) -> int | None:
    """How many passes after `a` touches an element `b` does, if that is a constant."""
    for own, other in zip(a, b, strict=True):
        if varying.isdisjoint((own - Affine.of(axis.index)).variables) and not (own - other).terms:
            return (own - other).constant * axis.step
    return None


def _distances(effects: Effects, buffer: Buffer, axes: list[_Axis]) -> list[tuple[int | None, ...]]:
    """Between the passes that touch one element, of which one writes it."""
    varying = effects.written | {axis.index for axis in axes}
    return [
        tuple(_passes_between(a.indices, b.indices, axis, varying) for axis in axes)
        if a.indices and b.indices
        else (None, None)
        for a, b in itertools.product(set(effects.accesses[buffer]), repeat=2)
        if a.writes or b.writes
    ]


def _keeps_order(down: int | None, along: int | None) -> bool:
    """Whether a cell in a later row is in no earlier wave."""
    return down is not None and along is not None and down * (down + along) >= 0


def _is_private(buffer: Buffer, effects: Effects, everywhere: Effects) -> bool:
    """Whether each pass sets this scalar before it reads it, and nothing else does either."""
    first = effects.accesses[buffer][0]
    return first.writes and not first.accumulates and buffer in effects.confined(everywhere)


def _suits_waves(
    cell: list[Statement], axes: list[_Axis], tape: _TapeRow | None, everywhere: Effects
) -> bool:
    if not all(isinstance(each, Store | Bail) for each in cell) or arithmetic_in(cell) < _LEAST_ARITHMETIC:
        return False
    effects, distances = effects_of(cell), []
    bounds = [variable for axis in axes for bound in (axis.start, axis.trips) for variable in bound.variables]
    if not {*effects.written, axes[0].index}.isdisjoint(bounds) or (tape and tape.top in effects.accesses):
        return False
    for buffer in effects.written:
        rows = {access.indices and access.indices[0] for access in effects.accesses[buffer]}
        if not buffer.dims and not _is_private(buffer, effects, everywhere):
            return False
        if buffer.dims and not (tape and rows == {Affine.of(tape.row)}):
            distances += _distances(effects, buffer, axes)
    return all(itertools.starmap(_keeps_order, distances)) and (0, 1) in distances


def _in_waves(cell: list[Statement], axes: list[_Axis], tape: _TapeRow | None) -> list[Statement]:
    down, along = axes
    for store in (each for each in cell if isinstance(each, Store)):
        store.value = without_branches(store.value)
    hints = "first", "count", "wave", "lowest", "highest", "lane", "columns"
    first, count, wave, lowest, highest, lane, columns = (Buffer(hint, INDEX) for hint in hints)
    row, column = Affine.of(first) + Affine.of(lane), Affine.of(wave) - Affine.of(lane)
    start: list[Statement] = [down.set_to(row), along.set_to(column)]
    end: list[Statement] = []
    if tape:
        move, top = operator.add if tape.step > 0 else operator.sub, Affine.of(tape.top)
        whole_rows = Apply(operator.mul, (row, Affine.of(columns)))
        start.append(
            Store(Load(tape.row), Apply(move, (top + column * tape.step - (tape.step < 0), whole_rows)))
        )
        cells = Apply(operator.mul, (Apply(max, (down.trips, ZERO)), Affine.of(columns)))
        end.append(Store(Load(tape.top), Apply(move, (top, cells))))
    crossing: list[Statement] = [
        Store(Load(lowest), Apply(max, (Affine.of(wave) - Affine.of(columns) + 1, ZERO))),
        Store(Load(highest), Apply(min, (Affine.of(wave) + 1, Affine.of(count)))),
        counted(lane, (Affine.of(lowest), Affine.of(highest)), [*start, *cell]),
    ]
    band: list[Statement] = [
        Store(Load(count), Apply(min, (down.trips - Affine.of(first), Affine(_ROWS)))),
        counted(wave, (Affine.of(columns) + Affine.of(count) - 1,), crossing),
    ]
    width = Store(Load(columns), Apply(max, (along.trips, ZERO)))
    return [width, counted(first, (ZERO, down.trips, Affine(_ROWS)), band), *end]


def _as_waves(loop: Statement, everywhere: Effects) -> list[Statement] | None:
    """What a row works out before its cells, each cell works out again. The rows' checks run ahead of all."""
    if not (down := _Axis.of(loop)) or not (row := bodies(loop)[0]) or not (along := _Axis.of(row[-1])):
        return None
    tape = _TapeRow.opening(body := bodies(row[-1])[0])
    opening, cell, axes = row[:-1], body[2:] if tape else body, [down, along]
    before = effects_of(opening)
    if any(buffer.dims for buffer in before.written) or not effects_of(body).written.isdisjoint(
        before.accesses
    ):
        return None
    if not _suits_waves([*opening, *cell], axes, tape, everywhere):
        return None
    again: list[Statement] = [replace(each) for each in opening if isinstance(each, Store)]
    checks = [Control([(cast(Control, loop).clauses[0][0], opening)], down.index)] if before.bails else []
    return [*checks, *_in_waves([*again, *cell], axes, tape)]


def run_tables_in_waves(kernel_body: list[Statement]) -> None:
    everywhere = effects_of(kernel_body)

    def visit(body: list[Statement]) -> None:
        result: list[Statement] = []
        for statement in body:
            waves = _as_waves(statement, everywhere)
            for inner in () if waves else bodies(statement):
                visit(inner)
            result += waves or [statement]
        body[:] = result

    visit(kernel_body)
