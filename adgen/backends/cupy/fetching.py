"""Brings to the host, once, each value that steers a branch or a loop. All later code reuses the answer.

if x[i] > 0:        is_positive = to_host(x[i] > 0)
                    if is_positive:
"""

import operator

import numpy as np

from adgen.backends.cupy import helpers as device
from adgen.backends.cupy.placement import Placement
from adgen.ir import intrinsics
from adgen.ir.nodes import (
    Block,
    Context,
    If,
    Loop,
    Node,
    Op,
    Operand,
    Var,
    all_blocks,
    all_ops,
    map_leaves,
    substitute,
    substitute_operands,
    type_of,
    variables,
    walk,
)
from adgen.ir.types import BOOL, INT, other

_CONVERSIONS = {operator.not_, operator.truth, bool, int}


class _Fetcher:
    def __init__(self, placement: Placement, values: dict[Var, Operand], truths: dict[Var, Operand]) -> None:
        """Of a value that may not be a scalar, only the truth is fetched, and only branches can use that."""
        self.placement, self.values, self.truths = placement, dict(values), dict(truths)
        self.nodes: list[Node] = []

    def _fetched(self, x: Operand, context: Context, *, is_tested: bool) -> Operand:
        x = substitute(x, self.truths) if is_tested else x
        if not self.placement.may_be_device_scalar(x) or not (x.type.is_scalar or is_tested):
            return x
        if x not in self.values:
            op = Op(device.to_host if x.type.is_scalar else bool, (x,), {}, [], context)
            op.outs = [Var(x.type if x.type.is_scalar else BOOL, x.name, x.named and x.type.is_scalar, op)]
            (self.values if x.type.is_scalar else self.truths)[x] = op.out
            self.nodes.append(op)
        return self.values.get(x) or self.truths[x]

    def _prepare(self, node: Node) -> None:
        substitute_operands(node, self.values)
        if isinstance(node, If) and node.reverses:
            node.condition = substitute(node.condition, self.truths)
        elif isinstance(node, If):
            node.condition = self._fetched(node.condition, node.context, is_tested=True)
        elif isinstance(node, Loop):
            node.bounds = map_leaves(lambda x: self._fetched(x, node.context, is_tested=False), node.bounds)
            self._fetch_running(node, node.initial)
        elif node.function in _CONVERSIONS and len(node.args) == 1 and type_of(node.args[0]).is_scalar:
            node.args = (self._fetched(node.args[0], node.context, is_tested=False),)
        elif node.function is intrinsics.push:
            node.args = substitute(node.args, self.truths)

    def _fetch_running(self, loop: Loop, values: list[Operand]) -> None:
        if loop.running:
            position = loop.body.params.index(loop.running)
            values[position] = self._fetched(values[position], loop.context, is_tested=False)

    def run(self, block: Block, owner: Node | None) -> None:
        for node in block.nodes:
            self._prepare(node)
            for inner in node.blocks():
                _Fetcher(self.placement, self.values, self.truths).run(inner, node)
            self.nodes.append(node)
        if owner:  # the function's own results stay on the device
            block.results = substitute(block.results, self.values)
        if isinstance(owner, Loop):
            self._fetch_running(owner, block.results)
        block.nodes = self.nodes


def count_on_host(body: Block) -> None:
    """An array in which derivative code keeps single counts, such as a schedule, becomes a list."""
    tables = {op.out: op for op in all_ops(body) if op.function is np.zeros and op.args[1:] == (int,)}
    tables = {var: op for var, op in tables.items() if op.context.derivative and var.type.ndim == 1}
    other_uses = {var for block in all_blocks(body) for var in variables(block.results)}
    for node in walk(body) if tables else ():
        is_access = isinstance(node, Op) and node.function in (operator.getitem, operator.setitem)
        is_single = isinstance(node, Op) and is_access and type_of(node.args[1]).is_integer
        other_uses.update(node.operands()[is_single:])
    for var, op in tables.items():
        if var not in other_uses and type_of(op.args[0]).is_integer:
            op.function, op.args, var.type = operator.mul, ([0], op.args[0]), other(list, INT)


def fetch_conditions(body: Block, placement: Placement) -> None:
    _Fetcher(placement, {}, {}).run(body, None)
