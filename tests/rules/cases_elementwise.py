import cmath
import math

import numpy as np

from rules.samples import COLUMN, EMPTY, M32, MASK, STRIDED, V32, WITH_NAN, ZM, ZV, M, V, W
from rules.table import case

INF = np.inf


def powers(x):
    return np.square(x), np.reciprocal(x), np.sqrt(x), np.negative(x), np.positive(x), -x, +x, x**3, 2.0**x


def exponentials(x):
    return np.exp(x), np.exp2(x), np.expm1(x), np.log(x), np.log2(x), np.log10(x), np.log1p(x)


def circular(x):
    return np.sin(x), np.cos(x), np.tan(x), np.arcsin(x), np.arccos(x), np.arctan(x), np.sinc(x)


def hyperbolic(x):
    return np.sinh(x), np.cosh(x), np.tanh(x), np.arcsinh(x), np.arccosh(x + 1), np.arctanh(x)


def parts(x):
    return (
        abs(x),
        np.abs(x),
        np.sign(x) * x,
        np.angle(x),
        np.angle(x, True),
        x.real,
        np.imag(x),
        np.conj(x),
        x.conjugate(),
    )


def arithmetic(x, y):
    return (
        x + y,
        x - y,
        x * y,
        x / y,
        x**y,
        np.add(x, y),
        np.subtract(x, y),
        np.multiply(x, y),
        np.power(x, y),
    )


def real_pairs(x, y):
    return np.hypot(x, y), np.arctan2(x, -y), np.logaddexp(x, y), np.logaddexp2(x, y), np.copysign(x, y - 0.5)


def extremes(x, y):
    return np.maximum(x, y), np.minimum(x, y), np.fmax(x, y), np.fmin(x, y), np.where(x > y, x, y * y)


def into_buffer(x, y):
    buffer = np.ones((3, 4))
    np.multiply(x, y, out=buffer)
    np.sin(buffer, buffer)
    np.add(buffer, y, out=(buffer,), where=x > 0.5)
    return buffer


def in_each_order(x, y):
    results = [np.multiply(x, y, order=order) for order in ("C", "F", "K", None)]
    return [np.ravel(result, "K") for result in (*results, np.exp(x.T, order="C"))]


def cast_unsafely(x, z):
    whole = np.multiply(x, 10, out=np.zeros(4, int), casting="unsafe")
    some = np.add(x, 3, out=np.ones(4, int), where=MASK[0], casting="unsafe")
    return whole * x, some * x, np.multiply(x, z, np.zeros(4), casting="unsafe")


def accumulated_at(x, y):
    total = x * 2
    np.add.at(total, [0, 2, 0, 1], y)
    np.subtract.at(total, np.array([3, 3]), y[0])
    return total**2


def extremes_at(x, y):
    high, low = x.copy(), x.T.copy()
    np.maximum.at(high, ([0, 2, 0, 1], 1), y)
    np.minimum.at(low, [3, 3], y[:3])
    return high, low


def scaled_at(x, y):
    scaled = x.copy()
    np.multiply.at(scaled, ([0, 2, 0, 1], 1), y)
    np.divide.at(scaled, [1, 1], y)
    return scaled


CASES = [
    *[
        case(f, x)
        for f in (powers, exponentials, circular, hyperbolic, parts)
        for x in (STRIDED, V32, ZV, 0.3)
    ],
    *[case(f, COLUMN, V) for f in (arithmetic, real_pairs, extremes)],
    *[case(f, V32, 0.55) for f in (arithmetic, real_pairs, extremes)],
    *[case(f, EMPTY, V) for f in (arithmetic, real_pairs, extremes)],
    case(arithmetic, ZM, V),
    case(arithmetic, -V, ZV, wrt="y"),
    case(lambda x, p: x**p, np.array([3, 100, 201], np.uint8), 0.7),
    case(lambda x: (x**2, x**0, x**1, x ** np.arange(3)), np.zeros(3)),
    case(lambda p: 0.0**p, 1.5),
    case(lambda x, y: (x % y, np.mod(-x, y), np.fmod(-x, y), np.float_power(x, y)), 7 * V, 0.77),
    case(lambda x, y: (np.divmod(x, y), np.modf(x), np.ldexp(x, 3), np.nextafter(x, 9)), 7 * V, 0.77),
    case(lambda x: (np.radians(x), np.deg2rad(x), np.degrees(x), np.rad2deg(x), np.cbrt(-x), np.fabs(-x)), V),
    case(lambda x, y: np.heaviside(x, y), np.array([-1.0, 0, 0, 2]), V, wrt="y"),
    case(lambda x: np.sinc(x), np.array([0, 1e-12, -1e-7, 0.07, 0.09, 1])),
    case(lambda x: np.tanh(x) * 1e26, 30.0, exact=lambda x: [4e26 * np.exp(-60.0)]),
    case(lambda x: np.tanh(x), np.array([-800.0, 800.0])),
    case(lambda x: np.arcsinh(x * 1e200), V),
    case(lambda x, y: np.arctan2(x * 1e200, y * 1e200), V, W),
    case(lambda x, y: np.logaddexp(x, y), np.array([-INF, 1, 900]), np.array([2, -INF, 1.0])),
    case(lambda x: np.logaddexp(np.logaddexp(x - INF, -INF), x), V),
    case(lambda x: np.logaddexp(x, 0.0), np.zeros(2)),
    case(lambda x, y: (np.fmax(x, y), np.fmin(y, x)), WITH_NAN, V),
    case(lambda x, y: np.maximum(x, y), V, V, exact=lambda x, y: [np.full(4, 0.5)] * 2),
    case(lambda x: np.where([True, False, True, False], x, 0), V),
    # math and cmath
    case(
        lambda x: (math.exp(x), math.exp2(x), math.expm1(x), math.sqrt(x), math.cbrt(x), math.fabs(-x)), 0.3
    ),
    case(lambda x: (math.log(x), math.log2(x), math.log10(x), math.log1p(x), math.log(x, x + 2)), 0.3),
    case(lambda x: (math.sin(x), math.cos(x), math.tan(x), math.asin(x), math.acos(x), math.atan(x)), 0.3),
    case(lambda x: (math.sinh(x), math.cosh(x), math.tanh(x), math.asinh(x), math.acosh(x + 1)), 0.3),
    case(lambda x: (math.atanh(x), math.erf(x), math.erfc(x), math.radians(x), math.degrees(x)), 0.3),
    *[case(lambda x: (math.gamma(x), math.lgamma(x)), x) for x in (0.3, 20.5, -2.3)],
    case(
        lambda x, y: (math.atan2(x, y), math.pow(x, y), math.copysign(x, -y), max(x, y), min(x, y)), 0.3, 2.0
    ),
    case(lambda x, y: (math.fmod(x, y), math.remainder(x, y), math.modf(x), math.ldexp(x, 2)), 5.3, 2.0),
    case(lambda x, y: (math.hypot(x, y), math.hypot(x, y, 2), math.dist((x, 1), [2, y])), 0.3, 2.0),
    case(lambda x: (math.fsum(x), math.fsum([x[0], 2]), math.prod(x), math.prod([x[1], 2], start=3)), V),
    case(lambda x, y: (complex(x, y), complex(x), complex(imag=y), cmath.rect(x, y), float(x)), 0.3, 2.0),
    case(
        lambda z: (cmath.exp(z), cmath.log(z), cmath.sqrt(z), cmath.polar(z), cmath.phase(z), complex(z)),
        1 + 2j,
    ),
    case(lambda x: cmath.sqrt(x), -2.0),
    # Keywords and methods of ufuncs
    case(into_buffer, M, V),
    case(in_each_order, M, V),
    case(lambda x, c: (np.add(x, c, order="F"), np.sin(c, order="C"), np.conj(x, order="F")), ZM, 0.3),
    case(lambda x: (np.sin(x.T, order="A").ravel("K"), np.add(x.T, x.T.copy(), order="A").ravel("K")), M),
    case(lambda x: np.sin(x, order="Z"), V, raises=ValueError),
    case(lambda x, y: (np.add(x, 1.5, casting="no"), np.multiply(x, y, casting="safe")), V32, V),
    case(cast_unsafely, np.array([0.25, 0.47, 0.63, 0.86]), ZV),
    case(lambda x: np.add(x, np.arange(4), casting="no"), V, raises=TypeError),
    case(lambda x: np.sin(x, out=np.empty(4, "f"), casting="safe"), V, raises=TypeError),
    case(lambda x: (np.power.reduce(x), np.power.reduce(x[:, :2], 1), np.power.accumulate(x, 1)), M),
    case(accumulated_at, V, W),
    case(extremes_at, M, W),
    case(lambda x: (np.hypot.reduce(x), np.subtract.reduce(x[0]), np.logaddexp.accumulate(x, 1)), M),
    case(lambda x, y: np.divide(x, y * MASK, out=np.zeros_like(y), where=MASK), V, M),
    case(lambda x: np.power(x, 2.0, out=np.ones_like(x), where=x > 0.5), M32),
    case(lambda x, y: np.multiply(x, y, dtype=np.float32), V, 0.3),
    case(lambda x, y: (np.add.outer(x, y), np.subtract.outer(y, x), np.multiply.outer(x, [1, 2])), V, M),
    case(lambda x, y: (np.maximum.outer(x, y), np.power.outer(y, x)), V, 0.55),
    case(lambda x: (np.hypot.reduce(x, None), np.subtract.reduce(x, -1, keepdims=True)), M),
    case(lambda x: (np.maximum.reduceat(x, [0, 3, 1], 1), np.multiply.reduceat(x, [0, 2])), M),
    case(scaled_at, M, M[0] + 1),
    case(lambda x: (np.add.reduce(x), np.multiply.reduce(x, 1), np.maximum.reduce(x, axis=None)), M),
    case(lambda x: (np.minimum.reduce([x, 1 - x]), np.fmax.reduce(x, keepdims=True), np.fmin.reduce(x)), M),
    case(lambda x: (np.logaddexp.reduce(x), np.logaddexp.reduce(x, axis=1, keepdims=True)), M),
    case(lambda x: (np.add.accumulate(x), np.multiply.accumulate(x, axis=1)), M),
    case(lambda x: (np.maximum.accumulate(x), np.minimum.accumulate(x, axis=-1)), M),
    case(lambda x: (np.add.reduceat(x, [0, 2]), np.add.reduceat(x, [1, 3, 0, 0], axis=1)), M),
    # Selection
    case(lambda x, low: (np.clip(x, low, 0.8), x.clip(low), x.clip(max=low), np.clip(x, None, low)), M, 0.43),
    case(lambda x: np.clip(x, x.min() + 0.05, x.max() - 0.05, out=np.empty_like(x), casting="no"), V),
    case(lambda x: (np.clip(x, a_min=0.3, a_max=0.6), np.clip(x, 0.3, 0.6, out=np.empty(4))), V),
    case(lambda x, y: (np.select([x < 0.4, x < 0.7], [x, y], y * y), np.select([x < 0.5], [x])), M, V),
    case(lambda x: np.select([x < 0.4, x < 0.7], [x * x, 2.0]), V32),
    case(lambda x, y: np.choose([2, 0, 1, 0], [x, y, x * y]), M, V),
    case(lambda x, i: i.choose(x, mode="clip"), M, np.array([5, 0, 1, -1])),
    case(lambda x, c: np.piecewise(x, [x < 0.4, x > 0.7], [lambda t: c * t, c, np.sin]), M, 2.0),
    case(lambda x: np.piecewise(x, x < 0.5, [np.exp]), V),
    case(lambda x: (np.nan_to_num(x), np.nan_to_num(x, nan=2.0)), WITH_NAN),
    case(lambda z: np.nan_to_num(z + np.array([0, np.nan, 0, 0])), ZV),
    case(lambda z: (np.real_if_close(z), np.real_if_close(np.real(z) + 0j), np.real_if_close(z.imag)), ZV),
]
