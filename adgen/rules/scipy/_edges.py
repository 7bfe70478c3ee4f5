"""How filters continue an array past its edges. The modes are those of `np.pad`."""

import numpy as np

from adgen.rules.registry import Array, linear


def extended(x: Array, margins: Array, mode: Array) -> Array:
    """`margins` has a pair of widths for each axis."""
    return np.pad(x, margins, mode)


@linear(extended)
def folded(g: Array, x: Array, margins: Array, mode: Array) -> Array:
    """Adds the margins of `g` to the entries that they were copied from."""
    for axis, (before, after) in enumerate(margins):
        whole, length = g.swapaxes(0, axis), np.shape(x)[axis]
        inner = whole[before : before + length].copy(order="K")
        if mode != "constant":
            sources = np.pad(np.arange(length), (before, after), mode)
            np.add.at(inner, sources[:before], whole[:before])
            np.add.at(inner, sources[before + length :], whole[before + length :])
        g = inner.swapaxes(0, axis)
    return g
