"""Lowers `@`, `dot`, `vdot` and `outer` to products of vectors and matrices."""

import operator

import numpy as np

from adgen.backends.nests.loops import Apply, Indices
from adgen.backends.numba import contractions
from adgen.backends.numba.emitter import Array, Unsupported, converted
from adgen.backends.numba.operations import Operations, lowers
from adgen.ir.nodes import Operand


@lowers(operator.matmul, np.matmul, np.dot, np.vdot)
def _matmul(k: Operations, a: Operand, b: Operand) -> Array:
    left, right, dtype = k.value(a), k.value(b), k.dtype
    if dtype.kind == "b" or (
        k.op.function is np.vdot and (left.dtype.kind == "c" or len(left.dims) != len(right.dims))
    ):
        raise Unsupported
    if k.op.function is np.vdot:
        dims = tuple(map(k.assume_equal, left.dims, right.dims))
        terms = Array(
            dtype,
            dims,
            lambda at: Apply(operator.mul, tuple(converted(x.at(at), x.dtype, dtype) for x in (left, right))),
        )
        return contractions.reduce(k, terms, range(len(dims)), np.add, k.hint)
    ranks = len(left.dims), len(right.dims)
    is_written = any(map(k.memory.writes, k.op.operands() + k.op.outs))
    if (
        ranks[0] > 2 == ranks[1]
        and left.is_whole
        and not is_written
        and 1 not in (*left.dims[-1:], *right.dims)
    ):
        rows = k.reshaped(left, (k.product(left.dims[:-1]), left.dims[-1]))
        product = contractions.matmul(k, rows, right, dtype, "", k.written_inputs.__contains__)
        return k.reshaped(product, left.dims[:-1] + product.dims[1:], k.hint)
    if min(ranks) >= 2 and max(ranks) > 2 and (k.op.function is not np.dot or ranks[1] == 2):
        return _stacked_products(k, left, right)
    if not set(ranks) <= {1, 2}:
        raise Unsupported
    return contractions.matmul(k, left, right, dtype, k.hint, k.written_inputs.__contains__)


def _stacked_products(k: Operations, left: Array, right: Array) -> Array:
    batch = k.broadcast([left.dims[:-2], right.dims[:-2]])
    left, right = (k.stretched(x, (*batch, *x.dims[-2:])) for x in (left, right))
    result = k.allocate(k.hint, k.dtype, (*batch, left.dims[-2], right.dims[-1]))

    def multiply(outer: Indices) -> None:
        a, b, out = (x.viewed(x.dims[-2:], lambda own: (*outer, *own)) for x in (left, right, result))
        k.assign(out, contractions.matmul(k, a, b, result.dtype, "", k.written_inputs.__contains__))

    k.nest(batch, multiply)
    return result


@lowers(np.outer)
def _outer(k: Operations, a: Operand, b: Operand) -> Array:
    left, right, dtype = k.value(a), k.value(b), k.dtype
    if len(left.dims) != 1 or len(right.dims) != 1 or dtype.kind == "b":
        raise Unsupported
    factors = ((left, slice(0, 1)), (right, slice(1, 2)))
    return k.computed(
        left.dims + right.dims,
        lambda at: Apply(operator.mul, tuple(converted(x.at(at[s]), x.dtype, dtype) for x, s in factors)),
    )
