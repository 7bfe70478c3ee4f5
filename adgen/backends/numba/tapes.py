"""Tapes as arrays with a row for each pass, sized ahead where the trip counts are known."""

import math
import operator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from adgen.backends.nests.loops import (
    INDEX,
    Affine,
    Apply,
    Buffer,
    Control,
    Indices,
    Load,
    Raw,
    Statement,
    Store,
    Whole,
    rewrite,
)
from adgen.backends.numba.emitter import ZERO, Array, Emitter, Support, is_short
from adgen.backends.numba.storage import allocation
from adgen.backends.numba.threads import WORKSPACE

_FIRST_CAPACITY = 64


def _as_stored(items: Indices, dims: Indices) -> Indices:
    """A tape has no axes of length 1, and its short ones come first, so that loops read adjacent elements."""
    kept = [axis for axis, length in enumerate(dims) if length != 1]
    return tuple(items[axis] for axis in sorted(kept, key=lambda axis: not is_short(dims[axis])))


def _doubled(store: Buffer) -> Apply:
    return Apply(Support("doubled", "arrays"), (Whole(WORKSPACE), Whole(store)))


@dataclass
class _Saved:
    """Where one saved value lives. `column` is its place in a row that it shares with other short ones."""

    dtype: np.dtype[Any]
    dims: Indices
    store: Buffer | None = None  # None if only its shape is wanted
    column: int | None = None
    is_list: bool = False  # its shape varies from pass to pass


@dataclass
class Tape:
    emitter: Emitter
    top: Buffer = field(default_factory=lambda: Buffer("top", INDEX, depth=10**6))
    saved: list[_Saved] = field(default_factory=list)
    moved: dict[Buffer, Array] = field(default_factory=dict)

    def _view(self, saved: _Saved, row: Affine) -> Array:
        store, column = saved.store, saved.column
        if store is None:
            return Array.filled(0.0, saved.dtype, saved.dims)
        if column is None:
            return Array(
                saved.dtype, saved.dims, lambda at: Load(store, (row, *_as_stored(at, saved.dims))), store
            )
        strides = [math.prod(n.constant for n in saved.dims[axis + 1 :]) for axis in range(len(saved.dims))]
        return Array(
            saved.dtype,
            saved.dims,
            lambda at: Load(
                store, (row, sum((i * s for i, s in zip(at, strides, strict=True)), Affine(column)))
            ),
            store,
        )

    def push(
        self, values: list[tuple[Array, str, bool]], capacity: Affine | None, temporaries: set[Buffer]
    ) -> None:
        """Each value comes with its name, and whether only its shape is wanted."""
        emitter, outermost = self.emitter, self.emitter.scopes[0].statements
        rows = Affine(_FIRST_CAPACITY) if capacity is None else capacity
        shared: dict[np.dtype[Any], Buffer] = {}
        for x, hint, is_outline in values:
            dims = tuple(map(emitter.canonical, x.dims))
            self.saved.append(saved := _Saved(x.dtype, dims, is_list=emitter.depth_of(*dims) > 0))
            if saved.is_list:
                saved.store = Buffer(f"{hint}_tape", x.dtype, given=True)
                outermost.append(Raw(Apply("{} = []", (Whole(saved.store),)), (saved.store,)))
            elif is_outline:
                continue
            elif all(map(is_short, dims)):
                saved.store = shared.setdefault(
                    x.dtype, Buffer("tape", x.dtype, (rows, ZERO), given=True, pinned=True)
                )
                saved.column = saved.store.dims[1].constant
                saved.store.dims = (rows, Affine(saved.column + math.prod(n.constant for n in dims)))
            else:
                saved.store = Buffer(
                    f"{hint}_tape", x.dtype, (rows, *_as_stored(dims, dims)), given=True, pinned=True
                )
        stores = list(dict.fromkeys(saved.store for saved in self.saved if saved.store and not saved.is_list))
        outermost += [
            Store(Load(self.top), ZERO),
            *map(allocation, stores),
        ]
        row = Buffer("row", INDEX, depth=emitter.depth, low=ZERO)
        first: list[Statement] = [Store(Load(row), Load(self.top)), Store(Load(self.top), Affine.of(row) + 1)]
        if capacity is None and stores:
            doubled: list[Statement] = [Raw(Apply("{} = {}", (Whole(s), _doubled(s))), (s,)) for s in stores]
            is_full = Apply(operator.eq, (Load(row), Apply(len, (Whole(stores[0]),))))
            first.append(Control([(Apply("if {}:", (is_full,)), doubled)]))
        emitter.scopes[-1].statements[:0] = first
        moved = self.moved
        for (x, hint, _), saved in zip(values, self.saved, strict=True):
            if saved.is_list:
                assert saved.store
                item = Apply("{}.copy()", (Whole(emitter.whole(x, hint)),))
                emitter.add(Raw(Apply("{}.append({})", (Whole(saved.store), item)), (saved.store,)))
            elif (
                saved.column is None
                and x.buffer in temporaries
                and x.is_whole
                and not x.buffer.pinned
                and x.buffer not in moved
                and saved.store
            ):
                moved[x.buffer] = self._view(saved, Affine.of(row))  # it is computed straight onto the tape
            elif saved.store:
                emitter.assign(self._view(saved, Affine.of(row)), x)

    def finish(self, body: list[Statement]) -> None:
        """Called on the finished block that pushed."""
        moved = self.moved
        rewrite(
            body, lambda e: moved[e.buffer].at(e.indices) if isinstance(e, Load) and e.buffer in moved else e
        )

    def pop(self, hints: list[str]) -> list[Array]:
        emitter = self.emitter
        row = emitter.let(Affine.of(self.top) - 1, INDEX, "row")
        emitter.add(Store(Load(self.top), Load(row)))
        values = []
        for saved, hint in zip(self.saved, hints, strict=True):
            if saved.is_list:
                assert saved.store
                item = Buffer(hint, saved.dtype, given=True, pinned=True)
                emitter.add(
                    Raw(Apply("{} = {}.pop()", (Whole(item), Whole(saved.store))), (item, saved.store))
                )
                lengths = emitter.lengths(item, len(saved.dims))
                item.dims = tuple(
                    new if emitter.depth_of(old) else old
                    for old, new in zip(saved.dims, lengths, strict=True)
                )
                values.append(Array.over(item))
            else:
                view = self._view(saved, Affine.of(row))
                values.append(view if saved.column is None else emitter.copy(view, hint))
        return values
