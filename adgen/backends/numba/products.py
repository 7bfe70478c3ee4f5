"""Lowers `@`, `dot`, `vdot` and `outer` to products of vectors and matrices."""

import operator

import numpy as np

from adgen.backends.nests.loops import Apply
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
    if ranks[0] > 2 == ranks[1] and left.is_whole and 1 not in (*left.dims[-1:], *right.dims):
        return _one_product(k, left, right)
    if min(ranks) >= 2 and max(ranks) > 2 and (k.op.function is not np.dot or ranks[1] == 2):
        return contractions.stacked_products(k, left, right, dtype, k.hint)
    if not set(ranks) <= {1, 2}:
        raise Unsupported
    return contractions.matmul(k, left, right, dtype, k.hint)


def _one_product(k: Operations, left: Array, right: Array) -> Array:
    """A stack times one matrix."""
    rows = k.product(left.dims[:-1])
    result = k.allocate(k.hint, k.dtype, (*left.dims[:-1], right.dims[1]))
    flat, out = (k.reshaped(x, (rows, x.dims[-1])) for x in (left, result))
    contractions.matmul(k, flat, right, k.dtype, "", out)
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
