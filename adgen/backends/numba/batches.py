"""Makes a nest of a counted loop whose passes are independent, as in `vmap`, so threads can share it.

for i in range(1, n):               for i0 in range(n - 1):
    for j in range(m):                  for j in range(m):
        y[i, j] = exp(x[i, j])              y[i0 + 1, j] = exp(x[i0 + 1, j])
"""

from adgen.backends.nests.loops import (
    Affine,
    Control,
    Effects,
    Nest,
    Statement,
    bodies,
    effects_of,
    is_branch,
    range_of,
    rewrite,
)
from adgen.backends.numba.emitter import ZERO
from adgen.backends.numba.threads import passes_share_nothing


def _bounds(statement: Statement) -> tuple[Affine, Affine] | None:
    """Of a loop that counts up by one, around some other loop."""
    if not (bounds := range_of(statement)) or bounds[2] != 1:
        return None
    is_outer = any(bodies(inner) and not is_branch(inner) for inner in bodies(statement)[0])
    return (bounds[0], bounds[1]) if is_outer else None


def _is_independent(nest: Nest, everywhere: Effects) -> bool:
    """Unlike a nest's temporaries, an array that was made before the loop may pass values between passes."""
    effects = Effects().note(nest)
    older = (buffer for buffer in effects.written if buffer.depth < nest.index.depth)
    accesses = (access for buffer in older for access in effects.accesses[buffer])
    if not all(any(nest.index in i.variables for i in access.indices or ()) for access in accesses):
        return False
    return passes_share_nothing(nest, everywhere)


def _count_from_zero(nest: Nest, start: Affine) -> None:
    shifted = {nest.index: Affine.of(nest.index) + start}
    rewrite(nest.body, lambda expr: expr.replace(shifted.get) if isinstance(expr, Affine) else expr)
    nest.index.low, nest.index.high = ZERO, nest.extent - 1


def nest_independent_loops(kernel_body: list[Statement]) -> None:
    def visit(body: list[Statement]) -> None:
        for position, loop in enumerate(body):
            if isinstance(loop, Control) and loop.index and (bounds := _bounds(loop)):
                start, stop = bounds
                body[position] = nest = Nest(loop.index, stop - start, loop.clauses[0][1], stop - start)
                if _is_independent(nest, effects_of(kernel_body)):
                    _count_from_zero(nest, start)
                    continue
                body[position] = loop
            for inner in bodies(loop) if isinstance(loop, Control) else ():
                visit(inner)

    visit(kernel_body)
