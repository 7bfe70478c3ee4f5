"""Lowers reads of subscripts, and stores."""

from __future__ import annotations

import operator

import numpy as np

from adgen.analysis import traits
from adgen.backends.nests.loops import (
    INDEX,
    Apply,
    Indices,
    Load,
    Store,
)
from adgen.backends.numba.creation import truncated
from adgen.backends.numba.emitter import Array, Unsupported, converted
from adgen.backends.numba.operations import (
    BOOL,
    Operations,
    lowers,
)
from adgen.backends.numba.scalars import CHOOSE
from adgen.ir import intrinsics
from adgen.ir.nodes import Operand, Var, type_of, variables


@lowers(operator.getitem)
def _getitem(k: Operations, x: Operand, index: Operand) -> Array:
    picked = k.select(x, index)
    return picked if traits.is_basic(index) and k.op.out.type.is_array else k.computed(picked.dims, picked.at)


@lowers(*traits.STORES)
def _store(k: Operations, target: Operand, index: Operand, value: Operand) -> None:
    function, source, whole = k.op.function, k.value(value), k.value(target)
    assert whole.buffer
    if source.dtype.kind in "fc" and not np.can_cast(source.dtype, whole.dtype, "same_kind"):
        if function is not operator.setitem:
            raise Unsupported
        source = k.copy(truncated(k, source, whole.dtype))
    if (
        source.dtype != whole.dtype
        and whole.dtype.kind in "biu"
        and whole.dtype != INDEX
        and source.dtype != BOOL
    ):
        raise Unsupported  # the value may not fit
    if (
        source.buffer and source.buffer.storage is whole.buffer.storage
    ):  # the right side is read in full first
        source = k.copy(source)
    if any(k.values[var].buffer is whole.buffer for var in variables(index)):
        raise Unsupported
    if function is intrinsics.subtract_from:
        positive = source
        source = Array(
            whole.dtype,
            source.dims,
            lambda at: Apply(operator.neg, (converted(positive.at(at), positive.dtype, whole.dtype),)),
        )
    if (
        isinstance(index, Var)
        and index.type.has_dtype("b")
        and not source.dims
        and index.type.ndim == len(whole.dims)
    ):
        return _store_where(k, whole, k.value(index), source, function is not operator.setitem)
    if function in (intrinsics.add_to, intrinsics.subtract_from) and not _never_repeats(index):
        raise Unsupported  # a repeated index counts once
    k.assign(k.select(target, index), source, accumulates=function is not operator.setitem)


def _never_repeats(index: Operand) -> bool:
    arrays = [part for part in traits.index_parts(index) if not traits.is_basic(part)]
    return not arrays or (len(arrays) == 1 and type_of(arrays[0]).has_dtype("b"))


def _store_where(k: Operations, target: Array, mask: Array, source: Array, adds: bool) -> None:
    for own, other in zip(target.dims, mask.dims, strict=True):
        k.assume_equal(own, other)

    def store(at: Indices) -> None:
        place, new = target.at(at), converted(source.value, source.dtype, target.dtype)
        assert isinstance(place, Load)
        k.add(
            Store(
                place, Apply(CHOOSE, (mask.at(at), Apply(operator.add, (place, new)) if adds else new, place))
            )
        )

    k.nest(target.dims, store)
