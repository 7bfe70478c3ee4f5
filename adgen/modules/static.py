"""Derives the static form of a function in a file, and works out what that assumes of its inputs."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

import adgen
from adgen.autodiff.admission import MayBeScalar
from adgen.composing.calls import lower_call, stand_in
from adgen.errors import NotStatic
from adgen.frontend import syntax
from adgen.frontend.inputs import LiveInputs
from adgen.frontend.lowering import Lowering
from adgen.frontend.values import Closure, Staged, Value
from adgen.ir.nodes import Function, Var
from adgen.ir.types import Kind, Type, array, scalar, unknown_shape
from adgen.modules import type_specs
from adgen.modules.files import Project
from adgen.modules.patterns import Pattern, input_patterns, used_as_arrays
from adgen.modules.resolver import Resolver
from adgen.modules.targets import Target
from adgen.pipeline import Call, Derived, derive, verify_in_tests
from adgen.rules.originals import is_generated_text
from adgen.signatures import as_names


@dataclass
class Assumption:
    """About one input whose type was not declared."""

    path: str
    pattern: Pattern
    floating: bool
    kind: Kind  # SCALAR or ARRAY, if the code is right only for one of them


@dataclass
class StaticForm:
    derived: Derived
    assumptions: list[Assumption]
    apart: list[list[str]]  # in each, the first input is written and must not overlap the others


def derive_static(project: Project, target: Target, spell_module: Callable[[str], str]) -> StaticForm:
    """Raises `NotStatic` if the function must be left to run time."""
    if any(module.bindings.declares_rules for module in project.reachable):
        raise NotStatic("its file has rules of its own, which exist only once the file has run")
    if target.options.sparse:
        raise NotStatic("a sparse pattern depends on the arguments")
    if any(is_generated_text(module.source.text) for module in project.reachable):
        raise NotStatic("it has generated code, whose helpers have rules of their own")
    attempt = Attempt(project, target, spell_module)
    while True:
        try:
            return attempt.finish(derive(attempt.make_call, target.request, attempt.observe))
        except MayBeScalar as error:
            path = attempt.resolver.inputs.paths[error.input]
            if path not in attempt.untyped or path in attempt.kinds:
                raise
            attempt.kinds[path] = Kind.ARRAY if error.input in attempt.arrays else Kind.SCALAR


class Attempt:
    resolver: Resolver
    patterns: dict[Var, Pattern]
    arrays: set[Var]

    def __init__(self, project: Project, target: Target, spell_module: Callable[[str], str]) -> None:
        self.project, self.target, self.spell_module = project, target, spell_module
        request = target.request
        self.untyped: dict[str, Var] = {}
        annotated = [each.arg for each in target.parameters if type_specs.names_array(each.annotation)]
        self.kinds = dict.fromkeys(annotated, Kind.ARRAY)
        self.outs = as_names(request.out)
        nodes = [node for statement in syntax.body_of(target.node) for node in ast.walk(statement)]
        self.read = {*request.wrt_names, *self.outs, *(n.id for n in nodes if isinstance(n, ast.Name))}

    def _argument(self, name: str) -> Value:
        inputs, target = self.resolver.inputs, self.target
        if name in target.specs:
            spec = target.specs[name]
            spec = type_specs.differentiable(spec) if name in target.request.wrt_names else spec
            return type_specs.declare(spec, inputs, name, name)
        assumed = {Kind.ARRAY: array(None, unknown_shape()), Kind.SCALAR: scalar(None, Kind.SCALAR)}
        self.untyped[name] = inputs.add(assumed.get(self.kinds.get(name, Kind.ANY), Type()), name, name)
        return self.untyped[name]

    def make_call(self) -> Call:
        target, spec = self.target, self.target.node.args
        if "." in target.name:
            raise NotStatic("it is a method")
        if any(variadic and variadic.arg in self.read for variadic in (spec.vararg, spec.kwarg)):
            raise NotStatic("the number of its arguments is known only at run time")
        inputs = LiveInputs([*target.parameter_names, *target.request.seeds])
        self.resolver = Resolver(self.project, inputs, self.spell_module)
        callee = self.resolver.names(self.project.main).fixed(target.name)
        if not isinstance(callee, Closure) or callee.node is not target.node:
            raise NotStatic(f"`{target.name}` may be rebound")
        positional = [parameter.arg for parameter in (*spec.posonlyargs, *spec.args)]
        keywords = [parameter.arg for parameter in spec.kwonlyargs]
        named = {name: self._argument(name) for name in positional + keywords}
        if target.request.mode == "plain":
            whole = Staged(lambda lowering, *_: self._lower_driver(lowering, callee, named))
            return Call(whole, [], {}, named, inputs, all_real=True)
        args, kwargs = [named[name] for name in positional], {name: named[name] for name in keywords}
        return Call(callee, args, kwargs, named, inputs, all_real=True)

    def _lower_driver(self, lowering: Lowering, callee: Closure, named: dict[str, Value]) -> Value:
        """A Jacobian, a Hessian or a derivative in vector mode."""
        options, request = self.target.options, self.target.request
        extras = {"out": request.out, "vector": options.vector, "has_aux": options.has_aux}
        make = getattr(adgen, options.mode)
        derivative = make(
            stand_in(lowering, callee), request.wrt, **{key: value for key, value in extras.items() if value}
        )
        unread: dict[Any, Value] = {Parameter.VAR_POSITIONAL: (), Parameter.VAR_KEYWORD: {}}
        values = [
            named[each.name] if each.name in named else unread[each.kind] for each in derivative.parameters
        ]
        seeds = [lowering.inputs.add(Type(), name, name) for name in request.seeds]
        return lower_call(lowering, derivative, callee, values + seeds)

    def observe(self, stage: str, function: Function) -> None:
        verify_in_tests(stage, function)
        if stage == "lowered":
            self.patterns = input_patterns(function.body)
            self.arrays = used_as_arrays(function.body)
            self.arrays.update(var for name, var in self.untyped.items() if name in self.outs)

    def finish(self, derived: Derived) -> StaticForm:
        admitted, paths = derived.admitted, derived.inputs.paths
        if any(name in path for name in derived.inputs.kept for path in paths.values()):
            raise NotStatic("it reads objects that exist only at run time")
        if any(var.type.kind is Kind.OTHER for var in admitted.written):
            raise NotStatic("it writes to the items of a list, which may overlap")
        unknown = [var for name, var in self.untyped.items() if name in self.read] + self.resolver.variables
        request = self.target.request
        whole = request.wrt_names if request.mode == "plain" else ()  # a driver takes each for one array
        assumptions = [
            Assumption(
                paths[var],
                ... if var in admitted.written or paths[var] in whole else self.patterns.get(var, ...),
                var in admitted.floating or paths[var] in self.target.request.wrt_names,
                var.type.kind,
            )
            for var in unknown
        ]
        typed = [var for var in self.patterns if var.type.is_array or var.type.items is not None]
        arrays = [var for var in dict.fromkeys(unknown + typed) if not var.type.is_scalar]
        apart = [[paths[var], *(paths[x] for x in arrays if x is not var)] for var in admitted.written]
        return StaticForm(derived, assumptions, [group for group in apart if group[1:]])
