"""What a module from the command line runs on entry. It gets its own copy of the functions it uses."""

import importlib.util
import inspect
import numbers
import os
import sys
from typing import Any

import numpy as np


def source_module(name: str) -> Any:
    """The module with this dotted name, which may be running as the script."""
    main = sys.modules.get("__main__")
    script = getattr(main, "__file__", None) or ""
    if os.path.basename(script) == name.rpartition(".")[2] + ".py":
        spec = importlib.util.find_spec(name)
        if spec is None or os.path.samefile(spec.origin or os.curdir, script):
            return main
    return importlib.import_module(name)


def is_being_differentiated() -> bool:
    """adgen takes this to be true when it differentiates the module."""
    return False


def default_of(function: Any, parameter: str) -> Any:
    """The very object that the function uses when an argument is left out."""
    return inspect.signature(function).parameters[parameter].default


def as_float(x: Any) -> Any:
    """Integers are differentiated as float64."""
    if isinstance(x, np.ndarray) and x.dtype.kind in "iu":
        return x.astype(float)
    return float(x) if type(x) is int or isinstance(x, np.integer) else x


def expect(x: Any, wanted: str, name: str) -> Any:
    """Rejects any type but the one that this module was generated for."""
    found = type(x).__name__
    if found == "ndarray":
        found = f"{x.dtype.type.__name__}[{', '.join(':' * x.ndim) or '()'}]"
    if found != wanted:
        raise TypeError(f"this derivative was generated for `{name}: {wanted}`, but was given {found}")
    return x


def expect_number(x: Any, cls: Any, name: str) -> Any:
    """`x` as a `cls`, which it may stand in for as an integer does for a float."""
    for kind in (numbers.Integral, numbers.Real, numbers.Complex):
        if issubclass(cls, kind):
            return cls(x) if isinstance(x, kind) else expect(x, cls.__name__, name)


def expect_nested(x: Any, wanted: Any, name: str) -> Any:
    """Like `expect`, where `[t]` is a list of any length and `(t, ...)` is a tuple of any length."""
    if isinstance(wanted, str | type):
        return expect(x, wanted, name) if isinstance(wanted, str) else expect_number(x, wanted, name)
    expect(x, type(wanted).__name__, name)
    if isinstance(wanted, dict):
        if list(x) != list(wanted):
            raise TypeError(f"`{name}` must have the keys {list(wanted)}, not {list(x)}")
        return {key: expect_nested(x[key], wanted[key], f"{name}[{key!r}]") for key in x}
    if isinstance(wanted, list) or ... in wanted:
        wanted = wanted[:1] * len(x)
    if len(x) != len(wanted):
        raise TypeError(f"`{name}` must have {len(wanted)} items, not {len(x)}")
    return type(x)([expect_nested(x[i], item, f"{name}[{i}]") for i, item in enumerate(wanted)])
