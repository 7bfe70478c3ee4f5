"""Finds the function that a generated module's helper is a copy of."""

import functools

from adgen.ir.nodes import Callee
from adgen.rules.registry import COMPOSITES, CONSTANTS, PRIMITIVES


def helpers_with_rules() -> dict[str, Callee]:
    """By name. A copy must keep its rule: the body may take shortcuts that hold only at one point."""
    return _helpers_with_rules(len(PRIMITIVES) + len(COMPOSITES) + len(CONSTANTS))


@functools.lru_cache(maxsize=1)  # the tables only grow
def _helpers_with_rules(entries: int) -> dict[str, Callee]:
    return {
        function.__name__: function
        for function in (*PRIMITIVES, *COMPOSITES, *CONSTANTS)
        if (getattr(function, "__module__", None) or "").startswith(("adgen.rules.", "adgen.runtime.helpers"))
    }
