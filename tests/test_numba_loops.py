"""What kernels do themselves, and when they hand the work to NumPy."""

import re
import sys

import numpy as np
import pytest
from harness import verify, verify_call

import adgen
from adgen import cache
from adgen.backends.numba import regions

RNG = np.random.default_rng(0)
MATRIX, CUBE = RNG.normal(size=(4, 5)), RNG.normal(size=(3, 5, 4))


def rearranged(x):
    bands = np.diagonal(x, 2) @ (np.diag(x, -1) * np.cumprod(np.arange(1, len(x))))
    rolled = bands * np.roll(x, 2, axis=1) * np.roll(x, -7, axis=0) + np.flip(x, 0) * np.flip(x)
    triangles = np.triu(rolled, k=1) + np.sin(np.tril(x, -1))
    stacked = np.vstack([x[0], np.hstack([x[1, :2], x[2, 2:]])]) @ np.column_stack([x[3], x.T])
    return np.sum(np.sin(triangles)) + np.sum(np.sin(stacked)) + np.sum(np.diagonal(x) ** 2)


def accumulated(x):
    down, across = np.cumsum(x, axis=0), np.cumsum(x[0] * x[1])
    products = np.prod(x * np.round(x), axis=1)  # of rows with no zero, with one, and with more
    return np.linalg.norm(down) + np.linalg.norm(down * across, axis=1) @ products + np.trace(x) ** 2


def contracted(x, cube):
    by_rows = np.einsum("ij,bjk->bik", x, cube)
    return np.sum(np.sin(by_rows @ x @ cube)) + np.einsum("ij,ij->", x, np.cos(x))


def binned(x):
    cells = np.floor(3.0 * x**2).astype(int) % 4
    kept = np.zeros(4)
    kept[cells] = x  # a repeated cell keeps its last value
    counts = np.bincount(cells, x, 6)[:4] * kept + np.sum(np.bincount(cells, x) ** 2)
    return np.sum(np.sin(np.pad(counts, (1, 2))[1:] + np.take_along_axis(x, cells[:6], 0)))


def solved(x):
    square = x[:, 1:]
    vector = np.linalg.solve(square, x[:, 0])
    return np.sum(np.sin(np.linalg.solve(square, x))) + vector @ np.linalg.inv(square)[0]


def factorised(x, weights):
    return np.sum(np.linalg.cholesky(x) * weights)


@pytest.mark.usefixtures("rows_either_way")
@pytest.mark.parametrize(
    ("function", "args"),
    [
        (rearranged, (MATRIX,)),
        (accumulated, (MATRIX + np.array([[3.0], [1.0], [0.0], [0.0]]),)),
        (contracted, (MATRIX, CUBE)),
        (binned, (MATRIX.ravel(),)),
        (solved, (MATRIX,)),
    ],
)
def test_they_are_right_and_need_no_numpy(function, args, sources):
    assert verify_call(function, *args, backend="numba") == "static"
    assert sources and not any("in_python" in source for source in sources)


def test_a_factor_is_right_whether_or_not_its_seed_is_diagonal(sources):
    x = MATRIX @ MATRIX.T + np.triu(MATRIX[:, 1:], 1)  # the upper triangle is never read
    points = [{"x": x, "weights": weights} for weights in (MATRIX[:, 1:].copy(), np.diag(MATRIX[:, 0]))]
    assert verify(factorised, points, "x", backend="numba") == "static"
    assert sources and not any("in_python" in source for source in sources)


def loaded(entries, load, pattern):
    return np.sum(np.sin(np.linalg.solve(entries * pattern, load)))


def band(n, below, above):
    return np.tri(n, k=above) - np.tri(n, k=-below - 1)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_banded_system_has_the_solution_of_a_dense_one(dtype, sources):
    compiled = adgen.value_and_grad(loaded, (0, 1), backend="numba")
    cyclic = band(60, 1, 1) + np.eye(60, k=-59)
    for pattern in [
        band(40, 0, 0),
        band(60, 1, 1),
        band(90, 9, 2),
        band(70, 0, 5),
        band(420, 35, 35),
        cyclic,
    ]:
        n = len(pattern)
        entries = RNG.uniform(0.5, 1.0, (n, n)) / np.sum(pattern, axis=0) + np.eye(n)
        entries *= 10.0 ** RNG.integers(2, size=(n, 1))  # so that rows change places
        args = [x.astype(dtype) for x in (entries, RNG.normal(size=n), pattern)]
        for got, expected in zip(compiled(*args)[1], adgen.grad(loaded, (0, 1))(*args), strict=True):
            assert np.linalg.norm(got - expected) <= 200 * np.finfo(dtype).eps * np.linalg.norm(expected)
    assert "dgbtrf" in sources[0]


def test_what_goes_wrong_in_a_band_goes_wrong_as_in_numpy():
    def solution(matrix, load):
        return np.linalg.solve(2.0 * matrix, load) * 3.0

    tangent, matrix, load = adgen.tangent(solution, 1, backend="numba"), band(40, 0, 1), np.ones(40)
    for args in [
        (matrix, np.where(np.eye(40)[3], np.inf, load)),
        (matrix + np.diag([np.nan] + [0] * 39), load),
    ]:
        np.testing.assert_array_equal(tangent(*args, load_d=load)[0], solution(*args))
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        tangent(matrix - np.eye(40), load, load_d=load)


def filtered(x):
    n = x.shape[1]
    back = np.fft.irfft(np.fft.rfft(x) ** 2, n, norm="forward")
    return np.sum(np.abs(np.fft.ifft2(back * x, norm="ortho")) ** 1.5)


def test_transforms_are_right_in_the_kernel_and_out_of_it(sources, free_rows):
    points = [{"x": 0.3 * RNG.normal(size=shape)} for shape in [(4, 16), (2, 2), (3, 7), (2, 6)]]
    assert verify(filtered, points, "x", backend="numba") == "static"
    assert all("transform_rows" in source for source in sources)


def nearest(centres, points, labels):
    offsets = points[:, None, :] - centres
    scores = np.exp(-np.sum(offsets**2, axis=2))
    return np.sum(np.log(np.sum(scores, axis=1)) * scores[np.arange(len(points)), labels])


def test_short_rows_long_rows_and_few_rows_share_one_kernel(sources, free_rows):
    def draw(count, length):
        centres, points = 0.3 * RNG.normal(size=(3, length)), 0.3 * RNG.normal(size=(count, length))
        return {"centres": centres, "points": points, "labels": RNG.integers(-3, 3, size=count)}

    calls = [draw(*sizes) for sizes in [(8, 2), (64, 3), (139, 15), (9, 16), (7, 2)]]
    assert verify(nearest, calls, ("centres", "points"), backend="numba") == "static"
    assert len(sources) == 2 and all("points_lanes" in source for source in sources)


def relaxed(x, steps):
    u, v = x.copy(), np.sin(x)
    for _ in range(steps):
        u += 0.1 * u * v
        v[:, 1:] *= 0.9  # this part of `v` is not adjacent in memory
    return np.sum(u * u)


def test_loops_over_adjacent_memory_run_as_one(sources, free_rows):
    points = [{"x": x, "steps": 3} for x in (CUBE, CUBE[:, :2].copy(), CUBE[:0])]
    assert verify(relaxed, points, "x", backend="numba") == "static"
    assert sources and all(re.search(r"= merged\(\w+, 3\)", source) for source in sources)


def embedded(table, rows):
    return np.sum(np.sin(table[rows]) * table[rows])


def test_a_row_is_checked_once_and_its_error_is_numpys():
    gradient, rows = adgen.grad(embedded, backend="numba"), np.array([3, -4, 1, 3])
    assert gradient.specialisation(MATRIX, rows).source.count(">= unsigned(") == 1
    assert gradient(MATRIX, rows) == pytest.approx(adgen.grad(embedded)(MATRIX, rows), rel=1e-12)
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        gradient(MATRIX, rows + 1)


def powers(x, steps):
    peaks = np.max(x.reshape(3, 4), axis=1)
    return x**-1.5 + 1.0, (x * 1.0) ** 2.5, np.abs(x + 1j * x[::-1]), x * steps, peaks


def test_powers_magnitudes_and_maxima_keep_their_special_values():
    x = np.array([-np.inf, -2.0, -0.0, 0.0, 5e-324, 1e-200, 0.3, 1e100, 1e300, np.inf, np.nan, 7.0])
    tangent = adgen.tangent(powers, backend="numba")
    for steps in (3, 2**63, 2**70):  # the kernel cannot take the last two
        with np.errstate(all="ignore"):
            got, expected = tangent(x, steps, x_d=np.ones_like(x))[0], powers(x, steps)
        np.testing.assert_allclose(np.concatenate(got), np.concatenate(expected), rtol=1e-15)


def determinant_and_factor(x):
    sign, logarithm = np.linalg.slogdet(x * 2.0)
    return sign * logarithm + np.sum(np.linalg.cholesky(x))


def test_a_call_with_two_results_stays_in_the_kernel_and_errors_leave_it():
    compiled, x = adgen.value_and_grad(determinant_and_factor, backend="numba"), MATRIX @ MATRIX.T
    assert compiled.specialisation(x).source.count("@kernel") == 1
    for got, expected in zip(compiled(x), adgen.value_and_grad(determinant_and_factor)(x), strict=True):
        assert got == pytest.approx(expected, rel=1e-10)
    for bad, message in [(-x, "positive definite"), (MATRIX, "square")]:
        with pytest.raises(np.linalg.LinAlgError, match=message):
            compiled(bad)


def test_a_fault_in_a_kernel_is_not_taken_for_giving_up():
    def broken(*args):
        raise ValueError("a fault")

    gradient, rows = adgen.grad(embedded, backend="numba"), np.array([0, 1])
    gradient.specialisation(MATRIX, rows).run.__globals__["embedded_b_kernel"] = broken
    with pytest.raises(ValueError, match="a fault"):
        gradient(MATRIX, rows)


def test_what_is_too_large_for_a_kernel_runs_in_numpy(monkeypatch, tmp_path):
    monkeypatch.setenv("ADGEN_CACHE_DIR", str(tmp_path))  # which knows nothing of the usual limit
    monkeypatch.setattr(regions, "MOST_STATEMENTS", 10)
    assert verify_call(rearranged, MATRIX, backend="numba") == "static"
    assert "@kernel" not in adgen.grad(rearranged, backend="numba").specialisation(MATRIX).source


def doubled_then_large(x):
    x *= 2.0
    total = 0.0
    for _ in range(3):
        total += np.sum(np.sin(np.outer(x, x)))
    return total


def test_stores_happen_once_though_the_workspace_must_grow():
    x = np.linspace(0.1, 1.0, 800)
    plain = x.copy()
    value, _ = adgen.value_and_grad(doubled_then_large, backend="numba")(x)
    assert value == pytest.approx(doubled_then_large(plain), rel=1e-10)
    assert np.array_equal(x, plain)


def second_gap_if_any(x):
    gaps = x[1:2] - x[:1]
    return gaps[0] ** 2 if len(gaps) == 1 else gaps[1] * gaps[0]


def test_a_branch_that_never_runs_may_read_past_a_short_array():
    gradient = adgen.grad(second_gap_if_any, backend="numba")(np.array([1.0, 4.0, 9.0]))
    assert np.array_equal(gradient, [-6.0, 6.0, 0.0])


def transformed(x, z, length):
    spectra = (
        np.fft.rfft(x, axis=0),
        np.fft.fft(z, length, norm="ortho"),
        np.fft.ifftn(z),
        np.fft.fft(x, axis=1),
    )
    return *spectra, np.fft.irfft(z, axis=1), np.fft.irfft(z, length, 0, "forward")


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_transforms_match_numpys_at_every_kind_of_length(dtype, sources, free_rows):
    tangent = adgen.tangent(transformed, ("x", "z"), backend="numba")
    for shape, length in [
        ((2, 2, 2), 1),
        ((8, 5, 3), 16),
        ((256, 4, 11), 4),
        ((3, 129, 2), 7),
        ((2, 4096, 2), 2),
    ]:
        x, z = (
            RNG.normal(size=shape).astype(dtype),
            (RNG.normal(size=(*shape, 2)) @ [1, 1j]).astype(np.result_type(dtype, 1j)),
        )
        values, tangents = tangent(x, z, length, x_d=x, z_d=z)
        for got, expected in zip(values + tangents, transformed(x, z, length) * 2, strict=True):
            assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
            assert np.linalg.norm(got - expected) <= 20 * np.finfo(dtype).eps * np.linalg.norm(expected)


def waves(x, z):
    return np.sin(x) * np.cos(x), np.exp(z) + z, np.sign(z)


@pytest.mark.parametrize(
    ("angle", "exponent"),
    [(0.5, -800 + 3j), (1e22, 1j), (np.inf, 1j), (0.5, 710 + 0j), (0.5, complex(-np.inf, np.nan))],
)
def test_what_vector_formulas_get_wrong_is_left_to_numpy(angle, exponent):
    x, z = np.linspace(-9.0, 9.0, 40), np.linspace(-2.0 - 9j, 2.0 + 9j, 40)
    x[17], z[17] = angle, exponent
    with np.errstate(all="ignore"):
        got, expected = adgen.tangent(waves, ("x", "z"), backend="numba")(x, z, x_d=x, z_d=z)[0], waves(x, z)
    np.testing.assert_allclose(np.concatenate(got), np.concatenate(expected), rtol=1e-14)


def swarm(x, steps):
    x = x.copy()
    for _ in range(steps):
        offsets = x - x[:, None]
        x += 0.1 * np.sum(np.exp(-np.sum(offsets**2, axis=2))[:, :, None] * offsets, axis=1)
    return np.sum(np.sin(x))


def test_pairs_of_rows_are_right_at_any_length_and_are_not_taped(sources, free_rows):
    points = [{"x": 0.3 * RNG.normal(size=shape), "steps": 2} for shape in [(21, 3), (9, 16), (3, 2)]]
    assert verify(swarm, points, "x", backend="numba") == "static"
    assert sources and all("_lanes" in source and "offsets_tape" not in source for source in sources)


def area(a, b):
    return np.sum(np.sin(np.cross(a - b, b * b)))


def test_a_cross_product_is_compiled_and_other_lengths_stay_numpys():
    a, b = RNG.normal(size=(2, 6, 3))
    gradient = adgen.grad(area, backend="numba")
    assert gradient(a, b) == pytest.approx(adgen.grad(area)(a, b), rel=1e-12)
    source = gradient.specialisation(a, b).source
    assert source.count("@kernel") == 1 and "in_python" not in source
    with pytest.raises(ValueError, match="cross product|3-dimensional"):
        gradient(MATRIX, MATRIX)


def test_a_kernel_calls_back_with_no_cache_folder(monkeypatch):
    monkeypatch.setattr(cache, "store", lambda *args: None)
    assert verify_call(determinant_and_factor, MATRIX @ MATRIX.T, backend="numba") == "static"


def lagged(x, steps):
    previous, total = np.empty(len(x)), np.zeros(len(x))
    for step in range(steps):
        total += np.where(step > 0, previous, 0.0)
        previous[:] = np.exp(x * step)
    return total


def test_an_empty_array_keeps_its_elements_from_one_pass_to_the_next():
    x = np.linspace(0.1, 1.0, 9)
    value, slope = adgen.tangent(lagged, backend="numba")(x, 3, x_d=np.ones(9))
    assert value == pytest.approx(1.0 + np.exp(x)) and slope == pytest.approx(np.exp(x))


def layered(weights, x):
    for w in weights:
        x = np.tanh(x @ w)
    return np.sum(x**2)


@pytest.mark.parametrize("widths", [(9, 7, 5, 6), (5, 6, 30, 40), (40, 30, 6, 5)])
def test_a_temporary_takes_the_memory_of_a_finished_one_only_if_it_fits(widths):
    rng = np.random.default_rng(0)
    weights = tuple(rng.normal(size=shape) / 3 for shape in zip(widths, widths[1:], strict=False))
    x = rng.normal(size=(20, widths[0]))
    gradient = adgen.grad(layered, backend="numba")
    assert "= in_place_of(" in gradient.specialisation(weights, x).source
    for found, expected in zip(gradient(weights, x), adgen.grad(layered)(weights, x), strict=True):
        assert np.allclose(found, expected, rtol=1e-12, atol=1e-13)


def reported(x, steps):
    for _ in range(steps):
        x = np.sin(x) * x[0]
    for _ in range(steps):
        x = np.tanh(x * x[1:]) if len(x) == 2 else np.tanh(x)
    if x[0] > 0:
        x = np.exp(x) * np.cos(x) * x
    print("final", x.shape)
    return np.sum(x**2)


def test_a_print_between_the_sweeps_leaves_both_loops_compiled(capsys):
    gradient = adgen.grad(reported, backend="numba")
    # With two elements, a broadcast makes the first kernel give up.
    for x in (np.array([0.9, 0.5, -1.1]), np.array([-0.9, 0.5])):
        for steps in (0, 3):
            found = gradient(x, steps)
            assert capsys.readouterr().out == f"final {x.shape}\n"
            assert np.allclose(found, adgen.grad(reported)(x, steps), rtol=1e-12, atol=0)
            capsys.readouterr()
    entry = gradient.specialisation(x, 3).source.partition("def reported_b(")[2].partition("\n\n\n")[0]
    assert "print(" in entry and "    for " not in entry


def test_each_loop_tells_llvm_of_its_own_independent_accesses():
    from adgen.backends.numba.running import kernel
    from adgen.backends.numba.support import end_of_nest

    @kernel(cache=False)
    def twice(a, b, c):
        for i in range(len(a)):
            b[i] = a[i] * a[i]
        end_of_nest(True)
        for i in range(len(c)):
            c[i] = b[i] + 1.0
        end_of_nest(True)

    twice(*(arrays := np.full((3, 20), 2.0)))
    assert np.all(arrays.T == [2.0, 4.0, 5.0])
    text = twice.inspect_llvm(twice.signatures[0])
    groups = set(re.findall(r"!llvm.access.group (!\d+)", text))
    assert len(groups) > 1 and groups == set(re.findall(r'parallel_accesses", (!\d+)', text))


def ranked(x, weights):
    return np.sum(np.sin(x[np.argsort(x)]) * weights[::2])


def test_a_kernel_keeps_no_reference_to_its_arguments_and_its_results_own_their_memory():
    gradient = adgen.grad(ranked, backend="numba")
    x, weights = RNG.normal(size=9), RNG.normal(size=18)
    first, expected = gradient(x, weights), adgen.grad(ranked)(x, weights)
    counts = sys.getrefcount(x), sys.getrefcount(weights), sys.getrefcount(first)
    for _ in range(50):
        gradient(x, weights)
        gradient(2.0 * x, weights)
    assert counts == (sys.getrefcount(x), sys.getrefcount(weights), sys.getrefcount(first))
    del x, weights
    assert type(first) is np.ndarray and first.flags.writeable
    np.testing.assert_allclose(first, expected, rtol=1e-12)
