"""What a recorded run is made of, and how it is done again to a mode."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from adgen.errors import DifferentiationError
from adgen.general.modes import Adopt, Backward, Compound, Forward, Part, frozen, kept
from adgen.general.shadows import Region, Shadow, Slot
from adgen.general.steps import Step
from adgen.runtime import helpers
from adgen.structs import busy_struct
from adgen.structures import follow


@busy_struct
class Stepped:
    step: Step
    leaves: list[Any]
    sources: list[Shadow]
    results: list[Shadow | None]
    outs: list[Any]  # of a generated step, only their outlines

    def active_positions(self) -> list[int]:
        return [i for i, is_active in enumerate(self.step.recipe[4]) if is_active]


@busy_struct
class Read:
    source: Shadow
    index: Any
    result: Shadow


@busy_struct
class Stored:
    target: Shadow
    index: Any
    source: Shadow | None
    value: Any  # its outline
    adds: bool


@busy_struct
class Cleared:
    """Their derivatives become zero, so that they take no memory and can be used again."""

    regions: Sequence[Slot | Region]


Plain = Stepped | Read | Stored | Cleared
Entry = Plain | Compound


class Recording(Backward):
    def __init__(self) -> None:
        super().__init__()
        self.entries: list[Entry] = []

    def step(self, step: Step, leaves: list[Any], sources: Sequence[Shadow], adopt: Adopt) -> Any:
        copies = list(map(kept, leaves))
        value, results = adopt(step, step.run(*leaves)[0])
        keep = helpers.outline if step.in_mode else kept
        outs = [keep(follow(value, route)) for route in step.routes]
        self.entries.append(Stepped(step, copies, list(sources), results, outs))
        return value

    def read(self, source: Shadow, index: Any, result: Shadow) -> None:
        self.entries.append(Read(source, frozen(index), result))

    def store(self, target: Shadow, index: Any, source: Shadow | None, value: Any, adds: bool) -> None:
        self.entries.append(Stored(target, frozen(index), source, helpers.outline(value), adds))

    def clear(self, regions: Sequence[Slot | Region]) -> None:
        self.entries.append(Cleared(regions))

    def include(self, compound: Compound) -> None:
        self.entries.append(compound)


def as_tangent(step: Step) -> Step:
    assert step.in_mode
    if isinstance(other := step.in_mode("tangent"), Step):
        return other
    raise DifferentiationError(other.cause if other else "a solver's callback has an adjoint but no tangent")


def step_again(
    mode: Forward | Backward, step: Step, leaves: list[Any], sources: Sequence[Shadow], results: Any
) -> Any:
    """A step that was recorded, whose results go where they went then."""
    own = as_tangent(step) if isinstance(mode, Forward) and step.in_mode else step
    return mode.step(own, leaves, sources, lambda _, value: (value, results))


@busy_struct
class Run:
    """Entries that are kept whole, as a part of a compound."""

    entries: Sequence[Entry]

    def __call__(self, mode: Forward | Backward) -> None:
        for entry in self.entries:
            if isinstance(entry, Stepped):
                step_again(mode, entry.step, entry.leaves, entry.sources, entry.results)
            elif isinstance(entry, Read):
                mode.read(entry.source, entry.index, entry.result)
            elif isinstance(entry, Stored):
                mode.store(entry.target, entry.index, entry.source, entry.value, entry.adds)
            elif isinstance(entry, Cleared):
                mode.clear(entry.regions)
            else:
                mode.include(entry)


def _entries_of(part: Part) -> Sequence[Entry]:
    if isinstance(part, Run):
        return part.entries
    part(recording := Recording())
    return recording.entries


def in_full(entries: Sequence[Entry], *, backwards: bool = False) -> Iterator[Plain]:
    """The entries in the order of a sweep, with each compound spelt out only as the sweep reaches it."""
    for entry in reversed(entries) if backwards else entries:
        if isinstance(entry, Compound):
            for part in entry.parts(backwards=backwards):
                yield from in_full(_entries_of(part), backwards=backwards)
        else:
            yield entry


def flows_in(entries: Iterable[Entry]) -> Iterator[Stepped | Read | Stored]:
    """Those that move a derivative. They may lack their values, and one may stand for many."""
    for entry in entries:
        if isinstance(entry, Compound):
            yield from flows_in(entry.outline())
        elif not isinstance(entry, Cleared):
            yield entry


def ends_of(flow: Stepped | Read | Stored) -> tuple[list[Shadow], list[Shadow]]:
    """Where a derivative comes from, and where it goes."""
    if isinstance(flow, Stepped):
        return flow.sources, [result for result in flow.results if result]
    if isinstance(flow, Read):
        return [flow.source], [flow.result]
    return [flow.source] if flow.source else [], [flow.target]


def places_in(entries: Iterable[Entry]) -> Iterator[Shadow]:
    for flow in flows_in(entries):
        for places in ends_of(flow):
            yield from places


def blank_for(place: Shadow) -> Any:
    """A value with the shape and dtype of the one whose derivative is there."""
    if isinstance(place, Slot):
        return 0j if place.is_complex else 0.0
    shape, dtype = (place.shape, place.dtype) if isinstance(place, Region) else place.layout[:2]
    return np.broadcast_to(np.zeros((), dtype), shape)
