"""Steps, reads and stores on device arrays. Every array that the function computes is one."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from adgen.analysis import traits
from adgen.backends.cupy.adapt import CREATORS
from adgen.backends.cupy.printer import REMEDY
from adgen.backends.cupy.slow_loops import ADVICE, SlowLoopWarning
from adgen.errors import NotStatic
from adgen.frontend.inputs import is_device_array
from adgen.general.arrays import fault_here, reachable, renewed, replaced
from adgen.general.calls import CallTrace
from adgen.general.device.library import on_device
from adgen.general.device.modes import DeviceForward
from adgen.general.device.shadows import DeviceShadows, Scalars, allocation_of
from adgen.general.modes import Backward, Forward
from adgen.general.shadows import Fault, Shadow, overlaps_itself, region_of
from adgen.general.steps import SCALARS, Step, compile_step, describe, fixes_integers_of, lower_step
from adgen.ir.nodes import Callee, map_leaves, type_of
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
    return on_device().to_device(x) if is_host_array(x) else x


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
    return result if is_view else on_device().to_device(result)


def _checked_index(x: Any, index: Any) -> Any:
    """The index with its lists as arrays. Raises as NumPy would if it is out of range."""

    def converted(part: Any) -> Any:
        if isinstance(part, list | tuple | range):
            part = device.device_array(part, None if len(part) else int)
        if type(part) is slice:
            return map_leaves(device.to_host, part)
        return device.to_device(part)

    device = on_device()
    index = tuple(map(converted, index)) if isinstance(index, tuple) else converted(index)
    checks: list[Any] = []
    device.check_index(checks, x, index)
    device.raise_failure(checks)
    return index


@functools.lru_cache(maxsize=4096)
def _gives_a_scalar(recipe: tuple[Any, ...], route: tuple[int, ...]) -> bool:
    """Whether NumPy would, where a step gives a 0-d array."""
    return not type_of(follow(lower_step(*recipe).result, route)).is_array


class DeviceArrayTrace(CallTrace):
    backend = "cupy"
    forward_mode = DeviceForward
    shadows: DeviceShadows
    _elements_read = 0

    def __init__(self, mode: Forward | Backward, scalars: Scalars | None = None) -> None:
        """A trace that runs within another shares its `scalars`."""
        super().__init__(mode)
        self.scalars = Scalars() if scalars is None else scalars
        self.shadows = DeviceShadows()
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
        self.scalars[id(x)] = x
        return x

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
        args, kwargs = moved(args), {name: moved(value) for name, value in kwargs.items()}
        return super().step(function, args, kwargs, lambda: self._passive_step(function, args, kwargs))

    def _passive_step(self, function: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The call alone, compiled like any other step so that it keeps NumPy's meaning."""
        leaves: list[Any] = []
        fixes_integers = fixes_integers_of(function)
        positional = tuple(describe(arg, leaves, fixes_integers) for arg in args)
        keywords = tuple((name, describe(value, leaves, True)) for name, value in kwargs.items())
        step = compile_step(
            function, "pullback", positional, keywords, (False,) * len(leaves), backend="cupy"
        )
        if isinstance(step, NotStatic):
            raise type(step)(step.cause, step.remedy)
        value, _ = step.run(*leaves)
        self._note_scalars(step, value)
        return step.record(*value) if step.record else value

    def _note_scalars(self, step: Step, value: Any) -> None:
        for route in step.routes:
            result = follow(value, route)
            if is_device_array(result) and not result.ndim and _gives_a_scalar(step.recipe, route):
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

    def read(self, x: Any, index: Any) -> Any:
        if not is_device_array(x):
            if not self.holds_active(index):
                return uploaded(super().read(x, index), x)
            if not is_host_array(x):
                self.refuse(fault_here(f"CuPy cannot hold an array of {x.dtype}", REMEDY))
            x = self.helpers.to_device(x)
        index = _checked_index(x, index)
        result = x[index]
        if not result.ndim and not any(part is ... for part in traits.index_parts(index)):
            self._count_element()
            result = self.as_scalar(result.copy()) if is_float(result) else self.helpers.to_host(result)
        elif allocation_of(result) is allocation_of(x):
            return result
        return self.derived(x, index, result)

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
        index = _checked_index(x, index)
        value = self.as_array(value) if isinstance(value, list | tuple | range) else moved(value)
        if not (type(value) in SCALARS or is_device_array(value)):
            self.refuse(fault_here(f"cannot store a {type(value).__name__} in a CuPy array", REMEDY))
        self.store(x, index, value, lambda: write(x, index, value), adds)

    def store(self, x: Any, index: Any, value: Any, write: Callable[[], object], adds: bool = False) -> None:
        if is_host_array(x) or (is_device_array(x) and allocation_of(x) in self.shadows.uploaded):
            message = "the function writes to a NumPy array, which must be a CuPy array: use cupy.asarray"
            self.refuse(lambda: TypeError(message))
        if not is_device_array(x):
            if self.holds_active(value):
                self.refuse(fault_here(f"CuPy cannot hold an array of {x.dtype}", REMEDY))
            return super().store(x, index, value, write, adds)
        shadow = self._announced_write(x, value, write)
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
