"""Types and symbolic shapes. "Unknown" is an ordinary member of the lattice."""

from __future__ import annotations

import enum
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from adgen.structs import busy_struct


class Kind(enum.Flag):
    """The set of things that a value may be."""

    PYTHON = enum.auto()  # a Python number, which adopts the dtype of an array that it meets
    NUMPY = enum.auto()  # a NumPy scalar
    ARRAY = enum.auto()
    OTHER = enum.auto()
    SCALAR = PYTHON | NUMPY
    NUMERIC = SCALAR | ARRAY
    ANY = NUMERIC | OTHER


_SCALAR_KINDS = (Kind.PYTHON, Kind.NUMPY, Kind.SCALAR)


@dataclass(frozen=True)
class Size:
    """The length of an axis, known only at run time. Equal terms have equal lengths."""

    term: Hashable = field(default_factory=object)
    may_be_one: bool = True


Dim = int | Size
# With the rank unknown, a shape is the set of shapes that were broadcast together to make it.
Shape = tuple[Dim, ...] | frozenset[Hashable]


def unknown_shape() -> Shape:
    return frozenset([object()])


@busy_struct
class Type:
    kind: Kind = Kind.ANY
    dtype: np.dtype[Any] | None = None
    shape: Shape = field(default_factory=unknown_shape)
    size: Dim | None = None  # for an integer, the axis length that it equals
    items: Type | tuple[Type, ...] | None = None  # for a container: every item, or each in turn
    cls: type | None = None  # for anything that is not numeric

    def _key(self) -> Hashable:
        dtype = None if self.dtype is None else self.dtype.str
        return self.kind, dtype, self.shape, self.size, self.items, self.cls

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Type) and self._key() == other._key())

    def __hash__(self) -> int:
        return hash(self._key())

    @property
    def ndim(self) -> int | None:
        return len(self.shape) if isinstance(self.shape, tuple) else None

    @property
    def dims(self) -> tuple[Dim, ...]:
        assert isinstance(self.shape, tuple), "the rank is unknown"
        return self.shape

    @property
    def is_scalar(self) -> bool:
        return self.kind in _SCALAR_KINDS

    @property
    def is_array(self) -> bool:
        return self.kind is Kind.ARRAY

    @property
    def is_known(self) -> bool:
        """Whether it is a scalar or an array of one dtype and rank."""
        return (self.is_scalar or self.is_array) and self.dtype is not None and self.ndim is not None

    def same_dtype(self, other: Type) -> bool:
        # NumPy takes None for float64 when it compares dtypes.
        return self.dtype is not None and other.dtype is not None and self.dtype == other.dtype

    def has_dtype(self, kinds: str) -> bool:
        return self.dtype is not None and self.dtype.kind in kinds

    @property
    def is_integer(self) -> bool:
        return self.is_scalar and self.has_dtype("iu")

    @property
    def may_be_inexact(self) -> bool:
        """Whether a derivative could flow through it."""
        if isinstance(self.items, tuple):
            return any(item.may_be_inexact for item in self.items)
        if self.items is not None:
            return self.items.may_be_inexact
        return self.dtype is None or self.dtype.kind in "fcOV"

    def with_new_sizes(self) -> Type:
        """The type of another value of this dtype and rank."""
        if not isinstance(self.shape, tuple):
            return replace(self, shape=unknown_shape(), size=None)
        return replace(self, shape=tuple(d if isinstance(d, int) else Size() for d in self.shape), size=None)

    def __str__(self) -> str:
        if isinstance(self.items, tuple):
            return f"tuple[{', '.join(map(str, self.items))}]"
        if self.kind is Kind.OTHER:
            return (self.cls or object).__name__ + (f"[{self.items}]" if self.items else "")
        name = "?" if self.dtype is None else self.dtype.name
        if self.is_scalar or (self.ndim is None and self.dtype is None and not self.is_array):
            return name
        if self.ndim is None:
            return f"{name}[...]"
        return f"{name}[{', '.join(str(d) if isinstance(d, int) else ':' for d in self.dims) or '()'}]"


def scalar(dtype: Any, kind: Kind = Kind.NUMPY) -> Type:
    return Type(kind, None if dtype is None else np.dtype(dtype), ())


def array(dtype: Any, shape: Shape) -> Type:
    return Type(Kind.ARRAY, None if dtype is None else np.dtype(dtype), shape)


def other(cls: type | None = None, items: Type | tuple[Type, ...] | None = None) -> Type:
    return Type(Kind.OTHER, cls=cls, items=items)


BOOL, INT, FLOAT, COMPLEX = (scalar(cls, Kind.PYTHON) for cls in (bool, int, float, complex))
PYTHON_SCALARS = {bool: BOOL, int: INT, float: FLOAT, complex: COMPLEX}


def type_of_constant(value: object) -> Type:
    if type(value) in PYTHON_SCALARS:
        return PYTHON_SCALARS[type(value)]
    if isinstance(value, np.number | np.bool_):
        return scalar(value.dtype)
    return other(type(value))


def stretches(dim: Dim) -> bool:
    """Whether broadcasting could change this length."""
    return dim == 1 if isinstance(dim, int) else dim.may_be_one


def broadcast_dim(a: Dim, b: Dim) -> Dim:
    if a == b or b == 1:
        return a
    if a == 1 or isinstance(b, int):
        return b
    if isinstance(a, int) or not a.may_be_one:
        return a
    return Size(_parts(a) | _parts(b)) if b.may_be_one else b


def _parts(size: Size) -> frozenset[Hashable]:
    return size.term if isinstance(size.term, frozenset) else frozenset([size])


def broadcast(shapes: Iterable[Shape]) -> Shape:
    result: Shape = ()
    for shape in shapes:
        if result == () and isinstance(shape, tuple):
            result = shape
        elif isinstance(result, tuple) and isinstance(shape, tuple):
            rank = max(len(result), len(shape))
            left, right = ((1,) * (rank - len(s)) + s for s in (result, shape))
            result = tuple(map(broadcast_dim, left, right))
        else:
            result = _atoms(result) | _atoms(shape)
    return result


def _atoms(shape: Shape) -> frozenset[Hashable]:
    return shape if isinstance(shape, frozenset) else frozenset([shape] if shape else [])


def fills(part: Shape, whole: Shape) -> bool:
    """Whether `part`, which is known to broadcast to `whole`, has that very shape."""
    if not (isinstance(part, tuple) and isinstance(whole, tuple)):
        return whole == () or _atoms(part) >= _atoms(whole)
    return len(part) == len(whole) and all(
        p == w or not stretches(p) for p, w in zip(part, whole, strict=True)
    )


def promote(types: Iterable[Type]) -> np.dtype[Any] | None:
    """NumPy's result dtype, in which Python numbers are weak."""
    known = [
        t.dtype.type(0).item() if t.kind is Kind.PYTHON and t.dtype is not None else t.dtype for t in types
    ]
    return None if any(dtype is None for dtype in known) else np.result_type(*known)


def join(a: Type, b: Type) -> Type:
    """The narrowest type that holds both. Sizes on which they differ become new ones."""
    if a == b:
        return a
    kind = a.kind | b.kind
    if Kind.OTHER in kind:
        return a if kind is Kind.OTHER and (a.cls, a.items) == (b.cls, b.items) else Type()
    dtype = a.dtype if a.same_dtype(b) else None
    # An accumulator starts as a Python 0 and ends as whatever was added to it.
    if dtype is None and any(Kind.PYTHON in t.kind and t.is_scalar for t in (a, b)):
        dtype = promote([a, b])
    return Type(kind, dtype, _join_shapes(a.shape, b.shape), a.size if a.size == b.size else None)


def _join_shapes(a: Shape, b: Shape) -> Shape:
    if a == b:
        return a
    if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
        pairs = zip(a, b, strict=True)
        return tuple(x if x == y else Size(may_be_one=stretches(x) or stretches(y)) for x, y in pairs)
    return unknown_shape()


def generality(own: Type, initial: Type) -> Hashable:
    """How far a loop's variable has been widened from its initial type, whatever its new sizes are called."""
    sizes: Hashable = own.shape == initial.shape
    if own.ndim is not None and own.ndim == initial.ndim:
        sizes = tuple((a == b, stretches(a)) for a, b in zip(own.dims, initial.dims, strict=True))
    return own.kind, str(own.dtype), own.size is None, sizes
