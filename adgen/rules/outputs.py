"""The `out` keyword."""

import numpy as np

from adgen.ir.nodes import Callee
from adgen.rules.registry import Array, composite


def has_kind(x: Array, kind: type) -> bool:
    return np.issubdtype(np.result_type(x), kind)


def written_to(out: Array, result: Array) -> Array:
    """What a function returns when it is given `out`, which may be None."""
    if out is None:
        return result
    for kind in (np.inexact, np.complexfloating):
        if has_kind(result, kind) and not has_kind(out, kind):
            raise TypeError("the result cannot be cast to the dtype of `out`")
    out[...] = result
    return out


def accept_out(function: Callee) -> None:
    """Lets a primitive take `out` by keyword."""
    unhandled = f"`np.{function.__name__}` with these arguments"

    @composite(function)
    def with_out(*args: Array, **keywords: Array) -> Array:
        if "out" not in keywords:
            raise NotImplementedError(unhandled)
        out = keywords.pop("out")
        return written_to(out, function(*args, **keywords))
