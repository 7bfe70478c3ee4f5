"""How an array is continued past its edges. The modes are those of `np.pad`."""

import numpy as np

from adgen.rules.registry import Array, linear


def widths_along(margins: Array, axis: int, ndim: int) -> Array:
    """The widths before and after, from any of the forms that `np.pad` broadcasts."""
    if isinstance(margins, dict):
        widths: Array = margins.get(axis, margins.get(axis - ndim, 0))
    else:
        widths = margins[axis % len(margins)] if np.ndim(margins) == 2 else margins
    return (widths, widths) if np.ndim(widths) == 0 else (widths[0], widths[-1])


def extended(x: Array, margins: Array, mode: Array) -> Array:
    return np.pad(x, margins, mode)


@linear(extended)
def folded(g: Array, x: Array, margins: Array, mode: Array) -> Array:
    """Adds the margins of `g` to the entries that they were copied from."""
    for axis, length in enumerate(np.shape(x)):
        whole, (before, after) = g.swapaxes(0, axis), widths_along(margins, axis, g.ndim)
        inner = whole[before : before + length].copy(order="K")
        if mode == "edge":
            inner[:1] += whole[:before].sum(0)
            inner[-1:] += whole[before + length :].sum(0)
        elif mode != "constant":
            sources = np.pad(np.arange(length), (before, after), mode)
            np.add.at(inner, sources[:before], whole[:before])
            np.add.at(inner, sources[before + length :], whole[before + length :])
        g = inner.swapaxes(0, axis)
    return g
