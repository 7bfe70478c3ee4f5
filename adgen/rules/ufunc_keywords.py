"""The keywords of ufuncs: `out`, `where`, `dtype`, `casting` and `order`."""

import numpy as np

from adgen.ir.nodes import Callee
from adgen.rules.outputs import check_kind, check_rank, check_shape, in_working_dtype
from adgen.rules.registry import HOOKS, Array, composite, constant


def check_casting(
    ufunc: Callee, operands: Array, target: Array, dtype: Array, casting: Array, ndim: int = 1
) -> None:
    """Raises NumPy's own error if `casting` forbids the call, by making it on no elements."""
    samples, shape = [], (0,) * ndim
    for x in operands:
        if type(x) in (int, float, complex):  # these take the dtype of the others
            samples.append(type(x)(1))
        else:
            samples.append(np.empty(shape, x.dtype if hasattr(x, "dtype") else np.asarray(x).dtype))
    with np.errstate(all="ignore"):
        room = None if target is None else np.empty(np.shape(ufunc(*samples)), target.dtype)
        ufunc(*samples, out=room, dtype=dtype, casting=casting)


constant(check_casting)


def order_for_any(ufunc: Callee, operands: Array, dtype: Array) -> str:
    """What `order="A"` comes to. That depends on which operands NumPy copies, so it is asked."""
    with np.errstate(all="ignore"):
        return "F" if np.isfortran(np.asarray(ufunc(*operands, dtype=dtype, order="A"))) else "C"


# Only the general form lays out its arrays as NumPy would.
HOOKS[order_for_any] = lambda trace, function, *args: function(*args)


def check_order(order: Array) -> None:
    if order not in ("K", "k", "C", "c", "F", "f", "A", "a", None):
        raise ValueError("order must be one of 'C', 'F', 'A', or 'K'")


def laid_out(result: Array, order: Array) -> Array:
    if order in ("K", "k", None):
        return result
    return np.asarray(result, order=order) if np.ndim(result) > 1 else result


def _selected(x: Array, mask: Array) -> Array:
    return x if np.isscalar(x) else np.broadcast_to(x, np.shape(mask))[mask]


def sole_output(out: Array) -> Array:
    return out[0] if isinstance(out, tuple) else out


def _store(target: Array, index: Array, result: Array, casting: Array) -> Array:
    if casting == "same_kind":
        check_kind(target, result)
    elif np.iscomplexobj(result) and not np.iscomplexobj(target):
        result = np.real(result)  # `check_casting` has given NumPy's warning
    target[index] = result
    return target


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
        check_order(order)
        target = args[count] if len(args) > count else sole_output(out)
        if casting != "same_kind":
            check_casting(ufunc, args[:count], target, dtype, casting)
        operands = [x if dtype is None else in_working_dtype(x, dtype) for x in args[:count]]
        if target is None:
            if where is not True:
                raise NotImplementedError("`where` without `out`, which leaves the other elements undefined")
            if order in ("A", "a"):
                order = order_for_any(ufunc, args[:count], dtype)
            return laid_out(ufunc(*operands), order)
        if where is True:
            index: Array = ...
            result = ufunc(*operands)
            check_rank(target, result)
        else:
            # The other elements are never computed, so they cannot warn.
            index = np.broadcast_to(where, np.shape(target))
            result = ufunc(*[_selected(x, index) for x in operands])
        return _store(target, index, result, casting)


def _as_axes(axes: Array) -> Array:
    return axes if isinstance(axes, tuple) else (axes,)


def _last_axes(axes: Array) -> Array:
    return tuple(range(-len(_as_axes(axes)), 0))


def accept_core_keywords(ufunc: Callee, product: Callee) -> None:
    """For a ufunc of two operands that works along their last axes, as `product` does."""

    @composite(ufunc)
    def core_call(
        x1: Array,
        x2: Array,
        /,
        out: Array = None,
        *,
        dtype: Array = None,
        casting: Array = "same_kind",
        order: Array = "K",
        axes: Array = None,
        axis: Array = None,
        keepdims: bool = False,
    ) -> Array:
        check_order(order)
        if ufunc is not np.vecdot and (keepdims or axis is not None):
            raise TypeError("this product takes neither `axis` nor `keepdims`")
        target, a, b = sole_output(out), in_working_dtype(x1, dtype), in_working_dtype(x2, dtype)
        if casting != "same_kind":
            check_casting(ufunc, (x1, x2), target, dtype, casting, ndim=2)
        if axis is not None:
            axes = (axis, axis, axis) if keepdims else (axis, axis)
        if axes is not None:
            a, b = np.moveaxis(a, axes[0], _last_axes(axes[0])), np.moveaxis(b, axes[1], _last_axes(axes[1]))
        result = np.expand_dims(product(a, b), -1) if keepdims else product(a, b)
        has_axes = axes is not None and len(axes) > 2 and len(_as_axes(axes[2])) > 0
        if target is None:
            result = np.moveaxis(result, _last_axes(axes[2]), axes[2]) if has_axes else result
            return laid_out(result, order_for_any(ufunc, (a, b), dtype) if order in ("A", "a") else order)
        room = np.moveaxis(target, axes[2], _last_axes(axes[2])) if has_axes else target
        if keepdims:
            check_shape(room, result, ufunc, a, b, keepdims=True, casting=casting)
        else:
            check_shape(room, result, ufunc, a, b, casting=casting)
        _store(room, ..., result, casting)
        return target
