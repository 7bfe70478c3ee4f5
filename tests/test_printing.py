"""Generated code keeps the user's names, comments and loops, in statements that can be read."""

import numpy as np
from harness import checked_source, verify

import adgen

RNG = np.random.default_rng(0)
VECTOR, MATRIX = RNG.normal(size=3), 0.4 * RNG.normal(size=(3, 3))


def namesakes(exp_x, x):
    difference = np.exp(x) * exp_x
    return np.sum((np.sin(x) - np.cos(x)) ** 2 * difference)


def test_descriptions_leave_the_users_names_alone():
    source = checked_source(namesakes, ("exp_x", "x"), exp_x=VECTOR, x=2 * VECTOR)
    assert "exp_x2 = np.exp(x)" in source and "difference = exp_x2 * exp_x" in source


def layered(layers, rows):
    total = 0.0
    for row in rows:
        for W, b in layers:
            row = np.tanh(W.T @ row + b)
        total += np.sum(row)
    return total


def test_a_loop_over_items_and_a_transpose_stay_as_they_were_written():
    layers = [(MATRIX, VECTOR), (-MATRIX, 2 * VECTOR)]
    verify(layered, {"layers": layers, "rows": MATRIX}, "layers", way="cli")
    source = adgen.source(adgen.grad(layered))
    assert "for row in rows:" in source and "for W, b in layers:" in source and "W.T @ row" in source


def blurred(image, kernel):
    return np.sum(np.fft.irfft2(np.fft.rfft2(image) * kernel, image.shape) ** 2)


def test_fourier_adjoints_come_in_short_statements():
    source = checked_source(blurred, "image", image=MATRIX, kernel=1j * MATRIX[:, :2])
    assert "(\n" not in source and "=None" not in source and "refuse_if" not in source


def doubled(u):
    return 2 * u


def from_the_second_on(x):
    # a remark on the call
    y = doubled(x[np.s_[1:]])
    return np.sin(
        y,
    ).sum()


def test_an_inlined_call_keeps_its_comment_and_a_long_statement_is_marked_as_cut():
    source = checked_source(from_the_second_on, "x", x=VECTOR)
    assert "# a remark on the call" in source and ": return np.sin( ...\n" in source
