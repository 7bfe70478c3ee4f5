"""Bare numbers that SciPy takes for matrices, and complex numbers that lose their imaginary parts."""

import math
import warnings

import numpy as np
import pytest
import scipy.linalg as la
from harness import verify_call

import adgen

ONE_BY_ONE = np.array([[2.0]])
Z = np.array([1 + 2j, 3 - 1j])


@pytest.mark.parametrize(
    ("f", "values"),
    [
        (lambda a, b: la.solve(a, b), (2.0, 3.0)),
        (lambda a, b: la.solve(a, b), (ONE_BY_ONE, 3.0)),
        (lambda a, b: la.solve(a, b), (np.array([2.0]), np.array([3.0]))),
        (lambda a, b: la.solve(a, b, assume_a="pos"), (2.0, 3.0)),
        (lambda a: la.cho_solve(la.cho_factor(a), np.ones(1)), (2.0,)),
        (lambda a: la.expm(a), (2.0,)),
        (lambda a, q: la.solve_continuous_lyapunov(a, q), (2.0, 3.0)),
    ],
)
def test_a_bare_number_for_a_matrix(f, values, setting):
    try:
        f(*values)
    except AttributeError:
        pytest.skip("this release of SciPy takes only arrays here")
    verify_call(f, *values, **setting)


@pytest.mark.parametrize("f", [lambda p: np.linalg.solve(p, 3.0), lambda p: np.linalg.solve(ONE_BY_ONE, p)])
def test_numpy_takes_no_bare_number_for_a_matrix(f):
    with pytest.raises(ValueError) as plain:
        f(2.0)
    with pytest.raises(plain.type) as caught:
        adgen.grad(f)(2.0)
    assert str(caught.value) == str(plain.value)


@pytest.mark.parametrize("form", [None, "general"])
@pytest.mark.parametrize(
    ("f", "slopes"),
    [
        (lambda z: z.astype(float)[0], [1, 0]),
        (lambda z: np.array([z[1], 2.0], float)[0], [0, 1]),
        (lambda z: np.float64(z[0]), [1, 0]),
        (lambda z: np.sum(z, dtype=float), [1, 1]),
        (lambda z: np.prod(z, dtype=float), [3, 1]),
        (lambda z: np.full_like(Z.real, z[0])[1], [1, 0]),
        (lambda z: math.sin(z[0]), [math.cos(1), 0]),
    ],
)
def test_a_discarded_imaginary_part_warns_once(f, slopes, form):
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert adgen.tangent(f, form=form)(Z, z_d=Z)[1] == pytest.approx(Z.real @ slopes)
        assert adgen.grad(f, form=form)(Z) == pytest.approx(slopes)
    assert [warning.category for warning in caught] == [np.exceptions.ComplexWarning] * 2
