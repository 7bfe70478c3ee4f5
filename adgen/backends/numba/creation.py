"""Lowers lengths, conversions, and the functions that make arrays."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from adgen.backends.nests.loops import (
    INDEX,
    Affine,
    Apply,
    Expr,
    Indices,
    Load,
)
from adgen.backends.numba.emitter import ZERO, Array, Unsupported, converted, literal
from adgen.backends.numba.operations import (
    BOOL,
    Operations,
    lowers,
)
from adgen.backends.numba.scalars import CHOOSE, DOUBLE
from adgen.ir import intrinsics
from adgen.ir.nodes import Operand, type_of
from adgen.runtime import helpers

lowers(len)(
    lambda k, x: Array.filled(k.canonical(k.value(x).dims[0]), INDEX) if type_of(x).ndim else _unsupported()
)
lowers(intrinsics.dim)(lambda k, x, axis: Array.filled(k.canonical(k.value(x).dims[axis]), INDEX))
lowers(np.size)(lambda k, x: Array.filled(k.product(k.value(x).dims), INDEX))
lowers(helpers.outline)(lambda k, x: Array.filled(literal(k.dtype.type(0)), k.dtype, k.value(x).dims))
lowers(intrinsics.unpack)(lambda k, x, count: k.assume_equal(k.value(x).dims[0], Affine(count)) and None)
lowers(helpers.spread)(lambda k, value, x: k.held(k.stretched(k.value(value), k.value(x).dims)))
lowers(np.full)(
    lambda k, shape, fill_value, dtype=None: k.held(k.stretched(k.value(fill_value), k.shape(shape)))
)


def _unsupported() -> Array:
    raise Unsupported


@lowers(bool, operator.not_, int, float, math.floor, math.ceil, np.float64, np.float32)
def _scalar(k: Operations, x: Operand) -> Array:
    source, function = k.value(x), k.op.function
    if source.dims or source.dtype.kind == "c":
        raise Unsupported
    value = source.value
    if k.dtype.kind == "i" and source.dtype.kind == "f":
        k.bail_if(Apply(operator.not_, (Apply(operator.lt, (Apply(abs, (value,)), 2.0**62)),)))
        value = Apply(getattr(np, function.__name__), (value,)) if function is not int else value
    value = converted(value, source.dtype, k.dtype)
    return k.computed((), lambda _: Apply(operator.not_, (value,)) if function is operator.not_ else value)


@lowers(np.real, np.imag)
def _part(k: Operations, x: Operand) -> Array:
    source, name = k.value(x), k.op.function.__name__
    if source.dtype.kind != "c":
        return (
            source if name == "real" else k.held(Array.filled(literal(k.dtype.type(0)), k.dtype, source.dims))
        )
    return k.computed(source.dims, lambda at: Apply(f"{{}}.{name}", (source.at(at),)))


@lowers(np.zeros, np.ones, np.empty, np.zeros_like, np.ones_like, np.empty_like, helpers.zeros_for)
def _blank(k: Operations, shape: Operand, dtype: Operand = None) -> Array:
    name = k.op.function.__name__
    dims = k.value(shape).dims if "_" in name else k.shape(shape)
    if name.startswith("empty"):
        empty = k.allocate(k.hint, k.dtype, dims)
        k.empties.add(empty.buffer)
        return empty
    return k.held(Array.filled(literal(k.dtype.type(name.startswith("ones"))), k.dtype, dims))


@lowers(np.full_like)
def _full_like(k: Operations, a: Operand, fill_value: Operand, dtype: Operand = None) -> Array:
    if k.dtype.kind not in "fc":
        raise Unsupported  # the value may not fit
    return k.held(k.stretched(k.value(fill_value), k.value(a).dims))


@lowers(np.eye, np.tri)
def _triangular(
    k: Operations, n: Operand, m: Operand = None, offset: Operand = 0, *, dtype: Operand = None
) -> Array:
    test = operator.ge if k.op.function is np.tri else operator.eq
    wanted, shift, dims = k.dtype, k.count(offset), k.shape((n, n if m is None else m))
    return k.held(
        Array(wanted, dims, lambda at: converted(Apply(test, (at[0] + shift, at[1])), BOOL, wanted))
    )


lowers(np.identity)(lambda k, n, dtype=None: _triangular(k, n))


@lowers(np.arange)
def _arange(k: Operations, start: Operand, stop: Operand = None, step: Operand = 1) -> Array:
    first, last = (ZERO, k.count(start)) if stop is None else (k.count(start), k.count(stop))
    if type(step) is not int or step <= 0:
        raise Unsupported
    return k.held(
        Array(INDEX, (k.steps_in(k.at_least_zero(last - first), step),), lambda at: first + at[0] * step)
    )


@lowers(np.linspace)
def _linspace(
    k: Operations,
    start: Operand,
    stop: Operand,
    num: Operand = 50,
    endpoint: Operand = True,
    dtype: Operand = None,
) -> Array:
    """It rounds as NumPy's does, which has a case of its own for a step of zero."""
    ends, count = [k.value(start), k.value(stop)], k.count(num)
    if any(x.dims or x.dtype == np.float32 for x in ends) or k.dtype != DOUBLE or type(endpoint) is not bool:
        raise Unsupported
    k.assume_at_least_zero(count - 2)
    first, last = (converted(x.value, x.dtype, DOUBLE) for x in ends)
    span = Apply(operator.sub, (last, first))
    step = Load(k.let(Apply(operator.truediv, (span, count - endpoint)), DOUBLE, "step"))
    k.bail_if(Apply(operator.and_, (Apply(operator.eq, (step, 0.0)), Apply(operator.ne, (first, last)))))

    def element(at: Indices) -> Expr:
        point = Apply(operator.add, (Apply(operator.mul, (at[0], step)), first))
        return Apply(CHOOSE, (Apply(operator.eq, (at[0], count - 1)), last, point)) if endpoint else point

    return k.computed((count,), element)


def truncated(k: Operations, x: Array, dtype: np.dtype[Any]) -> Array:
    """Floats as integers. What does not fit is left to NumPy."""
    if x.dtype.kind != "f" or dtype != INDEX:
        raise Unsupported

    def element(at: Indices) -> Expr:
        value = Load(k.let(x.at(at), x.dtype))
        fits = Apply(operator.lt, (Apply(abs, (value,)), 2.0**62))
        k.bail_later_if(Apply(operator.not_, (fits,)))
        return Apply(np.int64, (Apply(CHOOSE, (fits, value, literal(x.dtype.type(0)))),))

    return Array(dtype, x.dims, element)


@lowers(np.copy, helpers.snapshot, np.array, np.asarray, np.asanyarray, helpers.cast)
def _copy(k: Operations, a: Operand, dtype: Operand = None, order: Operand = None) -> Array:
    source = k.value(a)
    if source.dtype.kind in "fc" and k.dtype.kind in "iu":
        return k.copy(truncated(k, source, k.dtype), k.hint)
    is_new = type(a) in (list, tuple) and source.dtype == k.dtype
    return source if is_new else k.copy(source, k.hint, k.dtype)
