"""Derivatives inside the code that is being lowered, which is how they compose.

The inner call is lowered into a block of its own, differentiated there, and taped. What comes out is ordinary
IR, so it can be differentiated again, or given many directions.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

from adgen.analysis.reality import is_all_real
from adgen.autodiff.adjoint import Adjoint
from adgen.autodiff.admission import Admitted, admit, forward_aliases
from adgen.autodiff.algebra import Algebra, derivative_type
from adgen.autodiff.rerun import Rerun, copy_state
from adgen.autodiff.saving import add_tapes
from adgen.autodiff.squares import smooth_squares
from adgen.autodiff.tangent import Tangent
from adgen.autodiff.vector import Vectoriser
from adgen.frontend.lowering import Lowering
from adgen.frontend.state import Raised
from adgen.frontend.values import Value
from adgen.ir import intrinsics
from adgen.ir.nodes import (
    Block,
    Function,
    Op,
    Operand,
    Var,
    free_variables,
    substitute,
    type_of,
    variables,
    walk,
)
from adgen.optimise.common import share_common
from adgen.optimise.dead_code import remove_dead_code
from adgen.optimise.simplify import simplify
from adgen.trees import Tree


def own_inputs(lowering: Lowering, x: Value) -> Value:
    """`x` with a new variable at each leaf, since a partial derivative sees no other way to them."""
    algebra, tree = Algebra(lowering), Tree(lowering, x)

    def renamed(leaf: Operand) -> Var:
        leaf = algebra.as_variable(leaf)
        new = lowering.builder.append(intrinsics.same, (leaf,), {}, [leaf.type]).out
        new.name, new.named = leaf.name, leaf.named
        lowering.varied.add(new)
        return new

    return tree.replaced(lowering, renamed)


class Inner:
    """A call that is to be differentiated. `emit` adds it, as it then is, to the code around it."""

    def __init__(self, lowering: Lowering, block: Block, inputs: list[Var], outputs: list[Operand]) -> None:
        self.lowering, self.builder, self.algebra = lowering, lowering.builder, Algebra(lowering)
        self.block, self.inputs, self.outputs = block, inputs, outputs
        self.pause: Op | None = None  # where the caller goes on, between the call and its reverse
        self.exposed: list[Var] = []  # what it may change meanwhile

    @classmethod
    def lower(cls, lowering: Lowering, x: Value, call: Callable[[], Value]) -> tuple["Inner", Value]:
        """`x` comes from `own_inputs`. `call` gives a pair, whose first item is differentiated."""
        inputs, block = Tree(lowering, x).distinct_leaves(), Block()
        lowering.order += 1
        try:
            with lowering.builder.inside(block):
                result = call()
        except Raised:
            lowering.builder.block.nodes += block.nodes
            raise
        finally:
            lowering.order -= 1
        block.results = Tree(lowering, result[0]).distinct_leaves()
        forward_aliases(block)
        if lowering.order:
            block.params = free_variables(block)
            smooth_squares(block)
        return cls(lowering, block, inputs, list(block.results)), result

    def admit(self) -> Admitted:
        block = self.block
        block.params = list(dict.fromkeys(self.inputs + free_variables(Block(block.nodes, block.results))))
        admitted = admit(block, self.inputs, variables(self.outputs))
        self.lowering.assume_apart(admitted.written, block.params)
        self.lowering.floating += admitted.floating
        return admitted

    def emit(self) -> None:
        self.builder.block.nodes += self.block.nodes

    def again(self, rerun: Rerun, changed: dict[Var, Operand], unchanged: dict[Var, Operand]) -> "Inner":
        """The same call with no effects, on copies of what it read."""
        mapping = unchanged | dict(
            zip(changed, copy_state(self.builder, list(changed.values())), strict=True)
        )
        block = rerun.copy(self.builder, mapping)
        return Inner(self.lowering, block, substitute(self.inputs, mapping), list(block.results))

    @contextlib.contextmanager
    def _differentiating(self) -> Iterator[Admitted]:
        lowering, admitted = self.lowering, self.admit()
        function = Function("inner", self.block, dict.fromkeys(self.block.params, ""))
        outer = lowering.all_real, lowering.inlines_composites
        lowering.all_real = is_all_real(function, inputs_are_real=lowering.inputs_are_real)
        lowering.inlines_composites = True
        lowering.relies_on_real |= lowering.all_real and lowering.inputs_are_real
        lowering.order += 1
        try:
            with self.builder.using(derivative=True, settled=False, origin=None, errstate=(), checkpoints=()):
                yield admitted
        finally:
            lowering.order -= 1
            lowering.all_real, lowering.inlines_composites = outer

    def tangents(self, seeds: list[Operand], count: Operand = None) -> list[Operand]:
        """With a `count`, the seeds and the results have that many directions, along a last axis."""
        block, singles = self.block, self._singles(self.inputs, seeds, count, "_d")
        kept = [out for node in block.nodes for out in node.outs]
        with self._differentiating() as admitted:
            tangent = Tangent(self.algebra, block, admitted.memory, admitted.active)
            nodes, block.nodes = block.nodes, []
            given = dict(zip(self.inputs, singles, strict=True))
            with self.builder.inside(block):
                for var in block.params:
                    tangent.define(var, given.get(var))
                tangent.extend(block, nodes)
                results = [self.algebra.delivered(tangent.of(y), y, "_d") for y in self.outputs]
            return self._finish(kept, results, dict(zip(singles, seeds, strict=True)), count)

    def adjoints(self, seeds: list[Operand], count: Operand = None) -> list[Operand]:
        """The transpose of `tangents`, with complex numbers as a gradient has them."""
        block, algebra, singles = self.block, self.algebra, self._singles(self.outputs, seeds, count, "_b")
        kept = [out for node in block.nodes for out in node.outs]
        with self._differentiating() as admitted:
            adjoint = Adjoint(algebra, block, admitted.memory, admitted.active, exposed=self.exposed)
            with self.builder.inside(Block()) as reverse:
                for y, seed in zip(self.outputs, singles, strict=True):
                    adjoint.contribute(y, algebra.conjugated(seed, y))
                adjoint.sweep()
                sums = [algebra.conjugated(adjoint.take_or_zeros(x), x) for x in self.inputs]
                results = [algebra.delivered(x_b, x, "_b") for x_b, x in zip(sums, self.inputs, strict=True)]
            block.nodes += [self.pause, *reverse.nodes] if self.pause else reverse.nodes
            return self._finish(kept, results, dict(zip(singles, seeds, strict=True)), count)

    def _singles(
        self, values: list[Operand], seeds: list[Operand], count: Operand, suffix: str
    ) -> list[Operand]:
        """Seeds for one direction: those that were given, or variables that stand in for them."""
        if count is None:
            return seeds
        for x, seed in zip(values, seeds, strict=True):
            if isinstance(x, Var) and x.name and seed.op and not seed.named:
                seed.name = x.name + suffix
        return [Var(derivative_type(type_of(x)), "seed") for x in values]

    def _finish(
        self, kept: list[Var], results: list[Operand], seeds: dict[Var, Operand], count: Operand
    ) -> list[Operand]:
        """The caller's objects may hold any variable of the call, so those are `kept`."""
        block, function = self.block, Function("inner", self.block, {})
        block.results = [*kept, *results]
        for step in (
            functools.partial(simplify, is_final=False),
            remove_dead_code,
            share_common,
            self._add_tapes,
        ):
            block.params = free_variables(Block(block.nodes, block.results))
            step(function)
        for old, new in zip(kept, block.results, strict=False):
            if new is not old:
                old.op = Op(intrinsics.same, (new,), {}, [old], self.builder.context)
                block.nodes.insert(block.nodes.index(self.pause) if self.pause else len(block.nodes), old.op)
        results = block.results[len(kept) :]
        if count is not None:
            block.params = free_variables(Block(block.nodes, block.results))
            results = Vectoriser(self.algebra, block, seeds, count).transform(results)
        for node in walk(block):
            node.context = replace(node.context, settled=node.context.derivative, checkpoints=())
            if not isinstance(node, Op):
                node.reverses = None
        self.emit()
        self.lowering.varied.update(variables(results))
        return results

    def _add_tapes(self, function: Function) -> None:
        add_tapes(function, fused=self.lowering.fuses, shared=False)
