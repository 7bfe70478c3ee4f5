"""What there is to show of a derivative, whatever it is shown on."""

import ast
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field

from adgen.backends.line_map import callers_of
from adgen.decisions import Facts
from adgen.errors import NotStatic
from adgen.frontend import syntax
from adgen.frontend.source import FunctionNode
from adgen.ir.nodes import Context
from adgen.ir.origin import Origin, SourceFile

STATIC = "static, because analysis can tell what each value is and which share memory"


@dataclass(frozen=True)
class Excerpt:
    """Whole lines of one of the user's files."""

    source: SourceFile
    lines: range

    @property
    def text(self) -> str:
        return textwrap.dedent("\n".join(self.source.lines[number - 1] for number in self.lines))

    def holds(self, source: SourceFile, line: int) -> bool:
        return source.filename == self.source.filename and line in self.lines


@dataclass
class View:
    title: str
    excerpts: list[Excerpt]
    facts: Facts
    code: str = ""  # empty if the derivative is not known yet
    origins: dict[int, list[Context]] = field(default_factory=dict)  # for each line of `code`, from 1


def because(reason: NotStatic) -> str:
    return f"because {reason.cause}" + "".join(f" ({at.filename}:{at.line})" for at in reason.chain[:1])


def _excerpt(source: SourceFile, node: ast.stmt | ast.expr) -> Excerpt:
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    return Excerpt(source, range(first, (node.end_lineno or first) + 1))


def _function_around(origin: Origin) -> Excerpt:
    definitions = (node for node in ast.walk(origin.source.tree) if isinstance(node, ast.FunctionDef))
    excerpts = (_excerpt(origin.source, node) for node in definitions)
    around = [each for each in excerpts if origin.statement.lineno in each.lines]
    return around[-1] if around else _excerpt(origin.source, origin.statement)


def excerpts_of(source: SourceFile, node: FunctionNode, contexts: Iterable[Context] = ()) -> list[Excerpt]:
    """The function, then those that were inlined into it."""
    found = [_excerpt(source, node)]
    for origin in dict.fromkeys(context.origin for context in contexts if context.origin):
        for each in (*reversed(callers_of(origin)), origin):
            if not any(excerpt.holds(each.source, each.statement.lineno) for excerpt in found):
                found.append(_function_around(each))
    return found


def instrumented_origins(source: SourceFile, node: FunctionNode, code: str) -> dict[int, list[Context]]:
    """The general form has one statement for each of the user's, in the same order."""

    def statements(body: list[ast.stmt]) -> list[ast.stmt]:
        return [part for statement in body for part in ast.walk(statement) if isinstance(part, ast.stmt)]

    definition = ast.parse(code).body[0]
    assert isinstance(definition, ast.FunctionDef)
    pairs = zip(statements(syntax.body_of(definition)), statements(syntax.body_of(node)), strict=False)
    return {made.lineno: [Context(Origin(source, own, definition.name))] for made, own in pairs}
