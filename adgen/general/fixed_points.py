"""Runs a fixed-point loop, and gives its last state the derivative of the fixed point.

The loop's own passes are not recorded. Where it is about to end, it is made to go on for a few more, which
`ending` records and undoes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

from adgen.autodiff.fixed_points import PASSES_FOR_EACH, SPARE_PASSES
from adgen.errors import DifferentiationError
from adgen.general.arrays import ArrayTrace, fault_here
from adgen.general.ending import NOT_STATE, PASSES_DIFFER, Ending, OwnPasses
from adgen.general.modes import Unrecorded
from adgen.general.shadows import Fault, Region, Slot, Survivors
from adgen.general.surroundings import Surroundings, reaches_active

_MOST_FURTHER_PASSES = 1000  # for a loop that tests whether to end only now and then
_TRIAL_PASSES = 2  # in a row, which show whether passes differ where the loop itself made too few
_NO_ITEM: Any = object()
_ENDS_ITS_OWN_WAY = "this fixed-point loop ends in a way of its own", "End it with `if ...: break`."


class FixedPointLoop:
    """Instrumented code enters it around the loop, and passes it each test that may end the loop."""

    def __init__(self, trace: ArrayTrace, variables: Callable[[], Any]) -> None:
        self._trace, self._variables, self._outer = trace, variables, trace.mode
        self._is_running = not isinstance(trace.mode, Unrecorded) and reaches_active(trace, variables)
        self._here, self._passes = fault_here(""), 0
        self._ending: Ending | None = None

    def blame(self, cause: str, remedy: str = "") -> Fault:
        here = self._here
        return lambda: DifferentiationError(cause, remedy, here().chain)

    def refuse(self, cause: str, remedy: str = "Remove the directive.") -> NoReturn:
        self._trace.refusal = self._trace.refusal or self.blame(cause, remedy)()
        raise self._trace.refusal

    def __enter__(self) -> FixedPointLoop:
        if self._is_running:
            self.start = Surroundings(self._variables)
            self._trace.mode = self.mode = OwnPasses()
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
                self.refuse(*PASSES_DIFFER)
        elif self._is_running:
            self._passes += 1
            self._note_touched()

    def ends(self, site: int | None, would_end: bool) -> bool:
        """`site` tells apart the ways out of the loop, and is None for one that only leads to another."""
        if self._ending is None:
            if site is None or not (would_end and self._is_running):
                return would_end
            self._note_touched()
            trials = _TRIAL_PASSES if self._passes < _TRIAL_PASSES else 0
            self._ending = Ending(self, self._trace, Surroundings(self._variables), site, trials)
        elif site != self._ending.site:
            return False
        elif self._ending.trials:
            if not self._ending.ends_trials():
                return False
            self._note_touched()
        elif self._ending.has_found_the_state():
            repeated, known = self._ending.derivative(SPARE_PASSES + PASSES_FOR_EACH * self._passes)
            self._finish(self.blame(NOT_STATE, "Compute it again after the loop."), known)
            self._outer.include(repeated)
            return True
        self._ending.start_pass()
        return False

    def items(self, iterable: Iterable[Any]) -> Iterator[Any]:
        """Those of a `for` loop. A further pass gets the last one again."""
        iterator = iter(iterable)
        item, step = (iterable.start, iterable.step) if isinstance(iterable, range) else (_NO_ITEM, None)
        while True:
            following = _NO_ITEM if self._ending else next(iterator, _NO_ITEM)
            item = item if following is _NO_ITEM else following
            if item is _NO_ITEM or self.ends(0, following is _NO_ITEM):
                return
            is_second_trial = self._ending and self._ending.trials == 1
            yield item + step if step and is_second_trial else item
