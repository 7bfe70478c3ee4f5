"""Writes the start of a generated function: its signature, its checks, and its way out to `adgen.runtime`."""

import ast
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from adgen.backends.module import Module
from adgen.backends.python.expressions import string
from adgen.backends.python.statements import Interface, docstring, indented
from adgen.frontend import syntax
from adgen.frontend.inputs import LiveInputs
from adgen.ir.directives import FixedPoint
from adgen.ir.nodes import Loop, walk
from adgen.ir.types import Kind
from adgen.modules import type_specs
from adgen.modules.files import Project
from adgen.modules.resolver import Resolver, Varies
from adgen.modules.static import StaticForm
from adgen.modules.targets import Target
from adgen.runtime import entry, helpers

_LONGEST_CONDITION = 95


def _is_literal(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_literal, value))
    return math.isfinite(value) if type(value) is float else type(value) in (int, bool, str, type(None))


class EntryWriter:
    def __init__(self, module: Module, project: Project, target: Target, backend: str | None) -> None:
        """`backend` is the one that the user asked for, if any."""
        self.module, self.project, self.target, self.backend = module, project, target, backend
        self.hidden = {*target.parameter_names, *target.request.seeds}
        self.defaults = {
            name: self._default(node) for name, node in syntax.default_nodes(target.node).items()
        }

    def _reference(self, thing: object) -> str:
        return self.module.visible(self.module.reference(thing), self.hidden)

    def _call(self, function: Callable[..., Any], *args: str) -> str:
        return f"{self._reference(function)}({', '.join(args)})"

    def _text(self, value: Any) -> str:
        """A literal, a pattern or a type spec."""
        if isinstance(value, dict):
            return "{" + ", ".join(f"{self._text(k)}: {self._text(v)}" for k, v in value.items()) + "}"
        if isinstance(value, list | tuple):
            items = ", ".join(map(self._text, value))
            return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
        if isinstance(value, type):
            return self._reference(value)
        return string(value) if isinstance(value, str) else "..." if value is ... else repr(value)

    def source_module(self, name: str) -> str:
        return self._call(entry.source_module, string(name))

    def _default(self, node: ast.expr) -> Any:
        """A default's value, or `...` if it must be fetched from the source."""
        try:
            value = Resolver(self.project, LiveInputs(), str).names(self.project.main).evaluate(node)
        except Varies:
            return ...
        in_class = "." in self.target.name and any(isinstance(part, ast.Name) for part in ast.walk(node))
        return value if _is_literal(value) and not in_class else ...

    def _listed(self, spell: Callable[[str, bool], str], seeds: list[str], markers: bool) -> str:
        """The parameters, with the seeds after the keyword-only ones. `spell` is told which those are."""
        spec, given = self.target.node.args, self.target.parameters
        only = [spell(each.arg, False) for each in spec.posonlyargs if each in given]
        parts = [
            *only,
            *["/"] * bool(only and markers),
            *(spell(p.arg, False) for p in spec.args if p in given),
        ]
        parts += (
            [f"*{spec.vararg.arg}"] if spec.vararg else ["*"] * bool(markers and (spec.kwonlyargs or seeds))
        )
        parts += [*(spell(each.arg, True) for each in spec.kwonlyargs), *seeds]
        return ", ".join(parts + ([f"**{spec.kwarg.arg}"] if spec.kwarg else []))

    def interface(self, form: StaticForm | None) -> Interface:
        """With no static form, the checks end by handing every call over."""
        target, request = self.target, self.target.request

        def declared(name: str, _: bool) -> str:
            return f"{name}={self._text(self.defaults[name])}" if name in self.defaults else name

        seeds = [seed + "=1.0" * (request.mode == "adjoint") for seed in request.seeds]
        place = f"{self.project.file.name}:{target.location.line}"
        kind = f"Vector {target.options.mode}" if target.options.vector else target.options.mode.title()
        summary = f"{kind} of `{target.name}` ({place})"
        summary += f" with respect to {', '.join(request.wrt_names)}."
        lines = self._fetched_defaults() + self._conversions(form)
        # Converting copies a container, so code that may change one must be handed the original.
        if form is None:
            lines += self._type_checks(converting=False) + self._hand_over()
        else:
            if conditions := self._conditions(form):
                lines += [*_unless(conditions), *indented(self._hand_over())]
            lines += self._type_checks(converting=True)
            lines += [""] * bool(lines)
        parameters = self._listed(declared, seeds, markers=True)
        return Interface(target.derivative_name, parameters, self.hidden, summary, lines)

    def write_second_try(self, outer: Interface) -> Interface:
        """Writes a function that hands a call over if the static form gives up, and gives the latter's."""
        name = f"{outer.name}_static"
        while name in self.hidden:
            name += "_"
        body = [
            docstring(outer.docstring),
            *outer.checks,
            "try:",
            f"    return {name}({self._arguments()})",
            f"except {self._text(NotImplementedError)}:  # a loop made no pass, or a list stayed empty",
            *indented(self._hand_over()),
        ]
        self.module.functions.append("\n".join([f"def {outer.name}({outer.parameters}):", *indented(body)]))
        return Interface(name, outer.parameters, outer.parameter_names)

    def _arguments(self) -> str:
        seeds = [f"{seed}={seed}" for seed in self.target.request.seeds]
        return self._listed(lambda name, keyword: f"{name}=" * keyword + name, seeds, markers=False)

    def _fetched_defaults(self) -> list[str]:
        lines = []
        for name in [name for name, value in self.defaults.items() if value is ...]:
            function = f"{self.source_module(self.project.main.name)}.{self.target.name}"
            lines += [
                f"if {name} is ...:",
                f"    {name} = {self._call(entry.default_of, function, string(name))}",
            ]
        return lines

    def _conversions(self, form: StaticForm | None) -> list[str]:
        def may_be_integer(name: str) -> bool:
            spec = self.target.specs.get(name)
            if spec is None:
                return form is not None
            return isinstance(spec, str) and type_specs.differentiable(spec) != spec

        names = list(filter(may_be_integer, self.target.request.wrt_names))
        converted = [self._call(entry.as_float, name) for name in names]
        return [f"{', '.join(names)} = {', '.join(converted)}"] if names else []

    def _type_checks(self, converting: bool) -> list[str]:
        lines = []
        for name, spec in self.target.specs.items():
            spec = type_specs.differentiable(spec) if name in self.target.request.wrt_names else spec
            check: Callable[..., Any] = entry.expect_nested
            if isinstance(spec, str | type):
                check = entry.expect if isinstance(spec, str) else entry.expect_number
            converts = converting and any(isinstance(leaf, type) for leaf in type_specs.leaves(spec))
            lines.append(f"{name} = " * converts + self._call(check, name, self._text(spec), string(name)))
        return lines

    def _conditions(self, form: StaticForm) -> list[str]:
        conditions = []
        simple = [each for each in form.assumptions if each.pattern is ...]
        for test, floating in ((helpers.are_floats, True), (helpers.are_plain, False)):
            if paths := [each.path for each in simple if each.floating == floating]:
                conditions.append(self._call(test, *paths))
        for each in form.assumptions:
            if each.pattern is not ...:
                dtypes = ['"f"'] * each.floating
                conditions.append(self._call(helpers.fits, each.path, self._text(each.pattern), *dtypes))
            if each.kind is Kind.SCALAR:
                conditions.append(self._call(np.isscalar, each.path))
            elif each.kind is Kind.ARRAY:
                conditions.append(self._call(isinstance, each.path, self._text(np.ndarray)))
        # Only the source says that a loop stands for its fixed point, whatever passes it makes.
        loops = (node for node in walk(form.derived.function.body) if isinstance(node, Loop))
        if any(isinstance(loop.directive, FixedPoint) for loop in loops):
            conditions.append(f"not {self._call(entry.is_being_differentiated)}")
        return conditions + [f"not {self._call(helpers.overlaps, *group)}" for group in form.apart]

    def _hand_over(self) -> list[str]:
        request = self.target.request
        mode = alias = str(self.target.options.mode)
        while alias in self.hidden:
            alias += "_"
        chosen = {
            "wrt": request.wrt,
            "out": request.out,
            "backend": self.backend,
            "vector": self.target.options.vector,
            "sparse": self.target.options.sparse,
            "has_aux": request.has_aux,
            "find_nan": request.find_nan,
        }
        options = [f"{key}={self._text(value)}" for key, value in chosen.items() if value]
        derivative = ", ".join([string(self.project.main.name), string(self.target.name), *options])
        return [
            f"from adgen.runtime import {mode}" + f" as {alias}" * (alias != mode),
            "",
            f"return {alias}({derivative})({self._arguments()})",
        ]


def _unless(conditions: list[str]) -> list[str]:
    first, *rest = conditions
    if not rest:
        return [f"if {first.removeprefix('not ')}:" if first.startswith("not ") else f"if not {first}:"]
    if len(joined := " and ".join(conditions)) <= _LONGEST_CONDITION:
        return [f"if not ({joined}):"]
    return ["if not (", *indented([first, *(f"and {condition}" for condition in rest)]), "):"]
