"""Rules that work on the trace itself, for calls that take functions or objects.

A hook is `hook(trace, function, *args, **kwargs)`. It runs the call, and gives each result its derivative
with `attach`. The static form declines a function that has one.
"""

from __future__ import annotations

import contextlib
import io
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from types import FunctionType
from typing import Any

import numpy as np

from adgen.analysis.traits import in_library, module_of
from adgen.frontend.inputs import is_device_array
from adgen.general.arrays import ArrayTrace, fault_here, renewed
from adgen.general.steps import Step
from adgen.rules.registry import HOOKS, F, load_library_rules

Hook = Callable[..., Any]
LinearMap = Callable[..., Any]
LIBRARY_HOOKS: dict[str, Callable[[Any], Hook | None]] = {}  # find one for any function or class of a package
NO_MODULE = "<string>"  # stands for the package of a function that `exec` has made
_is_quiet = ContextVar("is_quiet", default=False)
_SAVERS = (np.save, np.savez, np.savez_compressed, np.savetxt, pickle.dump)
_LOGGERS = ("log", "debug", "info", "warning", "error", "exception", "critical")


def hook(*functions: Any) -> Callable[[F], F]:
    def register(handler: F) -> F:
        HOOKS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def _is_output(function: Any) -> bool:
    """Whether it only prints, logs or writes to a file."""
    name = getattr(function, "__name__", "")
    if isinstance(getattr(function, "__self__", None), io.IOBase):
        return name in ("write", "writelines")
    is_logger = name in _LOGGERS and in_library(module_of(function), "logging")
    return is_logger or any(function is each for each in (print, warnings.warn, *_SAVERS))


def silenced(*args: Any, **kwargs: Any) -> None:
    return None


def find_hook(function: Any) -> Hook | None:
    load_library_rules()
    if found := HOOKS.get(function):
        return found
    if _is_quiet.get() and _is_output(function):
        return silenced
    if LIBRARY_HOOKS and isinstance(function, FunctionType | type):
        for package, find in LIBRARY_HOOKS.items():
            if (function.__module__ or NO_MODULE).startswith(package):
                return find(function)
    return None


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """For traced calls that the plain program does not make."""
    token = _is_quiet.set(True)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _is_quiet.reset(token)


def detached(x: Any) -> Any:
    """An equal number or array that no trace knows."""
    return x.copy(order="K") if isinstance(x, np.ndarray) else renewed(x)


def _fitted(derivative: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    if is_device_array(derivative):
        return (derivative if dtype.kind == "c" else derivative.real).astype(dtype).reshape(shape)
    derivative = np.asarray(derivative)
    return np.asarray(derivative if dtype.kind == "c" else derivative.real, dtype).reshape(shape)[()]


def attach_all(
    trace: ArrayTrace,
    values: Sequence[Any],
    operands: Sequence[Any],
    forward: LinearMap,
    backward: LinearMap,
    *,
    is_exact: bool = False,
    structure: Callable[..., Any] | None = None,
    replay: Any = None,
) -> list[Any]:
    """Copies of `values` that depend on `operands`.

    `forward` takes the operands' tangents and gives the values'. `backward` is its transpose, with no
    conjugate. It runs later, so it must not read anything that the user's code can change.

    With `is_exact`, the values are that linear function of the operands, give or take a constant, so that
    higher derivatives are right too. Otherwise they need a `replay`, as in `rule_replays`.
    `structure` is for sparse patterns, which otherwise take the map to be dense.
    """
    results = [detached(value) for value in values]
    found = [trace.shadows.find(operand) for operand in operands]
    moving = [i for i, shadow in enumerate(found) if shadow is not None]
    sources = [shadow for shadow in found if shadow is not None]
    if fault := next((source.fault for source in sources if source.fault), None):
        return [trace.spoil(result, fault) for result in results]
    if not (sources and results):
        return results
    if trace.order > 1 and not (is_exact or replay):
        fault = fault_here(
            "this call has a first derivative, but no higher ones", "Use differences of the first."
        )
        return [trace.spoil(result, fault) for result in results]
    layouts = [(np.shape(operands[i]), np.result_type(operands[i])) for i in moving]

    def pullback(*seeds: Any) -> list[Any]:
        terms = backward(*seeds)
        return [_fitted(terms[i], *layout) for i, layout in zip(moving, layouts, strict=True)]

    def run(*tangents: Any) -> tuple[list[Any], Any]:
        if not tangents:
            return results, pullback
        given = dict(zip(moving, tangents, strict=True))
        every = [given[i] if i in given else np.zeros(np.shape(x)) for i, x in enumerate(operands)]
        with np.errstate(all="ignore"):
            moved = zip(forward(*every), results, strict=True)
            return results, [_fitted(d, np.shape(x), np.result_type(x)) for d, x in moved]

    step = Step(run, [(i,) for i in range(len(results))], None, structure=structure, replay=replay)
    trace.mode.step(step, [], sources, lambda _, made: (made, [trace.shadows.add(x) for x in made]))
    return results


def attach(
    trace: ArrayTrace,
    value: Any,
    operands: Sequence[Any],
    forward: LinearMap,
    backward: LinearMap,
    **options: Any,
) -> Any:
    """`attach_all` for one value."""
    (result,) = attach_all(trace, [value], operands, lambda *moves: [forward(*moves)], backward, **options)
    return result


def combination(
    trace: ArrayTrace, weights: Any, terms: Sequence[Any], value: Any = None, *, is_exact: bool = False
) -> Any:
    """The weighted sum of terms of one shape. Given `value`, only the derivative is the sum's."""

    def total(*parts: Any) -> Any:
        return sum(weight * part for weight, part in zip(weights, parts, strict=True))

    def structure(graph: Any, *nodes: Any) -> Any:
        return graph.union(list(nodes), np.broadcast_shapes(*map(np.shape, nodes)))

    value = total(*terms) if value is None else value
    return attach(
        trace,
        value,
        terms,
        total,
        lambda g: [weight * g for weight in weights],
        is_exact=is_exact,
        structure=structure,
    )
