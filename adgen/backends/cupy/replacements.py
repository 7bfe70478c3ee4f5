"""Stand-ins for functions that CuPy has, but that would wait for the device or reject what NumPy takes.

Each is used for any call that its signature accepts. They run only as copies inside generated modules.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from adgen.backends.cupy.helpers import device_array, holds_device_array, to_host

if TYPE_CHECKING:
    import cupy as cp


def solve_stacks(a: Any, b: Any) -> Any:
    """CuPy's own `solve` does not broadcast one stack against the other."""
    if b.ndim > 1 and a.shape[:-2] != b.shape[:-2]:
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = cp.broadcast_to(a, stack + a.shape[-2:]), cp.broadcast_to(b, stack + b.shape[-2:])
    return cp.linalg.solve(a, b)


def interpolate(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    """CuPy's own `interp` takes only a contiguous `x`."""
    return cp.interp(cp.asarray(x, order="C"), cp.asarray(xp), cp.asarray(fp), left, right, to_host(period))


def pad_with(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any) -> Any:
    """CuPy's own `pad` takes its constants only from the host."""
    if not holds_device_array(constant_values):
        return cp.pad(array, pad_width, mode, constant_values=constant_values)
    values = device_array(constant_values, array.dtype)
    numbers = np.arange(values.size).reshape(values.shape).tolist()
    sources = cp.pad(cp.full(array.shape, -1), pad_width, mode, constant_values=numbers)
    return cp.where(sources < 0, cp.pad(array, pad_width), values.ravel()[sources])


def numbers_on_host(x: Any) -> Any:
    return list(map(numbers_on_host, x)) if isinstance(x, list | tuple) else to_host(x)


def evenly_spaced(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    """CuPy's own `linspace` would wait for ends that are on the device."""
    if not (isinstance(start, cp.ndarray) or isinstance(stop, cp.ndarray)):
        return cp.linspace(start, stop, num, endpoint)
    start, stop = (cp.asarray(x) if isinstance(x, list | tuple) else x for x in (start, stop))
    step = (stop * 1.0 - start) / max(num - 1 if endpoint else num, 1)
    points = cp.arange(num, dtype=step.real.dtype).reshape((-1,) + (1,) * step.ndim) * step + start
    if endpoint and num > 1:
        points[-1] = stop
    return points


def finite_top(x: Any, axis: Any) -> Any:
    top = cp.max(x.real, axis=axis, keepdims=True)
    return cp.where(cp.isfinite(top), top, 0)


def log_sum_exp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    top = finite_top(a, axis)
    total = cp.log(cp.sum(cp.exp(a - top), axis=axis, keepdims=True)) + top
    return total if keepdims else total.squeeze(axis)


def log_of_softmax(x: Any, axis: Any = None) -> Any:
    shifted = x - finite_top(x, axis)
    return shifted - cp.log(cp.sum(cp.exp(shifted), axis=axis, keepdims=True))


def extreme_past_nan(reduce: Any, worst: float, a: Any, axis: Any, keepdims: bool) -> Any:
    if a.dtype.kind not in "fc":
        return reduce(a, axis=axis, keepdims=keepdims)
    is_nan = cp.isnan(a)
    found = reduce(cp.where(is_nan, worst, a), axis=axis, keepdims=keepdims)
    return cp.where(is_nan.all(axis=axis, keepdims=keepdims), np.nan, found)


def max_past_nan(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return extreme_past_nan(cp.max, -np.inf, a, axis, keepdims)


def min_past_nan(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return extreme_past_nan(cp.min, np.inf, a, axis, keepdims)


def delete_at(arr: Any, obj: Any, axis: Any = None) -> Any:
    """The places are worked out on the host, where they nearly always are already."""
    positions = np.arange(arr.size if axis is None else arr.shape[axis])
    return cp.take(arr, cp.asarray(np.delete(positions, numbers_on_host(obj))), axis)


def coordinates_of(indices: Any, shape: Any) -> Any:
    """`np.unravel_index`, whose check is added around the call."""
    coordinates = []
    for length in reversed(np.atleast_1d(shape).tolist()):
        coordinates.append(indices.astype(int) % length)
        indices = indices.astype(int) // length
    return tuple(reversed(coordinates))


def diagonal_of(arr: Any) -> Any:
    return tuple(map(cp.asarray, np.diag_indices_from(np.broadcast_to(0, arr.shape))))


def upper_triangle_of(arr: Any, k: int = 0) -> Any:
    return tuple(map(cp.asarray, np.triu_indices_from(np.broadcast_to(0, arr.shape), k)))


def lower_triangle_of(arr: Any, k: int = 0) -> Any:
    return tuple(map(cp.asarray, np.tril_indices_from(np.broadcast_to(0, arr.shape), k)))


REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "numpy.linalg.solve": solve_stacks,
    "numpy.interp": interpolate,
    "numpy.pad": pad_with,
    "numpy.linspace": evenly_spaced,
    "scipy.special.logsumexp": log_sum_exp,
    "scipy.special.log_softmax": log_of_softmax,
    "numpy.nanmax": max_past_nan,
    "numpy.nanmin": min_past_nan,
    "numpy.delete": delete_at,
    "numpy.unravel_index": coordinates_of,
    "numpy.diag_indices_from": diagonal_of,
    "numpy.triu_indices_from": upper_triangle_of,
    "numpy.tril_indices_from": lower_triangle_of,
}
# For these, adgen's own definition in terms of other functions stands in.
DEFINED_AFRESH = {"numpy.select", "numpy.linalg.matrix_power", "numpy.gradient"}
