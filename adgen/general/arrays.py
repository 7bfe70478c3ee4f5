"""The numerical half of a trace: steps, reads and stores of elements, and derivatives that are not known."""

from __future__ import annotations

import gc
import itertools
import linecache
import re
import sys
import sysconfig
from collections.abc import Callable, Container, Iterable, Iterator
from types import CodeType, FrameType, FunctionType, GeneratorType, ModuleType, TracebackType
from typing import Any

import numpy as np
from numpy import ndarray  # which is quicker to look up than `np.ndarray`

from adgen.backends.cupy.ledger import Ledger
from adgen.errors import DifferentiationError, Location
from adgen.frontend.inputs import attributes_of, is_device_array
from adgen.frontend.source import PACKAGE
from adgen.general.instrument import HOOK
from adgen.general.modes import Backward, Forward
from adgen.general.shadows import (
    Fault,
    Region,
    Shadow,
    Shadows,
    Slot,
    is_overwritten_early,
    overlaps_itself,
    owner_of,
    region_of,
)
from adgen.general.steps import SCALARS, Step, compile_step, describe, fixes_integers_of
from adgen.ir.nodes import Callee
from adgen.runtime import helpers
from adgen.structures import follow, is_float

_MOST_SHOWN = 1000  # elements, past which NumPy prints only the ends of an array
INERT = {str, int, bool, type(None), type(...), range, type, ModuleType, np.ufunc}
_REALS = (np.float64, float, np.float32)
_DEAD_ENDS = (type, ModuleType, CodeType, FrameType, TracebackType, GeneratorType, np.dtype, Ledger)
_SPELT_FLOAT = re.compile(r"\d[.e][-+]?[\da-f]")
_INSTALLED = (PACKAGE, "<frozen", *{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def is_installed(code: CodeType) -> bool:
    return is_installed_file(code.co_filename)


def is_installed_file(path: str) -> bool:
    return path.startswith(_INSTALLED) or "site-packages" in path


def _location(code: CodeType, offset: int) -> Location:
    line, last, start, end = list(code.co_positions())[offset // 2]
    text = linecache.getline(code.co_filename, line or 0).rstrip("\n")
    start, end = (
        len(text.encode()[:n].decode(errors="ignore")) for n in (start or 0, end if last == line else None)
    )
    return Location(code.co_filename, line or code.co_firstlineno, start, end, text, code.co_name)


def fault_here(cause: str, remedy: str = "") -> Fault:
    """An error at the user's line that is now running, built only if it is raised."""
    places: list[tuple[CodeType, int]] = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if HOOK in frame.f_code.co_freevars and not frame.f_code.co_filename.startswith(PACKAGE):
            places.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    own = [place for place in places if not is_installed(place[0])] or places
    return lambda: DifferentiationError(cause, remedy, [_location(*place) for place in own[:8]])


def renewed(x: Any) -> Any:
    """An equal scalar with an identity of its own."""
    return -(-x)  # noqa: B002


def reachable(value: Any) -> Iterator[Any]:
    """Everything that a callee could get at from its argument."""
    pending, seen = [value], set()
    while pending:
        item = pending.pop()
        cls = type(item)
        if cls in INERT or id(item) in seen:
            continue
        yield item
        if not (cls in SCALARS or (cls is ndarray and not item.dtype.hasobject)):
            seen.add(id(item))
            pending += _parts(item)


def _parts(item: Any) -> Iterable[Any]:
    cls = type(item)
    if cls is list or cls is tuple:
        return item  # type: ignore[no-any-return]
    if cls is dict:
        return [*item.values(), *item]
    if cls is FunctionType:
        names = () if is_installed(item.__code__) else item.__code__.co_names
        used = map(item.__globals__.get, names)
        return [*(item.__closure__ or ()), item.__defaults__, item.__kwdefaults__, *used]
    if isinstance(item, (*_DEAD_ENDS, ArrayTrace)) or is_device_array(item):
        return ()
    if str(cls.__module__).startswith("numba."):  # its other attributes lead to the whole compiler
        return [getattr(item, "py_func", None)]
    parts = list(attributes_of(item).values())
    if isinstance(item, ndarray):
        return parts + (np.asarray(item).ravel().tolist() if item.dtype.hasobject else [])
    if cls is np.flatiter or isinstance(item, np.void):
        return [item.base]
    # The collector knows what compiled objects hold: iterators, bound methods, a data frame's blocks.
    own = getattr(item, "__dict__", None)
    return parts + [part for part in gc.get_referents(item) if part is not own]


def _may_hold_numbers(item: Any) -> bool:
    """In itself, rather than as parts that `reachable` finds."""
    if isinstance(item, ndarray):
        return item.dtype.kind in "fcV"
    if type(item) in SCALARS:
        return is_float(item)
    if type(item) in (list, tuple, dict) or isinstance(item, np.dtype | type | FunctionType):
        return False
    return hasattr(item, "__dict__") or not callable(item)


class ArrayTrace:
    backend = "numpy"
    order = 1  # how many derivatives will be taken of what it follows
    helpers: Any = helpers  # those that suit its arrays
    new_array: Any = staticmethod(np.array)
    forward_mode = Forward
    scalars: Container[int] = ()  # the ids of the device arrays that stand for NumPy's scalars
    on_passive_store: Callable[[Any], None] | None = None
    on_advance: Callable[[Any], None] | None = None  # is given each thing that is iterated over
    refusal: Exception | None = None  # raised at the end, even if the user's code caught it

    def __init__(self, mode: Forward | Backward) -> None:
        self.mode, self.shadows = mode, Shadows()
        self._operands: list[Any] = []
        self.entered: set[str] = set()  # installed packages that may have kept an active value
        self._shown: set[float] = set()  # active numbers that have been put into text

    def forget(self) -> None:
        self.shadows.table.clear()
        self.on_passive_store = None
        self._operands = []

    def note_copy(self, copy: Any, original: Any) -> None:
        """A trace on a device must know which of its arrays stand for scalars."""

    def note_outside(self, *roots: Any) -> None:
        """A trace on a device must know which changes the caller would see."""

    def refuse_if(self, condition: Any, error: Exception) -> None:
        """A trace on a device may put it off until the host next waits."""
        if condition:
            raise error

    def spoil_array(self, x: Any, old: Any, fault: Fault) -> None:
        """For an array that untraced code has written to, and that held `old`."""
        region_of(self.shadows.add(x)).fault = fault

    def note_shown(self, value: Any) -> None:
        for item in filter(self.shadows.has, reachable(value)):
            if is_float(item) and np.size(item) <= _MOST_SHOWN:
                self._shown.update(np.abs(np.real(item)).ravel().tolist())

    def parsed(self, number: Any) -> Any:
        """A number that was read from text, which may be an active one that was shown in full."""
        if abs(number) not in self._shown:
            return number
        return self.spoil(number, fault_here("cannot differentiate through text", "Keep the number itself."))

    def holds_active(self, value: Any) -> bool:
        if type(value) in SCALARS or (type(value) is ndarray and not value.dtype.hasobject):
            return self.shadows.has(value)
        return any(map(self.shadows.has, reachable(value)))

    def fault_in(self, value: Any) -> Fault | None:
        for item in [value] if type(value) in SCALARS else reachable(value):
            if (shadow := self.shadows.find(item)) is not None and shadow.fault:
                return shadow.fault
        return None

    def spoil(self, value: Any, fault: Fault, *, deep: bool = True) -> Any:
        """Marks a value whose derivative is not known: an error, but only if the result depends on it."""
        value = renewed(value) if type(value) in SCALARS and is_float(value) else value
        items = itertools.islice(reachable(value), None if deep else 1)
        is_text = type(value) is str and _SPELT_FLOAT.search(value)
        for item in [value] if is_text else filter(_may_hold_numbers, items):
            if not self.shadows.has(item):
                region_of(self.shadows.add(item)).fault = fault
        return value

    def step(
        self, function: Callee, args: tuple[Any, ...], kwargs: dict[str, Any], plain: Callable[[], Any]
    ) -> Any:
        """Runs a call that has a rule, which `plain` makes as written.

        Raises `NoStep` or `NotStatic` if it cannot be one step.
        """
        leaves: list[Any] = []
        positional, keywords, sources, active = [], [], [], []
        fixes_integers = fixes_integers_of(function)
        for arg in args:
            positional.append(describe(arg, leaves, fixes_integers, self.scalars))
        for name in kwargs:
            keywords.append((name, describe(kwargs[name], leaves, True, self.scalars)))
        for leaf in leaves:
            shadow = self.shadows.find(leaf)
            active.append(shadow is not None)
            if shadow is not None:
                sources.append(shadow)
        if not sources:
            return plain()
        step = compile_step(
            function, self.mode.name, tuple(positional), tuple(keywords), tuple(active), None, self.backend
        )
        if not isinstance(step, Step):
            raise type(step)(step.cause, step.remedy)
        for source in sources:
            if source.fault:
                return self.spoil(plain(), source.fault)
        self._operands = leaves
        try:
            return self.mode.step(step, leaves, sources, self._adopt)
        except NotImplementedError as error:  # a rule finds no derivative at this point
            fault = fault_here(str(error))
        return self._in_parts(step, leaves, sources, plain(), fault)

    def _in_parts(
        self, step: Step, leaves: list[Any], sources: list[Shadow], whole: Any, fault: Fault
    ) -> Any:
        """Where a step has no derivative, some of its several results may still have one."""
        if len(step.routes) < 2:
            return self.spoil(whole, fault)
        parts = list(whole)
        for i, part in enumerate(parts):
            try:
                single = compile_step(*step.recipe[:-2], i, self.backend)
                assert isinstance(single, Step)
                parts[i] = self.mode.step(single, leaves, sources, self._adopt)
            except NotImplementedError:
                parts[i] = self.spoil(part, fault)
        return helpers.rebuild(type(whole), dict(enumerate(parts)))

    def _adopt(self, step: Step, value: Any) -> tuple[Any, list[Shadow | None]]:
        if len(step.routes) == 1:  # nearly every step gives one new number or array
            if type(value) in _REALS:
                self.shadows.enter(value := renewed(value), slot := Slot(value))
                return value, [slot]
            if type(value) is ndarray and value.base is None and id(value) not in self.shadows.table:
                region = Region(value)
                if region.is_plain and id(value) not in map(id, self._operands):
                    self.shadows.enter(value, region)
                    return value, [region]
        results: list[Shadow | None] = []
        made: set[int] = set()
        if type(value) is ndarray and value.dtype.kind in "OV":
            self.spoil(value, self._foreign_dtype(value))
        for route in step.routes:
            result = old = follow(value, route) if route else value
            if type(result) is ndarray:
                owner = id(result if result.base is None else owner_of(result))
                if result.dtype.kind not in "fc" or (owner in self.shadows.table and owner not in made):
                    results.append(None)  # a view of an operand already has its shadow
                    continue
                if result.base is not None or owner in made or any(result is leaf for leaf in self._operands):
                    if any(type(leaf) is ndarray and id(owner_of(leaf)) == owner for leaf in self._operands):
                        results.append(None)
                        continue
                    result = result.copy() if owner in made or overlaps_itself(result) else result
                made.add(owner)
            elif type(result) not in SCALARS:
                raise fault_here(f"cannot differentiate a result of type {type(result).__name__}")()
            elif not is_float(result):
                results.append(None)
                continue
            else:
                result = renewed(result)
            value = value if result is old else replaced(value, route, result)
            results.append(self.shadows.add(result))
        return step.record(*value) if step.record else value, results

    def as_array(self, items: Any) -> Any:
        """`np.array` of nested lists of any length, item by item."""
        result = self.new_array(items)

        def fill(part: Any, index: tuple[int, ...]) -> None:
            if isinstance(part, list | tuple):
                for i, item in enumerate(part):
                    fill(item, (*index, i))
            elif self.shadows.has(part):
                self._before_store(result, part)
                self._record_store(result, index or ..., part, adds=False)

        fill(items, ())
        return result

    def read(self, x: Any, index: Any) -> Any:
        result = x[index]
        base = result.base if type(result) is ndarray else None
        is_view = base is not None and (base is x or owner_of(result) is owner_of(x))
        if is_view or (source := self.shadows.find(x)) is None:
            return result
        if source.fault or x.dtype.kind == "V":  # a record is a view, and stays as it is
            return self.spoil(result, source.fault or self._foreign_dtype(x))
        self.mode.read(source, index, self.shadows.add(result))
        return result

    def store(self, x: Any, index: Any, value: Any, write: Callable[[], object], adds: bool = False) -> None:
        """Records the store that `write` makes."""
        if type(index) is str and type(x) is ndarray:
            x, index = x[index], ...
        is_numeric = type(value) in SCALARS or type(value) is ndarray
        if not is_numeric and x.dtype.kind in "fcV" and self.holds_active(value):
            if x.dtype.kind == "V":
                value = self.spoil(np.zeros(()), self._foreign_dtype(x))
            elif isinstance(value, list | tuple):
                value = self.as_array(value)
            else:
                value = self.spoil(np.array(value, x.dtype), self._foreign(value))
        shadow = self._announced_write(x, value, write)
        if x.dtype.hasobject and isinstance(value, ndarray) and self.shadows.has(value):
            self.spoil(x, self._foreign_dtype(x))
        if x.dtype.kind in "fcV" and (shadow is not None or self.shadows.has(value)):
            self._record_store(x, index, value, adds)
            if type(value) is ndarray and is_overwritten_early(x, index, value):
                cause = "what NumPy stores here depends on how the two views overlap"
                region_of(self.shadows.add(x)).fault = fault_here(
                    cause, "Assign a `.copy()` of the right side."
                )

    def _announced_write(self, x: Any, value: Any, write: Callable[[], Any]) -> Shadow | None:
        """Tells those who watch `x`, and then writes to it. Gives its shadow, if it has one."""
        shadow = self.shadows.find(x)
        if shadow is not None and isinstance(region := region_of(shadow), Region) and region.on_write:
            region.on_write()
        elif shadow is None and self.on_passive_store:
            self.on_passive_store(x)
        self._before_store(x, value)
        write()
        return shadow

    def _before_store(self, x: Any, value: Any) -> None:
        if self.mode.will_store and x.dtype.kind in "fc" and (self.shadows.has(x) or self.shadows.has(value)):
            self.mode.will_store(x)

    def _record_store(self, x: Any, index: Any, value: Any, adds: bool) -> None:
        if x.dtype.kind not in "fcV":
            return
        source, target = self.shadows.find(value), self.shadows.add(x)
        if x.dtype.kind == "V":
            region_of(target).fault = self._foreign_dtype(x)
        elif type(x) is not ndarray or (source and type(value) not in (ndarray, *SCALARS)):
            region_of(target).fault = self._foreign(x if type(x) is not ndarray else value)
        elif source is not None and source.fault:
            region_of(target).fault = source.fault
        else:
            self.mode.store(target, index, source, value, adds)

    def _foreign(self, value: Any) -> Fault:
        if isinstance(value, np.void):
            return self.fault_in(value) or self._foreign_dtype(value)
        remedy = "Convert it first, with `.to_numpy()` or `np.asarray`."
        return self.fault_in(value) or fault_here(
            f"cannot differentiate an operation on a {type(value).__name__}", remedy
        )

    def _foreign_dtype(self, x: Any) -> Fault:
        remedy = "Read and write it one field at a time." if x.dtype.names else "Use an array of floats."
        return fault_here(f"cannot differentiate through an array of dtype {x.dtype}", remedy)

    def scatter_add(self, x: Any, index: Any, value: Any) -> None:
        self.store(x, index, value, lambda: helpers.scatter_add(x, index, value), adds=True)


def replaced(value: Any, route: tuple[int, ...], new: Any) -> Any:
    if not route:
        return new
    return type(value)(
        replaced(item, route[1:], new) if i == route[0] else item for i, item in enumerate(value)
    )
