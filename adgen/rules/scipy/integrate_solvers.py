"""`solve_ivp` and `odeint`, in the initial state, the parameters, the times and the events.

The value is SciPy's own. Times that the solver chose by itself count as fixed.
"""

from typing import Any

import numpy as np
from scipy import integrate

from adgen.general.arrays import fault_here
from adgen.general.callbacks import Replay, as_arguments, evaluate, refuse, solver, to_array
from adgen.general.calls import CallTrace
from adgen.general.hooks import attach, combination, detached, hook
from adgen.rules.registry import Array
from adgen.rules.scipy.integrate_solvers_steps import Field, Flow, Piece, state_at

_EXPLICIT = ("RK23", "RK45", "DOP853", integrate.RK23, integrate.RK45, integrate.DOP853)
_STIFFNESS = 1000  # the span, in units of the fastest time scale, beyond which implicit steps are cheaper
_STIFFNESS_SAMPLES = 5
_ODEINT_TOLERANCE = 1.49012e-8
_COARSEST_RTOL, _FINEST_RTOL = 1e-5, 1e-13


def _field(function: Any, args: Any, time_first: bool = True, vectorized: bool = False) -> Field:
    def slope(trace: CallTrace, time: float, state: Array) -> Array:
        given = trace.item(state, (..., None)) if vectorized else state
        result = evaluate(trace, function, *((time, given) if time_first else (given, time)), *args)
        if result.shape != state.shape:
            result = trace.callee(np.ravel)(result)
        return result if result.shape == state.shape else trace.binary("add", result, np.zeros(state.shape))

    return lambda time: lambda trace, state: slope(trace, time, state)


def _is_stiff(replay: Replay, field: Field, times: Array, states: Array) -> bool:
    if np.iscomplexobj(states):
        return False
    chosen = np.unique(np.linspace(0, len(times) - 1, _STIFFNESS_SAMPLES).astype(int))
    jacobians = [np.nan_to_num(replay.jacobian(field(float(times[i])), states[i])) for i in chosen]
    return bool(np.abs(np.linalg.eigvals(jacobians)).max() * np.ptp(times) > _STIFFNESS)


class _Solution:
    """The traced solution between two times."""

    def __init__(self, flow: Flow, start: Any, first: Any, last: float, stops: Any = ()) -> None:
        self.flow, self.replay, trace = flow, flow.replay, flow.replay.trace
        start = trace.callee(np.ravel)(to_array(trace, start))
        start = combination(trace, [1], [start], value=start.astype(np.result_type(start, np.float64)))
        self.start = self._moved(start, first, -1)  # to start later is to start from an earlier state
        inside = {float(time) for time in stops if min(first, last) < time < max(first, last)}
        flow.integrate(self.start, sorted({float(first), float(last), *inside}, reverse=bool(last < first)))

    def _moved(self, state: Array, time: Any, sign: int = 1) -> Array:
        if not self.replay.trace.shadows.has(time):
            return state
        slope = sign * self.replay.value(self.flow.field(float(time)), state)
        return attach(
            self.replay.trace, state, [state, time], lambda y, t: y + slope * t, lambda g: [g, g @ slope]
        )

    def at(self, time: Any) -> Array:
        pieces = self.flow.pieces
        return self._moved(state_at(self.replay.trace, pieces, float(time)) if pieces else self.start, time)

    def attach_states(self, value: Array, times: list[Any], transposed: bool = False) -> Array:
        """`value` holds the state at each time, in its rows or else in its columns."""
        return _attach_rows(self.replay.trace, value, [self.at(time) for time in times], transposed)

    def event_time(self, event: Any, args: Any, time: float) -> Any:
        """The time, with the derivative that keeps the event's function at zero."""
        replay, state = self.replay, self.at(float(time))

        def condition(trace: CallTrace, point: Array) -> Array:
            return evaluate(trace, event, trace.item(point, 0), trace.item(point, slice(1, None)), *args)

        if np.iscomplexobj(state):
            refuse("cannot differentiate the events of an ODE with a complex state")
        slope = replay.value(self.flow.field(float(time)), state)
        rate = replay.tangent(condition, np.r_[time, state], np.r_[1.0, slope])[1]
        if not np.all(np.isfinite(rate) & (rate != 0)):
            refuse("the solution does not cross this event at a finite rate, so its time has no derivative")
        left = replay.traced(lambda trace, y: evaluate(trace, event, float(time), y, *args), state)
        return combination(replay.trace, [-1 / rate], [left], value=detached(time))


def _options(rtol: Any, atol: Any, max_step: float) -> dict[str, Any]:
    # At a coarse tolerance explicit steps sit at the edge of stability, where tangents are noise.
    return {"rtol": np.clip(rtol, _FINEST_RTOL, _COARSEST_RTOL)[()], "atol": atol, "max_step": max_step}


def _attach_rows(trace: CallTrace, value: Array, rows: list[Any], transposed: bool = False) -> Array:
    if transposed:
        return attach(trace, value, rows, lambda *tangents: np.transpose(tangents), np.transpose)
    return attach(trace, value, rows, lambda *tangents: tangents, lambda g: g)


class DenseSolution:
    """Stands for the `OdeSolution` of an active problem."""

    def __init__(self, plain: Any, pieces: list[Piece]) -> None:
        self._plain, self._pieces = plain, pieces
        self.ts, self.t_min, self.t_max = plain.ts, plain.t_min, plain.t_max

    def __call__(self, t: Any) -> Array:
        return self._plain(t)


@hook(DenseSolution.__call__)
def interpolate(trace: CallTrace, function: Any, solution: DenseSolution, t: Any) -> Array:
    value, times = function(solution, t), np.ravel(t).tolist()
    if trace.holds_active(t) or not all(solution.t_min <= time <= solution.t_max for time in times):
        cause = "cannot differentiate dense output at a time that depends on `wrt`, or lies outside the span"
        return trace.spoil(detached(value), fault_here(cause, "Pass the time in `t_eval`."))
    states = [state_at(trace, solution._pieces, time) for time in times]
    return (
        _attach_rows(trace, value, states, transposed=True)
        if np.ndim(t)
        else combination(trace, [1], states, value)
    )


@solver(integrate.solve_ivp)
def solve_ivp(replay: Replay, given: dict[str, Any], result: Any) -> Any:
    if not result.success:
        refuse(f"`solve_ivp` failed, so its result has no derivative: {result.message}")
    trace, options, events = replay.trace, given["options"], given["events"]
    args = () if given["args"] is None else tuple(trace.iterate(given["args"]))
    field = _field(given["fun"], args, vectorized=given["vectorized"])
    first, last = trace.iterate(given["t_span"])
    stopped = result.status == 1
    if stopped:
        happened = np.concatenate(result.t_events)
        last = float(happened.max() if last > first else happened.min())
    is_stiff = given["method"] not in _EXPLICIT and _is_stiff(
        replay, field, np.r_[first, result.t], np.vstack([given["y0"], *np.transpose(result.y)])
    )
    limits = _options(options.get("rtol", 1e-3), options.get("atol", 1e-6), options.get("max_step", np.inf))
    solution = _Solution(Flow(replay, field, is_stiff, limits), given["y0"], first, float(last))
    for i, event in enumerate([events] if callable(events) else events or ()):
        times = [solution.event_time(event, args, time) for time in result.t_events[i]]
        result.t_events[i] = _attach_rows(trace, result.t_events[i], times)
        result.y_events[i] = solution.attach_states(result.y_events[i], times)
        if stopped and getattr(event, "terminal", False) and times and times[-1] == last:
            last = times[-1]
    if given["t_eval"] is None:
        times = [first, *result.t[1:-1].tolist(), last]
    else:
        times = list(trace.iterate(given["t_eval"]))[: len(result.t)]
    if times:
        result.t = _attach_rows(trace, result.t, times) if result.t.dtype.kind == "f" else result.t
        result.y = solution.attach_states(result.y, times, transposed=True)
    if result.sol is not None and solution.flow.pieces:
        result.sol = DenseSolution(result.sol, solution.flow.pieces)
    return result


@solver(integrate.odeint)
def odeint(replay: Replay, given: dict[str, Any], result: Any) -> Any:
    trace = replay.trace
    states, *details = result if given["full_output"] else (result,)
    field = _field(given["func"], as_arguments(given["args"]), time_first=given["tfirst"])
    times = list(trace.iterate(given["t"]))
    rtol, atol = (_ODEINT_TOLERANCE if given[name] is None else given[name] for name in ("rtol", "atol"))
    if details and "successful" not in details[0]["message"] and np.ptp(times):
        refuse(f"`odeint` failed, so its result has no derivative: {details[0]['message']}")
    if not np.isfinite(states).all():
        refuse("`odeint` failed, so its result has no derivative")
    is_stiff = _is_stiff(replay, field, np.array(times), states)
    flow = Flow(replay, field, is_stiff, _options(rtol, atol, given["hmax"] or np.inf))
    stops = () if given["tcrit"] is None else np.ravel(given["tcrit"])
    solution = _Solution(flow, given["y0"], times[0], float(times[-1]), stops)
    # Without `full_output` a failure is only a warning, and the later rows are left unwritten.
    slack = np.sqrt(rtol) * np.abs(states).max(axis=0) + np.multiply(100, atol)
    if not details and not np.all(np.abs(solution.at(float(times[-1])) - states[-1]) <= slack):
        refuse(
            "`odeint` did not reach the last time accurately, so its result has no derivative",
            "Raise `mxstep`.",
        )
    states = solution.attach_states(states, times)
    return (states, *details) if details else states
