"""The branch-free functions keep their accuracy, and vectorise, inside kernels that reassociate."""

import functools
import re
from decimal import Decimal, localcontext

import numpy as np
import pytest

numba = pytest.importorskip("numba")
vector_math = pytest.importorskip("adgen.backends.numba.vector_math")

kernel = numba.njit(error_model="numpy", fastmath={"reassoc", "contract"})

EXACT = {
    "exp": Decimal.exp,
    "expm1": lambda x: x.exp() - 1,
    "log": Decimal.ln,
    "log1p": lambda x: (1 + x).ln(),
    "tanh": lambda x: 1 - 2 / ((2 * x).exp() + 1),
}
each_function = pytest.mark.parametrize("name", EXACT)
each_dtype = pytest.mark.parametrize("dtype", [np.float64, np.float32])


@pytest.fixture(autouse=True)
def quiet_references():
    with np.errstate(all="ignore"):
        yield


def scalar_function(name, dtype):
    return getattr(vector_math, name + "32" if dtype is np.float32 else name)


@functools.cache
def compiled_loop(name, dtype):
    function = scalar_function(name, dtype)

    @kernel
    def loop(x, out):
        for i in range(len(x)):
            out[i] = function(x[i])

    return loop


def evaluate(name, dtype, x):
    out = np.empty_like(x)
    compiled_loop(name, dtype)(x, out)
    return out


def random_inputs(dtype, count):
    rng = np.random.default_rng(0)
    info = np.finfo(dtype)
    any_bits = np.frombuffer(rng.bytes(count * info.dtype.itemsize), dtype)
    widths = (info.smallest_normal, 4 * info.eps, 1e-3, 0.8, 2.0, 20.0, 105.0, 750.0)
    return np.concatenate([any_bits, *(rng.uniform(-w, w, count).astype(dtype) for w in widths)])


def edge_inputs(dtype):
    """Special values, the limits of the type and the points where a formula changes, with neighbours."""
    info = np.finfo(dtype)
    limits = np.array([info.smallest_subnormal, info.smallest_normal, info.eps, info.max], dtype)
    underflow = np.log(float(info.smallest_subnormal)) - np.log(2)
    switches = [0.0, 0.625, 0.7, 1.0, 0.5**0.5, 2**0.5, np.log(2) / 2, underflow, np.inf, np.nan]
    x = np.concatenate([limits, np.log(limits), np.array(switches, dtype)])
    x = np.concatenate([x, np.nextafter(x, dtype(np.inf)), np.nextafter(x, dtype(-np.inf))])
    return np.concatenate([x, -x])


def assert_within_ulp(got, precise, ulp):
    rounded = precise.astype(got.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(got[finite]), np.signbit(rounded[finite]))
    spacing = np.spacing(np.nextafter(np.abs(rounded[finite]), 0))
    assert np.max(np.abs(got[finite] - precise[finite]) / spacing) <= ulp


def assert_accurate(name, x, got):
    wider = np.float64 if x.dtype == np.float32 else np.longdouble
    # Where long double is only a double, the reference has an error of its own.
    ulp = 2 if np.finfo(wider).eps < np.finfo(x.dtype).eps else 3
    assert_within_ulp(got, getattr(np, name)(x.astype(wider)), ulp)


@each_function
@each_dtype
def test_random_inputs(name, dtype):
    x = random_inputs(dtype, 20_000)
    assert_accurate(name, x, evaluate(name, dtype, x))


@each_function
@each_dtype
def test_edges_in_vector_and_scalar_code(name, dtype):
    x = edge_inputs(dtype)
    assert_accurate(name, np.tile(x, 4), evaluate(name, dtype, np.tile(x, 4)))
    assert_accurate(name, x, np.concatenate([evaluate(name, dtype, one) for one in x[:, None]]))


@each_function
def test_against_decimal_arithmetic(name):
    x = np.random.default_rng(0).uniform(0.0, 2.0, 300)
    with localcontext(prec=40):
        for point, got in zip(x, evaluate(name, np.float64, x), strict=True):
            assert abs(Decimal(got) - EXACT[name](Decimal(point))) <= 2 * Decimal(np.spacing(abs(got)))


@each_function
@each_dtype
def test_loop_is_vectorised_in_its_own_precision(name, dtype):
    loop = compiled_loop(name, dtype)
    evaluate(name, dtype, np.ones(1, dtype))
    code = loop.inspect_llvm(loop.signatures[0])
    products = set(re.findall(r"fmul [a-z ]*<(?:vscale x )?\d+ x (float|double)>", code))
    assert products == {"float" if dtype is np.float32 else "double"}


@each_function
@each_dtype
def test_surrounding_arithmetic_is_not_mixed_in(name, dtype):
    function = scalar_function(name, dtype)

    @kernel
    def loop(x, scale, out):
        for i in range(len(x)):
            out[i] = scale * function(x[i] * scale)

    x = np.concatenate([random_inputs(dtype, 2_000), edge_inputs(dtype)])
    for scale in (dtype(4.0), dtype(-0.25)):  # powers of two, so that the products add no rounding
        out = np.empty_like(x)
        loop(x, scale, out)
        expected = scale * evaluate(name, dtype, x * scale)
        info = np.finfo(dtype)
        np.testing.assert_allclose(out, expected, rtol=2 * info.eps, atol=4 * info.smallest_subnormal)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sines_are_accurate_up_to_their_limit_and_beside_their_zeros(name):
    rng = np.random.default_rng(0)
    spread = [rng.uniform(-width, width, 20_000) for width in (1e-300, 1e-8, 0.8, 7.0, 1e4, 1e9, 2.0**45)]
    turns = np.concatenate([np.arange(1, 5000), rng.integers(2**44, size=5000)])
    zeros = (turns * (np.arccos(np.longdouble(0)))).astype(float)
    x = np.concatenate([*spread, zeros, -zeros, [0.0, -0.0, 5e-324, np.nan]])
    assert_accurate(name, x, evaluate(name, np.float64, x))


@each_dtype
def test_logaddexp_agrees_with_numpy(dtype):
    function = scalar_function("logaddexp", dtype)

    @kernel
    def loop(x, y, out):
        for i in range(len(x)):
            out[i] = function(x[i], y[i])

    points = np.concatenate([edge_inputs(dtype), random_inputs(dtype, 10)])
    x, y = (grid.ravel() for grid in np.meshgrid(points, points))
    loop(x, y, found := np.empty_like(x))
    expected, info = np.logaddexp(x, y), np.finfo(dtype)
    # Both lose digits where the larger operand cancels what the smaller adds.
    scale = np.fmax(abs(expected), abs(np.maximum(x, y))) + info.smallest_normal
    is_same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    assert np.all(is_same | (abs(found - expected) <= 4 * info.eps * scale))
