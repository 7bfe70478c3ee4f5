"""`adgen check`."""

from __future__ import annotations

import argparse
import inspect
import warnings
from typing import TYPE_CHECKING, Any

from adgen.cli.derive import add_options, options_from
from adgen.cli.output import DONE, REFUSED, report
from adgen.modules.options import UsageError

if TYPE_CHECKING:
    from adgen.checking import Report
    from adgen.modules.targets import Target

_HELP = {
    "file": "a Python file, which is run",
    "function": "a function or Class.method; repeat it for more",
    "backend": "default: numpy",
    "type": argparse.SUPPRESS,
    "find_nan": argparse.SUPPRESS,
    "example": "a function in FILE that returns the arguments to check at",
}


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "test both derivatives with finite differences, a Taylor test and the dot-product test"
    parser = commands.add_parser("check", help=summary, description=summary)
    add_options(parser)
    for action in parser._actions:
        action.help = _HELP.get(action.dest, action.help)
        action.required |= action.dest in ("function", "example")
    parser.set_defaults(run=run, mode="adjoint")


def _examine(function: Any, target: Target, sample: Any, backend: str | None) -> Report:
    from adgen.checking import CheckFailed, CheckWarning, check
    from adgen.modules.running import as_call, blamed_on

    extras = {"out": target.request.out, "has_aux": target.request.has_aux, "backend": backend}
    chosen = {name: value for name, value in extras.items() if value}
    if taken := [name for name in chosen if name in target.parameter_names]:
        raise UsageError(
            f"check cannot take --{taken[0]}, since `{target.name}` has a parameter of that name"
        )
    args, kwargs = as_call(sample)
    with blamed_on(target.location, f"calling `{target.name}` with the example"):
        call = inspect.signature(function).bind(*args, **kwargs)
        try:
            with warnings.catch_warnings(action="ignore", category=CheckWarning):  # the report says as much
                return check(function, *call.args, wrt=target.request.wrt, **call.kwargs, **chosen)
        except CheckFailed as failure:
            return failure.report


def run(arguments: argparse.Namespace) -> int:
    from adgen.checking import Verdict
    from adgen.modules.files import Project
    from adgen.modules.generate import chosen_functions
    from adgen.modules.running import live_function, running
    from adgen.modules.targets import make_target

    if arguments.type:
        raise UsageError("check takes its types from --example, not from --type")
    if arguments.find_nan:
        raise UsageError("check does not take --find-nan; give it to `adgen adjoint` or `adgen tangent`")
    options = options_from(arguments)
    project = Project(options.file, options.module)
    targets = [
        make_target(project.main, *each, options, {}) for each in chosen_functions(project, options).items()
    ]
    status = DONE
    for target in targets:
        with running(project, arguments.example) as (module, sample):
            found = _examine(live_function(module, target.name), target, sample, options.backend)
        if found.having(Verdict.WRONG):
            at, status = target.location, REFUSED
            report(f"{at.filename}:{at.line}:{at.column + 1}: {found}")
        else:
            print(found)
    return status
