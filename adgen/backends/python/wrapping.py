"""Breaks a generated line that is too long, after commas inside its brackets."""

import ast
import re

WIDTH = 110
_NARROWEST = 30  # brackets that hold less are not worth opening up
_STEP = "    "
_MARKS = r"""[][(){},]|#.*|(['"])(?:\\.|.)*?\1"""  # a string or a comment hides those in it


def wrapped(line: str) -> list[str]:
    """Comments and the heads of blocks are left as they are."""
    text = line.lstrip(" ")
    if (
        len(line) <= WIDTH or text.startswith(("#", '"')) or not text.isascii()
    ):  # a tree's columns count bytes
        return [line]
    try:
        (statement,) = ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError):
        return [line]
    margin = line[: len(line) - len(text)]
    lines = _with_formula_below(text, statement, margin) or _broken(_with_brackets(text, statement), margin)
    return lines if len(lines) > 1 else [line]


def _with_formula_below(text: str, statement: ast.stmt, margin: str) -> list[str]:
    """Arithmetic that fits on a line of its own reads better there than opened up in its middle."""
    formula = getattr(statement, "value", None)
    if not isinstance(formula, ast.BinOp) or isinstance(statement, ast.Expr):
        return []
    if (brackets := _widest_brackets(text)) and brackets[2] == len(text) - 1 > 2 * brackets[0]:
        return []  # most of it is in brackets already, as in `dt * (...)`
    start, end = formula.col_offset, formula.end_col_offset
    below = margin + _STEP + text[start:end]
    return [f"{margin}{text[:start]}(", below, f"{margin}){text[end:]}"] if len(below) <= WIDTH else []


def _with_brackets(text: str, statement: ast.stmt) -> str:
    """A bare tuple gets parentheses, so that it can be broken too."""
    if not isinstance(statement, ast.Assign | ast.Return):
        return text
    for part in (statement.value, *getattr(statement, "targets", ())):
        if isinstance(part, ast.Tuple) and part.elts and part.col_offset == part.elts[0].col_offset:
            start, end = part.col_offset, part.end_col_offset
            text = f"{text[:start]}({text[start:end]}){text[end:]}"
    return text


def _widest_brackets(text: str) -> tuple[int, list[int], int] | None:
    """Where the widest pair of brackets opens, where its own commas end, and where it closes."""
    pairs: list[tuple[int, list[int], int]] = []
    commas: list[int] = []
    depth = start = 0
    for mark in re.finditer(_MARKS, text):
        if mark[0] in "([{":
            if not depth:
                start, commas = mark.end(), []
            depth += 1
        elif mark[0] in ")]}":
            depth -= 1
            if not depth:
                pairs.append((start, commas, mark.start()))
        elif mark[0] == "," and depth == 1:
            commas.append(mark.end())
    return max(pairs, key=lambda pair: pair[2] - pair[0], default=None)


def _broken(text: str, margin: str) -> list[str]:
    if len(margin + text) <= WIDTH or len(margin) > WIDTH // 2 or not (brackets := _widest_brackets(text)):
        return [margin + text]
    start, commas, end = brackets
    if end - start < _NARROWEST:
        return [margin + text]
    inner, rows = margin + _STEP, [""]
    for left, right in zip([start, *commas], [*commas, end], strict=True):
        if rows[-1] and len(inner + rows[-1] + text[left:right]) > WIDTH:
            rows.append("")
        rows[-1] = (rows[-1] + text[left:right]).lstrip()
    inside = [line for row in rows if row for line in _broken(row, inner)]
    return [margin + text[:start], *inside, margin + text[end:]]
