"""The linear part of a user's rule, as a map from leaves to leaves. An outer trace can follow this code."""

from collections.abc import Callable
from typing import Any

import numpy as np

from adgen.runtime import helpers
from adgen.structures import follow, is_float, map_tree

Leaves = dict[tuple[Any, ...], Any]  # the floats of a structure, by the route to each
Part = Callable[[list[Any]], list[Any]]


def floats_in(tree: Any) -> Leaves:
    found: Leaves = {}
    map_tree(lambda x, route: found.setdefault(route, x) if is_float(x) else None, tree, {})
    return found


def filled(tree: Any, parts: Any, keep_others: bool = False) -> Any:
    """The structure, with the parts in place of its floats."""
    pending = iter(parts)
    return map_tree(lambda x, _: next(pending) if is_float(x) else x if keep_others else None, tree, {})


def _picked(result: Any, like: Leaves) -> list[Any]:
    return [helpers.copy_like(np.asarray(follow(result, route)), x) for route, x in like.items()]


def tangent_part(definition: Any, call: Any, seed_names: Any, wrt: Any, outputs: Leaves) -> Part:
    """`call` holds the positional arguments and the keywords."""

    def part(tangents: list[Any]) -> list[Any]:
        seeds = dict(zip(seed_names, filled(wrt, tangents), strict=True))
        return _picked(definition(*call[0], **call[1], **seeds)[1], outputs)

    return part


def adjoint_part(definition: Any, call: Any, gives_tuple: bool, value: Any, inputs: Leaves) -> Part:
    def part(seeds: list[Any]) -> list[Any]:
        gradients = definition(*call[0], **call[1])[1](filled(value, seeds))
        return _picked(gradients if gives_tuple else (gradients,), inputs)

    return part


def with_no_extras(part: Part) -> Callable[[list[Any]], Any]:
    """As `linearised` takes a function."""
    return lambda seeds: (part(seeds), None)
