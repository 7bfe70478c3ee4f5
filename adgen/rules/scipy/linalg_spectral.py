"""`scipy.linalg`: decompositions, least squares and norms, by way of the rules for NumPy's."""

import numpy as np
import scipy.linalg

from adgen.rules.linalg_least_squares import (
    cut_pseudo_inverse_slope,
    cutoff_for,
    is_truncated,
    lstsq_matrix_tangent,
    lstsq_rhs_tangent,
    pseudo_inverse_slope,
)
from adgen.rules.linalg_spectral import eig_tangent, eigh_tangent, eigvals_tangent, svd_tangent
from adgen.rules.linalg_support import hermitian_from, hermitian_transpose
from adgen.rules.outputs import unhandled
from adgen.rules.registry import Array, composite, constant, restrict, tangent


def _finite(a: Array, check_finite: bool) -> Array:
    if check_finite and not np.all(np.isfinite(a)):
        raise ValueError("array must not contain infs or NaNs")
    return np.asarray(a)


@tangent(scipy.linalg.eig, results=lambda *args, **kwargs: 2)
def checked_eig_tangent(d: Array, out: Array, a: Array, *, check_finite: bool = True) -> Array:
    return eig_tangent(d, out, a)


@tangent(scipy.linalg.eigvals)
def checked_eigvals_tangent(d: Array, out: Array, a: Array, *, check_finite: bool = True) -> Array:
    return eigvals_tangent(d, out, a)


@tangent(scipy.linalg.eigh, results=lambda *args, **kwargs: 2)
def checked_eigh_tangent(
    d: Array, out: Array, a: Array, *, lower: bool = True, check_finite: bool = True, driver: Array = None
) -> Array:
    return eigh_tangent(d, out, a, "L" if lower else "U")


def _whitened(a: Array, b: Array, lower: bool) -> Array:
    """The standard problem with the eigenvalues of the generalised one, and the factor of `b`."""
    factor = np.linalg.cholesky(hermitian_from(b, lower))
    half = scipy.linalg.solve_triangular(factor, hermitian_from(a, lower), lower=True, check_finite=False)
    whole = scipy.linalg.solve_triangular(factor, hermitian_transpose(half), lower=True, check_finite=False)
    return whole, factor


def _check_driver(driver: Array, b: Array, subset: Array) -> None:
    for_subsets = (None, "evr", "evx") if b is None else (None, "gvx")
    for_all = ("ev", "evd") if b is None else ("gv", "gvd")
    if driver not in for_subsets and (subset is not None or driver not in for_all):
        raise ValueError("this `driver` cannot solve this eigenvalue problem")


@composite(scipy.linalg.eigvalsh)
def eigvalsh(
    a: Array,
    b: Array = None,
    *,
    lower: bool = True,
    check_finite: bool = True,
    subset_by_index: Array = None,
    driver: Array = None,
) -> Array:
    _check_driver(driver, b, subset_by_index)
    matrix = _finite(a, check_finite)
    if b is not None:
        matrix = _whitened(matrix, _finite(b, check_finite), lower)[0]
    values = np.linalg.eigvalsh(matrix, "L" if lower else "U")
    return values if subset_by_index is None else values[..., subset_by_index[0] : subset_by_index[1] + 1]


@composite(scipy.linalg.eigh)
def eigh(
    a: Array,
    b: Array = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    check_finite: bool = True,
    subset_by_index: Array = None,
    driver: Array = None,
) -> Array:
    if eigvals_only:
        return eigvalsh(
            a, b, lower=lower, check_finite=check_finite, subset_by_index=subset_by_index, driver=driver
        )
    if b is None and subset_by_index is None:
        choice = {} if driver is None else {"driver": driver}
        return scipy.linalg.eigh(a, lower=lower, check_finite=check_finite, **choice)
    _check_driver(driver, b, subset_by_index)
    if b is None:
        values, vectors = np.linalg.eigh(_finite(a, check_finite), "L" if lower else "U")
    else:
        standard, factor = _whitened(_finite(a, check_finite), _finite(b, check_finite), lower)
        values, vectors = np.linalg.eigh(standard, "L" if lower else "U")
        vectors = scipy.linalg.solve_triangular(factor, vectors, 2, True, check_finite=False)
    if subset_by_index is not None:
        first, end = subset_by_index[0], subset_by_index[1] + 1
        values, vectors = values[..., first:end], vectors[..., first:end]
    elif driver in (None, "gvd"):
        return values, vectors
    return values, vectors * signs_by_driver(vectors, a, b, lower, subset_by_index, driver)


def signs_by_driver(vectors: Array, a: Array, b: Array, lower: bool, subset: Array, driver: Array) -> Array:
    """What turns each eigenvector into the one that SciPy gives."""
    theirs = scipy.linalg.eigh(a, b, lower=lower, subset_by_index=subset, driver=driver)[1]
    signs = np.sign(np.real(np.sum(np.conj(vectors) * theirs, axis=-2, keepdims=True)))
    tolerance = np.finfo(vectors.dtype).eps ** 0.5 * np.max(np.abs(theirs))
    if not np.all(np.abs(signs * vectors - theirs) <= tolerance):
        raise NotImplementedError("the vectors of repeated eigenvalues have no derivative")
    return signs


constant(signs_by_driver)


@tangent(scipy.linalg.svd, results=lambda *args, **kwargs: 3)
def checked_svd_tangent(
    d: Array,
    out: Array,
    a: Array,
    full_matrices: bool = True,
    *,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Array:
    return svd_tangent(d, out, a, full_matrices)


@composite(scipy.linalg.svdvals)
def svdvals(a: Array, *, check_finite: bool = True) -> Array:
    return np.linalg.svdvals(_finite(a, check_finite))


@composite(scipy.linalg.svd)
def svd(
    a: Array,
    full_matrices: bool = True,
    compute_uv: bool = True,
    *,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Array:
    if lapack_driver not in ("gesdd", "gesvd"):
        raise ValueError('lapack_driver must be "gesdd" or "gesvd"')
    if compute_uv:
        choice = {} if lapack_driver == "gesdd" else {"lapack_driver": lapack_driver}
        return scipy.linalg.svd(a, full_matrices, check_finite=check_finite, **choice)
    return svdvals(a, check_finite=check_finite)


@composite(scipy.linalg.qr)
def qr(a: Array, *, mode: str = "full", check_finite: bool = True) -> Array:
    if mode not in ("full", "economic", "r"):
        raise NotImplementedError("this `mode` of `qr`")
    q, r = np.linalg.qr(_finite(a, check_finite), "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


@tangent(scipy.linalg.pinv)
def checked_pinv_tangent(
    d: Array, out: Array, a: Array, *, atol: Array = None, rtol: Array = None, check_finite: bool = True
) -> Array:
    if atol is None and rtol is None:
        return pseudo_inverse_slope(d, out, a)
    return cut_pseudo_inverse_slope(d, out, a)


@composite(scipy.linalg.pinvh)
def pinvh(
    a: Array, atol: Array = None, rtol: Array = None, lower: bool = True, *, check_finite: bool = True
) -> Array:
    return scipy.linalg.pinv(hermitian_from(_finite(a, check_finite), lower), atol=atol, rtol=rtol)


@tangent(scipy.linalg.lstsq, "a", results=lambda *args, **kwargs: 4)
def checked_lstsq_matrix_tangent(
    d: Array,
    out: Array,
    a: Array,
    b: Array,
    cond: Array = None,
    *,
    check_finite: bool = True,
    lapack_driver: Array = None,
) -> Array:
    return lstsq_matrix_tangent(d, out, a, b)


@tangent(scipy.linalg.lstsq, "b")
def checked_lstsq_rhs_tangent(
    d: Array,
    out: Array,
    a: Array,
    b: Array,
    cond: Array = None,
    *,
    check_finite: bool = True,
    lapack_driver: Array = None,
) -> Array:
    return lstsq_rhs_tangent(d, out, a, b)


# These rules need the singular values, which "gelsy" does not compute.
restrict(scipy.linalg.lstsq, lambda given: given.get("lapack_driver") in (None, "gelsd", "gelss"))


def cutoff_by_pivoting(a: Array, b: Array, cond: Array) -> Array:
    """The cutoff with which singular values give the rank, and so the solution, that "gelsy" finds."""
    rank, s = scipy.linalg.lstsq(a, b, cond, lapack_driver="gelsy")[2], np.linalg.svdvals(a)
    if rank != np.sum(is_truncated(s, 0)):
        raise NotImplementedError('there is no rule for "gelsy" with a cutoff that is not the numerical rank')
    return cutoff_for(s, rank)


constant(cutoff_by_pivoting)


@composite(scipy.linalg.lstsq)
def lstsq(
    a: Array, b: Array, cond: Array = None, *, check_finite: bool = True, lapack_driver: Array = None
) -> Array:
    if lapack_driver != "gelsy":
        return scipy.linalg.lstsq(a, b, cond, check_finite=check_finite, lapack_driver=lapack_driver)
    if np.ndim(a) > 2 or np.ndim(b) > 2:
        unhandled('"gelsy" on stacks of matrices')
    x, _, rank, _ = scipy.linalg.lstsq(a, b, cutoff_by_pivoting(a, b, cond), check_finite=check_finite)
    return x, np.zeros(0, x.dtype), rank, None


@composite(scipy.linalg.norm)
def norm(
    a: Array, ord: Array = None, axis: Array = None, keepdims: bool = False, check_finite: bool = True
) -> Array:
    return np.linalg.norm(_finite(a, check_finite), ord, axis, keepdims)
