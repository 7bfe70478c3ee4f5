"""One call of a function, as a map from vectors to vectors that can be run any number of times."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from adgen import api
from adgen.checking.replay import checkpoint
from adgen.decorator import Differentiable
from adgen.errors import DifferentiationError
from adgen.flattening import Vector, flatten, float_leaves, on_host, to_vector
from adgen.frontend.inputs import is_array
from adgen.frontend.source import undecorated
from adgen.signatures import Wrt, title_of
from adgen.structures import follow, integers_as_floats, is_float, map_tree

_OPTIONS = ("out", "backend", "has_aux")


def _widened(leaf: Any, _: object) -> Any:
    """Differences in float32 keep too few digits to tell a wrong derivative from a right one."""
    leaf = on_host(leaf)
    is_narrow = is_float(leaf) and isinstance(leaf, np.ndarray | np.generic) and _epsilon(leaf) > 1e-15
    return leaf.astype(np.result_type(leaf, np.float64)) if is_narrow else leaf


def _epsilon(leaf: Any) -> float:
    return float(np.finfo(getattr(leaf, "dtype", float)).eps)


def _like(tree: Any, pattern: Any) -> Vector:
    """The entries of `tree` at the float leaves of `pattern`."""
    parts = []
    for route, leaf in float_leaves(pattern):
        part = follow(tree, route)
        parts.append(part + 0j if np.iscomplexobj(leaf) else part)
    return to_vector(parts)


def _without_extras(result: Any) -> Any:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError("with has_aux, the function must return a pair: (value, extras)")
    return result[0]


def copied(tree: Any) -> Any:
    return map_tree(lambda leaf, _: leaf.copy() if is_array(leaf) else leaf, tree, {})


@dataclass
class Derivatives:
    """Both take the function's arguments, then seeds by name. The adjoint gives a tuple of gradients."""

    tangent: Callable[..., Any]
    tangent_seeds: tuple[str, ...]
    adjoint: Callable[..., Any]
    adjoint_seed: str


class Subject:
    def __init__(
        self,
        f: Callable[..., Any],
        call: inspect.BoundArguments,
        names: tuple[str, ...],
        derivatives: Derivatives,
        out: str | tuple[str, ...] | None = None,
        has_aux: bool = False,
    ) -> None:
        self._f, self._call, self.names, self._derivatives, self._out = f, call, names, derivatives, out
        self.title, self._has_aux = title_of(f), has_aux
        self.arguments = map_tree(_widened, dict(self._call.arguments), {})
        for name in self.names:
            if not float_leaves(self.arguments[name]):
                self.arguments[name] = integers_as_floats(self.arguments[name], name)
        self.restore = checkpoint(self._f, self.arguments)
        self.value = self._evaluate({})
        if not (floats := float_leaves(self.value)):
            remedy = "For a function that works in place, name its outputs with `out=`."
            raise DifferentiationError(f"`{self.title}` returns no floats to check", remedy)
        self.centre = _like(self.value, self.value)
        self.values_given: dict[str, Vector] = {}  # by each mode, beside its derivative
        self.precision = max(_epsilon(leaf) for _, leaf in floats)

    def _run(self, function: Callable[..., Any], changed: dict[str, Any], **seeds: Any) -> Any:
        """Containers and objects are copied, and arrays put back afterwards, so runs start alike."""
        self._call.arguments = map_tree(lambda leaf, _: leaf, self.arguments | changed, {})
        try:
            result = function(*self._call.args, **self._call.kwargs, **seeds)
            if function is self._f and self._out is not None:
                final = self._call.arguments
                result = final[self._out] if isinstance(self._out, str) else tuple(map(final.get, self._out))
            if self._has_aux:
                result = _without_extras(result) if function is self._f else (result[0][0], result[1])
            return copied(result)
        finally:
            self.restore()

    def _evaluate(self, changed: dict[str, Any]) -> Any:
        return self._run(self._f, changed)

    def is_repeatable(self) -> bool:
        return np.allclose(self.value_at({}), self.centre, 100 * self.precision, 0, equal_nan=True)

    def value_at(self, changed: dict[str, Any]) -> Vector:
        """NaN where the function is undefined, or its result has another structure."""
        try:
            values = _like(self._evaluate(changed), self.value)
        except (ArithmeticError, ValueError, LookupError, AssertionError, TypeError):
            return np.full_like(self.centre, np.nan)
        return values if values.shape == self.centre.shape else np.full_like(self.centre, np.nan)

    def tangent(self, name: str, direction: Vector) -> Vector:
        seeds = {}
        for other, seed in zip(self.names, self._derivatives.tangent_seeds, strict=True):
            point, unflatten = flatten(self.arguments[other])
            seeds[seed] = unflatten(direction if other == name else np.zeros_like(point))
        value, tangent = self._run(self._derivatives.tangent, {}, **seeds)
        self.values_given["tangent"] = _like(value, self.value)
        return _like(tangent, self.value)

    def gradients(self, weights: Vector) -> dict[str, Vector]:
        seed = {self._derivatives.adjoint_seed: flatten(self.value)[1](weights)}
        value, found = self._run(self._derivatives.adjoint, {}, **seed)
        self.values_given["adjoint"] = _like(value, self.value)
        return {name: _like(x_b, self.arguments[name]) for name, x_b in zip(self.names, found, strict=True)}


def _through_the_device(derivative: api.Derivative, arguments: list[Any]) -> Callable[..., Any]:
    """The function itself is NumPy code, so only its derivatives are given CuPy arrays."""
    from adgen.general.device.arrays import moved

    on_device = derivative.device_for(arguments)

    def run(*args: Any, **kwargs: Any) -> Any:
        with on_device():
            args, kwargs = map_tree(lambda leaf, _: moved(leaf), (args, kwargs), {})
        return map_tree(lambda leaf, _: on_host(leaf), derivative(*args, **kwargs), {})

    return run


def subject_of(f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], wrt: Wrt) -> Subject:
    """A call, with the derivatives that adgen makes for it."""
    own = api.tangent(f, wrt).__signature__.parameters
    options = {name: kwargs.pop(name) for name in _OPTIONS if name in kwargs and name not in own}
    is_declared = isinstance(decorated := getattr(f, "__func__", f), Differentiable) and decorated.has_aux
    has_aux = options.setdefault("has_aux", is_declared and options.get("out") is None)
    request = api.tangent(f, wrt, **options).request
    if inspect.ismethod(f) or inspect.ismethod(undecorated(f)):
        f, args = f.__func__, (f.__self__, *args)  # type: ignore[attr-defined]
    options["out"] = request.out
    tangent, adjoint = (mode(f, request.wrt_names, **options) for mode in (api.tangent, api.adjoint))
    call = tangent.__signature__.bind_partial(*args, **kwargs)
    call.apply_defaults()
    if missing := [name for name in request.wrt_names if name not in call.arguments]:
        raise TypeError(f"{title_of(f)}() is missing the argument {missing[0]!r}")
    derivatives = Derivatives(tangent, tangent.request.seeds, adjoint, adjoint.request.seeds[0])
    arguments = list(call.arguments.values())
    if tangent.backend_for(arguments) == "cupy":
        derivatives.tangent = _through_the_device(tangent, arguments)
        derivatives.adjoint = _through_the_device(adjoint, arguments)
    return Subject(undecorated(f), call, request.wrt_names, derivatives, request.out, has_aux)
