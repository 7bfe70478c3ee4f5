"""Library calls that kernels do themselves: each is right, and neither calls NumPy nor hands over to it."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit

import adgen


def weighted(*arrays):
    """A sum that tells each position from the others."""
    total = 0.0
    for x in arrays:
        total = total + np.sum(np.sin(x).ravel() * np.arange(1, x.size + 1))
    return total


def convolved(images, weights):
    patches = sliding_window_view(images, weights.shape[2:], axis=(2, 3))
    last = sliding_window_view(images.transpose(0, 2, 3, 1).copy(), weights.shape[2:], axis=(1, 2))
    return weighted(
        np.tensordot(patches, weights, ([1, 4, 5], [1, 2, 3])),
        np.tensordot(last, weights.transpose(1, 2, 3, 0), 3),
    )


def attended(q, k):
    scores = np.einsum("bqhd,bkhd->bhqk", q, k, optimize=True)
    scores *= 0.1
    return weighted(np.einsum("bhqk,bkhd->dbqh", scores, k), np.einsum("bqhd,bkhe->qdek", q, k))


def stacked(x, w):
    y = x @ w
    y[0] = 0.0
    return weighted(y, np.tensordot(x, w, 1))


def masked(x, y):
    rows, cells = x[:, 0] > 0, y > 0
    z = x * y
    z[rows, 1] -= x[rows, 2]
    z[cells] = x[cells] ** 2
    z[:, y[0] > 0] *= 2.0
    return weighted(z, x[rows], y[cells], x[np.flatnonzero(rows)], y[y > 99])


def masked_in_a_loop(x, y):
    for _ in range(3):
        low = x < 0.3
        x = x * 0.9
        x[low] += np.cos(x[low]) * y[low]
    return weighted(x)


def padded(x, y):
    return weighted(
        np.pad(x, ((1, 2), (3, 0)), "edge"),
        np.pad(y, 2, "wrap"),
        np.pad(y, (1, 2), "reflect"),
        np.pad(y, 3, "symmetric"),
    )


def generated(x, y):
    rows, columns = np.arange(0, len(x), 2), np.arange(1, x.shape[1], 3)
    ramp = np.linspace(x[0, 0], y[0], len(y)) + np.linspace(0, 2, len(y), endpoint=False)
    windows = sliding_window_view(y, 5)
    return weighted(
        x[np.ix_(rows, columns)], np.tile(y, (2, 3)), np.tile(x, 2), np.logaddexp(ramp, y), windows
    )


def searched(x, y):
    tied = np.round(x)
    holed = np.where(y > 0.5, np.nan, y)
    columns = np.argmax(tied, axis=1) + np.argmin(holed, axis=-1)
    rows = np.argmin(tied, axis=0) + np.argmax(holed[0]) + np.count_nonzero(tied, axis=0)
    return weighted(expit(30 * x) * rows, y * columns[:, None] * np.full_like(y, x[0, 0]))


def looked_up(x, y):
    knots = np.cumsum(y * y)
    total = 0.0
    for i in range(len(x)):
        total = total + np.interp(4.0 * x[i, 0], knots, y, 2.0)
    cells = np.searchsorted(knots, x * x) + np.searchsorted(np.arange(5), x[0, 0], side="right")
    return total + weighted(np.interp(4.0 * x, knots, y, right=y[1]), x * cells)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (looked_up, [(9, 5), (6,)]),
        (convolved, [(2, 3, 7, 6), (5, 3, 3, 2)]),
        (convolved, [(2, 3, 7, 6), (5, 3, 3, 5)]),
        (attended, [(2, 5, 3, 6), (2, 7, 3, 6)]),
        (stacked, [(3, 5, 6), (6, 7)]),
        (masked, [(9, 5), (9, 5)]),
        (masked_in_a_loop, [(11,), (11,)]),
        (searched, [(9, 5), (9, 5)]),
        (padded, [(3, 2), (3,)]),
        (generated, [(5, 8), (7,)]),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_kernels_agree_with_numpy(function, shapes, sources):
    rng = np.random.default_rng(0)
    args = [rng.normal(size=shape) for shape in shapes]
    value, gradients = adgen.value_and_grad(function, (0, 1), backend="numba")(*args)
    assert value == pytest.approx(function(*args), rel=1e-12)
    for found, expected in zip(gradients, adgen.grad(function, (0, 1))(*args), strict=True):
        assert np.allclose(found, expected, rtol=1e-10, atol=1e-9)
    assert "is right" in str(adgen.check(function, *args, wrt=(0, 1)))
    assert "@kernel" in sources[0] and 'in_python(__name__, "' not in sources[0]


def picked(x, mask):
    return np.sum(np.exp(x)[mask] * 2.0)


def test_a_mask_of_the_wrong_length_raises_as_in_numpy():
    with pytest.raises(IndexError, match="boolean index did not match"):
        adgen.grad(picked, backend="numba")(np.ones(4), np.ones(3, bool))


def searches(scale, table, keys, values):
    positions = np.searchsorted(table, keys), np.searchsorted(table, keys, "right")
    return scale * np.concatenate([*positions, np.interp(keys, table, values)])


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
def test_searches_match_numpys_at_ties_ends_and_special_values(dtype):
    tangent, rng = adgen.tangent(searches, backend="numba"), np.random.default_rng(0)
    for count in (2, 3, 8, 33):
        table, values = np.sort(rng.integers(-5, 6, count)).astype(dtype), rng.normal(size=count)
        inside = np.concatenate(
            [np.arange(-7.0, 7.0, 0.25), rng.integers(-7, 7, 30), [np.inf, -np.inf, 1e-50]]
        )
        for keys in (inside, np.append(inside, np.nan), inside[:0]):
            found = tangent(1.0, table, keys, values, scale_d=1.0)[1]
            np.testing.assert_allclose(found, searches(1.0, table, keys, values), rtol=1e-15)


def test_an_unsorted_table_is_searched_by_numpy():
    table, keys, values = np.random.default_rng(0).normal(size=(3, 20))
    found = adgen.tangent(searches, backend="numba")(1.0, table, keys, values, scale_d=1.0)[1]
    assert np.array_equal(found, searches(1.0, table, keys, values))


def moving(x, y):
    """Its table is carried by the loop, and falls out of order."""
    total = 0.0
    for _ in range(4):
        total = total + np.sum(np.interp(x, y, y * y))
        y = y - 0.25 * y * y
    return total


def test_a_table_that_changes_is_checked_each_time():
    x, y = np.linspace(-3.0, 2.0, 30), np.array([-2.0, -1.0, 0.5, 1.0, 2.5, 3.5])
    assert adgen.value_and_grad(moving, backend="numba")(x, y)[0] == pytest.approx(moving(x, y), rel=1e-14)


def ranked(scale, table, keys):
    return scale * np.searchsorted(table, keys) * np.searchsorted(table, keys, side="right")


def test_nan_sorts_last_in_a_kernel(sources):
    table, keys = np.array([0.0, 1.0, np.inf, np.nan, np.nan]), np.array([np.nan, np.inf, 1.0, np.nan])
    found = adgen.tangent(ranked, backend="numba")(1.0, table, keys, scale_d=1.0)[1]
    assert np.array_equal(found, ranked(1.0, table, keys))


def windowed(x):
    window = np.hanning(6)
    window *= 2.0
    return np.sin(x) * window, window, np.blackman(6)


def test_a_constant_array_is_made_once_and_never_shared(sources):
    tangent, x = adgen.tangent(windowed, backend="numba"), np.ones(6)
    for _ in range(2):
        for found, expected in zip(tangent(x, x_d=x)[0], windowed(x), strict=True):
            assert found == pytest.approx(expected)
            found[:] = 7.0
    assert "@functools.cache" in sources[0]
