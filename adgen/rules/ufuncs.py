"""The methods of ufuncs."""

import numpy as np

from adgen.ir.nodes import Callee
from adgen.rules import elementwise  # noqa: F401  (its ufuncs are looked up below)
from adgen.rules.axes import as_rows, axis_moved, outside_of
from adgen.rules.gathering import positions, take_transpose
from adgen.rules.outputs import in_working_dtype, reduced_into, unhandled
from adgen.rules.reductions import relative_exponentials
from adgen.rules.registry import PRIMITIVES, Array, composite, constant, linear, tangent
from adgen.rules.ufunc_keywords import accept_keywords, sole_output
from adgen.runtime.helpers import chain, scatter_add


def _accept_outer(ufunc: np.ufunc) -> None:
    @composite(ufunc.outer)
    def outer(a: Array, b: Array, /, **keywords: Array) -> Array:
        return ufunc(outside_of(np.asarray(a), b), np.asarray(b), **keywords)


def _accept_total(ufunc: np.ufunc, reduction: Callee) -> None:
    @composite(ufunc.reduce)
    def reduce(
        array: Array, axis: Array = 0, dtype: Array = None, out: Array = None, *args: Array, **keywords: Array
    ) -> Array:
        if dtype is None and out is None and not args:
            return reduction(array, axis, **keywords)
        return reduction(array, axis, dtype, sole_output(out), *args, **keywords)


def _accept_extreme(ufunc: np.ufunc, reduction: Callee) -> None:
    @composite(ufunc.reduce)
    def reduce(
        array: Array, axis: Array = 0, dtype: Array = None, out: Array = None, *args: Array, **keywords: Array
    ) -> Array:
        return reduction(in_working_dtype(array, dtype), axis, sole_output(out), *args, **keywords)


def _accept_accumulate(ufunc: np.ufunc, accumulation: Callee) -> None:
    @composite(ufunc.accumulate)
    def accumulate(array: Array, axis: int = 0, dtype: Array = None, out: Array = None) -> Array:
        return reduced_into(sole_output(out), accumulation(in_working_dtype(array, dtype), axis))


def is_numpys_power(folded: Array, array: Array, axis: Array) -> bool:
    """On some processors, NumPy skips the middle elements of a reduction along adjacent memory."""
    with np.errstate(all="ignore"):
        return np.allclose(folded, np.power.reduce(array, axis), 1e-4, 0, equal_nan=True)


constant(is_numpys_power)


def _accept_folds(ufunc: np.ufunc) -> None:
    """A plain loop, for the ufuncs that have no named reduction."""

    def accumulate_by_loop(array: Array, axis: int) -> Array:
        results = np.array(array)
        rows = axis_moved(results, axis, 0)
        for i in range(1, len(rows)):
            rows[i] = ufunc(rows[i - 1], rows[i])
        return results

    def from_initial(rows: Array, mask: Array, initial: Array) -> Array:
        total = np.zeros_like(np.sum(rows, -1))
        total[...] = initial
        for i in range(rows.shape[-1]):
            total = np.where(mask[..., i], ufunc(total, rows[..., i]), total)
        return total[()]

    _accept_accumulate(ufunc, accumulate_by_loop)
    identity = ufunc.identity

    @composite(ufunc.reduce)
    def reduce_by_loop(
        array: Array,
        axis: Array = 0,
        dtype: Array = None,
        out: Array = None,
        keepdims: bool = False,
        initial: Array = None,
        where: Array = True,
    ) -> Array:
        array = in_working_dtype(array, dtype)
        if not isinstance(axis, int) and ufunc in (np.subtract, np.divide, np.power) and array.ndim > 1:
            raise NotImplementedError("several axes, for a reduction that depends on the order")
        if where is not True and initial is None and identity is None:
            raise ValueError("a reduction with no identity needs `initial` to take `where`")
        if where is True and initial is None:
            last = accumulate_by_loop(as_rows(array, axis), -1)[..., -1][()]
        else:
            mask = as_rows(np.broadcast_to(where, array.shape), axis)
            last = from_initial(as_rows(array, axis), mask, identity if initial is None else initial)
        last = np.abs(last) if ufunc is np.hypot else last  # it starts from 0, which a lone element shows
        if ufunc is np.power and not is_numpys_power(last, array, axis):
            unhandled("`np.power.reduce` where NumPy's own result is not the repeated power")
        if keepdims:
            last = np.expand_dims(last, tuple(range(array.ndim)) if axis is None else axis)
        return reduced_into(sole_output(out), last)


def _accept_reduceat(ufunc: np.ufunc) -> None:
    def by_loop(array: Array, indices: Array, axis: int) -> Array:
        starts, rows = np.asarray(indices), axis_moved(array, axis, 0)
        stops = np.maximum(np.append(starts[1:], len(rows)), starts + 1)
        results = rows[starts]
        for i in range(len(starts)):
            results[i] = ufunc.reduce(rows[starts[i] : stops[i]])
        return axis_moved(results, 0, axis)

    reduction: Callee = np.add.reduceat if ufunc is np.add else by_loop

    @composite(ufunc.reduceat)
    def reduceat(
        array: Array, indices: Array, axis: int = 0, dtype: Array = None, out: Array = None
    ) -> Array:
        return reduced_into(sole_output(out), reduction(in_working_dtype(array, dtype), indices, axis))


def _accept_at(ufunc: np.ufunc) -> None:
    @composite(ufunc.at)
    def at_by_loop(a: Array, indices: Array, b: Array, /) -> None:
        places = positions(a)[indices]
        values, flat = np.ravel(np.full(np.shape(places), b, a.dtype)), np.copy(np.ravel(a))
        for i, place in enumerate(np.ravel(places)):
            flat[place] = ufunc(flat[place], values[i])
        a[...] = np.reshape(flat, a.shape)


for _function, _primitive in list(PRIMITIVES.items()):
    if isinstance(_function, np.ufunc) and (_primitive.partials or _primitive.tangents):
        accept_keywords(_function, _function.nin)
        if _function.nin == 2:
            _accept_outer(_function)
accept_keywords(np.conj, 1)

for _function in (np.subtract, np.divide, np.power, np.hypot, np.logaddexp, np.logaddexp2, np.fmax, np.fmin):
    _accept_folds(_function)
for _function in (np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp):
    _accept_reduceat(_function)
for _function in (np.multiply, np.divide, np.fmax, np.fmin, np.logaddexp):
    _accept_at(_function)
_accept_total(np.add, np.sum)
_accept_total(np.multiply, np.prod)
_accept_extreme(np.maximum, np.max)
_accept_extreme(np.minimum, np.min)
_accept_extreme(np.fmax, np.nanmax)
_accept_extreme(np.fmin, np.nanmin)
_accept_accumulate(np.add, np.cumsum)
_accept_accumulate(np.multiply, np.cumprod)
_accept_accumulate(np.maximum, np.maximum.accumulate)
_accept_accumulate(np.minimum, np.minimum.accumulate)


@tangent(np.logaddexp.reduce)
def logaddexp_reduce_tangent(
    d: Array, out: Array, array: Array, axis: Array = 0, *, keepdims: bool = False
) -> Array:
    weights = relative_exponentials(out, array, axis, keepdims)
    return np.sum(chain(d, weights), axis, keepdims=keepdims) / np.sum(weights, axis, keepdims=keepdims)


@tangent((np.maximum.accumulate, np.minimum.accumulate))
def running_extreme_tangent(d: Array, out: Array, array: Array, axis: int = 0) -> Array:
    is_record = axis_moved(array == out, axis, -1)
    holder = np.maximum.accumulate(is_record * np.arange(is_record.shape[-1]), -1)
    return np.take_along_axis(d, axis_moved(holder, -1, axis), axis)


@linear(np.add.reduceat)
def add_reduceat_transpose(g: Array, array: Array, indices: Array, axis: int = 0) -> Array:
    starts = np.asarray(indices)
    lengths = np.maximum(np.diff(starts, append=np.shape(array)[axis]), 1)
    members = np.arange(np.sum(lengths)) + np.repeat(starts + lengths - np.cumsum(lengths), lengths)
    return take_transpose(np.repeat(g, lengths, axis), array, members, axis)


@composite(np.add.at)
def add_at(a: Array, indices: Array, b: Array, /) -> None:
    scatter_add(a, indices, b)


@composite(np.subtract.at)
def subtract_at(a: Array, indices: Array, b: Array, /) -> None:
    scatter_add(a, indices, np.negative(b))


def extremes_at(a: Array, values: Array, places: Array, ufunc: np.ufunc) -> Array:
    result = a.copy()
    ufunc.at(result, places, values)
    return result


def _contenders(out: Array, a: Array, values: Array, places: Array) -> Array:
    return (a == out) + np.bincount(places, values == out[places], len(a))


@tangent(extremes_at, "a")
def extremes_at_target_tangent(
    d: Array, out: Array, a: Array, values: Array, places: Array, ufunc: np.ufunc
) -> Array:
    return chain(d, a == out) / _contenders(out, a, values, places)


@tangent(extremes_at, "values")
def extremes_at_values_tangent(
    d: Array, out: Array, a: Array, values: Array, places: Array, ufunc: np.ufunc
) -> Array:
    return np.bincount(places, chain(d, values == out[places]), len(a)) / _contenders(out, a, values, places)


def _accept_extremes_at(ufunc: np.ufunc) -> None:
    @composite(ufunc.at)
    def extreme_at(a: Array, indices: Array, b: Array, /) -> None:
        places = positions(a)[indices]
        values = np.ravel(np.full(np.shape(places), b, a.dtype))
        a[...] = np.reshape(extremes_at(np.ravel(a), values, np.ravel(places), ufunc), a.shape)


_accept_extremes_at(np.maximum)
_accept_extremes_at(np.minimum)


def _delivered(results: Array, out: Array, keywords: Array) -> tuple[Array, Array]:
    if out is None and not keywords:
        return results[0], results[1]
    first, second = (None, None) if out is None else out
    return np.positive(results[0], out=first, **keywords), np.positive(results[1], out=second, **keywords)


@composite(np.divmod)
def quotient_and_remainder(
    x: Array, y: Array, /, *targets: Array, out: Array = None, dtype: Array = None, **keywords: Array
) -> tuple[Array, Array]:
    if dtype is not None:
        x, y = in_working_dtype(x, dtype), in_working_dtype(y, dtype)
    return _delivered((np.floor_divide(x, y), np.mod(x, y)), targets or out, keywords)


@composite(np.modf)
def modf(
    x: Array, /, *targets: Array, out: Array = None, dtype: Array = None, **keywords: Array
) -> tuple[Array, Array]:
    x = x if dtype is None else in_working_dtype(x, dtype)
    return _delivered((np.fmod(x, 1), np.trunc(x)), targets or out, keywords)
