"""What untyped code assumes about its inputs, as patterns for `helpers.fits`.

`+` means something else for a list, so only a value that is merely taken apart may be a container.
"""

import operator
from typing import Any

import numpy as np

from adgen.analysis import traits
from adgen.ir import intrinsics
from adgen.ir.nodes import Block, Op, Var, all_blocks, variables, walk

Pattern = Any  # `...`, `[pattern]`, `{key: pattern}`, or None where anything will do
_ON_ARRAYS = {operator.getitem, operator.matmul, len, intrinsics.unpack, np.sum, np.mean, *traits.STORES}


def _meet(a: Pattern, b: Pattern) -> Pattern:
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, list) and isinstance(b, list):
        return [_meet(a[0], b[0])]
    if isinstance(a, dict) and isinstance(b, dict):
        return {key: _meet(a.get(key), b.get(key)) for key in {**b, **a}}
    return ...


def _closed(pattern: Pattern) -> Pattern:
    if isinstance(pattern, dict):
        return {key: _closed(pattern[key]) for key in sorted(pattern)}
    return [_closed(pattern[0])] if isinstance(pattern, list) else ...


def _first_operand_pattern(op: Op, result: Pattern) -> Pattern:
    if op.function is operator.is_:
        return None
    if op.function in (len, intrinsics.unpack):
        return [None]
    if op.function is not operator.getitem or type(index := op.args[1]) in (tuple, list):
        return ...
    if isinstance(index, slice):
        return _meet([None], result)
    return {index: result} if isinstance(index, str) else [result]


def input_patterns(body: Block) -> dict[Var, Pattern]:
    needed: dict[Var, Pattern] = {var: ... for block in all_blocks(body) for var in variables(block.results)}
    for node in reversed(list(walk(body))):  # so that every use of a result has been seen
        operands = node.operands()
        if isinstance(node, Op) and node.args and isinstance(node.args[0], Var):
            first, result = operands.pop(0), needed.get(node.out) if node.outs else None
            needed[first] = _meet(needed.get(first), _first_operand_pattern(node, result))
        needed.update(dict.fromkeys(operands, ...))
    return {var: _closed(needed.get(var)) for var in body.params}


def used_as_arrays(body: Block) -> set[Var]:
    """The values that are subscripted, reduced or multiplied as matrices, and so are hardly scalars."""
    ops = [node for node in walk(body) if isinstance(node, Op) and node.function in _ON_ARRAYS]
    return {
        var for op in ops for var in variables(op.args if op.function is operator.matmul else op.args[:1])
    }
