"""Moves the temporaries of derivative code down to their first use, so that statements print whole.

t = y_b * b
b_b[i] += y_b * a      b_b[i] += y_b * a
a_b[i] += t            a_b[i] += y_b * b

t = u_b[i]
u_b[i] = 0             x_b += u_b[i]
x_b += t               u_b[i] = 0
"""

import operator
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from adgen.analysis import traits
from adgen.analysis.aliasing import Memory
from adgen.ir import intrinsics
from adgen.ir.nodes import Block, Function, Node, Op, Var, variables, walk
from adgen.ir.origin import Origin
from adgen.optimise.stores import is_clearing, reads_no_array
from adgen.runtime import helpers

_STAYING = {*traits.COPIES, *traits.IN_PLACE, helpers.preserve, intrinsics.new_tape}


def _can_wait(node: Node) -> bool:
    if not isinstance(node, Op) or not node.context.derivative or len(node.outs) != 1:
        return False
    return not (node.out.named or node.function in _STAYING or traits.has_effect(node))


def _can_be_passed(op: Op) -> bool:
    """A tangent stays beside the user's statement, so that all of it is silenced or none."""
    is_understood = op.function in traits.STORES or (bool(op.outs) and not traits.has_effect(op))
    return op.context.derivative and is_understood


class _Sinker:
    def __init__(self, memory: Memory, uses: Counter[Var], heading: Origin | None) -> None:
        """`heading` is the origin of the block's loop or branch, which recomputed values have too."""
        self.memory, self.uses, self.heading = memory, uses, heading
        self.placed: list[Node] = []
        self.waiting: dict[Var, Op] = {}

    def _place(self, wanted: Iterable[Var], origin: Origin | None) -> None:
        """Places the operations that give these variables, after those that they read."""
        needed, pending = set(), list(wanted)
        while pending:
            if (var := pending.pop()) in self.waiting and var not in needed:
                needed.add(var)
                pending += self.waiting[var].operands()
        for var in [var for var in self.waiting if var in needed] if needed else ():
            op = self.waiting.pop(var)
            if op.context.origin is self.heading and self.heading and origin:
                op.context = replace(op.context, origin=origin)
            self.placed.append(op)

    def _must_precede(self, op: Op, node: Op) -> bool:
        if node.function in traits.STORES or node.function in traits.IN_PLACE:
            find = self.memory.groups.find
            if any(find(var) is find(node.args[0]) for var in traits.values_read(op)):
                return True
        if op.context.origin not in (node.context.origin, self.heading) and self.uses[op.out] != 1:
            return True  # it gets a line of its own, which belongs with the others from its statement
        new_names = [out.name for out in node.outs if out.name]
        return any(var.name in new_names for var in op.operands())

    def _blocked_by(self, node: Node) -> list[Var]:
        if not isinstance(node, Op) or not _can_be_passed(node):
            return list(self.waiting)
        return node.operands() + [var for var, op in self.waiting.items() if self._must_precede(op, node)]

    def sink(self, block: Block) -> None:
        results = set(variables(block.results))
        for node in block.nodes:
            if isinstance(node, Op) and _can_wait(node) and node.out not in results:
                self.waiting[node.out] = node
                continue
            self._place(self._blocked_by(node), node.context.origin)
            self.placed.append(node)
            for inner in node.blocks():
                _Sinker(self.memory, self.uses, node.context.origin).sink(inner)
        block.nodes = [*self.placed, *self.waiting.values()]
        for position in reversed(range(1, len(block.nodes))):
            if is_clearing(block.nodes[position]) and (last := self._only_reader(block, position)):
                block.nodes.insert(last, block.nodes.pop(position))

    def _only_reader(self, block: Block, store: int) -> int | None:
        """Where the one statement ends that uses the element read before a store, if it reads no array."""
        item = block.nodes[store - 1]
        if not (isinstance(item, Op) and item.function is operator.getitem and self.uses[item.out] == 1):
            return None
        wanted = item.out
        for position in range(store + 1, len(block.nodes)):
            node = block.nodes[position]
            if not (reads_no_array(node) and node.context.derivative):
                break
            if wanted in node.operands():
                wanted = node.outs[0]
                if wanted.named or self.uses[wanted] != 1 or wanted in variables(block.results):
                    return position
        return None


def sink_temporaries(function: Function) -> None:
    uses: Counter[Var] = Counter()
    writes = False
    for node in walk(function.body):
        uses.update(node.operands())
        uses.update(var for block in node.blocks() for var in variables(block.results))
        writes |= isinstance(node, Op) and (
            node.function in traits.STORES or node.function in traits.IN_PLACE
        )
    if writes:  # nothing else keeps the printer from folding them
        _Sinker(Memory(function.body), uses, None).sink(function.body)
