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
from adgen.collector import collector_paused
from adgen.decisions import Facts, write_explained
from adgen.errors import NotStatic
from adgen.frontend.inputs import LiveInputs
from adgen.frontend.lowering import Lowering
from adgen.frontend.values import Staged, Value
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


@collector_paused()
def specialise(
    function: Callable[..., Any],
    parameters: Sequence[inspect.Parameter],
    values: Sequence[Any],
    request: Request,
    driven: Driven | None = None,
) -> Specialisation:
    names = [parameter.name for parameter in parameters]
    attempts: list[LiveInputs] = []
    is_untyped = any(value is UNTYPED for value in values)

    def make_call() -> Call:
        attempts.append(inputs := LiveInputs([*names, *request.seeds], not request.is_nested))
        lowered: list[Any] = []
        for name, value in zip(names, values, strict=True):
            if value is MISSING:
                inputs.guard(f"{name} is {inputs.keep(MISSING, 'missing')}")
            if value is UNTYPED:
                lowered.append(inputs.add(Type(), name, name))
            else:
                lowered.append(value if value is MISSING else inputs.wrap(value, name, name))
        plain = [
            v.cell.value if p.kind is p.VAR_KEYWORD else v for p, v in zip(parameters, lowered, strict=True)
        ]
        callee = inputs.wrap(function, inputs.keep(function))
        named = dict(zip(names, lowered, strict=True))
        if driven:
            whole = Staged(lambda lowering, *_: driven.lower(lowering, callee, plain))
            return Call(whole, [], {}, named, inputs, all_real=is_untyped)
        return Call(callee, *split_arguments(parameters, plain), named, inputs, all_real=is_untyped)

    try:
        derived = derive(make_call, request)
        inputs = derived.inputs
        title = getattr(function, "__name__", "")
        title = title if title.isidentifier() else "function"
        every = [*names, *request.seeds]
        mode = "Tangent" if request.mode == "tangent" else "Adjoint"
        summary = f"{mode} of `{title}` with respect to {', '.join(request.wrt_names)}."
        name, summary = (
            (title + driven.suffix, driven.summary) if driven else (title + SUFFIXES[request.mode], summary)
        )
        interface = Interface(name, ", ".join(every), set(every), summary)
        source, line_map, facts = _write(derived, request, interface)
    except NotStatic as reason:
        return Specialisation(_compile_guards(names, attempts[-1]), None, reason=reason)
    except RecursionError:
        return Specialisation(_compile_guards(names, attempts[-1]), None, reason=NotStatic(_TOO_DEEP))
    if is_untyped:
        return Specialisation(lambda *values: False, None, source, line_map=line_map, facts=facts)
    inputs.guard_distinct_objects()
    arrays = {
        var: path for var, path in inputs.paths.items() if var.type.is_array or var.type.items is not None
    }
    for var in derived.admitted.written:
        others = [path for other, path in arrays.items() if other is not var]
        if others and var.type.kind is not Kind.OTHER:
            inputs.guard(f"not {inputs.keep(helpers.overlaps)}({inputs.paths[var]}, {', '.join(others)})")
    applies = _compile_guards(names, inputs)
    if not applies(*values):
        return Specialisation(
            applies, None, reason=NotStatic("it writes to an array that overlaps another input")
        )
    try:
        loaded = cache.load(source, title, inputs.kept)
    except SyntaxError as error:
        if not error.msg.startswith("too many"):  # levels of indentation, blocks or parentheses
            raise
        return Specialisation(applies, None, reason=NotStatic(_TOO_DEEP))
    return Specialisation(
        applies,
        getattr(loaded, interface.name),
        source,
        line_map=line_map,
        facts=facts,
        derived=derived if request.keeps_ir else None,
    )


def _is_installed(package: str) -> bool:
    return sys.modules.get(package) is not None or (package not in sys.modules and bool(find_spec(package)))


def new_module(backend: str, keep: Callable[[object], str] | None = None) -> Module:
    if backend == "cupy":
        from adgen.backends.cupy.module import CupyModule

        return CupyModule(keep)
    return Module(keep)
