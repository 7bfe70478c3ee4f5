"""Linear systems, inverses and determinants."""

import numpy as np

from adgen.rules.linalg_support import imaginary_term, main_diagonal
from adgen.rules.outputs import check_shape, dotted_into
from adgen.rules.reductions import product_of_others
from adgen.rules.registry import Array, adjoint, composite, linear, tangent
from adgen.runtime.helpers import chain, is_on_host, unbroadcast


def as_columns(x: Array, b: Array) -> Array:
    """Makes a column of `x` if the right-hand side `b` is one vector."""
    return x[..., None] if b.ndim == 1 else x


def from_columns(x: Array, b: Array) -> Array:
    return x[..., 0] if b.ndim == 1 else x


def solve_like(a: Array, rhs: Array, b: Array) -> Array:
    """Solves for a right-hand side that is shaped like the solution for `b`."""
    if a.ndim == 2:
        return np.linalg.solve(a, rhs)
    return from_columns(np.linalg.solve(a, as_columns(rhs, b)), b)


def times_solution(a: Array, x: Array, b: Array) -> Array:
    return a @ x if a.ndim == 2 else from_columns(a @ as_columns(x, b), b)


def solve_transposed(a: Array, g: Array, b: Array, x: Array) -> Array:
    """Solves with the transpose of `a`, given that `a @ x == b`."""
    # In the quadratic form `b @ solve(a, b)`, a symmetric matrix needs no second factorisation.
    if a.ndim == 2 and b.ndim == 1 and len(b) >= 48 and is_on_host(b):
        largest = np.argmax(abs(b))
        ratio = g[largest] / b[largest] if b[largest] else 0
        is_multiple = (abs(g - ratio * b) <= 4 * np.finfo(x.dtype).eps * abs(g)).all()
        if is_multiple and (a == a.T).all():
            return ratio * x
    return solve_like(a.mT, g, b)


@linear(solve_transposed, "g", ignores=("b", "x"))
def solve_transposed_transpose(h: Array, a: Array, g: Array, b: Array, x: Array) -> Array:
    return solve_like(a, h, b)


@tangent(solve_transposed, "a")
def solve_transposed_tangent(d: Array, out: Array, a: Array, g: Array, b: Array, x: Array) -> Array:
    return solve_like(a.mT, times_solution(d.mT, -out, b), b)


@tangent(np.linalg.solve, "a")
def solve_matrix_tangent(d: Array, out: Array, a: Array, b: Array) -> Array:
    return solve_like(a, times_solution(d, -out, b), b)


@tangent(np.linalg.solve, "b")
def solve_rhs_tangent(d: Array, out: Array, a: Array, b: Array) -> Array:
    return np.linalg.solve(a, d)


@adjoint(np.linalg.solve, "a")
def solve_matrix_b(g: Array, out: Array, a: Array, b: Array) -> Array:
    left = solve_transposed(a, g, b, out)
    whole = left[..., None] * -out[..., None, :] if b.ndim == 1 else left @ -out.mT
    return whole if b.ndim <= 2 else unbroadcast(whole, a)


@adjoint(np.linalg.solve, "b")
def solve_rhs_b(g: Array, out: Array, a: Array, b: Array) -> Array:
    whole = solve_transposed(a, g, b, out)
    return whole if a.ndim == 2 else unbroadcast(whole, b)


def inverse_or_infinite(a: Array) -> Array:
    """The inverse, with entries that are not finite in place of an exception."""
    try:
        return np.linalg.inv(a)
    except np.linalg.LinAlgError:
        return cofactors(a).mT / np.linalg.det(a)[..., None, None]


@tangent((np.linalg.inv, inverse_or_infinite))
def inv_tangent(d: Array, out: Array, a: Array) -> Array:
    return -(out @ d @ out)


def cofactors(a: Array, determinant: Array = None) -> Array:
    """The gradient of the determinant, which singular matrices have too."""
    determinant = np.linalg.det(a) if determinant is None else np.asarray(determinant)
    if (abs(determinant) >= np.finfo(determinant.dtype).tiny).all() or not np.isfinite(a).all():
        return determinant[..., None, None] * np.linalg.inv(a).mT
    u, s, vh = np.linalg.svd(a)
    return np.linalg.det(u @ vh)[..., None, None] * np.conj((u * product_of_others(s)[..., None, :]) @ vh)


def cofactors_slope(d: Array, a: Array) -> Array:
    """The Hessian of the determinant times `d`, found in the basis where `a` is diagonal."""
    u, s, vh = np.linalg.svd(a)
    u_bar, vh_bar, on_diagonal = np.conj(u), np.conj(vh), np.eye(a.shape[-1], dtype=bool)
    rotated = u_bar.mT @ d @ vh_bar.mT
    without_pair = np.where(on_diagonal, 0, product_of_others(np.where(on_diagonal, 1, s[..., None, :])))
    slope = np.where(
        on_diagonal, without_pair @ main_diagonal(rotated)[..., None], -without_pair * rotated.mT
    )
    return np.linalg.det(u @ vh)[..., None, None] * (u_bar @ slope @ vh_bar)


@linear(cofactors_slope)
def cofactors_slope_transpose(g: Array, d: Array, a: Array) -> Array:
    return cofactors_slope(g, a)


@tangent(cofactors)
def cofactors_tangent(d: Array, out: Array, a: Array, determinant: Array = None) -> Array:
    return cofactors_slope(d, a)


@tangent(cofactors, "determinant")
def cofactors_shortcut_tangent(d: Array, out: Array, a: Array, determinant: Array = None) -> Array:
    return np.zeros_like(out)  # it moves only with `a`


@tangent(np.linalg.det)
def det_tangent(d: Array, out: Array, a: Array) -> Array:
    return np.sum(chain(d, cofactors(a, out)), axis=(-2, -1))


@tangent(np.linalg.slogdet, results=lambda a: type(np.linalg.slogdet(np.eye(1))))
def slogdet_tangent(d: Array, out: Array, a: Array) -> Array:
    slope = np.sum(chain(d, inverse_or_infinite(a).mT), axis=(-2, -1))
    return out[0] * imaginary_term(slope) if np.iscomplexobj(a) else np.zeros_like(out[0])[()], np.real(slope)


@composite(np.linalg.matrix_power)
def matrix_power(a: Array, n: int) -> Array:
    square = np.linalg.inv(a) if n < 0 else np.asarray(a)
    remaining = abs(n)
    power = np.zeros_like(square) + np.eye(square.shape[-1], dtype=square.dtype)
    while remaining > 0:
        if remaining % 2 == 1:
            power = power @ square
        remaining = remaining // 2
        if remaining > 0:
            square = square @ square
    return power


@composite(np.linalg.multi_dot)
def multi_dot(arrays: Array, *, out: Array = None) -> Array:
    # A vector at the end is cheapest to start from.
    if np.ndim(arrays[-1]) == 1:
        product = arrays[-1]
        for factor in arrays[-2::-1]:
            product = np.dot(factor, product)
    else:
        product = arrays[0]
        for factor in arrays[1:]:
            product = np.dot(product, factor)
    check_shape(out, product, np.linalg.multi_dot, arrays)
    if out is not None and np.size(out) == np.size(product):  # it may have axes for the vectors at the ends
        dotted_into(out, np.reshape(product, np.shape(out)))
        return np.reshape(out, np.shape(product))[()]
    return product


@composite(np.linalg.tensorsolve)
def tensorsolve(a: Array, b: Array, axes: Array = None) -> Array:
    if axes is not None:
        a = np.moveaxis(a, axes, tuple(range(-len(axes), 0)))
    flat = np.linalg.solve(np.reshape(a, (np.size(b), np.size(b))), np.ravel(b))
    return np.reshape(flat, np.shape(a)[np.ndim(b) :])


@composite(np.linalg.tensorinv)
def tensorinv(a: Array, ind: int = 2) -> Array:
    inverse = np.linalg.inv(np.reshape(a, (np.prod(np.shape(a)[ind:]), -1)))
    return np.reshape(inverse, np.shape(a)[ind:] + np.shape(a)[:ind])
