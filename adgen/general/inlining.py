"""A call with the user's callback inlined, as one step. It is for callbacks that are run many times.

The step takes every number and array that the call reads, be it an argument, an attribute or a global.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from adgen import cache
from adgen.analysis import traits
from adgen.backends.module import Module
from adgen.backends.python.statements import Interface
from adgen.errors import NotStatic
from adgen.frontend.builder import Builder
from adgen.frontend.inputs import LiveInputs, is_plain_class
from adgen.frontend.lowering import Lowering
from adgen.frontend.state import Raised
from adgen.frontend.values import Bound, Value
from adgen.general.arrays import ArrayTrace
from adgen.general.steps import Step
from adgen.general.surroundings import reaches_active
from adgen.general.switches import may_jump
from adgen.ir import intrinsics
from adgen.ir.nodes import Block, Callee, Function, all_ops
from adgen.ir.types import other
from adgen.pipeline import Call, derive, verify_in_tests, write_function
from adgen.request import Mode, Request
from adgen.rules.registry import PRIMITIVES, Primitive
from adgen.structs import struct
from adgen.structures import is_float

_MOST_VARIANTS = 8  # of one callback; past that, compiling may cost more than it saves
_HARMLESS_EFFECTS = (intrinsics.throw, intrinsics.unpack)


def interpolated(interpolant: Any, x: Any) -> Any:
    return interpolant(x)


# It has no effects and no derivative, so a callback in which `x` moves is left to the trace.
PRIMITIVES[interpolated] = Primitive(interpolated)


class _Inputs(LiveInputs):
    """Also takes SciPy's interpolants, which is how an ODE is given a measured input."""

    def __init__(self, reserved: Iterable[str]) -> None:
        super().__init__(reserved, fixes_defaults=False)

    def _wrap_callable(self, thing: Any, path: str) -> Value:
        if not traits.in_library(type(thing).__module__, "scipy.interpolate"):
            return super()._wrap_callable(thing, path)
        self._guard_type(thing, path)
        return Bound(interpolated, (self.add(other(type(thing)), path),))


@struct
class Inlined:
    step: Step
    leaves: list[Any]  # the arguments that are numbers or arrays come first
    active: tuple[bool, ...]
    may_jump: bool


class _Variant:
    """The call, for one set of types."""

    def __init__(self, function: Callee, args: Sequence[Any]) -> None:
        self._function, self._names = function, [f"argument{i}" for i in range(len(args))]
        self._found = inputs = _Inputs(self._names)
        self._steps: dict[tuple[Mode, tuple[bool, ...]], tuple[Step, bool] | None] = {}
        try:
            Lowering(Builder(Block()), inputs).call(function, self._lowered(inputs, args), {})
            self.is_static = True
        except (NotStatic, Raised, RecursionError):
            self.is_static = False
        inputs.guard_distinct_objects()
        self.applies = self._evaluator(" and ".join(inputs.guards))
        self.leaves = self._evaluator(f"[{', '.join(inputs.paths.values())}]")
        self.fixed = [thing for thing in inputs.kept.values() if not isinstance(thing, dict | type)]

    def _lowered(self, inputs: LiveInputs, args: Sequence[Any]) -> list[Value]:
        return [inputs.wrap(arg, name) for arg, name in zip(args, self._names, strict=True)]

    def _evaluator(self, expression: str) -> Callable[..., Any]:
        return eval(f"lambda {', '.join(self._names)}: {expression}", dict(self._found.kept))  # type: ignore[no-any-return]

    def step(self, args: Sequence[Any], mode: Mode, active: tuple[bool, ...]) -> tuple[Step, bool] | None:
        """The step, and whether its result may jump."""
        if (mode, active) not in self._steps:
            try:
                self._steps[mode, active] = self._compile(args, mode, active)
            except (NotStatic, RecursionError, SyntaxError):  # the last two, if it is nested too deeply
                self._steps[mode, active] = None
        return self._steps[mode, active]

    def _compile(self, args: Sequence[Any], mode: Mode, active: tuple[bool, ...]) -> tuple[Step, bool]:
        names = [f"x{i}" for i in range(len(active))]
        wrt = tuple(name for name, moves in zip(names, active, strict=True) if moves)
        seeds = tuple(f"{name}_d" for name in wrt) if mode == "tangent" else ()
        request, paths = Request(mode, wrt, seeds, is_step=True), list(self._found.paths.values())
        jumps, moving = False, {path for name, path in zip(names, paths, strict=True) if name in wrt}

        def make_call() -> Call:
            inputs = _Inputs([*self._names, *names, *seeds])
            for name, thing in self._found.kept.items():  # so that the paths are spelt as before
                inputs.keep(thing, name)
            lowered = self._lowered(inputs, args)
            leaves = zip(names, self.leaves(*args), paths, strict=True)
            named = {name: inputs.wrap(leaf, path) for name, leaf, path in leaves if name in wrt}
            return Call(self._function, lowered, {}, named, inputs)

        def observe(stage: str, function: Function) -> None:
            nonlocal jumps
            verify_in_tests(stage, function)
            if stage == "lowered":
                _check_repeatable(function)
                varied = [var for var, path in function.paths.items() if path in moving]
                arguments = [var for var, path in function.paths.items() if path in self._names]
                jumps = may_jump(function.body, varied, arguments)

        derived = derive(make_call, request, observe)
        parameters = dict(zip((*paths, *seeds), (*names, *seeds), strict=True))
        if derived.admitted.written or not parameters.keys() >= set(derived.function.paths.values()):
            raise NotStatic("it writes to its inputs, or reads others than it did")
        derived.function.paths = {var: parameters[path] for var, path in derived.function.paths.items()}
        module, every = Module(derived.inputs.keep), [*names, *seeds]
        module.names.update(derived.inputs.kept)
        write_function(module, derived, request, Interface("step", ", ".join(every), set(every)))
        loaded = cache.load(module.text(), "callback", derived.inputs.kept, on_disk=False)

        def in_mode(other: Mode) -> Step | None:
            found = self.step(args, other, active)
            return found[0] if found else None

        return Step(loaded.step, [()], None, in_mode=in_mode), jumps


def _check_repeatable(function: Function) -> None:
    for op in all_ops(function.body):
        if traits.has_effect(op) and op.function not in _HARMLESS_EFFECTS:
            raise NotStatic("it has effects")


@functools.lru_cache(maxsize=256)
def _variants_of(function: Callee, callback_code: Any) -> list[_Variant]:
    return []


def _variant_for(function: Callee, callback: Any, args: Sequence[Any]) -> _Variant | None:
    kind: Any = type(callback)
    variants = _variants_of(function, getattr(callback, "__code__", kind))
    for variant in variants:
        try:
            if variant.applies(*args):
                return variant
        except (AttributeError, LookupError, TypeError, ValueError):  # a path no longer leads anywhere
            continue
    if len(variants) >= _MOST_VARIANTS:
        return None
    variants.append(variant := _Variant(function, args))
    return variant


def inlined(
    trace: ArrayTrace, mode: Mode, function: Callee, callback: Any, args: Sequence[Any], moving: Any = None
) -> Inlined | None:
    """The step for `function(*args)`, which runs `callback`; or None if only a trace can follow that.

    It is differentiated in what is active under `trace`, and in the array `moving`.
    """
    variant = _variant_for(function, callback, args)
    if variant is None or not variant.is_static or reaches_active(trace, variant.fixed):
        return None
    leaves = variant.leaves(*args)
    shadows = [trace.shadows.find(leaf) for leaf in leaves]
    if any(shadow and (shadow.fault or not is_float(x)) for shadow, x in zip(shadows, leaves, strict=True)):
        return None
    if trace.holds_active([leaf for leaf in leaves if not (is_float(leaf) or is_plain_class(type(leaf)))]):
        return None  # it has not been taken apart, as a long list or an interpolant is not
    pairs = zip(shadows, leaves, strict=True)
    active = tuple(shadow is not None or leaf is moving for shadow, leaf in pairs)
    found = variant.step(args, mode, active) if any(active) else None
    return found and Inlined(found[0], leaves, active, found[1])
