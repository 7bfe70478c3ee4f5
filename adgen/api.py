"""Derivatives of live functions."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from inspect import Parameter
from typing import Any

from adgen.backends.line_map import lead_back
from adgen.errors import DifferentiationError, NotStatic, misshapen_seed
from adgen.frontend.growing import GAVE_UP
from adgen.frontend.handlers import BUILTINS
from adgen.frontend.inputs import LiveInputs, is_device_array
from adgen.frontend.source import undecorated
from adgen.frontend.values import Staged
from adgen.request import Mode, Request
from adgen.rules.registry import F
from adgen.signatures import (
    MISSING,
    Wrt,
    as_names,
    make_binder,
    parameters_of,
    resolve_names,
    seed_names,
    signature_with,
    title_of,
)
from adgen.specialise import UNTYPED, Specialisation, specialise, split_arguments
from adgen.structures import has_floats, integers_as_floats, leaves

BACKENDS = ("numpy", "numba", "cupy")
MOST_SPECIALISATIONS = 32
MOST_WITH_FIXED_ROWS = 3  # after which the rows evidently vary, and one kernel serves them all
_CHOSEN_GENERAL = Specialisation(lambda *values: True, None, reason=NotStatic("the general form was chosen"))
_compiling = threading.RLock()
_compiled: weakref.WeakSet[Derivative] = weakref.WeakSet()


def is_jitted(function: object) -> bool:
    return type(function).__module__.startswith("numba.") and hasattr(function, "py_func")


def _gave_up(error: Exception) -> bool:
    return isinstance(error, NotImplementedError) and str(error) == GAVE_UP


def _seed_read_at(line: int, found: Specialisation, seeds: Sequence[str]) -> str:
    """The part of a seed that a generated line fetches, ahead of the user's statements, if it does."""
    if line in found.line_map.by_line(found.source):
        return ""
    path = found.source.split("\n")[line - 1].partition(" = ")[2]
    return path if path.startswith(tuple(seed + step for seed in seeds for step in "[.")) else ""


@functools.cache
def _general_runner() -> Callable[..., Any]:
    """It loads on first use, and an `import` statement would cost each call a microsecond or two."""
    from adgen.general.run import run_general

    return run_general


class Derivative:
    """A derivative of a function, compiled for each new set of argument types."""

    takes_integers_as_floats = True  # in a `wrt` argument that holds no floats

    def __init__(
        self,
        function: Callable[..., Any],
        mode: Mode,
        wrt: Wrt = 0,
        out: Wrt | None = None,
        backend: str | None = None,
        has_aux: bool = False,
        with_value: bool = True,
        form: str | None = None,
        optimise: bool = True,
        find_nan: bool = False,
    ) -> None:
        self._options: tuple[Any, ...] = (
            function,
            mode,
            wrt,
            out,
            backend,
            has_aux,
            with_value,
            form,
            optimise,
            find_nan,
        )
        if not callable(function):
            raise TypeError(f"adgen differentiates functions, not {type(function).__name__} objects")
        if backend not in (None, *BACKENDS):
            raise ValueError(f"backend must be one of {', '.join(BACKENDS)}, not {backend!r}")
        if form not in (None, "static", "general"):
            raise ValueError(f"form must be 'static' or 'general', not {form!r}")
        if has_aux and out is not None and mode != "gradient":
            raise ValueError("has_aux splits what the function returns, so it cannot be combined with out")
        self.receiver: tuple[Any, ...] = ()
        self._backend = backend or ("numba" if is_jitted(function) else None)
        function = undecorated(function)
        if inspect.ismethod(function):
            self.receiver, function = (function.__self__,), undecorated(function.__func__)
        self.function = function
        self._form, self._with_value = form, with_value
        title = title_of(function)
        self.__name__ = self.__qualname__ = title + {"tangent": "_d", "adjoint": "_b"}.get(mode, "_grad")
        self.parameters = parameters_of(function)
        self._parameters = self.parameters  # those whose types the compiled code depends on
        names = [parameter.name for parameter in self._parameters]
        out_names = None if out is None else self._resolve(out, title, "out")
        request = Request(mode, self._resolve(wrt, title, "wrt"), (), out_names, has_aux, "numpy", optimise)
        self.request = replace(request, seeds=seed_names(mode, request.wrt_names, names), find_nan=find_nan)
        default = 1.0 if mode == "adjoint" else Parameter.empty
        seeds = [Parameter(name, Parameter.KEYWORD_ONLY, default=default) for name in self.request.seeds]
        self.bind = make_binder(self.__name__, self._parameters, seeds)
        self.__signature__ = signature_with(self.parameters[len(self.receiver) :], seeds, None)
        kind = {"tangent": "Tangent", "adjoint": "Adjoint"}.get(
            mode, "Value and gradient" if with_value else "Gradient"
        )
        self.__doc__ = f"{kind} of `{title}` with respect to {', '.join(request.wrt_names)}."
        self._plain: Derivative | None = None
        self._specialisations: list[Specialisation] = []

    def _resolve(self, chosen: Wrt, title: str, option: str) -> str | tuple[str, ...]:
        """A bound method's first parameter answers to `self`, whatever it is called."""
        names = [parameter.name for parameter in self._parameters]
        known = ["self", *names[1:]] if self.receiver else names
        resolved = resolve_names(chosen, known, title, option)
        actual = tuple(names[known.index(name)] for name in as_names(resolved))
        return actual[0] if isinstance(resolved, str) else actual

    def __repr__(self) -> str:
        return f"<adgen: {(self.__doc__ or '').rstrip('.')}>"

    def _repr_html_(self) -> str | None:
        """In a notebook: the function beside its generated code."""
        from adgen.viewing.live import notebook_html

        return notebook_html(self, self._specialisations)

    def __reduce__(self) -> tuple[Any, ...]:
        from adgen.pickling import reduced

        return reduced(type(self), *self._options)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) == self._count_as_bound and not kwargs:
            values = everything = args
        else:
            everything = self.bind(*self.receiver, *args, **kwargs)
            values = everything[: len(self._parameters)]
        for found in self._specialisations:
            if found.applies(*values):
                break
        else:
            prepared = self._prepared(values)
            found, values, everything = self._find(prepared), prepared, prepared + everything[len(values) :]
        if found.run is None:
            return self._call_general(values, everything[len(values) :])
        try:
            result = found.run(*everything)
        except Exception as error:
            if found.can_run_again and _gave_up(error):
                return self._call_general(values, everything[len(values) :])
            code = inspect.unwrap(found.run).__code__
            origin = lead_back(error, code.co_filename, found.source, found.line_map)
            *_, (frame, line) = traceback.walk_tb(error.__traceback__)
            is_users = frame.f_code is code  # the user's own `raise`, not a rule's helper
            if is_users and (path := _seed_read_at(line, found, self.request.seeds)):
                raise misshapen_seed(f"`{path}`") from None
            if is_users or not isinstance(error, NotImplementedError):
                raise
            raise DifferentiationError(str(error), "", origin.chain() if origin else ()) from error
        return result if self._with_value else self.deliver(result)

    def _call_general(self, values: tuple[Any, ...], seeds: tuple[Any, ...]) -> Any:
        if self.backend_for(values) != "cupy":
            return self.deliver(self._run_general(values, seeds))
        on_device = self.device_for(values)
        with on_device():
            return self.deliver(self._run_general(values, seeds))

    def deliver(self, result: tuple[Any, Any]) -> Any:
        """What the caller gets of the generated code's `(value, derivative)`."""
        if self._with_value:
            return result
        return (result[1], result[0][1]) if self.request.has_aux else result[1]

    def _prepared(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        """The arguments, with `wrt` filled in from its default and taken as floats."""
        prepared = list(values)
        for name in self.request.wrt_names + as_names(self.request.out):
            position = self._names.index(name)
            if prepared[position] is MISSING:
                prepared[position] = parameters_of(self.function)[position].default  # it may have changed
            if name in self.request.wrt_names and not has_floats(prepared[position]):
                on_device = self.device_for(prepared)
                with on_device():
                    prepared[position] = integers_as_floats(prepared[position], name)
        return tuple(prepared)

    @functools.cached_property
    def _count_as_bound(self) -> int | None:
        """How many arguments there are in a call that needs no binding, if there is such a call."""
        parameters = self.__signature__.parameters.values()
        is_plain = all(p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters) and not self.receiver
        return len(parameters) if is_plain and list(self.__signature__.parameters) == self._names else None

    @functools.cached_property
    def _names(self) -> list[str]:
        return [parameter.name for parameter in self._parameters]

    def _find(self, values: tuple[Any, ...]) -> Specialisation:
        if self._form == "general":
            return _CHOSEN_GENERAL
        with _compiling:
            if found := next((each for each in self._specialisations if each.applies(*values)), None):
                return found
            if self._form is None and len(self._specialisations) >= MOST_SPECIALISATIONS:
                return _CHOSEN_GENERAL
            found = self._compile(values)
            if found.applies(*values) and found.run:
                newest_first = [found, *self._specialisations]
                self._specialisations = sorted(newest_first, key=lambda each: not each.has_fixed_rows)
            elif found.applies(*values):
                found = replace(found, applies=self._after_preparing(found.applies))
                self._specialisations = [*self._specialisations, found]
            return found

    def backend_for(self, values: Sequence[Any]) -> str:
        if self._backend:
            return self._backend
        return "cupy" if "cupy" in sys.modules and any(map(is_device_array, leaves(values))) else "numpy"

    def device_for(self, values: Sequence[Any]) -> Callable[[], contextlib.AbstractContextManager[Any]]:
        """Makes contexts in which new CuPy arrays land beside these arguments."""
        if self.backend_for(values) != "cupy":
            return contextlib.nullcontext
        from adgen.backends.cupy.devices import choose_device

        return choose_device(values)

    def _compile(self, values: tuple[Any, ...]) -> Specialisation:
        backend = self.backend_for(values)
        may_fix_rows = sum(each.has_fixed_rows for each in self._specialisations) < MOST_WITH_FIXED_ROWS
        request = replace(
            self.request,
            backend=backend,
            may_give_up=not self.request.is_nested,
            fixes_rows=backend == "numba" and self.request.optimise and may_fix_rows,
        )
        found = self._specialise(values, request)
        _compiled.add(self)
        if found.reason and self._form == "static":
            raise found.reason
        if found.run and request.backend == "cupy":
            from adgen.backends.cupy.devices import on_chosen_device

            return replace(found, run=on_chosen_device(found.run))
        return found

    def _specialise(self, values: Sequence[Any], request: Request) -> Specialisation:
        return specialise(self.function, self._parameters, values, request)

    def _after_preparing(self, applies: Callable[..., bool]) -> Callable[..., bool]:
        """Guards that stopped early say nothing of `wrt`, which may still need its conversion to floats."""
        return lambda *values: (
            applies(*values) and all(a is b for a, b in zip(values, self._prepared(values), strict=True))
        )

    def _run_general(self, values: tuple[Any, ...], seeds: tuple[Any, ...]) -> Any:
        call = functools.partial(split_arguments, self._parameters)
        named = dict(zip(self._names, values, strict=True))
        request = self.request
        if self.backend_for(values) == "cupy":
            request = replace(request, backend="cupy")
        return _general_runner()(self.function, named, call, request, seeds)

    def specialisation(self, /, *args: Any, **kwargs: Any) -> Specialisation:
        """What a call with these arguments would run. Seeds may be left out."""
        by_keyword = [p.name for p in self.__signature__.parameters.values() if p.kind is p.KEYWORD_ONLY]
        seeds = dict.fromkeys(name for name in self.request.seeds if name in by_keyword)
        values = self.bind(*self.receiver, *args, **seeds | kwargs)[: len(self._parameters)]
        return self._find(self._prepared(values))

    def untyped(self, /, *leading: Any) -> Specialisation:
        """The code for any real arguments after the leading ones. It can be read, but not run."""
        if self._backend == "numba":
            raise DifferentiationError("the Numba backend needs types", "Pass sample arguments as well.")
        if self._form == "general":
            return Specialisation(lambda *values: False, None)
        given = (*self.receiver, *leading)
        empty: dict[Any, Any] = {Parameter.VAR_POSITIONAL: (), Parameter.VAR_KEYWORD: {}}
        values = [*given, *(empty.get(p.kind, UNTYPED) for p in self._parameters[len(given) :])]
        request = replace(self.request, backend=self._backend or "numpy")
        with _compiling:
            return self._specialise(values, request)

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """A value for each parameter, and then the seeds."""
        everything = self.bind(*self.receiver, *args, **kwargs)
        values = self._prepared(everything[: len(self._parameters)])
        return values + everything[len(values) :]

    def as_plain_code(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        """The NumPy code for a call, and its arguments, for the general form to differentiate."""
        if self._plain is None:
            plain = object.__new__(type(self))
            vars(plain).update(vars(self), _backend="numpy", _form="static", _specialisations=[])
            plain.request = replace(self.request, is_nested=True, find_nan=False)
            self._plain = plain
        everything = self.arguments(args, kwargs)
        run = self._plain._find(everything[: len(self._parameters)]).run
        assert run
        return run, everything

    def driver(self, seeds: Sequence[Any]) -> tuple[Any, tuple[Any, ...], tuple[Any, ...]]:
        """Its meaning in `composing.drivers`: the definition, and the seeds and options that it takes."""
        from adgen.composing import drivers

        request = self.request
        if request.mode == "gradient":
            return drivers.gradient_of, (), (request.has_aux,)
        if request.mode == "adjoint":
            return drivers.adjoint_of, tuple(seeds), (request.has_aux, False)
        x_d = seeds[0] if isinstance(request.wrt, str) else tuple(seeds)
        return drivers.tangent_of, (x_d,), (request.has_aux, False)

    def staged(self, inputs: LiveInputs, path: str) -> Staged:
        """What it is to the static form of a function that calls it."""
        from adgen.composing.calls import staged

        return staged(
            self, *(inputs.wrap(getattr(self, name), f"{path}.{name}") for name in ("function", "receiver"))
        )

    def traced(self, trace: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """What it is to the general form of a function that calls it."""
        from adgen.general.composed import run_call

        try:
            function, arguments = self.as_plain_code(args, kwargs)
        except NotStatic:
            return self.deliver(run_call(self, self.arguments(args, kwargs), trace))
        return self.deliver(trace.callee(function)(*arguments))

    def form(self, /, *args: Any, **kwargs: Any) -> str:
        """Which form a call with these arguments gets: "static" or "general"."""
        return "static" if self.specialisation(*args, **kwargs).run else "general"


def forget_specialisations() -> None:
    """A function has been given a rule, and compiled code may have inlined it."""
    with _compiling:
        for derivative in _compiled:
            derivative._specialisations = []


def _kind(is_vector: bool) -> type[Derivative]:
    if not is_vector:
        return Derivative
    from adgen.transforms import VectorDerivative

    return VectorDerivative


def makes_derivative(maker: F) -> F:
    """Lets a function that is being differentiated call this one, and stay static."""

    def lower(lowering: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        from adgen.composing.calls import lower_making

        return lower_making(maker, lowering, args, kwargs)

    BUILTINS[maker] = lower
    return maker


@makes_derivative
def grad(
    f: Callable[..., Any],
    wrt: Wrt = 0,
    *,
    backend: str | None = None,
    has_aux: bool = False,
    form: str | None = None,
    optimise: bool = True,
    find_nan: bool = False,
) -> Derivative:
    """`g(*args)` gives the gradient of the real scalar `f(*args)`; with `has_aux`, `(gradient, extras)`."""
    return Derivative(f, "gradient", wrt, None, backend, has_aux, False, form, optimise, find_nan)


@makes_derivative
def value_and_grad(
    f: Callable[..., Any],
    wrt: Wrt = 0,
    *,
    backend: str | None = None,
    has_aux: bool = False,
    form: str | None = None,
    optimise: bool = True,
    find_nan: bool = False,
) -> Derivative:
    """`g(*args)` gives `(value, gradient)`; with `has_aux`, `((value, extras), gradient)`."""
    return Derivative(f, "gradient", wrt, None, backend, has_aux, True, form, optimise, find_nan)


@makes_derivative
def tangent(
    f: Callable[..., Any],
    wrt: Wrt = 0,
    *,
    out: Wrt | None = None,
    vector: bool = False,
    backend: str | None = None,
    has_aux: bool = False,
    form: str | None = None,
    optimise: bool = True,
    find_nan: bool = False,
) -> Derivative:
    """`f_d(*args, x_d=...)` gives `(value, value_d)`: the derivative along one direction.

    With `vector`, along many: they run along the first axis of each seed, and of `value_d`.
    """
    return _kind(vector)(f, "tangent", wrt, out, backend, has_aux, True, form, optimise, find_nan)


@makes_derivative
def adjoint(
    f: Callable[..., Any],
    wrt: Wrt = 0,
    *,
    out: Wrt | None = None,
    vector: bool = False,
    backend: str | None = None,
    has_aux: bool = False,
    form: str | None = None,
    optimise: bool = True,
    find_nan: bool = False,
) -> Derivative:
    """`f_b(*args, out_b=1.0)` gives `(value, x_b)`: the gradient of the result, weighted by `out_b`.

    With `vector`, for many weights: they run along the first axis of `out_b`, and of `x_b`.
    """
    return _kind(vector)(f, "adjoint", wrt, out, backend, has_aux, True, form, optimise, find_nan)
