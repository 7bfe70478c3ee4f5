"""Checks the lists that `frontend/growing.py` has turned into tapes, and then into copies of their items."""

from adgen.analysis import traits
from adgen.analysis.aliasing import Memory, holds_memory
from adgen.analysis.tapes import tapes_in
from adgen.ir import intrinsics
from adgen.ir.nodes import Alias, Block, Loop, Op, all_ops, walk


def _appends_in(block: Block) -> list[Op]:
    return [op for op in all_ops(block) if op.function is intrinsics.push and not op.context.derivative]


def _may_reach(write: Op, append: Op, memory: Memory) -> bool:
    """Whether it may change an array that the list already holds."""
    if memory.groups.find(write.args[0]) != memory.groups.find(append.args[1]):
        return False
    liveness, root = memory.liveness, memory.root(write.args[0])
    appended, written = liveness.at[append], liveness.at[write]
    if root.op is None or root.op.alias is not Alias.FRESH or root.op.function in traits.IN_PLACE:
        return liveness.may_follow(appended, written)
    return liveness.defined[root].time < appended.time and liveness.may_follow(appended, written, root)


def unsafe_append(body: Block, memory: Memory) -> tuple[Op, str] | None:
    """An `append` for which that is not right, and the cause."""
    if not (appends := _appends_in(body)):
        return None
    directed = [n for n in walk(body) if n.context.checkpoints or (isinstance(n, Loop) and n.directive)]
    repeated = set(_appends_in(Block(directed)))
    updates = [op for op in all_ops(body) if op.function in traits.IN_PLACE and holds_memory(op.args[0])]
    tapes = tapes_in(body)
    for append in appends:
        if append.args[0] not in tapes:
            return append, "this list grows in an inner derivative, and outlives it"
        if append in repeated:
            return append, "this list grows in code that a directive may run again"
        if any(_may_reach(write, append, memory) for write in memory.stores + updates):
            return append, "this array may be written after it has been put in the list"
    return None
