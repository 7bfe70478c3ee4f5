"""Runs code again without repeating its effects.

The copy prints nothing and sets no attribute. It writes to copies of the arrays that the original writes to,
and draws from copies of the random generators, so from the same state it computes the same values.
"""

import operator
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from adgen.analysis import traits
from adgen.analysis.aliasing import Memory
from adgen.errors import NotStatic
from adgen.frontend.builder import Builder
from adgen.frontend.lowering import Lowering
from adgen.frontend.values import Run
from adgen.ir import intrinsics
from adgen.ir.copying import copy_nodes
from adgen.ir.directives import Checkpoint
from adgen.ir.nodes import (
    Alias,
    Block,
    Loop,
    Node,
    Op,
    Operand,
    Var,
    all_blocks,
    all_ops,
    free_variables,
    substitute,
    type_of,
    walk,
)
from adgen.ir.types import INT, other
from adgen.runtime import helpers
from adgen.structs import struct

_DONE_ONCE = (print, setattr, intrinsics.throw, helpers.check_scalar)


def is_generator(x: Operand) -> bool:
    return type_of(x).cls in traits.generator_classes()


def _is_repeated(node: Node) -> bool:
    """Derivative code may raise in a run of its own, such as a direction that does not converge."""
    is_own_error = isinstance(node, Op) and node.function is intrinsics.throw and node.context.derivative
    return is_own_error or not (isinstance(node, Op) and node.function in _DONE_ONCE)


def _draws_globally(op: Op) -> bool:
    is_draw = traits.is_random(op.function) and op.function not in (
        np.random.default_rng,
        np.random.RandomState,
    )
    return is_draw or (op.function is helpers.global_generator and not op.args)


def _draw_from(generator: Operand, op: Op) -> None:
    if op.function is helpers.global_generator:
        op.args = (generator,)
    else:
        op.function, op.args = intrinsics.call_method, (generator, op.function.__name__, *op.args)


def _is_unrepeatable(op: Op) -> bool:
    """Whether it asks the system for a seed."""
    seeds = op.function in (np.random.default_rng, np.random.RandomState, np.random.seed)
    return seeds and all(arg is None for arg in (*op.args, *op.kwargs.values()))


def anchor(x: Var, memory: Memory) -> Var:
    """The array that a variable is sure to be a view of."""
    while x.op and x.op.alias is Alias.VIEW and x in memory.base:
        x = memory.base[x]
    return x


def copy_state(builder: Builder, state: list[Operand]) -> list[Operand]:
    """Generators are copied together, since two may be one."""
    copies = {}
    if generators := list(dict.fromkeys(filter(is_generator, state))):
        types = [var.type for var in generators]
        op = builder.append(helpers.copy_generators, tuple(generators), {}, types, unpacks=True)
        copies = dict(zip(generators, op.outs, strict=True))
    return [copies[x] if is_generator(x) else _snapshot(builder, x) for x in state]


def _snapshot(builder: Builder, x: Operand) -> Operand:
    return x if type_of(x).is_scalar else builder.emit(helpers.snapshot, x)


@struct
class Passes:
    """Those that a loop made."""

    count: Operand
    index_at: Callable[[Operand], Operand]


def count_passes(lowering: Lowering, node: Loop) -> Passes:
    """A loop that may end early gets a counter."""
    run = Run(node.bounds or (0, None, 1))
    if node.running is None:
        return Passes(lowering.count(run), lowering.nth(run))
    count, trips = Var(INT, "trips", named=True), Var(INT, "trips", named=True)
    with lowering.builder.inside(node.body), lowering.builder.using(origin=None):
        node.body.results.append(lowering.builder.emit(operator.add, count, 1))
    node.initial.append(0)
    node.body.params.append(count)
    node.outs.append(trips)
    return Passes(trips, lowering.nth(run))


class Rerun:
    def __init__(self, block: Block, memory: Memory) -> None:
        """The block's own params are not part of `changed`."""
        self.block, self.memory = Block(list(block.nodes), list(block.results), list(block.params)), memory
        ops = list(all_ops(block))
        if any(map(_is_unrepeatable, ops)):
            raise NotStatic("it makes a random generator with no seed, so it cannot be run again")
        self.free = free_variables(block)
        stored = {anchor(op.args[0], memory) for op in ops if op.function in traits.STORES}
        self.written = [x for x in dict.fromkeys(anchor(var, memory) for var in self.free) if x in stored]
        self.generators = list(filter(is_generator, self.free))
        self.global_generator = Var(other(np.random.RandomState)) if any(map(_draws_globally, ops)) else None
        self.changed = [*self.written, *self.generators, *filter(None, [self.global_generator])]

    def present(self, builder: Builder) -> list[Operand]:
        """What stands for each of `changed` in the original."""
        own = [*self.written, *self.generators]
        if self.global_generator:
            own.append(builder.append(helpers.global_generator, (), {}, [self.global_generator.type]).out)
        return list(own)

    def is_view_of_written(self, var: Var) -> bool:
        return var not in self.written and anchor(var, self.memory) in self.written

    def copy(self, builder: Builder, mapping: dict[Var, Operand], done: Checkpoint | None = None) -> Block:
        """`mapping` gives the params and `changed`, and gains the rest. The copy is not part of `done`."""
        with builder.inside(Block()) as block:
            for var in filter(self.is_view_of_written, self.free):
                self._view_again(builder, var, mapping)
        block.nodes += copy_nodes(self.block.nodes, mapping)
        block.results = substitute(self.block.results, mapping)
        for inner in all_blocks(block):
            inner.nodes = list(filter(_is_repeated, inner.nodes))
        for node in walk(block):
            pending = tuple(each for each in node.context.checkpoints if each is not done)
            node.context = replace(node.context, derivative=True, settled=True, checkpoints=pending)
            if isinstance(node, Op) and _draws_globally(node):
                assert self.global_generator
                _draw_from(mapping[self.global_generator], node)
        block.params = free_variables(block)
        return block

    def _view_again(self, builder: Builder, view: Var, mapping: dict[Var, Operand]) -> None:
        if view not in mapping:
            assert view.op
            self._view_again(builder, self.memory.base[view], mapping)
            again = builder.repeat(view.op, *substitute((view.op.args, view.op.kwargs), mapping))
            mapping.update(zip(view.op.outs, again.outs, strict=True))
