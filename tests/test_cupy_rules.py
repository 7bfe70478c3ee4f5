"""Users' own rules, on device arrays."""

import numpy as np
import pytest
import scipy.special
from harness.trees import expect_same
from on_device import OnDevice

import adgen

X = np.array([0.3, -0.7, 1.1])
SHIFTS = np.array([1.0, 2.0, 3.0])


def plain_wave(x, k):
    return np.sin(k * x + SHIFTS)


def with_rule(mode):
    """Its rule is NumPy code that CuPy would get wrong as it stands."""

    def wave(x, k):
        return plain_wave(x, k)

    def slope(x, k):
        slopes = np.zeros(3)
        slopes[::-1] = np.cos(k * x + SHIFTS)
        slopes[0], slopes[2] = slopes[2], slopes[0]
        return slopes

    def adjoint(x, k):
        return wave(x, k), lambda out_b: (out_b * k * slope(x, k), np.sum(out_b * x * slope(x, k)))

    def tangent(x, k, x_d, k_d):
        return wave(x, k), slope(x, k) * (k * x_d + x * k_d)

    adgen.rule(wave, ("x", "k"), mode=mode)(adjoint if mode == "adjoint" else tangent)
    return wave


def model_with(wave):
    def model(x, k):
        y = x * x
        first = wave(y, k)
        y += first  # the rule must see the array as it was
        return wave(y, np.sum(first)) + first * wave(SHIFTS, k) + wave(SHIFTS, 2.0)

    return model


@pytest.mark.usefixtures("cp")
@pytest.mark.parametrize("mode", ["adjoint", "tangent"])
@pytest.mark.parametrize(
    ("make", "options", "seeds"),
    [
        (adgen.adjoint, {}, {"out_b": SHIFTS}),
        (adgen.tangent, {}, {"x_d": SHIFTS, "k_d": 0.5}),
        (adgen.jacobian, {"mode": "forward"}, {}),
        (adgen.jacobian, {"mode": "reverse"}, {}),
    ],
    ids=["adjoint", "tangent", "forward", "reverse"],
)
def test_one_rule_serves_every_mode(mode, make, options, seeds):
    expected = make(model_with(plain_wave), ("x", "k"), **options)(x=X, k=1.5, **seeds)
    derivative = make(model_with(with_rule(mode)), ("x", "k"), **options)
    expect_same("on the host", derivative(x=X, k=1.5, **seeds), expected, 1e-9)
    expect_same("on the device", OnDevice(derivative)(x=X, k=1.5, **seeds), expected, 1e-9)


def test_a_rule_may_launch_kernels(cp):
    cube = cp.ElementwiseKernel("float64 x", "float64 y", "y = x * x * x;", "cube")
    back = cp.ElementwiseKernel("float64 x, float64 g", "float64 y", "y = 3 * x * x * g;", "back")

    def cubed(x):
        return cube(x)

    adgen.rule(cubed)(lambda x: (cubed(x), lambda out_b: back(x, cp.copy(out_b))))
    gradient = adgen.grad(lambda x: np.sum(cubed(2 * x)))(cp.asarray(X))
    np.testing.assert_allclose(gradient.get(), 24 * X**2)
    with pytest.raises(adgen.DifferentiationError, match="a rule for each mode"):
        adgen.tangent(cubed)(cp.asarray(X), x_d=cp.asarray(X))


def test_check_takes_device_arrays_and_names_a_wrong_rule(cp):
    def square(x):
        return x * x

    def f(x, state):
        state[...] = square(x)
        return np.sum(state * x)

    assert "is right" in str(adgen.check(f, cp.asarray(X), cp.zeros(3)))
    assert "is right" in str(adgen.check(f, X, np.zeros(3), backend="cupy"))
    adgen.rule(square)(lambda x: (x * x, lambda out_b: x * out_b))
    with pytest.raises(AssertionError, match="the adjoint rule for `square`"):
        adgen.check(f, cp.asarray(X), cp.zeros(3))


def test_a_float_from_a_rule_is_still_a_scalar(cp):
    def total(x):
        return np.sum(x)

    def f(x):
        first = second = total(x)
        second += x[0]
        return first * second

    expected = adgen.grad(f)(X)
    adgen.rule(total)(lambda x: (total(x), lambda out_b: np.full(x.shape, out_b)))
    np.testing.assert_allclose(adgen.grad(f)(cp.asarray(X)).get(), expected)


def test_a_rule_that_needs_the_host_is_refused_at_its_line(cp):
    def kelvin(x):
        return scipy.special.kei(x)

    adgen.rule(kelvin)(lambda x: (kelvin(x), lambda out_b: out_b * scipy.special.keip(x)))
    with pytest.raises(adgen.DifferentiationError, match="kei") as caught:
        adgen.grad(lambda x: np.sum(kelvin(x)))(cp.asarray(SHIFTS))
    assert caught.value.chain[0].line == kelvin.__code__.co_firstlineno + 1


def test_a_write_that_a_rule_does_not_cover_is_refused(cp):
    def logged(x, log):
        log[...] = x
        return 2 * x

    def f(x):
        log = np.zeros(3)
        return np.sum(logged(x, log) + log)

    adgen.rule(logged)(lambda x, log: (logged(x, log), lambda out_b: 2 * out_b))
    with pytest.raises(adgen.DifferentiationError, match="wrote this value"):
        adgen.grad(f)(cp.asarray(X))
    with pytest.raises(adgen.DifferentiationError, match="shares with another array"):
        adgen.grad(lambda x, log: np.sum(logged(3 * x, log) * x))(x := cp.asarray(X), x)
