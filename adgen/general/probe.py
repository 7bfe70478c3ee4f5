"""A tangent trace that also notes each way in which an active value is put to use without its derivative.

Only what is listed here or in `switches` counts as understood. Any other use is noted as unknown.
"""

import bisect
import contextlib
import functools
import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, WrapperDescriptorType
from typing import Any

import numpy as np

from adgen.analysis.traits import SHAPE_ONLY, in_library, module_of
from adgen.errors import NotStatic
from adgen.general.arrays import fault_here, is_installed, reachable
from adgen.general.calls import CallTrace, is_hashable
from adgen.general.hooks import find_hook, silenced
from adgen.general.modes import Forward
from adgen.general.opaque import DATA
from adgen.general.plumbing import HANDLERS
from adgen.general.shadows import Fault
from adgen.general.surroundings import reaches_active
from adgen.general.switches import (
    Locator,
    Place,
    at_integers,
    at_ties,
    at_zero,
    is_continuous,
    locator_for,
    reads_no_value,
)
from adgen.general.trace import OPERATORS
from adgen.rules.registry import COMPOSITES, CONSTANTS, HOOKS, PRIMITIVES, Array
from adgen.structures import dtype_kind, is_float

_NUDGE = 1e-7
_VAST = 1e300  # stands for infinity, so that differences stay finite
_FUNCTIONS = (FunctionType, BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType, type)
_FUNCTIONS += (np.ufunc, type(np.sum))  # type: ignore[assignment]
_ORDERINGS = (min, max, sorted, list.sort)
_SEARCHES: tuple[Any, ...] = (
    heapq.heappush,
    heapq.heappop,
    heapq.heapify,
    heapq.heapreplace,
    heapq.heappushpop,
)
_SEARCHES += (bisect.insort_left, bisect.insort_right)
_LOOKUPS = (bisect.bisect_left, bisect.bisect_right)
_LIBRARIES = ("builtins", "_operator", "_bisect", "math", "numpy", "scipy")
_READS = ("getvalue", "getbuffer", "read", "readline", "readlines", "tell")
# Tests whose outcome changes only where some earlier step leaves its domain.
_FINITENESS = set("isnan isinf isfinite isposinf isneginf has_nan".split())
# Built-ins and library hooks that read no number, or do all their arithmetic through the trace.
_HARMLESS = set(
    """isinstance issubclass type id callable super vars getattr hasattr setattr getattribute init new partial
    list tuple dict zip enumerate map next reversed reduce chain from_iterable product islice pairwise
    append appendleft extend insert pop popleft copy get items keys values update setdefault getitem setitem
    isscalar iscomplexobj isrealobj iterable issparse shape ndim dtype are_floats are_plain fits overlaps
    float bool abs pow sum fsum prod mean array asarray ravel fromiter ndenumerate scatter_add
    add sub mul rmul truediv neg pos matmul rmatmul iadd isub imul itruediv transpose tocsr tocsc toarray
    quad quad_vec solve_ivp odeint""".split()
)


@dataclass
class Computation:
    """The numbers that went into a call, and those that came out."""

    callee: Any
    is_library: bool  # so its result depends on nothing else
    operands: Array
    texts: list[str | bytes]  # among the operands, which may spell active numbers
    results: Array = field(default_factory=lambda: np.empty(0))


@dataclass
class Switch:
    """Where one operation is among its smooth pieces. Only a thorough probe notes the last three fields."""

    function: Any
    piece: bytes = b""
    gaps: Array = field(default_factory=lambda: np.empty(0))  # see `Place`
    is_unknown: bool = False  # then it may jump with no change in `piece` or `gaps`
    gaps_d: Array = None
    call: Computation | None = None  # if it is unknown
    line: Fault | None = None


def _discrete_parts(value: Any) -> bytes:
    if isinstance(value, tuple | list):
        return b"".join(map(_discrete_parts, value))
    return np.asarray(value).tobytes() if dtype_kind(value) in "biu" else b""


def _numbers_in(values: Any) -> list[Any]:
    numbers = [x for x in reachable(values) if dtype_kind(x) in "biufc"]
    return [float(x) for x in values if type(x) in (int, bool)] + numbers


def _joined(numbers: Any) -> Array:
    return np.nan_to_num(
        np.concatenate([[], *map(np.ravel, numbers)]), nan=_VAST / 3, posinf=_VAST, neginf=-_VAST
    )


def _at_ties_among(*numbers: Any) -> Place:
    return at_ties(_joined(numbers).real)


def _in_one_piece(*args: Any, **options: Any) -> Place:
    return Place(())


def _name(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__)).strip("_")


def _is_library(function: Any) -> bool:
    if isinstance(function, FunctionType) and not is_installed(function.__code__):
        return False
    owner = getattr(function, "__self__", function)
    return in_library(module_of(function) or type(owner).__module__, *_LIBRARIES)


def _computation(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Computation:
    given = (*args, *kwargs.values(), getattr(function, "__self__", None))
    callee = getattr(function, "__code__", None) or _name(function)
    is_library = _is_library(function)
    numbers = _numbers_in((*given, function) if is_library else given)
    return Computation(callee, is_library, _joined(numbers), [x for x in given if isinstance(x, str | bytes)])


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
        self._unwritten: list[Any] = []  # the files that this call would have written to

    def _add(self, switch: Switch) -> Switch:
        switch.line = fault_here("") if self.is_thorough else None
        self.switches.append(switch)
        return switch

    def note_unknown(self, function: Any, args: tuple[Any, ...] = (), result: Any = None) -> None:
        switch = self._add(Switch(function, is_unknown=True))
        if self.is_thorough:
            switch.call = _computation(function, args, {})
            switch.call.results = _joined(_numbers_in([result]))

    def _unknown_if_active(self, function: Any, x: Any) -> Any:
        if type(x) not in (int, str) and self.holds_active(x):
            self.note_unknown(function)
        return x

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
        self, function: Any, locate: Locator, args: Any, kwargs: Any, outcome: bytes = b""
    ) -> None:
        try:
            place = locate(*args, **kwargs)
        except (TypeError, ValueError, LookupError):  # the arguments are not plain numbers
            return self.note_unknown(function)
        if place is None:
            return None
        gaps = np.array(place.gaps, float).ravel()
        switch = self._add(Switch(function, np.asarray(place.piece).tobytes() + outcome, gaps))
        if self.is_thorough and len(gaps):
            with contextlib.suppress(TypeError, ValueError):
                keywords = {name: self._nudged(x) for name, x in kwargs.items()}
                nudged = locate(*self._nudged(args), **keywords) or place
                switch.gaps_d = (np.reshape(nudged.gaps, gaps.shape) - gaps) / _NUDGE

    def _is_selected_by_active(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        primitive = PRIMITIVES.get(function)
        if not (primitive and primitive.ignored and (bound := primitive.bind(args, kwargs))):
            return False
        is_selector = function not in SHAPE_ONLY
        return is_selector and self.holds_active([bound.arguments.get(name) for name in primitive.ignored])

    def _note_result(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        """Of a library call that has been given an active value."""
        # A kink may start a plateau, which code that is not seen can tell from the slope beside it.
        locate = locator_for(function, with_kinks=self._wanted > 1 or self.is_thorough)
        outcome, given = _discrete_parts(result), (*args, *kwargs.values())
        if function is np.where and self.shadows.has(args[0]):
            locate = at_zero
        elif function in _SEARCHES:
            locate, args = _at_ties_among, tuple(_numbers_in(args))
        elif _name(function) in _FINITENESS:
            locate = _in_one_piece
        elif locate and function in CONSTANTS and is_float(result):
            outcome = np.asarray(result + 0.0).tobytes()
        elif outcome and not locate and (function in PRIMITIVES or isinstance(function, type)):
            self._note_switch(function, at_integers, args, kwargs, outcome)  # it is most likely a conversion
        if locate:
            return self._note_switch(function, locate, args, kwargs, outcome)
        is_complex = any(dtype_kind(x) == "c" for x in reachable(given))
        is_known = function in PRIMITIVES and is_continuous(function, is_complex, self._wanted > 1)
        if outcome or not is_known or self._is_selected_by_active(function, args, kwargs):
            self.note_unknown(function, given, result)

    def _computed(self, function: Any, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """A call that no active value can reach may be what causes a fixed jump."""
        if not self.is_thorough or reaches_active(self, (function, args, kwargs)):
            return call(*args, **kwargs)
        self.computations.append(note := _computation(function, args, kwargs))
        result = call(*args, **kwargs)  # if it raises, the note stays without results
        note.results = _joined(_numbers_in([result]))
        return result

    def _noted(self, function: Any, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not self.holds_active((args, kwargs)):
            return self._computed(function, call, *args, **kwargs)
        try:
            result = call(*args, **kwargs)
        except (ArithmeticError, ValueError):  # the user's code may catch it, and go another way
            self._add(Switch(Exception, b"raised"))
            raise
        self._note_result(function, args, kwargs, result)
        return result

    def _unfollowed(self, function: Any, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Code that reads its arguments unseen. An iterator among them may yield anything."""
        given = (*args, *kwargs.values())
        if not (any(isinstance(x, Iterator) for x in given) or reaches_active(self, (function, given))):
            return self._computed(function, call, *args, **kwargs)
        result = None
        try:
            return (result := call(*args, **kwargs))
        finally:
            self.note_unknown(function, (*given, getattr(function, "__self__", None)), result)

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
        if function is eval or function is exec:  # they look at the frame that calls them
            return call
        if function is any or function is all:
            return lambda items: function(map(self.truth, self.iterate(items)))
        return functools.partial(self._way_to_run(function, call), function, call)

    def _way_to_run(self, function: Any, call: Callable[..., Any]) -> Callable[..., Any]:
        hook = find_hook(function) if is_hashable(function) else HOOKS.get(id(function))
        if hook is silenced:
            return self._left_out
        if hasattr(hook, "is_users"):
            return self._unfollowed
        if not isinstance(function, _FUNCTIONS):
            return self._unfollowed if hook else self._computed
        if function in _ORDERINGS:
            return self._ordered
        if reads_no_value(function) or _name(function) in _HARMLESS:
            return self._computed
        if function in CONSTANTS or function in _LOOKUPS or function in _SEARCHES:
            return self._noted
        return self._unfollowed if hook or call is function or function in HANDLERS else self._computed

    def _left_out(self, function: Any, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        self._unwritten += [getattr(function, "__self__", None), kwargs.get("file"), *args[:2]]

    def step(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], plain: Callable[[], Any]
    ) -> Any:
        if _is_composite(function, args, kwargs) and self.holds_active((args, kwargs)):
            raise NotStatic("its definition is to be followed")
        step = super().step
        return self._noted(function, lambda *_, **__: step(function, args, kwargs, plain), *args, **kwargs)

    def run_opaque(self, function: Any, fault: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _name(function) in _READS and any(getattr(function, "__self__", 0) is x for x in self._unwritten):
            cause = "cannot differentiate a solver's callback that reads back what it has written"
            raise fault_here(cause, "Keep the number itself.")()
        run = functools.partial(super().run_opaque, function, fault)
        return self._unfollowed(function, run, *args, **kwargs)

    def _call_derivative(self, derivative: Any, /, *args: Any, **kwargs: Any) -> Any:
        """If it has the general form, its function runs under a trace of its own."""
        count = len(self.switches)
        result = super()._call_derivative(derivative, *args, **kwargs)
        if any(switch.is_unknown for switch in self.switches[count:]):
            self.note_unknown(derivative.function, (*args, *kwargs.values()), result)
        return result

    def implicitly(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self.is_implicit(args) and reaches_active(self, args):
            self.note_unknown(function)
        return super().implicitly(function, *args, **kwargs)

    def note_shown(self, value: Any) -> None:
        super().note_shown(self._unknown_if_active(str, value))

    def unseen(self, x: Any) -> Any:
        return self._unknown_if_active(None, x)

    def hashed(self, key: Any) -> Any:
        return self._unknown_if_active(hash, key)

    def checked_key(self, key: Any) -> Any:
        return self.hashed(super().checked_key(key))

    def item(self, x: Any, index: Any) -> Any:
        return super().item(x, self._unknown_if_active(None, index))

    def set_item(self, x: Any, index: Any, value: Any) -> None:
        super().set_item(x, self._unknown_if_active(None, index), value)

    def store(self, x: Any, index: Any, value: Any, write: Callable[[], object], adds: bool = False) -> None:
        if x.dtype.kind in "biu" and self.holds_active(value):
            self._note_switch(int, at_integers, (value,), {})
        if x.dtype.kind not in "fc":
            self._unknown_if_active(None, value)
        super().store(x, index, value, write, adds)

    def _note_truth(self, x: Any) -> Any:
        if is_float(x) and self.shadows.has(x):
            self._note_switch(bool, at_zero, (x,), {})
        return x

    def truth(self, x: Any) -> bool:
        return super().truth(self._note_truth(x))

    def tested(self, x: Any) -> Any:
        return super().tested(self._note_truth(x))

    def compare(self, name: str, a: Any, b: Any) -> Any:
        compare = functools.partial(super().compare, name)
        if type(a) in DATA and type(b) in DATA:
            return self._noted(OPERATORS[name], compare, a, b)
        return self._noted(None, compare, a, b)

    decide = compare

    def delete_item(self, x: Any, index: Any) -> None:
        super().delete_item(x, self._unknown_if_active(None, index))

    def contains(self, item: Any, container: Any) -> bool:
        container = set(container) if type(container) is dict else container  # its values are not read
        return bool(self._unfollowed(None, super().contains, item, container))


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
