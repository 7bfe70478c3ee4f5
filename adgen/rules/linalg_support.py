"""What the rules for matrices share: small formulas, and refusals that depend on values."""

import numpy as np

from adgen.rules.registry import Array, linear


def hermitian_transpose(a: Array) -> Array:
    return np.conj(a.mT) if np.iscomplexobj(a) else a.mT


def as_matrix(a: Array) -> Array:
    """Some of SciPy's functions take a number or a vector for a matrix."""
    return a if np.ndim(a) >= 2 else np.reshape(a, (1, -1))


def main_diagonal(a: Array) -> Array:
    return np.diagonal(a, 0, -2, -1)


def halving_mask(a: Array) -> Array:
    """Ones below the diagonal, and halves on it."""
    n, dtype = a.shape[-1], np.result_type(a)
    halves = np.tri(n, dtype=dtype) - 0.5 * np.eye(n, dtype=dtype)
    return halves


def halved_lower(a: Array) -> Array:
    """The lower triangle, with half of the diagonal."""
    return a * halving_mask(a)


def plus_hermitian_transpose(a: Array) -> Array:
    return a + hermitian_transpose(a)


def hermitian_from(a: Array, lower: bool) -> Array:
    """The matrix that LAPACK sees when it reads one triangle, and the real part of the diagonal."""
    return plus_hermitian_transpose(halved_lower(a if lower else hermitian_transpose(a)))


def imaginary_term(z: Array) -> Array:
    """`1j * z.imag`, which stays real for real `z`."""
    return z - np.real(z)


def refuse_if(derivative: Array, condition: Array, reason: str) -> Array:
    """The derivative itself, unless it is nonzero where no rule holds."""
    if np.any(condition) and np.any(derivative):
        raise NotImplementedError(reason)
    return np.positive(derivative)


@linear(refuse_if, ignores=("condition",))
def refuse_if_transpose(g: Array, derivative: Array, condition: Array, reason: str) -> Array:
    return refuse_if(g, condition, reason)
