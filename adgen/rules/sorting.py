"""Sorting and order statistics. Equal elements keep their order."""

import numpy as np

from adgen.ir.nodes import Callee
from adgen.rules.axes import as_rows, shaped_like
from adgen.rules.outputs import accept_out
from adgen.rules.registry import Array, composite, constant, tangent
from adgen.runtime.helpers import chain, is_on_host


def _sorting_kind(ordered: Array, axis: Array) -> Array:
    """A stable sort is several times slower, and only ties and NaNs need one."""
    rows = as_rows(ordered, axis)
    return None if is_on_host(rows) and np.all(rows[..., 1:] > rows[..., :-1]) else "stable"


def sorting_order(a: Array, ordered: Array, axis: Array) -> Array:
    return np.argsort(a, axis, kind=_sorting_kind(ordered, axis))


def partition_order(a: Array, partitioned: Array, axis: Array) -> Array:
    """`np.argpartition` may arrange the two sides differently, so elements are matched by rank."""
    kind = _sorting_kind(np.sort(a, axis), axis)
    by_rank = np.argsort(a, axis, kind=kind)
    order = np.empty_like(by_rank)
    np.put_along_axis(order, np.argsort(partitioned, axis, kind=kind), by_rank, 0 if axis is None else axis)
    return order


constant(sorting_order, partition_order)


@tangent(np.sort)
def sort_tangent(
    d: Array, out: Array, a: Array, axis: Array = -1, kind: Array = None, *, stable: Array = None
) -> Array:
    return _taken(d, sorting_order(a, out, axis), axis)


def _taken(a: Array, order: Array, axis: Array) -> Array:
    return np.ravel(a)[order] if axis is None else np.take_along_axis(a, order, axis)


@tangent(np.partition)
def partition_tangent(
    d: Array, out: Array, a: Array, kth: Array, axis: Array = -1, kind: str = "introselect"
) -> Array:
    return _taken(d, partition_order(a, out, axis), axis)


def _neighbours(values: Array, a: Array, rank: Array, axis: Array) -> tuple[Array, Array]:
    """The `values` that go with the elements of `a` on each side of some fractional ranks."""
    below, above = np.floor(rank).astype(np.intp), np.ceil(rank).astype(np.intp)
    order = np.argpartition(as_rows(a, axis), np.concatenate([below, above]), -1)
    rows = as_rows(values, axis)
    return np.take_along_axis(rows, order[..., below], -1), np.take_along_axis(rows, order[..., above], -1)


def _quantile_of(d: Array, out: Array, a: Array, q: Array, axis: Array, method: Array) -> Array:
    # The quantile of the ranks tells which elements any method blends, and how.
    rank = np.quantile(np.arange(float(as_rows(a, axis).shape[-1])), np.ravel(q), method=method)
    return _blended(*_neighbours(d, a, rank, axis), rank, out)


def _blended(below: Array, above: Array, rank: Array, out: Array) -> Array:
    fraction = rank - np.floor(rank)
    return shaped_like(np.moveaxis(chain(below, 1 - fraction) + chain(above, fraction), -1, 0), out)


def _quantile_slope(d: Array, out: Array, a: Array, q: Array, axis: Array, method: Array) -> Array:
    if method != "linear":
        raise NotImplementedError(f"a derivative in `q` with method={method!r}")
    gaps = as_rows(a, axis).shape[-1] - 1
    middle = np.minimum(np.floor(np.ravel(q) * gaps), gaps - 1) + 0.5
    below, above = _neighbours(a, a, np.maximum(middle, 0), axis)
    return shaped_like(np.moveaxis(chain(np.ravel(d), gaps * (above - below)), -1, 0), out)


@tangent(np.median)
def median_tangent(d: Array, out: Array, a: Array, axis: Array = None, *, keepdims: bool = False) -> Array:
    return _quantile_of(d, out, a, 0.5, axis, "linear")


@tangent(np.quantile)
def quantile_tangent(
    d: Array,
    out: Array,
    a: Array,
    q: Array,
    axis: Array = None,
    *,
    method: Array = "linear",
    keepdims: bool = False,
) -> Array:
    return _quantile_of(d, out, a, q, axis, method)


@tangent(np.quantile, "q")
def quantile_level_tangent(
    d: Array,
    out: Array,
    a: Array,
    q: Array,
    axis: Array = None,
    *,
    method: Array = "linear",
    keepdims: bool = False,
) -> Array:
    return _quantile_slope(d, out, a, q, axis, method)


def _as_fraction(q: Array) -> Array:
    return (np.asarray(q) if isinstance(q, list | tuple) else q) / 100


@composite(np.percentile)
def percentile(a: Array, q: Array, axis: Array = None, *args: Array, **keywords: Array) -> Array:
    return np.quantile(a, _as_fraction(q), axis, *args, **keywords)


def _nan_quantile_of(d: Array, out: Array, a: Array, q: Array, axis: Array) -> Array:
    rows = as_rows(a, axis)
    ordered = _taken(as_rows(d, axis), np.argsort(rows, -1), -1)  # NaN sorts last
    rank = np.maximum(np.sum(~np.isnan(rows), -1, keepdims=True) - 1, 0) * np.ravel(q)
    below, above = [_taken(ordered, side.astype(np.intp), -1) for side in (np.floor(rank), np.ceil(rank))]
    return _blended(below, above, rank, out)


@tangent(np.nanmedian)
def nanmedian_tangent(d: Array, out: Array, a: Array, axis: Array = None, *, keepdims: bool = False) -> Array:
    return _nan_quantile_of(d, out, a, 0.5, axis)


@tangent(np.nanquantile)
def nanquantile_tangent(
    d: Array, out: Array, a: Array, q: Array, axis: Array = None, *, keepdims: bool = False
) -> Array:
    return _nan_quantile_of(d, out, a, q, axis)


@composite(np.nanpercentile)
def nanpercentile(a: Array, q: Array, axis: Array = None, *args: Array, **keywords: Array) -> Array:
    return np.nanquantile(a, _as_fraction(q), axis, *args, **keywords)


_function: Callee
for _function in (np.median, np.nanmedian):
    accept_out(_function, 2, "overwrite_input", "keepdims")
for _function in (np.quantile, np.nanquantile):
    accept_out(_function, 3, "overwrite_input", "method", "keepdims")
