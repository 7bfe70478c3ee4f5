"""`scipy.special`.

A function that has no closed derivative in some parameter gets a tangent rule for the others, so that
the rest are refused.
"""

import math

import numpy as np
import scipy.special as special

from adgen.rules.outputs import accept_out, written_to
from adgen.rules.reductions import relative_exponentials
from adgen.rules.registry import PRIMITIVES, Array, composite, constant, elementwise, tangent
from adgen.rules.ufunc_keywords import accept_keywords
from adgen.runtime.helpers import chain, chain_over, is_on_host

ROOT_PI = math.sqrt(math.pi)

constant(special.gammasgn)

elementwise(special.expm1, lambda x: np.exp(x))
elementwise(special.log1p, lambda x: 1 / (1 + x))
elementwise(special.exp2, lambda out: math.log(2) * out)
elementwise(special.exp10, lambda out: math.log(10) * out)
elementwise(special.cbrt, lambda out: 1 / (3 * out * out))
elementwise(special.cosm1, lambda x: -np.sin(x))
elementwise(special.expit, lambda x, out: out * special.expit(-x))
elementwise(special.log_expit, lambda x: special.expit(-x))
elementwise(special.logit, lambda x: 1 / (x * (1 - x)))
if hasattr(special, "softplus"):
    elementwise(special.softplus, lambda x: special.expit(x))

elementwise(special.xlogy, lambda y: np.log(y), lambda x, y: chain_over(x, y))
elementwise(special.xlog1py, lambda y: np.log1p(y), lambda x, y: chain_over(x, 1 + y))
elementwise(special.entr, lambda x: -1 - np.log(x))
elementwise(special.rel_entr, lambda x, y: 1 + np.log(x / y), lambda x, y: -chain_over(x, y))
elementwise(special.kl_div, lambda x, y: np.log(x / y), lambda x, y: 1 - chain_over(x, y))
elementwise(
    special.huber, lambda x, y: np.maximum(np.abs(y) - x, 0), lambda x, y: np.minimum(np.maximum(y, -x), x)
)


def _exprel_slope(x: Array, out: Array) -> Array:
    series = 1.0
    for k in range(8, 0, -1):
        series = 1 + (k + 1) / (k * (k + 2)) * x * series
    return np.where(np.abs(x) < 0.05, series / 2, np.where(np.isinf(out), out, (np.exp(x) - out) / x))


elementwise(special.exprel, _exprel_slope)


def normal_density(x: Array) -> Array:
    return np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


elementwise(special.erf, lambda x: 2 / ROOT_PI * np.exp(-x * x))
elementwise(special.erfc, lambda x: -2 / ROOT_PI * np.exp(-x * x))
elementwise(special.erfi, lambda x: 2 / ROOT_PI * np.exp(x * x))
elementwise(special.erfinv, lambda out: ROOT_PI / 2 * np.exp(out * out))
elementwise(special.erfcinv, lambda out: -ROOT_PI / 2 * np.exp(out * out))
elementwise(special.wofz, lambda x, out: 2j / ROOT_PI - 2 * x * out)
elementwise(special.ndtr, normal_density)
elementwise(special.ndtri, lambda out: 1 / normal_density(out))
elementwise(special.log_ndtr, lambda x: math.sqrt(2 / math.pi) / special.erfcx(-x / math.sqrt(2)))


def _erfcx_slope(x: Array, out: Array) -> Array:
    # Far out the two terms cancel, so the asymptotic series takes over.
    r = 0.5 / (x * x)
    series = -r * (1 - 3 * r * (1 - 5 * r * (1 - 7 * r * (1 - 9 * r))))
    return 2 / ROOT_PI * np.where(np.real(x) > 30, series, ROOT_PI * x * out - 1)


def _dawsn_slope(x: Array, out: Array) -> Array:
    r = 0.5 / (x * x)
    series = -r * (1 + 3 * r * (1 + 5 * r * (1 + 7 * r * (1 + 9 * r))))
    return np.where(np.real(x * x) > 900, series, 1 - 2 * x * out)


def trigamma(x: Array) -> Array:
    """`polygamma(1, x)`, which SciPy computes thirty times more slowly than `digamma`."""
    if np.iscomplexobj(x):  # SciPy has no complex `polygamma`
        is_reflected = np.real(x) < 0.5
        direct = _trigamma_by_series(np.where(is_reflected, 1 - x, x).astype(complex))
        return np.where(is_reflected, np.nan_to_num((np.pi / np.sin(np.pi * x)) ** 2) - direct, direct)[()]
    if np.size(x) < 200 or not is_on_host(x) or not np.all(x > 0):
        return special.polygamma(1, x)
    return _trigamma_by_series(np.array(x, float))


def _trigamma_by_series(z: Array) -> Array:
    """Overwrites `z`. Ten steps of the recurrence reach where the asymptotic series has full precision."""
    total = np.zeros_like(z)
    for _ in range(10):
        total += 1 / (z * z)
        z += 1
    square, series = 1 / (z * z), 0.0
    for bernoulli in (7 / 6, -691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6):
        series = (series + bernoulli) * square
    return total + square / 2 + (1 + series) / z


@tangent(trigamma)
def trigamma_tangent(d: Array, out: Array, x: Array) -> Array:
    return chain(d, special.polygamma(2, x))


def _rgamma_slope(x: Array) -> Array:
    # The reflection formula is finite at the poles of gamma.
    direct = -special.rgamma(x) * special.digamma(x)
    turn = math.pi * x
    reflected = special.gamma(1 - x) * (np.cos(turn) - np.sin(turn) * special.digamma(1 - x) / math.pi)
    return np.where(np.real(x) > 0.5, direct, reflected)


def _binom_slope(n: Array, k: Array, out: Array) -> Array:
    """The slope of `gamma(n + 1) * rgamma(k + 1) * rgamma(n - k + 1)` through its middle factor."""
    is_pole = (k < 0) & (out == 0)
    at_pole = special.gamma(n + 1) * special.rgamma(n - k + 1) * _rgamma_slope(np.where(is_pole, k + 1, 0))
    return np.where(is_pole, at_pole, -out * special.digamma(k + 1))


def _beta_slope(own: Array, other: Array, out: Array) -> Array:
    slope = out * (special.digamma(own) - special.digamma(own + other))
    is_pole = (own + other <= 0) & (out == 0)
    if is_on_host(out) and not np.any(is_pole):
        return slope
    at_pole = special.gamma(own) * special.gamma(other) * _rgamma_slope(np.where(is_pole, own + other, 0))
    return np.where(is_pole, at_pole, slope)[()]


elementwise(special.erfcx, _erfcx_slope)
elementwise(special.dawsn, _dawsn_slope)
elementwise(special.gamma, lambda x, out: out * special.digamma(x))
elementwise((special.gammaln, special.loggamma), lambda x: special.digamma(x))
elementwise(special.rgamma, _rgamma_slope)
elementwise(special.digamma, lambda x: trigamma(x))
elementwise(
    special.betaln,
    lambda x, y: special.digamma(x) - special.digamma(x + y),
    lambda x, y: special.digamma(y) - special.digamma(x + y),
)
elementwise(special.beta, lambda x, y, out: _beta_slope(x, y, out), lambda x, y, out: _beta_slope(y, x, out))
elementwise(
    special.binom,
    lambda x, y, out: out * special.digamma(x + 1) + _binom_slope(x, x - y, out),
    lambda x, y, out: _binom_slope(x, y, out) - _binom_slope(x, x - y, out),
)


@tangent(special.polygamma, "x")
def polygamma_tangent(d: Array, out: Array, n: Array, x: Array) -> Array:
    return chain(d, special.polygamma(np.add(n, 1), x))


@tangent(special.multigammaln)
def multigammaln_tangent(a_d: Array, out: Array, a: Array, d: int) -> Array:
    return chain(a_d, np.sum(special.digamma(np.expand_dims(a, -1) - np.arange(d) / 2), axis=-1))


@tangent(special.zeta, "q")
def zeta_tangent(d: Array, out: Array, x: Array, q: Array) -> Array:
    return chain(d, -x * special.zeta(x + 1, q))


@tangent(special.hyp1f1, "x")
def hyp1f1_tangent(d: Array, out: Array, a: Array, b: Array, x: Array) -> Array:
    return chain(d, chain(chain_over(a, b), special.hyp1f1(a + 1, b + 1, x)))


@tangent(special.hyp2f1, "z")
def hyp2f1_tangent(d: Array, out: Array, a: Array, b: Array, c: Array, z: Array) -> Array:
    return chain(d, chain(chain_over(a * b, c), special.hyp2f1(a + 1, b + 1, c + 1, z)))


@tangent(special.wright_bessel, "x")
def wright_bessel_tangent(d: Array, out: Array, a: Array, b: Array, x: Array) -> Array:
    return chain(d, special.wright_bessel(a, a + b, x))


def log_wright_bessel_tangent(d: Array, out: Array, a: Array, b: Array, x: Array) -> Array:
    return chain(d, np.exp(special.log_wright_bessel(a, a + b, x) - out))


if hasattr(special, "log_wright_bessel"):
    tangent(special.log_wright_bessel, "x")(log_wright_bessel_tangent)


@tangent(special.lambertw)
def lambertw_tangent(d: Array, out: Array, z: Array, k: Array = 0, tol: float = 1e-8) -> Array:
    return chain(d, np.exp(-out) / (1 + out))


elementwise(special.exp1, lambda x: -np.exp(-x) / x)
elementwise(special.expi, lambda x: np.exp(x) / x)


def _elliptic_series(a: float, m: Array) -> Array:
    """`pi / 8 * hyp2f1(a, 1.5, 2, m)` beside 0, where the closed forms of the slopes cancel."""
    series = 1.0
    for k in range(7, -1, -1):
        series = 1 + (a + k) * (1.5 + k) / ((2 + k) * (1 + k)) * m * series
    return math.pi / 8 * series


def _ellipk_slope(x: Array, out: Array) -> Array:
    closed = (special.ellipe(x) - chain(1 - x, out)) / (2 * x * (1 - x))
    return np.where(np.abs(x) < 0.01, _elliptic_series(1.5, x), closed)


def _ellipe_slope(x: Array, out: Array) -> Array:
    return np.where(np.abs(x) < 0.01, -_elliptic_series(0.5, x), (out - special.ellipk(x)) / (2 * x))


elementwise(special.ellipk, _ellipk_slope)
elementwise(special.ellipe, _ellipe_slope)


def _first_order_over(x: Array, value: Array, sign: int, scale: Array = 1) -> Array:
    """`j1(x) / x` (sign -1) or `i1(x) / x` (sign 1), which are smooth at 0, times `scale`."""
    step = sign * x * x
    series = (1 + step / 8 * (1 + step / 24 * (1 + step / 48))) * (scale / 2)
    return np.where(np.abs(x) < 0.05, series, value / x)


def _i1e_slope(x: Array, out: Array) -> Array:
    return special.i0e(x) - _first_order_over(x, out, 1, np.exp(-np.abs(x))) - np.sign(x) * out


def _in_last_of_two(function: Array, slope: Array) -> None:
    """`slope(parameter, x, out)` is the derivative in `x`."""

    @tangent(function, "x")
    def rule(d: Array, out: Array, parameter: Array, x: Array) -> Array:
        return chain(d, slope(np.asarray(parameter), x, out))


# The recurrences that average two neighbouring orders do not divide by x.
elementwise(special.j0, lambda x: -special.j1(x))
elementwise(special.j1, lambda x, out: special.j0(x) - _first_order_over(x, out, -1))
elementwise(special.y0, lambda x: -special.y1(x))
elementwise(special.y1, lambda x, out: special.y0(x) - out / x)
elementwise(special.i0, lambda x: special.i1(x))
elementwise(special.i1, lambda x, out: special.i0(x) - _first_order_over(x, out, 1))
elementwise(special.i0e, lambda x, out: special.i1e(x) - np.sign(x) * out)
elementwise(special.i1e, _i1e_slope)
elementwise(special.k0, lambda x: -special.k1(x))
elementwise(special.k1, lambda x, out: -special.k0(x) - out / x)
_in_last_of_two(special.jv, lambda v, x, out: (special.jv(v - 1.0, x) - special.jv(v + 1.0, x)) / 2)
_in_last_of_two(special.yv, lambda v, x, out: (special.yv(v - 1.0, x) - special.yv(v + 1.0, x)) / 2)
_in_last_of_two(special.iv, lambda v, x, out: (special.iv(v - 1.0, x) + special.iv(v + 1.0, x)) / 2)
_in_last_of_two(special.kv, lambda v, x, out: -(special.kv(v - 1.0, x) + special.kv(v + 1.0, x)) / 2)
_in_last_of_two(special.kve, lambda v, x, out: out - (special.kve(v - 1.0, x) + special.kve(v + 1.0, x)) / 2)
_in_last_of_two(special.yn, lambda n, x, out: np.trunc(n) * out / x - special.yv(np.trunc(n) + 1.0, x))


@tangent(special.ive, "z")
def ive_tangent(d: Array, out: Array, v: Array, z: Array) -> Array:
    # The scale factor, exp(-abs(z.real)), is not analytic.
    unscaled = (special.ive(np.subtract(v, 1.0), z) + special.ive(np.add(v, 1.0), z)) / 2
    return chain(d, unscaled) - chain(np.real(d), np.sign(np.real(z)) * out)


@tangent(special.logsumexp)
def logsumexp_tangent(
    d: Array, out: Array, a: Array, axis: Array = None, b: Array = None, keepdims: bool = False
) -> Array:
    terms = relative_exponentials(out, a, axis, keepdims)
    terms = terms if b is None else chain(b, terms)
    return np.sum(chain(d, terms), axis=axis, keepdims=keepdims) / np.sum(terms, axis=axis, keepdims=keepdims)


@tangent(special.logsumexp, "b")
def logsumexp_weights_tangent(
    d: Array, out: Array, a: Array, axis: Array = None, b: Array = None, keepdims: bool = False
) -> Array:
    return np.sum(chain(d, relative_exponentials(out, a, axis, keepdims)), axis=axis, keepdims=keepdims)


@composite(special.logsumexp)
def logsumexp(
    a: Array, axis: Array = None, b: Array = None, keepdims: bool = False, return_sign: bool = False
) -> Array:
    if not return_sign:
        return special.logsumexp(a, axis, b, keepdims)
    sign = sign_of_sum(a, axis, b)
    weights = sign if b is None else sign * np.asarray(b)
    return special.logsumexp(a, axis, weights, keepdims), sign if keepdims else np.sum(sign, axis=axis)


def sign_of_sum(a: Array, axis: Array, b: Array) -> Array:
    sign = special.logsumexp(a, axis, b, keepdims=True, return_sign=True)[1]
    if np.iscomplexobj(sign):
        raise NotImplementedError("there is no rule for `return_sign` with complex numbers")
    return sign


constant(sign_of_sum)


@tangent(special.softmax)
def softmax_tangent(d: Array, out: Array, x: Array, axis: Array = None) -> Array:
    weighted = chain(d, out)
    return weighted - chain(np.sum(weighted, axis=axis, keepdims=True), out)


@tangent(special.log_softmax)
def log_softmax_tangent(d: Array, out: Array, x: Array, axis: Array = None) -> Array:
    return d - np.sum(chain(d, np.exp(out)), axis=axis, keepdims=True)


accept_out(special.zeta, 2, deliver=written_to)
for _function in vars(special).values():
    if isinstance(_function, np.ufunc) and _function in PRIMITIVES:
        accept_keywords(_function, _function.nin)
