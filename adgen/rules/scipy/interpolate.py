"""`scipy.interpolate`: the evaluation of splines, and classes that stand in for `interp1d` and `CubicSpline`.

They keep their values with the axis of interpolation last.
"""

import math

import numpy as np
import scipy.interpolate
import scipy.linalg

from adgen.rules.axes import append_axes
from adgen.rules.outputs import unhandled
from adgen.rules.registry import Array, composite, constant
from adgen.rules.scipy._families import delegate


def restoring_order(result_ndim: int, values_ndim: int, axis: int) -> Array:
    """Moves the query's axes from the end to where the axis of interpolation was."""
    others = list(range(values_ndim - 1))
    position = axis % values_ndim
    return others[:position] + list(range(values_ndim - 1, result_ndim)) + others[position:]


constant(restoring_order)


def _restored(result: Array, values: Array, axis: int) -> Array:
    if values.ndim == 1 or axis == -1:
        return np.asarray(result)
    return np.transpose(result, restoring_order(np.ndim(result), values.ndim, axis))


def _interval(knots: Array, x: Array, side: Array) -> Array:
    return np.searchsorted(knots[1:-1], x, side)


def _placed(x: Array, first: Array, last: Array, extrapolate: Array) -> Array:
    points = np.asarray(x, float)
    return first + (points - first) % (last - first) if extrapolate == "periodic" else points


def _bounded(result: Array, points: Array, first: Array, last: Array, extrapolate: Array) -> Array:
    if extrapolate is None or extrapolate:
        return result
    return np.where((points < np.minimum(first, last)) | (points > np.maximum(first, last)), np.nan, result)


def _polynomial_at(coefficients: Array, i: Array, offset: Array, nu: int) -> Array:
    """The derivative of order `nu` of piece `i`, whose highest power comes first."""
    total = 0 * coefficients[0][..., i]
    for position, coefficient in enumerate(coefficients):
        power = len(coefficients) - 1 - position
        if power >= nu:
            total = total * offset + math.perm(power, nu) * coefficient[..., i]
    return total


@composite(scipy.interpolate.PPoly.__call__)
def piecewise_polynomial(self: Array, x: Array, nu: int = 0, extrapolate: Array = None) -> Array:
    if not isinstance(self, scipy.interpolate.PPoly):
        raise NotImplementedError("a polynomial in the Bernstein basis")
    extends, knots = self.extrapolate if extrapolate is None else extrapolate, self.x
    points, direction = _placed(x, knots[0], knots[-1], extends), np.sign(knots[-1] - knots[0])
    i, coefficients = _interval(direction * knots, direction * points, "right"), np.moveaxis(self.c, 1, -1)
    result = _polynomial_at(coefficients, i, points - knots[i], nu)
    return _restored(_bounded(result, points, knots[0], knots[-1], extends), coefficients[0], self.axis)


def _de_boor(knots: Array, coefficients: Array, degree: int, x: Array, nu: int) -> Array:
    """Each level blends neighbouring coefficients, or for a derivative takes their differences."""
    start = _interval(knots[degree : len(knots) - degree], x, "right")
    if np.any(knots[start + degree] == knots[start + degree + 1]):
        raise NotImplementedError("a spline whose first or last interval is empty")
    terms = [coefficients[..., start + j] for j in range(degree + 1)]
    for level in range(degree):
        for j in range(degree - level):
            low, high = knots[start + j + level + 1], knots[start + j + degree + 1]
            slope = (terms[j + 1] - terms[j]) / (high - low)
            terms[j] = (degree - level) * slope if level < nu else terms[j] + (x - low) * slope
    return terms[0] if nu <= degree else 0 * terms[0]


@composite(scipy.interpolate.BSpline.__call__)
def b_spline(self: Array, x: Array, nu: int = 0, extrapolate: Array = None) -> Array:
    extends = self.extrapolate if extrapolate is None else extrapolate
    first, last, coefficients = self.t[self.k], self.t[-1 - self.k], np.moveaxis(self.c, 0, -1)
    points = _placed(x, first, last, extends)
    result = _de_boor(self.t, coefficients, self.k, points, nu)
    return _restored(_bounded(result, points, first, last, extends), coefficients, self.axis)


@composite(scipy.interpolate.UnivariateSpline.__call__)
def smoothing_spline(self: Array, x: Array, nu: int = 0, ext: Array = None) -> Array:
    if (self.ext if ext is None else ext) not in (0, "extrapolate"):
        raise NotImplementedError("a smoothing spline that does not extrapolate")
    inner, coefficients = self.get_knots(), self.get_coeffs()
    degree = len(coefficients) - len(inner) + 1
    return np.asarray(_de_boor(np.pad(inner, degree, "edge"), coefficients, degree, np.asarray(x, float), nu))


def _end_condition(kind: Array, widths: Array, chords: Array, sign: int) -> Array:
    """The factors of the slopes at an end and beside it, and the right-hand side, seen from that end."""
    near, chord = widths[0], chords[..., 0]
    name = kind if isinstance(kind, str) else None
    if name == "not-a-knot":
        if len(widths) == 1:
            return near, 0 * near, near * chord
        if len(widths) == 2:  # three points make one parabola
            return near, near, 2 * near * chord
        far = widths[1]
        return (
            far,
            near + far,
            ((3 * near + 2 * far) * far * chord + near * near * chords[..., 1]) / (near + far),
        )
    order, value = (1, 0.0) if name == "clamped" else (2, 0.0) if name == "natural" else kind
    if order == 1:
        return near, 0 * near, near * (value + np.zeros_like(chord))
    if order != 2:
        raise ValueError("The specified derivative order must be 1 or 2.")
    return 2 * near, near, 3 * near * chord - sign * 0.5 * value * near * near


class Spline:
    def __init__(self, x: Array, values: Array, axis: int, ends: Array, extrapolate: Array) -> None:
        self.x, self.values, self.axis, self.extrapolate = x, values, axis, extrapolate
        widths = x[1:] - x[:-1]
        if np.any(widths <= 0):
            raise ValueError("`x` must be strictly increasing sequence.")
        chords = (values[..., 1:] - values[..., :-1]) / widths
        first, after_first, first_rhs = _end_condition(ends[0], widths, chords, 1)
        last, before_last, last_rhs = _end_condition(ends[1], widths[::-1], chords[..., ::-1], -1)
        bands = np.zeros((3, len(x)))
        bands[0, 2:], bands[1, 1:-1], bands[2, :-2] = widths[:-1], 2 * (widths[:-1] + widths[1:]), widths[1:]
        bands[1, 0], bands[0, 1], bands[1, -1], bands[2, -2] = first, after_first, last, before_last
        inner = 3 * (widths[1:] * chords[..., :-1] + widths[:-1] * chords[..., 1:])
        rhs = np.concatenate([np.expand_dims(first_rhs, -1), inner, np.expand_dims(last_rhs, -1)], axis=-1)
        solution = scipy.linalg.solve_banded((1, 1), bands, np.reshape(rhs, (-1, len(x))).T)
        slopes = np.reshape(solution.T, np.shape(values))
        left, right = slopes[..., :-1], slopes[..., 1:]
        bend = (left + right - 2 * chords) / widths
        self.coefficients = bend / widths, (chords - left) / widths - bend, left, values[..., :-1]

    def at(self, x: Array, nu: int) -> Array:
        i = _interval(self.x, x, "right")
        return _polynomial_at(self.coefficients, i, x - self.x[i], nu)

    def __call__(self, x: Array, nu: int = 0, extrapolate: Array = None) -> Array:
        extends = self.extrapolate if extrapolate is None else extrapolate
        points = _placed(x, self.x[0], self.x[-1], extends)
        result = _bounded(self.at(points, nu), points, self.x[0], self.x[-1], extends)
        return _restored(result, self.values, self.axis)

    def _area_to(self, x: Array) -> Array:
        primitive = (
            *[c / (4 - power) for power, c in enumerate(self.coefficients)],
            0 * self.coefficients[0],
        )
        pieces = np.arange(len(self.x) - 1)
        areas = _polynomial_at(primitive, pieces, self.x[1:] - self.x[:-1], 0)
        i = _interval(self.x, x, "right")
        return np.sum(areas[..., :i], axis=-1) + _polynomial_at(primitive, i, x - self.x[i], 0)

    def integrate(self, a: Array, b: Array, extrapolate: Array = None) -> Array:
        extends = self.extrapolate if extrapolate is None else extrapolate
        is_outside = min(a, b) < self.x[0] or max(a, b) > self.x[-1]
        if extends not in (None, True) and is_outside:
            unhandled("an integral beyond the ends of a spline that is not extrapolated")
        return np.asarray(self._area_to(b) - self._area_to(a))

    def original(self) -> Array:
        coefficients, axis = np.moveaxis(np.stack(self.coefficients), -1, 1), self.axis % self.values.ndim
        return scipy.interpolate.PPoly.construct_fast(coefficients, self.x, self.extrapolate, axis)


delegate(Spline, Spline.original, ["c", "derivative", "antiderivative", "roots", "solve"])


def _in_double_precision(y: Array) -> Array:
    return np.asarray(y) * np.float64(1)


def _change_of_bend(x: Array, values: Array, slope: float) -> Array:
    """Half the rise in the second derivative from end to end, with this slope at both."""
    cubic, square = Spline(x, values, -1, ((1, slope), (1, slope)), True).coefficients[:2]
    return 3 * cubic[..., -1] * (x[-1] - x[-2]) + square[..., -1] - square[..., 0]


def _periodic_ends(x: Array, values: Array) -> Array:
    if not np.allclose(values[..., 0], values[..., -1], 1e-15, 1e-15):
        raise ValueError("The first and last `y` point must be identical when bc_type='periodic'.")
    slope = -_change_of_bend(x, values, 0.0) / _change_of_bend(x, np.zeros(len(x)), 1.0)
    return (1, slope), (1, slope)


@composite(scipy.interpolate.CubicSpline)
def cubic_spline(
    x: Array, y: Array, axis: int = 0, bc_type: Array = "not-a-knot", extrapolate: Array = None
) -> Spline:
    knots, values = np.array(x, float), np.moveaxis(_in_double_precision(y), axis, -1)
    if isinstance(bc_type, str) and bc_type == "periodic":
        extends = "periodic" if extrapolate is None else extrapolate
        return Spline(knots, values, axis, _periodic_ends(knots, values), extends)
    return Spline(
        knots, values, axis, (bc_type, bc_type) if isinstance(bc_type, str) else bc_type, extrapolate
    )


def _quadratic_at(points: Array, values: Array, x: Array) -> Array:
    """The spline through the values whose knots lie midway between the points."""
    ones, columns = np.ones(3), np.arange(len(points))
    knots = np.concatenate([points[0] * ones, (points[1:-2] + points[2:-1]) / 2, points[-1] * ones])
    # Only three neighbouring B-splines reach each point, so every third can be summed.
    sums = _de_boor(knots, 1.0 * (columns % 3 == np.arange(3)[:, None]), 2, points, 0)
    bands = sums[columns % 3, (columns + np.arange(-1, 2)[:, None]) % len(points)]
    solution = scipy.linalg.solve_banded((1, 1), bands, np.reshape(values, (-1, len(points))).T)
    return _de_boor(knots, np.reshape(solution.T, np.shape(values)), 2, x, 0)


class Interpolant:
    def __init__(
        self, x: Array, values: Array, kind: Array, axis: int, bounds_error: Array, fill_value: Array
    ) -> None:
        self.x, self.values, self.kind, self.axis = x, values, kind, axis
        self.fill_value, self.bounds_error = fill_value, bounds_error

    def at(self, x: Array) -> Array:
        knots, values = self.x, self.values
        if self.kind in ("quadratic", 2):
            return _quadratic_at(np.asarray(knots, float), _in_double_precision(values), np.asarray(x, float))
        if self.kind in ("cubic", 3):
            ends = "not-a-knot", "not-a-knot"
            return Spline(np.asarray(knots, float), _in_double_precision(values), -1, ends, True).at(x, 0)
        if self.kind in ("nearest", "nearest-up"):
            side: Array = "left" if self.kind == "nearest" else "right"
            return values[..., np.searchsorted(knots[1:] / 2 + knots[:-1] / 2, x, side)]
        if self.kind in ("previous", "zero", 0):
            held = values[..., np.searchsorted(knots[1:], x, "right")]
            return np.where(x < knots[0], np.nan, held) if self.kind == "previous" else held
        if self.kind == "next":
            return np.where(x > knots[-1], np.nan, values[..., np.searchsorted(knots[:-1], x)])
        i = _interval(knots, x, "left")
        slope = (values[..., i + 1] - values[..., i]) / (knots[i + 1] - knots[i])
        return slope * (x - knots[i]) + values[..., i]

    @property
    def y(self) -> Array:
        return np.moveaxis(self.values, -1, self.axis)

    def filled(self, result: Array, outside: Array, fill: Array) -> Array:
        fills = np.asarray(fill, np.result_type(result))
        shaped = np.reshape(fills, ()) if self.values.ndim == 1 else append_axes(fills, np.ndim(outside))
        return np.where(outside, shaped, result)

    def __call__(self, x: Array) -> Array:
        points, fill = np.asarray(x), self.fill_value
        result = self.at(points)
        if not isinstance(fill, str):
            below, above = points < self.x[0], points > self.x[-1]
            if (self.bounds_error is None or self.bounds_error) and np.any(below | above):
                raise ValueError("A value in x_new is outside the interpolation range.")
            low, high = fill if isinstance(fill, tuple) else (fill, fill)
            result = self.filled(self.filled(result, above, high), below, low)
        return _restored(result, self.values, self.axis)


@composite(scipy.interpolate.interp1d)
def interp1d(
    x: Array,
    y: Array,
    kind: Array = "linear",
    axis: int = -1,
    copy: bool = True,
    bounds_error: Array = None,
    fill_value: Array = np.nan,
    assume_sorted: bool = False,
) -> Interpolant:
    named = ("linear", "nearest", "nearest-up", "previous", "next", "zero", "slinear", "quadratic", "cubic")
    if kind not in (*named, 0, 1, 2, 3):
        raise NotImplementedError("this `kind` of `interp1d`")
    if assume_sorted and not copy:
        raise NotImplementedError("an `interp1d` that shares its data")
    knots, values = np.array(x), np.moveaxis(np.asarray(y) * 1.0, axis, -1)
    if not assume_sorted:
        order = np.argsort(knots, kind="stable")
        knots, values = knots[order], values[..., order]
    return Interpolant(knots, values, kind, axis, bounds_error, fill_value)
