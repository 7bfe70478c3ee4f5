"""Copies nodes, with new variables."""

from dataclasses import replace

from adgen.ir.nodes import Block, If, Loop, Node, Op, Operand, Var, substitute


def copy_variable(var: Var, mapping: dict[Var, Operand]) -> Var:
    mapping[var] = new = Var(var.type, var.name, var.named, namesake=var.namesake)
    return new


def copy_block(block: Block, mapping: dict[Var, Operand]) -> Block:
    """`mapping` replaces the variables that the block reads, and gains those that it defines."""
    params = [copy_variable(param, mapping) for param in block.params]
    return Block(copy_nodes(block.nodes, mapping), substitute(block.results, mapping), params)


def copy_nodes(nodes: list[Node], mapping: dict[Var, Operand]) -> list[Node]:
    return [_copy_node(node, mapping) for node in nodes]


def _copy_node(node: Node, mapping: dict[Var, Operand]) -> Node:
    new: Node
    if isinstance(node, Op):
        new = replace(node, args=substitute(node.args, mapping), kwargs=substitute(node.kwargs, mapping))
    elif isinstance(node, If):
        then, otherwise = (copy_block(block, mapping) for block in node.blocks())
        new = replace(node, condition=substitute(node.condition, mapping), then=then, otherwise=otherwise)
    else:
        new = _copy_loop(node, mapping)
    new.outs = [copy_variable(out, mapping) for out in node.outs]
    for out in new.outs:
        out.op = new if isinstance(new, Op) else None
    return new


def _copy_loop(node: Loop, mapping: dict[Var, Operand]) -> Loop:
    bounds, initial = substitute((node.bounds, node.initial), mapping)
    index, body = copy_variable(node.index, mapping), copy_block(node.body, mapping)
    running = substitute(node.running, mapping)
    return replace(node, index=index, bounds=bounds, initial=initial, body=body, running=running)
