"""`@adgen.differentiable`: a function or method that carries its own derivatives."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, cast, overload

from adgen import api
from adgen.errors import DifferentiationError
from adgen.frontend.source import find_source, undecorated
from adgen.general.instrument import instrumented_code
from adgen.pickling import reduced
from adgen.request import Mode
from adgen.signatures import Wrt

DERIVATIVES = ("grad", "value_and_grad", "tangent", "adjoint")


def _admit(function: Any) -> None:
    """Refuses, while the module is still being imported, what no call could differentiate.

    It is lowered to the general form, which needs no types and resolves no names.
    """
    if not isinstance(function, FunctionType):
        raise TypeError(
            f"@adgen.differentiable goes directly on a function, not on a {type(function).__name__} object; "
            'options are keywords, as in wrt="x"'
        )
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        code = function.__code__
        raise DifferentiationError(
            f"{code.co_filename}:{code.co_firstlineno}:1: `{function.__name__}` is an async function",
            "Move the arithmetic into a plain function.",
        )
    node, source = find_source(function)
    instrumented_code(function)
    if inspect.isgeneratorfunction(function):
        raise DifferentiationError(
            f"`{function.__name__}` is a generator, so it has no result to differentiate",
            "Differentiate the function that consumes it.",
            [source.locate(node, function.__name__)],
        )


class Differentiable:
    """Calls the function itself. Each derivative is made on first use, and kept."""

    __qualname__: str
    __name__: str

    def __init__(
        self,
        function: Callable[..., Any],
        wrt: Wrt,
        out: Wrt | None,
        backend: str | None,
        has_aux: bool,
        find_nan: bool,
    ) -> None:
        self.py_func: Any = undecorated(function)
        _admit(self.py_func)
        functools.update_wrapper(self, self.py_func, updated=())
        self._function, self._wrt, self._out, self.has_aux = function, wrt, out, has_aux
        self._find_nan = find_nan
        self._backend = backend or ("numba" if api.is_jitted(function) else None)
        self._choose_parameters(self.py_func)

    def _choose_parameters(self, like: Callable[..., Any]) -> None:
        request = api.adjoint(like, self._wrt, out=self._out, backend=self._backend).request
        self._names = request.wrt, request.out

    def __set_name__(self, owner: type, name: str) -> None:
        # Positions do not count a method's first parameter, whatever it is called.
        self._choose_parameters(MethodType(self.py_func, owner))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Differentiable | BoundDifferentiable:
        return self if instance is None else BoundDifferentiable(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self.__module__ != "__main__":
            return self.__qualname__
        options = *self._names, self._backend, self.has_aux, self._find_nan
        return reduced(_unpickled, self._twin, *options)

    def __deepcopy__(self, memo: object) -> Differentiable:
        return self  # as a plain function is

    @functools.cached_property
    def _twin(self) -> FunctionType:
        """The function, under a name that leads to it. `pickle` sends that name, and Dask the bytecode."""
        own = self.py_func
        twin = FunctionType(own.__code__, own.__globals__, own.__name__, own.__defaults__, own.__closure__)
        twin.__kwdefaults__, twin.__doc__, twin.__module__ = own.__kwdefaults__, own.__doc__, own.__module__
        twin.__qualname__ = f"{self.__qualname__}._twin"
        return twin

    def __repr__(self) -> str:
        return f"<differentiable function {self.__qualname__}>"

    def _derivative(self, mode: Mode, with_value: bool = True) -> api.Derivative:
        has_aux = self.has_aux and mode == "gradient"
        return api.Derivative(
            self, mode, *self._names, self._backend, has_aux, with_value, find_nan=self._find_nan
        )

    @functools.cached_property
    def grad(self) -> api.Derivative:
        return self._derivative("gradient", with_value=False)

    @functools.cached_property
    def value_and_grad(self) -> api.Derivative:
        return self._derivative("gradient")

    @functools.cached_property
    def tangent(self) -> api.Derivative:
        return self._derivative("tangent")

    @functools.cached_property
    def adjoint(self) -> api.Derivative:
        return self._derivative("adjoint")


def _unpickled(twin: FunctionType, *options: Any) -> Differentiable:
    *owner, _ = twin.__qualname__.split(".")
    found: Any = sys.modules["__main__"]
    for name in owner:
        found = getattr(found, name, None)
    if getattr(found, "_twin", None) is twin:  # it came by name
        return cast(Differentiable, found)
    twin.__qualname__ = ".".join(owner)
    return Differentiable(twin, *options)


class BoundDifferentiable:
    """A decorated method of one object. All objects of a class share the compiled derivatives."""

    def __init__(self, function: Differentiable, instance: object) -> None:
        self.__func__, self.__self__ = function, instance
        self.__name__, self.__doc__ = function.__name__, function.__doc__
        self.py_func = self.__wrapped__ = MethodType(function.py_func, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in DERIVATIVES:
            raise AttributeError(f"a differentiable method has no attribute {name!r}")
        derivative = getattr(self.__func__, name)
        bound = functools.partial(derivative, self.__self__)
        vars(bound).update(
            __name__=derivative.__name__,
            __doc__=derivative.__doc__,
            form=functools.partial(derivative.form, self.__self__),
            _repr_html_=derivative._repr_html_,
        )
        return bound

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *DERIVATIVES]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BoundDifferentiable) and self.py_func == other.py_func

    def __hash__(self) -> int:
        return hash(self.py_func)

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundDifferentiable, (self.__func__, self.__self__)

    def __repr__(self) -> str:
        return f"<differentiable method {self.__func__.__qualname__} of {self.__self__!r}>"


@overload
def differentiable(f: Callable[..., Any], /) -> Differentiable: ...


@overload
def differentiable(
    *,
    wrt: Wrt = 0,
    out: Wrt | None = None,
    backend: str | None = None,
    has_aux: bool = False,
    find_nan: bool = False,
) -> Callable[[Callable[..., Any]], Differentiable]: ...


def differentiable(
    f: Callable[..., Any] | None = None,
    /,
    *,
    wrt: Wrt = 0,
    out: Wrt | None = None,
    backend: str | None = None,
    has_aux: bool = False,
    find_nan: bool = False,
) -> Differentiable | Callable[[Callable[..., Any]], Differentiable]:
    """Gives a function or method `.grad`, `.value_and_grad`, `.tangent` and `.adjoint`."""
    decorate = functools.partial(
        Differentiable, wrt=wrt, out=out, backend=backend, has_aux=has_aux, find_nan=find_nan
    )
    return decorate if f is None else decorate(f)
