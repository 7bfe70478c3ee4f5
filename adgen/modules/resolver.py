"""Resolves global names over files, as `frontend.inputs` does over live objects.

Functions, libraries and literal constants are fixed. Any other global is an input, which the generated
code reads from the source module on each call.
"""

from __future__ import annotations

import ast
import builtins
import importlib
import math
from collections.abc import Callable
from types import ModuleType

import numpy as np

from adgen.analysis.traits import in_library, is_math
from adgen.errors import NotStatic
from adgen.frontend import syntax
from adgen.frontend.expressions import operator_for
from adgen.frontend.inputs import LIBRARIES, LiveInputs
from adgen.frontend.operations import is_constant
from adgen.frontend.source import FunctionNode
from adgen.frontend.values import UNBOUND, Cell, Closure, DictValue, ListValue, Namespace, Value
from adgen.ir.nodes import Var, type_of
from adgen.ir.types import FLOAT, Type
from adgen.modules.bindings import Binding, Imported
from adgen.modules.files import Project, UserModule

# These leave the meaning of a function as it is.
_TRANSPARENT = ("numba.njit", "numba.jit", "adgen.differentiable")
_LARGEST_EXPONENT = 1024


class Varies(NotStatic):
    """A value is known only once its module has run."""


class Resolver:
    def __init__(self, project: Project, inputs: LiveInputs, spell_module: Callable[[str], str]) -> None:
        """`spell_module` gives the expression by which generated code imports a module of the user's."""
        self.project, self.inputs, self.spell_module = project, inputs, spell_module
        self.variables: list[Var] = []  # the globals that became inputs
        self._names: dict[UserModule, FileNames] = {}

    def names(self, module: UserModule) -> FileNames:
        self.project.used[module.name] = module
        return self._names.setdefault(module, FileNames(self, module))

    def module(self, name: str) -> FileNames | ModuleType:
        if found := self.project.find(name):
            return self.names(found)
        try:
            if in_library(name, *LIBRARIES):
                return importlib.import_module(name)
        except ImportError:
            pass
        raise Varies(f"`{name}` is imported only at run time")

    def may_be_patched(self, name: str) -> bool:
        return any({name, "*"} & module.bindings.patched for module in self.project.reachable)


class FileNames(Namespace):
    """The globals of one of the user's modules."""

    def __init__(self, resolver: Resolver, module: UserModule) -> None:
        self.resolver, self.module, self.bindings = resolver, module, module.bindings
        self._values: dict[str, Value] = {}
        self._resolving: set[str] = set()

    def lookup(self, name: str) -> Value:
        if (value := self._global(name)) is UNBOUND and not name.startswith("__"):
            return getattr(builtins, name, UNBOUND)
        return value

    def attribute(self, name: str) -> Value:
        value = self._global(name)
        return self.resolver.module(f"{self.module.name}.{name}") if value is UNBOUND else value

    def _global(self, name: str) -> Value:
        if name not in self._values:
            resolver = self.resolver
            try:
                value = self.fixed(name)
                is_own = isinstance(self.bindings.only_binding(name), ast.expr)
                if is_own and type(value) is float and math.isfinite(value):
                    value = resolver.inputs.add(FLOAT, repr(value), name)  # so that it keeps its name
            except Varies:
                if any(self._is_code(binding) for binding in self.bindings.bound.get(name, ())):
                    raise
                value = resolver.inputs.add(Type(), f"{resolver.spell_module(self.module.name)}.{name}", name)
                resolver.variables.append(value)
            self._values[name] = value
        return self._values[name]

    def _is_code(self, binding: Binding) -> bool:
        if isinstance(binding, Imported):
            return binding.attribute is None
        return isinstance(binding, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda)

    def fixed(self, name: str) -> Value:
        """The value that a global always has, or UNBOUND if there is no such global. Raises `Varies`."""
        if name in self._resolving:  # as in a package that imports its own submodule
            return UNBOUND
        self._resolving.add(name)
        try:
            return self._resolve(name)
        finally:
            self._resolving.remove(name)

    def _resolve(self, name: str) -> Value:
        bindings = self.bindings
        is_bound = name in bindings.bound or name in bindings.rebound
        binding = bindings.only_binding(name)
        is_library = isinstance(binding, Imported) and in_library(binding.module, *LIBRARIES)
        if is_bound and (binding is None or (not is_library and self.resolver.may_be_patched(name))):
            raise Varies(f"`{name}` may be rebound")
        for line, origin in reversed(bindings.stars):
            if line >= bindings.lines.get(name, 0) and (found := self._exported(origin, name)) is not UNBOUND:
                return found
        if binding is None:
            return UNBOUND
        if isinstance(binding, Imported):
            self.resolver.module(binding.loaded or binding.module)
            module = self.resolver.module(binding.module)
            return self._member(module, binding.attribute) if binding.attribute else module
        if isinstance(binding, ast.FunctionDef):
            return self.closure(binding)
        if isinstance(binding, ast.List | ast.Dict):
            return self._container(name, binding)
        if isinstance(binding, ast.expr):
            return self.evaluate(binding)
        kind = "a class" if isinstance(binding, ast.ClassDef) else "defined as its module runs"
        raise Varies(f"`{name}` is {kind}")

    def _exported(self, origin: str, name: str) -> Value:
        module = self.resolver.module(origin)
        if isinstance(module, ModuleType):
            public = getattr(module, "__all__", [each for each in vars(module) if each[0] != "_"])
            return getattr(module, name) if name in public else UNBOUND
        if "__all__" not in module.bindings.bound:
            return UNBOUND if name.startswith("_") else module.fixed(name)
        listed = module.fixed("__all__")
        listed = listed.cell.value if isinstance(listed, ListValue) else listed
        return module.fixed(name) if name in listed else UNBOUND

    def _member(self, owner: Value, name: str) -> Value:
        if isinstance(owner, FileNames):
            found, prefix = owner.fixed(name), owner.module.name
        elif isinstance(owner, ModuleType):
            found, prefix = getattr(owner, name, UNBOUND), owner.__name__
        else:
            raise Varies(f"the attribute `{name}` is resolved only at run time")
        return self.resolver.module(f"{prefix}.{name}") if found is UNBOUND else found

    def _container(self, name: str, node: ast.List | ast.Dict) -> Value:
        if any(name in module.bindings.escaping for module in self.resolver.project.reachable):
            raise Varies(f"`{name}` may be mutated")
        if isinstance(node, ast.List):
            return ListValue(Cell(tuple(map(self.evaluate, node.elts)), name, born=0), external=True)
        items = {self.evaluate(k): self.evaluate(v) for k, v in zip(node.keys, node.values, strict=True)}
        return DictValue(Cell(items, name, born=0), external=True)

    def evaluate(self, node: ast.expr | None) -> Value:
        """An immutable value that needs none of the user's code to run. Raises `Varies`."""
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Tuple):
            return tuple(map(self.evaluate, node.elts))
        if isinstance(node, ast.Lambda):
            return self.closure(node)
        if isinstance(node, ast.Attribute):
            return self._member(self.evaluate(node.value), node.attr)
        if isinstance(node, ast.Name):
            value = self.fixed(node.id)
            if value is not UNBOUND or is_constant(value := vars(builtins).get(node.id, UNBOUND)):
                return value
        elif isinstance(node, ast.UnaryOp) and not isinstance(node.op, ast.Not):
            return self._computed(operator_for(node.op), [node.operand])
        elif isinstance(node, ast.BinOp):
            return self._computed(operator_for(node.op), [node.left, node.right])
        elif isinstance(node, ast.Call) and not node.keywords:
            function = self.evaluate(node.func)
            if isinstance(function, np.ufunc) or is_math(function):
                return self._computed(function, node.args)
        raise Varies("this value is known only once its module has run")

    def _computed(self, function: Callable[..., Value], nodes: list[ast.expr]) -> Value:
        args = [self.evaluate(node) for node in nodes]
        try:
            is_huge = function.__name__ in ("pow", "lshift") and abs(args[-1]) > _LARGEST_EXPONENT
            if all(type_of(arg).is_scalar for arg in args) and not is_huge:
                with np.errstate(all="raise"):
                    return function(*args)
        except (ArithmeticError, TypeError, ValueError):
            pass
        raise Varies("this value is known only once its module has run")

    def closure(self, node: FunctionNode) -> Closure:
        name = getattr(node, "name", "<lambda>")
        for decorator in getattr(node, "decorator_list", ()):
            applied = decorator.func if isinstance(decorator, ast.Call) else decorator
            if self.bindings.qualified(applied) not in _TRANSPARENT:
                where = self.module.source.locate(decorator, name)
                raise Varies(f"`{name}` is decorated with `{ast.unparse(applied)}`", chain=[where])
        defaults = syntax.default_nodes(node)

        def default(parameter: str) -> Value:
            return self.evaluate(defaults[parameter]) if parameter in defaults else UNBOUND

        return Closure(node, self.module.source, self, default)
