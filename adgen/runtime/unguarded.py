"""Runs a derivative with plain products, and with the guards of `chain` only if a NaN calls for them."""

import functools
import operator
import types
from typing import Any

import numpy as np

from adgen.runtime.helpers import divide, has_nan


def retry_if_nan(*results: Any) -> None:
    """Does nothing where the guards are on. See `unguarded_first`."""


def holds_nan(x: Any) -> Any:
    if isinstance(x, (list, tuple, dict)):
        return any(map(holds_nan, x.values() if isinstance(x, dict) else x))
    return x != x if isinstance(x, float) else has_nan(x)


def with_globals(function: Any, names: dict[str, Any]) -> Any:
    twin = types.FunctionType(function.__code__, names, argdefs=function.__defaults__)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def unguarded_first(guarded: Any) -> Any:
    """Runs `chain` as a plain product, which gives the same or NaN. After a NaN, the guards stay on."""

    class MetNan(Exception):
        pass

    def stop_at_nan(*results: Any) -> None:
        if any(map(holds_nan, results)):
            raise MetNan

    names = guarded.__globals__ | {"chain": operator.mul, "chain_over": divide, "retry_if_nan": stop_at_nan}
    for name in names.keys() & {"chain_all", "chain_along", "chain_if_larger", "chain_rows", "chain_to"}:
        names[name] = with_globals(names[name], names | {"has_nan": lambda x: False})
    chosen = with_globals(guarded, names)

    @functools.wraps(guarded)
    def run_chosen(*args: Any, **kwargs: Any) -> Any:
        nonlocal chosen
        try:
            return chosen(*args, **kwargs)
        except MetNan:
            chosen = guarded
        with np.errstate(all="ignore"):  # the first attempt gave the warnings
            return guarded(*args, **kwargs)

    return run_chosen
