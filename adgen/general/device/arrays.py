"""Steps, reads and stores on device arrays. Every array that the function computes is one."""

import functools
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from adgen.analysis import traits
from adgen.backends.cupy.adapt import CREATORS
from adgen.backends.cupy.ledger import running
from adgen.backends.cupy.printer import REMEDY
from adgen.backends.cupy.slow_loops import ADVICE, SlowLoopWarning
from adgen.errors import DifferentiationError, NotStatic
from adgen.frontend.inputs import is_device_array
from adgen.general.arrays import fault_here, reachable, renewed, replaced
from adgen.general.calls import CallTrace
from adgen.general.device.ledger import DeviceLedger
from adgen.general.device.library import on_device
from adgen.general.device.modes import DeviceForward
from adgen.general.device.shadows import DeviceShadows, allocation_of
from adgen.general.modes import Backward, Forward
from adgen.general.shadows import Fault, Shadow, overlaps_itself, region_of
from adgen.general.steps import SCALARS, Step, compile_step, describe, fixes_integers_of, lower_step
from adgen.ir.nodes import Callee, Operand, map_leaves, type_of
from adgen.runtime import helpers
from adgen.structures import follow, is_float

_MANY_ELEMENTS = 1000


def is_host_array(x: Any) -> bool:
    """Whether it is a NumPy array that the device could hold."""
    return isinstance(x, np.ndarray) and x.dtype.kind in "biufc"


def is_numeric_array(x: Any) -> bool:
    return is_device_array(x) or is_host_array(x)


def moved(x: Any) -> Any:
    if isinstance(x, list | tuple):
        return [*map(moved, x)] if isinstance(x, list) else tuple(map(moved, x))
    if not is_host_array(x):
        return x
    copy = on_device().to_device(x)
    if isinstance(ledger := running.get(None), DeviceLedger):
        ledger.note_upload(copy, x)
    return copy


def uploaded(result: Any, given: Any) -> Any:
    """What a call on the host gave, with its new arrays on the device. A view of an input stays a view."""
    if isinstance(result, tuple):
        return helpers.rebuild(type(result), {i: uploaded(part, given) for i, part in enumerate(result)})
    if type(result) is list:
        return [uploaded(part, given) for part in result]
    if not (type(result) is np.ndarray and is_host_array(result)):
        return result
    is_view = any(
        x is result or np.may_share_memory(x, result) for x in filter(is_host_array, reachable(given))
    )
    return result if is_view else moved(result)


def _routes_to_scalars(result: Operand) -> Iterator[tuple[int, ...]]:
    if type(result) in (tuple, list):
        yield from ((i, *route) for i, item in enumerate(result) for route in _routes_to_scalars(item))
    elif not type_of(result).is_array:
        yield ()


@functools.lru_cache(maxsize=4096)
def _scalar_results(recipe: tuple[Any, ...]) -> list[tuple[int, ...]]:
    """The routes to those of a step's results for which NumPy may give a scalar."""
    return list(_routes_to_scalars(lower_step(*recipe).result))


def _is_element(x: Any, index: Any) -> bool:
    parts = traits.index_parts(index)
    are_integers = all(isinstance(part, int | np.integer) or is_device_array(part) for part in parts)
    return are_integers and len(parts) == x.ndim and not any(map(np.ndim, parts))


class DeviceArrayTrace(CallTrace):
    backend = "cupy"
    forward_mode = DeviceForward
    shadows: DeviceShadows
    _elements_read = 0

    def __init__(self, mode: Forward | Backward, ledger: DeviceLedger) -> None:
        """A trace that runs within another shares its ledger."""
        super().__init__(mode)
        self.ledger, self.scalars = ledger, ledger.scalars
        self.shadows = DeviceShadows(ledger.defer)
        self.helpers = on_device()
        self.new_array = self.helpers.device_array

    def refuse(self, error: Callable[[], Exception]) -> NoReturn:
        """The user's own `except` must not hide it, since NumPy would have raised nothing here."""
        self.refusal = self.refusal or error()
        raise self.refusal

    def is_scalar(self, x: Any) -> bool:
        """Whether it is a 0-d array that stands for one of NumPy's scalars."""
        return id(x) in self.scalars

    def as_scalar(self, x: Any) -> Any:
        self.ledger.scalars[id(x)] = x
        return x

    def on_host(self, x: Any) -> Any:
        """NumPy's own scalar, with the same derivative. The host waits for an integer only once."""
        if not self.is_scalar(x):
            return x
        if is_float(x):
            return self.derived(x, (), self.ledger.fetch(x))
        if (known := self.if_known(x)) is x:
            known = self.ledger.fetch(x)
            self.ledger.note_span(x, (int(known), int(known)))
        return known

    def if_known(self, x: Any) -> Any:
        """An integer or a boolean on the host, if that takes no wait."""
        span = self.is_scalar(x) and self.ledger.known_span(x)
        return x.dtype.type(span[0]) if span and span[0] == span[1] else x

    def as_index(self, x: Any) -> Any:
        """With its integers on the host, for Python to count with."""
        if type(x) is slice:
            return map_leaves(self.as_index, x)
        if is_device_array(x) and not x.ndim and not is_float(x):
            return self.on_host(x) if self.is_scalar(x) else self.ledger.fetch(x)
        return x

    def refuse_if(self, condition: Any, error: Exception) -> None:
        if is_device_array(condition):
            self.ledger.defer([(condition, error)])
        else:
            super().refuse_if(condition, error)

    def spoil_array(self, x: Any, old: Any, fault: Fault) -> None:
        """Only the device can tell whether it did change, so that is a check, made if it is used again."""
        if not is_device_array(x):
            return super().spoil_array(x, old, fault)
        changed = ((x != old) & ((x == x) | (old == old))).any()
        self.shadows.suspects.setdefault(allocation_of(x), []).append((changed, fault()))
        try:
            if self.on_passive_store:
                self.on_passive_store(x)
        except DifferentiationError as error:
            self.refuse_if(changed, error)

    def is_active(self, value: Any) -> bool:
        return super().holds_active(value)

    def holds_active(self, value: Any) -> bool:
        """Passive device arrays need the trace too: code that ran as written would have CuPy's meaning."""
        return any(self.shadows.has(item) or is_device_array(item) for item in reachable(value))

    def step(
        self, function: Callee, args: tuple[Any, ...], kwargs: dict[str, Any], plain: Callable[[], Any]
    ) -> Any:
        if not (self.holds_active((args, kwargs)) or function in CREATORS):
            describe((*args, *kwargs.values()), [], False)  # a callback or an object needs the opaque route
            return uploaded(plain(), (args, kwargs))
        if any(self.shadows.has(x) for x in filter(is_host_array, reachable((args, kwargs)))):
            self.refuse(
                self.fault_in((args, kwargs)) or fault_here("this array is not on the device", REMEDY)
            )
        args, kwargs = moved(args), {name: moved(value) for name, value in kwargs.items()}
        return super().step(function, args, kwargs, lambda: self._passive_step(function, args, kwargs))

    def _passive_step(self, function: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The call alone, compiled like any other step so that it keeps NumPy's meaning."""
        leaves: list[Any] = []
        fixes_integers = fixes_integers_of(function)
        positional = tuple(describe(arg, leaves, fixes_integers, self.scalars) for arg in args)
        keywords = tuple(
            (name, describe(value, leaves, True, self.scalars)) for name, value in kwargs.items()
        )
        step = compile_step(
            function, "pullback", positional, keywords, (False,) * len(leaves), backend="cupy"
        )
        if isinstance(step, NotStatic):
            raise type(step)(step.cause, step.remedy)
        value, _ = step.run(*leaves)
        self._note_scalars(step, value)
        return step.record(*value) if step.record else value

    def _note_scalars(self, step: Step, value: Any) -> None:
        if any(is_device_array(x) and not x.ndim for x in reachable(value)):
            for route in _scalar_results(step.recipe):
                if is_device_array(result := follow(value, route)) and not result.ndim:
                    self.as_scalar(result)

    def _adopt(self, step: Step, value: Any) -> tuple[Any, list[Shadow | None]]:
        given = {allocation_of(leaf) for leaf in self._operands if is_device_array(leaf)}
        results: list[Shadow | None] = []
        for route in step.routes:
            result = follow(value, route)
            if not is_float(result) or (is_device_array(result) and allocation_of(result) in given):
                results.append(None)  # a view of an operand already has its shadow
                continue
            if type(result) in SCALARS:
                result = renewed(result)
            elif self.shadows.has(result) or overlaps_itself(result):
                result = result.copy()
            value = replaced(value, route, result)
            results.append(self.shadows.add(result))
        self._note_scalars(step, value)
        return step.record(*value) if step.record else value, results

    def _checked_index(self, x: Any, index: Any, *, gives_a_view: bool) -> Any:
        """The index with its lists as arrays. NumPy would raise if it is out of range."""
        parts = [self._index_part(part) for part in traits.index_parts(index)]
        is_basic = all(self.is_scalar(part) for part in parts if is_device_array(part))
        if gives_a_view and is_basic:  # the host must know where it starts
            parts = list(map(self.as_index, parts))
        index = tuple(parts) if isinstance(index, tuple) else parts[0]
        checks: list[Any] = []
        self.helpers.check_index(checks, x, index, list(map(self.ledger.known_span, parts)))
        self.ledger.defer(checks)
        return index

    def _without_masks(self, x: Any, index: Any) -> Any:
        """CuPy would wait for the count at each use of a mask, in the derivative too."""
        parts = traits.index_parts(index)
        are_masks = [self.helpers.is_mask(part) and part.ndim > 0 for part in parts]
        if not any(are_masks):
            return index
        self.helpers.check_masks(x, index)
        pairs = zip(parts, are_masks, strict=True)
        groups = (self.ledger.nonzero(part) if is_mask else [part] for part, is_mask in pairs)
        return tuple(itertools.chain.from_iterable(groups))

    def _index_part(self, part: Any) -> Any:
        if isinstance(part, list | tuple | range):
            if self.holds_active(part):
                return self.helpers.device_array(part)
            part = np.array(part, None if len(part) else int)
        return self.as_index(part) if type(part) is slice else self.if_known(moved(part))

    def read(self, x: Any, index: Any) -> Any:
        if not is_device_array(x):
            if not self.holds_active(index):
                return uploaded(super().read(x, index), x)
            if not is_host_array(x):
                return super().read(x, self._index_on_host(x, index))
            x = moved(x)
        is_element = _is_element(x, index)
        index = self._without_masks(x, self._checked_index(x, index, gives_a_view=not is_element))
        result = x[index]
        if not result.ndim and not any(part is ... for part in traits.index_parts(index)):
            self._count_element()
            result = self.as_scalar(result.copy())
        self.ledger.note_span(result, self.ledger.known_span(x))
        return result if allocation_of(result) is allocation_of(x) else self.derived(x, index, result)

    def _index_on_host(self, x: Any, index: Any) -> Any:
        if self.holds_active(index := map_leaves(self.as_index, index)):
            self.refuse(fault_here(f"CuPy cannot hold an array of {x.dtype}", REMEDY))
        return index

    def _count_element(self) -> None:
        """The trace sees no loops, so it judges by how many single elements are read."""
        self._elements_read += 1
        if self._elements_read == _MANY_ELEMENTS:
            for at in fault_here("")().chain[:1]:
                warnings.warn_explicit(ADVICE, SlowLoopWarning, at.filename, at.line)

    def derived(self, x: Any, index: Any, result: Any) -> Any:
        """Gives a new copy of `x[index]` its derivative."""
        if (source := self.shadows.find(x)) is None:
            return result
        if source.fault:
            return self.spoil(result, source.fault)
        self.mode.read(source, index, self.shadows.add(result))
        return result

    def set_item(self, x: Any, index: Any, value: Any) -> None:
        if is_device_array(x):
            self._write(self.helpers.store_in_order, x, index, value)
        else:
            super().set_item(x, index, value)

    def scatter_add(self, x: Any, index: Any, value: Any) -> None:
        self._write(self.helpers.scatter_add, x, index, value, adds=True)

    def _write(self, write: Callee, x: Any, index: Any, value: Any, adds: bool = False) -> None:
        index = self._checked_index(x, index, gives_a_view=False)
        value = self.as_array(value) if isinstance(value, list | tuple | range) else moved(value)
        if not (type(value) in SCALARS or is_device_array(value)):
            self.refuse(fault_here(f"cannot store a {type(value).__name__} in a CuPy array", REMEDY))
        if np.ndim(value) or self.shadows.has(value):
            index = self._without_masks(x, index)
        self.store(x, index, value, lambda: write(x, index, value), adds)

    def store(self, x: Any, index: Any, value: Any, write: Callable[[], object], adds: bool = False) -> None:
        if is_host_array(x) or (is_device_array(x) and allocation_of(x) in self.shadows.uploaded):
            message = "the function writes to a NumPy array, which must be a CuPy array: use cupy.asarray"
            self.refuse(lambda: TypeError(message))
        if not is_device_array(x):
            if self.holds_active(value):
                self.refuse(fault_here(f"CuPy cannot hold an array of {x.dtype}", REMEDY))
            return super().store(x, index, value, write, adds)
        self.ledger.before_changing(allocation_of(x))
        shadow = self._announced_write(x, value, write)
        self.ledger.note_write(x)
        if shadow is not None or self.shadows.has(value):
            self._record_store(x, index, value, adds)

    def _record_store(self, x: Any, index: Any, value: Any, adds: bool) -> None:
        if not is_device_array(x):
            return super()._record_store(x, index, value, adds)
        if x.dtype.kind in "fc":
            source, target = self.shadows.find(value), self.shadows.add(x)
            fault: Fault | None = source.fault if source else None
            if fault:
                region_of(target).fault = fault
            else:
                self.mode.store(target, index, source, value, adds)
