"""What a derivative made with `find_nan` calls. A module gets its own copy.

`culprits` says, for each number or array that is not finite, which operations made it so. Nothing is raised
until the end, since a mask or a zero factor may yet drop such a value.
"""

import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np


def not_finite(x: Any) -> Iterator[Any]:
    """The numbers and arrays in `x` that hold an infinity or a NaN."""
    if isinstance(x, dict):
        x = list(x.values())
    if isinstance(x, np.ndarray) and x.dtype.hasobject:
        x = list(x.flat)
    if isinstance(x, list | tuple):
        for item in x:
            yield from not_finite(item)
    is_inexact = isinstance(x, float | complex | np.inexact | np.ndarray) and np.result_type(x).kind in "fc"
    if is_inexact and not np.isfinite(x).all():
        yield x


def memory_of(x: Any) -> Any:
    while isinstance(getattr(x, "base", None), np.ndarray):
        x = x.base
    return x


def first_bad_entry(x: Any) -> str:
    index = np.argwhere(~np.isfinite(x))[0].tolist()
    return f"{x[tuple(index)]} at {index}" if index else f"{x}"


def on_record(culprits: dict[int, Any], x: Any) -> Any:
    """The culprits of `x`, or None. A new array may have the identity of one that has gone."""
    held, own = culprits.get(id(memory_of(x)), (None, None))
    return own if (held() if isinstance(held, weakref.ref) else held) is memory_of(x) else None


def culprits_of(culprits: dict[int, Any], values: Any) -> dict[tuple[bool, str], str]:
    """What each culprit gave, by whether it is a derivative and by its place, oldest first."""
    found: dict[tuple[bool, str], str] = {}
    for x in not_finite(values):
        if (own := on_record(culprits, x)) is None:
            own = {(False, "an operand"): first_bad_entry(x)}
        for culprit, gave in own.items():
            found.setdefault(culprit, gave)
    return found


def blame(culprits: dict[int, Any], place: Any, x: Any, found: dict[Any, str], derivative: bool) -> None:
    """Puts `x` down to the culprits that were found in its operands, or else to the operation at `place`."""
    is_explained = any(is_derivative >= derivative for is_derivative, _ in found)
    if place and not is_explained:
        found[derivative, str(place)] = first_bad_entry(x)
    x = memory_of(x)
    culprits[id(x)] = weakref.ref(x) if isinstance(x, np.ndarray) else x, found


def watch(
    culprits: dict[int, Any], place: Any, results: Any, operands: Any, derivative: bool = False
) -> None:
    for x in not_finite(results):
        blame(culprits, place, x, culprits_of(culprits, operands), derivative)


def watch_store(
    culprits: dict[int, Any], place: Any, target: Any, index: Any, value: Any, derivative: bool = False
) -> None:
    if list(not_finite(target[index])):
        is_known = on_record(culprits, target) is not None
        watch(culprits, place, target, (target, value) if is_known else value, derivative)


def require_finite(culprits: dict[int, Any], derivatives: Any) -> None:
    if not list(not_finite(derivatives)):
        return
    found = culprits_of(culprits, derivatives)
    lines = [f"{place} is {gave}" for (is_derivative, place), gave in found.items() if is_derivative]
    for (is_derivative, place), gave in found.items():
        if not is_derivative:
            lines.append(f"{'  before that, ' if lines else ''}{place} is {gave}")
    raise FloatingPointError("\n".join(lines) or "the derivative overflowed as it was summed or converted")
