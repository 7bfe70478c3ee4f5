"""Reads the comments that start with `# adgen:`, and checks that each stands where it can apply."""

import ast
import functools
import re
from typing import NoReturn

from adgen.errors import DifferentiationError, Location, closest
from adgen.frontend import syntax
from adgen.frontend.source import FunctionNode
from adgen.ir.directives import Checkpoint, Directive, FixedPoint
from adgen.ir.origin import SourceFile

_WORDS = ("checkpoint", "fixed-point")
# A near miss is taken for a directive too, so that it is reported and not ignored.
_DIRECTIVE = re.compile(
    r"#\s*(?:adgen\s*:|(?:adgen\s|a[dgen]{3,5}\s*:)\s*(?=check-?point|fixed.?point))", re.IGNORECASE
)
_FORMS = "`# adgen: checkpoint`, `# adgen: checkpoint snapshots=N` and `# adgen: fixed-point`"
_SIMPLE = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Return)


class _Reader:
    def __init__(self, source: SourceFile, line: int) -> None:
        self.source, self.line, self.comment = source, line, source.comment_on(line)

    def fail(self, cause: str, remedy: str) -> NoReturn:
        text = self.source.lines[self.line - 1]
        start = text.rindex(self.comment)
        place = Location(self.source.filename, self.line, start, start + len(self.comment), text, "")
        raise DifferentiationError(cause, remedy, [place])

    def directive(self) -> Directive:
        start, _, rest = self.comment.removeprefix("#").partition(":")
        word, _, option = rest.partition("#")[0].strip().partition(" ")
        if start.strip() != "adgen" or word not in _WORDS:
            close = closest(word, _WORDS)
            self.fail(
                "this is not one of adgen's directives",
                f"Did you mean `# adgen: {close}`?" if close else f"They are {_FORMS}.",
            )
        if not option:
            return Checkpoint() if word == "checkpoint" else FixedPoint()
        count = re.fullmatch(r"\s*snapshots\s*=\s*([1-9]\d*)", option)
        if word != "checkpoint" or not count:
            self.fail(
                f"`{word}` cannot take `{option.strip()}`", f"The directives are {_FORMS}, with N at least 1."
            )
        return Checkpoint(int(count[1]))

    def statement_line(self) -> int:
        """The line of the code that follows, past other comments."""
        lines = self.source.lines
        if lines[self.line - 1].strip() != self.comment.strip():
            self.fail("a directive needs a line of its own", "Put it on the line before its statement.")
        following = (
            n for n in range(self.line + 1, len(lines) + 1) if lines[n - 1].strip()[:1] not in ("", "#")
        )
        return next(following, 0)

    def check_place(self, directive: Directive, statement: ast.stmt | None) -> None:
        takes_call = isinstance(directive, Checkpoint) and directive.snapshots is None
        has_call = isinstance(statement, _SIMPLE) and any(
            isinstance(n, ast.Call) for n in ast.walk(statement)
        )
        indent = self.source.lines[self.line - 1].index("#")
        ends_a_block = statement is not None and indent > statement.col_offset
        if ends_a_block or not (isinstance(statement, ast.For | ast.While) or (takes_call and has_call)):
            wanted = "a loop or a call" if takes_call else "a loop"
            self.fail(f"this directive must stand just before {wanted}, inside a function", "Move it there.")


@functools.lru_cache(maxsize=256)
def _directive_lines(source: SourceFile) -> list[int]:
    candidates = (n for n, text in enumerate(source.lines, 1) if "#" in text and _DIRECTIVE.search(text))
    return [] if source.internal else [n for n in candidates if _DIRECTIVE.match(source.comment_on(n))]


@functools.lru_cache(maxsize=4096)
def directives_in(source: SourceFile, function: FunctionNode) -> dict[int, Directive]:
    """By the line of the statement that each applies to. Those in other functions are left to them."""
    if not (lines := _directive_lines(source)):
        return {}
    try:
        functions = [node for node in ast.walk(source.tree) if isinstance(node, ast.FunctionDef)]
    except SyntaxError:  # another function is being edited
        functions, lines = [], [line for line in lines if _holds(function, line)]
    inside = (node for statement in syntax.body_of(function) for node in ast.walk(statement))
    statements = {node.lineno: node for node in reversed(list(inside)) if isinstance(node, ast.stmt)}
    found: dict[int, Directive] = {}
    for line in lines:
        if _holds(function, line) or not any(_holds(other, line) for other in functions):
            reader = _Reader(source, line)
            directive, target = reader.directive(), reader.statement_line()
            reader.check_place(directive, statements.get(target))
            if found.setdefault(target, directive) is not directive:
                reader.fail("this statement has a directive already", "Keep one of them.")
    return found


def _holds(function: FunctionNode, line: int) -> bool:
    return function.lineno < line <= (function.end_lineno or 0)
