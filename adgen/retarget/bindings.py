"""Finds the names that a module binds to NumPy and SciPy, and where it uses them."""

import importlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import libcst as cst
from libcst.helpers import get_full_name_for_node
from libcst.metadata import (
    Access,
    BuiltinAssignment,
    ImportAssignment,
    MetadataWrapper,
    Scope,
    ScopeProvider,
)

from adgen.backends.cupy import names
from adgen.retarget.text import SourceText

HOST_PACKAGES = ("numpy", "scipy")
DEVICE_PACKAGES = ("cupy", "cupyx")
DOTTED_NAME = re.compile(r"(?<![\w.])(\w+)((?:\.\w+)*)")


@dataclass(frozen=True)
class Use:
    """A bound name at `offset`, and what it means with its attributes: "numpy.linalg.solve"."""

    offset: int
    name: str
    dotted: str


@dataclass(frozen=True)
class Clause:
    """One item of an import statement."""

    statement: cst.Import | cst.ImportFrom
    alias: cst.ImportAlias
    imported: str

    @property
    def binds_package(self) -> bool:
        return isinstance(self.statement, cst.Import) and self.alias.asname is None

    @property
    def meaning(self) -> str:
        return package_of(self.imported) if self.binds_package else self.imported

    @property
    def name(self) -> str:
        return self.alias.evaluated_alias or package_of(self.alias.evaluated_name)


@dataclass
class Binding:
    """A name in one scope, with every import that binds it."""

    name: str
    clauses: list[Clause] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)
    # Also assigned, exported or declared global, so that it must keep its spelling.
    pinned: bool = False

    @property
    def meaning(self) -> str | None:
        """What the name stands for in NumPy or SciPy, if anything."""
        return next((c.meaning for c in self.clauses if package_of(c.meaning) in HOST_PACKAGES), None)


@dataclass
class StarImport:
    statement: cst.ImportFrom
    module: str
    uses: list[Use] = field(default_factory=list)


@dataclass
class Bindings:
    named: list[Binding]
    stars: list[StarImport]
    # For each name in the file, what its imports mean; None stands for any other way of binding it.
    meanings: dict[str, set[str | None]]

    def uses(self) -> list[Use]:
        owners: list[Binding | StarImport] = [*self.named, *self.stars]
        return [use for owner in owners for use in owner.uses]


def package_of(dotted: str) -> str:
    return dotted.partition(".")[0]


class _Survey(cst.CSTVisitor):
    def __init__(self) -> None:
        self.clauses: list[Clause] = []
        self.stars: list[StarImport] = []
        self.attribute_on: dict[cst.CSTNode, cst.Attribute] = {}
        self.pinned: set[str] = set()

    def visit_Import(self, node: cst.Import) -> None:
        self.clauses += [Clause(node, alias, alias.evaluated_name) for alias in node.names]

    def visit_ImportFrom(self, node: cst.ImportFrom) -> None:
        module = "." * len(node.relative) + ((node.module and get_full_name_for_node(node.module)) or "")
        if not isinstance(node.names, cst.ImportStar):
            self.clauses += [Clause(node, alias, f"{module}.{alias.evaluated_name}") for alias in node.names]
        elif package_of(module) in HOST_PACKAGES:
            self.stars.append(StarImport(node, module))

    def visit_Attribute(self, node: cst.Attribute) -> None:
        self.attribute_on[node.value] = node

    def visit_NameItem(self, node: cst.NameItem) -> None:
        self.pinned.add(node.name.value)

    def visit_Assign(self, node: cst.Assign) -> None:
        if get_full_name_for_node(node.targets[0].target) == "__all__":
            self.pinned.update(re.findall(r"\w+", cst.Module([]).code_for_node(node.value)))


def find_bindings(wrapper: MetadataWrapper, text: SourceText) -> Bindings:
    survey = _Survey()
    wrapper.module.visit(survey)
    scope_of = wrapper.resolve(ScopeProvider)
    scopes = {scope for scope in scope_of.values() if scope is not None}

    bindings: dict[tuple[Scope, str], Binding] = {}
    meanings: dict[str, set[str | None]] = {}
    for clause in survey.clauses:
        scope = scope_of[clause.statement]
        assert scope is not None
        # Under `global`, the name belongs to another scope than the statement does.
        owner = next((assignment.scope for assignment in scope[clause.name]), scope)
        binding = Binding(clause.name, pinned=clause.name in survey.pinned)
        bindings.setdefault((owner, clause.name), binding).clauses.append(clause)
        meanings.setdefault(clause.name, set()).add(clause.meaning)

    for scope in scopes:
        for assignment in scope.assignments:
            if not isinstance(assignment, ImportAssignment):
                meanings.setdefault(assignment.name, set()).add(None)
                if (scope, assignment.name) in bindings:
                    bindings[scope, assignment.name].pinned = True

    for access in (access for scope in scopes for access in scope.accesses):
        for offset, name, attributes in _spellings(access, survey, text):
            referents = [r for r in access.referents if package_of(r.name) == name] or access.scope[name]
            found = next((bindings[r.scope, name] for r in referents if (r.scope, name) in bindings), None)
            if found and found.meaning:
                found.uses.append(Use(offset, name, found.meaning + attributes))
            elif all(isinstance(referent, BuiltinAssignment) for referent in referents):
                meanings.setdefault(name, set())
                if star := next((s for s in reversed(survey.stars) if _exports(s.module, name)), None):
                    star.uses.append(Use(offset, name, f"{star.module}.{name}{attributes}"))

    return Bindings([binding for binding in bindings.values() if binding.meaning], survey.stars, meanings)


def _spellings(access: Access, survey: _Survey, text: SourceText) -> Iterator[tuple[int, str, str]]:
    """The offset, name and attributes (".linalg.solve") of each name that an access reads."""
    node: cst.CSTNode = access.node
    if isinstance(node, cst.BaseString):  # a quoted annotation
        for match in DOTTED_NAME.finditer(text.original, text.start(node), text.end(node)):
            yield match.start(), match[1], match[2]
        return
    while isinstance(node, cst.Attribute):
        node = node.value
    if isinstance(node, cst.Name):
        offset, name, attributes = text.start(node), node.value, ""
        while node in survey.attribute_on:
            node = survey.attribute_on[node]
            attributes += f".{node.attr.value}"
        yield offset, name, attributes


def _exports(module: str, name: str) -> bool:
    if module not in names.MODULES:
        return False
    try:
        return name in getattr(importlib.import_module(module), "__all__", ())
    except ImportError:
        return f"{module}.{name}" in names.NAMES
