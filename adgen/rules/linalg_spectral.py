"""Eigenvalues, singular values and their vectors.

The vectors' derivatives divide by the gaps between the values. Where a gap closes, the rules raise if the
derivative couples the two vectors. Complex vectors keep the phase that LAPACK gives them.
"""

import numpy as np

from adgen.rules.linalg_support import (
    hermitian_from,
    hermitian_transpose,
    imaginary_term,
    main_diagonal,
    refuse_if,
)
from adgen.rules.registry import Array, composite, constant, linear, tangent

TIES_HAVE_NO_DERIVATIVE = "the vectors of repeated eigenvalues or singular values have no derivative"


def gaps_between(values: Array) -> Array:
    """Entry (i, j) is `values[j] - values[i]`, and infinite on the diagonal."""
    return np.where(np.eye(values.shape[-1], dtype=bool), np.inf, values[..., None, :] - values[..., None])


def is_closed(gaps: Array, values: Array) -> Array:
    """Whether dividing by a gap would leave less than a third of the digits."""
    scale = np.max(abs(values), axis=-1, initial=0)[..., None, None]
    return abs(gaps) <= np.finfo(values.dtype).eps ** (2 / 3) * scale


def couples_ties(coupling: Array, gaps: Array, values: Array) -> Array:
    noise = 100 * np.finfo(values.dtype).eps * np.max(abs(coupling), axis=(-2, -1), keepdims=True, initial=0)
    return np.any(is_closed(gaps, values) & (abs(coupling) > noise))


def over_open_gaps(coupling: Array, gaps: Array, values: Array) -> Array:
    return coupling * (1 / np.where(is_closed(gaps, values), np.inf, gaps))


def over_gaps(coupling: Array, gaps: Array, values: Array) -> Array:
    if couples_ties(coupling, gaps, values):
        raise NotImplementedError(TIES_HAVE_NO_DERIVATIVE)
    return over_open_gaps(coupling, gaps, values)


@linear(over_gaps, ignores=("values",))
def over_gaps_transpose(g: Array, coupling: Array, gaps: Array, values: Array) -> Array:
    return over_gaps(g, gaps, values)


@tangent(over_gaps, "gaps")
def over_gaps_tangent(d: Array, out: Array, coupling: Array, gaps: Array, values: Array) -> Array:
    return over_gaps(-out * d, gaps, values)


def slopes_of_values(slopes: Array, values: Array) -> Array:
    """Marks the slopes of values that come with their vectors, for the transpose to check."""
    return np.positive(slopes)


def tells_ties_apart(g: Array, values: Array) -> Array:
    unequal = abs(g[..., None, :] - g[..., None]) > np.finfo(values.dtype).eps ** 0.5 * np.max(
        abs(g), initial=0
    )
    return unequal & is_closed(gaps_between(values), values)


@linear(slopes_of_values, ignores=("values",))
def slopes_of_values_transpose(g: Array, slopes: Array, values: Array) -> Array:
    # In `v * log(w) @ v.T` at the identity, the vectors' adjoint is zero and yet their term is not.
    reason = "the result tells repeated eigenvalues or singular values apart, so it depends on their vectors"
    return refuse_if(g, tells_ties_apart(g, values), reason)


def phase_drift(entries_d: Array, entries: Array) -> Array:
    """How fast each vector's phase turns, judged by an entry that LAPACK keeps real."""
    # Where that entry vanishes the phase is arbitrary.
    return imaginary_term(entries_d) / np.where(is_negligible(entries), np.inf, np.real(entries))


def is_negligible(unit_entries: Array) -> Array:
    return abs(unit_entries) < np.finfo(unit_entries.dtype).eps ** 0.5


def hermitian_vectors_slope(moved: Array, values: Array, vectors: Array, lower: bool) -> Array:
    """`moved` is the matrix's tangent times the vectors."""
    slope = vectors @ over_gaps(hermitian_transpose(vectors) @ moved, gaps_between(values), values)
    if not np.iscomplexobj(vectors):
        return slope
    row = 0 if lower else -1
    return slope - vectors * phase_drift(slope[..., row, None, :], vectors[..., row, None, :])


def along_columns(vectors: Array, moved: Array) -> Array:
    return np.real(np.sum(np.conj(vectors) * moved, axis=-2))


@tangent(np.linalg.eigh, results=lambda a, UPLO="L": type(np.linalg.eigh(np.eye(1))))
def eigh_tangent(d: Array, out: Array, a: Array, UPLO: str = "L") -> Array:
    values, vectors = out
    lower = UPLO in ("L", "l")
    moved = hermitian_from(d, lower) @ vectors
    values_d = slopes_of_values(along_columns(vectors, moved), values)
    return values_d, hermitian_vectors_slope(moved, values, vectors, lower)


@tangent(np.linalg.eigvalsh)
def eigvalsh_tangent(d: Array, out: Array, a: Array, UPLO: Array = "L") -> Array:
    vectors = np.linalg.eigh(a, UPLO)[1]
    return along_columns(vectors, hermitian_from(d, UPLO in ("L", "l")) @ vectors)


def is_defective(vectors: Array) -> Array:
    smallest = np.min(np.linalg.svdvals(vectors), initial=1)
    return smallest < 10 * np.finfo(vectors.dtype).eps ** 0.5


def in_eigenbasis(d: Array, vectors: Array) -> Array:
    defective = is_defective(vectors)
    checked = refuse_if(d, defective, "the eigenvalues of a defective matrix have no derivative")
    basis = np.where(defective, np.eye(vectors.shape[-1], dtype=vectors.dtype), vectors)
    return np.linalg.inv(basis) @ checked @ basis


def largest_in_column(vectors: Array) -> Array:
    """Selects the entry that LAPACK made real. Among equally large entries, that is the real one."""
    score = abs(vectors.real) * (abs(vectors.imag) <= 4 * np.finfo(vectors.dtype).eps)
    return np.arange(vectors.shape[-2])[:, None] == np.argmax(score, axis=-2, keepdims=True)


@tangent(np.linalg.eig, results=lambda a: type(np.linalg.eig(np.eye(1))))
def eig_tangent(d: Array, out: Array, a: Array) -> Array:
    values, vectors = out
    coupling = in_eigenbasis(d, vectors)
    slope = vectors @ over_gaps(coupling, gaps_between(values), values)
    anchor = largest_in_column(vectors)
    turning = phase_drift(np.sum(slope * anchor, axis=-2), np.sum(vectors * anchor, axis=-2))
    drift = along_columns(vectors, slope) + turning
    return slopes_of_values(main_diagonal(coupling), values), slope - vectors * drift[..., None, :]


def matching(wanted: Array, found: Array) -> Array:
    """The permutation matrices that put eigenvalues in the order that another routine gave them."""
    distances = abs(wanted[..., None] - found[..., None, :])
    permutation = np.zeros(distances.shape, bool)
    for i in range(wanted.shape[-1]):
        free = np.where(permutation.any(axis=-2), np.inf, distances[..., i, :])
        permutation[..., i, :] = np.arange(wanted.shape[-1]) == np.argmin(free, axis=-1, keepdims=True)
    return permutation


@tangent(np.linalg.eigvals)
def eigvals_tangent(d: Array, out: Array, a: Array) -> Array:
    values, vectors = np.linalg.eig(a)
    return np.sum(matching(out, values) * main_diagonal(in_eigenbasis(d, vectors))[..., None, :], axis=-1)


def slope_of_completion(slope: Array, completion: Array) -> Array:
    """The slope of the columns that complete a basis, which LAPACK may also rotate among themselves."""
    return refuse_if(slope, can_rotate(completion), "the columns that complete a basis have no derivative")


def can_rotate(completion: Array) -> bool:
    return bool(completion.shape[-1] > (0 if np.iscomplexobj(completion) else 1))


def feels_rotation(g: Array, completion: Array) -> Array:
    turning = completion.mT @ g
    noise = np.finfo(completion.dtype).eps ** 0.75 * np.max(abs(g), initial=0)
    return abs(turning - hermitian_transpose(turning)) > noise


@linear(slope_of_completion, ignores=("completion",))
def slope_of_completion_transpose(g: Array, slope: Array, completion: Array) -> Array:
    return refuse_if(g, feels_rotation(g, completion), "the result depends on an arbitrary choice of basis")


def with_completion(leading_d: Array, basis: Array) -> Array:
    """The slope of orthonormal columns, from that of the leading ones."""
    rank = leading_d.shape[-1]
    completion = basis[..., rank:]
    slope = -basis[..., :rank] @ (hermitian_transpose(leading_d) @ completion)
    return np.concatenate([leading_d, slope_of_completion(slope, completion)], axis=-1)


def _outside_span(moved: Array, basis: Array, s: Array) -> Array:
    outside = moved - basis @ (hermitian_transpose(basis) @ moved)
    is_square = basis.shape[-2] == basis.shape[-1]
    return over_gaps(outside, np.where(is_square, np.inf, s[..., None, :]), s)


@tangent(np.linalg.svd, results=lambda a, full_matrices=True: type(np.linalg.svd(np.eye(1))))
def svd_tangent(d: Array, out: Array, a: Array, full_matrices: bool = True) -> Array:
    all_u, s, all_v = out[0], out[1], hermitian_transpose(out[2])
    rank = s.shape[-1]
    u, v = (all_u[..., :rank], all_v[..., :rank]) if full_matrices else (all_u, all_v)
    moved = d @ v
    coupling = hermitian_transpose(u) @ moved
    sums = s[..., None, :] + s[..., None]
    if not np.iscomplexobj(a):
        sums = np.where(np.eye(rank, dtype=bool), np.inf, sums)
    together = over_gaps(coupling + hermitian_transpose(coupling), 2 * gaps_between(s), s)
    apart = over_gaps(coupling - hermitian_transpose(coupling), 2 * sums, s)
    u_d = u @ (together + apart) + _outside_span(moved, u, s)
    v_d = v @ (together - apart) + _outside_span(hermitian_transpose(d) @ u, v, s)
    if np.iscomplexobj(a):
        by_u, by_v = phase_drift(u_d[..., :1, :], u[..., :1, :]), phase_drift(v_d[..., :1, :], v[..., :1, :])
        drift = np.where(a.shape[-2] < a.shape[-1], by_u, by_v)
        u_d, v_d = u_d - u * drift, v_d - v * drift
    if full_matrices:
        u_d, v_d = with_completion(u_d, all_u), with_completion(v_d, all_v)
    return u_d, slopes_of_values(np.real(main_diagonal(coupling)), s), hermitian_transpose(v_d)


@composite(np.linalg.svd)
def svd(a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Array:
    if hermitian and compute_uv:
        raise NotImplementedError("singular vectors with `hermitian`")
    if compute_uv:
        return np.linalg.svd(a, full_matrices)
    return np.linalg.svdvals(hermitian_from(np.asarray(a), True) if hermitian else a)


@tangent(np.linalg.svdvals)
def svdvals_tangent(d: Array, out: Array, x: Array) -> Array:
    u, _, vh = np.linalg.svd(x, False)
    # A singular value has slope 0 at 0, as `abs` has.
    return along_columns(u, d @ hermitian_transpose(vh)) * (out != 0)


constant(tells_ties_apart, is_negligible, is_defective, largest_in_column, matching, feels_rotation)
