"""Walks, copies and compares nested values. It shares no code with adgen, so as to share no faults."""

import copy
import enum
import types

import numpy as np

NUMBERS = (int, float, complex, np.ndarray, np.generic)
OPAQUE = (types.FunctionType, types.MethodType, types.ModuleType, type, enum.Enum)


class Mismatch(AssertionError):
    """A derivative did something other than what the plain function implies."""


def has_kind(value, kinds):
    return isinstance(value, NUMBERS) and np.asarray(value).dtype.kind in kinds


def children(tree):
    if isinstance(tree, dict):
        return tree
    if isinstance(tree, list | tuple):
        return dict(enumerate(tree))
    if isinstance(tree, NUMBERS + OPAQUE):
        return {}
    if hasattr(tree, "nnz"):  # A sparse array's pattern is not part of its value.
        return {"data": tree.data}
    slots = [name for cls in type(tree).__mro__ for name in vars(cls).get("__slots__", ())]
    filled = {name: getattr(tree, name) for name in slots if name[:2] != "__" and hasattr(tree, name)}
    return filled | getattr(tree, "__dict__", {})


def nodes(tree, route=(), seen=None):
    """Every part of a value, with the route to it. A mutable container reached twice comes once."""
    seen = set() if seen is None else seen
    parts = children(tree)
    if parts and not isinstance(tree, tuple):
        if id(tree) in seen:
            return
        seen.add(id(tree))
    yield route, tree
    for key, child in parts.items():
        yield from nodes(child, (*route, key), seen)


def leaves(tree, kinds="fc"):
    return [(route, node) for route, node in nodes(tree) if has_kind(node, kinds)]


def arrays(tree):
    return [node for _, node in nodes(tree) if isinstance(node, np.ndarray)]


def follow(what, tree, route):
    for key in route:
        parts = children(tree)
        if key not in parts:
            raise Mismatch(f"{what}{list(route)} is missing")
        tree = parts[key]
    return tree


def mapped(tree, change, kinds="fc"):
    """A copy of a value, with `change(route, leaf)` in place of each leaf of the given dtype kinds."""
    copies = {}

    def visit(node, route):
        if has_kind(node, kinds):
            return change(route, node)
        if id(node) in copies:
            return copies[id(node)]
        parts = children(node)
        if not parts:
            return node
        if isinstance(node, tuple):
            items = [visit(child, (*route, key)) for key, child in parts.items()]
            return getattr(node, "_make", type(node))(items)
        twin = copies[id(node)] = copy.copy(node)
        store = type(node).__setitem__ if isinstance(node, dict | list) else object.__setattr__
        for key, child in parts.items():
            store(twin, key, visit(child, (*route, key)))
        return twin

    return visit(tree, ())


def clone(tree):
    """A deep copy that keeps strides, read-only flags and overlap, all of which `deepcopy` loses."""
    memo, owners = {}, {}
    for array in arrays(tree):
        owner = array.base if isinstance(array.base, np.ndarray) else array
        if type(array) is not np.ndarray or array.dtype.hasobject or not (array.size and owner.flags.forc):
            continue
        if id(owner) not in owners:
            owners[id(owner)] = owner.copy(order="K")
        twin = owners[id(owner)]
        if array is not owner:
            offset = array.ctypes.data - owner.ctypes.data
            twin = np.ndarray(array.shape, array.dtype, twin.ravel(order="K"), offset, array.strides)
        memo[id(array)] = twin
    for array in arrays(tree):
        if id(array) in memo and not array.flags.writeable:
            memo[id(array)].flags.writeable = False
    return copy.deepcopy(tree, memo)


def like(leaf, values, dtype=None):
    """`values` as the sort of thing that `leaf` is: an array, a NumPy scalar or a Python number."""
    values = np.array(values, dtype=dtype or np.asarray(leaf).dtype)
    if isinstance(leaf, np.ndarray):
        return values
    return values[()] if isinstance(leaf, np.generic) else values.item()


def flat(what, tree, pattern):
    """The entries of `tree` at the float leaves of `pattern`, as one vector."""
    parts = [np.zeros(0)]
    for route, leaf in leaves(pattern):
        part = follow(what, tree, route)
        if not isinstance(part, NUMBERS) or np.shape(part) != np.shape(leaf):
            raise Mismatch(f"{what}{list(route)} should have shape {np.shape(leaf)}, but is {part!r}")
        parts.append(np.asarray(part).ravel())
    return np.concatenate(parts)


def expect_close(what, got, want, tolerance):
    if np.shape(got) != np.shape(want):
        raise Mismatch(f"{what} has shape {np.shape(got)}, not {np.shape(want)}")
    close = np.ravel(np.isclose(got, want, tolerance, tolerance, equal_nan=True))
    if not close.all():
        at = np.argmin(close)
        raise Mismatch(f"{what}, entry {at}: got {np.ravel(got)[at]}, expected {np.ravel(want)[at]}")


def is_same_container(one, other):
    return type(one) is type(other) and children(one).keys() == children(other).keys()


def expect_same(what, got, want, tolerance):
    """The same structure and contents, with floats equal to within `tolerance`."""
    for route, node in nodes(want):
        ours, where = follow(what, got, route), f"{what}{list(route)}"
        if has_kind(node, "biufc"):
            if not isinstance(ours, NUMBERS):
                raise Mismatch(f"{where} is {ours!r}, not {node!r}")
            if has_kind(node, "fc") and np.asarray(ours).dtype != np.asarray(node).dtype:
                raise Mismatch(f"{where} is {np.asarray(ours).dtype}, not {np.asarray(node).dtype}")
            expect_close(where, ours, node, tolerance if has_kind(node, "fc") else 0.0)
        elif not is_same_container(ours, node) or (isinstance(node, str | bytes | set) and ours != node):
            raise Mismatch(f"{where} is {ours!r}, not {node!r}")
        elif isinstance(node, np.ndarray) and node.dtype.names:
            for field in node.dtype.names:
                expect_same(f"{where}[{field!r}]", ours[field], node[field], tolerance)
        elif isinstance(node, np.random.Generator):
            expect_same(where, ours.bit_generator.state, node.bit_generator.state, 0.0)
