"""`@adgen.differentiable`."""

import inspect
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import adgen

X = np.array([0.5, -1.0, 2.0])


@adgen.differentiable(wrt="w")
def loss(x, w):
    """The misfit."""
    return defined_later(x * w)


def defined_later(x):
    return np.sum(x**2)


class Spring:
    def __init__(self, stiffness):
        self.stiffness = stiffness

    @adgen.differentiable
    def energy(this, x):
        return 0.5 * this.stiffness * np.sum(x**2)

    @adgen.differentiable(wrt="self")
    def doubled(self, x):
        return 2 * self.energy(x)

    @staticmethod
    @adgen.differentiable
    def length(x, rest):
        return np.sum(x) - rest


def test_it_is_still_the_function():
    assert loss(X, 2.0) == 21.0
    assert (loss.__name__, loss.__doc__, str(inspect.signature(loss))) == ("loss", "The misfit.", "(x, w)")
    assert str(inspect.signature(Spring(1.0).energy)) == "(x)"


def test_it_carries_its_derivatives():
    assert loss.grad(X, 2.0) == 21.0
    assert loss.value_and_grad(X, w=2.0) == (21.0, 21.0)
    assert loss.tangent(X, 2.0, w_d=2.0) == (21.0, 42.0)
    assert loss.adjoint(X, 2.0, out_b=3.0) == (21.0, 63.0)
    assert loss.grad is loss.grad


def test_methods():
    soft, stiff = Spring(1.0), Spring(3.0)
    assert_allclose(
        [soft.energy.grad(X), stiff.energy.grad(X), Spring.energy.grad(stiff, X)], [X, 3 * X, 3 * X]
    )
    assert stiff.doubled.grad(X).stiffness == 5.25
    assert adgen.grad(stiff.energy, "self")(X).stiffness == 2.625
    assert_allclose(stiff.length.grad(X, 1.0), np.ones(3))


def test_a_methods_derivative_describes_itself():
    grad = Spring(3.0).energy.grad
    assert (grad.__name__, grad.__doc__) == ("energy_grad", "Gradient of `energy` with respect to x.")
    assert (str(inspect.signature(grad)), grad.form(X)) == ("(x)", "static")
    assert "def energy_b(this, x)" in adgen.source(grad) and "energy_b" in grad._repr_html_()


@pytest.mark.parametrize("form", ["static", "general"])
def test_other_functions_are_differentiated_through_it(form):
    def f(x, spring, method):
        return loss(x, 1.0) + spring.energy(x) + method(x)

    assert_allclose(adgen.grad(f, form=form)(X, Spring(3.0), Spring(5.0).energy), 10 * X)


def test_it_pickles():
    def round_trip(thing):
        return pickle.loads(pickle.dumps(thing))

    assert round_trip(loss) is loss
    assert round_trip(loss.grad)(X, 2.0) == 21.0
    assert round_trip(Spring(2.0).energy)(X) == 5.25
    assert_allclose(round_trip(Spring(2.0).energy.grad)(X), 2 * X)


def generates(x):
    yield x


async def waits(x):
    return x


@pytest.mark.parametrize(
    ("f", "options", "message"),
    [
        (defined_later, {"wrt": "y"}, "no parameter 'y'"),
        (eval("lambda x: x"), {}, "source .* is not available"),
        (generates, {}, r"test_decorator.py:\d+:1: `generates` is a generator"),
        (waits, {}, r"test_decorator.py:\d+:1: `waits` is an async function"),
    ],
)
def test_mistakes_fail_when_it_is_applied(f, options, message):
    with pytest.raises(adgen.DifferentiationError, match=message):
        adgen.differentiable(**options)(f)


def test_options_must_be_keywords():
    with pytest.raises(TypeError, match='wrt="x"'):
        adgen.differentiable("w")
