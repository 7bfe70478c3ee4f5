"""Chooses the nests that get a second version for short rows, from `lanes` or from `pairs`."""

from collections.abc import Iterator

from adgen.backends.nests.fusion import is_innermost
from adgen.backends.nests.loops import (
    Effects,
    Nest,
    Statement,
    Store,
    all_statements,
    bodies,
    effects_of,
    reads_of,
)
from adgen.backends.numba.lanes import Blocks
from adgen.backends.numba.pairs import Pairs
from adgen.backends.numba.strips import Strips

MOST_LOOPS = 64  # in a kernel with its versions; they take most of the time to compile


def _best_version(nest: Nest, everywhere: Effects) -> Blocks | None:
    blocks = (Strips if is_innermost(nest) else Blocks)(nest, everywhere)
    options = [blocks]
    if (
        len(inner := [loop for loop in nest.body if isinstance(loop, Nest) and any(map(bodies, loop.body))])
        == 1
    ):
        # Blocks are better where the inner nest may have few passes, unless they must transpose its results.
        is_first = inner[0].key == nest.key or blocks.touches_by_row(inner[0])
        options.insert(0 if is_first else 1, Pairs(inner[0], nest, everywhere))
    return next((option for option in options if option.pays() and option.is_possible()), None)


def _candidates(body: list[Statement], everywhere: Effects) -> Iterator[tuple[list[Statement], Nest, Blocks]]:
    for statement in body:
        if isinstance(statement, Nest) and (version := _best_version(statement, everywhere)):
            yield body, statement, version
        else:
            for inner in bodies(statement):
                yield from _candidates(inner, everywhere)


def _insert_early(body: list[Statement], choice: Store, user: Statement) -> None:
    """Puts a choice as far out as its lengths are known, so that no loop allocates tiles."""
    for position, statement in enumerate(body):
        if user not in all_statements([statement]):
            continue
        if Effects().note(statement).written.isdisjoint(reads_of(choice.value)):
            return body.insert(position, choice)
        for inner in bodies(statement):
            _insert_early(inner, choice, user)


def _count_loops(body: list[Statement]) -> int:
    return sum(isinstance(statement, Nest) for statement in all_statements(body))


def _depth(statement: Statement) -> int:
    return max((1 + _depth(inner) for body in bodies(statement) for inner in body), default=0)


def add_versions(body: list[Statement]) -> None:
    """The deepest nests come first, for as long as the kernel stays quick to compile."""
    found = list(_candidates(body, effects_of(body)))
    for home, nest, version in sorted(found, key=lambda candidate: -_depth(candidate[1])):
        statements = version.versions()
        if _count_loops(body) + _count_loops(statements) - _count_loops([nest]) <= MOST_LOOPS:
            position = home.index(nest)
            home[position : position + 1] = statements
            if choice := version.choice():
                _insert_early(home if nest.is_shared else body, choice, statements[0])
