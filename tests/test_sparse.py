"""Sparse matrices, in their stored values and in what they are applied to."""

import numpy as np
import pytest
from harness import peak_memory, verify_call
from scipy import sparse as sp
from scipy.sparse import linalg

import adgen

ROWS, COLUMNS = [2, 0, 1, 0, 2, 1, 0], [2, 0, 1, 2, 0, 2, 0]  # out of order, with a duplicate
VALUES = np.array([4.0, 3.0, 5.0, 0.7, -0.4, 0.9, 1.0])
WITH_ZEROS = VALUES * [1, 1, 1, 0, 1, 0, 1]
X = np.array([0.3, -1.2, 0.8])
FIXED = sp.csr_array([[1.0, 2, 0], [0, 0, 3], [0.4, 0, 1]])
DIAGONAL = sp.eye_array(3, format="csc")


def dense(value):
    if isinstance(value, tuple):
        return tuple(map(dense, value))
    return value.toarray() if sp.issparse(value) else np.asarray(value)


def assembled(values, kind=sp.csr_array):
    return kind((values, (ROWS, COLUMNS)), shape=(3, 3))


def in_place(A, x):
    A *= x[0]
    A /= 3
    A += A.T
    A[0, 0] = x[1]
    A[1, [1, 2]] = x[:2]
    A.setdiag(x[1:], 1)
    A.eliminate_zeros()
    return A


def element_by_element(A, x):
    K, D = sp.lil_matrix((3, 3)), sp.dok_array((3, 3))
    for i in range(2):
        K[i, i] += x[i]
        K[np.ix_([i, i + 1], [i, i + 1])] += np.outer(x[:2], x[1:])
        D[i, 2] += A[i, 2]
    K[0, :] = 0
    K[2] = x
    return K, K.tocsr() @ x, D, D.tocsc() * 2, A.tolil()[1:, :2]


def factorised(A, x):
    factors = linalg.splu(A.tocsc())
    return factors.solve(x), factors.solve(np.outer(x, x), "T"), linalg.factorized(A.tocsc())(x)


OPERATIONS = [
    lambda A, x: (A.tocsc(), A.tocoo(), A.tolil(), A.todok(), A.todia(), A.tobsr(), A.copy(), A.todense()),
    lambda A, x: (A.T, A.reshape(1, 9), A.diagonal(), A.diagonal(-2), sp.triu(A), sp.tril(A, -1), A.trace()),
    lambda A, x: (A[0, 2], A[1:], A[:, [2, 0, 2]], A[[0, 1], [2, 2]], A[x > 0][:, ::-1], A[1]),
    lambda A, x: (A @ x, x @ A, A.dot(np.outer(x, x[:2])), np.outer(x[:2], x) @ A, FIXED @ x, x @ FIXED),
    lambda A, x: (A @ A, FIXED @ A, A.T @ FIXED @ x, A * A, A * x, A**2, sp.kron(A, A[:2])),
    lambda A, x: (A + A.T, A - FIXED, FIXED - A, A + np.outer(x, x), np.outer(x, x) - A, -A, A - A),
    lambda A, x: (A * x[0], x[1] * A, A / x[2], 2 * A, A.multiply(x[:, None]), FIXED * x[0], A * 0.0),
    lambda A, x: (A.sum(), A.sum(0), A.sum(axis=-1), A.mean(), A.mean(axis=0), A.power(2), A.tanh()),
    lambda A, x: (sp.hstack([A, FIXED, A]), sp.vstack((A, A), "csr"), sp.bmat([[A, None], [A.T, A]])),
    lambda A, x: (
        sp.diags(x),
        sp.diags([x[1:], x, x[:2]], [-1, 0, 1], format="csc") @ A,
        sp.block_diag([A, A]),
    ),
    lambda A, x: (sp.csc_array(np.triu(np.outer(x, x))), sp.coo_array(A), sp.spdiags([x, x], [0, 1], 3, 3)),
    lambda A, x: (sp.csr_array((x, [2, 0, 1], [0, 2, 3])), sp.dia_array((x[None], [1]), shape=(3, 3))),
    lambda A, x: (
        linalg.spsolve(A, x),
        linalg.spsolve((A @ A).tocsc(), np.outer(x, x)),
        linalg.spsolve(FIXED, x),
    ),
    lambda A, x: (linalg.spsolve_triangular(sp.tril(A, format="csr"), x), linalg.splu(DIAGONAL).solve(x)),
    lambda A, x: linalg.cg(A + A.T, x, rtol=1e-14)[0],
    lambda A, x: ((A * (1 + 2j)).conj() @ (x * 1j), linalg.spsolve(A * 1j + FIXED, x)),
    lambda A, x: (
        A @ np.outer(x, x * x).T,
        A + np.outer(x, X).T,
        sp.csr_array(np.outer(X, x).T),
        A @ list(x),
    ),
    lambda A, x: (sp.diags([x[0], -2.0, x[1]], [-1, 0, 1], (4, 4)), sp.diags(list(x)), x[0] * sp.eye(3) + A),
    lambda A, x: (sum([A, A]), A[1] @ x, x @ A[:, 1], np.array(A.sum(axis=1)), np.ravel(A.sum(axis=0))),
    lambda A, x: (np.sum(A), np.mean(A, axis=0)),
    in_place,
    element_by_element,
    factorised,
]


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("values", [VALUES, WITH_ZEROS], ids=["full", "zeros"])
@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_matrix])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_operations(operation, kind, values):
    try:
        operation(kind(assembled(values)), np.arange(1.0, 4.0))
    except NotImplementedError as error:
        pytest.skip(f"this SciPy cannot run it: {error}")
    verify_call(lambda values, x: dense(operation(assembled(values, kind), x)), values, X)


def test_values_stay_shared():
    def f(values, x):
        values = values.copy()
        A = assembled(values, sp.coo_array)
        B = A.T
        values *= x[0]
        A.data[1] = x[1]
        return B @ x, np.exp(A.tocsr().data)

    verify_call(f, VALUES, X)


def test_a_solver_that_sorts_its_matrix_in_place():
    def f(values, x):
        A = sp.csr_array((values * 1, [2, 0, 0, 1, 2, 0, 2], [0, 3, 5, 7]))
        return linalg.spsolve(A, x), A.data, A @ x

    verify_call(f, VALUES, X)


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "dia", "bsr"])
def test_a_sparse_argument_gets_a_gradient_with_its_pattern(format):
    def f(A, x):
        return np.sum(linalg.spsolve(A.tocsc(), A.T @ x) ** 2)

    A = assembled(VALUES, sp.coo_array).asformat(format)
    verify_call(f, A, X)
    gradient = adgen.grad(f)(A, X)
    assert type(gradient) is type(A) and gradient.data.shape == A.data.shape
    assert gradient.nnz == A.nnz and gradient.shape == A.shape


def test_a_sparse_result():
    pytest.importorskip("scipy", minversion="1.14", reason="a scaled matrix as the result is refused")
    verify_call(lambda values: assembled(values) * 2, VALUES)


def test_a_seed_with_another_pattern():
    A = assembled(VALUES)
    with pytest.raises(ValueError, match="pattern"):
        adgen.tangent(lambda A: A.sum())(A, A_d=A.T.tocsr())


def changes_data_after_cancelling(A):
    B = A - assembled(VALUES)
    B.data *= 2
    return B.sum()


@pytest.mark.parametrize(
    ("operation", "match"),
    [
        (lambda A: A.max(), "no rule for `max`"),
        (lambda A: linalg.expm(A.tocsc()).sum(), "no rule for `expm`"),
        (lambda A: linalg.splu(A.tocsc()).U.sum(), "factors"),
        (lambda A: linalg.cg(A, X, maxiter=1)[0][0], "did not converge"),
        (lambda A: (A - assembled(VALUES)).data.sum(), "lacks entries"),
        (lambda A: (linalg.aslinearoperator(A) @ X)[0], "no rule"),
        (changes_data_after_cancelling, "was changed"),
    ],
)
def test_refusals(operation, match):
    with pytest.raises(adgen.DifferentiationError, match=match):
        adgen.grad(lambda values: operation(assembled(values)))(VALUES)


def test_nothing_is_made_dense():
    def f(k):
        A = sp.diags([-k[1:], 3 * k, -k[1:]], [-1, 0, 1]).tocsr()
        return linalg.spsolve((A @ A + A.T)[1:, 1:], k[1:]).sum()

    gradient, k = adgen.grad(f), np.ones(20_000)
    assert peak_memory(gradient, k) < 200e6
    assert gradient(k).sum() == pytest.approx((f(k + 1e-5) - f(k - 1e-5)) / 2e-5)
