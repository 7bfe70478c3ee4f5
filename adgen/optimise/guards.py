"""Drops the guard against `0 * inf` from each chain-rule product where it cannot matter.

x_b = chain(y_b, np.cos(x))      x_b = y_b * np.cos(x)

What is left may meet infinities, so the last two passes keep it from raising and from warning.
"""

import operator
from collections import Counter
from dataclasses import replace

import numpy as np

from adgen.analysis.aliasing import Memory
from adgen.analysis.hazards import hazardous_variables, is_harmless, is_hazard
from adgen.ir import intrinsics
from adgen.ir.nodes import Block, Function, Node, Op, Var, all_ops, made_by, type_of, walk
from adgen.ir.types import Kind
from adgen.runtime import helpers

QUIET = (("all", "ignore"),)


def relax_constant_guards(function: Function) -> None:
    """Drops the guards that one finite, non-zero operand makes needless, wherever the other came from."""
    for op in all_ops(function.body):
        if not op.context.derivative:
            continue
        if op.function is helpers.chain and any(map(is_harmless, op.args)):
            op.function = operator.mul
        elif op.function is helpers.chain_over and is_harmless(op.args[1]):
            op.function = operator.truediv


def relax_guards(function: Function) -> None:
    memory = Memory(function.body)
    hazardous = hazardous_variables(function, memory)
    relax_constant_guards(function)
    uses = Counter(var for node in walk(function.body) for var in node.operands())
    for op in all_ops(function.body):
        if not op.context.derivative:
            continue
        if op.function is helpers.chain:
            if not is_hazard(op) and hazardous.isdisjoint(op.operands()):
                op.function = operator.mul
        elif op.function is helpers.chain_over and made_by(op.args[1], len, np.size, intrinsics.dim):
            op.function = operator.truediv
        elif op.function is np.sum and len(op.args) == 1 and not op.kwargs and uses[op.args[0]] == 1:
            _contract(op, memory)


def _contract(op: Op, memory: Memory) -> None:
    """A sum of products needs no array of products."""
    product = made_by(op.args[0], operator.mul)
    if product and product.context.derivative and all(isinstance(arg, Var) for arg in product.args):
        a, b = (arg.type for arg in product.args)
        if product.context.settled and any(map(memory.writes, (*product.args, product.out))):
            return
        if a.is_array and a.shape == b.shape and a.has_dtype("f") and b.has_dtype("f"):
            op.function, op.args = np.vdot, product.args


def use_ieee_arithmetic(function: Function) -> None:
    """Python's own division and power raise where a derivative should be infinite."""
    for op in all_ops(function.body):
        if op.context.derivative and op.function in (operator.truediv, operator.pow):
            y = op.args[1]
            is_total = is_harmless(y) if op.function is operator.truediv else not is_hazard(op)
            if not is_total and all(Kind.PYTHON in type_of(arg).kind for arg in op.args):
                op.function = helpers.divide if op.function is operator.truediv else helpers.power


def _may_warn(node: Node) -> bool:
    guarded = (helpers.chain, helpers.chain_over, helpers.divide)
    derivatives = (op for op in all_ops(Block([node])) if op.context.derivative and op.outs)
    return any(op.function in guarded or is_hazard(op) for op in derivatives)


def silence_warnings(function: Function) -> None:
    """Derivative code adds no warnings, so from its first risky step on it runs under `np.errstate`."""
    nodes = function.body.nodes
    start = next((i for i, node in enumerate(nodes) if _may_warn(node)), len(nodes))
    while 0 < start < len(nodes) and (before := nodes[start - 1].context).derivative:
        if before.origin is None and nodes[start].context.origin is not None:  # a step has no origins at all
            break
        start -= 1
    end = len(nodes)
    while end > start and nodes[end - 1].context.origin is None and not _may_warn(nodes[end - 1]):
        end -= 1
    for node in nodes[start:end]:
        node.context = replace(node.context, errstate=QUIET)
