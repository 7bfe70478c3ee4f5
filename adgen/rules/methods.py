"""The methods and attributes of arrays, in terms of functions."""

import numpy as np

from adgen.rules.registry import ATTRIBUTES, METHODS, Array, method

SAME_AS_FUNCTION = """all any argmax argmin argsort clip conj conjugate cumprod cumsum diagonal dot max mean
min nonzero prod ravel repeat round searchsorted squeeze std sum swapaxes take trace var"""
METHODS.update({name: getattr(np, name) for name in SAME_AS_FUNCTION.split()})


def matrix_transpose(a: Array) -> Array:
    return np.swapaxes(a, -1, -2)


ATTRIBUTES.update(T=np.transpose, mT=matrix_transpose, real=np.real, imag=np.imag)


@method("copy")
def copy(a: Array, order: str = "C") -> Array:
    return np.copy(a, order=order)


@method("astype")
def astype(a: Array, dtype: Array) -> Array:
    return np.array(a, dtype)


@method("reshape")
def reshape(a: Array, *shape: Array, order: str = "C") -> Array:
    new_shape = shape[0] if len(shape) == 1 else shape
    return np.reshape(a, new_shape) if order == "C" else np.reshape(a, new_shape, order=order)


@method("flatten")
def flatten(a: Array, order: str = "C") -> Array:
    return np.copy(np.ravel(a, order))


@method("transpose")
def transpose(a: Array, *axes: Array) -> Array:
    if not axes:
        return np.transpose(a)
    return np.transpose(a, axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes)


@method("fill")
def fill(a: Array, value: Array) -> None:
    a[...] = value
