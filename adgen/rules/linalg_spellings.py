"""The array API's spellings in `numpy.linalg`, which work on the last axes."""

import numpy as np

from adgen.rules.registry import Array, composite


@composite(np.linalg.diagonal)
def diagonal(x: Array, /, *, offset: int = 0) -> Array:
    return np.diagonal(x, offset, -2, -1)


@composite(np.linalg.trace)
def trace(x: Array, /, *, offset: int = 0, dtype: Array = None) -> Array:
    return np.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


@composite(np.linalg.cross)
def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    if np.shape(x1)[axis] != 3 or np.shape(x2)[axis] != 3:
        raise ValueError("Both input arrays must be (arrays of) 3-dimensional vectors")
    return np.cross(x1, x2, axis=axis)


@composite(np.linalg.outer)
def outer(x1: Array, x2: Array, /) -> Array:
    if np.ndim(x1) != 1 or np.ndim(x2) != 1:
        raise ValueError("Input arrays must be one-dimensional")
    return np.outer(x1, x2)


@composite(np.linalg.tensordot)
def tensordot(x1: Array, x2: Array, /, *, axes: Array = 2) -> Array:
    return np.tensordot(x1, x2, axes)


@composite(np.linalg.matmul)
def matmul(x1: Array, x2: Array, /) -> Array:
    return np.matmul(x1, x2)


@composite(np.linalg.matrix_transpose)
def matrix_transpose(x: Array, /) -> Array:
    return np.swapaxes(x, -1, -2)


@composite(np.linalg.vecdot)
def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    return np.vecdot(np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1))
