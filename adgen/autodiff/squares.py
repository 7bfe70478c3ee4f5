"""Takes the kink out of the square of a norm, an absolute value or a root, for higher derivatives.

n = np.linalg.norm(x); y = n**2      y = np.sum(x * x)
"""

import math
import operator

import numpy as np

from adgen.analysis.aliasing import Memory
from adgen.frontend.builder import Builder
from adgen.ir.nodes import Block, Op, Var, all_blocks, all_ops, made_by, type_of
from adgen.ir.types import Kind
from adgen.runtime import helpers

_ROOTS = (np.sqrt, math.sqrt)
_KINKED = (np.linalg.norm, abs, np.abs, np.fabs, math.fabs, *_ROOTS)


def _squared_operation(op: Op) -> Op | None:
    if op.kwargs or not op.args:
        return None
    base, *rest = op.args
    if op.function in (operator.pow, np.power):
        is_square = type(rest[0]) in (int, float) and rest[0] == 2
    elif op.function in (operator.mul, np.multiply):
        is_square = rest[0] is base
    else:
        is_square = op.function is np.square
    kinked = made_by(base, *_KINKED) if is_square else None
    is_inexact = kinked and len(kinked.args) == 1 and type_of(kinked.args[0]).has_dtype("fc")
    return kinked if is_inexact and base.type.has_dtype("f") else None


def _smooth_square(builder: Builder, op: Op) -> Var:
    (x,) = op.args
    if op.function in _ROOTS:  # `x` itself, but NaN where its root is
        floor = builder.emit(operator.sub, -1, builder.emit(helpers.constant, op.out))
        return builder.emit(np.maximum, x, floor)
    if type_of(x).has_dtype("c"):
        square = builder.emit(np.real, builder.emit(operator.mul, x, builder.emit(np.conj, x)))
    else:
        square = builder.emit(operator.mul, x, x)
    return builder.emit(np.sum, square, **op.kwargs) if op.function is np.linalg.norm else square


def smooth_squares(body: Block) -> None:
    memory = Memory(body)
    homes = {node: block for block in all_blocks(body) for node in block.nodes}
    for op in list(all_ops(body)):
        if (kinked := _squared_operation(op)) and not memory.writes(kinked.out):
            builder = Builder(Block(), kinked.context)
            op.args = (_smooth_square(builder, kinked),)
            op.function = float if op.out.type.kind is Kind.PYTHON else operator.pos
            # Its operand may be overwritten later, so the square is taken beside the kinked operation.
            nodes = homes[kinked].nodes
            after = nodes.index(kinked) + 1
            nodes[after:after] = builder.block.nodes
