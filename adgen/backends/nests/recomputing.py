"""Recomputes cheap values where fusion could not bring their uses together, in place of a large temporary.

for i in range(n):              for i in range(n):
    t[i] = x[i] - y[i]              ...
    ...                         for i in range(n):
for i in range(n):                  z[i + 1] += 2.0 * (x[i] - y[i])
    z[i + 1] += 2.0 * t[i]
"""

import operator
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from adgen.backends.nests.loops import (
    Affine,
    Apply,
    Buffer,
    Effects,
    Expr,
    Load,
    Nest,
    Statement,
    Store,
    bodies,
    expressions,
    rewrite,
    rewrite_expression,
)

_CHEAP = (operator.add, operator.sub, operator.mul, operator.neg)
_MOST_OPERATIONS = 8
_MOST_ARRAYS = 2  # of the temporary's own size, read in its place
Path = tuple[Statement, ...]  # a statement, after those that enclose it


class Costs:
    """What is worth recomputing on a CPU. A backend for other hardware has a subclass."""

    def is_cheap(self, function: Any) -> bool:
        return function in _CHEAP

    def pays(self, buffer: Buffer, sources: Collection[Buffer], home: Path, reads: list[Path]) -> bool:
        """Whether each of `reads` had better read `sources` than what `home` stores in `buffer`."""
        arrays = sum(len(source.dims) >= len(buffer.dims) for source in sources)
        return arrays <= _MOST_ARRAYS and len(reads) <= 2


class _TooDear(Exception):
    pass


class _Survey:
    def __init__(self, body: list[Statement], costs: Costs) -> None:
        self.costs = costs
        self.reads: defaultdict[Buffer, list[Path]] = defaultdict(list)
        self.writes: defaultdict[Buffer, list[Path]] = defaultdict(list)
        self.start: dict[Statement, int] = {}
        self.end: dict[Statement, int] = {}
        self._visit(body, ())

    def _visit(self, body: list[Statement], outer: Path) -> None:
        for statement in body:
            path, effects = (*outer, statement), Effects()
            self.start[statement] = len(self.start)
            for expr in expressions(statement):
                effects.read(expr)
            for buffer in effects.accesses:
                self.reads[buffer].append(path)
            for buffer in () if bodies(statement) else Effects().note(statement).written:
                self.writes[buffer].append(path)
            for inner in bodies(statement):
                self._visit(inner, path)
            self.end[statement] = len(self.start)

    def definition(self, buffer: Buffer) -> Store | None:
        """The one store that fills a temporary, element by element, in loops over its own axes."""
        if buffer.given or buffer.pinned or len(self.writes[buffer]) != 1:
            return None
        *outer, store = self.writes[buffer][0]
        counters = {Affine.of(nest.index) for nest in outer if isinstance(nest, Nest)}
        if not isinstance(store, Store) or store.accumulates or not counters:
            return None
        indices = [index for index in store.target.indices if index != 0]
        return store if len(indices) == len(counters) and set(indices) == counters else None

    def spans_nests(self, buffer: Buffer) -> bool:
        return len({_outermost_nest(path) for path in self.reads[buffer] + self.writes[buffer]}) > 1

    def _without_scalars(self, expr: Expr) -> Any:
        """Writes out the scalars that a nest computes on the way to an element."""

        def change(part: Any) -> Any:
            paths = self.writes[part.buffer] if isinstance(part, Load) and not part.buffer.dims else []
            if len(paths) == 1 and isinstance(store := paths[0][-1], Store) and _depth(paths[0]):
                return self._without_scalars(store.value)
            return part

        return rewrite_expression(expr, change)

    def expanded(self, load: Load, budget: list[int]) -> Expr:
        store = self.definition(load.buffer)
        assert store
        renaming = {
            own.variables[0]: index
            for own, index in zip(store.target.indices, load.indices, strict=True)
            if own.terms
        }

        def expand(expr: Expr) -> Expr:
            if isinstance(expr, Apply):
                budget[0] -= 1
                if not self.costs.is_cheap(expr.function) or budget[0] < 0:
                    raise _TooDear
                return Apply(expr.function, tuple(map(expand, expr.args)))
            is_fused = (
                isinstance(expr, Load) and self.definition(expr.buffer) and not self.spans_nests(expr.buffer)
            )
            return self.expanded(expr, budget) if isinstance(expr, Load) and is_fused else expr

        renamed: Expr = rewrite_expression(
            self._without_scalars(store.value),
            lambda e: e.replace(renaming.get) if isinstance(e, Affine) else e,
        )
        return expand(renamed)

    def holds_until(self, source: Buffer, store: Path, read: Path) -> bool:
        """Whether nothing writes to a source between the temporary's store and one of its reads."""
        last = next(statement for statement in read if statement not in store)
        for path in self.writes[source]:
            is_in_same_loops = _outermost_nest(path) is _outermost_nest(store)
            if is_in_same_loops and not (len(self.writes[source]) == 1 and _keeps_every_pass(path)):
                return False
            if self.start[store[-1]] < self.start[path[-1]] < self.end[last]:
                return False
        return True


def _outermost_nest(path: Path) -> Statement:
    return next((statement for statement in path if isinstance(statement, Nest)), path[-1])


def _keeps_every_pass(path: Path) -> bool:
    """Whether a statement stores to another element on each pass of its nests."""
    indices = path[-1].target.indices if isinstance(path[-1], Store) and not path[-1].accumulates else ()
    return all(Affine.of(nest.index) in indices for nest in path if isinstance(nest, Nest))


def _depth(path: Path) -> int:
    return sum(isinstance(statement, Nest) for statement in path)


def _try(survey: _Survey, buffer: Buffer) -> bool:
    store = survey.definition(buffer)
    if store is None or not survey.reads[buffer] or not survey.spans_nests(buffer):
        return False
    (home,) = survey.writes[buffer]
    reads = [path for path in survey.reads[buffer] if _outermost_nest(path) is not _outermost_nest(home)]
    try:
        sources = Effects()
        sources.read(survey.expanded(store.target, [_MOST_OPERATIONS]))
    except _TooDear:
        return False
    if any(_depth(path) != _depth(home) or not isinstance(path[-1], Store) for path in reads):
        return False
    if not survey.costs.pays(buffer, sources.accesses, home, reads):
        return False
    if not all(survey.holds_until(source, home, path) for source in sources.accesses for path in reads):
        return False

    def change(expr: Any) -> Any:
        return (
            survey.expanded(expr, [_MOST_OPERATIONS])
            if isinstance(expr, Load) and expr.buffer is buffer
            else expr
        )

    rewrite([path[-1] for path in dict.fromkeys(reads)], change)
    return True


def recompute(body: list[Statement], costs: Costs | None = None) -> bool:
    """Says whether it changed anything."""
    survey = first = _Survey(body, costs or Costs())
    for buffer in reversed(list(survey.writes)):
        if buffer.dims and _try(survey, buffer):
            survey = _Survey(body, survey.costs)
    return survey is not first
