"""From a module's bytes to the retargeted bytes and their notes."""

import ast
import warnings

import libcst as cst
from libcst.metadata import MetadataWrapper

from adgen.retarget.bindings import find_bindings
from adgen.retarget.hazards import find_hazards
from adgen.retarget.imports import move_imports
from adgen.retarget.result import Retargeted
from adgen.retarget.text import SourceText, decode

# libcst's visitors exhaust the default stack a little above this, and its parser crashes far above it.
MAX_DEPTH = 300


def rewrite(source: bytes, filename: str) -> Retargeted:
    try:
        tree = _parse(source, filename)
        _check_depth(tree, filename)
        original, encoding = decode(source)
        wrapper = MetadataWrapper(cst.parse_module(original), unsafe_skip_copy=True)
        text = SourceText(original, wrapper)
        bindings = find_bindings(wrapper, text)
    except (RecursionError, MemoryError):
        raise _too_deep(filename, 1) from None
    except UnicodeError as error:  # `ast` lets undecodable bytes pass in a comment
        raise SyntaxError(str(error), (filename, 1, 1, None)) from None
    except SyntaxError as error:
        # Null bytes and unknown encodings come without a place.
        error.filename, error.lineno, error.offset = filename, error.lineno or 1, max(error.offset or 1, 1)
        raise
    except cst.ParserSyntaxError as error:
        raise SyntaxError(error.message, (filename, error.editor_line, error.editor_column, None)) from None
    notes = {*move_imports(bindings, text), *find_hazards(tree, bindings.uses(), text)}
    return Retargeted(text.edited().encode(encoding), tuple(sorted(notes)))


def _parse(source: bytes, filename: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source, filename)
    except ValueError as error:
        raise SyntaxError(str(error), (filename, 1, 1, None)) from None


def _check_depth(tree: ast.Module, filename: str) -> None:
    pending: list[tuple[ast.AST, int, int]] = [(tree, 0, 1)]
    while pending:
        node, depth, line = pending.pop()
        line = getattr(node, "lineno", line)
        # `a or b or c` is flat here, but nested in libcst.
        depth += len(node.values) if isinstance(node, ast.BoolOp) else 1
        if depth > MAX_DEPTH:
            raise _too_deep(filename, line)
        pending.extend((child, depth, line) for child in ast.iter_child_nodes(node))


def _too_deep(filename: str, line: int) -> SyntaxError:
    message = "the code is nested too deeply to rewrite; split its longest expression into statements"
    return SyntaxError(message, (filename, line, 1, None))
