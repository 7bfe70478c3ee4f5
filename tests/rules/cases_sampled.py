"""Finite differences, interpolation, polynomials, callbacks and random draws."""

import math

import numpy as np
from numpy.polynomial import chebyshev, legendre, polynomial, polyutils

from rules.samples import EMPTY, M32, STRIDED, V3, V6, V32, ZM, ZV, M, N, T, V, W
from rules.table import case

KNOTS = np.array([0.3, 0.41, 0.6, 0.83])


def global_draws(loc, scale):
    np.random.seed(0)
    first = np.random.normal(loc, scale), np.random.normal(scale=scale, size=(2, 4))
    return (
        first,
        np.random.uniform(-loc, scale),
        np.random.lognormal(loc, scale),
        np.random.exponential(scale, 3),
    )


def generator_draws(loc, scale):
    rng = np.random.default_rng(0)
    return (
        rng.normal(loc, scale),
        rng.uniform(-loc, scale, (2, 4)),
        rng.lognormal(loc),
        rng.exponential(scale),
    )


def other_draws(loc, scale):
    rng = np.random.default_rng(0)
    located = (
        rng.laplace(loc, scale),
        rng.logistic(loc, size=(2, 4)),
        np.random.RandomState(0).gumbel(loc, scale),
    )
    return located, rng.rayleigh(scale), rng.gamma(2.5, scale)


def correlated_draws(mean, root):
    np.random.seed(0)
    rng, cov = np.random.default_rng(0), root @ root.T + np.diag([1.0, 2.0])
    by_cholesky = rng.multivariate_normal(mean, cov, (3, 1), method="cholesky")
    return by_cholesky, rng.multivariate_normal(mean, cov), np.random.multivariate_normal(mean, cov, 3)


CASES = [
    case(other_draws, KNOTS, 0.7),
    case(correlated_draws, KNOTS[:2], KNOTS.reshape(2, 2)),
    *[
        case(lambda x: (np.diff(x), np.diff(x, 2), np.diff(x, axis=0), np.ediff1d(x)), x)
        for x in (M32, ZM, EMPTY)
    ],
    case(
        lambda x, c: (np.diff(x, prepend=c), np.diff(x, axis=-2, append=x[:, :1]), np.ediff1d(x, c, [1])),
        T,
        0.3,
    ),
    *[case(lambda f: (np.gradient(f), np.gradient(f, edge_order=2)), f) for f in (V32, STRIDED, ZM)],
    case(lambda f, h: (np.gradient(f, h), np.gradient(f, h, 2.0), np.gradient(f, h, axis=0)), M, 0.3),
    case(lambda f, h: np.gradient(f, h), np.array([3, 1, 7, 2], np.uint8), 0.3),
    case(lambda f, x: (np.gradient(f, x, axis=1), np.gradient(f, 0.5, x, edge_order=2)), M, KNOTS),
    case(lambda y, x: (np.trapezoid(y), np.trapezoid(y, x), np.trapezoid(y, dx=x[0], axis=0)), M, KNOTS),
    case(lambda y, x: (np.trapezoid(y, x, axis=0), np.trapezoid(y, x[:, 0], axis=0)), ZM, N),
    case(lambda x, c: np.diff(x, axis=0, prepend=c, append=1), EMPTY, 0.3),
    case(lambda x: (np.unwrap(9 * x), np.unwrap(x, axis=0, period=0.3)), M),
    case(lambda x, xp, fp: (np.interp(x, xp, fp), np.interp(x[0, 1], xp, fp)), M, KNOTS, V),
    case(
        lambda x, fp, c: (np.interp(x, KNOTS, fp, c, 2 * c), np.interp(x, [0, 1], [c, 3], right=0)),
        V6,
        ZV,
        0.3,
    ),
    case(lambda x, xp, fp: np.interp(5 * x, xp, fp, period=1.0), V6, V, W),
    case(lambda fp: (np.interp(KNOTS, KNOTS, fp, 0, 0), np.interp([0, np.inf], [1], fp[:1])), V),
    *[
        case(lambda p, x: (np.polyval(p, x), np.polyval([1, 2, 3], x)), *v)
        for v in [(V, M), (ZV, 0.3), (V32, V32)]
    ],
    *[
        case(lambda x, c: (polynomial.polyval(x, c), chebyshev.chebval(x, c), legendre.legval(x, c)), *values)
        for values in [(M, V6), (0.3, V[:1]), (V3, M), (ZV, [1.0, 2.0, 3.0])]
    ],
    case(lambda x: (np.vander(x), np.vander(x - x[0], 3, increasing=True)), V),
    case(lambda p, k: (np.polyder(p), np.polyder(p, 2), np.polyint(p), np.polyint(p, 2, k)), V, 0.3),
    case(lambda p, q: (np.polyadd(p, q), np.polysub(p, q)), V3, V6),
    case(lambda x, y: (np.polyfit(x, y, 2), polynomial.polyfit(x, y, 1)), V, W),
    case(lambda x, y, w: np.polyfit(x, y.T, 1, w=w), V, M, W),
    case(lambda x, c: np.apply_along_axis(lambda v: c * v[0] * v[1:], 0, x), M, 0.3),
    case(lambda x: (np.apply_along_axis(np.sum, 1, x), np.apply_along_axis(np.outer, -2, x, [1, 2])), T),
    case(lambda x: (np.apply_over_axes(np.sum, x, [0, -1]), np.apply_over_axes(np.prod, x, 1)), T),
    case(lambda x, c: np.vectorize(lambda t, k: c * t if t > 0.5 else math.sin(t * k))(x, k=x[0]), M, 0.3),
    case(lambda x: (np.vectorize(divmod)(x, 0.17), np.vectorize(math.exp, otypes=[float])(x)), V),
    case(lambda c, x: (polynomial.Polynomial(c)(x), polynomial.Polynomial(c, [0, 2]).deriv()(x)), V3, M),
    case(lambda x, y: polynomial.Polynomial.fit(x, y, 2)(0.5), V, W),
    *[case(f, loc, 0.3) for f in (global_draws, generator_draws) for loc in (V, 0.5)],
    case(lambda p: (np.polyint(p, 2, None), np.polymul(p, [0, 1, 2])), V),
    case(lambda p: (np.trim_zeros(p), polynomial.polymul(p, p), polyutils.trimseq(p), np.poly1d(p)(0.3)), V),
    *[case(lambda p: np.sort(np.roots(p)), np.array(p)) for p in ([1, -3.1, 2], [2, 1, -4, 0.0])],
]
