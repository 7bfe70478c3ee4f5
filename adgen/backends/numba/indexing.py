"""Subscripts as views, with NumPy's bounds checks."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from adgen.analysis.index_types import expand_ellipsis
from adgen.analysis.traits import index_parts
from adgen.backends.nests.loops import INDEX, Affine, Apply, Indices, Load, Store
from adgen.backends.numba.emitter import ZERO, Array, Emitter, Support, Unsupported, converted
from adgen.backends.numba.scalars import CHOOSE
from adgen.ir.nodes import Operand, Var, type_of


def _from_start(emitter: Emitter, index: Affine, length: Affine) -> Affine:
    if index.is_never_negative():
        return index
    if (index * -1 - 1).is_never_negative():
        return index + length
    return emitter.integer(Apply(CHOOSE, (Apply(operator.lt, (index, ZERO)), index + length, index)), "index")


def position(emitter: Emitter, index: Affine, length: Affine, *, is_checked: bool) -> Affine:
    index = _from_start(emitter, emitter.canonical(index), length := emitter.canonical(length))
    if is_checked and not (index.is_never_negative() and (length - 1 - index).is_never_negative()):
        as_unsigned = [Apply(Support("unsigned"), (value,)) for value in (index, length)]
        emitter.bail_if(Apply(operator.ge, tuple(as_unsigned)))
    return index


def _clamped(emitter: Emitter, bound: Affine, length: Affine) -> Affine:
    bound = emitter.at_least_zero(_from_start(emitter, bound, length))
    return (
        bound
        if (length - bound).is_never_negative()
        else emitter.integer(Apply(min, (bound, length)), low=ZERO)
    )


def _span(
    emitter: Emitter, start: Affine | None, stop: Affine | None, length: Affine, may_overrun: bool
) -> tuple[Affine, Affine]:
    """The first position of a forward slice, and its distance to the end.

    A slice whose length does not vary is assumed to lie inside its array, which keeps that length simple.
    """
    first, last = ZERO if start is None else start, length if stop is None else stop

    def counts_back(bound: Affine) -> bool:
        return all(factor < 0 for _, factor in bound.terms) and bound.constant <= 0 and bound != 0

    ends = [bound + length if counts_back(bound) else bound for bound in (first, last)]
    is_steady = emitter.depth_of(ends[1] - ends[0]) <= emitter.depth_of(length) and not may_overrun
    if not (length.terms or first.terms or last.terms):
        taken = range(length.constant)[first.constant : last.constant]
        return Affine(taken.start), Affine(len(taken))
    if not is_steady:
        first, last = (_clamped(emitter, bound, length) for bound in (first, last))
        return first, emitter.at_least_zero(last - first)
    for bound in (first, last):
        if counts_back(bound):
            emitter.assume_at_least_zero(bound * -1 - 1)
    for margin in (ends[0], ends[1] - ends[0], length - ends[1]):
        emitter.assume_at_least_zero(margin)
    return ends[0], ends[1] - ends[0]


def _sliced(
    emitter: Emitter, part: slice, length: Affine, integer: Callable[[Operand], Affine], strided: set[object]
) -> tuple[Affine, int, Affine]:
    step = 1 if part.step is None else part.step
    if type(step) is not int or step == 0 or (step < 0 and (step, part.start, part.stop) != (-1, None, None)):
        raise Unsupported
    if step == -1:
        return length - 1, -1, length
    start, stop = (None if bound is None else integer(bound) for bound in (part.start, part.stop))
    # The last of a run of blocks is often cut short.
    may_overrun = stop is not None and not strided.isdisjoint(stop.variables)
    first, count = _span(emitter, start, stop, length, may_overrun)
    return first, step, emitter.steps_in(count, step)


def _assume_row_numbers(emitter: Emitter, rows: Array, length: Affine) -> None:
    """`x[np.arange(n), columns]` nearly always picks from every row, and then joins the loop over rows."""
    axes, element = rows.probe() if rows.buffer is None else ([], None)
    if len(axes) == 1 and element == Affine.of(axes[0]) and (emitter.canonical(rows.dims[0]) - length).terms:
        emitter.assume_equal(length, rows.dims[0])


def _stepped(axis: int, first: Affine, step: int, own: Indices) -> Affine:
    return first + own[axis] * step


def _gathered(emitter: Emitter, source: Array, axes: slice, length: Affine, own: Indices) -> Affine:
    return position(emitter, emitter.affine(source.at(own[axes])), length, is_checked=True)


def _marked(emitter: Emitter, source: Array, axes: slice, own: Indices) -> Affine:
    return emitter.affine(source.at(own[axes]))


def _fixed(at: Affine, own: Indices) -> Affine:
    return at


@dataclass
class _Masked:
    """One axis of a mask."""

    positions: Array
    length: Affine


def true_positions(emitter: Emitter, mask: Array) -> list[Array]:
    """As `np.nonzero`. Each position is written, and kept only if the count moves on, so nothing branches."""
    room = emitter.product(mask.dims)
    lists = [emitter.allocate("marked", INDEX, (room,)) for _ in mask.dims]
    count = Load(emitter.let(ZERO, INDEX, "count"))

    def note(at: Indices) -> None:
        slot = Affine.of(emitter.let(count, INDEX, "slot"))
        for found, index in zip(lists, at, strict=True):
            emitter.add(Store(Load(emitter.whole(found), (slot,)), index))
        emitter.add(Store(count, Apply(operator.add, (slot, converted(mask.at(at), mask.dtype, INDEX)))))

    emitter.nest(mask.dims, note)
    total = emitter.let(count, INDEX, "count")
    total.low = ZERO
    return [found.viewed((Affine.of(total),), list) for found in lists]


def _without_masks(
    index: Operand, value_of: Callable[[Operand], Array], positions_in: Callable[[Var], list[Array]]
) -> Iterator[Operand]:
    for part in index_parts(index):
        if not type_of(part).has_dtype("b"):
            yield part
        elif isinstance(part, Var) and part.type.dims:
            yield from map(_Masked, positions_in(part), value_of(part).dims)
        else:
            raise Unsupported


def subscript(
    emitter: Emitter,
    x: Array,
    index: Operand,
    value_of: Callable[[Operand], Array],
    positions_in: Callable[[Var], list[Array]],
    strided: set[object],
    *,
    is_checked: bool,
) -> Array:
    """`x[index]`. Where the index holds arrays, reading an element emits its bounds check."""
    parts = expand_ellipsis(tuple(_without_masks(index, value_of, positions_in)), len(x.dims))
    if parts is None:
        raise Unsupported
    arrays = {
        i: part.positions if isinstance(part, _Masked) else value_of(part)
        for i, part in enumerate(parts)
        if part is not None and not isinstance(part, slice)
    }
    picked = emitter.broadcast([array.dims for array in arrays.values()])
    if any(a.dtype.kind not in "iu" for a in arrays.values()) or (
        picked and list(arrays) != list(range(min(arrays), max(arrays) + 1))
    ):
        raise Unsupported
    dims: list[Affine] = []
    axes: list[Callable[[Indices], Affine]] = []
    lengths, gathered = iter(x.dims), 0
    for i, part in enumerate(parts):
        if part is None:
            dims.append(Affine(1))
            continue
        length = emitter.canonical(next(lengths))
        if isinstance(part, slice):
            first, step, count = _sliced(
                emitter, part, length, lambda b: emitter.affine(value_of(b).value), strided
            )
            axes.append(partial(_stepped, len(dims), first, step))
            dims.append(count)
            continue
        if picked and i == min(arrays):
            gathered = len(dims)
            dims += picked
        if isinstance(part, _Masked):
            emitter.assume_equal(length, part.length)
            source, where = emitter.stretched(arrays[i], picked), slice(gathered, gathered + len(picked))
            axes.append(partial(_marked, emitter, source, where))
        elif arrays[i].dims:
            source, where = emitter.stretched(arrays[i], picked), slice(gathered, gathered + len(picked))
            if len(arrays) > 1 and i == 0 and is_checked:  # a rule may pick fewer, as for a diagonal
                _assume_row_numbers(emitter, arrays[i], length)
            axes.append(partial(_gathered, emitter, source, where, length))
        else:
            at = position(emitter, emitter.affine(arrays[i].value), length, is_checked=is_checked)
            axes.append(partial(_fixed, at))
    return x.viewed(dims, lambda own: [axis(own) for axis in axes])
