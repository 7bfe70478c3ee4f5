"""How often the host waits for the device, as the double counts it, and that errors still come in order."""

import contextlib
import copy
import inspect
import itertools

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import workloads
from cupy_double import to_device, to_host
from harness.trees import clone, expect_same, mapped
from on_device import OnDevice, small_inputs
from test_cupy_programs import CONFORMANCE, REFUSED
from test_programs import SIZES

import adgen

pytestmark = [
    pytest.mark.usefixtures("device"),
    pytest.mark.filterwarnings("ignore:this loop launches a kernel"),
]
both_forms = pytest.mark.parametrize("form", [None, "general"])
X = np.array([0.3, -0.7, 1.1, 0.5])
ORDER, OUT_OF_RANGE = np.array([2, 0, 0, -1]), np.array([0, 4, 1, 2])

# They branch, loop, catch an error, draw or size an array by values on the device.
STEERED = set(
    """adaptive_van_der_pol alias_chosen_by_the_data bundle_adjustment counter_used_after_continue_and_break
    dam_break fallback_after_a_caught_exception gjr_garch heat_conductivity kalman_tracking mlp_classifier
    name_bound_on_one_path_only negative_binomial_glm nurbs_path output_feedback_lqr polyene_scf
    ragged_segments_some_empty returns_before_inside_and_after_a_loop running_minimum_with_skipped_pairs
    skipgram vesicle_energy bootstrapped_swap""".split()
)
# They take indices from their data, or do linear algebra that can fail.
CHECKED = """affine_registration asian_basket cholesky_of_an_unsymmetric_input convnet_hinge
gp_marginal_likelihood index_array_changed_after_use lennard_jones_mixture repeated_index_keeps_last_write
spectral_sum_with_repeated_eigenvalues transformer_next_token softmax mlp process""".split()
WAITS = dict.fromkeys(CHECKED, 1)
WAITS["option_book"] = 1  # `.item()`
WAITS["arm_reach"] = 6 + 1  # `math.cos` and `math.sin` of three angles, and a determinant
WAITS["affine_registration"] += 1  # a determinant


def counted_call(derivative, device, args):
    """Gives the result and the waits, without those that copy the arguments to and fro."""
    counts = []

    def counted(**on_device):
        device.reset()
        result = derivative(**on_device)
        counts.append(device.waits)
        return result

    return OnDevice(counted)(**clone(args)), *counts


def waits_of(derivative, device, **args):
    """The result must be the NumPy backend's."""
    result, waits = counted_call(derivative, device, args)
    expect_same("the result", result, derivative(**args), 1e-9)
    return waits


def adjoint_waits(f, args, wrt, form, device):
    seed = mapped(f(**clone(args)), lambda _, x: np.ones_like(x)[()])
    derivative = adgen.adjoint(f, wrt, backend="cupy", form=form)
    return counted_call(derivative, device, args | {"out_b": seed})[1]


@both_forms
@pytest.mark.parametrize(
    ("module", "name"), [case for case in CONFORMANCE if case.values[1] not in STEERED | REFUSED]
)
def test_conformance_programs(module, name, form, device):
    args, wrt = getattr(module, f"{name}_case")(np.random.default_rng(0), SIZES[0])
    args = args[0] if isinstance(args, list) else args
    assert adjoint_waits(getattr(module, name), args, wrt, form, device) == WAITS.get(name, 0)


@both_forms
@pytest.mark.parametrize("name", workloads.SIZES)
def test_workloads(name, form, device):
    f = getattr(workloads, name)
    args = dict(inspect.signature(f).bind(*small_inputs(name)).arguments)
    assert adjoint_waits(f, args, next(iter(args)), form, device) == WAITS.get(name, 0)


def safe_indices(x):
    n, table = len(x), np.outer(x, np.exp(x[:3]))
    cell = np.clip(np.searchsorted(np.sort(x), x * x) - 1, 0, n - 2)
    parts = [x[np.arange(n)[::-1]], x[np.argsort(x * x)], x[cell + 1], x[(7 * x).astype(int) % n]]
    parts += [x[[0, -1]], x[ORDER], x[np.array([1, 2]) + 1], table[np.arange(n), np.argmin(table, axis=1)]]
    parts += [np.take(x, np.argsort(x)), x[np.random.default_rng(0).permutation(n)]]
    return np.sum(np.concatenate(parts) ** 3) * x[np.argmax(x)]


def integers_and_booleans(x):
    count, is_large = np.sum(x > 0), np.max(x) > 1
    count += is_large
    return np.where(is_large & (count > 2), np.sum(x**2) / count, x[0]) * (np.argmax(x) + 1)


def floats_in_library_calls(x):
    top = np.max(x)
    spread = np.linspace(x[1], top, 4) + np.pad(x, 1, constant_values=top)[:4] + np.roll(x, 1) * top.real
    return scipy.special.logsumexp(spread) + np.nanmax(np.delete(x, 2)) * np.polyval(x, top.astype(float))


def fills_under_a_mask(x):
    y = np.sin(x)
    y[x < 0] = 0.0
    return y @ x


def checkpointed(x):
    # adgen: checkpoint
    for _ in range(5):
        x = np.sin(x[np.argsort(x)]) * ORDER + np.sum(x)
    return np.sum(x)


@both_forms
@pytest.mark.parametrize(
    "f", [safe_indices, integers_and_booleans, floats_in_library_calls, fills_under_a_mask, checkpointed]
)
def test_what_never_waits(f, form, device):
    assert waits_of(adgen.value_and_grad(f, form=form), device, x=X) == 0
    assert waits_of(adgen.tangent(f, form=form), device, x=X, x_d=X**2) == 0


def test_an_index_array_that_is_given_on_the_host(device):
    gradient = adgen.grad(lambda x, i: np.sum(x[i - 1] ** 2))(to_device(X), ORDER)
    assert device.waits == 0
    np.testing.assert_allclose(to_host(gradient), 2 * X * [0, 1, 1, 2])


def changes_its_index(x):
    i = np.arange(4)
    i[1:][0] = 9
    return np.sum(x[i])


@both_forms
@pytest.mark.parametrize(
    "f",
    [
        changes_its_index,
        lambda x: np.sum(x[np.argsort(x) + 1]),
        lambda x: np.sum(x[:3][np.argsort(x)]),
        lambda x: np.sum(x[np.searchsorted(np.sort(x), x + 9)]),
        lambda x: np.sum(x[np.clip(ORDER * 9, 0, 4)]),
        lambda x: np.sum(x[np.arange(9) % 5]),
        lambda x: np.sum(x[(np.arange(2) + 127).astype(np.int8).astype(int) - 127]),
        lambda x: np.sum(x[x[:3] > 0]),
    ],
)
def test_an_index_that_only_looks_safe(f, form):
    for x in (X, to_device(X)):
        with pytest.raises(IndexError):
            adgen.grad(f, form=form)(x)


@both_forms
def test_all_checks_share_one_wait(form, device):
    def f(x, slots):
        step = 0
        while step < 3:
            with np.errstate(over="ignore"):
                x = np.linalg.solve(np.diag(2 + x**2), np.sin(x[slots]))
            step += 1
        return np.sum(x)

    assert waits_of(adgen.grad(f, form=form), device, x=X, slots=ORDER) == 1


@both_forms
def test_a_branch_or_a_mask_waits_once_and_the_checks_share_that(form, device):
    def f(x, slots):
        y, is_positive = x[slots], x > 0
        y[is_positive] *= x[is_positive]
        count = np.sum(is_positive)
        for _ in range(count):
            y = np.sin(y)
        return np.sum(y) if count else 0.0

    assert waits_of(adgen.grad(f, form=form), device, x=X, slots=ORDER) == 2


@both_forms
def test_an_error_comes_before_any_later_effect(form, capsys):
    def stores(x, slots, state, log):
        state[:] = x[slots]
        return np.sum(state)

    def prints(x, slots, state, log):
        picked = x[slots]
        print("picked")
        return np.sum(picked)

    def appends(x, slots, state, log):
        picked = x[slots]
        with contextlib.suppress(Exception):
            log.append(1)
        return np.sum(picked)

    def never_ends(x, slots, state, log):
        while np.sum(x[slots] ** 2) > 0:
            x = x * 1.0
        return np.sum(x)

    for f in (stores, prints, appends, never_ends):
        state, log = to_device(np.zeros(4)), []
        with pytest.raises(IndexError, match="out of bounds for axis 0 with size 4"):
            adgen.grad(f, form=form)(to_device(X), to_device(OUT_OF_RANGE), state, log)
        assert (state.tolist(), log, capsys.readouterr().out) == ([0] * 4, [], "")


def test_python_can_count_with_an_integer_from_the_device(device):
    def f(x):
        k, items = np.argmax(x), [x[0], x[1], x[2], x[3]]
        parts = [items[k], items.pop(k), *items[:k], *[x[0]] * k, *itertools.islice(items, k)]
        del items[k]
        row = np.outer(x, x)[k]
        table = {k: 2.0, copy.copy(k) + 1: 3.0}
        return sum(parts) * table[2] * len(f"{k:d}" * k) + np.sum(x[:k]) + np.ones(k) @ row[:2] + len(items)

    assert waits_of(adgen.value_and_grad(f, form="general"), device, x=X) == 1


@pytest.mark.parametrize("mode", ["adjoint", "tangent"])
def test_a_users_rule(mode, device):
    def wave(x):
        return np.sin(x)

    def f(x):
        return np.sum(wave(wave(x) * x))

    adgen.rule(wave)(lambda x: (wave(x), lambda y_b: y_b * np.cos(x)))
    if mode == "tangent":
        adgen.rule(wave, mode=mode)(lambda x, x_d: (wave(x), x_d * np.cos(x)))
    assert waits_of(adgen.grad(f), device, x=X) == 0
    # To serve the other mode, a rule is checked to be linear.
    assert waits_of(adgen.tangent(f), device, x=X, x_d=X) == (mode == "adjoint")


@both_forms
def test_calls_that_cupys_own_functions_would_reject(form, device):
    def f(x):
        a = np.diag(2 + x**2)
        stacks = np.linalg.solve(a, np.stack([a * a, np.outer(x, x)]))
        chosen = np.select([x > 0], [np.interp(x[::-1], np.arange(4.0), x)], np.max(x))
        steps = np.arange(adgen.constant(x[0]), 2.0)
        return np.sum(stacks * chosen) * np.sum(steps) + np.sum(scipy.linalg.solve_sylvester(a, a, stacks[1]))

    assert waits_of(adgen.value_and_grad(f, form=form), device, x=X) <= 2  # a length, and the checks
