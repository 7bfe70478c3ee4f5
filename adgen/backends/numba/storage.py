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
    Control,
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


def _lasting(body: list[Statement]) -> set[Buffer]:
    """Arrays from before one of the user's loops, of which a pass may read what an earlier one stored."""
    found = set()
    for loop in (each for each in all_statements(body) if isinstance(each, Control) and each.index):
        for buffer, accesses in Effects().note(loop).accesses.items():
            first = {access.indices: access.writes for access in reversed(accesses)}
            if loop.index and buffer.depth < loop.index.depth and not all(first.values()):
                found.add(buffer)
    return found


def contract(body: list[Statement]) -> None:
    """Drops each axis that only one loop ever indexes, and splits short arrays into scalars."""
    dropped: dict[Buffer, list[int]] = {}
    pieces: dict[Buffer, dict[Indices, Buffer]] = {}
    loops = {statement.index: statement for statement in all_statements(body) if isinstance(statement, Nest)}
    lasting = _lasting(body)
    for buffer, accesses in effects_of(body).accesses.items():
        every = [access.indices for access in accesses if access.indices is not None]
        if buffer.given or buffer.pinned or not buffer.dims or len(every) < len(accesses):
            continue
        dropped[buffer] = [
            axis
            for axis, index in enumerate(every[0])
            if buffer not in lasting
            and all(other[axis] == index for other in every)
            and len(index.terms) == 1
            and index.terms[0][0] in loops
        ]
        rest = [index for other in every for axis, index in enumerate(other) if axis not in dropped[buffer]]
        # A branch that never runs may read past the end, and no scalar stands for that element.
        stored = {access.indices for access in accesses if access.writes}
        if rest and not any(index.terms for index in rest) and stored.issuperset(every):
            pieces[buffer] = {}

    def change(expr: Any) -> Any:
        if not isinstance(expr, Load) or expr.buffer not in dropped:
            return expr
        buffer = expr.buffer
        indices = tuple(index for axis, index in enumerate(expr.indices) if axis not in dropped[buffer])
        if buffer not in pieces:
            return Load(buffer, indices)
        hint = buffer.hint and "_".join(
            [buffer.hint, *(str(index.constant) for index in indices if buffer.dims != (1,) * len(indices))]
        )
        piece = Buffer(hint, buffer.dtype, depth=buffer.depth, named=buffer.named)
        return Load(pieces[buffer].setdefault(indices, piece))

    rewrite(body, change)
    for buffer, axes in dropped.items():
        buffer.dims = tuple(length for axis, length in enumerate(buffer.dims) if axis not in axes)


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


def allocation(buffer: Buffer, *, in_workspace: bool = True) -> Raw:
    shape, dtype = packed(buffer.dims), buffer.dtype.type
    made = (
        Apply(Support("scratch", "arrays"), (Whole(WORKSPACE), shape, dtype))
        if in_workspace
        else Apply(Support("new_array", "arrays"), (shape, dtype))
    )
    return Raw(Apply("{} = {}", (Whole(buffer), made)), (buffer,))


def _own_to_parts(body: list[Statement]) -> dict[Buffer, Threaded]:
    """The buffers that only one threaded nest touches. Each of its parts must have its own."""
    everywhere = effects_of(body).accesses
    return {
        buffer: statement
        for statement in all_statements(body)
        if isinstance(statement, Threaded)
        for buffer, accesses in Effects().note(statement).accesses.items()
        if len(accesses) == len(everywhere[buffer]) and not buffer.pinned
    }


def allocate(body: list[Statement]) -> None:
    """Allocates each buffer as far out as its lengths are known, so that loops allocate nothing."""
    placed: set[Buffer] = set()
    returned, owners = Effects().note(body[-1]).accesses, _own_to_parts(body)

    def visit(statements: list[Statement], runs_once: bool, inside: Threaded | None) -> None:
        result: list[Statement] = []
        for statement in statements:
            effects = Effects().note(statement)
            for buffer in effects.accesses:
                if not buffer.dims or buffer.given or buffer in placed or owners.get(buffer) is not inside:
                    continue
                if all(effects.written.isdisjoint(length.variables) for length in buffer.dims):
                    placed.add(buffer)
                    result.append(allocation(buffer, in_workspace=runs_once and buffer not in returned))
            for inner in bodies(statement):
                if isinstance(statement, Threaded):
                    visit(inner, True, statement)
                else:
                    visit(inner, runs_once and is_branch(statement), inside)
            result.append(statement)
        statements[:] = result

    visit(body, True, None)
    body.insert(0, Store(Load(WORKSPACE, (Affine(0),)), Affine(64)))
