"""When each variable is defined and its contents are used, on one timeline for the whole function.

Every question of order goes through `may_follow`, which knows that two branches exclude each other and
that a loop runs its body again.
"""

from collections import defaultdict

from adgen.analysis.traits import values_read
from adgen.ir.nodes import Block, If, Loop, Node, Op, Var, variables
from adgen.structs import busy_struct


@busy_struct
class Point:
    time: int
    inside: tuple[tuple[If | Loop, Block], ...]  # the enclosing blocks, outermost first


class Liveness:
    def __init__(self, body: Block) -> None:
        self.at: dict[Node, Point] = {}
        self.end: dict[Block, Point] = {}
        self.defined: dict[Var, Point] = {}
        self.uses: defaultdict[Var, list[Point]] = defaultdict(list)
        self._time = 0
        self._visit(body, (), [])

    def _tick(self, inside: tuple[tuple[If | Loop, Block], ...]) -> Point:
        self._time += 1
        return Point(self._time, inside)

    def _visit(self, block: Block, inside: tuple[tuple[If | Loop, Block], ...], extra: list[Var]) -> None:
        self.defined.update(dict.fromkeys(block.params + extra, self._tick(inside)))
        for node in block.nodes:
            point = self.at[node] = self._tick(inside)
            for var in values_read(node) if isinstance(node, Op) else node.operands():
                self.uses[var].append(point)
            if not isinstance(node, Op):
                for inner in node.blocks():
                    self._visit(
                        inner, (*inside, (node, inner)), [node.index] if isinstance(node, Loop) else []
                    )
                point = self._tick(inside)
            for out in node.outs:
                self.defined[out] = point
        point = self.end[block] = self._tick(inside)
        for var in variables(block.results):
            self.uses[var].append(point)

    def may_follow(self, first: Point, second: Point, since: Var | None = None) -> bool:
        """Whether `second` can run after `first`, without `since` being defined anew in between."""
        depth = len(self.defined[since].inside) if since else 0
        for level, ((node, block), (other, other_block)) in enumerate(
            zip(first.inside, second.inside, strict=False)
        ):
            if node is not other:
                break
            if block is not other_block:
                return False
            if isinstance(node, Loop) and level >= depth:
                return True
        return second.time > first.time

    def is_live_after(self, var: Var, point: Point) -> bool:
        defined = self.defined[var]
        if defined.time > point.time or defined.inside != point.inside[: len(defined.inside)]:
            return False
        return any(self.may_follow(point, use, var) for use in reversed(self.uses[var]))
