"""Gives a nest over pairs of short rows a version that is vectorised across the second of each pair.

for i in range(n):                  (copy the rows of y to the columns of y_lanes)
    for j in range(m):              for i in range(n):
        for k in range(d):              for k in range(d):
            t[i, j] += x[i, k] * y[j, k]    for j in range(m): t[i, j] += x[i, k] * y_lanes[k, j]

Unlike the blocks of `lanes`, this transposes only arrays that are small beside the work, and only once.
"""

from dataclasses import replace

from adgen.backends.nests.loops import Affine, Apply, Control, Effects, Load, Nest, Statement, Store
from adgen.backends.numba.emitter import ZERO, literal
from adgen.backends.numba.lanes import Blocks, Tile, variables_in, wrapped


class Pairs(Blocks):
    """All the passes of a nest as one block, whose tiles last through the nest around it."""

    def __init__(self, nest: Nest, outer: Nest, everywhere: Effects) -> None:
        super().__init__(nest, everywhere)
        self.outer, self.around = outer, Effects().note(outer)
        self.start, self.count, self.lanes = ZERO, self.width, nest.extent

    def _lasts(self, place: Load) -> bool:
        """Whether the outer nest only reads these elements, or only adds to them, on every pass alike."""
        accesses = self.around.accesses[place.buffer]
        is_alike = all(access.accumulates for access in accesses) or place.buffer not in self.around.written
        return is_alike and self.around.written.isdisjoint(variables_in(place.indices) - self.counters)

    def pays(self) -> bool:
        strided = [touch.place for touch in self.touches if self.is_strided(touch.place)]
        lengths = variables_in(tuple(loop.extent for loop in (self.nest, *self.inner)))
        if self.depth != 1 or not strided or not self.around.written.isdisjoint(lengths):
            return False
        if any(self.is_indirect(touch.place) for touch in self.touches):
            return False
        return all(loop.key != self.nest.key for loop in self.inner) and all(map(self._lasts, strided))

    def _fill(self, tile: Tile) -> Statement:
        value = literal(tile.buffer.dtype.type(0)) if tile.is_written else tile.place
        return wrapped(tile.loops, self.over_lanes([Store(self.tiled[tile.place], value)]))

    def _add_back(self, tile: Tile) -> Statement:
        store = Store(tile.place, self.tiled[tile.place], accumulates=True)
        return wrapped(tile.loops, self.over_lanes([store]))

    def versions(self) -> list[Statement]:
        """What stands in for the outer nest. With a width of zero, the copies around it do nothing."""
        self.prepare()
        clauses: list[tuple[Apply, list[Statement]]] = [
            (Apply("if {}:", (Affine.of(self.width),)), self.side_by_side(self.nest.body)),
            (Apply("else:", ()), [self.nest]),
        ]
        body = [Control(clauses) if statement is self.nest else statement for statement in self.outer.body]
        return [
            *map(self._fill, self.tiles.values()),
            replace(self.outer, body=body),
            *(self._add_back(tile) for tile in self.tiles.values() if tile.is_written),
        ]
