"""Takes the arithmetic out of a loop that gathers, scatters or checks, so that it can be vectorised.

for i in range(n):                  for first in range(0, n, 64):
    check(rows[i])                      for lane in range(count):
    total += exp(x[rows[i]])                check(rows[first + lane])
                                            item[lane] = x[rows[first + lane]]
                                        for lane in range(count): total += exp(item[lane])
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from adgen.backends.nests.loops import (
    Apply,
    Buffer,
    Effects,
    Load,
    Nest,
    Statement,
    Store,
    rewrite_expression,
)
from adgen.backends.numba.costs import arithmetic_in
from adgen.backends.numba.lanes import Blocks

_LEAST_ARITHMETIC = 16  # in a loop of its own, which must fetch its operands and store its results


class Strips(Blocks):
    """Blocks of an innermost nest. They suit any length, so the nest needs no other version."""

    def __init__(self, nest: Nest, everywhere: Effects) -> None:
        super().__init__(nest, everywhere)
        self.room = self.lanes
        self.vectorised: set[Statement] = set()

    def _temporary(self, like: Buffer) -> Load:
        self.private.add(buffer := Buffer(f"{like.hint or 't'}_item", like.dtype))
        return Load(buffer)

    def _taken_apart(self, statement: Statement) -> Iterator[Statement]:
        """Its gathers and its scatter become statements of their own."""
        if not isinstance(statement, Store) or arithmetic_in([statement]) < _LEAST_ARITHMETIC / 2:
            yield statement
            return
        gathered: dict[Load, Load] = {}

        def change(expr: Any) -> Any:
            if isinstance(expr, Load) and self.is_indirect(expr) and expr not in gathered:
                gathered[expr] = self._temporary(expr.buffer)
            return gathered.get(expr, expr)

        value = rewrite_expression(statement.value, change)
        yield from (Store(item, place) for place, item in gathered.items())
        if self.is_indirect(statement.target) and isinstance(value, Apply):
            yield Store(item := self._temporary(statement.target.buffer), value)
            value = item
        yield replace(statement, value=value)

    def _in_few_runs(self, body: list[Statement]) -> Iterator[list[Statement]]:
        """Scalar work and the rest in turn, each for as long as any can run. Scalar work keeps its order."""
        pending = [(each, Effects().note(each), super(Strips, self).is_scalar_work(each)) for each in body]
        for wants_scalar in itertools.cycle([True, False]):
            run, delayed, is_stuck = [], Effects(), False
            for statement, effects, is_scalar in pending:
                if is_scalar == wants_scalar and not is_stuck and not delayed.conflicts(effects):
                    run.append(statement)
                else:
                    delayed.include(effects)
                    is_stuck |= is_scalar and wants_scalar
            if not wants_scalar and arithmetic_in(run) >= _LEAST_ARITHMETIC:
                self.vectorised.update(run)
            yield run
            if not (pending := [item for item in pending if item[0] not in run]):
                return

    def is_scalar_work(self, statement: Statement) -> bool:
        return statement not in self.vectorised

    def pays(self) -> bool:
        if not self.nest.extent.terms or not self.is_possible():
            return False
        if not any(self.is_indirect(touch.place) for touch in self.touches):
            return False
        body = [part for statement in self.nest.body for part in self._taken_apart(statement)]
        self.nest = replace(self.nest, body=[each for run in self._in_few_runs(body) for each in run])
        return bool(self.vectorised)

    def choice(self) -> None:
        return None

    def versions(self) -> list[Statement]:
        self.widen()
        return self.in_blocks()
