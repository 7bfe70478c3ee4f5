"""Loops for the library functions that pick, count or pad elements."""

import operator

import numpy as np

from adgen.analysis import traits
from adgen.backends.nests.loops import INDEX, Affine, Apply, Expr, Indices, Load, Store
from adgen.backends.numba import contractions
from adgen.backends.numba.emitter import ONE, ZERO, Array, Support, Unsupported, converted, literal
from adgen.backends.numba.indexing import position
from adgen.backends.numba.operations import Operations, lowers, one_axis
from adgen.backends.numba.scalars import CHOOSE
from adgen.ir.nodes import Operand, Var
from adgen.rules.edges import extended
from adgen.runtime import helpers


def _integers(k: Operations, x: Operand) -> Array:
    if (value := k.value(x)).dtype.kind not in "iu":
        raise Unsupported
    return value


@lowers(np.take)
def _take(k: Operations, a: Operand, indices: Operand, axis: Operand = None) -> Array:
    picked = k.select(a, (*[slice(None)] * one_axis(axis, k.value(a)), indices))
    return k.computed(picked.dims, picked.at)


@lowers(np.take_along_axis)
def _take_along_axis(k: Operations, arr: Operand, indices: Operand, axis: Operand = -1) -> Array:
    x, chosen = k.value(arr), _integers(k, indices)
    along = one_axis(axis, x)
    if len(chosen.dims) != len(x.dims):
        raise Unsupported
    dims = k.broadcast([(*x.dims[:along], chosen.dims[along], *x.dims[along + 1 :]), chosen.dims])
    chosen = k.stretched(chosen, dims)
    x = k.stretched(x, (*dims[:along], x.dims[along], *dims[along + 1 :]))

    def element(at: Indices) -> Expr:
        index = position(k, k.affine(chosen.at(at)), x.dims[along], is_checked=True)
        return x.at((*at[:along], index, *at[along + 1 :]))

    return k.computed(dims, element)


@lowers(helpers.last_writes)
def _last_writes(k: Operations, x_b: Operand, index: Operand) -> Array:
    """Reads the elements from the last to the first, and clears each in a copy once it has been read."""
    if traits.is_basic(index):
        return k.copy(k.select(x_b, index), k.hint)
    unread = k.select(k.copy(k.value(x_b), "unread"), index)
    result = k.allocate(k.hint, k.dtype, unread.dims)

    def move(at: Indices) -> None:
        backwards = tuple(length - 1 - own for length, own in zip(unread.dims, at, strict=True))
        source, target = unread.at(backwards), result.at(backwards)
        assert isinstance(source, Load) and isinstance(target, Load)
        k.add(Store(target, source))
        k.add(Store(source, literal(k.dtype.type(0))))

    k.nest(unread.dims, move)
    return result


@lowers(np.bincount)
def _bincount(k: Operations, x: Operand, /, weights: Operand = None, minlength: Operand = 0) -> Array:
    bins, dtype = _integers(k, x), k.dtype
    amounts = Array.filled(Affine(1), INDEX, bins.dims) if weights is None else k.value(weights)
    if len(bins.dims) != 1 or len(amounts.dims) != 1:
        raise Unsupported
    k.assume_equal(bins.dims[0], amounts.dims[0])
    (length,) = k.shape(minlength)  # where one is given, it is nearly always the length
    if length == 0:
        largest = contractions.reduce(k, bins, [0], np.maximum, "largest")
        length = k.affine(Apply(np.int64, (largest.value,))) + 1
        k.assume_at_least_zero(length)
    result = k.copy(Array.filled(literal(dtype.type(0)), dtype, (length,)), k.hint)

    def count(at: Indices) -> None:
        index = k.affine(bins.at(at))
        k.bail_if(Apply(operator.ge, tuple(Apply(Support("unsigned"), (n,)) for n in (index, length))))
        assert isinstance(place := result.at((index,)), Load)
        k.add(Store(place, converted(amounts.at(at), amounts.dtype, dtype), accumulates=True))

    k.nest(bins.dims, count)
    return result


def _margins(k: Operations, widths: Operand, ndim: int) -> list[Indices]:
    """The widths before and after each axis, from the forms that `np.pad` broadcasts."""
    rows = widths if type(widths) in (tuple, list) else [widths]
    if not all(type(row) in (tuple, list) for row in rows):
        rows = [rows]
    if len(rows) not in (1, ndim) or len({len(row) for row in rows}) != 1 or len(rows[0]) not in (1, 2):
        raise Unsupported
    return [k.shape((row[0], row[-1])) for row in rows] * (ndim // len(rows))


def _source(k: Operations, index: Affine, length: Affine, mode: Operand) -> Affine:
    """The element that a position holds, if it is at most one length beyond either end."""
    folds = {
        "edge": (ZERO, length - 1),
        "wrap": (index + length, index - length),
        "reflect": (index * -1, length * 2 - 2 - index),
        "symmetric": (index * -1 - 1, length * 2 - 1 - index),
    }
    before, after = folds[mode]
    inside = Apply(CHOOSE, (Apply(operator.lt, (index, length)), index, after))
    return k.integer(Apply(CHOOSE, (Apply(operator.lt, (index, ZERO)), before, inside)), "source", low=ZERO)


@lowers(np.pad, extended)
def _pad(k: Operations, array: Operand, pad_width: Operand, mode: Operand = "constant") -> Array:
    x = k.value(array)
    margins = _margins(k, pad_width, len(x.dims))
    dims = tuple(before + length + after for length, (before, after) in zip(x.dims, margins, strict=True))
    starts = [before for before, _ in margins]
    if mode == "constant":
        result = k.copy(Array.filled(literal(k.dtype.type(0)), k.dtype, dims), k.hint)
        k.assign(result.viewed(x.dims, lambda own: list(map(operator.add, own, starts))), x)
        return result
    if mode not in ("edge", "wrap", "reflect", "symmetric"):
        raise Unsupported
    for length, widths in zip(x.dims, margins, strict=True):
        for width in widths:
            k.assume_at_least_zero(length - (ONE if mode == "edge" else width + (mode == "reflect")))

    def element(at: Indices) -> Expr:
        axes = zip(at, starts, x.dims, strict=True)
        return x.at(tuple(_source(k, index - start, length, mode) for index, start, length in axes))

    return k.computed(dims, element)


@lowers(np.flatnonzero)
def _flatnonzero(k: Operations, a: Operand) -> Array:
    if not (isinstance(a, Var) and a.type.has_dtype("b") and a.type.ndim == 1):
        raise Unsupported
    return k.copy(k.positions_in(a)[0], k.hint)
