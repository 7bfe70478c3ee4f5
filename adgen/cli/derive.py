"""`adgen adjoint`, `tangent`, `jacobian` and `hessian`."""

from __future__ import annotations

import argparse
from pathlib import Path

from adgen.cli.output import DONE, STANDARD_OUTPUT, report, write
from adgen.modules.options import Options, UsageError, error_in, is_generated

_MODES = {
    "adjoint": ("reverse", "_b", "write reverse-mode derivatives: NAME_b gives the value and the gradient"),
    "tangent": ("forward", "_d", "write forward-mode derivatives: NAME_d gives the value and one slope"),
    "jacobian": (None, "_jacobian", "write Jacobians: NAME_jacobian gives the derivative of each element"),
    "hessian": (None, "_hessian", "write Hessians: NAME_hessian gives the second derivatives of a scalar"),
}


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    for mode, (alias, suffix, summary) in _MODES.items():
        parser = commands.add_parser(
            mode, aliases=[alias] if alias else [], help=summary, description=summary
        )
        add_options(parser)
        if alias:
            parser.add_argument(
                "--vector", action="store_true", help="take many directions, along a first axis"
            )
        else:
            parser.add_argument("--sparse", action="store_true", help="give a SciPy sparse array")
        default = f"generated/<stem>{suffix}.py"
        parser.add_argument(
            "-o",
            "--output",
            type=Path,
            metavar="PATH",
            help=f"the module to write, or - (default: {default})",
        )
        parser.set_defaults(run=run, mode=mode, suffix=suffix)


def _names(text: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in text.split(","))
    if not all(names) or len(set(names)) < len(names):
        raise argparse.ArgumentTypeError(f"expected distinct names with commas between them, not {text!r}")
    return names


def add_options(parser: argparse.ArgumentParser) -> None:
    """The options that say what to differentiate, and how."""
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a Python file, which is parsed and not run")
    add(
        "-f",
        "--function",
        action="append",
        default=[],
        metavar="NAME",
        help="a function or Class.method; repeat it for more (default: every public function)",
    )
    add("--wrt", type=_names, default=(), metavar="a,b", help="differentiate by these (default: the first)")
    add("--out", type=_names, default=(), metavar="u", help="parameters whose final contents are the result")
    add("--has-aux", action="store_true", help="it returns (value, extras); differentiate only the value")
    add("--backend", choices=("numpy", "numba", "cupy"), help="default: numpy; numba needs types")
    add(
        "--type",
        action="append",
        default=[],
        metavar="NAME=TYPE",
        help="such as 'w=float64[:]' or 'layers=list[tuple[float32[:, :], float32[:]]]'",
    )
    add("--example", metavar="FUNC", help="run FILE, and take types from the arguments that FUNC returns")
    add("--module", metavar="NAME", help="the dotted name that imports FILE (default: from its package)")
    add("--find-nan", action="store_true", help="make the derivative say where it stopped being finite")


def options_from(arguments: argparse.Namespace) -> Options:
    options = Options(
        mode=arguments.mode,
        file=arguments.file,
        functions=tuple(arguments.function),
        wrt=arguments.wrt,
        out=arguments.out,
        backend=arguments.backend,
        types=tuple(arguments.type),
        example=arguments.example,
        module=arguments.module,
        find_nan=arguments.find_nan,
        has_aux=arguments.has_aux,
        vector=getattr(arguments, "vector", False),
        sparse=getattr(arguments, "sparse", False),
    )
    if options.find_nan and (options.vector or options.mode in ("jacobian", "hessian")):
        raise UsageError("--find-nan follows one direction, so it needs a plain adjoint or tangent")
    if options.has_aux and (options.out or options.mode in ("jacobian", "hessian")):
        raise UsageError("--has-aux is for an adjoint or a tangent of what is returned, without --out")
    if options.out and options.mode == "hessian":
        raise UsageError("a Hessian needs a scalar result, so it takes no --out")
    return options


def run(arguments: argparse.Namespace) -> int:
    from adgen.modules.generate import generate

    output = arguments.output or Path("generated", f"{arguments.file.stem}{arguments.suffix}.py")
    is_printed = output == STANDARD_OUTPUT
    if not is_printed and output.exists() and not is_generated(output):
        remedy = "Choose another file with -o."
        raise error_in(output, "adgen did not generate this, and will not write over it", remedy)
    generated = generate(options_from(arguments), Path() if is_printed else output.resolve().parent)
    for note in generated.notes:
        report(note)
    write(output, generated.text.encode())
    return DONE
