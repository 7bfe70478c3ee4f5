"""Stand-ins for objects on which Python's own syntax acts, which pass each action on to the trace."""

from __future__ import annotations

from collections.abc import Iterator
from types import MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from adgen.frontend.expressions import OPERATOR_NAMES
from adgen.general.instrument import Pattern

if TYPE_CHECKING:
    from adgen.general.trace import Trace


class Implicit:
    """Stands for an object whose truth is tested, or that is shown in an f-string."""

    def __init__(self, trace: Trace, value: Any) -> None:
        self.trace, self.value = trace, value

    def __bool__(self) -> bool:
        return self.trace.truth(self.value)

    def __format__(self, spec: str) -> Any:
        return self.trace.implicitly(format, self.value, spec)

    def __str__(self) -> Any:
        return self.trace.implicitly(str, self.value)

    def __repr__(self) -> Any:
        return self.trace.implicitly(repr, self.value)


class Compared:
    """Stands for an operand of a chain such as `a < x <= b`, all of whose operands are wrapped alike."""

    def __init__(self, trace: Trace, value: Any) -> None:
        self.trace, self.value = trace, value


for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Compared, f"__{_name}__", lambda a, b, name=_name: a.trace.decide(name, a.value, b.value))


class _Pending:
    """The target of an augmented assignment, between its read and its operator."""

    __slots__ = ("trace", "value")

    def __init__(self, trace: Trace, value: Any) -> None:
        self.trace, self.value = trace, value


for _name in OPERATOR_NAMES.values():
    setattr(
        _Pending, f"__i{_name}__", lambda self, other, name=_name: self.trace.update(name, self.value, other)
    )


class Items:
    """Stands for the owner of a subscript that is assigned to."""

    __slots__ = ("trace", "owner")

    def __init__(self, trace: Trace, owner: Any) -> None:
        self.trace, self.owner = trace, owner

    def __getitem__(self, index: Any) -> _Pending:
        return _Pending(self.trace, self.trace.item(self.owner, index))

    def __setitem__(self, index: Any, value: Any) -> None:
        self.trace.set_item(self.owner, index, value)

    def __delitem__(self, index: Any) -> None:
        self.trace.delete_item(self.owner, index)


class Fields:
    """Stands for the owner of an attribute that is assigned to."""

    __slots__ = ("parts",)

    def __init__(self, trace: Trace, owner: Any) -> None:
        object.__setattr__(self, "parts", (trace, owner))

    def __getattribute__(self, name: str) -> _Pending:
        trace, owner = object.__getattribute__(self, "parts")
        return _Pending(trace, trace.attribute(owner, name))

    def __setattr__(self, name: str, value: Any) -> None:
        trace, owner = object.__getattribute__(self, "parts")
        trace.set_attribute(owner, name, value)

    def __delattr__(self, name: str) -> None:
        trace, owner = object.__getattribute__(self, "parts")
        trace.delete_attribute(owner, name)


class Context:
    def __init__(self, trace: Trace, manager: Any, pattern: Pattern) -> None:
        self.trace, self.manager, self.pattern = trace, manager, pattern

    def _method(self, name: str) -> Any:
        method = getattr(self.manager, name)
        return self.trace.callee(method) if isinstance(method, MethodType) else method

    def __enter__(self) -> Any:
        return self.trace.unpack(self._method("__enter__")(), self.pattern)

    def __exit__(self, *exception: object) -> Any:
        return self._method("__exit__")(*exception)


class Flat:
    """`x.flat`, in terms of ordinary indexing."""

    def __init__(self, trace: Trace, base: Any) -> None:
        self.trace, self.base, self.index = trace, base, 0

    def _index(self, flat: Any) -> Any:
        size = self.base.size
        is_one = type(flat) is int and -size <= flat < size
        return np.unravel_index(flat % size if is_one else np.arange(size)[flat], self.base.shape)

    def __len__(self) -> int:
        return int(self.base.size)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if self.index >= self.base.size:
            raise StopIteration
        self.index += 1
        return self[self.index - 1]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.base.flat, dtype)

    def __getitem__(self, flat: Any) -> Any:
        return self.trace.read(self.base, self._index(flat))

    def __setitem__(self, flat: Any, value: Any) -> None:
        index = self._index(flat)
        if np.ndim(value):  # a short value is repeated
            value = self.trace.call_rule(np.ravel, value)
            value = self.trace.read(
                value, np.arange(np.size(index[0])).reshape(np.shape(index[0])) % value.size
            )
        self.trace.set_item(self.base, index, value)
