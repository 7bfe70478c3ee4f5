"""What the rules for solvers share: the solver runs as written, and its callback is then called again.

The further calls start from the state that the solver's first call saw, print nothing, and are undone.
"""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np

from adgen.errors import DifferentiationError
from adgen.general.arrays import fault_here
from adgen.general.calls import CallTrace
from adgen.general.hooks import detached, hook, quietly
from adgen.general.modes import Forward
from adgen.general.shadows import Fault
from adgen.general.surroundings import Surroundings
from adgen.rules.registry import Array, F
from adgen.structures import is_float

Callback = Callable[[CallTrace, Any], Array]  # the user's function of one variable, under some trace


def refuse(cause: str, remedy: str = "") -> NoReturn:
    raise fault_here(cause, remedy)()


def as_arguments(args: Any) -> tuple[Any, ...]:
    """SciPy's `args` may be a lone value."""
    return args if isinstance(args, tuple) else (args,)


def to_array(trace: CallTrace, value: Any) -> Array:
    is_plain = isinstance(value, np.ndarray | list | tuple) or not isinstance(value, Iterable)
    return trace.as_array(value if is_plain else list(trace.iterate(value)))


def evaluate(trace: CallTrace, function: Any, /, *args: Any, **kwargs: Any) -> Array:
    """The function's result, as an array of its own."""
    return to_array(trace, trace.callee(function)(*args, **kwargs))


class Replay:
    """Calls a solver's callback again."""

    def __init__(self, trace: CallTrace, name: str, state: Surroundings, changes: list[Any]) -> None:
        self.trace, self.name, self._state, self._changes = trace, name, state, changes
        self._inner = CallTrace(Forward())
        self._random = np.random.default_rng(0)
        self.moving = CallTrace(Forward())
        for item in filter(is_float, state.active_in(trace)):
            self.moving.shadows.add(item).add(self.direction(item))

    def direction(self, x: Any) -> Any:
        """A move of about the size of `x`, or of 1 if that is larger, in no special direction."""
        real, imaginary = self._random.uniform(0.5, 1.5, (2, *np.shape(x)))
        signs = self._random.choice([-1, 1], np.shape(x))
        size = np.where(np.isfinite(x), np.maximum(np.abs(x), 1), 1) * signs
        return np.asarray(size * (real + 1j * imaginary if np.iscomplexobj(x) else real), np.result_type(x))

    def traced(self, callback: Callback, x: Any) -> Array:
        """Under the function's own trace, which finds how the result depends on `wrt`."""
        self._state.undo(self._changes)
        return callback(self.trace, x)

    def tangent(
        self, callback: Callback, x: Any, x_d: Any, trace: CallTrace | None = None
    ) -> tuple[Any, Any]:
        """The result and its tangent, when `x` moves by `x_d`."""
        trace, x = trace or self._inner, None if x is None else detached(x)
        self._state.undo(self._changes)
        if x_d is not None:
            trace.shadows.add(x).add(x_d)
        value = callback(trace, x)
        shadow = trace.shadows.find(value)
        if shadow is not None and shadow.fault:
            raise shadow.fault()
        return value, np.zeros(value.shape) if shadow is None else np.array(shadow.get())

    def value(self, callback: Callback, x: Any) -> Array:
        return self.tangent(callback, x, None)[0]

    def jacobian(self, callback: Callback, x: Any) -> Array:
        if not isinstance(x, np.ndarray):
            return np.reshape(self.tangent(callback, x, 1.0)[1], (-1, 1))
        return np.array([self.tangent(callback, x, e.reshape(x.shape))[1].ravel() for e in np.eye(x.size)]).T

    def probe(self, callback: Callback, x: Any, x_d: Any = None) -> tuple[Any, Any]:
        """Like `tangent`, while all that is active moves too, always in the same direction.

        A mesh that resolves this tangent resolves the real one, which the adjoint never sees.
        """
        return self.tangent(callback, x, x_d, self.moving)


def spoilt(trace: CallTrace, result: Any, fault: Fault) -> Any:
    """A copy of a solver's result in which no number has a derivative. Its flags and counts stay usable."""
    if isinstance(result, dict):
        result = copy.copy(result)
        result.update({key: spoilt(trace, value, fault) for key, value in result.items()})
        return result
    if type(result) in (tuple, list):
        return type(result)(spoilt(trace, value, fault) for value in result)
    return trace.spoil(detached(result) if is_float(result) else result, fault, deep=False)


def solver(*functions: Any) -> Callable[[F], F]:
    """Decorates `rule(replay, arguments, result)`, which gives the result with its derivatives attached.

    `arguments` has every parameter by name. What the rule leaves as it is has no derivative, and the rule
    may refuse. Both are errors only if the function's result depends on them.
    """

    def register(rule: F) -> F:
        hook(*functions)(functools.partial(run_solver, rule))
        return rule

    return register


def run_solver(
    rule: Callable[..., Any], trace: CallTrace, function: Any, /, *args: Any, **kwargs: Any
) -> Any:
    state, name = Surroundings(args, kwargs), function.__name__
    if not state.active_in(trace):
        return trace.call_opaque(function, *args, **kwargs)
    random_state = state.random_state()
    try:
        result = function(*args, **kwargs)
        given = inspect.signature(function).bind(*args, **kwargs)
        given.apply_defaults()
        try:
            if state.random_state() != random_state:
                refuse(f"the function given to `{name}` draws random numbers", "Draw them beforehand.")
            with state.revisited() as changes, quietly():
                other = fault_here(f"there is no derivative for this part of the result of `{name}`")
                return rule(
                    Replay(trace, name, state, changes), given.arguments, spoilt(trace, result, other)
                )
        except DifferentiationError as error:
            parts = error.cause, error.remedy, error.chain or fault_here("")().chain
            return spoilt(trace, result, lambda: DifferentiationError(*parts))
    finally:
        cause = f"this value was left behind by the function given to `{name}`, so it has no derivative"
        state.spoil_changes(trace, fault_here(cause, f"Compute it again from the result of `{name}`."))
