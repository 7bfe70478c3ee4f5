"""Library functions that kernels run as their own loops."""

import numpy as np
import pytest
from harness import verify_call

import adgen

RNG = np.random.default_rng(0)
MATRIX, CUBE = RNG.normal(size=(4, 5)), RNG.normal(size=(3, 5, 4))


def rearranged(x):
    rolled = np.roll(x, 2, axis=1) * np.roll(x, -7, axis=0) + np.flip(x, 0) * np.flip(x)
    triangles = np.triu(rolled, 1) + np.sin(np.tril(x, -1))
    stacked = np.vstack([x[0], np.hstack([x[1, :2], x[2, 2:]])]) @ np.column_stack([x[3], x.T])
    return np.sum(np.sin(triangles)) + np.sum(np.sin(stacked)) + np.sum(np.diagonal(x) ** 2)


def accumulated(x):
    down, across = np.cumsum(x, axis=0), np.cumsum(x[0] * x[1])
    return np.linalg.norm(down) + np.linalg.norm(down * across, axis=1) @ np.sin(x[:, 0])


def contracted(x, cube):
    by_rows = np.einsum("ij,bjk->bik", x, cube)
    return np.sum(np.sin(by_rows @ x @ cube)) + np.einsum("ij,ij->", x, np.cos(x))


@pytest.mark.parametrize(
    ("function", "args"), [(rearranged, (MATRIX,)), (accumulated, (MATRIX,)), (contracted, (MATRIX, CUBE))]
)
def test_they_are_right_and_need_no_numpy(function, args):
    assert verify_call(function, *args, backend="numba") == "static"
    compiled = adgen.value_and_grad(function, backend="numba")
    namespace = compiled.specialisation(*args).run.__globals__
    del namespace[f"{function.__name__}_b_numpy"]  # so that giving up is an error
    assert compiled(*args)[0] == pytest.approx(function(*args), rel=1e-12)
    assert not [name for name in namespace if name.startswith(f"{function.__name__}_b_call")]


def doubled_then_large(x):
    x *= 2.0
    total = 0.0
    for _ in range(3):
        total += np.sum(np.sin(np.outer(x, x)))
    return total


def test_stores_happen_once_though_the_workspace_must_grow():
    x = np.linspace(0.1, 1.0, 200)
    plain = x.copy()
    value, _ = adgen.value_and_grad(doubled_then_large, backend="numba")(x)
    assert value == pytest.approx(doubled_then_large(plain), rel=1e-10)
    assert np.array_equal(x, plain)
