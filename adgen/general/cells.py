"""Where a playback keeps its derivatives.

Each array that was indexed or viewed becomes one flat array, and a view of it becomes the positions of its
elements there.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from adgen.errors import DifferentiationError
from adgen.general.shadows import Region, Shadow, Slot, Window, region_of
from adgen.general.vector_steps import widened
from adgen.runtime import helpers
from adgen.runtime.shortcuts import add_rows

if TYPE_CHECKING:
    from adgen.general.entries import Stored


def _element_dtype(region: Region) -> Any:
    return np.dtype(float) if region.dtype.names else region.dtype


def element_count(region: Region) -> int:
    return int(region.nbytes // _element_dtype(region).itemsize)


@functools.lru_cache(maxsize=16)
def _counting(count: int) -> Any:
    return np.arange(count)


def positions_of(place: Shadow) -> Any:
    """Where each element of an array is in the flat array of its region."""
    assert not isinstance(place, Slot)
    if isinstance(place, Region):
        return _counting(element_count(place)).reshape(place.shape)
    shape, dtype, offset, strides = place.layout
    whole = place.region.dtype
    if whole.names:
        return _field_positions(place)
    if dtype != whole and (not part_of(place) or any(stride % whole.itemsize for stride in strides)):
        cause = "cannot take this derivative through a view that changes the dtype of an array"
        raise DifferentiationError(cause, "Use `.real`, `.imag` and `1j` instead.")
    if not math.prod(shape):
        return np.zeros(shape, np.intp)
    numbers = _counting(element_count(place.region))
    start, *steps = (n // whole.itemsize * numbers.itemsize for n in (offset, *strides))
    return np.ndarray(shape, numbers.dtype, numbers, start, steps)


def _field_positions(field: Window) -> Any:
    """Fields may be unaligned, but no two of their elements start within one element's length."""
    shape, dtype, offset, strides = field.layout
    if dtype != _element_dtype(field.region):
        cause = f"cannot take this derivative through a part of a structured array with dtype {dtype}"
        raise DifferentiationError(cause, "Use fields of float64, one at a time.")
    steps = (i * stride for i, stride in zip(np.indices(shape, sparse=True), strides, strict=True))
    return np.asarray((offset + sum(steps)) // dtype.itemsize)


def part_of(place: Shadow) -> str | None:
    """ "real" or "imag", for such a view of a complex array."""
    if not isinstance(place, Window) or place.is_complex or not place.region.is_complex:
        return None
    return "imag" if place.layout[2] % place.region.dtype.itemsize else "real"


class Cells:
    """One derivative for each place. None stands for zero."""

    def __init__(
        self,
        flat: set[Slot | Region],
        call: Callable[[Any], Any],
        unit: complex = 1j,
        count: int | None = None,
    ) -> None:
        """An imaginary part counts in the `unit`. That is -1j for adjoints, which are conjugated.

        With a `count`, each derivative has that many directions, along a last axis.
        """
        self.flat, self.call, self.unit, self.count = flat, call, unit, count
        self.contents: dict[Slot | Region, Any] = {}

    def _array(self, place: Shadow) -> Any:
        region = region_of(place)
        assert isinstance(region, Region)
        if region not in self.contents:
            shape = (element_count(region), self.count) if self.count else element_count(region)
            self.contents[region] = np.zeros(shape, _element_dtype(region))
        return self.contents[region]

    def _fitted(self, place: Shadow, term: Any) -> Any:
        term = term if place.is_complex or not np.iscomplexobj(term) else self.call(np.real)(term)
        return self.call(operator.mul)(term, self.unit) if part_of(place) == "imag" else term

    def picked(self, place: Shadow, flat: Any, index: Any = ..., read: Any = operator.getitem) -> Any:
        """A place's elements, out of the flat array of its region."""
        positions = positions_of(place)[index]
        elements = self.call(read)(flat, positions)
        if self.count and not np.ndim(positions):
            elements = elements.copy()  # a row is a view
        if part_of(place) == "imag":
            return self.call(operator.mul)(self.call(np.imag)(elements), self.unit.imag)
        return self.call(np.real)(elements) if part_of(place) else elements

    def get(self, place: Shadow | None, index: Any = ...) -> Any:
        if place is None or (found := self.contents.get(region_of(place))) is None:
            return None
        if region_of(place) not in self.flat:
            return found
        return self.picked(place, found, index)

    def any_of(self, places: Sequence[Shadow | None]) -> list[Any]:
        """Their derivatives, or nothing if all are zero."""
        found = list(map(self.get, places))
        return found if any(x is not None for x in found) else []

    def add(self, place: Shadow | None, term: Any, index: Any = ...) -> None:
        if place is None or term is None:
            return
        term, region = self._fitted(place, term), region_of(place)
        if region in self.flat:
            add_at = add_rows if self.count else self.call(helpers.scatter_add)
            add_at(self._array(place), positions_of(place)[index], term)
        elif region in self.contents:
            self.contents[region] = self.call(operator.add)(self.contents[region], term)
        else:
            self.contents[region] = term

    def put(self, place: Shadow, index: Any, value: Any) -> None:
        if value is not None or region_of(place) in self.contents:
            value = 0 if value is None else self._fitted(place, value)
            flat, positions = self._array(place), positions_of(place)[index]
            if part_of(place):  # the other part stays
                old = self.call(operator.getitem)(flat, positions)
                other = self.call(np.real if part_of(place) == "imag" else np.imag)(old)
                other = other if part_of(place) == "imag" else self.call(operator.mul)(other, 1j)
                value = self.call(operator.add)(other, value)
            self.call(operator.setitem)(flat, positions, value)

    def take_back(self, store: Stored) -> None:
        """The reverse of a store."""
        if (flat := self.contents.get(region_of(store.target))) is None:
            return
        read = operator.getitem if store.adds else helpers.last_writes
        adjoint = store.source and self.picked(store.target, flat, store.index, read)
        if not store.adds:
            self.put(store.target, store.index, None)
        if store.source:
            like = widened(store.value, self.count)
            self.add(store.source, self.call(helpers.unbroadcast_stored)(adjoint, like))

    def drop(self, regions: Sequence[Slot | Region]) -> None:
        for region in regions:
            self.contents.pop(region, None)
