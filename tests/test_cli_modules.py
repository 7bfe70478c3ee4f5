"""What modules from the command line do: with and without types, alone, and with the runtime."""

import contextlib
import importlib
import runpy
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from adgen.cli import main

X = np.array([1.0, 2.0, 3.0])


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("ADGEN_DEBUG", "1")
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in ("model", "settings", "lab")]:
        del sys.modules[name]


def save(path, source):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("import numpy as np\n" + textwrap.dedent(source))
    importlib.invalidate_caches()


def derivative(source, options="", mode="adjoint", name="f", path="model.py"):
    save(path, source)
    assert main([mode, path, "-f", name, "-o", "out.py", *shlex.split(options)]) == 0
    return runpy.run_path("out.py")[name.replace(".", "_") + {"adjoint": "_b", "tangent": "_d"}[mode]]


@contextlib.contextmanager
def without(*names):
    # Only these entries are put back: a library first imported meanwhile must not be imported twice.
    with pytest.MonkeyPatch.context() as patch:
        for name in names:
            patch.setitem(sys.modules, name, None)
        yield


def alone():
    return without("adgen", "adgen.runtime", "model")


@pytest.mark.parametrize("x", [2.0, 2, np.float32(2), X, X.astype(int), np.ones((2, 1), np.float32), X[:0]])
def test_an_untyped_module_stands_alone_for_any_shape(x):
    f_b = derivative("def f(x, c): return np.sum(c * x**2)")
    with alone():
        _, gradient = f_b(x, 3)
    assert_allclose(gradient, 6 * x)
    assert np.shape(gradient) == np.shape(x)
    assert np.result_type(gradient) == np.result_type(x, 1.0)


@pytest.mark.parametrize("mode", ["adjoint", "tangent"])
def test_containers_that_are_only_taken_apart_stand_alone(mode):
    source = """
        def f(p, x):
            for W, b in p["layers"]:
                x = W * x + b
            return p["gain"] * np.sum(x)
        """
    f_x = derivative(source, mode=mode)
    p = {"layers": [(2.0, X), (X, 1.0)], "gain": 2.0}
    with alone():
        if mode == "adjoint":
            assert_equal(f_x(p, 1.0)[1], {"layers": [(12.0, 2 * X), (4 + 2 * X, 6.0)], "gain": 29.0})
        else:
            assert f_x(p, 1.0, p_d={"layers": [(1.0, 0 * X), (0 * X, 1.0)], "gain": 1.0})[1] == 47.0


def test_a_list_keeps_its_own_meaning_of_plus():
    f_b = derivative("def f(x, y): return (x + y)[1] ** 2")
    assert_equal(f_b(X[:2], X[:2]), (16.0, [0.0, 8.0]))
    assert f_b([1.0, 3.0], [5.0]) == (9.0, [0.0, 6.0])


def test_an_update_is_checked_to_be_of_a_scalar():
    f_b = derivative("def f(x):\n    y = x\n    x *= 3.0\n    return x * y")
    with alone():
        assert f_b(2.0) == (12.0, 12.0)
    assert f_b(np.array(2.0)) == (36.0, 36.0)


def test_out_names_an_array_that_is_updated_in_place():
    f_b = derivative("def f(u, k):\n    u *= k", "--wrt k --out u")
    with alone():
        value, k_b = f_b(u := X.copy(), 2.0, out_b=np.ones(3))
    assert_equal((value, u, k_b), (2 * X, 2 * X, 6.0))


def test_extras_need_no_seed():
    source = "def f(x): return np.sum(np.square(x)), {'largest': np.max(x)}"
    f_b, expected = derivative(source, "--has-aux"), ((14.0, {"largest": 3.0}), 2 * X)
    with alone():
        assert_equal(f_b(X), expected)
    assert_equal(f_b(list(X)), expected)  # through the runtime
    assert main(["refresh", "--check", "out.py"]) == 0
    assert_equal(derivative(source, "--has-aux --vector", "tangent")(X, x_d=np.eye(3)), expected)


@pytest.mark.parametrize("types", ["", "--type x=float64[:] --type work=float64[:]"])
def test_overlapping_arguments_leave_the_static_code(types):
    f_b = derivative("def f(x, work):\n    work[:] = 2 * x\n    return x @ work", types)
    with alone():
        assert_allclose(f_b(X, np.zeros(3))[1], 4 * X)
        with pytest.raises(ModuleNotFoundError):
            f_b(x := X.copy(), x)


def test_the_signature_is_kept():
    source = (
        "K = 3\ndef f(x, /, adjoint=K, out_b=X0, *rest, power=2, **more): return adjoint * out_b * x**power"
    )
    f_b = derivative("X0 = np.float64(0.5)\n" + source)
    assert f_b(2.0) == (6.0, 6.0)
    assert f_b(2.0, 1, 1, "rest", power=3, out_b2=2.0, other=None) == (8.0, 24.0)
    assert f_b(2.0, out_b=1 + 0j, out_b2=1 + 0j)[1] == 12.0


def test_literal_constants_are_copied():
    source = """
        from math import *
        G, POWERS = 2 * sqrt(4.0), [1, 2]
        double = lambda x, by=2: by * x
        def f(x):
            return G * sum(double(x) ** power for power in POWERS)
        """
    f_b = derivative(source)
    with alone():
        assert f_b(1.0) == (24.0, 40.0)


@pytest.mark.parametrize(
    "change",
    [
        "C = 2.0\ndef change():\n    global C\n    C = 5.0\ndef f(x): return C * x",
        "C = [2.0]\ndef change(): C[0] = 5.0\ndef f(x): return C[0] * x",
        "C = np.array(2.0)\ndef change(): C.fill(5.0)\ndef f(x): return C * x",
        "import settings\ndef change(): settings.C = 5.0\ndef f(x): return settings.C * x",
    ],
)
def test_globals_that_change_are_read_on_each_call(change):
    save("settings.py", "C = 2.0")
    f_b = derivative(change)
    model = importlib.import_module("model")
    with without("adgen", "adgen.runtime"):
        assert f_b(1.0)[1] == 2.0
        model.change()
        assert f_b(1.0)[1] == 5.0


def test_nothing_is_copied_from_a_module_that_reaches_into_its_globals():
    f_b = derivative("C = 2.0\nglobals()['C'] = 5.0\ndef f(x): return C * x")
    assert f_b(1.0) == (5.0, 5.0)


def test_helpers_in_a_package_are_inlined_and_hashed():
    save("lab/__init__.py", "from . import tools")
    save("lab/tools.py", "def square(x): return x * x")
    source = "from . import tools\nfrom .tools import square\ndef f(x): return tools.square(square(x))"
    f_b = derivative(source, path="lab/model.py")
    with without("adgen", "adgen.runtime", "lab"):
        assert f_b(2.0) == (16.0, 32.0)
    save("lab/tools.py", "def square(x): return x * x  # edited")
    assert main(["refresh", "--check", "out.py"]) == 1


def test_numba_decorators_are_transparent():
    f_b = derivative("from numba import njit\n@njit(cache=True)\ndef f(x): return x * x")
    with alone():
        assert f_b(3.0) == (9.0, 6.0)


def test_other_decorators_are_left_to_run_time(capsys):
    f_b = derivative("def twice(g): return lambda x: 2 * g(x)\n@twice\ndef f(x): return x * x")
    assert "model.py:3:2: note: `f_b` needs adgen" in capsys.readouterr().err
    assert f_b(3.0) == (18.0, 12.0)


def test_a_script_shares_its_classes_and_globals_with_its_derivative():
    source = """
        class Spring:
            def energy(self, x):
                return SCALE * self.k * x**2

        print("ran")
        if __name__ == "__main__":
            from out import Spring_energy_b
            SCALE, spring = 0.5, Spring()
            spring.k = 3.0
            _, (spring_b, x_b) = Spring_energy_b(spring, 2.0)
            print(type(spring_b) is Spring, spring_b.k, x_b)
        """
    derivative(source, "--wrt self,x", name="Spring.energy")
    printed = subprocess.run([sys.executable, "model.py"], capture_output=True, text=True, check=True).stdout
    assert printed == "ran\nTrue 2.0 6.0\n"


TYPED = """
    def f(layers, x, steps: int = 1):
        for W, b in layers:
            x = W @ x + b
        return steps * np.sum(x)

    def sample():
        return [(np.ones((2, 2), np.float32), np.ones(2, np.float32))], np.ones(2, np.float32)
    """
LAYER = np.ones((1, 1), np.float32), np.ones(1, np.float32)
LIST_TYPE = "--type 'layers=list[tuple[float32[:, :], float32[:]]]' --type 'x=float32[:]'"


@pytest.mark.parametrize("options", [LIST_TYPE, "--example sample"])
@pytest.mark.parametrize("length", [0, 1, 3])
def test_a_typed_list_may_have_any_length(options, length):
    f_b = derivative(TYPED, options)
    with alone():
        _, gradient = f_b([LAYER] * length, LAYER[1], np.int64(2))
    assert_equal(gradient, [([[2.0 * (i + 1)]], [2.0]) for i in range(length)])
    assert all(type(pair) is tuple and pair[0].dtype == np.float32 for pair in gradient)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (([LAYER], X), r"`x: float32\[:\]`, but was given float64\[:\]"),
        (([LAYER], LAYER[0]), r"given float32\[:, :\]"),
        (([LAYER[::-1]], LAYER[1]), r"`layers\[0\]\[0\]: float32\[:, :\]`"),
        (([LAYER * 2], LAYER[1]), "must have 2 items"),
        ((LAYER[0], LAYER[1]), "`layers: list`"),
        (([LAYER], LAYER[1], 1.5), "`steps: int`, but was given float"),
    ],
)
def test_a_typed_module_rejects_other_types(args, message):
    with pytest.raises(TypeError, match=message):
        derivative(TYPED, LIST_TYPE)(*args)


def test_typed_tuples_and_dicts_are_mirrored():
    source = "def f(p): return p['n'] * np.sum(p['pair'][0] * p['pair'][1])"
    f_b = derivative(source, """--type 'p={"n": int, "pair": tuple[float, float64[:]]}'""")
    assert_equal(f_b({"n": 2, "pair": (3, X)}), (36.0, {"n": None, "pair": (12.0, [6.0] * 3)}))


@pytest.mark.parametrize(("annotation", "x"), [("int", 3), ("'int64[:]'", np.array([3])), ("list[int]", [3])])
def test_integers_that_are_declared_are_differentiated_as_floats(annotation, x):
    f_b = derivative(f"def f(x: {annotation}): return {'x' if annotation == 'int' else 'x[0]'} ** 2")
    assert_allclose(f_b(x)[1], 6.0)


def test_a_typed_list_that_is_changed_is_the_callers_own():
    f_b = derivative("def f(xs: list[float]):\n    xs.append(xs[0] ** 2)\n    return xs[-1]")
    assert f_b(xs := [3.0]) == (9.0, [6.0])
    assert xs == [3.0, 9.0]


@pytest.mark.parametrize("result", ["xs[1:]", "np.array(xs[1:])"])
def test_part_of_a_typed_list_as_the_result(result):
    f_b = derivative(f"def f(xs): return {result}", "--type xs=list[float64[:]]")
    assert_equal(f_b([X[:1], X, X], out_b=[X, 2 * X])[1], [[0.0], X, 2 * X])


def test_adgens_own_decorator_is_transparent():
    f_b = derivative("import adgen\n@adgen.differentiable\ndef f(x): return x * x")
    with alone():
        assert f_b(3.0) == (9.0, 6.0)


def test_a_rule_in_the_file_is_followed():
    source = """
        from adgen import rule
        def rounded(x): return np.round(x)
        @rule(rounded)
        def straight_through(x): return rounded(x), lambda out_b: out_b
        def f(x): return 2 * rounded(x)
        """
    assert derivative(source)(1.2) == (2.0, 2.0)


def test_numba_with_types():
    f_b = derivative("def f(x): return np.sum(x**2)", "--backend numba --type x=float64[:]")
    with alone():
        assert_allclose(f_b(X)[1], 2 * X)


def test_an_untyped_result_may_have_another_dtype_than_its_operand():
    f_d = derivative("import cmath\ndef f(x): return cmath.sqrt(x)", mode="tangent")
    assert f_d(-4.0, x_d=1.0) == (2j, -0.25j)
    f_b = derivative("def f(x, n):\n    u = np.zeros_like(n / 2)\n    u[:] = x\n    return u @ u")
    assert f_b(0.5, np.arange(2)) == (0.5, 2.0)
