"""The package's imports point one way: from the shells down to the IR. Some wait until they are needed."""

import ast
import graphlib
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

import adgen

PACKAGE = Path(adgen.__file__).parent
LAYERS = ["ir", "rules", "analysis", "frontend", "autodiff", "optimise", "backends", "pipeline", "api", "cli"]


@pytest.fixture(scope="module")
def trees():
    # The rules for solvers run inside the general form, and so stand above it.
    files = (file for file in PACKAGE.rglob("*.py") if "scipy" not in file.relative_to(PACKAGE).parts)
    return [(file.relative_to(PACKAGE).parts[0], ast.parse(file.read_bytes())) for file in files]


def imports(trees, when_loaded):
    """What each package or module directly under `adgen` imports of the others."""
    found = defaultdict(set)
    for name, tree in trees:
        own = name.removesuffix(".py")
        for node in tree.body if when_loaded else ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                dotted = [(prefix + alias.name).split(".") for alias in node.names]
                found[own] |= {parts[1] for parts in dotted if parts[0] == "adgen" and parts[1:]} - {own}
    return found


def test_no_layer_of_the_compiler_imports_a_higher_one(trees):
    found = imports(trees, when_loaded=False)
    upward = {layer: found[layer] & set(LAYERS[level + 1 :]) for level, layer in enumerate(LAYERS)}
    assert upward == dict.fromkeys(LAYERS, set())


def test_packages_load_without_a_cycle(trees):
    order = list(graphlib.TopologicalSorter(imports(trees, when_loaded=True)).static_order())
    assert order.index("ir") < order.index("pipeline") < order.index("general") < order.index("user_rules")


def test_the_runtime_loads_nothing_else_of_adgen(trees):
    assert imports(trees, when_loaded=True)["runtime"] == set()


LAZY_RULES = """
import sys
import numpy as np
import adgen

def f(x):
    return np.fft.fft(x).real.sum() + np.polynomial.polynomial.polyval(2.0, x)

def drawn(x, rng):
    return rng.normal(x, 1.0).sum() + np.random.default_rng(0).normal(2 * x).sum() + np.random.normal(x[0])

adgen.grad(lambda x: x.sum())(np.ones(2))
print([name for name in ("numpy.fft", "numpy.polynomial", "numpy.random") if name in sys.modules])
print(adgen.grad(f, form=sys.argv[1])(np.ones(2)).tolist())
print(adgen.grad(drawn, form=sys.argv[1])(np.ones(2), np.random.default_rng()).tolist())
"""


@pytest.mark.parametrize("form", ["static", "general"])
def test_the_lazy_parts_of_numpy_get_their_rules_when_first_used(tmp_path, form):
    (script := tmp_path / "model.py").write_text(LAZY_RULES)
    output = subprocess.check_output([sys.executable, script, form], text=True)
    assert output.splitlines() == ["[]", "[3.0, 2.0]", "[4.0, 3.0]"]
