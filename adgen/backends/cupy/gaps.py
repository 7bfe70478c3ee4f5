"""Which calls CuPy would reject, and what can be called in their place."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

from adgen.backends.cupy import names
from adgen.backends.cupy.replacements import DEFINED_AFRESH, REPLACEMENTS
from adgen.backends.cupy.substitutes import SUBSTITUTES
from adgen.backends.module import public_name
from adgen.frontend.operations import is_constant
from adgen.ir.nodes import Var


class NotInCupy(Exception):
    """Says what CuPy lacks. The printer adds the user's line."""


def check_call(dotted: str, positional_count: int, keywords: Collection[str]) -> None:
    if rejected := names.missing_keywords(dotted, keywords):
        raise NotInCupy(f"CuPy's `{dotted.rpartition('.')[2]}` has no keyword `{rejected[0]}`")
    if required := names.missing_arguments(dotted, positional_count, keywords):
        raise NotInCupy(f"CuPy's `{dotted.rpartition('.')[2]}` has no default for `{required[0]}`")


def _accepts(dotted: str, positional_count: int, keywords: Collection[str]) -> bool:
    rejected = names.missing_keywords(dotted, keywords)
    required = names.missing_arguments(dotted, positional_count, keywords)
    return names.counterpart(dotted) is not None and not (rejected or required)


def substitute_for(
    dotted: str, positional_count: int, keywords: Collection[str]
) -> Callable[..., Any] | None:
    """A helper to call in place of CuPy's function, if that would reject the call or wait."""
    is_accepted = _accepts(dotted, positional_count, keywords)
    if (found := REPLACEMENTS.get(dotted) or (None if is_accepted else SUBSTITUTES.get(dotted))) is None:
        return None
    try:
        inspect.signature(found).bind(*range(positional_count), **dict.fromkeys(keywords))
    except TypeError:
        return None
    return found


def lacks(function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> bool:
    """Whether nothing could run a call on the device. One on numbers alone stays on the host."""
    if all(isinstance(x, Var) and x.type.is_scalar or is_constant(x) for x in (*args, *kwargs.values())):
        return False
    dotted = public_name(function) or ""
    if dotted in DEFINED_AFRESH:
        return True
    return not (_accepts(dotted, len(args), kwargs) or substitute_for(dotted, len(args), kwargs))
