"""Functions that choose each element from one of several sources."""

import numpy as np

from adgen.rules.outputs import cast_into, check_shape, in_working_dtype, written_to
from adgen.rules.registry import Array, composite, tangent


@composite(np.clip)
def clip(
    a: Array,
    a_min: Array = None,
    a_max: Array = None,
    out: Array = None,
    *,
    min: Array = None,
    max: Array = None,
    casting: str = "same_kind",
    dtype: Array = None,
    **keywords: Array,
) -> Array:
    for x in () if casting == "same_kind" else (a_min, a_max, min, max, out):
        if x is not None and np.result_type(x) != np.result_type(a):
            raise NotImplementedError("`np.clip` with `casting`, on mixed dtypes")
    a = a if dtype is None else in_working_dtype(a, dtype)
    for limit, bound in ((np.maximum, a_min), (np.maximum, min), (np.minimum, a_max), (np.minimum, max)):
        a = a if bound is None else limit(a, bound)
    if keywords or dtype is not None or (a_min is None and a_max is None and min is None and max is None):
        return np.positive(a, out=out, dtype=dtype, **keywords)
    return written_to(out, a)


@composite(np.select)
def select(condlist: Array, choicelist: Array, default: Array = 0) -> Array:
    if len(condlist) != len(choicelist):
        raise ValueError("list of cases must be same length as list of conditions")
    # Python numbers must not settle on a dtype before they have met the arrays.
    result = np.asarray(default, np.result_type(*[_promotable(x) for x in (*choicelist, default)]))
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        result = np.where(condition, choice, result)
    return result


def _promotable(x: Array) -> Array:
    return np.asarray(x) if isinstance(x, list | tuple) else x


@composite(np.choose)
def choose(a: Array, choices: Array, out: Array = None, mode: Array = "raise") -> Array:
    which = np.ravel_multi_index((a,), (len(choices),), mode)
    result = np.where(which == 0, choices[0], choices[-1])
    for i in range(1, len(choices) - 1):
        result = np.where(which == i, choices[i], result)
    check_shape(out, result, np.choose, a, choices, mode=mode)
    return cast_into(out, result[()])


@composite(np.piecewise)
def piecewise(x: Array, condlist: Array, funclist: Array, *args: Array, **kw: Array) -> Array:
    x = np.asarray(x)
    is_single = np.isscalar(condlist) or (np.ndim(condlist[0]) == 0 and x.ndim != 0)
    masks = [np.asarray(mask, bool) for mask in ([condlist] if is_single else condlist)]
    if len(funclist) == len(masks) + 1:
        masks.append(np.logical_not(np.any(masks, axis=0)))
    y = np.zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        if not callable(piece):
            y[mask] = piece
        elif np.any(mask):
            y[mask] = piece(x[mask], *args, **kw)
    return y


def _where_finite(d: Array, x: Array) -> Array:
    return np.where(np.isfinite(x), d, 0)[()]


@tangent(np.nan_to_num)
def nan_to_num_tangent(
    d: Array, out: Array, x: Array, *, nan: Array = 0.0, posinf: Array = None, neginf: Array = None
) -> Array:
    if np.iscomplexobj(x):
        return _where_finite(np.real(d), np.real(x)) + 1j * _where_finite(np.imag(d), np.imag(x))
    return _where_finite(d, x)


@composite(np.real_if_close)
def real_if_close(a: Array, tol: float = 100) -> Array:
    a = np.asarray(a)
    if not np.iscomplexobj(a):
        return a
    limit = tol * np.finfo(a.dtype).eps if tol > 1 else tol
    return np.real(a) if np.all(np.abs(np.imag(a)) < limit) else a
