"""Code that cannot be followed. If it can see an active value, what it makes or changes is spoilt."""

import functools
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from adgen.analysis.traits import in_library, module_of
from adgen.errors import no_rule_remedy
from adgen.general.arrays import fault_here, is_installed, reachable
from adgen.general.shadows import Fault, owner_of, region_of
from adgen.general.steps import SCALARS
from adgen.general.surroundings import Surroundings, reaches_active
from adgen.general.trace import Trace
from adgen.structures import is_float

# Their Python code is not worth following: no derivative comes out of it.
_OPAQUE_LIBRARIES = (
    "pandas",
    "matplotlib",
    "logging",
    "pickle",
    "json",
    "numpy.ma",
    "numpy.testing",
    "adgen",
)
_NUMERICAL_PARTS: tuple[str, ...] = ("adgen.rules", "adgen.runtime.helpers")
_NUMERICAL_PARTS += tuple(f"matplotlib.{part}" for part in ("_api", "bezier", "cbook", "colors", "mlab"))
WRITERS = {"save", "savez", "savez_compressed", "savetxt", "tofile", "dump", "write"}
READERS = {"load", "loadtxt", "genfromtxt", "fromfile"}
DATA = {*SCALARS, np.ndarray, list, tuple, dict}
_NO_RULE = "it has no derivative rule, and no Python code to follow"
_SETTERS = ("__init__", "__setitem__", "__setattr__")
_KEEP_NOTHING = {*DATA, str, np.random.Generator, np.random.RandomState, np.ufunc}


@functools.lru_cache(maxsize=1024)
def is_opaque(module: str) -> bool:
    return in_library(module, *_OPAQUE_LIBRARIES) and not in_library(module, *_NUMERICAL_PARTS)


def name_of(function: Any) -> str:
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", type(function).__name__)
    module = module_of(function).lstrip("_").partition("._")[0]
    return f"{module}.{name}" if module not in ("", "builtins", "main__") else str(name)


class Watched:
    """A user's function, as code that cannot be followed is given it."""

    __wrapped__: Any

    def __init__(self, function: Any, run: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.run = run

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.run(*args, **kwargs)


def _is_extension(function: Any) -> bool:
    """Compiled code from outside Python and NumPy."""
    package = module_of(function).partition(".")[0]
    is_known = package == "numpy" or (package in sys.stdlib_module_names and package != "ctypes")
    return not (is_known or isinstance(function, FunctionType | MethodType) or hasattr(function, "__self__"))


def _outputs(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> list[Any]:
    """What a call has written to, even if every number there happens to be as it was."""
    outputs = [kwargs.get("out")]
    if getattr(function, "__name__", "") in _SETTERS:
        outputs.append(function.__self__ if hasattr(function, "__self__") else args[0])
    elif result is None and _is_extension(function):
        outputs += [*args, *kwargs.values()]
    return [x for x in reachable(outputs) if isinstance(x, np.ndarray) and is_float(x) and x.flags.writeable]


class OpaqueTrace(Trace):
    _saved: Fault | None = None  # an active value was written out, and may be read back

    def call_opaque(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.run_opaque(function, None, *args, **kwargs)

    def run_opaque(self, function: Any, fault: Fault | None, /, *args: Any, **kwargs: Any) -> Any:
        given, name = (function, args, kwargs), getattr(function, "__name__", "")
        before = Surroundings(given) if reaches_active(self, given) else None
        seen = [x for x in args if type(x) is str and self.shadows.has(x)]
        watch = functools.partial(self._watching, seen)
        result = function(*map(watch, args), **{key: watch(value) for key, value in kwargs.items()})
        if not (before or seen):
            return self.spoil(result, self._saved) if self._saved and name in READERS else result
        title = name_of(function)
        cause = f"cannot differentiate the call to `{title}`: {_NO_RULE}"
        fault = self.fault_in(given) or fault or fault_here(cause, no_rule_remedy(title))
        if name in WRITERS:
            self._saved = fault
        if before:
            before.spoil_changes(self, fault)
            for x in (*_made_since(before, (given, result)), *_outputs(function, args, kwargs, result)):
                region_of(self.shadows.add(x)).fault = fault
        receiver = getattr(function, "__self__", args[0] if name in _SETTERS and args else None)
        if type(receiver) not in _KEEP_NOTHING:
            self.spoil(receiver, fault, deep=False)
        return self.spoil(result, fault)

    def _watching(self, seen: list[Any], x: Any) -> Any:
        """`x`, noting in `seen` each active value that it returns or yields."""

        def note(value: Any) -> Any:
            if self.holds_active(value):
                seen.append(value)
            return value

        code = getattr(x, "__code__", None) if isinstance(x, FunctionType | MethodType) else None
        if code and not is_installed(code):
            return Watched(x, lambda *args, **kwargs: note(self.callee(x)(*args, **kwargs)))
        is_built_in = type(x).__module__ in ("builtins", "itertools")
        return map(note, x) if is_built_in and isinstance(x, Iterator) else x


def _made_since(before: Surroundings, value: Any) -> Iterator[Any]:
    """The new numbers and arrays in `value`. A callback may have traced them, but from untraced arguments."""
    owners = {id(owner_of(x)) for x in before.items.values() if isinstance(x, np.ndarray)}
    for x in reachable(value):
        is_old = id(owner_of(x)) in owners if isinstance(x, np.ndarray) else id(x) in before.items
        if is_float(x) and not is_old:
            yield x
