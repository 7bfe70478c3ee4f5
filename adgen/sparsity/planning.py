"""Plans how to get every entry of a pattern from few directions.

Columns that share no row can share a tangent direction. A few long rows would leave no such columns, so those
rows come from adjoint directions instead.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from adgen.composing.drivers import WIDEST_BLOCK, joined
from adgen.composing.seeds import coloured_seeds
from adgen.sparsity.colouring import colours_for
from adgen.sparsity.patterns import Pattern

_ADJOINT_COST = 2  # of a direction, beside that of a tangent
_FEWEST_FOR_LONG_ROWS = 32  # directions; NumPy is slow along a shorter last axis


@dataclass
class Sweep:
    """The directions of one mode."""

    count: int
    seeding: tuple[Any, ...]  # their seeds; or else each element's colour, their count and a block's width
    picks: Any  # where the entries are, in the array that the sweep gives


@dataclass
class Plan:
    shape: tuple[int, int]
    rows: Any
    columns: Any
    row_starts: Any
    forward: Sweep | None
    backward: Sweep | None
    is_backward: Any  # for each entry

    def is_for(self, pattern: Pattern) -> bool:
        return (
            self.shape == pattern.shape
            and np.array_equal(self.rows, pattern.rows)
            and np.array_equal(self.columns, pattern.columns)
        )

    @property
    def seedings(self) -> tuple[Any, ...]:
        return tuple(sweep and sweep.seeding for sweep in (self.forward, self.backward))

    def entries(self, by_forward: Any, by_backward: Any) -> Any:
        """In order, out of what the two sweeps gave."""
        pairs = (self.forward, by_forward), (self.backward, by_backward)
        parts = [np.ravel(joined(arrays))[sweep.picks] for sweep, arrays in pairs if sweep]
        if len(parts) < 2:
            return parts[0] if parts else np.zeros(0)
        entries = np.empty(len(self.rows), parts[0].dtype)
        entries[~self.is_backward], entries[self.is_backward] = parts
        return entries


def _sweep(groups: Any, members: Any, group_count: int, member_count: int, singly: bool) -> Sweep | None:
    if not len(groups):
        return None
    colours = colours_for(groups, members, group_count, member_count)
    count, own = int(colours.max()) + 1, colours[members]
    colours = colours.astype(np.int16 if count < 2**15 else np.intp)
    widest = 1 if singly and count < _FEWEST_FOR_LONG_ROWS else WIDEST_BLOCK
    if count <= widest:
        return Sweep(count, (coloured_seeds(colours, 0, count),), groups * count + own)
    return Sweep(count, (colours, count, widest), own * group_count + groups)


def _backward_rows(lengths: Any, longest_column: int) -> Any:
    """The longest row of those that are left bounds the number of tangent directions from below."""
    descending = np.append(np.sort(lengths)[::-1], 0)
    costs = descending + _ADJOINT_COST * np.minimum(np.arange(len(descending)), longest_column)
    return lengths > descending[np.argmin(costs)]


def plan(pattern: Pattern, mode: str | None, *, singly: bool = False) -> Plan:
    """With `singly`, a few directions are swept one at a time, which suits NumPy on large arrays."""
    rows, columns, (height, width), _ = pattern
    lengths = np.bincount(rows, minlength=height)
    if mode in ("forward", "reverse"):
        is_backward = np.full(len(rows), mode == "reverse")
    else:
        is_backward = _backward_rows(lengths, np.bincount(columns, minlength=1).max())[rows]
    is_forward = ~is_backward if is_backward.any() else slice(None)
    forward = _sweep(rows[is_forward], columns[is_forward], height, width, singly)
    backward = _sweep(columns[is_backward], rows[is_backward], width, height, singly)
    index = np.int32 if max(len(rows), width) < 2**31 else np.int64
    starts = np.append(0, np.cumsum(lengths)).astype(index)
    return Plan(pattern.shape, rows, columns.astype(index), starts, forward, backward, is_backward)
