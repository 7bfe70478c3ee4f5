"""Vector mode, Jacobians, higher orders, batches and checkpoints give on CuPy what they give on NumPy."""

import numpy as np
import pytest
import scipy.optimize
import workloads
from cupy_source import record_modules
from harness.trees import expect_same
from on_device import OnDevice, small_inputs

import adgen

pytestmark = pytest.mark.filterwarnings("ignore:this loop launches a kernel")
X = np.array([0.3, -0.7, 1.1])
DIRECTIONS = np.array([[1.0, 0.5, -2.0], [0.0, 3.0, 1.0]])


@pytest.fixture(autouse=True)
def checked_against_cupy(cp, monkeypatch):
    with record_modules(monkeypatch):
        yield


def expect_numpys(derivative, **args):
    expected = derivative(**{name: np.copy(x) if type(x) is np.ndarray else x for name, x in args.items()})
    expect_same("the result", OnDevice(derivative)(**args), expected, 1e-9)


def layers(x):
    hidden = np.tanh(np.outer(x, x) @ np.exp(x) + 1.0)
    return np.concatenate([hidden * np.max(x), np.cumsum(np.sqrt(1 + x**2))[1:]])


def stores(x):
    u = np.sin(x)
    u[0], u[1] = u[1] * x[2], u[0]
    u[1:] += u[:-1] ** 2
    u[np.array([0, 0])] = x[:2] * u[1:]
    return u[np.array([2, 2, 0])] * np.sum(u)


def solves(x):
    matrix = np.diag(2 + x**2) + 0.1 * np.outer(x, x)
    return np.linalg.solve(matrix, np.fft.irfft(np.fft.rfft(x) ** 2, 3)) * np.linalg.cholesky(matrix)[2, 1]


def steps(x):
    for k in range(3):
        x = np.where(x > 0, np.sin(x), 0.5 * x) * np.mean(x**2) if k else np.roll(x, 1) * x
    return x


def checkpointed(x):
    u = x.copy()
    # adgen: checkpoint
    for _ in range(7):
        u[1:] += 0.3 * np.sin(u[:-1]) * x[0]
    return u


def few_snapshots(x):
    # adgen: checkpoint snapshots=2
    for _ in range(9):
        x = np.sin(x[np.array([1, 2, 0])]) + 0.1 * np.sum(x * x)
    return x


def recomputed_call(x):
    # adgen: checkpoint
    y = stores(x)
    return y * y


def settles(x):
    u, change = np.zeros(3), 1.0
    # adgen: fixed-point
    while change > 1e-14:
        new = 0.3 * np.cos(u) + x**2
        change = np.max(np.abs(new - u))
        u = new
    return u


def dynamic(x):
    u = sum(np.sin(k * x) for k in range(1, 3))
    try:
        u[np.array([0, 0])] = u[1:] * x[2]
    finally:
        u[1:] += np.sum(u) * x[:-1]
    return u


FUNCTIONS = [layers, stores, solves, steps]
DIRECTED = [checkpointed, few_snapshots, recomputed_call, settles]


def squared(f):
    return lambda x: np.sum(f(x) ** 2)


@pytest.mark.parametrize("f", [*FUNCTIONS, dynamic])
def test_vector_mode(f):
    expect_numpys(adgen.tangent(f, vector=True), x=X, x_d=DIRECTIONS)
    expect_numpys(adgen.adjoint(f, vector=True), x=X, out_b=np.stack([f(X), np.ones_like(f(X))]))


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize("f", [layers, stores, dynamic])
def test_jacobians(f, mode):
    expect_numpys(adgen.jacobian(f, mode=mode, with_value=True), x=X)


@pytest.mark.parametrize("f", FUNCTIONS)
def test_second_derivatives(f):
    expect_numpys(adgen.hessian(squared(f)), x=X)
    expect_numpys(adgen.hvp(squared(f)), x=X, v=DIRECTIONS[0])


@pytest.mark.parametrize("f", DIRECTED)
def test_directives(f):
    expect_numpys(derivative := adgen.adjoint(f), x=X, out_b=DIRECTIONS[0])
    assert derivative.form(X) == "static"


@pytest.mark.parametrize("f", DIRECTED)
def test_directives_in_the_general_form(f):
    expect_numpys(adgen.adjoint(f, form="general"), x=X, out_b=DIRECTIONS[0])
    expect_numpys(adgen.tangent(f, form="general"), x=X, x_d=DIRECTIONS[0])
    for mode in ("forward", "reverse"):
        expect_numpys(adgen.jacobian(f, mode=mode, form="general"), x=X)


@pytest.mark.parametrize("f", [stores, dynamic])
def test_a_pullback_can_be_used_twice(f, cp):
    (value, pullback), (expected, on_host) = adgen.vjp(f, x := cp.asarray(X)), adgen.vjp(f, X)
    np.testing.assert_allclose(value.get(), expected)
    x[...] = value[...] = 0
    for seed in DIRECTIONS:
        np.testing.assert_allclose(pullback(cp.asarray(seed)).get(), on_host(seed))


@pytest.mark.parametrize(
    "f", [layers, adgen.grad(squared(stores)), dynamic], ids=["plain", "grad", "dynamic"]
)
def test_batches(f, cp):
    found = adgen.vmap(f)(cp.asarray(DIRECTIONS))
    np.testing.assert_allclose(found.get(), [f(row) for row in DIRECTIONS])


def test_a_gradient_inside_a_function():
    def f(x):
        return np.sum(layers(x - 0.1 * adgen.grad(workloads.rosenbrock)(x)))

    for form in ("static", "general"):
        expect_numpys(adgen.grad(f, form=form), x=0.1 * X)


def test_a_hessian_of_several_arrays():
    params, X = small_inputs("mixture")
    expect_numpys(adgen.hessian(workloads.mixture), params=params, X=X)


def test_scipy_minimises_over_device_arrays(cp):
    def misfit(model, target):
        return np.sum((model["w"] - target) ** 2) + (model["b"] - 2.0) ** 2

    derivative, target = adgen.value_and_grad(misfit), cp.asarray(X)
    start, unflatten = adgen.flatten({"w": cp.zeros(3), "b": 0.0})

    def objective(vector):
        value, gradient = derivative(unflatten(vector), target)
        return float(value), adgen.flatten(gradient)[0]

    best = unflatten(scipy.optimize.minimize(objective, start, jac=True).x)
    np.testing.assert_allclose([*best["w"].get(), best["b"]], [*X, 2.0], 1e-6)


def test_what_needs_the_host_is_refused(cp):
    with pytest.raises(adgen.DifferentiationError, match="sparse"):
        adgen.jacobian(layers, sparse=True)(cp.asarray(X))
    with pytest.raises(adgen.DifferentiationError, match="second derivative"):
        adgen.hessian(squared(dynamic))(cp.asarray(X))
    with pytest.raises(adgen.DifferentiationError, match="second derivative"):
        adgen.hvp(squared(dynamic))(cp.asarray(X), cp.asarray(X))
