"""Finds the values that could bring `0 * inf` into a chain-rule product.

Such a value descends from an operation that can give infinity or NaN on finite input, or has passed a
selection, which may hide an input that is not finite.
"""

import cmath
import math
import operator
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from adgen.analysis import traits
from adgen.analysis.aliasing import Memory
from adgen.analysis.tapes import taped_pairs
from adgen.ir.nodes import Function, Op, Operand, Var, edges, made_by, map_leaves, type_of, variables, walk
from adgen.ir.types import Kind
from adgen.runtime import helpers

_REGULAR = {operator.add, operator.sub, operator.mul, operator.neg, operator.pos, float, abs, helpers.chain}
_REGULAR |= {np.add, np.subtract, np.multiply, np.negative, np.positive, np.square, np.abs, np.sign, np.conj}
_REGULAR |= {operator.iadd, operator.isub, operator.imul}
_REGULAR |= {np.sin, np.cos, np.tanh, np.arctan, math.sin, math.cos, math.tanh, *traits.COMPARISONS}
_DIVISIONS = (operator.truediv, np.divide, helpers.divide, helpers.chain_over)
_ANY_MAGNITUDE = (0.0, cmath.inf)
_COUNTS = (1.0, 2.0**63)


def _magnitudes(operand: Operand, depth: int = 4) -> tuple[float, float]:
    """Bounds on the absolute value of a number that is made of constants and counts."""
    if type(operand) in (int, float, complex):
        return (abs(operand), abs(operand)) if cmath.isfinite(operand) else _ANY_MAGNITUDE
    op = made_by(operand, max, operator.neg, operator.mul, operator.truediv, helpers.chain)
    if op and op.function is max:
        is_count = op.out.type.is_integer and any(type(arg) is int and arg > 0 for arg in op.args)
        return _COUNTS if is_count else _ANY_MAGNITUDE
    if op is None or not depth or op.out.type.kind is not Kind.PYTHON:
        return _ANY_MAGNITUDE
    low, high = _magnitudes(op.args[0], depth - 1)
    if op.function is operator.neg:
        return low, high
    least, most = _magnitudes(op.args[1], depth - 1)
    if op.function is not operator.truediv:
        return low * least, high * most
    if not least and type_of(op.args[1]).is_integer and not op.context.derivative:
        least, most = _COUNTS  # the function itself would have raised at zero
    return (low / most, high / least) if least else _ANY_MAGNITUDE


def is_harmless(operand: Operand) -> bool:
    """Whether it is sure to be finite and not zero."""
    low, high = _magnitudes(operand)
    return low > 0 and high < cmath.inf


def _holds_infinity(operand: Operand) -> bool:
    found: list[bool] = []
    map_leaves(
        lambda leaf: found.append(isinstance(leaf, float | complex) and not cmath.isfinite(leaf)), operand
    )
    return any(found)


def is_hazard(op: Op) -> bool:
    function, args = op.function, op.args
    if op.outs and not any(out.type.may_be_inexact for out in op.outs):
        return False
    if _holds_infinity(args):
        return True
    if function in traits.STORES:
        return op.context.derivative and not traits.is_basic(args[1])
    if function in _DIVISIONS:
        return not (is_harmless(args[1]) or type_of(args[1]).is_integer)
    if function in (operator.pow, np.power, helpers.power):
        return not (type(args[1]) in (int, float) and args[1] >= 0 and args[1] == int(args[1]))
    if function is helpers.chain:
        return any(type_of(arg).has_dtype("b") for arg in args)
    if traits.is_elementwise(function):
        return function not in _REGULAR
    is_library = traits.in_library(traits.module_of(function), "adgen.rules", "scipy")
    return is_library and "matmul" not in function.__name__ and "dot" not in function.__name__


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
            yield traits.values_read(node), [out for out in outs if out.type.may_be_inexact], is_hazard(node)
        else:
            for source, destination in edges(node):
                yield variables(source), [destination], _holds_infinity(source)
    for pushed, popped in taped_pairs(function.body):
        yield [pushed], [popped], False


def hazardous_variables(function: Function, memory: Memory) -> set[Var]:
    flows: defaultdict[Var, list[Var]] = defaultdict(list)
    found: set[Var] = set()
    for sources, destinations, arises in _flows(function, memory):
        found.update(destinations if arises else ())
        for source in sources:
            flows[source] += destinations
    pending = list(found)
    while pending:
        fresh = set(flows.pop(pending.pop(), ())) - found
        found |= fresh
        pending += fresh
    return {var for var in found if var.type.may_be_inexact}
