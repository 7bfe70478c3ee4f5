"""Nested parameters as the one real vector that SciPy's optimisers take."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from adgen.frontend.inputs import is_device_array
from adgen.structures import integers_as_floats, is_float, leaves, map_tree

Vector = NDArray[np.float64]


def on_host(leaf: Any) -> Any:
    return leaf.get() if is_device_array(leaf) else leaf


def _entries(leaf: Any) -> Vector:
    """A complex number takes two places: its real part, then its imaginary part."""
    values = np.ravel(on_host(leaf))
    return values.astype(complex).view(float) if values.dtype.kind == "c" else values.astype(float)


def _refilled(leaf: Any, entries: Vector) -> Any:
    values = entries.view(complex) if np.iscomplexobj(leaf) else entries
    values = values.astype(np.result_type(leaf)).reshape(np.shape(leaf))
    if is_device_array(leaf):
        with leaf.device:
            return sys.modules["cupy"].asarray(values)
    if isinstance(leaf, np.ndarray):
        return values
    return values[()] if isinstance(leaf, np.generic) else values.item()


def float_leaves(tree: Any) -> list[tuple[tuple[Any, ...], Any]]:
    """The leaves that a gradient has, each with the keys that lead to it."""
    found: list[tuple[tuple[Any, ...], Any]] = []
    map_tree(lambda leaf, route: found.append((route, leaf)), tree, {})
    return [(route, leaf) for route, leaf in found if is_float(leaf)]


def to_vector(parts: list[Any]) -> Vector:
    return np.concatenate([np.zeros(0), *map(_entries, parts)])


def flatten(tree: Any) -> tuple[Vector, Callable[[ArrayLike], Any]]:
    """The floats of `tree` as a float64 vector, and a function that makes such a tree from a vector.

    A gradient flattens in the same order as its argument. Other leaves are carried over unchanged.
    The vector is on the host, and CuPy arrays go back to their devices.
    """
    if not any(map(is_float, leaves(tree))):
        tree = integers_as_floats(tree, "tree")
    template = map_tree(lambda leaf, _: leaf, tree, {})
    pieces = [_entries(leaf) for _, leaf in float_leaves(template)]
    ends = np.cumsum([len(piece) for piece in pieces])

    def unflatten(vector: ArrayLike) -> Any:
        entries = np.array(vector, float)
        if entries.shape != (ends[-1],):
            raise ValueError(f"expected a vector of length {ends[-1]}, not one of shape {entries.shape}")
        parts = iter(np.split(entries, ends[:-1]))
        return map_tree(
            lambda leaf, _: _refilled(leaf, next(parts)) if is_float(leaf) else leaf, template, {}
        )

    return np.concatenate(pieces), unflatten
