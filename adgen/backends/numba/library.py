"""Loops for the library functions that are common inside users' loops, so that they join the fused code."""

import functools
import operator

import numpy as np

from adgen.backends.nests.loops import Affine, Apply, Expr, Indices, Load, Store
from adgen.backends.numba import contractions
from adgen.backends.numba.emitter import ZERO, Array, Unsupported, converted, literal
from adgen.backends.numba.indexing import position
from adgen.backends.numba.operations import Operations, axes_of, joined, lowers, one_axis, shifted, with_axes
from adgen.backends.numba.scalars import CHOOSE, guarded
from adgen.ir.nodes import Callee, Operand, Var
from adgen.rules.linalg_norms import unit_vectors
from adgen.rules.reductions import product_of_others
from adgen.runtime import helpers


@lowers(np.linalg.norm)
def _norm(k: Operations, x: Operand, *, axis: Operand = None, keepdims: Operand = False) -> Array:
    vectors = k.real(x)
    axes = axes_of(axis, vectors)
    if isinstance(keepdims, Var) or (axis is not None and len(axes) > 2):
        raise Unsupported
    squares = Array(vectors.dtype, vectors.dims, lambda at: Apply(operator.mul, (vectors.at(at),) * 2))
    total = contractions.reduce(k, squares, axes, np.add, "", k.memory_order(vectors))
    result = k.computed(total.dims, lambda at: Apply(np.sqrt, (total.at(at),)))
    return with_axes(result, axes, len(vectors.dims)) if keepdims else result


@lowers(unit_vectors)
def _unit_vectors(k: Operations, x: Operand, length: Operand) -> Array:
    vectors, dtype = k.real(x), k.dtype
    lengths = k.stretched(k.real(length), vectors.dims)

    def element(at: Indices) -> Expr:
        divisor = converted(lengths.at(at), lengths.dtype, dtype)
        safe = Apply(CHOOSE, (Apply(operator.eq, (divisor, 0.0)), literal(dtype.type(1)), divisor))
        return Apply(operator.truediv, (converted(vectors.at(at), vectors.dtype, dtype), safe))

    return k.computed(vectors.dims, element)


def _flipped(x: Array, axes: list[int]) -> Array:
    return x.viewed(x.dims, lambda own: [x.dims[a] - 1 - i if a in axes else i for a, i in enumerate(own)])


@lowers(np.flip)
def _flip(k: Operations, m: Operand, axis: Operand = None) -> Array:
    x = k.value(m)
    return _flipped(x, axes_of(axis, x))


@lowers(np.roll)
def _roll(k: Operations, a: Operand, shift: Operand, axis: Operand = None) -> Array:
    x = k.value(a)
    along = one_axis(axis, x)
    k.assume_at_least_zero((length := x.dims[along]) - 1)
    moved = k.integer(Apply(operator.mod, (k.count(shift), length)), "shift", low=ZERO)

    def element(at: Indices) -> Expr:
        index = position(k, at[along] - moved, length, is_checked=False)
        return x.at((*at[:along], index, *at[along + 1 :]))

    if any(n.terms for n in x.dims[along + 1 :]):  # whole rows move, so the loop can join those around it
        return k.computed(x.dims, element)

    def piece(start: Affine, count: Affine) -> Array:
        return x.viewed(
            (*x.dims[:along], count, *x.dims[along + 1 :]), functools.partial(shifted, along, start)
        )

    return joined(k, [piece(length - moved, moved), piece(ZERO, length - moved)], along, k.dtype)


@lowers(np.tril, np.triu)
def _triangle(k: Operations, /, m: Operand, offset: Operand = 0, **named: Operand) -> Array:
    x, zero, shift = k.value(m), literal(k.dtype.type(0)), k.count(named.get("k", offset))
    if len(x.dims) < 2:
        raise Unsupported
    keeps = operator.le if k.op.function is np.tril else operator.ge
    return k.computed(
        x.dims, lambda at: Apply(CHOOSE, (Apply(keeps, (at[-1], at[-2] + shift)), x.at(at), zero))
    )


def _scanned(k: Operations, x: Array, along: int, function: Callee, *, is_exclusive: bool = False) -> Array:
    """Running sums or products. Exclusive ones leave out the element at their own position."""
    dtype = k.dtype
    result = k.allocate(k.hint, dtype, x.dims)

    def row(outer: Indices) -> None:
        total = Load(k.let(literal(dtype.type(function is operator.mul)), dtype, "running"))

        def step(position: Indices) -> None:
            at = (*outer[:along], *position, *outer[along:])
            assert isinstance(place := result.at(at), Load)
            update = Store(total, Apply(function, (total, converted(x.at(at), x.dtype, dtype))))
            for statement in [update, Store(place, total)][:: -1 if is_exclusive else 1]:
                k.add(statement)

        k.nest([x.dims[along]], step)

    k.nest(x.dims[:along] + x.dims[along + 1 :], row)
    return result


@lowers(np.cumsum, np.cumprod)
def _cumulative(k: Operations, a: Operand, axis: Operand = None) -> Array:
    x = k.value(a)
    return _scanned(k, x, one_axis(axis, x), operator.add if k.op.function is np.cumsum else operator.mul)


@lowers(product_of_others)
def _product_of_others(k: Operations, rows: Operand) -> Array:
    x, dtype = k.real(rows), k.dtype
    last = len(x.dims) - 1
    before = _scanned(k, x, last, operator.mul, is_exclusive=True)
    after = _flipped(_scanned(k, _flipped(x, [last]), last, operator.mul, is_exclusive=True), [last])
    return k.computed(x.dims, lambda at: guarded(k, helpers.chain, [before.at(at), after.at(at)], dtype))


@lowers(np.round, np.around)
def _round(k: Operations, a: Operand, decimals: Operand = 0) -> Array:
    x, dtype = k.real(a), k.dtype
    if type(decimals) is not int or decimals != 0:
        raise Unsupported
    return k.computed(x.dims, lambda at: Apply(dtype.type, (Apply(np.rint, (x.at(at),)),)))


def _diagonal_of(k: Operations, x: Array, offset: Operand, axis1: Operand, axis2: Operand) -> Array:
    if type(offset) is not int or axis1 is None or axis2 is None:
        raise Unsupported
    row, column = one_axis(axis1, x), one_axis(axis2, x)
    if row == column:
        raise Unsupported
    starts = {row: max(-offset, 0), column: max(offset, 0)}
    rows, columns = (k.at_least_zero(x.dims[axis] - start) for axis, start in starts.items())
    length = rows if rows == columns else k.integer(Apply(min, (rows, columns)), low=ZERO)
    others = [axis for axis in range(len(x.dims)) if axis not in starts]
    return x.viewed(
        [*(x.dims[axis] for axis in others), length],
        lambda own: [
            own[-1] + starts[axis] if axis in starts else own[others.index(axis)]
            for axis in range(len(x.dims))
        ],
    )


@lowers(np.diagonal)
def _diagonal(
    k: Operations, a: Operand, offset: Operand = 0, axis1: Operand = 0, axis2: Operand = 1
) -> Array:
    return _diagonal_of(k, k.value(a), offset, axis1, axis2)


@lowers(np.trace)
def _trace(k: Operations, a: Operand, offset: Operand = 0, axis1: Operand = 0, axis2: Operand = 1) -> Array:
    diagonal = _diagonal_of(k, k.value(a), offset, axis1, axis2)
    last = len(diagonal.dims) - 1
    return contractions.reduce(k, diagonal, [last], np.add, k.hint, range(last + 1), k.dtype)


@lowers(np.diag)
def _diag(k: Operations, v: Operand, offset: Operand = 0) -> Array:
    x, zero = k.value(v), literal(k.dtype.type(0))
    if len(x.dims) == 2:
        return _diagonal_of(k, x, offset, 0, 1)
    if len(x.dims) != 1 or type(offset) is not int or offset:
        raise Unsupported
    return k.computed(x.dims * 2, lambda at: Apply(CHOOSE, (Apply(operator.eq, at), x.at(at[:1]), zero)))


@lowers(np.hstack, np.vstack, np.column_stack)
def _stack(k: Operations, arrays: Operand) -> Array:
    if type(arrays) not in (list, tuple):
        raise Unsupported
    parts, function = list(map(k.value, arrays)), k.op.function
    rank = 1 if function is np.hstack else 2
    for i, part in enumerate(parts):
        missing = rank - len(part.dims)
        if missing > 0:
            is_column = function is np.column_stack and missing == 1
            parts[i] = with_axes(part, [1] if is_column else list(range(missing)), rank)
    axis = 0 if function is np.vstack or len(parts[0].dims) == 1 else 1
    return joined(k, parts, axis, k.dtype)
