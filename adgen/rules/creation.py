"""Functions that copy or convert arrays, or fill new ones."""

import numpy as np

from adgen.ir.nodes import Alias
from adgen.rules.axes import append_axes, axis_moved, with_leading_axes
from adgen.rules.registry import Array, composite, linear, tangent
from adgen.runtime import helpers
from adgen.runtime.helpers import spread, unbroadcast

_IF_NEEDED = np._CopyMode.IF_NEEDED


@linear((np.copy, helpers.snapshot, helpers.preserve))
def copy_transpose(g: Array, a: Array, order: Array = "K") -> Array:
    return g


# The compiler takes a nested list apart again, item by item.
@linear(np.array)
def array_transpose(g: Array, object: Array, dtype: Array = None, *, order: Array = "K") -> Array:
    return g


def _copy_request(copy: Array) -> Array:
    """True, False or None, also for the enumeration that array API wrappers pass."""
    return None if copy is None or copy is _IF_NEEDED else bool(copy)


@composite(np.array)
def array(
    object: Array,
    dtype: Array = None,
    *,
    copy: Array = True,
    order: Array = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Array:
    copy = _copy_request(copy)
    result = np.array(object, dtype, order=order) if copy else asarray(object, dtype, order, copy=copy)
    return with_leading_axes(result, ndmin)


@linear((np.asarray, np.asanyarray, np.asarray_chkfinite), alias=Alias.MAYBE)
def asarray_transpose(g: Array, a: Array, dtype: Array = None, order: Array = None) -> Array:
    return g


@composite((np.asarray, np.asanyarray))
def asarray(a: Array, dtype: Array = None, order: Array = None, *, copy: Array = None) -> Array:
    copy = _copy_request(copy)
    if copy:
        return np.array(a, dtype, order=order or "K")
    result = np.asarray(a, dtype) if order is None or order == "K" else np.asarray(a, dtype, order)
    if copy is False and result.size and not np.may_share_memory(result, a):
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    return result


@composite(np.ascontiguousarray)
def ascontiguousarray(a: Array, dtype: Array = None) -> Array:
    return np.atleast_1d(np.asarray(a, dtype, "C"))


@composite(np.asfortranarray)
def asfortranarray(a: Array, dtype: Array = None) -> Array:
    return np.atleast_1d(np.asarray(a, dtype, "F"))


@composite(np.astype)
def astype(x: Array, dtype: Array, /, *, copy: bool = True) -> Array:
    return x.astype(dtype, copy=copy)


@linear((np.float16, np.float32, np.float64, np.longdouble), alias=Alias.MAYBE)
def conversion_transpose(g: Array, value: Array, /) -> Array:
    return g


# As casts to a dtype, their results are known to be complex even where the operand's type is unknown.
@composite(np.complex64)
def complex64(value: Array, /) -> Array:
    return np.asarray(value, np.complex64)[()]


@composite(np.complex128)
def complex128(value: Array, /) -> Array:
    return np.asarray(value, np.complex128)[()]


@linear(helpers.cast, alias=Alias.MAYBE, ignores=("x",))
def cast_transpose(g: Array, value: Array, x: Array) -> Array:
    return g


@linear(helpers.copy_like, ignores=("x",))
def copy_like_transpose(g: Array, x_b: Array, x: Array) -> Array:
    return g


@linear(np.real, alias=Alias.MAYBE)
def real_transpose(g: Array, val: Array) -> Array:
    return g


@linear(np.imag, alias=Alias.MAYBE)
def imag_transpose(g: Array, val: Array) -> Array:
    return -1j * g if np.iscomplexobj(val) else np.zeros_like(g)


@linear(np.conj)
def conj_transpose(g: Array, x: Array) -> Array:
    return np.conj(g)


@linear(np.full, "fill_value")
def full_transpose(
    g: Array, shape: Array, fill_value: Array, dtype: Array = None, order: Array = "C"
) -> Array:
    return unbroadcast(g, fill_value)


@linear(np.full_like, "fill_value", ignores=("a",))
def full_like_transpose(
    g: Array, a: Array, fill_value: Array, dtype: Array = None, order: Array = "K", *, shape: Array = None
) -> Array:
    return unbroadcast(g, fill_value)


# The end of a range only decides its length, and a lone argument is the end.
@tangent(np.arange, "start")
def arange_start_tangent(
    d: Array, out: Array, start: Array, stop: Array = None, step: Array = 1, dtype: Array = None
) -> Array:
    return np.zeros_like(out) if stop is None else spread(d, out)


@tangent(np.arange, "stop")
def arange_stop_tangent(
    d: Array, out: Array, start: Array, stop: Array = None, step: Array = 1, dtype: Array = None
) -> Array:
    return np.zeros_like(out)


@tangent(np.arange, "step")
def arange_step_tangent(
    d: Array, out: Array, start: Array, stop: Array = None, step: Array = 1, dtype: Array = None
) -> Array:
    return d * np.arange(len(out))


def _ramp(d: Array, weights: Array, out: Array) -> Array:
    return weights * d if out.ndim == 1 else spread(append_axes(weights, out.ndim - 1) * d, out)


@tangent(np.linspace, "start")
def linspace_start_tangent(
    d: Array,
    out: Array,
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: Array = None,
) -> Array:
    return _ramp(d, np.linspace(1, 0, num, endpoint), out)


@tangent(np.linspace, "stop")
def linspace_stop_tangent(
    d: Array,
    out: Array,
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: Array = None,
) -> Array:
    return _ramp(d, np.linspace(0, 1, num, endpoint), out)


@composite(np.linspace)
def linspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Array = None,
    axis: int = 0,
) -> Array:
    points = axis_moved(np.linspace(start, stop, num, endpoint, dtype=dtype), 0, axis)
    if not retstep:
        return points
    steps = num - 1 if endpoint else num
    return points, np.subtract(stop, start) / (steps if steps > 0 else np.nan)


@composite(np.logspace)
def logspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    base: Array = 10.0,
    dtype: Array = None,
    axis: int = 0,
) -> Array:
    if np.ndim(base) != 0:
        start = start + np.zeros_like(base)
    return np.asarray(axis_moved(np.power(base, np.linspace(start, stop, num, endpoint)), 0, axis), dtype)


@composite(np.geomspace)
def geomspace(
    start: Array, stop: Array, num: int = 50, endpoint: bool = True, dtype: Array = None, axis: int = 0
) -> Array:
    return np.asarray(axis_moved(np.geomspace(start, stop, num, endpoint), 0, axis), dtype)


@tangent(np.geomspace, "start")
def geomspace_start_tangent(
    d: Array, out: Array, start: Array, stop: Array, num: int = 50, endpoint: bool = True
) -> Array:
    return out * _ramp(d / start, np.linspace(1, 0, num, endpoint), out)


@tangent(np.geomspace, "stop")
def geomspace_stop_tangent(
    d: Array, out: Array, start: Array, stop: Array, num: int = 50, endpoint: bool = True
) -> Array:
    return out * _ramp(d / stop, np.linspace(0, 1, num, endpoint), out)


@composite(np.meshgrid)
def meshgrid(*xi: Array, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Array:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = [*range(len(xi))]
    if indexing == "xy" and len(xi) > 1:
        axes[0], axes[1] = 1, 0
    grids = [
        np.reshape(x, tuple([np.size(x) if other == axis else 1 for other in range(len(xi))]))
        for x, axis in zip(xi, axes, strict=True)
    ]
    if sparse:
        return tuple([np.copy(grid) for grid in grids]) if copy else grids
    shape = tuple([np.size(xi[axis]) for axis in axes])
    return tuple([np.full(shape, grid) if copy else np.broadcast_to(grid, shape) for grid in grids])
