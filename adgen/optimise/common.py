"""Lets derivative code reuse a value that is already computed.

a_b = np.linalg.solve(A.T, g)      a_b = np.linalg.solve(A.T, g)
t = np.linalg.solve(A.T, g)        A_b = -np.outer(a_b, x)
A_b = -np.outer(t, x)
"""

import operator
from collections import ChainMap
from collections.abc import Hashable, Mapping

from adgen.analysis import traits
from adgen.analysis.aliasing import Memory
from adgen.ir import intrinsics
from adgen.ir.nodes import (
    Alias,
    Block,
    Function,
    If,
    Loop,
    Op,
    Operand,
    Var,
    all_blocks,
    free_variables,
    substitute,
    substitute_all,
    substitute_operands,
)
from adgen.ir.types import Kind
from adgen.runtime import helpers

_COMMUTING = (operator.mul, operator.add, helpers.chain)
_NEVER_SHARED = (intrinsics.new_tape, helpers.copy_like, helpers.rebuild)


def _frozen(operand: Operand) -> Hashable:
    if type(operand) in (tuple, list):
        return type(operand), *map(_frozen, operand)
    if type(operand) is slice:
        return slice, _frozen((operand.start, operand.stop, operand.step))
    if type(operand) is dict:
        return dict, _frozen(list(operand.items()))
    return operand if isinstance(operand, Var) else repr(operand)


def _forget_exposed(seen: ChainMap[Hashable, Op], memory: Memory) -> None:
    """During a pause, the caller may change whatever it can reach."""
    exposed = {memory.groups.find(var) for var in memory.escaping}
    for key, op in list(seen.items()):
        if any(memory.groups.find(out) in exposed for out in op.outs if not out.type.is_scalar):
            del seen[key]


def _is_plain_number(op: Op) -> bool:
    """Whether it gives one number from numbers and arrays, which no later store or call can change."""
    if len(op.outs) != 1 or op.function is intrinsics.same:
        return False
    is_number = op.out.type.is_scalar and op.out.type.may_be_inexact
    return is_number and all(Kind.OTHER not in var.type.kind for var in op.operands())


def _is_unknown_item(op: Op, memory: Memory) -> bool:
    """Whether it may well be a number too. If it is a view, nothing writes to it."""
    is_item = op.function is operator.getitem and type(op.args[1]) is int
    return is_item and op.out.type.ndim is None and op.alias is Alias.MAYBE and not memory.writes(op.out)


class _Sharing:
    def __init__(self, body: Block) -> None:
        self.memory = Memory(body)
        self.replaced: dict[Var, Operand] = {}
        self.firsts: dict[Var, Operand] = {}  # for each number that the user's code computes again
        self.read: set[Var] = set()  # by derivative code
        self.seen_in: dict[Block, Mapping[Hashable, Op]] = {}

    def _key(self, op: Op, stores: object) -> Hashable:
        """Equal for operations that give the same result, and None for one that must run."""
        memory = self.memory
        if not op.outs or traits.has_effect(op) or op.function in _NEVER_SHARED:
            return None
        args = substitute(op.args, self.firsts) if self.firsts else op.args
        operands = frozenset(map(_frozen, args)) if op.function in _COMMUTING else _frozen((args, op.kwargs))
        if op.alias is Alias.VIEW:
            return op.function, operands
        if any(map(memory.writes, op.outs)) and op.alias is Alias.FRESH:
            return None
        if op.function in traits.COPIES and op.out in memory.escaping:
            return None
        return op.function, operands, any(map(memory.writes, traits.values_read(op))) and stores

    def _saved_anyway(self, forward: Block, reverse: Block) -> dict[Hashable, Op]:
        """The numbers of a loop body or a branch that its reverse reads."""
        numbers = {key: op for key, op in self.seen_in.get(forward, {}).items() if _is_plain_number(op)}
        read = set(free_variables(reverse)) if numbers else set()
        return {key: op for key, op in numbers.items() if op.out in read}

    def _visit_blocks(self, node: If | Loop, seen: ChainMap[Hashable, Op]) -> None:
        for position, block in enumerate(node.blocks()):
            known = self._saved_anyway(node.reverses.blocks()[position], block) if node.reverses else {}
            self.visit(block, seen.new_child(known))

    def visit(self, block: Block, seen: ChainMap[Hashable, Op]) -> None:
        kept, stores = [], object()  # a value read from written memory holds only until the next store
        for node in block.nodes:
            substitute_operands(node, self.replaced)
            if not isinstance(node, Op):
                self._visit_blocks(node, seen)
                stores = object()
            elif self._is_redundant(node, seen, stores):
                continue
            elif node.function is intrinsics.pause:
                _forget_exposed(seen, self.memory)
            elif node.function in traits.STORES:
                stores = object()
            kept.append(node)
        block.nodes, block.results = kept, substitute(block.results, self.replaced)
        self.seen_in[block] = seen.maps[0]

    def _is_redundant(self, op: Op, seen: ChainMap[Hashable, Op], stores: object) -> bool:
        if op.context.derivative:
            substitute_operands(op, self.firsts)
            self.read.update(traits.values_read(op))
        if (key := self._key(op, stores)) is None:
            return False
        first = seen.get(key)
        if first and op.context.derivative:
            self.replaced.update(zip(op.outs, first.outs, strict=True))
            return True
        is_number = first and (_is_plain_number(op) or _is_unknown_item(op, self.memory))
        if first and is_number and not (op.out.named or first.context.derivative):
            self.firsts[op.out] = first.out
        else:
            seen[key] = op
        return False


def share_common(function: Function) -> None:
    sharing = _Sharing(function.body)
    sharing.visit(function.body, ChainMap())
    # The user's own repetitions stay, unless derivative code needs a variable for the number anyway.
    if repeats := {var: first for var, first in sharing.firsts.items() if first in sharing.read}:
        for block in all_blocks(function.body):
            block.nodes = [node for node in block.nodes if not (node.outs and node.outs[0] in repeats)]
        substitute_all(function.body, repeats)
