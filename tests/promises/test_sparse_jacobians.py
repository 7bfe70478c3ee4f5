"""A sparse Jacobian has every entry, whatever was called before, and takes few directions."""

import collections
import itertools
import pickle
import random
import types

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.sparse
from numpy.testing import assert_allclose

import adgen
from adgen.sparsity.colouring import colours_for
from adgen.sparsity.patterns import Pattern
from adgen.sparsity.planning import plan

X = np.array([0.5, -1.5, 2.0, 0.25, -3.0])
SETTINGS = {"order": [0, 1]}


def expect_dense_answers(f, calls, form=None):
    sparse, dense = adgen.jacobian(f, sparse=True, form=form), adgen.jacobian(f)
    for args in calls:
        got = sparse(*args).toarray()
        assert_allclose(got, dense(*args).reshape(got.shape), atol=1e-14)


def stencil(x):
    return x[2:] * x[:-2] - x[1:-1] ** 2


def gathered(x, index):
    return x[index] ** 2


def branching(x):
    return x[:2] ** 2 if x[0] > 0 else x[-2:] ** 3


def stored(x, index):
    y = np.zeros(4)
    y[index] = x[:2] ** 2
    np.add.at(y, index, x[2:4])
    return y


def until_small(x):
    while np.abs(x[0]) > 0.3:
        x = 0.4 * np.roll(x, 1)
    return x


def through_a_stored_index(x):
    where = np.zeros(1, int)
    view = where[:]
    view[0] = int(x[0] > 0)
    return x[where] ** 2


FLIPPED = [(X,), (-X,), (X[::-1].copy(),), (X,)]
CHANGES = {
    "sizes": (stencil, [(X,), (X[:4],), (np.tile(X, 2),), (X,)]),
    "zeros": (stencil, [(0 * X,), (X,)]),
    "zero weights": (lambda x, w: w @ x, [(X, np.eye(5)), (X, np.ones((5, 5)))]),
    "index array": (gathered, [(X, np.array([0, 1])), (X, np.array([4, 4]))]),
    "index list": (gathered, [(X, [0, 1]), (X, [4, 2])]),
    "mask": (gathered, [(X, X > 0), (X, X < 1)]),
    "own mask": (lambda x: x[x > 0] ** 2, FLIPPED),
    "branch": (branching, FLIPPED),
    "store": (stored, [(X, np.array([0, 1])), (X, np.array([3, 3]))]),
    "shift": (lambda x, k: np.roll(x, k) * x, [(X, 1), (X, 2)]),
    "axis": (lambda x, k: np.sum(x**2, axis=k), [(np.outer(X, X), 0), (np.outer(X, X), 1)]),
    "slice": (lambda x, k: x[k : k + 2] ** 2, [(X, 1), (X, 2)]),
    "trip count": (until_small, FLIPPED),
    "stored index": (through_a_stored_index, FLIPPED),
    "argsort": (lambda x: x[np.argsort(x)[:2]], FLIPPED),
    "argmax": (lambda x: x[np.argmax(x)] * x[:2], FLIPPED),
    "selections": (lambda x: np.sort(x) + np.maximum(x, x[::-1]) + np.where(x > 0, x[0], x[1]), FLIPPED),
    "Python's max": (lambda x: np.array([max(x[0], x[1]), min(x[2], x[3], x[4])]), FLIPPED),
    "interp": (lambda x, at: np.interp(at, np.arange(5.0), x), [(X, X[:1]), (X, X[:1] + 3)]),
    "bincount": (lambda x, i: np.bincount(i, x[:2], 3), [(X, np.array([0, 1])), (X, np.array([2, 0]))]),
    "repeat": (lambda x, n: np.repeat(x[:2], n), [(X, np.array([1, 2])), (X, np.array([2, 1]))]),
    "matrix": (lambda x, a: a @ x**2, [(X, scipy.sparse.eye_array(5, k=k).tocsr()) for k in (1, -1)]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_pattern_is_not_kept_past_a_change(change, form):
    expect_dense_answers(*CHANGES[change], form)


def looked_up(x):
    return x[SETTINGS["order"]] ** 2


def turned(queue):
    queue.rotate()
    return queue


@pytest.mark.parametrize(
    ("f", "holder", "change"),
    [
        (gathered, np.array([0, 1]), lambda index: index.__iadd__(1)),
        (gathered, list(range(5)) * 20, list.reverse),
        (
            lambda x, grid: x[grid.edges] ** 2,
            types.SimpleNamespace(edges=np.arange(2)),
            lambda g: g.edges.fill(3),
        ),
        (lambda x, queue: x[queue[0]] * x[:1], collections.deque(range(5)), turned),
        (lambda x, chosen: x[np.array(sorted(chosen))[-1:]], {0}, lambda s: s.add(len(s))),
        (lambda x, _: looked_up(x), SETTINGS, lambda settings: settings.update(order=[3, 2])),
    ],
)
def test_a_pattern_is_not_kept_past_a_change_in_place(f, holder, change):
    def calls():
        for _ in range(2):
            yield X, holder
            change(holder)

    expect_dense_answers(f, calls())


def by_generator(x, rng):
    return x[rng.permutation(5)[:2]] ** 2


def by_global_generator(x, rng):
    return x[np.random.permutation(5)[:2]] ** 2


def by_pythons_generator(x, rng):
    return x[random.randrange(5)] ** 2 * np.ones(2)


def by_unseeded_generator(x, rng):
    return x[np.random.default_rng().permutation(5)[:2]] ** 2


@pytest.mark.parametrize(
    "f", [by_generator, by_global_generator, by_pythons_generator, by_unseeded_generator]
)
def test_a_pattern_follows_random_draws(f):
    jacobian, rng = adgen.jacobian(f, sparse=True, with_value=True), np.random.default_rng(0)
    for _ in range(8):
        value, matrix = jacobian(X, rng)
        assert_allclose(matrix @ X, 2 * value)


def test_an_array_passed_twice_and_written():
    def f(x, a, b):
        a[0] = 2
        return x[b] ** 2

    index = np.array([0, 1])
    value, matrix = adgen.jacobian(f, sparse=True, with_value=True)(X, index, index[:])
    assert_allclose(matrix @ X, 2 * value)


def test_an_error_comes_after_the_effects_before_it(capsys):
    def f(x, counts):
        print("ran")
        counts[0] += 1
        return x[9] * x

    counts = np.zeros(1, int)
    with pytest.raises(IndexError):
        adgen.jacobian(f, sparse=True)(X, counts)
    assert (counts[0], capsys.readouterr().out) == (1, "ran\n")


def test_the_pattern_is_structural_and_tight(form):
    matrix = adgen.jacobian(stencil, sparse=True, form=form)(np.zeros(30))
    assert isinstance(matrix, scipy.sparse.csr_array) and matrix.nnz == 3 * 28


def test_a_caller_may_change_the_matrix():
    jacobian = adgen.jacobian(stencil, sparse=True)
    jacobian(np.zeros(5)).eliminate_zeros()
    assert_allclose(jacobian(X).toarray(), adgen.jacobian(stencil)(X))


def arrow(x):
    return np.concatenate([stencil(x) + x[0], [np.sum(x**2), np.sum(x**3)]])


def test_a_few_dense_rows_and_columns_need_few_directions():
    x = np.linspace(1, 2, 200)
    matrix = adgen.jacobian(arrow, sparse=True)(x)
    assert_allclose(matrix.toarray(), adgen.jacobian(arrow)(x))
    found = plan(Pattern(*matrix.tocoo().coords, matrix.shape), None)
    assert found.forward.count + found.backward.count <= 6


def five_points(u):
    return (u[2:, 1:-1] + u[:-2, 1:-1]) * (u[1:-1, 2:] - u[1:-1, :-2]) + np.sin(u[1:-1, 1:-1])


def expect_products(matrix, f, x):
    direction = np.random.default_rng(0).normal(size=x.shape)
    want = adgen.tangent(f)(x, **{f"{f.__code__.co_varnames[0]}_d": direction})[1]
    assert_allclose(matrix @ direction.ravel(), want.ravel(), atol=1e-10)


def test_a_grid_needs_no_more_directions_than_a_row_has_entries():
    u = np.random.default_rng(0).random((41, 30))
    matrix = adgen.jacobian(five_points, sparse=True)(u)
    expect_products(matrix, five_points, u)
    assert plan(Pattern(*matrix.tocoo().coords, matrix.shape), None).forward.count == 5


@pytest.mark.parametrize("seed", range(6))
def test_no_row_holds_a_colour_twice(seed):
    rng = np.random.default_rng(seed)
    offsets = [0, *rng.choice(np.arange(1, 30), 1 + seed % 3, replace=False)]
    rows = np.repeat(np.arange(900), len(offsets))
    columns = (rows + np.tile(offsets, 900)) % (900 + seed)
    colours = colours_for(rows, columns, 900, 920)
    assert len(set(zip(rows, colours[columns], strict=True))) == len(rows)
    assert np.array_equal(np.flatnonzero(colours >= 0), np.unique(columns))


def smoothed(x):
    return np.convolve(np.tanh(x), np.arange(1.0, 71.0))


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize(("f", "shape"), [(five_points, (150, 130)), (smoothed, 200)], ids=["large", "wide"])
def test_directions_in_several_blocks(f, shape, mode, form):
    x = np.random.default_rng(0).random(shape)
    expect_products(adgen.jacobian(f, sparse=True, mode=mode, form=form)(x), f, x)


def test_hessians_of_several_arguments(form):
    def f(x, y):
        return np.sum(stencil(x) ** 2) + np.sum(x[:2] * y**2)

    sparse = adgen.hessian(f, ("x", "y"), sparse=True, form=form)(X, X[:2])
    dense = adgen.hessian(f, ("x", "y"))(X, X[:2])
    for i, j in itertools.product(range(2), repeat=2):
        assert_allclose(sparse[i][j].toarray(), dense[i][j])


def test_dtypes_and_empty_patterns(form):
    assert adgen.jacobian(stencil, sparse=True, form=form)(X.astype(np.float32)).dtype == np.float32
    waves = adgen.jacobian(lambda x: np.exp(1j * x), sparse=True, form=form)(X)
    assert_allclose(waves.diagonal(), 1j * np.exp(1j * X))
    constant = adgen.jacobian(lambda x: np.ones(2), sparse=True, form=form)(X)
    assert constant.shape == (2, 5) and constant.nnz == 0


def test_an_integral_of_a_matrix():
    def f(p, end):
        return scipy.integrate.quad_vec(lambda t: p * t, 0, end)[0]

    by_p, by_end = adgen.jacobian(f, (0, 1), sparse=True)(np.ones((2, 1)), 2.0)
    assert_allclose(by_p.toarray(), 2 * np.eye(2))
    assert_allclose(by_end.toarray(), [[2], [2]])


def test_with_least_squares_after_pickling():
    jacobian = pickle.loads(pickle.dumps(adgen.jacobian(arrow, sparse=True)))
    target = arrow(np.linspace(1, 2, 8))
    fit = scipy.optimize.least_squares(lambda x: arrow(x) - target, np.linspace(1.05, 1.9, 8), jacobian)
    assert fit.cost < 1e-10


@pytest.mark.sampled(0)
def test_on_numba():
    jacobian = adgen.jacobian(gathered, sparse=True, backend="numba")
    for index in (np.array([0, 1]), np.array([4, 4])):
        assert_allclose(jacobian(X, index).toarray(), 2 * X * np.eye(5)[index])
