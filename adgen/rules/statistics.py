"""Averages, variances and correlations, and the reductions that skip NaN."""

import numpy as np

from adgen.ir.nodes import Callee
from adgen.rules.axes import append_axes
from adgen.rules.elementwise import conjugated
from adgen.rules.outputs import in_working_dtype, reduced_into
from adgen.rules.reductions import masked, selected_count, summed
from adgen.rules.registry import Array, composite, linear, tangent


def squared_magnitude(x: Array) -> Array:
    return np.real(x) ** 2 + np.imag(x) ** 2 if np.iscomplexobj(x) else x**2


@composite(np.var)
def var(
    a: Array,
    axis: Array = None,
    dtype: Array = None,
    out: Array = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Array = True,
    mean: Array = None,
    correction: Array = None,
) -> Array:
    a = in_working_dtype(a, dtype)
    if mean is None:
        mean = summed(masked(a, where, 0), axis, axis is not None)
        mean = mean / selected_count(a, axis, axis is not None, where)
    total = summed(squared_magnitude(masked(a - mean, where, 0)), axis, keepdims)
    freedom, lost = selected_count(a, axis, keepdims, where), ddof if correction is None else correction
    if not isinstance(lost, int) or lost != 0:  # a float may move off zero
        freedom = max(freedom - lost, 0) if where is True else np.maximum(freedom - lost, 0)
    return reduced_into(out, total / freedom)


def _accept_root(root: Callee, variance: Callee) -> None:
    @composite(root)
    def std(
        a: Array, axis: Array = None, dtype: Array = None, out: Array = None, *args: Array, **keywords: Array
    ) -> Array:
        return reduced_into(out, np.sqrt(variance(a, axis, dtype, None, *args, **keywords)))


_accept_root(np.std, np.var)
_accept_root(np.nanstd, np.nanvar)


def _accept_nan_as(neutral: int, function: Callee, plain: Callee) -> None:
    @composite(function)
    def skipping_nan(a: Array, *args: Array, **keywords: Array) -> Array:
        return plain(np.where(np.isnan(a), neutral, a), *args, **keywords)


_accept_nan_as(0, np.nansum, np.sum)
_accept_nan_as(0, np.nancumsum, np.cumsum)
_accept_nan_as(1, np.nanprod, np.prod)
_accept_nan_as(1, np.nancumprod, np.cumprod)


def _present(a: Array, where: Array) -> Array:
    return ~np.isnan(a) if where is True else np.logical_and(~np.isnan(a), where)


@composite(np.nanmean)
def nanmean(a: Array, *args: Array, where: Array = True, **keywords: Array) -> Array:
    return np.mean(a, *args, where=_present(a, where), **keywords)


@composite(np.nanvar)
def nanvar(
    a: Array,
    axis: Array = None,
    dtype: Array = None,
    out: Array = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Array = True,
) -> Array:
    present = _present(a, where)
    variance = np.var(a, axis, dtype, None, ddof, keepdims, where=present)
    # Unlike `np.var`, it never gives infinity for too few values.
    return reduced_into(out, np.where(np.sum(present, axis, keepdims=keepdims) > ddof, variance, np.nan)[()])


@composite(np.average)
def average(
    a: Array, axis: Array = None, weights: Array = None, returned: bool = False, *, keepdims: bool = False
) -> Array:
    a = np.asarray(a)
    if weights is None:
        result = np.mean(a, axis, keepdims=keepdims)
        total = selected_count(a, axis, keepdims, True)
    else:
        weights = _aligned(np.asarray(weights), a, axis)
        total = np.sum(weights, axis, dtype=np.result_type(a, weights, 0.0), keepdims=keepdims)
        if np.any(total == 0):
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        result = summed(a * weights, axis, keepdims) / total
    return (result, np.full_like(result, total)[()]) if returned else result


def _aligned(weights: Array, a: Array, axis: Array) -> Array:
    """Weights that are given only for `axis`, with the other axes added."""
    if axis is None or weights.ndim == a.ndim:
        if np.array_equal(np.shape(weights), np.shape(a)):
            return weights
        if axis is None:
            raise TypeError("Axis must be specified when shapes of a and weights differ.")
        if not isinstance(axis, tuple):
            raise ValueError("Shape of weights must be consistent with shape of a along specified axis.")
    axes = axis if isinstance(axis, tuple) else (axis,)
    return np.moveaxis(append_axes(weights, a.ndim - len(axes)), tuple(range(len(axes))), axes)


@composite(np.cov)
def cov(
    m: Array,
    y: Array = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Array = None,
    fweights: Array = None,
    aweights: Array = None,
    *,
    dtype: Array = None,
) -> Array:
    data = np.atleast_2d(m if rowvar else np.transpose(m))
    if y is not None:
        y = np.atleast_2d(y)
        data = np.concatenate([data, y if rowvar or len(y) == 1 else y.T])
    data = np.asarray(data, np.result_type(data, np.float64(0)) if dtype is None else dtype)
    lost = (0 if bias else 1) if ddof is None else ddof
    if fweights is None and aweights is None:
        weighted = centred = data - np.mean(data, axis=1, keepdims=True)
        freedom = data.shape[1] - lost
    else:
        reliability = 1.0 if aweights is None else np.asarray(aweights, float)
        weights = reliability * (1.0 if fweights is None else np.asarray(fweights, float))
        if np.any(weights < 0):
            raise ValueError("weights cannot be negative")
        centred = data - (data @ weights / np.sum(weights))[:, None]
        weighted = centred * weights
        freedom = np.sum(weights) - lost * np.sum(weights * reliability) / np.sum(weights)
    covariance = centred @ conjugated(weighted).T / max(freedom, 0)
    if y is not None:
        return covariance
    if np.ndim(m) < 2:
        return np.reshape(covariance, ())
    # The rank is known only at run time, but the dtype need not be.
    return np.asarray(np.squeeze(covariance), covariance.dtype)


@composite(np.corrcoef)
def corrcoef(x: Array, y: Array = None, rowvar: bool = True, *, dtype: Array = None) -> Array:
    covariance = np.cov(x, y, rowvar, dtype=dtype)
    if np.ndim(covariance) == 0:
        return covariance / covariance
    deviation = np.sqrt(np.real(np.diag(covariance)))
    return within_one(covariance / deviation[:, None] / deviation)


def within_one(correlation: Array) -> Array:
    """Removes rounding error, which has no derivative."""
    real = np.clip(correlation.real, -1, 1)
    return real + 1j * np.clip(correlation.imag, -1, 1) if np.iscomplexobj(correlation) else real


@tangent(within_one)
def within_one_tangent(d: Array, out: Array, correlation: Array) -> Array:
    return d


@linear(np.bincount, "weights")
def bincount_transpose(g: Array, x: Array, /, weights: Array = None, minlength: int = 0) -> Array:
    return g[np.asarray(x, np.intp)]
