"""Tapes as arrays with a row for each pass, sized ahead where the trip counts are known."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from adgen.backends.nests.loops import (
    INDEX,
    Affine,
    Apply,
    Buffer,
    Control,
    Expr,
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
from adgen.ir.nodes import Var
from adgen.ir.types import INT, Size, array

_FIRST_CAPACITY = 64


def _stored_axes(dims: Indices) -> list[int]:
    """A tape has no axes of length 1, and its short ones come first, so that loops read adjacent elements."""
    kept = [axis for axis, length in enumerate(dims) if length != 1]
    return sorted(kept, key=lambda axis: not is_short(dims[axis]))


def _as_stored(items: Indices, dims: Indices) -> Indices:
    return tuple(items[axis] for axis in _stored_axes(dims))


def _are_short(dims: Indices) -> bool:
    return all(map(is_short, dims))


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
class Column:
    """One saved value of a tape that leaves its kernel; see `kept_tapes`."""

    name: str
    dtype: np.dtype[Any]
    dims: tuple[int | None, ...]  # those that are constants
    axes: list[int]  # those that its array has after the rows, in order
    is_padded: bool
    is_outline: bool


@dataclass
class Tape:
    emitter: Emitter
    depth: int = 0  # of the scope in which it starts
    top: Buffer = field(default_factory=lambda: Buffer("top", INDEX, depth=10**6))
    saved: list[_Saved] = field(default_factory=list)
    moved: dict[Buffer, Array] = field(default_factory=dict)

    def _shares_a_row(self, dims: Indices) -> bool:
        return _are_short(dims)

    def _allocation(self, store: Buffer) -> Statement:
        return allocation(store)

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
            elif self._shares_a_row(dims):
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
        emitter.scopes[self.depth].statements.append(Store(Load(self.top), ZERO))
        for store in stores:
            if self.depth and capacity is not None:  # as a temporary, each thread can have its own
                store.given, store.depth = False, self.depth
            else:
                outermost.append(self._allocation(store))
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
        return [self._popped(position, Affine.of(row), hint) for position, hint in enumerate(hints)]

    def _popped(self, position: int, row: Affine, hint: str) -> Array:
        emitter, saved = self.emitter, self.saved[position]
        if not saved.is_list:
            view = self._view(saved, row)
            return view if saved.column is None else emitter.copy(view, hint)
        assert saved.store
        item = Buffer(hint, saved.dtype, given=True, pinned=True)
        emitter.add(Raw(Apply("{} = {}.pop()", (Whole(item), Whole(saved.store))), (item, saved.store)))
        lengths = emitter.lengths(item, len(saved.dims))
        item.dims = tuple(
            new if emitter.depth_of(old) else old for old, new in zip(saved.dims, lengths, strict=True)
        )
        return Array.over(item)


@dataclass
class OutgoingTape(Tape):
    """One that the kernel returns, for a pullback or for the kernel after a statement in Python."""

    columns: list[Column] = field(default_factory=list)
    is_sized_ahead: bool = False

    def _shares_a_row(self, dims: Indices) -> bool:
        return False

    def _allocation(self, store: Buffer) -> Statement:
        return allocation(store, in_workspace=not self.is_sized_ahead)

    def push(
        self, values: list[tuple[Array, str, bool]], capacity: Affine | None, temporaries: set[Buffer]
    ) -> None:
        self.is_sized_ahead = capacity is not None
        super().push(values, capacity, {each for each in temporaries if not _are_short(each.dims)})
        for (_, hint, _), saved in zip(values, self.saved, strict=True):
            dims = tuple(None if n.terms else n.constant for n in saved.dims)
            axes = list(range(len(dims))) if saved.is_list else _stored_axes(saved.dims)
            self.columns.append(Column(hint, saved.dtype, dims, axes, saved.is_list, saved.store is None))

    def results(self) -> list[Expr]:
        emitter, found = self.emitter, list[Expr]([Load(self.top)])
        for saved in self.saved:
            store, dims = saved.store, _as_stored(saved.dims, saved.dims)
            if store is None:
                store = Buffer("outline", saved.dtype, (ZERO, *dims), given=True, pinned=True)
                emitter.add(allocation(store, in_workspace=False))
            elif not (saved.is_list or self.is_sized_ahead):  # it has grown in the workspace
                filled = (Affine.of(emitter.let(Load(self.top), INDEX, "rows")), *dims)
                store = emitter.whole(emitter.copy(Array.over(store).viewed(filled, tuple), store.hint))
            found.append(Whole(store))
        return found


@dataclass
class IncomingTape(Tape):
    """One that the kernel is given. It only reads it, since a pullback may be called again."""

    shapes: dict[int, Buffer] = field(default_factory=dict)  # of each padded column's rows

    def declare(self, columns: list[Column], declare: Callable[[Var], Buffer]) -> list[Buffer]:
        params = [declare(Var(INT, "rows"))]
        self.emitter.add(Store(Load(self.top), Apply(np.int64, (Whole(params[0]),))))
        for i, column in enumerate(columns):
            stored = [None, *(column.dims[axis] for axis in column.axes)]
            shape = tuple(Size() if n is None or column.is_padded else n for n in stored)
            params.append(store := declare(Var(array(column.dtype, shape), f"{column.name}_tape")))
            lengths = dict(zip(column.axes, store.dims[1:], strict=True))
            dims = tuple(lengths[axis] if n is None else Affine(n) for axis, n in enumerate(column.dims))
            is_read = column.is_padded or not column.is_outline
            self.saved.append(_Saved(column.dtype, dims, store if is_read else None))
            if column.is_padded:
                self.shapes[i] = declare(Var(array(INDEX, (Size(), Size())), f"{column.name}_shapes"))
                params.append(self.shapes[i])
        return params

    def _popped(self, position: int, row: Affine, hint: str) -> Array:
        saved, shapes = self.saved[position], self.shapes.get(position)
        if shapes is None:
            view = self._view(saved, row)
            return self.emitter.copy(view, hint) if _are_short(view.dims) else view
        dims = list(saved.dims)
        for axis in (axis for axis, n in enumerate(saved.dims) if n.terms):
            length = self.emitter.let(Load(shapes, (row, Affine(axis))), INDEX, f"{hint}_n{axis}")
            length.low, dims[axis] = ZERO, Affine.of(length)
        assert saved.store
        return Array.over(saved.store).viewed(dims, lambda at: (row, *at))
