"""Decides how each call runs: as a step, as instrumented Python, or as written."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import operator
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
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
from typing import TYPE_CHECKING, Any

import numpy as np

from adgen.analysis.traits import in_library
from adgen.frontend.source import NoSource, undecorated
from adgen.general.arrays import fault_here, is_installed, reachable
from adgen.general.hooks import find_hook
from adgen.general.instrument import WITH_DIRECTIVES, instrumented
from adgen.general.library import LibraryTrace, output_position
from adgen.general.modes import Backward, Forward
from adgen.general.opaque import DATA, READERS, WRITERS, Watched, is_opaque
from adgen.general.plumbing import HANDLERS, TRANSPARENT, TRANSPARENT_CLASSES
from adgen.general.shadows import owner_of
from adgen.general.steps import SCALARS
from adgen.general.surroundings import reaches_active
from adgen.general.trace import python_method
from adgen.rules.originals import original_of
from adgen.rules.registry import CONSTANTS, HOOKS, METHODS, has_rule

if TYPE_CHECKING:
    from adgen.general.checkpoints import Checkpointing
    from adgen.general.fixed_points import FixedPointLoop

_CONCURRENT_LIBRARIES = ("threading", "concurrent", "multiprocessing", "asyncio", "joblib")
_VIEWS = {"reshape", "ravel", "squeeze", "swapaxes", "transpose"}
_bind = functools.partial


def _compiled_method(cls: type, name: str) -> MethodDescriptorType | WrapperDescriptorType | None:
    """The first in the hierarchy, passing over the Python methods that reach it through `super()`."""
    for base in cls.__mro__:
        if isinstance(found := vars(base).get(name), MethodDescriptorType | WrapperDescriptorType):
            return found
    return None


def is_hashable(function: Any) -> bool:
    """A function from `ctypes` has a `__hash__` that raises."""
    try:
        hash(function)
    except TypeError:
        return False
    return True


class CallTrace(LibraryTrace):
    root: Any = None  # the function that is differentiated, if those that it calls may get the static form
    _checkpointing: Checkpointing | None = None

    def __init__(self, mode: Forward | Backward) -> None:
        super().__init__(mode)
        self._hook = CellType(self)

    def callee(self, function: Any) -> Callable[..., Any]:
        cls = type(function)
        if is_hashable(function):
            if hook := find_hook(function):
                return _bind(hook, self, function)
            if handler := HANDLERS.get(function):
                return _bind(handler, self)
            if function in TRANSPARENT:
                return function  # type: ignore[no-any-return]
            if has_rule(function):
                return self._constant(function) if function in CONSTANTS else _bind(self.call_rule, function)
        elif hook := HOOKS.get(id(function)):
            return _bind(hook, self, function)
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

    def _constant(self, function: Any) -> Callable[..., Any]:
        return function if output_position(function) is None else _bind(self.call_constant, function)

    def untraced(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Runs a user's rule, or the function that it is for."""
        return function(*args, **kwargs)

    def for_rule(self) -> CallTrace:
        """A new trace, in reverse mode, that can follow a user's rule."""
        return CallTrace(Backward())

    def checkpoint(self, snapshots: int | None) -> AbstractContextManager[Callable[[], None]]:
        """An outer trace sees every step of a playback, so under one there is nothing to save."""
        if self.order > 1 or not self.mode.takes_checkpoints:
            return nullcontext(lambda: None)
        from adgen.general.checkpoints import Checkpointing

        self._checkpointing = self._checkpointing or Checkpointing(self)
        return self._checkpointing.around(snapshots)

    def fixed_point(self, variables: Callable[[], Any]) -> FixedPointLoop:
        from adgen.general.fixed_points import FixedPointLoop

        return FixedPointLoop(self, variables)

    def end_checkpoints(self) -> None:
        """A generator may have been left in the middle of one."""
        if self._checkpointing:
            self._checkpointing.close()
            self._checkpointing = None

    def _function(self, function: FunctionType) -> Callable[..., Any]:
        module, code = function.__module__ or "", function.__code__
        if original := original_of(function):
            return self.callee(original)  # a generated module's copy of a helper
        if module.startswith("namedtuple_") or code.co_qualname.startswith("namedtuple.<locals>._make"):
            return _bind(self._make_record, function) if code.co_name == "_make" else function
        if code.co_name == "__init__" and code.co_filename == "<string>":
            return _bind(self._initialise_dataclass, function)
        if module in ("adgen.api", "adgen.transforms") and function.__name__ == function.__qualname__:
            return function  # it makes a derivative, and computes nothing yet
        if in_library(module, "adgen.composing", "adgen.general.composed"):
            return self.followed(function)
        if in_library(module, *_CONCURRENT_LIBRARIES):
            return _bind(self._call_concurrently, function)
        if is_opaque(module):
            return _bind(self.call_opaque, function)
        if is_installed(code):
            return _bind(self._call_installed, function)
        twin = self.followed(function)
        if id(getattr(twin, "__code__", None)) in WITH_DIRECTIVES and self.root not in (None, function):
            from adgen.general.directed import call_directed

            return _bind(call_directed, self, function)
        return twin

    def followed(self, function: FunctionType) -> Callable[..., Any]:
        try:
            return instrumented(function, self._hook)
        except NoSource as error:
            return _bind(self.run_opaque, function, fault_here(error.cause, error.remedy))

    def _call_installed(self, function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        if function.__name__ in WRITERS | READERS:
            return self.call_opaque(function, *args, **kwargs)
        package = (function.__module__ or "").partition(".")[0]
        is_numerical = package in ("numpy", "scipy")
        if self.holds_active((args, kwargs, function.__closure__)):
            if not (is_numerical or package == "adgen" or package in sys.stdlib_module_names):
                self.entered.add(package)
        elif package not in self.entered:
            if not function.__closure__ and all(type(item) in DATA for item in reachable((args, kwargs))):
                return function(*args, **kwargs)
            if is_numerical:
                return self.call_opaque(function, *args, **kwargs)
        return self.followed(function)(*args, **kwargs)

    def _call_concurrently(self, function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
        """A worker runs untraced, and may leave its results anywhere and at any time."""
        if reaches_active(self, (args, kwargs)):
            cause = "cannot differentiate work that is handed to another thread or process"
            raise fault_here(cause, "Use a plain loop, or differentiate inside each worker.")()
        return function(*args, **kwargs)

    def _compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        receiver, name = getattr(function, "__self__", None), function.__name__
        if receiver is None or isinstance(receiver, ModuleType):
            owner = getattr(function, "__objclass__", None)
            if owner is not None and issubclass(owner, np.ndarray | np.generic):
                return lambda x, /, *args, **kwargs: self._array_method(getattr(x, name), *args, **kwargs)
            is_transparent = owner in TRANSPARENT_CLASSES or (owner and issubclass(owner, BaseException))
            return function if is_transparent else _bind(self.call_opaque, function)
        if type(receiver) in SCALARS or type(receiver) is np.ndarray:
            return _bind(self._array_method, function)
        if self.shadows.has(receiver):
            return _bind(self.call_opaque, function)
        if isinstance(receiver, BaseException):
            return function
        if isinstance(receiver, type):
            return function if receiver in TRANSPARENT_CLASSES else _bind(self.call_opaque, function)
        unbound = _compiled_method(type(receiver), name)
        if unbound and (
            unbound.__objclass__ in TRANSPARENT_CLASSES or unbound in HANDLERS or has_rule(unbound)
        ):
            return _bind(self.callee(unbound), receiver)
        return _bind(self.call_opaque, function)

    def _array_method(self, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        x, name = method.__self__, method.__name__
        if not (self.shadows.has(x) or self.holds_active((x, args, kwargs))):
            return method(*args, **kwargs)
        may_view = name in _VIEWS and type(x) is np.ndarray and self.backend == "numpy"
        if may_view and owner_of(view := method(*args, **kwargs)) is owner_of(x):
            return view  # it has its shadow already
        if name == "as_integer_ratio":
            cause = "cannot differentiate a number that is turned into a ratio of integers"
            raise fault_here(cause, "Keep it a float, or pass it through adgen.constant.")()
        if name == "view" and method(*args, **kwargs).dtype.kind in "biu":
            cause = "cannot differentiate through the bits of a number"
            raise fault_here(cause, "Pass the array through adgen.constant to leave it out.")()
        if name == "__iter__":
            return self.iterate(x)
        if type(x) is np.ndarray and x.dtype.hasobject:
            return self.call_opaque(method, *args, **kwargs)
        if name in ("__copy__", "__deepcopy__"):
            return self.call_rule(np.copy, x) if type(x) is np.ndarray else x
        if name in ("__getitem__", "__setitem__"):
            return self.callee(getattr(operator, name))(x, *args)
        if (rule := METHODS.get(name)) is None or not (has_rule(rule) or isinstance(rule, FunctionType)):
            return self.call_opaque(method, *args, **kwargs)
        if has_rule(rule):
            return self.callee(rule)(x, *args, **kwargs)
        return self.call_definition(rule, method, (x, *args), kwargs, skip=1)

    def _callable_object(self, function: Any) -> Callable[..., Any]:
        if type(function) is Watched:
            return self.callee(function.__wrapped__)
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
        if (plain := undecorated(function)) is not function:
            return self.callee(plain)
        if hasattr(type(function), "as_plain_code"):
            return _bind(self._call_derivative, function)
        is_cache_or_dispatcher = module in ("functools", "numpy") and hasattr(function, "__wrapped__")
        if is_cache_or_dispatcher:
            return _bind(self._call_wrapped, function)
        if (method := python_method(function, "__call__")) and not self.shadows.has(function):
            return _bind(self.callee(method), function)
        return _bind(self.call_opaque, function)

    def _call_wrapped(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(function.__wrapped__, FunctionType) and reaches_active(
            self, (args, kwargs, function.__wrapped__)
        ):
            return self.callee(function.__wrapped__)(*args, **kwargs)
        return self.call_opaque(function, *args, **kwargs)

    def _call_derivative(self, derivative: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not reaches_active(self, (args, kwargs, derivative.function, derivative.receiver)):
            return derivative(*args, **kwargs)
        return derivative.traced(self, args, kwargs)

    def _make_record(self, function: Any, cls: type, items: Any) -> Any:
        return function(cls, self.iterate(items))

    def _construct(self, cls: type, /, *args: Any, **kwargs: Any) -> Any:
        if issubclass(cls, BaseException):
            return cls(*args, **kwargs)
        if cls.__name__ == "prange" and in_library(cls.__module__, "numba"):
            return range(*args)
        if (method := python_method(cls, "__call__")) and not issubclass(cls, np.generic):
            return self.callee(method)(cls, *args, **kwargs)
        new, init = cls.__new__, cls.__init__
        if is_opaque(cls.__module__):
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
                self.set_attribute(
                    made, field.name, value, checked=not vars(owner)["__dataclass_params__"].frozen
                )
            elif field.name in inspect.signature(init).parameters:
                extra.append(value)
        if hasattr(owner, "__post_init__"):
            self.callee(made.__post_init__)(*extra)
