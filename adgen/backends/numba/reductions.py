"""Lowers reductions, and the sums that undo broadcasting."""

from __future__ import annotations

import functools
import operator

import numpy as np

from adgen.analysis.inference import reduced_axes
from adgen.backends.nests.loops import (
    INDEX,
    Apply,
    Bail,
    Expr,
    Indices,
    Load,
    Store,
    Whole,
)
from adgen.backends.numba import contractions
from adgen.backends.numba.emitter import ONE, ZERO, Array, Support, Unsupported, converted
from adgen.backends.numba.operations import (
    BOOL,
    Operations,
    axes_of,
    lowers,
    one_axis,
    with_axes,
)
from adgen.backends.numba.scalars import CHOOSE
from adgen.backends.numba.threads import WORKSPACE
from adgen.ir.nodes import Operand, Var
from adgen.runtime import helpers
from adgen.runtime.unguarded import retry_if_nan

_COMBINERS: dict[str, np.ufunc] = {"max": np.maximum, "min": np.minimum, "prod": np.multiply}


def _extreme_by_rows(k: Operations, x: Array, extreme: np.ufunc) -> Array:
    """The rows can then join a nest that threads share."""
    rows = contractions.reduce(k, x, k.memory_order(x)[1:], extreme, "")
    return contractions.reduce(k, rows, [0], extreme, k.hint, dtype=k.dtype)


@lowers(np.sum, np.prod, np.mean, np.max, np.min, np.amax, np.amin, np.any, np.all)
def _reduce(
    k: Operations, a: Operand, axis: Operand = None, *, dtype: Operand = None, keepdims: Operand = False
) -> Array:
    x, name, wanted = k.value(a), k.op.function.__name__, k.dtype
    axes = reduced_axes(axis, len(x.dims))
    combine = _COMBINERS.get(name.removeprefix("a"), np.add)
    if axes is None or isinstance(keepdims, Var) or (combine is not np.add and x.dtype.kind not in "fi"):
        raise Unsupported
    if name in ("any", "all"):
        flags = Array(BOOL, x.dims, lambda at: converted(x.at(at), x.dtype, BOOL))
        total = contractions.reduce(k, flags, axes, combine, "", dtype=INDEX)
        needed = ONE if name == "any" else k.product([x.dims[axis] for axis in axes])
        result = k.computed(total.dims, lambda at: Apply(operator.ge, (total.at(at), needed)))
    elif combine.identity is None and len(axes) == len(x.dims) > 1:
        result = total = _extreme_by_rows(k, x, combine)
    else:
        result = total = contractions.reduce(k, x, axes, combine, k.hint, dtype=wanted)
    if name == "mean":
        count = converted(k.product([x.dims[axis] for axis in axes]), INDEX, wanted)
        result = k.computed(total.dims, lambda at: Apply(operator.truediv, (total.at(at), count)))
    return with_axes(result, axes, len(x.dims)) if keepdims else result


@lowers(np.count_nonzero)
def _count_nonzero(k: Operations, a: Operand, axis: Operand = None) -> Array:
    x = k.value(a)
    flags = Array(BOOL, x.dims, lambda at: converted(x.at(at), x.dtype, BOOL))
    return contractions.reduce(k, flags, axes_of(axis, x), np.add, k.hint, k.memory_order(x), INDEX)


@lowers(retry_if_nan)
def _retry_if_nan(k: Operations, *results: Operand) -> None:
    nans = Load(k.let(ZERO, INDEX, "nans"))

    def count(x: Array, at: Indices) -> None:
        k.add(Store(nans, Apply(np.int64, (Apply(operator.ne, (x.at(at),) * 2),)), accumulates=True))

    for x in map(k.value, results):
        k.nest(x.dims, functools.partial(count, x), k.memory_order(x))
    k.add(Bail(Apply(Support("needs_guards", "guards"), (Whole(WORKSPACE), nans))))


@lowers(np.argmax, np.argmin)
def _position_of_extreme(k: Operations, a: Operand, axis: Operand = None) -> Array:
    """The first position that holds the extreme, which is NaN if any element is."""
    x = k.real(a)
    along, extreme = one_axis(axis, x), np.maximum if k.op.function is np.argmax else np.minimum
    best = with_axes(contractions.reduce(k, x, [along], extreme, "best"), [along], len(x.dims))

    def candidate(at: Indices) -> Expr:
        own = x.at(at)
        wins = Apply(operator.or_, (Apply(operator.eq, (own, best.at(at))), Apply(operator.ne, (own, own))))
        return Apply(CHOOSE, (wins, at[along], x.dims[along]))

    return contractions.reduce(
        k, Array(INDEX, x.dims, candidate), [along], np.minimum, k.hint, k.memory_order(x)
    )


@lowers(helpers.unbroadcast, helpers.unbroadcast_stored)
def _unbroadcast(k: Operations, x_b: Operand, x: Operand) -> Array:
    wide, dims = k.value(x_b), tuple(map(k.canonical, k.value(x).dims))
    if len(wide.dims) < len(dims):
        wide = with_axes(wide, list(range(len(dims) - len(wide.dims))), len(dims))
    extra = len(wide.dims) - len(dims)
    axes = [
        axis
        for axis, n in enumerate(wide.dims)
        if (axis < extra or dims[axis - extra] == 1) and k.canonical(n) != 1
    ]
    if axes:
        wide = with_axes(contractions.reduce(k, wide, axes, np.add, k.hint), axes, len(wide.dims))
    result = k.stretched(wide, dims)
    return result if (axes or dims) and result.buffer and wide.dims[extra:] == dims else k.held(result)
