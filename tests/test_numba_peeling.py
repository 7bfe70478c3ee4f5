"""Loops that turn a number into an array run in a kernel, and are right for any number of passes."""

import numpy as np
import pytest
from harness import verify

import adgen


def harmonics(x, n):
    total = 0
    for i in range(n):
        total += np.sin(x * i + 1)
    return np.sum(total * total) + x[0]


def backwards(x, n):
    state, terms = 0.5, []
    for i in range(2 * n, 0, -2):
        state = np.tanh(state * x + 1 / i)
        terms.append(state[0])
    return np.sum(state) * x[0] + sum(terms)


def until_small(x, n):
    total, size = 0.0, 2.0**n
    while size > 1.5:
        total = total * 0.5 + np.cos(x / size)
        size /= 2
    return np.sum(total) * x[0]


def forces(x, n):
    for _ in range(len(x)):
        force = 0.0
        for k in range(n):
            force -= np.sin((k + 1) * x)
        x = x + 0.1 * force
    return np.sum(x**2)


def triangular(x, n):
    for i in range(n):
        force = 0.0
        for k in range(i):
            force -= np.sin((k + 1) * x)
        x = x + 0.1 * force
    return np.sum(x**2)


def leaves_early(x, n):
    total = 0.0
    for i in range(n):
        total = total + np.sin(x + i)
        if i == n - 3:
            break
    return np.sum(total) * x[0]


def writes_its_argument(x, n):
    x *= 1.5
    return harmonics(x, n)


WHOLLY_COMPILED = [harmonics, backwards, until_small, forces]


@pytest.mark.parametrize("function", [*WHOLLY_COMPILED, triangular, leaves_early, writes_its_argument])
def test_any_number_of_passes(function):
    points = [{"x": np.array([0.3, -0.7, 1.1]), "n": n} for n in (3, 1, 0)]
    verify(function, points, ["x"], backend="numba")


@pytest.mark.parametrize("function", WHOLLY_COMPILED)
def test_no_loop_is_left_to_python(function):
    source = adgen.grad(function, backend="numba").specialisation(np.ones(3), 3).source
    entry = source.partition(f"def {function.__name__}_b(")[2].partition("\n\n\n")[0]
    assert "_run(" in entry and "    for " not in entry and "    while " not in entry
