"""Ends the iterations that stand for the derivative of a fixed-point loop, which are marked `converges`.

They get their test once all differentiation is done, so that it covers the higher derivatives too.
"""

import operator

import numpy as np

from adgen.analysis.aliasing import Memory
from adgen.autodiff.algebra import Algebra
from adgen.autodiff.rerun import Rerun, copy_state
from adgen.ir.directives import FixedPoint
from adgen.ir.nodes import (
    Block,
    Loop,
    Operand,
    Var,
    all_blocks,
)
from adgen.ir.types import BOOL, FLOAT, INT, Kind
from adgen.rules.registry import Array
from adgen.runtime.helpers import refusal

MOST_IDLE_PASSES = 10
NOT_CONVERGING = "the derivative of a fixed-point loop does not converge"


def no_way_yet(first: Array) -> Array:
    return np.abs(first - first)


def progress(old: Array, new: Array, travelled: Array, least: float, idle: int) -> Array:
    """Whether a derivative is still changing, and then the last three arguments for the next pass.

    Once it has settled as a whole, elements on a smaller scale may still be moving. They are waited for while
    their change keeps falling, which that of rounding errors does not.
    """
    change = np.abs(new - old)
    travelled = travelled + change
    scales = travelled + np.abs(new)
    size = np.sum(scales)
    if not np.isfinite(size):
        raise refusal(NOT_CONVERGING)
    tolerance = 3e-6 if np.result_type(new) in (np.float32, np.complex64) else 3e-13
    if np.sum(change) > tolerance * size:
        return True, travelled, np.inf, 0
    unsettled = float(np.sum(change * (change > tolerance * (10 * scales + tolerance * size))))
    if unsettled == 0:
        return False, travelled, np.inf, 0
    idle = 0 if unsettled < least else idle + 1
    return idle < MOST_IDLE_PASSES, travelled, min(least, unsettled), idle


def check_ended(is_changing: bool) -> None:
    if is_changing:
        raise refusal(NOT_CONVERGING)


def add_convergence_tests(algebra: Algebra, body: Block) -> None:
    """Each loop that `converges` ends when no number that it carries or stores to changes any more."""
    memory = Memory(body)
    for block in all_blocks(body):
        for node in [node for node in block.nodes if isinstance(node, Loop) and node.converges]:
            with algebra.builder.using(origin=node.context.origin, derivative=True, settled=True):
                before, after = _add_test(algebra, node, Rerun(node.body, memory).written)
            position = block.nodes.index(node)
            block.nodes[position : position + 1] = [*before.nodes, node, *after.nodes]


def _add_test(algebra: Algebra, node: Loop, written: list[Var]) -> tuple[Block, Block]:
    """Gives the code that goes before the loop, and after it."""
    builder, body, before = algebra.builder, node.body, Block()
    states = [*zip(node.initial, body.params, body.results, strict=True), *((x, x, x) for x in written)]
    states = [each for each in states if each[1].type.may_be_inexact and each[1].type.kind is not Kind.OTHER]
    with builder.inside(Block()) as start:
        olds = copy_state(builder, [old for _, old, _ in states])
    body.nodes[:0] = start.nodes

    def carry(param: Var, initial: Operand, result: Operand) -> None:
        node.initial.append(initial)
        body.params.append(param)
        body.results.append(result)
        node.outs.append(Var(param.type, param.name, named=True))

    is_changing: Operand = False
    for old, (first, _, new) in zip(olds, states, strict=True):
        with builder.inside(before):
            nothing = algebra.expand(no_way_yet, first)
        with builder.inside(body):
            kinds = {"travelled": builder.emit(np.abs, old).type, "least": FLOAT, "idle": INT}
            params = [Var(own, name, named=True) for name, own in kinds.items()]
            changes, *results = algebra.expand(progress, old, new, *params)
            for param, initial, result in zip(params, (nothing, np.inf, 0), results, strict=True):
                carry(param, initial, result)
            is_changing = (
                changes if is_changing is False else builder.emit(operator.or_, is_changing, changes)
            )
    node.running, node.converges = Var(BOOL, "is_changing", named=True), False
    node.directive = FixedPoint()  # for sparse patterns, which must not depend on where it stopped
    carry(node.running, True, is_changing)
    with builder.inside(Block()) as after:
        algebra.expand(check_ended, node.outs[-1])
    return before, after
