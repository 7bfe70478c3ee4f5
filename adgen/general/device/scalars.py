"""Keeps what NumPy would give as a scalar on the device, until Python itself needs the number.

Such a value is a 0-d array with an allocation of its own, which the trace knows to stand for a scalar, and
which nothing writes to.
"""

import functools
import math
import operator
from collections import deque
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from adgen.errors import NotStatic
from adgen.frontend.inputs import is_device_array
from adgen.general.device.effects import DeviceEffectTrace
from adgen.general.device.shadows import allocation_of
from adgen.general.instrument import Pattern
from adgen.general.opaque import DATA
from adgen.general.shadows import Fault
from adgen.general.trace import OPERATORS
from adgen.ir.nodes import Callee
from adgen.rules.registry import ATTRIBUTES, METHODS
from adgen.runtime import helpers
from adgen.structures import children, is_float, leaves, put

_NEED_A_NUMBER = (round, hash, int, math.trunc, math.floor, math.ceil, print, str, repr, format, str.format)
# Any other built-in may count with an integer.
_ONLY_HOLD = (sum, divmod, setattr, next, dict, operator.getitem, *OPERATORS.values())
_LAYOUT = ("shape", "ndim", "size", "dtype")


def _may_count(function: Any) -> bool:
    if isinstance(receiver := getattr(function, "__self__", None), list | deque | dict):
        return not (isinstance(receiver, dict) or function.__name__ in ("append", "appendleft"))
    module = getattr(function, "__module__", None) or type(receiver).__module__
    is_compiled = not isinstance(function, FunctionType | MethodType)
    is_built_in = module in ("builtins", "itertools", "collections", "_operator", "_bisect")
    if not (is_compiled and is_built_in or function is np.ndindex or function is np.broadcast_shapes):
        return False
    return not any(function is each for each in _ONLY_HOLD)


def _is_data(x: Any) -> bool:
    return type(x) in DATA or is_device_array(x)


class DeviceScalarTrace(DeviceEffectTrace):
    def _all_on_host(self, tree: Any, seen: set[int] | None = None) -> Any:
        """Lists, dicts and objects are changed in place, since they go on holding the same numbers."""
        seen = set() if seen is None else seen
        if (parts := children(tree)) is None:
            return self.on_host(tree)
        if id(tree) in seen and not isinstance(tree, tuple):
            return tree
        seen.add(id(tree))
        fetched = {key: self._all_on_host(part, seen) for key, part in parts.items()}
        changed = [key for key in fetched if fetched[key] is not parts[key]]
        if isinstance(tree, tuple):
            return helpers.rebuild(type(tree), fetched) if changed else tree
        for key in changed:
            put(tree, key, fetched[key])
        return tree

    def _with_numbers(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = self._all_on_host((args, kwargs))
        return function(*args, **kwargs)

    def _with_integers(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return function(*map(self._counted, args), **{name: self._counted(x) for name, x in kwargs.items()})

    def _counted(self, x: Any) -> Any:
        if type(x) is tuple:
            parts = tuple(map(self._counted, x))
            return x if all(map(operator.is_, parts, x)) else parts
        return self.as_index(x) if self.is_scalar(x) or type(x) is slice else x

    def truth(self, x: Any) -> bool:
        return super().truth(self.ledger.fetch(x) if self.is_scalar(x) and is_float(x) else self.on_host(x))

    def tested(self, x: Any) -> Any:
        return super().tested(self.on_host(x))

    def decide(self, name: str, a: Any, b: Any) -> Any:
        return self.on_host(self.compare(name, a, b))

    def _blank(self, x: Any) -> Any:
        """Enough to answer a question about its type."""
        return x.dtype.type(0) if self.is_scalar(x) else x

    def callee(self, function: Any) -> Callable[..., Any]:
        found = super().callee(function)
        if function is isinstance or function is type or function is np.isscalar:
            return lambda x, *rest, **kwargs: found(self._blank(x), *rest, **kwargs)
        if any(function is each for each in _NEED_A_NUMBER):
            return functools.partial(self._with_numbers, found)
        if function is any or function is all:
            return lambda items: function(map(self.truth, self.iterate(items)))
        if _may_count(function):
            return functools.partial(self._with_integers, found)
        return self._constant if function is helpers.constant else found

    def _constant(self, x: Any) -> Any:
        copy = helpers.constant(x)
        for pair in zip(leaves(copy), leaves(x), strict=False):
            self.note_copy(*pair)
        return copy

    def note_copy(self, copy: Any, original: Any) -> None:
        if self.is_scalar(original):
            self.as_scalar(copy)

    def call_definition(
        self, function: Any, plain: Any, args: tuple[Any, ...], kwargs: dict[str, Any], skip: int = 0
    ) -> Any:
        args = tuple(map(self.if_known, args))
        result = super().call_definition(function, plain, args, kwargs, skip)
        scalars = {allocation_of(x) for x in (*args, *kwargs.values()) if self.is_scalar(x)}
        if is_device_array(result) and allocation_of(result) in scalars:  # NumPy's would be a new array
            return self.derived(result, ..., result.copy())
        return result

    def step(
        self, function: Callee, args: tuple[Any, ...], kwargs: dict[str, Any], plain: Callable[[], Any]
    ) -> Any:
        """What CuPy cannot do to scalars alone is left to the host."""
        try:
            return super().step(function, args, kwargs, plain)
        except NotStatic:
            on_device = list(filter(is_device_array, leaves((args, kwargs))))
            if not (on_device and all(map(self.is_scalar, on_device))):
                raise
        args, kwargs = self._all_on_host((args, kwargs))
        return super().step(function, args, kwargs, lambda: function(*args, **kwargs))

    def run_opaque(self, function: Any, fault: Fault | None, /, *args: Any, **kwargs: Any) -> Any:
        return self._with_numbers(super().run_opaque, function, fault, *args, **kwargs)

    def _array_method(self, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self.is_scalar(method.__self__) and method.__name__ not in METHODS:
            method = getattr(self.on_host(method.__self__), method.__name__)
        return super()._array_method(method, *args, **kwargs)

    def _operands_for(self, a: Any, b: Any) -> tuple[Any, Any]:
        if isinstance(a, list | tuple) or isinstance(b, list | tuple):
            return self._counted(a), self._counted(b)
        return (a, b) if _is_data(a) and _is_data(b) else (self.on_host(a), self.on_host(b))

    def binary(self, name: str, a: Any, b: Any) -> Any:
        return super().binary(name, *self._operands_for(a, b))

    def compare(self, name: str, a: Any, b: Any) -> Any:
        return super().compare(name, *self._operands_for(a, b))

    def update(self, name: str, x: Any, value: Any) -> Any:
        return self.binary(name, x, value) if self.is_scalar(x) else super().update(name, x, value)

    def contains(self, item: Any, container: Any) -> bool:
        return super().contains(item if is_device_array(container) else self.hashed(item), container)

    def attribute(self, x: Any, name: str) -> Any:
        if self.is_scalar(x) and name in ATTRIBUTES and hasattr(x.dtype.type, name):
            return self.call_rule(ATTRIBUTES[name], x)
        stays = name in _LAYOUT or (name in METHODS and self.is_scalar(x) and hasattr(x, name))
        return super().attribute(x if stays else self.on_host(x), name)

    def item(self, x: Any, index: Any) -> Any:
        return super().item(self.on_host(x), index)

    def set_item(self, x: Any, index: Any, value: Any) -> None:
        if self.is_scalar(x) or isinstance(x, np.ndarray):
            x, value = self._all_on_host((x, value))
        super().set_item(x, index if is_device_array(x) else self._counted(index), value)

    def delete_item(self, x: Any, index: Any) -> None:
        super().delete_item(x, self.hashed(self._counted(index)))

    def iterate(self, x: Any, pattern: Pattern = None) -> Any:
        return super().iterate(self._blank(x), pattern)

    def hashed(self, key: Any) -> Any:
        return self._all_on_host(key) if isinstance(key, tuple) else self.on_host(key)

    def checked_key(self, key: Any) -> Any:
        return super().checked_key(self.hashed(key))

    def shown(self, x: Any) -> Any:
        return super().shown(self._all_on_host(x))

    def matched(self, subject: Any, attributes: tuple[str, ...]) -> Any:
        return super().matched(self._all_on_host(subject), attributes)
