"""Derivative steps: single library calls, compiled by the static pipeline for the types that they meet."""

import functools
import itertools
import operator
from collections.abc import Callable, Container, Iterator
from typing import Any

import numpy as np
from numpy import ndarray  # which is quicker to look up than `np.ndarray`

from adgen import cache
from adgen.analysis.traits import OPERATORS, is_random
from adgen.backends.python.statements import Interface
from adgen.errors import NotStatic
from adgen.frontend.inputs import LiveInputs, is_device_array
from adgen.frontend.operations import is_constant, items_of
from adgen.frontend.values import Cell, ListValue, Record, Value
from adgen.ir.nodes import Callee, Operand, Var, all_ops
from adgen.ir.types import Size, array, type_of_constant
from adgen.pipeline import Call, Derived, derive, write_function
from adgen.request import Mode, Request
from adgen.specialise import new_module
from adgen.structs import struct
from adgen.trees import is_float_leaf

SCALARS = {
    int,
    float,
    complex,
    bool,
    *(np.dtype(code).type for code in np.typecodes["All"] if code not in "SUVOMm"),
}
_LARGEST_FIXED_INTEGER = 8  # axes, offsets and exponents are compiled in, and sizes are not
_MOST_LEAVES = 64
_DEVICE_SCALAR = "device scalar"


class NoStep(Exception):
    """The arguments are not all numbers, arrays, constants and short sequences of them."""


@struct
class Step:
    """`run` takes the leaves. A tangent step also takes the active ones' tangents, and gives the results'."""

    run: Callable[..., Any]
    routes: list[tuple[int, ...]]  # to each result that has a derivative
    record: Any  # the named tuple that the results belong in, if any
    is_generated: bool = False  # so it keeps none of the derivatives that it gives
    in_mode: Callable[[Mode], Any] | None = None  # the same step for another mode, if it takes leaves
    recipe: tuple[Any, ...] = ()  # the arguments of `compile_step`, if it is generated
    structure: Callable[..., Any] | None = (
        None  # else: takes a `sparsity.graph.Graph` and the operands' nodes
    )
    replay: Any = None  # a `RuleReplay`, for a user's rule under an outer trace


@functools.lru_cache(maxsize=4096)
def fixes_integers_of(function: Callee) -> bool:
    """Small integers are axes and the like, except in arithmetic, where only an exponent is worth fixing."""
    return function in (operator.pow, np.power) or not (function in OPERATORS or type(function) is np.ufunc)


def describe(value: Any, leaves: list[Any], fixes_integers: bool, scalars: Container[int] = ()) -> object:
    """What a step is specialised on. The numbers and arrays are appended to `leaves`.

    `scalars` holds the ids of the device arrays that stand for NumPy's scalars.
    """
    cls = type(value)
    if cls in SCALARS:
        if fixes_integers and (cls is bool or (cls is int and abs(value) <= _LARGEST_FIXED_INTEGER)):
            return None, cls, value
        leaves.append(value)
        return cls
    if cls is ndarray or is_device_array(value):
        dtype, shape = value.dtype, value.shape
        if dtype.hasobject or dtype.names:
            raise NoStep
        leaves.append(value)
        if scalars and id(value) in scalars:
            return _DEVICE_SCALAR, dtype.type
        return ndarray, dtype, len(shape) if 1 not in shape else tuple([n == 1 for n in shape])
    if isinstance(value, np.void):
        raise NoStep
    if (cls is list or isinstance(value, tuple)) and len(value) + len(leaves) <= _MOST_LEAVES:
        items = [describe(item, leaves, fixes_integers, scalars) for item in value]
        return list if cls is list else tuple, *items
    if cls is slice:
        return slice, *[
            describe(item, leaves, fixes_integers, scalars) for item in (value.start, value.stop, value.step)
        ]
    if (
        is_constant(value)
        and (not callable(value) or isinstance(value, type | np.ufunc))
        and not isinstance(value, float)
    ):
        return None, cls, value
    raise NoStep


def _lowered(description: Any, inputs: LiveInputs, names: Iterator[str]) -> Value:
    if isinstance(description, type):
        return inputs.add(type_of_constant(description(0)), name := next(names), name)
    kind, *parts = description
    if kind is _DEVICE_SCALAR:
        return _lowered(parts[0], inputs, names)
    if kind is ndarray:
        ones = parts[1] if isinstance(parts[1], tuple) else (False,) * parts[1]
        own = array(parts[0], tuple(1 if one else Size(may_be_one=False) for one in ones))
        return inputs.add(own, name := next(names), name)
    if kind is None:
        return parts[1]
    items = tuple(_lowered(part, inputs, names) for part in parts)
    return (
        ListValue(Cell(items), external=True) if kind is list else slice(*items) if kind is slice else items
    )


def _are_device_scalars(description: Any) -> list[bool]:
    """For each leaf."""
    if isinstance(description, type) or description[0] is ndarray:
        return [False]
    kind, *parts = description
    if kind is None or kind is _DEVICE_SCALAR:
        return [True] * (kind is not None)
    return [answer for part in parts for answer in _are_device_scalars(part)]


def _routes(result: Operand) -> list[tuple[int, ...]]:
    if type(result) in (tuple, list):
        return [(i, *route) for i, item in enumerate(result) for route in _routes(item)]
    if type(result) is dict:
        raise NotStatic("it returns a dict")
    return [()] if is_float_leaf(result) else []


def _derive_step(
    function: Callee,
    mode: Mode,
    args: Any,
    kwargs: Any,
    active: tuple[bool, ...],
    only: int | None,
    backend: str,
) -> tuple[Derived, Request, Any]:
    """Also gives the named tuple that the results belong in, if any."""
    names = [f"x{i}" for i in range(len(active))]
    wrt = tuple(name for name, moves in zip(names, active, strict=True) if moves)
    seeds = tuple(f"{name}_d" for name in wrt) if mode == "tangent" else ()
    every = (tuple, *args, *(value for _, value in kwargs))
    on_device = tuple(itertools.compress(names, _are_device_scalars(every)))
    request = Request(
        mode, wrt, seeds, backend=backend, is_step=True, on_device=on_device, optimise=mode != "plain"
    )
    records: list[Any] = [None]

    def flatten(result: Value) -> Value:
        if only is not None:
            return (items_of(result) or ())[only]
        records.append(result.cls if isinstance(result, Record) else None)
        return result.items if isinstance(result, Record) else result

    def make_call() -> Call:
        inputs, unused = LiveInputs([*names, *seeds]), iter(names)
        positional = [_lowered(arg, inputs, unused) for arg in args]
        keywords = {name: _lowered(value, inputs, unused) for name, value in kwargs}
        named: dict[str, Var] = {path: var for var, path in inputs.paths.items()}
        return Call(function, positional, keywords, named, inputs, finish=flatten)

    return derive(make_call, request), request, records[-1]


def lower_step(function: Callee, mode: Mode, *rest: Any) -> Derived:
    """The call that a step was compiled from, with no derivative."""
    return _derive_step(function, "plain", *rest)[0]


@functools.lru_cache(maxsize=8192)
def compile_step(
    function: Callee,
    mode: Mode,
    args: Any,
    kwargs: Any,
    active: tuple[bool, ...],
    only: int | None = None,
    backend: str = "numpy",
) -> Step | NotStatic:
    """With `only`, the step gives that one of the call's several results."""
    try:
        derived, request, record = _derive_step(function, mode, args, kwargs, active, only, backend)
        names = [*(f"x{i}" for i in range(len(active))), *request.seeds]
        if derived.admitted.written:
            raise NotStatic("it writes to its arguments")
        if any(is_random(op.function) for op in all_ops(derived.function.body)):
            raise NotStatic("it draws random numbers, and a playback runs each step again")
        module = new_module(backend, derived.inputs.keep)
        write_function(module, derived, request, Interface("step", ", ".join(names), set(names)))
        routes = _routes(derived.result)
    except NotStatic as reason:
        if isinstance(reason.__context__, RecursionError):  # the caller is deep, which is nothing to remember
            raise reason.__context__ from None
        return reason.with_traceback(None)
    rest = args, kwargs, active, only, backend
    loaded = cache.load(
        module.text(), getattr(function, "__name__", "step"), derived.inputs.kept, on_disk=False
    )
    return Step(
        loaded.step,
        routes,
        record,
        True,
        lambda other: compile_step(function, other, *rest),
        (function, mode, *rest),
    )
