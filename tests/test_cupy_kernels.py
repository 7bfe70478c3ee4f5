"""Fused kernels: what they replace, what they compute on the double, and that NVRTC compiles them."""

import itertools
import re
from pathlib import Path

import cupy_double
import numpy as np
import pytest
import workloads
from cupy_double import to_device, to_host
from cupy_source import check_names, compile_with_nvrtc, kernels_in, real_cupy
from on_device import small_inputs

import adgen
from examples.deep_network_classes import Network

pytestmark = pytest.mark.filterwarnings("ignore:this loop launches a kernel")
COMMITTED = sorted(Path(__file__).parents[1].glob("generated/*_cupy_[bd].py"))
EDGES = [0.0, -0.0, 0.5, -1.0, 2.0, np.inf, -np.inf, np.nan]


def source_for(f, *args):
    real_cupy()
    return adgen.source(adgen.value_and_grad(f, backend="cupy"), *args)


def expect_to_compile(source):
    assert (kernels := kernels_in(source))
    assert sorted(compile_with_nvrtc(kernels)) == sorted(kernel.name for kernel in kernels)


def unary_functions(x, y):
    growth = [np.exp(x) * y, np.exp2(x) * y, np.expm1(x) * y, np.sinh(x) * y, np.cosh(x) * y, np.tanh(x) * y]
    roots = [np.sqrt(x) * y, np.cbrt(x) * y, np.log(x) * y, np.log2(x) * y, np.log10(x) * y, np.log1p(x) * y]
    angles = [np.sin(x) * y, np.cos(x) * y, np.tan(x) * y, np.arcsin(x) * y, np.arccos(x) * y]
    inverses = [
        np.arctan(x) * y,
        np.arcsinh(x) * y,
        np.arccosh(x) * y,
        np.arctanh(x) * y,
        np.reciprocal(x) * y,
    ]
    steps = [np.floor(x) * y, np.ceil(x) * y, np.trunc(x) * y, np.rint(x) * y, np.sign(x) * y, abs(-x) * y]
    return growth + roots + angles + inverses + steps


def binary_functions(x, y):
    extremes = [np.maximum(x, y) + 1, np.minimum(x, y) + 1, np.fmax(x, y) + 1, np.fmin(x, y) + 1]
    powers = [x**y + 1, x**2 - y, x**5 - y, x**0.5 - y, x**-2 - y, 2**x - y]
    others = [np.hypot(x, y) + 1, np.arctan2(x, y) + 1, np.copysign(x, y) + 1, x / (y - (x - y)), -(-1.5 * x)]
    tests = [np.where((x < y) & ~(x == 0) | np.isnan(y), x, np.inf), np.isinf(x) * y, np.isfinite(x) * y]
    return extremes + powers + others + tests


def awkward_names(i, n, a, b, double):
    exp = np.exp(i * n)
    NAN = _j = exp + double
    μ = I = NAN * _j  # noqa: E741
    order = μ * a
    order[:1] = np.sin(b[1:]) * 2.0
    order[np.array([0, 0])] = b
    return np.sum(np.sum(order * a - I * b, axis=1) ** 2)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("f", [unary_functions, binary_functions])
def test_kernels_agree_with_numpy_at_zeros_infinities_and_nan(f, dtype, device):
    x, y = np.array(list(itertools.product(EDGES, EDGES)), dtype).T
    derivative, seeds = adgen.tangent(f, (0, 1)), {"x_d": np.ones_like(x), "y_d": np.full_like(y, 0.5)}
    with np.errstate(all="ignore"):
        expected = derivative(x, y, **seeds)
    found = to_host(derivative(*to_device((x, y)), **to_device(seeds)))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(np.stack(ours), np.stack(theirs), 200 * np.finfo(dtype).eps, strict=True)


def test_any_python_name_can_be_used(device):
    args = list(np.random.default_rng(0).random((5, 2, 3)))
    derivative = adgen.grad(awkward_names, (0, 1, 2, 3, 4))
    np.testing.assert_allclose(to_host(derivative(*to_device(args))), derivative(*args))
    expect_to_compile(source_for(awkward_names, *args))


@pytest.mark.parametrize(("name", "most"), [("rosenbrock", 6), ("mixture", 23)])
def test_fusion_saves_launches(name, most, device):
    args, launches = to_device(small_inputs(name)), []
    for optimise in (True, False):
        device.reset()
        adgen.value_and_grad(getattr(workloads, name), optimise=optimise)(*args)
        launches.append(device.launches)
    assert launches[0] <= most < launches[1] / 2


def test_a_sum_along_an_axis_is_part_of_its_kernel():
    source = source_for(lambda x, y: np.max(np.sum((x[:, None] - y) ** 2, axis=2)), *np.ones((2, 3, 4)))
    assert "cp.ReductionKernel(" in source


def expect_numpys_gradients(f, *args, wrt=(0, 1)):
    derivative = adgen.grad(f, wrt, form="static")
    for found, expected in zip(to_host(derivative(*to_device(args))), derivative(*args), strict=True):
        np.testing.assert_allclose(found, expected)


def test_results_of_different_lengths_get_different_kernels(device):
    expect_numpys_gradients(
        lambda x, y, k: np.max(np.exp(k * x)) * np.max(np.exp(k * y)), np.arange(2.0), np.arange(3.0), 0.5
    )


def test_a_value_is_not_recomputed_after_its_operand_has_changed(device):
    def f(x, y):
        u = np.sin(x)
        gap = u[:, None] - y
        near = np.sum(gap * gap, axis=1)
        u[1:] = y[1:] * x[0]
        return np.sum(gap * y, axis=0) @ near + u @ u

    expect_numpys_gradients(f, *np.random.default_rng(0).random((2, 3)))


def test_a_sum_of_many_arrays_is_split_to_fit_cudas_parameters(device):
    def f(x, *terms):
        return np.max(sum([np.sin(term * x) for term in terms]))

    args = list(np.random.default_rng(0).random((13, 2, *[1] * 18)))
    expect_numpys_gradients(f, *args, wrt=(0,))
    parameters = re.findall(r'Kernel\(\s+"(.*)",\s+"(.*)"', source_for(f, *args))
    most = max(", ".join(both).count("float64") for both in parameters)
    assert 2048 < most * 16 * 20 < 4096  # an array takes 16 bytes, and as many for each axis


@pytest.mark.parametrize("form", [None, "general"])
def test_a_request_to_raise_is_refused(form, device):
    def f(x):
        with np.errstate(divide="raise"):
            y = np.log(x)
        return np.max(y * x)

    with pytest.raises(adgen.DifferentiationError, match="cannot raise on floating-point errors"):
        adgen.grad(f, form=form)(to_device(np.ones(2)))


def test_the_double_runs_a_kernels_own_body(device):
    import cupy as cp

    kernel = cp.ElementwiseKernel("float64 x, float64 a", "float64 y", "y = a * x + 1;", "line")
    assert kernel(x := cp.arange(3.0), 2).tolist() == [1, 3, 5]
    with pytest.raises(TypeError, match="mismatched"):
        kernel(x.astype(np.float32), 2)
    with pytest.raises(cupy_double.UndefinedOnDevice):
        kernel(x[1:], 2, x[:-1])


@pytest.mark.parametrize("name", workloads.SIZES)
def test_the_workloads_kernels_compile(name):
    expect_to_compile(source_for(getattr(workloads, name), *small_inputs(name)))


@pytest.mark.parametrize("file", COMMITTED, ids=lambda file: file.stem)
def test_the_examples_kernels_compile(file):
    source = file.read_text(encoding="utf-8")
    if "adgen.runtime" not in source or "Kernel(" in source:  # otherwise it is derived at its first call
        expect_to_compile(source)
    check_names(source)


def test_the_kernels_of_the_layer_classes_compile():
    real_cupy()
    network = Network(np.random.default_rng(0))
    derivative = adgen.adjoint(Network.loss, "self", backend="cupy")
    expect_to_compile(adgen.source(derivative, network, np.zeros((32, 64)), np.zeros((32, 10))))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_every_function_of_a_kernel_compiles(dtype):
    def f(x, y):
        return np.sum(sum(unary_functions(x, y) + binary_functions(x, y)))

    expect_to_compile(source_for(f, *np.ones((2, 3), dtype)))


def test_the_checks_against_cupy_can_fail():
    broken = real_cupy().ElementwiseKernel("float64 x", "float64 y", "y = sine(x);", "broken", options=())
    with pytest.raises(SyntaxError, match="sine"):
        compile_with_nvrtc([broken])
    for source in ("cp.geomspace(1, 2)", "cp.sum(x, where=x)", "cp.add(x, x, where=x)"):
        with pytest.raises(AssertionError):
            check_names(source)
