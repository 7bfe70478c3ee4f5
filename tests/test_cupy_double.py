"""The double differs from NumPy in the ways that CuPy does."""

import pickle
import subprocess
import sys

import cupy_double
import numpy as np
import pytest
from cupy_double import to_host
from cupy_double.modules import build_modules


@pytest.fixture
def cp(device):
    import cupy

    return cupy


@pytest.mark.parametrize(
    "expression",
    [
        "xp.sum(xp.tanh(a @ x) ** 2, axis=0)",
        "np.float64(2) * np.sin(x) - np.sum(x) + np.dot(a, x)",
        "xp.einsum('ij,j->i', a.T, x).reshape(1, -1).mean(axis=1)",
        "xp.linalg.solve(a, x) * xp.linalg.slogdet(a)[1]",
        "xp.where(x > 1, x, 0.0) + xp.stack([x[0], x[1], x[2]])",
        "xp.concatenate([x[x > 1], a[[0, 2], 1:].ravel(), a[..., None, x.argmax()][0]])",
        "xp.mgrid[:2, :4][1] * xp.r_[x, 1.0]",
        "xp.fft.irfft(xp.fft.rfft(x)).astype(xp.float32)",
        "xp.clip(xp.pad(x, (1, 1)), 0.5, None) + xp.zeros(5) + xp.array([1, 2, 3, 4, 5])",
    ],
)
def test_computes_what_numpy_does(cp, expression):
    inputs = {"x": np.array([1.0, 2.0, 4.0]), "a": np.eye(3) + 0.25}
    result = eval(expression, {"np": np, "xp": cp, **cupy_double.to_device(inputs)})
    assert isinstance(result, cp.ndarray) and not isinstance(result, np.ndarray)
    np.testing.assert_allclose(to_host(result), eval(expression, {"np": np, "xp": np, **inputs}), strict=True)


def test_elements_and_sums_are_mutable(cp):
    x = cp.arange(3.0)
    x[0], x[2] = x[2], x[0]
    total = alias = x.sum()
    total += 1
    assert (x.tolist(), float(alias)) == ([2, 1, 2], 6)


def test_index_arrays_wrap_and_repeat(cp):
    x = cp.zeros(3)
    x[cp.array([0, 0, 4])] = cp.array([1.0, 2.0, 3.0])
    cp.add.at(x, cp.array([2, 5]), 1.0)
    assert x.tolist() == [1, 3, 2]


def test_overlap_is_safe_only_in_ufuncs(cp):
    x = cp.ones(3)
    x[1:] += x[:-1]
    assert x.tolist() == [1, 2, 2]
    with pytest.raises(cupy_double.UndefinedOnDevice):
        x[1:] = x[:-1]


def test_failures_are_silent_unless_asked_for(cp):
    import cupyx

    assert np.isnan(cp.linalg.inv(cp.zeros((2, 2))).get()).all()
    with cupyx.errstate(linalg="raise"), pytest.raises(np.linalg.LinAlgError):
        cp.linalg.inv(cp.zeros((2, 2)))


def test_denormals_and_random_streams_differ(cp):
    assert float(cp.full((), 1e-30, cp.float32) * 1e-10) == 0
    first, second = (float(cp.random.default_rng(0).random()) for _ in range(2))
    assert first == second != np.random.default_rng(0).random()


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("np.asarray(x)", TypeError),
        ("x + np.ones(3)", TypeError),
        ("np.ones(3) + x", TypeError),
        ("cp.sin([1.0])", TypeError),
        ("cp.dot(x, [1.0, 2.0, 3.0])", TypeError),
        ("cp.array([x[0], 0.0])", TypeError),
        ("x[:] = np.ones(3)", ValueError),
        ("x[3]", IndexError),
        ("range(x.argmax())", TypeError),
        ("cp.sum(x, where=x > 0)", TypeError),
        ("x.max(initial=0)", TypeError),
        ("cp.add(x, x, where=True)", TypeError),
        ("cp.add.at(x * 1j, [0], 1)", TypeError),
        ("cp.subtract.at(x, [0], 1)", TypeError),
        ("cp.maximum.reduce(x)", NotImplementedError),
        ("cp.geomspace", AttributeError),
        ("cp.random.default_rng().normal", AttributeError),
        ("import cupyx.scipy.optimize", ImportError),
    ],
)
def test_refusals(cp, statement, error):
    with pytest.raises(error):
        exec(statement, {"np": np, "cp": cp, "x": cp.ones(3)})


@pytest.mark.parametrize(
    ("expression", "waits"),
    [
        ("cp.where(x > 0, x, 0).sum() * x[0] + x[x.argmax()]", 0),
        ("bool(x[0] > 0)", 1),
        ("float(x[0]), x[0].item(), cp.asnumpy(x), str(x)", 4),
        ("max(x)", 2),
        ("x[x > 0], cp.where(x), cp.unique(x)", 3),
        ("pickle.loads(pickle.dumps(x))", 1),
    ],
)
def test_counts_waits(cp, device, expression, waits):
    eval(expression, {"cp": cp, "pickle": pickle, "x": cp.ones(3)})
    assert device.waits == waits


def test_has_only_real_names():
    pytest.importorskip("cupy", reason="CuPy is not installed: pip install cupy-cuda13x")
    invented = []
    for name, module in build_modules().items():
        # The mirrored names come from the table, which has its own tests.
        for member in (member for member in vars(module) if not member.startswith("_")):
            if f"{name}.{member}" not in build_modules() and not hasattr(
                __import__(name, fromlist="_"), member
            ):
                invented.append(f"{name}.{member}")
    real = sys.modules["cupy"].ndarray
    invented += [name for name in dir(cupy_double.ndarray) if name[0] != "_" and not hasattr(real, name)]
    assert invented == []


def test_restores_the_previous_modules():
    before = sys.modules.get("cupy")
    with cupy_double.installed():
        assert sys.modules["cupy"].ndarray is cupy_double.ndarray
    assert sys.modules.get("cupy") is before


def test_in_a_subprocess():
    script = (
        "from cupyx.scipy.special import expit; import cupy, sys;"
        "print(expit(cupy.zeros(())), 'adgen' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], env=cupy_double.environment(), text=True)
    assert output.split() == ["0.5", "False"]
