"""`adgen.check` passes what is right, however awkward, and fails what is wrong."""

import numpy as np
import pytest
from test_programs import cases_in

import adgen
from adgen.checking import CheckWarning, Verdict

pytestmark = pytest.mark.filterwarnings("error::adgen.checking.CheckWarning")
X = np.array([0.5, -1.0, 2.0])
GENERATOR = np.random.default_rng(0)


def draws(x, rng):
    return np.sum(np.sin(x * rng.normal(size=3) + np.random.normal() + GENERATOR.normal()))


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
