"""The Python API, as a user meets it."""

import collections
import dataclasses
import inspect
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adgen

X = np.array([0.5, -1.0, 2.0])
Y = np.array([3.0, 1.0, -2.0])
SCALE = 2.0
Pair = collections.namedtuple("Pair", "weights count")


def weighted(x, y, power=2):
    return np.sum(y * x**power)


def helper(x):
    return np.sin(x)


def uses_globals(x):
    return SCALE * np.sum(helper(x))


@dataclasses.dataclass
class Model:
    w: np.ndarray
    name: str = "model"

    def loss(self, x):
        return np.sum((self.w * x) ** 2)


@pytest.fixture(params=["static", "general"])
def form(request):
    return request.param


def test_grad_and_value_and_grad(form):
    assert_allclose(adgen.grad(weighted, form=form)(X, Y), 2 * X * Y)
    value, gradient = adgen.value_and_grad(weighted, form=form)(X, y=Y, power=3)
    assert_allclose(value, weighted(X, Y, 3))
    assert_allclose(gradient, 3 * X**2 * Y)


def test_wrt_by_name_position_or_tuple(form):
    for wrt in ("y", 1, -2):
        assert_allclose(adgen.grad(weighted, wrt, form=form)(X, Y), X**2)
    y_b, x_b = adgen.grad(weighted, ("y", 0), form=form)(X, Y)
    assert_allclose([y_b, x_b], [X**2, 2 * X * Y])
    assert isinstance(adgen.grad(weighted, ("x",), form=form)(X, Y), tuple)


def test_positions_do_not_count_self(form):
    model = Model(Y)
    assert_allclose(adgen.grad(model.loss, form=form)(X), 2 * Y**2 * X)
    assert_allclose(adgen.grad(Model.loss, form=form)(model, X), 2 * Y**2 * X)
    gradient = adgen.grad(model.loss, "self", form=form)(X)
    assert (type(gradient), gradient.name) == (Model, None)
    assert_allclose(gradient.w, 2 * Y * X**2)


def test_has_aux(form):
    def f(x):
        return np.sum(x**2), {"largest": x.max()}

    gradient, extras = adgen.grad(f, has_aux=True, form=form)(X)
    assert_allclose(gradient, 2 * X)
    assert extras == {"largest": 2.0}
    (value, extras), gradient = adgen.value_and_grad(f, has_aux=True, form=form)(X)
    assert (value, extras) == (5.25, {"largest": 2.0})
    assert_allclose(gradient, 2 * X)


def test_has_aux_in_both_modes_for_many_directions_and_inside_a_derivative(form):
    def f(x):
        return np.sum(x**2), {"largest": x.max()}

    results = [
        adgen.adjoint(f, has_aux=True, form=form)(X),
        adgen.tangent(f, has_aux=True, vector=True, form=form)(X, x_d=np.eye(3)),
        adgen.adjoint(f, has_aux=True, vector=True, form=form)(X, out_b=np.ones(1)),
    ]
    for result, derivative in results:
        assert (result, derivative.ravel().tolist()) == (f(X), list(2 * X))

    def outer(x):
        (_, extras), slope = adgen.tangent(f, has_aux=True, form=form)(x, x_d=Y)
        return extras["largest"] + slope

    assert_allclose(adgen.grad(outer, form=form)(X), 2 * Y + [0, 0, 1])
    with pytest.raises(ValueError, match="cannot be combined with out"):
        adgen.adjoint(f, out="x", has_aux=True)


def test_out_names_what_is_written_in_place(form):
    def step(x, u):
        u[:] = u * x

    u = Y.copy()
    value, x_b = adgen.adjoint(step, out="u", form=form)(X, u, out_b=np.ones(3))
    assert_allclose([value, u, x_b], [X * Y, X * Y, Y])
    (value,), (value_d,) = adgen.tangent(step, out=("u",), form=form)(X, Y.copy(), x_d=X)
    assert_allclose([value, value_d], [X * Y, X * Y])


def test_out_b_may_be_omitted_only_for_a_scalar(form):
    derivative = adgen.adjoint(weighted, form=form)
    assert_allclose(derivative(X, Y)[1], 2 * X * Y)
    assert_allclose(derivative(X, Y, out_b=3.0)[1], 6 * X * Y)
    with pytest.raises(ValueError, match="shape"):
        adgen.adjoint(helper, form=form)(X)


def test_a_seed_of_the_wrong_shape(form):
    with pytest.raises(ValueError, match=r"seed.*\(2,\)"):
        adgen.tangent(helper, form=form)(X, x_d=np.ones(2))


def test_a_result_with_parts_needs_a_seed_with_parts_or_has_aux(form):
    def f(p):
        return np.sum(p["x"]), {"squares": p["x"] ** 2}

    with pytest.raises(ValueError, match="structure of the value .* lacks"):
        adgen.adjoint(f, form=form)({"x": X})
    with pytest.raises(ValueError, match="structure of the value .* lacks .*x"):
        adgen.tangent(f, form=form)({"x": X}, p_d={"y": X})
    with pytest.raises(TypeError, match="not a tuple; .* has_aux=True"):
        adgen.grad(f, form=form)({"x": X})


def test_seeds_avoid_parameters_but_not_locals(form):
    def f(x, x_d, out_b=1.0):
        x_d2 = x * x_d
        return x_d2 * out_b

    assert adgen.tangent(f, form=form)(2.0, 3.0, x_d2=5.0) == (6.0, 15.0)
    assert adgen.adjoint(f, form=form)(2.0, 3.0, out_b=2.0, out_b2=5.0) == (12.0, 30.0)


def test_a_derivative_keeps_the_signature():
    def f(x, /, *terms, scale=2.0, **options):
        return scale * x * sum(terms) * options["sign"]

    derivative = adgen.tangent(f)
    assert str(inspect.signature(derivative)) == "(x, /, *terms, scale=2.0, x_d, **options)"
    assert derivative(1.0, 2.0, 3.0, sign=-1.0, x_d=1.0) == (-10.0, -10.0)
    assert (derivative.__name__, repr(derivative)) == ("f_d", "<adgen: Tangent of `f` with respect to x>")
    assert inspect.getdoc(derivative) == "Tangent of `f` with respect to x."


def test_gradients_mirror_their_arguments(form):
    def f(p):
        return np.sum(p["pair"].weights ** 2) * p["pair"].count + p["rest"][0]

    gradient = adgen.grad(f, form=form)({"pair": Pair(X.astype(np.float32), 2), "rest": [1.5, "label"]})
    assert (type(gradient["pair"]), gradient["pair"].count, gradient["rest"]) == (Pair, None, [1.0, None])
    assert_array_equal(gradient["pair"].weights, 4 * X.astype(np.float32), strict=True)


def test_globals_and_helpers_are_not_frozen(form, monkeypatch):
    derivative = adgen.grad(uses_globals, form=form)
    assert_allclose(derivative(X), 2 * np.cos(X))
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    assert_allclose(derivative(X), 5 * np.cos(X))
    monkeypatch.setitem(globals(), "helper", lambda x: x**2)
    assert_allclose(derivative(X), 10 * X)


def test_cells_and_defaults_are_not_frozen(form):
    factor = 2.0

    def f(x, power=2):
        return factor * x**power

    derivative = adgen.grad(f, form=form)
    assert derivative(3.0) == 12.0
    factor = 1.0
    assert derivative(3.0) == 6.0
    f.__defaults__ = (3,)
    assert derivative(3.0) == 27.0


def test_derivatives_pickle():
    derivative = adgen.grad(weighted, "y")
    derivative(X, Y)
    assert_allclose(pickle.loads(pickle.dumps(derivative))(X, Y), X**2)
    assert_allclose(pickle.loads(pickle.dumps(adgen.grad(Model(Y).loss)))(X), 2 * Y**2 * X)


def test_threads_share_a_derivative(form):
    derivative = adgen.grad(weighted, form=form)
    points = [np.full((2,) * (i % 3), i, [np.float32, np.float64][i % 2]) for i in range(48)]
    with ThreadPoolExecutor(6) as pool:
        gradients = list(pool.map(lambda x: derivative(x, 1.5), points))
    for x, gradient in zip(points, gradients, strict=True):
        assert_allclose(gradient, 3 * x)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: adgen.grad(weighted, "powr"), adgen.DifferentiationError, "Did you mean `power`"),
        (lambda: adgen.grad(weighted, 3), adgen.DifferentiationError, "parameters are: x, y, power"),
        (lambda: adgen.grad(weighted, (0, "x")), adgen.DifferentiationError, "none twice"),
        (lambda: adgen.grad(weighted, backend="jax"), ValueError, "numpy, numba, cupy"),
        (lambda: adgen.grad(X), TypeError, "functions, not ndarray"),
        (lambda: adgen.grad(helper)(X), TypeError, "real scalar"),
        (lambda: adgen.grad(weighted)(X), TypeError, "missing 1 required positional argument: 'y'"),
        (lambda: adgen.grad(weighted)("x", Y), adgen.DifferentiationError, "holds no numbers"),
        (lambda: adgen.tangent(helper)(X), TypeError, "x_d"),
        (lambda: adgen.grad(eval("lambda x: x * x"))(1.0), adgen.DifferentiationError, "source"),
        (lambda: adgen.source(weighted), TypeError, "takes a derivative"),
    ],
)
def test_mistakes_get_clear_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_importing_adgen_leaves_the_compiler_unloaded():
    code = "import sys, adgen; adgen.constant; print('adgen.pipeline' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
    assert all(hasattr(adgen, name) for name in adgen.__all__)


def test_source_with_and_without_arguments():
    derivative = adgen.grad(weighted)
    for text in (adgen.source(derivative, X, Y, 2), adgen.source(derivative)):
        namespace = {}
        exec(text, namespace)
        assert_allclose(namespace["weighted_b"](X, Y, 2)[1], 2 * X * Y)
    assert_allclose(namespace["weighted_b"](np.ones((2, 1)), Y, 2)[1], np.full((2, 1), 4.0))
    assert "cp." in adgen.source(adgen.grad(uses_globals, backend="cupy"))


def test_source_of_the_general_form():
    derivative = adgen.grad(weighted, form="general")
    assert "general form" in adgen.source(derivative, X, Y)
    assert "general form" in adgen.source(derivative)


def test_constant_stops_the_derivative(form):
    def f(x, s):
        frozen, (number,) = adgen.constant(x), adgen.constant([s])
        frozen[0] = 0.0
        return np.sum(frozen * x) + adgen.constant(s) * s + number * s

    x_b, s_b = adgen.grad(f, (0, 1), form=form)(X, 3.0)
    assert_array_equal(x_b, [0.0, -1.0, 2.0])
    assert (s_b, X[0]) == (6.0, 0.5)


def test_constant_copies_dicts_and_objects():
    def f(p, model):
        return p["a"] * adgen.constant(p)["a"] + model.w * adgen.constant(model).w

    p_b, model_b = adgen.grad(f, (0, 1))({"a": 2.0}, Model(5.0))
    assert (p_b, model_b.w) == ({"a": 2.0}, 5.0)
    assert adgen.grad(lambda p: p["a"] * adgen.constant(p)["a"])({"a": 2.0}) == {"a": 2.0}


def test_flatten_round_trips():
    tree = {"model": Model(X.astype(np.float32)), "pair": Pair(1.5, 7), "z": np.array([[1 + 2j]])}
    vector, unflatten = adgen.flatten(tree)
    assert_array_equal(vector, [0.5, -1.0, 2.0, 1.5, 1.0, 2.0], strict=True)
    doubled = unflatten(2 * vector)
    assert_array_equal(doubled["model"].w, 2 * X.astype(np.float32), strict=True)
    assert (doubled["model"].name, doubled["pair"], doubled["z"][0, 0]) == ("model", Pair(3.0, 7), 2 + 4j)
    with pytest.raises(ValueError, match="length 6"):
        unflatten(vector[1:])


def test_a_missing_numba_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    with pytest.raises(ImportError, match="pip install numba scipy"):
        adgen.grad(lambda x: x * x, backend="numba")(2.0)
