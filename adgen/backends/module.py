"""A generated module under construction: its imports, the helpers it copies, and its functions."""

import ast
import builtins
import importlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from adgen.analysis.traits import generator_classes, in_library, module_of
from adgen.backends.copying import copied, top_level
from adgen.backends.line_map import LineMap
from adgen.errors import NotStatic
from adgen.ir.intrinsics import Generated

_ALIASES = {"numpy": "np"}


def public_name(thing: Any) -> str | None:
    """The shortest dotted name under which a library offers a function or a class."""
    if isinstance(owner := getattr(thing, "__self__", None), np.ufunc):
        return f"{public_name(owner)}.{thing.__name__}"
    module = "numpy.random" if isinstance(owner, generator_classes()) else module_of(thing)
    parts, name = module.lstrip("_").split("."), getattr(thing, "__name__", "")
    for length in range(1, len(parts) + 1):
        candidate = ".".join(parts[:length])
        if getattr(sys.modules.get(candidate), "__dict__", {}).get(name) is thing:
            return f"{candidate}.{name}"
    return None


class Module:
    def __init__(self, keep: Callable[[object], str] | None = None) -> None:
        """`keep` names objects that cannot be imported, for a module that is handed them as it loads."""
        self.keep = keep
        self.imports: set[str] = set()
        self.helpers: dict[str, str] = {}
        self.aliases: dict[str, str] = {}
        self.functions: list[str] = []
        self.kernels: list[str] = []  # they come last, since their decorator is a helper
        self.wrappings: list[str] = []  # statements that wrap a function, once all its helpers exist
        self.names: set[str] = set()  # every global and builtin that the functions use
        self.line_map = LineMap()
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
        node = top_level(module)[name]
        if isinstance(node, ast.ImportFrom) and in_library(node.module or "", "adgen"):
            assert node.module and not node.names[0].asname
            return self.helper(node.module, name)
        self.names.add(name)
        if isinstance(node, ast.Import | ast.ImportFrom):
            self.imports.add(ast.unparse(node))
        elif self._homes.setdefault(name, module) != module:
            raise AssertionError(f"{module} and {self._homes[name]} both define the helper {name}")
        elif name not in self.helpers:
            text, used = copied(module, name)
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
        if in_library(
            module,
            "adgen.rules",
            "adgen.runtime",
            "adgen.ir",
            "adgen.backends",
            "adgen.autodiff",
            "adgen.composing",
        ):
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

    def visible(self, spelling: str, hidden: set[str]) -> str:
        """A spelling that serves inside a function whose parameters have these names."""
        top, dot, rest = spelling.partition(".")
        return self.alias(top, hidden) + dot + rest if top in hidden else spelling

    def alias(self, name: str, taken: set[str]) -> str:
        """Another name for a global that a parameter hides."""
        other = name + "_"
        while other in taken or (other in self.names and self.aliases.get(other) != name):
            other += "_"
        self.aliases[other] = name
        self.names.add(other)
        return other

    def finish_entry(self) -> None:
        """Adds what the last function needs for users to call it directly."""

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
            "\n".join(self.wrappings),
        ]
        return "\n\n\n".join(filter(None, parts)) + "\n"


def _merged(lines: set[str]) -> list[str]:
    plain = sorted(line for line in lines if line.startswith("import "))
    names: dict[tuple[str, str], list[str]] = {}
    for line in sorted(lines.difference(plain)):
        start, _, name = line.partition(" import ")
        names.setdefault((start, name if " as " in name else ""), []).append(name)
    return plain + [f"{start} import {', '.join(listed)}" for (start, _), listed in names.items()]
