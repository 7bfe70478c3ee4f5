"""Keeps fusion from joining a nest whose passes must run in order to one that could run in parallel."""

from adgen.backends.nests.fusion import is_innermost
from adgen.backends.nests.loops import (
    Apply,
    Nest,
    Raw,
    Store,
    all_statements,
)
from adgen.backends.numba.costs import arithmetic_in, as_plain_nest, deepest_loops
from adgen.backends.numba.emitter import GREATEST

_HEAVY_ARITHMETIC = 17


def _carries_a_scalar(nest: Nest) -> bool:
    """Whether its passes replace a scalar from outside it, as a running sum or a maximum does."""
    inside = list(all_statements(nest.body))
    written = [each.target.buffer for each in inside if isinstance(each, Store) and not each.accumulates]
    written += [buffer for each in inside if isinstance(each, Raw) for buffer in each.writes]
    return any(not buffer.dims and buffer.depth < nest.index.depth for buffer in written)


def _is_heavy(nest: Nest) -> bool:
    return not is_innermost(nest) or arithmetic_in(nest.body) >= _HEAVY_ARITHMETIC


def keeps_parallel(first: Nest, second: Nest) -> bool:
    """For fusion: a light nest whose passes must run in order would hold back a heavy one."""
    is_serial = [_carries_a_scalar(first), _carries_a_scalar(second)]
    if is_serial[0] == is_serial[1]:
        return True
    serial, parallel = (first, second) if is_serial[0] else (second, first)
    if is_innermost(serial) and is_innermost(parallel) and _finds_an_extreme(serial):
        return True  # it is vectorised all the same
    return not _is_heavy(parallel) or _levels(serial) > _levels(parallel)


def _finds_an_extreme(nest: Nest) -> bool:
    values = (each.value for each in nest.body if isinstance(each, Store))
    return any(isinstance(value, Apply) and value.function == GREATEST for value in values)


def _levels(nest: Nest) -> int:
    return deepest_loops(as_plain_nest(nest))[0]
