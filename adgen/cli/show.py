"""`adgen show`: its options and its layout. `explain.py` works out what there is to say."""

from __future__ import annotations

import argparse
import itertools
import sys

from adgen.cli.derive import add_options, options_from
from adgen.cli.output import DONE, STANDARD_OUTPUT, write


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "print a function beside its derivative, and what the compiler decided"
    parser = commands.add_parser("show", help=summary, description=summary)
    add_options(parser)
    for action in parser._actions:
        if action.dest == "function":
            action.required, action.help = True, "a function or Class.method"
    parser.add_argument("--mode", choices=("adjoint", "tangent"), default="adjoint", help="default: adjoint")
    parser.add_argument(
        "--stage",
        metavar="STAGE",
        help="print one stage instead: ast, ir, differentiated, or the IR after a pass such as add_tapes",
    )
    parser.set_defaults(run=run)


def _print(text: str) -> None:
    write(STANDARD_OUTPUT, (text.rstrip("\n") + "\n").encode())


def _print_plain(columns: list[str], facts: dict[str, list[str]]) -> None:
    left, right = (column.expandtabs(4).split("\n") for column in (*columns, "")[:2])
    width = max(map(len, left))
    pairs = itertools.zip_longest(left, right, fillvalue="")
    lines = [f"{a:{width}} | {b}".rstrip() for a, b in pairs] if columns[1:] else left
    lines.append("")
    margin = max(map(len, facts)) + 2
    for title, entries in facts.items():
        lines += [f"{'' if i else title + ':':{margin}}{entry}" for i, entry in enumerate(entries)]
    _print("\n".join(lines))


def _print_highlighted(columns: list[str], facts: dict[str, list[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.syntax import Syntax
    from rich.table import Table
    from rich.text import Text

    code = Table(*("source", "derivative")[: len(columns)], box=box.MINIMAL)
    code.add_row(*(Syntax(text, "python", theme="ansi_dark", word_wrap=True) for text in columns))
    summary = Table.grid(padding=(0, 2))
    for title, entries in facts.items():
        summary.add_row(Text(title, "bold"), Text("\n".join(entries)))
    Console().print(code, summary)


def run(arguments: argparse.Namespace) -> int:
    from adgen.cli.explain import Explanation

    explanation = Explanation(options_from(arguments))
    if arguments.stage is not None:
        _print(explanation.stage(arguments.stage))
    else:
        (_print_highlighted if sys.stdout.isatty() else _print_plain)(*explanation.overview())
    return DONE
