"""The keywords of ufuncs: `out`, `where`, `dtype`, `casting` and `order`."""

import numpy as np

from adgen.ir.nodes import Callee
from adgen.rules.outputs import check_kind, in_working_dtype
from adgen.rules.registry import HOOKS, Array, composite, constant


def check_casting(ufunc: Callee, operands: Array, target: Array, dtype: Array, casting: Array) -> None:
    """Raises NumPy's own error if `casting` forbids the call, by making it on no elements."""
    samples = []
    for x in operands:
        if type(x) in (int, float, complex):  # these take the dtype of the others
            samples.append(type(x)(1))
        else:
            samples.append(np.empty(0, x.dtype if hasattr(x, "dtype") else np.asarray(x).dtype))
    with np.errstate(all="ignore"):
        room = None if target is None else np.empty(0, target.dtype)
        ufunc(*samples, out=room, dtype=dtype, casting=casting)


constant(check_casting)


def order_for_any(ufunc: Callee, operands: Array, dtype: Array) -> str:
    """What `order="A"` comes to. That depends on which operands NumPy copies, so it is asked."""
    with np.errstate(all="ignore"):
        return "F" if np.isfortran(np.asarray(ufunc(*operands, dtype=dtype, order="A"))) else "C"


# Only the general form lays out its arrays as NumPy would.
HOOKS[order_for_any] = lambda trace, function, *args: function(*args)


def _laid_out(result: Array, order: Array) -> Array:
    if order in ("K", "k", None):
        return result
    return np.asarray(result, order=order) if np.ndim(result) > 1 else result


def _selected(x: Array, mask: Array) -> Array:
    return x if np.isscalar(x) else np.broadcast_to(x, np.shape(mask))[mask]


def accept_keywords(ufunc: Callee, count: int) -> None:
    """For an elementwise ufunc of `count` operands."""

    @composite(ufunc)
    def ufunc_call(
        *args: Array,
        out: Array = None,
        where: Array = True,
        dtype: Array = None,
        casting: Array = "same_kind",
        order: Array = "K",
    ) -> Array:
        if dtype is not None and ufunc is np.ldexp:
            raise NotImplementedError("`np.ldexp` with `dtype`")
        if order not in ("K", "k", "C", "c", "F", "f", "A", "a", None):
            raise ValueError("order must be one of 'C', 'F', 'A', or 'K'")
        target = args[count] if len(args) > count else out[0] if isinstance(out, tuple) else out
        if casting != "same_kind":
            check_casting(ufunc, args[:count], target, dtype, casting)
        operands = [x if dtype is None else in_working_dtype(x, dtype) for x in args[:count]]
        if target is None:
            if where is not True:
                raise NotImplementedError("`where` without `out`, which leaves the other elements undefined")
            if order in ("A", "a"):
                order = order_for_any(ufunc, args[:count], dtype)
            return _laid_out(ufunc(*operands), order)
        if where is True:
            index: Array = ...
            result = ufunc(*operands)
        else:
            # The other elements are never computed, so they cannot warn.
            index = np.broadcast_to(where, np.shape(target))
            result = ufunc(*[_selected(x, index) for x in operands])
        if casting == "same_kind":
            check_kind(target, result)
        elif np.iscomplexobj(result) and not np.iscomplexobj(target):
            result = np.real(result)  # `check_casting` has given NumPy's warning
        target[index] = result
        return target
