"""Each rewrite shows in the generated code where it is safe, and the derivative is right where it is not."""

import numpy as np
import pytest
from harness import checked_source, verify

import adgen

RNG = np.random.default_rng(0)
VECTOR, MATRIX = RNG.normal(size=3), 0.4 * RNG.normal(size=(3, 3))


def layer(A, v, y):
    return 0.5 * np.sum((y - np.tanh(A @ y + v)) ** 2)


def test_constants_cancel_and_temporaries_are_named_for_their_role():
    source = checked_source(layer, ("A", "v"), A=MATRIX, v=VECTOR, y=2 * VECTOR)
    assert source.count("chain") == 1 and "2 *" not in source
    assert "tanh_input = A @ y + v" in source


def test_a_saturated_slope_still_stops_infinity():
    def saturated(w, x):
        return np.sum(np.tanh(w * x))

    def root_of_saturated(w):
        return np.sum(np.sqrt(1.0 - np.tanh(w)))

    assert adgen.grad(saturated)(np.ones(2), np.array([np.inf, 0.0])).tolist() == [0.0, 0.0]
    assert adgen.tangent(saturated)(np.ones(1), np.array([np.inf]), w_d=np.ones(1)) == (1.0, 0.0)
    assert adgen.grad(root_of_saturated)(np.array([800.0])).tolist() == [0.0]


def test_a_hazard_stored_through_one_view_guards_the_others():
    def stored(w, x):
        scale = np.ones(2)
        seen = scale[::-1]
        scale[:] = 1.0 / x
        return (w * seen)[0]

    with np.errstate(divide="ignore"):
        assert adgen.grad(stored)(np.ones(2), np.array([0.0, 2.0])).tolist() == [0.5, 0.0]


def iterated(A, x, steps):
    for _ in range(steps):
        x = np.sin(A @ x)
    return x @ x


def iterated_in_place(A, x, steps):
    x, A = x.copy(), A.copy()
    for _ in range(steps):
        x[:] = np.sin(A @ x + 1.0)
        A[0] = x
    return x @ x


@pytest.mark.parametrize("steps", [0, 3, 70])
def test_outer_products_are_added_together(steps):
    assert "add_outer_later(" in checked_source(iterated, "A", A=2.5 * MATRIX, x=VECTOR, steps=steps)


def test_outer_products_do_not_wait_if_their_sum_is_read():
    assert "add_outer_later(" not in checked_source(iterated_in_place, "A", A=MATRIX, x=VECTOR, steps=4)


def picked(scores, labels):
    return np.sum(np.sin(scores[np.arange(len(labels)), labels]))


def picked_from_one_row(scores, labels):
    return np.sum(np.sin(scores[np.arange(1), labels]))


def picked_twice(scores, labels):
    rows = np.arange(len(labels))
    rows[1] = 0
    return np.sum(np.sin(scores[rows, labels]))


@pytest.mark.parametrize("function", [picked, picked_from_one_row, picked_twice])
def test_an_index_that_cannot_repeat_needs_no_scatter(function):
    source = checked_source(function, "scores", scores=MATRIX, labels=np.array([1, 1, 2]))
    assert ("add.at" in source) == (function is not picked)


def relaxed(u):
    u = u.copy()
    for i in range(1, len(u)):
        u[i] = u[i - 1] + u[i] * u[i]
    return u @ u


def test_an_element_is_read_and_saved_once():
    source = checked_source(relaxed, "u", u=VECTOR)
    assert "u[i] = u[i - 1] + u_i * u_i" in source and "tape.append(u_i)" in source
    assert "u_b[i] = 0" not in source


def distances(x):
    return np.sum(np.exp(-np.sum((x[:, None, :] - x[None, :, :]) ** 2, axis=2)))


def test_a_new_axis_needs_no_array_of_zeros():
    assert "zeros" not in checked_source(distances, "x", x=MATRIX)


def growth(x, rate, steps):
    for _ in range(steps):
        x = (rate * x) * x
    return np.sum(x)


def test_a_scaled_array_is_not_saved_beside_the_array():
    assert "tape.append(x)" in checked_source(growth, ("x", "rate"), x=VECTOR, rate=0.5, steps=3)


def applied_twice(A, x, steps):
    for _ in range(steps):
        x = np.tanh(np.tanh(A @ x) @ A)
    return np.sum(x)


def applied_and_cleared(A, x, steps):
    A = A.copy()
    for step in range(steps):
        A[step % 2] = 0.5
        x = np.tanh(np.tanh(A @ x) @ A)
    return np.sum(x)


@pytest.mark.parametrize("function", [applied_twice, applied_and_cleared])
def test_outer_products_are_all_added_however_many_are_put_off(function):
    A = np.random.default_rng(0).normal(size=(4, 5))
    points = [{"A": A, "x": np.linspace(-1.0, 1.0, 5), "steps": steps} for steps in (0, 1, 32, 33, 70)]
    assert verify(function, points, "A") == "static"


def epidemic(rate, days):
    susceptible, infected, history = 0.99, 0.01, np.zeros(days)
    for day in range(days):
        new = rate * susceptible * infected
        susceptible -= new
        infected += new
        history[day] = infected
    return history @ history


def test_a_variable_is_saved_before_its_update_and_an_element_is_read_before_its_clearing():
    source = checked_source(epidemic, "rate", rate=0.5, days=4)
    assert source.index("tape.append(") < source.index("susceptible -= new\n        infected += new")
    assert "infected_b += history_b[day]\n        history_b[day] = 0" in source


def nested_saves(x, steps):
    y = x
    for _ in range(steps):
        for _ in range(2):
            y = np.sin(y)
        x = np.cos(x)
        for _ in range(2):
            y = np.sin(y * x)
    return y @ x


def test_a_save_is_not_moved_past_an_inner_loop_that_saves():
    assert "x2 = np.cos(x)" in checked_source(nested_saves, "x", x=VECTOR, steps=3)


def two_squares(x, y):
    return np.sum(3.0 * (x - y) ** 2 - np.sin(x) ** 2) + np.sum(np.sum(np.outer(x, y) ** 2, axis=1) ** 2)


def squares_around_a_store(x, y):
    u = x * y
    terms = u**2 + x * y[:1] + x[:1] ** 2
    u[0] = y[1]
    return np.sum(terms) + np.sum(u * x)


def test_a_tangent_sums_its_products_without_an_array_of_them():
    arguments = {"x": VECTOR, "y": VECTOR[::-1] + 1}
    for function in (two_squares, squares_around_a_store):
        verify(function, arguments, ("x", "y"))
    source = adgen.source(adgen.tangent(two_squares), **arguments, x_d=VECTOR)
    assert source.split("\n\n\n")[1].count(".dot(") == 3 and "2 * sum_along(" in source


def test_a_value_saved_for_its_shape_is_not_computed_with():
    def windows(x, w):
        total = 0.0
        for i in range(len(x) - len(w)):
            doubled = 2.0 * x[i : i + 40]
            shifted = doubled + 1.0
            total += np.sum(np.sin(shifted)) + np.sum(np.sin(doubled + w))
        return total

    assert "outline(doubled)" in checked_source(windows, "x", x=RNG.normal(size=42), w=RNG.normal(size=40))


def test_an_update_of_a_whole_array_copies_nothing():
    def normalised(x):
        weights = np.exp(x)
        weights /= weights.sum(axis=1, keepdims=True)
        weights *= weights
        return np.sum(weights * x)

    assert "copy" not in checked_source(normalised, "x", x=MATRIX)


def test_an_update_that_a_view_sees_stays_in_place():
    def viewed(x):
        weights = np.exp(x)
        row = weights[0]
        weights /= weights.sum()
        return np.sum(row * x)

    assert "weights[...] = " in checked_source(viewed, "x", x=MATRIX)


def test_a_cleared_slice_is_assigned_and_not_added_to():
    def shifted(x):
        y = x.copy()
        y[1:] = np.sin(y[1:]) * x[:-1]
        return y @ y

    assert "y_b[1:] = 0" not in checked_source(shifted, "x", x=VECTOR)
