"""Joining and splitting arrays."""

import numpy as np

from adgen.rules.axes import flat, sliced, with_leading_axes
from adgen.rules.outputs import accept_out, written_to
from adgen.rules.registry import Array, composite, linear
from adgen.rules.shapes import at_least_1d, at_least_2d, at_least_3d


@linear(np.concatenate)
def concatenate_transpose(g: Array, arrays: Array, axis: Array = 0, *, dtype: Array = None) -> Array:
    pieces, start = [], 0
    for a in arrays:
        if axis is None:
            stop = start + np.size(a)
            pieces.append(np.reshape(g[start:stop], np.shape(a)))
        else:
            stop = start + np.shape(a)[axis]
            pieces.append(sliced(g, axis, start, stop))
        start = stop
    return np.array(pieces) if isinstance(arrays, np.ndarray) else pieces


@linear(np.stack)
def stack_transpose(g: Array, arrays: Array, axis: int = 0, *, dtype: Array = None) -> Array:
    return g if axis == 0 else np.moveaxis(g, axis, 0)


accept_out(np.concatenate, 2, deliver=written_to)
accept_out(np.stack, 2, deliver=written_to)


def _joined(arrays: list[Array], axis: int, dtype: Array) -> Array:
    return np.concatenate(arrays, axis) if dtype is None else np.concatenate(arrays, axis, dtype=dtype)


@composite(np.hstack)
def hstack(tup: Array, *, dtype: Array = None) -> Array:
    arrays = [at_least_1d(a) for a in tup]
    return _joined(arrays, 0 if arrays[0].ndim == 1 else 1, dtype)


@composite(np.vstack)
def vstack(tup: Array, *, dtype: Array = None) -> Array:
    return _joined([at_least_2d(a) for a in tup], 0, dtype)


@composite(np.dstack)
def dstack(tup: Array) -> Array:
    return np.concatenate([at_least_3d(a) for a in tup], 2)


def _as_columns(a: Array) -> Array:
    a = np.asarray(a)
    return a if a.ndim >= 2 else at_least_1d(a)[:, None]


@composite(np.column_stack)
def column_stack(tup: Array) -> Array:
    return np.concatenate([_as_columns(a) for a in tup], 1)


@composite(np.append)
def append(arr: Array, values: Array, axis: Array = None) -> Array:
    if axis is None:
        return np.concatenate([flat(arr), flat(values)])
    return np.concatenate([arr, values], axis)


def _depth(blocks: Array) -> int:
    return 1 + _depth(blocks[0]) if isinstance(blocks, list) else 0


def _highest_rank(blocks: Array) -> int:
    return max([_highest_rank(part) for part in blocks]) if isinstance(blocks, list) else np.ndim(blocks)


def _assembled(blocks: Array, depth: int, ndim: int) -> Array:
    if depth > 0:
        return np.concatenate([_assembled(part, depth - 1, ndim) for part in blocks], -depth)
    return with_leading_axes(np.asarray(blocks), ndim)


@composite(np.block)
def block(arrays: Array) -> Array:
    depth = _depth(arrays)
    return _assembled(arrays, depth, max(depth, _highest_rank(arrays))) if depth else np.array(arrays)


def _expanded(item: Array) -> Array:
    """One item of `np.r_` or `np.c_`. Python numbers stay, so that they take the arrays' dtype."""
    if isinstance(item, slice):
        return _points(item)
    if isinstance(item, str):
        raise NotImplementedError("a directive string in `np.r_` or `np.c_`")
    return item if np.isscalar(item) else np.asarray(item)


def _points(item: Array) -> Array:
    start, step = 0 if item.start is None else item.start, 1 if item.step is None else item.step
    if np.iscomplexobj(step):
        return np.linspace(start, item.stop, int(abs(step)))
    return np.arange(start, item.stop, step)


def _items(key: Array) -> list[Array]:
    items = [_expanded(item) for item in (key if isinstance(key, tuple) else (key,))]
    dtype = np.result_type(*items)
    return [np.asarray(item, dtype) for item in items]


@composite(np.r_.__getitem__)
def along_rows(key: Array) -> Array:
    return np.concatenate([at_least_1d(item) for item in _items(key)])


@composite(np.c_.__getitem__)
def along_columns(key: Array) -> Array:
    return np.concatenate([_as_columns(item) for item in _items(key)], -1)


@composite(np.array_split)
def array_split(ary: Array, indices_or_sections: Array, axis: int = 0) -> list[Array]:
    ary = np.asarray(ary)
    if np.ndim(indices_or_sections) == 0:
        size, longer = divmod(ary.shape[axis], indices_or_sections)
        cuts = [i * size + min(i, longer) for i in range(1, indices_or_sections)]
    else:
        cuts = [*indices_or_sections]
    return [sliced(ary, axis, start, stop) for start, stop in zip([None, *cuts], [*cuts, None], strict=True)]


@composite(np.split)
def split(ary: Array, indices_or_sections: Array, axis: int = 0) -> list[Array]:
    if np.ndim(indices_or_sections) == 0 and np.shape(ary)[axis] % indices_or_sections:
        raise ValueError("array split does not result in an equal division")
    return array_split(ary, indices_or_sections, axis)


@composite(np.hsplit)
def hsplit(ary: Array, indices_or_sections: Array) -> list[Array]:
    return split(ary, indices_or_sections, 1 if np.ndim(ary) > 1 else 0)


@composite(np.vsplit)
def vsplit(ary: Array, indices_or_sections: Array) -> list[Array]:
    if np.ndim(ary) < 2:
        raise ValueError("vsplit only works on arrays of 2 or more dimensions")
    return split(ary, indices_or_sections, 0)


@composite(np.dsplit)
def dsplit(ary: Array, indices_or_sections: Array) -> list[Array]:
    return split(ary, indices_or_sections, 2)
