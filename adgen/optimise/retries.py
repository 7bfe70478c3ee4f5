"""Lets a function with many guards test its results once, in place of every product.

A plain product differs from `chain` only by being NaN. Where that NaN could only spread or be dropped,
results without one are those of the guarded code. `runtime/unguarded.py` tries plain products first.

                     retry_if_nan(x_b)
return out, x_b      return out, x_b
"""

import operator
from collections import defaultdict

import numpy as np

from adgen.analysis import traits
from adgen.analysis.aliasing import Memory
from adgen.analysis.tapes import TAPING, taped_pairs
from adgen.ir import intrinsics
from adgen.ir.nodes import (
    Block,
    Context,
    Function,
    If,
    Loop,
    Namesake,
    Op,
    Operand,
    Var,
    all_ops,
    edges,
    made_by,
    variables,
    walk,
)
from adgen.ir.types import Kind
from adgen.rules.products import PRODUCT_ADJOINTS
from adgen.rules.registry import PRIMITIVES
from adgen.runtime import helpers, shortcuts, unguarded

_GUARDS = (helpers.chain, helpers.chain_over)
_WRITERS = {*traits.STORES, shortcuts.add_outer_later, shortcuts.add_outers}
_CARRIERS: set[object] = {*_GUARDS, *_WRITERS, *TAPING, *traits.COPIES}
_CARRIERS |= {helpers.rebuild, helpers.copy_like, helpers.cast}
_CARRIERS |= {operator.add, operator.sub, operator.mul, operator.truediv, operator.pow, operator.neg}
_CARRIERS |= {operator.iadd, operator.isub, operator.imul, operator.getitem, operator.matmul}
_CARRIERS |= {helpers.divide, helpers.power, np.square, np.array, np.asarray, np.vdot, np.where, float}
_CARRIERS |= PRODUCT_ADJOINTS
_MAY_RAISE = (operator.truediv, operator.pow)  # on Python's own floats
# These look at the values that they are linear in, to reject NaN or a coupling of equal eigenvalues.
_INSPECTING = ("scipy", "adgen.rules.scipy", "adgen.rules.linalg_spectral")
# With fewer, the second version is not worth its lines.
_FEWEST_IN_LOOPS = 3
_FEWEST_BEYOND_RESULTS = 5


def _guards_in(block: Block) -> list[Op]:
    return [op for op in all_ops(block) if op.function in _GUARDS]


def _leaves(result: Operand) -> list[Var]:
    found: list[Var] = []
    for var in variables(result):
        made = made_by(var, helpers.rebuild)
        found += _leaves(made.args) if made else [var]
    return list(dict.fromkeys(found))


def _is_worthwhile(body: Block) -> bool:
    loops = Block([node for node in body.nodes if isinstance(node, Loop)])
    beyond_results = len(_guards_in(body)) - len(_leaves(body.results))
    return len(_guards_in(loops)) >= _FEWEST_IN_LOOPS or beyond_results >= _FEWEST_BEYOND_RESULTS


def _may_hide_guards(op: Op) -> bool:
    is_passed = any(arg is guard for arg in op.args for guard in _GUARDS)
    return is_passed or isinstance(op.function, intrinsics.Generated)


def _reached_by_guards(body: Block) -> set[Var]:
    memory = Memory(body)
    find = memory.groups.find
    steps: list[tuple[Operand, Operand]] = list(taped_pairs(body))
    for node in walk(body):
        if isinstance(node, Op):
            steps.append((traits.values_read(node), node.args[0] if node.function in _WRITERS else node.outs))
        else:
            steps += edges(node)
    flows: defaultdict[object, list[object]] = defaultdict(list)
    for sources, destinations in steps:
        for source in variables(sources):
            flows[find(source)] += map(find, variables(destinations))
    pending = [find(op.out) for op in _guards_in(body)]
    reached = set(pending)
    while pending:
        fresh = set(flows.pop(pending.pop(), ())) - reached
        reached |= fresh
        pending += fresh
    return {var for var in memory.liveness.defined if find(var) in reached}


def _carries_nan(op: Op, reached: set[Var]) -> bool:
    """Whether a NaN in these operands gives NaN, or else what any other number would give."""
    if op.function is np.where and not reached.isdisjoint(variables(op.args[0])):
        return False
    if op.function in _MAY_RAISE and not op.context.derivative and Kind.PYTHON in op.out.type.kind:
        return False  # a kernel takes their NaN for an error, and would leave every call to NumPy
    results = op.args[:1] if op.function in _WRITERS else op.outs
    if not all(var.type.may_be_inexact for var in results) and op.function is not intrinsics.pop:
        return False
    if op.function in _CARRIERS:
        return True
    return not traits.in_library(traits.module_of(op.function), *_INSPECTING) and _is_linear(op, reached)


def _is_linear(op: Op, reached: set[Var]) -> bool:
    primitive = PRIMITIVES.get(op.function)
    if primitive and (bound := primitive.bind(op.args, op.kwargs)):
        others = [x for name, x in bound.arguments.items() if name not in primitive.linear]
        return reached.isdisjoint(variables(others))
    transposes = (each.adjoints.get(name) for each in PRIMITIVES.values() for name in each.linear)
    return op.function in transposes and reached.isdisjoint(variables((op.args[1:], op.kwargs)))


def _only_spreads(body: Block, reached: set[Var]) -> bool:
    for node in walk(body):
        if isinstance(node, Op):
            if not (reached.isdisjoint(traits.values_read(node)) or _carries_nan(node, reached)):
                return False
        elif isinstance(node, If) and not reached.isdisjoint(node.operands()):
            return False
    return True


def closing_test(body: Block) -> Op | None:
    """What can stand in for the guards of a block that has no effect but its results, if that pays."""
    if not _is_worthwhile(body) or any(map(_may_hide_guards, all_ops(body))):
        return None
    if traits.pause_in(body):
        return None  # a pullback runs after the call has returned, when it is too late to start again
    reached = _reached_by_guards(body)
    tested = tuple(var for var in _leaves(body.results) if var in reached)
    if not (tested and _only_spreads(body, reached)):
        return None
    return Op(unguarded.retry_if_nan, tested, {}, [], Context(derivative=True))


def allow_retry(function: Function) -> None:
    if test := closing_test(body := function.body):
        for var in test.args:
            copy = made_by(var, helpers.copy_like)
            if copy and isinstance(copy.args[0], Var):  # it now gets a statement, and so needs a name
                var.namesake = Namesake(copy.args[0], "{}")
        end = len(body.nodes)
        while isinstance(last := body.nodes[end - 1], Op) and last.function is helpers.rebuild:
            end -= 1
        body.nodes.insert(end, test)
