"""Jacobians, Hessians, pullbacks and batches of live functions. `composing.drivers` says what each means."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from inspect import Parameter
from numbers import Integral
from typing import Any

from adgen.api import Derivative, grad, makes_derivative
from adgen.composing import drivers
from adgen.composing.batches import batch_of
from adgen.composing.calls import lower_call, staged, stand_in
from adgen.errors import DifferentiationError
from adgen.frontend.handlers import BUILTINS
from adgen.frontend.lowering import Lowering
from adgen.frontend.values import Value
from adgen.ir import intrinsics
from adgen.ir.types import Type
from adgen.request import Request
from adgen.rules.registry import HOOKS
from adgen.signatures import Wrt, free_name, make_binder, parameters_of, signature_with
from adgen.specialise import Driven, Specialisation, specialise
from adgen.structures import children
from adgen.trees import Tree

Driver = tuple[Any, tuple[Any, ...], tuple[Any, ...]]


class Transform(Derivative):
    """A derivative that is compiled from its driver."""

    suffix = ""

    def _describe(self, kind: str, suffix: str) -> None:
        title = getattr(self.function, "__name__", type(self.function).__name__)
        self.suffix = suffix
        self.__name__ = self.__qualname__ = self.bind.__qualname__ = title + suffix
        self.__doc__ = f"{kind} of `{title}` with respect to {', '.join(self.request.wrt_names)}."

    def _lower(self, lowering: Lowering, callee: Value, everything: list[Value]) -> Value:
        return lower_call(lowering, self, callee, everything)

    def _specialise(self, values: Sequence[Any], request: Request) -> Specialisation:
        driven = Driven(self._lower, self.suffix, self.__doc__ or "")
        return specialise(
            self.function, self._parameters, values, replace(request, mode="plain", seeds=()), driven
        )

    def _run_general(self, values: tuple[Any, ...], seeds: tuple[Any, ...]) -> Any:
        from adgen.general.composed import run_call

        return run_call(self, values)


class VectorDerivative(Transform):
    def __init__(self, *options: Any) -> None:
        super().__init__(*options)
        if self.request.find_nan:
            raise ValueError("find_nan follows one direction, so it cannot be combined with vector")
        seeds = [Parameter(name, Parameter.KEYWORD_ONLY) for name in self.request.seeds]
        self._parameters = self.parameters + seeds
        self.bind = make_binder(self.__name__, self.parameters, seeds)
        self.__signature__ = signature_with(self.parameters[len(self.receiver) :], seeds, None)
        self._describe(f"Vector {self.request.mode}", self.__name__[-2:])

    def driver(self, seeds: Sequence[Any]) -> Driver:
        return *super().driver(seeds)[:2], (self.request.has_aux, True)

    def specialisation(self, /, *args: Any, **kwargs: Any) -> Specialisation:
        """Here the code depends on the seeds' types too, so they cannot be left out."""
        return self._find(self.arguments(args, kwargs))


class Jacobian(Transform):
    def __init__(
        self,
        f: Callable[..., Any],
        wrt: Wrt,
        out: Wrt | None,
        with_value: bool,
        mode: str | None,
        backend: str | None,
        form: str | None,
        optimise: bool,
    ) -> None:
        """`mode` is "hessian" for the Jacobian of the gradient."""
        super().__init__(f, "plain", wrt, out, backend, form=form, optimise=optimise)
        self._options = f, wrt, out, with_value, mode, backend, form, optimise
        self.gives_value, self.mode = with_value, mode
        self._describe(*(("Hessian", "_hessian") if mode == "hessian" else ("Jacobian", "_jacobian")))

    def driver(self, seeds: Sequence[Any]) -> Driver:
        if self.mode == "hessian":
            return drivers.hessian_of, (), (self.gives_value,)
        return drivers.jacobian_of, (), (self.gives_value, self.mode)


class HessianProduct(Derivative):
    """The tangent of the gradient, with its seed among the positional arguments."""

    def __init__(
        self, f: Callable[..., Any], wrt: Wrt, backend: str | None, form: str | None, optimise: bool
    ) -> None:
        gradient = grad(f, wrt, backend=backend)
        if not isinstance(gradient.request.wrt, str) or wrt == "self":
            remedy = "Use adgen.tangent(adgen.grad(f, wrt), wrt), which takes a seed for each."
            raise DifferentiationError("`hvp` takes one parameter for `wrt`, which `v` follows", remedy)
        name = gradient.request.wrt
        super().__init__(gradient, "tangent", name, None, gradient._backend, False, False, form, optimise)
        self._options = f, wrt, backend, form, optimise
        (own,) = (parameter for parameter in self.parameters if parameter.name == name)
        kind = Parameter.KEYWORD_ONLY if own.kind > Parameter.POSITIONAL_OR_KEYWORD else own.kind
        seed = Parameter(free_name("v", [parameter.name for parameter in self.parameters]), kind)
        before = self.parameters[: self.parameters.index(own) + 1]
        parameters = [p.replace(default=p.empty) if p in before else p for p in self.parameters]
        self.request = replace(self.request, seeds=(seed.name,))
        title = gradient.__name__.removesuffix("_grad")
        self.__name__ = self.__qualname__ = f"{title}_hvp"
        self.__doc__ = f"Hessian of `{title}` with respect to {name}, times {seed.name}."
        self.bind = make_binder(self.__name__, parameters, [seed], name)
        self.__signature__ = signature_with(parameters, [seed], name)


class Pullback(Transform):
    def __init__(self, f: Callable[..., Any], wrt: Wrt, backend: str | None) -> None:
        super().__init__(f, "plain", wrt, None, backend)
        self._options = f, wrt, backend
        self._describe("Value and pullback", "_vjp")

    def driver(self, seeds: Sequence[Any]) -> Driver:
        return drivers.pullback_of, (), ("later",)

    def _lower(self, lowering: Lowering, callee: Value, everything: list[Value]) -> Value:
        value, pullback = lower_call(lowering, self, callee, everything, ("paused",))
        tree = Tree(lowering, value)
        if tree.holds_own_objects():
            lowering.refuse("it returns an object")
        seed = lowering.builder.append(
            intrinsics.pause, (tree.operand(lowering, {}),), {}, [Type()], unpacks=True
        ).out
        seed.name, seed.named = "out_b", True
        return lowering.call(pullback, [seed], {})

    def traced(self, trace: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from adgen.general.composed import run_call

        return run_call(self, self.arguments(args, kwargs), trace)


def _plain_axes(axes: Any) -> Any:
    """`in_axes` made of integers, None, tuples and dicts. An object's attributes become a dict."""
    if axes is None or (isinstance(axes, Integral) and not isinstance(axes, bool)):
        return None if axes is None else int(axes)
    if (parts := children(axes)) is None:
        raise TypeError(f"in_axes takes integers, None, and containers of them, not {axes!r}")
    plain = {key: _plain_axes(part) for key, part in parts.items()}
    return tuple(plain.values()) if isinstance(axes, list | tuple) else plain


class Batched(Transform):
    takes_integers_as_floats = False

    def __init__(
        self, f: Callable[..., Any], in_axes: Any, backend: str | None, form: str | None, optimise: bool
    ) -> None:
        inherited = f._backend if isinstance(f, Derivative) else None
        super().__init__(f, "plain", (), None, backend or inherited, form=form, optimise=optimise)
        self._options = f, in_axes, backend, form, optimise
        self.in_axes, names = _plain_axes(in_axes), ("args", "kwargs")
        own = [Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)]
        self.parameters = self._parameters = own
        self.bind, self.request = make_binder(self.__name__, own, []), replace(self.request, wrt=names)
        if self.receiver:  # it is no argument, so it is never mapped over
            self.function, self.receiver = f, ()
        self._describe("", "_vmap")
        self.__doc__ = f"`{self.__name__.removesuffix(self.suffix)}` over a batch."

    def _resolve(self, chosen: Wrt, title: str, option: str) -> str | tuple[str, ...]:
        return ()

    def _prepared(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        return values

    def driver(self, seeds: Sequence[Any]) -> Driver:
        return batch_of, (), (self.in_axes,)


def _jacobian_class(is_sparse: bool) -> type[Jacobian]:
    if not is_sparse:
        return Jacobian
    from adgen.sparsity.jacobian import SparseJacobian

    return SparseJacobian


@makes_derivative
def jacobian(
    f: Callable[..., Any],
    wrt: Wrt = 0,
    *,
    sparse: bool = False,
    with_value: bool = False,
    out: Wrt | None = None,
    mode: str | None = None,
    backend: str | None = None,
    form: str | None = None,
    optimise: bool = True,
) -> Derivative:
    """`j(*args)` gives the Jacobian, of shape `value.shape + x.shape`, or as a 2-d SciPy array if `sparse`.

    `mode` is "forward" or "reverse". Left out, it is the one that needs fewer directions.
    """
    if mode not in (None, "forward", "reverse"):
        raise ValueError(f"mode must be 'forward' or 'reverse', not {mode!r}")
    return _jacobian_class(sparse)(f, wrt, out, with_value, mode, backend, form, optimise)


@makes_derivative
def hessian(
    f: Callable[..., Any],
    wrt: Wrt = 0,
    *,
    sparse: bool = False,
    with_value: bool = False,
    backend: str | None = None,
    form: str | None = None,
    optimise: bool = True,
) -> Derivative:
    """`h(*args)` gives the Hessian of a real scalar: of shape `x.shape * 2`, or 2-d if `sparse`."""
    return _jacobian_class(sparse)(f, wrt, None, with_value, "hessian", backend, form, optimise)


@makes_derivative
def hvp(
    f: Callable[..., Any],
    wrt: Wrt = 0,
    *,
    backend: str | None = None,
    form: str | None = None,
    optimise: bool = True,
) -> Derivative:
    """`h(x, v, *rest)` gives the Hessian times `v`, which follows the `wrt` argument."""
    return HessianProduct(f, wrt, backend, form, optimise)


@makes_derivative
def vmap(
    f: Callable[..., Any],
    in_axes: Any = 0,
    *,
    backend: str | None = None,
    form: str | None = None,
    optimise: bool = True,
) -> Derivative:
    """`f` for each example of a batch, with the results stacked along a first axis.

    `in_axes` gives the axis of the examples in each positional argument, or None for one that they share.
    Keyword arguments have their examples along the first axis.
    """
    return Batched(f, in_axes, backend, form, optimise)


_kept_pullback = functools.lru_cache(maxsize=64)(Pullback)


def _pullback_for(f: Callable[..., Any], wrt: Wrt, kwargs: dict[str, Any]) -> Pullback:
    """Takes `backend` out of the keywords, unless it is one of the function's own."""
    is_own = "backend" not in kwargs or any(parameter.name == "backend" for parameter in parameters_of(f))
    make = _kept_pullback if inspect.isfunction(f) or isinstance(f, Derivative) else Pullback
    return make(f, tuple(wrt) if isinstance(wrt, list) else wrt, None if is_own else kwargs.pop("backend"))


def vjp(f: Callable[..., Any], /, *args: Any, wrt: Wrt = 0, **kwargs: Any) -> tuple[Any, Callable[..., Any]]:
    """Runs `f(*args)` once, and gives `(value, pullback)`.

    `pullback(out_b)` gives the gradient of the result, weighted by `out_b`: later, and any number of times.
    """
    derivative = _pullback_for(f, wrt, kwargs)
    on_device = derivative.device_for(derivative.bind(*derivative.receiver, *args, **kwargs))
    value, run = derivative(*args, **kwargs)

    def pullback(out_b: Any = 1.0) -> Any:
        """The gradient of the result, weighted by `out_b`."""
        try:
            with on_device():
                return run(out_b)
        except NotImplementedError as error:
            raise DifferentiationError(str(error)) from error

    return value, pullback


def _lower_vjp(lowering: Any, args: list[Value], kwargs: dict[str, Value]) -> Value:
    f, *given = args
    keywords = dict(kwargs)
    derivative = lowering.fold(_pullback_for, stand_in(lowering, f), keywords.pop("wrt", 0), keywords)
    return lowering.call(staged(derivative, f, ()), given, keywords)


def _trace_vjp(trace: Any, _: Any, f: Callable[..., Any], /, *args: Any, wrt: Wrt = 0, **kwargs: Any) -> Any:
    return _pullback_for(f, wrt, kwargs).traced(trace, args, kwargs)


BUILTINS[vjp], HOOKS[vjp] = _lower_vjp, _trace_vjp
