"""Matrix products and other contractions."""

import operator

import numpy as np

from adgen.rules.registry import Array, linear
from adgen.runtime.helpers import unbroadcast


@linear((operator.matmul, np.matmul), "a")
def matmul_left_b(g: Array, a: Array, b: Array) -> Array:
    """The adjoint of `a` in `a @ b`."""
    if b.ndim == 1:
        return g * b if a.ndim == 1 else g[..., None] * b
    if a.ndim == 1:
        return b @ g if b.ndim == 2 else unbroadcast((b @ g[..., None])[..., 0], a)
    return g @ b.T if b.ndim == 2 else unbroadcast(g @ b.swapaxes(-1, -2), a)


@linear(operator.matmul, "b")
def matmul_right_b(g: Array, a: Array, b: Array) -> Array:
    """The adjoint of `b` in `a @ b`."""
    if a.ndim == 1:
        return g * a if b.ndim == 1 else a[:, None] * g[..., None, :]
    if b.ndim == 1:
        return g @ a if a.ndim == 2 else unbroadcast((g[..., None, :] @ a)[..., 0, :], b)
    return a.T @ g if a.ndim == 2 else unbroadcast(a.swapaxes(-1, -2) @ g, b)


@linear(np.dot, "a")
def dot_left_b(g: Array, a: Array, b: Array) -> Array:
    """The adjoint of `a` in `np.dot(a, b)`."""
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return unbroadcast(g * b, a)
    if b.ndim <= 2:
        return matmul_left_b(g, a, b)
    return np.tensordot(g, b.swapaxes(-1, -2), b.ndim - 1)


@linear(np.dot, "b")
def dot_right_b(g: Array, a: Array, b: Array) -> Array:
    """The adjoint of `b` in `np.dot(a, b)`."""
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return unbroadcast(g * a, b)
    if b.ndim <= 2:
        return matmul_right_b(g, a, b)
    leading = list(range(a.ndim - 1))
    return np.tensordot(g, a, (leading, leading)).swapaxes(-1, -2)


def _flat(a: Array) -> Array:
    return a if np.ndim(a) == 1 else np.ravel(a)


def _shaped_like(flat: Array, a: Array) -> Array:
    return flat if np.ndim(a) == 1 else np.reshape(flat, np.shape(a))


@linear(np.outer, "a")
def outer_left_b(g: Array, a: Array, b: Array) -> Array:
    return _shaped_like(g @ _flat(b), a)


@linear(np.outer, "b")
def outer_right_b(g: Array, a: Array, b: Array) -> Array:
    return _shaped_like(_flat(a) @ g, b)
