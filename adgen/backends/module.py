"""A generated module under construction: its imports, the helpers it copies, and its functions."""

import ast
import builtins
import copy
import functools
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from adgen.analysis.traits import in_library, module_of
from adgen.errors import NotStatic
from adgen.ir.intrinsics import Generated

_ALIASES = {"numpy": "np"}


def public_name(thing: Any) -> str | None:
    """The shortest dotted name under which a library offers a function or a class."""
    if isinstance(owner := getattr(thing, "__self__", None), np.ufunc):
        return f"{public_name(owner)}.{thing.__name__}"
    module = "numpy.random" if isinstance(owner, np.random.RandomState) else module_of(thing)
    parts, name = module.lstrip("_").split("."), getattr(thing, "__name__", "")
    for length in range(1, len(parts) + 1):
        candidate = ".".join(parts[:length])
        if getattr(sys.modules.get(candidate), "__dict__", {}).get(name) is thing:
            return f"{candidate}.{name}"
    return None


class _WithoutAnnotations(ast.NodeTransformer):
    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        return ast.Assign([node.target], node.value, lineno=0) if node.value else ast.Pass()


@functools.cache
def _source(module: str) -> str:
    return Path(__file__).parents[2].joinpath(*module.split(".")).with_suffix(".py").read_text("utf-8")


def _as_written(module: str, original: ast.stmt, bare: ast.stmt) -> str:
    """A definition without annotations. A body that has none keeps its layout and comments."""
    text = ast.unparse(bare)
    if not isinstance(original, ast.FunctionDef) or original.body[0].lineno == original.lineno:
        return text
    inner = [node for statement in original.body for node in ast.walk(statement)]
    if any(isinstance(node, ast.AnnAssign | ast.FunctionDef) for node in inner):
        return text
    body = _source(module).split("\n")[original.body[0].lineno - 1 : original.end_lineno]
    return "\n".join([text.partition("\n    ")[0], *(line.partition("  # type:")[0] for line in body)])


@functools.cache
def _top_level(module: str) -> dict[str, ast.stmt]:
    """The statement that binds each global name of one of adgen's own modules."""
    found: dict[str, ast.stmt] = {}
    for node in ast.parse(_source(module)).body:
        if isinstance(node, ast.FunctionDef):
            found[node.name] = node
        elif isinstance(node, ast.Assign):
            found.update(
                {
                    name.id: node
                    for target in node.targets
                    for name in ast.walk(target)
                    if isinstance(name, ast.Name)
                }
            )
        elif isinstance(node, ast.Import):
            found.update({a.asname or a.name.partition(".")[0]: ast.Import([a]) for a in node.names})
        elif isinstance(node, ast.ImportFrom):
            found.update({a.asname or a.name: ast.ImportFrom(node.module, [a], 0) for a in node.names})
    return found


@functools.cache
def _helper(module: str, name: str) -> tuple[str, tuple[str, ...]]:
    """A definition as generated code shows it, and the global names that it reads."""
    table = _top_level(module)
    node = _WithoutAnnotations().visit(copy.deepcopy(table[name]))
    if isinstance(node, ast.FunctionDef):  # the decorators that register a rule stay behind
        roots = [next(n.id for n in ast.walk(d) if isinstance(n, ast.Name)) for d in node.decorator_list]
        pairs = zip(node.decorator_list, roots, strict=True)
        node.decorator_list = [
            d for d, root in pairs if getattr(table.get(root), "module", "") != "adgen.rules.registry"
        ]
    names = [n for n in ast.walk(node) if isinstance(n, ast.Name | ast.arg)]
    own = {
        n.arg if isinstance(n, ast.arg) else n.id
        for n in names
        if isinstance(n, ast.arg) or isinstance(n.ctx, ast.Store)
    }
    read = dict.fromkeys(n.id for n in names if isinstance(n, ast.Name) and n.id in table and n.id not in own)
    return _as_written(module, table[name], node), tuple(other for other in read if other != name)


class Module:
    def __init__(self, keep: Callable[[object], str] | None = None) -> None:
        """`keep` names objects that cannot be imported, for a module that is handed them as it loads."""
        self.keep = keep
        self.imports: set[str] = set()
        self.helpers: dict[str, str] = {}
        self.aliases: dict[str, str] = {}
        self.functions: list[str] = []
        self.kernels: list[str] = []  # they come last, since their decorator is a helper
        self.names: set[str] = set()  # every global and builtin that the functions use
        self._homes: dict[str, str] = {}

    def library(self, dotted: str) -> str:
        """Imports a library's function or constant, and gives its spelling."""
        module, _, name = dotted.rpartition(".")
        if module == "builtins":
            self.names.add(name)
            return name
        top, _, rest = dotted.partition(".")
        if top in _ALIASES:
            self.imports.add(f"import {top} as {_ALIASES[top]}")
        else:
            while module not in sys.modules and "." in module:
                module = module.rpartition(".")[0]
            self.imports.add(f"import {module}")
        self.names.add(_ALIASES.get(top, top))
        return f"{_ALIASES.get(top, top)}.{rest}"

    def helper(self, module: str, name: str) -> str:
        """Copies a definition from one of adgen's own modules, with those that it uses."""
        node = _top_level(module)[name]
        if isinstance(node, ast.ImportFrom) and in_library(node.module or "", "adgen"):
            assert node.module and not node.names[0].asname
            return self.helper(node.module, name)
        self.names.add(name)
        if isinstance(node, ast.Import | ast.ImportFrom):
            self.imports.add(ast.unparse(node))
        elif self._homes.setdefault(name, module) != module:
            raise AssertionError(f"{module} and {self._homes[name]} both define the helper {name}")
        elif name not in self.helpers:
            text, used = _helper(module, name)
            self.helpers[name] = ""
            for other in used:
                self.helper(module, other)
            del self.helpers[name]  # it must come after what its decorators use
            self.helpers[name] = text
        return name

    def reference(self, thing: Any) -> str:
        """The spelling of a function, a class or any other constant object."""
        if isinstance(thing, Generated):
            return thing.__name__
        module = module_of(thing)
        if in_library(module, "adgen.rules", "adgen.runtime", "adgen.ir", "adgen.backends"):
            return self.helper(module, thing.__name__)
        if getattr(builtins, name := getattr(thing, "__name__", ""), None) is thing:
            return self.library(f"builtins.{name}")
        if in_library(
            module.lstrip("_"), "numpy", "scipy", "math", "cmath", "operator", "numbers", "collections"
        ):
            importlib.import_module(module.lstrip("_").partition(".")[0])
            if dotted := public_name(thing):
                return self.library(dotted)
        if self.keep is None:
            raise NotStatic(f"generated code cannot name {thing!r}")
        self.names.add(name := self.keep(thing))
        return name

    def alias(self, name: str, taken: set[str]) -> str:
        """Another name for a global that a parameter hides."""
        other = name + "_"
        while other in taken or (other in self.names and self.aliases.get(other) != name):
            other += "_"
        self.aliases[other] = name
        self.names.add(other)
        return other

    def text(self, header: str = "") -> str:
        standard = {
            line for line in self.imports if line.split()[1].partition(".")[0] in sys.stdlib_module_names
        }
        own = {line for line in self.imports if line.split()[1].partition(".")[0] == "adgen"}
        groups = [standard, self.imports - standard - own, own]
        top = [header.rstrip("\n"), *("\n".join(_merged(group)) for group in groups)]
        aliases = "\n".join(f"{other} = {name}" for other, name in self.aliases.items())
        parts = [
            "\n\n".join(filter(None, top)),
            *self.functions,
            *self.helpers.values(),
            *self.kernels,
            aliases,
        ]
        return "\n\n\n".join(filter(None, parts)) + "\n"


def _merged(lines: set[str]) -> list[str]:
    plain = sorted(line for line in lines if line.startswith("import "))
    names: dict[tuple[str, str], list[str]] = {}
    for line in sorted(lines.difference(plain)):
        start, _, name = line.partition(" import ")
        names.setdefault((start, name if " as " in name else ""), []).append(name)
    return plain + [f"{start} import {', '.join(listed)}" for (start, _), listed in sorted(names.items())]
