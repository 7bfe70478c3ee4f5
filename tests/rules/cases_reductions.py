import numpy as np

from adgen.runtime.helpers import copy_like, last_writes, unbroadcast_stored
from rules.samples import EMPTY, M32, MASK, STRIDED, V3, V6, WITH_NAN, ZM, ZV, M, N, T, V, W
from rules.table import case

WITH_ZEROS = np.array([[0.5, 0, 2, 3], [0, 2, 0, 1.5], [1, 2, 3, 4]])
ALONG = [(T, None, False), (T, 1, False), (T, (0, -1), True), (M32, -1, True), (STRIDED, 0, False)]


def totals(x, axis, keep):
    return np.sum(x, axis, keepdims=keep), np.mean(x, axis, keepdims=keep), np.prod(x, axis, keepdims=keep)


def extremes(x, axis, keep):
    return np.max(x, axis, keepdims=keep), np.amin(x, axis, keepdims=keep), np.ptp(x, axis, keepdims=keep)


def moments(x, axis, keep):
    return np.var(x, axis, keepdims=keep), np.std(x, axis, ddof=1, keepdims=keep), np.average(x, axis)


def order_statistics(x, axis, keep):
    return np.median(x, axis, keepdims=keep), np.quantile(x, [0.1, 0.7], axis, keepdims=keep)


def running(x, axis):
    return np.cumsum(x, axis), np.cumprod(x, axis)


def sorted_in_place(x):
    y, z = x * x, x.copy()
    y.sort(axis=0)
    z.partition(2)
    return y, z


def of_a_long_list(x):
    items = sorted(x[i % 4] + i for i in range(70))
    joined = np.concatenate([x[:1] * item for item in items])
    return np.max(items), np.nanmedian(items), np.cumsum(items), np.min(items, 0, None, True), joined


def into_positional_out(x):
    a, b, c = np.ones(4), np.ones((3, 1)), np.ones((3, 4))
    np.max(x, 0, a)
    x.min(1, b, True, 0.5, MASK)
    np.cumsum(x, 1, None, c)
    return a, b, c, np.nanmax(x, 0, None, True), x.cumprod(0, float, np.empty((3, 4)))


CASES = [
    *[case(f, *values) for f in (totals, extremes, moments, order_statistics) for values in ALONG],
    *[case(f, ZM, 1, False) for f in (totals, moments)],
    case(totals, WITH_ZEROS, 1, False),
    case(totals, 0.5, None, False),
    case(lambda x: (x.sum(0), x.prod(0), x.prod(), x.mean(1), x.cumsum(0), x.cumprod(1), x.max(1)), EMPTY),
    case(lambda x: (x.sum(), x.mean(0), x.prod(-1), x.max(), x.min(axis=1), x.var(0), x.std()), M),
    case(lambda x: (x.sum(dtype=float), x.mean(dtype=float), x.prod(dtype=float), x.var(dtype=float)), M32),
    case(
        lambda x, y: (np.sum([x, y], axis=0), np.max([x, y], 0), np.prod([x[0], y[1]]), np.std([x, y])), V, W
    ),
    case(lambda x, c: (np.sum(x, where=MASK, initial=c), np.prod(x, 1, where=MASK, initial=c)), M, 2.0),
    case(lambda x: (np.mean(x, 1, where=MASK), np.var(x, 0, where=MASK), np.std(x, where=MASK, ddof=1)), M32),
    case(lambda x: (np.max(x, 1, where=MASK, initial=0.7), np.min(x[:0], 0, initial=1.0)), M),
    case(
        lambda x: (np.sum(x, 0, out=np.empty(4)), np.max(x, 1, out=np.empty(3)), x.var(0, out=np.empty(4))), M
    ),
    case(into_positional_out, M),
    case(of_a_long_list, V),
    case(lambda x: (np.median(x, 0, np.empty(4)), np.nanpercentile(x, 30, 1, np.empty(3))), M),
    case(lambda x: np.quantile(x, 0.3, 1, np.empty((3, 1)), False, "linear", True), M),
    case(lambda x: (np.take(x, [5], 1, np.empty((3, 1)), "wrap"), np.stack(x, 0, np.empty((3, 4)))), M),
    case(lambda x, c: np.var(x, mean=c, correction=1), V, 0.5),
    case(lambda x: np.max(x), np.array([1.0, 2, 2]), exact=lambda x: [np.array([0, 0.5, 0.5])]),
    case(lambda x: np.std(x) ** 2, np.ones(4)),
    *[
        case(running, *values)
        for values in [(V, None), (T, None), (T, 1), (M32, -1), (ZM, 0), (WITH_ZEROS, 1)]
    ],
    case(lambda x: np.cumprod(x * np.array([1e-200, 1e-100, 1e200, 1e100])), V),
    case(lambda x: np.cumsum(x, 1, out=np.empty((3, 4))), M),
    case(lambda x: (np.nansum(x), np.nanprod(x, 1), np.nancumsum(x, axis=0), np.nancumprod(x)), WITH_NAN),
    case(lambda x: (np.nanmax(x, 0), np.nanmin(x), np.nanmean(x, 1), np.nanmean(x, keepdims=True)), WITH_NAN),
    case(lambda x: (np.nanvar(x), np.nanvar(x, 1, ddof=1), np.nanstd(x, axis=0)), WITH_NAN),
    case(lambda x, w: (np.average(x, weights=w), np.average(x, 0, w, True)), M, N),
    case(lambda x, w: (np.average(x, 1, w), np.average(x, axis=-2, weights=w, keepdims=True)), T, V3),
    case(lambda x, w: np.average(x, (2, 1), w.T), T, M),
    case(lambda x: (np.cov(x), np.cov(x, rowvar=False, bias=True), np.cov(x[0]), np.cov(x[:1], ddof=0)), M),
    case(lambda x, y: (np.cov(x, y), np.corrcoef(x, y), np.corrcoef(x, y, rowvar=False)), V, W),
    case(lambda x, w: (np.cov(x, aweights=w, fweights=[1, 2, 1, 3]), np.cov(x, aweights=w)), M, V),
    *[case(lambda x: (np.cov(x), np.corrcoef(x)), x) for x in (ZM, M32)],
    case(lambda w: (np.bincount([0, 2, 2, 1], w), np.bincount([1, 1, 0, 0], weights=w, minlength=5)), V),
    case(lambda x: (np.sort(x), np.sort(x, 0), np.sort(x, axis=None), np.sort(x[0], kind="stable")), STRIDED),
    case(lambda x: (np.sort(x), np.partition(x, 1)), ZV),
    case(lambda x: (np.partition(x, 2), np.partition(x, (0, 1), axis=1), np.partition(x, 9, None)), T),
    case(
        lambda x: np.sort(x)[:50],
        np.tile([2.0, 1.0], 80),
        exact=lambda x: [(x == 1) & (np.arange(160) < 100)],
    ),
    case(sorted_in_place, M),
    case(lambda x: (np.nanmedian(x), np.nanquantile(x, 0.3, 0), np.nanpercentile(x, [5, 70], 1)), WITH_NAN),
    case(lambda x: (np.median(x), np.median(x[1:]), np.percentile(x, 30), np.percentile(x, [0, 100])), V6),
    case(lambda x, q: (np.quantile(x, q, axis=1), np.percentile(x, 100 * q[0])), M, V3),
    case(lambda x: (np.quantile(x, 0.3, method="nearest"), np.quantile(x, 0.3, method="hazen")), V6),
    case(lambda x, w: np.average(x, (1, 0), w), M, N.T),
    case(lambda x, w: np.average(x, (1, 0), w), M[:, :1], V3[None]),
    case(lambda x, lost: np.var(x, ddof=lost), V, 0.0),
    case(lambda x: np.hypot.reduce(-x[:1]), V),
    # Helpers in derivative code, which higher orders differentiate
    case(lambda x: (last_writes(x, np.array([2, 0, 2])), last_writes(x, 1), last_writes(x, np.s_[:, 1:])), M),
    case(lambda x, y: [unbroadcast_stored(x, like) for like in (y[0], y[:, :1], y[None], 0.5)], M, N),
    case(lambda x, y: (copy_like(x, y), copy_like(x[0, 0], y[0, 0])), M, N),
]
