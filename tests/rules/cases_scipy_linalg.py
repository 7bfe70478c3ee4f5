"""`scipy.linalg`."""

import numpy as np
from scipy import linalg as la

from adgen.rules.scipy.linalg_equations import expm_slope, logm_slope
from rules.cases_linalg import complex_, definite, real, regular
from rules.samples import SQUARE, ZM, M, N, V
from rules.table import case

STRUCTURES = ("gen", "sym", "her", "pos", "lower triangular", "upper triangular", "diagonal", "tridiagonal")
BANDS = real(4, 5) + np.array([[0], [6], [0], [0]])
DEFINITE = definite(SQUARE)


def unsigned(values, vectors):
    """SciPy's drivers choose the sign of a vector by rounding errors."""
    return values, vectors[:1] * vectors


def solved_by_structure(a, b):
    return [la.solve(a, b, lower=lower, assume_a=kind) for kind in STRUCTURES for lower in (False, True)]


def continuous_riccati(a, b, q, r):
    return la.solve_continuous_are(a, b, q + q.conj().T, r + r.conj().T)


def discrete_riccati(a, b, q, r):
    return la.solve_discrete_are(a, b, q + q.conj().T, r + r.conj().T)


CASES = [
    case(lambda a, b: la.solve(a, b, overwrite_a=False, overwrite_b=False), real(3, 3), real(3)),
    case(lambda a: (la.inv(a), la.det(a, check_finite=False)), regular(complex_(3, 3))),
    case(lambda a, b: (la.solve(a, b), la.solve(a, b, transposed=True)), regular(real(3, 3)), real(3, 2)),
    case(solved_by_structure, definite(real(4, 4)), real(4), since_scipy="1.15"),
    case(lambda a, b: la.solve(a, b, assume_a="her"), definite(complex_(3, 3)), real(3)),
    case(lambda a, b: la.solve(a, b, assume_a="sym"), definite(complex_(3, 3)), real(3)),
    case(lambda a, b: [la.solve_triangular(a, b, t) for t in "NTC"], regular(complex_(3, 3)), real(3)),
    case(lambda a, b: la.solve_triangular(a, b, lower=True, unit_diagonal=True), real(3, 3), real(3, 2)),
    case(lambda a, b: la.solve_triangular(a, b), regular(real(2, 3, 3)), real(3), since_scipy="1.16"),
    case(
        lambda a: (la.cholesky(a), la.cholesky(a, lower=True), la.cho_factor(a)[0]), definite(complex_(3, 3))
    ),
    case(lambda a, b: la.cho_solve(la.cho_factor(a, lower=True), b), definite(real(3, 3)), real(3)),
    case(lambda c, b: la.cho_solve((c, False), b), regular(real(3, 3)), complex_(3, 2)),
    case(lambda a: (la.lu(a), la.lu(a.T, permute_l=True), la.lu(a, p_indices=True)), complex_(4, 3)),
    case(lambda a, b: [la.lu_solve(la.lu_factor(a), b, t) for t in (0, 1, 2)], complex_(4, 4), real(4)),
    case(lambda ab, b: la.solve_banded((2, 1), ab, b), BANDS, real(5)),
    case(lambda ab, b: la.solve_banded((2, 1), ab, b), BANDS * (1 + 0.5j), real(5, 2)),
    case(lambda a: (unsigned(*la.eig(a)), la.eigvals(a)), real(4, 4)),
    case(lambda a: la.eig(a), complex_(3, 3)),
    case(
        lambda a: (
            unsigned(*la.eigh(a)),
            unsigned(*la.eigh(a, lower=False)),
            la.eigvalsh(a, subset_by_index=[0, 1]),
        ),
        real(3, 3),
    ),
    case(lambda a: (unsigned(*la.eigh(a)), unsigned(*la.eigh(a, lower=False))), complex_(3, 3)),
    case(lambda a, b: (la.eigh(a, b), la.eigh(a, b, lower=False)), real(4, 4), definite(real(4, 4))),
    case(lambda a, b: la.eigh(a, b, eigvals_only=True), complex_(3, 3), definite(real(3, 3))),
    case(lambda a: (la.svd(a), la.svd(a, False), la.svd(a, compute_uv=False), la.svdvals(a)), real(3, 4)),
    case(lambda a: (la.qr(a), la.qr(a, mode="economic")), real(4, 3)),
    case(lambda a: la.qr(a, mode="r"), complex_(5, 2)),
    case(lambda a: (la.pinv(a), la.pinv(a, rtol=1e-9), la.pinvh(a[:3])), real(4, 3)),
    case(lambda a, b: (la.lstsq(a, b), la.lstsq(a.T, b[:3])), real(5, 3), real(5)),
    case(lambda a, b: [la.lstsq(a, b, lapack_driver=d) for d in ("gelss", "gelsy")], M.T, V),
    case(lambda a, b: la.lstsq(a, b, lapack_driver="gelsy"), ZM, N),
    case(lambda a: [la.svd(a, False, uv, lapack_driver="gesvd") for uv in (True, False)], M),
    case(lambda a: la.svd(a, lapack_driver="gesvd"), ZM[:, :3]),
    case(lambda a: [unsigned(*la.eigh(a, driver=d)) for d in ("ev", "evd", "evx")], ZM[:, :3]),
    case(lambda a: [unsigned(*la.eigh(a, lower=False, driver=d)) for d in ("ev", "evx")], ZM[:, :3]),
    case(lambda a: la.eigh(a, eigvals_only=True, subset_by_index=[0, 1], driver="evx"), SQUARE),
    case(lambda a, b: (la.eigh(a, b, driver="gvd"), la.eigvalsh(a, b, driver="gv")), SQUARE, DEFINITE),
    case(lambda a: la.eigvalsh(a, driver="gv"), SQUARE, raises=ValueError),
    case(lambda a: (la.norm(a), la.norm(a, "fro"), la.norm(a[0], 1), la.norm(a, axis=0)), real(2, 3)),
    case(lambda a: la.expm(a), real(2, 3, 3)),
    case(lambda a: (la.expm(a / 4), la.logm(a), la.sqrtm(a)), regular(complex_(3, 3))),
    case(lambda a: (la.logm(a), la.sqrtm(a)), definite(real(3, 3))),
    case(lambda a, b, q: la.solve_sylvester(a, b, q), regular(complex_(3, 3)), complex_(2, 2), real(3, 2)),
    case(lambda a, q: la.solve_continuous_lyapunov(a, q), regular(complex_(3, 3)), real(3, 3)),
    case(lambda a, q: la.solve_discrete_lyapunov(a, q), 0.2 * complex_(3, 3), real(3, 3)),
    case(continuous_riccati, complex_(3, 3), complex_(3, 2), definite(real(3, 3)), definite(complex_(2, 2))),
    case(discrete_riccati, complex_(3, 3), complex_(3, 2), definite(real(3, 3)), definite(complex_(2, 2))),
    case(lambda a, r: la.solve_discrete_are(a, np.ones((2, 1)), np.eye(2), r), 0.5 * real(2, 2), 0.7),
    case(lambda c, r: (la.toeplitz(c), la.toeplitz(c, r), la.circulant(c)), complex_(3), real(4)),
    case(lambda c, r: (la.hankel(c), la.hankel(c, r)), real(3), real(2)),
    case(lambda a, b, c: la.block_diag(a, b, c, np.eye(2)), real(2, 3), real(2), 1.5),
    case(lambda d, a: (expm_slope(d, a / 4), logm_slope(d, a)), real(3, 3), definite(real(3, 3))),
]
