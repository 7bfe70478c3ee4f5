"""Turns a mask into positions once, since CuPy would wait for its count at each use, in the derivative too.

y = x[mask]                     (rows,) = cp.nonzero(mask)
scatter_add(x_b, mask, y_b)     y = x[rows]
                                scatter_add(x_b, rows, y_b)
"""

import operator

import numpy as np

from adgen.analysis import traits
from adgen.backends.cupy import checks
from adgen.backends.cupy.placement import Placement
from adgen.ir.nodes import Block, Namesake, Node, Op, Operand, Var, made_by, type_of
from adgen.ir.types import Size, array
from adgen.runtime import helpers

_INDEXING = {operator.getitem, helpers.last_writes, *traits.STORES}


def _is_mask(part: Operand) -> bool:
    own = type_of(part)
    return isinstance(part, Var) and own.is_array and own.has_dtype("b") and bool(own.ndim)


def fills(op: Op) -> bool:
    return op.function is operator.setitem and type_of(op.args[2]).is_scalar


def may_repeat(index: Operand) -> bool:
    """Whether it may pick an element twice."""
    parts = [part for part in traits.index_parts(index) if not traits.is_basic((part,))]
    if parts and (search := made_by(parts[0], np.nonzero)) and search.unpacks and search.outs == parts:
        return False
    return not all(type_of(part).has_dtype("b") for part in parts)


def _positions_of(mask: Var, op: Op) -> Op:
    count = Size()
    search = Op(np.nonzero, (mask,), {}, [], op.context, unpacks=True)
    namesake = Namesake(mask, "{}_at")
    search.outs = [Var(array(np.int64, (count,)), op=search, namesake=namesake) for _ in mask.type.dims]
    return search


def replace_masks(block: Block, placement: Placement, known: dict[Var, Op]) -> None:
    """`known` holds the masks whose positions are in scope."""
    nodes: list[Node] = []
    for node in block.nodes:
        for inner in node.blocks():
            replace_masks(inner, placement, dict(known))
        if isinstance(node, Op) and node.function in _INDEXING and type_of(node.args[0]).is_array:
            target, index, *value = node.args
            parts = traits.index_parts(index)
            masks = [part for part in parts if _is_mask(part) and not placement.is_written(part)]
            if masks and not (fills(node) and _is_mask(index)):  # that needs no count
                for mask in (mask for mask in masks if mask not in known):
                    known[mask] = _positions_of(mask, node)
                    nodes.append(known[mask])
                if not node.context.derivative:
                    nodes.append(Op(checks.check_masks, (target, index), {}, [], node.context))
                groups = (known[part].outs if part in masks else [part] for part in parts)
                positions = tuple(each for group in groups for each in group)
                node.args = (target, positions[0] if len(positions) == 1 else positions, *value)
        nodes.append(node)
    block.nodes = nodes
