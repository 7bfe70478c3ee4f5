"""The table of functions whose calls the frontend lowers by itself.

A handler that returns NotImplemented leaves the call to the library's rules.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable

from adgen.frontend.expressions import Expressions
from adgen.frontend.values import (
    Value,
)
from adgen.ir.nodes import Callee

Handler = Callable[[Expressions, list[Value], dict[str, Value]], Value]
BUILTINS: dict[Callee, Handler] = {}
_signature = functools.cache(inspect.signature)


def lowers(*functions: Callee) -> Callable[[Callee], Callee]:
    def register(handler: Callee) -> Callee:
        def checked(lowering: Expressions, args: list[Value], kwargs: dict[str, Value]) -> Value:
            try:
                _signature(handler).bind(lowering, *args, **kwargs)
            except TypeError:
                return NotImplemented
            return handler(lowering, *args, **kwargs)

        BUILTINS.update(dict.fromkeys(functions, checked))
        return handler

    return register
