"""Takes a sum in derivative code down to the products that it adds up, which can then be contracted.

t = a * (2 * b) - c * d
s = t.sum()                  s = 2 * (a * b).sum() - (c * d).sum()
"""

import operator
from collections import Counter

import numpy as np

from adgen.autodiff.algebra import is_moderate
from adgen.frontend.builder import Builder
from adgen.ir.nodes import Block, Callee, Function, Op, Operand, Var, all_blocks, made_by, type_of, variables
from adgen.ir.types import fills
from adgen.runtime import helpers

_PRODUCTS = (operator.mul, helpers.chain)


def _is_like(operand: Operand, whole: Var) -> bool:
    own = type_of(operand)
    is_real_array = own.is_array and bool(own.ndim) and own.has_dtype("f")
    return is_real_array and own.same_dtype(whole.type) and fills(own.shape, whole.type.shape)


def _is_scaling(op: Op) -> bool:
    factor, array = op.args
    return type(factor) in (int, float) and is_moderate(factor) and _is_like(array, op.out)


class _Distributor:
    def __init__(self, block: Block, uses: Counter[Var]) -> None:
        self.nodes, self.uses = block.nodes, uses

    def _temporary(self, operand: Operand, *functions: Callee) -> Op | None:
        """The derivative operation behind an operand that nothing else reads."""
        op = made_by(operand, *functions)
        if op is None or not op.context.derivative or op.context.settled or operand.named:
            return None
        return op if self.uses[operand] == 1 and _is_like(operand, operand) and op in self.nodes else None

    def _contracts(self, operand: Operand) -> bool:
        """Whether its sum would spare an array of products."""
        op = self._temporary(operand, operator.add, operator.sub, *_PRODUCTS)
        if op and op.function in _PRODUCTS and _is_scaling(op):
            return self._contracts(op.args[1])
        if op is None or not all(_is_like(arg, op.out) for arg in op.args):
            return False
        return op.function in _PRODUCTS or any(map(self._contracts, op.args))

    def _scaling_in(self, product: Op) -> Op | None:
        """It must come just before, or a store could change the array that it scales."""
        scaling = self._temporary(product.args[1], *_PRODUCTS)
        is_adjacent = scaling and self.nodes.index(scaling) + 1 == self.nodes.index(product)
        return scaling if scaling and is_adjacent and _is_scaling(scaling) else None

    def _sums_in_place_of(self, op: Op, terms: tuple[Var, ...], total: Op) -> list[Var]:
        builder = Builder(Block(), op.context)
        sums = [builder.call(np.sum, (term,), dict(total.kwargs)) for term in terms]
        position = self.nodes.index(op)
        self.nodes[position : position + 1] = builder.block.nodes
        return sums

    def distribute(self, total: Op) -> None:
        op = self._temporary(total.args[0], operator.add, operator.sub, *_PRODUCTS)
        if op is None:
            return
        if op.function in _PRODUCTS and _is_scaling(op):
            sums = self._sums_in_place_of(op, op.args[1:], total)
            total.function, total.args = op.function, (op.args[0], *sums)
        elif op.function in _PRODUCTS and (scaling := self._scaling_in(op)):
            op.args = op.args[0], scaling.args[1]
            position = self.nodes.index(scaling)
            self.nodes[position : position + 2] = op, scaling
            sums = self._sums_in_place_of(scaling, (op.out,), total)
            total.function, total.args = scaling.function, (scaling.args[0], *sums)
        elif op.function not in _PRODUCTS and not total.kwargs and self._contracts(op.out):
            sums = self._sums_in_place_of(op, op.args, total)
            total.function, total.args = op.function, tuple(sums)
        else:
            return
        total.kwargs = {}
        for part in sums:
            assert part.op
            self.distribute(part.op)


def _is_plain_sum(op: Op) -> bool:
    is_own = op.function is np.sum and op.context.derivative and not op.context.settled
    return (
        is_own and len(op.args) == 1 and op.kwargs.keys() <= {"axis", "keepdims"} and not variables(op.kwargs)
    )


def distribute_sums(function: Function) -> None:
    blocks = all_blocks(function.body)
    totals = [
        (block, op) for block in blocks for op in block.nodes if isinstance(op, Op) and _is_plain_sum(op)
    ]
    if not totals:
        return
    uses = Counter(var for block in blocks for node in block.nodes for var in node.operands())
    uses.update(var for block in blocks for var in variables(block.results))
    for block, total in totals:
        _Distributor(block, uses).distribute(total)
