"""The type and symbolic shape of `x[index]`."""

import operator
from collections.abc import Hashable
from dataclasses import replace

from adgen.analysis.probing import probe
from adgen.analysis.traits import index_parts, is_basic
from adgen.ir.nodes import Operand, type_of, variables
from adgen.ir.types import Dim, Kind, Size, Type, array, broadcast, scalar, unknown_shape


def _length_key(part: slice) -> Hashable:
    """Equal for slices that take equally many elements from any one axis."""
    start, stop, step = part.start or 0, part.stop, part.step
    if (
        step in (None, 1)
        and type(start) is int
        and start >= 0
        and (stop is None or (type(stop) is int and stop < 0))
    ):
        return "trim", start - (stop or 0)
    return ("trim", 0) if (part.start, stop, step) == (None, None, -1) else ("slice", part.start, stop, step)


def sliced_dim(dim: Dim, part: slice) -> Dim:
    if isinstance(dim, int) and not variables(part) and part.step != 0:
        return len(range(dim)[part])
    key = _length_key(part)
    return dim if key == ("trim", 0) else Size((key, dim))


def expand_ellipsis(index: Operand, ndim: int) -> list[Operand] | None:
    """One part for each axis and each new axis, or None if there are too many. Masks must be 1-d."""
    parts = list(index_parts(index))
    missing = ndim - sum(part is not None and part is not ... for part in parts)
    if missing < 0:
        return None
    at = next((i for i, part in enumerate(parts) if part is ...), len(parts))
    return [*parts[:at], *[slice(None)] * missing, *parts[at + 1 :]]


def new_axes(index: Operand, ndim: int) -> list[int]:
    """Where an index adds axes, if that is all that it does."""
    parts = expand_ellipsis(index, ndim) or []
    if not all(part is None or (type(part) is slice and part == slice(None)) for part in parts):
        return []
    return [axis for axis, part in enumerate(parts) if part is None]


def is_integer_array(part: Operand) -> bool:
    own = type_of(part)
    return own.is_array and own.is_known and own.has_dtype("iu")


def _ranked(base: Type, index: Operand) -> Type | None:
    parts = expand_ellipsis(index, len(base.dims))
    if parts is None or not all(is_integer_array(p) or (is_basic(p) and type(p) is not str) for p in parts):
        return None
    picks = [i for i, p in enumerate(parts) if p is not None and not isinstance(p, slice)]
    fancy = any(map(is_integer_array, parts))
    if fancy and picks != list(range(picks[0], picks[-1] + 1)):
        return None
    axes, dims = iter(base.dims), list[Dim]()
    for i, part in enumerate(parts):
        if part is None:
            dims.append(1)
        elif isinstance(part, slice):
            dims.append(sliced_dim(next(axes), part))
        else:
            next(axes)
            if fancy and i == picks[0]:
                dims += broadcast(type_of(parts[k]).shape for k in picks)  # type: ignore[arg-type]
    keeps_array = dims or any(part is ... for part in index_parts(index))
    return array(base.dtype, tuple(dims)) if keeps_array else scalar(base.dtype)


def indexed_type(x: Operand, index: Operand) -> Type:
    base = type_of(x)
    if isinstance(base.items, tuple):
        return (
            base.items[index]
            if type(index) is int and -len(base.items) <= index < len(base.items)
            else Type()
        )
    if base.items is not None:
        return replace(base) if isinstance(index, slice) else base.items.with_new_sizes()
    if base.ndim is not None:
        return _ranked(base, index) or probe(operator.getitem, (x, index), {})
    parts = index_parts(index)
    may_be_container = Kind.OTHER in base.kind and type(index) is not tuple
    by_field = any(isinstance(part, str) for part in parts)
    if not is_basic(index) or by_field:
        kind = Kind.NUMERIC if Kind.OTHER in base.kind else Kind.NUMPY | Kind.ARRAY
        return Type(Kind.ANY if may_be_container else kind, None if by_field else base.dtype, unknown_shape())
    # The items of a container may differ in shape, while the rows of an array cannot.
    key = tuple(
        _length_key(p) if isinstance(p, slice) else p if p is None or p is ... or may_be_container else "row"
        for p in parts
    )
    keeps_array = any(part is None or part is ... or isinstance(part, slice) for part in parts)
    kind = Kind.ANY if may_be_container else Kind.ARRAY if keeps_array else Kind.NUMPY | Kind.ARRAY
    return Type(kind, base.dtype, frozenset([(key, base.shape)]))
