"""Which of the user's statements each line of a generated module comes from."""

from __future__ import annotations

import contextlib
import re
import traceback
from collections.abc import Iterable

from adgen.backends.python.wrapping import wrapped
from adgen.ir.nodes import Context
from adgen.ir.origin import Origin

_TAG = "\0"  # no Python source holds it
_DEFINITION = re.compile(r"def (\w+)\(")


class LineMap:
    """A printer tags lines as it makes them, and hands over each finished function to have them taken off."""

    def __init__(self) -> None:
        self._tagged: list[list[Context]] = []
        self._functions: dict[str, dict[int, list[Context]]] = {}  # by name, and by distance from the `def`

    def __deepcopy__(self, memo: object) -> LineMap:
        twin = LineMap()
        twin._functions = dict(self._functions)  # origins hold whole syntax trees, and never change
        return twin

    def tag(self, lines: list[str], contexts: Iterable[Context]) -> list[str]:
        """Lines that already have a tag keep it, since it comes from a statement further in."""
        tag = f"{_TAG}{len(self._tagged)}"
        self._tagged.append([context for context in contexts if context.origin])
        return [line + tag if line and _TAG not in line else line for line in lines]

    def record(self, name: str, lines: list[str]) -> str:
        """The text of a function, whose first line is its `def`, with its long lines broken."""
        untagged = (line.partition(_TAG) for line in lines)
        parts = [(part, tag) for line, _, tag in untagged for part in wrapped(line)]
        self._functions[name] = {i: self._tagged[int(tag)] for i, (_, tag) in enumerate(parts) if tag}
        self._tagged = []
        return "\n".join(part for part, _ in parts)

    def by_line(self, text: str) -> dict[int, list[Context]]:
        """For any text that holds the functions. Lines count from 1."""
        found = {}
        for number, line in enumerate(text.split("\n"), 1):
            if definition := _DEFINITION.match(line):
                for distance, contexts in self._functions.get(definition[1], {}).items():
                    found[number + distance] = contexts
        return {number: contexts for number, contexts in found.items() if contexts}

    def without_helpers(self, text: str) -> str:
        """A module's derivative and kernels, whose names all start with the shortest that was recorded."""
        start = re.compile(rf"^def {re.escape(min(self._functions, key=len))}", re.M)
        return "\n\n\n".join(part for part in text.split("\n\n\n") if start.search(part))


def callers_of(origin: Origin) -> list[Origin]:
    """From the nearest outwards."""
    return [origin.caller, *callers_of(origin.caller)] if origin.caller else []


def describe_line(contexts: list[Context]) -> str:
    """The statements behind a generated line, and the calls that led to them, as in a traceback."""
    origins = dict.fromkeys(context.origin for context in contexts if context.origin)
    callers = {caller for origin in origins for caller in callers_of(origin)}
    stacks = []
    for origin in (each for each in origins if each not in callers):
        frames = [(at.filename, at.line, at.function, at.text.strip()) for at in reversed(origin.chain())]
        stacks.append("".join(traceback.format_list(frames)))
    part = "the derivative of " if any(context.derivative for context in contexts) else ""
    return f"adgen generated this line from {part}your code at\n" + "and at\n".join(stacks).rstrip("\n")


def lead_back(error: BaseException, filename: str, text: str, line_map: LineMap) -> Origin | None:
    """Adds the user's line to an exception that passed through the module in `filename`, and gives it."""
    lines = line_map.by_line(text)
    passed = [
        n for frame, n in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == filename
    ]
    if known := [number for number in passed if number in lines]:
        with contextlib.suppress(AttributeError):  # a frozen exception takes no notes
            error.add_note(describe_line(lines[known[-1]]))
    return lines[known[-1]][0].origin if known else None
