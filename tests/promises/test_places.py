"""Where a function may live, and that its derivative is always that of the code that runs."""

import functools
import importlib
import linecache
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numba
import numpy as np
import pytest
import sympy

import adgen

CUBE = "def f(x):\n    return x**3\n"


def run_script(folder, text):
    (script := folder / "script.py").write_text(textwrap.dedent(text))
    extra = {"PYTHONPATH": str(Path(adgen.__file__).parents[1]), "IPYTHONDIR": str(folder)}
    done = subprocess.run([sys.executable, script], env=os.environ | extra, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_a_script_and_notebook_cells(tmp_path):
    printed = run_script(
        tmp_path,
        r"""
        import adgen
        from IPython.core.interactiveshell import InteractiveShell

        def f(x):
            return x**3

        print(adgen.grad(f)(2.0))
        cell = InteractiveShell.instance().run_cell
        cell("import adgen, math\ndef helper(x):\n    return x * x")
        cell("def f(x):\n    return 3 * helper(x) * math.cos(0)")
        cell("both = [adgen.grad(f, form=form) for form in ('static', 'general')]")
        cell("print(*(g(2.0) for g in both))")
        cell("def helper(x):\n    return x")
        cell("print(*(g(2.0) for g in both))")
        """,
    )
    assert printed == ["12.0", "12.0", "12.0", "3.0", "3.0"]


def test_a_package_with_relative_imports(tmp_path, monkeypatch, form):
    (package := tmp_path / f"package_{form}").mkdir()
    (package / "__init__.py").write_text("")
    (package / "parts.py").write_text(CUBE)
    model = "from . import parts\ndef g(x):\n    from .parts import f\n    return f(x) + parts.f(x)\n"
    (package / "model.py").write_text(model)
    monkeypatch.syspath_prepend(tmp_path)
    assert adgen.grad(importlib.import_module(f"{package.name}.model").g, form=form)(2.0) == 24


@pytest.mark.parametrize("library", ["numpy", "math"])
def test_lambdify(library, form):
    t = sympy.Symbol("t")
    expression = sympy.sin(t) ** 2 * sympy.exp(t)
    slope = adgen.grad(sympy.lambdify(t, expression, library, cse=True), form=form)(0.5)
    assert slope == pytest.approx(float(expression.diff(t).subs(t, 0.5)), rel=1e-12)


@numba.njit(parallel=True)
def squares(x):
    total = 0.0
    for i in numba.prange(len(x)):
        total += x[i] ** 2
    return total


def test_under_njit(form):
    assert adgen.grad(squares, form=form)(np.arange(3.0)).tolist() == [0, 2, 4]


@pytest.mark.parametrize("inner", [squares, adgen.differentiable(squares.py_func)], ids=["njit", "adgen"])
def test_a_wrapper_is_not_taken_for_what_it_wraps(inner, form):
    @functools.wraps(inner)
    def tripled(x):
        return 3 * inner(x)

    vars(tripled).update(vars(inner))
    for f in (tripled, lambda x: tripled(x)):
        assert adgen.grad(f, form=form)(np.ones(2)).tolist() == [6, 6]


def test_a_wrapper_with_a_signature_of_its_own(form):
    def scaled(factor, x):
        return factor * x * x

    @functools.wraps(scaled)
    def wrapper(x):
        return scaled(3.0, x)

    assert adgen.grad(wrapper, form=form)(2.0) == 12


def test_no_source(form):
    exec(CUBE, namespace := {})
    with pytest.raises(adgen.DifferentiationError, match="the source of `f` is not available"):
        adgen.grad(namespace["f"], form=form)(2.0)
    assert adgen.grad(lambda x: x * namespace["f"](2.0), form=form)(1.0) == 8


FILES = {
    "crlf": CUBE.replace("\n", "\r\n").encode(),
    "bom": b"\xef\xbb\xbf" + CUBE.encode(),
    "tabs and a form feed": ("\f\n" + CUBE.replace("    ", "\t")).encode(),
    "latin-1": "# coding: latin-1\ndef f(x):\n    été = x  # très\n    return été**3\n".encode("latin-1"),
    "greek": 'def f(θ):\n    """\'\'\' \\"""\n'.replace("\\", "").encode()
    + '    return θ**3  # """ \\\n'.encode(),
}


@pytest.mark.parametrize("kind", FILES)
def test_ordinary_files(kind, module_from, form):
    assert adgen.grad(module_from(FILES[kind], "a folder").f, form=form)(2.0) == 12


def test_a_file_edited_after_import(module_from, form):
    module = module_from(CUBE)
    Path(module.__file__).write_text(CUBE.replace("3", "4.0"))
    with pytest.raises(adgen.DifferentiationError, match="no longer matches the loaded function `f`"):
        adgen.grad(module.f, form=form)(2.0)


def test_blank_lines_inside_a_function(module_from, form):
    text = "def f(x):\n    x = x * x\n\n\n    def g(y):\n        return y * x\n\n\n    return g(3.0)\n"
    assert adgen.grad(module_from(text).f, form=form)(2.0) == 12


def test_another_function_is_half_edited_after_import(module_from, form):
    text = "def f(x):\n    # adgen: checkpoint\n    for _ in range(2):\n        x = x * x\n    return x\n"
    module = module_from(text)
    Path(module.__file__).write_text(text + "\n\ndef g(x:\n")
    assert adgen.grad(module.f, form=form)(2.0) == 32


def test_an_edited_helper_counts_once_it_is_reloaded(module_from, options):
    helper = module_from(CUBE)
    gradient = adgen.grad(lambda x: helper.f(x), **options)
    assert gradient(2.0) == 12
    Path(helper.__file__).write_text(CUBE.replace("3", "4.0"))
    linecache.clearcache()
    assert gradient(2.0) == 12
    helper.__spec__.loader.exec_module(helper)
    assert gradient(2.0) == 32


MODEL = """
import enum
import types

class Base:
    scale = 2.0
    def term(self, x):
        return x * self.scale

class Model(Base):
    pass

class Level(enum.Enum):
    LOW = 1.0

def helper(x, power=1):
    return x**power

helper.weight = 1.0
model, table, flag, options = Model(), {"a": [1.0]}, True, types.SimpleNamespace(gain=1.0)

def f(x):
    y = model.term(x) * table["a"][-1] * getattr(model, "extra", 1.0) * Base.scale * abs(Level.LOW.value)
    return helper(y if flag else -y)

def g(x):
    return x * helper.weight * options.gain
"""
CHANGES = [
    "Base.scale = 3.0",
    "Model.scale = 3.0",
    "model.scale = 3",
    "Model.term = lambda self, x: 5 * x",
    "Model.term = staticmethod(lambda x: 5 * x)",
    "Model.scale = property(lambda self: 7.0)",
    "Model.extra = 4.0",
    "model.extra = 4.0",
    "model.term = lambda x: 9 * x",
    "table['a'].append(6.0)",
    "flag = False",
    "abs = lambda x: 8.0",
    "helper.__defaults__ = (2,)",
    "helper.__code__ = (lambda x, power: 3 * x).__code__",
    "helper.weight = 2.0",
    "options.gain = 2.0",
]


@pytest.mark.parametrize("change", CHANGES)
def test_nothing_is_frozen(change, module_from, options):
    module = module_from(f"{MODEL}\ndef change():\n    global flag, abs\n    {change}\n")
    derivatives = [adgen.value_and_grad(function, **options) for function in (module.f, module.g)]
    before = [derivative(1.0) for derivative in derivatives]
    module.change()
    after = [derivative(1.0) for derivative in derivatives]
    assert after != before
    for function, (value, slope) in zip((module.f, module.g), after, strict=True):
        assert (value, slope) == (function(1.0), (function(2.0) - function(0.0)) / 2)
