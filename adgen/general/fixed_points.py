"""Runs a fixed-point loop, and gives its last state the derivative of the fixed point.

The loop's own passes are not recorded. Where it is about to end, it is made to go on for one more pass, which
is recorded and then undone. What that pass updates is the state. It is run a few times, with more of the
state active each time, until it updates nothing new. So a loop that starts at its solution has a derivative.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import numpy as np

from adgen.autodiff.fixed_points import PASSES_FOR_EACH, SPARE_PASSES
from adgen.errors import DifferentiationError
from adgen.frontend.inputs import is_array
from adgen.general.arrays import ArrayTrace, fault_here
from adgen.general.entries import Cleared, Entry, Recording, Stepped, Stored, ends_of, flows_in
from adgen.general.hooks import detached, quietly
from adgen.general.modes import Unrecorded
from adgen.general.repeating import Probes, Repeated, Variable
from adgen.general.shadows import Fault, Region, Shadow, Slot, Survivors, Window, region_of
from adgen.general.steps import Step, compile_step, describe
from adgen.general.surroundings import Binding, Surroundings, draws_kept, reaches_active
from adgen.runtime import helpers
from adgen.structures import NUMBERS, dtype_kind, is_float

_MOST_FURTHER_PASSES = 1000  # for a loop that tests whether to end only now and then
_TRIAL_PASSES = 2  # in a row, which show whether passes differ where the loop itself made too few
_NO_ITEM: Any = object()
_NOT_STATE = "this comes from a fixed-point loop, but is not part of the state that each pass updates"
_PASSES_DIFFER = "this fixed-point loop has passes that differ", "Make each pass a whole update."
_ENDS_ITS_OWN_WAY = "this fixed-point loop ends in a way of its own", "End it with `if ...: break`."


class _OwnPasses(Unrecorded):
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


class FixedPointLoop:
    """Instrumented code enters it around the loop, and passes it each test that may end the loop."""

    def __init__(self, trace: ArrayTrace, variables: Callable[[], Any]) -> None:
        self._trace, self._variables, self._outer = trace, variables, trace.mode
        self._is_running = not isinstance(trace.mode, Unrecorded) and reaches_active(trace, variables)
        self._here, self._passes = fault_here(""), 0
        self._ending: _Ending | None = None

    def blame(self, cause: str, remedy: str = "") -> Fault:
        here = self._here
        return lambda: DifferentiationError(cause, remedy, here().chain)

    def refuse(self, cause: str, remedy: str = "Remove the directive.") -> NoReturn:
        self._trace.refusal = self._trace.refusal or self.blame(cause, remedy)()
        raise self._trace.refusal

    def __enter__(self) -> FixedPointLoop:
        if self._is_running:
            self.start = Surroundings(self._variables)
            self._trace.mode = self.mode = _OwnPasses()
            self.touched = Survivors(self._trace.shadows)
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        ending = self._ending
        if ending:
            ending.abandon()
        if self._is_running:
            self._finish(self.blame(*_ENDS_ITS_OWN_WAY), set())
        if ending and error is None:
            self.refuse(*_ENDS_ITS_OWN_WAY)
        if ending and isinstance(error, Exception):
            self.refuse(f"one more pass of this fixed-point loop raised {error!r}")

    def _note_touched(self) -> None:
        for region in self.touched.lost(self.mode.touched):
            self.mode.marks.pop(region, None)
        self.mode.touched.clear()

    def _finish(self, fault: Fault, known: set[Slot | Region]) -> None:
        self._note_touched()
        for region in self.touched.regions - known:
            region.fault = region.fault or fault
        self._trace.mode, self._is_running, self._ending = self._outer, False, None
        del self.start, self.mode

    def next_pass(self) -> None:
        if self._ending:
            self._ending.passes += 1
            if self._ending.passes > _MOST_FURTHER_PASSES:
                self.refuse(*_PASSES_DIFFER)
        elif self._is_running:
            self._passes += 1
            self._note_touched()

    def ends(self, site: int | None, would_end: bool) -> bool:
        """`site` tells apart the ways out of the loop, and is None for one that only leads to another."""
        if self._ending is None:
            if site is None or not (would_end and self._is_running):
                return would_end
            self._note_touched()
            self._ending = _Ending(self, self._trace, Surroundings(self._variables), site)
            self._ending.trials = _TRIAL_PASSES if self._passes < _TRIAL_PASSES else 0
        elif site != self._ending.site:
            return False
        elif self._ending.trials:
            if not self._ending.ends_trials():
                return False
            self._note_touched()
        elif self._ending.has_found_the_state():
            repeated, known = self._ending.derivative(SPARE_PASSES + PASSES_FOR_EACH * self._passes)
            self._finish(self.blame(_NOT_STATE, "Compute it again after the loop."), known)
            self._outer.include(repeated)
            return True
        self._ending.start_pass()
        return False

    def items(self, iterable: Iterable[Any]) -> Iterator[Any]:
        """Those of a `for` loop. A further pass gets the last one again."""
        iterator, item = iter(iterable), iterable.start if isinstance(iterable, range) else _NO_ITEM
        while True:
            following = _NO_ITEM if self._ending else next(iterator, _NO_ITEM)
            item = item if following is _NO_ITEM else following
            if item is _NO_ITEM or self.ends(0, following is _NO_ITEM):
                return
            is_second_trial = self._ending and self._ending.trials == 1 and isinstance(iterable, range)
            yield item + iterable.step if is_second_trial else item  # type: ignore[attr-defined]


class _Ending:
    """The further passes from the place where a loop would end back to that place."""

    def __init__(self, loop: FixedPointLoop, trace: ArrayTrace, last: Surroundings, site: int) -> None:
        self._loop, self._trace, self._last, self.site, self.passes = loop, trace, last, site, 0
        self._undoing, self.trials = contextlib.ExitStack(), 0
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
            variable.fault = self._loop.blame(*_PASSES_DIFFER)
        elif result and result.fault:
            variable.fault = result.fault
        else:
            passing = shadows.add(detached(further))
            repeated.body += self._link(result, further, passing)
            carrying += [*self._link(passing, further, place), Cleared([region_of(passing)])]
        return variable

    def _hand_over(self, binding: Binding, variable: Variable, known: set[Slot | Region]) -> list[Entry]:
        """Gives the derivative to the loop's own value, or to a copy if that is not the loop's alone."""
        value = variable.last
        place = self._trace.shadows.find(value)
        if place and region_of(place) in known and not isinstance(place, Slot):
            return []  # it is a view of an array that the passes write to, or has another name too
        region = place and region_of(place)
        is_own = region in self._loop.touched.regions
        if not (place and is_own and (isinstance(region, Slot) or region.nbytes == value.nbytes)):  # type: ignore[union-attr]
            self._last.rebind(binding, value := self._copy(value, self._rebound[binding]))
            place = self._trace.shadows.add(value)
        known.add(region := region_of(place))
        region.fault = variable.fault
        return (
            []
            if variable.fault
            else [Cleared([region]), *self._link(variable.place, self._rebound[binding], place)]
        )

    def _in_place(self) -> Iterator[Variable]:
        loop, one_pass = self._loop, _OwnPasses()
        for flow in flows_in(self._entries):
            if isinstance(flow, Stored):
                one_pass.written(flow.target)[flow.index] = 1
        for x, further in self._written.values():
            place = self._trace.shadows.add(x)
            is_skipped = ((loop.mode.written(place) != 0) & (one_pass.written(place) == 0)).any()
            fault = loop.blame(*_PASSES_DIFFER) if is_skipped else None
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
        probes.spoil_dependants(dict.fromkeys(loop.touched.regions - known, loop.blame(_NOT_STATE)))
        with np.errstate(all="ignore"):
            repeated.count = probes.count(most_passes) * trace.order
        for each in in_place:
            region_of(each.place).fault = each.place.fault or each.fault
        for binding, variable in sorted(carried.items(), key=lambda pair: bool(pair[1].fault)):
            repeated.after += self._hand_over(binding, variable, known)
        return repeated, known
