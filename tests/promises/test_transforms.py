"""What `jacobian`, `hessian`, `hvp`, `vjp`, `vmap` and vector mode promise their callers."""

import collections
import dataclasses
import pickle
import warnings

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
from harness import TRANSFORMS, verify_call, verify_transform
from numpy.testing import assert_allclose

import adgen
from adgen.general.playback import Playback
from adgen.transforms import Pullback

X = np.array([0.3, -0.8, 1.1])
M = np.arange(6.0).reshape(2, 3) / 4
SCALE = np.ones(3)


def rosenbrock(x, a=100.0):
    return np.sum(a * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def residuals(x, a):
    return x**3 + a * np.roll(x, 1) - 1


def test_with_scipy():
    gradient = adgen.grad(rosenbrock)
    for options in ({"hess": adgen.hessian(rosenbrock)}, {"hessp": adgen.hvp(rosenbrock)}):
        fit = scipy.optimize.minimize(rosenbrock, X, (10.0,), "trust-ncg", gradient, tol=1e-9, **options)
        assert_allclose(fit.x, 1, rtol=1e-7)
    for solve in (scipy.optimize.root, scipy.optimize.least_squares):
        fit = solve(residuals, np.ones(3), args=(0.5,), jac=adgen.jacobian(residuals))
        assert_allclose(residuals(fit.x, 0.5), 0, atol=1e-8)


@pytest.mark.parametrize("sparse", [False, True])
def test_with_a_stiff_solver(sparse):
    def rates(t, y, k):
        return [-k * y[0] ** 2, k * y[0] ** 2]

    jacobian = adgen.jacobian(rates, "y", sparse=sparse)
    run = scipy.integrate.solve_ivp(rates, (0, 1), [1, 0], "BDF", jac=jacobian, args=(9.0,), rtol=1e-8)
    assert run.y[0, -1] == pytest.approx(0.1, rel=1e-4)
    assert_allclose(scipy.sparse.csr_array(jacobian(0.0, np.ones(2), 9.0)).toarray(), [[-18, 0], [18, 0]])


def test_pickling():
    for derivative, args, seeds in [
        (adgen.jacobian(residuals, mode="reverse"), (X, 0.5), {}),
        (adgen.hessian(rosenbrock), (X,), {}),
        (adgen.hvp(rosenbrock), (X, X), {}),
        (adgen.vmap(adgen.grad(rosenbrock), 1), (M,), {}),
        (adgen.tangent(rosenbrock, vector=True), (X,), {"x_d": M}),
    ]:
        np.testing.assert_equal(
            pickle.loads(pickle.dumps(derivative))(*args, **seeds), derivative(*args, **seeds)
        )


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_more_directions_than_one_block(mode, form):
    x = np.linspace(0, 1, 67)
    want = np.diag(3 * x**2) + 0.5 * np.roll(np.eye(67), 1, 0)
    assert_allclose(adgen.jacobian(residuals, mode=mode, form=form)(x, 0.5), want)


def test_the_general_form_sweeps_all_directions_together(monkeypatch):
    monkeypatch.setattr(Playback, "_tangent_step", None)
    monkeypatch.setattr(Playback, "_adjoint_step", None)
    want = adgen.jacobian(relaxed)(X, np.vstack([M, X]), 2)
    for mode in ("forward", "reverse"):
        got = adgen.jacobian(relaxed, mode=mode, form="general")(X, np.vstack([M, X]), 2)
        assert_allclose(np.vstack(got[:2]), np.vstack(want[:2]), atol=1e-14)


def test_a_jacobian_belongs_to_the_draws_of_its_value(form):
    def noise(scale):
        return np.random.normal(0.0, scale) + np.random.exponential(scale)

    for mode in ("forward", "reverse"):
        value, jacobian = adgen.jacobian(noise, mode=mode, with_value=True, form=form)(np.ones(3))
        assert_allclose(jacobian, np.diag(value))
    value, hessian = adgen.hessian(lambda s: noise(s) ** 2, with_value=True, form=form)(1.0)
    assert hessian == pytest.approx(2 * value)


def through_matrices(x, a, b):
    y = a @ x
    y[0] = 0.0
    a[1] = 5.0
    return np.dot(np.sin(y) + x @ a.T, b)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_products_with_unit_vectors(mode, options):
    rng = np.random.default_rng(0)
    args = {"x": rng.normal(size=67), "a": rng.normal(size=(4, 67)), "b": rng.normal(size=(4, 71))}
    verify_transform(through_matrices, args, "x", transform=f"jacobian-{mode}", **options)


def test_integers_scalars_and_empty_arrays(form):
    jacobian = adgen.jacobian(lambda x: x**2 * np.ones(1), form=form)
    assert_allclose(jacobian(3), [6])
    assert_allclose(jacobian(np.array([1, 2])), np.diag([2, 4]))
    assert jacobian(np.zeros(0)).shape == (0, 0)


def busy(x, rng, counts):
    print("ran")
    counts[0] += 1
    x *= rng.normal(size=3).astype(np.float32)
    return np.sum(np.abs(np.fft.fft(x)) ** 2 * x * counts[0])


@pytest.mark.sampled(8)
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_effects_happen_once(transform, dtype, form):
    args = {"x": X.astype(dtype), "rng": np.random.default_rng(0), "counts": np.zeros(1, np.int8)}
    verify_transform(busy, args, "x", transform=transform, form=None if transform == "vjp" else form)


@pytest.mark.parametrize(
    "transform", ["vector-tangent", "vector-adjoint", "vjp", "vmap", "hvp", "of-adjoint"]
)
def test_complex_arguments(transform, form):
    def f(z):
        w = z**2
        w.imag[1:] = w.real[:-1] * z.imag[0]
        w.real[0] = z.imag[1] ** 2
        return np.real(np.vdot(w, np.roll(w, 1) ** 2)) + np.sum(np.abs(z) * z.imag)

    args = {"z": X + 1j * X[::-1]}
    verify_transform(f, args, "z", transform=transform, form=None if transform == "vjp" else form)


@pytest.mark.parametrize("transform", ["vector-adjoint", "jacobian-sparse", "vjp", "hessian"])
def test_a_function_that_adds_to_its_argument(transform):
    def f(state):
        state["kept"] = np.sin(state["x"])
        return np.sum(state["kept"] * state["x"])

    verify_transform(f, {"state": {"x": X}}, "state", transform=transform)


def test_each_item_of_a_long_list_is_a_leaf():
    def f(items):
        return sum(item * item for item in items)

    items = list(np.linspace(0, 1, 70))
    seeds = [np.arange(70.0) for _ in items]
    assert_allclose(adgen.tangent(f, vector=True)(items, items_d=seeds)[1], 70 * np.arange(70))
    assert_allclose(adgen.vmap(f)([item * X for item in items]), f(items) * X**2)


def test_a_result_with_no_derivative_that_nothing_reads(form):
    def f(a):
        return np.sum(np.exp(np.linalg.eigh(a + a.T)[0]))

    verify_transform(f, {"a": np.eye(3)}, "a", transform="vector-tangent", form=form)


def scaled(x, options):
    return np.exp(x[options["order"]] * SCALE * options["gain"])


def scaled_lazily(x, options):
    return next(scaled(x, options) for _ in iter(int, 1))


@pytest.mark.parametrize("f", [scaled, scaled_lazily])
def test_a_pullback_outlives_changes(f, monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", np.ones(3))
    x, options = X.copy(), {"order": [0, 1, 2], "gain": np.array(2.0)}
    value, pullback = adgen.vjp(f, x, options)
    adgen.vjp(f, 2 * X, options)
    x[:] = value[:] = SCALE[:] = options["gain"][...] = 0
    options["order"].reverse()
    for _ in range(3):
        gradient = pullback(X)
        assert_allclose(gradient, 2 * X * np.exp(2 * X))
        gradient[:] = 0


def relaxed(x, weights, steps):
    path, best = np.zeros((steps, 3)), np.zeros(steps, int)
    for i in range(steps):
        x = np.tanh(weights @ x) * np.exp(x)
        path[i], best[i] = x, np.argmax(x)
        while x[best[i]] > 0.5:
            x = x * x[best[i]] / 3
    return x, path[:, best[0]] ** 2, best


def times_written(function, source):
    return sum(f"{function}(" in line.partition("#")[0] for line in source.splitlines())


def test_a_pullback_keeps_what_the_loops_computed():
    x, weights, seeds = X.copy(), np.vstack([M, X]), (X, np.arange(4.0), None)
    want = adgen.adjoint(relaxed, (0, 1))(x, weights, 4, out_b=seeds)[1]
    value, pullback = adgen.vjp(relaxed, x, weights, 4, wrt=(0, 1))
    for array in (x, weights, *value):
        array[...] = 0
    for _ in range(2):
        assert_allclose(np.vstack(pullback(seeds)), np.vstack(want), rtol=1e-13)
    source = adgen.source(Pullback(relaxed, (0, 1), None), x, weights, 4)
    assert times_written("np.tanh", source) == 1


@dataclasses.dataclass
class Cache:
    hidden: np.ndarray


def updated_in_place(x, other):
    for i in range(len(x)):
        x[i] = np.tanh(x[i - 1] * other[i])
        other[i] *= 2
    return x[1:], np.cos(x * other)


def leaves_a_copy(x, cache):
    for _ in range(3):
        x = np.tanh(x * cache.hidden)
    cache.hidden = x
    return np.sin(2 * x)


def gives_what_it_saves(x, other):
    return np.tanh(x * other)


@pytest.mark.parametrize(
    ("f", "other"), [(updated_in_place, X + 1), (leaves_a_copy, Cache(X + 1)), (gives_what_it_saves, X + 1)]
)
def test_a_pullback_does_not_run_the_function_again(f, other):
    verify_transform(f, dict(zip(f.__code__.co_varnames, (X, other), strict=False)), "x", transform="vjp")
    assert times_written("np.tanh", adgen.source(Pullback(f, 0, None), X.copy(), other)) == 1


def orbit(x):
    for _ in range(4):
        x = np.tanh(x) * x[0]
    return x


def pulled_back_once(x):
    (y, first), (z, second) = adgen.vjp(orbit, x), adgen.vjp(orbit, 2 * x)
    y *= z
    return np.sum(first(y) * second(np.cos(y)))


def pulled_back_often(x):
    y, pullback = adgen.vjp(orbit, x)
    for _ in range(2):
        y = pullback(y + 1)
    return np.sum(pullback(y) * pullback(x))


def test_a_pullback_inside_a_derivative_keeps_its_tapes():
    assert verify_call(pulled_back_once, X) == verify_call(pulled_back_often, X) == "static"
    assert times_written("np.tanh", adgen.source(adgen.grad(pulled_back_once), X)) == 2


def ragged(x, steps):
    y, k = x.copy(), 0
    while k < steps:
        for i in range(1, len(x)):
            y[:i] = np.sin(y[:i] * x[i])
        y, k = np.cos(y) * np.mean(np.cos(np.sin(y[:, None, None] * np.array([1.0, 2.0]) + y[0]))), k + 1
    return y


@pytest.mark.sampled(1)
@pytest.mark.parametrize("gives_up", [None, "_vjp_kernel", "_vjp_kernel2"])
def test_a_pullback_on_numba_reads_the_tapes_of_the_first_kernel(gives_up, monkeypatch):
    x, derivative = np.linspace(0.1, 1, 6), Pullback(ragged, 0, "numba")
    assert "def ragged_vjp_run2(" in (source := adgen.source(derivative, x, 70))
    assert ".append(" not in source.partition("def ragged_vjp_numpy2(")[2].partition("\ndef ")[0]
    if gives_up:
        module = derivative.specialisation(x, 70).run.__globals__
        monkeypatch.setitem(module, f"ragged{gives_up}", lambda *args: None)
    for steps in (70, 2, 0):
        pullback = derivative(x, steps)[1]
        derivative(2 * x, steps)
        for seed in (x, 1 - x):
            assert_allclose(pullback(seed), adgen.adjoint(ragged)(x, steps, out_b=seed)[1], rtol=1e-9)


Point = collections.namedtuple("Point", "a b")


@dataclasses.dataclass
class Box:
    a: np.ndarray
    b: np.ndarray


@pytest.mark.parametrize(
    ("f", "in_axes", "args", "want"),
    [
        (lambda a, b: a @ b, (0, None), (M, X), M @ X),
        (lambda a, b: a * b, [-1, 0], (M, X), (M * X).T),
        (lambda a, b: a @ b, 1, (M, M), np.sum(M * M, 0)),
        (lambda p: p["a"] @ p["b"], ({"a": 0, "b": None},), ({"a": M, "b": X},), M @ X),
        (lambda p: p[0] @ p[1], ((0, None),), ((M, X),), M @ X),
        (lambda p: p.a @ p.b, (Point(0, None),), (Point(M, X),), M @ X),
        (lambda p: p.a @ p.b, (Box(0, None),), (Box(M, X),), M @ X),
        (lambda p: p.a @ p.b, 0, (Box(M, M),), np.sum(M * M, 1)),
        (lambda i, x: x[i], (0, None), (np.array([2, 0]), X), X[[2, 0]]),
        (adgen.vmap(lambda a, b: a * b, (None, 0)), (0, None), (X, X), np.outer(X, X)),
        (lambda t: 0 if t > 0 else t, 0, (X,), np.minimum(X, 0)),
    ],
)
def test_in_axes(f, in_axes, args, want, form):
    assert_allclose(adgen.vmap(f, in_axes, form=form)(*args), want)


def test_an_inner_derivative_takes_integers_as_floats(form):
    assert_allclose(adgen.vmap(adgen.grad(lambda t: t**3), form=form)(np.arange(3)), [0, 3, 12])

    def f(x):
        return x * adgen.grad(lambda a, b: a * b**2, (0, 1))(x, 3)[1]

    assert adgen.grad(f, form=form)(2.0) == 24


@pytest.mark.parametrize(
    "f",
    [
        lambda t: None if t > 0 else t,
        lambda t: {"a": t} if t > 0 else {"a": t, "b": t},
        lambda t: (t, "up" if t > 0 else "down"),
        lambda t: (t, f"{t}"),
        adgen.jacobian(lambda t: t * X, sparse=True),
    ],
)
def test_results_that_cannot_be_stacked(f):
    with pytest.raises((ValueError, TypeError), match="vmap"):
        adgen.vmap(f)(X)


def test_keywords_are_mapped_along_the_first_axis(form):
    got = adgen.vmap(adgen.grad(rosenbrock), form=form)(M, a=X[:2])
    assert_allclose(got, [adgen.grad(rosenbrock)(row, a) for row, a in zip(M, X, strict=False)])


@pytest.mark.parametrize(
    ("in_axes", "args", "message"),
    [
        (0, (M, X), "batches of 2 and of 3"),
        (2, (M, M), "axis 2"),
        (0, (M, 0.5), "axis 0"),
        ((0,), (M, M), "in_axes has 1"),
        (None, (M, M), "at least one example"),
        (0, (M[:0], M[:0]), "at least one example"),
        ("a", (M, M), "in_axes"),
        (0.0, (M, M), "in_axes"),
        (({"b": 0}, 0), ({"a": M}, M), "in_axes"),
        (((0, 0), 0), (M, M), "in_axes"),
    ],
)
def test_bad_axes(in_axes, args, message, form):
    with pytest.raises((ValueError, TypeError), match=message):
        adgen.vmap(lambda x, a: a * 2, in_axes, form=form)(*args)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda **o: adgen.tangent(rosenbrock, vector=True, **o)(X, x_d=X), ValueError, r"need \(3, 3\)"),
        (lambda **o: adgen.tangent(rosenbrock, vector=True, **o)(X, x_d=M[:0]), ValueError, "one or more"),
        (lambda **o: adgen.adjoint(rosenbrock, vector=True, **o)(X, out_b=1.0), ValueError, "first axis"),
        (lambda **o: adgen.hvp(rosenbrock, **o)(X, X[:2]), ValueError, "shape"),
        (lambda **o: adgen.vjp(residuals, X, 0.5)[1](X[:1]), ValueError, "shape"),
        (lambda **o: adgen.vjp(lambda x: (x, x), X)[1]((X, X, X)), ValueError, "2 items"),
        (lambda **o: adgen.vjp(lambda x: (x, x), X)[1](), ValueError, "2 items"),
        (lambda **o: adgen.hessian(residuals, **o)(X, 0.5), TypeError, "scalar"),
        (lambda **o: adgen.jacobian(residuals, **o)(X + 1j, 0.5), adgen.DifferentiationError, "real"),
    ],
)
def test_bad_seeds_and_results(call, error, message, form):
    with pytest.raises(error, match=message):
        call(form=form)


def quiet_ratios(x):
    with np.errstate(divide="ignore"):
        ratios = x**2 / np.arange(3)
    return np.sum(ratios[1:])


def loud_ratios(x):
    return np.sum((x**2 / np.arange(3))[1:])


@pytest.mark.parametrize(("f", "count"), [(quiet_ratios, 0), (loud_ratios, 1)])
def test_a_hessian_warns_as_often_as_the_function(f, count, form):
    with warnings.catch_warnings(record=True, action="always") as caught:
        hessian = adgen.hessian(f, form=form)(X)
    assert_allclose(hessian, np.diag([0, 2, 1]))
    assert len(caught) == count


def test_a_jacobian_needs_no_derivative_of_eigenvectors_that_nothing_reads(form):
    def trace_of_exponential(a):
        values, _ = np.linalg.eigh(a + a.T)
        return np.sum(np.exp(values))

    repeated = np.array([0.25, 0.25, 0.7])
    found = adgen.jacobian(trace_of_exponential, mode="forward", form=form)(np.diag(repeated))
    assert_allclose(found, np.diag(2 * np.exp(2 * repeated)), atol=1e-14)


def test_the_common_cases_are_static():
    assert adgen.vmap(adgen.value_and_grad(rosenbrock)).form(M) == "static"
    assert adgen.adjoint(lambda x: (x, [x * x]), vector=True).form(X, out_b=(M, [M])) == "static"
    assembled = adgen.jacobian(lambda x: np.bincount([0, 1, 0], weights=x), form="static")
    assert_allclose(assembled(X), [[1, 0, 1], [0, 1, 0]])


@pytest.mark.sampled(0)
def test_on_numba():
    got = adgen.vmap(adgen.grad(rosenbrock), backend="numba")(M)
    assert_allclose(got, list(map(scipy.optimize.rosen_der, M)))
