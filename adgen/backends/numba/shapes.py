"""Lowers the functions that join arrays or rearrange their axes."""

from __future__ import annotations

import operator

import numpy as np

from adgen.analysis.inference import axis_order
from adgen.backends.nests.loops import (
    Apply,
)
from adgen.backends.numba.emitter import ONE, ZERO, Array, Unsupported
from adgen.backends.numba.operations import (
    Operations,
    joined,
    lowers,
)
from adgen.ir.nodes import Operand, variables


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
