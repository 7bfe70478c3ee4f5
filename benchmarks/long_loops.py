"""Measures checkpointed and fixed-point loops: their memory beyond the plain run, and their time.

    python benchmarks/long_loops.py [STEPS]

Each run has a process of its own, whose peak resident memory is read after compiling and again at the end.
"""

import concurrent.futures
import inspect
import itertools
import multiprocessing
import re
import resource
import sys
import time

import numpy as np
import workloads
from common import print_table

import adgen
from adgen import cache

SHORT = 100  # steps, which are all stored


def heat(kappa, u0, target, steps):
    u = u0.copy()
    # adgen: checkpoint snapshots=200
    for _ in range(steps):
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4.0 * u[1:-1, 1:-1]
        u[1:-1, 1:-1] += kappa * laplacian
    return np.sum((u - target) ** 2)


def waves(kappa, u0, target, steps):
    u, v = u0.copy(), np.zeros_like(kappa)
    # adgen: checkpoint snapshots=100
    for _ in range(steps):
        v += kappa * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4.0 * u[1:-1, 1:-1])
        u[1:-1, 1:-1] += v
    return np.sum((u - target) ** 2)


def growth(kappa, u0, target, steps):
    u = u0[1:-1, 1:-1] ** 2
    # adgen: checkpoint snapshots=200
    for _ in range(steps):
        u = u + kappa * u * (1.0 - u) / (steps * (1.0 + u))
    return np.sum((u - target[1:-1, 1:-1]) ** 2)


def steady_heat(kappa, u0, target, steps):
    u = u0.copy()
    # adgen: fixed-point
    for _ in range(steps):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] = kappa * around + target[1:-1, 1:-1]
    return np.sum(u**2)


def steady_rates(kappa, u0, target, steps):
    rates = u0[1:-1, 1:-1]
    # adgen: fixed-point
    for _ in range(steps):
        rates = np.tanh(kappa * np.roll(rates, 1, axis=0) + target[1:-1, 1:-1])
    return np.sum(rates**2)


def steady_shares(kappa, u0, target, steps):
    shares = u0[1:-1, 1:-1] ** 2
    # adgen: fixed-point
    for _ in range(steps):
        weights = np.exp(target[1:-1, 1:-1] - kappa * shares)
        shares = weights / np.sum(weights, axis=1, keepdims=True)
    return np.sum(shares**2)


def without_directives(f):
    text = re.sub(r"# adgen: .*", "", inspect.getsource(f))
    return getattr(cache.load(text, f.__name__, {"np": np}), f.__name__)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def run(f, backend, side, steps, stores_all=False):
    """The memory that the gradient needs beyond the plain run, and its seconds for each step."""
    f, repeats = (without_directives(f), 5) if stores_all else (f, 1)
    rng, gradient = np.random.default_rng(0), adgen.value_and_grad(f, backend=backend)
    gradient(*workloads.heat_inputs(rng, 8, SHORT))
    args = workloads.heat_inputs(rng, side, steps)
    f(*args[:-1], 2)
    before, times = peak_megabytes(), []
    for _ in range(repeats):
        start = time.perf_counter()
        gradient(*args)
        times.append((time.perf_counter() - start) / steps)
    return peak_megabytes() - before, min(times)


def apart(*options):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(run, *options).result()


def checkpointed_row(f, side, backend, steps):
    _, short = apart(f, backend, side, SHORT, True)
    memory, long = apart(f, backend, side, steps)
    return f"`{f.__name__}` {side}, `{backend}`", f"{memory:.0f}", long / short


def fixed_point_row(f, side, backend, steps):
    memories = (apart(f, backend, side, count)[0] for count in (SHORT, steps // 10))
    return f"`{f.__name__}` {side}, `{backend}`", *(f"{memory:.0f}" for memory in memories)


def main(steps=20_000):
    for title, headings, row, programs in [
        ("Checkpoints", ["Memory (MB)", "Time a step"], checkpointed_row, (heat, waves, growth)),
        (
            "Fixed points",
            ["Short (MB)", "Long (MB)"],
            fixed_point_row,
            (steady_heat, steady_rates, steady_shares),
        ),
    ]:
        settings = itertools.product(programs, (64, 256), ("numba", "numpy"))
        print_table(title, ["Program", *headings], (row(*setting, steps) for setting in settings))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
