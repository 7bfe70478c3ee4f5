"""Shapes seeds and results for the sweeps, which keep their directions along a last axis.

These are inlined where ranks are known, and otherwise copied into the generated module.
"""

import numpy as np

from adgen.rules.registry import Array


def is_complex(x: Array) -> bool:
    """Unlike `np.iscomplexobj`, it is settled ahead of time even where the dtype is not known."""
    return bool(np.iscomplexobj(x))


def checked_seed(seed: Array, x: Array) -> Array:
    if np.shape(seed) != np.shape(x):
        raise ValueError(
            f"the seed has shape {np.shape(seed)}, but the value it belongs to has {np.shape(x)}"
        )
    return np.asarray(seed, np.result_type(x, 0.0))[()]


def directions_last(seed: Array, x: Array, count: int) -> Array:
    wanted = (count, *np.shape(x))
    if np.shape(seed) != wanted:
        raise ValueError(f"the seed has shape {np.shape(seed)}, but {count} directions need {wanted}")
    return np.moveaxis(np.asarray(seed, np.result_type(x, 0.0)), 0, -1)


def directions_first(derivative: Array) -> Array:
    return np.moveaxis(derivative, -1, 0)


def directions_for(x: Array, rows: Array) -> Array:
    """A seed for `x`, from a matrix that has a row for each of its elements."""
    rows = rows if rows.dtype == np.result_type(x) else np.asarray(rows, np.result_type(x))
    return rows if np.ndim(x) == 1 else np.reshape(rows, (*np.shape(x), rows.shape[1]))


def unit_vectors_for(x: Array, start: int, width: int) -> Array:
    """Columns of the identity, from `start` on, as a seed for `x`."""
    return directions_for(x, np.eye(np.size(x), width, -start, dtype=np.result_type(x)))


def coloured_seeds(colours: Array, start: int, width: int) -> Array:
    """A row for each element, which moves in the direction of its colour. The first direction is `start`."""
    wanted = np.asarray(np.arange(start, start + width), colours.dtype)
    return np.asarray(colours[:, None] == wanted, float)


def as_columns(derivative: Array) -> Array:
    if derivative.ndim == 2:
        return derivative
    return np.reshape(derivative, (derivative[..., 0].size, derivative.shape[-1]))


def block_of(matrix: Array, y: Array, x: Array) -> Array:
    """The Jacobian of `y` in `x`, with the axes of both."""
    if np.ndim(y) == 1 and np.ndim(x) == 1:
        return matrix
    return np.reshape(matrix, (*np.shape(y), *np.shape(x)))[()]
