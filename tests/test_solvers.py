"""Roots, minima, integrals and ODEs."""

import functools
import math
import types

import numpy as np
import pytest
from harness import verify_call
from scipy import interpolate, optimize, stats
from scipy.integrate import dblquad, odeint, quad, quad_vec, solve_ivp

import adgen

TIGHT = {"rtol": 1e-9, "atol": 1e-11}
TIMES = np.linspace(0, 1, 6)
ONES = interpolate.interp1d(TIMES, np.ones(6))
SETTINGS = types.SimpleNamespace(rate=None)


def expect_slope(f, p, slope, rel=1e-6):
    found = adgen.grad(f)(p), adgen.tangent(f)(p, p_d=1.0)[1]
    assert found == pytest.approx((slope, slope), rel=rel)


def expect_refusal(f, p, match):
    for derivative, seeds in ((adgen.grad(f), {}), (adgen.tangent(f), {"p_d": 1.0})):
        with pytest.raises(adgen.DifferentiationError, match=match) as caught:
            derivative(p, **seeds)
        assert caught.value.chain[0].filename == __file__


def cubic(x, p):
    return x**3 - p


@pytest.mark.parametrize(
    "f",
    [
        lambda p: optimize.brentq(cubic, 0, p, args=(p,)),
        lambda p: optimize.brenth(cubic, 0, 5, p),
        lambda p: optimize.bisect(lambda x: x**3 - p, 0, 5, full_output=True)[0],
        lambda p: optimize.ridder(cubic, 0, 5, (p,)),
        lambda p: optimize.toms748(cubic, 0, 5, (p,)),
        lambda p: optimize.newton(cubic, p / 3, args=(p,)),
        lambda p: optimize.newton(cubic, 1.0, lambda x, p: 3 * x * x, (p,), full_output=True)[0],
        lambda p: optimize.newton(cubic, np.ones(3), args=(p * np.array([3.0, 1.0, 2.0]),))[1],
        lambda p: optimize.root_scalar(cubic, (p,), bracket=[0, 5]).root,
        lambda p: optimize.root_scalar(lambda x: (x**3 - p, 3 * x * x), fprime=True, x0=1.0).root,
        lambda p: optimize.fsolve(cubic, 1.0, p)[0],
        lambda p: optimize.fsolve(lambda x: [x[0] ** 2 - x[1], x[0] * x[1] - p], [1, 1], full_output=1)[0][0],
        lambda p: optimize.root(cubic, [1.0], (p,), method="lm").x[0],
        lambda p: optimize.root(lambda x: (x**3 - p, np.diag(3 * x * x)), [1.0], jac=True)["x"][0],
        lambda p: optimize.minimize(lambda x: x[0] ** 4 / 4 - p * x[0], [1.0], tol=1e-7).x[0],
        lambda p: optimize.minimize(lambda x, p: x**4 / 4 - p * x, 1.0, p, jac=cubic, tol=1e-9).x[0],
        lambda p: optimize.minimize(lambda x: (x**4 / 4 - p * x, x**3 - p), 1.0, jac=True, tol=1e-9).x[0],
        lambda p: optimize.minimize(lambda x: x**4 / 4 - p * x, 1.0, bounds=[(0, None)], tol=1e-12).x[0],
        lambda p: optimize.minimize(lambda x, p=p: x[0] ** 4 / 4 - p * x[0], [1.0], tol=1e-7).x[0],
        lambda p: optimize.minimize_scalar(lambda x: x**4 / 4 - p * x).x,
        lambda p: optimize.least_squares(cubic, 1.0, args=(p,), bounds=(0, 9)).x[0],
        lambda p: optimize.least_squares(cubic, 1.0, lambda x, p: 3 * x * x, kwargs={"p": p}).x[0],
        lambda p: optimize.fixed_point(lambda x: np.sqrt(p / x), 1.0),
        lambda p: optimize.curve_fit(lambda t, c: c**3 * t, TIMES, p * TIMES)[0][0],
        lambda p: optimize.brentq(lambda x: quad(lambda t: 3 * t * t, 0, x)[0] - p, 0, 5),
    ],
)
def test_cube_root(f):
    expect_slope(f, 8.0, 1 / 12)


def test_coupled_equations_under_newton():
    def f(p):
        return optimize.newton(lambda x: x - p * x[::-1] ** 2 / 99 - [1, 2], np.ones(2), tol=1e-13)

    verify_call(f, 1.0)


def test_the_least_value_of_a_function_with_many_minima():
    def f(p):
        return optimize.minimize(lambda x: (x[0] + x[1] - p) ** 2 + p**2, np.zeros(2)).fun

    expect_slope(f, 3.0, 6.0)


@pytest.mark.parametrize("loss", ["linear", "soft_l1", "huber", "cauchy", "arctan"])
def test_a_fit_that_leaves_residuals(loss):
    def fit(y):
        tolerances = dict.fromkeys(("xtol", "ftol", "gtol"), 1e-15)
        return optimize.least_squares(
            lambda c: c[0] * np.exp(c[1] * TIMES) - y, [1, 1], "cs", loss=loss, f_scale=0.2, **tolerances
        )

    def outputs(y):
        found = fit(y)
        return np.concatenate([found.x, found.fun, [found.cost]])

    y, y_d = np.exp(TIMES) + [0.05, -0.1, 0.03, 0.4, -0.05, 0.02], np.cos(np.arange(6.0))
    slope = (outputs(y + 1e-3 * y_d) - outputs(y - 1e-3 * y_d)) / 2e-3
    assert adgen.tangent(outputs)(y, y_d=y_d)[1] == pytest.approx(slope, abs=1e-4)
    assert adgen.adjoint(outputs)(y, out_b=np.ones(9))[1] @ y_d == pytest.approx(slope.sum(), abs=1e-4)


class Noisy:
    def __init__(self, p):
        self.p, self.calls, self.seen, self.scaled = p, 0, [], None

    def __call__(self, x):
        print("at", round(x, 3))
        self.calls += 1
        self.seen.append(x)
        if self.scaled is None:
            self.scaled = 2 * self.p
        return x * x - self.scaled


def test_a_callback_has_the_effects_of_a_plain_call():
    def f(p):
        equation = Noisy(p)
        root = optimize.brentq(equation, 0.0, 4.0, xtol=1e-15)
        print(equation.calls, len(equation.seen))
        return root

    verify_call(f, 1.5)


def test_a_parameter_that_a_method_reads_from_a_global():
    class Equation:
        def residual(self, x):
            return x**3 - SETTINGS.rate

    def f(p):
        SETTINGS.rate = p
        return optimize.brentq(Equation().residual, 0, 5)

    expect_slope(f, 8.0, 1 / 12)


def test_a_jitted_callback():
    jitted = pytest.importorskip("numba").njit(cubic)
    expect_slope(lambda p: optimize.brentq(jitted, 0, 5, (p,)), 8.0, 1 / 12)


def left_behind(p):
    equation = Noisy(p)
    optimize.brentq(equation, 0.0, 4.0)
    return equation.seen[-1]


def with_noise(p):
    rng = np.random.default_rng(0)
    return optimize.brentq(lambda x: x - p * (1 + 1e-9 * rng.normal()), 0, 9)


def blows_up(p):
    return solve_ivp(lambda t, y: p * y * y, (0, 2), [1.0]).y[0, -1]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("f", "match"),
    [
        (lambda p: optimize.brentq(cubic, 0, 50, (p,), maxiter=2, disp=False), "did not converge"),
        (lambda p: optimize.brentq(lambda x: x + np.sign(x - p) * 9, 0, 50), "did not converge"),
        (lambda p: optimize.fsolve(lambda x: x * x + p, 1.0)[0], "did not converge|singular"),
        (lambda p: optimize.root(lambda x: np.exp(x) + p, 1.0).x[0], "did not converge|singular"),
        (lambda p: optimize.minimize(lambda x: (x - p) ** 4, 0.0, options={"maxiter": 1}).fun, "converge"),
        (lambda p: optimize.minimize(lambda x: (x[0] + x[1] - p) ** 2, [0, 0]).x[0], "singular"),
        (lambda p: optimize.minimize(lambda x: (x - p) ** 2, 0, bounds=[(0, 1.9999)]).x[0], "bound"),
        (lambda p: optimize.minimize(lambda x: x * x, 3, bounds=[(p, 9)]).fun, "bound|converge"),
        (
            lambda p: optimize.minimize(abs, 3, constraints={"type": "eq", "fun": lambda x: x - p}).fun,
            "constr",
        ),
        (lambda p: optimize.minimize(lambda x: p * (x - 1) ** 2, 0).hess_inv[0, 0], "this part"),
        (lambda p: quad(lambda x: np.sin(p / x) / x, 0, 1)[0], "did not converge"),
        (lambda p: quad(lambda x: 1.0 if 0 < x < p else 0.0, 0, 3)[0], "jumps"),
        (lambda p: quad(lambda x: x % p, 0, 3, points=[p])[0], "jumps"),
        (lambda p: quad(lambda x: p + x // p, 0, 3, points=[p])[0], "jumps"),
        (lambda p: quad(lambda x: x * stats.expon.pdf(x, p), 0, 30, points=[p])[0], "jumps"),
        (lambda p: quad(lambda x: np.interp(x, [p, 5], [1, 1], left=0.5), 0, 3, points=[p])[0], "jumps"),
        (lambda p: quad(lambda x: np.argmax([x, p]), 0, 3, points=[p])[0], "jumps"),
        (lambda p: quad(lambda x: (x - p) / abs(x - p), 0, 3, points=[p])[0], "jumps"),
        (lambda p: quad(lambda x: np.arctan(1 / (x - p)), 0, 3, points=[p])[0], "jumps"),
        (lambda p: quad(lambda x: 1.0 if max(x - p, 0) else 0.0, 0, 3, points=[p])[0], "jumps"),
        (lambda p: solve_ivp(lambda t, y: [t % p], (0, 3), [0.0]).y[0, -1], "jumps"),
        (lambda p: quad_vec(lambda x: 1.0 * (x < p / 3), 0, 1)[0], "jumps"),
        (lambda p: optimize.minimize_scalar(lambda x: abs(x - p) + x / 2).fun, "kink"),
        (lambda p: quad(lambda x: p, 0, 1, weight="cos", wvar=1)[0], "weight"),
        (lambda p: solve_ivp(lambda t, y: 1.0 * (t < p), (0, 3), [0.0]).y[0, -1], "jumps"),
        (lambda p: odeint(lambda y, t: np.cos(p * t), 0.0, [0, 9], mxstep=3)[-1, 0], "odeint"),
        (lambda p: optimize.fmin(lambda x: (x - p) ** 2, 0, disp=False)[0], "no rule for `fmin`"),
        (lambda p: optimize.golden(lambda x: (x - p) ** 2), "no rule"),
        (
            lambda p: optimize.minimize(lambda x: (x[0] - optimize.brentq(cubic, 0, 5, p)) ** 2, 0).x[0],
            "static",
        ),
        (lambda p: optimize.minimize(lambda x: (x[0] * x[1] - p) ** 2, [1, 3]).x[0], "singular"),
        (lambda p: optimize.brentq(cubic, -1, 2, p - 2, maxiter=500), "singular"),
        (lambda p: stats.geninvgauss.cdf(p, 2.3, 1.5), "low-level"),
        (blows_up, "failed"),
        (left_behind, "left behind"),
        (with_noise, "random"),
    ],
)
def test_refusals(f, match):
    expect_refusal(f, 2.0, match)


def test_a_failed_solve_that_is_not_used():
    def f(p):
        found = optimize.root(lambda x: x * x + p, 1.0)
        return found.x[0] if found.success else p * p

    expect_slope(f, 2.0, 4.0)


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (lambda p: quad(lambda x: math.exp(-p * x), 0, np.inf)[0], -1 / 4),
        (lambda p: quad(lambda x: np.exp(-p * x * x), -np.inf, np.inf)[0], -np.sqrt(np.pi / 32)),
        (lambda p: quad(lambda x, p: x ** (p - 2.5), 0, 1, args=p)[0], -4.0),
        (lambda p: quad(np.sin, p * p, p)[0], np.sin(2) - 4 * np.sin(4)),
        (lambda p: dblquad(lambda y, x: p * x * y, 0, 1, 0, p)[0], 3.0),
        (lambda p: quad_vec(lambda x: 1 + (p - 2) * np.sin(60 * x), 0, 1)[0], (1 - np.cos(60)) / 60),
        (lambda p: quad(np.cos, p, 2.0)[0], -np.cos(2)),
        (lambda p: quad(lambda x: abs(x - p), 0, 3, points=[p])[0], 1.0),
        (lambda p: quad(lambda x: p if x < 1 else 0.0, 0, 3, points=[1])[0], 1.0),
        (lambda p: quad(lambda x: 1 + (p - 2) * np.sin(60 * x), 0, 1)[0], (1 - np.cos(60)) / 60),
        (
            lambda p: quad(lambda x: np.exp(1j * p * x), 0, 1, complex_func=True)[0].imag,
            np.sin(2) / 2 - (1 - np.cos(2)) / 4,
        ),
    ],
)
def test_integrals(f, slope):
    expect_slope(f, 2.0, slope)


@pytest.mark.parametrize(
    "f",
    [
        lambda p: quad(lambda x: abs(x - p), 0, 3, points=[p])[0],
        lambda p: quad(lambda x: np.maximum(x - p, 0), 0, 3, points=[p])[0],
        lambda p: quad(lambda x: np.interp(x - p, [-5, 0, 5], [0, 0, 5]), 0, 3, points=[p])[0],
        lambda p: solve_ivp(lambda t, y: [max(t - p, 0.0)], (0, 3), [0.0]).y[0, -1],
    ],
)
def test_a_moving_kink_is_refused_at_second_order(f):
    with pytest.raises(adgen.DifferentiationError, match="kink"):
        adgen.hessian(f)(2.0)


def test_a_second_derivative_where_the_first_is_zero_throughout():
    def f(p):
        return odeint(lambda y, t: (p - 2) ** 2 * np.cos(19 * t), 0.0, [0, 1])[1, 0]

    assert adgen.hessian(f)(2.0) == pytest.approx(2 * np.sin(19) / 19, rel=1e-4)


def test_the_least_value_at_a_kink_that_stays_put():
    expect_slope(lambda p: optimize.minimize_scalar(lambda x: 9 * p * abs(x) + (x - p) ** 2).fun, 2.0, 4.0)


def oscillator(t, y, k):
    return [y[1], -k * np.sin(y[0]) + t]


def test_states_parameters_and_times():
    def f(y0, k, start, times):
        found = solve_ivp(oscillator, (start, 0.5), y0, "DOP853", times, args=[k], **TIGHT)
        return found.y, found.t

    verify_call(f, np.array([0.5, 0.1]), 2.0, 0.1, np.array([0.2, 0.45]))


def test_backwards_in_time_with_dense_output():
    def f(k, end):
        found = solve_ivp(oscillator, (0.5, end), [1, 0], dense_output=True, args=(k,), **TIGHT)
        return found.y[:, -1], found.sol(0.33), found.sol([0.4, 0.3])

    verify_call(f, 2.0, 0.2)


def test_events():
    def f(g, floor):
        def lands(t, y):
            return y[0] - floor * t

        lands.terminal = True
        events = [lambda t, y: y[1], lands]
        found = solve_ivp(lambda t, y: [y[1], -g], (0, 9), [1.0, 2.0], events=events, **TIGHT)
        return found.t[-1], found.y[:, -1], found.t_events, found.y_events

    verify_call(f, 9.8, 0.3)


class Decay:
    rate = 1.0

    def __call__(self, t, y):
        return -self.rate * y


def held_by_a_class(p):
    Decay.rate = p
    return Decay()


def held_by_a_vectorised_function(p):
    rate = np.vectorize(lambda t: p)
    return lambda t, y: -rate(t) * y


def held_by_a_spline(p):
    rate = interpolate.CubicSpline(TIMES, p * np.ones(6))
    return lambda t, y: -rate(t) * y


def held_by_a_long_list(p):
    rates = [float(p)] * 40
    return lambda t, y: -rates[7] * y


def written_to_a_buffer(p):
    slope = np.zeros(1)

    def decay(t, y):
        slope[0] = -p * y[0]
        return slope.copy()

    return decay


@pytest.mark.parametrize(
    "make",
    [
        lambda p: lambda t, y, p=p: -p * y,
        lambda p: functools.partial(lambda t, y, rate: -rate * y, rate=p),
        lambda p: lambda t, y: -2 * p * y * (t < 0.25),
        lambda p: lambda t, y: -p * y * ONES(t),
        held_by_a_class,
        held_by_a_vectorised_function,
        held_by_a_spline,
        held_by_a_long_list,
        written_to_a_buffer,
    ],
)
def test_wherever_a_right_hand_side_keeps_its_parameter(make):
    def f(p):
        return solve_ivp(make(p), (0, 0.5), [1.0], **TIGHT).y[0, -1]

    for p in (2.0, 1.0):
        expect_slope(f, p, -0.5 * np.exp(-p / 2))


def test_an_interpolant_of_the_state():
    identity = interpolate.interp1d([0, 2], [0, 2])
    expect_slope(
        lambda p: odeint(lambda y, t: -p * identity(y), 1.0, [0, 0.1])[1, 0], 2.0, -0.1 * np.exp(-0.2)
    )


def test_parameters_that_change_after_the_solve():
    def f(p):
        found = solve_ivp(lambda t, y: -p[0] * p[1] * y, (0, 1), [1.0], **TIGHT)
        p[:] = 5.0
        return found.y[0, -1]

    verify_call(f, np.array([0.3, 0.5]))


def test_a_span_of_no_length():
    verify_call(lambda p, y0: odeint(lambda y, t: -p * y, y0, [1.0, 1.0]), 2.0, np.ones(2))


def test_a_stiff_system_with_sparse_steps():
    rates = np.append(np.linspace(1, 2, 44), 1e5)

    def f(p):
        return odeint(lambda y, t: -p * rates * y, np.arange(45) < 44, [0, 1], rtol=1e-6)[1, 0]

    expect_slope(f, 1.0, -np.exp(-1), rel=1e-5)


def stiff(t, y, p):
    return [-1e5 * (y[0] - y[1]), -p * y[1]]


def test_a_stiff_system_whose_jacobian_gains_entries():
    def f(p):
        def slopes(t, y):
            return -p * np.array([1, 2, 3, 4, 1e4]) * y + max(t - 0.5, 0) ** 3 * np.roll(y, 1)

        return solve_ivp(slopes, (0, 1), np.ones(5), "Radau", rtol=1e-7, atol=1e-9).y[1, -1]

    expect_slope(f, 1.0, (f(1.001) - f(0.999)) / 0.002, rel=1e-5)


@pytest.mark.parametrize("method", ["Radau", "BDF", "LSODA"])
def test_stiff_methods(method):
    def f(p):
        return solve_ivp(stiff, (0, 1), [0.0, 1.0], method, [0.5, 1], args=(p,), rtol=1e-6, atol=1e-8).y[0, 0]

    expect_slope(f, 2.0, -0.5 * np.exp(-1), rel=2e-5)


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (lambda p: odeint(stiff, [1, 1], [0, 1], (p,), tfirst=True, full_output=True)[0][1, 1], -np.exp(-2)),
        (lambda p: odeint(lambda y, t: [1, 0], [p, 0], [0, 1])[1, 0], 1.0),
        (lambda p: odeint(lambda y, t: -y, 1.0, np.linspace(0, p, 4))[-1, 0], -np.exp(-2)),
        (
            lambda p: solve_ivp(lambda t, y: -p * y, (0, 1), [1], vectorized=True, **TIGHT).y[0, -1],
            -np.exp(-2),
        ),
        (lambda p: solve_ivp(lambda t, y: 1j * p * y, (0, 1), [1 + 0j], **TIGHT).y[0, -1].real, -np.sin(2)),
        # The state is at rest, so the solver's own steps are far too long for the derivative.
        (lambda p: odeint(lambda y, t: [y[1], -9 * y[0]], [p - 2, 0], [0, 1])[1, 0], np.cos(3)),
        (lambda p: odeint(lambda y, t: (p - 2) * np.cos(9 * t), 0.0, [0, 1])[1, 0], np.sin(9) / 9),
    ],
)
def test_known_solutions(f, slope):
    expect_slope(f, 2.0, slope)
