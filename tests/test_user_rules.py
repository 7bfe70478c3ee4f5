"""`adgen.rule`."""

import ctypes
import math
import struct

import numpy as np
import pytest
from harness import import_file, verify, verify_call, verify_transform
from harness.transforms import SECOND_ORDER
from scipy import special

import adgen

X = np.array([0.3, -1.2, 0.8])


def hidden(x):
    """A copy that adgen cannot follow."""
    return np.frombuffer(np.asarray(x).tobytes(), np.result_type(x)).reshape(np.shape(x)).copy()


def outside():
    """A new function, with no rule yet."""

    def wave(x, k=2.0):
        return np.sin(hidden(k) * hidden(x))

    return wave


def with_adjoint_rule():
    wave = outside()

    @adgen.rule(wave, wrt=("x", "k"))
    def _(x, k):
        return wave(x, k), lambda out_b: (out_b * k * np.cos(k * x), np.sum(out_b * x * np.cos(k * x)))

    return wave


def with_tangent_rule():
    wave = outside()

    @adgen.rule(wave, wrt=(0, 1), mode="tangent")
    def _(x, k=2.0, *, x_d, k_d):
        return wave(x, k), np.cos(k * x) * (k * x_d + x * k_d)

    return wave


@pytest.mark.parametrize("make", [with_adjoint_rule, with_tangent_rule])
def test_one_rule_serves_both_modes(make):
    wave = make()

    def f(x, k):
        y = x * x
        first = wave(y, k=k)
        y += first  # the rule must see the array as it was
        first *= 2
        return wave(y) + first + wave(X, k) + wave(X)

    verify_call(f, X, 1.5)
    verify_call(wave, X, 1.5)
    adgen.check(f, X, 1.5)


@pytest.mark.parametrize("transform", ["vector-tangent", "jacobian-reverse", *SECOND_ORDER])
@pytest.mark.parametrize("make", [with_adjoint_rule, with_tangent_rule])
def test_transforms_pass_through_a_rule(make, transform):
    wave = make()

    def f(x, k):
        y = x * x
        first = wave(y, k=k)
        y += first
        return np.sum(wave(y) * first + wave(X, k))

    verify_transform(f, {"x": X, "k": 1.5}, ("x", "k"), transform=transform)


def test_a_fourth_derivative_through_a_rule_that_uses_its_own_value():
    def grow(x):
        return np.exp(2 * hidden(x))

    @adgen.rule(grow)
    def _(x):
        value = grow(x)
        return value, lambda out_b: 2 * value * out_b

    assert adgen.grad(adgen.hessian(adgen.grad(grow)))(0.3) == pytest.approx(16 * np.exp(0.6), rel=1e-12)


@pytest.mark.parametrize("transform", ["of-adjoint", "of-tangent"])
def test_higher_derivatives_through_a_pullback_that_calls_its_function(transform):
    def solve(a, b):
        return np.linalg.solve(hidden(a), hidden(b))

    @adgen.rule(solve, wrt=("a", "b"))
    def _(a, b):
        x = solve(a, b)

        def pullback(x_b):
            b_b = solve(np.conj(a.T), x_b)
            return -np.outer(b_b, np.conj(x)), b_b

        return x, pullback

    args = {"a": np.array([[2.0, 0.3j], [-0.4, 1.5 + 1j]]), "b": X[:2] + 0.5j}
    verify_transform(lambda a, b: solve(a, b) ** 2, args, ("a", "b"), transform=transform)


def test_every_order_follows_the_rule_and_not_the_code_of_its_value():
    def rounded(x):
        return np.round(x)

    adgen.rule(rounded)(lambda x: (np.round(x), lambda out_b: out_b))
    assert adgen.hessian(lambda x: rounded(x) ** 2)(1.2) == 2


@pytest.mark.parametrize(
    ("slope", "match"),
    [(lambda x: np.cos(hidden(x)), "tobytes"), (lambda x: np.random.normal() * x, "random numbers")],
)
def test_a_rule_whose_own_code_has_no_derivative(slope, match):
    wave = outside()
    adgen.rule(wave)(lambda x: (wave(x), lambda out_b: out_b * slope(x)))
    with pytest.raises(adgen.DifferentiationError, match=match):
        adgen.hessian(wave)(1.0)


def test_structures_and_complex_numbers():
    def square(p):
        return {"square": hidden(p["z"]) ** 2, "count": 3}, hidden(p["z"]).imag

    @adgen.rule(square)
    def _(p):
        return square(p), lambda b: {"z": b[0]["square"] * np.conj(2 * p["z"]) + 1j * b[1]}

    def f(z):
        first, second = square({"z": z, "name": "a"})
        return first["square"] * first["count"] + second

    verify_call(f, X + 1j * X[::-1])


def test_a_rule_takes_effect_at_the_next_call():
    def double(x):
        return 2 * x

    gradient = adgen.grad(lambda x: double(x) + 1)
    assert gradient(1.0) == 2
    for slope in (5, 7):
        adgen.rule(double)(lambda x, slope=slope: (2 * x, lambda out_b: slope * out_b))
        assert gradient(1.0) == slope


def test_rules_for_methods_and_library_functions():
    class Layer:
        def apply(self, x):
            return 2 * x

    adgen.rule(Layer.apply)(lambda self, x: (2 * x, lambda out_b: 5 * out_b))
    assert adgen.grad(lambda x, layer: layer.apply(x))(1.0, Layer()) == 5
    adgen.rule(special.ber)(lambda x: (special.ber(x), lambda out_b: out_b * special.berp(x)))
    verify_call(lambda x: special.ber(x * x), X)


def test_a_rule_for_a_jitted_function():
    double = pytest.importorskip("numba").njit(lambda x: 2 * x)
    adgen.rule(double)(lambda x: (2 * x, lambda out_b: 5 * out_b))
    assert adgen.grad(lambda x: double(x))(1.0) == adgen.grad(double)(1.0) == 5


def test_each_mode_prefers_its_own_rule():
    wave = outside()
    adgen.rule(wave)(lambda x: (wave(x), lambda out_b: 3 * out_b))
    adgen.rule(wave, mode="tangent")(lambda x, x_d: (wave(x), 4 * x_d))
    assert (adgen.grad(wave)(1.0), adgen.tangent(wave)(1.0, x_d=1.0)[1]) == (3, 4)
    assert [adgen.jacobian(wave, mode=mode)(1.0) for mode in ("reverse", "forward")] == [3, 4]


@pytest.mark.parametrize(
    ("pullback", "match"),
    [
        (lambda out_b: struct.unpack("d", struct.pack("d", out_b))[0], "cannot serve tangent mode"),
        (lambda out_b: out_b**3, "not linear"),
    ],
)
def test_a_rule_that_cannot_be_transposed(pullback, match):
    wave = outside()
    adgen.rule(wave)(lambda x: (wave(x), pullback))
    assert adgen.grad(wave)(1.0) == 1
    with pytest.raises(adgen.DifferentiationError, match=match):
        adgen.tangent(wave)(1.0, x_d=1.0)


def test_what_a_rule_does_not_cover_is_refused():
    def scale(x, k, log):
        log[...] = x
        return k * x

    adgen.rule(scale)(lambda x, k, log: (scale(x, k, log), lambda out_b: k * out_b))

    def reads_log(x):
        log = np.zeros(())
        return scale(x, 2.0, log) + log

    with pytest.raises(adgen.DifferentiationError, match="does not cover"):
        adgen.grad(lambda x: scale(x, x, np.zeros(())))(1.0)
    with pytest.raises(adgen.DifferentiationError, match="wrote this value"):
        adgen.grad(reads_log)(1.0)


@pytest.mark.parametrize(
    ("definition", "match"),
    [
        (lambda x: x, "must return"),
        (lambda x: (x, lambda out_b: 1.0), r"shape \(\) for a value of shape \(3,\)"),
    ],
)
def test_a_malformed_rule(definition, match):
    wave = outside()
    adgen.rule(wave)(definition)
    with pytest.raises(adgen.DifferentiationError, match=match):
        adgen.grad(lambda x: wave(x).sum())(X)


def test_bad_options():
    with pytest.raises(ValueError, match="mode"):
        adgen.rule(outside(), mode="reverse")
    with pytest.raises(adgen.DifferentiationError, match="no parameter 'y'"):
        adgen.rule(outside(), wrt="y")(lambda x: None)


def test_from_the_command_line(tmp_path):
    file = tmp_path / "ruled_model.py"
    file.write_text(
        "import adgen\n"
        "from scipy.special import bei, beip\n"
        "@adgen.rule(bei, mode='tangent')\n"
        "def bei_d(x, x_d):\n    return bei(x), beip(x) * x_d\n"
        "def f(x):\n    return bei(x * x)\n"
    )
    verify(import_file(file).f, {"x": X}, "x", way="cli")


@pytest.mark.parametrize("form", [None, "general"])
def test_a_rule_for_a_function_from_ctypes(form):
    compiled = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(math.sinh)
    with pytest.raises(adgen.DifferentiationError, match="no derivative rule"):
        adgen.grad(lambda x: x * compiled(x), form=form)(0.5)

    @adgen.rule(compiled)
    def compiled_rule(x):
        return compiled(x), lambda g: g * math.cosh(x)

    slope = adgen.grad(lambda x: x * compiled(x), form=form)(0.5)
    assert slope == pytest.approx(math.sinh(0.5) + 0.5 * math.cosh(0.5))
