"""What rules use to work along any axes of an array whose rank may be unknown.

The usual cases are spelled as plain indexing, which reads well and which the backends can fuse.
"""

import math

import numpy as np

from adgen.ir.nodes import Alias
from adgen.rules.registry import Array, linear


def sliced(a: Array, axis: int, start: Array, stop: Array = None) -> Array:
    """The view `start:stop` along one axis."""
    if axis == 0:
        return a[start:stop]
    if axis == 1:
        return a[:, start:stop]
    if axis == -1:
        return a[..., start:stop]
    return np.swapaxes(np.swapaxes(a, 0, axis)[start:stop], 0, axis)


def axis_moved(a: Array, source: Array, destination: Array) -> Array:
    return a if source == destination else np.moveaxis(a, source, destination)


def shaped_like(value: Array, x: Array) -> Array:
    """`value` in the shape of `x`, and a scalar if that has no axes."""
    return np.reshape(value, np.shape(x))[()]


def merge_axes(a: Array, axes: Array) -> Array:
    """Several axes as one, which comes last."""
    kept = a.ndim - len(axes)
    moved = np.moveaxis(a, axes, range(kept, a.ndim))
    return moved.reshape(*moved.shape[:kept], math.prod(moved.shape[kept:]))


@linear(merge_axes, alias=Alias.MAYBE)
def merge_axes_transpose(g: Array, a: Array, axes: tuple[int, ...]) -> Array:
    last = tuple(range(-len(axes), 0))
    return np.moveaxis(np.reshape(g, np.moveaxis(a, axes, last).shape), last, axes)


def as_rows(a: Array, axis: Array) -> Array:
    """What a reduction over `axis` combines, along the last axis."""
    if axis is None:
        return np.ravel(a)
    return merge_axes(a, axis) if isinstance(axis, tuple | list) else axis_moved(a, axis, -1)


def append_axes(a: Array, count: int) -> Array:
    return np.reshape(a, np.shape(a) + (1,) * count)


@linear(append_axes, alias=Alias.MAYBE)
def append_axes_transpose(g: Array, a: Array, count: int) -> Array:
    return np.reshape(g, np.shape(a))


def outside_of(a: Array, b: Array) -> Array:
    """`a`, shaped so that each of its elements meets all of `b`."""
    return a[..., None] if np.ndim(b) == 1 else append_axes(a, np.ndim(b))


def with_leading_axes(a: Array, ndmin: int) -> Array:
    for ndim in range(ndmin):
        a = a if a.ndim > ndim else a[None]
    return a


def flat(a: Array) -> Array:
    return a if np.ndim(a) == 1 else np.ravel(a)


def in_axis_order(x: Array, axes: list[int]) -> Array:
    """Undoes `np.transpose(x, axes)`."""
    order = [axes.index(axis) for axis in range(len(axes))]
    return np.transpose(x, order)
