"""`adgen show`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from adgen.cli import main

pytestmark = pytest.mark.usefixtures("model")
MODEL = """\
import collections

import numpy as np
from scipy import special


def squash(u):
    return np.tanh(u)


def iterate(x, data, steps):
    scale = data * 2.0
    for _ in range(steps):
        x = np.sin(x) * scale  # [bold] stays text
    y = squash(x)
    return np.sum(y)


def overwrite(x):
    y = np.sin(x)
    z = y * y
    print("halfway")
    y[0] = 0.0
    return np.sum(np.sort(z) * x + y)


def neuron(x):
    return np.tanh(2.0 * x + 1.0)


def accumulate(x):
    start = x
    x += 1.0
    return x * start


def queued(x):
    return collections.deque([x]).pop().sum()


def no_rule(x):
    return special.kei(x).sum()


def vector():
    return np.ones(3)


class Model:
    def __init__(self):
        self.w = np.ones(3)

    def loss(self, x):
        return self.w @ x


def model_and_vector():
    return Model(), vector()
"""
TYPED = ["--type", "x=float64[:]"]


@pytest.fixture
def show(capsys):
    def run(function, *options, status=0):
        assert main(["show", "model.py", "-f", function, *options]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


def test_source_and_derivative_are_side_by_side_and_plain(show):
    text = show("iterate")
    assert re.match(r"def iterate\(x, data, steps\): +\| def iterate_b\(", text)
    assert "\ndef squash(u):" in text
    assert "\x1b" not in text
    assert not Path("generated").exists()


def test_the_derivative_is_the_one_that_adjoint_writes(show, capsys):
    shown = [line.partition(" | ")[2] for line in show("iterate").splitlines() if " |" in line]
    assert main(["adjoint", "model.py", "-f", "iterate", "-o", "-"]) == 0
    assert "\n".join(shown).strip() in capsys.readouterr().out


def test_a_terminal_gets_colour(show, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.delenv("NO_COLOR", raising=False)
    text = show("iterate")
    assert "\x1b[" in text
    assert "[bold] stays text" in text


def test_form_activity_and_saved_values(show):
    text = show("iterate")
    assert re.search(r"^form: +static", text, re.M)
    assert re.search(r"^active: (.*)", text, re.M)[1].split(", ") == ["x", "y", "out"]
    assert re.search(r"^saved: +x.*: on the tape", text, re.M)
    assert "y_old: copied before a store" in show("overwrite", *TYPED)


def test_saved_temporaries_go_by_their_names_in_the_code(show):
    assert re.search(r"^saved: +tanh_input: kept in a variable", show("neuron", *TYPED), re.M)


def test_tangent(show):
    text = show("iterate", "--mode", "tangent")
    assert "def iterate_d(" in text
    assert re.search(r"^saved: +nothing", text, re.M)


@pytest.mark.parametrize("mode", ["jacobian", "hessian"])
def test_jacobians_and_hessians(show, mode):
    text = show("iterate", "--mode", mode)
    assert f"def iterate_{mode}(" in text and "active:" not in text
    assert "for the example: static" in show("Model.loss", "--mode", mode, "--example", "model_and_vector")


def test_what_runs_outside_kernels(show):
    text = show("overwrite", *TYPED, "--backend", "numba")
    assert re.search(r"^compiled: +\d kernel", text, re.M)
    assert re.search(r'^in NumPy: +model.py:\d+: print\("halfway"\)', text, re.M)
    assert re.search(r"^called back: np.sort", text, re.M)


def test_a_function_that_is_left_to_run_time(show):
    assert "derived at the first call, because it is a method" in show("Model.loss")
    text = show("Model.loss", "--wrt", "self", "--example", "model_and_vector")
    assert "for the example: static" in text and re.findall(r"\| def (\w+)", text) == ["loss_b"]
    assert "for the example: general, because" in show("queued", "--example", "vector")
    assert "no IR until run time" in show("Model.loss", "--stage", "ir", status=1)


def test_stages(show):
    assert show("squash", "--stage", "ast").startswith("FunctionDef(name='squash'")
    assert "reverse loop" not in show("iterate", "--stage", "ir")
    differentiated = show("iterate", "--stage", "differentiated")
    assert "reverse loop" in differentiated
    assert "push(" not in differentiated
    assert "push(" in show("iterate", "--stage", "add_tapes")
    assert show("accumulate", "--stage", "ir").startswith("function accumulate(")


def test_bad_usage(show):
    assert "Did you mean `add_tapes`?" in show("squash", "--stage", "add_tape", status=2)
    assert "Did you mean `squash`?" in show("sqash", status=2)
    assert "one function" in show("squash", "-f", "iterate", status=2)
    assert main(["show", "model.py"]) == 2


def test_a_refusal_names_its_line(show):
    assert re.match(r"model.py:\d+:\d+: cannot differentiate", show("no_rule", *TYPED, status=1))


def test_rich_and_astor_are_imported_lazily():
    script = (
        "import sys; from adgen.cli import main; assert main(['show', 'model.py', '-f', 'squash']) == 0; "
        "assert not {'rich', 'astor'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
