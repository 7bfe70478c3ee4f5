"""`scipy.spatial.distance`, `scipy.interpolate`, and `scipy.integrate` on fixed samples."""

import numpy as np
from scipy.integrate import cumulative_trapezoid, simpson, trapezoid
from scipy.interpolate import BSpline, CubicSpline, PchipInterpolator, PPoly, UnivariateSpline, interp1d
from scipy.spatial import distance as ds

from rules.cases_linalg import complex_, definite, real
from rules.table import case

METRICS = ("euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine", "correlation")
WEIGHTS = np.array([0.5, 1.0, 2.0])
KNOTS = np.array([0.0, 0.7, 1.2, 2.5, 3.0])
INSIDE = np.array([0.3, 2.7, 1.9])
BEYOND = np.array([[-0.5, 1.0], [2.0, 3.4]])
HEIGHTS = np.sin(KNOTS)
MADE_EARLIER = [
    CubicSpline(KNOTS, HEIGHTS),
    CubicSpline(KNOTS, [[0, 1, 2, -1, 0], [1, 3, 2, 0, 1]], axis=1, bc_type="periodic"),
    PchipInterpolator(KNOTS, HEIGHTS, extrapolate=False),
    UnivariateSpline(KNOTS, HEIGHTS, k=2, s=0),
    interp1d(KNOTS, HEIGHTS, fill_value="extrapolate"),
    interp1d(KNOTS, HEIGHTS, "quadratic", bounds_error=False),
]


def b_splines(knots, c, t):
    spline = BSpline(np.pad(knots, 2, "edge"), c, 2, axis=1)
    return [spline(t, nu) for nu in range(4)], spline(t, extrapolate=False), spline(t, extrapolate="periodic")


def weighted_distances(u, v, w):
    functions = ds.euclidean, ds.sqeuclidean, ds.cityblock, ds.chebyshev, ds.cosine, ds.correlation
    return [f(u, v, w) for f in functions], ds.minkowski(u, v, 3, w), ds.seuclidean(u, v, w)


def with_end_conditions(x, y, t, v):
    return [CubicSpline(x, y, bc_type=ends)(t) for ends in ("natural", "clamped", ((1, v), (2, v)))]


def of_every_kind(x, y, t):
    kinds = "nearest-up", "previous", "next", "zero", "slinear", "quadratic"
    return [np.nan_to_num(interp1d(x, y, kind, copy=False, fill_value="extrapolate")(t)) for kind in kinds]


def periodic(x, y):
    return CubicSpline(x, np.concatenate([y, y[:1]]), bc_type="periodic")


CASES = [
    case(weighted_distances, real(3), real(3), WEIGHTS),
    case(lambda u, v, m: ds.mahalanobis(u, v, m), real(3), real(3), definite(real(3, 3))),
    case(lambda a, b: [ds.cdist(a, b, metric) for metric in METRICS], real(2, 3), real(4, 3)),
    case(lambda a: (ds.cdist(a, a), ds.cdist(a, a, "minkowski", p=3)), real(3, 2)),
    case(lambda a, w: (ds.pdist(a), ds.pdist(a, "sqeuclidean", w=w)), real(4, 3), WEIGHTS),
    case(lambda a: ds.squareform(ds.pdist(a)), real(4, 2)),
    case(lambda a: ds.squareform(a, checks=False), real(3, 3)),
    case(lambda y, x: (trapezoid(y, x), trapezoid(y, axis=0), simpson(y, x)), complex_(2, 5), KNOTS),
    case(lambda y, x: (simpson(y, x[:4], axis=0), simpson(y[:2], x[:2], axis=0)), real(4, 2), KNOTS),
    case(lambda y, h: (simpson(y, dx=h), cumulative_trapezoid(y, dx=h)), real(6), 0.3),
    case(lambda y, x: cumulative_trapezoid(y, x, axis=0, initial=0), real(4, 2), real(4, 2)),
    case(lambda x, y, t: CubicSpline(x, y)(t), KNOTS, real(5), BEYOND),
    case(lambda x, y, t: [CubicSpline(x, y)(t, nu) for nu in (1, 2, 3)], KNOTS, complex_(5, 2), BEYOND),
    case(lambda x, y, t: [CubicSpline(x[:n], y[:n])(t) for n in (2, 3)], KNOTS, real(5), 0.4),
    case(lambda y, t: CubicSpline(KNOTS, y, axis=1, extrapolate=False)(t), real(2, 5, 3), BEYOND),
    case(with_end_conditions, KNOTS, real(5), INSIDE, 0.6),
    case(lambda x, y, t: interp1d(x, y)(t), KNOTS[::-1], real(2, 5), INSIDE),
    case(lambda x, y, t: interp1d(x, y, axis=0, fill_value="extrapolate")(t), KNOTS, real(5, 3), BEYOND),
    case(lambda y, c: interp1d(KNOTS, y, bounds_error=False, fill_value=(c, 2.0))(BEYOND), real(5), 0.3),
    case(lambda x, y, t: [interp1d(x, y, kind)(t) for kind in ("cubic", "nearest")], KNOTS, real(5), INSIDE),
    case(of_every_kind, KNOTS, real(2, 5), BEYOND),
    case(lambda x, y, t: periodic(x, y)(t), KNOTS, real(4, 2), BEYOND),
    case(lambda x, y, t: CubicSpline(x, y).integrate(t[0], t[1]), KNOTS, real(5, 2), np.array([3.2, 0.9])),
    case(lambda y, c: interp1d(KNOTS, y, bounds_error=False, fill_value=c)(BEYOND), real(2, 5), real(2)),
    case(lambda c: c * interp1d(KNOTS, HEIGHTS, "quadratic")(INSIDE), 0.3),
    case(lambda t: [spline(t) for spline in MADE_EARLIER], BEYOND),
    case(lambda t: [spline(t, 1) for spline in MADE_EARLIER[:4]], 0.4),
    case(lambda c, x, t: (PPoly(c, x)(t), PPoly(c, x[::-1])(t, 1)), real(3, 4, 2), KNOTS, BEYOND),
    case(lambda x, y, t: PchipInterpolator(x, y)(t), KNOTS, real(5), INSIDE),
    case(lambda y, t: CubicSpline(KNOTS, y, axis=-1).derivative()(t), real(2, 5), BEYOND),
    case(lambda y, t: CubicSpline(KNOTS, y, extrapolate="periodic")(t), real(5), BEYOND),
    case(b_splines, KNOTS, real(3, 6), BEYOND + 0.05),
    case(lambda y: interp1d(KNOTS, y)(BEYOND), real(5), raises=ValueError),
]
