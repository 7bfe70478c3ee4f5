"""Functions whose results are made of their operands' elements, picked or repeated.

Most are transposed by applying the function to the elements' positions, which tells where each came from.
"""

import numpy as np

from adgen.ir.nodes import Alias
from adgen.rules.outputs import accept_out
from adgen.rules.registry import Array, composite, constant, linear
from adgen.runtime.helpers import scatter_add, spread, unbroadcast


def positions(a: Array) -> Array:
    return np.reshape(np.arange(np.size(a)), np.shape(a))


def scattered(g: Array, a: Array, sources: Array) -> Array:
    """The adjoint of `a` in `np.ravel(a)[sources]`."""
    a_b = np.zeros(np.size(a), np.result_type(g))
    scatter_add(a_b, np.ravel(sources), np.ravel(g))
    return np.reshape(a_b, np.shape(a))


@linear(np.take)
def take_transpose(g: Array, a: Array, indices: Array, axis: Array = None, *, mode: Array = "raise") -> Array:
    if mode != "raise" or np.ndim(a) == 0:
        return scattered(g, a, np.take(positions(a), indices, axis, mode=mode))
    picked = np.asarray(indices, np.intp)
    if axis is None:
        return scattered(g, a, picked)
    a_b = np.zeros(np.shape(a), np.result_type(g))
    scatter_add(a_b, picked if axis == 0 else (*[slice(None)] * (axis % np.ndim(a)), picked), g)
    return a_b


def positions_along(a: Array, axis: int) -> Array:
    """They broadcast against `a`."""
    return np.expand_dims(np.arange(np.shape(a)[axis]), tuple([i for i in range(np.ndim(a)) if i != axis]))


@linear(np.take_along_axis)
def take_along_axis_transpose(g: Array, arr: Array, indices: Array, axis: Array = -1) -> Array:
    if axis is None or np.ndim(arr) == 1:
        return scattered(g, arr, indices)
    index = [
        np.asarray(indices) if i == axis % np.ndim(arr) else positions_along(arr, i)
        for i in range(np.ndim(arr))
    ]
    arr_b = np.zeros(np.shape(arr), np.result_type(g))
    scatter_add(arr_b, tuple(index), g)
    return arr_b


@linear(np.compress, "a", ignores=("condition",))
def compress_transpose(g: Array, condition: Array, a: Array, axis: Array = None) -> Array:
    return scattered(g, a, np.compress(condition, positions(a), axis))


@composite(np.extract)
def extract(condition: Array, arr: Array) -> Array:
    return np.ravel(arr)[np.flatnonzero(condition)]


@linear(np.delete)
def delete_transpose(g: Array, arr: Array, obj: Array, axis: Array = None) -> Array:
    if isinstance(obj, int) and np.ndim(arr) == 1:
        return np.concatenate([g[: obj % len(arr)], np.zeros(1, g.dtype), g[obj % len(arr) :]])
    return scattered(g, arr, np.delete(positions(arr), obj, axis))


@linear(np.resize)
def resize_transpose(g: Array, a: Array, new_shape: Array) -> Array:
    size = max(np.size(a), 1)
    laps = np.size(g) // size
    a_b = np.sum(np.reshape(np.ravel(g)[: laps * size], (laps, size)), axis=0)
    a_b[: np.size(g) - laps * size] += np.ravel(g)[laps * size :]
    return np.reshape(a_b[: np.size(a)], np.shape(a))


@linear(np.lib.stride_tricks.sliding_window_view, alias=Alias.MAYBE)
def sliding_window_transpose(g: Array, x: Array, window_shape: Array, axis: Array = None) -> Array:
    """Adds up the windows along one axis after another, an offset at a time."""
    axes = range(np.ndim(x)) if axis is None else [axis] if np.ndim(axis) == 0 else axis
    for along in [each % np.ndim(x) for each in axes][::-1]:
        count, width = g.shape[along], g.shape[-1]
        shape = (*g.shape[:along], count + width - 1, *g.shape[along + 1 : -1], 1)
        total = np.zeros_like(g, shape=shape)[..., 0]  # laid out as `g` is, so that the inner loops are long
        if width > count:  # the two play the same part
            for start in range(count):
                total[(*[slice(None)] * along, slice(start, start + width))] += np.swapaxes(g, along, -1)[
                    ..., start
                ]
        else:
            for start in range(width):
                total[(*[slice(None)] * along, slice(start, start + count))] += g[..., start]
        g = total
    return g


@linear(np.repeat)
def repeat_transpose(g: Array, a: Array, repeats: Array, axis: Array = None) -> Array:
    if np.ndim(repeats) != 0:
        return scattered(g, a, np.repeat(positions(a), repeats, axis))
    shape = np.shape(a)
    after = len(shape) if axis is None or not shape else axis % len(shape) + 1
    groups = np.reshape(g, (*shape[:after], repeats, *shape[after:]))
    # NumPy sums a short last axis far more slowly than it multiplies.
    return groups @ np.ones(repeats, groups.dtype) if after == len(shape) else np.sum(groups, axis=after)


def paired_lengths(outer: Array, inner: Array, ndim: int) -> tuple[int, ...]:
    """The shape that parts each axis of a block matrix into blocks and places within a block."""
    pairs = zip((1,) * (ndim - len(outer)) + outer, (1,) * (ndim - len(inner)) + inner, strict=True)
    return tuple([length for pair in pairs for length in pair])


@linear(np.tile)
def tile_transpose(g: Array, A: Array, reps: Array) -> Array:
    ndim = np.ndim(g)
    blocks = np.reshape(g, paired_lengths((reps,) if np.ndim(reps) == 0 else tuple(reps), np.shape(A), ndim))
    total = np.sum(blocks, axis=tuple(range(0, 2 * ndim, 2)))
    return total if ndim == np.ndim(A) else np.reshape(total, np.shape(A))


@linear(np.diag, alias=Alias.MAYBE)
def diag_transpose(g: Array, v: Array, k: int = 0) -> Array:
    if np.ndim(v) == 1:
        return np.diag(g, k)
    v_b = np.zeros(np.shape(v), np.result_type(g))
    i = np.arange(len(g))
    v_b[i - k if k < 0 else i, i + k if k > 0 else i] = g
    return v_b


@composite(np.diagflat)
def diagflat(v: Array, k: int = 0) -> Array:
    return np.diag(np.ravel(v), k)


@linear(np.diagonal, alias=Alias.MAYBE)
def diagonal_transpose(g: Array, a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    if np.ndim(a) == 2 and axis1 % 2 == 0:
        return diag_transpose(g, a, offset)
    return scattered(g, a, np.diagonal(positions(a), offset, axis1, axis2))


@linear(np.trace)
def trace_transpose(
    g: Array, a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Array = None
) -> Array:
    diagonal_b = spread(g if np.ndim(a) == 2 else g[..., None], np.diagonal(a, offset, axis1, axis2))
    return diagonal_transpose(diagonal_b, a, offset, axis1, axis2)


@linear(np.tril)
def tril_transpose(g: Array, m: Array, k: int = 0) -> Array:
    return np.tril(g, k) if np.ndim(m) > 1 else unbroadcast(np.tril(g, k), m)


@linear(np.triu)
def triu_transpose(g: Array, m: Array, k: int = 0) -> Array:
    return np.triu(g, k) if np.ndim(m) > 1 else unbroadcast(np.triu(g, k), m)


accept_out(np.take, 3, "mode")
accept_out(np.compress, 3)
accept_out(np.trace, 5)


def picked_from_both(first: Array, second: Array, sources: Array) -> Array:
    """`sources` counts through the elements of `first`, and on through those of `second`."""
    return np.concatenate([np.ravel(first), np.ravel(np.asarray(second, first.dtype))])[sources]


def insertion_sources(arr: Array, obj: Array, values: Array, axis: Array) -> Array:
    return np.insert(positions(arr), obj, arr.size + positions(values), axis)


@composite(np.insert)
def insert(arr: Array, obj: Array, values: Array, axis: Array = None) -> Array:
    arr = np.asarray(arr)
    if isinstance(obj, int) and arr.ndim == 1 and np.ndim(values) == 0 and axis in (None, 0, -1):
        if abs(obj) > len(arr):
            raise IndexError("the index of an insertion is out of bounds")
        return np.concatenate([arr[:obj], np.full(1, values, arr.dtype), arr[obj:]])
    return picked_from_both(arr, values, insertion_sources(arr, obj, values, axis))


constant(insertion_sources)
