"""A tangent trace that also notes each decision which is made on an active value."""

import bisect
import contextlib
import functools
import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType
from typing import Any

import numpy as np

from adgen.errors import NotStatic
from adgen.general.arrays import reachable
from adgen.general.calls import CallTrace
from adgen.general.hooks import find_hook
from adgen.general.modes import Forward
from adgen.general.opaque import DATA
from adgen.general.steps import SCALARS
from adgen.general.switches import Locator, Place, at_integers, at_ties, at_zero, locator_for, reads_no_value
from adgen.general.trace import OPERATORS
from adgen.rules.registry import COMPOSITES, CONSTANTS, PRIMITIVES, Array
from adgen.structures import dtype_kind, is_float

_NUDGE = 1e-7
_FUNCTIONS = (FunctionType, BuiltinFunctionType, MethodDescriptorType, type, np.ufunc, type(np.sum))
_ORDERINGS = (min, max, sorted, list.sort)
_HEAPS: tuple[Any, ...] = (heapq.heappush, heapq.heappop, heapq.heapify, heapq.heapreplace, heapq.heappushpop)
_HEAPS += (bisect.insort_left, bisect.insort_right)
_LOOKUPS = (bisect.bisect_left, bisect.bisect_right, any, all)


@dataclass
class Switch:
    """Where one operation is among its smooth pieces."""

    function: Any
    piece: bytes
    gaps: Array  # see `Place`
    gaps_d: Array = None  # their tangents, if the probe is thorough


@dataclass
class Computation:
    """The numbers that went into a call of no known switch, and those that came out."""

    function: Any
    operands: Array
    results: Array


def _discrete_parts(value: Any) -> bytes:
    if isinstance(value, tuple | list):
        return b"".join(map(_discrete_parts, value))
    return np.asarray(value).tobytes() if dtype_kind(value) in "biu" else b""


def _at_ties_within(*items: Any) -> Place:
    numbers = [np.ravel(np.real(x)) for x in reachable(items) if dtype_kind(x) in "iufc"]
    whole = [x for x in items if type(x) is int]
    return at_ties(np.concatenate([whole, *numbers]))


def _is_composite(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if function in PRIMITIVES and PRIMITIVES[function].bind(args, kwargs):
        return False
    return function in COMPOSITES or (function not in PRIMITIVES and isinstance(function, FunctionType))


class Probe(CallTrace):
    """Follows composites into their definitions, so that it sees the decisions inside them too."""

    def __init__(self, moving: CallTrace, order: int) -> None:
        """It takes its tangents from `moving`. `order` derivatives are wanted of the integral."""
        super().__init__(Forward())
        self.shadows, self._wanted = moving.shadows, order
        self.start(is_thorough=False)

    def start(self, is_thorough: bool) -> None:
        self.is_thorough = is_thorough
        self.switches: list[Switch] = []
        self.computations: list[Computation] = []

    def _nudged(self, x: Any) -> Any:
        if type(x) in (list, tuple):
            return type(x)(map(self._nudged, x))
        shadow = self.shadows.find(x)
        return x if shadow is None or not is_float(x) else x + _NUDGE * shadow.get()

    def _note_switch(
        self, function: Any, locate: Locator | None, args: Any, kwargs: Any, outcome: bytes = b""
    ) -> None:
        try:
            place = locate(*args, **kwargs) if locate else Place(())
        except (TypeError, ValueError, LookupError):  # the arguments are not plain numbers
            place = Place(())
        if place is None:
            return
        gaps = np.array(place.gaps, float).ravel()
        switch = Switch(function, np.asarray(place.piece).tobytes() + outcome, gaps)
        if self.is_thorough and locate and len(gaps):
            nudged = locate(*self._nudged(args), **kwargs) or place
            if np.size(nudged.gaps) == len(gaps):
                switch.gaps_d = (np.ravel(nudged.gaps) - gaps) / _NUDGE
        self.switches.append(switch)

    def _numbers_in(self, value: Any) -> Array:
        parts: list[Any] = [[x for x in value if type(x) in (int, bool)]]
        for x in reachable(value):
            if type(x) in SCALARS or (type(x) is np.ndarray and x.dtype.kind in "biufc"):
                parts.append(np.ravel(x))
                if self._wanted > 1 and (shadow := self.shadows.find(x)) is not None:
                    parts.append(np.ravel(shadow.get()))
        return np.concatenate(parts)

    def _noting(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> Any:
        """Notes a call that has been given an active value."""
        locate, outcome = locator_for(function, self._wanted), _discrete_parts(result)
        if function is np.where and self.shadows.has(args[0]):
            locate = at_zero
        elif outcome and not locate and (function in PRIMITIVES or isinstance(function, type)):
            locate = at_integers  # it is a conversion
        elif function in _HEAPS:
            locate = _at_ties_within
        elif locate and function in CONSTANTS and is_float(result):
            outcome = np.asarray(result + 0.0).tobytes()
        if locate or outcome:
            self._note_switch(function, locate, args, kwargs, outcome)
        elif self.is_thorough:
            operands = self._numbers_in((*args, *kwargs.values()))
            self.computations.append(Computation(function, operands, self._numbers_in([result])))
        return result

    def _noted(self, function: Any, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not self.holds_active((args, kwargs)):
            return call(*args, **kwargs)
        try:
            result = call(*args, **kwargs)
        except (ArithmeticError, ValueError):  # the user's code may catch it, and go another way
            self.switches.append(Switch(Exception, b"raised", np.empty(0)))
            raise
        return self._noting(function, args, kwargs, result)

    def _ordered(self, function: Any, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """What is put in order may be more than the numbers that decide it, and may be passive."""
        is_collection = len(args) == 1
        if is_collection and function is not list.sort:
            args = (list(self.iterate(args[0])),)
        items = args[0] if is_collection else args
        keys = list(items if kwargs.get("key") is None else map(self.callee(kwargs["key"]), items))
        if self.holds_active(keys):
            self._note_switch(function, _at_ties_within, keys, {})
        return call(*args, **kwargs)

    def callee(self, function: Any) -> Callable[..., Any]:
        call = super().callee(function)
        if not isinstance(function, _FUNCTIONS):
            return call
        if function in _ORDERINGS:
            return functools.partial(self._ordered, function, call)
        is_constant = function in CONSTANTS and not reads_no_value(function)
        if is_constant or function in _LOOKUPS or function in _HEAPS or find_hook(function):
            return functools.partial(self._noted, function, call)
        return call

    def step(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], plain: Callable[[], Any]
    ) -> Any:
        if _is_composite(function, args, kwargs) and self.holds_active((args, kwargs)):
            raise NotStatic("its definition is to be followed")
        step = super().step
        return self._noted(function, lambda *_, **__: step(function, args, kwargs, plain), *args, **kwargs)

    def run_opaque(self, function: Any, fault: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_active = self.holds_active((function, args, kwargs))
        result = super().run_opaque(function, fault, *args, **kwargs)
        return self._noting(function, args, kwargs, result) if is_active else result

    def store(self, x: Any, index: Any, value: Any, write: Callable[[], object], adds: bool = False) -> None:
        if x.dtype.kind in "biu" and self.holds_active(value):
            self._note_switch(int, at_integers, (value,), {})
        super().store(x, index, value, write, adds)

    def tested(self, x: Any) -> Any:
        if is_float(x) and self.shadows.has(x):
            self._note_switch(bool, at_zero, (x,), {})
        return super().tested(x)

    def compare(self, name: str, a: Any, b: Any) -> Any:
        compare = functools.partial(super().compare, name)
        if type(a) in DATA and type(b) in DATA:
            return self._noted(OPERATORS[name], compare, a, b)
        return self._noted(None, compare, a, b)

    def contains(self, item: Any, container: Any) -> bool:
        return bool(self._noted(list.__contains__, super().contains, item, container))


@contextlib.contextmanager
def unnoted(trace: CallTrace) -> Iterator[None]:
    """For calls on an inner mesh, which changes from one outer point to the next."""
    if not isinstance(trace, Probe):
        yield
        return
    switches, computations = list(trace.switches), list(trace.computations)
    try:
        yield
    finally:
        trace.switches, trace.computations = switches, computations
