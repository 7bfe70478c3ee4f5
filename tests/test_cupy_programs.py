"""The harness judges the CuPy backend as it does NumPy's: on the double, or with `--gpu` on a device."""

import contextlib
import copy
import inspect
import json
import math

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import workloads
from cupy_source import record_modules
from harness import derivatives, is_refusal, verify, verify_call
from harness.differences import is_single
from harness.trees import clone, expect_same, leaves, mapped
from on_device import OnDevice, small_inputs
from random_programs.generator import generate
from random_programs.judging import judge
from rules.table import tables
from test_growing_lists import STATIC as GROWING_LISTS
from test_programs import SIZES, cases_in

import adgen

pytestmark = pytest.mark.filterwarnings("ignore:this loop launches a kernel")
CONFORMANCE = list(cases_in("conformance"))
# They call SciPy's integrator or sparse matrices, or write to inputs that overlap.
REFUSED = {"repeated_dosing", "cantilever_compliance", "argument_written_through_an_object"}
TABLE = np.array([1.0, 2.0, 3.0])


@pytest.fixture(autouse=True)
def through_the_device(cp, monkeypatch):
    for name in ("from_api", "from_command_line"):
        build = getattr(derivatives, name)
        monkeypatch.setattr(derivatives, name, lambda *a, build=build, **k: OnDevice(build(*a, **k)))
    with record_modules(monkeypatch):
        yield


@pytest.fixture(params=[{"way": "api"}, {"way": "cli"}, {"form": "general"}], ids=["api", "cli", "general"])
def on_cupy(request):
    """Without `--full`, only the first is used for every test."""
    return {"backend": "cupy", **request.param}


@pytest.mark.parametrize("name", workloads.SIZES)
def test_workloads(name, on_cupy):
    f = getattr(workloads, name)
    verify_call(f, *small_inputs(name), wrt=f.__code__.co_varnames[0], **on_cupy)


@pytest.mark.parametrize("f", GROWING_LISTS)
def test_growing_lists(f):
    assert verify_call(f, np.array([0.3, -0.7, 0.5]), 4, backend="cupy") == "static"


@contextlib.contextmanager
def skipping_refusals():
    try:
        yield
    except Exception as error:
        if not is_refusal(error):
            raise
        assert getattr(error, "chain", True) or "shares with another array" in str(error), "it names no line"
        pytest.skip(f"refused: {getattr(error, 'cause', error)}")


@pytest.mark.parametrize(("module", "name"), CONFORMANCE)
def test_conformance(module, name, on_cupy):
    args, wrt = getattr(module, f"{name}_case")(np.random.default_rng(0), SIZES[0])
    with skipping_refusals() if name in REFUSED else contextlib.nullcontext():
        verify(getattr(module, name), args, wrt, exact=getattr(module, f"{name}_exact", None), **on_cupy)


def test_nine_in_ten_conformance_programs_must_be_right():
    excused = [case for case in CONFORMANCE if case.values[1] in REFUSED]
    assert len(excused) <= len(CONFORMANCE) // 10


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        cases = [case for table in tables().values() for case in table]
        if metafunc.function is test_rules_in_vector_mode:
            cases = [case for case in cases if "raises" not in case.options]
        one_in = 12 if metafunc.function is test_rules_are_right_or_refused else 61
        sample = cases if metafunc.config.getoption("--full") else cases[::one_in]
        sample = [case for case in sample if case.can_run]
        metafunc.parametrize("case", sample, ids=[case.label for case in sample])


def test_rules_are_right_or_refused(case):
    with skipping_refusals():
        verify_call(case.f, *case.values, **case.options | {"backend": "cupy"})


def test_rules_in_the_general_form(case):
    with skipping_refusals():
        verify_call(case.f, *case.values, **case.options | {"backend": "cupy", "form": "general"})


def test_rules_in_vector_mode(case):
    args = dict(inspect.signature(case.f).bind(*case.values).arguments)
    wrt = case.options.get("wrt") or [name for name in args if leaves(args[name])]
    wrt = wrt if isinstance(wrt, str) else wrt[0]
    options = {"wrt": wrt, "out": case.options.get("out"), "vector": True}

    def directions(tree):
        return mapped(tree, lambda _, x: np.random.default_rng(0).normal(size=(2, *np.shape(x))))

    def compare(make, **seeds):
        expected = make(case.f, **options)(**clone(args), **seeds)
        found = OnDevice(make(case.f, **options, backend="cupy"))(**clone(args), **seeds)
        expect_same("the result", found, expected, 1e-4 if is_single([args, expected]) else 1e-8)
        return expected[0]

    with skipping_refusals(), np.errstate(all="ignore"):
        value = compare(adgen.tangent, **{f"{wrt}_d": directions(args[wrt])})
        compare(adgen.adjoint, out_b=directions(value))


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_are_right_or_refused(seed, on_cupy, tmp_path):
    text = generate(seed)
    verdict = judge(text, seed, tmp_path, **on_cupy)
    assert verdict.outcome in ("right", "refused"), f"{verdict.detail}\n{text}"


def swaps_elements(x):
    u = x * x
    u[0], u[1] = u[1], u[0]
    old = u[2]
    u[2] = 5.0
    return old * u[0] + u[1] ** 2 + u[2]


def accumulates(x):
    total = np.sum(x)
    first = total
    total = total + x[0]
    for i in range(len(x)):
        total += x[i] * total
    return first * total


def shifts(x):
    u = np.sin(x)
    u[1:] = u[:-1]
    return u @ x


def repeats_indices(x):
    u, slots = x * x, np.array([0, 0, 2])
    u[slots] = np.exp(x)
    u[slots] += x
    return u @ x + np.sum(x[slots] ** 2)


def gathers_complex(x):
    return np.sum(np.abs(np.exp(1j * x)[np.array([0, 0, 1])] + x))


def writes_through_chosen_row(x):
    table = np.outer(x, x)
    row = table[np.argmax(x)]
    row[0] = 3.0 * x[1]
    return np.sum(table**2)


def mixes_numbers_and_elements(x):
    return np.array([x[0] * x[1], 1.0, np.sqrt(2.0)]) @ (x * TABLE)


def draws(x):
    rng = np.random.default_rng(3)
    return np.sum(x * rng.normal(size=len(x))) * rng.uniform()


def writes_to_a_reshaped_scalar(x):
    total = np.sum(x)
    boxed = np.reshape(total, (1,))
    boxed[0] = 2 * boxed[0]
    return total * boxed[0]


def unpacks_then_writes(x):
    u = x.copy()
    a, b, c = u
    u[0], u[np.argmax(x)] = b, a
    return a * b * c + u @ u


def reads_before_a_store(x):
    u = x.copy()
    early, first = np.sin(u) * 2.0, u[0] * 3.0
    u[:2] = np.exp(x[1:]) + 1.0
    return np.sum(early * u + first)


def updates_from_itself(x):
    u = np.cos(x)
    u[1:] += 0.5 * u[:-1] ** 2
    u[:-1] = u[1:] * x[1:] - 1.0
    return u @ x


def shuffles(x):
    order = np.arange(len(x))
    np.random.default_rng(1).shuffle(order)
    return sum(x[i] ** (k + 1) for k, i in enumerate(order))


def asks_for_types(x):
    total = np.sum(x * x)
    return total * (2.0 if isinstance(x, np.ndarray) else 3.0) * (5.0 if isinstance(total, float) else 7.0)


def adds_at_repeats(x):
    u = np.zeros(2)
    np.add.at(u, np.array([0, 0, 1]), x * x)
    return u[0] * u[1]


def windows(x):
    return np.sum(np.prod(np.lib.stride_tricks.sliding_window_view(np.exp(x[::-1]), 2), axis=1))


def adds_to_a_diagonal(x):
    table = np.outer(x, x)
    table.flat[::4] += np.sin(x)
    return np.sum(table**2)


def stores_under_a_mask(x):
    u, is_positive = np.exp(x), x > 0
    u[is_positive] = u[:2]
    table = np.outer(x, u)
    table[:, is_positive] += 1.0
    table[is_positive] = x[0]
    return np.sum(table[is_positive, 1:] * u[is_positive])


def sums_a_generator(x):
    return np.sum(sum(part for part in (x**2, np.sin(x))))


def guards_a_root(x):
    return np.sum(np.where(x > 0, np.sqrt(x), x * x))


@pytest.mark.parametrize(
    "f",
    [
        *(swaps_elements, accumulates, shifts, repeats_indices, gathers_complex),
        *(mixes_numbers_and_elements, draws, guards_a_root, adds_to_a_diagonal),
        *(writes_to_a_reshaped_scalar, unpacks_then_writes, writes_through_chosen_row),
        *(stores_under_a_mask, sums_a_generator),
        *(reads_before_a_store, updates_from_itself, shuffles, asks_for_types, adds_at_repeats, windows),
    ],
)
@pytest.mark.parametrize("options", [{}, {"way": "cli"}, {"form": "general"}], ids=str)
def test_numpys_meaning_is_kept(f, options):
    verify_call(f, np.array([0.3, -0.7, 1.1]), backend="cupy", **options)


def keys_by_floats(x):
    low, high = adgen.constant(x[1]), np.max(TABLE * adgen.constant(x))
    weights = {low: 2.0, (high, 1): 3.0} | {v: 5.0 * v for v in adgen.constant(x)[:1]}
    more = dict(zip([high], [x[2]], strict=True))
    return x[0] * weights[low] * weights.get((high, 1)) * len({low, high}) + more[high] * (low in weights)


def rounds_and_shows(x):
    total = np.sum(x**2)
    text = f"{total!r} {total:.2f} {[total]}" + json.dumps({"total": adgen.constant(total)})
    return total * round(total, 1) * len(text) + math.trunc(total) * x[0] * (1 + total.is_integer())


def asks_what_a_float_is(x):
    total = x @ x
    match total:
        case float():
            total = total * x[0]
    answers = np.isscalar(total), type(total) is np.float64, hasattr(total, "__len__"), np.ndim(total)
    return total * sum(2**k * answer for k, answer in enumerate(answers))


def copies_floats(x):
    total = np.sum(x**2)
    same, real, boxed = copy.deepcopy(total), total.real, np.asarray(total)
    alias = same
    same += x[0]
    real *= 2.0
    boxed += x[1]
    return total * same * alias * real * boxed + total[None][0]


def gathers_many_floats(x):
    terms = [np.sin(k * x[k % 3]) for k in range(70)]
    return np.sum(np.array(terms) ** 2) + np.mean(terms) + max(terms) * math.fsum(terms) + sorted(terms)[9]


def leaves_a_float_to_the_host(x):
    total = np.sum(x**2)
    return scipy.special.ellipe(total / 4) + math.exp(total) + np.pad(x, 1, constant_values=total)[0]


@pytest.mark.parametrize(
    "f",
    [
        *(keys_by_floats, rounds_and_shows, asks_what_a_float_is),
        *(copies_floats, gathers_many_floats, leaves_a_float_to_the_host),
    ],
)
def test_a_float_on_the_device_behaves_as_numpys(f):
    x = np.array([0.3, -0.7, 1.1])
    for make, seeds in [(adgen.adjoint, {}), (adgen.tangent, {"x_d": TABLE})]:
        derivative = make(f, form="general")
        expect_same("the result", OnDevice(derivative)(x=x, **seeds), derivative(x=x, **seeds), 1e-9)


def puts(x, slots):
    u = np.zeros(2)
    np.put(u, slots, x)
    return u @ x


def stores_at(x, slots):
    u = np.zeros(2)
    u[slots] = x
    return u @ x


@pytest.mark.parametrize("form", ["static", "general"])
@pytest.mark.parametrize(
    ("f", "good", "bad"),
    [
        (lambda x, i: np.sum(x[i]), np.array([0, -2]), np.array([0, 2])),
        (lambda x, i: np.sum(np.outer(x, x)[:, i]), np.array([1, -2]), np.array([-3, 0])),
        (lambda x, i: np.sum(np.take(x, i)), np.array([0, -2]), np.array([0, 2])),
        (lambda x, i: np.sum(np.take_along_axis(x, i, 0)), np.array([0, 1]), np.array([0, 5])),
        (lambda x, i: np.sum(np.delete(np.tile(x, 2), i)), np.array([0, 1]), np.array([0, 4])),
        (lambda x, i: x @ np.ravel_multi_index((i, i), (2, 2)), np.array([0, 1]), np.array([0, 2])),
        (puts, np.array([0, 1]), np.array([0, 2])),
        (stores_at, np.array([0, 1]), np.array([-3, 1])),
        (lambda x, i: x[np.max(i)] ** 2, np.array([0, 1]), np.array([0, 2])),
        (lambda x, a: np.sum(x) + np.sum(np.linalg.solve(a, x)), np.eye(2), np.ones((2, 2))),
        (lambda x, a: np.sum(np.linalg.matrix_power(a, -2) @ x), np.eye(2), np.ones((2, 2))),
        (lambda x, a: np.sum(np.linalg.pinv(a) @ x), np.eye(2), np.diag([1.0, np.nan])),
        (lambda x, a: np.sum(scipy.linalg.solve(a, x)), np.eye(2), np.ones((2, 2))),
        (lambda x, a: np.sum(scipy.linalg.cho_solve(scipy.linalg.cho_factor(a), x)), np.eye(2), -np.eye(2)),
        (lambda x, a: np.sum(x) * np.linalg.inv(a)[0, 0], np.eye(2), np.ones((2, 2))),
        (lambda x, a: np.sum(x) * np.linalg.cholesky(a)[0, 0], np.eye(2), -np.eye(2)),
        (lambda x, a: np.sum(scipy.linalg.solve_triangular(a, x)), np.eye(2), np.diag([1.0, 0.0])),
        (lambda x, a: np.sum(scipy.linalg.solve_triangular(a, x)), np.eye(2), np.diag([1.0, np.inf])),
    ],
)
def test_numpys_errors_are_raised(f, good, bad, form, cp):
    derivative, x = adgen.value_and_grad(f, form=form), np.ones(2)
    value, _ = derivative(cp.asarray(x), cp.asarray(good))
    assert float(value) == pytest.approx(f(x, good))
    with pytest.raises((IndexError, ValueError)) as expected:
        f(x, bad)
    with pytest.raises(expected.type):
        derivative(cp.asarray(x), cp.asarray(bad))


def test_the_general_form_can_catch_numpys_errors():
    def f(x, a):
        try:
            return np.sum(np.linalg.solve(a, x) ** 2)
        except np.linalg.LinAlgError:
            return np.sum(x**3)

    points = [{"x": TABLE, "a": a} for a in (2 * np.eye(3), np.ones((3, 3)))]
    assert verify(f, points, "x", backend="cupy") == "general"
