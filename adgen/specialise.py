"""Compiles a live function for the types of one call, behind guards that say when the result applies."""

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import field, replace
from importlib.util import find_spec
from typing import Any

from adgen import cache
from adgen.backends.line_map import LineMap
from adgen.backends.module import Module
from adgen.backends.python.statements import Interface
from adgen.collector import compiling
from adgen.decisions import Facts, write_explained
from adgen.errors import NotStatic
from adgen.frontend.inputs import LiveInputs
from adgen.frontend.lowering import Lowering
from adgen.frontend.values import Staged, Value
from adgen.heap import retain_freed_memory
from adgen.ir.types import Kind, Type
from adgen.pipeline import Call, Derived, derive
from adgen.request import Request
from adgen.runtime import helpers
from adgen.signatures import MISSING
from adgen.structs import struct

UNTYPED: Any = object()  # stands for any real argument, in code that is only to be read
SUFFIXES = {"tangent": "_d", "adjoint": "_b", "gradient": "_b", "pullback": "_b"}
_GUARDS = """
def applies({parameters}):
    try:
        return {conditions}
    except {error}:
        return False
"""
_TOO_DEEP = "it is nested too deeply to write out"


@struct
class Specialisation:
    """Both functions take one argument for each parameter; `run` then takes the seeds."""

    applies: Callable[..., bool]
    run: Callable[..., Any] | None  # None if these types need the general form
    source: str = ""
    reason: NotStatic | None = None
    line_map: LineMap = field(default_factory=LineMap)  # of `source`
    facts: Facts = field(default_factory=dict)
    derived: Derived | None = None  # if the request asks to keep it
    can_run_again: bool = False  # it is static, and has no effect but its result
    has_fixed_rows: bool = False


@struct
class Driven:
    """Plain code that is compiled in place of the function, and calls it."""

    lower: Callable[
        [Lowering, Value, list[Value]], Value
    ]  # takes the function, and a value for each parameter
    suffix: str
    summary: str


def split_arguments(
    parameters: Sequence[inspect.Parameter], values: Sequence[Any]
) -> tuple[list[Any], dict[str, Any]]:
    """One value for each parameter, as the arguments of a call. Variadic values are a tuple and a dict."""
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    skipped = False
    for parameter, value in zip(parameters, values, strict=True):
        kind = parameter.kind
        if value is MISSING:
            skipped = True
        elif kind is parameter.VAR_POSITIONAL:
            args += value
        elif kind is parameter.VAR_KEYWORD:
            kwargs |= value
        elif skipped or kind is parameter.KEYWORD_ONLY:
            kwargs[parameter.name] = value
        else:
            args.append(value)
    return args, kwargs


def _compile_guards(names: list[str], inputs: LiveInputs) -> Callable[..., bool]:
    text = _GUARDS.format(
        parameters=", ".join(names),
        conditions=" and ".join(inputs.guards) or "True",
        error=inputs.keep(Exception),
    )
    namespace: dict[str, Any] = dict(inputs.kept)
    exec(text, namespace)
    return namespace["applies"]  # type: ignore[no-any-return]


def _write(derived: Derived, request: Request, interface: Interface) -> tuple[str, LineMap, Facts]:
    inputs = derived.inputs
    taken = list(inputs.kept)

    def write(keep: Callable[[object], str]) -> tuple[str, LineMap, Facts]:
        module = new_module(request.backend, keep)
        module.names.update(taken)
        facts = write_explained(module, derived, request, interface)
        return module.text(), module.line_map, facts

    if request.backend != "numba":
        return write(inputs.keep)
    if not all(map(_is_installed, ("numba", "scipy"))):
        raise ImportError('the "numba" backend needs Numba and SciPy: pip install numba scipy')
    from adgen.recalling import recalled

    in_order = replace(interface, parameter_names=set()), sorted(interface.parameter_names)
    return recalled(write, (derived.function, request, in_order, taken), inputs.keep)


def _lowered_argument(inputs: LiveInputs, name: str, value: Any) -> Value:
    if value is MISSING:
        inputs.guard(f"{name} is {inputs.keep(MISSING, 'missing')}")
        return value
    return inputs.add(Type(), name, name) if value is UNTYPED else inputs.wrap(value, name, name)


def _lowered_call(
    inputs: LiveInputs,
    function: Callable[..., Any],
    parameters: Sequence[inspect.Parameter],
    values: Sequence[Any],
    driven: Driven | None,
) -> Call:
    named = {
        p.name: _lowered_argument(inputs, p.name, value) for p, value in zip(parameters, values, strict=True)
    }
    plain = [named[p.name].cell.value if p.kind is p.VAR_KEYWORD else named[p.name] for p in parameters]
    callee = inputs.wrap(function, inputs.keep(function))
    is_untyped = any(value is UNTYPED for value in values)
    if driven:
        whole = Staged(lambda lowering, *_: driven.lower(lowering, callee, plain))
        return Call(whole, [], {}, named, inputs, all_real=is_untyped)
    return Call(callee, *split_arguments(parameters, plain), named, inputs, all_real=is_untyped)


def _interface(title: str, names: list[str], request: Request, driven: Driven | None) -> Interface:
    every = [*names, *request.seeds]
    if driven:
        return Interface(title + driven.suffix, ", ".join(every), set(every), driven.summary)
    mode = "Tangent" if request.mode == "tangent" else "Adjoint"
    summary = f"{mode} of `{title}` with respect to {', '.join(request.wrt_names)}."
    return Interface(title + SUFFIXES[request.mode], ", ".join(every), set(every), summary)


def _guard_sharing(derived: Derived) -> None:
    """The code takes it that objects are distinct, and that no input overlaps one that it writes to."""
    inputs = derived.inputs
    inputs.guard_distinct_objects()
    arrays = [var for var in inputs.paths if var.type.is_array or var.type.items is not None]
    for var in derived.admitted.written:
        others = [inputs.paths[other] for other in arrays if other is not var]
        if others and var.type.kind is not Kind.OTHER:
            inputs.guard(f"not {inputs.keep(helpers.overlaps)}({inputs.paths[var]}, {', '.join(others)})")


@compiling()
def specialise(
    function: Callable[..., Any],
    parameters: Sequence[inspect.Parameter],
    values: Sequence[Any],
    request: Request,
    driven: Driven | None = None,
) -> Specialisation:
    names = [parameter.name for parameter in parameters]
    title = getattr(function, "__name__", "")
    title = title if title.isidentifier() else "function"
    interface = _interface(title, names, request, driven)
    attempts: list[LiveInputs] = []

    def make_call() -> Call:
        attempts.append(LiveInputs([*names, *request.seeds], not request.is_nested))
        return _lowered_call(attempts[-1], function, parameters, values, driven)

    def general(reason: NotStatic) -> Specialisation:
        return Specialisation(_compile_guards(names, attempts[-1]), None, reason=reason)

    try:
        derived = derive(make_call, request)
        can_run_again = not derived.has_effects()
        if request.fixes_rows:
            derived.function.row_lengths.update(derived.inputs.guard_short_rows())
        source, line_map, facts = _write(derived, request, interface)
    except NotStatic as reason:
        return general(reason)
    except RecursionError:
        return general(NotStatic(_TOO_DEEP))
    found = Specialisation(lambda *values: False, None, source, line_map=line_map, facts=facts)
    if any(value is UNTYPED for value in values):
        return found
    _guard_sharing(derived)
    applies = _compile_guards(names, derived.inputs)
    if not applies(*values):
        return general(NotStatic("it writes to an array that overlaps another input"))
    try:
        run = getattr(cache.load(source, title, derived.inputs.kept), interface.name)
    except SyntaxError as error:
        if not error.msg.startswith("too many"):  # levels of indentation, blocks or parentheses
            raise
        return general(NotStatic(_TOO_DEEP))
    if request.backend != "cupy":
        retain_freed_memory()
    kept = derived if request.keeps_ir else None
    has_fixed_rows = bool(derived.function.row_lengths)
    return replace(
        found,
        applies=applies,
        run=run,
        derived=kept,
        can_run_again=can_run_again,
        has_fixed_rows=has_fixed_rows,
    )


def _is_installed(package: str) -> bool:
    return sys.modules.get(package) is not None or (package not in sys.modules and bool(find_spec(package)))


def new_module(backend: str, keep: Callable[[object], str] | None = None) -> Module:
    if backend == "cupy":
        from adgen.backends.cupy.module import CupyModule

        return CupyModule(keep)
    return Module(keep)
