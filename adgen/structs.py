"""Dataclasses that are cheap to define, since a first call waits for all of the compiler's to be defined."""

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def struct(cls: type[T]) -> type[T]:
    """It has only an `__init__`, and is compared by identity. Python compiles each further method anew."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` spells out the signature
    return dataclass(cls, eq=False, repr=False)
