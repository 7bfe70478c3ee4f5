"""The text of adgen's own definitions, as a generated module shows its copies of them."""

import ast
import functools
import re
from collections.abc import Iterable
from pathlib import Path

from adgen.paragraphs import Paragraph, paragraphs

Bindings = dict[str, ast.stmt | Paragraph]
_FUNCTION = re.compile(r"^def (\w+)", re.MULTILINE)


class _WithoutAnnotations(ast.NodeTransformer):
    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_Expr(self, node: ast.stmt) -> ast.AST:
        return node  # no expression holds an annotation

    visit_Assign = visit_Return = visit_Expr

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        return ast.Assign([node.target], node.value, lineno=0) if node.value else ast.Pass()


@functools.cache
def top_level(module: str) -> Bindings:
    """What binds each global name of a module. A function is left unparsed."""
    path = Path(__file__).parents[2].joinpath(*module.split(".")).with_suffix(".py")
    found: Bindings = {}
    for paragraph in paragraphs(path.read_text("utf-8")):
        if function := _FUNCTION.search(paragraph.text):
            found[function[1]] = paragraph
        else:
            for statement in paragraph.parse():
                found.update(_bindings(statement))
    return found


def _bindings(node: ast.stmt) -> dict[str, ast.stmt]:
    if isinstance(node, ast.Assign):
        parts = (part for target in node.targets for part in ast.walk(target))
        return {part.id: node for part in parts if isinstance(part, ast.Name)}
    if isinstance(node, ast.ClassDef):
        return {node.name: node}
    if isinstance(node, ast.Import):
        return {a.asname or a.name.partition(".")[0]: ast.Import([a]) for a in node.names}
    if isinstance(node, ast.ImportFrom):
        return {a.asname or a.name: ast.ImportFrom(node.module, [a], 0) for a in node.names}
    return {}


@functools.cache
def copied(module: str, name: str) -> tuple[str, tuple[str, ...]]:
    """A definition without its annotations, and the global names that it reads."""
    table = top_level(module)
    found = table[name]
    node = found.parse()[-1] if isinstance(found, Paragraph) else found
    if isinstance(found, Paragraph):
        text = _function_text(node, found, table)
    else:
        text = ast.unparse(_WithoutAnnotations().visit(node))
    parts = list(ast.walk(node))
    names = [part for part in parts if isinstance(part, ast.Name)]
    own = {name, *(part.arg for part in parts if isinstance(part, ast.arg))}
    own |= {part.id for part in names if isinstance(part.ctx, ast.Store)}
    return text, tuple(dict.fromkeys(part.id for part in names if part.id in table and part.id not in own))


def _function_text(node: ast.stmt, paragraph: Paragraph, table: Bindings) -> str:
    """Strips the node as it goes. A body that has no annotations keeps its layout and comments."""
    assert isinstance(node, ast.FunctionDef) and node.end_lineno
    node.decorator_list = [each for each in node.decorator_list if not _registers_rule(each, table)]
    if node.body[0].lineno == node.lineno or _has_annotations(node.body):
        return ast.unparse(_WithoutAnnotations().visit(node))
    body, node.body = node.body, [ast.Pass()]
    head = ast.unparse(_WithoutAnnotations().visit(node)).partition("\n    ")[0]
    head = head if '"' in head else head.replace("'", '"')  # as the body has its strings
    node.body = body
    lines = paragraph.lines(body[0].lineno, node.end_lineno)
    return "\n".join([head, *(line.partition("  # type:")[0] for line in lines)])


def _has_annotations(nodes: Iterable[ast.AST]) -> bool:
    return any(
        isinstance(node, ast.AnnAssign | ast.FunctionDef) or _has_annotations(ast.iter_child_nodes(node))
        for node in nodes
        if not isinstance(node, ast.expr)
    )


def _registers_rule(decorator: ast.expr, table: Bindings) -> bool:
    root = next(part.id for part in ast.walk(decorator) if isinstance(part, ast.Name))
    return getattr(table.get(root), "module", "") == "adgen.rules.registry"
