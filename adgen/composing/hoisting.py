"""Takes what is the same for every block of directions out of the loop over the blocks.

for block in range(blocks):         t = np.cos(x)[..., None]
    t = np.cos(x)[..., None]        for block in range(blocks):
    y_d = x_d * t                       y_d = x_d * t
"""

import numpy as np

from adgen.analysis import traits
from adgen.analysis.aliasing import Memory
from adgen.autodiff.vector_forms import room_for_directions
from adgen.ir import intrinsics
from adgen.ir.nodes import Block, Loop, Node, Op, free_variables

_EMPTY = (intrinsics.new_tape, np.empty, room_for_directions)  # they cost nothing to make again


def take_invariants(loop: Loop) -> list[Node]:
    """Removes those operations from the body, and gives them."""
    outside = free_variables(Block([loop]))
    memory, steady = Memory(Block([loop], params=outside)), set(outside)

    def is_invariant(node: Node) -> bool:
        if not (isinstance(node, Op) and node.outs and node.context.derivative):
            return False
        if traits.has_effect(node) or node.function in _EMPTY:
            return False
        operands = node.operands()
        return steady.issuperset(operands) and not any(map(memory.writes, operands + node.outs))

    taken: list[Node] = []
    kept: list[Node] = []
    for node in loop.body.nodes:
        if is_invariant(node):
            taken.append(node)
            steady.update(node.outs)
        else:
            kept.append(node)
    loop.body.nodes = kept
    return taken
