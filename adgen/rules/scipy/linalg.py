"""`scipy.linalg`: linear systems and the factorisations that solve them."""

import numpy as np
import scipy.linalg

from adgen.rules.linalg import (
    as_columns,
    det_tangent,
    from_columns,
    inv_tangent,
    solve_matrix_b,
    solve_matrix_tangent,
    solve_rhs_b,
    solve_rhs_tangent,
)
from adgen.rules.linalg_factors import cholesky_b, cholesky_tangent
from adgen.rules.linalg_support import as_matrix, hermitian_from, hermitian_transpose, refuse_if
from adgen.rules.registry import Array, adjoint, composite, constant, linear, tangent
from adgen.runtime.helpers import spread, unbroadcast


@tangent(scipy.linalg.inv)
def checked_inv_tangent(d: Array, out: Array, a: Array, *, check_finite: bool = True) -> Array:
    return inv_tangent(d, out, a)


@tangent(scipy.linalg.det)
def checked_det_tangent(d: Array, out: Array, a: Array, *, check_finite: bool = True) -> Array:
    return det_tangent(d, out, a)


def _is_division(a: Array, b: Array) -> bool:
    """SciPy takes a bare number for a matrix or a right-hand side, and then divides."""
    return np.ndim(a) < 2 or (np.ndim(a) == 2 and np.ndim(b) == 0)


@tangent(scipy.linalg.solve, "a")
def checked_solve_matrix_tangent(
    d: Array, out: Array, a: Array, b: Array, *, check_finite: bool = True
) -> Array:
    return -np.sum(d) / np.sum(a) * out if _is_division(a, b) else solve_matrix_tangent(d, out, a, b)


@tangent(scipy.linalg.solve, "b")
def checked_solve_rhs_tangent(
    d: Array, out: Array, a: Array, b: Array, *, check_finite: bool = True
) -> Array:
    if _is_division(a, b):
        return np.reshape(d / np.sum(a), np.shape(out))
    return solve_rhs_tangent(d, out, a, b)


@adjoint(scipy.linalg.solve, "a")
def checked_solve_matrix_b(g: Array, out: Array, a: Array, b: Array, *, check_finite: bool = True) -> Array:
    return spread(-np.sum(g * out) / np.sum(a), a) if _is_division(a, b) else solve_matrix_b(g, out, a, b)


@adjoint(scipy.linalg.solve, "b")
def checked_solve_rhs_b(g: Array, out: Array, a: Array, b: Array, *, check_finite: bool = True) -> Array:
    return unbroadcast(g / np.sum(a), b) if _is_division(a, b) else solve_rhs_b(g, out, a, b)


def _as_assumed(a: Array, assume_a: Array, lower: bool) -> Array:
    """The matrix made of the entries that SciPy reads."""
    if assume_a in (None, "gen", "general"):
        return a
    if assume_a in ("her", "hermitian"):
        return hermitian_from(a, lower)
    if assume_a in ("sym", "symmetric"):
        return np.tril(a) + np.tril(a, -1).mT if lower else np.triu(a) + np.triu(a, 1).mT
    if assume_a == "lower triangular":
        return np.tril(a)
    if assume_a == "upper triangular":
        return np.triu(a)
    if assume_a == "diagonal":
        return np.tril(np.triu(a))
    if assume_a == "tridiagonal":
        return np.tril(np.triu(a, -1), 1)
    raise NotImplementedError("this `assume_a`")


@composite(scipy.linalg.solve)
def solve(
    a: Array,
    b: Array,
    lower: bool = False,
    *,
    check_finite: bool = True,
    assume_a: Array = None,
    transposed: bool = False,
) -> Array:
    if _is_division(a, b):
        return scipy.linalg.solve(a, b, check_finite=check_finite)
    if assume_a in ("pos", "positive definite"):
        factor = scipy.linalg.cholesky(a, lower, check_finite=check_finite)
        return cho_solve((factor, lower), b, check_finite=check_finite)
    if transposed and assume_a not in (None, "gen", "general"):
        raise NotImplementedError("`transposed` together with `assume_a`")
    matrix = _as_assumed(np.asarray(a), assume_a, lower)
    return scipy.linalg.solve(matrix.mT if transposed else matrix, b, check_finite=check_finite)


@linear(scipy.linalg.solve_triangular, "b")
def solve_triangular_transpose(
    g: Array,
    a: Array,
    b: Array,
    trans: Array = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    check_finite: bool = True,
) -> Array:
    matrix = np.conj(a) if trans in (2, "C") else a
    opposite = 1 if trans in (0, "N") else 0
    if a.ndim == 2 and b.ndim <= 2:
        return scipy.linalg.solve_triangular(matrix, g, opposite, lower, unit_diagonal, check_finite=False)
    columns = as_columns(g, b)
    whole = scipy.linalg.solve_triangular(matrix, columns, opposite, lower, unit_diagonal, check_finite=False)
    return unbroadcast(from_columns(whole, b), b)


@tangent(scipy.linalg.solve_triangular, "a")
def solve_triangular_tangent(
    d: Array,
    out: Array,
    a: Array,
    b: Array,
    trans: Array = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    check_finite: bool = True,
) -> Array:
    skipped = 1 if unit_diagonal else 0
    read = np.tril(d, -skipped) if lower else np.triu(d, skipped)
    moved = read if trans in (0, "N") else hermitian_transpose(read) if trans in (2, "C") else read.mT
    rhs = moved @ -as_columns(out, b)
    columns = scipy.linalg.solve_triangular(a, rhs, trans, lower, unit_diagonal, check_finite=False)
    return from_columns(columns, b)


@tangent(scipy.linalg.cholesky)
def either_cholesky_tangent(
    d: Array, out: Array, a: Array, lower: bool = False, *, check_finite: bool = True
) -> Array:
    return cholesky_tangent(as_matrix(d), out, a, upper=not lower)


@adjoint(scipy.linalg.cholesky)
def either_cholesky_b(
    g: Array, out: Array, a: Array, lower: bool = False, *, check_finite: bool = True
) -> Array:
    a_b = cholesky_b(g, out, a, upper=not lower)
    return a_b if np.ndim(a) >= 2 else unbroadcast(a_b, a)


# Some versions of SciPy leave the other triangle as it was, and others clear it.
_KEEPS_OTHER_TRIANGLE = bool(scipy.linalg.cho_factor(np.eye(2) + 1)[0][1, 0])


@composite(scipy.linalg.cho_factor)
def cho_factor(a: Array, lower: bool = False, *, check_finite: bool = True) -> Array:
    factor = scipy.linalg.cholesky(a, lower, check_finite=check_finite)
    if not _KEEPS_OTHER_TRIANGLE or np.ndim(a) < 2:
        return factor, lower
    return factor + (np.triu(a, 1) if lower else np.tril(a, -1)), lower


@composite(scipy.linalg.cho_solve)
def cho_solve(c_and_lower: Array, b: Array, *, check_finite: bool = True) -> Array:
    c, lower = c_and_lower
    rhs = np.asarray(b)
    columns = as_columns(rhs, rhs)
    half = scipy.linalg.solve_triangular(c, columns, 0 if lower else 2, lower, check_finite=check_finite)
    whole = scipy.linalg.solve_triangular(c, half, 2 if lower else 0, lower, check_finite=False)
    return from_columns(whole, rhs)


def _lu_slopes(d: Array, lower: Array, upper: Array) -> Array:
    """`d` has its rows in pivot order."""
    rank = upper.shape[-2]
    square = upper[..., :rank]
    by_lower = scipy.linalg.solve_triangular(
        lower[..., :rank, :], d[..., :rank, :], 0, True, check_finite=False
    )
    by_upper = scipy.linalg.solve_triangular(square, d[..., :rank].mT, 1, check_finite=False).mT
    by_both = scipy.linalg.solve_triangular(square, by_lower[..., :rank].mT, 1, check_finite=False).mT
    return np.tril(by_upper - lower @ np.triu(by_both), -1), np.triu(by_lower - np.tril(by_both, -1) @ upper)


@tangent(scipy.linalg.lu, results=lambda *args, **kwargs: 3)
def lu_tangent(d: Array, out: Array, a: Array, *, check_finite: bool = True) -> Array:
    lower_d, upper_d = _lu_slopes(out[0].mT @ d, out[1], out[2])
    return np.zeros_like(out[0]), lower_d, upper_d


@composite(scipy.linalg.lu)
def lu(a: Array, permute_l: bool = False, *, check_finite: bool = True, p_indices: bool = False) -> Array:
    permutation, lower, upper = scipy.linalg.lu(a, check_finite=check_finite)
    if permute_l:
        return permutation @ lower, upper
    return np.argmax(permutation, axis=-1).astype(np.int32) if p_indices else permutation, lower, upper


def pivot_order(pivots: Array) -> Array:
    """The rows in the order that LAPACK's interchanges leave them in."""
    order = np.empty(pivots.shape, np.intp)
    for stack in np.ndindex(pivots.shape[:-1]):
        rows = list(range(pivots.shape[-1]))
        for row, other in enumerate(pivots[stack].tolist()):
            rows[row], rows[other] = rows[other], rows[row]
        order[stack] = np.asarray(rows)
    return order


constant(pivot_order)


def _in_order(rows: Array, order: Array) -> Array:
    if order.ndim == 1:
        return rows[order] if rows.ndim == 2 else rows[..., order, :]
    return np.eye(order.shape[-1], dtype=np.float32)[order] @ rows  # which broadcasts the stacks


@tangent(scipy.linalg.lu_factor, results=lambda *args, **kwargs: 2)
def lu_factor_tangent(d: Array, out: Array, a: Array, *, check_finite: bool = True) -> Array:
    packed, pivots = out
    checked = refuse_if(d, a.shape[-2] != a.shape[-1], "`lu_factor` has a rule for square matrices only")
    rows = _in_order(checked, pivot_order(pivots))
    by_lower = scipy.linalg.solve_triangular(packed, rows, 0, True, True, check_finite=False)
    by_both = scipy.linalg.solve_triangular(packed, by_lower.mT, 1, check_finite=False).mT
    upper, below = np.triu(packed), np.tril(by_both, -1)
    return below + (packed - upper) @ below + (by_both - below) @ upper, 0.0


@composite(scipy.linalg.lu_solve)
def lu_solve(lu_and_piv: Array, b: Array, trans: int = 0, *, check_finite: bool = True) -> Array:
    packed, pivots = lu_and_piv
    rhs, order = np.asarray(b), pivot_order(pivots)
    columns = as_columns(rhs, rhs)
    if trans == 0:
        half = scipy.linalg.solve_triangular(
            packed, _in_order(columns, order), 0, True, True, check_finite=check_finite
        )
        return from_columns(scipy.linalg.solve_triangular(packed, half, check_finite=False), rhs)
    half = scipy.linalg.solve_triangular(packed, columns, trans, check_finite=check_finite)
    whole = scipy.linalg.solve_triangular(packed, half, trans, True, True, check_finite=False)
    return from_columns(_in_order(whole, np.argsort(order, -1)), rhs)


def band_span(shift: int, n: int) -> Array:
    """The columns that the diagonal `shift` places below the main one passes through."""
    start = max(-shift, 0)
    return start, max(n - max(shift, 0), start)


def band_by_rows(below: int, above: int, ab: Array) -> Array:
    """The diagonals indexed by row, which is the banded form of the transpose."""
    by_rows = np.zeros_like(ab)
    for shift in range(-above, below + 1):
        start, stop = band_span(shift, ab.shape[-1])
        by_rows[below - shift, start + shift : stop + shift] = ab[above + shift, start:stop]
    return by_rows


def unless_stacked(d: Array, ab: Array, b: Array) -> Array:
    return refuse_if(d, max(np.ndim(ab), np.ndim(b)) > 2, "there is no rule for stacks of banded systems")


@linear(scipy.linalg.solve_banded, "b")
def solve_banded_transpose(
    g: Array, l_and_u: Array, ab: Array, b: Array, *, check_finite: bool = True
) -> Array:
    below, above = l_and_u
    checked = unless_stacked(g, ab, b)
    return scipy.linalg.solve_banded(
        (above, below), band_by_rows(below, above, ab), checked, check_finite=False
    )


@tangent(scipy.linalg.solve_banded, "ab")
def solve_banded_tangent(
    d: Array, out: Array, l_and_u: Array, ab: Array, b: Array, *, check_finite: bool = True
) -> Array:
    below, above = l_and_u
    n = ab.shape[-1]
    bands, columns = unless_stacked(d, ab, b), np.reshape(out, (n, -1))
    moved = np.zeros_like(columns)
    for shift in range(-above, below + 1):
        start, stop = band_span(shift, n)
        moved[start + shift : stop + shift] += bands[above + shift, start:stop, None] * columns[start:stop]
    return scipy.linalg.solve_banded(l_and_u, ab, np.reshape(-moved, np.shape(out)), check_finite=False)
