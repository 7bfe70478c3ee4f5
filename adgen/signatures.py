"""The parameters of a function, the names that `wrt` and `out` choose among them, and those of its seeds."""

import inspect
from collections.abc import Callable, Sequence
from inspect import Parameter
from types import FunctionType
from typing import Any

import numpy as np

from adgen.errors import DifferentiationError, closest

Wrt = int | str | tuple[int | str, ...]
MISSING: Any = Parameter.empty  # an argument that was left to its default


def _has_own_parameters(function: Any) -> bool:
    """A wrapper that names parameters may not take those of the function that it wraps."""
    return isinstance(function, FunctionType) and not function.__code__.co_flags & inspect.CO_VARARGS


def parameters_of(function: Callable[..., Any]) -> list[Parameter]:
    if isinstance(function, np.ufunc):
        return [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in "xyzw"[: function.nin]]
    function = inspect.unwrap(function, stop=lambda f: _has_own_parameters(f) or hasattr(f, "__signature__"))
    try:
        return list(inspect.signature(function, follow_wrapped=False).parameters.values())
    except ValueError:
        raise DifferentiationError(
            f"the signature of {function!r} is not available", "Wrap it in a lambda."
        ) from None


def resolve_names(
    chosen: Wrt, parameters: Sequence[str], function: str, option: str = "wrt"
) -> str | tuple[str, ...]:
    """Names for parameters that are given by name or by position. Positions do not count `self`."""
    if isinstance(chosen, tuple | list):
        names = tuple(str(resolve_names(one, parameters, function, option)) for one in chosen)
        if not names or len(set(names)) < len(names):
            raise DifferentiationError(
                f"`{option}` must name at least one parameter of `{function}`, and none twice"
            )
        return names
    counted = parameters[1:] if parameters[:1] in (["self"], ("self",)) else parameters
    if isinstance(chosen, int) and -len(counted) <= chosen < len(counted):
        return counted[chosen]
    if chosen in parameters:
        return str(chosen)
    close = closest(str(chosen), parameters)
    remedy = (
        f"Did you mean `{close}`?" if close else f"Its parameters are: {', '.join(parameters) or 'none'}."
    )
    raise DifferentiationError(f"`{function}` has no parameter {chosen!r} for `{option}`", remedy)


def title_of(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def as_names(chosen: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (chosen,) if isinstance(chosen, str) else chosen or ()


def free_name(stem: str, taken: Sequence[str]) -> str:
    name, number = stem, 1
    while name in taken:
        number += 1
        name = f"{stem}{number}"
    return name


def seed_names(mode: str, wrt: Sequence[str], parameters: Sequence[str]) -> tuple[str, ...]:
    stems = {"tangent": [f"{name}_d" for name in wrt], "adjoint": ["out_b"]}.get(mode, [])
    names: list[str] = []
    for stem in stems:
        names.append(free_name(stem, [*parameters, *names]))
    return tuple(names)


def signature_with(
    parameters: list[Parameter], seeds: list[Parameter], after: str | None
) -> inspect.Signature:
    position = [parameter.name for parameter in parameters].index(after) + 1 if after else len(parameters)
    return inspect.Signature(
        sorted([*parameters[:position], *seeds, *parameters[position:]], key=lambda p: p.kind)
    )


def make_binder(
    name: str, parameters: list[Parameter], seeds: list[Parameter], after: str | None = None
) -> Callable[..., tuple[Any, ...]]:
    """A function of this signature that returns its arguments: Python's own binding is the fastest.

    The seeds come last, unless they are passed right `after` one of the parameters.
    """
    bare = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else 0)
        for p in parameters + seeds
    ]
    signature = signature_with(bare[: len(parameters)], bare[len(parameters) :], after)
    namespace: dict[str, Any] = {}
    exec(f"def bind{signature}: return ({''.join(p.name + ', ' for p in bare)})", namespace)
    bind = namespace["bind"]
    bind.__qualname__ = name
    bind.__defaults__ = (MISSING,) * len(bind.__defaults__ or ())
    bind.__kwdefaults__ = dict.fromkeys(bind.__kwdefaults__ or (), MISSING)
    bind.__kwdefaults__ |= {seed.name: seed.default for seed in seeds if seed.default is not seed.empty}
    return bind  # type: ignore[no-any-return]
