"""Every rule has a case, and every function that real code often uses has a rule."""

import ast
import collections
import contextlib
import functools
import importlib
import operator
import pkgutil
from pathlib import Path

import numpy as np
import pytest

import adgen.rules
from adgen.frontend.expressions import OPERATOR_NAMES, operator_for
from adgen.rules.originals import helpers_with_rules
from adgen.rules.registry import ATTRIBUTES, COMPOSITES, METHODS, PRIMITIVES, has_rule, load_library_rules
from rules.required import REQUIRED_FUNCTIONS, REQUIRED_METHODS
from rules.table import tables


def is_dotted_name(node):
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and is_dotted_name(node.value))


def mentions(module):
    """The functions that a table names, and the names of the attributes that it reads."""
    for node in ast.walk(ast.parse(Path(module.__file__).read_text(encoding="utf-8"))):
        if type(node) in OPERATOR_NAMES:
            yield operator_for(node)
        if isinstance(node, ast.Attribute):
            yield node.attr
        if is_dotted_name(node):
            with contextlib.suppress(NameError, AttributeError):  # a local variable
                found = eval(ast.unparse(node), vars(module))
                special = [getattr(found, name, None) for name in ("__getitem__", "__call__")]
                yield from filter(has_rule, [found, *special])


@functools.cache
def mentioned():
    modules = [importlib.import_module(f"rules.cases_{name}") for name in tables()]
    return {thing for module in modules for thing in mentions(module)}


def is_reached_only_through_rules(function):
    return (getattr(function, "__module__", None) or "").startswith("adgen")


def is_mentioned(function):
    """A method of a class is named through an instance, so its name has to do."""
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    is_method = "." in getattr(function, "__qualname__", "") and not isinstance(owner, np.ufunc)
    return function in mentioned() or (is_method and function.__name__ in mentioned())


def test_every_rule_has_a_case():
    tables()  # imports the libraries, without which their rules do not load
    load_library_rules()
    spellings = collections.defaultdict(list)  # those that share a rule need one case between them
    for function, rule in [*PRIMITIVES.items(), *COMPOSITES.items()]:
        spellings[getattr(rule, "__code__", id(rule))].append(function)
    untested = [
        functions[0]
        for functions in spellings.values()
        if not any(is_mentioned(f) or is_reached_only_through_rules(f) for f in functions)
    ]
    assert not untested


def test_every_method_has_a_case():
    rules = METHODS | ATTRIBUTES
    own = {name: rule for name, rule in rules.items() if is_reached_only_through_rules(rule)}
    tested = [rule for name, rule in own.items() if name in mentioned()]
    assert not [name for name, rule in own.items() if rule not in tested]


def test_a_helper_with_a_rule_is_known_by_its_name():
    tables()  # imports the libraries, without which their rules do not load
    load_library_rules()
    folder = Path(adgen.rules.__file__).parent
    files = {*folder.rglob("*.py"), folder.parent / "runtime" / "helpers.py"} - {folder / "registry.py"}
    nodes = [node for file in files for node in ast.parse(file.read_text(encoding="utf-8")).body]
    counts = collections.Counter(
        node.name for node in nodes if isinstance(node, ast.FunctionDef) and not node.decorator_list
    )
    assert not [name for name in helpers_with_rules() if counts[name] > 1]


def resolved(name):
    if name.startswith(("scipy.", "math.")):
        return pkgutil.resolve_name(name)
    found = operator.attrgetter(name)(np)
    return found if callable(found) else found.__getitem__


def test_every_required_function_has_a_rule():
    assert not [name for name in REQUIRED_FUNCTIONS if not has_rule(resolved(name))]


@pytest.mark.parametrize("name", REQUIRED_METHODS)
def test_every_required_method_has_a_rule(name):
    assert name in METHODS or name in ATTRIBUTES
