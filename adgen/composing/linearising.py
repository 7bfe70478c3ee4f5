"""What `drivers` is built on. These bodies serve the general form, and `staging` has their static twins."""

from collections.abc import Callable
from typing import Any

# Takes a seed for each leaf, and a count if they have that many directions along a last axis.
LinearMap = Callable[..., list[Any]]


def linearised(f: Callable[[Any], Any], x: Any, use: str) -> tuple[Any, Any, LinearMap, LinearMap]:
    """Runs `f(x)`, which gives a value and extras. Returns them, with its tangent map and its adjoint map.

    The maps are for `use` "once", "often" or "later": also after the caller has changed the arguments.
    "paused" is "later" for an adjoint map that is called in one place, which is after a `pause`.
    """
    from adgen.general.recording import record

    return record(None, f, x)


def for_each_block(count: int, fill: Callable[[int], None]) -> None:
    """`fill` sweeps one block of directions, and changes nothing that the next sweep reads."""
    for block in range(count):
        fill(block)
