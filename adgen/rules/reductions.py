"""Sums, means and extremes."""

import numpy as np

from adgen.rules.registry import Array, adjoint, linear, tangent
from adgen.runtime.helpers import chain, chain_over, spread, unbroadcast


def with_axes_kept(reduced: Array, axis: Array, keepdims: bool) -> Array:
    """A reduction's result, shaped to broadcast against its operand."""
    return reduced if keepdims or axis is None else np.expand_dims(reduced, axis)


@linear(np.sum)
def sum_transpose(
    g: Array, a: Array, axis: Array = None, dtype: Array = None, *, keepdims: bool = False
) -> Array:
    return spread(with_axes_kept(g, axis, keepdims), a)


def reduced_count(a: Array, axis: Array) -> Array:
    if axis is None:
        return np.size(a)
    if not isinstance(axis, tuple):
        return np.shape(a)[axis]
    count = 1
    for each in axis:
        count = count * np.shape(a)[each]
    return count


@linear(np.mean)
def mean_transpose(
    g: Array, a: Array, axis: Array = None, dtype: Array = None, *, keepdims: bool = False
) -> Array:
    return spread(with_axes_kept(g, axis, keepdims) / reduced_count(a, axis), a)


@tangent((np.max, np.min, np.amax, np.amin))
def extreme_tangent(d: Array, out: Array, a: Array, axis: Array = None, *, keepdims: bool = False) -> Array:
    winners = a == with_axes_kept(out, axis, keepdims)
    total = np.sum(chain(d, winners), axis=axis, keepdims=keepdims)
    return total / np.sum(winners, axis=axis, keepdims=keepdims)


@adjoint(np.max)
def extreme_adjoint(g: Array, out: Array, a: Array, axis: Array = None, *, keepdims: bool = False) -> Array:
    winners = a == with_axes_kept(out, axis, keepdims)
    share = chain_over(g, np.sum(winners, axis=axis, keepdims=keepdims, dtype=np.result_type(a)))
    return chain(with_axes_kept(share, axis, keepdims), winners)


@linear(spread, ignores=("x",))
def spread_transpose(g: Array, value: Array, x: Array) -> Array:
    return unbroadcast(g, value)


@linear(unbroadcast, ignores=("x",))
def unbroadcast_transpose(g: Array, x_b: Array, x: Array) -> Array:
    return spread(g, x_b)
