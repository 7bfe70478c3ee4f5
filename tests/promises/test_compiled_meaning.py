"""Where Numba differs from Python and NumPy, the Numba backend does not."""

import math

import numpy as np
import pytest

import adgen

GAIN = 1.0


def awkward(x, n, k, index, root, trips):
    y = x.copy()
    y[1:] += y[:-1]
    y[1:] = y[:-1]
    y[np.array([0, 0])] += x[1]
    for i in range(trips):
        last = y[i]
    with np.errstate(divide="ignore"):
        vanishing = 1 / (x[0] / y[-1:].size / (x[1] - x[2]) + 1)
    return GAIN * (y @ y + x[index] * (n * n) * n**k * math.sqrt(root) + last + min(vanishing, -1.0))


ARGUMENTS = {"n": 2, "k": 1, "index": 0, "root": 4.0, "trips": 2}
compiled, plain = (adgen.value_and_grad(awkward, backend=backend) for backend in ("numba", "numpy"))


@pytest.mark.parametrize("change", [{}, {"n": 2**32}, {"k": -1}, {"index": -5}], ids=str)
def test_values(change):
    arguments = ARGUMENTS | change
    value, gradient = compiled(np.ones(5), **arguments)
    assert compiled.form(np.ones(5), **arguments) == "static"
    assert value == pytest.approx(awkward(np.ones(5), **arguments), rel=1e-14)
    np.testing.assert_allclose(gradient, plain(np.ones(5), **arguments)[1], rtol=1e-14)


@pytest.mark.parametrize(
    ("change", "error"),
    [({"index": 5}, IndexError), ({"root": -1.0}, ValueError), ({"trips": 0}, UnboundLocalError)],
    ids=str,
)
def test_errors(change, error):
    with pytest.raises(error):
        compiled(np.ones(5), **ARGUMENTS | change)


def test_a_changed_global(monkeypatch):
    _, before = compiled(np.ones(5), **ARGUMENTS)
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    np.testing.assert_array_equal(compiled(np.ones(5), **ARGUMENTS)[1], 2 * before)


def test_single_precision():
    x = np.full(10**6, 0.1, np.float32)
    value, gradient = adgen.value_and_grad(lambda x: np.sum(x * 2.0), backend="numba")(x)
    assert value.dtype == gradient.dtype == np.float32
    assert value == pytest.approx(np.sum(x * 2.0), rel=1e-6)
