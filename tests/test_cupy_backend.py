"""What the CuPy backend sends to the device, waits for and refuses, as the double counts it."""

import sys

import cupy_double
import numpy as np
import pytest
import workloads
from cupy_double import to_device, to_host
from on_device import small_inputs

import adgen
from adgen.backends.cupy.slow_loops import SlowLoopWarning

pytestmark = pytest.mark.usefixtures("device")


def test_a_scalar_loop_is_called_slow_and_its_branch_waits_once(device):
    def f(x):
        total = 0.0
        for i in range(len(x)):
            if x[i] > 0:
                total = total + np.sin(x[i])
        return total

    with pytest.warns(SlowLoopWarning, match="a kernel for each element") as warned:
        gradient = adgen.grad(f)(to_device(np.array([0.5, -1.0, 2.0])))
    assert (warned[0].filename, warned[0].lineno) == (__file__, f.__code__.co_firstlineno + 2)
    assert device.waits == 3
    np.testing.assert_allclose(to_host(gradient), [np.cos(0.5), 0, np.cos(2.0)])


def test_the_general_form_calls_a_long_scalar_loop_slow():
    def f(x, table):
        picked = [element for element in table if element is not None]
        return x * picked[-1]

    with pytest.warns(SlowLoopWarning) as warned:
        adgen.grad(f, form="general")(1.0, to_device(np.ones(1000)))
    assert [(each.filename, each.lineno) for each in warned] == [(__file__, f.__code__.co_firstlineno + 1)]


@pytest.mark.filterwarnings("error")
def test_a_loop_over_whole_arrays_is_not_called_slow():
    source = adgen.source(adgen.grad(workloads.kalman), *to_device(small_inputs("kalman")))
    assert "Slow" not in source


def test_device_arguments_select_the_backend(device):
    derivative, args = adgen.grad(workloads.mixture), small_inputs("mixture")
    gradient = derivative(*to_device(args))
    assert all(isinstance(part, cupy_double.ndarray) for part in gradient)
    assert device.uploads == 0
    np.testing.assert_allclose(to_host(gradient[1]), derivative(*args)[1])
    assert "cp.ElementwiseKernel(" in adgen.source(derivative, *to_device(args))


def test_a_host_array_that_is_written_is_not_copied():
    def f(x, state):
        state[0] = x[0]
        return np.sum(state * x)

    with pytest.raises(TypeError, match="writes to state"):
        adgen.grad(f)(to_device(np.ones(2)), np.ones(2))
    x = to_device(np.arange(2.0))
    with pytest.raises(adgen.DifferentiationError, match="shares with another array"):
        adgen.grad(f)(x, x[::-1])


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x, y: np.sum(x * np.spacing(y)), "no counterpart of `numpy.spacing`"),
        (lambda x, y: np.sum(np.trim_zeros(x)), "the rule for this call does not run on CuPy"),
        (lambda x, y: np.sum(x) * np.any(y, where=y > 0), "no keyword `where`"),
    ],
)
def test_what_cupy_lacks_is_refused_at_its_line(f, message):
    with pytest.raises(adgen.DifferentiationError, match=message) as caught:
        adgen.grad(f, backend="cupy")(np.ones(2), np.ones(2))
    assert caught.value.chain[0].line == f.__code__.co_firstlineno


def test_a_missing_package_or_device_is_named(monkeypatch):
    monkeypatch.setattr(sys.modules["cupy"], "is_available", lambda: False)
    with pytest.raises(RuntimeError, match="no CUDA device"):
        adgen.grad(workloads.rosenbrock, backend="cupy")(np.ones(3))
    sys.modules["cupy"] = None  # until the double is uninstalled
    with pytest.raises(ImportError, match="pip install cupy-cuda13x"):
        adgen.grad(workloads.rosenbrock, backend="cupy")(np.ones(3))


def test_the_general_form_waits_for_each_branch_and_nothing_else(device):
    def f(k, x):
        for step in x:
            if step > 0:
                k = k * np.clip(np.exp(step * k), 0.0, np.sum(x**2))
        return k

    x = np.array([0.5, -1.0, 2.0])
    gradient = adgen.grad(f, form="general")(0.3, to_device(x))
    assert device.waits == 3
    assert float(gradient) == pytest.approx(adgen.grad(f)(0.3, x))


def test_the_general_form_refuses_a_write_to_wrt_under_another_name():
    def f(x, other):
        other[0] = 2.0
        return np.sum(x * x)

    whole = to_device(np.arange(4.0))
    assert adgen.grad(f, form="general")(whole[::2], whole[1::2]).tolist() == [0, 4]
    with pytest.raises(adgen.DifferentiationError, match="shares with another array"):
        adgen.grad(f, form="general")(whole[1:], whole[2:])


def test_the_general_form_does_not_write_to_a_copy():
    def f(x, state):
        state[1:][0] = x[0]
        return np.sum(state * x)

    for wrt in ("x", ("x", "state")):
        with pytest.raises(TypeError, match="must be a CuPy array"):
            adgen.grad(f, wrt, form="general")(to_device(np.ones(2)), np.ones(2))


def test_a_refusal_cannot_be_caught():
    def f(x, y):
        try:
            scale = np.spacing(y)
        except Exception:
            scale = 1.0
        return np.sum(scale * x)

    with pytest.raises(adgen.DifferentiationError, match="no counterpart of `numpy.spacing`") as caught:
        adgen.grad(f)(*to_device((np.ones(2), np.ones(2))))
    assert caught.value.chain[0].line == f.__code__.co_firstlineno + 2
