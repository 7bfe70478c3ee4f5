"""An exception inside generated code leads back to the user's line."""

import dataclasses
import runpy
import traceback
from pathlib import Path

import numpy as np
import pytest

import adgen
from adgen.cli import main

pytestmark = pytest.mark.usefixtures("model")
MODEL = """\
import numpy as np


def residual(w, y):
    scaled = 2.0 * w
    return scaled - y


def loss(w: "float64[:]", y: "float64[:]"):
    total = 0.0
    for _ in range(3):
        total += np.sum(residual(w, y) ** 2)
    return total
"""
CALL, FAULT = 'model.py", line 12, in loss', 'model.py", line 6, in residual\n    return scaled - y'


@pytest.mark.parametrize("options", [{}, {"form": "general"}, {"backend": "numba"}], ids=str)
@pytest.mark.parametrize("mode", ["adjoint", "tangent"])
def test_the_traceback_shows_the_users_lines(mode, options):
    derivative = getattr(adgen, mode)(runpy.run_path("model.py")["loss"], **options)
    with pytest.raises(ValueError, match="broadcast") as caught:
        derivative(np.ones(2), np.ones(3), **{"w_d": np.ones(2)} if mode == "tangent" else {})
    shown = "".join(traceback.format_exception(caught.value))
    assert shown.index(CALL) < shown.index(FAULT)


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    limit: float


def test_an_exception_that_takes_no_note_is_raised_as_it_is():
    def bounded(x):
        if x > 1.0:
            raise Frozen(1.0)
        return x

    with pytest.raises(Frozen):
        adgen.grad(bounded, form="static")(2.0)


def test_locate_follows_a_traceback_of_a_module(capsys):
    assert main(["adjoint", "model.py", "-f", "loss", "-o", "loss_b.py"]) == 0
    with pytest.raises(ValueError, match="broadcast") as caught:
        runpy.run_path("loss_b.py")["loss_b"](np.ones(2), np.ones(3))
    assert main(["locate", "loss_b.py", str(traceback.extract_tb(caught.tb)[-1].lineno)]) == 0
    printed = capsys.readouterr().out
    assert printed.index(CALL) < printed.index(FAULT) and "derivative" not in printed

    lines = Path("loss_b.py").read_text().split("\n")
    reverse = lines.index("        # model.py:5: scaled = 2.0 * w") + 2
    assert main(["locate", "loss_b.py", str(reverse)]) == 0
    assert "the derivative of your code" in capsys.readouterr().out


def test_locate_refuses_what_it_cannot_answer(capsys):
    assert main(["adjoint", "model.py", "-f", "loss", "-o", "loss_b.py"]) == 0
    assert main(["locate", "loss_b.py", "1"]) == main(["locate", "model.py", "6"]) == 2
    Path("model.py").write_text("\n" + MODEL)
    assert main(["locate", "loss_b.py", "22"]) == 1
    assert "out of date" in capsys.readouterr().err
