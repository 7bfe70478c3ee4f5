"""Finds the syntax tree of a live function, and makes sure that it is the code that runs."""

import __future__

import ast
import dis
import functools
import linecache
import os
import re
import warnings
from bisect import bisect_left, bisect_right
from collections import defaultdict
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from adgen.errors import DifferentiationError
from adgen.ir.origin import SourceFile
from adgen.paragraphs import Paragraph, paragraphs

FunctionNode = ast.FunctionDef | ast.Lambda
Compiled = dict[tuple[int, str], list[CodeType]]  # by first line and name
PACKAGE = str(Path(__file__).parents[1]) + os.sep
# These vary with how the code around a function was compiled, as in a notebook.
_INCIDENTAL = {"PUSH_NULL", "PRECALL", "EXTENDED_ARG", "NOP", "COPY_FREE_VARS", "RESUME"}
_IMPORT = re.compile(r"^(?:from (?!__future__)[\w.]+ )?import [\w., ]+", re.MULTILINE)


class NoSource(DifferentiationError):
    pass


def _instructions(code: CodeType) -> list[Any]:
    found: list[Any] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    for instruction in dis.get_instructions(code):
        if instruction.opname not in _INCIDENTAL:
            value = None if instruction.opcode in dis.hasjrel else instruction.argval
            name = instruction.opname.replace("LOAD_METHOD", "LOAD_ATTR")
            found.append((name, _instructions(value) if isinstance(value, CodeType) else repr(value)))
    return found


def _start(node: ast.stmt | ast.expr) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def _may_reach(node: ast.AST, line: int) -> bool:
    return not isinstance(node, ast.stmt) or _start(node) <= line <= (node.end_lineno or line)


def _find_node(statements: list[ast.stmt], code: CodeType) -> FunctionNode | None:
    line = code.co_firstlineno
    first = bisect_left(statements, line, key=lambda statement: statement.end_lineno or 0)
    last = bisect_right(statements, line, key=_start)
    around: list[ast.AST] = [*statements[first:last]]
    for node in around:
        around += [child for child in ast.iter_child_nodes(node) if _may_reach(child, line)]
    starting = [node for node in around if isinstance(node, FunctionNode) and _start(node) == line]
    nodes = [node for node in starting if getattr(node, "name", "<lambda>") == code.co_name]
    if len(nodes) > 1:
        nodes = _lambdas_around(nodes, code)
    return nodes[0] if nodes else None


def _compile_all(text: str, filename: str, flags: int) -> Compiled:
    with warnings.catch_warnings(action="ignore"):
        pending = [compile(text, filename, "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)]
    found = defaultdict(list)
    for code in pending:
        found[code.co_firstlineno, code.co_name].append(code)
        pending += [const for const in code.co_consts if isinstance(const, CodeType)]
    return found


class _Index:
    """The functions of one source text. Few of them are wanted, so it is read by paragraphs if it can be."""

    def __init__(self, filename: str, text: str) -> None:
        self.source = SourceFile(filename, text, internal=filename.startswith(PACKAGE))
        self._paragraphs = paragraphs(text)
        self._parse = functools.cache(Paragraph.parse)
        self._compile = functools.cache(self._compile_paragraph)

    def find(self, code: CodeType) -> FunctionNode | None:
        paragraph = next(
            (each for each in reversed(self._paragraphs) if each.line <= code.co_firstlineno), None
        )
        if paragraph and self.source.internal:
            return _find_node(self._parse(paragraph.around(code.co_firstlineno)), code)
        if paragraph and self._gives(paragraph, code):
            return _find_node(self._parse(paragraph), code)
        node = _find_node(self.source.tree.body, code)
        return node if node and self._matches(code) else None

    def _gives(self, paragraph: Paragraph, code: CodeType) -> bool:
        """Whether it compiles, on its own, to this very code."""
        compiled = self._compile(paragraph, code.co_flags & __future__.annotations.compiler_flag)
        return code in compiled.get((code.co_firstlineno, code.co_name), ())

    def _compile_paragraph(self, paragraph: Paragraph, flags: int) -> Compiled:
        # Python compiles `np.sin(x)` differently if the file imports `np`.
        text = "\n".join([paragraph.in_place(), *self._imports])
        try:
            return _compile_all(text, self.source.filename, flags)
        except SyntaxError:  # the blank lines around it are inside some statement
            return {}

    @functools.cached_property
    def _imports(self) -> list[str]:
        return _IMPORT.findall(self.source.text)

    @functools.cached_property
    def _compiled(self) -> Compiled:
        return _compile_all(self.source.text, self.source.filename, 0)

    def _matches(self, code: CodeType) -> bool:
        if "@pytest_ar" in code.co_names:  # pytest rewrites the assertions of a test module as it loads it
            return True
        candidates = self._compiled.get((code.co_firstlineno, code.co_name), ())
        return code in candidates or any(_instructions(other) == _instructions(code) for other in candidates)


def _lambdas_around(nodes: list[FunctionNode], code: CodeType) -> list[FunctionNode]:
    """Of the lambdas on one line, those whose bodies hold all of the code, innermost first."""
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if d and (a, c) != (b, d)]

    def holds(body: Any) -> bool:
        start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
        return bool(spans) and all(start <= first and last <= end for first, last in spans)

    return sorted((node for node in nodes if holds(node.body)), key=lambda node: -node.col_offset)


_index = functools.lru_cache(maxsize=256)(_Index)
_KNOWN: dict[tuple[CodeType, str], tuple[FunctionNode, SourceFile]] = {}
_RECEIVED: dict[tuple[str, str], _Index] = {}
_SENT = "<dynamic-code>"  # the file name that cloudpickle gives to all code


def undecorated(function: Any) -> Any:
    """The meaning of a function under `numba.njit`, `adgen.differentiable` or `unguarded_first`.

    `functools.wraps` copies `py_func` to wrappers that mean something else, so the class decides.
    """
    if type(function) is FunctionType:  # each generated module has its own copy of `unguarded_first`
        is_wrapper = function.__code__.co_qualname == "unguarded_first.<locals>.run_chosen"
        return vars(function)["__wrapped__"] if is_wrapper else function
    package = str(type(function).__module__).partition(".")[0]
    return getattr(function, "py_func", function) if package in ("numba", "adgen") else function


def remember(code: CodeType, node: FunctionNode, source: SourceFile) -> None:
    """Records the source of code that adgen compiled itself."""
    _KNOWN[code, code.co_filename] = node, source


def receive(filename: str, text: str) -> None:
    """Records the text of a script or a cell whose functions another process sends as bytecode."""
    _RECEIVED[filename, text] = _index(filename, text)


def find_source(function: FunctionType) -> tuple[FunctionNode, SourceFile]:
    code = function.__code__
    filename = code.co_filename
    if known := _KNOWN.get((code, filename)):
        return known
    for index in reversed(_RECEIVED.values()):
        if filename in (_SENT, index.source.filename) and (node := index.find(code)):
            remember(code, node, index.source)
            return node, index.source
    # Frozen code is part of the standard library. Its file, like a sender's, may be there all the same.
    if filename.startswith(("<frozen ", _SENT)):
        filename = function.__globals__.get("__file__", filename)
    text = ""
    for _ in range(2):  # first the text that Python has cached, then the text on disk
        text = function.__globals__.get("__adgen_source__") or "".join(
            linecache.getlines(filename, function.__globals__)
        )
        try:
            index = _index(filename, text)
            if node := index.find(code):
                remember(code, node, index.source)
                return node, index.source
        except SyntaxError:
            pass
        except RecursionError:
            raise NoSource(f"{filename} is nested too deeply", "Split its longest expression.") from None
        linecache.checkcache(filename)
    name = function.__qualname__
    if text:
        raise NoSource(f"{filename} no longer matches the loaded function `{name}`", "Reload the module.")
    remedy = "Define it in a file or a notebook cell."
    if code.co_filename == _SENT:
        remedy = "Make the derivative in the process that defines the function, and send that."
    raise NoSource(f"the source of `{name}` is not available", remedy)
