"""What retargeting returns."""

from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Note:
    """Something to check by hand. Line and column are in the input, and count characters from 1."""

    line: int
    column: int
    message: str


@dataclass(frozen=True)
class Retargeted:
    code: bytes
    notes: tuple[Note, ...]
