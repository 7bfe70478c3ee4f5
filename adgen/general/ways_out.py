"""Finds the tests by which a fixed-point loop ends, since its further passes must not end."""

import ast
from collections.abc import Iterator

from adgen.structs import struct


@struct
class WayOut:
    test: ast.expr
    ends_if: bool
    leaves: bool  # or else it raises, or sets a flag that the loop's condition reads


def _sets_flag(statement: ast.stmt, flags: set[str]) -> bool:
    if not (isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Constant)):
        return False
    names = {target.id for target in statement.targets if isinstance(target, ast.Name)}
    return isinstance(statement.value.value, bool) and bool(names & flags)


def _ends(block: list[ast.stmt], flags: set[str]) -> bool:
    last = block[-1] if block else None
    return isinstance(last, ast.Break | ast.Return | ast.Raise) or any(
        _sets_flag(each, flags) for each in block
    )


def _within(block: list[ast.stmt], flags: set[str]) -> Iterator[WayOut]:
    """Those inside a `with` or a `finally` are left out, since going on would run its ending."""
    for statement in block:
        if isinstance(statement, ast.If):
            branches = {True: statement.body, False: statement.orelse}
            ending = [taken for taken, branch in branches.items() if _ends(branch, flags)]
            if len(ending) == 1:
                leaves = isinstance(branches.pop(ending[0])[-1], ast.Break | ast.Return)
                yield WayOut(statement.test, ending[0], leaves)
            for branch in branches.values():
                yield from _within(branch, flags)
        elif isinstance(statement, ast.Try) and not statement.finalbody:
            yield from _within(statement.body + statement.orelse, flags)


def ways_out(loop: ast.For | ast.While) -> list[WayOut]:
    if isinstance(loop, ast.For):
        return list(_within(loop.body, set()))
    flags = {node.id for node in ast.walk(loop.test) if isinstance(node, ast.Name)}
    return [WayOut(loop.test, False, True), *_within(loop.body, flags)]
