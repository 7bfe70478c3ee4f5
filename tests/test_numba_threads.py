"""Nests that run in parts, on several threads."""

import ctypes
import multiprocessing
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import verify

import adgen
from adgen import cache

numba = pytest.importorskip("numba")
pytestmark = pytest.mark.skipif(os.name != "posix", reason="kernels have threads only on POSIX systems")
RNG = np.random.default_rng(0)


@pytest.fixture
def sources(monkeypatch, free_rows):
    """The modules that a test generates. They split even the least work five ways."""
    found, load = [], cache.load

    def load_eager(text, *args, **options):
        found.append(text)
        limits = "LEAST_WORK, WORK_TO_ADD_AN_ELEMENT, LEAST_SHARED_PRODUCT = 1, 0, 0"
        module = load(f"{text}\n{limits}\n", *args, **options)
        module.count_threads = lambda: 5
        return module

    monkeypatch.setattr(cache, "load", load_eager)
    return found


def classified(weights, offsets, x, labels):
    """Its parts have rows of their own, and add to scalars, to a row and through an index."""
    scores = x * weights
    shares = np.exp(scores) / np.sum(np.exp(scores), axis=1, keepdims=True)
    return np.sum(np.sin(np.sum(shares * x, axis=1) + offsets[labels]))


def draw(count, length):
    weights, offsets, x = RNG.normal(size=length), RNG.normal(size=3), RNG.normal(size=(count, length))
    return {"weights": weights, "offsets": offsets, "x": x, "labels": RNG.integers(-3, 3, size=count)}


def spiralled(rate, z, steps):
    for _ in range(steps):
        z = np.exp(rate * z) * np.sin(z.real)
    return np.sum(np.abs(z) ** 2)


def filtered(x):
    return np.sum(np.abs(np.fft.fft2(np.fft.irfft(np.fft.rfft(x) ** 2))) ** 1.5)


def smoothed(x):
    """The reverse sweep's passes add to each other's rows."""
    return np.sum(np.exp(np.sin(x[2:] * x[:-2]) * x[1:-1]))


def test_parts_are_right_however_few_passes_each_gets(sources):
    points = [draw(*sizes) for sizes in [(2, 3), (7, 20), (333, 3), (5300, 2), (6, 9000)]]
    assert verify(classified, points, ("weights", "offsets"), backend="numba") == "static"
    assert sources and all("= in_parts(" in source for source in sources)


@pytest.mark.parametrize(
    ("function", "point"),
    [
        (spiralled, {"rate": 0.2 + 0.1j, "z": RNG.normal(size=(41, 2)) @ [1, 1j], "steps": 3}),
        (filtered, {"x": RNG.normal(size=(2, 8, 16))}),
        (smoothed, {"x": RNG.normal(size=(12, 6))}),
    ],
)
def test_complex_sums_transforms_and_overlapping_sums(function, point, sources):
    assert verify(function, [point], next(iter(point)), backend="numba") == "static"
    assert sources and all("= in_parts(" in source for source in sources)


def normalised_in_a_loop(x, steps):
    for _ in range(steps):
        grown = np.exp(np.sin(x))
        x = grown / np.sum(grown, axis=1, keepdims=True)
    return np.sum(x * x)


def test_parts_inside_another_loop_have_their_own_rows(sources):
    function, x = normalised_in_a_loop, RNG.normal(size=(3000, 40))
    gradient, expected = adgen.grad(function, backend="numba"), adgen.grad(function)(x, 3)
    for _ in range(10):
        assert np.allclose(gradient(x, 3), expected, rtol=1e-9, atol=1e-14)
    # On one core the parts would take turns, and sharing a row would do no harm.
    assert re.search(r"= scratch\(", sources[-1].partition(f"def {function.__name__}_b_part")[2])


def test_an_error_in_any_part_is_numpys(sources):
    gradient = adgen.grad(classified, backend="numba")
    for position in (0, 50, 99):
        point = draw(100, 3)
        point["labels"][position] = 3
        with pytest.raises(IndexError, match="index 3 is out of bounds"):
            gradient(**point)


def test_results_are_the_same_to_the_bit_from_any_caller(sources):
    gradient, point = adgen.grad(classified, backend="numba"), draw(20_000, 6)
    first = gradient(**point)
    assert first == pytest.approx(adgen.grad(classified)(**point), rel=1e-10)
    with ThreadPoolExecutor(4) as callers:
        assert all(
            np.array_equal(first, again) for again in callers.map(lambda _: gradient(**point), range(60))
        )


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_does_not_wait_for_the_workers_that_it_lost(sources):
    gradient, point = adgen.grad(classified, backend="numba"), draw(2_000, 6)
    first = gradient(**point)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(not np.array_equal(first, gradient(**point)))
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="it counts threads through /proc")
def test_idle_workers_end(sources):
    gradient, point = adgen.grad(classified, backend="numba"), draw(2_000, 6)
    gradient(**draw(0, 6))
    before = set(os.listdir("/proc/self/task"))
    gradient(**point)
    for _ in range(600):
        if not (started := set(os.listdir("/proc/self/task")) - before):
            break
        time.sleep(0.1)
    assert not started


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="it confines a thread to some cores")
@pytest.mark.parametrize("count", [1, 2])
def test_a_caller_confined_to_few_cores_stays_so_and_gets_the_same_result(count, sources):
    gradient, point = adgen.grad(classified, backend="numba"), draw(2_000, 6)
    first, cores = gradient(**point), set(sorted(os.sched_getaffinity(0))[:count])

    def confined():
        os.sched_setaffinity(0, cores)
        time.sleep(0.1)  # so that the workers are new, and start with these cores
        return [gradient(**point) for _ in range(20)], os.sched_getaffinity(0)

    with ThreadPoolExecutor(1) as caller:
        results, afterwards = caller.submit(confined).result()
    assert afterwards == cores
    assert all(np.array_equal(first, again) for again in results)


@pytest.mark.parametrize(("limit", "count"), [("", 8), ("2", 2), ("99", 8), ("4,2", 8), ("0", 1)])
def test_the_limits_of_numba_and_openmp_both_hold(limit, count, monkeypatch):
    from adgen.backends.numba.running import count_threads

    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 8)
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert count_threads() == count


def one_example(weights, x):
    return np.sum(np.tanh(weights @ x) ** 2)


def test_the_examples_of_a_batch_run_in_parts(sources):
    compiled, plain = (adgen.vmap(adgen.grad(one_example), (None, 0), backend=b) for b in ("numba", "numpy"))
    for count, width in [(2, 20), (23, 9), (70, 2)]:
        args = RNG.normal(size=(11, width)), RNG.normal(size=(count, width))
        np.testing.assert_allclose(compiled(*args), plain(*args), rtol=1e-10, atol=1e-14)
    assert any("share(args_1_n0 - 1," in source for source in sources)


def dosed(rates, doses):
    amount = 0.0
    for dose in doses:
        amount += dose - rates[0] * amount / (rates[1] + amount)
        if amount > 1.0:
            amount = np.sqrt(amount)
    return amount**2


def test_each_part_of_a_batch_has_its_own_tape(sources):
    compiled, plain = (adgen.vmap(adgen.grad(dosed), (None, 0), backend=b) for b in ("numba", "numpy"))
    for shape in [(2, 3), (400, 150), (7, 0)]:
        args = np.array([0.4, 2.0]), RNG.random(shape)
        np.testing.assert_allclose(compiled(*args), plain(*args), rtol=1e-10, atol=1e-14)
    assert re.search(r"tape\w* = scratch\(", sources[0].partition("def dosed_grad_vmap_part")[2])


def rippled(u, steps):
    """Its reverse adds to rows up to three apart, and to a scalar."""
    u, speed = u.copy(), u[0, 0]
    for _ in range(steps):
        u[1:-2] += speed * np.sin(u[3:] - 2.0 * u[1:-2] + u[:-3])
    return np.sum(u * u)


def test_the_parts_of_a_stencil_add_to_one_array_in_turns(sources):
    compiled, plain = (adgen.grad(rippled, backend=backend) for backend in ("numba", "numpy"))
    for shape in [(4, 3), (9, 2), (17, 5), (34, 2000), (11_000, 2)]:
        u = 0.1 * RNG.normal(size=shape)
        first = compiled(u, 3)
        np.testing.assert_allclose(first, plain(u, 3), rtol=1e-9, atol=1e-12)
        assert all(np.array_equal(first, compiled(u, 3)) for _ in range(10))
    assert re.search(r'in_parts\(workspace, "\w+", [^,]+, [1-3], ', sources[0])


@pytest.fixture
def blas():
    """OpenBLAS at five threads, and how to read that number."""
    threadpoolctl = pytest.importorskip("threadpoolctl")
    pytest.importorskip("scipy.linalg")
    libraries = threadpoolctl.ThreadpoolController().select(internal_api="openblas")
    with libraries.limit(limits=5):
        yield lambda: {each["num_threads"] for each in libraries.info()}


def layered(a, b, c):
    """Its products have each factor transposed or not, and one is added to its result."""
    hidden = np.tanh(a @ b)
    for _ in range(2):
        hidden = np.sin(hidden @ c)
    return np.sum(hidden.T @ a)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-11), (np.float32, 1e-4)])
def test_the_blocks_of_a_product_cover_it(dtype, tolerance, sources, blas):
    compiled, plain = (adgen.grad(layered, wrt=(0, 1, 2), backend=backend) for backend in ("numba", "numpy"))
    for m, k, n in [(2, 3, 2), (61, 7, 23), (5, 40, 90), (130, 2, 3), (0, 4, 6), (6, 0, 4)]:
        args = [(0.2 * RNG.normal(size=shape)).astype(dtype) for shape in [(m, k), (k, n), (n, n)]]
        for got, expected in zip(compiled(*args), plain(*args), strict=True):
            assert np.linalg.norm(got - expected) <= tolerance * np.linalg.norm(expected)
    assert "matmul_in_parts(workspace, " in sources[0]
    assert blas() <= {5}


def test_a_blas_that_cannot_be_held_does_whole_products(sources, monkeypatch):
    def product(a, b):
        return np.sum(np.sin(a @ b))

    monkeypatch.setattr(
        ctypes, "CDLL", lambda path, real=ctypes.CDLL: object() if "blas" in path else real(path)
    )
    a, b = RNG.normal(size=(70, 30)), RNG.normal(size=(30, 50))
    np.testing.assert_allclose(adgen.grad(product, backend="numba")(a, b), np.cos(a @ b) @ b.T, atol=1e-11)
    assert "matmul_in_parts(workspace, " in sources[0]


def attended(queries, keys, labels):
    weights = np.exp(queries @ keys.transpose(0, 2, 1))
    return np.sum(np.sin(np.tensordot(weights[:, ::2], keys[0], axes=([2], [0]))[:, labels]))


def test_a_stack_of_products_runs_in_parts(sources, blas):
    sizes, labels = [(2, 5, 6), (23, 9, 7)], np.array([0, 2, -1])
    points = [{"queries": RNG.random(size), "keys": RNG.random(size), "labels": labels} for size in sizes]
    assert verify(attended, points, ("queries", "keys"), backend="numba") == "static"
    assert all("matmul_into(" in source.partition("_part(workspace, part, ")[2] for source in sources)
    with pytest.raises(IndexError):
        adgen.grad(attended, backend="numba")(**points[1] | {"labels": np.array([0, 9])})
    assert blas() <= {5}


def handed_on(x):
    """Its passes depend on each other through an array that nothing else reads, and through their rows."""
    y, z, last = np.zeros_like(x), np.ones_like(x), np.empty(x.shape[1])
    for i in range(len(x)):
        y[i] = np.exp(np.where(i > 0, last, 0.0) * x[i])
        last[:] = np.sin(x[i])
    for i in range(1, len(x)):
        z[i] = np.exp(-z[i - 1] * np.sin(x[i]) ** 2)
    return y + z


def test_passes_that_depend_on_each_other_stay_in_order(sources):
    x = RNG.normal(size=(40, 6))
    value, _ = adgen.tangent(handed_on, backend="numba")(x, x_d=x)
    np.testing.assert_allclose(value, handed_on(x), rtol=1e-12)


def by_rows(x):
    y = np.zeros_like(x)
    for i in range(x.shape[0]):
        mean = 0.0
        for j in range(x.shape[1]):
            mean = 0.5 * mean + np.sin(x[i, j])
            y[i, j] = mean
    return y


def holding_a_number(x):
    y, held = np.zeros_like(x), 0.0
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            if x[i, j] > 0.3:
                held = np.sin(x[i, j])
            y[i, j] = held * x[i, j]
    return y


def holding_a_matrix(x):
    held, y = np.empty((x.shape[1], x.shape[1])), np.zeros((*x.shape, x.shape[1]))
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            if i == 0 or x[i, j] > 0.0:
                held[j] = np.sin(x[i])
        y[i] = held @ held
    return y


def through_a_view(x):
    flat, y = np.zeros(x.size), np.zeros_like(x)
    for i in range(len(x)):
        rows = flat.reshape(x.shape)
        y[i] = np.exp(rows[0]) * x[i]
        rows[0] = np.sin(x[i])
    return y


@pytest.mark.parametrize("function", [by_rows, holding_a_number, holding_a_matrix, through_a_view])
def test_a_users_outer_loop_is_shared_only_if_its_passes_are_independent(function, sources):
    x = RNG.normal(size=(200, 7))
    value, slope = adgen.tangent(function, backend="numba")(x, x_d=x)
    assert ("share(x_n0," in sources[0]) == (function is by_rows)
    np.testing.assert_allclose(value, function(x), rtol=1e-10, atol=1e-14)
    np.testing.assert_allclose(slope, adgen.tangent(function)(x, x_d=x)[1], rtol=1e-10, atol=1e-14)
