"""Ordinary inputs, and what gradients look like."""

import collections
import dataclasses
import types

import numpy as np
import pandas as pd
import pytest
from harness import verify, verify_call
from scipy import sparse

import adgen

GRID = np.arange(1.0, 13.0).reshape(3, 4) / 7
INPUTS = {
    "float": 0.5,
    "float32 scalar": np.float32(0.5),
    "0-d": np.array(0.5),
    "empty": np.zeros((0, 3)),
    "float32": GRID.astype(np.float32),
    "Fortran": np.asfortranarray(GRID),
    "strided": GRID[::-1, ::2],
    "read-only": np.broadcast_to(GRID[0], (2, 4)),
    "big-endian": GRID.astype(">f8"),
    "list": [0.5, 1.5],
    "long list": list(np.linspace(0, 1, 100)),
    "nested list": GRID.tolist(),
}


def waves(x):
    return np.sum(np.sin(x) * np.square(x))


@pytest.mark.parametrize("kind", INPUTS)
def test_ordinary_inputs(kind, options):
    x = INPUTS[kind]
    gradient, plain = adgen.grad(waves, **options)(x), np.asarray(x)
    assert isinstance(gradient, type(x))
    assert np.shape(gradient) == plain.shape
    assert np.asarray(gradient).dtype.type is plain.dtype.type
    exact = np.cos(plain) * plain**2 + 2 * plain * np.sin(plain)
    np.testing.assert_allclose(gradient, exact, rtol=16 * np.finfo(plain.dtype).eps)


def test_one_derivative_serves_every_layout(options):
    def f(x):
        x.reshape(-1)[0] = 0.0  # a view or a copy, as the layout has it
        return np.sum(x * x)

    gradient = adgen.grad(f, **options)
    assert gradient(GRID.copy())[0, 0] == 0
    assert gradient(np.asfortranarray(GRID))[0, 0] == 2 * GRID[0, 0]


def test_data_in_other_containers(options):
    def f(w, frame, masked, matrix):
        return w @ frame.to_numpy()[0] * frame["b"].mean() + w @ masked.filled(0) + w @ np.asarray(matrix)[0]

    frame, masked = pd.DataFrame({"a": [1.0], "b": [2.0]}), np.ma.masked_array([3.0, 4.0], [0, 1])
    assert adgen.grad(f, **options)(np.ones(2), frame, masked, np.eye(2).view(np.matrix)).tolist() == [6, 4]


FOREIGN = [pd.Series([1.0, 2.0]), np.ma.masked_array([3.0, 4.0], [0, 1]), np.eye(2).view(np.matrix)]


@pytest.mark.parametrize("data", FOREIGN, ids=["pandas", "masked", "matrix"])
@pytest.mark.parametrize("wrt", ["w", "data"])
def test_their_own_arithmetic_is_refused_with_a_remedy(data, wrt, options):
    with pytest.raises(adgen.DifferentiationError, match="to_numpy|np.asarray"):
        adgen.grad(lambda w, data: np.asarray(w * data).sum(), wrt, **options)(np.ones(2), data)


Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True, slots=True)
class Layer:
    weight: np.ndarray
    width: int = 3


def test_structures_are_mirrored(options):
    def f(p):
        return p["pair"].first * p["pair"].second[0].weight.sum() * p["space"].gain

    p = collections.OrderedDict(
        pair=Pair(2.0, [Layer(np.ones(2, np.float32))]), space=types.SimpleNamespace(gain=3.0), name="a"
    )
    gradient = adgen.grad(f, **options)(p)
    assert list(map(type, (gradient, *gradient.values()))) == [type(p), Pair, type(p["space"]), type(None)]
    (layer,) = gradient["pair"].second
    assert (layer.weight.tolist(), layer.weight.dtype, layer.width) == ([6, 6], np.float32, None)
    assert (gradient["pair"].first, gradient["space"].gain) == (6, 4)


def test_gradients_have_the_structure_on_entry(options):
    def f(items):
        items.append(items.pop(0) * items[0])
        items.append(1.0)
        return items[1]

    assert adgen.grad(f, **options)(items := [2.0, 3.0]) == [3, 2]
    assert items == [3, 6, 1]


class Node:
    def __init__(self, value):
        self.value, self.parent = value, None


def test_an_object_reached_twice_stays_one(options):
    root, child = Node(2.0), Node(3.0)
    root.child, child.parent = child, root
    gradient = adgen.grad(lambda nodes: nodes[0].child.value * nodes[1].value, **options)([root, child])
    assert gradient[0].child is gradient[1] and gradient[1].parent is gradient[0]
    assert gradient[1].value == 6


def test_an_array_that_is_passed_or_held_twice_is_separate_inputs(options):
    def f(a, pair):
        return np.sum(a * pair[0] ** 2 * pair[1] ** 3)

    x = GRID[0]
    a_b, pair_b = adgen.grad(f, (0, 1), **options)(x, (x, x))
    np.testing.assert_allclose([a_b, *pair_b], [x**5, 2 * x**5, 3 * x**5])


@pytest.mark.parametrize("x", [3, [1, 2], np.array([1, 2])], ids=["int", "list", "array"])
def test_integers_are_taken_as_floats(x, options):
    gradient = adgen.grad(lambda x: np.sum(np.asarray(x) ** 2 / 4), **options)(x)
    np.testing.assert_array_equal(gradient, np.divide(x, 2), strict=True)
    assert isinstance(gradient, list) == isinstance(x, list)


def test_a_sparse_argument_keeps_its_pattern(options):
    matrix = sparse.csr_array(np.triu(GRID))
    gradient = adgen.grad(lambda matrix: np.sum(matrix @ GRID[0]), **options)(matrix)
    assert (type(gradient), gradient.nnz) == (sparse.csr_array, matrix.nnz)
    np.testing.assert_allclose(gradient.toarray(), np.triu(np.tile(GRID[0], (3, 1))))


def test_gradients_share_memory_with_nothing(options):
    verify_call(lambda x, y: x + y, GRID, GRID.copy(), **options)


def test_an_array_that_is_also_a_global_is_a_separate_input(options):
    np.testing.assert_array_equal(adgen.grad(lambda x: np.sum(x * GRID), **options)(GRID), GRID)


def test_writing_to_shared_inputs_is_refused(options):
    def f(a, b):
        a[0] *= a[1]
        return b.sum()

    gradient, x = adgen.grad(f, **options), np.ones(3)
    assert gradient(x, x.copy()).tolist() == [0, 0, 0]
    with pytest.raises(adgen.DifferentiationError, match="Pass a copy"):
        gradient(x, x[:2])


def test_effects_happen_once_and_in_order(options):
    def f(x, rng, log, state):
        for step in range(2):
            noise = rng.normal(size=2)
            print(step, round(noise[0], 3))
            log.append(step)
            state *= x + noise
        x[0] = 0.0
        return state.sum()

    verify(
        f, {"x": np.ones(2), "rng": np.random.default_rng(0), "log": [], "state": np.ones(2)}, "x", **options
    )


def test_an_exception_leaves_what_the_function_would(options):
    def f(x, state):
        state[0] = x[0] * 2
        return x[5]

    verify(f, {"x": np.ones(2), "state": np.ones(2)}, "x", **options, raises=IndexError)


def test_complex_numbers(options):
    assert adgen.grad(lambda z: (z * z.conjugate()).real + z.imag, **options)(1 + 2j) == 2 + 5j
    verify_call(lambda z: np.abs(np.exp(z)) * z.real, np.array([1 + 2j, 0.3j]), **options)


def clears_the_other(a, b):
    b[0] = 0.0
    return a.sum()


def test_a_write_to_shared_inputs_is_refused_even_if_it_changes_nothing(options):
    x = np.zeros(2)
    with pytest.raises(adgen.DifferentiationError, match="shares"):
        adgen.grad(clears_the_other, **options)(x, x)
