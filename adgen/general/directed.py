"""Gives one call whose function has directives the static form, which keeps less and runs faster.

The call runs as written, and its derivative runs it again. So it must have no effect but its result.
"""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from adgen.api import Derivative
from adgen.composing.rule_parts import filled, floats_in
from adgen.errors import DifferentiationError
from adgen.frontend.directives import directives_in
from adgen.frontend.source import find_source
from adgen.general.hooks import attach_all, detached
from adgen.general.modes import Backward
from adgen.general.surroundings import Surroundings
from adgen.ir.directives import FixedPoint
from adgen.request import Mode
from adgen.structures import leaves, leaves_along, leaves_of, with_leaves

if TYPE_CHECKING:
    from adgen.general.calls import CallTrace


@functools.lru_cache(maxsize=64)
def _derivative(function: FunctionType, mode: Mode, wrt: tuple[str, ...]) -> Derivative:
    return Derivative(function, mode, wrt, backend="numpy")


def _gains_by_static_form(trace: CallTrace, function: FunctionType) -> bool:
    """A checkpoint saves nothing where no tape is kept. A recorded run follows it by itself."""
    node, source = find_source(function)
    has_fixed_point = any(isinstance(each, FixedPoint) for each in directives_in(source, node).values())
    return has_fixed_point or type(trace.mode) is Backward


def _is_all_new(value: Any, before: Surroundings) -> bool:
    """Whether no array in a result shares memory, so that copies can stand for them."""
    arrays = [x for x in leaves(value) if isinstance(x, np.ndarray)]
    older = [x for x in before.items.values() if isinstance(x, np.ndarray)]
    pairs = itertools.chain(itertools.combinations(arrays, 2), itertools.product(arrays, older))
    return not any(np.may_share_memory(a, b) for a, b in pairs)


class _DirectedCall:
    def __init__(self, trace: CallTrace, function: FunctionType, args: Any, kwargs: dict[str, Any]) -> None:
        self.trace, self.function, self.args, self.kwargs = trace, function, args, kwargs
        named = inspect.signature(function).bind(*args, **kwargs).arguments
        moving = {name: x for name, x in named.items() if any(map(trace.shadows.has, leaves_of(x)))}
        self.names, self.wrt = tuple(moving), tuple(moving.values())

    def _is_active_only_through_wrt(self) -> bool:
        given = self.args, self.kwargs
        if not self.names or self.trace.fault_in(given):
            return False
        passive = filled(given, map(detached, floats_in(given).values()), keep_others=True)
        return not Surroundings(self.function, passive).active_in(self.trace)

    def _can_run_again(self, adjoint: Derivative) -> bool:
        try:
            return adjoint.specialisation(*self.args, **self.kwargs).can_run_again
        except DifferentiationError:
            return False

    def run(self) -> tuple[Any] | None:
        """Gives the result, unless the call must be followed like any other."""
        adjoint = self._is_active_only_through_wrt() and _derivative(self.function, "adjoint", self.names)
        if not (adjoint and self._can_run_again(adjoint)):
            return None
        self.before = Surroundings(self.function, self.args, self.kwargs)
        self.value = self.function(*self.args, **self.kwargs)
        if not _is_all_new(self.value, self.before):
            return None
        outputs = list(floats_in(self.value).values())
        results = attach_all(self.trace, outputs, leaves_of(self.wrt), self._forward, self._backward)
        return (filled(self.value, results, keep_others=True),)

    def _again(self, mode: Mode, seeds: Sequence[Any]) -> Any:
        derivative = _derivative(self.function, mode, self.names)
        named = dict(zip(derivative.request.seeds, seeds, strict=True))
        return derivative(*self.args, **self.kwargs, **named)[1]

    def _forward(self, *tangents: Any) -> list[Any]:
        with self.before.revisited():
            return leaves_along(self._again("tangent", with_leaves(self.wrt, list(tangents))), self.value)

    def _backward(self, *seeds: Any) -> list[Any]:
        with self.before.revisited():
            gradients = self._again("adjoint", [filled(self.value, map(np.conj, seeds))])
            return list(map(np.conj, leaves_along(gradients, self.wrt)))


def call_directed(trace: CallTrace, function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    result = _gains_by_static_form(trace, function) and _DirectedCall(trace, function, args, kwargs).run()
    return result[0] if result else trace.followed(function)(*args, **kwargs)
