"""`scipy.spatial.distance`. Distances have slope 0 where they are 0, as norms do."""

import numpy as np
import scipy.spatial.distance as distance

from adgen.rules.outputs import reduced_into
from adgen.rules.registry import Array, composite, linear, tangent


def _weighted_sum(terms: Array, w: Array) -> Array:
    return np.sum(terms if w is None else terms * np.asarray(w), axis=-1)


@composite(distance.sqeuclidean)
def sqeuclidean(u: Array, v: Array, w: Array = None) -> Array:
    return _weighted_sum(np.subtract(u, v) ** 2, w)


@composite(distance.cityblock)
def cityblock(u: Array, v: Array, w: Array = None) -> Array:
    return _weighted_sum(np.abs(np.subtract(u, v)), w)


@composite(distance.chebyshev)
def chebyshev(u: Array, v: Array, w: Array = None) -> Array:
    sizes = np.abs(np.subtract(u, v))
    return np.max(sizes if w is None else np.where(np.asarray(w) > 0, sizes, 0), axis=-1)


@composite(distance.minkowski)
def minkowski(u: Array, v: Array, p: Array = 2, w: Array = None) -> Array:
    if w is None:
        return np.linalg.vector_norm(np.subtract(u, v), axis=-1, ord=p)
    if p == np.inf:
        return chebyshev(u, v, w)
    return _weighted_sum(np.abs(np.subtract(u, v)) ** p, w) ** (1 / p)


@composite(distance.euclidean)
def euclidean(u: Array, v: Array, w: Array = None) -> Array:
    return minkowski(u, v, 2, w)


@composite(distance.seuclidean)
def seuclidean(u: Array, v: Array, V: Array) -> Array:
    return np.linalg.norm(np.subtract(u, v) / np.sqrt(V), axis=-1)


@composite(distance.mahalanobis)
def mahalanobis(u: Array, v: Array, VI: Array) -> Array:
    difference = np.subtract(u, v)
    return np.sqrt(np.sum((difference @ np.atleast_2d(VI)) * difference, axis=-1))


def _inner(u: Array, v: Array, w: Array) -> Array:
    if w is None and np.ndim(u) == np.ndim(v) == 1:
        return np.dot(u, v)
    return _weighted_sum(np.multiply(u, v), w)


@composite(distance.cosine)
def cosine(u: Array, v: Array, w: Array = None) -> Array:
    return 1 - _inner(u, v, w) / np.sqrt(_inner(u, u, w) * _inner(v, v, w))


def _centred(u: Array, w: Array) -> Array:
    mean = np.mean(u, axis=-1) if w is None else _weighted_sum(u, w) / np.sum(w)
    return u - np.expand_dims(mean, -1)


@composite(distance.correlation)
def correlation(u: Array, v: Array, w: Array = None, centered: bool = True) -> Array:
    return cosine(_centred(np.asarray(u), w), _centred(np.asarray(v), w), w) if centered else cosine(u, v, w)


def _by_metric(u: Array, v: Array, metric: Array, options: dict[str, Array]) -> Array:
    """The definitions above all broadcast over leading axes."""
    metrics = {
        "euclidean": euclidean,
        "sqeuclidean": sqeuclidean,
        "cityblock": cityblock,
        "chebyshev": chebyshev,
        "minkowski": minkowski,
        "seuclidean": seuclidean,
        "mahalanobis": mahalanobis,
        "cosine": cosine,
        "correlation": correlation,
    }
    if not isinstance(metric, str) or metric not in metrics:
        raise NotImplementedError("this `metric`")
    chosen: Array = metrics[metric]
    return chosen(u, v, **options)


def squared_distances(a: Array, b: Array) -> Array:
    return distance.cdist(a, b, "sqeuclidean")


@tangent(squared_distances, "a")
def squared_distances_first_tangent(d: Array, out: Array, a: Array, b: Array) -> Array:
    # Far from the origin the two terms would cancel.
    centre = np.sum(a, axis=0) / max(len(a), 1)
    return np.sum(d * (2 * (a - centre)), axis=1, keepdims=True) - d @ (2 * (b - centre)).T


@tangent(squared_distances, "b")
def squared_distances_second_tangent(d: Array, out: Array, a: Array, b: Array) -> Array:
    return squared_distances_first_tangent(d, out, b, a).T


@composite(distance.cdist)
def cdist(XA: Array, XB: Array, metric: Array = "euclidean", *, out: Array = None, **kwargs: Array) -> Array:
    return _stored(out, _distances(XA, XB, metric, kwargs))


def _stored(out: Array, distances: Array) -> Array:
    if out is not None and np.result_type(out) != np.float64:
        raise ValueError("`out` must have the dtype float64")
    return reduced_into(out, distances)


def _distances(XA: Array, XB: Array, metric: Array, kwargs: Array) -> Array:
    a, b = np.asarray(XA, float), np.asarray(XB, float)
    if kwargs or metric not in ("euclidean", "sqeuclidean"):
        return _by_metric(a[:, None, :], b, metric, kwargs)
    squares = squared_distances(a, b)
    if metric == "sqeuclidean":
        return squares
    # Close pairs need their own differences: the root magnifies rounding errors, and has a kink at 0.
    is_close = squares <= 1e-8 * np.sum(squares) / max(squares.size, 1)
    first, second = np.nonzero(is_close)
    result = np.sqrt(squares + is_close)
    result[first, second] = np.linalg.norm(a[first] - b[second], axis=-1)
    return result


@composite(distance.pdist)
def pdist(X: Array, metric: Array = "euclidean", *, out: Array = None, **kwargs: Array) -> Array:
    return _stored(out, _distances(X, X, metric, kwargs)[np.arange(len(X))[:, None] < np.arange(len(X))])


@tangent(distance.squareform)
def squareform_tangent(d: Array, out: Array, X: Array, force: str = "no", checks: bool = True) -> Array:
    return other_form(d)


def other_form(entries: Array) -> Array:
    """`squareform` for a derivative, which need not be symmetric."""
    return distance.squareform(entries, checks=False)


@linear(other_form)
def other_form_transpose(g: Array, entries: Array) -> Array:
    return np.triu(other_form(g)) if np.ndim(entries) == 2 else other_form(g + g.T)
