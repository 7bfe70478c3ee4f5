"""Where an operation came from in the user's source."""

from __future__ import annotations

import ast
import contextlib
import io
import tokenize
from functools import cached_property
from pathlib import PurePath

from adgen.errors import Location
from adgen.structs import struct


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
    def _comments(self) -> dict[int, str]:
        found = {}
        with contextlib.suppress(tokenize.TokenError, SyntaxError):  # another function is being edited
            for token in tokenize.generate_tokens(io.StringIO(self.text).readline):
                if token.type == tokenize.COMMENT:
                    found[token.start[0]] = token.string
        return found

    def comment_on(self, line: int) -> str:
        """The comment on a line, if any. Most lines have no `#`, which spares reading the whole file."""
        return self._comments.get(line, "") if line > 0 and "#" in self.lines[line - 1] else ""

    def locate(self, node: ast.stmt | ast.expr, function: str) -> Location:
        text = self.lines[node.lineno - 1]
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        start, stop = (len(text.encode()[:offset].decode()) for offset in (node.col_offset, end))
        return Location(self.filename, node.lineno, start, stop, text, function)


@struct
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
        """The statement's first line, as `file:line: text`."""
        node = self.statement
        text = self.source.lines[node.lineno - 1].strip()
        text = text.removesuffix(self.source.comment_on(node.lineno)).rstrip()
        goes_on = node.end_lineno != node.lineno and not text.endswith(":")
        return f"{PurePath(self.source.filename).name}:{node.lineno}: {text}{' ...' * goes_on}"

    def comments(self) -> list[str]:
        """The comments just above the statement, and the one beside it. Directives stay behind."""
        source, first = self.source, self.statement.lineno
        while source.comment_on(first - 1) and source.lines[first - 2].lstrip().startswith("#"):
            first -= 1
        found = map(source.comment_on, range(first, self.statement.lineno + 1))
        return [text for text in found if text and not text.lstrip("# ").startswith("adgen:")]
