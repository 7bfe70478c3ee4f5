"""The helpers of a CuPy module. One that shares a name with a NumPy helper takes its place.

The other NumPy helpers are retargeted. All run only as copies inside generated modules, so generating needs
no CuPy.
"""

import contextlib
import functools
import types
from typing import TYPE_CHECKING, Any

import numpy as np

from adgen.runtime.helpers import snapshot

if TYPE_CHECKING:
    import cupy as cp


def on_arguments_device(function: Any) -> Any:
    """CuPy puts new arrays on the current device, so each call makes that the device of its arguments."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with device_of((args, kwargs), cp.ndarray) or contextlib.nullcontext():
            return function(*args, **kwargs)

    return call


def device_of(arguments: Any, cls: Any) -> Any:
    """The device of the first array of this class in nested containers and objects, or None."""
    pending, seen = [arguments], {}
    while pending:
        x = pending.pop()
        if isinstance(x, cls):
            return x.device
        if id(x) in seen or isinstance(x, type | types.ModuleType):
            continue
        seen[id(x)] = x
        if isinstance(x, dict | list | tuple):
            pending += reversed(x.values() if isinstance(x, dict) else x)
        else:
            pending.append(object.__getstate__(x))  # its attributes, those in slots too
    return None


def to_device(x: Any) -> Any:
    """`x` with its NumPy arrays copied to the device. Numbers stay on the host."""
    if type(x) is dict:
        return {key: to_device(item) for key, item in x.items()}
    if type(x) in (list, tuple):
        return type(x)(map(to_device, x))
    if not isinstance(x, np.ndarray):
        return x
    if not cp.is_available():
        raise RuntimeError("CuPy finds no CUDA device: install NVIDIA's driver, or use the NumPy backend")
    return cp.asarray(x)


def to_host(x: Any) -> Any:
    """A NumPy array or scalar. This waits for the device."""
    return x.get()[()] if isinstance(x, cp.ndarray) else x


def require_device(x: Any, name: str) -> Any:
    """For an input that is written to, where a copy would hide the writes from the caller."""
    if isinstance(x, np.ndarray):
        raise TypeError(f"the function writes to {name}, so it must be a CuPy array: use cupy.asarray")
    return x


def holds_device_array(x: Any) -> bool:
    return any(map(holds_device_array, x)) if isinstance(x, list | tuple) else isinstance(x, cp.ndarray)


def device_array(items: Any, dtype: Any = None, order: str = "K") -> Any:
    """`np.array`, for nested lists that may mix numbers and device arrays."""
    if isinstance(items, list | tuple) and holds_device_array(items):
        items = cp.stack([device_array(item) for item in items])
    return cp.array(items, dtype, order=order)


def device_stack(arrays: Any, axis: int = 0) -> Any:
    """`np.stack`, for items that may be numbers on the host."""
    return cp.stack([cp.asarray(x) for x in arrays], axis)


def own_scalar(x: Any) -> Any:
    """An element of a device array is a live view of it, where NumPy's is a copy."""
    return x.copy() if isinstance(x, cp.ndarray) and not x.ndim else x


def chain(derivative: Any, partial: Any) -> Any:
    """The product, which is zero where either factor is zero, even if the other is not finite."""
    return zero_where((derivative == 0) | (partial == 0), derivative * partial)


def chain_over(derivative: Any, divisor: Any) -> Any:
    """`chain(derivative, 1 / divisor)`."""
    would_raise = type(divisor) in (int, float, complex) and not divisor
    result = np.divide(derivative, divisor) if would_raise else derivative / divisor
    return zero_where((derivative == 0) | (abs(divisor) == np.inf), result)


def zero_where(condition: Any, x: Any) -> Any:
    if isinstance(condition, cp.ndarray):
        return cp.where(condition, 0, x)
    return type(x)(0) if condition else x


def cast(value: Any, x: Any) -> Any:
    """`value` in the dtype of `x`."""
    dtype = cp.result_type(x)
    value = value if dtype.kind == "c" else value.real
    return cp.asarray(value, dtype) if isinstance(value, cp.ndarray) else dtype.type(value)


def outline(x: Any) -> Any:
    """A stand-in with the shape and dtype of `x`, which takes next to no memory."""
    return cp.broadcast_to(cp.empty((), x.dtype), x.shape) if isinstance(x, cp.ndarray) else x


def index_arrays(index: Any) -> list[Any]:
    parts = index if isinstance(index, tuple) else (index,)
    return [part for part in parts if isinstance(part, cp.ndarray | np.ndarray | list | tuple | range)]


def is_mask(part: Any) -> bool:
    return isinstance(part, cp.ndarray | np.ndarray) and part.dtype.kind == "b"


def scatter_add(x_b: Any, index: Any, y_b: Any) -> None:
    """`x_b[index] += y_b`, counting an index as often as it is repeated."""
    if not index_arrays(index):
        x_b[index] += y_b
    elif x_b.dtype.kind == "c":  # there is no atomic addition of complex numbers
        cp.add.at(x_b.real, index, y_b.real)
        cp.add.at(x_b.imag, index, y_b.imag)
    else:
        cp.add.at(x_b, index, y_b)


def last_writers(x: Any, index: Any) -> Any:
    """For each element of `x[index]`, the flat position of the last one that is the same element of `x`."""
    places = cp.arange(x.size).reshape(x.shape)[index]
    order = cp.arange(places.size, dtype=cp.int32 if places.size < 2**31 else cp.int64)
    last = cp.zeros(x.size, order.dtype)
    cp.maximum.at(last, places.ravel(), order)
    return last[places]


def store_in_order(target: Any, index: Any, value: Any) -> None:
    """`target[index] = value`, where the last of a repeated index wins, as in NumPy."""
    value = snapshot(value)  # it may overlap the target
    if is_mask(index) and not cp.ndim(value) and index.shape == target.shape[: index.ndim]:
        # CuPy's own store would wait for the number of elements.
        mask = cp.asarray(index).reshape(index.shape + (1,) * (target.ndim - index.ndim))
        cp.copyto(target, value, "unsafe", where=mask)
        return
    if cp.ndim(value) and not all(map(is_mask, index_arrays(index))):
        last = last_writers(target, index)
        values = cp.empty(last.shape, target.dtype)
        values[...] = value
        value = values.ravel()[last]
    target[index] = value


def last_writes(x_b: Any, index: Any) -> Any:
    """A copy of `x_b[index]`, with zero where a repeated index is overwritten by a later one."""
    if not index_arrays(index):
        return snapshot(x_b[index])
    last = last_writers(x_b, index)
    return cp.where(last == cp.arange(last.size).reshape(last.shape), x_b[index], 0)


def insertion_plan(shape: Any, obj: Any, values_shape: Any, axis: Any) -> Any:
    """Where each element of `np.insert`'s result comes from, counting on from the array into the values."""
    old = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    new = old.size + np.arange(np.prod(values_shape, dtype=int)).reshape(values_shape)
    return cp.asarray(np.insert(old, obj, new, axis))
