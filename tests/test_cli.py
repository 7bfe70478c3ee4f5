"""The command line: its options, messages, exit statuses and files."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import adgen
from adgen.cli import main

pytestmark = pytest.mark.usefixtures("model")
MODEL = """\
import numpy as np


def loss(w, scale=2.0):
    # the squared length
    return scale * np.sum(w**2)


def norm(x):
    return np.sqrt(x @ x)


def _private(x):
    return x


def no_parameters():
    raise SystemExit("generating must not run this")


no_parameters()
"""
W = np.array([1.0, -2.0])


def test_adjoint_writes_every_public_function():
    assert main(["adjoint", "model.py"]) == 0
    module = runpy.run_path("generated/model_b.py")
    assert [name for name in module if name.endswith("_b")][:2] == ["loss_b", "norm_b"]
    assert "_private_b" not in module
    assert_allclose(module["loss_b"](W)[1], 4 * W)
    assert_allclose(module["loss_b"](W, scale=1.0, out_b=3.0)[1], 6 * W)


def test_tangent_takes_one_seed_for_each_wrt():
    assert main(["forward", "model.py", "-f", "loss", "--wrt", "w,scale"]) == 0
    assert runpy.run_path("generated/model_d.py")["loss_d"](W, w_d=[1.0, 0.0], scale_d=1.0) == (10.0, 9.0)


def test_printing_is_deterministic_and_holds_no_absolute_path(model, tmp_path):
    command = [sys.executable, "-m", "adgen", "reverse", str(model.resolve()), "-o", "-"]
    first, second = (
        subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": seed}, capture_output=True, check=True)
        for seed in "12"
    )
    assert first.stdout == second.stdout
    assert b"def loss_b(w, scale=2.0, *, out_b=1.0):" in first.stdout
    assert str(tmp_path).encode() not in first.stdout
    assert not Path("generated").exists()


def test_version_and_help(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"adgen {adgen.__version__}\n"
    for command in ["", *"adjoint tangent jacobian hessian show check locate retarget refresh".split()]:
        assert main([*command.split(), "--help"]) == 0
        assert capsys.readouterr().out.startswith("usage: adgen")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "usage: adgen"),
        ("ajoint model.py", "Did you mean `adjoint`?"),
        ("adjoint missing.py", "missing.py: no such file"),
        ("adjoint .", "it is a folder"),
        ("adjoint model.py -f los", "Did you mean `loss`?"),
        ("adjoint model.py -f loss --wrt scal", "Did you mean `scale`?"),
        ("adjoint model.py --wrt nothing", "has no parameter `nothing`"),
        ("adjoint model.py --wrt w,w", "distinct names"),
        ("adjoint model.py -f loss --out u", "has no parameter `u`"),
        ("hessian model.py --has-aux", "--has-aux is for an adjoint or a tangent"),
        ("adjoint model.py --type ww=float", "Did you mean `w`?"),
        ("adjoint model.py --type w=float65[:]", "is not a type"),
        ("adjoint model.py --type w=float64[:", "Write it like"),
        ("adjoint model.py --type w", "Write it like"),
        ("adjoint model.py --example sample", "has no function `sample`"),
        ("adjoint model.py --backend jax", "invalid choice"),
        ("retarget missing.py", "no such file"),
        ("retarget model.py -o ./model.py", "will not write over it"),
        ("refresh missing", "no such file"),
        ("refresh model.py", "did not generate"),
    ],
)
def test_bad_usage(command, message, model, capsys):
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err
    assert os.listdir() == ["model.py"]
    assert model.read_text() == MODEL


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"def f(x):\n    return x +\n", "model.py:2:15: syntax error"),
        (b"def f(x):\n    break\n", "model.py:2:5: syntax error"),
        (b"def f(x):\n    return x\0\n", "null bytes"),
        (b"\n\n\ndef f(x):\n    return x  # \xe9\n", "model.py:1:1: cannot read it"),
        (b"# coding: nonsense\n", "model.py:1:1: syntax error"),
        (b"", "model.py:1:1: it has no public function"),
        (b"def f(x):\n    return " + b"-" * 50_000 + b"x\n", "nested too deeply"),
        (b"async def f(x):\n    return x\n", "model.py:1:1: cannot differentiate `f`: it is `async`"),
        (b"def f(x):\n    yield x\n", "model.py:1:1: cannot differentiate `f`: it is a generator"),
        (b"def f(x):\n    y = x\n    return eval('2 * y')\n", "model.py:3:12: cannot differentiate `eval`"),
        (
            b"from scipy.special import pro_cv\ndef f(x):\n    return pro_cv(1, 1, x)\n",
            "model.py:3:12: cannot",
        ),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_refusals(source, message, model, capsys):
    model.write_bytes(source)
    assert main(["adjoint", "model.py"]) == 1
    assert message in capsys.readouterr().err
    assert os.listdir() == ["model.py"]


@pytest.mark.parametrize(
    ("options", "message"),
    [("--backend numba", "Numba needs types"), ("--example no_parameters", "raised SystemExit")],
)
def test_missing_types_are_refused(options, message, capsys):
    assert main(["adjoint", "model.py", *options.split()]) == 1
    assert message in capsys.readouterr().err


def test_functions_that_are_left_out_are_reported(capsys):
    assert main(["adjoint", "model.py", "--wrt", "w"]) == 0
    assert "left out `norm`" in capsys.readouterr().err


def test_only_generated_files_are_replaced(model, capsys):
    assert main(["adjoint", "model.py", "-o", "model.py"]) == 1
    assert "will not write over it" in capsys.readouterr().err
    assert model.read_text() == MODEL
    assert main(["adjoint", "model.py", "-o", "out.py"]) == main(["tangent", "model.py", "-o", "out.py"]) == 0
    assert "def loss_d" in Path("out.py").read_text()


def test_an_output_that_cannot_be_written_is_named(capsys):
    assert main(["adjoint", "model.py", "-o", "model.py/out.py"]) == 1
    assert "adgen: error: model.py" in capsys.readouterr().err


GREEK = MODEL.replace("scale", "σ").replace("squared length", "längd²")
SAVED_AS = {
    "crlf": MODEL.replace("\n", "\r\n").encode(),
    "cr": MODEL.replace("\n", "\r").encode(),
    "bom": MODEL.encode("utf-8-sig"),
    "tabs": MODEL.replace("    ", "\t").encode(),
    "form feed": MODEL.replace("\n\n\n", "\n\f\n").encode(),
    "no final newline": MODEL.rstrip().encode(),
    "encoding line": ("# -*- coding: latin-1 -*-\n" + MODEL.replace("length", "längd")).encode("latin-1"),
    "non-ASCII names": GREEK.encode(),
    "comment like code": MODEL.replace("the squared", '""" \\ \u2028 coding: x; raise SystemExit').encode(),
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=list(SAVED_AS))
def test_files_as_people_save_them(content):
    file = Path("my résumé", "the 'first' model.py")
    file.parent.mkdir()
    file.write_bytes(content)
    assert main(["adjoint", str(file), "-f", "loss"]) == 0
    assert_allclose(runpy.run_path("generated/the 'first' model_b.py")["loss_b"](W)[1], 4 * W)
    assert main(["refresh", "--check", "generated"]) == 0


def test_a_file_name_stays_text(model):
    model.rename(name := 'a"""\nraise SystemExit\n\\.py')
    assert main(["adjoint", name, "-f", "loss", "-o", "out.py"]) == 0
    assert_allclose(runpy.run_path("out.py")["loss_b"](W)[1], 4 * W)
    assert main(["refresh", "--check", "out.py"]) == 0


def test_refresh(model, monkeypatch, capsys):
    assert main(["adjoint", "model.py", "-f", "loss", "--type", "w=float64[:]"]) == 0
    before = Path("generated/model_b.py").read_text()
    assert main(["refresh", "--check", "."]) == 0
    model.write_text(MODEL.replace("w**2", "w**3"))
    monkeypatch.chdir("generated")
    assert main(["refresh", "--check", "model_b.py"]) == 1
    assert "model_b.py:1:1: it is out of date" in capsys.readouterr().err
    assert Path("model_b.py").read_text() == before
    assert main(["refresh", "."]) == main(["refresh", "--check", "."]) == 0
    assert_allclose(runpy.run_path("model_b.py")["loss_b"](W)[1], 6 * W**2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format: 1", "format: 99", "a newer adgen"),
        ('mode: "adjoint"', "mode: adjoint", "header is damaged"),
        ("../model.py", "../moved.py", "moved.py: no such file"),
    ],
)
def test_refresh_reports_a_header_that_it_cannot_follow(old, new, message, capsys):
    assert main(["adjoint", "model.py"]) == 0
    output = Path("generated/model_b.py")
    output.write_text(output.read_text().replace(old, new))
    assert main(["refresh", "generated"]) == 1
    assert message in capsys.readouterr().err


def test_retarget_keeps_the_encoding_and_line_ends(model, capsys):
    model.write_bytes(source := b"# coding: latin-1\r\nimport numpy as xp  # \xe9\r\nx = xp.ones(3)\r\n")
    assert main(["retarget", "model.py", "-o", "gpu.py"]) == 0
    assert Path("gpu.py").read_bytes() == source.replace(b"numpy", b"cupy")
    model.write_text("x = (\n")
    assert main(["retarget", "model.py"]) == 1
    assert "model.py:1:5: syntax error" in capsys.readouterr().err
