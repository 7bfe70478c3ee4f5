"""Where an operation came from in the user's source."""

from __future__ import annotations

import ast
import io
import tokenize
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

from adgen.errors import Location


class SourceFile:
    """The decoded text of a file or a notebook cell."""

    def __init__(self, filename: str, text: str, *, internal: bool = False) -> None:
        self.filename, self.text = filename, text
        self.internal = internal  # adgen's own rules, whose lines are never shown

    @cached_property
    def tree(self) -> ast.Module:
        return ast.parse(self.text, self.filename)

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def comments(self) -> dict[int, str]:
        if "#" not in self.text:
            return {}
        tokens = tokenize.generate_tokens(io.StringIO(self.text).readline)
        return {token.start[0]: token.string for token in tokens if token.type == tokenize.COMMENT}

    def locate(self, node: ast.stmt | ast.expr, function: str) -> Location:
        text = self.lines[node.lineno - 1]
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        start, stop = (len(text.encode()[:offset].decode()) for offset in (node.col_offset, end))
        return Location(self.filename, node.lineno, start, stop, text, function)


@dataclass(frozen=True, eq=False)
class Origin:
    """One statement, as reached through one chain of inlined calls."""

    source: SourceFile
    statement: ast.stmt | ast.expr
    function: str
    caller: Origin | None = None

    def chain(self, node: ast.stmt | ast.expr | None = None) -> list[Location]:
        here = self.source.locate(node or self.statement, self.function)
        return [here, *(self.caller.chain() if self.caller else ())]

    def quote(self) -> str:
        """The statement as `file:line: text`."""
        node = self.statement
        text = self.source.lines[node.lineno - 1].strip()
        text = text.removesuffix(self.source.comments.get(node.lineno, "")).rstrip()
        return f"{PurePath(self.source.filename).name}:{node.lineno}: {text}"

    def comments(self) -> list[str]:
        """The comments just above the statement, and the one beside it."""
        comments, first = self.source.comments, self.statement.lineno
        while first - 1 in comments and self.source.lines[first - 2].lstrip().startswith("#"):
            first -= 1
        return [comments[line] for line in range(first, self.statement.lineno + 1) if line in comments]
