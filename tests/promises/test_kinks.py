"""The conventions where a function is not smooth, at first and second order."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import adgen

pytestmark = pytest.mark.filterwarnings("error")
ZERO_AND_ONE = np.array([0.0, 1.0])


def masked_logarithm(x):
    with np.errstate(all="ignore"):
        return np.where(x > 0, x * np.log(x), 0.0).sum()


def overflowing(x):
    with np.errstate(over="ignore"):
        return np.sum(1 / (1 + np.exp(900 * x)))


KINKS = {
    "abs": (lambda x: np.abs(x).sum(), [0, 1]),
    "norm": (lambda x: np.linalg.norm(x - ZERO_AND_ONE), [0, 0]),
    "max": (lambda x: np.max(x + ZERO_AND_ONE[::-1]), [0.5, 0.5]),
    "minimum": (lambda x: np.minimum(x, 0.0).sum(), [0.5, 0]),
    "Python's max": (lambda x: max(x[0] + 1, x[1]), [1, 0]),
    "condition": (lambda x: x[1] * (x[0] >= 0), [0, 1]),
    "mask": (masked_logarithm, [0, 1]),
    "zero factor": (lambda x: np.sum(x * np.sqrt(x)), [0, 1.5]),
    "overflow": (overflowing, [-225, 0]),
}


@pytest.mark.parametrize("kind", KINKS)
def test_conventions(kind, options):
    f, expected = KINKS[kind]
    assert adgen.grad(f, **options)(ZERO_AND_ONE).tolist() == expected
    assert adgen.tangent(f, **options)(ZERO_AND_ONE, x_d=np.array([1.0, 2.0]))[1] == np.dot(expected, [1, 2])


def test_conventions_in_one_kernel():
    functions = [f for f, _ in KINKS.values()]
    gradient = adgen.grad(lambda rows: sum([f(rows[i]) for i, f in enumerate(functions)]), backend="numba")
    rows = np.tile(ZERO_AND_ONE, (len(KINKS), 1))
    assert gradient.form(rows) == "static"
    assert gradient(rows).tolist() == [expected for _, expected in KINKS.values()]


def squared_by_product(x):
    length = np.linalg.norm(x)
    return length * length


SQUARES = {
    "norm": (lambda x: np.linalg.norm(x) ** 2, 2 * np.eye(3)),
    "product": (squared_by_product, 2 * np.eye(3)),
    "rows": (lambda x: np.square(np.linalg.norm(x[:, None], axis=1)).sum(), 2 * np.eye(3)),
    "abs": (lambda x: np.sum(np.abs(x) ** 2), 2 * np.eye(3)),
    "complex": (lambda x: np.sum(np.square(abs(x * (1 + 1j)))), 4 * np.eye(3)),
    "std": (lambda x: np.std(x) ** 2, 2 / 3 * (np.eye(3) - 1 / 3)),
    "ddof": (lambda x: x.std(ddof=1) ** 2, np.eye(3) - 1 / 3),
}


@pytest.mark.parametrize("kind", SQUARES)
def test_squares_are_smooth_at_zero(kind, options):
    (f, expected), zero, direction = SQUARES[kind], np.zeros(3), np.array([0.3, -0.8, 1.1])
    gradient = adgen.grad(f, form=options["form"])
    assert_allclose(adgen.hessian(f, **options)(zero), expected, atol=1e-14)
    assert_allclose(adgen.tangent(gradient, **options)(zero, x_d=direction)[1], expected @ direction)
    assert_allclose(adgen.adjoint(gradient, **options)(zero, out_b=direction)[1], expected @ direction)


def test_a_norm_has_no_second_derivative_at_zero(options):
    def length(x):
        return np.linalg.norm(x)

    with pytest.raises(adgen.DifferentiationError, match="no second derivative at 0"):
        adgen.tangent(adgen.grad(length), **options)(np.zeros(2), x_d=np.ones(2))
    with pytest.raises(adgen.DifferentiationError, match="no second derivative at 0"):
        adgen.hessian(length, **options)(np.zeros(2))
