"""The functions that integrators call many times. Where it can be, such a function is compiled once."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from adgen.errors import DifferentiationError
from adgen.general.arrays import fault_here
from adgen.general.callbacks import Callback, Replay, evaluate, refuse
from adgen.general.calls import CallTrace
from adgen.general.hooks import hook
from adgen.general.inlining import inlined
from adgen.general.jumps import MovingJump, Sample, Search
from adgen.general.probe import Probe, unnoted
from adgen.rules.registry import Array

_NEARBY = 0.01
FRACTIONS = np.linspace(0, 1, 33)
_LANDMARKS = slice(2, None, 7)
_MESH_PER_CELL = 4


@dataclass
class Path:
    """Where an integrand has been integrated."""

    state_at: Callable[[float], tuple[Array, Array]]  # gives the state and its tangent
    mesh: Array
    grid: Array  # the points at `FRACTIONS` of the way
    length: float  # or a typical one, if the range is infinite


def _called(time: float, state: Array, function: Any) -> Array:
    return function(time, state)


class _Rerun:
    """Stands for a function whose every call must start from the same surroundings."""

    def __init__(self, replay: Replay, function: Any) -> None:
        self.replay, self.function = replay, function

    def __call__(self, time: float, state: Array) -> Array:
        return self.function(time, state)


@hook(_Rerun.__call__)
def _call_again(trace: CallTrace, method: Any, rerun: _Rerun, time: float, state: Array) -> Array:
    return rerun.replay.traced(_at(rerun.function, time), state)


def _at(function: Any, time: float) -> Callback:
    return lambda trace, state: evaluate(trace, function, time, state)


class Integrand:
    """`function(time, state)`, whose first bound argument is the user's function. The state may be None."""

    def __init__(self, replay: Replay, function: partial[Array], state: Array) -> None:
        self.replay, self._function = replay, function
        state = None if state is None else np.array(state)
        self._compiled = inlined(
            replay.trace, "tangent", _called, function.args[0], (0.0, state, function), moving=state
        )
        if self._compiled:
            variables = 1 if state is None else 2
            self._parameters = self._compiled.leaves[variables:]
            pairs = list(zip(self._parameters, self._compiled.active[variables:], strict=True))
            self._nearby = [x + _NEARBY * replay.direction(x) if moves else x for x, moves in pairs]
            self._direction = [replay.direction(x)[()] for x, moves in pairs if moves]
            self._standstill = [0 * x_d for x_d in self._direction]

    @property
    def may_jump(self) -> bool:
        """Whether its decisions must be followed. Only compiled code can be known to make none."""
        return not self._compiled or self._compiled.may_jump or self.replay.trace.order > 1

    def _run(
        self, time: float, state: Array, state_d: Array, parameters_d: list[Any], parameters: list[Any]
    ) -> tuple[Array, Array]:
        assert self._compiled
        try:
            if state is None:
                result = self._compiled.step.run(time, *parameters, *parameters_d)
            else:
                result = self._compiled.step.run(time, state, *parameters, state_d, *parameters_d)
        except NotImplementedError as error:  # a rule finds no derivative at this point
            refuse(str(error))
        return _like(state, *result)

    def tangent(self, time: float, state: Array, state_d: Array) -> tuple[Array, Array]:
        """The result and its tangent, when only the state moves."""
        if self._compiled:
            return self._run(time, state, state_d, self._standstill, self._parameters)
        return _like(state, *self.replay.tangent(_at(self._function, time), state, state_d))

    def value(self, time: float, state: Array) -> Array:
        return self.tangent(time, state, None if state is None else np.zeros_like(state))[0]

    def _moving(self, time: float, state: Array, state_d: Array) -> tuple[Array, Array]:
        if self._compiled:
            return self._run(time, state, state_d, self._direction, self._parameters)
        return _like(state, *self.replay.probe(_at(self._function, time), state, state_d))

    def probe(self, time: float, state: Array, state_d: Array) -> tuple[Array, Array]:
        """See `Replay.probe`."""
        value, value_d = self._moving(time, state, state_d)
        if self._compiled and self.replay.trace.order > 1:
            # A second derivative may vary where the first does not, so the tangent is taken nearby.
            with contextlib.suppress(ArithmeticError, ValueError):
                nearby_d = self._run(time, state, state_d, self._direction, self._nearby)[1]
                value_d = np.where(np.isfinite(nearby_d), nearby_d, value_d)
        return value, value_d

    def breaks(self, path: Path, probed: dict[float, Any]) -> list[float]:
        """Points on either side of each kink and fixed jump. A jump that moves is refused.

        `probed` has what `probe` gave, at points of a mesh that resolves it.
        """
        replay, order = self.replay, self.replay.trace.order
        probe = Probe(replay.moving, order)

        def evaluate_at(time: float) -> Array:
            return np.array(self._moving(time, *path.state_at(time)))

        def sample(time: float, is_thorough: bool) -> Sample:
            probe.start(is_thorough)
            state, state_d = path.state_at(time)
            values = _like(state, *replay.tangent(_at(self._function, time), state, state_d, probe))
            return Sample(time, np.array(values), probe.switches, probe.computations)

        points = sorted(probed)
        values = [probed[time] if order == 1 else evaluate_at(time) for time in points]
        search = Search(sample, evaluate_at, np.array(points), np.array(values), path.length, order)
        try:
            search.follow_changes()
            if self.may_jump:
                search.follow_switches(np.union1d(path.mesh, path.grid))
            if search.meets_unknown:
                look = evaluate_at if self._compiled else lambda time: sample(time, False).values
                search.follow_roughness(np.union1d(path.mesh[::_MESH_PER_CELL], path.grid), look)
        except MovingJump as found:
            raise _refusal(found, replay.name) from None
        # A decision in here may switch along an integral around this one.
        if isinstance(outer := replay.trace, Probe):
            for time in path.grid[_LANDMARKS].tolist():
                notes = sample(time, outer.is_thorough)
                outer.switches += notes.switches
                outer.computations += notes.computations
            if search.branches or search.meets_unknown:  # the landmarks may not show all that it does
                outer.note_unknown(None)
        return search.breaks

    def traced(self, loop: Callable[..., Array], *args: Any) -> Array:
        """`loop(function, *args)` under the trace. It is plain code that gives a new array."""
        trace, function = self.replay.trace, self._function
        compiled = (
            self._compiled
            and trace.order == 1
            and inlined(trace, trace.mode.name, loop, function.args[0], (function, *args))
        )
        if not compiled:
            with unnoted(trace):
                return trace.callee(loop)(_Rerun(self.replay, function), *args)
        sources = [shadow for leaf in compiled.leaves if (shadow := trace.shadows.find(leaf)) is not None]
        try:
            return trace.mode.step(
                compiled.step, compiled.leaves, sources, lambda _, made: (made, [trace.shadows.add(made)])
            )
        except NotImplementedError as error:
            refuse(str(error))


def _refusal(jump: MovingJump, solver: str) -> DifferentiationError:
    depends = "may depend on `wrt`, through this code" if jump.is_unknown else "depends on `wrt`"
    remedy = "Split the range there, and integrate a smooth function over each part."
    if jump.is_unknown:
        remedy += " If the point is fixed, let a comparison with the variable of integration decide it."
    cause = f"the function given to `{solver}` {jump.what} at a point that {depends}"
    return DifferentiationError(cause, remedy, jump.chain or fault_here("")().chain)


def _like(state: Array, value: Array, value_d: Array) -> tuple[Array, Array]:
    """One number may stand for the slope of every entry of the state."""
    if state is None or value.shape == state.shape:
        return value, value_d
    return np.broadcast_to(value, state.shape), np.broadcast_to(value_d, state.shape)
