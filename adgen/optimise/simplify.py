"""Local rewrites of derivative code, and of variables that a branch or a loop never changes.

t = x**2
g = spread(out_b, t)      g = spread(out_b, x)
"""

import contextlib
import functools
import inspect
import operator

import numpy as np

from adgen.analysis import traits
from adgen.analysis.index_types import expand_ellipsis
from adgen.analysis.inference import axis_order
from adgen.analysis.reality import may_make_complex
from adgen.frontend.state import same
from adgen.ir import intrinsics
from adgen.ir.nodes import (
    Block,
    Callee,
    Function,
    If,
    Loop,
    Node,
    Op,
    Operand,
    Var,
    is_number,
    substitute,
    substitute_operands,
    type_of,
    variables,
)
from adgen.ir.types import BOOL, Kind, fills
from adgen.runtime import helpers

_COPIES = (*traits.COPIES, helpers.preserve)
_FOLDED = (operator.add, operator.sub, operator.mul, operator.neg, helpers.chain)
_NEED_NO_DTYPE = (
    len,
    np.shape,
    np.ndim,
    np.size,
    intrinsics.dim,
    helpers.unbroadcast,
    helpers.unbroadcast_stored,
)


def _earliest_like(x: Var, function: object) -> Var:
    """The first variable on the way to `x` that has its shape, so that `x` itself need not be kept."""
    first_named = x if x.named and not (x.op and x.op.context.derivative) else None
    while op := x.op:
        alike = [
            var
            for var in op.operands()
            if (var.type.shape == x.type.shape and var.type.kind & x.type.kind and var.type.items is None)
            and (var.type.same_dtype(x.type) or function in _NEED_NO_DTYPE or _keeps_dtype(op))
            and (var.type.ndim != 0 or op.function in _COPIES)
        ]
        if not alike:
            break
        x = alike[0]
        first_named = first_named or (x if x.named else None)
    return x if x.op is None else first_named or x


def _keeps_dtype(op: Op) -> bool:
    """Whether the result has the dtype of its one variable, if that is inexact."""
    constants = [arg for arg in op.args if not isinstance(arg, Var)]
    is_plain = traits.is_elementwise(op.function) and op.function is not np.abs and op.function is not abs
    is_plain &= (
        op.out.type.dtype is None
        and len(op.operands()) == 1
        and all(type(c) in (int, float) for c in constants)
    )
    return op.function in _COPIES or (is_plain and not may_make_complex(op.function))


def _earliest_dim(x: Var, axis: int) -> tuple[Var, int]:
    dim = x.type.dims[axis]
    while x.op and (sources := [var for var in x.op.operands() if var.type.ndim and dim in var.type.dims]):
        x, axis = sources[0], sources[0].type.dims.index(dim)
    return x, axis


def _shortest_index(index: Operand, ndim: int) -> Operand:
    parts = expand_ellipsis(index, ndim) or [index]
    while len(parts) > 1 and parts[-1] == slice(None):
        parts.pop()
    return parts[0] if len(parts) == 1 else tuple(parts)


def _has_any_rank(operand: Operand) -> bool:
    own = type_of(operand)
    return own.ndim is None and own.kind in Kind.NUMPY | Kind.ARRAY


def _new_axis_at(axis: int) -> Operand:
    """The index that does what `np.expand_dims` does, at any rank."""
    return (*[slice(None)] * axis, None) if axis >= 0 else (..., None, *[slice(None)] * (-1 - axis))


def _read_earliest_shape(op: Op, position: int) -> None:
    if op.function is intrinsics.dim and op.args[0].type.ndim:
        op.args = _earliest_dim(*op.args)
    else:
        earliest = _earliest_like(op.args[position], op.function)
        op.args = (*op.args[:position], earliest, *op.args[position + 1 :])


def _index_for_new_axes(op: Op) -> None:
    a, *rest = op.args
    ndim = type_of(a).ndim if type_of(a).is_array else None
    if ndim is not None and not variables((rest, op.kwargs)):
        order = axis_order(np.expand_dims, ndim, *rest, **op.kwargs)
        index = tuple(None if axis is None else slice(None) for axis in order)
        op.function, op.args, op.kwargs = operator.getitem, (a, _shortest_index(index, ndim)), {}
    elif len(rest) == 1 and type(rest[0]) is int and _has_any_rank(a):
        op.function, op.args = operator.getitem, (a, _new_axis_at(rest[0]))


@functools.cache
def _defaults(function: Callee) -> dict[str, object]:
    if function is np.sum:  # its signature gives a marker for False
        return {"keepdims": False}
    with contextlib.suppress(ValueError, TypeError):  # compiled code may have no signature
        return {name: each.default for name, each in inspect.signature(function).parameters.items()}
    return {}


def _is_default(function: Callee, name: str, value: Operand) -> bool:
    if value is not None and type(value) not in (bool, int):
        return False
    default = _defaults(function).get(name, ...)
    return type(value) is type(default) and value == default


def _respell(op: Op) -> None:
    if op.function is np.expand_dims and op.args:
        _index_for_new_axes(op)
    is_view = op.function is operator.getitem and op.out.type.ndim and traits.is_basic(op.args[1])
    if is_view and (ndim := type_of(op.args[0]).ndim):
        op.args = op.args[0], _shortest_index(op.args[1], ndim)
    if op.kwargs and traits.is_pure_library_function(op.function):
        op.kwargs = {name: x for name, x in op.kwargs.items() if not _is_default(op.function, name, x)}


def _transposed_array(op: Op | None) -> Operand:
    is_plain = op and op.function is np.transpose and len(op.args) == 1 and not op.kwargs
    return op.args[0] if op and is_plain and type_of(op.args[0]).is_array else None


def _stand_in(op: Op) -> Operand:
    """The operand or constant that equals the operation's result, if there is one."""
    function, args, result = op.function, op.args, op.out.type
    if function in _FOLDED and all(type(arg) in (int, float) for arg in args):
        return function(*args)
    if function is helpers.chain:
        others = [arg for arg in args if not is_number(arg, 1)]
        return others[0] if len(others) == 1 and type_of(others[0]).same_dtype(result) else None
    if function is operator.pow and is_number(args[1], 1):
        return args[0]
    if function is np.not_equal and is_number(args[1], 0) and type_of(args[0]) == result:
        return args[0]
    if function is helpers.spread and fills(type_of(args[0]).shape, result.shape):
        return args[0] if type_of(args[0]).same_dtype(result) else None
    if function is helpers.unbroadcast and type_of(args[0]).shape == result.shape:
        return args[0]
    turned = _transposed_array(op)
    return _transposed_array(turned.op) if turned else None


def _rewrite(op: Op) -> Operand:
    """Changes an operation in place, or returns the operand that can stand for it."""
    position = traits.SHAPE_ONLY.get(op.function)
    if position is not None and isinstance(op.args[position], Var):
        _read_earliest_shape(op, position)
    if op.context.settled:  # it may be a copy of the user's own code, whose results may be written to
        return None
    _respell(op)
    return _stand_in(op)


def _forward_unchanged(loop: Loop, replaced: dict[Var, Operand]) -> None:
    carried = zip(loop.initial, loop.body.params, loop.body.results, loop.outs, strict=True)
    for initial, param, result, out in carried:
        if result is param and param is not loop.running and (isinstance(initial, Var) or loop.reverses):
            replaced[param] = replaced[out] = initial


def _forward_known_results(branch: If, replaced: dict[Var, Operand], before: list[Node]) -> None:
    for first, second, out in zip(branch.then.results, branch.otherwise.results, branch.outs, strict=True):
        if same(first, second):
            replaced[out] = first
        elif first is True and second is False:
            replaced[out] = branch.condition
        elif first is False and second is True:
            before.append(negation := Op(operator.not_, (branch.condition,), {}, [], branch.context))
            negation.outs = [Var(BOOL, op=negation)]
            replaced[out] = negation.out


def _simplify(block: Block, replaced: dict[Var, Operand], is_final: bool) -> None:
    kept: list[Node] = []
    for node in block.nodes:
        substitute_operands(node, replaced)
        if isinstance(node, Op):
            if node.context.derivative and node.outs and (simpler := _rewrite(node)) is not None:
                replaced[node.out] = simpler
                continue
        elif isinstance(node, Loop):
            _forward_unchanged(node, replaced)
        for inner in node.blocks():
            _simplify(inner, replaced, is_final)
        if isinstance(node, If) and is_final:
            _forward_known_results(node, replaced, kept)
        kept.append(node)
    block.nodes, block.results = kept, substitute(block.results, replaced)


def simplify(function: Function, *, is_final: bool = True) -> None:
    """Until it `is_final`, branches keep their flags, where an outer derivative finds a loop's exits."""
    _simplify(function.body, {}, is_final)
