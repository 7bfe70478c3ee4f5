"""How values pass through tapes. Each tape has one `push` and one `pop`."""

from adgen.ir import intrinsics
from adgen.ir.nodes import Block, Op, Var, all_ops
from adgen.structs import struct

TAPING = (intrinsics.push, intrinsics.pop)


@struct
class Ends:
    push: Op
    pop: Op

    def slots(self) -> list[tuple[Var, Var]]:
        """Each value that is saved, with the variable that gets it back."""
        return list(zip(self.push.args[1:], self.pop.outs, strict=False))


def tapes_in(body: Block) -> dict[Var, Ends]:
    pushes: dict[Var, Op] = {}
    found: dict[Var, Ends] = {}
    for op in all_ops(body):
        if op.function is intrinsics.push:
            pushes[op.args[0]] = op
        elif op.function is intrinsics.pop:
            found[op.args[0]] = Ends(pushes[op.args[0]], op)
    return found


def taped_pairs(body: Block) -> list[tuple[Var, Var]]:
    return [slot for ends in tapes_in(body).values() for slot in ends.slots()]
