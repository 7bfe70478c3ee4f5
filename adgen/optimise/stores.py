"""Makes the stores of derivative code cheaper.

x_b = np.zeros(x.shape)                     x_b = np.zeros(x.shape)
np.add.at(x_b, (np.arange(n), k), y_b)      x_b[np.arange(n), k] = y_b

u_b[i] = 0
u_b[i] += t                                 u_b[i] = t
"""

import operator
from typing import TypeGuard

import numpy as np

from adgen.analysis import traits
from adgen.analysis.aliasing import Memory
from adgen.analysis.index_types import is_integer_array
from adgen.frontend.builder import Builder
from adgen.ir import intrinsics
from adgen.ir.nodes import Block, Function, Node, Op, Operand, Var, all_blocks, made_by, type_of, variables
from adgen.ir.types import broadcast, fills
from adgen.runtime import helpers


def _counts_along(index: Operand) -> bool:
    """Whether one of its arrays is a whole `np.arange`, so that no element is picked twice."""
    arrays = [part for part in traits.index_parts(index) if not traits.is_basic(part)]
    if not all(map(is_integer_array, arrays)):
        return False
    whole = broadcast(part.type.shape for part in arrays)
    ranges = [op for part in arrays if (op := made_by(part, np.arange)) and len(op.args) == 1]
    return any(not op.kwargs and fills(op.out.type.shape, whole) for op in ranges)


def _could_assign(op: Op) -> bool:
    """Whether it is an addition for which an assignment is cheaper, where the target holds zeros."""
    if op.function not in (intrinsics.add_to, intrinsics.subtract_from):
        return False
    if not op.context.derivative or op.context.settled:  # a rerun must keep even the sign of a zero
        return False
    target, index, value = op.args
    if op.function is intrinsics.subtract_from and not (
        type_of(value).is_scalar and traits.is_inexact(value)
    ):
        return False
    return index is not ... and target.type.is_array and target.type.has_dtype("fc")


def is_clearing(node: Node) -> TypeGuard[Op]:
    if not (isinstance(node, Op) and node.function is operator.setitem and node.context.derivative):
        return False
    _, index, value = node.args
    return traits.is_basic(index) and type(value) is int and value == 0


def _clears(node: Node, addition: Op) -> bool:
    return is_clearing(node) and node.args[0] is addition.args[0] and node.args[1] == addition.args[1]


def reads_no_array(node: Node) -> bool:
    return isinstance(node, Op) and bool(node.outs) and all(var.type.is_scalar for var in node.operands())


def _meets_zeros(addition: Op, untouched: set[Var], nodes: list[Node], memory: Memory) -> bool:
    """Whether it adds to a new array of zeros, or to a place just cleared. The clearing is then removed."""
    if addition.args[0] in untouched:
        return True
    find = memory.groups.find
    own = find(addition.args[0])
    if own in map(find, variables(addition.args[2])):
        return False
    for position in reversed(range(len(nodes))):
        node = nodes[position]
        if _clears(node, addition):
            del nodes[position]
            return True
        if not isinstance(node, Op) or traits.has_effect(node) or own in map(find, traits.values_read(node)):
            break
    return False


def _assign_to_zeros(block: Block, memory: Memory) -> None:
    nodes, block.nodes = block.nodes, []
    untouched: set[Var] = set()
    for node in nodes:
        if (
            isinstance(node, Op)
            and _could_assign(node)
            and _meets_zeros(node, untouched, block.nodes, memory)
        ):
            target, index, value = node.args
            if node.function is intrinsics.subtract_from:
                value = Builder(block, node.context).emit(operator.neg, value)
            node.function, node.args = operator.setitem, (target, index, value)
        if not isinstance(node, Op) or node.function is intrinsics.pause:
            untouched.clear()
        elif node.function is np.zeros_like:
            untouched.add(node.out)
        else:
            untouched.difference_update(node.operands())
        block.nodes.append(node)


def simplify_stores(function: Function) -> None:
    blocks = all_blocks(function.body)
    ops = [node for block in blocks for node in block.nodes if isinstance(node, Op)]
    scatters = [op for op in ops if op.function is helpers.scatter_add and op.context.derivative]
    scatters = [op for op in scatters if _counts_along(op.args[1])]
    if not (scatters or any(map(_could_assign, ops))):
        return
    memory = Memory(function.body)
    for op in scatters:
        if not any(map(memory.writes, variables(op.args[1]))):
            op.function = intrinsics.add_to
    for block in blocks:
        _assign_to_zeros(block, memory)
