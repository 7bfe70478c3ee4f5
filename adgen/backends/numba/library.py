"""Loops for the library functions that are common inside users' loops, so that they join the fused code."""

import functools
import operator

import numpy as np

from adgen.analysis.inference import reduced_axes
from adgen.backends.numba import contractions
from adgen.backends.numba.emitter import ONE, ZERO, Array, Unsupported, converted, literal
from adgen.backends.numba.loops import Affine, Apply, Expr, Indices, Load, Store
from adgen.backends.numba.operations import Operations, joined, lowers, shifted, with_axes
from adgen.backends.numba.scalars import CHOOSE
from adgen.ir.nodes import Operand, Var
from adgen.rules.einsum import einsum_terms, fit_to_shape
from adgen.rules.linalg_norms import unit_vectors


def _axes(axis: Operand, x: Array) -> list[int]:
    if (axes := reduced_axes(axis, len(x.dims))) is None:
        raise Unsupported
    return axes


def _one_axis(axis: Operand, x: Array) -> int:
    if len(axes := _axes(axis, x)) != 1:
        raise Unsupported
    return axes[0]


def _real(k: Operations, x: Operand) -> Array:
    if (value := k.value(x)).dtype.kind != "f":
        raise Unsupported
    return value


@lowers(np.linalg.norm)
def _norm(k: Operations, x: Operand, *, axis: Operand = None, keepdims: Operand = False) -> Array:
    vectors = _real(k, x)
    axes = _axes(axis, vectors)
    if isinstance(keepdims, Var) or (axis is not None and len(axes) > 2):
        raise Unsupported
    squares = Array(vectors.dtype, vectors.dims, lambda at: Apply(operator.mul, (vectors.at(at),) * 2))
    total = contractions.reduce(k, squares, axes, np.add, "", k.memory_order(vectors))
    result = k.computed(total.dims, lambda at: Apply(np.sqrt, (total.at(at),)))
    return with_axes(result, axes, len(vectors.dims)) if keepdims else result


@lowers(unit_vectors)
def _unit_vectors(k: Operations, x: Operand, length: Operand) -> Array:
    vectors, dtype = _real(k, x), k.dtype
    lengths = k.stretched(_real(k, length), vectors.dims)

    def element(at: Indices) -> Expr:
        divisor = converted(lengths.at(at), lengths.dtype, dtype)
        safe = Apply(CHOOSE, (Apply(operator.eq, (divisor, 0.0)), literal(dtype.type(1)), divisor))
        return Apply(operator.truediv, (converted(vectors.at(at), vectors.dtype, dtype), safe))

    return k.computed(vectors.dims, element)


@lowers(np.flip)
def _flip(k: Operations, m: Operand, axis: Operand = None) -> Array:
    x = k.value(m)
    axes = _axes(axis, x)
    return x.viewed(x.dims, lambda own: [x.dims[a] - 1 - i if a in axes else i for a, i in enumerate(own)])


@lowers(np.roll)
def _roll(k: Operations, a: Operand, shift: Operand, axis: Operand = None) -> Array:
    x = k.value(a)
    along = _one_axis(axis, x)
    k.assume_at_least_zero((length := x.dims[along]) - 1)
    moved = k.integer(Apply(operator.mod, (k.count(shift), length)), "shift", low=ZERO)

    def piece(start: Affine, count: Affine) -> Array:
        return x.viewed(
            (*x.dims[:along], count, *x.dims[along + 1 :]), functools.partial(shifted, along, start)
        )

    return joined(k, [piece(length - moved, moved), piece(ZERO, length - moved)], along, k.dtype)


@lowers(np.tril, np.triu)
def _triangle(k: Operations, m: Operand, offset: Operand = 0) -> Array:
    x, zero, shift = k.value(m), literal(k.dtype.type(0)), k.count(offset)
    if len(x.dims) < 2:
        raise Unsupported
    keeps = operator.le if k.op.function is np.tril else operator.ge
    return k.computed(
        x.dims, lambda at: Apply(CHOOSE, (Apply(keeps, (at[-1], at[-2] + shift)), x.at(at), zero))
    )


@lowers(np.cumsum)
def _cumsum(k: Operations, a: Operand, axis: Operand = None) -> Array:
    x, dtype = k.value(a), k.dtype
    along = _one_axis(axis, x)
    result = k.allocate(k.hint, dtype, x.dims)

    def row(outer: Indices) -> None:
        total = Load(k.let(literal(dtype.type(0)), dtype, "running"))

        def step(position: Indices) -> None:
            at = (*outer[:along], *position, *outer[along:])
            k.add(Store(total, Apply(operator.add, (total, converted(x.at(at), x.dtype, dtype)))))
            assert isinstance(place := result.at(at), Load)
            k.add(Store(place, total))

        k.nest([x.dims[along]], step)

    k.nest(x.dims[:along] + x.dims[along + 1 :], row)
    return result


@lowers(np.take)
def _take(k: Operations, a: Operand, indices: Operand, axis: Operand = None) -> Array:
    picked = k.select(a, (*[slice(None)] * _one_axis(axis, k.value(a)), indices))
    return k.computed(picked.dims, picked.at)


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


@lowers(fit_to_shape)
def _fit_to_shape(k: Operations, x_b: Operand, shape: Operand) -> Array:
    x, dims = k.value(x_b), k.shape(shape)
    if len(x.dims) != len(dims) or any(
        (k.canonical(a) == 1) != (b == 1) for a, b in zip(x.dims, dims, strict=True)
    ):
        raise Unsupported
    return k.stretched(x, dims)


@lowers(np.einsum)
def _einsum(k: Operations, subscripts: Operand, *operands: Operand) -> Array:
    if type(subscripts) is not str or "." in subscripts:
        raise Unsupported
    (terms, output), arrays, dtype = einsum_terms(subscripts), [_real(k, x) for x in operands], k.dtype
    if len(arrays) < 2:  # it may be a view
        raise Unsupported
    lengths: dict[str, Affine] = {}
    for term, x in zip(terms, arrays, strict=True):
        for label, length in zip(term, x.dims, strict=True):
            (lengths[label],) = k.broadcast([(lengths.get(label, ONE),), (length,)])
    labels = [*output, *(label for label in lengths if label not in output)]

    def factor(term: str, x: Array, at: Indices) -> Expr:
        own = (ZERO if n == 1 else at[labels.index(label)] for label, n in zip(term, x.dims, strict=True))
        return converted(x.at(tuple(own)), x.dtype, dtype)

    def product(at: Indices) -> Expr:
        factors = [factor(term, x, at) for term, x in zip(terms, arrays, strict=True)]
        return functools.reduce(lambda a, b: Apply(operator.mul, (a, b)), factors)

    order, last = list(range(len(labels))), output[-1:]
    if last and all(
        term.endswith(last) for term in terms if last in term
    ):  # that axis is contiguous throughout
        order.append(order.pop(len(output) - 1))
    every = Array(dtype, tuple(lengths[label] for label in labels), product)
    return contractions.reduce(k, every, range(len(output), len(labels)), np.add, k.hint, order)
