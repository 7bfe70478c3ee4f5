"""Removes what neither a result nor an effect depends on.

t = np.cos(x)
y = np.sin(x)      y = np.sin(x)
return y           return y
"""

import itertools
from collections import defaultdict

from adgen.analysis import traits
from adgen.analysis.aliasing import Partition, holds_memory
from adgen.analysis.tapes import TAPING, tapes_in
from adgen.ir.nodes import Alias, Block, Function, If, Loop, Node, Op, all_blocks, edges, variables


class _Needs:
    """What each node and variable cannot do without."""

    def __init__(self, body: Block) -> None:
        self.needs: defaultdict[object, list[object]] = defaultdict(list)
        self.groups = Partition()  # of variables that may share memory
        self.stores: list[Op] = []
        self.roots: list[object] = [*variables(body.results), *body.params]
        self._visit(body, None)
        self.tapes = tapes_in(body).values()
        for ends in self.tapes:
            self.needs[ends.pop].append(ends.push)
            for pushed, popped in ends.slots():
                self.needs[popped].append(pushed)

    def _visit(self, block: Block, parent: Node | None) -> None:
        for node in block.nodes:
            self.needs[node].append(parent)
            for out in node.outs:
                self.needs[out].append(node)
            if not isinstance(node, Op):
                self._control(node)
            elif node.function in TAPING:
                self.needs[node].append(node.args[0])
            else:
                self._operation(node)

    def _operation(self, op: Op) -> None:
        operands = op.operands()
        self.needs[op] += operands
        if op.function in traits.STORES:
            self.stores.append(op)
            if not op.context.derivative:  # it may raise
                self.roots.append(op)
        elif traits.has_effect(op) or op.function in traits.IN_PLACE or traits.may_raise(op):
            self.roots.append(op)
        if op.alias is not Alias.FRESH:
            for var, out in itertools.product(filter(holds_memory, operands), op.outs):
                self.groups.join(var, out)

    def _control(self, node: If | Loop) -> None:
        self.needs[node] += variables(node.condition if isinstance(node, If) else (node.bounds, node.running))
        for source, destination in edges(node):
            self.needs[destination] += [node, *variables(source)]
            if holds_memory(source):
                self.groups.join(source, destination)
        for inner in node.blocks():
            self._visit(inner, node)

    def live(self) -> set[object]:
        writes: defaultdict[object, list[Op]] = defaultdict(list)
        for store in self.stores:
            writes[self.groups.find(store.args[0])].append(store)
        live, pending = set(self.roots), list(self.roots)
        while pending:
            item = pending.pop()
            for needed in self.needs.get(item, []) + writes.pop(self.groups.find(item), []):
                if needed not in live:
                    live.add(needed)
                    pending.append(needed)
        return live


def remove_dead_code(function: Function) -> None:
    needs = _Needs(function.body)
    live = needs.live()
    for block in all_blocks(function.body):
        block.nodes = [node for node in block.nodes if node in live]
        for node in block.nodes:
            if not isinstance(node, Op):
                _prune(node, live)
    for ends in needs.tapes:
        slots = [slot for slot in ends.slots() if slot[1] in live]
        ends.push.args = (ends.push.args[0], *(pushed for pushed, _ in slots))
        ends.pop.outs = [popped for _, popped in slots]


def _prune(node: If | Loop, live: set[object]) -> None:
    kept = [i for i, var in enumerate(node.outs if isinstance(node, If) else node.body.params) if var in live]
    node.outs = [node.outs[i] for i in kept]
    for block in node.blocks():
        block.results = [block.results[i] for i in kept]
    if isinstance(node, Loop):
        node.initial = [node.initial[i] for i in kept]
        node.body.params = [node.body.params[i] for i in kept]
