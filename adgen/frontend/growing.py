"""Lists of numbers or arrays that grow by `append` in a loop that is decided at run time.

Each `append` pushes its item on a tape. After the loop, the tapes are emptied into the rows of an array.

for _ in range(n):          for _ in range(n):
    xs.append(x)                push(xs, x)
                            rows = np.zeros((count, *x.shape))
                            for i in reversed(range(count)):
                                rows[i] = pop(xs)

The rows are copies, so `admit` makes sure that no array is written after it has been appended.

NumPy makes a float64 vector of an empty list, whatever it might have held. Code that can be started again
gives up in that case, and so keeps its types. Other code goes on with a type that covers both.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from dataclasses import field, replace
from typing import Any

import numpy as np

from adgen.frontend.builder import Builder
from adgen.frontend.inputs import LiveInputs
from adgen.frontend.objects import MOST_UNROLLED, Objects
from adgen.frontend.operations import is_constant
from adgen.frontend.state import NeedsUnrolling
from adgen.frontend.values import UNUSED, Cell, Lazy, ListValue, Run, Value, clock
from adgen.ir import intrinsics
from adgen.ir.nodes import Block, Callee, Loop, Op, Operand, Var, all_ops, free_variables, type_of
from adgen.ir.types import INT, Kind, Type, other
from adgen.runtime.helpers import refusal
from adgen.structs import struct

Bounds = tuple[Operand, Operand, Operand] | None
GAVE_UP = "a loop made no pass or a list stayed empty, which gives other types than this code was written for"
_RAGGED = "all the arrays in the list must have the same shape"


@struct
class _Site:
    """One `append` in the source. A tape has a single `push`, so each has its own."""

    tape: Var
    count: Cell


@struct
class Filling:
    """What a list holds while the loop that fills it is lowered."""

    before: tuple[Value, ...]
    count: Cell  # of the items after those
    last: Cell
    sites: dict[object, _Site] = field(default_factory=dict)


@struct
class Filled:
    """What a list holds after that loop: the items `before`, then the `rows`, then the items `after`."""

    before: tuple[Value, ...]
    rows: Var
    after: tuple[Value, ...]
    count: Operand  # of the rows
    last: Value  # the item before those `after`, as the very array that was appended
    types: list[Type]  # of the items that the rows are copies of
    is_ragged: Operand  # some item did not fit its row

    def item_types(self) -> list[Type]:
        return [*self.types, *map(type_of, self.before + self.after)]


def growth_of(value: Value) -> Filling | Filled | None:
    is_grown = isinstance(value, ListValue) and isinstance(value.cell.value, Filling | Filled)
    return value.cell.value if is_grown else None


def _can_be_unrolled(bounds: Bounds) -> bool:
    return bounds is not None and is_constant(bounds) and len(range(*bounds)) <= MOST_UNROLLED


def _is_storable(own: Type) -> bool:
    """A number that may be Python's or a narrow one of NumPy's would make an array of either dtype."""
    if not (own.is_known and own.has_dtype("bifc")) or (own.is_array and not own.ndim):
        return False
    return own.kind is not Kind.SCALAR or own.dtype in (np.bool_, np.int64, np.float64, np.complex128)


class Growing(Objects):
    lets_lists_grow = False  # only once unrolling has failed, since an unrolled list can hold anything
    may_give_up = False
    gives_up = False

    def __init__(self, builder: Builder, inputs: LiveInputs) -> None:
        super().__init__(builder, inputs)
        self._loops_started: list[int] = []

    def loop(
        self, bounds: Bounds, body: Callable[[Operand], object], running: Cell, assigned: Iterable[Cell] = ()
    ) -> None:
        """Starts again whenever a list turns out to grow."""
        lower = functools.partial(super().loop, bounds, body, running, assigned)
        if not self.lets_lists_grow:
            return lower()
        growing: list[ListValue] = []
        while True:
            started = next(clock)
            try:
                with self.attempt():
                    return self._loop_filling(growing, lower)
            except NeedsUnrolling as error:
                error.is_possible &= _can_be_unrolled(bounds)
                is_ours = error.container not in growing and self._fills(error.container, started)
                if error.is_possible or not is_ours:
                    raise
                growing.append(error.container)

    def _fills(self, container: Value, started: int) -> bool:
        """Whether the loop that has just failed is the outermost that could make this list grow."""
        if self.internal or not isinstance(container, ListValue):
            return False
        if type(container.cell.value) is not tuple:
            return False
        return max(self._loops_started, default=-1) < container.cell.born < started

    def _loop_filling(self, lists: list[ListValue], lower: Callable[[], None]) -> None:
        fillings = []
        for container in lists:
            before = self.contents(container)
            last = Cell(before[-1] if before else UNUSED, "last")
            fillings.append(Filling(before, Cell(0, "count"), last))
            self.change(container, fillings[-1])
        self._loops_started.append(next(clock))
        try:
            lower()
        finally:
            self._loops_started.pop()
        loop = self.builder.block.nodes[-1]
        assert isinstance(loop, Loop)
        for container, filling in zip(lists, fillings, strict=True):
            self.write(container.cell, self._gathered(filling, loop, container.name or "items"))

    def append(self, container: ListValue, item: Value) -> None:
        growth = growth_of(container)
        if growth is None:
            self.change(container, (*self.contents(container), item))
        elif not _is_storable(type_of(item)):
            self.refuse("this list grows at run time, by items that are not numbers of a known type")
        elif isinstance(growth, Filled):
            self.change(container, replace(growth, after=(*growth.after, item)))
        else:
            self._push(growth, item)

    def listed(self, iterable: Value) -> ListValue:
        if not isinstance(iterable, Lazy):
            return ListValue(Cell(self.items(iterable)))
        made = ListValue(Cell(()))
        iterable.run(functools.partial(self.append, made))
        return made

    def _push(self, filling: Filling, item: Operand) -> None:
        if self.builder.span not in filling.sites:
            with self.builder.inside(Block()):  # it is put before the loop once that is complete
                tape = self.builder.append(intrinsics.new_tape, (), {}, [other(list)]).out
            filling.sites[self.builder.span] = _Site(tape, Cell(0, "count", filling.count.born))
        site = filling.sites[self.builder.span]
        item = item if isinstance(item, Var) else self.builder.emit(type(item), item)
        self.builder.perform(intrinsics.push, site.tape, item, filling.count.value)
        self.write(filling.last, item)
        for count in (filling.count, site.count):
            self.write(count, self.binary(operator.add, count.value, 1))

    def _gathered(self, filling: Filling, loop: Loop, name: str) -> Filled:
        """Empties the tapes into an array."""
        counts = {site.tape: site.count.value for site in filling.sites.values()}
        pushes = [op for op in all_ops(loop.body) if op.function is intrinsics.push and op.args[0] in counts]
        if not pushes or len({push.args[0] for push in pushes}) < len(pushes):
            self.refuse("this list grows at run time, by one `append` that is reached in several ways")
        types = [push.args[1].type for push in pushes]
        every = [*map(type_of, filling.before), *types]
        if not all(map(_is_storable, every)) or len({own.ndim for own in every}) > 1:
            self.refuse("this list grows at run time, and its items differ in rank or are not numbers")
        count, is_ragged = filling.count.value, Cell(False, "ragged")
        if len(pushes) == 1:  # then the positions go without saying
            pushes[0].args = pushes[0].args[:2]
            counts[pushes[0].args[0]] = count
        shape = self.shape(filling.before[0]) if filling.before else self._row_shape(types[0], loop, filling)
        rows = self.builder.emit(np.zeros, (count, *shape), np.result_type(*(own.dtype for own in types)))
        rows.name, rows.named = f"{name}_rows", True
        nodes = self.builder.block.nodes
        for push in pushes:
            tape = push.args[0]
            tape.name, tape.named = name, True
            nodes.insert(nodes.index(loop), tape.op)
            backwards = self.binary(operator.sub, counts[tape], 1), -1, -1
            self.loop(backwards, functools.partial(self._move_row, push, rows, is_ragged), Cell(True))
        return Filled(filling.before, rows, (), count, filling.last.value, types, is_ragged.value)

    def _row_shape(self, item: Type, loop: Loop, filling: Filling) -> tuple[Operand, ...]:
        """A length is that of an array from before the loop, if it can be, since then all items have it."""
        outside = [var for var in free_variables(Block([loop])) if var.type.is_array and var.type.ndim]
        places = {dim: (var, axis) for var in outside for axis, dim in enumerate(var.type.dims)}
        return tuple(
            dim if isinstance(dim, int) else self.dim(*places.get(dim, (filling.last.value, axis)))
            for axis, dim in enumerate(item.dims)
        )

    def _move_row(self, push: Op, rows: Var, is_ragged: Cell, index: Var) -> None:
        tape, pushed, *position = push.args
        is_proven = pushed.type.dims == rows.type.dims[1:]
        own = replace(pushed.type, size=None) if is_proven else pushed.type.with_new_sizes()
        types = [own, INT] if position else [own]
        item, *place = self.builder.append(intrinsics.pop, (tape,), {}, types, unpacks=True).outs
        item.name, item.named = pushed.name or "item", True
        if own.may_be_inexact:
            self.varied.add(item)
        self.branch(
            is_proven or self.binary(operator.eq, self.shape(item), self.shape(rows)[1:]),
            lambda: self.store(operator.setitem, rows, place[0] if place else index, item),
            lambda: self.write(is_ragged, True),
        )

    def _filled(self, container: ListValue) -> Filled:
        if not isinstance(growth := growth_of(container), Filled):
            self.refuse("it reads a list while a loop makes it grow")
        return growth

    def stacked(self, container: ListValue) -> Value:
        """`np.array` of a list that has grown."""
        whole = self.rows_of(container)
        if whole.type.ndim == 1 and whole.type.dtype == np.float64:
            return whole
        return self.unless_empty(container, whole, lambda: self.builder.emit(np.zeros, 0))

    def unless_empty(self, container: ListValue, value: Value, otherwise: Callable[[], Value]) -> Value:
        if not self._may_be_empty(container):
            return value
        if self.may_give_up and not type_of(value).is_scalar:
            self.give_up_if(self.binary(operator.eq, self.length(container), 0))
            return value
        return self.choose(self.binary(operator.eq, self.length(container), 0), otherwise, lambda: value)

    def give_up_if(self, condition: Operand) -> None:
        self.gives_up |= condition is not False
        self.branch(condition, lambda: self.throw(refusal, GAVE_UP), lambda: None)

    def throw_if_empty(self, container: ListValue, *exception: Any) -> None:
        if self._may_be_empty(container):
            self._throw_if_zero(self.length(container), *exception)

    def _throw_if_zero(self, count: Operand, *exception: Any) -> None:
        self.branch(self.binary(operator.eq, count, 0), lambda: self.throw(*exception), lambda: None)

    def _may_be_empty(self, container: ListValue) -> bool:
        filled = self._filled(container)
        return not (filled.before or filled.after)

    def rows_of(self, container: ListValue) -> Value:
        """Its items as an array, which has their type even if there are none."""
        filled = self._filled(container)
        rows, after = filled.rows, [type_of(item).shape for item in filled.after]
        if any(len(shape) != len(rows.type.dims) - 1 for shape in after):
            self.refuse("this list grows at run time, and its items differ in rank")
        if not filled.before and any(shape != rows.type.dims[1:] for shape in after):
            self.refuse("the shape of this list's items is known only at run time")
        self.branch(filled.is_ragged, lambda: self.throw(ValueError, _RAGGED), lambda: None)
        if filled.before or filled.after:
            parts = (*self._as_part(filled.before), rows, *self._as_part(filled.after))
            return self.apply(np.concatenate, ListValue(Cell(parts)))
        return self.apply(np.copy, rows)

    def _as_part(self, items: tuple[Value, ...]) -> list[Value]:
        return [self.apply(np.array, ListValue(Cell(items)))] if items else []

    def is_uniform(self, container: ListValue) -> bool:
        """Whether its items are known to have one shape and dtype."""
        filled = self._filled(container)
        first, *others = filled.item_types()
        is_alike = all(own.shape == first.shape and own.same_dtype(first) for own in others)
        return is_alike and filled.is_ragged is False

    def as_item(self, container: ListValue, element: Value) -> Value:
        """A number of the stacked list's dtype, as one of Python's if its items are."""
        every = self._filled(container).item_types()
        if not (self.is_uniform(container) and every[0].is_scalar):
            self.refuse("it reads the items of a list that has grown, which are not numbers of one type")
        if any(own.kind is not Kind.PYTHON for own in every):
            return element
        return self.call(type(np.zeros((), element.type.dtype).item()), [element], {})

    def length(self, value: Value) -> Value:
        if (growth := growth_of(value)) is None:
            return super().length(value)
        if isinstance(growth, Filling):
            count, others = growth.count.value, len(growth.before)
        else:
            count, others = growth.count, len(growth.before + growth.after)
        return self.binary(operator.add, count, others) if others else count

    def truth(self, value: Value) -> Operand:
        return super().truth(self.length(value) if growth_of(value) else value)

    def get_item(self, container: Value, index: Value) -> Value:
        if (growth := growth_of(container)) is None:
            return super().get_item(container, index)
        after = growth.after if isinstance(growth, Filled) else ()
        if type(index) is int and -len(after) <= index < len(growth.before):
            return growth.before[index] if index >= 0 else after[index]
        if type(index) is int and index == -len(after) - 1:
            return self._last(growth)
        filled = self._filled(container)
        if filled.before or filled.after or not type_of(index).is_integer:
            self.refuse("this position in a list that has grown is known only at run time")
        return self.as_item(container, super().get_item(filled.rows, index))

    def _last(self, growth: Filling | Filled) -> Value:
        is_filling = isinstance(growth, Filling)
        count, last = (growth.count.value, growth.last.value) if is_filling else (growth.count, growth.last)
        if not growth.before:
            self._throw_if_zero(count, IndexError, "list index out of range")
        return self.read(Cell(last, "last"))

    def sequence(self, value: Value) -> tuple[Value, ...] | Run:
        if growth_of(value) is None:
            return super().sequence(value)
        value.walked = True
        whole = self.rows_of(value)
        return Run((0, self.length(value), 1), lambda i: self.as_item(value, self.get_item(whole, i)))

    def update(self, in_place: Callee, current: Value, value: Value) -> Value:
        if not (growth_of(current) and in_place is operator.iadd and isinstance(value, ListValue | tuple)):
            return super().update(in_place, current, value)
        for item in self.items(value):
            self.append(current, item)
        return current
