"""`scipy.linalg`: matrix functions, and matrix equations by the implicit function theorem."""

import numpy as np
import scipy.linalg

from adgen.rules.linalg_support import as_matrix, hermitian_transpose, plus_hermitian_transpose, refuse_if
from adgen.rules.registry import Array, linear, tangent
from adgen.runtime.helpers import unbroadcast


def block_triangle(diagonal: Array, corner: Array) -> Array:
    """A function of this matrix has, in its corner, its derivative at `diagonal` along `corner`."""
    top = np.concatenate([diagonal, corner], axis=-1)
    return np.concatenate([top, np.concatenate([np.zeros_like(corner), diagonal], axis=-1)], axis=-2)


def corner_slope(function: Array, d: Array, a: Array) -> Array:
    # A large corner would cost accuracy, and one that is not finite would raise.
    size = np.max(abs(d), axis=(-2, -1), keepdims=True, initial=0)
    finite = np.isfinite(size)
    unit = np.where(finite, d, 0) / np.where(finite & (size > 0), size, 1)
    return size * function(block_triangle(a, unit))[..., : a.shape[-1], a.shape[-1] :]


def expm_slope(d: Array, a: Array) -> Array:
    return corner_slope(scipy.linalg.expm, d, a)


def logm_slope(d: Array, a: Array) -> Array:
    return corner_slope(scipy.linalg.logm, d, a)


def _matrix_function(function: Array, slope: Array) -> None:
    @tangent(function)
    def first(d: Array, out: Array, A: Array) -> Array:
        return slope(as_matrix(d), as_matrix(A))

    @tangent(slope, "a")
    def second(a_d: Array, out: Array, d: Array, a: Array) -> Array:
        n = a.shape[-1]
        return slope(block_triangle(a_d, np.zeros_like(d)), block_triangle(a, d))[..., :n, n:]


_matrix_function(scipy.linalg.expm, expm_slope)
_matrix_function(scipy.linalg.logm, logm_slope)


@linear(expm_slope)
def expm_slope_transpose(g: Array, d: Array, a: Array) -> Array:
    return expm_slope(g, a.mT)


@linear(logm_slope)
def logm_slope_transpose(g: Array, d: Array, a: Array) -> Array:
    return logm_slope(g, a.mT)


@tangent(scipy.linalg.sqrtm)
def sqrtm_tangent(d: Array, out: Array, A: Array) -> Array:
    # For a bare number, some versions of SciPy give the exponential.
    checked = refuse_if(d, np.ndim(A) < 2, "`sqrtm` has a rule for matrices only")
    return scipy.linalg.solve_sylvester(out, out, as_matrix(checked))


@linear(scipy.linalg.solve_sylvester, "q")
def sylvester_transpose(g: Array, a: Array, b: Array, q: Array) -> Array:
    return unbroadcast(scipy.linalg.solve_sylvester(a.mT, b.mT, g), q)


@tangent(scipy.linalg.solve_sylvester, "a")
def sylvester_left_tangent(d: Array, out: Array, a: Array, b: Array, q: Array) -> Array:
    return scipy.linalg.solve_sylvester(a, b, -d @ out)


@tangent(scipy.linalg.solve_sylvester, "b")
def sylvester_right_tangent(d: Array, out: Array, a: Array, b: Array, q: Array) -> Array:
    return scipy.linalg.solve_sylvester(a, b, -out @ d)


@linear(scipy.linalg.solve_continuous_lyapunov, "q")
def continuous_lyapunov_transpose(g: Array, a: Array, q: Array) -> Array:
    return unbroadcast(scipy.linalg.solve_continuous_lyapunov(as_matrix(a).mT, g), q)


@tangent(scipy.linalg.solve_continuous_lyapunov, "a")
def continuous_lyapunov_tangent(d: Array, out: Array, a: Array, q: Array) -> Array:
    moved = as_matrix(d)
    return scipy.linalg.solve_continuous_lyapunov(a, -(moved @ out + out @ hermitian_transpose(moved)))


@linear(scipy.linalg.solve_discrete_lyapunov, "q")
def discrete_lyapunov_transpose(g: Array, a: Array, q: Array, method: Array = None) -> Array:
    return unbroadcast(scipy.linalg.solve_discrete_lyapunov(a.mT, g, method), q)


@tangent(scipy.linalg.solve_discrete_lyapunov, "a")
def discrete_lyapunov_tangent(d: Array, out: Array, a: Array, q: Array, method: Array = None) -> Array:
    forcing = d @ out @ hermitian_transpose(a) + a @ out @ hermitian_transpose(d)
    return scipy.linalg.solve_discrete_lyapunov(a, forcing, method)


def _riccati_slope(discrete: bool, name: str, d: Array, x: Array, a: Array, b: Array, r: Array) -> Array:
    """The gain is optimal, so it can be held fixed, which leaves a Lyapunov equation."""
    projected = hermitian_transpose(b) @ x
    gain = np.linalg.solve(r + projected @ b, projected @ a) if discrete else np.linalg.solve(r, projected)
    closed_loop = hermitian_transpose(a - b @ gain)
    if name in ("q", "r"):
        half = 0.5 * (d if name == "q" else hermitian_transpose(gain) @ d @ gain)
    else:
        half = (closed_loop @ x if discrete else x) @ (d if name == "a" else -d @ gain)
    if discrete:
        return scipy.linalg.solve_discrete_lyapunov(closed_loop, plus_hermitian_transpose(half))
    return scipy.linalg.solve_continuous_lyapunov(closed_loop, -plus_hermitian_transpose(half))


def _riccati(function: Array, discrete: bool, name: str) -> None:
    @tangent(function, name)
    def rule(d: Array, out: Array, a: Array, b: Array, q: Array, r: Array, *, balanced: bool = True) -> Array:
        return _riccati_slope(discrete, name, as_matrix(d), out, as_matrix(a), as_matrix(b), as_matrix(r))


for _name in "abqr":
    _riccati(scipy.linalg.solve_continuous_are, False, _name)
    _riccati(scipy.linalg.solve_discrete_are, True, _name)
