"""Gives a nest a second version for short rows, which is vectorised across the rows instead of along them.

for i in range(n):                  for first in range(0, n, 64):
    total = 0.0                         (copy the block's rows of x to the columns of x_lanes)
    for j in range(m):                  for lane in range(count): total[lane] = 0.0
        total += x[i, j] * w[j]         for j in range(m):
    y[i] = exp(total)                       for lane in range(count): total[lane] += x_lanes[j, lane] * w[j]
                                        for lane in range(count): y[first + lane] = exp(total[lane])

Both versions are compiled together, and the lengths choose between them on each call.
"""

import itertools
import operator
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from adgen.backends.nests.fusion import can_interleave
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
    Nest,
    Statement,
    Store,
    all_statements,
    combined,
    counted,
    effects_of,
    expressions,
    integers_in,
    loads_in,
    rewrite,
)
from adgen.backends.numba.emitter import ZERO, literal
from adgen.backends.numba.scalars import CHOOSE
from adgen.backends.numba.threads import passes_of

LANES = 64  # rows in a block
FEWEST_ROWS = 8
LONGEST_ROW = 15  # a longer one fills vectors well enough by itself
_MOST_TILES = 2  # that are as large as the work, past which transposing them costs what the lanes gain
_DEEPEST = 2  # levels of loops inside a nest that is versioned


@dataclass(frozen=True)
class _Touch:
    """A read or a write of one element, with the loops around it inside the nest."""

    place: Load
    loops: tuple[Nest, ...]
    writes: bool = False
    overwrites: bool = False


def _touches(body: list[Statement], loops: tuple[Nest, ...] = ()) -> Iterator[_Touch]:
    for statement in body:
        for expr in expressions(statement):
            yield from (_Touch(load, loops) for load in loads_in(expr))
        if isinstance(statement, Store):
            yield _Touch(statement.target, loops, writes=True, overwrites=not statement.accumulates)
        elif isinstance(statement, Nest):
            yield from _touches(statement.body, (*loops, statement))


def variables_in(indices: Indices) -> set[Buffer]:
    return {variable for index in indices for variable in index.variables}


def wrapped(loops: list[Nest], statement: Statement) -> Statement:
    for loop in reversed(loops):
        statement = Nest(loop.index, loop.extent, [statement])
    return statement


@dataclass
class Tile:
    """The elements that a block of rows touches in one array, transposed so that the lanes are adjacent."""

    buffer: Buffer
    place: Load  # one such element
    loops: list[Nest]  # over the tile's other axes
    is_read: bool
    is_written: bool = False


class Blocks:
    """The version of one nest that runs its passes side by side."""

    def __init__(self, nest: Nest, everywhere: Effects) -> None:
        self.nest, self.effects = nest, Effects().note(nest)
        self.touches = list(_touches(nest.body))
        self.depth = max((len(touch.loops) for touch in self.touches), default=0)
        self.inner = [statement for statement in all_statements(nest.body) if isinstance(statement, Nest)]
        self.counters = {nest.index, *(loop.index for loop in self.inner)}
        self.private = self.effects.made_afresh(nest.index, everywhere) & self.effects.written - self.counters
        self.first, self.count, self.width, self.lane = (
            Buffer(hint, INDEX) for hint in ("first", "count", "width", "lane")
        )
        self.start, self.lanes = Affine.of(self.first), Affine(LANES)
        self.room = Affine.of(self.width)  # for lanes, in the arrays that have them
        self.widened: dict[Buffer, Buffer] = {}
        self.tiles: dict[object, Tile] = {}
        self.tiled: dict[Load, Load] = {}

    def is_indirect(self, place: Load) -> bool:
        return not self.private.isdisjoint(variables_in(place.indices))

    def is_strided(self, place: Load) -> bool:
        return self.nest.index in variables_in(place.indices[:-1]) and not self.is_indirect(place)

    def touches_by_row(self, inner: Nest) -> bool:
        """Whether some array has a row for each pass, which this inner nest runs along."""
        places = (touch.place for touch in self.touches if self.is_strided(touch.place))
        return any(inner.index in variables_in(place.indices) for place in places)

    def is_possible(self) -> bool:
        if not all(isinstance(each, Store | Bail | Nest) for each in all_statements(self.nest.body)):
            return False
        checked = [each.condition for each in all_statements(self.nest.body) if isinstance(each, Bail)]
        if any(not self.counters.isdisjoint(integers_in(condition)) for condition in checked):
            return False  # a tile would be read before its bounds were checked
        lengths = variables_in(tuple(loop.extent for loop in self.inner))
        lengths |= {variable for buffer in self.private for variable in variables_in(buffer.dims)}
        shared = self.effects.written & {touch.place.buffer for touch in self.touches} - self.private
        return lengths.isdisjoint(self.effects.written) and can_interleave(self.nest, shared)

    def pays(self) -> bool:
        """It does where rows are reduced: that has a fixed cost, which short rows do not earn back."""
        if not 1 <= self.depth <= _DEEPEST:
            return False
        deepest = [touch for touch in self.touches if len(touch.loops) == self.depth]
        if any(self.is_indirect(touch.place) for touch in deepest):
            return False
        if any(touch.loops[-1].key == self.nest.key for touch in deepest):
            return False  # short rows would also be few
        by_row = {touch.place for touch in deepest if self.is_strided(touch.place)}
        if len({place.buffer for place in by_row if len(place.indices) > self.depth}) > _MOST_TILES:
            return False
        outside = {touch.place for touch in self.touches if len(touch.loops) < self.depth}
        totals = [touch.place for touch in deepest if touch.writes and not touch.place.indices]
        return any(total in outside and total.buffer in self.private for total in totals)

    def choice(self) -> Store | None:
        """Sets the width of a block. It is zero for long or few rows, so that tiles take no memory."""
        extents = [touch.loops[-1].extent for touch in self.touches if len(touch.loops) == self.depth]
        tests = [Apply(operator.le, (extent, Affine(LONGEST_ROW))) for extent in dict.fromkeys(extents)]
        tests.append(Apply(operator.ge, (self.nest.extent, Affine(FEWEST_ROWS))))
        return Store(Load(self.width), Apply(CHOOSE, (combined(operator.and_, tests), self.lanes, ZERO)))

    def _pattern(self, touch: _Touch) -> tuple[tuple[object, ...], list[Nest]]:
        """Which elements a touch reaches, whatever its counters are called; and the loops of those."""
        loops = {Affine.of(loop.index): loop for loop in touch.loops}
        pattern = tuple(
            ("all", loops[index].key) if index in loops else index for index in touch.place.indices
        )
        used = [v for index in touch.place.indices for v in index.variables if Affine.of(v) in loops]
        if len(set(used)) < len(used) or not all(Affine.of(v) in touch.place.indices for v in used):
            return touch.place.indices, [loops[Affine.of(v)] for v in dict.fromkeys(used)]
        return pattern, [loops[Affine.of(v)] for v in used]

    def _make_tiles(self) -> None:
        patterns = {(touch.place.buffer, self._pattern(touch)[0]) for touch in self.touches}
        ways = Counter(buffer for buffer, _ in patterns)
        for touch in self.touches:
            buffer = touch.place.buffer
            pattern, loops = self._pattern(touch)
            # A tile that is written must be the only way to its elements, and hold each of them once.
            is_alone = ways[buffer] == 1 and all(
                Affine.of(loop.index) in touch.place.indices for loop in loops
            )
            if not self.is_strided(touch.place) or (buffer in self.effects.written and not is_alone):
                continue
            if (buffer, pattern) not in self.tiles:
                is_filled = touch.overwrites and len(loops) == len(touch.loops)
                own = self._with_lanes(buffer, tuple(loop.extent for loop in loops))
                self.tiles[buffer, pattern] = Tile(own, touch.place, loops, is_read=not is_filled)
            tile = self.tiles[buffer, pattern]
            tile.is_written |= touch.writes
            self.tiled[touch.place] = self._in_lane(
                tile.buffer, tuple(Affine.of(loop.index) for loop in loops)
            )

    def _with_lanes(self, buffer: Buffer, dims: Indices) -> Buffer:
        return Buffer(f"{buffer.hint or 't'}_lanes", buffer.dtype, (*dims, self.room))

    def _in_lane(self, buffer: Buffer, indices: Indices) -> Load:
        return Load(buffer, (*indices, Affine.of(self.lane)))

    def over_lanes(self, body: list[Statement]) -> Nest:
        row = {self.nest.index: self.start + Affine.of(self.lane)}
        rewrite(body, lambda expr: expr.replace(row.get) if isinstance(expr, Affine) else expr)
        return Nest(self.lane, Affine.of(self.count), body)

    def is_scalar_work(self, statement: Statement) -> bool:
        """Such a statement would stop the others in its loop from being vectorised."""
        if (
            isinstance(statement, Store)
            and statement.target.buffer.dtype == INDEX
            and not statement.accumulates
        ):
            return True
        return isinstance(statement, Bail) or any(self.is_indirect(t.place) for t in _touches([statement]))

    def _runs(self, body: list[Statement]) -> list[list[Statement]]:
        """The inner nests, one by one, and the statements between them that share a loop over lanes."""
        groups = itertools.groupby(body, lambda s: s if isinstance(s, Nest) else self.is_scalar_work(s))
        return [list(run) for _, run in groups]

    def widen(self) -> None:
        """What a pass keeps from one loop over lanes to another gets an axis for the lanes."""
        every = [run for loop in (self.nest, *self.inner) for run in self._runs(loop.body)]
        homes = Counter(b for run in every if not isinstance(run[0], Nest) for b in effects_of(run).accesses)
        for buffer in homes:
            if buffer in self.private and (buffer.dims or homes[buffer] > 1):
                self.widened[buffer] = self._with_lanes(buffer, buffer.dims)

    def _moved(self, expr: Any) -> Any:
        if isinstance(expr, Load) and expr.buffer in self.widened:
            return self._in_lane(self.widened[expr.buffer], expr.indices)
        return self.tiled.get(expr, expr) if isinstance(expr, Load) else expr

    def _run_over_lanes(self, run: list[Statement]) -> list[Statement]:
        before: list[Statement] = []
        inside: list[Statement] = []
        after: list[Statement] = []
        for original in run:
            assert isinstance(original, Store | Bail)
            statement = replace(original)
            rewrite([statement], self._moved)
            # An index is a formula of scalars, so those that are kept by lane are fetched first.
            fetched = [buffer for buffer in Effects().note(statement).accesses if buffer in self.widened]
            inside += [Store(Load(buffer), self._moved(Load(buffer))) for buffer in fetched]
            if isinstance(statement, Store) and self._is_common_sum(statement):
                dtype = statement.target.buffer.dtype
                total = Load(Buffer("total", dtype))
                before.append(Store(total, literal(dtype.type(0))))
                after.append(Store(statement.target, total, accumulates=True))
                statement.target = total
            inside.append(statement)
        return [*before, self.over_lanes(inside), *after]

    def _is_common_sum(self, store: Store) -> bool:
        """Whether every lane adds to the same element of an array."""
        by_lane = {self.nest.index, self.lane, *self.private}
        is_common = bool(store.target.indices) and by_lane.isdisjoint(variables_in(store.target.indices))
        return store.accumulates and is_common and store.target.buffer.dtype.kind in "fc"

    def side_by_side(self, body: list[Statement]) -> list[Statement]:
        result: list[Statement] = []
        for run in self._runs(body):
            if isinstance(loop := run[0], Nest):
                result.append(Nest(loop.index, loop.extent, self.side_by_side(loop.body)))
            else:
                result += self._run_over_lanes(run)
        return result

    def _copy(self, tile: Tile, *, inwards: bool) -> Statement:
        own = self.tiled[tile.place]
        store = Store(own, tile.place) if inwards else Store(tile.place, own)
        return wrapped(tile.loops, self.over_lanes([store]))

    def prepare(self) -> None:
        self._make_tiles()
        self.widen()

    def in_blocks(self) -> list[Statement]:
        (start, stop), finding = passes_of(self.nest)
        block = [
            Store(Load(self.count), Apply(min, (stop - self.start, self.room))),
            *(self._copy(tile, inwards=True) for tile in self.tiles.values() if tile.is_read),
            *self.side_by_side(self.nest.body),
            *(self._copy(tile, inwards=False) for tile in self.tiles.values() if tile.is_written),
        ]
        return [*finding, counted(self.first, (start, stop, Affine(LANES)), block)]

    def versions(self) -> list[Statement]:
        """What stands in for the nest."""
        self.prepare()
        chosen = Apply("if {}:", (Affine.of(self.width),))
        return [Control([(chosen, self.in_blocks()), (Apply("else:", ()), [self.nest])])]
