"""Finds a value's derivative by identity, so that code which only moves references needs no rules.

A scalar is found by its `id`. An array is found by the owner of its memory, and its derivative is the
owner's at the same offset and strides, so values that share memory share a shadow.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy import ndarray, void  # which are quicker to look up than `np.ndarray` and `np.void`
from numpy.lib.array_utils import byte_bounds

from adgen.errors import DifferentiationError

Fault = Callable[[], DifferentiationError]
_FIRST_PRUNING = 2**24
_ENTRY_BYTES = 256
_FEW_SURVIVORS = 64
_COMPLEX = (complex, np.complexfloating)


class Slot:
    """The derivative of a scalar."""

    __slots__ = ("value", "fault", "is_complex", "kind", "key")
    nbytes = 0
    key: int  # in the table of `Shadows`

    def __init__(self, x: Any) -> None:
        self.value: Any = None
        self.fault: Fault | None = None  # set if the derivative is not known
        self.is_complex = isinstance(x, _COMPLEX)
        self.kind = type(x)

    def peek(self) -> Any:
        return self.value

    def get(self) -> Any:
        value = 0.0 if self.value is None else self.value
        if type(value) is not self.kind and issubclass(self.kind, np.inexact) and not hasattr(value, "dtype"):
            return self.kind(value)  # a step may call NumPy's methods on it
        return value

    def add(self, term: Any) -> None:
        if type(term) is ndarray:
            term = term[()]
        self.value = term if self.value is None else self.value + term

    borrow = add

    def clear(self) -> None:
        self.value = None

    def restore(self, seen: Any) -> None:
        """Goes back to what `peek` gave."""
        self.value = seen

    def form(self) -> Any:
        """Two with the same form can stand for each other."""
        return self.kind


class Region:
    """The derivative of an array that owns its memory."""

    __slots__ = (
        "buffer",
        "is_borrowed",
        "fault",
        "on_write",
        "shape",
        "dtype",
        "is_complex",
        "start",
        "nbytes",
        "is_plain",
        "key",
    )
    key: int

    def __init__(self, owner: Any) -> None:
        self.buffer: Any = None
        self.is_borrowed = False  # others may hold the buffer too, so it is copied before it is changed
        self.fault: Fault | None = None
        self.on_write: Callable[[], None] | None = None
        self.shape, self.dtype = owner.shape, owner.dtype
        kind = self.dtype.kind
        self.is_complex = kind == "c"
        self.is_plain = kind in "fc" and owner.flags.c_contiguous
        self.start, self.nbytes = None, owner.nbytes
        if not self.is_plain:
            self.start, end = byte_bounds(owner)
            self.nbytes = max(end - self.start, 0)

    def peek(self) -> Any:
        """The derivative so far, if any, only to be read."""
        return self.buffer

    def zeros(self) -> Any:
        return np.zeros(self.shape, self.dtype) if self.is_plain else np.zeros(self.nbytes, np.uint8)

    def clear(self) -> None:
        self.buffer, self.is_borrowed = None, False

    def restore(self, seen: Any) -> None:
        self.buffer, self.is_borrowed = seen, seen is not None

    def form(self) -> Any:
        return self.shape, self.dtype, self.is_plain, self.nbytes

    def get(self) -> Any:
        if self.buffer is None:
            self.buffer = self.zeros()
        elif self.is_borrowed:
            self.buffer, self.is_borrowed = self.buffer.copy(), False
        return self.buffer

    def add(self, term: Any) -> None:
        if self.buffer is None and getattr(term, "shape", None) == self.shape:
            self.buffer = np.array(term, self.dtype, order="C")
        elif self.is_borrowed:
            self.buffer = np.add(self.buffer, term, out=np.empty(self.shape, self.dtype))
            self.is_borrowed = False
        else:
            np.add(self.get(), term, out=self.buffer)

    def borrow(self, term: Any) -> None:
        """Adds a term that nothing will change, which spares a copy of the first."""
        is_first = self.buffer is None and type(term) is ndarray
        if is_first and term.shape == self.shape and term.dtype is self.dtype:
            self.buffer, self.is_borrowed = term, True
        else:
            self.add(term)


class Window:
    """The derivative of a view."""

    __slots__ = ("region", "layout", "is_complex", "overlaps_itself")

    def __init__(self, region: Region, owner: Any, x: Any) -> None:
        offset, self.overlaps_itself = 0, False
        covers_all = x.nbytes == region.nbytes and x.flags.forc  # which spares the slow search for addresses
        if x.size and not covers_all:
            if region.start is None:
                region.start = owner.__array_interface__["data"][0]
            offset = x.__array_interface__["data"][0] - region.start
            self.overlaps_itself = overlaps_itself(x)
        self.region, self.layout = region, (x.shape, x.dtype, offset, x.strides)
        self.is_complex = x.dtype.kind == "c"

    @property
    def fault(self) -> Fault | None:
        return self.region.fault

    def peek(self) -> Any:
        return None if self.region.buffer is None else self.get()

    def get(self) -> Any:
        return self.over(self.region.get())

    def over(self, buffer: Any) -> Any:
        """The same view of another buffer that is laid out as the region's is."""
        shape, dtype, offset, strides = self.layout
        return ndarray(shape, dtype, buffer, offset, strides) if 0 not in shape else np.zeros(shape, dtype)

    def moved_to(self, region: Region) -> Window:
        twin = object.__new__(type(self))
        twin.region, twin.layout = region, self.layout
        twin.is_complex, twin.overlaps_itself = self.is_complex, self.overlaps_itself
        return twin

    def add(self, term: Any) -> None:
        if not self.overlaps_itself:
            np.add(view := self.get(), term, out=view)
            return
        shape, dtype, offset, strides = self.layout
        cells = self.region.get().reshape(-1).view(np.uint8)[offset % dtype.itemsize :]
        positions = offset + sum(
            i * stride for i, stride in zip(np.indices(shape, sparse=True), strides, strict=True)
        )
        np.add.at(
            cells[: len(cells) // dtype.itemsize * dtype.itemsize].view(dtype),
            positions // dtype.itemsize,
            term,
        )

    def borrow(self, term: Any) -> None:
        self.add(term)


Shadow = Slot | Region | Window


def overlaps_itself(x: Any) -> bool:
    return not x.flags.forc and _strides_overlap(x.shape, x.strides, x.itemsize)


@functools.lru_cache(maxsize=256)
def _strides_overlap(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> bool:
    reach = itemsize
    for stride, length in sorted((abs(s), n) for s, n in zip(strides, shape, strict=True) if n > 1):
        if stride < reach:
            return True
        reach += stride * (length - 1)
    return False


def is_overwritten_early(x: Any, index: Any, value: Any) -> bool:
    """NumPy copies between vectors in place, so with unequal strides it may read what it has just written."""
    if not value.ndim or not np.may_share_memory(x, value) or np.ndim(target := x[index]) != 1:
        return False
    if (
        value.size != target.size
        or target.strides[0] == value.strides[-1]
        or target.strides[0] * value.strides[-1] < 0
    ):
        return False
    written, read = (
        a.__array_interface__["data"][0] + a.strides[-1] * np.arange(a.size) for a in (target, value)
    )
    return bool(np.isin(written[written != read], read).any())


def is_record_view(x: Any) -> bool:
    """An element of a structured array, which unlike other scalars shares the array's memory."""
    return isinstance(x, void) and x.base is not None


def owner_of(x: Any) -> Any:
    owner, base = x, x.base
    while base is not None:
        if isinstance(base, ndarray):
            owner = base
        base = base.obj if type(base) is memoryview else getattr(base, "base", None)
    return owner


class _Borrowed:
    """Lends an array's memory to a new owner, at no cost."""

    def __init__(self, lender: Any) -> None:
        self.lender, self.__array_struct__ = lender, lender.__array_struct__


def _count_alone() -> int:
    """The references to a value that only an entry of the table holds."""
    entry = (object(), None)
    return sys.getrefcount(entry[0])


_ALONE = _count_alone()


class Shadows:
    def __init__(self) -> None:
        # Each entry keeps its value alive, so that the `id` is not used again.
        self.table: dict[int, tuple[Any, Slot | Region]] = {}
        self.on_passive_array: Callable[[Any], None] | None = None
        self._held, self._limit = 0, _FIRST_PRUNING

    def has(self, x: Any) -> bool:
        if not isinstance(x, ndarray):
            return id(x) in self.table or (isinstance(x, void) and self.has(np.asarray(x)))
        if x.dtype.kind in "fcV" and id(x if x.base is None else owner_of(x)) in self.table:
            return True
        if self.on_passive_array:
            self.on_passive_array(x)
        return False

    def find(self, x: Any) -> Shadow | None:
        if entry := self.table.get(id(x)):
            own: Any = entry[1]
            if type(own) is Slot or (own.is_plain and x.shape == own.shape and x.dtype == own.dtype):
                return own  # type: ignore[no-any-return]
        elif not isinstance(x, ndarray):
            return self.find(np.asarray(x)) if isinstance(x, void) else None  # a record is a view
        elif x.base is not None:
            entry = self.table.get(id(owner_of(x)))
        if entry is None or x.dtype.kind not in "fcV":
            if self.on_passive_array:
                self.on_passive_array(x)
            return None
        owner, region = entry
        return Window(region, owner, x)  # type: ignore[arg-type]

    def add(self, x: Any) -> Shadow:
        """Makes a value active, if it is not yet."""
        if is_record_view(x):
            x = np.asarray(x)
        is_array = isinstance(x, ndarray)
        key = owner_of(x) if is_array and x.base is not None else x
        if id(key) not in self.table:
            self.enter(key, Region(key) if is_array else Slot(x))
        return self.find(x) or self.table[id(key)][1]

    def enter(self, owner: Any, shadow: Slot | Region) -> None:
        self._held += _ENTRY_BYTES + shadow.nbytes
        if self._held > self._limit:
            self._prune()
        shadow.key = id(owner)
        self.table[shadow.key] = owner, shadow

    def contents(self, region: Slot | Region) -> Any:
        """The value whose derivative it is, laid out as that is. It may be the user's own array."""
        owner = self.table[region.key][0]
        if isinstance(region, Slot):
            return -(-owner)  # noqa: B002 - the number itself would never be lost
        if region.is_plain:
            return np.asarray(owner).reshape(region.shape)
        Window(region, owner, owner).over(buffer := region.zeros())[...] = owner
        return buffer

    def has_lost(self, region: Slot | Region) -> bool:
        """Whether nothing but this table refers to its value, which is then forgotten."""
        entry = self.table.get(region.key)
        if entry is None or entry[1] is not region:
            return True
        if sys.getrefcount(entry[0]) > _ALONE:
            return False
        del self.table[region.key]
        return True

    def overlap(self, a: Any, b: Any) -> bool:
        return bool(np.shares_memory(a, b))

    def borrowed(self, x: Any) -> Any:
        """The array with a new owner, which makes it a separate input."""
        return x.copy() if overlaps_itself(x) else np.asarray(_Borrowed(x))

    def _prune(self) -> None:
        """Forgets the values that only this table still refers to."""
        for key in [key for key, entry in self.table.items() if sys.getrefcount(entry[0]) <= _ALONE]:
            del self.table[key]
        self._held = sum(_ENTRY_BYTES + entry[1].nbytes for entry in self.table.values())
        self._limit = max(_FIRST_PRUNING, 2 * self._held)


class Survivors:
    """The regions of a loop whose values are still in use."""

    def __init__(self, shadows: Shadows) -> None:
        self._shadows, self._limit = shadows, _FEW_SURVIVORS
        self.regions: set[Slot | Region] = set()

    def lost(self, recent: Iterable[Slot | Region]) -> set[Slot | Region]:
        """Adds those of a pass, and takes out what is lost. Of many, the older are looked at now and then."""
        is_thorough = not _FEW_SURVIVORS < len(self.regions) < self._limit
        self.regions.update(recent)
        lost = set(filter(self._shadows.has_lost, self.regions if is_thorough else recent))
        self.regions -= lost
        if is_thorough:
            self._limit = 2 * len(self.regions)
        return lost


def region_of(shadow: Shadow) -> Slot | Region:
    return shadow.region if isinstance(shadow, Window) else shadow
