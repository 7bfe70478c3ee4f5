"""The methods and attributes of arrays, in terms of functions."""

import numpy as np

from adgen.rules.registry import ATTRIBUTES, METHODS, Array, linear, method
from adgen.rules.shapes import matrix_transpose

SAME_AS_FUNCTION = """all any argmax argmin argpartition argsort cumprod cumsum diagonal dot max mean min
nonzero prod ravel repeat round searchsorted squeeze std sum swapaxes take trace var"""
METHODS.update({name: getattr(np, name) for name in SAME_AS_FUNCTION.split()})
ATTRIBUTES.update(T=np.transpose, mT=matrix_transpose, real=np.real, imag=np.imag)


@method("copy")
def copy(a: Array, order: Array = "C") -> Array:
    return np.copy(a, order=order)


@method("astype")
def astype(
    a: Array,
    dtype: Array,
    order: Array = "K",
    casting: Array = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Array:
    if casting != "unsafe" and not np.can_cast(a.dtype, dtype, casting):
        raise TypeError(f"Cannot cast array data according to the rule {casting!r}")
    convert = np.array if copy else np.asarray
    return convert(a, dtype) if order == "K" else convert(a, dtype, order=order)


@method("conj", "conjugate")
def conj(a: Array) -> Array:
    # Unlike the function, it returns a real array itself.
    return np.conj(a) if np.iscomplexobj(a) else a


@method("reshape")
def reshape(a: Array, *shape: Array, **keywords: Array) -> Array:
    return np.reshape(a, shape[0] if len(shape) == 1 else shape, **keywords)


@method("flatten")
def flatten(a: Array, order: Array = "C") -> Array:
    return np.copy(np.ravel(a) if order == "C" else np.ravel(a, order))


@method("transpose")
def transpose(a: Array, *axes: Array) -> Array:
    if not axes:
        return np.transpose(a)
    return np.transpose(a, axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes)


@method("clip")
def clip(a: Array, min: Array = None, max: Array = None, *args: Array, **keywords: Array) -> Array:
    return np.clip(a, min, max, *args, **keywords)


@method("compress")
def compress(a: Array, condition: Array, *args: Array, **keywords: Array) -> Array:
    return np.compress(condition, a, *args, **keywords)


@method("choose")
def choose(a: Array, *choices: Array, **keywords: Array) -> Array:
    return np.choose(a, choices[0] if len(choices) == 1 else choices, **keywords)


def python_number(x: Array) -> Array:
    return np.asarray(x).item()


@linear(python_number)
def python_number_transpose(g: Array, x: Array) -> Array:
    return g


@method("item")
def item(a: Array, *index: Array) -> Array:
    if not index:
        element = a if np.isscalar(a) else np.reshape(a, ())[()]
    elif len(index) > 1:
        element = a[index]
    else:
        element = a[index[0]] if isinstance(index[0], tuple) else np.ravel(a)[index[0]]
    return float(element) if isinstance(element, np.floating) else python_number(element)


@method("tolist")
def tolist(a: Array) -> Array:
    return item(a) if a.ndim == 0 else [tolist(row) for row in a]


@method("fill")
def fill(a: Array, value: Array) -> None:
    a[...] = value


@method("put")
def put(a: Array, indices: Array, values: Array, mode: Array = "raise") -> None:
    np.put(a, indices, values, mode)


@method("sort")
def sort(a: Array, *args: Array, **keywords: Array) -> None:
    a[...] = np.sort(a, *args, **keywords)


@method("partition")
def partition(a: Array, *args: Array, **keywords: Array) -> None:
    a[...] = np.partition(a, *args, **keywords)
