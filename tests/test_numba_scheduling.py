"""Passes that change the order of a kernel's work: unrolled rows, strips and waves."""

import numpy as np
import pytest

import adgen
from adgen import api
from adgen.analysis.probing import probe
from adgen.backends.numba import regions
from adgen.ir.nodes import Var
from adgen.ir.types import Size, array

RNG = np.random.default_rng(0)


def agree(compiled, function, *args):
    value, gradient = compiled(*args)
    assert value == pytest.approx(function(*args), rel=1e-12)
    np.testing.assert_allclose(gradient, adgen.grad(function)(*args), rtol=1e-10, atol=1e-12)


def attraction(x):
    offsets = x[:, None, :] - x[None, :, :]
    return np.sum(1.0 / (np.sum(offsets**2, axis=2) + 1.0))


def test_a_few_lengths_of_row_get_kernels_of_their_own(sources, monkeypatch):
    monkeypatch.setattr(api, "MOST_WITH_FIXED_ROWS", 2)
    compiled, counts = adgen.value_and_grad(attraction, backend="numba"), []
    for shape in [(9, 3), (70, 3), (0, 3), (9, 2), (9, 4), (9, 7), (5, 3)]:
        agree(compiled, attraction, RNG.normal(size=shape))
        counts.append(len(sources) - len(counts) - 1)  # less those on NumPy
    assert counts == [1, 1, 1, 2, 3, 3, 3]
    is_unrolled = ["offsets_1" in compiled.specialisation(np.ones((9, n))).source for n in (2, 3, 4, 7)]
    assert is_unrolled == [True, True, False, False]


def test_rows_stay_loops_where_unrolling_makes_too_much_code(sources, monkeypatch, empty_cache):
    monkeypatch.setattr(regions, "_MOST_UNROLLED_STATEMENTS", 10)
    agree(adgen.value_and_grad(attraction, backend="numba"), attraction, RNG.normal(size=(9, 3)))
    assert "@kernel" in sources[0] and "offsets_1" not in sources[0]


def test_a_call_is_typed_where_an_unknown_length_must_match_a_known_one():
    known, unknown = (Var(array(np.dtype(float), (Size(), row)), "x") for row in (3, Size()))
    assert probe(np.einsum, ("ij,ij->i", known, unknown), {}).ndim == 1


def springs(x, left, right, cells):
    gaps = x[left % cells] - x[right]
    loads = np.zeros(len(x))
    np.add.at(loads, left, np.exp(-(gaps**2)) / np.sqrt(1.0 + gaps**2))
    return np.sum(loads * np.log(2.0 + x**2))


def test_strips_are_right_at_any_length_and_with_repeats(sources):
    compiled = adgen.value_and_grad(springs, backend="numba")
    for count, cells in [(2, 5), (63, 5), (64, -5), (65, 3), (200, 7)]:
        agree(compiled, springs, RNG.normal(size=7), *RNG.integers(-7, 7, size=(2, count)), cells)
    assert "_lanes" in sources[0] and "wrapped(" in sources[0]


def test_an_error_in_any_strip_is_numpys():
    left, right = RNG.integers(7, size=(2, 200))
    right[150] = 7
    with pytest.raises(IndexError, match="index 7 is out of bounds"):
        adgen.grad(springs, backend="numba")(np.ones(7), left, right, 7)


def aligned(x, y):
    table = np.zeros((len(x) + 1, len(y) + 1))
    for i in range(len(x)):
        own = np.sin(x[i])
        for j in range(len(y)):
            mixed = np.exp(table[i, j] - 1.0) + np.exp(-table[i + 1, j]) + np.exp(-table[i, j + 1])
            table[i + 1, j + 1] = own * y[j] + np.log(mixed)
    return np.sum(np.sin(table))


def swept_backwards(x, y):
    u = np.outer(x, y)
    for i in range(len(x) - 2, 0, -1):
        for j in range(len(y) - 2, 0, -1):
            u[i, j] = np.tanh(u[i, j + 1] * u[i + 1, j - 1] + u[i - 1, j + 1] - u[i, j - 1])
    return np.sum(u * u)


def reaching_ahead(x, y):
    """A cell reads one of the row before that a wave would not have filled."""
    u = np.outer(x, y)
    for i in range(1, len(x)):
        for j in range(1, len(y) - 2):
            u[i, j] = np.tanh(u[i, j - 1] + u[i - 1, j + 2])
    return np.sum(u * u)


def carrying(x, y):
    u, last = np.outer(x, y), 0.0
    for i in range(len(x)):
        for j in range(1, len(y)):
            last = np.tanh(u[i, j - 1] + last)
            u[i, j] = last
    return np.sum(u * u)


@pytest.mark.parametrize(
    ("function", "has_waves"),
    [(aligned, True), (swept_backwards, True), (reaching_ahead, False), (carrying, False)],
)
def test_tables_are_filled_in_waves_only_if_each_cell_gets_the_same_numbers(function, has_waves, sources):
    compiled = adgen.value_and_grad(function, backend="numba")
    for rows, columns in [(19, 11), (8, 3), (10, 2), (2, 30), (0, 5), (5, 0)]:
        agree(compiled, function, RNG.normal(size=rows), RNG.normal(size=columns))
    assert ("for wave in" in sources[0]) == has_waves


def weighted_rows(u, weights):
    u = u.copy()
    for i in range(1, len(u)):
        weight = weights[i]
        for j in range(1, u.shape[1]):
            u[i, j] += weight * np.exp(-u[i, j - 1] * u[i - 1, j])
    return u


def test_a_rows_check_runs_though_it_has_no_cells():
    tangent, u = adgen.tangent(weighted_rows, backend="numba"), np.ones((9, 0))
    assert "for wave in" in tangent.specialisation(u, np.ones(9)).source
    with pytest.raises(IndexError, match="index 8 is out of bounds"):
        tangent(u, np.ones(8), u_d=u)


def settled(x):
    """The largest change is found by rows, so that the rest can be shared."""
    for _ in range(3):
        new = np.tanh(x) / np.sum(np.exp(x), axis=1, keepdims=True)
        x = new + 0.1 * np.max(np.abs(new - x)) * np.min(x.T)
    return np.sum(x * x)


def test_an_extreme_over_all_axes_leaves_its_nest_to_the_threads(sources):
    compiled = adgen.value_and_grad(settled, backend="numba")
    agree(compiled, settled, RNG.normal(size=(40, 9)))
    parts = sources[0].split("\ndef settled_b_part")[1:]
    assert any("greatest(" in part for part in parts)
    assert np.isnan(compiled(np.where(np.eye(40, 9, -30), np.nan, 1.0))[0])


def cancelling(x):
    y = x[:, 1:]
    return np.sum(np.sum(np.concatenate([y, -y, x[:, :1]], 1), 1) * x[:, 0])


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_terms_of_an_unrolled_sum_do_not_cancel_a_nan(special):
    value, gradient = adgen.value_and_grad(cancelling, backend="numba")(
        np.array([[1.0, special], [2.0, 3.0]])
    )
    assert np.isnan(value)
    np.testing.assert_array_equal(gradient, [[np.nan, 0.0], [4.0, 0.0]])
