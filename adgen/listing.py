"""The text of the code that a derivative runs."""

import functools
from collections.abc import Callable
from typing import Any

from adgen.api import Derivative
from adgen.general.instrument import instrumented_source


def source(derivative: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str:
    """The generated module's text: for the types of these arguments, or with none, for any real ones."""
    leading: tuple[Any, ...] = ()
    if isinstance(derivative, functools.partial):  # as a decorated method's derivatives are
        leading, derivative = derivative.args, derivative.func
    if not isinstance(derivative, Derivative):
        raise TypeError(f"adgen.source takes a derivative, such as adgen.grad(f), not {derivative!r}")
    if args or kwargs:
        found = derivative.specialisation(*leading, *args, **kwargs)
    else:
        found = derivative.untyped(*leading)
    return found.source or instrumented_source(derivative.function)
