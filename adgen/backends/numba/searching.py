"""Lowers look-ups in a sorted table: `searchsorted` and `interp`."""

import operator
from collections.abc import Callable

import numpy as np

from adgen.backends.nests.loops import INDEX, Affine, Apply, Bail, Expr, Indices, Load, Raw, Whole
from adgen.backends.numba.emitter import ZERO, Array, Support, Unsupported, converted
from adgen.backends.numba.operations import Operations, lowers
from adgen.backends.numba.scalars import CHOOSE, DOUBLE
from adgen.ir.nodes import Operand, variables


def _as(k: Operations, operand: Operand, dtype: np.dtype[np.generic]) -> Array:
    if (x := k.value(operand)).dtype.kind not in "if":
        raise Unsupported
    return x if x.dtype == dtype else Array(dtype, x.dims, lambda at: converted(x.at(at), x.dtype, dtype))


def _expect_order(k: Operations, table: Whole, *, may_change: bool) -> None:
    """What NumPy gives for an unsorted table depends on how it searches. A fixed table is checked once."""
    is_settled = not may_change and (table.buffer.is_input or not table.buffer.given)
    scope = k.scopes[table.buffer.depth if is_settled else -1]
    if may_change or ("sorted", table) not in scope.known:
        scope.known["sorted", table] = True
        scope.statements.append(Bail(Apply(Support("is_out_of_order", "bisection"), (table,))))


def _finder(
    k: Operations, table: Operand, dtype: np.dtype[np.generic], is_right: bool
) -> Callable[[Expr], Affine]:
    """Gives what emits a search for one key. Each search starts where the last one ended."""
    if len((knots := k.value(table)).dims) != 1 or not np.can_cast(knots.dtype, dtype):
        raise Unsupported
    whole, last = Whole(k.whole(knots)), k.let(ZERO, INDEX, "last")
    _expect_order(k, whole, may_change=any(map(k.memory.writes, variables(table))))

    def find(key: Expr) -> Affine:
        search = Apply(Support("position_in", "bisection"), (whole, key, is_right, Load(last)))
        k.add(Raw(Apply("{} = {}", (Load(last), search)), (last,)))
        return Affine.of(k.let(Load(last), INDEX, "position"))

    return find


@lowers(np.searchsorted)
def _searchsorted(k: Operations, a: Operand, v: Operand, side: Operand = "left") -> Array:
    if type(side) is not str or side not in ("left", "right") or k.value(a).dtype.kind not in "if":
        raise Unsupported
    keys = _as(k, v, np.promote_types(k.value(a).dtype, k.value(v).dtype))
    find = _finder(k, a, keys.dtype, side == "right")
    return k.computed(keys.dims, lambda at: find(keys.at(at)))


@lowers(np.interp)
def _interp(
    k: Operations, x: Operand, xp: Operand, fp: Operand, left: Operand = None, right: Operand = None
) -> Array:
    """It rounds as NumPy's does, which has cases of its own where the formula gives NaN."""
    points, knots, values = (_as(k, each, DOUBLE) for each in (x, xp, fp))
    find = _finder(k, xp, DOUBLE, is_right=True)
    if len(values.dims) != 1 or any(end is not None and k.value(end).dims for end in (left, right)):
        raise Unsupported
    k.assume_at_least_zero((count := k.assume_equal(knots.dims[0], values.dims[0])) - 2)
    final = count - 1
    below, above = (
        values.at((at,)) if end is None else _as(k, end, DOUBLE).value
        for end, at in ((left, ZERO), (right, final))
    )

    def element(at: Indices) -> Expr:
        point = Load(k.let(points.at(at), DOUBLE, "point"))
        inside = Apply(min, (Apply(max, (find(point) - 1, ZERO)), final - 1))
        start = Affine.of(k.let(inside, INDEX, "start"))
        rise, run = (Apply(operator.sub, (y.at((start + 1,)), y.at((start,)))) for y in (values, knots))
        step = Apply(
            operator.mul,
            (Apply(operator.truediv, (rise, run)), Apply(operator.sub, (point, knots.at((start,))))),
        )
        result: Expr = Apply(operator.add, (step, values.at((start,))))
        for test, knot, value in [
            (operator.ge, final, values.at((final,))),
            (operator.gt, final, above),
            (operator.lt, ZERO, below),
        ]:
            result = Apply(CHOOSE, (Apply(test, (point, knots.at((knot,)))), value, result))
        found = Load(k.let(result, DOUBLE))
        k.bail_later_if(Apply(operator.not_, (Apply(np.isfinite, (found,)),)))
        return found

    return k.computed(points.dims, element)
