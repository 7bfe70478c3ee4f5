"""Gets a function's tangent and adjoint from adgen, through the Python API or the command line."""

import ast
import contextlib
import importlib.util
import inspect
import io
import itertools
import re
import sys
import types
from pathlib import Path

import adgen

SUFFIXES = {"tangent": "_d", "adjoint": "_b"}
# Some compiled functions do not say where they can be imported from.
LIBRARIES = ("numpy", "scipy.special", "math", "operator")
_module_numbers = itertools.count()


class CommandRefused(Exception):
    """The command line's form of a `DifferentiationError`."""


def is_refusal(error):
    return isinstance(error, CommandRefused | adgen.DifferentiationError)


def import_file(file):
    spec = importlib.util.spec_from_file_location(file.stem, file)
    module = sys.modules[file.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def from_api(mode, f, wrt, out, **options):
    return getattr(adgen, mode)(f, wrt=wrt, out=out, **options)


def from_command_line(mode, f, wrt, out, backend, folder):
    from adgen.cli import main

    plain = inspect.unwrap(f)
    if "<" in plain.__qualname__:
        plain = moved_to_own_file(plain, folder)
    output = Path(folder, f"derivative_{next(_module_numbers)}{SUFFIXES[mode]}.py")
    argv = [mode, inspect.getfile(plain), "-f", plain.__qualname__, "--module", plain.__module__]
    argv += ["--wrt", listed(wrt), "--backend", backend, "-o", str(output)]
    if out:
        argv += ["--out", listed(out)]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
        status = main(argv)
    if status == 1 and re.search(r"\.py:\d+:\d+:", errors.getvalue()):
        raise CommandRefused(errors.getvalue().strip())
    if status:
        raise RuntimeError(f"adgen {' '.join(argv)} exited with {status}: {errors.getvalue()}")
    module = import_file(output)
    del sys.modules[output.stem]
    return getattr(module, plain.__qualname__.replace(".", "_") + SUFFIXES[mode])


def listed(names):
    return names if isinstance(names, str) else ",".join(names)


def moved_to_own_file(f, folder):
    """A lambda or nested function at the top level of a new module, where the command line can name it."""
    node = definition_of(f)
    if isinstance(node, ast.Lambda):
        name, text = "f", f"def f({ast.unparse(node.args)}):\n    return {ast.unparse(node.body)}"
    else:
        name, text = node.name, ast.unparse(node)
    cells = dict(zip(f.__code__.co_freevars, f.__closure__ or (), strict=True))
    used = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)} - {name}
    lines = []
    for outer in sorted(used - set(f.__code__.co_varnames)):
        if outer in cells:
            lines.append(binding(outer, cells[outer].cell_contents) or literal(outer, cells[outer]))
        elif outer in f.__globals__:
            lines.append(binding(outer, f.__globals__[outer]) or f"from {f.__module__} import {outer}")
    file = Path(folder, f"moved_{next(_module_numbers)}.py")
    file.write_text("\n".join([*lines, text, ""]), encoding="utf-8")
    return getattr(import_file(file), name)


def definition_of(f):
    code = f.__code__
    tree = ast.parse(Path(code.co_filename).read_text(encoding="utf-8"))
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.Lambda | ast.FunctionDef)]
    place = (code.co_name, code.co_firstlineno)
    on_line = [node for node in functions if (getattr(node, "name", "<lambda>"), node.lineno) == place]
    # Several lambdas may share a line: take the innermost that holds the code's last expression.
    last = max((line, column) for _, line, _, column in code.co_positions() if column)
    holding = [node for node in on_line if (node.end_lineno, node.end_col_offset) >= last]
    return min(holding, key=lambda node: (node.end_lineno, node.end_col_offset))


def binding(name, value):
    if isinstance(value, types.ModuleType):
        return f"import {value.__name__} as {name}"
    own_name = getattr(value, "__name__", "")
    for home in (*LIBRARIES, getattr(value, "__module__", "")):
        if own_name and getattr(sys.modules.get(home), own_name, None) is value:
            return f"from {home} import {own_name} as {name}"
    return None


def literal(name, cell):
    text = repr(cell.cell_contents)
    try:
        ast.literal_eval(text)
    except (ValueError, SyntaxError):
        raise ValueError(f"the command line cannot see the closure variable {name}: pass it in") from None
    return f"{name} = {text}"
