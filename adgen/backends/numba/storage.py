"""Shrinks temporaries after fusion, and places their allocations.

for i in range(n):              for i in range(n):
    t[i] = x[i] - y[i]              t = x[i] - y[i]
    total += t[i] * t[i]            total += t * t
"""

from collections import Counter
from typing import Any

from adgen.backends.nests.loops import (
    Access,
    Affine,
    Apply,
    Buffer,
    Effects,
    Indices,
    Load,
    Nest,
    Raw,
    Statement,
    Store,
    Whole,
    all_statements,
    bodies,
    effects_of,
    is_branch,
    packed,
    rewrite,
)
from adgen.backends.numba.emitter import Support
from adgen.backends.numba.threads import WORKSPACE, Threaded


def contract(body: list[Statement]) -> None:
    """Drops each axis that only one loop ever indexes, and splits short arrays into scalars."""
    kept: dict[Buffer, list[int]] = {}
    pieces: dict[Buffer, dict[Indices, Buffer]] = {}
    loops = {statement.index: statement for statement in all_statements(body) if isinstance(statement, Nest)}
    for buffer, accesses in effects_of(body).accesses.items():
        every = [access.indices for access in accesses if access.indices is not None]
        if buffer.given or buffer.pinned or not buffer.dims or len(every) < len(accesses):
            continue
        dropped = [
            axis
            for axis, index in enumerate(every[0])
            if all(other[axis] == index for other in every)
            and len(index.terms) == 1
            and index.terms[0][0] in loops
        ]
        rest = [index for other in every for axis, index in enumerate(other) if axis not in dropped]
        # Unrolled axes come first, so that the loops over the others read adjacent elements.
        kept[buffer] = [axis for axis in range(len(buffer.dims)) if axis not in dropped]
        kept[buffer].sort(key=lambda axis: any(other[axis].terms for other in every))
        # A branch that never runs may read past the end, and no scalar stands for that element.
        stored = {access.indices for access in accesses if access.writes}
        if rest and not any(index.terms for index in rest) and stored.issuperset(every):
            pieces[buffer] = {}

    def change(expr: Any) -> Any:
        if not isinstance(expr, Load) or expr.buffer not in kept:
            return expr
        buffer = expr.buffer
        indices = tuple(expr.indices[axis] for axis in kept[buffer])
        if buffer not in pieces:
            return Load(buffer, indices)
        hint = buffer.hint and "_".join(
            [buffer.hint, *(str(index.constant) for index in indices if buffer.dims != (1,) * len(indices))]
        )
        piece = Buffer(hint, buffer.dtype, depth=buffer.depth, named=buffer.named)
        return Load(pieces[buffer].setdefault(indices, piece))

    rewrite(body, change)
    for buffer, axes in kept.items():
        buffer.dims = tuple(buffer.dims[axis] for axis in axes)


def inline_temporaries(body: list[Statement]) -> None:
    """Puts a scalar that is read once back into its statement."""
    accesses = effects_of(body).accesses
    in_indices: set[Buffer] = {v for buffer in accesses for length in buffer.dims for v in length.variables}

    def note(expr: Any) -> Any:
        in_indices.update(expr.variables if isinstance(expr, Affine) else ())
        return expr

    rewrite(body, note)
    once = {
        b
        for b, listed in accesses.items()
        if not b.dims and Counter(listed) == Counter([Access((), True), Access((), False)])
    }
    once -= in_indices

    def visit(statements: list[Statement]) -> None:
        pending: dict[Buffer, tuple[Store, Effects]] = {}
        gone: set[Statement] = set()
        for statement in statements:
            effects = Effects().note(statement)
            if isinstance(statement, Store):
                for buffer in [b for b in pending if b in effects.accesses]:
                    source, _ = pending.pop(buffer)
                    if not isinstance(source.value, Apply) or (
                        not buffer.named and _size(source.value) + _size(statement.value) < 14
                    ):
                        rewrite([statement], lambda e, s=source: s.value if e == s.target else e)  # type: ignore[misc]
                        gone.add(source)
                effects = Effects().note(statement)
            for inner in bodies(statement):
                visit(inner)
            pending = {b: item for b, item in pending.items() if effects.written.isdisjoint(item[1].accesses)}
            if isinstance(statement, Store) and statement.target.buffer in once:
                pending[statement.target.buffer] = statement, effects
        statements[:] = [statement for statement in statements if statement not in gone]

    visit(body)


def _size(expr: Any) -> int:
    return (
        1 + sum(map(_size, expr.args))
        if isinstance(expr, Apply)
        else 1
        if isinstance(expr, Load) and expr.indices
        else 0
    )


def allocation(buffer: Buffer, *, in_workspace: bool = True, spare: Buffer | None = None) -> Raw:
    shape, dtype = packed(buffer.dims), buffer.dtype.type
    if not in_workspace:
        made = Apply(Support("new_array", "arrays"), (shape, dtype))
    elif spare:
        made = Apply(Support("in_place_of", "arrays"), (Whole(spare), Whole(WORKSPACE), shape))
    else:
        made = Apply(Support("scratch", "arrays"), (Whole(WORKSPACE), shape, dtype))
    return Raw(Apply("{} = {}", (Whole(buffer), made)), (buffer,))


def find_spares(body: list[Statement]) -> dict[Buffer, Buffer]:
    """For some of a kernel's temporaries, an earlier one that is done with, whose memory they may take."""
    noted = [Effects().note(statement) for statement in body]
    last = {buffer: effects for effects in noted for buffer in effects.accesses}
    spares: dict[Buffer, Buffer] = {}
    free: list[Buffer] = []
    seen: set[Buffer] = set()
    for effects in noted:
        # What one statement alone touches may be a row, of which each thread has its own.
        lasting = [b for b in effects.accesses if b in seen or last[b] is not effects]
        for buffer in (b for b in lasting if b.dims and not b.given and last[b] is not noted[-1]):
            if buffer not in seen and (spare := _best_spare(buffer, free)):
                free.remove(spares.setdefault(buffer, spare))
            seen.add(buffer)
        free += [buffer for buffer in lasting if buffer in seen and last[buffer] is effects]
    return spares


def _best_spare(buffer: Buffer, free: list[Buffer]) -> Buffer | None:
    """One that is likely to be as large, and was used lately, so that it is still in the cache."""
    alike = [
        other
        for other in reversed(free)
        if (other.dtype, len(other.dims), other.dims[0]) == (buffer.dtype, len(buffer.dims), buffer.dims[0])
    ]
    return max(alike, key=lambda other: other.dims == buffer.dims, default=None)


def allocate(body: list[Statement], spares: dict[Buffer, Buffer]) -> None:
    """Allocates each buffer as far out as its lengths are known, so that loops allocate nothing."""
    placed: set[Buffer] = set()
    returned, everywhere = Effects().note(body[-1]).accesses, effects_of(body)
    threaded = [each for each in all_statements(body) if isinstance(each, Threaded)]
    # Each part of a threaded nest must have its own.
    owners = {buffer: each for each in threaded for buffer in Effects().note(each).confined(everywhere)}
    outermost: set[Buffer] = set()

    def visit(statements: list[Statement], runs_once: bool, inside: Threaded | None) -> None:
        result: list[Statement] = []
        for statement in statements:
            effects = Effects().note(statement)
            for buffer in effects.accesses:
                if not buffer.dims or buffer.given or buffer in placed or owners.get(buffer) is not inside:
                    continue
                if all(effects.written.isdisjoint(length.variables) for length in buffer.dims):
                    placed.add(buffer)
                    outermost.update([buffer] if statements is body else ())
                    spare = spares.get(buffer) if {buffer, spares.get(buffer)} <= outermost else None
                    in_workspace = runs_once and buffer not in returned
                    result.append(allocation(buffer, in_workspace=in_workspace, spare=spare))
            for inner in bodies(statement):
                if isinstance(statement, Threaded):
                    visit(inner, True, statement)
                else:
                    visit(inner, runs_once and is_branch(statement), inside)
            result.append(statement)
        statements[:] = result

    visit(body, True, None)
    body.insert(0, Store(Load(WORKSPACE, (Affine(0),)), Affine(64)))
