"""Differences, integrals and interpolation of sampled functions."""

import numpy as np

from adgen.rules.axes import axis_moved, sliced
from adgen.rules.registry import Array, composite, tangent
from adgen.runtime.helpers import chain, chain_over


def _border(value: Array, a: Array, axis: int) -> Array:
    if np.ndim(value) != 0:
        return np.asarray(value)
    if np.ndim(a) == 1:
        return np.full(1, value)
    return np.full(np.shape(np.sum(sliced(a, axis, None, 1), axis, keepdims=True)), value)


@composite(np.diff)
def diff(a: Array, n: int = 1, axis: int = -1, prepend: Array = None, append: Array = None) -> Array:
    if n < 0:
        raise ValueError("order must be non-negative")
    a = np.asarray(a)
    if prepend is not None and n > 0:
        a = np.concatenate([_border(prepend, a, axis), a], axis)
    if append is not None and n > 0:
        a = np.concatenate([a, _border(append, a, axis)], axis)
    for _ in range(n):
        a = sliced(a, axis, 1) - sliced(a, axis, None, -1)
    return a


@composite(np.ediff1d)
def ediff1d(ary: Array, to_end: Array = None, to_begin: Array = None) -> Array:
    steps = diff(np.ravel(ary))
    if to_begin is None and to_end is None:
        return steps
    parts = [np.ravel(part) for part in (to_begin, steps, to_end) if part is not None]
    return np.concatenate(parts, dtype=steps.dtype)


def _one_sided(f: Array, at: tuple[int, int, int], near: Array, far: Array, edge_order: int) -> Array:
    """The slope at an end, from the points `at` and the signed steps between them."""
    slope = (f[..., at[1]] - f[..., at[0]]) / near
    if edge_order == 1:
        return slope
    return slope - ((f[..., at[2]] - f[..., at[1]]) / far - slope) * near / (near + far)


def _gradient_along(f: Array, spacing: Array, axis: int, edge_order: int) -> Array:
    f = axis_moved(f, axis, -1)
    if f.shape[-1] <= edge_order:
        raise ValueError("Shape of array too small to calculate a numerical gradient")
    result = np.empty_like(f)
    if np.ndim(spacing) == 0:
        result[..., 1:-1] = (f[..., 2:] - f[..., :-2]) / (2 * spacing)
        first = second = last = next_to_last = spacing
    else:
        steps = diff(np.asarray(spacing, float))
        if len(steps) != f.shape[-1] - 1:
            raise ValueError("when 1d, distances must match the length of the corresponding dimension")
        slopes, before, after = diff(f) / steps, steps[:-1], steps[1:]
        result[..., 1:-1] = (after * slopes[..., :-1] + before * slopes[..., 1:]) / (before + after)
        first, second, next_to_last, last = steps[0], steps[edge_order - 1], steps[-edge_order], steps[-1]
    result[..., 0] = _one_sided(f, (0, 1, 2), first, second, edge_order)
    result[..., -1] = _one_sided(f, (-1, -2, -3), -last, -next_to_last, edge_order)
    return axis_moved(result, -1, axis)


@composite(np.gradient)
def gradient(f: Array, *varargs: Array, axis: Array = None, edge_order: int = 1) -> Array:
    f = np.asarray(f, np.result_type(np.asarray(f), 0.0))
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    axes = tuple(range(-f.ndim, 0)) if axis is None else axis if isinstance(axis, tuple | list) else (axis,)
    spacings = varargs if len(varargs) > 1 else (varargs or (1.0,)) * len(axes)
    slopes = [_gradient_along(f, h, each, edge_order) for h, each in zip(spacings, axes, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@composite(np.trapezoid)
def trapezoid(y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1) -> Array:
    y = np.asarray(y)
    if x is not None and np.ndim(x) == 1:
        y, axis = axis_moved(y, axis, -1), -1
    widths = dx if x is None else diff(x, axis=axis)
    return np.sum(widths * (sliced(y, axis, 1) + sliced(y, axis, None, -1)) / 2.0, axis=axis)


@tangent(np.unwrap)
def unwrap_tangent(
    d: Array, out: Array, p: Array, discont: Array = None, axis: int = -1, *, period: Array = None
) -> Array:
    return d


def _bracket(x: Array, xp: Array) -> tuple[Array, Array, Array]:
    """The knots on each side of `x` and the distance between them, which is infinite beyond the ends."""
    beyond = np.searchsorted(xp, x, side="right")
    # The last knot belongs to the last interval.
    beyond = beyond - ((x == xp[-1]) & (len(xp) > 1) & (xp[-1] != xp[len(xp) - 2]))
    low, high = np.maximum(beyond - 1, 0), np.minimum(beyond, len(xp) - 1)
    return low, high, np.where(low == high, np.inf, np.subtract(xp[high], xp[low], dtype=float))


def _interp_slope(x: Array, xp: Array, fp: Array) -> Array:
    low, high, width = _bracket(x, xp)
    return chain_over(np.subtract(fp[high], fp[low], dtype=np.result_type(fp, np.float64(0))), width)


def _blend(values: Array, x: Array, xp: Array) -> Array:
    low, high, width = _bracket(x, xp)
    fraction = chain_over(np.subtract(x, xp[low], dtype=float), width)
    return chain(values[low], 1 - fraction) + chain(values[high], fraction)


@tangent(np.interp, "x")
def interp_point_tangent(
    d: Array, out: Array, x: Array, xp: Array, fp: Array, left: Array = None, right: Array = None
) -> Array:
    return chain(d, _interp_slope(x, xp, fp))


@tangent(np.interp, "xp")
def interp_knot_tangent(
    d: Array, out: Array, x: Array, xp: Array, fp: Array, left: Array = None, right: Array = None
) -> Array:
    return -chain(_blend(d, x, xp), _interp_slope(x, xp, fp))


@tangent(np.interp, "fp")
def interp_value_tangent(
    d: Array, out: Array, x: Array, xp: Array, fp: Array, left: Array = None, right: Array = None
) -> Array:
    moved = _blend(d, x, xp)
    moved = moved if left is None else chain(moved, x >= xp[0])
    return moved if right is None else chain(moved, x <= xp[-1])


@tangent(np.interp, "left")
def interp_left_tangent(
    d: Array, out: Array, x: Array, xp: Array, fp: Array, left: Array = None, right: Array = None
) -> Array:
    return chain(d, x < xp[0])


@tangent(np.interp, "right")
def interp_right_tangent(
    d: Array, out: Array, x: Array, xp: Array, fp: Array, left: Array = None, right: Array = None
) -> Array:
    return chain(d, x > xp[-1])


@composite(np.interp)
def interp(
    x: Array, xp: Array, fp: Array, left: Array = None, right: Array = None, period: Array = None
) -> Array:
    if period is None:
        return np.interp(x, xp, fp, left, right)
    period = abs(period)
    phases = np.asarray(xp, float) % period
    order = np.argsort(phases)
    knots, values = phases[order], np.asarray(fp)[order]
    knots = np.concatenate([knots[-1:] - period, knots, knots[:1] + period])
    return np.interp(np.asarray(x, float) % period, knots, np.concatenate([values[-1:], values, values[:1]]))
