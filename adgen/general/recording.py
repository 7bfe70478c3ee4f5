"""Runs a function once, and keeps its steps so that they can be swept many times, in either mode.

This is how the general form gives many directions, and how it is differentiated in turn: the outer trace does
not follow the function, but the playback of its record.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from adgen.errors import DifferentiationError
from adgen.general.arrays import fault_here
from adgen.general.calls import CallTrace
from adgen.general.entries import Recording
from adgen.general.hooks import combination, detached
from adgen.general.marking import Inputs, Marking
from adgen.general.playback import Playback
from adgen.general.run import check_known
from adgen.general.shadows import Region, Shadow, region_of
from adgen.general.surroundings import Surroundings
from adgen.runtime import helpers
from adgen.structures import NUMBERS, is_float, leaves_along, leaves_of, with_leaves

_KINKED = (abs, np.abs, np.fabs, np.linalg.norm, np.std, np.sqrt, math.sqrt, math.fabs)


def _squares(function: Any, args: tuple[Any, ...]) -> bool:
    if function in (operator.pow, np.power):
        return type(args[1]) in (int, float) and args[1] == 2
    return function is np.square or (function in (operator.mul, np.multiply) and args[0] is args[1])


class SmoothingTrace(CallTrace):
    """For higher derivatives: the square of a norm, an absolute value or a root has no kink."""

    def __init__(self, mode: Recording) -> None:
        super().__init__(mode)
        self._squares: dict[int, tuple[Any, Any]] = {}  # by the id of a kinked result: it, and its square

    def call_definition(
        self, function: Any, plain: Any, args: tuple[Any, ...], kwargs: dict[str, Any], skip: int = 0
    ) -> Any:
        if args and id(args[0]) in self._squares and not kwargs and _squares(function, args):
            return combination(self, [1], [self._squares[id(args[0])][1]], plain(*args), is_exact=True)
        result = super().call_definition(function, plain, args, kwargs, skip)
        if function in _KINKED and len(args) == 1 and "ord" not in kwargs and self.shadows.has(result):
            self._squares[id(result)] = result, self._smooth_square(function, args[0], kwargs)
            if isinstance(region := self.shadows.find(result), Region):
                region.on_write = lambda: self._squares.pop(id(result), None)  # type: ignore[assignment]
        return result

    def binary(self, name: str, a: Any, b: Any) -> Any:
        if id(a) in self._squares and name in ("pow", "mul") and _squares(getattr(operator, name), (a, b)):
            return self.call_rule(getattr(operator, name), a, b)  # not the short way, straight to a step
        return super().binary(name, a, b)

    def _smooth_square(self, function: Any, x: Any, options: dict[str, Any]) -> Any:
        if function is np.std:
            return self.call_rule(np.var, x, **options)
        if function in (np.sqrt, math.sqrt):
            return self.call_rule(np.positive, x)
        square = self.call_rule(np.real, self.call_rule(np.multiply, x, self.call_rule(np.conj, x)))
        return self.call_rule(np.sum, square, **options) if function is np.linalg.norm else square


def run_marked(
    trace: CallTrace, f: Callable[[Any], Any], x: Any
) -> tuple[Any, Any, list[Shadow | None], Inputs]:
    """Gives the value, the extras, the shadows of the leaves of `x`, and what became of those leaves."""
    with Marking(trace, {"x": x}, ["x"]) as (marked, inputs):
        places = list(map(trace.shadows.find, leaves_along(marked["x"], x)))
        try:
            value, extras = trace.callee(f)(marked["x"])
        except RecursionError as error:
            raise DifferentiationError("its calls are nested too deeply", "Use a loop.") from error
        finally:
            if trace.refusal:
                raise trace.refusal from None
        check_known(trace, value)
    return value, extras, places, inputs


def record(outer: CallTrace | None, f: Callable[[Any], Any], x: Any) -> tuple[Any, Any, Any, Any]:
    """`composing.linearising.linearised`, for the general form. `outer` is a trace that this is part of."""
    if outer is not None:
        return _record_within(outer, f, x)
    value, extras, playback = record_alone(f, x)
    return value, extras, playback.forward, playback.backward


def record_alone(f: Callable[[Any], Any], x: Any) -> tuple[Any, Any, Playback]:
    trace, wrt = CallTrace(recording := Recording()), leaves_of(x)  # `f` may add to `x`
    trace.root = getattr(f, "function", None)
    value, extras, places, inputs = run_marked(trace, f, x)
    playback = Playback(recording.entries, _paired(places, wrt), _places_of(trace, value), None)
    return inputs.restored(value), extras, playback


def _paired(places: list[Shadow | None], values: list[Any]) -> list[tuple[Shadow | None, Any]]:
    return list(zip(places, map(helpers.outline, values), strict=True))


def _places_of(trace: CallTrace, tree: Any) -> list[tuple[Shadow | None, Any]]:
    return _paired(list(map(trace.shadows.find, leaves_of(tree))), leaves_of(tree))


def _record_within(outer: CallTrace, f: Callable[[Any], Any], x: Any) -> tuple[Any, Any, Any, Any]:
    """All that is active outside is recorded too, so that the playback can depend on it."""
    trace = SmoothingTrace(recording := Recording())
    trace.order = outer.order + 1
    shared, wrt = Surroundings(f).active_in(outer), leaves_of(x)
    for item in shared:
        region_of(trace.shadows.add(item)).fault = outer.fault_in(item)
    sources = [*wrt, *filter(is_float, shared)]
    on_entry = [outer.call_rule(np.copy, item) if isinstance(item, np.ndarray) else item for item in sources]
    before = Surroundings(f, x)
    value, extras, places, inputs = run_marked(trace, f, x)
    if any(np.shares_memory(array, item) for array in inputs.written for item in shared if is_float(item)):
        raise fault_here("it writes to memory that a `wrt` array shares with another", "Pass a copy.")()
    playback = Playback(recording.entries, _paired(places, wrt), _places_of(trace, value), outer)
    places = places + list(map(trace.shadows.find, sources[len(wrt) :]))
    final = playback.follow_values(list(zip(places, on_entry, strict=True)))

    def followed(tree: Any) -> Any:
        """As the outer trace is to see it."""
        return with_leaves(tree, [seen(leaf) for leaf in leaves_of(tree, NUMBERS)], NUMBERS)

    def seen(leaf: Any) -> Any:
        place = trace.shadows.find(leaf)
        if place is None or place.fault:
            return leaf if place is None else outer.spoil(detached(leaf), place.fault)  # type: ignore[arg-type]
        return final(place, leaf)

    results = followed(value), followed(extras)
    # The function's writes are undone, and then made again where the outer trace sees them.
    writes = [
        (array, old, final(place, array))
        for array, old, place in zip(sources, on_entry, places, strict=True)
        if place and playback.stores_into(place)
    ]
    for array, old, _ in writes:
        array[...] = old
    cause = "this was left behind by a function that an inner derivative ran, so it has no derivative"
    before.spoil_changes(outer, fault_here(cause, "Return it instead."))
    for array, _, new in writes:
        outer.set_item(array, ..., new)
    return *results, playback.forward, playback.backward
