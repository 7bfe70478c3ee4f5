"""`adgen.check` passes what is right, however awkward, and fails what is wrong."""

import collections
import re

import numpy as np
import pytest
from harness import import_file
from scipy import special
from test_programs import cases_in

import adgen
from adgen.checking import CheckWarning, Verdict
from adgen.rules.registry import HOOKS

pytestmark = pytest.mark.filterwarnings("error::adgen.checking.CheckWarning")
X = np.array([0.5, -1.0, 2.0])
GENERATOR = np.random.default_rng(0)


def draws(x, rng):
    return np.sum(np.sin(x * rng.normal(size=3) + np.random.normal() + GENERATOR.normal()))


class Noisy:
    def __call__(self, x):
        return x * GENERATOR.normal(size=3)


class Inherits(Noisy):
    pass


def mutates(x, history):
    x *= 2.0
    history.append(len(history))
    return np.sum(np.sin(x)) * len(history)


AWKWARD = {
    "float32": (lambda x: np.sum(np.tanh(x) ** 2), X.astype(np.float32)),
    "float32 inside": (lambda x: np.sum(np.exp(x.astype(np.float32))) * x[0], X),
    "float32 result": (lambda x: np.exp(x.astype(np.float32)), X),
    "tiny": (lambda x: np.sum(np.log(x)), np.array([1e-12, 3e-9])),
    "huge": (lambda x: np.sum(np.sqrt(x)), np.array([1e12, 3e20])),
    "mixed scales": (lambda x: np.exp(1e9 * x[0]) + np.log(x[1]), np.array([1e-9, 1e9])),
    "offset": (lambda x: 1e10 + np.sum(x**2), X),
    "oscillating": (lambda x: np.sin(1e5 * x), 0.3),
    "narrow": (lambda x: np.exp(-(((x - 1) * 1e4) ** 2)), 1.0001),
    "cancelling": (lambda x: np.sum(x - np.mean(x)), X / 3),
    "stationary": (lambda x: np.sum(x**2), np.zeros(3)),
    "near a kink": (lambda x: np.sum(np.abs(x)), np.array([1e-4, 1.0])),
    "complex": (lambda z: np.exp(z) * np.conj(z), X + 1j),
    "integers": (lambda x: x[0] * x[1], [2, 3]),
    "structured result": (lambda x: {"a": np.sin(x), "b": (x[0] * x[1], 3)}, X),
    "draws": (draws, X, np.random.default_rng(1)),
    "draws in a method": (lambda x, layers: np.sin(layers[0](x)), X, [Inherits()]),
    "draws in an object that it makes": (lambda x: np.sin(Inherits()(x)), X),
    "mutates": (mutates, X, []),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_no_false_alarm(name):
    report = adgen.check(*AWKWARD[name])
    assert {finding.verdict for finding in report.findings} == {Verdict.RIGHT}


@pytest.mark.filterwarnings("ignore::adgen.checking.CheckWarning")
@pytest.mark.parametrize(("module", "name"), list(cases_in("conformance"))[::8])
def test_no_false_alarm_on_whole_programs(module, name):
    args, wrt = getattr(module, f"{name}_case")(np.random.default_rng(4), 4)
    try:
        report = adgen.check(getattr(module, name), wrt=tuple(wrt), **args)
    except adgen.DifferentiationError as error:
        pytest.skip(f"refused: {error.cause}")
    assert report.having(Verdict.RIGHT, Verdict.KINK)


def test_a_small_rate_is_not_made_negative():
    def decay(rate):
        if rate <= 0:
            raise RuntimeError("this would never end")
        return np.exp(-rate)

    assert adgen.check(decay, 1e-3).having(Verdict.RIGHT) == ["rate"]


def test_an_error_at_an_entry_near_zero_is_found():
    with pytest.raises(AssertionError):
        adgen.check(lambda x: np.sin(1 + x) + adgen.constant(x), 1e-20)


def test_it_leaves_no_trace():
    x, history, state = X.copy(), [], GENERATOR.bit_generator.state
    adgen.check(mutates, x, history)
    adgen.check(draws, x, GENERATOR)
    assert (list(x), history, GENERATOR.bit_generator.state) == (list(X), [], state)


@pytest.mark.parametrize("share", [1.0, 1e-3])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_wrong_derivative_is_named_by_argument(share, dtype):
    def f(p, scale):
        hidden = p["b"] + share * (adgen.constant(p["b"]) - p["b"])
        return 1e3 * scale * np.sum(p["a"] ** 2) + np.sum(np.exp(hidden))

    with pytest.raises(AssertionError, match=r"`f` is wrong in p\['b'\]\n") as caught:
        adgen.check(f, {"a": X.astype(dtype), "b": X.astype(dtype)}, 2.0, wrt=("p", "scale"))
    a, b, scale = caught.value.report.findings
    assert (a.verdict, scale.verdict) == (Verdict.RIGHT, Verdict.RIGHT)
    assert (round(a.taylor_order), round(b.taylor_order)) == (2, 1)


@pytest.mark.parametrize("f", [lambda x: abs(x), lambda x: max(x, 0.0), lambda x: np.maximum(x, 0) + x**2])
def test_it_says_when_on_a_kink(f):
    with pytest.warns(CheckWarning, match="x: on a kink"):
        adgen.check(f, 0.0)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x * np.random.default_rng().normal(), "different results"),
        (lambda x: np.floor(x) + x, "do not settle"),
    ],
)
def test_it_says_when_it_cannot_judge(f, message):
    with pytest.warns(CheckWarning, match=message):
        adgen.check(f, 1.0)


class Filter:
    def __init__(self):
        self.gain = 2.0

    def apply(self, x, u):
        u[:] = self.gain * x * u


def test_methods_and_in_place_outputs():
    report = adgen.check(Filter().apply, X, np.ones(3), wrt=("self", "x", "u"), out="u")
    assert report.having(Verdict.RIGHT) == ["self.gain", "x", "u"]
    with pytest.raises(adgen.DifferentiationError, match="out="):
        adgen.check(Filter().apply, X, np.ones(3))


class Classifier:
    @adgen.differentiable(has_aux=True)
    def loss(self, x):
        return np.sum(np.sin(x)), {"accuracy": np.mean(x > 0.5)}


def test_extras_that_jump_are_left_out():
    def through_a_queue(x):
        return collections.deque([Classifier().loss(x)]).pop()

    assert adgen.check(Classifier().loss, X).having(Verdict.RIGHT) == ["x"]
    assert adgen.check(through_a_queue, X, has_aux=True).having(Verdict.RIGHT) == ["x"]
    with pytest.raises(TypeError, match="must return a pair"):
        adgen.check(lambda x: np.sum(x), X, has_aux=True)


def test_an_installed_model_has_its_generator_put_back(tmp_path):
    (file := tmp_path / "site-packages" / "noisy_model.py").parent.mkdir()
    file.write_text("import numpy\nRNG = numpy.random.default_rng(0)\ndef f(x): return x * RNG.normal()\n")
    assert adgen.check(import_file(file).f, 2.0).having(Verdict.RIGHT) == ["x"]


def ruled(slope=3.0, offset=0.0, mode="adjoint"):
    """A new cube function with a rule, which is right with the defaults."""

    def cube(x, scale=1.0):
        return scale * x**3

    def by_adjoint(x, scale=1.0):
        return cube(x, scale) + offset, lambda g: slope * scale * x**2 * g

    def by_tangent(x, scale=1.0, *, x_d):
        return cube(x, scale) + offset, slope * scale * x**2 * x_d

    adgen.rule(cube, mode=mode)(by_adjoint if mode == "adjoint" else by_tangent)
    return cube


def failure_notes(f, *args):
    with pytest.raises(AssertionError) as caught:
        adgen.check(f, *args)
    assert all(note in str(caught.value) for note in caught.value.report.notes)
    return caught.value.report.notes


@pytest.mark.parametrize("mode", ["adjoint", "tangent"])
def test_a_wrong_rule_is_named_and_a_right_one_is_not(mode):
    right, wrong = ruled(mode="tangent" if mode == "adjoint" else "adjoint"), ruled(3.01, mode=mode)
    (note,) = failure_notes(lambda x: np.sum(right(np.sin(wrong(x, scale=2.0)))), X)
    assert re.match(rf"the {mode} rule for `cube` \(by_{mode}, test_check.py:\d+\) is wrong in x\n", note)
    assert not adgen.check(lambda x: np.sum(right(x)), X).notes


def test_of_two_rules_for_one_function_the_wrong_one_is_named():
    cube = ruled()
    adgen.rule(cube, mode="tangent")(lambda x, scale=1.0, *, x_d: (cube(x, scale), x**2 * x_d))
    (note,) = failure_notes(lambda x: np.sum(cube(x)), X)
    assert note.startswith("the tangent rule for `cube`")


def test_a_rule_that_gives_the_wrong_value_is_named():
    cube = ruled(offset=0.5)
    (note,) = failure_notes(lambda x: np.sum(cube(x)), X)
    assert "is wrong in its value" in note


def test_a_rule_that_is_wrong_only_late_in_a_loop_is_named():
    def squash(x):
        return np.tanh(x)

    @adgen.rule(squash)
    def forgets_negatives(x):
        return squash(x), lambda g: g * (x > 0) / np.cosh(x) ** 2

    (note,) = failure_notes(lambda x: sum(squash(x - i) for i in range(6)), 2.5)
    assert "forgets_negatives" in note and "is wrong in x" in note


def test_a_wrong_rule_for_compiled_code_is_named(request):
    request.addfinalizer(lambda: HOOKS.pop(special.kerp))
    adgen.rule(special.kerp)(lambda x: (special.kerp(x), lambda g: g))
    (note,) = failure_notes(lambda x: np.sum(special.kerp(x * x)), X)
    assert note.startswith("the adjoint rule for `kerp`") and "is wrong in x" in note


def test_a_right_rule_is_not_blamed_for_another_fault():
    cube = ruled()
    (note,) = failure_notes(lambda x: np.sum(cube(x) * adgen.constant(x)), X)
    assert note.endswith("showed no fault at the calls that were checked alone")
