"""Runs the user's file for sample arguments, which generating otherwise never does."""

import contextlib
import importlib.util
import sys
from importlib.machinery import SourceFileLoader
from typing import Any

from adgen.errors import DifferentiationError
from adgen.modules.files import Project
from adgen.modules.options import unknown_name
from adgen.modules.targets import definitions


def sample_arguments(project: Project, function: str) -> tuple[Any, ...] | dict[str, Any]:
    """What a function of the file returns: arguments as a tuple, by name, or just one."""
    main = project.main
    known = {name: node for name, node in definitions(main.source.tree.body).items() if "." not in name}
    if function not in known:
        raise unknown_name(f"{main.source.filename} has no function", function, known)
    spec = importlib.util.spec_from_loader(main.name, SourceFileLoader(main.name, main.source.filename))
    assert spec and spec.loader
    module, previous = importlib.util.module_from_spec(spec), sys.modules.get(main.name)
    sys.modules[main.name] = module  # dataclasses look their module up
    sys.path.insert(0, root := str(project.root.resolve()))
    try:
        with contextlib.redirect_stdout(sys.stderr):  # the module itself may be going to standard output
            spec.loader.exec_module(module)
            sample = getattr(module, function)()
    except (Exception, SystemExit) as error:
        cause = f"running the file for `{function}()` raised {type(error).__name__}: {error}"
        raise DifferentiationError(cause, chain=[main.source.locate(known[function], function)]) from None
    finally:
        sys.path.remove(root)
        del sys.modules[main.name]
        if previous:
            sys.modules[main.name] = previous
    return sample if type(sample) in (tuple, dict) else (sample,)
