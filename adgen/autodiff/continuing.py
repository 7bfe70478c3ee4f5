"""The pass of a fixed-point loop that is differentiated: the one that goes on.

At the last state, the body as written would take its way out, and might leave the state as it is. Its
derivative would then say nothing about the iteration.
"""

import operator
from typing import NoReturn

from adgen.analysis import traits
from adgen.errors import DifferentiationError
from adgen.ir.copying import copy_block
from adgen.ir.nodes import (
    Alias,
    Block,
    If,
    Loop,
    Node,
    Op,
    Operand,
    Var,
    all_ops,
    free_variables,
    substitute_all,
    type_of,
    variables,
    walk,
)

_ENDS_ITS_OWN_WAY = "computes its result in a way of its own as it ends", "Move that after the loop."
_PASSES_DIFFER = (
    "has passes that differ, or that may update nothing",
    "Make each pass a whole update, and leave with `break`.",
)


class ContinuingPass:
    def __init__(self, node: Loop, active: set[Var]) -> None:
        self.node, mapping = node, dict[Var, Operand]()
        self.body = body = copy_block(node.body, mapping)
        self.active = {mapping.get(var, var) for var in active}
        self.stops: dict[Var, bool] = {}  # each flag that can end the loop, with the value that does
        self.continued: dict[Var, Operand] = {}  # for each result of a branch that may end the loop
        self.ended: dict[Var, Operand] = {}
        if node.running:
            self._note_flag(body.results[node.body.params.index(node.running)], False)
        self._straighten(body, is_certain=True)
        body.results = list(map(self._result, body.params, body.results))
        substitute_all(body, {var: self._resolved(var) for var in self.continued})
        counters = {node.index, *(param for param in body.params if param.type.is_integer)}
        self._check_elements(body, set(counters))
        self._check_alike(body, counters)

    def _refuse(self, fault: str, remedy: str) -> NoReturn:
        origin = self.node.context.origin
        raise DifferentiationError(f"this fixed-point loop {fault}", remedy, origin.chain() if origin else ())

    def _note_flag(self, flag: Operand, stops_at: bool) -> None:
        if isinstance(flag, Var):
            self.stops[flag] = stops_at

    def _stores(self, block: Block) -> list[Op]:
        return [op for op in all_ops(block) if op.function in traits.STORES and op.args[0] in self.active]

    def _straighten(self, block: Block, *, is_certain: bool) -> None:
        """With `is_certain`, every pass that goes on runs this block."""
        nodes: list[Node] = []
        for node in reversed(block.nodes):
            if isinstance(node, Op) and node.function in (operator.not_, bool) and node.out in self.stops:
                self._note_flag(node.args[0], self.stops[node.out] ^ (node.function is operator.not_))
            nodes[:0] = self._branch(node, is_certain) if isinstance(node, If) else [node]
        block.nodes = nodes

    def _branch(self, node: If, is_certain: bool) -> list[Node]:
        flags = {i: self.stops[out] for i, out in enumerate(node.outs) if out in self.stops}
        for block in node.blocks():
            for i, stops_at in flags.items():
                self._note_flag(block.results[i], stops_at)
        ending = [block for block in node.blocks() if any(block.results[i] is flags[i] for i in flags)]
        if len(ending) != 1:
            for block in node.blocks():
                self._straighten(block, is_certain=False)
            return [node]
        way_out, way_on = (
            (node.then, node.otherwise) if ending[0] is node.then else (node.otherwise, node.then)
        )
        self._note_flag(node.condition, way_out is node.then)
        self._straighten(way_on, is_certain=is_certain)
        if self._stores(way_out):
            self._refuse(*_ENDS_ITS_OWN_WAY)
        own = {out for inner in way_out.nodes for out in inner.outs}
        for out, last, usual in zip(node.outs, way_out.results, way_on.results, strict=True):
            self.continued[out] = usual
            if out in self.active and isinstance(last, Var) and last not in self.body.params:
                is_unset = self._resolved(usual) in self.body.params
                if (last in own and not is_unset) or (is_unset and not is_certain):
                    self._refuse(*_ENDS_ITS_OWN_WAY)
                self.ended[out] = last
        is_needed = any(last in own for last in self.ended.values())
        return [*(way_out.nodes if is_needed else ()), *way_on.nodes]

    def _resolved(self, x: Operand) -> Operand:
        while isinstance(x, Var) and x in self.continued:
            x = self.continued[x]
        return x

    def _result(self, param: Var, result: Operand) -> Operand:
        """A variable that only the last pass sets, as `return` does, is set by every pass here."""
        if self._resolved(result) is not param:
            return result
        lasts = set()
        while result is not param:
            lasts.update([self.ended[result]] if result in self.ended else [])
            result = self.continued[result]
        if len(lasts) > 1:
            self._refuse(*_ENDS_ITS_OWN_WAY)
        return lasts.pop() if lasts else param

    def _check_elements(self, body: Block, counters: set[Var]) -> None:
        """The count must not choose the elements that a pass writes to, as in red-black ordering."""
        for node in walk(body):
            if isinstance(node, Loop) and counters.intersection(variables(node.bounds)):
                counters.add(node.index)
            elif isinstance(node, Op) and counters.intersection(node.operands()):
                is_view = node.alias is Alias.VIEW
                counters.update(out for out in node.outs if is_view or not out.type.may_be_inexact)
        for op in self._stores(body):
            if counters.intersection(variables(op.args[:2])):
                self._refuse(*_PASSES_DIFFER)

    def _check_alike(self, block: Block, counters: set[Var]) -> None:
        """One pass stands for them all, so no update may depend on the count, or be left out."""
        for node in block.nodes:
            if counters.intersection(free_variables(Block([node]))):
                counters.update(out for out in node.outs if not out.type.may_be_inexact)
            if not isinstance(node, If):
                continue
            updates = [
                [op for op in self._stores(inner) if not type_of(op.args[2]).is_scalar]
                for inner in node.blocks()
            ]
            passed = [
                x
                for inner in node.blocks()
                for x, out in zip(inner.results, node.outs, strict=True)
                if out in self.active
            ]
            may_skip = bool(updates[0]) != bool(updates[1]) or any(
                var in self.body.params for var in variables(passed)
            )
            is_counted = node.condition in counters and (passed or any(map(self._stores, node.blocks())))
            if is_counted or (may_skip and node.condition not in free_variables(self.body)):
                self._refuse(*_PASSES_DIFFER)
            for inner in node.blocks():
                self._check_alike(inner, counters)
