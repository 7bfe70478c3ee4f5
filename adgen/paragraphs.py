"""Reads a module a definition at a time, since a program needs few of those in a file.

adgen's own are formatted by ruff, so two blank lines in a row fall only between top-level statements.
"""

import ast
from typing import NamedTuple

_GAP = "\n\n\n"


class Paragraph(NamedTuple):
    line: int  # on which it starts
    text: str

    def in_place(self) -> str:
        """Its text, with the line numbers of the whole file."""
        return "\n" * (self.line - 1) + self.text

    def parse(self) -> list[ast.stmt]:
        return ast.parse(self.in_place()).body

    def around(self, line: int) -> "Paragraph":
        """Of a run of short statements, such as one-line rules, the one that holds a line."""
        if "def " in self.text or "class " in self.text:
            return self
        lines = self.text.split("\n")
        starts = [i for i, text in enumerate(lines, self.line) if text[:1].isidentifier()]
        first = max(start for start in starts if start <= line)
        after = min((start for start in starts if start > line), default=self.line + len(lines))
        return Paragraph(first, "\n".join(self.lines(first, after - 1)))

    def lines(self, first: int, last: int) -> list[str]:
        return self.text.split("\n")[first - self.line : last - self.line + 1]


def paragraphs(text: str) -> list[Paragraph]:
    found, line = [], 1
    for part in text.split(_GAP):
        found.append(Paragraph(line, part))
        line += part.count("\n") + len(_GAP)
    return found
