"""Lists that grow by `append` in loops that are decided at run time."""

import math

import numpy as np
import pytest
from harness import TRANSFORMS, verify, verify_call, verify_transform_or_skip
from harness.verification import named_call

import adgen

X = np.array([0.3, -0.7, 0.5])


def trajectory(x, n):
    u, states = x[:2], [x[:2]]
    for _ in range(n):
        u = u + 0.1 * np.array([x[2] * u[1], -np.sin(u[0])])
        states.append(u)
    return np.array(states)


def stacked_along_the_last_axis(x, n):
    states = []
    for t in range(n):
        x = np.tanh(x + t)
        states.append(np.outer(x, x[1:]))
    return np.stack(states, axis=-1)


def summed_losses(x, n):
    losses = []
    for t in range(n):
        losses.append(np.sum(np.sin(t * x)))
    return sum(losses) / len(losses) + np.mean(losses) * np.max(losses)


def summed_arrays(x, n):
    terms = [x]
    for t in range(n):
        terms.append(np.cos(t * x))
    return sum(terms)


def state_is_the_last_item(x, n):
    states, times = [x], [0.0]
    for _ in range(n):
        states.append(states[-1] + times[-1] * np.sin(states[-1]))
        times.append(times[-1] + 0.1)
    return np.array(states).T @ np.array(times) + states[0] * states[-1]


def until_small(x, n):
    norms = []
    while len(norms) < 3 * n and np.sum(x**2) > 1e-2:
        x = 0.6 * np.sin(x)
        norms.append(np.sum(x**2))
    return np.asarray(norms)


def snapshots(x, n):
    u, kept = x.copy(), []
    for t in range(n):
        u[1:] += 0.3 * np.sin(u[:-1])
        if t % 2 == 0:
            kept.append(u.copy())
    return np.vstack(kept)


def filled_before_it_is_appended(x, n):
    states = [x]
    for _ in range(n):
        new = x.copy()
        new[1:] -= x[:-1] ** 2
        x = new
        states.append(x)
    return np.column_stack(states)


def several_appends(x, n):
    values = [1.0]
    for t in range(n):
        if x[t % 3] > 0:
            values.append(x[0] * t)
        else:
            values.append(0.0)
        values += [np.exp(x[1] * t)]
    values.append(x[2])
    return np.cumsum(values)


def nested_loops(x, n):
    rows = []
    for k in range(2):
        for t in range(n):
            if t == 3:
                break
            rows.append(x * np.cos(x * t + k))
    return np.concatenate(rows)


def a_new_list_in_each_pass(x, n):
    table = []
    for i in range(n):
        row = []
        for j in range(n):
            row.append(np.sin(x[0] * i + x[1] * j))
        table.append(np.array(row))
    return np.array(table, dtype=float)


def comprehensions(x, n):
    table = np.array([np.array([x[i % 3] * math.cos(x[j % 3]) for j in range(n)]) for i in range(n)])
    return table @ np.array([v * v for v in table[0]]) + np.sum([v**3 for v in x if v > 0])


def read_back(x, n):
    values = []
    for t in range(n):
        values.append(math.sin(x[0] * t))
    total = values[1] * values[-2]
    for t, value in enumerate(values):
        total += value * values[n - 1 - t] * x[1]
    return total


def same_array_each_time(x, n):
    copies, steps = [], []
    for t in range(n):
        copies.append(x)
        steps.append(t)
    return np.array(steps) @ np.sin(copies)


class Recorder:
    def __init__(self):
        self.history = []

    def note(self, value):
        self.history.append(value)


def kept_in_an_object(x, n):
    recorder = Recorder()
    for t in range(n):
        x = np.sin(x)
        recorder.note(x[1:] * t)
        if t == 2:
            break
    return np.array(recorder.history).sum(axis=0)


def lengths_differ_but_only_the_last_is_read(x, n):
    layers = [x]
    for _ in range(n):
        layers.append(np.concatenate([np.sin(layers[-1]), x[:1]]))
    return layers[-1]


def single_precision(x, n):
    x, states = x.astype(np.float32), []
    for _ in range(n):
        x = np.sin(x)
        states.append(x)
    return np.array(states)


STATIC = [
    trajectory,
    stacked_along_the_last_axis,
    summed_losses,
    summed_arrays,
    state_is_the_last_item,
    until_small,
    snapshots,
    filled_before_it_is_appended,
    several_appends,
    nested_loops,
    a_new_list_in_each_pass,
    comprehensions,
    read_back,
    same_array_each_time,
    kept_in_an_object,
    lengths_differ_but_only_the_last_is_read,
]


@pytest.mark.parametrize("f", STATIC)
def test_they_get_the_static_form(f, setting):
    form = verify_call(f, X, 5, **setting)
    assert form == "static" or setting.get("form") or setting.get("way")


@pytest.mark.sampled(16)
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("f", STATIC)
def test_transforms(f, transform):
    verify_transform_or_skip(f, *named_call(f, (X, 4)), transform=transform)


def test_the_dtype_is_that_of_the_items():
    value, tangent = adgen.tangent(single_precision, form="static")(X, 3, x_d=X)
    assert value.dtype == tangent.dtype == np.float32
    assert value.tolist() == single_precision(X, 3).tolist()


def updated_in_place(x, n):
    u, states = x.copy(), []
    for _ in range(n):
        u += np.sin(u)
        states.append(u)
    return np.array(states)


def a_view_is_written_later(x, n):
    u, heads = x.copy(), []
    for _ in range(n):
        heads.append(u[:2])
    u[0] = u[2] ** 2
    return np.array(heads)


def written_through_the_list(x, n):
    states = [x * 2]
    for _ in range(n):
        states.append(np.sin(states[-1]))
    states[-1][0] = x[1]
    return np.array(states)


def written_on_the_next_pass(x, n):
    u, states = x * 2, []
    for _ in range(n):
        u[0] = u[1] * u[2]
        u = np.sin(u)
        states.append(u)
    return np.array(states)


def ragged_and_joined(x, n):
    parts = []
    for t in range(n):
        parts.append(np.sin(x[: 1 + t % 3]))
    return np.concatenate(parts)


def ragged_and_summed(x, n):
    parts = [x[:1]]
    for t in range(n):
        parts.append(x * t)
    return sum(parts)


def two_steps_back(x, n):
    states = [x, x * x]
    for _ in range(n):
        states.append(np.sin(states[-1]) - states[-2])
    return np.array(states)


def checkpointed(x, n):
    states = []
    # adgen: checkpoint
    for _ in range(n):
        x = np.sin(x)
        states.append(x)
    return np.array(states)


def one_append_reached_twice(x, n):
    recorder = Recorder()
    for t in range(n):
        recorder.note(x * t)
        recorder.note(x * x)
    return np.array(recorder.history)


@pytest.mark.parametrize(
    "f",
    [
        updated_in_place,
        a_view_is_written_later,
        written_through_the_list,
        written_on_the_next_pass,
        ragged_and_joined,
        ragged_and_summed,
        two_steps_back,
        checkpointed,
        one_append_reached_twice,
    ],
)
def test_what_copies_cannot_stand_for_gets_the_general_form(f):
    assert verify_call(f, X, 5) == "general"


def appended_in_an_inner_derivative(x, n):
    seen = []

    def inner(y):
        seen.append(np.sin(y))
        return np.sum(y**3)

    for _ in range(n):
        x = x - 0.1 * adgen.grad(inner)(x)
    return np.array(seen)


def test_a_list_that_outlives_an_inner_derivative():
    assert adgen.adjoint(appended_in_an_inner_derivative).form(X, 5) == "general"


def the_first_item_is_written_later(x, n):
    first = x * 2
    states = [first]
    for t in range(n):
        states.append(x * t)
    first[0] = x[1] ** 2
    return np.array(states)


def test_an_item_from_before_the_loop_stays_a_reference():
    assert verify_call(the_first_item_is_written_later, X, 3) == "static"


def ragged_and_stacked(x, n):
    parts = []
    for t in range(n):
        parts.append(x[: 3 - t // 2])
    return np.array(parts)


def mean_of_none(x, n):
    losses = [np.sin(x[0] * t) for t in range(n)]
    return sum(losses) / len(losses)


def last_of_none(x, n):
    values = []
    for t in range(n):
        values.append(x[0] * t)
    return values[-1]


@pytest.mark.parametrize(
    "f, n, error",
    [
        (ragged_and_stacked, 5, ValueError),
        (stacked_along_the_last_axis, 0, ValueError),
        (last_of_none, 0, IndexError),
        (mean_of_none, 0, ZeroDivisionError),
    ],
)
def test_errors_are_those_of_the_function(f, n, error, options):
    assert verify_call(f, X, 2, **options) == (options["form"] or "static")
    verify_call(f, X, n, raises=error, **options)


@pytest.mark.parametrize("f", [trajectory, summed_arrays, until_small, several_appends])
def test_a_loop_that_never_runs(f):
    assert verify_call(f, X, 0) == "static"


def maybe_empty(x, n):
    return np.sum(np.array([x * t for t in range(n)]), axis=0) + np.sum(x[:1])


def maybe_empty_and_printing(x, n):
    print("once")
    states = []
    while len(states) < n:
        states.append(np.outer(x, np.sin(x + len(states))))
    whole = np.array(states)
    return np.sum(whole**2, axis=0) + whole.ndim * x


def maybe_empty_and_writing(x, n):
    x[0] = x[1] * x[2]
    return np.sum([np.sin(x * t) for t in range(n)], axis=0) + sum([x * t for t in range(n)]) + x[0]


MAYBE_EMPTY = [maybe_empty, maybe_empty_and_printing, maybe_empty_and_writing]


@pytest.mark.parametrize("f", MAYBE_EMPTY)
def test_an_empty_list_gives_what_numpy_makes_of_it(f, options):
    points = [{"x": X, "n": n} for n in (0, 2)]
    assert verify(f, points, "x", **options) == (options["form"] or "static")


@pytest.mark.parametrize("f", MAYBE_EMPTY)
@pytest.mark.sampled(8)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms_of_an_empty_list(f, transform):
    verify_transform_or_skip(f, *named_call(f, (X, 0)), transform=transform)


def typed_and_maybe_empty(x: "float64[:]", n: int):  # noqa: F821
    return np.sum(np.array([np.sin(x * t) for t in range(n)]), axis=0) + x[0]


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_an_empty_list_in_a_generated_module(backend):
    pytest.importorskip(backend)
    verify(typed_and_maybe_empty, [{"x": X, "n": n} for n in (0, 2)], "x", way="cli", backend=backend)


def maybe_no_singles(x, n, verbose):
    if verbose:
        print("once")
    return np.array([np.sin(x[0] * t) for t in range(n)])


@pytest.mark.parametrize("verbose", [False, True])
@pytest.mark.parametrize("n, dtype", [(0, np.float64), (2, np.float32)])
def test_an_empty_list_is_of_double_precision(n, dtype, verbose):
    x = X.astype(np.float32)
    value, tangent = adgen.tangent(maybe_no_singles, form="static")(x, n, verbose, x_d=x)
    assert value.dtype == tangent.dtype == dtype


def rare_snapshots(x, n):
    u, kept = np.outer(x, np.ones(10**4)), []
    for t in range(n):
        if t == 0:
            kept.append(u * u)
    return np.sum(kept)


def test_a_kernel_takes_no_room_for_items_that_never_come():
    pytest.importorskip("numba")
    _, derivative = adgen.tangent(rare_snapshots, backend="numba", form="static")(X[:1], 10**8, x_d=X[:1])
    assert derivative == pytest.approx(2e4 * X[0] ** 2)
