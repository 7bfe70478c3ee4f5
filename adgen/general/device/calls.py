"""Sends Python's operators, attributes and calls on arrays to the device, and shows them as NumPy's."""

import functools
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any, NoReturn

import numpy as np

from adgen.analysis import traits
from adgen.backends.cupy.printer import CANNOT_RAISE, REMEDY
from adgen.frontend.inputs import is_device_array
from adgen.general.arrays import fault_here
from adgen.general.device.arrays import DeviceArrayTrace, is_numeric_array, uploaded
from adgen.general.hooks import find_hook
from adgen.general.instrument import Pattern
from adgen.general.opaque import DATA, name_of
from adgen.general.plumbing import HANDLERS
from adgen.general.proxies import Flat
from adgen.general.shadows import Fault
from adgen.general.surroundings import reachable_from
from adgen.general.trace import OPERATORS
from adgen.rules.registry import CONSTANTS, has_rule
from adgen.runtime import helpers

# NumPy's own answer these for a device array, and touch no element.
_QUERIES = {np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj, np.isscalar}
_QUERIES |= {np.iterable, np.can_cast, np.broadcast_shapes}
_GENERATORS = (np.random.Generator, np.random.RandomState)
_OWN_HELPERS = (helpers.zeros_for, helpers.outline)


def _involves_arrays(a: Any, b: Any) -> bool:
    """Whether NumPy would compute an operator on these."""
    are_data = all(type(x) in DATA or is_device_array(x) for x in (a, b))
    return are_data and (is_numeric_array(a) or is_numeric_array(b))


def _isinstance(x: Any, classes: Any) -> bool:
    return isinstance(x, classes) or (is_device_array(x) and issubclass(np.ndarray, classes))


def _type(*args: Any, **kwargs: Any) -> Any:
    return np.ndarray if len(args) == 1 and is_device_array(args[0]) else type(*args, **kwargs)


def is_numerical(function: Any) -> bool:
    """Whether it is a function or a method of NumPy or SciPy."""
    receiver = getattr(function, "__self__", None)
    modules = (traits.module_of(function), type(receiver).__module__)
    return any(traits.in_library(module, "numpy", "scipy") for module in modules)


class DeviceCallTrace(DeviceArrayTrace):
    def binary(self, name: str, a: Any, b: Any) -> Any:
        if _involves_arrays(a, b):
            return self.call_rule(OPERATORS[name], a, b)
        return super().binary(name, a, b)

    def compare(self, name: str, a: Any, b: Any) -> Any:
        if _involves_arrays(a, b):
            return self.call_rule(OPERATORS[name], a, b)
        return super().compare(name, a, b)

    def contains(self, item: Any, container: Any) -> bool:
        if is_device_array(container):
            return self.truth(self.call_rule(np.any, self.compare("eq", container, item)))
        return super().contains(item, container)

    def update(self, name: str, x: Any, value: Any) -> Any:
        if is_numeric_array(x):
            return self.store_computed(x, self.binary(name, x, value))
        return super().update(name, x, value)

    def attribute(self, x: Any, name: str) -> Any:
        if not is_device_array(x):
            return super().attribute(x, name)
        if name == "data":
            self.refuse(fault_here("cannot differentiate through an array's raw memory"))
        if name == "flat":
            return Flat(self, x)
        if hasattr(np.ndarray, name) and not hasattr(x, name):
            self.refuse(fault_here(f"CuPy's arrays have no `{name}`", REMEDY))
        self.ledger.note_span(found := getattr(x, name), name == "T" and self.ledger.known_span(x))
        return found

    def set_attribute(self, x: Any, name: str, value: Any, *, checked: bool = True) -> None:
        if is_device_array(x) and name in ("real", "imag", "flat"):
            self.set_item(self.attribute(x, name), slice(None) if name == "flat" else ..., value)
        else:
            super().set_attribute(x, name, value, checked=checked)

    def item(self, x: Any, index: Any) -> Any:
        if is_device_array(x):
            return self.read(x, index)
        return super().item(x, index if isinstance(x, np.ndarray) else self.as_index(index))

    def implicitly(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        def untraced(*args: Any, **kwargs: Any) -> Any:
            for x in filter(is_device_array, reachable_from(args)) if self.is_implicit(args) else ():
                self.ledger.note_write(x)  # the objects' own methods may run
            return function(*args, **kwargs)

        return super().implicitly(untraced, *args, **kwargs)

    def iterate(self, x: Any, pattern: Pattern = None) -> Any:
        if is_device_array(x):
            x = map(functools.partial(self.read, x), range(len(x)))
        return super().iterate(x, pattern)

    def callee(self, function: Any) -> Callable[..., Any]:
        if is_device_array(getattr(function, "__self__", None)):
            return functools.partial(self._array_method, function)
        if function is isinstance or function is type:
            return _isinstance if function is isinstance else _type
        if function is np.errstate or function is np.seterr:
            return functools.partial(self._set_errors, function)
        if function is reversed:
            return self._reversed
        if any(function is helper for helper in _OWN_HELPERS):
            return getattr(self.helpers, function.__name__)  # type: ignore[no-any-return]
        if self.has_users_rule(function):
            return super().callee(function)
        if has_rule(function) and find_hook(function):
            self._refuse_hook(function)
        if not is_numerical(function):
            return super().callee(function)
        if has_rule(function):
            is_computed = function in CONSTANTS and function not in _QUERIES
            return functools.partial(self.call_rule, function) if is_computed else super().callee(function)
        return functools.partial(self._call_without_rule, function)

    def has_users_rule(self, function: Any) -> bool:
        """adgen's own hooks drive SciPy's solvers, which run only on the host."""
        return has_rule(function) and getattr(find_hook(function), "is_users", False)

    def _refuse_hook(self, function: Any) -> NoReturn:
        is_part_of_a_rule = traits.in_library(traits.module_of(function), "adgen")
        title = "this call" if is_part_of_a_rule else f"`{name_of(function)}`"
        self.refuse(fault_here(f"the rule for {title} does not run on CuPy", REMEDY))

    def _set_errors(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if "raise" in (*args, *kwargs.values()):
            self.refuse(fault_here(CANNOT_RAISE, REMEDY))
        return function(*args, **kwargs)

    def _reversed(self, x: Any) -> Any:
        return self.iterate(x[::-1]) if is_device_array(x) else super().callee(reversed)(x)

    def _call_without_rule(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(function, FunctionType | type) and find_hook(function):
            self._refuse_hook(function)
        is_plain = isinstance(function, Hashable) and traits.is_pure_library_function(function)
        if (
            is_plain
            and function not in HANDLERS
            and self.holds_active((args, kwargs))
            and not self.is_active((args, kwargs))
        ):
            return self.call_rule(function, *args, **kwargs)
        return uploaded(super().callee(function)(*args, **kwargs), (function, args, kwargs))

    def _array_method(self, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        x, name = method.__self__, method.__name__
        if not is_device_array(x):
            return uploaded(super()._array_method(method, *args, **kwargs), (x, args, kwargs))
        if name in ("__copy__", "__deepcopy__"):
            return self.call_rule(np.copy, x)
        if name in ("tolist", "tobytes") and not self.is_active(x):
            return method(*args, **kwargs)
        if name == "__len__":
            return len(x)
        return super()._array_method(method, *args, **kwargs)

    def run_opaque(self, function: Any, fault: Fault | None, /, *args: Any, **kwargs: Any) -> Any:
        given = function, args, kwargs
        receivers = getattr(function, "__self__", None), *args[:1]
        is_draw = is_numerical(function) and any(isinstance(x, _GENERATORS) for x in receivers)
        if is_draw and not self.is_active(given):
            return self._draw(function, args, kwargs)
        reaches_device = any(map(is_device_array, reachable_from(given)))
        if reaches_device and not traits.in_library(traits.module_of(function), "logging"):
            self.refuse(fault or fault_here(f"cannot run `{name_of(function)}` on CuPy arrays", REMEDY))
        result = super().run_opaque(function, fault, *args, **kwargs)
        if not is_numerical(function) or self.is_active(result):
            return result
        return uploaded(result, given)

    def _draw(self, method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Random numbers are drawn on the host, since CuPy's streams differ from NumPy's."""
        host_args = [self.helpers.to_host(arg) for arg in args]
        result = method(*host_args, **{name: self.helpers.to_host(arg) for name, arg in kwargs.items()})
        for arg, host_arg in zip(args, host_args, strict=True):
            if method.__name__ == "shuffle" and is_device_array(arg):
                self.set_item(arg, ..., host_arg)
        if is_device_array(out := kwargs.get("out")):
            self.set_item(out, ..., result)
            return out
        return uploaded(result, (args, kwargs))
