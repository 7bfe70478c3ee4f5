"""The table of CuPy's names, against the real CuPy. None of this needs a device."""

import contextlib
import importlib
import inspect
import pkgutil
import subprocess
import sys

import pytest

from adgen.backends.cupy import names

NAMED_PARAMETERS = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


@pytest.fixture(scope="module")
def cupy():
    return pytest.importorskip("cupy", reason="CuPy is not installed: pip install cupy-cuda13x")


@pytest.fixture(params=sorted(names.MODULES))
def members(request, cupy):
    """For each name that the table lists in one module: the host's object and CuPy's."""
    host = pytest.importorskip(request.param)
    try:
        device = importlib.import_module(names.counterpart(request.param))
    except ImportError as error:
        if "libcu" not in str(error):
            raise
        pytest.skip(f"{request.param} needs the CUDA libraries: pip install 'cupy-cuda13x[ctk]'")
    listed = [name.rpartition(".") for name in names.NAMES - names.MODULES]
    return {
        f"{owner}.{name}": (getattr(host, name, None), getattr(device, name, None))
        for owner, _, name in listed
        if owner == request.param
    }


def parameters(function):
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {}


@pytest.mark.parametrize(
    ("dotted", "expected"),
    [
        ("numpy", "cupy"),
        ("numpy.linalg.solve", "cupy.linalg.solve"),
        ("scipy.special.erf", "cupyx.scipy.special.erf"),
        ("numpy.add.at", "cupy.add.at"),
        ("numpy.subtract.outer", "cupy.subtract.outer"),
        ("numpy.ndarray.sum", "cupy.ndarray.sum"),
        ("numpy.maximum.reduce", None),
        ("numpy.geomspace", None),
        ("numpy.ma.array", None),
        ("numpy.random.Generator.normal", None),
        ("scipy.linalg.solve", None),
        ("scipy.optimize.minimize", None),
        ("math.sin", None),
        ("", None),
    ],
)
def test_counterpart(dotted, expected):
    assert names.counterpart(dotted) == expected


def test_calls_that_differ():
    assert names.missing_keywords("numpy.sum", ["axis", "where", "initial"]) == ["where", "initial"]
    assert names.missing_keywords("numpy.tanh", ["out", "where"]) == ["where"]
    assert names.missing_arguments("numpy.clip", 2, []) == ["a_max"]
    assert names.missing_arguments("numpy.take_along_axis", 2, ["axis"]) == []
    assert "LinAlgError" in names.silent_difference("numpy.linalg.solve")
    assert names.silent_difference("numpy.sin") is None


def test_table_does_not_import_cupy():
    script = "import sys, adgen.backends.cupy.names; sys.exit('cupy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_importing_cupy_reaches_its_submodules(cupy):
    submodules = [names.counterpart(module) for module in names.MODULES if module.startswith("numpy")]
    assert subprocess.run([sys.executable, "-c", f"import cupy; {', '.join(submodules)}"]).returncode == 0


def test_listed_names_exist(members):
    assert [name for name, (_, device) in members.items() if device is None] == (
        ["numpy.newaxis"] if "numpy.newaxis" in members else []
    )


def test_ufuncs_are_listed_as_such(members, cupy):
    ufuncs = {name for name, (_, device) in members.items() if isinstance(device, cupy.ufunc)}
    assert ufuncs == names.UFUNCS & members.keys()


def test_keywords_match_signatures(members):
    wrong = {}
    for name, (host, device) in members.items():
        accepted = parameters(device)
        if not accepted or name in names.UFUNCS or any(p.kind is p.VAR_KEYWORD for p in accepted.values()):
            continue
        keywords = [p.name for p in parameters(host).values() if p.kind in NAMED_PARAMETERS]
        rejected = [keyword for keyword in keywords if keyword not in accepted]
        if names.missing_keywords(name, keywords) != rejected:
            wrong[name] = rejected
    assert wrong == {}


@pytest.mark.parametrize("dotted", ["numpy.ndarray", "numpy.random.Generator"])
def test_class_members(cupy, dotted):
    device = pkgutil.resolve_name(names.counterpart(dotted))
    public = [name for name in dir(pkgutil.resolve_name(dotted)) if not name.startswith("_")]
    listed = [name for name in public if names.counterpart(f"{dotted}.{name}")]
    assert listed == [name for name in public if hasattr(device, name)]


def raises(kind, call, cupy):
    """Whether CuPy objects with `kind`. It checks before it looks for a device."""
    try:
        with contextlib.suppress(cupy.cuda.runtime.CUDARuntimeError):
            call()
    except Exception as error:
        return isinstance(error, kind)
    return False


@pytest.mark.parametrize(
    "keyword", [{"where": True}, {"order": "C"}, {"dtype": float}, {"casting": "unsafe"}, {"out": None}]
)
def test_ufunc_keywords(cupy, keyword):
    rejected = raises(TypeError, lambda: cupy.add(1.0, 2.0, **keyword), cupy)
    assert rejected == bool(names.missing_keywords("numpy.add", keyword))


@pytest.mark.parametrize(
    "ufunc", ["add", "subtract", "multiply", "maximum", "minimum", "bitwise_or", "hypot"]
)
@pytest.mark.parametrize(("method", "count"), [("at", 3), ("reduce", 1), ("accumulate", 1), ("reduceat", 2)])
def test_ufunc_methods(cupy, ufunc, method, count):
    function = getattr(getattr(cupy, ufunc), method)
    lacking = raises(NotImplementedError, lambda: function(*[None] * count), cupy)
    assert lacking == (names.counterpart(f"numpy.{ufunc}.{method}") is None)
