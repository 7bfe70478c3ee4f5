"""Keeps the floats that NumPy would give as scalars on the device, until Python itself needs the number.

Such a value is a 0-d array with an allocation of its own, which the trace knows to stand for a scalar, and
which nothing writes to.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from adgen.analysis import traits
from adgen.backends.cupy import names
from adgen.backends.module import public_name
from adgen.frontend.inputs import is_device_array
from adgen.general.device.calls import DeviceCallTrace
from adgen.general.device.shadows import allocation_of
from adgen.general.instrument import Pattern
from adgen.general.opaque import DATA
from adgen.general.shadows import Fault
from adgen.runtime import helpers
from adgen.structures import children, leaves, put

# Like operators and ufuncs, these treat a 0-d array as they do a scalar, and CuPy's take one anywhere.
_TAKE_EITHER = {abs, np.where, np.clip, np.dot, np.outer, np.sum, np.prod, np.mean, np.max, np.min}
_TAKE_EITHER |= {np.array, np.asarray, np.atleast_1d, np.reshape, np.ravel, np.full, np.full_like}
_TAKE_EITHER |= {np.stack, np.hstack, np.append, np.zeros_like, np.ones_like}
_NEED_A_NUMBER = (round, hash, math.trunc, print, str, repr, format, str.format)
_LAYOUT = ("shape", "ndim", "size", "dtype")


def _takes_either(function: Any) -> bool:
    if isinstance(function, np.ufunc):
        return public_name(function) in names.UFUNCS
    return function in traits.OPERATORS or function in _TAKE_EITHER


def _is_data(x: Any) -> bool:
    return type(x) in DATA or is_device_array(x)


class DeviceScalarTrace(DeviceCallTrace):
    def on_host(self, x: Any) -> Any:
        """NumPy's own scalar, with the same derivative. This waits for the device."""
        return self.derived(x, (), self.helpers.to_host(x)) if self.is_scalar(x) else x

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

    def _blank(self, x: Any) -> Any:
        """Enough to answer a question about its type."""
        return x.dtype.type(0) if self.is_scalar(x) else x

    def callee(self, function: Any) -> Callable[..., Any]:
        found = super().callee(function)
        if function is isinstance or function is type or function is np.isscalar:
            return lambda x, *rest, **kwargs: found(self._blank(x), *rest, **kwargs)
        if any(function is each for each in _NEED_A_NUMBER):
            return functools.partial(self._with_numbers, found)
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
        if not _takes_either(function):
            args, kwargs = self._all_on_host((args, kwargs))
        result = super().call_definition(function, plain, args, kwargs, skip)
        scalars = {allocation_of(x) for x in (*args, *kwargs.values()) if self.is_scalar(x)}
        if is_device_array(result) and allocation_of(result) in scalars:  # NumPy's would be a new array
            return self.derived(result, ..., result.copy())
        return result

    def run_opaque(self, function: Any, fault: Fault | None, /, *args: Any, **kwargs: Any) -> Any:
        return self._with_numbers(super().run_opaque, function, fault, *args, **kwargs)

    def _array_method(self, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self.is_scalar(method.__self__):
            method = getattr(self.on_host(method.__self__), method.__name__)
        return super()._array_method(method, *args, **kwargs)

    def _operands_for(self, a: Any, b: Any) -> tuple[Any, Any]:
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
        return super().attribute(x if name in _LAYOUT else self.on_host(x), name)

    def item(self, x: Any, index: Any) -> Any:
        return super().item(self.on_host(x), index)

    def set_item(self, x: Any, index: Any, value: Any) -> None:
        if self.is_scalar(x) or isinstance(x, np.ndarray):
            x, value = self._all_on_host((x, value))
        super().set_item(x, index, value)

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
