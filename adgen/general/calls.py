"""Decides how each call runs: as a step, as instrumented Python, or as written."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import operator
from collections.abc import Callable, Iterator
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from adgen.analysis.traits import in_library, module_of
from adgen.errors import NoRule, NotStatic, no_rule_remedy
from adgen.frontend.source import NoSource
from adgen.general.arrays import fault_here, is_installed, reachable
from adgen.general.hooks import find_hook
from adgen.general.instrument import instrumented
from adgen.general.modes import Backward, Forward
from adgen.general.plumbing import HANDLERS, TRANSPARENT, TRANSPARENT_CLASSES
from adgen.general.shadows import Fault, region_of
from adgen.general.steps import SCALARS, NoStep
from adgen.general.trace import Trace, python_method
from adgen.rules.registry import COMPOSITES, CONSTANTS, METHODS, PRIMITIVES, has_rule
from adgen.runtime import helpers

# Their Python code is not worth following: no derivative comes out of it.
_OPAQUE_LIBRARIES = (
    "pandas",
    "matplotlib",
    "logging",
    "pickle",
    "json",
    "numpy.ma",
    "numpy.testing",
    "adgen",
)
_WRITERS = {"save", "savez", "savez_compressed", "savetxt", "tofile", "dump", "write"}
_READERS = {"load", "loadtxt", "genfromtxt", "fromfile"}
_DATA = {*SCALARS, np.ndarray, list, tuple, dict}
_bind = functools.partial


def _name_of(function: Any) -> str:
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", type(function).__name__)
    module = module_of(function).lstrip("_").partition("._")[0]
    return f"{module}.{name}" if module not in ("", "builtins", "main__") else str(name)


class CallTrace(Trace):
    def __init__(self, mode: Forward | Backward) -> None:
        super().__init__(mode)
        self._hook = CellType(self)
        self._saved: Fault | None = None  # an active value was written out, and may be read back

    def callee(self, function: Any) -> Callable[..., Any]:
        cls = type(function)
        if cls.__hash__ is not None and (
            cls is not MethodType or type(function.__self__).__hash__ is not None
        ):
            if hook := find_hook(function):
                return _bind(hook, self, function)
            if handler := HANDLERS.get(function):
                return _bind(handler, self)
            if function in TRANSPARENT:
                return function  # type: ignore[no-any-return]
            if has_rule(function):
                return function if function in CONSTANTS else _bind(self.call_rule, function)  # type: ignore[no-any-return]
        if cls is FunctionType:
            return self._function(function)
        if cls is MethodType:
            if self.shadows.has(function.__self__):
                return _bind(self.call_opaque, function)
            return _bind(self.callee(function.__func__), function.__self__)
        if cls in (BuiltinFunctionType, MethodWrapperType, MethodDescriptorType, WrapperDescriptorType):
            return self._compiled(function)
        if isinstance(function, type):
            return _bind(self._construct, function)
        return self._callable_object(function)

    def _function(self, function: FunctionType) -> Callable[..., Any]:
        module, code = function.__module__ or "", function.__code__
        if module.startswith("adgen_") and has_rule(original := getattr(helpers, function.__name__, None)):
            return self.callee(original)  # a generated module's copy of a helper
        if module.startswith("namedtuple_") or code.co_qualname.startswith("namedtuple.<locals>._make"):
            return _bind(self._make_record, function) if code.co_name == "_make" else function
        if code.co_name == "__init__" and code.co_filename == "<string>":
            return _bind(self._initialise_dataclass, function)
        if in_library(module, *_OPAQUE_LIBRARIES) and not in_library(
            module, "adgen.rules", "adgen.runtime.helpers"
        ):
            return _bind(self.call_opaque, function)
        return _bind(self._call_installed, function) if is_installed(code) else self._followed(function)

    def _followed(self, function: FunctionType) -> Callable[..., Any]:
        try:
            return instrumented(function, self._hook)
        except NoSource as error:
            return _bind(self._run_opaque, function, fault_here(error.cause, error.remedy))

    def _call_installed(self, function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        given = (args, kwargs, function.__closure__)
        if function.__name__ in _WRITERS | _READERS:
            return self.call_opaque(function, *args, **kwargs)
        if not self.holds_active(given):
            if all(type(item) in _DATA for item in reachable(given[:2])) and not function.__closure__:
                return function(*args, **kwargs)
            if in_library(function.__module__ or "", "numpy", "scipy"):
                return self.call_opaque(function, *args, **kwargs)
        return self._followed(function)(*args, **kwargs)

    def _compiled(self, function: Any) -> Callable[..., Any]:
        receiver, name = getattr(function, "__self__", None), function.__name__
        if receiver is None or isinstance(receiver, ModuleType):
            owner = getattr(function, "__objclass__", None)
            if owner is not None and issubclass(owner, np.ndarray | np.generic):
                return lambda x, /, *args, **kwargs: self._array_method(getattr(x, name), *args, **kwargs)
            is_transparent = owner in TRANSPARENT_CLASSES or (owner and issubclass(owner, BaseException))
            return function if is_transparent else _bind(self.call_opaque, function)  # type: ignore[no-any-return]
        if type(receiver) in SCALARS or type(receiver) is np.ndarray:
            return _bind(self._array_method, function)
        order = receiver.__mro__ if isinstance(receiver, type) else type(receiver).__mro__
        unbound = next(
            (
                vars(base)[name]
                for base in order
                if name in vars(base) and type(vars(base)[name]) is not FunctionType
            ),
            None,
        )
        if isinstance(unbound, MethodDescriptorType | WrapperDescriptorType) and not isinstance(
            receiver, type
        ):
            if unbound.__objclass__ in TRANSPARENT_CLASSES or unbound in HANDLERS or has_rule(unbound):
                return _bind(self.callee(unbound), receiver)
        is_transparent = (isinstance(receiver, type) and receiver in TRANSPARENT_CLASSES) or isinstance(
            receiver, BaseException
        )
        return function if is_transparent else _bind(self.call_opaque, function)  # type: ignore[no-any-return]

    def _array_method(self, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        x, name = method.__self__, method.__name__
        if not self.holds_active((x, args, kwargs)):
            return method(*args, **kwargs)
        if name in ("__copy__", "__deepcopy__"):
            return self.call_rule(np.copy, x) if type(x) is np.ndarray else x
        if name in ("__getitem__", "__setitem__"):
            return self.callee(getattr(operator, name))(x, *args)
        if (rule := METHODS.get(name)) is None or not (has_rule(rule) or isinstance(rule, FunctionType)):
            return self.call_opaque(method, *args, **kwargs)
        if has_rule(rule):
            return self.callee(rule)(x, *args, **kwargs)
        return self._call_definition(rule, method, (x, *args), kwargs, skip=1)

    def _callable_object(self, function: Any) -> Callable[..., Any]:
        if type(function) is functools.partial:
            return _bind(self.callee(function.func), *function.args, **function.keywords)
        if type(function) in (operator.itemgetter, operator.attrgetter):
            keys = function.__reduce__()[1]

            def pick(x: Any) -> Any:
                is_item = type(function) is operator.itemgetter
                picked = [
                    self.item(x, k) if is_item else functools.reduce(self.attribute, k.split("."), x)
                    for k in keys
                ]
                return picked[0] if len(keys) == 1 else tuple(picked)

            return pick
        module = type(function).__module__
        if in_library(module, "numba", "adgen") and hasattr(function, "py_func"):
            return self.callee(function.py_func)
        if hasattr(type(function), "as_plain_code"):
            return _bind(self._call_derivative, function)
        if module in ("functools", "numpy") and hasattr(
            function, "__wrapped__"
        ):  # a cache, or NumPy's dispatcher
            return _bind(self._call_wrapped, function)
        if (method := python_method(function, "__call__")) and not self.shadows.has(function):
            return _bind(self.callee(method), function)
        return _bind(self.call_opaque, function)

    def _call_wrapped(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self.holds_active((args, kwargs, function.__wrapped__)) and isinstance(
            function.__wrapped__, FunctionType
        ):
            return self.callee(function.__wrapped__)(*args, **kwargs)
        return self.call_opaque(function, *args, **kwargs)

    def _call_derivative(self, derivative: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Generated code is valid input, which is how derivatives compose."""
        if not self.holds_active((args, kwargs, derivative.function, derivative.receiver)):
            return derivative(*args, **kwargs)
        try:
            function, arguments = derivative.as_plain_code(args, kwargs)
        except NotStatic as reason:
            cause = f"cannot differentiate a derivative that itself needs the general form: {reason.cause}"
            return self.spoil(derivative(*args, **kwargs), fault_here(cause))
        return derivative.deliver(self.callee(function)(*arguments))

    def _make_record(self, function: Any, cls: type, items: Any) -> Any:
        return function(cls, self.iterate(items))

    def _construct(self, cls: type, /, *args: Any, **kwargs: Any) -> Any:
        if issubclass(cls, BaseException):
            return cls(*args, **kwargs)
        if cls.__name__ == "prange" and in_library(cls.__module__, "numba"):
            return range(*args)
        if (method := python_method(cls, "__call__")) and not issubclass(cls, np.generic):
            return self.callee(method)(cls, *args, **kwargs)
        new, init = cls.__new__, cls.__init__  # type: ignore[misc]
        if in_library(cls.__module__, *_OPAQUE_LIBRARIES) and not in_library(cls.__module__, "adgen.rules"):
            return self.call_opaque(cls, *args, **kwargs)
        if isinstance(new, FunctionType):
            made = self.callee(new)(cls, *args, **kwargs)
        elif new is object.__new__ or (new.__self__ in (list, dict) and isinstance(init, FunctionType)):  # type: ignore[attr-defined]
            made = new(cls) if isinstance(init, FunctionType) else cls(*args, **kwargs)
        else:
            return self.call_opaque(cls, *args, **kwargs)
        if isinstance(made, cls) and isinstance(init, FunctionType):
            self.callee(init)(made, *args, **kwargs)
        return made

    def _initialise_dataclass(self, init: FunctionType, made: Any, /, *args: Any, **kwargs: Any) -> None:
        """A dataclass's constructor has no source, and its `__post_init__` may do arithmetic."""
        owner = next((base for base in type(made).__mro__ if vars(base).get("__init__") is init), None)
        if not dataclasses.is_dataclass(owner):
            return self.call_opaque(init, made, *args, **kwargs)  # type: ignore[no-any-return]
        given = inspect.signature(init).bind(made, *args, **kwargs).arguments
        stored, extra = dataclasses.fields(owner), []
        for field in owner.__dataclass_fields__.values():
            if field.name in given:
                value = given[field.name]
            elif field.default_factory is not dataclasses.MISSING:
                value = self.callee(field.default_factory)()
            elif (value := field.default) is dataclasses.MISSING:
                continue
            if field in stored:
                self.set_attribute(made, field.name, value, checked=not owner.__dataclass_params__.frozen)  # type: ignore[union-attr]
            elif field.name in inspect.signature(init).parameters:
                extra.append(value)
        if hasattr(owner, "__post_init__"):
            self.callee(made.__post_init__)(*extra)

    def call_rule(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (
            type(function) is np.ufunc
            and (len(args) == function.nin + 1 or kwargs.keys() == {"out"})
            and len(kwargs) < 2
        ):
            (target,) = args[function.nin :] or (
                kwargs["out"] if type(kwargs["out"]) is tuple else (kwargs["out"],)
            )
            if target is ...:
                return self.call_rule(np.asarray, self.call_rule(function, *args[: function.nin]))
            if target is not None and self.holds_active((args, kwargs)):
                return self.store_computed(target, self.call_rule(function, *args[: function.nin]))
        return self._call_definition(function, function, args, kwargs)

    def _call_definition(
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
        definition = COMPOSITES.get(function) or (function if skip else None)
        try:
            if definition and not isinstance(reason, NoRule) and _accepts(definition, args, kwargs):
                return self._followed(definition)(*args, **kwargs)  # type: ignore[arg-type]
        except NotImplementedError as error:
            reason = NoRule(f"there is no rule for {error}")
        if reason is None and function is np.concatenate and len(args[0]) > 1 and "out" not in kwargs:
            return self._concatenate(*args, **kwargs)
        if reason is None and (function in PRIMITIVES or function in HANDLERS):
            converted = [self._numeric(function, arg) for arg in args]
            if any(new is not old for new, old in zip(converted, args, strict=True)):
                return self._call_with_arrays(function, converted, kwargs)
        foreign = next(
            (x for x in (*args, *kwargs.values()) if hasattr(x, "__array__") and type(x) not in _DATA), None
        )
        name = _name_of(plain)
        cause = reason.cause if reason else f"cannot differentiate `{name}` with these arguments"
        fault = (
            self._foreign(foreign)
            if foreign is not None
            else fault_here(cause, reason and reason.remedy or no_rule_remedy(name))
        )
        return self._run_opaque(plain, fault, *args[skip:], **kwargs)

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
        if function is np.concatenate or not (
            isinstance(x, list | tuple | range) or type(x).__name__ in ("deque", "_Flat")
        ):
            return x
        items = list(x)
        is_numeric = all(type(item) in _DATA or isinstance(item, tuple) for item in reachable(items))
        return (
            self.as_array(items)
            if is_numeric and (len(items) > 8 or self.holds_active(items) or type(x) is range)
            else x
        )

    def _call_with_arrays(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if function is np.stack:
            return self.call_rule(np.moveaxis, args[0], 0, *args[1:] or [kwargs.get("axis", 0)])
        return self.call_rule(function, *args, **kwargs)

    def call_opaque(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._run_opaque(function, None, *args, **kwargs)

    def _run_opaque(self, function: Any, fault: Fault | None, /, *args: Any, **kwargs: Any) -> Any:
        """Runs code that cannot be followed. If it sees an active value, all that it makes or changes is spoilt."""
        seen: list[Any] = []

        def watched(value: Any) -> Any:
            seen.extend([value] if self.holds_active(value) else ())
            return value

        def watching(x: Any) -> Any:
            if isinstance(x, FunctionType | MethodType) and not is_installed(
                getattr(x, "__code__", None) or _accepts.__code__
            ):
                return functools.wraps(x)(lambda *args, **kwargs: watched(self.callee(x)(*args, **kwargs)))
            return map(watched, x) if isinstance(x, Iterator) and not hasattr(x, "read") else x

        given = (function, args, kwargs)
        is_active = self.holds_active(given)
        arrays = (
            [x for x in reachable(given) if type(x) is np.ndarray and x.dtype.kind in "fc"]
            if is_active
            else []
        )
        before = [x.copy() for x in arrays]
        result = function(*map(watching, args), **{name: watching(value) for name, value in kwargs.items()})
        name = getattr(function, "__name__", "")
        if not (is_active or seen):
            return self.spoil(result, self._saved) if self._saved and name in _READERS else result
        title = _name_of(function)
        cause = f"cannot differentiate the call to `{title}`: it has no derivative rule, and no Python code to follow"
        fault = self.fault_in(given) or fault or fault_here(cause, no_rule_remedy(title))
        self._saved = fault if name in _WRITERS else self._saved
        for x, old in zip(arrays, before, strict=True):
            if not np.array_equal(x, old, equal_nan=True):
                region_of(self.shadows.add(x)).fault = fault
        receiver = getattr(
            function, "__self__", args[0] if name in ("__init__", "__setitem__") and args else None
        )
        if type(receiver) not in (*_DATA, np.random.Generator, np.random.RandomState, np.ufunc):
            self.spoil(receiver, fault, deep=False)
        return self.spoil(result, fault)


def _accepts(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True
