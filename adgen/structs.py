"""Dataclasses that are cheap to define, since every program waits for all of the compiler's to be defined.

They have only an `__init__`, and are compared by identity. Python compiles each method of a dataclass anew.
"""

from dataclasses import MISSING, dataclass, field, fields
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


def _defined(cls: type[T], init: bool) -> Any:
    cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` spells out the signature
    return dataclass(cls, init=init, eq=False, repr=False)


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def busy_struct(cls: type[T]) -> type[T]:
    """One that is made by the thousand, and so earns an `__init__` of its own."""
    _defined(cls, init=True)
    return cls


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def struct(cls: type[T]) -> type[T]:
    declared: tuple[Any, ...] = fields(_defined(cls, init=False))

    def initialise(self: T, /, *args: Any, **kwargs: Any) -> None:
        for each, value in zip(declared, args, strict=False):
            setattr(self, each.name, value)
        for each in declared[len(args) :]:
            value = kwargs.get(each.name, each.default)
            setattr(self, each.name, each.default_factory() if value is MISSING else value)

    cls.__init__ = initialise  # type: ignore[assignment, method-assign]
    return cls
