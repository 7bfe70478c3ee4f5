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
from adgen.general.surroundings import reaches_active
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
    """The numbers that went into a call on passive values, and those that came out."""

    operands: Array
    results: Array
    texts: list[str]  # among the operands, which may spell active numbers


def _discrete_parts(value: Any) -> bytes:
    if isinstance(value, tuple | list):
        return b"".join(map(_discrete_parts, value))
    return np.asarray(value).tobytes() if dtype_kind(value) in "biu" else b""


def _numbers_in(values: Any) -> list[Any]:
    numbers = [x for x in reachable(values) if dtype_kind(x) in "biufc"]
    return [float(x) for x in values if type(x) in (int, bool)] + numbers


def _joined(numbers: Any) -> Array:
    return np.concatenate([[], *map(np.ravel, numbers)])


def _at_ties_among(*numbers: Any) -> Place:
    return at_ties(_joined(numbers).real)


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
        """A thorough call also notes kinks, the tangents of gaps, and what passive code computes."""
        self.is_thorough = is_thorough
        self.switches: list[Switch] = []
        self.computations: list[Computation] = []

    def _nudged(self, x: Any) -> Any:
        """Moved a little along its tangent. Raises `TypeError` if that is not known."""
        if isinstance(x, list | tuple):
            return tuple(map(self._nudged, x))
        if not self.holds_active(x):
            return x
        shadow = self.shadows.find(x)
        if shadow is None or shadow.fault or not is_float(x):
            raise TypeError
        return x + _NUDGE * shadow.get()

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
            with contextlib.suppress(TypeError, ValueError):
                keywords = {name: self._nudged(x) for name, x in kwargs.items()}
                nudged = locate(*self._nudged(args), **keywords) or place
                switch.gaps_d = (np.reshape(nudged.gaps, gaps.shape) - gaps) / _NUDGE
        self.switches.append(switch)

    def _noting(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> Any:
        """Notes a call that has been given an active value."""
        # A kink may start a plateau, which code that is not seen can tell from the slope beside it.
        locate = locator_for(function, with_kinks=self._wanted > 1 or self.is_thorough)
        outcome = _discrete_parts(result)
        if function is np.where and self.shadows.has(args[0]):
            locate = at_zero
        elif outcome and not locate and (function in PRIMITIVES or isinstance(function, type)):
            locate = at_integers  # it is a conversion
        elif function in _HEAPS:
            locate, args = _at_ties_among, tuple(_numbers_in(args))
        elif locate and function in CONSTANTS and is_float(result):
            outcome = np.asarray(result + 0.0).tobytes()
        if locate or outcome:
            self._note_switch(function, locate, args, kwargs, outcome)
        return result

    def _computed(self, function: Any, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """A call that no active value can reach may be what causes a fixed jump."""
        if not self.is_thorough or reaches_active(self, (function, args, kwargs)):
            return call(*args, **kwargs)
        given = (*args, *kwargs.values(), getattr(function, "__self__", None))
        note = Computation(_joined(_numbers_in(given)), np.empty(0), [x for x in given if type(x) is str])
        self.computations.append(note)  # it stays without results if the call raises
        result = call(*args, **kwargs)
        note.results = _joined(_numbers_in([result]))
        return result

    def _noted(self, function: Any, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not self.holds_active((args, kwargs)):
            return self._computed(function, call, *args, **kwargs)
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
            self._note_switch(function, _at_ties_among, _numbers_in(keys), {})
        return self._computed(function, call, *args, **kwargs)

    def callee(self, function: Any) -> Callable[..., Any]:
        call = super().callee(function)
        if not isinstance(function, _FUNCTIONS):
            return functools.partial(self._computed, function, call)
        if function in _ORDERINGS:
            return functools.partial(self._ordered, function, call)
        is_constant = function in CONSTANTS and not reads_no_value(function)
        if is_constant or function in _LOOKUPS or function in _HEAPS or find_hook(function):
            return functools.partial(self._noted, function, call)
        return call if function in (eval, exec) else functools.partial(self._computed, function, call)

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
