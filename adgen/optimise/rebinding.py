"""Turns the update of a whole array that has one name into a new value, so that neither sweep copies it.

w = np.exp(x)          w = np.exp(x)
w[...] = w / total     w2 = w / total
"""

import operator
from collections import Counter
from dataclasses import replace

import numpy as np

from adgen.analysis import traits
from adgen.ir.nodes import (
    Alias,
    Block,
    Function,
    Node,
    Op,
    Var,
    all_blocks,
    free_variables,
    made_by,
    substitute_operands,
    variables,
    walk,
)


def _keeps_layout(operand: Var, array: Var) -> bool:
    """Whether a ufunc of the two orders its result's axes as `array` does."""
    total = made_by(operand, np.sum, np.mean, np.max, np.linalg.norm)
    if operand is array or (total and total.args[:1] == (array,) and operand.type.ndim == array.type.ndim):
        return True
    return operand.type.is_known and sum(dim != 1 for dim in operand.type.dims) <= 1


def _is_whole_update(store: Node, update: Node) -> bool:
    if not (isinstance(store, Op) and isinstance(update, Op) and store.function is operator.setitem):
        return False
    array, index, value = store.args
    if index is not ... or update.outs != [value] or update.function not in traits.IN_PLACE.values():
        return False
    is_alike = (
        array.type.is_array and array.type.ndim and array.type.has_dtype("fc") and value.type == array.type
    )
    is_own = update.args[0] is array and update.function is not operator.matmul
    return bool(is_alike and is_own) and all(_keeps_layout(var, array) for var in update.operands())


def _makes_no_alias(node: Node, array: Var) -> bool:
    if not isinstance(node, Op):
        return array not in free_variables(Block([node]))
    is_pure = node.alias is Alias.FRESH and not traits.has_effect(node) and not node.unpacks
    holds_numbers = all(out.type.is_known for out in node.outs)
    return (is_pure and holds_numbers) or array not in node.operands() + node.outs


def _rebind(block: Block, store: Op, update: Op) -> None:
    """The earlier contents get a new variable, so that whatever refers to the final ones stays right."""
    array = store.args[0]
    if array.op not in block.nodes or array.op.outs != [array]:
        return
    earlier = block.nodes[block.nodes.index(array.op) : block.nodes.index(store)]
    if all(_makes_no_alias(node, array) for node in earlier):
        array.op.outs = [old := replace(array)]
        for node in earlier:
            substitute_operands(node, {array: old})
        array.op, update.outs = update, [array]
        block.nodes.remove(store)


def rebind_whole_updates(function: Function) -> None:
    """Runs before differentiation."""
    blocks = all_blocks(function.body)
    found = [
        (block, store, update)
        for block in blocks
        for update, store in zip(block.nodes, block.nodes[1:], strict=False)
        if _is_whole_update(store, update)
    ]
    if not found:
        return
    uses = Counter(var for node in walk(function.body) for var in node.operands())
    uses.update(var for block in blocks for var in variables(block.results))
    for block, store, update in found:
        assert isinstance(store, Op) and isinstance(update, Op)
        if uses[update.out] == 1:
            _rebind(block, store, update)
