"""Helpers that work out on the host what an integer array can hold, so that no check need wait to find out.

A span is a pair: the least and the greatest possible element. None stands for one that is not known.
"""

import math
from typing import Any

import numpy as np


def span_of(x: Any) -> Any:
    """Of integers that are on the host."""
    if isinstance(x, list | tuple):
        return joined_spans(*map(span_of, x))
    if not isinstance(x, int | range | np.integer | np.ndarray) or np.asarray(x).dtype.kind not in "iu":
        return None
    return (int(np.min(x)), int(np.max(x))) if np.size(x) else (0, 0)


def joined_spans(*spans: Any) -> Any:
    if None in spans or not spans:
        return None
    return min(low for low, _ in spans), max(high for _, high in spans)


def span_of_range(*bounds: Any) -> Any:
    if not all(isinstance(bound, int | np.integer) for bound in bounds):
        return None
    counted = range(*bounds) or [0]
    return min(counted[0], counted[-1]), max(counted[0], counted[-1])


def span_of_positions(a: Any, axis: Any = None) -> Any:
    """Along an axis, or in the flattened array."""
    return 0, (a.size if axis is None or not a.ndim else a.shape[axis]) - 1


def span_of_counts(a: Any) -> Any:
    return 0, np.size(a)


def span_after(operation: str, result: Any, *spans: Any) -> Any:
    """Of the result of an operation on operands with these spans."""
    if getattr(result, "dtype", np.dtype(float)).kind not in "iu":
        return None
    limits = np.iinfo(result.dtype)
    (low, high), *others = (span or (-math.inf, math.inf) for span in spans)
    least, most = others[0] if others else (0, 0)
    match operation:
        case "maximum":
            return max(low, least, limits.min), min(max(high, most), limits.max)
        case "minimum":
            return max(min(low, least), limits.min), min(high, most, limits.max)
        case "remainder" if least > 0:
            ends = [0, most - 1]
        case _ if None in spans:
            return None
        case "astype":
            ends = [low, high]
        case "add":
            ends = [low + least, high + most]
        case "subtract":
            ends = [low - most, high - least]
        case "multiply":
            ends = [a * b for a in (low, high) for b in (least, most)]
        case "floor_divide" if least > 0:
            ends = [a // b for a in (low, high) for b in (least, most)]
        case _:
            return None
    may_wrap = min(ends) < limits.min or max(ends) > limits.max
    return None if may_wrap else (min(ends), max(ends))
