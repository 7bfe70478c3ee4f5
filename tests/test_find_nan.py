"""`find_nan` names the operation at which a derivative stopped being finite, and changes nothing else."""

import inspect
import pickle
import runpy
import weakref
from pathlib import Path

import cupy_double
import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_programs import cases_in

import adgen
from adgen.cli import main
from adgen.runtime import finiteness

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
X = np.array([4.0, 0.0, 1.0])


@pytest.fixture(params=["static", "general"])
def form(request):
    return request.param


@pytest.fixture(params=["adjoint", "tangent"])
def differentiate(request, form):
    def run(f, x, *rest, **options):
        seeds = {"x_d": adgen.flatten(x)[1](np.ones(len(adgen.flatten(x)[0])))}
        derivative = getattr(adgen, request.param)(f, form=form, **{"find_nan": True} | options)
        return derivative(x, *rest, **seeds if request.param == "tangent" else {})

    return run


@pytest.fixture
def complaint(differentiate):
    def run(*args, **options):
        with pytest.raises(FloatingPointError) as caught:
            differentiate(*args, **options)
        return str(caught.value).split("\n")

    return run


def place(function, text):
    lines, first = inspect.getsourcelines(function)
    (found,) = [f"{first + i}:{line.index(text) + 1}" for i, line in enumerate(lines) if text in line]
    return f"test_find_nan.py:{found}"


def rooted(x):
    y = 2.0 * x
    z = np.sin(y) + np.sqrt(y)
    return np.sum(3.0 * z)


def test_it_names_the_line_the_operation_and_the_entry(complaint):
    assert complaint(rooted, X) == [
        f"{place(rooted, 'np.sqrt')}: the derivative of `np.sqrt(y)` is inf at [1]"
    ]


def test_on_numba_it_runs_in_numpy(complaint):
    assert "`np.sqrt(y)` is inf" in complaint(rooted, X, backend="numba")[0]


def test_on_cupy_it_is_refused(form):
    with cupy_double.installed(), pytest.raises(adgen.DifferentiationError, match="does not run on CuPy"):
        import cupy

        adgen.grad(rooted, form=form, find_nan=True)(cupy.asarray(X))


def root(u):
    return u**0.5


def looped(x):
    u = x["start"].copy()
    for _ in range(3):
        for i in range(1, len(u)):
            u[i] = u[i] * x["rate"] + root(u[i - 1])
    return np.sum(u)


def test_through_loops_stores_helpers_and_containers(complaint):
    (line,) = complaint(looped, {"start": np.array([0.0, 1.0, 2.0]), "rate": 0.5})
    caller = place(looped, "root(").rpartition(":")[0]
    assert line == f"{place(root, 'u**')}: the derivative of `u**0.5`, reached from {caller}, is inf"


def logged(x):
    y = np.log(x - 2.0)
    return np.sum(np.sin(y))


def test_a_value_that_was_not_finite_first_is_named_too(complaint):
    assert complaint(logged, X) == [
        f"{place(logged, 'np.sin')}: the derivative of `np.sin(y)` is nan at [1]",
        f"  before that, {place(logged, 'np.log')}: the value of `np.log(x - 2.0)` is nan at [1]",
    ]


def test_an_input_that_is_not_finite(complaint, form):
    lines = complaint(lambda x, data: np.sum(np.sin(x * data)), X, np.array([1.0, 1.0, np.nan]))
    assert (
        lines[-1]
        == f"  before that, {'the input `data`' if form == 'static' else 'an operand'} is nan at [2]"
    )


def test_a_new_array_is_not_taken_for_one_that_had_its_identity():
    target, value = np.array([np.inf]), np.array([np.inf])
    culprits = {id(target): (weakref.ref(np.ones(1)), {})}
    finiteness.watch(culprits, "the value", value, ())
    finiteness.watch_store(culprits, "the store", target, ..., value)
    assert list(finiteness.culprits_of(culprits, target)) == [(False, "the value")]


def masked(x):
    return np.sum(np.where(x > 0, np.sqrt(x), 0.0))


def masked_then_rooted(x):
    return masked(x) + np.cbrt(x[0] - 4.0)


def test_an_infinity_that_is_masked_is_not_blamed(differentiate, complaint):
    assert_allclose(differentiate(masked, X)[1], differentiate(masked, X, find_nan=False)[1])
    (line,) = complaint(masked_then_rooted, X)
    assert "`np.cbrt(x[0] - 4.0)` is inf" in line


class Model:
    def __init__(self):
        self.w = X.copy()

    @adgen.differentiable(wrt="self", find_nan=True)
    def loss(self):
        return np.sum(np.sqrt(self.w))


def test_the_decorator_and_gradients_that_are_objects():
    with pytest.raises(FloatingPointError, match=r"`np.sqrt\(self.w\)` is inf at \[1\]"):
        Model().loss.grad()


def test_the_option_survives_pickling():
    with pytest.raises(FloatingPointError):
        pickle.loads(pickle.dumps(adgen.grad(rooted, find_nan=True)))(X)


def test_it_leaves_no_trace_when_off():
    assert "watch" in adgen.source(adgen.grad(rooted, find_nan=True), X)
    assert "watch" not in adgen.source(adgen.grad(rooted), X)
    assert adgen.grad(rooted)(X)[1] == np.inf


@pytest.mark.parametrize(("module", "name"), list(cases_in("conformance"))[5::24])
@pytest.mark.parametrize("form", [None, "general"])
def test_finite_derivatives_are_unchanged(module, name, form):
    def gradient(**options):
        args, wrt = getattr(module, f"{name}_case")(np.random.default_rng(4), 4)
        return adgen.flatten(adgen.grad(getattr(module, name), tuple(wrt), form=form, **options)(**args))[0]

    try:
        expected = gradient()
    except adgen.DifferentiationError as error:
        pytest.skip(f"refused: {error.cause}")
    assert_allclose(gradient(find_nan=True), expected, rtol=1e-12, atol=1e-14)


SOURCE = """\
def root(x):
    return (x**0.5).sum()


class Box:
    def root(self, x):
        return root(x)
"""


@pytest.mark.parametrize("function", ["root", "Box.root"])
def test_a_module_from_the_command_line(function, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    name = function.replace(".", "_")
    Path(f"{name}.py").write_text(SOURCE)
    assert main(["adjoint", f"{name}.py", "-f", function, "--find-nan", "-o", "found.py"]) == 0
    assert main(["refresh", "--check", "found.py"]) == 0
    assert str(tmp_path) not in Path("found.py").read_text()
    with pytest.raises(
        FloatingPointError, match=rf"{name}.py:2:13: the derivative of `x\*\*0.5`.* inf at \[1\]"
    ):
        runpy.run_path("found.py")[f"{name}_b"](*[None] * ("." in function), X)
