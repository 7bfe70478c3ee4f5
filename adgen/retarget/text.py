"""A module's text, edited at libcst's positions.

Printing the tree would be simpler, but loses bytes in a few layouts, such as CR line ends and `except E :`.
"""

import re
import tokenize
from bisect import bisect_left, bisect_right

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from adgen.retarget.result import Note

LINE_END = re.compile(r"\r\n?|\n")


def decode(source: bytes) -> tuple[str, str]:
    """The text with its line ends as they are, and the encoding that turns it back into `source`."""
    encoding, _ = tokenize.detect_encoding(iter([*source.splitlines(keepends=True), b""]).__next__)
    return source.decode(encoding), encoding


class SourceText:
    def __init__(self, original: str, wrapper: MetadataWrapper) -> None:
        self.original = original
        self._default_newline = wrapper.module.default_newline
        self._positions = wrapper.resolve(PositionProvider)
        self._line_starts = _line_starts(original)
        # Positions refer to the text as libcst would print it.
        printed = wrapper.module.code
        self._printed_line_starts = _line_starts(printed)
        self._dropped = _dropped_characters(original, printed)
        self._edits: list[tuple[int, int, str]] = []

    def start(self, node: cst.CSTNode) -> int:
        position = self._positions[node].start
        offset = self._printed_line_starts[position.line - 1] + position.column
        return offset + bisect_right(self._dropped, offset)

    def end(self, node: cst.CSTNode) -> int:
        position = self._positions[node].end
        offset = self._printed_line_starts[position.line - 1] + position.column
        return offset + bisect_left(self._dropped, offset)

    def offset_of_ast_position(self, line: int, utf8_column: int) -> int:
        start = self._line_starts[line - 1]
        before = self.original[start : start + utf8_column].encode()[:utf8_column]
        return start + len(before.decode(errors="ignore"))

    def note(self, offset: int, message: str) -> Note:
        line = bisect_right(self._line_starts, offset)
        return Note(line, offset - self._line_starts[line - 1] + 1, message)

    def replace(self, start: int, end: int, new: str) -> None:
        self._edits.append((start, end, new))

    def replace_node(self, node: cst.CSTNode, new: str) -> None:
        self.replace(self.start(node), self.end(node), new)

    def insert_before(self, statement: cst.CSTNode, new_statement: str) -> None:
        start = self.start(statement)
        before = self.original[self._line_starts[bisect_right(self._line_starts, start) - 1] : start]
        line_end = LINE_END.search(self.original, start)
        newline = line_end.group() if line_end else self._default_newline
        self.replace(start, start, new_statement + ("; " if before.strip() else newline + before))

    def edited(self) -> str:
        pieces, copied = [], 0
        for start, end, new in sorted(self._edits, key=lambda edit: edit[:2]):
            pieces += [self.original[copied:start], new]
            copied = end
        return "".join([*pieces, self.original[copied:]])


def _line_starts(text: str) -> list[int]:
    return [0, *(match.end() for match in LINE_END.finditer(text))]


def _dropped_characters(original: str, printed: str) -> list[int]:
    """For each character of the original that was not printed, the offset in `printed` where it belongs."""
    dropped: list[int] = []
    for position, character in enumerate(original):
        offset = position - len(dropped)
        if printed[offset : offset + 1] != character:
            dropped.append(offset)
    return dropped
