"""Finds the inputs whose contents can change a pattern. For all the others, only the shape matters."""

import operator
from collections import defaultdict

import numpy as np

from adgen.analysis import traits
from adgen.analysis.aliasing import Memory
from adgen.analysis.tapes import TAPING, taped_pairs
from adgen.ir.nodes import Block, If, Loop, Op, Var, all_ops, edges, type_of, variables, walk
from adgen.rules.registry import PRIMITIVES


def _steering(op: Op) -> list[Var]:
    """The operands whose values may decide a shape, or which elements go where."""
    function = op.function
    if function is operator.getitem or function in traits.STORES:
        return variables(op.args[1])
    if traits.is_elementwise(function) or function in TAPING or function in (print, setattr):
        return []
    primitive = PRIMITIVES.get(function)
    if primitive and function is not np.arange and (bound := primitive.bind(op.args, op.kwargs)):
        read = traits.values_read(op)
        options = [x for name, x in bound.arguments.items() if not primitive.differentiates(name)]
        return [var for var in variables(options) if var in read]
    # A number that is worked out steers only where it is used.
    return [] if all(type_of(out).is_scalar for out in op.outs) else traits.values_read(op)


def _only_checks(node: If) -> bool:
    """Whether all that it can do is raise or print."""
    changes = (
        op.function in traits.STORES or op.function in TAPING or (op.outs and traits.has_effect(op))
        for op in all_ops(Block([node]))
    )
    return not node.outs and not any(changes)


def deciding_inputs(body: Block) -> list[Var] | None:
    """None if the pattern depends on random draws, so that it never holds for another call."""
    groups = Memory(body).groups
    pending: list[Var] = []
    sources: defaultdict[object, list[Var]] = defaultdict(list)
    drawn: set[object] = set()
    for node in walk(body):
        if isinstance(node, Op):
            pending += _steering(node)
            targets = [node.args[0]] if node.function in traits.STORES else node.outs
            links = [] if node.function in TAPING else [(traits.values_read(node), var) for var in targets]
            drawn.update(map(groups.find, node.outs if traits.is_draw(node) else ()))
        else:
            if isinstance(node, Loop) or not _only_checks(node):
                pending += variables(node.condition if isinstance(node, If) else (node.bounds, node.running))
            links = [(variables(source), destination) for source, destination in edges(node)]
        for read, destination in links:
            sources[groups.find(destination)] += read
    for pushed, popped in taped_pairs(body):
        sources[groups.find(popped)].append(pushed)
    reached: set[object] = set()
    while pending:
        if (group := groups.find(pending.pop())) not in reached:
            reached.add(group)
            pending += sources[group]
    return None if reached & drawn else [var for var in body.params if groups.find(var) in reached]
