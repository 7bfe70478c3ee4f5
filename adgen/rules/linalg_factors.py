"""The Cholesky and QR factorisations, and the triangular algebra that NumPy lacks."""

import numpy as np

from adgen.rules.linalg_spectral import with_completion
from adgen.rules.linalg_support import (
    halved_lower,
    halving_mask,
    hermitian_transpose,
    plus_hermitian_transpose,
)
from adgen.rules.registry import Array, adjoint, linear, tangent
from adgen.runtime.helpers import is_on_host


def invert_by_halves(lower: Array, inverse: Array) -> None:
    """Fills in `inverse`, so that most of the work is in products and nothing is copied twice."""
    half = lower.shape[-1] // 2
    if half <= 20:
        inverse[...] = np.linalg.inv(lower)
        return
    first, second = inverse[..., :half, :half], inverse[..., half:, half:]
    invert_by_halves(lower[..., :half, :half], first)
    invert_by_halves(lower[..., half:, half:], second)
    corner = lower[..., half:, :half] @ first
    corner *= -1
    np.matmul(second, corner, out=inverse[..., half:, :half])


def lower_inverse(lower: Array) -> Array:
    inverse = np.zeros(lower.shape, lower.dtype)
    invert_by_halves(lower, inverse)
    return inverse


@tangent(lower_inverse)
def lower_inverse_tangent(d: Array, out: Array, lower: Array) -> Array:
    return -(out @ np.tril(d) @ out)


def halved_lower_product(lower: Array, other: Array) -> Array:
    """`halved_lower(lower.mT @ other)`, by blocks of rows that skip the zeros."""
    n, height = lower.shape[-1], 96
    if n <= height:
        return halved_lower(lower.mT @ other)
    product = np.zeros(other.shape, np.result_type(lower, other))
    for start in range(0, n, height):
        stop = start + height
        product[..., start:stop, :stop] = lower[..., start:, start:stop].mT @ other[..., start:, :stop]
        product[..., start:stop, start:stop] = halved_lower(product[..., start:stop, start:stop])
    return product


def cholesky_pushforward(d: Array, factor: Array) -> Array:
    inverse, mask = lower_inverse(factor), halving_mask(factor)
    lower = d * mask
    return factor @ (inverse @ plus_hermitian_transpose(lower) @ hermitian_transpose(inverse) * mask)


def cholesky_pullback(g: Array, factor: Array) -> Array:
    """The transpose of the symbolic rule in Murray, "Differentiation of the Cholesky decomposition"."""
    inverse = lower_inverse(factor)
    diagonal = g.diagonal(0, -2, -1)
    if is_on_host(g) and np.count_nonzero(g != 0) == np.count_nonzero(diagonal):  # as for a log-determinant
        inner = (diagonal * factor.diagonal(0, -2, -1)).real[..., None] * inverse.conj()
    else:
        inner = plus_hermitian_transpose(halved_lower_product(factor, g)) @ inverse.conj()
    return halved_lower_product(inverse, inner)


@linear(cholesky_pullback)
def cholesky_pullback_transpose(h: Array, g: Array, factor: Array) -> Array:
    return cholesky_pushforward(h, factor)


@tangent(cholesky_pullback, "factor")
def cholesky_pullback_tangent(d: Array, out: Array, g: Array, factor: Array) -> Array:
    inverse, moved = lower_inverse(factor), np.tril(d).mT
    half = inverse.mT @ (halved_lower(moved @ g) @ np.conj(inverse) - moved @ plus_hermitian_transpose(out))
    return halved_lower(plus_hermitian_transpose(half))


@tangent(np.linalg.cholesky)
def cholesky_tangent(d: Array, out: Array, a: Array, *, upper: bool = False) -> Array:
    return cholesky_pushforward(d.mT, out.mT).mT if upper else cholesky_pushforward(d, out)


@adjoint(np.linalg.cholesky)
def cholesky_b(g: Array, out: Array, a: Array, *, upper: bool = False) -> Array:
    return cholesky_pullback(g.mT, out.mT).mT if upper else cholesky_pullback(g, out)


def _qr_results(a: Array, mode: str = "reduced") -> Array:
    return 1 if mode == "r" else type(np.linalg.qr(np.eye(1)))


def qr_slopes(d: Array, q: Array, r: Array) -> Array:
    """For reduced factors. The leading square of `r` fixes `q`, and its diagonal stays real."""
    rank = r.shape[-2]
    whitened = d[..., :rank] @ lower_inverse(r[..., :rank].mT).mT
    within = hermitian_transpose(q) @ whitened
    lower = halved_lower(within)
    rotation = lower - hermitian_transpose(lower)
    return whitened + q @ (rotation - within), np.triu(hermitian_transpose(q) @ d - rotation @ r)


@tangent(np.linalg.qr, results=_qr_results)
def qr_tangent(d: Array, out: Array, a: Array, mode: str = "reduced") -> Array:
    if mode == "reduced":
        return qr_slopes(d, out[0], out[1])
    if mode == "r":
        return qr_slopes(d, np.linalg.qr(a)[0], out)[1]
    if mode != "complete":
        raise NotImplementedError("this `mode` of `qr`")
    rank = min(a.shape[-2], a.shape[-1])
    q_d, r_d = qr_slopes(d, out[0][..., :rank], out[1][..., :rank, :])
    return with_completion(q_d, out[0]), np.concatenate([r_d, np.zeros_like(out[1][..., rank:, :])], axis=-2)
