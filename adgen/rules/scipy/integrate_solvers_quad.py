"""`quad` and `quad_vec`, by Leibniz's rule: the integrand's derivative is integrated on a mesh of its own."""

import itertools
from functools import partial
from typing import Any

import numpy as np
from scipy import integrate

from adgen.general.callbacks import Replay, as_arguments, refuse, solver
from adgen.general.calls import CallTrace
from adgen.general.hooks import attach, combination, detached
from adgen.general.jumps import excess
from adgen.rules.registry import Array
from adgen.rules.scipy._integrands import FRACTIONS, Integrand, Path
from adgen.rules.scipy._ranges import Range

_FINEST_TOLERANCE = 1e-13
_AGREEMENT = 100  # in tolerances


def _height(function: Any, args: Any, x: float, state: None) -> Array:
    return 1.0 * np.ravel(function(x, *args))


def _heights(height: Any, points: Array, like: Array) -> Array:
    heights = np.zeros((len(points), len(like)), like.dtype)
    for i in range(len(points)):
        heights[i] = height(float(points[i]), None)
    return heights


def _height_at(integrand: Integrand, limit: float, whole: Range) -> Array:
    """As seen from inside the range, if the integrand jumps at the limit itself."""
    height = integrand.value(limit, None)
    if not (whole.length and integrand.may_jump):
        return height
    inwards = whole.margin(limit) * (1 if limit == whole.low else -1)
    near, further = (integrand.value(limit + steps * inwards, None) for steps in (1, 32))
    return np.where(excess([height, height, near, further]) > 0, near, height)


def _rule_for(integrand: Integrand, limits: list[float], tolerances: tuple[float, float]) -> Array:
    """Nodes and weights that suit both the integrand and its derivative, in two rows."""
    probed: dict[float, Any] = {}

    def heights(points: Array) -> Array:
        found = np.array([integrand.probe(x, None, None) for x in points.tolist()])
        probed.update(zip(points.tolist(), found, strict=True))
        return found

    def rule_on(meshes: list[Array]) -> Array:
        rules = [part.rule(edges[:-1], edges[1:]) for part, edges in zip(parts, meshes, strict=True)]
        return np.concatenate(rules, axis=1).reshape(2, -1)

    parts, whole = [Range(*pair) for pair in itertools.pairwise(limits)], Range(limits[0], limits[-1])
    if not parts:
        return np.empty((2, 0))
    meshes = [part.mesh_for(heights, *tolerances) for part in parts]
    if any(edges is None for edges in meshes):
        remedy = "Remove the singularity by a substitution."
        refuse("the derivative of this integral did not converge", remedy)
    rule = rule_on(meshes)
    path = Path(lambda x: (None, None), rule[0], whole.grid(FRACTIONS), whole.length)
    if breaks := integrand.breaks(path, probed):
        return rule_on(
            [part.cut_at(edges, np.array(breaks)) for part, edges in zip(parts, meshes, strict=True)]
        )
    return rule


@solver(integrate.quad)
def quad(replay: Replay, given: dict[str, Any], result: Any) -> Any:
    if given["weight"] is not None:
        refuse("cannot differentiate `quad` with `weight`", "Multiply the integrand by the weight.")
    return _integral(replay, given["func"], given, result)


@solver(integrate.quad_vec)
def quad_vec(replay: Replay, given: dict[str, Any], result: Any) -> Any:
    return _integral(replay, given["f"], given, result)


def _integral(replay: Replay, function: Any, given: dict[str, Any], result: Any) -> Any:
    trace, (value, error, *details), name = replay.trace, result, replay.name
    if not callable(function):
        refuse(f"cannot differentiate `{name}` of a low-level callable", "Give it a Python function.")
    tolerance = max(given["epsabs"], given["epsrel"] * np.linalg.norm(np.ravel(value)))
    if not max(np.real(error), np.imag(error)) <= 2 * tolerance:
        remedy = "Raise `limit`, or give `points`."
        refuse(f"`{name}` did not converge, so its result has no derivative", remedy)
    a, b = float(given["a"]), float(given["b"])
    low, high = sorted((a, b))
    integrand = Integrand(replay, partial(_height, function, as_arguments(given["args"])), None)
    inside = () if given["points"] is None else given["points"]
    limits = sorted({low, high, *(float(x) for x in inside if low < x < high)})
    limits = [low, 0.0, high] if limits == [-np.inf, np.inf] else limits
    tolerances = min(given["epsabs"], tolerance), max(given["epsrel"], _FINEST_TOLERANCE)
    points, weights = _rule_for(integrand, limits, tolerances)
    heights = integrand.traced(_heights, points, np.ravel(detached(value)))
    weights = weights if a < b else -weights
    parts = weights[:, None] * heights
    allowed = _AGREEMENT * max(tolerance, tolerances[1] * np.abs(parts).sum())
    if not np.all(np.abs(parts.sum(axis=0) - np.ravel(value)) <= allowed):
        remedy = "Give `points` near its peaks."
        refuse(f"`{name}` and the rule for its derivative disagree on the integral", remedy)
    total = trace.binary("matmul", weights, heights)
    for limit, sign in ((given["a"], -1), (given["b"], 1)):
        if trace.shadows.has(limit) and np.isfinite(limit):
            height = _height_at(integrand, float(limit), Range(low, high))
            total = _moved_by_limit(trace, total, limit, sign * height)
    return combination(trace, [1], [total], value=value, is_exact=True), error, *details


def _moved_by_limit(trace: CallTrace, total: Array, limit: Any, height: Array) -> Array:
    return attach(trace, total, [total, limit], lambda d, end: d + height * end, lambda g: [g, g @ height])
