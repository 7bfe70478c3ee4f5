"""What `vmap` means, in plain Python. It is a driver, like those in `drivers`."""

import numpy as np

from adgen.ir.nodes import Callee
from adgen.rules.registry import Array
from adgen.structures import (
    NUMBERS,
    check_alike,
    children,
    leaves_along,
    leaves_of,
    with_children,
    with_leaves,
)

_ONE_SHAPE = "vmap needs results of one shape from every example"


def _each_mapped(change: Callee, tree: Array, axes: Array) -> Array:
    """`tree` with `change` applied to each array that is mapped over, once that axis is its first."""
    if axes is None:
        return tree
    if isinstance(axes, int):
        arrays = leaves_of(tree, NUMBERS)
        for x in arrays:
            if not -np.ndim(x) <= axes < np.ndim(x):
                raise ValueError(f"vmap cannot map over axis {axes} of an argument of shape {np.shape(x)}")
        return with_leaves(
            tree, [change(x if axes == 0 else np.moveaxis(x, axes, 0)) for x in arrays], NUMBERS
        )
    if type(tree) not in (list, tuple, dict):
        if (fields := children(tree)) is None:
            raise ValueError("in_axes has an entry for each part of an argument that has no parts")
        parts = _each_mapped(change, list(tree) if isinstance(tree, tuple) else dict(fields), axes)
        return with_children(tree, parts)
    if len(axes) != len(tree):
        raise ValueError(f"in_axes has {len(axes)} entries, for {len(tree)} arguments or items")
    if isinstance(axes, dict) != isinstance(tree, dict):
        raise ValueError("in_axes must have a dict just where an argument has one")
    if isinstance(axes, dict):
        for key in tree:
            if key not in axes:
                raise ValueError(f"in_axes has no entry for {key!r}")
        return {key: _each_mapped(change, tree[key], axes[key]) for key in tree}
    parts = [_each_mapped(change, part, axis) for part, axis in zip(tree, axes, strict=True)]
    return parts if isinstance(tree, list) else tuple(parts)


def batch_of(f: Callee, x: Array, in_axes: Array) -> Array:
    """Here `x` is all the positional arguments, and then the keywords."""
    lengths: list[int] = []
    _each_mapped(lambda batch: lengths.append(len(batch)), x, (in_axes, 0))
    if not lengths or lengths[0] == 0:
        raise ValueError("vmap needs an argument with at least one example to map over")
    for length in lengths[1:]:
        if length != lengths[0]:
            raise ValueError(f"vmap was given batches of {lengths[0]} and of {length} examples")

    def example(i: int) -> Array:
        return f(_each_mapped(lambda batch: batch[i], x, (in_axes, 0)))[0]

    # The first example shows what room the results need.
    first = example(0)
    check_alike(first, first)
    results = [np.empty((lengths[0], *np.shape(y)), np.result_type(y)) for y in leaves_of(first, NUMBERS)]
    _put_example(results, 0, leaves_of(first, NUMBERS))
    for i in range(1, lengths[0]):
        result = example(i)
        check_alike(result, first)
        _put_example(results, i, leaves_along(result, first, NUMBERS))
    return with_leaves(first, results, NUMBERS)


def _put_example(results: Array, i: int, leaves: Array) -> None:
    for k, y in enumerate(leaves):
        if np.ndim(y) != results[k].ndim - 1:
            raise ValueError(_ONE_SHAPE)
        for length, wanted in zip(np.shape(y), results[k].shape[1:], strict=True):
            if length != wanted:
                raise ValueError(_ONE_SHAPE)
        if not np.can_cast(np.result_type(y), results[k].dtype):  # as after a `return 0`
            results[k] = np.concatenate([results[k][:i], np.zeros_like(results[k][i:], np.result_type(y))])
        results[k][i] = y
