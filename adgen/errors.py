"""The errors that adgen raises, and how they point at the user's code."""

from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import NamedTuple


class Location(NamedTuple):
    """A span of one source line. Columns count characters from 0."""

    filename: str
    line: int
    column: int
    end_column: int
    text: str
    function: str


class DifferentiationError(Exception):
    """adgen cannot give a derivative that it knows to be right."""

    def __init__(self, cause: str, remedy: str = "", chain: Sequence[Location] = ()) -> None:
        """`chain` runs from the line at fault out to the function that was differentiated."""
        super().__init__(cause, remedy, tuple(chain))
        self.cause, self.remedy, self.chain = cause, remedy, tuple(chain)

    def __str__(self) -> str:
        lines = [self.cause]
        if self.chain:
            at, *callers = self.chain
            text = at.text.strip()
            indent = len(at.text) - len(at.text.lstrip())
            lines = [f"{at.filename}:{at.line}:{at.column + 1}: {self.cause}"]
            if text:
                carets = "^" * max(1, at.end_column - at.column)
                lines += [f"    {text}", f"    {' ' * (at.column - indent)}{carets}"]
            lines += [f"  reached from {c.function} ({PurePath(c.filename).name}:{c.line})" for c in callers]
        return "\n".join([*lines, f"  {self.remedy}"] if self.remedy else lines)


class NotStatic(DifferentiationError):
    """Analysis cannot pin the function down, so it needs the general form."""


class NoRule(NotStatic):
    """A derivative may flow into a library call that has no rule."""


def no_rule_remedy(name: str) -> str:
    return f"Give it a rule with @adgen.rule({name}), or pass it adgen.constant(...) to leave it out."


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that a misspelt word may stand for."""
    import difflib  # only an error needs it

    return next(iter(difflib.get_close_matches(word, choices, 1)), None)


def misshapen_seed(part: str) -> ValueError:
    return ValueError(
        f"a seed must have the structure of the value that it belongs to, but this one lacks {part}"
    )
