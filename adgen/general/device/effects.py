"""Raises the error of a failed check before any effect that the caller could see, as NumPy would have."""

import functools
import warnings
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from types import FunctionType, ModuleType
from typing import Any

from adgen.analysis import traits
from adgen.frontend.inputs import is_device_array
from adgen.general.device.calls import DeviceCallTrace, is_numerical
from adgen.general.device.ledger import rebinds_outer_names
from adgen.general.device.shadows import allocation_of
from adgen.general.opaque import WRITERS
from adgen.general.shadows import Fault
from adgen.general.surroundings import reachable_from

_CONTAINERS = (list, dict, set, deque)
_ONLY_READ = {"copy", "count", "get", "index", "items", "keys", "values", "__contains__", "__getitem__"}
_PURE = ("builtins", "math", "cmath", "_operator", "itertools", "functools", "copy", "dataclasses", "adgen")


def _keeps_to_itself(function: Any) -> bool:
    """Whether a library's function changes nothing but, at most, the object that it is a method of."""
    name, receiver = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if name in WRITERS or function is open or function is input or traits.is_random(function):
        return name in ("default_rng", "RandomState")
    is_pure = traits.in_library(traits.module_of(function), *_PURE) or isinstance(receiver, ContextVar)
    return is_pure or is_numerical(function) or isinstance(receiver, _CONTAINERS)


class DeviceEffectTrace(DeviceCallTrace):
    def note_outside(self, *roots: Any) -> None:
        for item in reachable_from(*roots):
            thing = allocation_of(item) if is_device_array(item) else item
            self.ledger.outside[id(thing)] = thing

    def _settled(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self.ledger.settle()
        return function(*args, **kwargs)

    def callee(self, function: Any) -> Callable[..., Any]:
        found, receiver = super().callee(function), getattr(function, "__self__", None)
        changes = isinstance(receiver, _CONTAINERS) and function.__name__ not in _ONLY_READ
        is_seen = changes and id(receiver) in self.ledger.outside
        if is_seen or function is print or function is warnings.warn:
            return functools.partial(self._settled, found)
        return found

    def followed(self, function: FunctionType) -> Callable[..., Any]:
        twin = super().followed(function)
        rebinds = isinstance(twin, FunctionType) and rebinds_outer_names(twin.__code__)
        return functools.partial(self._settled, twin) if rebinds else twin

    def _call_installed(self, function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        if not (_keeps_to_itself(function) or self.holds_active((args, kwargs))):
            self.ledger.settle()
        return super()._call_installed(function, *args, **kwargs)

    def run_opaque(self, function: Any, fault: Fault | None, /, *args: Any, **kwargs: Any) -> Any:
        if not _keeps_to_itself(function):
            self.ledger.settle()
        self.ledger.before_changing(getattr(function, "__self__", None))
        return super().run_opaque(function, fault, *args, **kwargs)

    def _before_setting(self, owner: Any) -> None:
        if isinstance(owner, type | ModuleType) or id(owner) in self.ledger.outside:
            self.ledger.settle()

    def set_attribute(self, x: Any, name: str, value: Any, *, checked: bool = True) -> None:
        self._before_setting(x)
        super().set_attribute(x, name, value, checked=checked)

    def delete_attribute(self, x: Any, name: str) -> None:
        self._before_setting(x)
        super().delete_attribute(x, name)

    def set_item(self, x: Any, index: Any, value: Any) -> None:
        self.ledger.before_changing(x)
        super().set_item(x, index, value)

    def delete_item(self, x: Any, index: Any) -> None:
        self.ledger.before_changing(x)
        super().delete_item(x, index)
