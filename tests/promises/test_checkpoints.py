"""`# adgen: checkpoint` changes the memory and the work of an adjoint, and nothing else."""

import logging
import math
import random
import sys
import warnings

import numpy as np
import pytest
from harness import peak_memory, verify_call, verify_transform
from numpy.testing import assert_allclose

import adgen
from adgen.autodiff.checkpoints import next_snapshot

X = np.array([0.3, -0.8, 1.1, 0.5])


def advances(steps, snapshots):
    """How many steps the schedule runs, besides the one just before each reverse step."""
    marks, total = [0], 0
    for step in reversed(range(steps)):
        total += step - marks[-1]
        while (due := next_snapshot(marks[-1], step + 1, snapshots - len(marks))) < step:
            marks.append(due)
        assert len(marks) <= snapshots
        if marks[-1] == step:
            marks.pop()
    return total


@pytest.mark.parametrize("snapshots", [1, 2, 3, 5, 10])
def test_the_schedule_takes_the_fewest_steps_possible(snapshots):
    for steps in (*range(1, 40), 100, 1000):
        repeats = next(r for r in range(steps + 1) if math.comb(snapshots + r, r) >= steps)
        assert advances(steps, snapshots) == repeats * steps - math.comb(snapshots + repeats, snapshots + 1)


def march(x, steps):
    u = x.copy()
    # adgen: checkpoint snapshots=4
    for k in range(steps):
        u[1:] += 0.01 * np.sin(u[:-1] + k) * x[1:]
    return np.sum(u**2)


def until_large(x, limit):
    t = 0.0
    # adgen: checkpoint snapshots=3
    while t < limit:
        x = x + 0.01 * np.sin(x)
        t += 0.1 + 0.01 * x[0] ** 2
    return np.sum(x) * t


def block(x):
    for _ in range(20):
        x = np.sin(x)
    return x


def in_blocks(x, count):
    for _ in range(count):
        # adgen: checkpoint
        x = block(x)
    return np.sum(x)


@pytest.mark.parametrize(
    ("f", "size", "arrays"), [(march, 200, 20), (until_large, 20, 20), (in_blocks, 10, 40)]
)
def test_memory_is_bounded(f, size, arrays, form):
    """Each takes 200 steps, or nearly."""
    gradient, x = adgen.grad(f, form=form), np.linspace(0, 1, 5000)
    gradient(x, 1)
    assert peak_memory(gradient, x, size) < arrays * x.nbytes * (
        2 if form else 1
    )  # its steps copy what they save


def through_general_code(x, size):
    return sum(march(part, size) for part in iter([x * x]))


def test_memory_is_bounded_when_the_general_form_calls_the_loop():
    gradient, x = adgen.grad(through_general_code, form="general"), np.linspace(0, 1, 2000)
    assert_allclose(gradient(x, 5), 2 * x * adgen.grad(march)(x * x, 5), rtol=1e-12)
    assert peak_memory(gradient, x, 200) < 40 * x.nbytes


def settle(z, steps):
    # adgen: checkpoint
    for _ in range(steps):
        z = z * np.conj(z[::-1]) + 0.1j
    return z


def test_a_result_that_is_its_argument_stays_so():
    def f(x, steps):
        z = x + 1j * x[::-1]
        settled = settle(z, steps)
        settled *= x
        return z + settled

    for steps in (0, 2):
        verify_call(f, X, steps, form="general")


@pytest.mark.parametrize("f", [march, until_large, in_blocks])
@pytest.mark.parametrize("count", [0, 1, 7])
def test_any_trip_count(f, count, form):
    assert verify_call(f, X, count, form=form) == (form or "static")


def noisy(x, rng):
    # adgen: checkpoint snapshots=2
    for k in range(6):
        print("step", k)
        x = np.sin(x) * rng.normal(size=4)
    return np.sum(x) * rng.normal()


def globally_noisy(x, seed):
    np.random.seed(seed)
    # adgen: checkpoint snapshots=2
    for _ in range(6):
        x = np.sin(x) * np.random.normal(size=4)
    print(np.random.normal())
    return np.sum(x)


def reseeded(x, seed):
    # adgen: checkpoint snapshots=2
    for k in range(5):
        np.random.seed(seed + k)
        x = np.sin(x) * np.random.normal(size=4)
    return np.sum(x)


def shuffled(x, rng):
    order = np.arange(4)
    # adgen: checkpoint snapshots=2
    for _ in range(5):
        rng.shuffle(order)
        x = np.sin(x[order]) + x
    return np.sum(x**2)


def pythons_draws(x, seed):
    random.seed(seed)
    # adgen: checkpoint
    for _ in range(5):
        x = np.sin(x) * random.random()
    return np.sum(x)


def written_out(x, label):
    # adgen: checkpoint
    for _ in range(5):
        sys.stdout.write(label)
        warnings.warn(label, RuntimeWarning, stacklevel=1)
        logging.getLogger(label).debug("step")
        x = np.sin(x)
    return np.sum(x)


def logged(x, log):
    # adgen: checkpoint snapshots=2
    for k in range(5):
        x = np.sin(x) * len(log)
        log.append(k)
    return np.sum(x)


def counted(x, visits):
    # adgen: checkpoint snapshots=2
    for k in range(5):
        visits[k % 2] += 1
        x = np.sin(x) * visits[0]
    return np.sum(x)


class Clock:
    def __init__(self):
        self.time = 0.0

    def tick(self, x):
        self.time += 0.5
        return np.sin(x * self.time)


def ticking(x, clock):
    # adgen: checkpoint snapshots=2
    for _ in range(5):
        # adgen: checkpoint
        x = clock.tick(x)
    return np.sum(x)


def growing(x, steps):
    # adgen: checkpoint snapshots=2
    for _ in range(steps):
        x = np.concatenate([np.sin(x), x[:1] ** 2])
    return np.sum(x**2)


def collected(x, steps):
    history = []
    # adgen: checkpoint snapshots=2
    for _ in range(steps):
        x = np.sin(x)
        history.append(x)
    return np.sum(np.array(history) ** 2)


def swapped(x, steps):
    old, new = x.copy(), np.zeros(4)
    # adgen: checkpoint snapshots=2
    for _ in range(steps):
        new[1:] = np.sin(old[:-1]) * old[1:]
        old, new = new, old
    return np.sum(old + new)


def nested(x, steps):
    # adgen: checkpoint snapshots=2
    for i in range(steps, 0, -1):
        # adgen: checkpoint
        for j in range(i):
            if j == 3:
                break
            x = np.sin(x) * x[j]
        if i == 2:
            return np.sum(x)
    return 0.0


PROGRAMS = [
    (noisy, np.random.default_rng(1)),
    (noisy, np.random.RandomState(1)),
    (globally_noisy, 1),
    (reseeded, 1),
    (shuffled, np.random.default_rng(1)),
    (pythons_draws, 1),
    (written_out, "a"),
    (logged, [0]),
    (counted, np.zeros(2, int)),
    (ticking, Clock()),
    (growing, 5),
    (collected, 5),
    (swapped, 5),
    (nested, 5),
]


@pytest.mark.parametrize(("f", "other"), PROGRAMS)
def test_effects_happen_once(f, other, setting):
    verify_call(f, X, other, wrt="x", **setting)


@pytest.mark.sampled(4)
@pytest.mark.parametrize(("f", "other"), PROGRAMS)
def test_under_a_hessian(f, other):
    args = dict(zip(f.__code__.co_varnames, (X, other), strict=False))
    verify_transform(f, args, "x", transform="hessian")


def test_the_global_generator_ends_where_the_function_leaves_it():
    for f in (globally_noisy, reseeded):
        f(X, 1)
        want = np.random.normal()
        adgen.grad(f)(X, 1)
        assert np.random.normal() == want


@pytest.mark.parametrize("x", [X.astype(np.float32), X + 0.5j])
def test_other_dtypes(x, form):
    assert verify_call(march, x, 6, form=form) == (form or "static")


@pytest.mark.sampled(0)
def test_an_untyped_module():
    for f, other in [(march, 6), (until_large, 1), (in_blocks, 2), (growing, 4)]:
        verify_call(f, X, other, way="cli")


def test_on_numba():
    assert_allclose(adgen.grad(march, backend="numba")(X, 9), adgen.grad(march, form="general")(X, 9))
