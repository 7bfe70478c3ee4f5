"""The pseudo-inverse and least squares, at constant rank."""

import numpy as np

from adgen.rules.linalg_spectral import svdvals_tangent
from adgen.rules.linalg_support import hermitian_from, hermitian_transpose, refuse_if
from adgen.rules.registry import Array, composite, constant, tangent


def is_truncated(s: Array, rank: Array) -> Array:
    """Whether a cutoff dropped singular values that are more than rounding errors."""
    dropped = np.arange(s.shape[-1]) >= np.rint(np.real(rank))[..., None]
    return dropped & (s > 100 * np.finfo(s.dtype).eps * s[..., :1])


def cutoff_for(s: Array, rank: Array) -> Array:
    """A relative cutoff that keeps `rank` singular values."""
    if rank == 0 or rank == len(s):
        return s.dtype.type(rank == 0)
    return (s[rank - 1] + s[rank]) / (2 * s[0])


constant(is_truncated, cutoff_for)


def unless_truncated(d: Array, s: Array, rank: Array) -> Array:
    return refuse_if(
        d, is_truncated(s, rank), "there is no rule for a cutoff that drops nonzero singular values"
    )


def pseudo_inverse_slope(d: Array, inverse: Array, a: Array) -> Array:
    """Golub and Pereyra's formula, grouped so that no square of the longer side is formed."""
    moved, inverse_h = hermitian_transpose(d), hermitian_transpose(inverse)
    if a.shape[-2] >= a.shape[-1]:
        from_range = (inverse @ inverse_h) @ (moved - (moved @ a) @ inverse)
        inner = moved @ inverse_h
        return from_range + (inner - (inverse @ a) @ inner - inverse @ d) @ inverse
    from_null_space = (moved - inverse @ (a @ moved)) @ (inverse_h @ inverse)
    inner = inverse_h @ moved
    return from_null_space + inverse @ (inner - inner @ (a @ inverse) - d @ inverse)


def cut_pseudo_inverse_slope(d: Array, inverse: Array, a: Array) -> Array:
    rank = np.sum(a * inverse.mT, axis=(-2, -1))
    return pseudo_inverse_slope(unless_truncated(d, np.linalg.svdvals(a), rank), inverse, a)


@tangent(np.linalg.pinv)
def pinv_tangent(d: Array, out: Array, a: Array, rcond: Array = None, *, rtol: Array = None) -> Array:
    if rcond is None and rtol is None:
        return pseudo_inverse_slope(d, out, a)
    return cut_pseudo_inverse_slope(d, out, a)


@composite(np.linalg.pinv)
def pinv(a: Array, rcond: Array = None, hermitian: bool = False) -> Array:
    return np.linalg.pinv(hermitian_from(np.asarray(a), True) if hermitian else a, rcond)


def _residuals_slope(moved: Array, out: Array, a: Array, b: Array) -> Array:
    """The sums of squares are empty unless the system is overdetermined and of full rank."""
    slope = np.ravel(2 * np.real(np.sum(np.conj(b - a @ out[0]) * moved, axis=0)))
    return np.reshape(slope[: np.size(out[1])], np.shape(out[1]))


@tangent(np.linalg.lstsq, "a", results=lambda *args, **kwargs: 4)
def lstsq_matrix_tangent(d: Array, out: Array, a: Array, b: Array, rcond: Array = None) -> Array:
    x, _, rank, s = out
    inverse = np.linalg.pinv(a, cutoff_for(s, rank))
    checked = unless_truncated(d, s, rank)
    moved, inverse_h, checked_h = checked @ x, hermitian_transpose(inverse), hermitian_transpose(checked)
    free = checked_h @ (inverse_h @ x)
    x_d = inverse @ (inverse_h @ (checked_h @ (b - a @ x)) - moved - a @ free) + free
    return x_d, _residuals_slope(-moved, out, a, b), 0.0, svdvals_tangent(d, s, a)


@tangent(np.linalg.lstsq, "b")
def lstsq_rhs_tangent(d: Array, out: Array, a: Array, b: Array, rcond: Array = None) -> Array:
    inverse = np.linalg.pinv(a, cutoff_for(out[3], out[2]))
    return inverse @ d, _residuals_slope(d, out, a, b), 0.0, np.zeros_like(out[3])
