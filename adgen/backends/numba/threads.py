"""Marks the nests whose passes may be shared among threads. The printer makes each a function of its own.

for i in range(n):              failed, total = in_parts(workspace, "f_part", n, 40 * n, (x,), (total,))
    total += exp(x[i])

A call with little work runs as one part, on the caller's thread.
"""

import operator
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from adgen.backends.nests.fusion import are_apart
from adgen.backends.nests.loops import (
    INDEX,
    Affine,
    Apply,
    Bail,
    Buffer,
    Control,
    Effects,
    Expr,
    Load,
    Nest,
    Raw,
    Statement,
    Store,
    all_statements,
    assignment,
    bodies,
    combined,
    effects_of,
    expressions,
    is_branch,
)
from adgen.backends.numba.emitter import ZERO, Support
from adgen.backends.numba.scalars import OVER

# Work is counted in vectorised additions of one element, which take about 20 picoseconds.
_ACCESS, _DIVISION, _FUNCTION, _LOOP = 5, 8, 25, 100
_UNVECTORISED = 5  # times as much
_LEAST_COST = 17  # of an element; below that a nest only fills or copies memory
_LEAST_COST_IN_A_LOOP = 35  # where a short nest would feel the call, on each pass
_MOST_NESTS = 6  # in a kernel, since each takes a while to compile
WORKSPACE = Buffer("workspace", INDEX, given=True)
PART, PARTS = Buffer("part", INDEX, given=True), Buffer("parts", INDEX, given=True)


@dataclass(eq=False)
class Threaded(Control):
    """Its one clause holds a nest, in all its versions, under a head that gives its length and its work."""

    sums: list[Buffer] = field(default_factory=list)  # that the parts add to

    def shared(self) -> list[Buffer]:
        """What the parts take from the kernel, besides their sums, once their own arrays are allocated."""
        body = self.clauses[0][1]
        effects = effects_of(body)
        own = [each.writes[0] for each in all_statements(body) if isinstance(each, Raw)]
        own += [buffer for buffer in effects.written if not buffer.dims]
        return [b for b in effects.accesses if b not in (*own, *self.sums, WORKSPACE, PART, PARTS)]


def passes_of(nest: Nest) -> tuple[tuple[Affine, Affine], list[Statement]]:
    """The start and the stop of the passes that this thread runs, and the statement that finds them."""
    if not nest.is_shared:
        return (ZERO, nest.extent), []
    start, stop = Buffer("start", INDEX), Buffer("stop", INDEX)
    bounds = Affine.of(start), Affine.of(stop)
    own = Apply(Support("share", "parts"), (nest.extent, Affine.of(PART), Affine.of(PARTS)))
    return bounds, [Raw(assignment(bounds, own), (start, stop))]


def _cost(expr: Expr) -> int:
    if isinstance(expr, Load):
        return _ACCESS if expr.indices else 0
    if not isinstance(expr, Apply):
        return 0
    is_division = expr.function in (operator.truediv, operator.mod, operator.floordiv, np.sqrt, OVER)
    is_function = isinstance(expr.function, np.ufunc) or expr.function is operator.pow
    is_function |= isinstance(expr.function, Support) and expr.function.module == "vector_math"
    return (_DIVISION if is_division else _FUNCTION if is_function else 1) + sum(map(_cost, expr.args))


def may_vectorise(nest: Nest) -> bool:
    return all(isinstance(statement, Store) for statement in nest.body)


def _pass_cost(nest: Nest) -> int:
    """Of one pass, leaving out its inner nests."""
    plain = [statement for statement in nest.body if not isinstance(statement, Nest)]
    cost = sum(_cost(expr) for statement in plain for expr in expressions(statement))
    cost += sum(_cost(statement.target) for statement in plain if isinstance(statement, Store))
    return cost if may_vectorise(nest) else _UNVECTORISED * cost + _LOOP * (len(nest.body) - len(plain))


def _work(loops: list[Nest]) -> Expr:
    """Of nests side by side. Those of one extent make one term."""
    terms = []
    for extent in dict.fromkeys(loop.extent for loop in loops):
        alike = [loop for loop in loops if loop.extent == extent]
        inner = [statement for loop in alike for statement in loop.body if isinstance(statement, Nest)]
        own = Affine(sum(map(_pass_cost, alike)))
        terms.append(
            Apply(operator.mul, (extent, Apply(operator.add, (own, _work(inner))) if inner else own))
        )
    return combined(operator.add, terms)


def _sums(nest: Nest, everywhere: Effects) -> list[Buffer] | None:
    """What the passes add to in common, or None if they depend on each other in any other way."""
    effects, sums = Effects().note(nest), []
    private = effects.made_afresh(nest.index, everywhere)
    for buffer, accesses in effects.accesses.items():
        if buffer not in effects.written - private or (buffer.dims and are_apart(nest, buffer, effects)):
            continue
        if not all(access.accumulates for access in accesses) or buffer.dtype.kind == "b":
            return None
        sums.append(buffer)
    return sums


def _promise(nest: Nest) -> tuple[int, int]:
    """The levels of its deepest loops, and the cost of one pass of each of them."""
    costs: Counter[int] = Counter()

    def visit(loop: Nest, level: int) -> None:
        costs[level] += _pass_cost(loop)
        for inner in loop.body:
            if isinstance(inner, Nest):
                visit(inner, level + 1)

    visit(nest, 1)
    return max(costs), costs[max(costs)]


def _is_candidate(nest: Nest) -> bool:
    inside = list(all_statements([nest]))
    effects = Effects().note(nest)
    lengths = [loop.extent for loop in inside if isinstance(loop, Nest)]
    lengths += [length for buffer in effects.accesses for length in buffer.dims]
    return bool(nest.extent.terms) and all(effects.written.isdisjoint(each.variables) for each in lengths)


def passes_share_nothing(nest: Nest, everywhere: Effects) -> bool:
    return _is_candidate(nest) and _sums(nest, everywhere) == []


@dataclass
class _Place:
    home: list[Statement]
    nest: Nest
    levels: int  # of loops down to its deepest, with the user's own around it
    cost: int


def _outermost(body: list[Statement], loops: int) -> Iterator[_Place]:
    """The largest nests that call no library, which may have threads of its own."""
    for statement in body:
        if isinstance(statement, Nest) and all(
            isinstance(each, Store | Bail | Nest) for each in all_statements([statement])
        ):
            levels, cost = _promise(statement)
            yield _Place(body, statement, loops + levels, cost)
        else:
            for inner in bodies(statement):
                yield from _outermost(inner, loops + (not is_branch(statement)))


def _calls_blas(expr: Expr) -> bool:
    if not isinstance(expr, Apply):
        return False
    is_call = isinstance(expr.function, Support) and expr.function.module == "blas"
    return is_call or any(map(_calls_blas, expr.args))


def mark_threaded(body: list[Statement]) -> None:
    """Only the deepest nests: beside those, the others are not worth compiling apart."""
    if any(isinstance(each, Raw) and _calls_blas(each.code) for each in all_statements(body)):
        return  # its threads keep the cores busy for long after each call
    everywhere, count = effects_of(body), 0
    places = sorted(_outermost(body, 0), key=lambda place: (-place.levels, -place.cost))
    for place in places:
        nest = place.nest
        if count == _MOST_NESTS or place.levels < places[0].levels:
            return
        is_single_in_a_loop = _promise(nest)[0] == 1 < place.levels
        least = _LEAST_COST_IN_A_LOOP if is_single_in_a_loop else _LEAST_COST
        if place.cost >= least and _is_candidate(nest) and (sums := _sums(nest, everywhere)) is not None:
            nest.is_shared, count = True, count + 1
            head = Apply("{}, {}", (nest.extent, _work([nest])))
            place.home[place.home.index(nest)] = Threaded([(head, [nest])], sums=sums)
