"""`adgen retarget`."""

from __future__ import annotations

import argparse
from pathlib import Path

from adgen.cli.output import DONE, STANDARD_OUTPUT, report, write
from adgen.modules.options import UsageError


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "rewrite a NumPy module for CuPy, keeping its comments and layout"
    parser = commands.add_parser("retarget", help=summary, description=summary)
    parser.add_argument("file", type=Path, metavar="FILE", help="a Python file, which is left as it is")
    parser.add_argument(
        "-o", "--output", type=Path, default=STANDARD_OUTPUT, metavar="PATH", help="default: print it"
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from adgen.modules.files import located, require_file
    from adgen.retarget import retarget

    file, output = arguments.file, arguments.output
    require_file(file)
    if output != STANDARD_OUTPUT and output.exists() and (output.samefile(file) or not output.is_file()):
        raise UsageError(f"{output}: adgen will not write over it. Choose another file with -o.")
    try:
        result = retarget(file.read_bytes(), str(file))
    except SyntaxError as error:
        raise located(error, file) from None
    for note in result.notes:
        report(f"{file}:{note.line}:{note.column}: note: {note.message}")
    write(output, result.code)
    return DONE
