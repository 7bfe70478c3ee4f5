"""Directives take effect in code that only the general form can follow."""

import dataclasses
import io
import itertools
import logging
import random

import numpy as np
import pytest
from harness import peak_memory, verify_call
from numpy.testing import assert_allclose
from scipy import optimize

import adgen

P = np.array([0.7, 1.3, 2.1])


class Rod:
    def __init__(self, u):
        self.fields, self.weights, self.log = {"u": u}, np.linspace(1, 2, len(u) - 2), []

    def advance(self, rate):
        u = self.fields["u"]
        new = np.zeros(len(u))
        try:
            new[1:-1] = u[1:-1] + rate * self.weights * np.tanh(u[2:] - 2 * u[1:-1] + u[:-2])
        finally:
            self.fields["u"] = new


def simulated(x, steps):
    rod, total = Rod(x), 0.0
    # adgen: checkpoint snapshots=5
    for k in itertools.islice(itertools.count(), steps):
        rod.advance(0.1 * x[1] + 1e-5 * k)
        total += np.mean(rod.fields["u"])
    return total


def states(x):
    # adgen: checkpoint snapshots=5
    while True:
        x = x + 0.01 * np.sin(x)
        yield x


def half_consumed(x, steps):
    stream = states(x)
    return sum(np.mean(next(stream) ** 2) for _ in range(steps))


def nested(x, steps):
    box = {"x": x}
    # adgen: checkpoint snapshots=3
    for _ in range(2):
        # adgen: checkpoint snapshots=4
        for _ in iter(range(steps // 2)):
            box["x"] = box["x"] + 0.01 * np.sin(box["x"])
    return np.sum(box["x"])


def by_pullback(f):
    return lambda x, steps: adgen.vjp(f, x, steps)[1](1.0)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("f", [simulated, half_consumed, nested])
@pytest.mark.parametrize("way", [adgen.grad, by_pullback])
def test_a_checkpoint_keeps_no_array_for_each_pass(f, way):
    x = np.linspace(0, 1, 5000)
    way(f)(x, 4)
    assert peak_memory(lambda: way(f)(x, 100)) < 45 * x.nbytes


@pytest.mark.parametrize("f", [simulated, half_consumed, nested])
def test_a_checkpoint_changes_no_derivative(f):
    assert verify_call(f, np.array([0.3, -0.8, 1.1, 0.5]), 6) == "general"


def test_passes_that_take_the_same_steps_share_their_record():
    def f(x, steps):
        # adgen: checkpoint
        for _ in range(steps):
            for _ in range(30):
                x = x + 0.001 * np.sin(x)
        return x

    gradient = adgen.grad(f, form="general")
    gradient(0.5, 1)
    assert peak_memory(lambda: gradient(0.5, 40)) < 40 * 90 * 150  # a stored step takes some 500 bytes


def test_what_a_pass_reads_from_outside_is_kept_as_it_was():
    def f(x):
        buffer, totals = np.zeros(3), np.zeros(2)
        # adgen: checkpoint snapshots=2
        for k in range(5):
            buffer[k % 3] = k - 0.5
            np.add.at(totals, [0, 1, 0], x * buffer)
            x = np.sin(x + totals[1]) * optimize.brentq(lambda t, c=x[0]: t**3 + t - c, -9, 9)
        return x + totals[0]

    verify_call(f, P, form="general")


@dataclasses.dataclass
class Iterate:
    x: np.ndarray
    residual: float = 1.0


class Solver:
    def __init__(self, p, start):
        self.p, self.state, self.history = p, Iterate(start), []

    def solve(self, output):
        total = 0.0
        # adgen: fixed-point
        for k in itertools.count():
            x = self.state.x
            new = x + 0.3 * (self.p - x * x)
            residual = np.linalg.norm(new - x)
            total += residual + np.sum(x)  # it never settles, and nothing reads it
            self.history.append(residual)
            self.state = Iterate(new, residual)
            print(k, random.random(), np.random.rand(), file=output)
            output.write(".")
            logging.getLogger("solver").warning("pass")
            if residual < 1e-14:
                break
        return self.state.x


@pytest.mark.parametrize("start", [np.ones(3), np.sqrt(P)], ids=["cold", "warm"])
def test_a_fixed_point_in_an_object_has_its_effects_once(start, caplog):
    def run(transform):
        solvers, output = [], io.StringIO()

        def f(p):
            solvers.append(Solver(p, start))
            return np.sum(solvers[0].solve(output))

        random.seed(0), np.random.seed(0), caplog.clear()
        result = transform(f)(P)
        draws = random.random(), np.random.rand()
        return result, output.getvalue(), solvers[0].history, draws, len(caplog.records)

    value, *effects = run(lambda f: f)
    (traced_value, gradient), *traced_effects = run(adgen.value_and_grad)
    assert traced_value == value and traced_effects == effects
    assert_allclose(gradient, 0.5 / np.sqrt(P), rtol=1e-10)


def swapping(p):
    old, new = np.zeros(5), np.zeros(5)
    old[0] = new[0] = p[0] ** 2
    # adgen: fixed-point
    for _ in range(150):
        new[1:-1] = 0.5 * (old[2:] + old[:-2]) + np.sin(p)
        old, new = new, old
    return old


def flagged(p):
    state, done = {"x": np.sqrt(adgen.constant(p))}, False
    # adgen: fixed-point
    while not done:
        if np.max(np.abs(p - state["x"] ** 2)) < 1e-12:
            done = True
        else:
            state["x"] = 0.5 * (state["x"] + p / state["x"])
    return state["x"]


def seldom_tested(p):
    x, k = [1.0, 1.0], 0
    # adgen: fixed-point
    while True:
        x, k = [np.cos(x[1]) * p[0], 0.2 * x[0] * p[1]], k + 1
        if k % 7 == 0:  # noqa: SIM102
            if abs(x[0] - np.cos(x[1]) * p[0]) < 1e-15:
                return x[0] * x[1]


def implicit_steps(p):
    u = p
    # adgen: checkpoint snapshots=2
    for _ in range(4):
        new = u.copy()
        # adgen: fixed-point
        for _ in range(25):
            new[:] = u - 0.1 * np.sin(new) * p
        u = new
    return u


def one_within_another(p):
    y = np.zeros(3)
    # adgen: fixed-point
    for _ in range(20):
        x = np.ones(3)
        # adgen: fixed-point
        while np.max(np.abs(x * x - p - y)) > 1e-14:
            x = 0.5 * (x + (p + y) / x)
        y = 0.1 * x
    return y


def with_diagnostics(p):
    x, first, errors = np.zeros(3), None, np.zeros(100)
    # adgen: fixed-point
    for k in range(100):
        new = 0.3 * np.cos(x) + p
        errors[k], x = np.linalg.norm(new - x), new
        first = errors[k] if first is None else first
        if errors[k] / first < 1e-14:
            return x


@pytest.mark.parametrize(
    "f", [with_diagnostics, swapping, flagged, seldom_tested, implicit_steps, one_within_another]
)
def test_shapes_of_fixed_point_loops(f):
    verify_call(f, P, form="general")


def test_a_start_that_is_an_integer_solution():
    def root(a):
        x = 1
        # adgen: fixed-point
        while abs(x * x - a) > 1e-14:
            x = 0.5 * (x + a / x)
        return x

    assert adgen.grad(root, form="general")(1.0) == pytest.approx(0.5)


def from_the_history(p):
    x, history = np.ones(3), []
    # adgen: fixed-point
    for _ in range(30):
        x = 0.5 * (x + p / x)
        history.append(x)
    return np.sum(history[1])


def from_an_iterator(p):
    x, weights = np.ones(3), itertools.repeat(0.5)
    # adgen: fixed-point
    for _ in range(30):
        x = next(weights) * (x + p / x)
    return np.sum(x)


def out_of_a_with(p):
    x = np.ones(3)
    # adgen: fixed-point
    while True:
        with np.errstate(all="raise"):
            x = 0.5 * (x + p / x)
            if np.allclose(x * x, p):
                return np.sum(x)


def secant(p):
    x, previous = 1.0, 2.0
    # adgen: fixed-point
    while x != previous:
        x, previous = x - (x - float(p[0])) * (x - previous) / (x - previous), x
    return x


def iterates(p):
    x = np.ones(3)
    # adgen: fixed-point
    for _ in range(30):
        yield (x := 0.5 * (x + p / x))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (from_the_history, "not part of the state"),
        (from_an_iterator, "from an iterator"),
        (out_of_a_with, "ends in a way of its own"),
        (secant, "raised ZeroDivisionError"),
        (lambda p: np.sum(list(iterates(p))[-1]), "cannot yield"),
    ],
)
def test_what_one_pass_cannot_stand_for_is_refused(f, message):
    with pytest.raises(adgen.DifferentiationError, match=rf"(?s)general_code.py:\d+.*{message}"):
        adgen.grad(f, form="general")(P)
