"""How the syntax of a module binds its global names, and which of them may change once it has run."""

import ast
import functools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from adgen.frontend import syntax


@dataclass(frozen=True)
class Imported:
    module: str
    attribute: str | None = None
    loaded: str = ""  # `import a.b` binds `a` and loads `a.b`

    @property
    def dotted(self) -> str:
        return f"{self.module}.{self.attribute}" if self.attribute else self.module


# A statement stands for a definition, or for any binding that cannot be followed.
Binding = Imported | ast.expr | ast.stmt


class Bindings:
    def __init__(self, tree: ast.Module, package: str) -> None:
        self.package = package
        self.nodes = list(ast.walk(tree))
        self.bound: defaultdict[str, list[Binding]] = defaultdict(list)
        self.lines: dict[str, int] = {}
        self.stars: list[tuple[int, str]] = []  # the line and module of each `import *`
        self.rebound = {name for node in self.nodes if isinstance(node, ast.Global) for name in node.names}
        for statement in tree.body:
            followed = dict(self._follow(statement))
            for name in syntax.bound_names([statement]) - {"*"}:
                self.bound[name].append(followed.get(name, statement))
                self.lines[name] = statement.lineno
            for node in syntax.own_nodes([statement]):
                if isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
                    self.stars.append((statement.lineno, self._origin(node) if node is statement else ""))

    def _origin(self, node: ast.ImportFrom) -> str:
        parts = self.package.split(".") if self.package else []
        if node.level > len(parts):
            return ""
        base = parts[: len(parts) - node.level + 1] if node.level else []
        return ".".join([*base, *filter(None, [node.module])])

    def _follow(self, node: ast.AST) -> Iterator[tuple[str, Binding]]:
        if isinstance(node, ast.Import):
            for alias in node.names:
                module = alias.name if alias.asname else alias.name.partition(".")[0]
                yield alias.asname or module, Imported(module, loaded=alias.name)
        elif isinstance(node, ast.ImportFrom):
            yield from ((a.asname or a.name, Imported(self._origin(node), a.name)) for a in node.names)
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                pairs = [(target, node.value)]
                if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                    starred = any(isinstance(part, ast.Starred) for part in target.elts + node.value.elts)
                    pairs = [] if starred else list(zip(target.elts, node.value.elts, strict=False))
                yield from ((name.id, value) for name, value in pairs if isinstance(name, ast.Name))

    def only_binding(self, name: str) -> Binding | None:
        """What a name stands for, if it is bound once and for all."""
        bindings = self.bound.get(name, [])
        meanings = {binding.dotted if isinstance(binding, Imported) else binding for binding in bindings}
        return bindings[0] if len(meanings) == 1 and name not in self.rebound else None

    @functools.cached_property
    def imports(self) -> list[tuple[str, Imported]]:
        """Every import, in any scope."""
        statements = [node for node in self.nodes if isinstance(node, ast.Import | ast.ImportFrom)]
        return [pair for node in statements for pair in self._follow(node)]  # type: ignore[misc]

    def imported_modules(self) -> set[str]:
        """The dotted names that may be modules which it loads."""
        names = [self.package, *(each.loaded or each.dotted for _, each in self.imports)]
        return {name.rsplit(".", cut)[0] for name in names for cut in range(name.count(".") + 1)}

    def qualified(self, node: ast.expr) -> str:
        """The dotted name of something imported, such as `numba.njit`; empty for anything else."""
        if isinstance(node, ast.Attribute):
            owner = self.qualified(node.value)
            return owner and f"{owner}.{node.attr}"
        binding = self.only_binding(node.id) if isinstance(node, ast.Name) else None
        return binding.dotted if isinstance(binding, Imported) else ""

    @functools.cached_property
    def patched(self) -> set[str]:
        """The attributes that it assigns on things that it imports. `*` stands for any."""
        imported = {name for name, _ in self.imports}

        def is_imported(node: ast.expr) -> bool:
            while isinstance(node, ast.Attribute | ast.Subscript):
                node = node.value
            return isinstance(node, ast.Name) and node.id in imported

        names = set()
        for node in self.nodes:
            if isinstance(node, ast.Attribute) and is_imported(node.value):
                if node.attr == "__dict__" or not isinstance(node.ctx, ast.Load):
                    names.add("*" if node.attr == "__dict__" else node.attr)
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                reaches_in = node.func.id in ("setattr", "vars") and any(map(is_imported, node.args[:1]))
                if reaches_in or node.func.id == "globals":
                    names.add("*")
        return names

    @functools.cached_property
    def escaping(self) -> set[str]:
        """The names that are used in some way other than reading their items, and so could be mutated."""
        uses = Counter(n.id for n in self.nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load))
        for node in self.nodes:
            read = None
            if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
                read = node.value
            elif isinstance(node, ast.For | ast.comprehension):
                read = node.iter
            elif isinstance(node, ast.Call) and self.qualified(node.func) == "numpy.array" and node.args:
                read = node.args[0]
            if isinstance(read, ast.Name):
                uses[read.id] -= 1
        attributes = {node.attr for node in self.nodes if isinstance(node, ast.Attribute)}
        return {*+uses, *attributes, *(each.attribute or "" for _, each in self.imports)}

    @functools.cached_property
    def declares_rules(self) -> bool:
        called = (node.func for node in self.nodes if isinstance(node, ast.Call))
        return any(self.qualified(function) == "adgen.rule" for function in called)
