"""Lowers the functions that join arrays or rearrange their axes."""

from __future__ import annotations

import operator

import numpy as np

from adgen.analysis.inference import axis_order
from adgen.backends.nests.loops import (
    INDEX,
    Affine,
    Apply,
    Indices,
)
from adgen.backends.numba.emitter import ONE, ZERO, Array, Unsupported, literal
from adgen.backends.numba.operations import (
    Operations,
    joined,
    lowers,
    one_axis,
    shifted,
    with_axes,
)
from adgen.ir.nodes import Operand, variables
from adgen.rules.gathering import sliding_window_transpose


@lowers(np.concatenate, np.stack)
def _join(k: Operations, arrays: Operand, axis: Operand = 0) -> Array:
    if type(arrays) not in (list, tuple) or type(axis) is not int:
        raise Unsupported
    return joined(
        k, list(map(k.value, arrays)), axis if k.op.function is np.concatenate else None, k.dtype, axis
    )


@lowers(np.transpose, np.swapaxes, np.moveaxis, np.expand_dims)
def _moved(k: Operations, a: Operand, *args: Operand, **kwargs: Operand) -> Array:
    if variables((args, kwargs)):
        raise Unsupported
    x = k.value(a)
    order = axis_order(k.op.function, len(x.dims), *args, **kwargs)
    return x.viewed(
        [ONE if axis is None else x.dims[axis] for axis in order],
        lambda own: [own[order.index(axis)] for axis in range(len(x.dims))],
    )


@lowers(np.reshape, np.ravel)
def _reshape(k: Operations, a: Operand, shape: Operand = -1, order: Operand = "C") -> Array:
    if k.op.function is np.ravel and shape != -1:
        order, shape = shape, -1
    if order != "C":
        raise Unsupported
    x, wanted = k.value(a), list(shape) if type(shape) in (tuple, list) else [shape]
    known = [k.shape(n)[0] for n in wanted if type(n) is not int or n != -1]
    old = [axis for axis, n in enumerate(x.dims) if k.canonical(n) != 1]
    if len(known) < len(wanted):
        size, rest = k.product(x.dims), k.product(known)
        k.assume_at_least_zero(rest - 1)
        known.insert(
            wanted.index(-1),
            size if rest == 1 else k.integer(Apply(operator.floordiv, (size, rest)), low=ZERO),
        )
    new = [axis for axis, n in enumerate(known) if n != 1]
    if [k.canonical(x.dims[axis]) for axis in old] == [k.canonical(known[axis]) for axis in new] or len(
        old
    ) == len(new) == 1:
        for before, after in zip(old, new, strict=True):
            k.assume_equal(x.dims[before], known[after])
        return x.viewed(
            known,
            lambda own: [own[new[old.index(axis)]] if axis in old else ZERO for axis in range(len(x.dims))],
        )
    if not x.dims or not known:
        raise Unsupported
    k.bail_if(Apply(operator.ne, (k.product(x.dims), k.product(known))))
    return k.reshaped(x, tuple(known), k.hint)


def _windows(k: Operations, source: Array, window_shape: Operand, axis: Operand) -> Array:
    widths = k.shape(window_shape)
    rank = len(source.dims)
    given = range(rank) if axis is None else axis if type(axis) in (tuple, list) else [axis]
    axes, counts = [one_axis(each, source) for each in given], list(source.dims)
    for along, width in zip(axes, widths, strict=True):
        k.assume_at_least_zero(counts[along] - width)
        counts[along] -= width - 1

    def indices(own: Indices) -> Indices:
        found = own[:rank]
        for along, offset in zip(axes, own[rank:], strict=True):
            found = shifted(along, offset, found)
        return found

    return source.viewed((*counts, *widths), indices)


@lowers(np.lib.stride_tricks.sliding_window_view)
def _window_view(k: Operations, x: Operand, window_shape: Operand, axis: Operand = None) -> Array:
    return _windows(k, k.value(x), window_shape, axis)


@lowers(sliding_window_transpose)
def _added_windows(
    k: Operations, g: Operand, x: Operand, window_shape: Operand, axis: Operand = None
) -> Array:
    total = k.copy(Array.filled(literal(k.dtype.type(0)), k.dtype, k.value(x).dims), k.hint)
    windows = _windows(k, total, window_shape, axis)
    k.assign(windows, k.value(g), accumulates=True, order=k.memory_order(windows))
    return total


@lowers(np.broadcast_to)
def _broadcast_to(k: Operations, array: Operand, shape: Operand) -> Array:
    x, dims = k.value(array), k.shape(shape)
    if len(x.dims) > len(dims):
        raise Unsupported
    return k.stretched(x, dims)


@lowers(np.ix_)
def _open_mesh(k: Operations, *args: Operand) -> list[Array]:
    lines = list(map(k.value, args))
    if not k.op.unpacks or any(len(line.dims) != 1 or line.dtype != INDEX for line in lines):
        raise Unsupported
    rank = len(lines)
    return [with_axes(x, [*range(axis), *range(axis + 1, rank)], rank) for axis, x in enumerate(lines)]


@lowers(np.tile)
def _tile(k: Operations, a: Operand, reps: Operand) -> Array:
    x, counts = k.value(a), k.shape(reps)
    rank = max(len(x.dims), len(counts))
    x, counts = with_axes(x, list(range(rank - len(x.dims))), rank), (ONE,) * (rank - len(counts)) + counts
    pairs = list(zip(counts, x.dims, strict=True))
    result = k.allocate(k.hint, k.dtype, [k.product(pair) for pair in pairs])
    blocks = tuple(length for pair in pairs for length in pair)

    def places(own: Indices) -> list[Affine]:
        return [k.product([own[2 * axis], n]) + own[2 * axis + 1] for axis, n in enumerate(x.dims)]

    k.assign(result.viewed(blocks, places), x.viewed(blocks, lambda own: own[1::2]))
    return result
