"""`numpy.linalg`."""

import numpy as np

from adgen.rules.registry import Array, linear, tangent
from adgen.runtime.helpers import unbroadcast


@linear(np.linalg.solve, "b")
def solve_transpose(g: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1 and a.ndim > 2:
        return unbroadcast(np.linalg.solve(a.mT, g[..., None])[..., 0], b)
    return unbroadcast(np.linalg.solve(a.mT, g), b)


@tangent(np.linalg.solve, "a")
def solve_tangent(d: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1 and a.ndim > 2:
        return np.linalg.solve(a, d @ -out[..., None])[..., 0]
    return np.linalg.solve(a, d @ -out)


@tangent(np.linalg.inv)
def inv_tangent(d: Array, out: Array, a: Array) -> Array:
    return -(out @ d @ out)


@tangent(np.linalg.cholesky)
def cholesky_tangent(d: Array, out: Array, a: Array) -> Array:
    # Only the lower triangle is read, and only the real part of the diagonal.
    n = a.shape[-1]
    lower = d * (np.tri(n) - 0.5 * np.eye(n))
    inverse = np.linalg.inv(out)
    whitened = inverse @ (lower + np.conj(lower.mT)) @ np.conj(inverse.mT)
    return out @ (whitened * (np.tri(n) - 0.5 * np.eye(n)))
