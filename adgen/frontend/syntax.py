"""Questions about a function's syntax: which names it binds, and where they are live."""

import ast
import functools
from collections.abc import Iterable, Iterator

from adgen.frontend.source import FunctionNode

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_ENDS = (ast.Name, ast.Constant, *_SCOPES)


def _children(node: ast.AST) -> list[ast.AST]:
    """Like `ast.iter_child_nodes`, but several times faster, and without contexts and operators."""
    found = []
    for name in node._fields:
        child = getattr(node, name, None)
        if type(child) is list:
            found += [item for item in child if isinstance(item, ast.AST)]
        elif isinstance(child, ast.AST) and name not in ("ctx", "op"):
            found.append(child)
    return found


def all_nodes(roots: Iterable[ast.AST]) -> list[ast.AST]:
    nodes = list(roots)
    for node in nodes:
        if type(node) is not ast.Name:
            nodes += _children(node)
    return nodes


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes under `roots`, leaving out the insides of nested functions and classes."""
    pending = list(roots)
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, _ENDS):
            pending += _children(node)


def bound_names(roots: Iterable[ast.AST]) -> set[str]:
    return _bound_by(own_nodes(roots))


def _bound_by(nodes: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(name := getattr(node, "name", None), str):
            names.add(name)
    return names


def parameters(node: FunctionNode) -> list[ast.arg]:
    a = node.args
    return [arg for arg in (*a.posonlyargs, *a.args, a.vararg, *a.kwonlyargs, a.kwarg) if arg]


def default_nodes(node: FunctionNode) -> dict[str, ast.expr]:
    a = node.args
    positional = zip(reversed(a.posonlyargs + a.args), reversed(a.defaults), strict=False)
    pairs = [*reversed(list(positional)), *zip(a.kwonlyargs, a.kw_defaults, strict=True)]
    return {arg.arg: default for arg, default in pairs if default}


def body_of(node: FunctionNode) -> list[ast.stmt]:
    if isinstance(node, ast.Lambda):
        return [ast.copy_location(ast.Return(node.body), node.body)]
    return node.body


def _read(*roots: ast.AST | None) -> set[str]:
    nodes = all_nodes(filter(None, roots))
    names = {node.id for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store)}
    return names | {
        n.target.id for n in nodes if isinstance(n, ast.AugAssign) and isinstance(n.target, ast.Name)
    }


def _killed(target: ast.expr) -> set[str]:
    if isinstance(target, ast.Tuple | ast.List):
        return {name for part in target.elts for name in _killed(part)}
    return {target.id} if isinstance(target, ast.Name) else set()


def _read_first(statements: list[ast.stmt]) -> tuple[set[str], set[str]]:
    """The names that a block may read before it assigns them, and those it surely assigns."""
    read: set[str] = set()
    assigned: set[str] = set()
    for statement in statements:
        sure: set[str] = set()
        if isinstance(statement, ast.Assign):
            early = _read(statement)
            sure = {name for target in statement.targets for name in _killed(target)}
        elif isinstance(statement, ast.If):
            (a, sure_a), (b, sure_b) = _read_first(statement.body), _read_first(statement.orelse)
            early, sure = _read(statement.test) | a | b, sure_a & sure_b
        elif isinstance(statement, ast.For):
            early = _read(statement.iter, statement.target, *statement.orelse)
            early |= _read_first(statement.body)[0] - _killed(statement.target)
        elif isinstance(statement, ast.While):
            early = _read(statement.test, *statement.orelse) | _read_first(statement.body)[0]
        else:
            early = _read(statement)
        read |= early - assigned
        assigned |= sure
    return read, assigned


class Summary:
    def __init__(self, node: FunctionNode) -> None:
        self.body = body_of(node)
        nodes = list(own_nodes(self.body))
        kinds = set(map(type, nodes))
        outer = {name for n in nodes if isinstance(n, (ast.Global, ast.Nonlocal)) for name in n.names}
        self.locals = ({arg.arg for arg in parameters(node)} | _bound_by(nodes)) - outer
        self.is_generator = ast.Yield in kinds or ast.YieldFrom in kinds
        self.temporaries: dict[ast.stmt, set[str]] = {}  # for each loop, names that no later code reads
        if ast.For in kinds or ast.While in kinds:
            self._captured = _read(*(n for n in nodes if isinstance(n, (*_SCOPES, ast.GeneratorExp))))
            self._find_temporaries(self.body, set())

    def _find_temporaries(self, statements: list[ast.stmt], after: set[str]) -> None:
        live, jumps = after, after
        for statement in reversed(statements):
            read, assigned = _read_first([statement])
            if isinstance(statement, ast.For | ast.While):
                own = bound_names([statement]) & self.locals
                self.temporaries[statement] = own - live - jumps - read - self._captured
            for field in ("body", "orelse"):
                if not isinstance(statement, _SCOPES) and isinstance(
                    inner := getattr(statement, field, None), list
                ):
                    self._find_temporaries(
                        inner, live | jumps | (read if statement in self.temporaries else set())
                    )
            for case in getattr(statement, "cases", ()):
                self._find_temporaries(case.body, live | jumps)
            live = (live - assigned) | read


summarise = functools.lru_cache(maxsize=4096)(Summary)
