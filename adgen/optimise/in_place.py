"""Lets derivative code overwrite an array that nothing else will read.

x_b = x_b + t      x_b += t
"""

import operator

from adgen.analysis.aliasing import Memory
from adgen.ir.nodes import Function, Var, all_ops, type_of
from adgen.ir.types import fills

_UPDATES = {operator.add: operator.iadd, operator.sub: operator.isub}


def update_in_place(function: Function) -> None:
    memory = Memory(function.body)
    for op in all_ops(function.body):
        if op.function in _UPDATES and op.context.derivative and isinstance(first := op.args[0], Var):
            own, result = first.type, op.out.type
            keeps_type = own.is_array and own.same_dtype(result) and fills(own.shape, result.shape)
            if keeps_type and type_of(op.args[1]).is_known and memory.can_take(first, op):
                op.function = _UPDATES[op.function]
