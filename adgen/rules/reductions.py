"""Sums, products and extremes, and their running forms."""

import numpy as np

from adgen.ir.nodes import Alias
from adgen.rules.axes import as_rows, axis_moved, shaped_like
from adgen.rules.outputs import accept_out, in_working_dtype, reduced_into
from adgen.rules.registry import Array, adjoint, composite, linear, tangent
from adgen.runtime.helpers import (
    cast,
    chain,
    chain_over,
    is_on_host,
    last_writes,
    spread,
    unbroadcast,
    unbroadcast_stored,
)


def with_axes_kept(reduced: Array, axis: Array, keepdims: bool) -> Array:
    """A reduction's result, shaped to broadcast against its operand."""
    return reduced if keepdims or axis is None else np.expand_dims(reduced, axis)


def relative_exponentials(out: Array, a: Array, axis: Array, keepdims: bool) -> Array:
    """`exp(a - out)`, where infinite entries tie with an infinite result."""
    level = with_axes_kept(out, axis, keepdims)
    return np.exp(np.where(np.isinf(a) & (a == level), 0, a - level))


@linear(np.sum)
def sum_transpose(
    g: Array, a: Array, axis: Array = None, dtype: Array = None, *, keepdims: bool = False
) -> Array:
    return spread(with_axes_kept(g, axis, keepdims), a)


def summed(a: Array, axis: Array, keepdims: bool) -> Array:
    """`np.sum`, without the arguments that generated code can do without."""
    if keepdims:
        return np.sum(a, axis=axis, keepdims=True)
    return np.sum(a) if axis is None else np.sum(a, axis=axis)


def masked(a: Array, where: Array, neutral: Array) -> Array:
    return np.asarray(a) if where is True else np.where(where, a, neutral)


@composite(np.sum)
def sum_with_keywords(
    a: Array,
    axis: Array = None,
    dtype: Array = None,
    out: Array = None,
    keepdims: bool = False,
    initial: Array = None,
    where: Array = True,
) -> Array:
    total = np.sum(masked(a, where, 0), axis, dtype=dtype, keepdims=keepdims)
    return reduced_into(out, total if initial is None else total + cast(initial, total))


def reduced_count(a: Array, axis: Array) -> Array:
    if axis is None:
        return np.size(a)
    if not isinstance(axis, tuple):
        return np.shape(a)[axis]
    count = 1
    for each in axis:
        count = count * np.shape(a)[each]
    return count


def selected_count(a: Array, axis: Array, keepdims: bool, where: Array) -> Array:
    """How many elements a reduction takes, in a form that leaves float32 as it is."""
    if where is True:
        return reduced_count(a, axis)
    dtype = np.result_type(np.real(a), 0.0)
    return np.sum(np.broadcast_to(where, np.shape(a)), axis, dtype=dtype, keepdims=keepdims)


@linear(np.mean)
def mean_transpose(
    g: Array, a: Array, axis: Array = None, dtype: Array = None, *, keepdims: bool = False
) -> Array:
    return spread(with_axes_kept(g, axis, keepdims) / max(reduced_count(a, axis), 1), a)


@composite(np.mean)
def mean_with_keywords(
    a: Array,
    axis: Array = None,
    dtype: Array = None,
    out: Array = None,
    keepdims: bool = False,
    *,
    where: Array = True,
) -> Array:
    a = in_working_dtype(a, dtype)
    total = summed(masked(a, where, 0), axis, keepdims)
    return reduced_into(out, total / selected_count(a, axis, keepdims, where))


def winners_of(a: Array, out: Array, axis: Array, keepdims: bool, where: Array) -> Array:
    winners = a == with_axes_kept(out, axis, keepdims)
    return winners if where is True else np.logical_and(winners, where)


def tie_count(winners: Array, out: Array, axis: Array, keepdims: bool, initial: Array) -> Array:
    count = np.sum(winners, axis=axis, keepdims=keepdims, dtype=np.result_type(out))
    return count if initial is None else count + (out == initial)


EXTREMES = (np.max, np.min, np.amax, np.amin, np.nanmax, np.nanmin)


@tangent(EXTREMES)
def extreme_tangent(
    d: Array,
    out: Array,
    a: Array,
    axis: Array = None,
    *,
    keepdims: bool = False,
    initial: Array = None,
    where: Array = True,
) -> Array:
    winners = winners_of(a, out, axis, keepdims, where)
    total = summed(chain(d, winners), axis, keepdims)
    return chain_over(total, tie_count(winners, out, axis, keepdims, initial))


@adjoint(EXTREMES)
def extreme_adjoint(
    g: Array,
    out: Array,
    a: Array,
    axis: Array = None,
    *,
    keepdims: bool = False,
    initial: Array = None,
    where: Array = True,
) -> Array:
    winners = winners_of(a, out, axis, keepdims, where)
    share = chain_over(g, tie_count(winners, out, axis, keepdims, initial))
    return chain(with_axes_kept(share, axis, keepdims), winners)


@composite(np.ptp)
def ptp(a: Array, axis: Array = None, out: Array = None, keepdims: bool = False) -> Array:
    return reduced_into(out, np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims))


def delayed(rows: Array, first: float) -> Array:
    """Each row moved one place on, with `first` in front."""
    return np.concatenate([np.full_like(rows[..., :1], first), rows[..., :-1]], -1)


def _products_before(rows: Array) -> Array:
    products = np.ones_like(rows)
    products[..., 1:] = np.cumprod(rows[..., :-1], -1)
    return products


def product_of_others(rows: Array) -> Array:
    """For each position on the last axis, the product of all the other values, zeros included."""
    if is_on_host(rows):
        whole = np.prod(rows, -1, keepdims=True)
        if np.all(np.isfinite(whole) & (np.abs(whole) >= np.finfo(whole.dtype).tiny)):
            return whole / rows
    return chain(_products_before(rows), _products_before(rows[..., ::-1])[..., ::-1])


def _slope_through_earlier(d: Array, rows: Array) -> Array:
    before_d = delayed(recurrence(chain(d, _products_before(rows)), rows), 0)
    return chain(before_d, _products_before(rows[..., ::-1])[..., ::-1])


@tangent(product_of_others)
def product_of_others_tangent(d: Array, out: Array, rows: Array) -> Array:
    # The derivative of the quotient would cancel beside a small factor.
    through_later = _slope_through_earlier(d[..., ::-1], rows[..., ::-1])[..., ::-1]
    return _slope_through_earlier(d, rows) + through_later


@tangent(np.prod)
def prod_tangent(
    d: Array, out: Array, a: Array, axis: Array = None, dtype: Array = None, *, keepdims: bool = False
) -> Array:
    rows = as_rows(a if dtype is None else cast(a, out), axis)
    terms = chain(as_rows(d, axis), product_of_others(rows))
    total = summed(terms, None if axis is None else -1, False)
    return shaped_like(total, out) if keepdims else total


@composite(np.prod)
def prod_with_keywords(
    a: Array,
    axis: Array = None,
    dtype: Array = None,
    out: Array = None,
    keepdims: bool = False,
    initial: Array = None,
    where: Array = True,
) -> Array:
    product = np.prod(masked(a, where, 1), axis, dtype=dtype, keepdims=keepdims)
    return reduced_into(out, product if initial is None else product * cast(initial, product))


@linear(np.cumsum)
def cumsum_transpose(g: Array, a: Array, axis: Array = None, dtype: Array = None) -> Array:
    if axis is None:
        sums = np.cumsum(g[::-1])[::-1]
        return sums if np.ndim(a) == 1 else np.reshape(sums, np.shape(a))
    return np.flip(np.cumsum(np.flip(g, axis), axis), axis)


def recurrence(terms: Array, factors: Array) -> Array:
    """`y[i] = factors[i] * y[i - 1] + terms[i]` along the last axis."""
    products = np.cumprod(factors, -1)
    size, limit = np.abs(products), np.finfo(factors.dtype).max ** 0.25
    if np.all((size < limit) & (size > 1 / limit)):
        return products * np.cumsum(terms / products, -1)
    # Beside a zero or an underflow there is no dividing, so each pass doubles the reach instead.
    y, factors, reach = terms.astype(np.result_type(terms, factors)), factors.copy(), 1
    while reach < y.shape[-1]:
        y[..., reach:] += chain(y[..., :-reach], factors[..., reach:])
        factors[..., reach:] = chain(factors[..., :-reach], factors[..., reach:])
        reach *= 2
    return y


@linear(recurrence)
def recurrence_transpose(g: Array, terms: Array, factors: Array) -> Array:
    return recurrence(g[..., ::-1], delayed(factors[..., ::-1], 1))[..., ::-1]


@tangent(recurrence, "factors")
def recurrence_tangent(d: Array, out: Array, terms: Array, factors: Array) -> Array:
    return recurrence(chain(d, delayed(out, 0)), factors)


@tangent(np.cumprod)
def cumprod_tangent(d: Array, out: Array, a: Array, axis: Array = None, dtype: Array = None) -> Array:
    terms = chain(as_rows(d, axis), delayed(as_rows(out, axis), 1))
    rows = recurrence(terms, as_rows(a if dtype is None else cast(a, out), axis))
    return rows if axis is None else axis_moved(rows, -1, axis)


for _function in EXTREMES:
    accept_out(_function, 2, "keepdims", "initial", "where")
accept_out(np.cumsum, 3)
accept_out(np.cumprod, 3)


@linear(spread, ignores=("x",))
def spread_transpose(g: Array, value: Array, x: Array) -> Array:
    return unbroadcast(g, value)


@linear(unbroadcast_stored, alias=Alias.MAYBE, ignores=("value",))
def unbroadcast_stored_transpose(g: Array, value_b: Array, value: Array) -> Array:
    whole = np.empty_like(value_b)
    whole[...] = g
    return whole[()]


@linear(last_writes)
def last_writes_transpose(g: Array, x_b: Array, index: Array) -> Array:
    whole = np.zeros_like(x_b)
    whole[index] = g
    return whole


@linear(unbroadcast, ignores=("x",))
def unbroadcast_transpose(g: Array, x_b: Array, x: Array) -> Array:
    return unbroadcast(g, x_b)
