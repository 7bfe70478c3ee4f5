"""The library's functions on a list that has grown at run time, in terms of the array of its items."""

from __future__ import annotations

import numpy as np

from adgen.frontend.growing import Growing, growth_of
from adgen.frontend.values import ListValue, Value
from adgen.ir.nodes import Callee, Var

# Each starts by making an array of its argument.
_CONVERT = {np.sum, np.mean, np.average, np.median, np.std, np.var, np.prod, np.max, np.min, np.amax, np.amin}
_CONVERT |= {np.cumsum, np.cumprod, np.diff, np.sort, np.dot, np.transpose, np.ravel, np.reshape}
_CONVERT |= {np.trapezoid, np.linalg.norm, np.argmax, np.argmin, np.interp}


def call_on_grown(lowering: Growing, callee: Callee, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """Gives NotImplemented for the other functions, which cannot take such a list."""
    first, *rest = args
    if callee in _CONVERT or isinstance(callee, np.ufunc):
        return lowering.call(callee, [lowering.stacked(x) if growth_of(x) else x for x in args], kwargs)
    if not growth_of(first):
        return NotImplemented
    if callee in (np.array, np.asarray, np.asanyarray):
        return _converted(lowering, first, *rest, **kwargs) if set(kwargs) <= {"dtype"} else NotImplemented
    if callee is sum and not (rest or kwargs) and lowering.is_uniform(first):
        return _added(lowering, first)
    if callee in (np.stack, np.concatenate) and set(kwargs) <= {"axis"} and len(rest) + len(kwargs) <= 1:
        return _joined(lowering, callee, first, *rest, *kwargs.values())
    if callee in (np.vstack, np.column_stack) and not (rest or kwargs):
        return _joined(lowering, callee, first)
    return NotImplemented


def _converted(lowering: Growing, items: ListValue, *rest: Value, **options: Value) -> Value:
    whole = lowering.stacked(items)
    return lowering.call(np.array, [whole, *rest], options) if rest or options else whole


def _added(lowering: Growing, items: ListValue) -> Value:
    whole = lowering.rows_of(items)
    if not whole.type.has_dtype("fc"):  # NumPy would add integers in another type than Python does
        return NotImplemented
    total = lowering.apply(np.sum, whole, axis=0)
    total = lowering.as_item(items, total) if total.type.is_scalar else total
    return lowering.unless_empty(items, total, lambda: 0)


def _joined(lowering: Growing, callee: Callee, items: ListValue, axis: Value = 0) -> Value:
    lowering.throw_if_empty(items, ValueError, "need at least one array to join")
    whole = lowering.rows_of(items)
    rank = len(whole.type.dims) - 1  # of an item
    if callee is np.stack:
        return whole if axis == 0 else _in_c_order(lowering, lowering.call(np.moveaxis, [whole, 0, axis], {}))
    if callee is not np.concatenate and rank == 1:
        return whole if callee is np.vstack else _in_c_order(lowering, lowering.apply(np.transpose, whole))
    if callee is np.concatenate and rank == 1 and axis in (0, -1) and lowering.is_uniform(items):
        return lowering.apply(np.copy, lowering.apply(np.ravel, whole))
    return NotImplemented


def _in_c_order(lowering: Growing, view: Var) -> Value:
    return lowering.call(lowering.get_attribute(view, "copy"), [], {})
