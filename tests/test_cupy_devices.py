"""A call runs on its arguments' device, and leaves the caller's current device as it was."""

import inspect
import runpy
from dataclasses import dataclass

import numpy as np
import pytest
from cupy_double import to_host

import adgen
from adgen.cli import main
from adgen.frontend.inputs import is_device_array
from adgen.structures import leaves

X = np.array([0.3, -0.7, 1.1])
WEIGHTS = np.array([1.0, 2.0, 3.0])
FORMS = ["static", "general"]


@pytest.fixture
def cp(cp):
    yield cp
    assert cp.cuda.Device().id == 0


@pytest.fixture
def on_second(cp):
    def upload(x):
        with cp.cuda.Device(1):
            return cp.asarray(x)

    return upload


def expect_on_second(found, expected):
    assert {leaf.device.id for leaf in leaves(found) if is_device_array(leaf)} == {1}
    for own, other in zip(leaves(to_host(found)), leaves(expected), strict=True):
        np.testing.assert_allclose(own, other)


def field(x):
    u = np.zeros(3)
    u[1:] = x[:-1]
    return np.sin(u + x) * WEIGHTS + np.arange(3.0) * x


def energy(x):
    return np.sum(field(x) ** 2)


def dynamic(x):
    try:
        return sum(field(k * x) for k in range(1, 3))
    finally:
        pass


@dataclass(slots=True)
class Model:
    x: np.ndarray

    def loss(self, scale):
        return scale * energy(self.x)


def test_the_double_refuses_arrays_off_the_current_device(cp, on_second):
    here, there = cp.ones(3), on_second(X)
    kernel = cp.ElementwiseKernel("float64 x", "float64 y", "y = x")
    assert (here.device.id, there.device.id, there[1:].device.id) == (0, 1, 1)
    for mix in (here.__add__, cp.sin, kernel, lambda x: here.__setitem__(..., x), lambda x: x[[0]]):
        with pytest.raises(ValueError, match="on device 1, but device 0 is current"):
            mix(there)
    with there.device, pytest.raises(ValueError, match="on device 0, but device 1 is current"):
        there + here


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("make", "f", "x"),
    [
        (adgen.value_and_grad, energy, X),
        (adgen.grad, energy, np.arange(3)),
        (adgen.jacobian, field, X),
        (adgen.vmap, field, np.stack([X, 2 * X])),
    ],
    ids=["gradient", "integers", "jacobian", "vmap"],
)
def test_one_derivative_serves_each_device(make, f, x, form, cp, on_second):
    derivative = make(f, form=form)
    expect_on_second(derivative(on_second(x)), derivative(x))
    assert {leaf.device.id for leaf in leaves(derivative(cp.asarray(x)))} == {0}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("vector", "seed"), [(False, X), (True, np.eye(3))])
def test_seeds(vector, seed, form, on_second):
    for mode, name in ((adgen.tangent, "x_d"), (adgen.adjoint, "out_b")):
        derivative = mode(field, vector=vector, form=form)
        expect_on_second(derivative(on_second(X), **{name: on_second(seed)}), derivative(X, **{name: seed}))


def test_second_derivatives(on_second):
    expect_on_second(adgen.hessian(energy)(on_second(X)), adgen.hessian(energy)(X))
    expect_on_second(adgen.hvp(energy)(on_second(X), on_second(X)), adgen.hvp(energy)(X, X))


@pytest.mark.parametrize("form", FORMS)
def test_an_array_inside_an_object_chooses_the_device(form, on_second):
    found = adgen.value_and_grad(Model(on_second(X)).loss, form=form)(2.0)
    expect_on_second(found, (2 * energy(X), energy(X)))


@pytest.mark.parametrize("f", [field, dynamic])
def test_a_pullback_returns_to_the_device_of_its_call(f, cp, on_second):
    expected = adgen.vjp(f, X)[1](WEIGHTS)
    with cp.cuda.Device(1):
        _, from_host = adgen.vjp(f, X, backend="cupy")
    for pullback in (adgen.vjp(f, on_second(X))[1], from_host):
        expect_on_second(pullback(on_second(WEIGHTS)), expected)
        with pytest.raises(ValueError, match="shape"):
            pullback(on_second(np.ones(2)))
        assert cp.cuda.Device().id == 0
        expect_on_second(pullback(WEIGHTS), expected)


@pytest.mark.parametrize("form", FORMS)
def test_an_exception_restores_the_device(form, cp, on_second):
    def f(x):
        if x[0] > 0:
            raise NotImplementedError("positive")
        return np.sum(x)

    with pytest.raises(NotImplementedError, match="positive"):
        adgen.grad(f, form=form)(on_second(X))
    assert cp.cuda.Device().id == 0


def test_check_and_flatten(cp, on_second):
    scale = on_second(WEIGHTS)
    vector, unflatten = adgen.flatten([scale])
    expect_on_second(unflatten(vector), [WEIGHTS])
    devices = set()

    def same(x):
        return x

    @adgen.rule(same)
    def same_b(x):
        devices.add(cp.cuda.Device().id)
        return x, lambda y_b: y_b

    adgen.check(lambda x: energy(same(x)), on_second(X))
    assert devices == {1}


def test_a_generated_module(tmp_path, cp, on_second, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source, output = tmp_path / "placed.py", tmp_path / "placed_b.py"
    source.write_text(
        "import numpy as np\n\n"
        "def first(scale, parts):\n    return scale * np.sum(np.arange(3.0) * parts['x'][0])\n\n"
        "def second(x: 'float64[:]'):\n    return np.sum(np.arange(3.0) * x)\n\n"
        "def third(scale, model):\n    return scale * np.sum(np.arange(3.0) * model.x)\n"
    )
    assert main(["adjoint", str(source), "--backend", "cupy", "-o", str(output)]) == 0
    module = runpy.run_path(str(output))
    total = np.arange(3.0) @ X
    expect_on_second(module["first_b"](2.0, parts={"x": [on_second(X)]}), (2 * total, total))
    expect_on_second(module["second_b"](on_second(X)), (total, np.arange(3.0)))
    expect_on_second(module["third_b"](2.0, Model(on_second(X))), (2 * total, total))
    assert module["second_b"](X)[1].device.id == 0
    assert str(inspect.signature(module["second_b"])) == "(x, *, out_b=1.0)"
    with pytest.raises(TypeError, match="generated for"):
        module["second_b"](on_second(np.eye(2)))
    assert cp.cuda.Device().id == 0
