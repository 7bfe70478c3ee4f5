"""Saves a loop's variable before the statement that replaces it, so that the statement keeps its name.

x2 = np.sin(x)
tape.append(x)      tape.append(x)
x = x2              x = np.sin(x)
"""

from dataclasses import replace

from adgen.analysis.tapes import TAPING
from adgen.ir import intrinsics
from adgen.ir.nodes import Alias, Block, Function, Loop, Node, Op, Var, all_ops, made_by, variables, walk
from adgen.runtime import helpers


def _must_precede(node: Node, saved: set[Var]) -> bool:
    """Tapes may share one list, so their pushes keep their order."""
    return not saved.isdisjoint(node.outs) or any(op.function in TAPING for op in all_ops(Block([node])))


def _temporaries(nodes: list[Node]) -> set[Var]:
    """Those that would need a name if a push came before their use."""
    ops = (node for node in nodes if isinstance(node, Op) and node.alias is not Alias.VIEW)
    return {out for op in ops for out in op.outs if not out.named}


def _best_position(nodes: list[Node], saved: set[Var], successors: set[Var]) -> int | None:
    """The start of the first statement that replaces a saved variable, once all that is saved exists."""
    earliest = max((i + 1 for i, node in enumerate(nodes) if _must_precede(node, saved)), default=0)
    later = range(earliest, len(nodes))
    position = next((i for i in later if not successors.isdisjoint(nodes[i].outs)), None)
    if position is None:
        return None
    while position > earliest and nodes[position - 1].context.origin is nodes[position].context.origin:
        position -= 1
    read_later = {var for node in nodes[position:] for var in node.operands()}
    return None if (_temporaries(nodes[:position]) - saved) & read_later else position


def _hoist(push: Op, body: Block) -> None:
    outlines = [op for var in push.args[1:] if (op := made_by(var, helpers.outline)) and op in body.nodes]
    moved: list[Node] = [*outlines, push]
    saved = {var for node in moved for var in node.operands()}
    carried = zip(body.params, body.results, strict=True)
    successors = set(variables([result for param, result in carried if param in saved]))
    nodes = [node for node in body.nodes if node not in moved]
    position = _best_position(nodes, saved, successors)
    if position is not None:
        for node in moved:
            node.context = replace(node.context, errstate=nodes[position].context.errstate)
        body.nodes = [*nodes[:position], *moved, *nodes[position:]]


def push_early(function: Function) -> None:
    for loop in [node for node in walk(function.body) if isinstance(node, Loop) and node.body.nodes]:
        last = loop.body.nodes[-1]
        if isinstance(last, Op) and last.function is intrinsics.push and last.context.derivative:
            _hoist(last, loop.body)
