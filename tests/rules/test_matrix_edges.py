"""Where the rules for matrices must refuse, and where they must not."""

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from numpy import linalg as la

import adgen
from rules.cases_linalg import REPEATED, SINGULAR, real

WEIGHTS = real(3, 3)
TALL = real(5, 3)


def spectral(a, function):
    values, vectors = la.eigh(a)
    return np.sum(WEIGHTS * ((vectors * function(values)) @ vectors.T))


@pytest.mark.parametrize(
    ("f", "a"),
    [
        (lambda a: spectral(a, np.exp), REPEATED),
        (lambda a: spectral(a, np.log), np.eye(3)),
        (lambda a: np.sum(WEIGHTS * la.svd(a)[0]), REPEATED),
        (lambda a: np.sum(la.eigvals(a).real ** 2), np.array([[1.0, 1.0], [0.0, 1.0]])),
        (lambda a: np.sum(la.svd(a)[0][:, 4]), TALL),
        (lambda a: np.sum(la.pinv(a, 0.5)), np.diag([1.0, 0.4])),
        (lambda a: np.sum(la.lstsq(a, np.ones(2), 0.5)[0]), np.diag([1.0, 0.4])),
        (lambda a: np.sum(scipy.special.jv(a, 1.0)), np.ones(2)),
        (lambda a: np.sum(scipy.linalg.qr(a, pivoting=True)[1]), TALL),
    ],
)
def test_refused(f, a):
    with pytest.raises(adgen.DifferentiationError):
        adgen.grad(f)(a)


def projected(columns):
    return np.sum(np.sin(columns @ columns.T))


@pytest.mark.parametrize(
    ("f", "a"),
    [
        (lambda a: projected(la.eigh(a)[1][:, 2:]), REPEATED),
        (lambda a: np.sum(np.exp(la.eigh(a)[0])), REPEATED),
        (lambda a: projected(la.svd(a)[2][2:].T), SINGULAR),
        (lambda a: projected(la.svd(a)[0][:, :2]), TALL),
        (lambda a: projected(la.svd(a)[0][:, 3:]), TALL),
        (lambda a: projected(la.qr(a, "complete")[0][:, 3:]), TALL),
    ],
)
def test_gradient_that_avoids_the_arbitrary_vectors(f, a):
    assert_slope(f, adgen.grad(f)(a), a)


def assert_slope(f, slope, a):
    direction, step = np.random.default_rng(0).normal(size=a.shape), 1e-5
    difference = (f(a + step * direction) - f(a - step * direction)) / (2 * step)
    np.testing.assert_allclose(np.tensordot(slope, direction, a.ndim), difference, rtol=2e-6, atol=2e-6)


def test_scipys_residues_are_a_scalar_only_for_a_tall_matrix():
    jacobian = adgen.jacobian(lambda b, a: scipy.linalg.lstsq(a, b)[1])
    a, b = real(5, 3), real(5)
    assert np.allclose(jacobian(b, a), 2 * (b - a @ la.lstsq(a, b)[0]))
    assert jacobian(b[:3], a.T).shape == (0, 3)
