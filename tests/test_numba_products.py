"""The matrix products that kernels do in vector registers."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

numba = pytest.importorskip("numba")
threadpoolctl = pytest.importorskip("threadpoolctl")
blas = pytest.importorskip("adgen.backends.numba.blas")

RNG = np.random.default_rng(0)
# On each side of a tile, a vector, a panel and a block of rows
SIDES = [(2, 8, 8), (5, 7, 9), (6, 16, 17), (17, 33, 129), (23, 65, 40), (385, 25, 3), (19, 49, 520)]


@numba.njit
def multiply(out, a, is_a_transposed, b, is_b_transposed, inner, adds):
    blas.matmul_into(out, a, is_a_transposed, b, is_b_transposed, inner, adds)


def among_nans(x):
    """Its rows are apart in memory, and what lies between them would spoil a result."""
    around = np.full((len(x) + 2, x.shape[1] + 3), np.nan, x.dtype)
    around[1:-1, 1:-2] = x
    return around[1:-1, 1:-2]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_products_are_exact_and_touch_nothing_else(dtype):
    with threadpoolctl.threadpool_limits(1):
        for (m, n, k), *flags, adds in itertools.product(SIDES, *[(False, True)] * 3):
            a, b, start = (
                RNG.integers(-9, 9, size=shape).astype(dtype) for shape in [(m, k), (k, n), (m, n)]
            )
            left, right = (among_nans(x.T if flag else x) for x, flag in zip((a, b), flags, strict=True))
            out = among_nans(start if adds else start * np.nan)
            multiply(out, left, flags[0], right, flags[1], k, adds)
            assert np.array_equal(out, a @ b + adds * start)
            assert np.isnan(out.base).sum() == out.base.size - out.size


def test_infinities_and_nans_reach_only_their_own_rows_and_columns():
    a, b, out = (among_nans(RNG.normal(size=shape)) for shape in [(20, 9), (9, 11), (20, 11)])
    a[19, 2], b[3, 10], b[2, 0] = np.inf, np.nan, 0.0
    multiply(out, a, False, b, False, 9, False)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(out, np.sum(a[:, :, None] * b, axis=1), atol=1e-13)


def test_narrower_vectors_are_right_too():
    if "+avx512f" not in numba.core.codegen.get_host_cpu_features():
        pytest.skip("the other tests have used this processor's own vectors")
    settings = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "exact"]
    run = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert "2 passed" in run.stdout, run.stdout
