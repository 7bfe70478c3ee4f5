"""Runs a derivative through its driver, in the general form."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

from adgen import structures
from adgen.composing.calls import chosen, with_chosen
from adgen.composing.linearising import linearised
from adgen.errors import DifferentiationError
from adgen.general.calls import CallTrace
from adgen.general.hooks import hook
from adgen.general.plumbing import TRANSPARENT
from adgen.general.recording import record
from adgen.general.run import result_of
from adgen.runtime import helpers
from adgen.specialise import split_arguments

if TYPE_CHECKING:
    from adgen.api import Derivative


class Partial:
    """The user's function, as a driver calls it in the general form."""

    def __init__(self, derivative: Derivative, named: dict[str, Any]) -> None:
        self.function, self.parameters = derivative.function, derivative.parameters
        self.request = derivative.request
        self.others = with_chosen(named, self.request, [None] * len(self.request.wrt_names))

    def __call__(self, x: Any) -> tuple[Any, Any]:
        named = with_chosen(self.others, self.request, x)
        args, kwargs = split_arguments(self.parameters, list(named.values()))
        value, result = result_of(self.function(*args, **kwargs), named, self.request)
        return result, value[1] if self.request.has_aux else None


TRANSPARENT.update((with_chosen, split_arguments, result_of, helpers.check_scalar))
TRANSPARENT.update((structures.leaves_of, structures.leaves_along, structures.with_leaves))
TRANSPARENT.update((structures.children, structures.with_children, structures.check_alike))
hook(linearised)(lambda trace, _, f, x, use: record(trace, f, x))


def run_call(derivative: Derivative, everything: Sequence[Any], trace: CallTrace | None = None) -> Any:
    """With a `trace`, the call is part of a function that is being differentiated."""
    if trace is None and derivative.backend_for(everything) == "cupy":
        return _run_on_device(derivative, everything)
    named = dict(zip((parameter.name for parameter in derivative.parameters), everything, strict=False))
    definition, seeds, options = derivative.driver(everything[len(named) :])
    run = definition if trace is None else trace.followed(definition)
    try:
        return run(Partial(derivative, named), chosen(named, derivative.request), *seeds, *options)
    except NotImplementedError as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_name != helpers.refusal.__name__:
            raise
        raise DifferentiationError(str(error)) from error


def _run_on_device(derivative: Derivative, everything: Sequence[Any]) -> Any:
    """A trace in which nothing is active keeps the driver's own arrays on the device."""
    from adgen.general.device.trace import new_device_trace

    trace = new_device_trace(derivative.request)
    trace.note_outside(derivative.function, everything)

    def run(function: Any, *args: Any) -> Any:
        try:
            with trace.ledger.kept():
                return function(*args)
        finally:
            if trace.refusal:
                raise trace.refusal from None

    result = run(run_call, derivative, everything, trace)
    is_split = type(result) is tuple and len(result) == 2 and isinstance(result[1], FunctionType)
    return (result[0], functools.partial(run, trace.callee(result[1]))) if is_split else result
