"""Functions that call the user's own over parts of an array."""

import math

import numpy as np

from adgen.ir.nodes import Callee
from adgen.rules.axes import axis_moved
from adgen.rules.registry import Array, composite


@composite(np.apply_along_axis)
def apply_along_axis(func1d: Callee, axis: int, arr: Array, *args: Array, **kwargs: Array) -> Array:
    lines = axis_moved(np.asarray(arr), axis, -1)
    outer = lines.shape[:-1]
    if lines.ndim == 1:
        return np.array(func1d(lines, *args, **kwargs))
    first = np.asarray(func1d(lines[(0,) * len(outer)], *args, **kwargs))
    results = np.zeros((*outer, *first.shape), first.dtype)
    results[(0,) * len(outer)] = first
    for position in range(1, math.prod(outer)):
        index = (position,) if len(outer) == 1 else np.unravel_index(position, outer)
        results[index] = func1d(lines[index], *args, **kwargs)
    start = axis % lines.ndim
    return np.moveaxis(results, tuple(range(-first.ndim, 0)), tuple(range(start, start + first.ndim)))


@composite(np.apply_over_axes)
def apply_over_axes(func: Callee, a: Array, axes: Array) -> Array:
    a = np.asarray(a)
    for given in (axes,) if np.ndim(axes) == 0 else axes:
        axis = given % a.ndim
        reduced = func(a, axis)
        a = reduced if np.ndim(reduced) == a.ndim else np.expand_dims(reduced, axis)
    return a


@composite(np.vectorize.__call__)
def vectorized_call(self: Array, *args: Array, **kwargs: Array) -> Array:
    if self.signature or self.excluded or not (args or kwargs):
        raise NotImplementedError("`np.vectorize` with a signature or excluded arguments")

    def call(values: list[Array]) -> Array:
        return self.pyfunc(*values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True)))

    arrays = np.broadcast_arrays(*args, *kwargs.values())
    columns = [np.ravel(array) for array in arrays]
    results, dtypes = [], self.otypes
    if dtypes is None:
        # NumPy learns the dtypes from an extra call.
        first = call([column[0] for column in columns])
        dtypes = [np.result_type(part) for part in (first if isinstance(first, tuple) else (first,))]
        results = [first] if self.cache else []
    for i in range(len(results), len(columns[0])):
        results.append(call([column[i].item() for column in columns]))
    shape = arrays[0].shape
    if len(dtypes) == 1:
        return np.reshape(np.array(results, dtypes[0]), shape)
    outputs = [np.array([row[k] for row in results], dtype) for k, dtype in enumerate(dtypes)]
    return tuple([np.reshape(output, shape) for output in outputs])
