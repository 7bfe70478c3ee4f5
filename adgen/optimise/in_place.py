"""Lets derivative code overwrite an array that nothing else will read.

x_b = x_b + t      x_b += t
"""

import operator

from adgen.analysis.aliasing import Memory
from adgen.ir.nodes import Function, Op, Var, all_ops, type_of
from adgen.ir.types import fills

_UPDATES = {operator.add: operator.iadd, operator.sub: operator.isub, operator.mul: operator.imul}


def _fits_first_operand(op: Op) -> bool:
    if op.function not in _UPDATES or not op.context.derivative or not isinstance(first := op.args[0], Var):
        return False
    if op.function is operator.mul and not (first.name and first.name == op.out.name):
        return False  # a product is seldom a new value of the same variable
    own, result = first.type, op.out.type
    keeps_type = own.is_array and own.same_dtype(result) and fills(own.shape, result.shape)
    return keeps_type and type_of(op.args[1]).is_known


def update_in_place(function: Function) -> None:
    if candidates := list(filter(_fits_first_operand, all_ops(function.body))):
        memory = Memory(function.body)
        for op in candidates:
            if memory.can_take(op.args[0], op):
                op.function = _UPDATES[op.function]
                if op.context.settled and not op.out.name:  # it is printed as an update only under one name
                    op.out.name = op.args[0].name
