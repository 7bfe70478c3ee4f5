"""`scipy.special`: the incomplete gamma and beta functions, their inverses, and Student's distribution.

Their slopes in the shape parameters have no closed form. They come from a series or continued fraction for
the smaller tail, in which the parameter is given a tiny imaginary part.
"""

import math

import numpy as np
import scipy.special as special

from adgen.rules.registry import Array, tangent
from adgen.rules.ufunc_keywords import accept_keywords
from adgen.runtime.helpers import chain, chain_over


def _gamma_density(a: Array, x: Array) -> Array:
    return np.exp(special.xlogy(a - 1, x) - x - special.gammaln(a))


def _beta_density(a: Array, b: Array, x: Array) -> Array:
    return np.exp(special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b))


def student_log_density(df: Array, t: Array) -> Array:
    finite = np.where(np.isinf(df), 1.0, df)
    heavy = (
        -special.betaln(0.5, finite / 2) - np.log(finite) / 2 - (finite + 1) / 2 * np.log1p(t * t / finite)
    )
    return np.where(np.isinf(df), -0.5 * t * t - 0.5 * math.log(2 * math.pi), heavy)


def log_slope_of_fraction(first: Array, term: Array, parameter: Array, *others: Array) -> Array:
    """The slope of `log(first(...) + p1 / (q1 + p2 / ...))`, where `term(k, ...)` gives `pk` and `qk`.

    This is Lentz's method, on vectors from which the entries that have converged are dropped.
    """
    step = 1e-100
    operands = [parameter + 1j * step, *others]
    upper = first(*operands)
    slopes, lower, pending = upper.imag / upper.real / step, np.zeros_like(upper), np.arange(len(upper))
    for k in range(1, 200_000):
        if not len(pending):
            return slopes
        numerator, denominator = term(k, *operands)
        upper, lower = denominator + numerator / upper, 1 / (denominator + numerator * lower)
        factor = upper * lower
        change = factor.imag / factor.real / step
        slopes[pending] += change
        scale = np.abs(slopes[pending]) + np.abs(upper.imag / upper.real / step)
        goes_on = (np.abs(factor.real - 1) > 1e-15) | (np.abs(change) > 1e-15 * scale)
        if k % 2 == 0 and not goes_on.all():
            pending, upper, lower = pending[goes_on], upper[goes_on], lower[goes_on]
            operands = [x[goes_on] for x in operands]
    raise NotImplementedError("the slope in a shape parameter this large cannot be computed")


def lower_gamma_term(k: int, a: Array, x: Array) -> Array:
    return -(a + k // 2) * x if k % 2 else k // 2 * x, a + k


def upper_gamma_term(k: int, a: Array, x: Array) -> Array:
    return k * (a - k), x + 2 * k + 1 - a


def gamma_shape_slope(a: Array, x: Array) -> Array:
    """The slope of `gammainc` in `a`."""
    a, x = np.broadcast_arrays(np.asarray(a, float), np.asarray(x, float))
    slope = np.where((a > 0) & (x >= 0), 0.0, np.nan)
    is_inside = (a > 0) & (x > 0) & np.isfinite(a + x)
    for tail, sign, first, term, chosen in (
        (special.gammainc, 1, lambda a, x: a, lower_gamma_term, is_inside & (x < a + 1)),
        (special.gammaincc, -1, lambda a, x: x + 1 - a, upper_gamma_term, is_inside & (x >= a + 1)),
    ):
        shape, point = a[chosen], x[chosen]
        log_slope = np.log(point) - special.digamma(shape) - log_slope_of_fraction(first, term, shape, point)
        slope[chosen] = sign * tail(shape, point) * log_slope
    return slope[()]


@tangent(gamma_shape_slope, "x")
def gamma_shape_slope_tangent(d: Array, out: Array, a: Array, x: Array) -> Array:
    return chain(d, chain(_gamma_density(a, x), np.log(x) - special.digamma(a)))


def beta_term(k: int, a: Array, b: Array, x: Array) -> Array:
    m = k // 2
    return (-(a + m) * (a + b + m) if k % 2 else m * (b - m)) * x, a + k


def beta_shape_slope(a: Array, b: Array, x: Array, rest: Array) -> Array:
    """The slope of `betainc` in `a`. `rest` is `1 - x`; the smaller of the two is the more precise."""
    a, b, x, rest = np.broadcast_arrays(*[np.asarray(part, float) for part in (a, b, x, rest)])
    x, rest = np.where(x < rest, x, 1 - rest), np.where(x < rest, 1 - x, rest)
    slope = np.where((a > 0) & (b > 0) & (x >= 0) & (rest >= 0), 0.0, np.nan)
    is_inside = (a > 0) & (b > 0) & (x > 0) & (rest > 0) & np.isfinite(a + b)
    is_low = x * (b + 1) < rest * (a + 1)
    leading = np.log(x) - special.digamma(a) + special.digamma(a + b)
    low, high = is_inside & is_low, is_inside & ~is_low
    by_fraction = log_slope_of_fraction(lambda a, b, x: a, beta_term, a[low], b[low], x[low])
    slope[low] = special.betainc(a[low], b[low], x[low]) * (leading[low] - by_fraction)
    by_fraction = log_slope_of_fraction(
        lambda a, b, x: b + 0j, lambda k, a, b, x: beta_term(k, b, a, x), a[high], b[high], rest[high]
    )
    slope[high] = special.betainc(b[high], a[high], rest[high]) * (by_fraction - leading[high])
    return slope[()]


@tangent(beta_shape_slope, "x")
def beta_shape_slope_tangent(d: Array, out: Array, a: Array, b: Array, x: Array, rest: Array) -> Array:
    log_slope = np.log(x) - special.digamma(a) + special.digamma(a + b)
    return chain(d, chain(_beta_density(a, b, x), log_slope))


@tangent(beta_shape_slope, "rest")
def beta_shape_slope_rest_tangent(d: Array, out: Array, a: Array, b: Array, x: Array, rest: Array) -> Array:
    return np.zeros_like(out)  # it moves only with `x`


def _student_shape_slope(df: Array, t: Array) -> Array:
    """A tail is half of an incomplete beta function, at a point that moves with `df` too."""
    ratio = t * t / df
    in_tail = beta_shape_slope(df / 2, 0.5, 1 / (1 + ratio), 1 / (1 + 1 / ratio))
    return chain(-np.sign(t) / 4, in_tail) - chain(_student_density(df, t), t / (2 * df))


def _distribution_of_one_shape(tail: Array, inverse: Array, sign: int, density: Array, slope: Array) -> None:
    """`sign` is -1 for an upper tail. `density` and `slope` are the lower tail's, in `x` and in `a`."""

    @tangent(tail, "x")
    def in_point(d: Array, out: Array, a: Array, x: Array) -> Array:
        return chain(d, sign * density(np.asarray(a), x))

    @tangent(tail, "a")
    def in_shape(d: Array, out: Array, a: Array, x: Array) -> Array:
        return chain(d, sign * slope(a, np.asarray(x)))

    @tangent(inverse, "y")
    def inverse_in_level(d: Array, out: Array, a: Array, y: Array) -> Array:
        return chain_over(d, sign * density(np.asarray(a), out))

    @tangent(inverse, "a")
    def inverse_in_shape(d: Array, out: Array, a: Array, y: Array) -> Array:
        return chain(d, -chain_over(slope(a, out), density(a, out)))

    accept_keywords(tail, 2)
    accept_keywords(inverse, 2)


def _student_density(df: Array, t: Array) -> Array:
    return np.exp(student_log_density(df, t))


_distribution_of_one_shape(special.gammainc, special.gammaincinv, 1, _gamma_density, gamma_shape_slope)
_distribution_of_one_shape(special.gammaincc, special.gammainccinv, -1, _gamma_density, gamma_shape_slope)
_distribution_of_one_shape(special.stdtr, special.stdtrit, 1, _student_density, _student_shape_slope)


def _beta_slope_in(name: str, a: Array, b: Array, x: Array) -> Array:
    if name == "x":
        return _beta_density(a, b, x)
    return beta_shape_slope(a, b, x, 1 - x) if name == "a" else -beta_shape_slope(b, a, 1 - x, x)


def _beta_distribution(tail: Array, inverse: Array, sign: int, name: str) -> None:
    @tangent(tail, name)
    def direct(d: Array, out: Array, a: Array, b: Array, x: Array) -> Array:
        return chain(d, sign * _beta_slope_in(name, a, b, x))

    @tangent(inverse, name)
    def inverted(d: Array, out: Array, a: Array, b: Array, x: Array) -> Array:
        moved = sign if name == "x" else -_beta_slope_in(name, a, b, out)
        return chain(d, chain_over(moved, _beta_density(a, b, out)))

    accept_keywords(tail, 3)
    accept_keywords(inverse, 3)


for _name in "abx":
    _beta_distribution(special.betainc, special.betaincinv, 1, _name)
    _beta_distribution(special.betaincc, special.betainccinv, -1, _name)
