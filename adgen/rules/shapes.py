"""Functions that copy, convert or rearrange elements. Indexing belongs to the transformations themselves."""

import numpy as np

from adgen.ir.nodes import Alias
from adgen.rules.registry import Array, linear
from adgen.runtime import helpers
from adgen.runtime.helpers import unbroadcast


@linear((np.copy, helpers.snapshot, helpers.preserve))
def copy_transpose(g: Array, a: Array, order: str = "K") -> Array:
    return g


# The compiler takes a nested list apart again, item by item.
@linear(np.array)
def array_transpose(g: Array, object: Array, dtype: Array = None, *, order: str = "K") -> Array:
    return g


@linear((np.asarray, np.asanyarray), alias=Alias.MAYBE)
def asarray_transpose(g: Array, a: Array, dtype: Array = None, order: Array = None) -> Array:
    return g


@linear(helpers.cast, alias=Alias.MAYBE, ignores=("x",))
def cast_transpose(g: Array, value: Array, x: Array) -> Array:
    return g


@linear(np.full, "fill_value")
def full_transpose(g: Array, shape: Array, fill_value: Array, dtype: Array = None) -> Array:
    return unbroadcast(g, fill_value)


@linear(np.real, alias=Alias.MAYBE)
def real_transpose(g: Array, val: Array) -> Array:
    return g


@linear(np.imag, alias=Alias.MAYBE)
def imag_transpose(g: Array, val: Array) -> Array:
    return -1j * g


@linear(np.conj)
def conj_transpose(g: Array, x: Array) -> Array:
    return np.conj(g)


@linear(np.reshape, alias=Alias.MAYBE)
def reshape_transpose(g: Array, a: Array, shape: Array, order: str = "C") -> Array:
    if order == "C":
        return np.reshape(g, np.shape(a))
    if order != "F":
        raise NotImplementedError("an `order` that depends on the memory layout")
    return np.reshape(g, np.shape(a), order="F")


@linear(np.ravel, alias=Alias.MAYBE)
def ravel_transpose(g: Array, a: Array, order: str = "C") -> Array:
    return reshape_transpose(g, a, -1, order)


@linear(np.transpose, alias=Alias.VIEW)
def transpose_transpose(g: Array, a: Array, axes: Array = None) -> Array:
    if axes is None:
        return np.transpose(g)
    forward = [axis % len(axes) for axis in axes]
    return np.transpose(g, [forward.index(axis) for axis in range(len(axes))])


@linear(np.swapaxes, alias=Alias.VIEW)
def swapaxes_transpose(g: Array, a: Array, axis1: int, axis2: int) -> Array:
    return np.swapaxes(g, axis1, axis2)


@linear(np.expand_dims, alias=Alias.VIEW)
def expand_dims_transpose(g: Array, a: Array, axis: Array) -> Array:
    return np.reshape(g, np.shape(a))


@linear(np.diag, alias=Alias.MAYBE)
def diag_transpose(g: Array, v: Array, k: int = 0) -> Array:
    if np.ndim(v) == 1:
        return np.diag(g, k)
    v_b = np.zeros(np.shape(v), np.result_type(g))
    for i in range(len(g)):
        v_b[i + max(-k, 0), i + max(k, 0)] = g[i]
    return v_b


@linear(np.concatenate)
def concatenate_transpose(g: Array, arrays: Array, axis: Array = 0) -> Array:
    pieces, start = [], 0
    for a in arrays:
        if axis is None:
            stop = start + np.size(a)
            pieces.append(np.reshape(g[start:stop], np.shape(a)))
        else:
            stop = start + np.shape(a)[axis]
            before = (slice(None),) * axis if axis >= 0 else (...,)
            after = () if axis >= 0 else (slice(None),) * (-1 - axis)
            pieces.append(g[(*before, slice(start, stop), *after)])
        start = stop
    return pieces


@linear(np.stack)
def stack_transpose(g: Array, arrays: Array, axis: int = 0) -> Array:
    return g if axis == 0 else np.moveaxis(g, axis, 0)


@linear(np.moveaxis, alias=Alias.VIEW)
def moveaxis_transpose(g: Array, a: Array, source: Array, destination: Array) -> Array:
    return np.moveaxis(g, destination, source)
