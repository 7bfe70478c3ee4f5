"""Runs the user's file, for the commands that need its live functions."""

import contextlib
import functools
import importlib.util
import sys
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

from adgen.errors import DifferentiationError, Location
from adgen.modules.files import Project
from adgen.modules.options import UsageError, unknown_name
from adgen.modules.targets import definitions


@contextlib.contextmanager
def blamed_on(location: Location, what: str) -> Iterator[None]:
    """An exception from the user's code is not a fault in adgen."""
    try:
        yield
    except (DifferentiationError, UsageError):
        raise
    except (Exception, SystemExit) as error:
        cause = f"{what} raised {type(error).__name__}: {error}"
        raise DifferentiationError(cause, chain=[location]) from None


@contextlib.contextmanager
def running(project: Project, example: str) -> Iterator[tuple[ModuleType, Any]]:
    """The file as an imported module, and the arguments that `example` returns, as a tuple or by name."""
    main = project.main
    known = {name: node for name, node in definitions(main.source.tree.body).items() if "." not in name}
    if example not in known:
        raise unknown_name(f"{main.source.filename} has no function", example, known)
    spec = importlib.util.spec_from_loader(main.name, SourceFileLoader(main.name, main.source.filename))
    assert spec and spec.loader
    module, previous = importlib.util.module_from_spec(spec), sys.modules.get(main.name)
    sys.modules[main.name] = module
    sys.path.insert(0, root := str(project.root.resolve()))
    try:
        with contextlib.redirect_stdout(sys.stderr):  # standard output is for the command's own answer
            with blamed_on(
                main.source.locate(known[example], example), f"running the file for `{example}()`"
            ):
                spec.loader.exec_module(module)
                sample = getattr(module, example)()
            yield module, sample if type(sample) in (tuple, dict) else (sample,)
    finally:
        sys.path.remove(root)
        del sys.modules[main.name]
        if previous:
            sys.modules[main.name] = previous


def live_function(module: ModuleType, name: str) -> Any:
    return functools.reduce(getattr, name.split("."), module)


def as_call(sample: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return ((), sample) if isinstance(sample, dict) else (sample, {})


def sample_arguments(project: Project, example: str) -> Any:
    """Runs the file for `example()`, which generating otherwise never does."""
    with running(project, example) as (_, sample):
        return sample
