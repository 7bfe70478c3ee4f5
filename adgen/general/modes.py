"""What the two modes do at a step, at a read of elements, and at a store."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from adgen.frontend.inputs import is_device_array
from adgen.general.shadows import Region, Shadow, Slot, Window, region_of
from adgen.general.steps import Step
from adgen.request import Mode
from adgen.runtime import helpers
from adgen.runtime.shortcuts import add_rows
from adgen.structures import follow

# Gives the shadow of each result that a step has just made, or None for one that needs no record.
Adopt = Callable[[Step, Any], tuple[Any, list[Shadow | None]]]
Part = Callable[["Forward | Backward"], None]  # does to a mode what some of a run did
_INTEGER = frozenset([int])


class Compound:
    """A stretch of a run that a directive applies to, which a sweep takes one part at a time."""

    def parts(self, *, backwards: bool) -> Iterator[Part]:
        """Each is to be called once, before the next is taken."""
        raise NotImplementedError

    def outline(self) -> Iterator[Any]:
        """Entries that show which places it involves."""
        raise NotImplementedError


def kept(x: Any) -> Any:
    """A copy that later stores leave alone, on the host or on a device."""
    return x.copy(order="K") if isinstance(x, np.ndarray) else x.copy() if is_device_array(x) else x


def _is_position(index: Any) -> bool:
    """Whether it is made of integers alone, so that it can neither change nor repeat."""
    if type(index) is not tuple:
        return type(index) is int
    return _INTEGER.issuperset(map(type, index))


def frozen(index: Any) -> Any:
    """An index that later changes leave alone."""
    if type(index) is tuple:
        return index if _is_position(index) else tuple(map(frozen, index))
    return np.array(index, None if len(index) else int) if isinstance(index, list) else kept(index)


def _real_unless(is_complex: bool, derivative: Any) -> Any:
    return derivative if is_complex else derivative.real


def _clear(regions: Sequence[Slot | Region]) -> None:
    for region in regions:
        region.clear()


class Forward:
    """Tangents are computed at once."""

    name: Mode = "tangent"
    takes_checkpoints = False
    will_store: Callable[[Any], None] | None = None

    def step(self, step: Step, leaves: list[Any], sources: Sequence[Shadow], adopt: Adopt) -> Any:
        value, tangents = step.run(*leaves, *[source.get() for source in sources])
        value, results = adopt(step, value)
        for result, route in zip(results, step.routes, strict=True):
            if result is not None:
                result.add(follow(tangents, route) if route else tangents)
        return value

    def read(self, source: Shadow, index: Any, result: Shadow) -> None:
        result.add(source.get()[index])

    def store(self, target: Shadow, index: Any, source: Shadow | None, value: Any, adds: bool) -> None:
        tangent = 0 if source is None else _real_unless(target.is_complex, source.get())
        if adds:
            helpers.scatter_add(target.get(), index, tangent)
        else:
            target.get()[index] = tangent

    def clear(self, regions: Sequence[Slot | Region]) -> None:
        _clear(regions)

    def include(self, compound: Compound) -> None:
        with np.errstate(all="ignore"):
            for part in compound.parts(backwards=False):
                part(self)


class Backward:
    """Each completed operation appends its reverse to one chronological tape.

    Shadows hold `dL/dx + i dL/dy`, so that the real and imaginary views of one are right as they are.
    Steps work with the conjugate.
    """

    name: Mode = "pullback"
    takes_checkpoints = True
    will_store: Callable[[Any], None] | None = None  # is given an array before a store that it will see

    def __init__(self) -> None:
        self.tape: list[tuple[Any, ...]] = []

    def step(self, step: Step, leaves: list[Any], sources: Sequence[Shadow], adopt: Adopt) -> Any:
        value, pullback = step.run(*leaves)
        value, results = adopt(step, value)
        if step.is_generated and len(results) == 1 and results[0] and not results[0].is_complex:
            self.tape.append((_reverse_real_step, pullback, sources, results[0]))
            return value
        # A result that gets no adjoint still needs a zero of its shape.
        blanks = [helpers.outline(follow(value, route)) for route in step.routes] if len(results) > 1 else ()
        self.tape.append((_reverse_step, pullback, sources, results, blanks))
        return value

    def read(self, source: Shadow, index: Any, result: Shadow) -> None:
        self.tape.append((_reverse_read, source, index if type(index) is int else frozen(index), result))

    def store(self, target: Shadow, index: Any, source: Shadow | None, value: Any, adds: bool) -> None:
        self.tape.append((_reverse_store, target, frozen(index), source, helpers.outline(value), adds))

    def clear(self, regions: Sequence[Slot | Region]) -> None:
        self.tape.append((_clear, regions))

    def include(self, compound: Compound) -> None:
        self.tape.append((self._reverse_parts, compound))

    def _reverse_parts(self, compound: Compound) -> None:
        start = len(self.tape)
        for part in compound.parts(backwards=True):
            part(self)
            self.sweep(start)

    def sweep(self, start: int = 0) -> None:
        with np.errstate(all="ignore"):
            while len(self.tape) > start:
                entry = self.tape.pop()
                entry[0](*entry[1:])


class Unrecorded(Backward):
    """Computes only values, and notes the regions whose derivatives it has thereby left unknown."""

    takes_checkpoints = False

    def __init__(self) -> None:
        super().__init__()
        self.touched: set[Slot | Region] = set()

    def step(self, step: Step, leaves: list[Any], sources: Sequence[Shadow], adopt: Adopt) -> Any:
        value, results = adopt(step, step.run(*leaves)[0])
        self.touched.update(region_of(result) for result in results if result)
        return value

    def read(self, source: Shadow, index: Any, result: Shadow) -> None:
        self.touched.add(region_of(result))

    def store(self, target: Shadow, index: Any, source: Shadow | None, value: Any, adds: bool) -> None:
        self.touched.add(region_of(target))


def _reverse_real_step(pullback: Callable[..., Any], sources: Sequence[Shadow], result: Shadow) -> None:
    """The common case. The result's adjoint is complete by now, so a term may be a view of it."""
    if (seed := result.peek()) is not None:
        for position, term in enumerate(pullback(seed)):
            if term is not None:
                source = sources[position]
                source.borrow(np.conj(term) if source.is_complex else term)


def _reverse_step(
    pullback: Callable[..., Any], sources: Sequence[Shadow], results: list[Shadow | None], blanks: Any
) -> None:
    seeds, is_reached = [], False
    for position, result in enumerate(results):
        if result is None or result.peek() is None:
            seed = np.zeros_like(blanks[position])[()] if blanks else None
        else:
            is_reached = True
            seed = (
                np.conj(result.peek()) if result.is_complex else result.get()
            )  # a user's rule may change it
        seeds.append(seed)
    if is_reached:
        for source, term in zip(sources, pullback(*seeds), strict=True):
            if term is not None:
                source.add(np.conj(term) if source.is_complex else term)


def _reverse_read(source: Region | Window, index: Any, result: Shadow) -> None:
    if (adjoint := result.peek()) is None:
        return
    if isinstance(source, Window) and source.overlaps_itself:
        helpers.scatter_add(whole := np.zeros(*source.layout[:2]), index, adjoint)
        source.add(whole)
    elif _is_position(index):
        source.get()[index] += adjoint
    else:
        add_rows(source.get(), index, adjoint)


def _reverse_store(
    target: Region | Window, index: Any, source: Slot | Region | Window | None, value: Any, adds: bool
) -> None:
    if region_of(target).peek() is None:
        return
    shadow = target.get()
    if not adds and _is_position(index) and type(source) is Slot:
        source.add(_real_unless(source.is_complex, helpers.unbroadcast(shadow[index], value)))
        shadow[index] = 0
        return
    adjoint = (
        None if source is None else np.array(shadow[index]) if adds else helpers.last_writes(shadow, index)
    )
    if not adds:
        shadow[index] = 0
    if source is not None:
        source.add(_real_unless(source.is_complex, helpers.unbroadcast_stored(adjoint, value)))
