"""Which inputs each element depends on, as a graph of numbered nodes.

Each active array has an array of node numbers beside it, so moving elements is the same operation on those
numbers. Node 0 depends on nothing, and nodes 1 to n are the inputs. Only mixing elements makes new nodes.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Nodes = Any  # an array of node numbers
NODE = np.int32
_ROWS_TOGETHER = 2**14  # few enough for their walk to stay in cache


class Graph:
    def __init__(self, inputs: int) -> None:
        self.inputs, self.size = inputs, inputs + 1
        self._counts: list[Any] = [np.broadcast_to(0, self.size)]  # of each node's parents
        self._parents: list[Any] = [np.zeros(0, NODE)]
        self._edges, self._has_cycles = 0, False

    def _add(self, counts: Any, parents: Nodes, shape: tuple[int, ...]) -> Nodes:
        self._counts.append(counts)
        self._parents.append(parents)
        self.size += len(counts)
        self._edges += len(parents)
        if max(self.size, self._edges) > np.iinfo(NODE).max:
            raise MemoryError("the function does too much arithmetic for its pattern to be found")
        return np.arange(self.size - len(counts), self.size, dtype=NODE).reshape(shape)

    def union(self, parts: list[Nodes], shape: tuple[int, ...]) -> Nodes:
        """Each element depends on its own of each part, once they are broadcast."""
        stacked = np.zeros((*shape, max(len(parts), 1)), NODE)
        for i, part in enumerate(parts):
            stacked[..., i] = part
        if len(parts) < 2:
            return stacked[..., 0]
        return self._add(np.broadcast_to(len(parts), math.prod(shape)), stacked.ravel(), shape)

    def reduced(self, nodes: Nodes, axes: tuple[int, ...] | None = None) -> Nodes:
        """Each element depends on all that lie along `axes`, which keep a length of 1."""
        nodes = np.asarray(nodes)
        axes = tuple(range(nodes.ndim)) if axes is None else tuple(axis % nodes.ndim for axis in axes)
        shape = tuple(1 if axis in axes else length for axis, length in enumerate(nodes.shape))
        parents = np.moveaxis(nodes, axes, range(-len(axes), 0)).flatten()
        counts = np.full(math.prod(shape), math.prod(nodes.shape[axis] for axis in axes))
        return self._add(counts, parents, shape)

    def grouped(self, owners: Any, nodes: Nodes, shape: tuple[int, ...]) -> Nodes:
        """Each element depends on the nodes whose owner is its flat position."""
        owners, nodes = (np.ravel(part) for part in np.broadcast_arrays(owners, nodes))
        return self._add(np.bincount(owners, minlength=math.prod(shape)), nodes[np.argsort(owners)], shape)

    def accumulated(self, nodes: Nodes, axis: int) -> Nodes:
        """Each element depends on those up to it along an axis."""
        rows = np.moveaxis(nodes, axis, 0)
        earlier = np.arange(rows.size).reshape(rows.shape) + self.size - math.prod(rows.shape[1:])
        earlier[:1] = 0
        return np.moveaxis(self.union([rows, earlier], rows.shape), 0, axis)

    def cyclic(self, nodes: Nodes) -> tuple[Nodes, Callable[[Nodes], None]]:
        """Nodes that depend on these, and on later ones that are given to the function."""
        parents, self._has_cycles = np.repeat(np.ravel(nodes), 2), True

        def close(later: Nodes) -> None:
            parents[1::2] = np.ravel(later)

        return self._add(np.full(np.size(nodes), 2), parents, np.shape(nodes)), close

    @property
    def mean_batch(self) -> float:
        """How many nodes an operation made, which says how large the function's arrays are."""
        return self.size / len(self._counts)

    def pattern(self, outputs: Nodes) -> tuple[Any, Any]:
        """The row and column of each entry, sorted."""
        ends = np.concatenate([[0], *self._counts], dtype=NODE)
        np.cumsum(ends, out=ends)  # node i has the parents from ends[i] to ends[i + 1]
        parents, bits = np.concatenate(self._parents, dtype=NODE), self.size.bit_length()
        pairs = (np.arange(len(outputs)) << bits) | outputs
        starts = range(0, max(len(pairs), 1), _ROWS_TOGETHER)
        walks = [self._inputs_behind(pairs[i : i + _ROWS_TOGETHER], bits, ends, parents) for i in starts]
        entries = np.concatenate(walks)
        return entries >> bits, (entries & ((1 << bits) - 1)) - 1

    def _inputs_behind(self, pairs: Any, bits: int, ends: Any, parents: Nodes) -> Any:
        """Walks back from some rows together. Each pair is a row, with a node in its last `bits`."""
        mask = (1 << bits) - 1
        found, visited = [np.zeros(0, np.intp)], np.zeros(0, np.intp)
        while len(pairs):
            has_arrived = (pairs & mask) <= self.inputs
            found.append(pairs[has_arrived])
            pairs = distinct(pairs[~has_arrived])
            if self._has_cycles:
                pairs = np.setdiff1d(pairs, visited, assume_unique=True)
                visited = np.concatenate([visited, pairs])
            nodes = pairs & mask
            last = ends[nodes + 1]
            fan = last - ends[nodes]
            positions = np.repeat(last - np.cumsum(fan), fan) + np.arange(fan.sum())
            pairs = np.repeat(pairs - nodes, fan) | parents[positions]
        entries = distinct(np.concatenate(found))
        return entries[(entries & mask) != 0]


def distinct(keys: Any) -> Any:
    """Sorts them in place. It is several times faster than `np.unique`, which hashes."""
    keys.sort()
    is_first = np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    return keys[is_first]
