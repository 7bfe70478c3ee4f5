"""Lowers a call of a derivative, through its driver."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from inspect import Parameter
from typing import TYPE_CHECKING, Any

import numpy as np

from adgen.composing import staging  # noqa: F401 - it registers the static primitives
from adgen.frontend import syntax
from adgen.frontend.lowering import Lowering
from adgen.frontend.operations import is_constant
from adgen.frontend.values import Bound, Cell, Closure, DictValue, Staged, Value
from adgen.ir.nodes import type_of
from adgen.pipeline import chosen_result
from adgen.request import Request
from adgen.signatures import MISSING
from adgen.specialise import split_arguments
from adgen.trees import Tree

if TYPE_CHECKING:
    from adgen.api import Derivative


def chosen(named: dict[str, Any], request: Request) -> Any:
    return named[request.wrt] if isinstance(request.wrt, str) else tuple(named[name] for name in request.wrt)


def with_chosen(named: dict[str, Any], request: Request, x: Any) -> dict[str, Any]:
    parts = (x,) if isinstance(request.wrt, str) else x
    return named | dict(zip(request.wrt_names, parts, strict=True))


def _lowered_constant(lowering: Lowering, option: Any) -> Value:
    if isinstance(option, dict):
        return DictValue(Cell({key: _lowered_constant(lowering, part) for key, part in option.items()}))
    return (
        tuple(_lowered_constant(lowering, part) for part in option)
        if isinstance(option, tuple | list)
        else option
    )


def _as_floats(lowering: Lowering, x: Value) -> Value:
    if Tree(lowering, x).leaves():
        return x
    if not (own := type_of(x)).has_dtype("iu"):
        lowering.refuse("what it differentiates by holds no floats")
    return lowering.apply(float, x) if own.is_scalar else lowering.apply(np.array, x, float)


def lower_call(
    lowering: Lowering,
    derivative: Derivative,
    callee: Value,
    everything: Sequence[Value],
    options: Any = None,
) -> Value:
    """`everything` has a value for each of the function's parameters, and then the seeds.

    `options` replace those that the derivative gives its driver.
    """
    parameters, request = derivative.parameters, derivative.request
    values = [DictValue(Cell(value)) if type(value) is dict else value for value in everything]
    named = dict(zip((parameter.name for parameter in parameters), values, strict=False))
    if any(named[name] is MISSING for name in request.wrt_names):
        lowering.refuse("it differentiates by a default")
    if derivative.takes_integers_as_floats:
        named |= {name: _as_floats(lowering, named[name]) for name in request.wrt_names}

    def call(_: Lowering, args: list[Value], kwargs: dict[str, Value]) -> Value:
        given = with_chosen(named, request, args[0])
        plain = [
            lowering.contents(v) if p.kind is p.VAR_KEYWORD else v
            for p, v in zip(parameters, given.values(), strict=True)
        ]
        return chosen_result(lowering.call(callee, *split_arguments(parameters, plain)), given, request)

    definition, seeds, own_options = derivative.driver(values[len(parameters) :])
    arguments = [
        Staged(call),
        chosen(named, request),
        *seeds,
        *_lowered_constant(lowering, options or own_options),
    ]
    return lowering.call_rule(definition, arguments, {})


def staged(derivative: Derivative, callee: Value, receiver: tuple[Value, ...]) -> Staged:
    def call(lowering: Lowering, args: list[Value], kwargs: dict[str, Value]) -> Value:
        try:
            everything = derivative.bind(*receiver, *args, **kwargs)
        except TypeError:
            lowering.refuse(f"the arguments do not fit `{derivative.__name__}`")
        return derivative.deliver(lower_call(lowering, derivative, callee, everything))

    return Staged(call, derivative.__signature__, derivative.__name__)


def _signature_of(lowering: Lowering, callee: Value) -> inspect.Signature:
    if isinstance(callee, Staged) and callee.signature is not None:
        return callee.signature
    if isinstance(callee, Bound) and not callee.kwargs:
        return inspect.Signature(
            list(_signature_of(lowering, callee.function).parameters.values())[len(callee.args) :]
        )
    if not isinstance(callee, Closure):
        lowering.refuse("the function that it differentiates is known only at run time")
    spec, defaults = callee.node.args, syntax.default_nodes(callee.node)
    kinds = {
        Parameter.POSITIONAL_ONLY: spec.posonlyargs,
        Parameter.POSITIONAL_OR_KEYWORD: spec.args,
        Parameter.VAR_POSITIONAL: [spec.vararg] if spec.vararg else [],
        Parameter.KEYWORD_ONLY: spec.kwonlyargs,
        Parameter.VAR_KEYWORD: [spec.kwarg] if spec.kwarg else [],
    }
    return inspect.Signature(
        [
            Parameter(each.arg, kind, default=None if each.arg in defaults else Parameter.empty)
            for kind, listed in kinds.items()
            for each in listed
        ]
    )


def stand_in(lowering: Lowering, callee: Value) -> Callable[..., Any]:
    """A function with the parameters of a lowered one, to make a derivative of."""

    def function(*args: Any, **kwargs: Any) -> None: ...

    function.__signature__ = _signature_of(lowering, callee)  # type: ignore[attr-defined]
    function.__name__ = getattr(callee, "name", function.__name__)
    return function


def lower_making(
    maker: Callable[..., Derivative], lowering: Lowering, args: list[Value], kwargs: dict[str, Value]
) -> Value:
    """A call such as `adgen.grad(f)`, inside the code that is being lowered."""
    if not args or not is_constant((*args[1:], *kwargs.values())):
        lowering.refuse("the options of this derivative are known only at run time")
    derivative = lowering.fold(maker, stand_in(lowering, args[0]), *args[1:], **kwargs)
    return staged(derivative, args[0], ())
