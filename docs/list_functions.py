"""Writes functions.md from the table of rules: python docs/list_functions.py [--check]"""

import collections
import importlib
import sys
import textwrap
from pathlib import Path

import numpy as np
import scipy

from adgen.rules.registry import ATTRIBUTES, CONSTANTS, HOOKS, METHODS, has_rule

PAGE = Path(__file__).with_name("functions.md")
LIBRARIES = """numpy numpy.linalg numpy.fft numpy.random numpy.lib.stride_tricks numpy.polynomial.polynomial
numpy.polynomial.chebyshev numpy.polynomial.legendre math cmath builtins scipy.special scipy.linalg scipy.fft
scipy.stats scipy.signal scipy.ndimage scipy.spatial.distance scipy.interpolate scipy.integrate scipy.optimize
scipy.sparse.linalg"""
# One exists only on some platforms, and the other shares its `__call__` with `PPoly` but is refused.
LEFT_OUT = ("float128", "BPoly")
UFUNC_METHODS = ("reduce", "accumulate", "reduceat", "outer", "at")

VERSIONS = "NumPy {}.{} and SciPy {}.{}".format(*np.__version__.split(".")[:2], *scipy.__version__.split("."))
INTRODUCTION = f"""# Supported functions

This page is generated from the table of rules by `python docs/list_functions.py`,
with the names that {VERSIONS} have.

Each function here has a derivative in both modes, as do Python's arithmetic operators, indexing and
assignment to elements. An argument that a rule does not handle is refused, never ignored.

A function that is not here still works if no derivative flows through it, or if it is written in Python and
calls only what is here. For anything else, write a rule with `@adgen.rule`.

- **Piecewise constant** functions have no derivative to pass on, such as comparisons, rounding and shapes.
- Functions with a rule **at run time** take functions or objects, and their derivative needs adgen to run.
- The other distributions of `scipy.stats` are followed through SciPy's own code, which is slower.
- The arrays and matrices of `scipy.sparse` are differentiated in their stored values, at run time.
"""


def names_in(library):
    """Each public name with its object, and each method that has a rule of its own."""
    for name in getattr(library, "__all__", None) or dir(library):
        thing = vars(library).get(name)
        if name.startswith("_") or thing is None or name in LEFT_OUT:
            continue
        yield name, thing if callable(thing) else getattr(thing, "__getitem__", None)
        if isinstance(thing, type) and not has_rule(thing) and library.__name__ != "builtins":
            for method in dir(thing):
                if not method.startswith("_"):
                    yield f"{name}.{method}", getattr(thing, method, None)
            yield f"{name}(...)(x)", thing.__call__


def kind_of(function):
    if not has_rule(function):
        return None
    if function in HOOKS:
        return "At run time"
    return "Piecewise constant" if function in CONSTANTS else ""


def listed(names, label=""):
    text = ", ".join(f"`{name}`" for name in sorted(set(names), key=lambda name: (name.lower(), name)))
    return textwrap.fill(f"{label}: {text}" if label else text, 110, break_on_hyphens=False)


def library_section(library):
    kinds = collections.defaultdict(list)
    for name, function in names_in(library):
        kinds[kind_of(function)].append(name)
    kinds.pop(None, None)
    return [f"## `{library.__name__}`", *(listed(kinds[kind], kind) for kind in sorted(kinds))]


def ufunc_section():
    ufuncs = {f.__name__: f for f in vars(np).values() if isinstance(f, np.ufunc)}
    paragraphs = [
        listed([name for name, ufunc in ufuncs.items() if has_rule(getattr(ufunc, method))], f"`.{method}`")
        for method in UFUNC_METHODS
    ]
    return ["## Methods of ufuncs", *paragraphs]


def distribution_section(stats):
    families = collections.defaultdict(list)
    for name, family in names_in(stats):
        if kind_of(family) == "":
            methods = [m for m in dir(family) if m[0] != "_" and has_rule(getattr(family, m))]
            families[listed(methods)].append(name)
    rows = [f"| {' '.join(listed(names).split())} | {methods} |" for methods, names in families.items()]
    return [
        "## `scipy.stats`",
        "\n".join(["| Distributions, frozen or not | Methods |", "| --- | --- |", *rows]),
    ]


def page():
    libraries = [importlib.import_module(name) for name in LIBRARIES.split()]
    parts = [INTRODUCTION.strip(), "## Arrays", listed(METHODS, "Methods"), listed(ATTRIBUTES, "Attributes")]
    parts += ufunc_section()
    for library in libraries:
        parts += (
            distribution_section(library) if library.__name__ == "scipy.stats" else library_section(library)
        )
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    if "--check" in sys.argv:
        sys.exit(page() != PAGE.read_text(encoding="utf-8"))
    PAGE.write_text(page(), encoding="utf-8")
