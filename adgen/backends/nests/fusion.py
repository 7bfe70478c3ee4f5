"""Fuses loop nests of equal extent, from the outside in.

for i in range(n):          for i in range(n):
    t[i] = x[i] - y[i]          t[i] = x[i] - y[i]
for i in range(n):              total += t[i] * t[i]
    total += t[i] * t[i]

Fusing outer loops alone makes a row's whole computation, forward and reverse, run while the row is in cache.
"""

import itertools
from collections.abc import Callable

from adgen.backends.nests.loops import (
    Access,
    Affine,
    Buffer,
    Control,
    Effects,
    Nest,
    Raw,
    Statement,
    bodies,
    rename,
)

Noted = list[tuple[Statement, Effects]]
Limit = Callable[[Nest, Nest], bool]  # whether the hardware could run two nests as one


def is_innermost(nest: Nest) -> bool:
    return not any(isinstance(statement, Nest | Control | Raw) for statement in nest.body)


def _commute(
    first: Access, second: Access, index: Buffer, varying: set[Buffer], both_innermost: bool
) -> bool:
    """Whether the second may run for one value of `index` before the first has run for later ones."""
    if not (first.writes or second.writes):
        return True
    if first.indices is None or second.indices is None:
        return False
    for a, b in zip(first.indices, second.indices, strict=True):
        if varying.isdisjoint(set(a.variables + b.variables) - {index}):
            in_step = a == b and index in a.variables
            if in_step or (index not in a.variables and not (a - b).terms and a != b):
                return True
    # Sums into neighbouring elements may be reordered, but in one loop they would stop it vectorising.
    moves = any(index in i.variables for i in first.indices + second.indices)
    return first.accumulates and second.accumulates and not (both_innermost and moves)


def has_independent_passes(nest: Nest) -> bool:
    """Whether no pass of an innermost loop touches an element of an array that another pass writes."""
    effects = Effects().note(nest)
    return all(are_apart(nest, buffer, effects) for buffer in effects.written if buffer.dims or buffer.base)


def can_interleave(nest: Nest, buffers: set[Buffer]) -> bool:
    """Whether, for all that they do to these buffers, the passes of a nest may run in any order."""
    effects = Effects().note(nest)
    pairs = (pair for b in buffers for pair in itertools.product(set(effects.accesses[b]), repeat=2))
    return all(_commute(a, b, nest.index, effects.written, False) for a, b in pairs)


def are_apart(nest: Nest, buffer: Buffer, effects: Effects) -> bool:
    """Whether no pass of a nest, which has these effects, touches an element that another writes."""
    accesses = {access._replace(accumulates=False) for access in effects.accesses[buffer]}
    pairs = itertools.product(accesses, repeat=2)
    return all(_commute(a, b, nest.index, effects.written, True) for a, b in pairs)


def _can_fuse(first: Nest, before: Effects, second: Nest, after: Effects) -> bool:
    varying = before.written | after.written
    both_innermost = is_innermost(first) and is_innermost(second)
    renamed = {second.index: Affine.of(first.index)}.get
    for buffer in varying & before.accesses.keys() & after.accesses.keys():
        later = {
            Access(a.indices and tuple(i.replace(renamed) for i in a.indices), *a[1:])
            for a in after.accesses[buffer]
        }
        if not all(
            _commute(a, b, first.index, varying, both_innermost)
            for a in set(before.accesses[buffer])
            for b in later
        ):
            return False
    return True


def _is_read(effects: Effects, buffer: Buffer) -> bool:
    return any(not access.writes for access in effects.accesses[buffer])


def _split_around(first: Effects, between: Noted, second: Effects) -> tuple[Noted, Noted] | None:
    """The statements to run before two nests and those to run after, or None if one must stay between."""
    ahead: Noted = []
    behind: Noted = []
    delayed = Effects().include(first) if between else first
    for statement, effects in between:
        if not delayed.conflicts(effects):
            ahead.append((statement, effects))
        elif effects.bails or effects.conflicts(second):
            return None
        else:
            behind.append((statement, effects))
            delayed.include(effects)
    return ahead, behind


def _fuse_last(done: Noted, nest: Nest, effects: Effects, joins_unrelated: bool, allows: Limit) -> bool:
    """Joins a nest to an earlier one, preferring the latest whose results it uses."""
    alike = {i: s for i, (s, _) in enumerate(done) if isinstance(s, Nest) and s.key == nest.key}
    arrays = {buffer for buffer in effects.accesses if buffer.dims}
    candidates = [i for i in alike if not arrays.isdisjoint(done[i][1].accesses)]
    candidates.sort(key=lambda i: any(_is_read(effects, buffer) for buffer in arrays & done[i][1].written))
    if joins_unrelated and not candidates and is_innermost(nest):
        candidates = [i for i, other in alike.items() if is_innermost(other)][-1:]
    for position in reversed(candidates):
        earlier, before = alike[position], done[position][1]
        if not allows(earlier, nest):
            continue
        split = _split_around(before, done[position + 1 :], effects)
        if split is None or not _can_fuse(earlier, before, nest, effects):
            continue
        ahead, behind = split
        rename(nest.body, nest.index, earlier.index)
        earlier.body += nest.body
        for statement in nest.body:
            before.note(statement)
        done[position:] = [*ahead, (earlier, before), *behind]
        return True
    return False


def _sweep(body: list[Statement], allows: Limit, *, joins_unrelated: bool) -> bool:
    done: Noted = []
    for statement in body:
        effects = Effects().note(statement)
        if not (
            isinstance(statement, Nest) and _fuse_last(done, statement, effects, joins_unrelated, allows)
        ):
            done.append((statement, effects))
    has_fused = len(done) < len(body)
    body[:] = [statement for statement, _ in done]
    return has_fused


def fuse(body: list[Statement], allows: Limit = lambda first, second: True) -> None:
    for _ in range(3):  # one fusion can make another possible
        if not _sweep(body, allows, joins_unrelated=False):
            break
    # One loop compiles faster than two. That comes last, since it can stand in the way of a useful fusion.
    _sweep(body, allows, joins_unrelated=True)
    for statement in body:
        for inner in bodies(statement):
            fuse(inner, allows)
