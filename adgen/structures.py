"""Nested arguments at run time: lists, tuples, dicts and plain objects, with numbers and arrays as leaves."""

import copy
import enum
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from adgen.errors import DifferentiationError
from adgen.frontend.inputs import attributes_of, cached_by_class, has_plain_layout, is_array, is_plain_class

FLOATS, NUMBERS = "fc", "biufc"  # kinds of dtype
_PYTHON_KINDS = {bool: "b", int: "i", float: "f", complex: "c"}
_MUTABLE = (list, dict)
_NUMPYS = (np.ndarray, np.generic)
_LEAVES = (*_NUMPYS, float, int, complex, enum.Enum, type)


def is_sparse(tree: Any) -> bool:
    return _is_sparse_class(type(tree))


@cached_by_class
def _is_sparse_class(cls: type) -> bool:
    return cls.__module__.startswith("scipy.sparse._") and hasattr(cls, "tocsr")


def _pattern_of(matrix: Any) -> Any:
    """A sparse matrix with the same indices, whose `data` is still to be put in."""
    clone = object.__new__(type(matrix))
    own = {name: part for name, part in vars(matrix).items() if name != "data" and "adgen" not in name}
    vars(clone).update(copy.deepcopy(own))
    return clone


def check_pattern(seed: Any, matrix: Any) -> None:
    for name in ("format", "shape", "indices", "indptr", "coords", "offsets"):
        if not np.array_equal(getattr(seed, name, ()), getattr(matrix, name, ())):
            raise ValueError("the seed of a sparse matrix must have the same format and pattern")


def children(tree: Any) -> dict[Any, Any] | None:
    """The parts of a container or a plain object, or None for a leaf."""
    reader = _reader_for(type(tree))
    return reader(tree) if reader else None


@cached_by_class
def _reader_for(cls: type) -> Callable[[Any], dict[Any, Any] | None] | None:
    if issubclass(cls, _LEAVES):
        return None
    if _is_sparse_class(cls):
        return lambda matrix: {"data": matrix.data} if matrix.format not in ("lil", "dok") else None
    if issubclass(cls, dict):
        return lambda mapping: mapping
    if issubclass(cls, list | tuple):
        return lambda items: dict(enumerate(items))
    if cls is SimpleNamespace:
        return attributes_of
    if has_plain_layout(cls):
        return lambda model: attributes_of(model) if is_plain_class(cls) else None
    return None


def leaves(tree: Any, seen: set[int] | None = None) -> Iterator[Any]:
    seen = set() if seen is None else seen
    if (parts := children(tree)) is None:
        yield tree
    elif id(tree) not in seen:
        seen.add(id(tree))
        for part in parts.values():
            yield from leaves(part, seen)


def dtype_kind(leaf: Any) -> str:
    if isinstance(leaf, _NUMPYS):
        return leaf.dtype.kind
    if is_array(leaf):
        return str(leaf.dtype.kind)
    return _PYTHON_KINDS.get(type(leaf), "O")


def is_float(leaf: Any) -> bool:
    return dtype_kind(leaf) in "fc"


def has_floats(tree: Any) -> bool:
    return is_float(tree) or any(map(is_float, leaves(tree)))


def _shell_of(tree: Any) -> Any:
    """A container or object of the same type, made without `__init__`, whose parts are to be put in."""
    if isinstance(tree, _MUTABLE):
        return copy.copy(tree)
    if is_sparse(tree):
        return _pattern_of(tree)
    return SimpleNamespace() if type(tree) is SimpleNamespace else object.__new__(type(tree))


def with_children(tree: Any, parts: list[Any] | dict[Any, Any]) -> Any:
    """A container or object of the same type, with these parts."""
    if isinstance(tree, tuple):
        return tuple.__new__(type(tree), parts)
    clone = _shell_of(tree)
    for key, part in parts.items() if isinstance(parts, dict) else enumerate(parts):
        put(clone, key, part)
    return clone


def map_tree(
    change: Callable[[Any, tuple[Any, ...]], Any],
    tree: Any,
    made: dict[int, Any],
    route: tuple[Any, ...] = (),
) -> Any:
    """A copy with `change(leaf, route)` at each leaf. `made` keeps an object that is reached twice as one."""
    parts = children(tree)
    if parts is None:
        return change(tree, route)
    if id(tree) in made:
        return made[id(tree)]
    if isinstance(tree, tuple):
        items = [map_tree(change, part, made, (*route, key)) for key, part in parts.items()]
        return tuple.__new__(type(tree), items)
    clone = made[id(tree)] = _shell_of(tree)
    for key, part in parts.items():
        put(clone, key, map_tree(change, part, made, (*route, key)))
    return clone


def put(container: Any, key: Any, value: Any) -> None:
    if isinstance(container, _MUTABLE):
        container[key] = value
    else:
        object.__setattr__(container, key, value)


def follow(tree: Any, route: tuple[Any, ...]) -> Any:
    for key in route:
        tree = tree[key] if isinstance(tree, list | tuple | dict | np.ndarray) else getattr(tree, key)
    return tree


def check_alike(one: Any, other: Any) -> None:
    """The results of two examples in a batch may differ only in their numbers."""
    ours, theirs = children(one), children(other)
    if is_sparse(one):
        raise TypeError("vmap cannot stack sparse matrices")
    if ours is None or theirs is None:
        are_numbers = dtype_kind(one) in NUMBERS and dtype_kind(other) in NUMBERS
        is_alike = are_numbers or one is other or (isinstance(one, str | bytes) and one == other)
    else:
        is_alike = type(one) is type(other) and ours.keys() == theirs.keys()
    if not is_alike:
        raise ValueError("vmap needs results that differ only in their numbers, from every example")
    for key in ours or ():
        check_alike(ours[key], theirs[key])  # type: ignore[index]


def integers_as_floats(tree: Any, name: str) -> Any:
    """A `wrt` argument that holds no floats, with its integers as float64."""
    if not any(dtype_kind(leaf) in "iu" for leaf in leaves(tree)):
        converts = any(hasattr(leaf, "to_numpy") for leaf in leaves(tree))
        remedy = (
            "Pass `.to_numpy()` instead." if converts else "Choose another `wrt`, or pass floats or arrays."
        )
        raise DifferentiationError(
            f"`{name}` is a {type(tree).__name__} that holds no numbers to differentiate by", remedy
        )

    def convert(leaf: Any, _: object) -> Any:
        if dtype_kind(leaf) not in "iu":
            return leaf
        return float(leaf) if isinstance(leaf, int | np.integer) else leaf.astype(float)

    return map_tree(convert, tree, {})


class _ObjectsOnly(dict[int, Any]):
    """An object that is reached twice stays one, while a list or dict counts twice."""

    def __setitem__(self, key: int, clone: Any) -> None:
        if not isinstance(clone, list | dict):
            super().__setitem__(key, clone)


def leaves_along(other: Any, tree: Any, kinds: str = FLOATS) -> list[Any]:
    """What `other` holds in the places where `tree` has numbers of these kinds."""
    routes: list[tuple[Any, ...]] = []
    map_tree(lambda x, route: routes.append(route) if dtype_kind(x) in kinds else None, tree, _ObjectsOnly())
    return [follow(other, route) for route in routes]


def leaves_of(tree: Any, kinds: str = FLOATS) -> list[Any]:
    return leaves_along(tree, tree, kinds)


def with_leaves(tree: Any, leaves: list[Any], kinds: str = FLOATS) -> Any:
    """The structure of `tree` around new leaves. Among floats, as in a gradient, all else becomes None."""
    remaining = iter(leaves)

    def new(x: Any, _: object) -> Any:
        return next(remaining) if dtype_kind(x) in kinds else None if kinds == FLOATS else x

    return map_tree(new, tree, _ObjectsOnly())
