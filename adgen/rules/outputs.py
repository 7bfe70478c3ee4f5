"""The `out` and `dtype` keywords."""

import numpy as np

from adgen.ir.nodes import Callee
from adgen.rules.registry import Array, composite, constant


def has_kind(x: Array, kind: type) -> bool:
    return np.issubdtype(np.result_type(x), kind)


def unhandled(what: str) -> None:
    """For a condition that may be known only at run time, under which a plain `raise` refuses every call."""
    raise NotImplementedError(f"there is no rule for {what}")


constant(unhandled)


def in_working_dtype(a: Array, dtype: Array) -> Array:
    """For the `dtype` of a function whose steps NumPy would round, or strip of their imaginary parts."""
    if dtype is not None:
        is_narrower = np.iscomplexobj(a) and not has_kind(dtype, np.complexfloating)
        if is_narrower or not has_kind(dtype, np.inexact):
            unhandled("a `dtype` of a narrower kind than the operand's")
    return np.asarray(a, dtype)


def _lacks(kind: type, out: Array, result: Array) -> bool:
    return has_kind(result, kind) and not has_kind(out, kind)


def check_kind(out: Array, result: Array) -> None:
    for kind in (np.inexact, np.complexfloating):
        if _lacks(kind, out, result):
            raise TypeError("the result cannot be cast to the dtype of `out`")


def check_rank(out: Array, result: Array) -> None:
    """A store would drop leading axes of length 1."""
    if np.ndim(result) > np.ndim(out):
        raise ValueError("`out` has fewer axes than the result")


def try_out(function: Callee, out: Array, *args: Array, **keywords: Array) -> None:
    with np.errstate(all="ignore"):
        function(*args, out=np.empty_like(out), **keywords)


constant(try_out)


def check_shape(out: Array, result: Array, function: Callee, *args: Array, **keywords: Array) -> None:
    """Each function has its own limits on broadcasting into `out`, so the library is asked."""
    if out is not None and not _has_shape_of(out, result):
        try_out(function, out, *args, **keywords)


def _has_shape_of(out: Array, result: Array) -> bool:
    return np.shape(out) == np.shape(result)


def written_to(out: Array, result: Array) -> Array:
    """What a function returns when it is given `out`, which may be None. It broadcasts as a ufunc does."""
    if out is None:
        return result
    check_kind(out, result)
    check_rank(out, result)
    out[...] = result
    return out


def cast_into(out: Array, result: Array) -> Array:
    """The same for a function that takes an `out` of a narrower kind, and may then work in its dtype."""
    if out is None:
        return result
    if _lacks(np.inexact, out, result) or _lacks(np.complexfloating, out, result):
        unhandled("an `out` of a narrower kind than the result")
    out[...] = result
    return out


def reduced_into(out: Array, result: Array) -> Array:
    """The same for a reduction, which never broadcasts."""
    if out is not None and not _has_shape_of(out, result):
        raise ValueError("`out` does not have the shape of the result")
    return cast_into(out, result)


def dotted_into(out: Array, result: Array) -> Array:
    if out is not None and np.result_type(out) != np.result_type(result):
        raise ValueError("`out` does not have the dtype of the result")
    return cast_into(out, result)


def accept_out(function: Callee, position: int, *later: str, deliver: Callee = cast_into) -> None:
    """Lets a primitive take `out`, by keyword or at `position`, and by position the `later` keywords too."""
    what = f"`{function.__name__}` with these arguments"
    names = ("out", *later)

    @composite(function)
    def with_out(*args: Array, **keywords: Array) -> Array:
        for i, argument in enumerate(args[position:]):
            if i >= len(names) or names[i] in keywords:
                raise NotImplementedError(what)
            keywords[names[i]] = argument
        if "out" not in keywords:
            raise NotImplementedError(what)
        out = keywords.pop("out")
        result = function(*args[:position], **keywords)
        check_shape(out, result, function, *args[:position], **keywords)
        return deliver(out, result)
