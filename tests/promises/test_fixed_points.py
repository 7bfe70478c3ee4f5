"""`# adgen: fixed-point` gives the derivative of the converged state, or raises."""

import numpy as np
import pytest
from harness import peak_memory, verify_call
from numpy.testing import assert_allclose

import adgen

P = np.array([0.7, 1.3, 2.1])


def by_while(p):
    x, change = np.ones_like(p), 1.0
    # adgen: fixed-point
    while change > 1e-14:
        new = 0.5 * (x + p / x)
        change, x = np.max(np.abs(new - x)), new
    return np.sum(x)


def by_break(p):
    x = np.ones_like(p)
    # adgen: fixed-point
    for _ in range(1000):
        new = x + 0.3 * (p - x * x)
        if np.max(np.abs(new - x)) < 1e-14:
            break
        x = new
    return np.sum(x)


def by_return(p):
    x = np.ones_like(p)
    # adgen: fixed-point
    while True:
        new = x + 0.3 * (p - x * x)
        if np.max(np.abs(new - x)) < 1e-14:
            return np.sum(new)
        x = new


def in_place(p):
    x = np.ones_like(p)
    # adgen: fixed-point
    while np.max(np.abs(p - x * x)) > 1e-14:
        for i in range(len(x)):
            x[i] += 0.3 * (p[i] - x[i] ** 2)
    return np.sum(x)


def with_lagging_state(p):
    x = previous = np.ones_like(p)
    # adgen: fixed-point
    for _ in range(200):
        x, previous = x + 0.2 * (p - x * x) + 0.1 * (x - previous), x
    return np.sum(previous)


def warm_start(p):
    x = np.sqrt(adgen.constant(p))
    # adgen: fixed-point
    while np.max(np.abs(p - x * x)) > 1e-12:
        x = x + 0.3 * (p - x * x)
    return np.sum(x)


def from_a_moving_start(p):
    x = np.sqrt(p)
    # adgen: fixed-point
    while np.max(np.abs(p - x * x)) > 1e-12:
        x = x + 0.3 * (p - x * x)
    return np.sum(x)


def inside_a_loop(p):
    total = 0.0
    for i in range(len(p)):
        x = 1.0
        # adgen: fixed-point
        while abs(x * x - p[i]) > 1e-14:
            x = x + 0.3 * (p[i] - x * x)
        total += x
    return total


def residual_kept_apart(p):
    x = np.ones_like(p)
    residual = p - x * x
    # adgen: fixed-point
    while np.max(np.abs(residual)) > 1e-14:
        x = x + 0.3 * residual
        residual = p - x * x
    return np.sum(x)


ROOTS = [
    by_while,
    by_break,
    by_return,
    in_place,
    with_lagging_state,
    warm_start,
    from_a_moving_start,
    inside_a_loop,
    residual_kept_apart,
]


@pytest.mark.sampled(5)
@pytest.mark.parametrize("f", ROOTS)
def test_first_derivatives(f):
    slope = 0.5 / np.sqrt(P)
    assert_allclose(adgen.grad(f, form="static")(P), slope, rtol=1e-10)
    assert_allclose(adgen.tangent(f, form="static")(P, p_d=P)[1], slope @ P, rtol=1e-10)


@pytest.mark.parametrize("f", ROOTS)
def test_first_derivatives_in_the_general_form(f):
    slope = 0.5 / np.sqrt(P)
    assert_allclose(adgen.grad(f, form="general")(P), slope, rtol=1e-10)
    assert_allclose(adgen.tangent(f, form="general")(P, p_d=P)[1], slope @ P, rtol=1e-10)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("f", [by_break, in_place, warm_start, by_while])
def test_many_directions_and_second_derivatives(f, form):
    assert_allclose(adgen.jacobian(f, mode="forward", form=form)(P), 0.5 / np.sqrt(P), rtol=1e-10)
    assert_allclose(adgen.hessian(f, form=form)(P), np.diag(-0.25 * P**-1.5), rtol=1e-9, atol=1e-12)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("f", [by_while, in_place, warm_start, by_return])
def test_the_adjoint_of_a_derivative(f, form):
    curvature, gradient = -0.25 * P**-1.5, adgen.grad(f, form=form)
    assert_allclose(adgen.adjoint(gradient, form=form)(P, out_b=P)[1], curvature * P, rtol=1e-9)
    slope = adgen.tangent(f, form=form)
    assert_allclose(adgen.grad(lambda p: slope(p, p_d=P)[1], form=form)(P), curvature * P, rtol=1e-9)
    # This seed is zero, so its own derivative settles at once, and that of the seed must not stop there.
    assert_allclose(adgen.grad(lambda v: slope(P, p_d=v)[1], form=form)(0 * P), 0.5 / np.sqrt(P), rtol=1e-9)


def newton(a):
    x = 1.0
    # adgen: fixed-point
    while abs(x * x - a) > 1e-14:
        x = 0.5 * (x + a / x)
    return x


@pytest.mark.sampled(1)
@pytest.mark.parametrize("a", [1.0, 2.0])
def test_the_fourth_order_in_reverse_mode(a):
    assert adgen.grad(adgen.grad(adgen.grad(adgen.grad(newton))))(a) == pytest.approx(-15 / 16 * a**-3.5)


def dynamic(p, solve):
    parts = iter([p * p, p])
    first = solve(squares := next(parts))
    squares[0] = 0.0  # the derivative must see the array as it was
    return first * solve(next(parts))


@pytest.mark.parametrize("solve", [by_while, in_place])
def test_the_general_form_gives_a_function_with_a_directive_the_static_form(solve):
    verify_call(lambda p: dynamic(p, solve), P, form="general")
    want = np.sum(np.sqrt(P)) + np.sum(P) * 0.5 / np.sqrt(P)
    for mode in ("forward", "reverse"):
        assert_allclose(adgen.jacobian(dynamic, mode=mode, form="general")(P, solve), want, rtol=1e-9)


def scaled_root(p, scale, log):
    x = np.ones_like(p)
    # adgen: fixed-point
    for _ in range(60):
        x = 0.5 * (x + scale() * p / x)
    if log is not None:
        log[:] = x
    return np.sum(x)


@pytest.mark.parametrize(
    "f", [lambda p: scaled_root(p, lambda: p, None), lambda p: scaled_root(p, lambda: 1.0, np.zeros(3))]
)
def test_a_function_that_has_other_ways_in_or_out_keeps_the_general_form(f):
    verify_call(f, P, form="general")


def test_the_general_form_runs_a_loop_that_has_no_derivative():
    assert adgen.grad(lambda t: t * by_while(P), form="general")(2.0) == pytest.approx(np.sum(np.sqrt(P)))


@pytest.mark.sampled(1)
@pytest.mark.parametrize("f", [by_while, in_place, warm_start])
def test_sparse_derivatives_stay_sparse(f, form):
    assert_allclose(adgen.jacobian(f, sparse=True, form=form)(P).toarray()[0], 0.5 / np.sqrt(P), rtol=1e-10)
    hessian = adgen.hessian(f, sparse=True, form=form)(P)
    assert hessian.nnz == 3
    assert_allclose(hessian.diagonal(), -0.25 * P**-1.5, rtol=1e-9)


def relaxed(p):
    u = np.zeros(6)
    u[0], u[-1] = p[0], p[1] ** 2
    # adgen: fixed-point
    for _ in range(200):
        u[1:-1] = 0.5 * (u[2:] + u[:-2]) + p[2]
    return u**2


def test_boundary_values_that_no_pass_changes():
    assert verify_call(relaxed, P) == "static"
    verify_call(relaxed, P, way="cli")
    verify_call(relaxed, P, form="general")


def test_a_sparse_pattern_reaches_as_far_as_the_converged_derivative(form):
    def smoothed(p):
        x = np.zeros_like(p)
        # adgen: fixed-point
        while True:
            new = p + 0.4 * np.roll(x, 1)
            if np.max(np.abs(new - x)) < 1e-13:
                return new
            x = new

    want = np.linalg.inv(np.eye(6) - 0.4 * np.roll(np.eye(6), 1, 0))
    assert_allclose(adgen.jacobian(smoothed, sparse=True, form=form)(np.zeros(6)).toarray(), want, rtol=1e-10)
    hessian = adgen.hessian(lambda p: np.sum(smoothed(p) ** 2), sparse=True)
    assert_allclose(hessian(np.zeros(6)).toarray(), 2 * want.T @ want, rtol=1e-10)


def test_a_stationary_distribution():
    def stationary(rates):
        transitions = np.exp(np.outer(rates, rates))
        transitions /= transitions.sum(axis=1, keepdims=True)
        p = np.full(3, 1 / 3)
        # adgen: fixed-point
        for _ in range(100):
            p = p @ transitions
            p = p / p.sum()
        return p

    assert verify_call(stationary, P) == "static"
    verify_call(stationary, P, form="general")


def series(p):
    term, total = p, p
    # adgen: fixed-point
    while np.max(np.abs(term)) > 1e-15:
        term = term * p / 4
        total = total + term
    return np.sum(total)


def averaged(p):
    x = p.copy()
    # adgen: fixed-point
    while np.ptp(x) > 1e-14:
        x = 0.5 * (x + np.roll(x, 1))
    return x[0] ** 2


def arithmetic_geometric_mean(p):
    a, b = p[0], p[1]
    # adgen: fixed-point
    while abs(a - b) > 1e-15:
        a, b = (a + b) / 2, np.sqrt(a * b)
    return a


def updated_residual(p):
    x, residual = np.zeros(3), np.ones(3)
    # adgen: fixed-point
    while np.max(np.abs(residual)) > 1e-14:
        x = x + 0.5 * residual
        residual = residual - 0.5 * p * residual
    return np.sum(x)


def bisection(p):
    low, high = 0.0 * p[0], 3.0 + p[0]
    # adgen: fixed-point
    while high - low > 1e-14:
        middle = (low + high) / 2
        if middle * middle > p[0]:
            high = middle
        else:
            low = middle
    return low


def one_element_a_pass(p):
    x = np.ones(3)
    # adgen: fixed-point
    for k in range(300):
        x[k % 3] += 0.3 * (p[k % 3] - x[k % 3] ** 2)
    return np.sum(x)


def worst_element_first(p):
    x = np.ones(3)
    # adgen: fixed-point
    while np.max(np.abs(p - x * x)) > 1e-14:
        i = np.argmax(np.abs(p - x * x))
        x[i] += 0.3 * (p[i] - x[i] ** 2)
    return np.sum(x)


def unsettled_elements_only(p):
    x = np.ones(3)
    # adgen: fixed-point
    for _ in range(200):
        x = np.where(np.abs(p - x * x) > 1e-14, x + 0.3 * (p - x * x), x)
    return np.sum(x)


def shrinking_steps(p):
    x, rate = np.zeros(3), 0.5
    # adgen: fixed-point
    while rate > 1e-16:
        x, rate = x + rate * (p - x), rate / 2
    return np.sum(x)


def alternating(p):
    x = np.ones(2)
    # adgen: fixed-point
    for k in range(200):
        if k % 2:
            x[0] = 0.5 * x[1] + p[0]
        else:
            x[1] = 0.5 * x[0] + p[1]
    return np.sum(x)


@pytest.mark.sampled(16)
@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize(
    "f",
    [
        series,
        averaged,
        arithmetic_geometric_mean,
        updated_residual,
        bisection,
        one_element_a_pass,
        worst_element_first,
        unsettled_elements_only,
        shrinking_steps,
        alternating,
    ],
)
def test_a_loop_that_is_no_contraction_is_right_or_refused(f, mode, form):
    slope = (f(P + 1e-6 * P) - f(P - 1e-6 * P)) / 2e-6
    try:
        got = (
            adgen.tangent(f, form=form)(P, p_d=P)[1] if mode == "forward" else adgen.grad(f, form=form)(P) @ P
        )
    except adgen.DifferentiationError as error:
        assert "fixed-point" in str(error)
    else:
        assert got == pytest.approx(slope, rel=1e-6)


def half_sweep(x, p, colour):
    for i in range(colour, 2, 2):
        x[i] = 0.5 * x[1 - i] + p[i]


def red_black(p):
    x = np.array([2.0, 2.0])
    # adgen: fixed-point
    for k in range(100):
        half_sweep(x, p, k % 2)
    return np.sum(x)


def red_black_until_settled(p):
    x, k = np.array([2.0, 2.0]), 0
    # adgen: fixed-point
    while np.max(np.abs(0.5 * x[::-1] + p - x)) > 1e-12:
        half_sweep(x, p, k % 2)
        k += 1
    return np.sum(x)


def taking_turns(p):
    a, b, k = 2.0, 2.0, 0
    # adgen: fixed-point
    while abs(0.5 * b + p[0] - a) + abs(0.5 * a + p[1] - b) > 1e-12:
        if k % 2:
            a = 0.5 * b + p[0]
        else:
            b = 0.5 * a + p[1]
        k += 1
    return a + b


@pytest.mark.parametrize("f", [red_black, red_black_until_settled, taking_turns])
def test_passes_that_differ_are_refused_even_where_they_move_nothing(f, form):
    with pytest.raises(adgen.DifferentiationError, match="passes that differ"):
        adgen.grad(f, form=form)(np.ones(2))


def repelling(p, passes):
    x = adgen.constant(p)
    # adgen: fixed-point
    for _ in range(passes):
        x = 2 * x - p
    return np.sum(x)


def slow(p, passes):
    x = np.zeros_like(p)
    # adgen: fixed-point
    for _ in range(passes):
        x = 0.5 * np.sin(x) + p
    return np.sum(x)


@pytest.mark.parametrize(
    ("f", "message"), [(repelling, "does not converge"), (slow, "before it had converged")]
)
def test_no_convergence_raises(f, message, form):
    with pytest.raises(adgen.DifferentiationError, match=rf"test_fixed_points.py:\d+.*{message}"):
        adgen.grad(f, form=form)(P, 2)
    with pytest.raises(adgen.DifferentiationError, match=message):
        adgen.tangent(f, form=form)(P, 2, p_d=P)


def test_a_small_part_of_the_state_converges_too(form):
    def f(p):
        x = np.zeros(2)
        # adgen: fixed-point
        for _ in range(400):
            x = np.array([0.1, 0.9]) * x + p
        return x

    scales, slopes = np.array([1e12, 1.0]), np.array([1 / 0.9, 10])
    assert_allclose(adgen.tangent(f, form=form)(P[:2], p_d=scales)[1], scales * slopes, rtol=1e-9)
    assert_allclose(adgen.adjoint(f, form=form)(P[:2], out_b=scales)[1], scales * slopes, rtol=1e-9)


def test_memory_does_not_grow_with_the_passes(form):
    gradient, p = adgen.grad(slow, form=form), np.linspace(0, 1, 2000)
    gradient(p, 50)
    assert peak_memory(gradient, p, 500) < peak_memory(gradient, p, 50) + p.nbytes


def noisy(p):
    x = np.zeros_like(p)
    # adgen: fixed-point
    for k in range(60):
        x = 0.5 * np.sin(x) + p
        if k % 20 == 0:
            print("pass", k)
    return x * x


@pytest.mark.sampled(1)
@pytest.mark.parametrize("p", [P, P.astype(np.float32), 0.1 * P + 0.2j])
def test_effects_and_dtypes(p):
    assert verify_call(noisy, p) == "static"
    verify_call(noisy, p, form="general")


@pytest.mark.sampled(0)
def test_on_numba():
    assert_allclose(adgen.grad(by_break, backend="numba")(P), 0.5 / np.sqrt(P), rtol=1e-10)
