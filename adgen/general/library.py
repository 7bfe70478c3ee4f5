"""Calls of library functions that have rules: as one step where possible, and else through a definition."""

import functools
import inspect
from collections import Counter, deque
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from adgen.errors import NoRule, NotStatic, no_rule_remedy
from adgen.frontend.inputs import is_device_array
from adgen.general.arrays import fault_here, reachable
from adgen.general.opaque import DATA, OpaqueTrace, name_of
from adgen.general.plumbing import HANDLERS
from adgen.general.proxies import Flat
from adgen.general.shadows import Fault
from adgen.general.steps import NoStep
from adgen.rules.registry import COMPOSITES, PRIMITIVES

_DEEPEST_REENTRY = 12


def _accepts(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _output_of(ufunc: np.ufunc, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Where a call puts its one result, if that is the only option that it is given."""
    if ufunc.signature:  # it broadcasts along only some axes
        return None
    if len(args) == ufunc.nin + 1 and not kwargs:
        return args[-1]
    if kwargs.keys() != {"out"} or ufunc.nout != 1:
        return None
    return kwargs["out"][0] if type(kwargs["out"]) is tuple else kwargs["out"]


@functools.cache
def output_position(function: Any) -> int | None:
    """Of the parameter `out`, if it has one."""
    if isinstance(function, np.ufunc):
        return function.nin
    try:
        return list(inspect.signature(function).parameters).index("out")
    except ValueError:
        return None


def _is_data(x: Any) -> bool:
    return type(x) in DATA or isinstance(x, tuple) or is_device_array(x)


def _is_foreign_array(x: Any) -> bool:
    return hasattr(x, "__array__") and type(x) not in DATA and not is_device_array(x)


def _no_rule(name: str, reason: NotStatic | None) -> Fault:
    if reason is None:
        return fault_here(f"cannot differentiate `{name}` with these arguments", no_rule_remedy(name))
    return fault_here(reason.cause, reason.remedy or no_rule_remedy(name))


class LibraryTrace(OpaqueTrace):
    @functools.cached_property
    def _unfinished(self) -> Counter[Any]:
        return Counter()

    def followed(self, function: FunctionType) -> Callable[..., Any]:
        raise NotImplementedError

    def call_rule(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if Flat in map(type, args):
            args = tuple(self.call_rule(np.ravel, x.base) if type(x) is Flat else x for x in args)
        if args and type(args[0]) is str and self.shadows.has(args[0]):
            return self.call_opaque(function, *args, **kwargs)
        target = _output_of(function, args, kwargs) if type(function) is np.ufunc else None
        if target is ...:
            return self.call_rule(np.asarray, self.call_rule(function, *args[: function.nin]))
        if target is not None and self.holds_active((args, kwargs)):
            return self.store_computed(target, self.call_rule(function, *args[: function.nin]))
        return self.call_definition(function, function, args, kwargs)

    def call_constant(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A function with no derivative, which wipes out that of whatever it writes over."""
        position = output_position(function) or 0
        target = args[position] if len(args) > position else kwargs.get("out")
        target = target[0] if type(target) is tuple else target
        if target is None or not self.shadows.has(target):
            return function(*args, **kwargs)
        is_masked = type(function) is np.ufunc and "where" in kwargs
        index = np.broadcast_to(kwargs["where"], target.shape).copy() if is_masked else ...
        self.store(target, index, 0.0, lambda: function(*args, **kwargs))
        return target

    def call_definition(
        self, function: Any, plain: Any, args: tuple[Any, ...], kwargs: dict[str, Any], skip: int = 0
    ) -> Any:
        """Runs as one step if it can, and else through its definition. `plain` is the library's own."""
        reason = None
        try:
            return self.step(function, args, kwargs, lambda: plain(*args[skip:], **kwargs))
        except NoStep:
            if not self.holds_active((args, kwargs)):
                return self.call_opaque(plain, *args[skip:], **kwargs)
        except NotStatic as error:
            reason = error
        foreign = next(filter(_is_foreign_array, (*args, *kwargs.values())), None)
        definition: Any = COMPOSITES.get(function) or (function if skip else None)
        is_usable = definition and not isinstance(reason, NoRule) and _accepts(definition, args, kwargs)
        # A definition may call its own function, and gets nowhere with arguments that no step takes.
        if is_usable and self._unfinished[function] < _DEEPEST_REENTRY:
            self._unfinished[function] += 1
            try:
                return self.followed(definition)(*args, **kwargs)
            except NotImplementedError as error:
                # A primitive may yet take the call, once its long lists have become arrays.
                if reason or not (function in PRIMITIVES and PRIMITIVES[function].bind(args, kwargs)):
                    reason = NoRule(f"there is no rule for {error}")
            finally:
                self._unfinished[function] -= 1
        if reason is None and function is np.concatenate and len(args[0]) > 1 and "out" not in kwargs:
            return self._concatenate(*args, **kwargs)
        if reason is None and (function in PRIMITIVES or function in HANDLERS):
            converted = [self._numeric(function, arg) for arg in args]
            if any(new is not old for new, old in zip(converted, args, strict=True)):
                return self._call_with_arrays(function, converted, kwargs)
        fault = _no_rule(name_of(plain), reason) if foreign is None else self._foreign(foreign)
        return self.run_opaque(plain, fault, *args[skip:], **kwargs)

    def _concatenate(self, arrays: Any, axis: Any = 0, **options: Any) -> Any:
        """A list that is too long for one step, in halves."""
        parts = [self._numeric(np.array, part) for part in self.iterate(arrays)]
        if len(parts) > 2:
            halves = parts[: len(parts) // 2], parts[len(parts) // 2 :]
            parts = [self.call_rule(np.concatenate, half, axis) for half in halves]
        elif all(new is old for new, old in zip(parts, arrays, strict=True)):
            return self.call_opaque(np.concatenate, arrays, axis, **options)
        return self.call_rule(np.concatenate, parts, axis, **options)

    def _numeric(self, function: Any, x: Any) -> Any:
        """A long or unusual sequence, as NumPy would convert it."""
        if function is np.concatenate or not isinstance(x, list | tuple | range | deque):
            return x
        items = list(x)
        is_numeric = all(map(_is_data, reachable(items)))
        is_unusual = len(items) > 8 or type(x) is range or self.holds_active(items)
        return self.as_array(items) if is_numeric and is_unusual else x

    def _call_with_arrays(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if function is np.stack:
            return self.call_rule(np.moveaxis, args[0], 0, *args[1:] or [kwargs.get("axis", 0)])
        return self.call_rule(function, *args, **kwargs)
