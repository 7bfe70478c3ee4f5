"""Estimates the work of nests, in vectorised additions of one element, which take about 20 picoseconds.

One multiplication of a matrix product takes about as long.
"""

import operator
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import cast

import numpy as np

from adgen.backends.nests.loops import (
    Affine,
    Apply,
    Bail,
    Control,
    Effects,
    Expr,
    Load,
    Nest,
    Raw,
    Statement,
    Store,
    bodies,
    combined,
    expressions,
    loads_in,
    range_of,
)
from adgen.backends.numba.emitter import PRODUCT, Support
from adgen.backends.numba.scalars import OVER

_ACCESS, _DIVISION, _FUNCTION, _LOOP = 5, 8, 25, 100
_UNVECTORISED = 5  # times as much
# In a user's loop the workers are awake, so less work is worth sharing. Cheap nests there count for as much
# as their neighbours, so that all are shared or none, and each row stays in one core's cache.
_GAIN_FROM_REPEATING, _EVEN_COST = 4, 40


def _cost(expr: Expr) -> int:
    if isinstance(expr, Load):
        return _ACCESS if expr.indices else 0
    if not isinstance(expr, Apply):
        return 0
    is_division = expr.function in (operator.truediv, operator.mod, operator.floordiv, np.sqrt, OVER)
    is_function = isinstance(expr.function, np.ufunc) or expr.function is operator.pow
    is_function |= isinstance(expr.function, Support) and expr.function.module == "vector_math"
    return (_DIVISION if is_division else _FUNCTION if is_function else 1) + sum(map(_cost, expr.args))


def arithmetic_in(body: list[Statement]) -> int:
    """The cost of some statements, leaving out their memory."""
    exprs = [expr for statement in body for expr in expressions(statement)]
    return sum(map(_cost, exprs)) - sum(_cost(load) for expr in exprs for load in loads_in(expr))


def may_vectorise(nest: Nest) -> bool:
    return all(isinstance(statement, Store) for statement in nest.body)


def products_in(body: Iterable[Statement]) -> list[Raw]:
    return [each for each in body if isinstance(each, Raw) and each.code.function == PRODUCT]


def sides_of(product: Raw) -> list[Affine]:
    """The three lengths, whose product counts its multiplications."""
    return [*product.writes[0].dims, cast(Affine, product.code.args[-2])]


def as_plain_nest(nest: Nest) -> Nest:
    """For estimates. A user's loop becomes a nest if its length is known ahead, or else one pass."""
    varying = Effects().note(nest).written

    def plain(statement: Statement) -> list[Statement]:
        inside = [each for body in bodies(statement) for inner in body for each in plain(inner)]
        if isinstance(statement, Nest):
            return [replace(statement, body=inside)]
        if not isinstance(statement, Control):
            return [statement]
        inside.append(Bail(False))  # it is not vectorised
        if statement.index and (bounds := range_of(statement)) and bounds[2] in (1, -1):
            trips = (bounds[1] - bounds[0]) * bounds[2].constant
            if varying.isdisjoint(trips.variables):
                return [Nest(statement.index, trips, inside)]
        return inside

    return cast(Nest, plain(nest)[0])


def _pass_cost(nest: Nest) -> int:
    """Of one pass, leaving out its inner nests."""
    plain = [statement for statement in nest.body if not isinstance(statement, Nest)]
    cost = sum(_cost(expr) for statement in plain for expr in expressions(statement))
    cost += sum(_cost(statement.target) for statement in plain if isinstance(statement, Store))
    return cost if may_vectorise(nest) else _UNVECTORISED * cost + _LOOP * (len(nest.body) - len(plain))


def work_of(loops: list[Nest], *, repeats: bool) -> Expr:
    """Of nests side by side. Those of one extent make one term. `repeats` is for those in a user's loop."""
    terms = []
    least, factor = (_EVEN_COST, _GAIN_FROM_REPEATING) if repeats else (0, 1)
    for extent in dict.fromkeys(loop.extent for loop in loops):
        alike = [loop for loop in loops if loop.extent == extent]
        inner = [statement for loop in alike for statement in loop.body if isinstance(statement, Nest)]
        products = products_in(statement for loop in alike for statement in loop.body)
        each: list[Expr] = [Affine(factor * max(least, sum(map(_pass_cost, alike))))]
        each += [work_of(inner, repeats=repeats)] if inner else []
        each += [combined(operator.mul, sides_of(product)) for product in products]
        terms.append(Apply(operator.mul, (extent, combined(operator.add, each))))
    return combined(operator.add, terms)


def deepest_loops(nest: Nest) -> tuple[int, int]:
    """The levels of its deepest loops, and the cost of one pass of each of them."""
    costs: Counter[int] = Counter()

    def visit(loop: Nest, level: int) -> None:
        costs[level] += _pass_cost(loop)
        for inner in loop.body:
            if isinstance(inner, Nest):
                visit(inner, level + 1)

    visit(nest, 1)
    return max(costs), costs[max(costs)]
