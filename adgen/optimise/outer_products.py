"""Gathers the outer products that a loop adds to one matrix, so that a matrix product adds many at once.

                                  A_b_pairs = []
for ...:                          for ...:
    A_b += y_b[:, None] * x           add_outer_later(A_b, A_b_pairs, y_b, x)
                                  add_outers(A_b, A_b_pairs)
"""

import operator
from dataclasses import replace

from adgen.analysis import traits
from adgen.analysis.aliasing import Memory
from adgen.frontend.builder import Builder
from adgen.ir import intrinsics
from adgen.ir.nodes import (
    Block,
    Function,
    Loop,
    Node,
    Op,
    Operand,
    Var,
    all_blocks,
    all_ops,
    free_variables,
    made_by,
    type_of,
    variables,
    walk,
)
from adgen.ir.types import other
from adgen.optimise.dead_code import remove_dead_code
from adgen.runtime import shortcuts

_COLUMN = (slice(None), None)


def _vector_behind(operand: Operand, index: Operand) -> Operand:
    op = made_by(operand, operator.getitem)
    return op.args[0] if op and op.args[1] == index else operand


def _factors(op: Op) -> tuple[Var, Var] | None:
    """The two vectors, if it adds their outer product to the whole of a real matrix."""
    if op.function is not intrinsics.add_to or not op.context.derivative or op.context.settled:
        return None
    matrix, index, value = op.args
    product = made_by(value, operator.mul)
    if index is not ... or product is None or matrix.type.ndim != 2 or not matrix.type.has_dtype("f"):
        return None
    left, right = _vector_behind(product.args[0], _COLUMN), _vector_behind(product.args[1], None)
    are_vectors = all(type_of(x).ndim == 1 and type_of(x).same_dtype(matrix.type) for x in (left, right))
    return (left, right) if are_vectors and left is not product.args[0] else None


def _is_only_added_to(matrix: Var, loop: Loop, memory: Memory) -> bool:
    read = [var for block in all_blocks(loop.body) for var in variables(block.results)]
    for node in walk(Block([loop])):
        if not isinstance(node, Op):
            read += node.operands()
        elif node.function in traits.ADDITIONS:
            read += variables(node.args[1:])
        else:
            read += traits.values_read(node)
    return all(memory.groups.find(var) is not memory.groups.find(matrix) for var in read)


def _gather(loop: Loop, additions: dict[Op, tuple[Var, Var]], memory: Memory) -> list[Node]:
    """Gives the loop with what must come before and after it."""
    before = Builder(Block(), replace(loop.context, derivative=True, origin=None))
    after = Builder(Block(), replace(loop.context, derivative=True))
    ops = [op for op in all_ops(loop.body) if op in additions]
    outer = set(free_variables(loop.body))
    for matrix in dict.fromkeys(op.args[0] for op in ops):
        if matrix in outer and _is_only_added_to(matrix, loop, memory):
            pairs = before.append(intrinsics.new_tape, (), {}, [other(list)]).out
            pairs.name, pairs.named = f"{matrix.name or 'outer'}_pairs", True
            for op in [op for op in ops if op.args[0] is matrix]:
                op.function, op.args = shortcuts.add_outer_later, (matrix, pairs, *additions.pop(op))
            after.perform(shortcuts.add_outers, matrix, pairs)
    return [*before.block.nodes, loop, *after.block.nodes]


def gather_outer_products(function: Function) -> None:
    nested = Block([node for node in function.body.nodes if not isinstance(node, Op)])
    found = {op: pair for op in all_ops(nested) if (pair := _factors(op))}
    if not found:
        return
    memory = Memory(function.body)
    additions = {op: pair for op, pair in found.items() if not any(map(memory.writes, pair))}
    for block in all_blocks(function.body):  # outer loops come first
        nodes, block.nodes = block.nodes, []
        for node in nodes:
            block.nodes += _gather(node, additions, memory) if isinstance(node, Loop) else [node]
    remove_dead_code(function)
