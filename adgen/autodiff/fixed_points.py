"""Loops that iterate to convergence. The derivative of one pass, at the last state, is iterated instead."""

import operator

import numpy as np

from adgen.analysis.aliasing import Memory
from adgen.autodiff.algebra import Algebra
from adgen.autodiff.continuing import ContinuingPass
from adgen.autodiff.rerun import Passes, Rerun, copy_state
from adgen.ir.nodes import (
    Block,
    Loop,
    Operand,
    Var,
    free_variables,
    substitute,
    type_of,
)
from adgen.rules.registry import Array
from adgen.runtime.helpers import refusal

SPARE_PASSES, PASSES_FOR_EACH = 100_000, 20  # that the derivative may take, beside those that the loop took


def check_converged(before: Array, after: Array) -> None:
    """One more pass must leave the state nearly as it is."""
    change = size = 0.0
    for old, new in zip(before, after, strict=True):
        change, size = change + np.sum(np.abs(new - old)), size + np.sum(np.abs(new))
    if not change <= 1e-3 * size + 1e-6:
        raise refusal("a fixed-point loop ended before it had converged")


def probing_direction(first: Array, last: Array, phase: int) -> Array:
    """A tangent that is zero where the loop changed nothing, and elsewhere follows no pattern."""
    moved = last - np.where(np.isfinite(first), first, last)  # a start may be infinite
    return moved * (2 + np.sin(1e3 * np.log(np.abs(moved) + 1e-30) + phase))


def check_forgotten(moved: Array, left: Array, state: Array) -> None:
    """`left` is what the passes make of the probing directions, which they must damp."""
    leftover = allowed = 0.0
    for whole, part, x in zip(moved, left, state, strict=True):
        tolerance = 3e-3 if np.result_type(x) in (np.float32, np.complex64) else 1e-7
        leftover = leftover + np.sum(np.abs(part))
        allowed = allowed + tolerance * (np.sum(np.abs(whole)) + 1e-3 * np.sum(np.abs(x)))
    if not leftover <= allowed:
        raise refusal("a fixed-point loop does not forget where it started; remove the directive")


class LastPass:
    """One more pass of a fixed-point loop, from the state in which it ended."""

    def __init__(self, algebra: Algebra, node: Loop, memory: Memory, active: set[Var]) -> None:
        self.algebra, self.builder, self.node = algebra, algebra.builder, node
        continuing = ContinuingPass(node, active)
        active |= continuing.active
        self.active, self.rerun = active, Rerun(node.body, memory)
        self.rerun.block = continuing.body  # it reads and writes what the loop does
        self.outs = list(node.outs)

    def save_start(self) -> None:
        """Called just before the loop."""
        self.start = copy_state(self.builder, [*self.node.initial[: len(self.outs)], *self.rerun.written])

    def probes(self) -> dict[int, Operand]:
        """By position in the state. Where the first value may have another shape, it counts as zero."""
        moved = {}
        for i, var in enumerate([*self.rerun.block.params, *self.rerun.written]):
            if var in self.active:
                first = self.start[i] if self.keeps_shape(i) else 0.0
                moved[i] = self.algebra.expand(probing_direction, first, self.state[i], i)
        return moved

    def keeps_shape(self, position: int) -> bool:
        params = self.rerun.block.params
        return (
            position >= len(params)
            or type_of(self.node.initial[position]).shape == params[position].type.shape
        )

    def save(self) -> None:
        """Called just after the loop."""
        self.state = copy_state(self.builder, [*self.outs, *self.rerun.present(self.builder)])

    def mapping(self, passes: Passes) -> dict[Var, Operand]:
        last = self.builder.emit(max, self.algebra.lowering.binary(operator.sub, passes.count, 1), 0)
        state = zip(
            [*self.rerun.block.params, *self.rerun.changed], copy_state(self.builder, self.state), strict=True
        )
        return {self.node.index: passes.index_at(last), **dict(state)}

    def check(self, mapping: dict[Var, Operand]) -> None:
        block, read = self.rerun.block, free_variables(Block(self.rerun.block.nodes))
        copy = self.rerun.copy(self.builder, mapping)
        self.builder.block.nodes += copy.nodes
        after = [*copy.results, *substitute(self.rerun.written, mapping)]
        compared = [
            i
            for i, var in enumerate([*block.params, *self.rerun.written])
            if var in self.active and (var in read or var in self.rerun.written)
        ]
        self.algebra.expand(check_converged, [self.state[i] for i in compared], [after[i] for i in compared])

    def bounds(self, passes: Passes) -> tuple[Operand, Operand, Operand]:
        binary = self.algebra.lowering.binary
        return 0, binary(operator.add, SPARE_PASSES, binary(operator.mul, PASSES_FOR_EACH, passes.count)), 1
