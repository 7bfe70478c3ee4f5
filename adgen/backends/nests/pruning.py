"""Drops the stores to temporaries that nothing reads, and the nests that this leaves empty."""

from adgen.backends.nests.loops import Buffer, Nest, Statement, Store, bodies, effects_of


def remove_unread(body: list[Statement]) -> None:
    def prune(statements: list[Statement], read: set[Buffer]) -> bool:
        changed = any([prune(inner, read) for statement in statements for inner in bodies(statement)])  # noqa: C419
        count = len(statements)
        statements[:] = [
            s
            for s in statements
            if not (isinstance(s, Nest) and not s.body)
            and not (isinstance(s, Store) and not s.target.buffer.given and s.target.buffer not in read)
        ]
        return changed or len(statements) < count

    while True:
        accesses = effects_of(body).accesses
        read = {buffer for buffer, listed in accesses.items() if any(not access.writes for access in listed)}
        read |= {
            variable
            for buffer in accesses
            if not buffer.given
            for length in buffer.dims
            for variable in length.variables
        }
        if not prune(body, read):
            return
