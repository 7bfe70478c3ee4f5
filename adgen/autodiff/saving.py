"""To-be-recorded analysis: tapes the values of a loop body or a branch that its reverse reads.

It runs after dead code is removed, so only what is really read is saved. A value that is cheap to get
again, such as a view or an index, is recomputed, and one that is read only for its shape takes no memory.
"""

import operator
from dataclasses import replace

import numpy as np

from adgen.analysis import traits
from adgen.analysis.aliasing import Memory, holds_memory
from adgen.analysis.describing import Describer
from adgen.frontend.builder import Builder
from adgen.ir import intrinsics
from adgen.ir.nodes import (
    Alias,
    Block,
    Context,
    Function,
    Loop,
    Namesake,
    Node,
    Op,
    Operand,
    Var,
    all_ops,
    free_variables,
    substitute,
    substitute_all,
    variables,
    walk,
)
from adgen.ir.types import other
from adgen.runtime import helpers

_CHEAP = (
    operator.add,
    operator.sub,
    operator.mul,
    operator.neg,
    np.add,
    np.subtract,
    np.multiply,
    np.negative,
)
_DEEPEST = 6  # chain of operations that is recomputed
_INDEX_ARITHMETIC = (*_CHEAP, operator.floordiv, operator.mod, *traits.COMPARISONS, operator.not_, min, max)


def _contents_read(block: Block) -> set[Var]:
    read = set(variables(block.results))
    for node in walk(block):
        read.update(traits.values_read(node) if isinstance(node, Op) else node.operands())
        for inner in node.blocks():
            read.update(variables(inner.results))
    return read


def _only_broadcasts(op: Op) -> bool:
    """Whether it is cheap, and makes a table from operands that each lack one of its axes."""
    if (
        op.function not in _CHEAP
        or op.kwargs
        or not all(var.type.is_known for var in op.operands() + op.outs)
    ):
        return False
    *operands, result = (sum(dim != 1 for dim in var.type.dims) for var in op.operands() + op.outs)
    return result >= 2 and max(operands) < result


def set_as_attributes(block: Block) -> list[Var]:
    return [var for op in all_ops(block) if op.function is setattr for var in variables(op.args[2])]


class _Saver:
    def __init__(self, function: Function, fused: bool, sharing: Block | None) -> None:
        self.memory = Memory(function.body)
        self.fused, self.sharing = fused, sharing
        self.tapes = Builder(Block(), Context(derivative=True))
        self.describer = Describer(function.body)
        # Where the sweep runs later, the caller may by then have changed the inputs and the results.
        pause = traits.pause_in(body := function.body)
        exposed = [*body.params, *pause.operands(), *set_as_attributes(body)] if pause else []
        self._exposed = {self.memory.groups.find(var) for var in exposed if holds_memory(var)}

    def _may_change(self, var: Var) -> bool:
        return bool(self.memory.writes(var)) or self.memory.groups.find(var) in self._exposed

    def _is_free(self, op: Op, for_contents: bool) -> bool:
        """Whether running it again costs next to nothing, and gives what is wanted of it."""
        if op.function in traits.SHAPE_ONLY and op.out.type.is_scalar:
            return traits.SHAPE_ONLY[op.function] == 0
        if op.function in _INDEX_ARITHMETIC and all(var.type.is_integer for var in op.operands()):
            return True
        is_view = op.alias is Alias.VIEW or (op.function is operator.getitem and traits.is_basic(op.args[1]))
        return is_view and (op.alias is Alias.VIEW or not for_contents or not self._may_change(op.args[0]))

    def _is_cheap(self, op: Op, for_contents: bool) -> bool:
        """One pass over one array costs less than the new memory that its result would take on the tape."""
        if op.function not in _CHEAP or any(map(self._may_change, op.operands() + op.outs)):
            return False
        is_one_pass = for_contents and sum(map(holds_memory, op.args)) == 1
        return self.fused or op.out.type.is_scalar or is_one_pass

    def _keep_factors(self, forward: Block, contents: set[Var]) -> list[Var]:
        """The small operands of results like `x[:, None] - x`, to save instead. What changes is copied."""
        factors = []
        for op in [node for node in forward.nodes if isinstance(node, Op) and _only_broadcasts(node)]:
            if op.out not in contents or self._may_change(op.out):
                continue
            copier = Builder(Block(), replace(op.context, derivative=True))
            copies = {var: copier.emit(np.copy, var) for var in op.operands() if self._may_change(var)}
            position = forward.nodes.index(op)
            forward.nodes[position:position] = copier.block.nodes
            op.args = substitute(op.args, copies)
            factors += op.operands()
        return factors

    def pair(self, forward: Block, reverse: Block, known: dict[Var, Operand], context: Context) -> None:
        contents = _contents_read(reverse)
        factors = self._keep_factors(forward, contents) if self.fused else []
        contents.update(factors)
        own = [*forward.params, *(out for node in forward.nodes for out in node.outs)]
        order = {var: position for position, var in enumerate(own)}
        wanted = {var for var in free_variables(reverse) + factors if var in order}
        saved: list[Var] = []
        at_hand: set[Var] = set()  # saved, or recomputed from what is saved

        def is_available(var: Var, for_contents: bool, depth: int) -> bool:
            if var not in order or (var in at_hand and (var in contents or not for_contents)):
                return True
            if var in saved:  # for its shape alone
                return var.type.is_scalar
            return var.op is not None and can_repeat(var.op, for_contents, depth + 1)

        def can_repeat(op: Op, for_contents: bool, depth: int = 0) -> bool:
            if len(op.outs) != 1 or depth > _DEEPEST:
                return False
            if not ((is_cheap := self._is_cheap(op, for_contents)) or self._is_free(op, for_contents)):
                return False
            read = traits.values_read(op)
            if not (for_contents or is_cheap):  # a view that is wanted for its shape does not read its base
                read = [var for var in read if var is not op.args[0]]
            return all(is_available(var, var in read, depth) for var in op.operands())

        for var in sorted(wanted, key=order.__getitem__):
            if not (var.op and can_repeat(var.op, var in contents)):
                saved.append(var)
            at_hand.add(var)
        start = Builder(Block(), replace(context, derivative=True, errstate=()))
        if saved:
            self._tape(saved, contents, forward, start, known)

        def recompute(var: Var) -> None:
            if var in order and var not in known:
                assert var.op
                for operand in var.op.operands():
                    recompute(operand)
                args, kwargs = substitute((var.op.args, var.op.kwargs), known)
                known[var] = again = start.repeat(var.op, args, kwargs).out
                again.name, again.named = var.name, var.named
                again.namesake = Namesake(var, "{}")

        for var in sorted(wanted, key=order.__getitem__):
            recompute(var)
        reverse.nodes[:0] = start.block.nodes
        substitute_all(reverse, known)

    def _tape(
        self, saved: list[Var], contents: set[Var], forward: Block, start: Builder, known: dict[Var, Operand]
    ) -> None:
        tape = self.tapes.append(intrinsics.new_tape, (), {}, [other(list)]).out
        end = Builder(forward, replace(start.context, origin=None))
        for var in saved:
            var.name = self.describer.name(var)
        holds_nothing = [var in contents or var.type.is_scalar for var in saved]
        pushed = [
            var if plain else end.emit(helpers.outline, var)
            for var, plain in zip(saved, holds_nothing, strict=True)
        ]
        end.perform(intrinsics.push, tape, *pushed)
        with start.using(origin=None):
            popped = start.append(intrinsics.pop, (tape,), {}, [var.type for var in saved], unpacks=True)
        for var, again in zip(saved, popped.outs, strict=True):
            again.name, again.named = var.name, True
            known[var] = again

    def visit(self, block: Block) -> list[Node]:
        """Inner pairs come first: what they read of an outer body is then saved by the outer pair.

        Gives the starts of the tapes that outlive the block.
        """
        outliving: list[Node] = []
        own = set(block.nodes)
        for node in block.nodes[::-1]:
            starts = [start for inner in node.blocks() for start in self.visit(inner)]
            if isinstance(node, Op) or not node.reverses:
                continue
            with self.tapes.inside(Block(starts)):
                for forward, reverse in zip(node.reverses.blocks(), node.blocks(), strict=True):
                    known: dict[Var, Operand] = (
                        {node.reverses.index: node.index} if isinstance(node, Loop) else {}
                    )
                    self.pair(forward, reverse, known, node.context)
            if node.reverses in own and block is not self.sharing:
                for start in starts:
                    start.outs[0].name = "saved"
                position = block.nodes.index(node.reverses)
                block.nodes[position:position] = starts
            else:
                outliving += starts
        return outliving


def add_tapes(function: Function, *, fused: bool = False, shared: bool = True) -> None:
    """With `fused`, arithmetic on several arrays is recomputed too, since a fused loop makes it nearly free.

    With `shared`, the tapes that last the whole call have no names, so they can be one list.
    """
    if any(not isinstance(node, Op) for node in function.body.nodes):
        saver = _Saver(function, fused, function.body if shared else None)
        function.body.nodes[:0] = saver.visit(function.body)
