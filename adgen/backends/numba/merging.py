"""Runs the loops of a nest as one where they cover adjacent memory, so that short rows cost nothing.

for i in range(n):              y_flat, x_flat = merged(y, 2), merged(x, 2)
    for j in range(m):          for i in range(n * m):
        y[i, j] += x[i, j]          y_flat[i] += x_flat[i]
"""

import operator
from collections.abc import Callable
from typing import Any

from adgen.backends.nests.loops import (
    INDEX,
    Affine,
    Apply,
    Buffer,
    Effects,
    Load,
    Nest,
    Raw,
    Statement,
    Store,
    Whole,
    bodies,
    combined,
    integers_in,
    loads_in,
    rewrite,
)
from adgen.backends.numba.emitter import Support

Canonical = Callable[[Affine], Affine]


def _perfect_loops(nest: Nest) -> list[Nest]:
    """The nest and those inside it, if only the last holds anything else, and that only stores."""
    if len(nest.body) == 1 and isinstance(inner := nest.body[0], Nest):
        rest = _perfect_loops(inner)
        return rest and [nest, *rest]
    return [nest] if all(isinstance(statement, Store) for statement in nest.body) else []


def _arrays_covered(loops: list[Nest], canonical: Canonical) -> list[Buffer]:
    """The arrays that these loops run through, or none unless each is run through in its own order."""
    counters = tuple(Affine.of(loop.index) for loop in loops)
    stores = [statement for statement in loops[-1].body if isinstance(statement, Store)]
    varying = Effects().note(loops[0]).written
    if any(not varying.isdisjoint(loop.extent.variables) for loop in loops):
        return []
    if any(loop.index in integers_in(store.value) for loop in loops for store in stores):
        return []
    places = [place for store in stores for place in (store.target, *loads_in(store.value))]
    moving = [place for place in places if any(varying.intersection(i.variables) for i in place.indices)]
    for place in moving:
        buffer, leading = place.buffer, place.indices[: -len(loops)]
        if place.indices[-len(loops) :] != counters or any(
            varying.intersection(i.variables) for i in leading
        ):
            return []
        if list(map(canonical, buffer.dims[1 - len(loops) :])) != [loop.key for loop in loops[1:]]:
            return []
        if buffer.is_input and not buffer.contiguous:
            return []
    covered = list(dict.fromkeys(place.buffer for place in moving))
    # What is written must have one name, since the loop's hints take different names for different memory.
    others = {place.buffer.storage for place in places if place not in moving}
    storages = [buffer.storage for buffer in covered]
    is_aliased = any(s in others or storages.count(s) > 1 for s in storages if s in varying)
    return [] if is_aliased else covered


def _as_one(loops: list[Nest], arrays: list[Buffer]) -> list[Statement]:
    size, count, index = Buffer("size", INDEX), len(loops), loops[-1].index
    views = {
        array: Buffer(
            f"{array.hint or 't'}_flat", array.dtype, (*array.dims[:-count], Affine.of(size)), given=True
        )
        for array in arrays
    }

    def change(expr: Any) -> Any:
        if isinstance(expr, Load) and expr.indices[-1:] == (Affine.of(index),):
            return Load(views[expr.buffer], (*expr.indices[:-count], Affine.of(index)))
        return expr

    rewrite(loops[-1].body, change)
    statements: list[Statement] = [Store(Load(size), combined(operator.mul, (loop.extent for loop in loops)))]
    for array, view in views.items():
        made = Apply(Support("merged", "arrays"), (Whole(array), Affine(count)))
        statements.append(Raw(Apply("{} = {}", (Whole(view), made)), (view, array)))
    return [*statements, Nest(index, Affine.of(size), loops[-1].body, is_shared=loops[0].is_shared)]


def merge_loops(body: list[Statement], canonical: Canonical) -> None:
    result: list[Statement] = []
    for statement in body:
        loops = _perfect_loops(statement) if isinstance(statement, Nest) else []
        if len(loops) > 1 and (arrays := _arrays_covered(loops, canonical)):
            result += _as_one(loops, arrays)
            continue
        for inner in bodies(statement):
            merge_loops(inner, canonical)
        result.append(statement)
    body[:] = result
