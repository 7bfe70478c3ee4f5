"""Which elements of an operation's operands each element of its result depends on.

Nothing here looks at a float, so an entry is never dropped because a value happens to be zero. An operation
that has no rule makes every element of its result depend on everything.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from adgen.analysis import traits
from adgen.ir.nodes import Callee
from adgen.rules.axes import append_axes, merge_axes
from adgen.rules.einsum import einsum_of_one, einsum_terms, fit_to_shape
from adgen.rules.registry import PRIMITIVES
from adgen.rules.shapes import stretched
from adgen.runtime import helpers
from adgen.sparsity.graph import Graph, Nodes


@dataclass
class Use:
    """One call, with its arguments by name."""

    graph: Graph
    function: Callee
    values: dict[str, Any]
    nodes: dict[str, Nodes]  # of the arguments that depend on the inputs
    shape: tuple[int, ...]  # of the result

    @property
    def only(self) -> Nodes:
        (nodes,) = self.nodes.values()
        return np.asarray(nodes)

    def union(self, parts: list[Nodes]) -> Nodes:
        return self.graph.union(parts, self.shape)


Rule = Callable[[Use], Nodes]
RULES: dict[Callee, Rule] = {}
# Functions that treat each row along `axis` by itself, by name, since some are SciPy's.
_ALONG_AXIS = """sum mean prod max min amax amin nanmax nanmin norm median logsumexp softmax log_softmax sort
cumprod""".split()


def _rule(*functions: Callee) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


@_rule(np.copy, np.array, np.asarray, np.asanyarray, np.real, np.imag, np.conj, np.nan_to_num, np.full)
@_rule(
    np.float32,
    np.float64,
    helpers.snapshot,
    helpers.preserve,
    helpers.cast,
    helpers.copy_like,
    helpers.spread,
)
def _elementwise(use: Use) -> Nodes:
    return use.union(list(use.nodes.values()))


@_rule(
    np.reshape, np.ravel, np.transpose, np.swapaxes, np.moveaxis, np.expand_dims, np.squeeze, np.flip, np.roll
)
@_rule(
    np.rot90, np.broadcast_to, np.concatenate, np.stack, np.take, np.take_along_axis, np.compress, np.delete
)
@_rule(np.resize, np.repeat, np.tile, np.diag, np.diagonal, np.tril, np.triu, np.pad, np.fft.fftshift)
@_rule(np.lib.stride_tricks.sliding_window_view, np.fft.ifftshift, stretched, merge_axes, append_axes)
@_rule(helpers.last_writes)
def _moved(use: Use) -> Nodes:
    """Its elements are those of its operand, or zeros."""
    bound = PRIMITIVES[use.function].signature.bind_partial()
    bound.arguments.update(
        {name: value for name, value in (use.values | use.nodes).items() if name != "dtype"}
    )
    return use.function(*bound.args, **bound.kwargs)


def _along_axis(use: Use) -> Nodes:
    axis = use.values.get("axis", -1 if use.function is np.sort else None)
    if len(use.nodes) > 1 or not use.only.ndim or use.only.shape != np.shape(next(iter(use.values.values()))):
        return _dense(use)
    rows = use.graph.reduced(use.only, None if axis is None else tuple(np.ravel(axis)))
    return (
        rows.reshape(use.shape)
        if rows.size == np.prod(use.shape)
        else use.union([rows.squeeze() if axis is None else rows])
    )


@_rule(helpers.unbroadcast, helpers.unbroadcast_stored, fit_to_shape)
def _unbroadcast(use: Use) -> Nodes:
    return use.graph.grouped(np.arange(np.prod(use.shape, dtype=int)).reshape(use.shape), use.only, use.shape)


@_rule(np.cumsum)
def _cumsum(use: Use) -> Nodes:
    axis = use.values.get("axis")
    return use.graph.accumulated(use.only.reshape(use.shape), axis or 0)


@_rule(np.bincount)
def _bincount(use: Use) -> Nodes:
    return use.graph.grouped(np.asarray(use.values["x"], np.intp), use.only, use.shape)


@_rule(operator.matmul, np.matmul, np.dot)
def _product(use: Use) -> Nodes:
    left, right = (np.ndim(use.values[name]) for name in "ab")
    if not (left and right):
        return _elementwise(use)
    if use.function is np.dot and right > 2:
        return _dense(use)
    parts = []
    if "a" in use.nodes:
        rows = use.graph.reduced(use.nodes["a"], (-1,))
        parts.append(rows if right > 1 else rows[..., 0])
    if "b" in use.nodes:
        columns = use.graph.reduced(use.nodes["b"], (-min(right, 2),))
        parts.append(columns[0] if right == 1 else columns if left > 1 else columns[..., 0, :])
    return use.union(parts)


@_rule(np.outer)
def _outer(use: Use) -> Nodes:
    return use.union([np.reshape(nodes, (-1, 1) if name == "a" else -1) for name, nodes in use.nodes.items()])


@_rule(np.einsum, einsum_of_one)
def _einsum(use: Use) -> Nodes:
    if "..." in use.values["subscripts"]:
        return _dense(use)
    terms, output = einsum_terms(use.values["subscripts"])
    parts = []
    for name, nodes in use.nodes.items():
        term = terms["abc".index(name)]
        kept = [label for label in output if label in term]
        summed = [label for label in dict.fromkeys(term) if label not in output]
        arranged = np.einsum(f"{term}->{''.join(kept + summed)}", nodes)
        rows = use.graph.reduced(arranged, tuple(range(len(kept), arranged.ndim)))
        parts.append(
            rows.reshape([rows.shape[kept.index(label)] if label in term else 1 for label in output])
        )
    return use.union(parts)


@_rule(np.convolve)
def _convolve(use: Use) -> Nodes:
    lengths = {name: np.size(use.values[name]) for name in "av"}
    parts = []
    for name, nodes in use.nodes.items():
        width = sum(lengths.values()) - lengths[name]
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(np.ravel(nodes), width - 1), width)
        start = (len(windows) - use.shape[0]) // 2
        parts.append(use.graph.reduced(windows[start : start + use.shape[0]], (-1,))[:, 0])
    return use.union(parts)


def _dense(use: Use) -> Nodes:
    return everything(use.graph, list(use.nodes.values()), use.shape)


def everything(graph: Graph, sources: Any, shape: tuple[int, ...]) -> Nodes:
    """Nodes that depend on all of some nested lists of nodes."""

    def flat(part: Any) -> list[Nodes]:
        return (
            [x for item in part for x in flat(item)] if isinstance(part, list | tuple) else [np.ravel(part)]
        )

    return np.full(shape, graph.reduced(np.concatenate(flat(sources)))[0])


def rule_for(function: Callee) -> Rule:
    if function in RULES:
        return RULES[function]
    if traits.is_elementwise(function):
        return _elementwise
    return _along_axis if getattr(function, "__name__", "") in _ALONG_AXIS else _dense


def store(graph: Graph, target: Nodes, index: Any, source: Nodes, *, adds: bool) -> None:
    """`target[index] = source`, or the same with an addition that counts every repeat of an index."""
    if not adds:
        target[index] = source
    elif not any(isinstance(part, np.ndarray | list | tuple) for part in traits.index_parts(index)):
        target[index] = graph.union([target[index], source], np.shape(target[index]))
    else:
        positions = np.arange(target.size).reshape(target.shape)[index]
        touched, owners = np.unique(positions, return_inverse=True)
        added = graph.grouped(owners.reshape(positions.shape), source, touched.shape)
        target.flat[touched] = graph.union([target.flat[touched], added], touched.shape)
