"""Each shortcut gives what the calls that it stands for give, and generated code uses it."""

import itertools

import numpy as np
import pytest
from harness import verify

import adgen
from adgen.runtime.helpers import chain, chain_over, has_nan, unbroadcast
from adgen.runtime.shortcuts import (
    add_elements,
    add_rows,
    chain_all,
    chain_along,
    chain_rows,
    chain_sum,
    chain_to,
    complex_sign,
    sum_along,
)

EDGES = [0.0, -1.5, np.inf, np.nan]


@np.errstate(all="ignore")
def test_chains_keep_their_guards():
    for values in itertools.product(EDGES, repeat=3):
        a, b, c = (np.array([value, 2.0]) for value in values)
        np.testing.assert_array_equal(chain_all(a, b, c), chain(chain(a, b), c))
        np.testing.assert_array_equal(chain_all(a, c, over=b), chain(chain_over(a, b), c))
        for repeats in ((1, 1), (200, 1), (10, 20)):
            rows = np.tile(a, repeats), np.tile(b, repeats)
            np.testing.assert_array_equal(chain_rows(*rows, True), chain(*rows).sum(1, keepdims=True))
        np.testing.assert_array_equal(chain_sum(a, b), chain(a, b).sum())
        np.testing.assert_array_equal(chain(values[0], b)[0], chain(a, b)[0])
        along = chain_along(a[:, None], b[:, None], 1, over=c)
        np.testing.assert_array_equal(along, chain_over(chain(a, b), c))
        for partial, x in itertools.product((b, values[1], 1j * b, b[:, None]), (1.0, c)):
            np.testing.assert_array_equal(chain_to(a, partial, x), unbroadcast(chain(a, partial), x))


@pytest.mark.parametrize("shape", [(), (1,), (5, 3), (50, 30)])
@pytest.mark.parametrize("dtype", [np.float32, float, complex])
def test_nan_is_found_anywhere(shape, dtype):
    x = np.ones(shape, dtype)
    assert not has_nan(x) and not has_nan(x[..., None][..., :0])
    for position in {0, x.size // 2, x.size - 1}:
        x = np.full(shape, np.inf, dtype)
        x.flat[position] = complex(1, np.nan) if dtype is complex else np.nan
        assert has_nan(x) and has_nan(x.T) and has_nan(x[()])


@pytest.mark.parametrize("shape", [(3, 2), (200, 3), (9, 11, 4), (5, 6, 7, 2), (20, 40), (0, 3)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sums_along_an_axis(shape, dtype):
    x = np.random.default_rng(0).integers(9, size=shape).astype(dtype)
    x.flat[:1] = np.inf
    for array, axis, keepdims in itertools.product((x, x.T), range(x.ndim), (False, True)):
        wanted = array.sum(axis, keepdims=keepdims)
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(sum_along(array, axis, keepdims), wanted, strict=True)


@pytest.mark.parametrize("shape", [(100, 3), (100, 2, 4), (100, 90)])
@pytest.mark.parametrize("order", "CF")
def test_rows_are_added_as_often_as_they_are_named(shape, order):
    rng = np.random.default_rng(0)
    rows = rng.integers(-100, 100, size=(40, 10)).astype(np.int8)
    for terms in (rng.normal(size=rows.shape + shape[1:]), rng.normal(size=shape[-1]), 2.0):
        found, wanted = np.ones(shape, order=order), np.ones(shape)
        add_rows(found, rows, terms)
        np.add.at(wanted, rows, terms)
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("stack", [(2, 3), (2, 1), (0, 3)])
def test_a_stack_of_matrices_times_one(stack):
    def layer(weights, x):
        return np.sum(np.sin(x[..., ::2] @ weights))

    rng = np.random.default_rng(0)
    arguments = {"weights": rng.normal(size=(3, 2)), "x": rng.normal(size=(*stack, 4, 6))}
    verify(layer, arguments, ("weights", "x"))
    source = adgen.source(adgen.grad(layer, ("weights", "x")), **arguments)
    assert "stacked_product(" in source and "rows_times(" in source


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_maximum_splits_ties_and_masks_infinity(dtype):
    def rectified(x):
        return np.sum(np.sqrt(np.maximum(x, 0.0)) + np.minimum(x, 4.0) ** 2)

    gradient, x = adgen.grad(rectified), np.array([-1.0, 1.0, 4.0, 16.0], dtype)
    np.testing.assert_array_equal(gradient(x), np.array([-2.0, 2.5, 4.25, 0.125], dtype), strict=True)
    np.testing.assert_array_equal(gradient(x[:2]), np.array([-2.0, 2.5], dtype), strict=True)
    assert "chain_if_larger(" in adgen.source(gradient, x) and "cast(" not in adgen.source(gradient, x)


def energy(x, scale):
    x = x[np.arange(300) % len(x)]
    squared = np.sum((x[:, None, :] - x[None, :, :]) ** 2, axis=2)
    return np.mean((1 / (1 + np.exp(-scale * squared))) ** 2)


def test_generated_code_uses_them():
    arguments = {"x": np.random.default_rng(0).normal(size=(12, 3)), "scale": 0.3}
    verify(energy, arguments, ("x", "scale"))
    source = adgen.source(adgen.grad(energy, ("x", "scale")), **arguments)
    assert all(f"{name}(" in source for name in ("add_rows", "chain_all", "chain_sum", "sum_along"))


@pytest.mark.parametrize("shape", [(50,), (50, 9), (50, 9, 4)])
@pytest.mark.parametrize("order", "CF")
def test_elements_are_added_as_often_as_they_are_named(shape, order):
    rng = np.random.default_rng(0)
    sizes = [(40, 10), (40, 1), (10,)]
    index = tuple(rng.integers(-n, n, size).astype(np.int8) for n, size in zip(shape, sizes, strict=False))
    for terms in (rng.normal(size=(40, 10)), rng.normal(size=(1, 10))):
        found, wanted = np.ones(shape, order=order), np.ones(shape)
        add_elements(found, index, terms)
        np.add.at(wanted, index, terms)
        np.testing.assert_array_equal(found, wanted)


@np.errstate(all="ignore")
@pytest.mark.parametrize("dtype", [np.complex64, complex])
def test_complex_signs_of_any_magnitude(dtype):
    for edge in (*EDGES, 1e-42, 1e-320, 1e38, 1e308):
        z = np.append(np.linspace(1 + 2j, -3 + 1j, 300), complex(edge, edge)).astype(dtype)
        assert complex_sign(z).dtype == dtype
        np.testing.assert_allclose(complex_sign(z), np.sign(z), rtol=4 * np.finfo(dtype).eps)


def test_equal_infinities_share_a_logarithmic_sum():
    def summed(x, y):
        return np.sum(np.logaddexp(x, y)[1:])

    x, y = np.array([0.0, -np.inf, -np.inf, 2.0]), np.array([0.0, -np.inf, 1.0, 2.0])
    assert adgen.grad(summed)(x, y).tolist() == [0.0, 0.5, 0.0, 0.5]
    assert "lead_over(x, y)" in adgen.source(adgen.grad(summed), x, y)


def test_gathers_spectra_and_contractions_use_theirs():
    def spectral(x, frames):
        sizes = np.abs(np.fft.rfft(x[frames]))
        return np.max(np.einsum("ij,kj->ik", sizes, sizes + 1.0, optimize=True))

    rng = np.random.default_rng(0)
    arguments = {"x": rng.normal(size=20), "frames": rng.integers(20, size=(40, 16))}
    verify(spectral, arguments, "x")
    source = adgen.source(adgen.grad(spectral), **arguments)
    assert all(
        f"{name}(" in source for name in ("add_elements", "complex_sign", "contraction", "count_nonzero")
    )
