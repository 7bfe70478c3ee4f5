"""A function with many guards runs without them first, and gives what the guarded code gives."""

import inspect
import pickle
import sys
import warnings

import numpy as np
import pytest
from harness.derivatives import from_command_line

import adgen

REGULAR, SINGULAR = np.array([0.5, 2.0]), np.array([0.0, 2.0])


def roots(x, steps):
    for _ in range(steps):
        x = np.where(x > 0.0, np.sqrt(x) / (1.0 + x) * np.exp(-x), 0.0)
    return np.sum(x)


def retries(derivative, *args):
    return "= unguarded_first(" in adgen.source(derivative, *args)


@pytest.mark.parametrize("points", [(REGULAR, SINGULAR, REGULAR), (SINGULAR, np.array([np.nan, np.inf]))])
@pytest.mark.parametrize("way", ["api", "cli"])
def test_a_masked_infinity_is_still_dropped(points, way, tmp_path):
    fast = (
        from_command_line("adjoint", roots, "x", None, "numpy", tmp_path)
        if way == "cli"
        else adgen.adjoint(roots)
    )
    guarded = adgen.adjoint(roots, optimise=False)
    assert hasattr(fast, "__wrapped__") if way == "cli" else retries(fast, REGULAR, 3)
    assert not retries(guarded, REGULAR, 3)
    for x in points:
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(fast(x, 3)[1], guarded(x, 3)[1], rtol=1e-14)
    assert fast(SINGULAR, 3)[1][0] == 0.0


def test_a_pullback_drops_a_masked_infinity():
    _, pullback = adgen.vjp(roots, SINGULAR, 3)
    expected = adgen.grad(roots, optimise=False)(SINGULAR, 3)
    assert expected[0] == 0.0
    for weight in (1.0, 2.0):
        np.testing.assert_allclose(pullback(weight), weight * expected, rtol=1e-14)


class Model:
    def __init__(self, x, scale):
        self.parts, self.scale = {"x": [x]}, scale


def test_nan_is_found_inside_any_result():
    def loss(model, steps):
        return model.scale * roots(model.parts["x"][0], steps)

    gradient, model = adgen.grad(loss), Model(SINGULAR, 2.0)
    assert retries(gradient, model, 3)
    assert gradient(model, 3).parts["x"][0][0] == 0.0


def test_python_floats_do_not_raise():
    def scalar_roots(x, steps):
        for _ in range(steps):
            x = x**0.5 / (1.0 + x) / (2.0 + x)
        return 0.0 * x

    gradient = adgen.grad(scalar_roots)
    assert retries(gradient, 0.0, 2) and gradient(0.0, 2) == 0.0


def test_effects_happen_once(capsys):
    def printing(x, steps):
        print("once")
        return roots(x, steps)

    def counting(x, steps, calls):
        calls[0] += 1
        return roots(x, steps)

    calls = np.zeros(1)
    assert adgen.grad(printing)(SINGULAR, 3)[0] == adgen.grad(counting)(SINGULAR, 3, calls)[0] == 0.0
    assert capsys.readouterr().out == "once\n" and calls[0] == 1


def test_warnings_are_given_once():
    counts = []
    for function in (roots, adgen.grad(roots)):
        with warnings.catch_warnings(record=True, action="always") as caught:
            function(np.array([-1.0, 2.0]), 3)
        counts.append(len(caught))
    assert counts == [1, 1]


def test_a_huge_result_gives_no_warning():
    with warnings.catch_warnings(action="error"):
        assert np.isfinite(adgen.adjoint(roots)(np.full(2000, 0.5), 2, out_b=1e200)[1]).all()


def test_guards_stay_where_a_comparison_could_lose_the_nan():
    def chosen(x, steps):
        slope = adgen.grad(roots)(x, steps)
        return np.sum(np.where(slope == 0.0, x, 3.0 * x))

    gradient = adgen.grad(chosen)
    assert gradient(SINGULAR, 3).tolist() == [1.0, 3.0]
    assert not retries(gradient, SINGULAR, 3)


@pytest.mark.parametrize("form", [None, "general"])
def test_a_wrapped_module_is_still_an_ordinary_function(form, tmp_path, monkeypatch):
    roots_b = from_command_line("adjoint", roots, "x", None, "numpy", tmp_path)
    assert list(inspect.signature(roots_b).parameters) == ["x", "steps", "out_b"]
    monkeypatch.setitem(sys.modules, roots_b.__module__, type("module", (), {"roots_b": roots_b}))
    assert pickle.loads(pickle.dumps(roots_b)) is roots_b
    found = adgen.grad(lambda x: np.sum(roots_b(x, 2)[1]), form=form)(SINGULAR)
    np.testing.assert_allclose(found, adgen.hessian(roots)(SINGULAR, 2).sum(0))


def mixed_roots(W, x, steps):
    for _ in range(steps):
        x = W @ np.where(x > 0.0, np.sqrt(x) / (1.0 + x) * np.exp(-x), 0.0)
    return np.sum(x)


def test_an_untyped_module_with_products_retries(tmp_path):
    fast = from_command_line("adjoint", mixed_roots, "W", None, "numpy", tmp_path)
    guarded = adgen.adjoint(mixed_roots, optimise=False)
    assert hasattr(fast, "__wrapped__")
    for x in (REGULAR, SINGULAR):
        np.testing.assert_allclose(fast(np.eye(2), x, 3)[1], guarded(np.eye(2), x, 3)[1], rtol=1e-14)


def many_roots(x, steps):
    for _ in range(steps):
        x = np.where(x > 0.0, np.sqrt(x) / (1.0 + x) * np.exp(-x), 0.0) * (2.0 + np.cos(x))
    return np.sum(x)


def test_a_kernel_turns_its_guards_on_and_both_versions_come_back_from_the_cache(sources):
    for _ in range(2):
        compiled = adgen.grad(many_roots, backend="numba")
        names = compiled.specialisation(REGULAR, 3).run.__globals__
        for x, has_guards in [(REGULAR, False), (SINGULAR, True), (REGULAR, True)]:
            np.testing.assert_allclose(compiled(x, 3), adgen.grad(many_roots)(x, 3), rtol=1e-13)
            assert hasattr(names["many_roots_b_kernel"], "turn_guards_on") != has_guards
    assert "many_roots_b_part" in sources[0] and names["many_roots_b_kernel"].stats.cache_hits


def test_a_product_of_the_others_keeps_its_guard_in_a_kernel_that_has_none(sources):
    def rows(x, steps):
        return np.sum(np.prod(x, axis=1) > 0.0) + many_roots(x[0], steps) + np.prod(x[1])

    x = np.array([[0.5, 2.0, 1.0, 3.0, 0.1], [0.0, 2.0, np.inf, 3.0, 1.0]])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(adgen.grad(rows, backend="numba")(x, 2), adgen.grad(rows)(x, 2))
    assert "unguarded_first=True" in sources[0]


def root_series(x, a):
    total = 0.0
    for i in range(3):
        total = total + (x * a) ** 0.5 * x * i + x * x * a * total
    return total


def squared_slopes(a, points):
    total = 0.0
    for i in range(len(points)):
        total += adgen.grad(root_series)(float(points[i]), a) ** 2
    return total


def test_a_kernel_keeps_its_guards_where_it_would_take_their_nan_for_an_error(sources):
    found = adgen.grad(squared_slopes, backend="numba")(1.5, SINGULAR)
    assert "@kernel" in sources[0] and found == pytest.approx(adgen.grad(squared_slopes)(1.5, SINGULAR))
