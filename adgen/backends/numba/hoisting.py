"""Moves invariant scalars and checks out of nests, and computes each index once.

for i in range(n):                  for i in range(n):
    for j in range(m):                  row = rows[i]
        row = rows[i]                   check(row)
        check(row)                      for j in range(m):
        y[i, j] = x[row, j]                 y[i, j] = x[row, j]

A check inside a loop would stop it vectorising. One that runs needlessly only hands the work to NumPy.
"""

import operator
from typing import TypeGuard

import numpy as np

from adgen.backends.nests.loops import (
    INDEX,
    Affine,
    Apply,
    Bail,
    Buffer,
    Effects,
    Expr,
    Load,
    Nest,
    Raw,
    Statement,
    Store,
    all_statements,
    bodies,
    combined,
    effects_of,
    reads_of,
    rename,
)
from adgen.backends.numba.costs import may_vectorise

_CHECKS_IN_A_LINE = 3


def _assigned_once(body: list[Statement]) -> set[Buffer]:
    return {
        buffer
        for buffer, accesses in effects_of(body).accesses.items()
        if not buffer.dims and sum(access.writes for access in accesses) == 1
    }


def _is_definition(statement: Statement, once: set[Buffer]) -> TypeGuard[Store]:
    return isinstance(statement, Store) and statement.target.buffer in once


def _take_invariants(nest: Nest, once: set[Buffer]) -> list[Statement]:
    varying = Effects().note(nest).written
    taken: list[Statement] = []
    for statement in nest.body:
        if isinstance(statement, Bail) and varying.isdisjoint(reads_of(statement.condition)):
            taken.append(statement)
        elif _is_definition(statement, once) and varying.isdisjoint(reads_of(statement.value)):
            taken.append(statement)
            varying.remove(statement.target.buffer)
    nest.body = [statement for statement in nest.body if statement not in taken]
    return taken


def _share_indices(body: list[Statement], once: set[Buffer]) -> None:
    indices: dict[Expr, Buffer] = {}
    checks: set[Expr] = set()
    for statement in list(body):
        if isinstance(statement, Bail):
            if statement.condition in checks:
                body.remove(statement)
            checks.add(statement.condition)
        elif _is_definition(statement, once) and statement.target.buffer.dtype == INDEX:
            own = statement.target.buffer
            first = indices.setdefault(statement.value, own)
            if first is not own:
                body.remove(statement)
                rename(body, own, first)
        else:
            written = Effects().note(statement).written
            indices = {
                value: first for value, first in indices.items() if written.isdisjoint(reads_of(value))
            }
            checks = {condition for condition in checks if written.isdisjoint(reads_of(condition))}


def hoist(body: list[Statement]) -> None:
    once = _assigned_once(body)

    def visit(statements: list[Statement]) -> None:
        result: list[Statement] = []
        for statement in statements:
            for inner in bodies(statement):
                visit(inner)
            if isinstance(statement, Nest):
                _share_indices(statement.body, once)
                result += _take_invariants(statement, once)
            result.append(statement)
        statements[:] = result

    visit(body)


def _steady_sums(nest: Nest) -> list[Store]:
    """The stores of an innermost nest that add to one element on every pass, which nothing there reads."""
    effects = Effects().note(nest)
    return [
        store
        for store in nest.body
        if isinstance(store, Store)
        and store.target.indices
        and store.target.buffer.dtype == float
        and all(access.accumulates for access in effects.accesses[store.target.buffer.storage])
        and all(effects.written.isdisjoint(index.variables) for index in store.target.indices)
    ]


def keep_sums_in_scalars(body: list[Statement]) -> None:
    """A sum in memory stops its loop from being vectorised."""
    result: list[Statement] = []
    for statement in body:
        for inner in bodies(statement):
            keep_sums_in_scalars(inner)
        totals: dict[Load, Load] = {}
        if isinstance(statement, Nest) and may_vectorise(statement):
            for store in _steady_sums(statement):
                total = Load(Buffer("total", store.target.buffer.dtype, depth=statement.index.depth - 1))
                store.target = totals.setdefault(store.target, total)
        result += [*(Store(total, 0.0) for total in totals.values()), statement]
        result += [Store(place, total, accumulates=True) for place, total in totals.items()]
    body[:] = result


def _can_come_first(statement: Statement, unsettled: set[Buffer]) -> TypeGuard[Bail]:
    if not isinstance(statement, Bail) or statement.condition is True:
        return False
    return not any(buffer.dims or buffer in unsettled for buffer in reads_of(statement.condition))


def check_first(body: list[Statement]) -> None:
    """Tests what depends only on the inputs' lengths before any work, and a few conditions at a time.

    Each exit has to release the arrays that are live there, which makes late ones slow to compile.
    """
    start = 0
    while isinstance(body[start], Store | Raw) and body[start] is not body[-1]:
        start += 1
    unsettled = effects_of(body[start:]).written
    early = [each for each in body[start:] if _can_come_first(each, unsettled)]
    rest = [each for each in body[start:] if each not in early]
    conditions = [each.condition for each in early]
    groups = [conditions[i : i + _CHECKS_IN_A_LINE] for i in range(0, len(conditions), _CHECKS_IN_A_LINE)]
    body[start:] = [*(Bail(combined(operator.or_, group)) for group in groups), *rest]


def defer_checks(body: list[Statement]) -> None:
    """Counts the failures of checks that can wait, and tests the count after their nest."""
    result: list[Statement] = []
    for statement in body:
        failures = Load(Buffer("failures", INDEX))
        if isinstance(statement, Nest) and _count_failures(statement, failures):
            result += [Store(failures, Affine(0)), statement, Bail(failures)]
            continue
        for inner in bodies(statement):
            defer_checks(inner)
        result.append(statement)
    body[:] = result


def _count_failures(nest: Nest, failures: Load) -> bool:
    has_any = False
    for body in [inner for statement in all_statements([nest]) for inner in bodies(statement)]:
        for position, check in enumerate(body):
            if isinstance(check, Bail) and check.can_wait:
                body[position] = Store(failures, Apply(np.int64, (check.condition,)), accumulates=True)
                has_any = True
    return has_any
