"""Checkpointed code, as the steps that it took without their values. A sweep computes those again.

None of the user's Python runs again, so no effect repeats. What had no derivative is a constant here.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from adgen.autodiff.checkpoints import next_snapshot
from adgen.frontend.inputs import is_device_array
from adgen.general.entries import Entry, Read, Stepped, Stored, step_again
from adgen.general.modes import Backward, Compound, Forward, Part, Unrecorded
from adgen.general.shadows import Region, Shadow, Slot, Window, region_of
from adgen.structs import busy_struct, struct
from adgen.structures import follow

# An action, the places that it involves, and its constants. The action is a `Step`, a `Compound` or a word:
#
#   action           places              constants
#   a step           sources, results    the leaves, with None for the sources'
#   "hook"           sources, results    the step and its leaves; its results are loaded where they are read
#   "load"           a region            its contents
#   "read"           source, result      the index
#   "store", "add"   target, source      the index, and the value if there is no source
Line = tuple[Any, tuple[Any, ...], tuple[Any, ...]]


class Values:
    """The contents of each region, laid out as its derivative is. Copies share what neither has written."""

    def __init__(self, helpers: Any, held: dict[Slot | Region, Any]) -> None:
        self._helpers, self.held = helpers, held
        self._owned: set[Slot | Region] = set()

    def copy(self) -> Values:
        self._owned.clear()
        return Values(self._helpers, dict(self.held))

    def get(self, place: Shadow) -> Any:
        return place.over(self.held[place.region]) if isinstance(place, Window) else self.held[place]

    def load(self, region: Slot | Region, contents: Any) -> None:
        self.held[region] = contents
        self._owned.discard(region)

    def put(self, place: Shadow, value: Any) -> None:
        if isinstance(place, Window):
            self.load(place.region, place.region.zeros())
            self.get(place)[...] = value
        elif isinstance(place, Slot):
            self.held[place] = place.kind(value.item()) if is_device_array(value) else value
        else:
            is_whole = isinstance(value, np.ndarray) and value.base is None and value.flags.c_contiguous
            self.load(place, value if is_whole else np.array(value, order="C"))

    def store(self, target: Shadow, index: Any, value: Any, adds: bool) -> None:
        if (region := region_of(target)) not in self._owned:
            self.held[region] = self.held[region].copy()
            self._owned.add(region)
        array, value = self.get(target), value if target.is_complex else value.real
        if adds:
            self._helpers.scatter_add(array, index, value)
        elif is_device_array(array):
            self._helpers.store_in_order(array, index, value)
        else:
            array[index] = value

    def drop(self, regions: Sequence[Slot | Region]) -> None:
        for region in regions:
            self.held.pop(region, None)
        self._owned.difference_update(regions)


@struct
class Template:
    """The lines of a pass, which serve every pass that took the same steps."""

    lines: list[Line]
    lasting: list[Slot | Region]  # those that are there before the pass or after it
    born: list[Slot | Region]
    temporaries: list[Slot | Region]  # each pass uses these very ones


@busy_struct
class Pass:
    template: Template
    lasting: list[Slot | Region]  # in place of the template's
    constants: dict[int, tuple[Any, ...]]  # of the lines where they are not the template's
    spent: list[Slot | Region]  # nothing later reads them

    def _own(self) -> dict[Slot | Region, Any]:
        return dict(zip(self.template.lasting, self.lasting, strict=True))

    def lines(self) -> Iterator[Line]:
        own = self._own()

        def moved(place: Shadow | None) -> Any:
            if isinstance(place, Window):
                return place.moved_to(own[place.region]) if place.region in own else place
            return place and own.get(place, place)

        for i, (action, places, constants) in enumerate(self.template.lines):
            yield action, tuple(map(moved, places)), self.constants.get(i, constants)

    def run(self, values: Values, mode: Forward | Backward) -> None:
        own, done = self._own(), self.template.temporaries + self.spent
        mode.clear([own.get(region, region) for region in self.template.born])
        for line in self.lines():
            _run(*line, values, mode)
        mode.clear(done)
        values.drop(done)


def _run(action: Any, places: Any, constants: Any, values: Values, mode: Forward | Backward) -> None:
    if action == "load":
        values.load(*places, *constants)
    elif action == "read":
        (source, result), (index,) = places, constants
        values.put(result, values.get(source)[index])
        mode.read(source, index, result)
    elif action in ("store", "add"):
        (target, source), (index, value) = places, constants
        value = values.get(source) if source else value
        values.store(target, index, value, action == "add")
        mode.store(target, index, source, value, action == "add")
    elif action == "hook":
        step, *leaves = constants
        if not isinstance(mode, Unrecorded):
            step_again(mode, step, leaves, *_split(places, step))
    elif isinstance(action, Compound):
        mode.include(action)
    else:
        sources, results = _split(places, action)
        moving = map(values.get, sources)
        leaves = [next(moving) if leaf is None else leaf for leaf in constants]
        value = step_again(mode, action, leaves, sources, results)
        for result, route in zip(results, action.routes, strict=True):
            if result:
                values.put(result, follow(value, route))


def _split(places: Any, step: Any) -> tuple[list[Any], list[Any]]:
    """Its sources, and its results."""
    count = len(places) - len(step.routes)
    return list(places[:count]), list(places[count:])


@busy_struct
class Group:
    """Passes, or groups of them, that are reversed with this many snapshots; by default as a loop is."""

    items: list[Pass | Group]
    snapshots: int | None


def _passes_in(item: Pass | Group) -> Iterator[Pass]:
    if isinstance(item, Pass):
        yield item
    else:
        for inner in item.items:
            yield from _passes_in(inner)


def _last_to_first(item: Pass | Group, values: Values) -> Iterator[tuple[Pass, Values]]:
    """Each pass with the values that it starts from, on the binomial schedule."""
    if isinstance(item, Pass):
        yield item, values
        return
    slots, marks = item.snapshots or math.isqrt(2 * len(item.items)) + 1, [(0, values)]
    for step in reversed(range(len(item.items))):
        position, values = marks[-1][0], marks[-1][1].copy()
        while position < step:
            due = next_snapshot(position, step + 1, slots - len(marks))
            for each in _passes_in(Group(item.items[position : min(due, step)], None)):
                each.run(values, Unrecorded())
            if (position := due) < step:
                marks.append((position, values.copy()))
        if marks[-1][0] == step:
            marks.pop()
        yield from _last_to_first(item.items[step], values)


class Recomputed(Compound):
    def __init__(self, whole: Group, helpers: Any) -> None:
        self._whole, self._helpers = whole, helpers

    def parts(self, *, backwards: bool) -> Iterator[Part]:
        start = Values(self._helpers, {})
        in_order = ((each, start) for each in _passes_in(self._whole))
        for each, values in _last_to_first(self._whole, start) if backwards else in_order:
            yield lambda mode, each=each, values=values: each.run(values, mode)  # type: ignore[misc]

    def outline(self) -> Iterator[Entry]:
        for each in _passes_in(self._whole):
            for action, places, constants in each.lines():
                if action == "read":
                    yield Read(places[0], ..., places[1])
                elif action in ("store", "add"):
                    yield Stored(places[0], ..., places[1], None, action == "add")
                elif isinstance(action, Compound):
                    yield action
                elif action != "load":
                    step = constants[0] if action == "hook" else action
                    yield Stepped(step, [], *_split(places, step), [])
