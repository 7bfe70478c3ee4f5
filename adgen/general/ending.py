"""The further passes of a fixed-point loop, which find its state and record how one pass updates it.

A pass is run a few times from the last state, with more of what it updates active each time, until it updates
nothing new. So a loop that starts at its solution has a derivative too.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from adgen.frontend.inputs import is_array
from adgen.general.arrays import ArrayTrace
from adgen.general.entries import Cleared, Entry, Recording, Stepped, Stored, ends_of, flows_in
from adgen.general.hooks import detached, quietly
from adgen.general.modes import Unrecorded
from adgen.general.repeating import Probes, Repeated, Variable
from adgen.general.shadows import Region, Shadow, Slot, Window, region_of
from adgen.general.steps import Step, compile_step, describe
from adgen.general.surroundings import Binding, Surroundings, draws_kept
from adgen.runtime import helpers
from adgen.structures import NUMBERS, dtype_kind, is_float

if TYPE_CHECKING:
    from adgen.general.fixed_points import FixedPointLoop

NOT_STATE = "this comes from a fixed-point loop, but is not part of the state that each pass updates"
PASSES_DIFFER = "this fixed-point loop has passes that differ", "Make each pass a whole update."


class OwnPasses(Unrecorded):
    """Also notes which elements are written, since one pass cannot stand for passes that write to others."""

    def __init__(self) -> None:
        super().__init__()
        self.marks: dict[Slot | Region, Any] = {}

    def written(self, place: Shadow) -> Any:
        """Not zero where the array has been written."""
        if (region := region_of(place)) not in self.marks:
            assert isinstance(region, Region)
            self.marks[region] = region.zeros()
        return place.over(self.marks[region]) if isinstance(place, Window) else self.marks[region]

    def store(self, target: Shadow, index: Any, source: Shadow | None, value: Any, adds: bool) -> None:
        super().store(target, index, source, value, adds)
        self.written(target)[index] = 1


class _FurtherPass(Recording):
    takes_checkpoints = False


class Ending:
    """The further passes from the place where a loop would end back to that place."""

    def __init__(
        self, loop: FixedPointLoop, trace: ArrayTrace, last: Surroundings, site: int, trials: int
    ) -> None:
        self._loop, self._trace, self._last = loop, trace, last
        self.site, self.trials, self.passes = site, trials, 0
        self._undoing = contextlib.ExitStack()
        self._rebound: dict[Binding, Any] = {}  # with the value after the pass
        self._written: dict[int, tuple[Any, Any]] = {}  # each array, and its contents after the pass
        self._given: dict[Binding, Any] = {}  # what the pass got for each binding
        self._results: dict[Binding, Shadow | None] = {}
        self._skipped: set[Binding] = set()  # other passes update these, and this one does not
        self._entries: list[Entry] = []

    def _check_iterator(self, iterator: Any) -> None:
        if id(iterator) in self._last.items and isinstance(iterator, Iterator):
            self._loop.refuse("this fixed-point loop takes items from an iterator as it goes")

    def start_pass(self) -> None:
        trace, last, undoing = self._trace, self._last, self._undoing
        undoing.callback(lambda: last.undo(last.changes()))
        undoing.callback(setattr, trace, "on_advance", trace.on_advance)
        undoing.enter_context(draws_kept(last.items.values()))
        undoing.enter_context(quietly())
        self._given = {
            binding: self._copy(last.value_of(binding), new) for binding, new in self._rebound.items()
        }
        for binding, value in self._given.items():
            last.rebind(binding, value)
        recording = _FurtherPass()
        trace.mode = self._loop.mode if self.trials else recording
        trace.on_advance, self._entries, self.passes = self._check_iterator, recording.entries, 0

    def ends_trials(self) -> bool:
        """Ends a pass that counts as one of the loop's own, though it is undone."""
        self.trials -= 1
        if not self.trials:
            self._rebound = {binding: detached(new) for binding, new in self._updated().items()}
            self._undoing.close()
        return not self.trials

    def _updated(self) -> dict[Binding, Any]:
        has = self._trace.shadows.has
        return {
            binding: new
            for binding, old, new in self._last.rebound()
            if dtype_kind(old) in NUMBERS and is_float(new) and (has(new) or binding in self._given)
        }

    def abandon(self) -> None:
        self._undoing.close()

    def _copy(self, old: Any, new: Any) -> Any:
        """An active copy. A start such as `x = 1` gets the type that the passes give it."""
        if dtype_kind(old) != dtype_kind(new) and dtype_kind(old) != "c":
            old = old * (1 + 0j if dtype_kind(new) == "c" else 1.0)
        self._trace.note_copy(copy := detached(old), old)
        self._trace.shadows.add(copy)
        return copy

    def has_found_the_state(self) -> bool:
        """Ends a pass, and notes what it has updated."""
        shadows, last = self._trace.shadows, self._last
        rebound = self._updated()
        stored = {region_of(flow.target) for flow in flows_in(self._entries) if isinstance(flow, Stored)}
        arrays = [x for x in last.items.values() if is_array(x) and shadows.has(x)]
        written = {id(x): (x, detached(x)) for x in arrays if region_of(shadows.add(x)) in stored}
        is_found = rebound.keys() <= self._rebound.keys() and written.keys() == self._written.keys()
        self._skipped = {binding for binding, new in rebound.items() if new is self._given.get(binding)}
        self._results = {binding: shadows.find(new) for binding, new in rebound.items()}
        self._rebound |= {binding: detached(new) for binding, new in rebound.items()}
        self._written = written
        self._undoing.close()
        return is_found

    def _link(self, source: Shadow | None, value: Any, result: Shadow) -> list[Entry]:
        """Adds the derivative at one place to that at another."""
        if source is None:
            return []
        kinds = (describe(value, [], False),)
        step = compile_step(np.positive, "pullback", kinds, (), (True,), None, self._trace.backend)
        assert isinstance(step, Step)
        return [Stepped(step, [value], [source], [result], [helpers.outline(value)])]

    def _carried(self, binding: Binding, repeated: Repeated, carrying: list[Entry]) -> Variable:
        """Links the variable to its value before the loop, and to its value after the pass."""
        shadows, start, further = self._trace.shadows, self._loop.start, self._rebound[binding]
        place, last = shadows.add(self._given[binding]), self._last.value_of(binding)
        variable, result = Variable(place, 0.0, last, further, None), self._results.get(binding)
        first = start.value_of(binding)
        if dtype_kind(first) in NUMBERS and np.shape(first) == np.shape(last):
            source = shadows.find(first)
            if source is None or source.is_complex == place.is_complex:
                variable.first, variable.fault = start.contents_of(first), source.fault if source else None
                repeated.before += self._link(source, further, place)
        if np.shape(further) != np.shape(last) or (dtype_kind(further) == "c") != place.is_complex:
            variable.fault = self._loop.blame("a fixed-point loop ended before it had converged")
        elif binding in self._skipped:
            variable.fault = self._loop.blame(*PASSES_DIFFER)
        elif result and result.fault:
            variable.fault = result.fault
        else:
            passing = shadows.add(detached(further))
            repeated.body += self._link(result, further, passing)
            carrying += [*self._link(passing, further, place), Cleared([region_of(passing)])]
        return variable

    def _hand_over(self, binding: Binding, variable: Variable, known: set[Slot | Region]) -> list[Entry]:
        """Gives the derivative to the loop's own value, or to a copy if that is not the loop's alone."""
        value, further = variable.last, self._rebound[binding]
        place = self._trace.shadows.find(value)
        if place and region_of(place) in known and not isinstance(place, Slot):
            return []  # it is a view of an array that the passes write to, or has another name too
        if place is None or not self._is_the_loops_own(region_of(place), value):
            self._last.rebind(binding, value := self._copy(value, further))
            place = self._trace.shadows.add(value)
        known.add(region := region_of(place))
        region.fault = variable.fault
        return [] if variable.fault else [Cleared([region]), *self._link(variable.place, further, place)]

    def _is_the_loops_own(self, region: Slot | Region, value: Any) -> bool:
        return region in self._loop.touched.regions and (
            isinstance(region, Slot) or region.nbytes == value.nbytes
        )

    def _in_place(self) -> Iterator[Variable]:
        loop, one_pass = self._loop, OwnPasses()
        for flow in flows_in(self._entries):
            if isinstance(flow, Stored):
                one_pass.written(flow.target)[flow.index] = 1
        for x, further in self._written.values():
            place = self._trace.shadows.add(x)
            is_skipped = ((loop.mode.written(place) != 0) & (one_pass.written(place) == 0)).any()
            fault = loop.blame(*PASSES_DIFFER) if is_skipped else None
            yield Variable(place, loop.start.contents_of(x), x, further, place.fault or fault)

    def derivative(self, most_passes: int) -> tuple[Repeated, set[Slot | Region]]:
        """Also gives the regions whose derivatives it makes known."""
        trace, loop = self._trace, self._loop
        repeated, carrying = Repeated([], list(self._entries), 0, []), list[Entry]()
        carried = {binding: self._carried(binding, repeated, carrying) for binding in self._rebound}
        in_place = list(self._in_place())
        known = {region_of(each.place) for each in in_place}
        made = {region_of(place) for flow in flows_in(self._entries) for place in ends_of(flow)[1]} - known
        repeated.body += [Cleared([*made, *(region_of(each.place) for each in carried.values())]), *carrying]
        probes = Probes(trace, repeated.body, [*carried.values(), *in_place], loop.blame)
        probes.spoil_dependants(dict.fromkeys(loop.touched.regions - known, loop.blame(NOT_STATE)))
        with np.errstate(all="ignore"):
            repeated.count = probes.count(most_passes) * trace.order
        for each in in_place:
            region_of(each.place).fault = each.place.fault or each.fault
        for binding, variable in sorted(carried.items(), key=lambda pair: bool(pair[1].fault)):
            repeated.after += self._hand_over(binding, variable, known)
        return repeated, known
