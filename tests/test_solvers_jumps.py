"""An integral moves with the jumps of its integrand: those that move are refused, and the rest are right."""

import bisect
import cmath
import dataclasses
import heapq
import math

import numpy as np
import pytest
from scipy import interpolate, optimize, special, stats
from scipy.integrate import dblquad, odeint, quad, solve_ivp

import adgen

P, END = 1.3, 3.0  # every integrand is a function of `x` and `p`, taken from 0 to `END` at `p = P`
KNOTS, LEVELS = np.array([-9.0, 0.0, 9.0]), np.array([1.0, 2.0, 4.0])
NEAREST = interpolate.interp1d([-9.0, -1.0, 1.0, 9.0], [0, 0, 1, 1], "nearest")
ON_GRID = interpolate.RegularGridInterpolator((NEAREST.x,), NEAREST.y, "nearest")


@dataclasses.dataclass(order=True)
class Offer:
    price: float
    worth: float


def by_quad(f):
    return lambda p: quad(f, 0, END, (p,), limit=200)[0]


def by_solve_ivp(f):
    return lambda p: solve_ivp(lambda t, y: [f(t, p)], (0, END), [0.0], rtol=1e-6, atol=1e-9).y[0, -1]


def by_the_state(f):
    """Only the state's first entry depends on `p`."""
    return lambda p: odeint(lambda y, t: [p / P, f(y[0], P)], [0.0, 0.0], [0, END], mxstep=9999)[1, 1]


def stored_as_integer(x, p):
    cell = np.zeros(1, int)
    cell[0] = x / p
    return x + 1e-4 * cell[0]


def caught(x, p):
    try:
        return 0 * math.sqrt(p - x)
    except ValueError:
        return 1e-3


def matched(x, p):
    match np.maximum(x - p, 0):
        case 0:
            return 1.0
    return 0.0


def first_from_a_heap(x, p):
    heap = [(x, 1.0), (p, 2.0)]
    heapq.heapify(heap)
    return heap[0][1]


def counted(x, p):
    count = 0
    while (count + 1) * p < x:
        count += 1
    return 1.0 * count


def nearest_root(x, p):
    return optimize.newton(lambda z: z * z - 1, x - p, lambda z: 2 * z, maxiter=99)


def outside(x):
    return float(np.floor(x))


@adgen.rule(outside)
def outside_rule(x):
    return outside(x), lambda g: 0.0


def looked_up(x, p):
    place = 2 * x / p
    i = int(place)
    table = np.arange(9.0) ** 2
    return table[i] + (place - i) * (table[i + 1] - table[i])


def lookup_integral(p):
    place = 2 * END / p
    i = int(place)
    return p / 2 * np.trapezoid([*np.arange(i + 1.0) ** 2, looked_up(END, p)], [*range(i + 1), place])


MOVING = {
    "branch": lambda x, p: 1.0 if x < p else 0.0,
    "small branch": lambda x, p: p * x + (1e-5 if x < p else 0.0),
    "where": lambda x, p: np.where(x < p, 1.0, x),
    "where on a number": lambda x, p: np.where(np.maximum(x - p, 0), 1.0, 1.001),
    "truth as a number": lambda x, p: p * x + (x > p),
    "sign": lambda x, p: np.sign(x - p),
    "heaviside": lambda x, p: np.heaviside(x - p, 0.5),
    "copysign": lambda x, p: math.copysign(1, x - p),
    "passive on one side": lambda x, p: p * x + 1e-4 * (max(x - p, 0) > 0),
    "floor": lambda x, p: math.floor(x / p),
    "remainder": lambda x, p: math.remainder(x, 4 * p),
    "modulo": lambda x, p: x % p,
    "round": lambda x, p: round(x / p / 2),
    "fine staircase": lambda x, p: np.round(x * p, 9),
    "int": lambda x, p: LEVELS[int(x / p)],
    "astype": lambda x, p: x + 1e-4 * np.array([x / p]).astype(int)[0],
    "integer store": stored_as_integer,
    "searchsorted": lambda x, p: LEVELS[np.searchsorted(KNOTS + p, x)],
    "digitize": lambda x, p: LEVELS[np.digitize(x - p, KNOTS)],
    "bisect": lambda x, p: LEVELS[bisect.bisect([p, 9.0], x)],
    "histogram": lambda x, p: np.histogram([x - p], KNOTS)[0][0] * 1e-4 + x,
    "argsort": lambda x, p: LEVELS[np.argsort([x, p])[0]],
    "min with a key": lambda x, p: min([1.0, 2.0], key=lambda c: abs(c - 1.5 + x - p)),
    "max of tuples": lambda x, p: x + max((x, 1e-4), (p, 0.0))[1],
    "sorted tuples": lambda x, p: sorted([(x, 1.0), (p, 2.0)])[0][1],
    "min of objects": lambda x, p: x + min(Offer(x, 1e-4), Offer(p, 0.0)).worth,
    "keyword": lambda x, p: LEVELS[np.searchsorted(KNOTS, v=x - p)],
    "length of a range": lambda x, p: x + 1e-4 * len(np.arange(0, x, p)),
    "text": lambda x, p: 1.0 * str(x - p).startswith("-"),
    "compiled lookup": lambda x, p: ON_GRID([x - p])[0],
    "heap": first_from_a_heap,
    "count of passes": counted,
    "exception": caught,
    "match": matched,
    "nan": lambda x, p: x + np.nan_to_num(0 * np.log(p - x), nan=1e-4),
    "small beside the value": lambda x, p: 1e8 + (x < p),
    "small": lambda x, p: p * x + 1e-5 * (x < p),
    "small and fast": lambda x, p: p * x + 1e-9 * (x < 1 + 1e7 * (p - P)),
    "near a limit": lambda x, p: p * x + (x < p - P + 1e-7),
    "pulse": lambda x, p: p + (p < x < p + 1e-6),
    "pulse by a square": lambda x, p: p + ((x - p) ** 2 < 1e-12),
    "pulse by abs": lambda x, p: p + (abs(x - p) < 1e-7) * x,
    "pulse by isclose": lambda x, p: p + np.isclose(x, p),
    "pulse by floor": lambda x, p: p + np.floor(1e-9 - (x - p) ** 2 / 9),
    "pulse by argmax": lambda x, p: p + np.argmax([(x - p) ** 2, 1e-10]),
    "train of pulses": lambda x, p: p + (np.sin(40 * p * x) > 1 - 1e-9),
    "over abs": lambda x, p: p * x + 1e-4 * (x - p) / abs(x - p),
    "over a root": lambda x, p: p * x + 1e-4 * (x - p) / np.sqrt((x - p) ** 2),
    "tamed pole": lambda x, p: np.tanh(1 / (x - p)),
    "pole under exp": lambda x, p: 1 / (1 + np.exp(1 / (x - p))),
    "sawtooth": lambda x, p: x + 1e-4 * np.arctan(np.tan(p * x)),
    "arctan2": lambda x, p: np.arctan2(x - p, -1),
    "cut of log": lambda x, p: x + 1e-4 * np.log(-1 + 1j * (x - p)).imag,
    "cut of sqrt": lambda x, p: cmath.sqrt(complex(-1, x - p)).imag,
    "cut of loggamma": lambda x, p: special.loggamma(complex(-1.5, x - p)).imag,
    "sign of a determinant": lambda x, p: np.linalg.slogdet(np.array([[x, p], [1, 1]]))[0],
    "eigenvector": lambda x, p: np.linalg.eigh(np.diag([x, p]))[1][0, 0] ** 2,
    "step in a table": lambda x, p: x + np.interp(x - p, [-9, 0, 0, 9], [0, 0, 1e-4, 1e-4]),
    "nearest knot": lambda x, p: x + 1e-4 * NEAREST(x - p),
    "edge of a density": lambda x, p: x + 1e-12 * stats.uniform.pdf(x, p, 1e-8),
    "choice of root": nearest_root,
    "own rule": lambda x, p: outside(x / p),
}
STEEP = {
    "ramp": lambda x, p: np.clip((x - p) / 1e-10, 0, 1),
    "tanh": lambda x, p: np.tanh((x - p) / 1e-7) / 2,
    "expit": lambda x, p: special.expit((x - p) / 1e-4),
    "soft sign": lambda x, p: (x - p) / np.sqrt((x - p) ** 2 + 1e-18) / 2,
}
RIGHT = {
    "abs": (lambda x, p: abs(x - p), 2 * P - END),
    "maximum": (lambda x, p: np.maximum(x, p), P),
    "max": (lambda x, p: max(x, p), P),
    "clip": (lambda x, p: np.clip(x, 0.5, p), END - P),
    "interp": (lambda x, p: np.interp(x - p, KNOTS, [0, 0, 9]), P - END),
    "continuous branch": (lambda x, p: x if x < p else p, END - P),
    "beside a large value": (lambda x, p: 1e6 * x + (x if x < p else p), END - P),
    "smooth branch": (lambda x, p: np.where(x < p, x * x / 2, p * x - p * p / 2), (END - P) ** 2 / 2),
    "sign times": (lambda x, p: np.sign(x - p) * (x - p), 2 * P - END),
    "triangle wave": (lambda x, p: abs((x - p) % 2 - 1), 0.3 - 0.7),
    "lookup": (looked_up, (lookup_integral(P + 1e-6) - lookup_integral(P - 1e-6)) / 2e-6),
    "rounded coefficient": (lambda x, p: x / 3 if x < p else 0.333333333 * p, (END - P) / 3),
    "removable pole": (lambda x, p: np.tanh(x - p) / (x - p), np.tanh(P) / P - np.tanh(END - P) / (END - P)),
    "never taken": (lambda x, p: p * x if x < 9 * p else 0.0, END**2 / 2),
    "near miss": (lambda x, p: p + ((x - p) ** 2 < -1e-9), END),
    "check": (lambda x, p: p if np.isfinite(x * p) else 0.0, END),
}
FIXED = {
    "branch": (lambda x, p: p if x < 1 else 0.0, 1.0),
    "floor": (lambda x, p: p * np.floor(x), 3.0),
    "scaled on both sides": (lambda x, p: p * (p * x < p), 1.0),
    "decision that follows one": (lambda x, p: p * (np.sign(x - 1) * p > 0.5), 2.0),
    "over abs": (lambda x, p: p * (x - 1.1) / abs(x - 1.1), 0.8),
    "edge of a density": (lambda x, p: stats.expon.pdf(x, 1, p), -2 / P**2 * np.exp(-2 / P)),
    "end of a table": (lambda x, p: np.interp(x, [1, 9], [p, p], left=0), 2.0),
    "through a solve": (lambda x, p: np.linalg.solve([[p]], [1.0 * (x < 1)])[0], -1 / P**2),
    "steep": (lambda x, p: p * special.expit((x - 1) / 1e-7), 2.0),
    "beside a kink": (lambda x, p: abs(x - p) + p * (x < 1), 2 * P - END + 1),
    "lookup": (lambda x, p: p * LEVELS[bisect.bisect([1, 2], x)], 7.0),
    "interpolant": (lambda x, p: p * NEAREST(x - 1), 2.0),
    "loop": (lambda x, p: p * counted(x, 1.0), 3.0),
    "key": (lambda x, p: p * min([0, 1], key=lambda c: abs(x - 0.5 - c)), 2.0),
    "exception": (lambda x, p: 1e3 * p * caught(x, 1.0), 2.0),
    "left out": (lambda x, p: p * (x < adgen.constant(p)), P),
}


def cases(table):
    return pytest.mark.parametrize("case", table.values(), ids=table)


@pytest.mark.filterwarnings("ignore")
@cases(MOVING)
def test_a_jump_that_moves_in_an_ode(case):
    with pytest.raises(adgen.DifferentiationError, match="jumps"):
        adgen.grad(by_solve_ivp(case))(P)


@pytest.mark.sampled(12)
@pytest.mark.filterwarnings("ignore")
@cases(MOVING)
def test_a_jump_that_moves_in_an_integral(case):
    with pytest.raises(adgen.DifferentiationError, match="jumps"):
        adgen.grad(by_quad(case))(P)


@pytest.mark.parametrize("name", ["branch", "small", "pulse by a square", "modulo", "over a root"])
def test_a_jump_that_moves_with_the_state(name):
    with pytest.raises(adgen.DifferentiationError, match="jumps"):
        adgen.tangent(by_the_state(MOVING[name]))(P, p_d=1.0)


@pytest.mark.parametrize("integral", [by_quad, by_solve_ivp])
@cases(STEEP)
def test_a_steep_step_is_right_or_refused(integral, case):
    try:
        slope = adgen.grad(integral(case))(P)
    except adgen.DifferentiationError as error:
        assert "jumps" in error.cause or "did not converge" in error.cause
    else:
        assert slope == pytest.approx(-1, rel=1e-4)


@pytest.mark.sampled(30)
@pytest.mark.parametrize("integral", [by_quad, by_solve_ivp])
@cases(RIGHT | {f"fixed {name}": case for name, case in FIXED.items()})
def test_kinks_and_fixed_jumps(integral, case):
    f, slope = case
    assert adgen.grad(integral(f))(P) == pytest.approx(slope, rel=1e-5)


def test_a_jump_along_the_outer_of_two_integrals():
    with pytest.raises(adgen.DifferentiationError, match="jumps"):
        adgen.grad(lambda p: dblquad(lambda y, x: p * x + 1e-3 * y * (x < p), 0, END, 0, 1)[0])(P)


def test_a_fixed_jump_along_the_outer_of_two_integrals():
    def f(p):
        return quad(lambda x: quad(lambda y: p * y * (x < 1.5), 0, 2)[0], 0, END, points=[1.5])[0]

    assert adgen.grad(f)(P) == pytest.approx(3)


@pytest.mark.parametrize("is_before", [lambda x, p: x < p, lambda x, p: x <= p])
def test_a_range_that_is_split_at_the_jump(is_before):
    def f(p):
        def height(x):
            return 5.0 if is_before(x, p) else x

        return quad(height, 0, p)[0] + quad(height, p, END)[0]

    assert adgen.grad(f)(P) == pytest.approx(5 - P)


def test_the_tangent_of_a_numpy_scalar_is_one_too():
    derivative = adgen.tangent(lambda p: np.ravel(np.add(p, 1.0) + np.heaviside(p, 0.5)), form="general")
    assert derivative(P, p_d=1.0)[1] == [1.0]


def test_a_jump_beside_a_parameter_of_far_greater_effect():
    def f(p):
        return quad(lambda x: 1e-9 * x / p[0] + (x < p[1]), 0, END)[0]

    with pytest.raises(adgen.DifferentiationError, match="jumps"):
        adgen.grad(f)(np.array([1e-9, P]))


@pytest.mark.parametrize("integral", [by_quad, by_solve_ivp])
def test_a_jump_that_moves_only_at_second_order(integral):
    f = integral(lambda x, p: p * (x < 1 + (p - P) ** 2))
    assert adgen.grad(f)(P) == pytest.approx(1)
    with pytest.raises(adgen.DifferentiationError, match="jumps"):
        adgen.hessian(f)(P)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("larger", [np.fmax, np.maximum, lambda x, p: np.nanmax(np.array([x, p]))])
def test_a_small_kink_that_moves_at_second_order(larger):
    with pytest.raises(adgen.DifferentiationError, match="kink"):
        adgen.hessian(by_solve_ivp(lambda x, p: p * p * x + 1e-4 * larger(x, p)))(P)


@pytest.mark.parametrize("integral", [by_quad, by_solve_ivp])
def test_fixed_jumps_and_kinks_at_second_order(integral):
    f = integral(lambda x, p: p**2 * (x < 1) + abs(p**2 * (x - 2)))
    assert adgen.hessian(f)(P) == pytest.approx(7, rel=1e-4)


@pytest.mark.parametrize("is_before", [lambda x, p: x < p, lambda x, p: x <= p])
def test_a_jump_at_a_critical_time(is_before):
    def f(p):
        return odeint(lambda y, t: p + is_before(t, p), 0.0, [0, END], tcrit=[p])[1, 0]

    with pytest.raises(adgen.DifferentiationError, match="jumps"):
        adgen.grad(f)(P)


def test_rounding_errors_beside_a_removable_pole():
    def rate(x, p):
        u = math.sin(9 * x + p) / 5
        return abs(p) * u / (1 - math.exp(-u))

    f = by_quad(rate)
    for p in (1.0, 1.3, 1.7):
        assert adgen.grad(by_solve_ivp(rate))(p) == pytest.approx(
            (f(p + 1e-4) - f(p - 1e-4)) / 2e-4, rel=1e-4
        )


def test_a_jump_in_an_infinite_range():
    with pytest.raises(adgen.DifferentiationError, match="jumps"):
        adgen.grad(lambda p: quad(lambda x: np.exp(-x * x) * (p + (x < p)), -np.inf, np.inf)[0])(P)


def test_a_threshold_that_the_state_only_just_passes():
    def f(p):
        def slopes(t, y):
            return [y[1], -y[0], 1.0 * (y[0] > 1.3 - 1e-6)]

        return solve_ivp(slopes, (0, END), [0, p, 0], "DOP853", rtol=1e-10, atol=1e-12).y[2, -1]

    with pytest.raises(adgen.DifferentiationError, match="jumps"):
        adgen.grad(f)(P)
