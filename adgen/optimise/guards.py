"""Drops the guard against `0 * inf` from each chain-rule product where it cannot matter.

x_b = chain(y_b, np.cos(x))      x_b = y_b * np.cos(x)

It matters only if a factor descends from an operation that can give infinity or NaN on finite input, or
has passed a selection, which may hide an input that is not finite.
"""

import cmath
import operator
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from adgen.analysis import traits
from adgen.analysis.aliasing import Memory
from adgen.analysis.tapes import taped_pairs
from adgen.ir import intrinsics
from adgen.ir.nodes import (
    Block,
    Function,
    Node,
    Op,
    Operand,
    Var,
    all_ops,
    edges,
    made_by,
    map_leaves,
    type_of,
    variables,
    walk,
)
from adgen.ir.types import Kind
from adgen.runtime import helpers

_REGULAR = {operator.add, operator.sub, operator.mul, operator.neg, operator.pos, float, abs, helpers.chain}
_REGULAR |= {np.add, np.subtract, np.multiply, np.negative, np.positive, np.square, np.abs, np.sign, np.conj}
_REGULAR |= {operator.iadd, operator.isub, operator.imul}
_REGULAR |= {np.sin, np.cos, np.tanh, np.arctan, *traits.COMPARISONS}
_DIVISIONS = (operator.truediv, np.divide, helpers.divide, helpers.chain_over)
_ANY_MAGNITUDE = (0.0, cmath.inf)
_COUNTS = (1.0, 2.0**63)
QUIET = (("all", "ignore"),)


def _magnitudes(operand: Operand, depth: int = 4) -> tuple[float, float]:
    """Bounds on the absolute value of a number that is made of constants and counts."""
    if type(operand) in (int, float, complex):
        return (abs(operand), abs(operand)) if cmath.isfinite(operand) else _ANY_MAGNITUDE
    op = made_by(operand, max, operator.neg, operator.mul, operator.truediv, helpers.chain)
    if op is None or not depth or op.out.type.kind is not Kind.PYTHON:
        return _ANY_MAGNITUDE
    if op.function is max:
        is_count = op.out.type.is_integer and any(type(arg) is int and arg > 0 for arg in op.args)
        return _COUNTS if is_count else _ANY_MAGNITUDE
    low, high = _magnitudes(op.args[0], depth - 1)
    if op.function is operator.neg:
        return low, high
    least, most = _magnitudes(op.args[1], depth - 1)
    if op.function is not operator.truediv:
        return low * least, high * most
    if not least and type_of(op.args[1]).is_integer and not op.context.derivative:
        least, most = _COUNTS  # the function itself would have raised at zero
    return (low / most, high / least) if least else _ANY_MAGNITUDE


def _is_harmless(operand: Operand) -> bool:
    """Whether it is sure to be finite and not zero."""
    low, high = _magnitudes(operand)
    return low > 0 and high < cmath.inf


def _holds_infinity(operand: Operand) -> bool:
    found: list[bool] = []
    map_leaves(
        lambda leaf: found.append(isinstance(leaf, float | complex) and not cmath.isfinite(leaf)), operand
    )
    return any(found)


def _is_hazard(op: Op) -> bool:
    function, args = op.function, op.args
    if op.outs and not any(out.type.may_be_inexact for out in op.outs):
        return False
    if _holds_infinity(args):
        return True
    if function in traits.STORES:
        return op.context.derivative and not traits.is_basic(args[1])
    if function in _DIVISIONS:
        return not (_is_harmless(args[1]) or type_of(args[1]).is_integer)
    if function in (operator.pow, np.power, helpers.power):
        return not (type(args[1]) in (int, float) and args[1] >= 0 and args[1] == int(args[1]))
    if function is helpers.chain:
        return any(type_of(arg).has_dtype("b") for arg in args)
    if traits.is_elementwise(function):
        return function not in _REGULAR and not (
            traits.is_math(function) and function.__name__ in ("sin", "cos", "tanh")
        )
    return (
        traits.in_library(traits.module_of(function), "adgen.rules", "scipy")
        and "matmul" not in function.__name__
        and "dot" not in function.__name__
    )


def _flows(function: Function, memory: Memory) -> Iterator[tuple[list[Var], list[Var], bool]]:
    """Each step that values take: from where, to where, and whether the step is a hazard itself."""
    sharers: defaultdict[object, list[Var]] = defaultdict(list)
    for var in memory.liveness.defined:
        if memory.writes(var):
            sharers[memory.groups.find(var)].append(var)
    for members in sharers.values():  # a store reaches every variable that may share its target's memory
        yield members, members[:1], False
        yield members[:1], members, False
    for node in walk(function.body):
        if isinstance(node, Op):
            outs = [node.args[0]] if node.function in traits.STORES else node.outs
            yield traits.values_read(node), [out for out in outs if out.type.may_be_inexact], _is_hazard(node)
        else:
            for source, destination in edges(node):
                yield variables(source), [destination], _holds_infinity(source)
    for pushed, popped in taped_pairs(function.body):
        yield [pushed], [popped], False


def _hazardous(function: Function, memory: Memory) -> set[Var]:
    flows: defaultdict[Var, list[Var]] = defaultdict(list)
    found: set[Var] = set()
    for sources, destinations, is_hazard in _flows(function, memory):
        found.update(destinations if is_hazard else ())
        for source in sources:
            flows[source] += destinations
    pending = list(found)
    while pending:
        fresh = set(flows.pop(pending.pop(), ())) - found
        found |= fresh
        pending += fresh
    return {var for var in found if var.type.may_be_inexact}


def relax_constant_guards(function: Function) -> None:
    """Drops the guards that one finite, non-zero operand makes needless, wherever the other came from."""
    for op in all_ops(function.body):
        if not op.context.derivative:
            continue
        if op.function is helpers.chain and any(map(_is_harmless, op.args)):
            op.function = operator.mul
        elif op.function is helpers.chain_over and _is_harmless(op.args[1]):
            op.function = operator.truediv


def relax_guards(function: Function) -> None:
    memory = Memory(function.body)
    hazardous = _hazardous(function, memory)
    relax_constant_guards(function)
    uses = Counter(var for node in walk(function.body) for var in node.operands())
    for op in all_ops(function.body):
        if not op.context.derivative:
            continue
        if op.function is helpers.chain:
            if not _is_hazard(op) and hazardous.isdisjoint(op.operands()):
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
            is_total = _is_harmless(y) if op.function is operator.truediv else not _is_hazard(op)
            if not is_total and all(Kind.PYTHON in type_of(arg).kind for arg in op.args):
                op.function = helpers.divide if op.function is operator.truediv else helpers.power


def _may_warn(node: Node) -> bool:
    guarded = (helpers.chain, helpers.chain_over, helpers.divide)
    derivatives = (op for op in all_ops(Block([node])) if op.context.derivative and op.outs)
    return any(op.function in guarded or _is_hazard(op) for op in derivatives)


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
