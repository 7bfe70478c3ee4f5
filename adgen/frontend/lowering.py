"""Lowers calls: user functions and composites are inlined, and library functions become operations.

Callees are recognised by value, never by spelling.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection
from types import FunctionType
from typing import Any

from adgen.analysis import traits
from adgen.analysis.probing import probe
from adgen.errors import NoRule, NotStatic
from adgen.frontend import builtins, queries, syntax  # noqa: F401 - the first two register their handlers
from adgen.frontend.builder import Builder
from adgen.frontend.containers import call_container_method
from adgen.frontend.expressions import Frame, give_name
from adgen.frontend.growing import growth_of
from adgen.frontend.handlers import BUILTINS
from adgen.frontend.inputs import LiveInputs
from adgen.frontend.operations import is_constant, items_of
from adgen.frontend.stacking import call_on_grown
from adgen.frontend.statements import Statements
from adgen.frontend.values import (
    UNBOUND,
    Bound,
    Cell,
    Closure,
    DictValue,
    Lazy,
    Method,
    ObjectValue,
    Scope,
    Staged,
    Super,
    Value,
)
from adgen.ir import intrinsics
from adgen.ir.nodes import Callee, Var
from adgen.ir.types import Kind
from adgen.rules.registry import (
    COMPOSITES,
    CONSTANTS,
    HOOKS,
    METHODS,
    PRIMITIVES,
    has_rule,
    load_library_rules,
)

DEEPEST_CALLS = 64
_IMPLICIT_RETURN = ast.Return(None, lineno=1, col_offset=0, end_lineno=1, end_col_offset=0)

_OFF_BY_DEFAULT = ("overwrite_a", "overwrite_b", "overwrite_ab", "overwrite_x", "overwrite_input")


def _is_complex_number(value: Value) -> bool:
    return isinstance(value, Var) and value.type.ndim == 0 and value.type.has_dtype("c")


class Lowering(Statements):
    reached: Collection[object] = ()  # calls of composites that turned out to be active after all
    order = 0  # how many derivatives will be taken of the code that is being lowered
    inlines_composites = False  # whatever their operands seem to depend on
    inputs_are_real = False  # whether inputs of unknown type are known not to be complex
    relies_on_real = False  # whether an inner derivative has counted on that, and on all before it being real
    backend_lacks: Callable[..., bool] | None = None  # whether a call that is not active needs its composite
    _stack: tuple[ast.AST, ...] = ()
    _defined: Callee | None = None  # what the user called, while its definition is being inlined

    def __init__(self, builder: Builder, inputs: LiveInputs) -> None:
        super().__init__(builder, inputs)
        # What inner derivatives assume of the code around them, which is checked once that is complete.
        self.apart: list[tuple[Var, Var]] = []
        self.floating: list[Var] = []

    def assume_apart(self, written: list[Var], read: list[Var]) -> None:
        self.apart += [(a, b) for a in written for b in read if b is not a and not b.type.is_scalar]

    def call(self, callee: Value, args: list[Value], kwargs: dict[str, Value]) -> Value:
        if isinstance(callee, Closure):
            return self.inline(callee, args, kwargs)
        if isinstance(callee, Staged):
            return callee.call(self, args, kwargs)
        if isinstance(callee, Bound):
            return self.call(callee.function, [*callee.args, *args], callee.kwargs | kwargs)
        if isinstance(callee, Method):
            return self._call_method(callee.receiver, callee.name, args, kwargs)
        if method := self.special_method(callee, "__call__"):
            return self.call(method, args, kwargs)
        if isinstance(callee, Var | ObjectValue) or not callable(callee) or type(callee).__hash__ is None:
            self.refuse("the function that it calls is known only at run time")
        if getattr(callee, "__name__", "") == "prange" and traits.in_library(
            traits.module_of(callee), "numba"
        ):
            callee = range
        result = call_on_grown(self, callee, args, kwargs) if any(map(growth_of, args)) else NotImplemented
        if result is NotImplemented and callee in BUILTINS:
            result = BUILTINS[callee](self, args, kwargs)
        if result is not NotImplemented:
            return result
        load_library_rules()
        return self._call_library(callee, args, kwargs)

    def _call_library(self, callee: Callee, args: list[Value], kwargs: dict[str, Value]) -> Value:
        if callee in HOOKS:
            called = self._as_called(callee)
            self.refuse(f"the rule for `{getattr(called, '__name__', called)}` applies only at run time")
        if traits.is_math(callee):  # it keeps only the real part of NumPy's complex numbers
            args = [self.apply(float, x) if _is_complex_number(x) else x for x in args]
        kwargs = {name: x for name, x in kwargs.items() if not (x is False and name in _OFF_BY_DEFAULT)}
        primitive = PRIMITIVES.get(callee)
        is_pure = traits.is_pure_library_function(callee)
        if callee in COMPOSITES and not (primitive and primitive.bind(tuple(args), kwargs)):
            if self.builder.span in self.reached or self.is_varied((*args, *kwargs.values())):
                return self._call_definition(callee, args, kwargs)
            is_lacking = self.backend_lacks and self.backend_lacks(callee, args, kwargs)
            if is_lacking or not (is_pure or traits.is_random(callee)):
                try:
                    return self._call_definition(callee, args, kwargs)
                except NoRule as error:  # it needs none: the general form runs a passive call as written
                    raise NotStatic(error.cause, error.remedy, error.chain) from None
        if is_pure or primitive or callee in CONSTANTS:
            return self.call_library(callee, args, kwargs)
        if traits.is_random(callee) and "out" not in kwargs:
            return self.apply(callee, *args, **kwargs)
        if isinstance(callee, FunctionType) and traits.in_library(
            callee.__module__, "adgen.rules", "adgen.runtime", "adgen.autodiff", "adgen.composing"
        ):
            return self._call_definition(callee, args, kwargs)
        if isinstance(callee, type) and not has_rule(callee):
            return self.construct(callee, args, kwargs)
        self.refuse(f"`{getattr(callee, '__name__', callee)}` may have effects that analysis cannot see")

    def is_varied(self, value: Value) -> bool:
        if isinstance(value, Var):
            return value in self.varied or (self.inlines_composites and value.type.may_be_inexact)
        if isinstance(value, DictValue):
            return self.is_varied(tuple(self.contents(value).values()))
        items = items_of(value)
        return not is_constant(value) if items is None else any(map(self.is_varied, items))

    def call_rule(self, rule: Callee, args: list[Value], kwargs: dict[str, Value]) -> Value:
        assert isinstance(rule, FunctionType)
        return self.inline(self.inputs.closure(rule), args, kwargs)

    def _as_called(self, callee: Callee) -> Callee:
        """The user's own call, which a message names in place of those that its rule makes."""
        return self._defined if self.internal and self._defined else callee

    def _call_definition(self, callee: Any, args: list[Value], kwargs: dict[str, Value]) -> Value:
        outer, self._defined = self._defined, self._as_called(callee)
        try:
            return self.call_rule(COMPOSITES.get(callee, callee), args, kwargs)
        finally:
            self._defined = outer

    def _call_method(self, receiver: Value, name: str, args: list[Value], kwargs: dict[str, Value]) -> Value:
        if isinstance(receiver, Super) and not args and not kwargs:
            return None
        if not isinstance(receiver, Var):
            return call_container_method(self, receiver, name, args, kwargs)
        if receiver.type.cls in traits.generator_classes():
            load_library_rules()
            unbound = getattr(receiver.type.cls, name, None)
            if unbound in COMPOSITES and (
                self.builder.span in self.reached or self.is_varied((*args, *kwargs.values()))
            ):
                return self._call_definition(unbound, [receiver, *args], kwargs)
            if name in ("shuffle", "spawn") or "out" in kwargs or len(args) > 3:
                self.refuse("this call may write to its arguments")
            operands = self.operand((receiver, name, *args))
            keywords = {key: self.operand(value) for key, value in kwargs.items()}
            own = probe(intrinsics.call_method, operands, keywords)
            return self.builder.append(intrinsics.call_method, operands, keywords, [own]).out
        if receiver.type.kind is Kind.OTHER or name not in METHODS:
            self.refuse(f"the method `{name}` is resolved only at run time")
        return self.call(METHODS[name], [receiver, *args], kwargs)

    def _bind(
        self, function: Closure, args: list[Value], kwargs: dict[str, Value]
    ) -> dict[str, Value] | None:
        spec = function.node.args
        positional = [arg.arg for arg in (*spec.posonlyargs, *spec.args)]
        by_keyword = [arg.arg for arg in (*spec.args, *spec.kwonlyargs)]
        bound = dict(zip(positional, args, strict=False))
        extra = {name: value for name, value in kwargs.items() if name not in by_keyword}
        given = {name: value for name, value in kwargs.items() if name in by_keyword}
        if (
            (extra and not spec.kwarg)
            or (len(args) > len(positional) and not spec.vararg)
            or given.keys() & bound
        ):
            return None
        bound |= given
        bound |= {name: function.default(name) for name in positional + by_keyword if name not in bound}
        if spec.vararg:
            bound[spec.vararg.arg] = tuple(args[len(positional) :])
        if spec.kwarg:
            bound[spec.kwarg.arg] = DictValue(Cell(extra))
        return None if any(value is UNBOUND for value in bound.values()) else bound

    def inline(self, function: Closure, args: list[Value], kwargs: dict[str, Value]) -> Value:
        if (bound := self._bind(function, args, kwargs)) is None:
            if function.source.internal:
                name = traits.public_name(self._defined) if self._defined else function.name
                self.refuse(f"cannot differentiate `{name}` with these arguments", NoRule)
            self.refuse(f"the arguments do not fit `{function.name}`")
        if len(self._stack) >= DEEPEST_CALLS or self._stack.count(function.node) > 8:
            self.refuse("its calls are recursive, or nested too deeply to inline")
        if syntax.summarise(function.node).is_generator:
            return Lazy(lambda consume: self._run(function, bound, consume))
        return self._run(function, bound, None)

    def _run(
        self, function: Closure, bound: dict[str, Value], consume: Callable[[Value], None] | None
    ) -> Value:
        summary = syntax.summarise(function.node)
        cells = {name: Cell(bound.get(name, UNBOUND), name) for name in summary.locals}
        if not function.source.internal:
            for name, value in bound.items():
                give_name(value, name, keeps_statement=False)
        frame = Frame(function, Scope(cells, function.scope), self.builder.context.origin, consume=consume)
        outer, self._stack = self._stack, (*self._stack, function.node)
        try:
            with self.within(frame):
                if self.internal and isinstance(function.node, ast.Lambda):  # as most partials are
                    return self.evaluate(function.node.body)
                self.execute([*summary.body, _IMPLICIT_RETURN])
                return self.read(frame.result)
        finally:
            self._stack = outer
