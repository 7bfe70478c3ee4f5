"""`adgen.rule`: derivatives that users supply, for compiled or outside code."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from adgen import api
from adgen.composing.rule_parts import Leaves, filled, floats_in
from adgen.errors import DifferentiationError
from adgen.frontend.source import undecorated
from adgen.general.arrays import fault_here, reachable
from adgen.general.callbacks import spoilt
from adgen.general.calls import CallTrace, is_hashable
from adgen.general.hooks import attach_all, detached, quietly
from adgen.general.modes import Backward
from adgen.general.rule_replays import RuleReplay
from adgen.general.steps import compile_step
from adgen.general.surroundings import Surroundings
from adgen.rules.registry import HOOKS, F, load_library_rules
from adgen.signatures import Wrt, as_names, resolve_names, seed_names, title_of
from adgen.structures import follow, is_float

_transposing: ContextVar[tuple[Any, ...]] = ContextVar("transposing", default=())
# Told of each call that a rule serves, so that `adgen.check` can say which rule is wrong.
rule_observer: ContextVar[Callable[..., None] | None] = ContextVar("rule_observer", default=None)


def _conjugates(parts: Any) -> list[Any]:
    """Copies, too: a rule may do as it likes with its seeds."""
    return [np.conj(x) if np.iscomplexobj(x) else detached(x) for x in parts]


def _real_product(left: Any, right: Any) -> Any:
    return sum(np.vdot(a, b).real.astype(float) for a, b in zip(left, right, strict=True))


@dataclass
class Rule:
    function: Any
    definition: Callable[..., Any]
    mode: str
    signature: inspect.Signature
    wrt: str | tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return as_names(self.wrt)

    @property
    def seeds(self) -> tuple[str, ...]:
        return seed_names("tangent", self.names, list(self.signature.parameters))


class RuleCall:
    """One call of a function, served by one of its rules."""

    def __init__(self, trace: CallTrace, rule: Rule, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.trace, self.rule, self.args, self.kwargs = trace, rule, args, kwargs
        self.definition = functools.partial(trace.untraced, rule.definition)
        given = rule.signature.bind(*args, **kwargs)
        given.apply_defaults()
        self.wrt = tuple(given.arguments[name] for name in rule.names)
        self.others = [value for name, value in given.arguments.items() if name not in rule.names]
        self.inputs = floats_in(self.wrt)
        self.alike = {rule.mode: self}  # the same call under each rule that covers the same arguments
        self.title, self._chain = title_of(rule.function), fault_here("")
        try:
            seeds = dict.fromkeys(rule.seeds if rule.mode == "tangent" else ())
            inspect.signature(rule.definition).bind(*args, **kwargs, **seeds)
        except TypeError:  # the rule need not repeat the defaults
            self.args, self.kwargs = given.args, given.kwargs

    def arguments_with(self, inputs: list[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments, with these in place of the floats in `wrt`."""
        given = self.rule.signature.bind(*self.args, **self.kwargs)
        for name, x in zip(self.rule.names, filled(self.wrt, inputs, keep_others=True), strict=True):
            if name in given.arguments:
                given.arguments[name] = x
        return given.args, given.kwargs

    def _refusal(self, cause: str, remedy: str) -> DifferentiationError:
        return DifferentiationError(f"the rule for `{self.title}` {cause}", remedy, self._chain().chain)

    def refuse(self, cause: str, remedy: str = "") -> NoReturn:
        raise self._refusal(cause, remedy)

    def pair(self, result: Any) -> tuple[Any, Any]:
        if not isinstance(result, tuple | list) or len(result) != 2:
            self.refuse(f"must return `(value, {'pullback' if self.rule.mode == 'adjoint' else 'tangent'})`")
        return result[0], result[1]

    def parts(self, derivative: Any, like: Leaves) -> list[Any]:
        """What the rule gave for each leaf, which it must match."""
        found = []
        for route, leaf in like.items():
            try:
                part = follow(derivative, route)
            except (LookupError, AttributeError):
                part = None
            if part is None or np.shape(part) != np.shape(leaf):
                given = "nothing" if part is None else f"a derivative of shape {np.shape(part)}"
                self.refuse(f"gave {given} for a value of shape {np.shape(leaf)}")
            found.append(part)
        return found

    def gradients(self, result: Any) -> list[Any]:
        if not isinstance(self.rule.wrt, str) and not isinstance(result, tuple | list):
            self.refuse("must give a tuple of gradients, one for each of `wrt`")
        return self.parts((result,) if isinstance(self.rule.wrt, str) else result, self.inputs)

    def run_tangent(self, definition: Any, tangents: Any) -> tuple[Any, Any]:
        seeds = dict(zip(self.rule.seeds, filled(self.wrt, tangents), strict=True))
        return self.pair(definition(*self.args, **self.kwargs, **seeds))

    def transposed(self, linear: Callable[[CallTrace, list[Any]], list[Any]], like: Any, seeds: Any) -> Any:
        """The adjoint of the rule's linear part, which takes values like `like`."""
        other = "tangent" if self.rule.mode == "adjoint" else "adjoint"
        remedy = f'Give it a rule with mode="{other}" too.'
        trace, random = self.trace.for_rule(), np.random.default_rng(0)
        seeds = list(map(trace.new_array, seeds))
        points = [trace.helpers.copy_like(3 * random.normal(size=np.shape(x)), x) for x in like]
        marked = [detached(x) for x in points]
        shadows = [trace.shadows.add(x) for x in marked]
        token = _transposing.set((*_transposing.get(), self.rule))
        try:
            with quietly():
                results = [trace.as_array(x) for x in linear(trace, marked)]
        finally:
            _transposing.reset(token)
        if fault := trace.fault_in(results):
            self.refuse(f"cannot serve {other} mode: {fault().cause}", remedy)
        for result, seed in zip(results, seeds, strict=True):
            if shadow := trace.shadows.find(result):
                shadow.add(seed if shadow.is_complex else np.real(seed))
        assert isinstance(trace.mode, Backward)
        trace.mode.sweep()
        adjoints = [shadow.get() for shadow in shadows]
        there, back = _real_product(seeds, results), _real_product(adjoints, points)
        size = _real_product(map(np.abs, [*seeds, *adjoints]), map(np.abs, [*results, *points]))
        precision = max(np.finfo(np.result_type(x, 0.0)).eps for x in (*results, *points))
        error = self._refusal(f"cannot serve {other} mode: it is not linear in its seed", remedy)
        trace.refuse_if(abs(there - back) > np.sqrt(precision) * size, error)
        return adjoints

    def tangents_later(self, before: Surroundings, outputs: Leaves, *tangents: Any) -> list[Any]:
        """For a recorded call, which is swept afterwards."""
        with before.revisited(), quietly():
            return self.parts(self.run_tangent(self.definition, map(detached, tangents))[1], outputs)

    def by_adjoint_rule(self, before: Surroundings) -> Any:
        value, pullback = self.pair(self.definition(*self.args, **self.kwargs))
        if not callable(pullback):
            self.refuse("must return `(value, pullback)`")
        state, outputs = Surroundings(pullback), list(floats_in(value).values())
        outline = filled(value, outputs)

        def backward(*seeds: Any) -> list[Any]:
            with state.revisited():
                found = self.trace.untraced(pullback, filled(outline, _conjugates(seeds)))
                return _conjugates(self.gradients(found))

        def linear(inner: CallTrace, seeds: list[Any]) -> list[Any]:
            return self.gradients(inner.callee(pullback)(filled(outline, seeds)))

        def forward(*tangents: Any) -> Any:
            if "tangent" in self.alike:
                return self.alike["tangent"].tangents_later(before, floats_in(outline), *tangents)
            with state.revisited():
                return self.transposed(linear, outputs, tangents)

        return self._attached(before, value, forward, backward)

    def by_tangent_rule(self, state: Surroundings) -> Any:
        trace, inputs = self.trace, list(self.inputs.values())
        if not isinstance(trace.mode, Backward):
            found = [(x, trace.shadows.find(x)) for x in inputs]
            tangents = [
                trace.helpers.copy_like(shadow.get() if shadow else np.zeros_like(x), x)
                for x, shadow in found
            ]
            value, tangent = self.run_tangent(self.definition, tangents)
            return self._attached(state, value, lambda *_: self.parts(tangent, floats_in(value)), list)
        value = trace.untraced(self.rule.function, *self.args, **self.kwargs)
        outputs = floats_in(value)

        def linear(inner: CallTrace, tangents: list[Any]) -> list[Any]:
            return self.parts(self.run_tangent(inner.callee(self.rule.definition), tangents)[1], outputs)

        def backward(*seeds: Any) -> list[Any]:
            with state.revisited():
                return _conjugates(self.transposed(linear, inputs, _conjugates(seeds)))

        return self._attached(state, value, functools.partial(self.tangents_later, state, outputs), backward)

    def _attached(self, before: Surroundings, value: Any, forward: Any, backward: Any) -> Any:
        trace, outputs = self.trace, list(floats_in(value).values())
        if {id(x) for x in reachable(value) if is_float(x)} - set(map(id, outputs)):
            self.refuse("returns numbers inside an object that adgen cannot take apart", "Return arrays.")
        replay = RuleReplay(trace, self, before, value) if trace.order > 1 else None
        results = attach_all(trace, outputs, list(self.inputs.values()), forward, backward, replay=replay)
        for result, output in zip(results, outputs, strict=True):
            trace.note_copy(result, output)
        return filled(value, results, keep_others=True)


class _Rules(dict[str, Rule]):
    """The hook for one function: its rule for each mode that has one."""

    is_users = True

    def __call__(self, trace: CallTrace, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        state = Surroundings(function, args, kwargs)
        if not state.active_in(trace):
            return trace.untraced(function, *args, **kwargs)
        title, own = title_of(function), "adjoint" if isinstance(trace.mode, Backward) else "tangent"
        try:
            for mode in sorted(self, key=lambda mode: mode != own):
                call = RuleCall(trace, self[mode], args, kwargs)
                if Surroundings(function, call.others).active_in(trace):
                    continue
                if {id(x) for x in state.active_in(trace)} - set(map(id, call.inputs.values())):
                    continue
                others = (
                    rule for rule in self.values() if rule.mode != mode and rule.names == call.rule.names
                )
                call.alike |= {rule.mode: RuleCall(trace, rule, args, kwargs) for rule in others}
                if observer := rule_observer.get():
                    observer(call.rule, call.args, call.kwargs)
                if mode == "adjoint":
                    return call.by_adjoint_rule(state)
                if any(rule is call.rule for rule in _transposing.get()):
                    call.refuse("calls the function itself on a tangent")
                return call.by_tangent_rule(state)
            cause = f"`{title}` depends on `wrt` through something that its rule does not cover"
            value = trace.untraced(function, *args, **kwargs)
            return spoilt(trace, value, fault_here(cause, "Name it in the rule's `wrt`."))
        finally:
            state.spoil_changes(
                trace, fault_here(f"`{title}` wrote this value, which its rule does not cover")
            )


def _signature(function: Any, definition: Any, mode: str) -> inspect.Signature:
    """Compiled code may not tell its parameters, and then the rule's own stand in."""
    with contextlib.suppress(ValueError):
        own = inspect.signature(function)
        takes_anything = str(own) == "(*args, **kwargs)" and not inspect.isfunction(function)
        if not (takes_anything or isinstance(function, np.ufunc)):
            return own
    parameters = inspect.signature(definition).parameters.values()
    return inspect.Signature([p for p in parameters if mode != "tangent" or not p.name.endswith("_d")])


def rule(f: Callable[..., Any], wrt: Wrt = 0, *, mode: str = "adjoint") -> Callable[[F], F]:
    """Decorates the derivative of `f`, which adgen then uses in place of looking inside it.

    An adjoint rule takes the arguments of `f` and returns `(value, pullback)`. `pullback(out_b)` gives the
    gradient, or a tuple of them if `wrt` is a tuple. A tangent rule also takes `<name>_d` for each of `wrt`,
    and returns `(value, value_d)`. Either serves both modes if its linear part is code that adgen can follow.
    """
    if not callable(f):
        raise TypeError(f"adgen.rule takes the function that the rule is for, not a {type(f).__name__}")
    if inspect.ismethod(f) or isinstance(f, functools.partial):
        raise TypeError(
            "adgen.rule takes the function itself, such as `Class.method`, not one with bound arguments"
        )
    if mode not in ("adjoint", "tangent"):
        raise ValueError(f"mode must be 'adjoint' or 'tangent', not {mode!r}")

    def register(definition: F) -> F:
        signature = _signature(f, definition, mode)
        names = resolve_names(wrt, list(signature.parameters), title_of(f))
        load_library_rules()  # or one of adgen's own could later replace it
        keys: tuple[Any, ...] = (f, undecorated(f)) if is_hashable(f) else (id(f),)
        if not isinstance(rules := HOOKS.get(keys[0]), _Rules):
            rules = _Rules()
        rules[mode] = Rule(f, definition, mode, signature, names)
        if HOOKS.get(keys[0]) is not rules:
            HOOKS.update(dict.fromkeys(keys, rules))
            compile_step.cache_clear()
            api.forget_specialisations()
        return definition

    return register
