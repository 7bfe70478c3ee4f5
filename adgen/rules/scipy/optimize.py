"""Roots and minima, by the implicit function theorem: where `F(x, p) = 0`, `dx = -F_x⁻¹ F_p dp`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from adgen.errors import DifferentiationError, NotStatic
from adgen.general.arrays import fault_here
from adgen.general.callbacks import (
    Callback,
    Replay,
    as_arguments,
    evaluate,
    refuse,
    run_solver,
    solver,
    spoilt,
    to_array,
)
from adgen.general.calls import CallTrace
from adgen.general.hooks import LIBRARY_HOOKS, Hook, LinearMap, attach, combination, detached
from adgen.general.probe import Probe
from adgen.rules.registry import Array

Arguments = dict[str, Any]
# Bounds on the Newton step that is still left. A solver can claim success at a pole or on a plateau,
# and failure at a solution that it cannot improve.
_STEP_AFTER_SUCCESS, _STEP_OTHERWISE, _SMALLEST_STEP = 1e-3, 1e-6, 1e-10
_LARGEST_CONDITION, _LARGEST_DRIFT = 1e13, 0.1
_ROUNDING = 1e-10
_KINK_REACH = 1e-3


def _refuse_singular(replay: Replay) -> None:
    refuse(f"the solution of `{replay.name}` has no derivative: the Jacobian there is singular")


def _check_isolated(replay: Replay, residual: Callback, x: Any, step: Array, inverse: Array) -> None:
    """Near a double root or a valley of minima the Jacobian is regular, but one more step changes it."""
    weakest = inverse @ replay.direction(np.ones(len(step)))
    closer, along = (np.reshape(part, np.shape(x))[()] for part in (np.ravel(x) - step, weakest))
    drift = inverse @ replay.tangent(residual, closer, along)[1].ravel() - weakest
    if not np.abs(drift).max() <= _LARGEST_DRIFT * np.abs(weakest).max():
        _refuse_singular(replay)


def _inverse(replay: Replay, jacobian: Array) -> Array:
    if jacobian.shape[0] != jacobian.shape[1]:
        refuse(f"`{replay.name}` was given more equations than unknowns", "Use `least_squares`.")
    scaled = jacobian / np.abs(jacobian).max(axis=1, keepdims=True)
    scaled = scaled / np.abs(scaled).max(axis=0)
    if not np.isfinite(scaled).all() or np.linalg.cond(scaled) > _LARGEST_CONDITION:
        _refuse_singular(replay)
    return np.linalg.inv(jacobian)


def _check_converged(replay: Replay, x: Array, step: Array, succeeded: bool) -> None:
    size = np.abs(x).max()
    limit = _STEP_AFTER_SUCCESS * (1 + size) if succeeded else _STEP_OTHERWISE * size + _SMALLEST_STEP
    if not np.all(np.abs(step) <= limit):
        refuse(
            f"`{replay.name}` did not converge, so its result has no derivative",
            "Give it a better starting point, more iterations or a tighter tolerance.",
        )


def _corrected(
    replay: Replay, residual: Callback, x: Any, left: Array, solve: LinearMap, transposed: LinearMap
) -> Any:
    """Newton steps from the solution, with its Jacobian. Each makes one more order of derivative right."""
    trace, moved = replay.trace, detached(x)
    for order in range(trace.order):
        if order:
            left = replay.traced(residual, trace.callee(np.positive)(moved))
        moved = attach(
            trace,
            x,
            [moved, left],
            lambda x_d, d: np.ravel(x_d) - np.ravel(solve(d)),
            lambda g: [g, -transposed(g)],
            is_exact=True,
        )
    return moved


def _least_value(replay: Replay, objective: Callback, x: Any, value: Any) -> Any:
    """To first order it moves as if `x` were fixed, so it has a derivative even where `x` has none."""
    trace = replay.trace
    least = replay.traced(objective, detached(x) if trace.order == 1 else trace.callee(np.positive)(x))
    return combination(trace, [1], [least], value=value, is_exact=True)


def _root(replay: Replay, residual: Callback, x: Any, succeeded: bool, bounds: Any = None) -> Any:
    """`x`, with the derivative that keeps the residual at zero."""
    if np.iscomplexobj(x):
        refuse(f"cannot differentiate a complex solution of `{replay.name}`", "Solve for its two parts.")
    inverse = _inverse(replay, replay.jacobian(residual, x))
    left = replay.traced(residual, detached(x))
    step = inverse @ left.ravel()
    _check_converged(replay, x, step, succeeded)
    if bounds is not None and np.any(np.minimum(x - bounds[0], bounds[1] - x) <= 2 * np.abs(step)):
        refuse(f"cannot differentiate a solution of `{replay.name}` that lies on a bound")
    _check_isolated(replay, residual, x, step, inverse)
    if isinstance(replay.trace, Probe):  # to it, the solver's errors would look like jumps
        x = x - np.reshape(step, np.shape(x))[()]
    return _corrected(
        replay, residual, x, left, lambda d: inverse @ d.ravel(), lambda g: np.ravel(g) @ inverse
    )


def _separate_roots(replay: Replay, residual: Callback, x: Array) -> Array:
    slopes = replay.tangent(residual, x, np.ones(x.shape))[1]
    if not np.iscomplexobj(x):
        direction = replay.direction(x)
        moved = replay.tangent(residual, x, direction)[1]
        if not np.allclose(moved, slopes * direction, rtol=_ROUNDING, atol=0):  # the equations are coupled
            return _root(replay, residual, x, succeeded=False)
    if np.iscomplexobj(x) or not np.all(np.isfinite(slopes) & (slopes != 0)):
        refuse(f"a solution of `{replay.name}` is complex, or the slope there is zero")
    left = replay.traced(residual, detached(x))
    _check_converged(replay, x, left / slopes, succeeded=False)
    return _corrected(replay, residual, x, left, lambda d: d / slopes, lambda g: g / slopes)


def _callback(function: Any, args: Any, item: int | None = None) -> Callback:
    """`item` is for a function that returns its derivatives too."""

    def call(trace: CallTrace, x: Any) -> Array:
        result = trace.callee(function)(x, *as_arguments(args))
        return to_array(trace, result if item is None else trace.item(result, item))

    return call


def _returns_derivative(option: Any) -> bool:
    return not (callable(option) or isinstance(option, str)) and bool(option)


def _with_first(result: Any, change: Callable[[Any], Any]) -> Any:
    """With `full_output`, the solution is the first of several results."""
    if not isinstance(result, tuple):
        return change(result)
    return tuple.__new__(type(result), (change(result[0]), *result[1:]))


@solver(optimize.brentq, optimize.brenth, optimize.bisect, optimize.ridder, optimize.toms748, optimize.newton)
def scalar_root(replay: Replay, given: Arguments, result: Any) -> Any:
    residual = _callback(given.get("f", given.get("func")), given["args"])
    if np.size(given.get("x0", 0)) > 1:
        return _with_first(result, lambda x: _separate_roots(replay, residual, x))
    succeeded = result[1].converged if given["full_output"] else given["disp"]
    return _with_first(result, lambda x: _root(replay, residual, x, succeeded))


@solver(optimize.root_scalar)
def root_scalar(replay: Replay, given: Arguments, result: Any) -> Any:
    returns_more = _returns_derivative(given["fprime"]) or _returns_derivative(given["fprime2"])
    residual = _callback(given["f"], given["args"], 0 if returns_more else None)
    result.root = _root(replay, residual, result.root, result.converged)
    return result


@solver(optimize.fsolve)
def fsolve(replay: Replay, given: Arguments, result: Any) -> Any:
    residual = _callback(given["func"], given["args"])
    succeeded = bool(given["full_output"]) and result[2] == 1
    return _with_first(result, lambda x: _root(replay, residual, x, succeeded))


@solver(optimize.root)
def root(replay: Replay, given: Arguments, result: Any) -> Any:
    residual = _callback(given["fun"], given["args"], 0 if _returns_derivative(given["jac"]) else None)
    result.x = _root(replay, residual, result.x, result.success)
    return result


@solver(optimize.fixed_point)
def fixed_point(replay: Replay, given: Arguments, result: Any) -> Any:
    image = _callback(given["func"], given["args"])

    def residual(trace: CallTrace, x: Any) -> Array:
        return to_array(trace, trace.binary("sub", image(trace, trace.as_array(x)), x))

    return _root(replay, residual, result, succeeded=True)


def _objective(x: Any, function: Any, args: Any) -> Any:
    return np.sum(function(x, *args))


def _cost(x: Any, function: Any, args: Any, kwargs: Any, loss: str, scale: Any) -> Any:
    z = (np.asarray(function(x, *args, **kwargs)) / scale) ** 2
    if loss == "soft_l1":
        z = 2 * (np.sqrt(1 + z) - 1)
    elif loss == "huber":
        z = np.where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1)) - 1)
    elif loss == "cauchy":
        z = np.log1p(z)
    elif loss == "arctan":
        z = np.arctan(z)
    return 0.5 * scale**2 * np.sum(z)


@functools.lru_cache(maxsize=256)
def _gradient_of(objective: Callable[..., Any], code: Any) -> Any:
    """One for each of the user's functions, so that none runs out of specialisations."""
    from adgen.api import grad

    return grad(objective)


def _stationarity(replay: Replay, objective: Callable[..., Any], function: Any, *rest: Any) -> Callback:
    derivative = _gradient_of(objective, getattr(function, "__code__", None))

    def gradient(trace: CallTrace, x: Any) -> Array:
        try:
            code, arguments = derivative.as_plain_code((x, function, *rest), {})
        except NotStatic as reason:
            refuse(
                f"the solution of `{replay.name}` needs second derivatives, which need the static form: "
                f"{reason.cause}",
                "Pass `jac`, or find the zero of the gradient with `root`.",
            )
        return to_array(trace, trace.callee(code)(*arguments)[1])

    return gradient


def _check_smooth(replay: Replay, objective: Callback, x: Any, bounds: Any) -> None:
    """At a kink that moves with `wrt`, the least value does not move as if `x` were fixed."""
    direction, slope = replay.direction(x), replay.probe(objective, x)[1]

    def change_within(distance: float) -> Any:
        points = [
            np.clip(x + side * direction, *(bounds or (None, np.inf))) for side in (-distance, distance)
        ]
        return max(np.abs(replay.probe(objective, point)[1] - slope).max() for point in points)

    # A smooth slope changes ten times less over a tenth of the distance.
    if change_within(_KINK_REACH) > change_within(10 * _KINK_REACH) / 2 + _ROUNDING * np.abs(slope).max():
        refuse(f"the solution of `{replay.name}` lies at a kink that depends on `wrt`", "Smooth the kink.")


def _minimum(replay: Replay, result: Any, objective: Callback, gradient: Callback, bounds: Any) -> None:
    try:
        result.x = _root(replay, gradient, result.x, result.success, bounds)
    except DifferentiationError as error:
        if not result.success or replay.trace.holds_active(bounds):
            raise
        _check_smooth(replay, objective, result.x, bounds)
        result.x = spoilt(replay.trace, result.x, fault_here(error.cause, error.remedy))


def _limits(trace: CallTrace, bounds: Any, in_pairs: bool = False) -> Any:
    if bounds is None or isinstance(bounds, optimize.Bounds):
        return bounds and (bounds.lb, bounds.ub)
    if not in_pairs:
        return [to_array(trace, side) for side in bounds]
    pairs = [list(trace.iterate(pair)) for pair in trace.iterate(bounds)]
    return [
        trace.as_array([absent if pair[side] is None else pair[side] for pair in pairs])
        for side, absent in enumerate((-np.inf, np.inf))
    ]


@solver(optimize.minimize, optimize.minimize_scalar)
def minimize(replay: Replay, given: Arguments, result: Any) -> Any:
    if given.get("constraints"):
        refuse(
            "cannot differentiate `minimize` with constraints", "Solve the optimality conditions with `root`."
        )
    function, args, jac = given["fun"], as_arguments(given["args"]), given.get("jac")
    if _returns_derivative(jac):
        objective, gradient = _callback(function, args, 0), _callback(function, args, 1)
    else:
        objective = _callback(function, args)
        gradient = (
            _callback(jac, args) if callable(jac) else _stationarity(replay, _objective, function, args)
        )
    bounds = _limits(replay.trace, given["bounds"], in_pairs="x0" in given)
    _minimum(replay, result, objective, gradient, bounds)
    result.fun = _least_value(replay, objective, result.x, result.fun)
    return result


@solver(optimize.least_squares)
def least_squares(replay: Replay, given: Arguments, result: Any) -> Any:
    trace, function, jac, loss = replay.trace, given["fun"], given["jac"], given["loss"]
    if callable(loss):
        refuse("cannot differentiate `least_squares` with a function for `loss`", "Use `minimize`.")
    args, kwargs = tuple(trace.iterate(given["args"])), dict(given["kwargs"] or {})
    rest = args, kwargs, loss, given["f_scale"]

    def residuals(trace: CallTrace, x: Array) -> Array:
        return evaluate(trace, function, x, *args, **kwargs)

    def cost(trace: CallTrace, x: Array) -> Array:
        return evaluate(trace, _cost, x, function, *rest)

    def normal_equations(trace: CallTrace, x: Array) -> Array:
        left = trace.callee(np.ravel)(residuals(trace, x))
        slopes = trace.callee(np.reshape)(evaluate(trace, jac, x, *args, **kwargs), (len(left), len(x)))
        return trace.binary("matmul", left, slopes)

    is_given = callable(jac) and loss == "linear" and isinstance(result.jac, np.ndarray)
    gradient = normal_equations if is_given else _stationarity(replay, _cost, function, *rest)
    _minimum(replay, result, cost, gradient, _limits(trace, given["bounds"]))
    result.cost = _least_value(replay, cost, result.x, result.cost)
    result.fun = combination(
        trace, [1], [replay.traced(residuals, trace.as_array(result.x))], value=result.fun, is_exact=True
    )
    return result


def _misfit(c: Array, model: Any, x: Array, y: Array, sigma: Array) -> Array:
    return (model(x, *c) - y) / sigma


@solver(optimize.curve_fit)
def curve_fit(replay: Replay, given: Arguments, result: Any) -> Any:
    trace, model, options = replay.trace, given["f"], given["kwargs"]
    loss, sigma = options.get("loss", "linear"), 1.0 if given["sigma"] is None else given["sigma"]
    if np.ndim(sigma) > 1 or given["nan_policy"] == "omit" or callable(loss):
        refuse("cannot differentiate `curve_fit` with these options", "Use `least_squares`.")
    data = [to_array(trace, part) for part in (given["xdata"], given["ydata"], sigma)]
    gradient = _stationarity(replay, _cost, _misfit, (model, *data), {}, loss, options.get("f_scale", 1.0))
    return _with_first(result, lambda x: _root(replay, gradient, x, True, _limits(trace, given["bounds"])))


def _no_rule(replay: Replay, given: Arguments, result: Any) -> Any:
    refuse(f"there is no rule for `{replay.name}`", "Use `root`, `minimize` or `least_squares`.")


@functools.lru_cache(maxsize=1024)
def _other_solver(function: Any) -> Hook | None:
    """Its iterations must not be followed: a search that only compares values would give a slope of zero."""
    is_public = inspect.isfunction(function) and not function.__name__.startswith("_")
    takes_function = is_public and [*inspect.signature(function).parameters, ""][0] in (
        "f",
        "F",
        "fun",
        "func",
    )
    return functools.partial(run_solver, _no_rule) if takes_function else None


LIBRARY_HOOKS["scipy.optimize"] = _other_solver
