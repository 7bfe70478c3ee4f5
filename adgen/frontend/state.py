"""Cells, and how their values pass through branches and loops that are decided at run time."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import field, replace
from typing import Any, NoReturn, TypeVar

import numpy as np

from adgen.errors import NotStatic
from adgen.frontend.builder import Builder
from adgen.frontend.values import (
    CONFLICT,
    UNBOUND,
    UNUSED,
    Cell,
    MaybeBound,
    Record,
    Value,
    clock,
)
from adgen.ir import intrinsics
from adgen.ir.nodes import Block, If, Loop, Operand, Var, type_of
from adgen.ir.types import INT, Kind, Type, generality, join
from adgen.structs import struct

Reason = TypeVar("Reason", bound=NotStatic)
_MOST_PASSES = 12


class NeedsUnrolling(NotStatic):
    """A loop's passes differ in more than their numbers."""

    container: Value = None  # the list or dict whose structure differs, if that is the cause
    is_possible = True  # all the loops that it has come out of are short enough


def is_number(value: Value) -> bool:
    return isinstance(value, Var) or type_of(value).is_scalar


def same(a: Value, b: Value) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, int | float | str) and repr(a) == repr(b))


def combine(a: Value, b: Value, numbers: Callable[[Value, Value], Value]) -> Value:
    """Merges two values of one structure, calling `numbers` for each pair of numbers that differ.

    One of a pair may be UNUSED.
    """
    if same(a, b):
        return a
    if a is CONFLICT or b is CONFLICT:
        return CONFLICT
    if any(x is UNBOUND or isinstance(x, MaybeBound) for x in (a, b)):
        (first, first_bound), (second, second_bound) = map(_with_flag, (a, b))
        value = combine(first, second, numbers)
        return value if value is CONFLICT else MaybeBound(value, combine(first_bound, second_bound, numbers))
    model = b if a is UNUSED else a
    if all(x is UNUSED or is_number(x) for x in (a, b)):
        return numbers(a, b)
    if UNUSED is not a and UNUSED is not b and type(a) is not type(b):
        return CONFLICT
    present = [x for x in (a, b) if x is not UNUSED]
    if isinstance(model, Record):
        first, second = (x if x is UNUSED else x.items for x in (a, b))
        items = combine(first, second, numbers)
        fits = items is not CONFLICT and all(x.cls is model.cls for x in present)
        return Record(model.cls, items) if fits else CONFLICT
    if type(model) in (tuple, dict):
        if any(_keys(x) != _keys(model) for x in present):
            return CONFLICT
        parts = {key: combine(_part(a, key), _part(b, key), numbers) for key in _keys(model)}
        if any(part is CONFLICT for part in parts.values()):
            return CONFLICT
        return parts if type(model) is dict else tuple(parts.values())
    return model if (a is UNUSED or b is UNUSED) and (model is None or isinstance(model, str)) else CONFLICT


def _keys(container: Value) -> list[Value]:
    return list(container if type(container) is dict else range(len(container)))


def _part(container: Value, key: Value) -> Value:
    return container if container is UNUSED else container[key]


def _with_flag(value: Value) -> tuple[Value, Value]:
    if isinstance(value, MaybeBound):
        return value.value, value.bound
    return (UNUSED, False) if value is UNBOUND else (value, UNUSED if value is UNUSED else True)


@struct
class _Carried:
    """Stands for a number that a loop carries, until the loop has a variable for it."""

    initial: Value
    type: Type


@struct
class _Outcome:
    block: Block
    changes: dict[Cell, Value] = field(default_factory=dict)
    raised: bool = False


class State:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self._journal: list[tuple[Cell, Value]] = []
        self.varied: set[Var] = set()  # a first guess at activity, which decides what to inline
        self.runtime_depth = 0

    def refusal(self, cause: str, kind: type[Reason]) -> Reason:
        origin = self.builder.context.origin
        return kind(cause, chain=origin.chain(self.builder.span) if origin else ())

    def refuse(self, cause: str, kind: type[NotStatic] = NotStatic) -> NoReturn:
        raise self.refusal(cause, kind)

    def throw(self, exception: Callable[..., BaseException], *args: Operand) -> NoReturn:
        self.builder.perform(intrinsics.throw, exception, *args)
        raise Raised

    def write(self, cell: Cell, value: Value) -> None:
        self._journal.append((cell, cell.value))
        cell.value = value

    def _undo(self, mark: int) -> dict[Cell, Value]:
        changes = {cell: cell.value for cell, _ in self._journal[mark:]}
        while len(self._journal) > mark:
            cell, earlier = self._journal.pop()
            cell.value = earlier
        return changes

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Leaves no trace if the code inside is not static."""
        mark, block = len(self._journal), self.builder.block
        length, span = len(block.nodes), self.builder.span
        try:
            yield
        except NotStatic:
            self._undo(mark)
            del block.nodes[length:]
            self.builder.span = span
            raise

    def _try_out(self, block: Block, action: Callable[[], object]) -> _Outcome:
        mark = len(self._journal)
        self.runtime_depth += 1
        try:
            with self.builder.inside(block):
                try:
                    action()
                except Raised:
                    return _Outcome(block, self._undo(mark), raised=True)
        finally:
            self.runtime_depth -= 1
        return _Outcome(block, self._undo(mark))

    def _placeholder(self, block: Block, own: Type) -> Operand:
        """A value of the right type, for a path on which it is never read."""
        if own.is_array and own.is_known:
            with self.builder.inside(block):
                return self.builder.emit(np.zeros, (0,) * len(own.dims), own.dtype)
        return own.dtype.type(0).item() if own.is_scalar and own.dtype is not None else 0.0

    def branch(self, condition: Operand, then: Callable[[], object], otherwise: Callable[[], object]) -> None:
        if not isinstance(condition, Var):
            (then if condition else otherwise)()
            return
        started, context = next(clock), self.builder.context
        first, second = self._try_out(Block(), then), self._try_out(Block(), otherwise)
        node = If(condition, first.block, second.block, [], context)
        if first.raised or second.raised:
            # What follows belongs to the branch that goes on, so it need not be nested.
            survivor = second if first.raised else first
            if survivor is first:
                node.condition, node.then = self.builder.emit(operator.not_, condition), second.block
            node.otherwise = Block()
            self.builder.block.nodes += [node, *survivor.block.nodes]
            if survivor.raised:
                raise Raised
            for cell, value in survivor.changes.items():
                self.write(cell, value)
            return

        def choose(a: Value, b: Value, name: str) -> Var:
            if a is UNUSED:
                a = self._placeholder(first.block, type_of(b))
            if b is UNUSED:
                b = self._placeholder(second.block, type_of(a))
            first.block.results.append(a)
            second.block.results.append(b)
            node.outs.append(out := Var(join(type_of(a), type_of(b)), name, named=True))
            if any(isinstance(x, Var) and x in self.varied for x in (a, b)):
                self.varied.add(out)
            return out

        for cell in {**first.changes, **second.changes}:
            if cell.born < started:
                a, b = (outcome.changes.get(cell, cell.value) for outcome in (first, second))
                self.write(cell, combine(a, b, lambda x, y, name=cell.name: choose(x, y, name)))  # type: ignore[misc]
        self.builder.block.nodes.append(node)

    def choose(self, condition: Operand, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        result = Cell(UNUSED)
        self.branch(condition, lambda: self.write(result, then()), lambda: self.write(result, otherwise()))
        if result.value is CONFLICT:
            self.refuse("the two values of this expression differ in structure")
        return result.value

    def loop(
        self,
        bounds: tuple[Operand, Operand, Operand] | None,
        body: Callable[[Operand], object],
        running: Cell,
        assigned: Iterable[Cell] = (),
    ) -> None:
        """Lowers the body again until the cells that it carries, and their types, stop changing."""
        started, context = next(clock), self.builder.context
        carried: dict[Cell, Value] = {}
        for cell in assigned:
            if type_of(cell.value).is_scalar:  # a first guess; `+=` leaves an array's name as it is
                carried[cell] = _Carried(cell.value, replace(type_of(cell.value), size=None))
        if isinstance(running.value, Var):
            carried[running] = _Carried(running.value, running.value.type)
        for _ in range(_MOST_PASSES):
            node = Loop(Var(INT), bounds, [], Block(), [], context)
            slots: dict[Var, _Carried] = {}
            entry = {cell: self._declare(layout, cell.name, slots) for cell, layout in carried.items()}

            def run(entry: dict[Cell, Value] = entry, index: Var = node.index) -> None:
                for cell, value in entry.items():
                    self.write(cell, value)
                body(index)

            outcome = self._try_out(node.body, run)
            if outcome.raised:
                self.refuse("this loop always raises")
            may_break = bounds is not None and outcome.changes.get(running, True) is not True
            self.after_trial(outcome.changes, started, may_break)
            results: dict[Var, Operand] = {}
            settled = True
            for cell, final in outcome.changes.items():
                if cell.born < started:
                    widening = _Widening(slots, results)
                    layout = combine(entry.get(cell, cell.value), final, widening)
                    if widening.changed or _outline(layout) != _outline(entry.get(cell, cell.value)):
                        settled = False
                    carried[cell] = _map(lambda leaf, slots=slots: slots.get(leaf, leaf), layout, Var)  # type: ignore[misc]
            if settled:
                self._finish(node, slots, results, entry, running)
                return
        self.refuse("the types in this loop do not settle")

    def after_trial(self, changes: dict[Cell, Value], started: int, may_break: bool) -> None:
        """Sees what a trial pass of a loop did to the cells, which now hold what they did before it."""

    def _declare(self, layout: Value, name: str, slots: dict[Var, _Carried]) -> Value:
        def declare(slot: _Carried) -> Var:
            param = Var(slot.type, name, named=True)
            slots[param] = slot
            if slot.type.may_be_inexact:
                self.varied.add(param)
            return param

        return _map(declare, layout, _Carried)

    def _finish(
        self,
        node: Loop,
        slots: dict[Var, _Carried],
        results: dict[Var, Operand],
        entry: dict[Cell, Value],
        running: Cell,
    ) -> None:
        outs = {}
        for param, slot in slots.items():
            initial, result = slot.initial, results.get(param, param)
            node.initial.append(
                self._placeholder(self.builder.block, slot.type) if initial is UNUSED else initial
            )
            node.body.params.append(param)
            node.body.results.append(param if result is UNUSED else result)
            # Sizes that change from pass to pass are new again once the loop is over.
            after = join(join(type_of(node.initial[-1]), slot.type), type_of(node.body.results[-1]))
            outs[param] = Var(replace(slot.type, shape=after.shape), param.name, named=True)
            if param in self.varied:
                self.varied.add(outs[param])
        node.outs = list(outs.values())
        if isinstance(entry.get(running), Var):
            node.running = entry[running]
        elif node.bounds is None:
            self.refuse("this loop never ends")
        self.builder.block.nodes.append(node)
        for cell, value in entry.items():
            self.write(cell, _map(lambda leaf: outs.get(leaf, leaf), value, Var))


class Raised(Exception):
    """The path that is being lowered ends in a `raise`."""


class _Widening:
    """Pairs the numbers that enter a pass of a loop with those that leave it."""

    def __init__(self, slots: dict[Var, _Carried], results: dict[Var, Operand]) -> None:
        self.slots, self.results = slots, results
        self.changed = False

    def __call__(self, before: Value, after: Value) -> Value:
        if not (isinstance(before, Var) and before in self.slots):
            self.changed = True
            if before is UNUSED:
                own = type_of(after).with_new_sizes()
                return _Carried(before, own if Kind.OTHER in own.kind else join(own, _emptied(own)))
            return _Carried(before, join(type_of(before), type_of(before if after is UNUSED else after)))
        slot = self.slots[before]
        self.results[before] = after
        if after is not UNUSED:
            initial = slot.type if slot.initial is UNUSED else type_of(slot.initial)
            wider = join(slot.type, type_of(after))
            if _degree(wider, initial, slot) != _degree(slot.type, initial, slot):
                self.changed, slot.type = True, wider
        return before


def _degree(own: Type, initial: Type, slot: _Carried) -> Any:
    if slot.initial is UNUSED:
        return own.kind, str(own.dtype), own.ndim
    return generality(own, initial)


def _emptied(own: Type) -> Type:
    return replace(own, shape=(0,) * own.ndim) if own.ndim else own


def _map(change: Callable[[Any], Value], value: Value, cls: type) -> Value:
    """Changes each leaf of one class."""
    if isinstance(value, cls):
        return change(value)
    if type(value) is tuple:
        return tuple(_map(change, part, cls) for part in value)
    if type(value) is dict:
        return {key: _map(change, part, cls) for key, part in value.items()}
    if isinstance(value, Record):
        return Record(value.cls, _map(change, value.items, cls))
    if isinstance(value, MaybeBound):
        return MaybeBound(_map(change, value.value, cls), _map(change, value.bound, cls))
    return value


def _outline(value: Value) -> Any:
    return type(value), value is CONFLICT, value is UNBOUND, value is UNUSED
