"""Which variables share memory, and when that memory is written.

A *root* is a variable that is not a view: an input, a new array, or a variable of a branch or a loop.
An array that enters one of the last is *moved* if nothing else can still see it, and *shared* otherwise.
Distinct roots never overlap while either is being written, or else the function is not static.
"""

import operator
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from adgen.analysis import traits
from adgen.analysis.liveness import Liveness, Point
from adgen.ir import intrinsics
from adgen.ir.nodes import Alias, Block, If, Loop, Node, Op, Operand, Var, free_variables, variables, walk
from adgen.rules.registry import PRIMITIVES
from adgen.runtime import helpers, shortcuts

_KEEPS_OPERANDS = {setattr, intrinsics.push, intrinsics.pause, helpers.rebuild, shortcuts.add_outer_later}
_WRITABLE = (np.reshape, np.ravel, np.asarray, helpers.unbroadcast, helpers.cast)
Transfer = tuple[list[Operand], list[Var], Point, Node]


def holds_memory(operand: Operand) -> bool:
    return isinstance(operand, Var) and not operand.type.is_scalar


class Partition:
    """Union-find."""

    def __init__(self) -> None:
        self._parent: dict[object, object] = {}

    def find(self, item: object) -> object:
        while (parent := self._parent.get(item, item)) != item:
            grandparent = self._parent[item] = self._parent.get(parent, parent)
            item = grandparent
        return item

    def join(self, kept: object, other: object) -> None:
        if (kept := self.find(kept)) != (other := self.find(other)):
            self._parent[other] = kept


class Memory:
    def __init__(self, body: Block) -> None:
        self.liveness = Liveness(body)
        self.base: dict[Var, Var] = {}
        self.views: defaultdict[Var, list[Var]] = defaultdict(list)
        self.groups = Partition()  # of variables that may hold the same memory at some time
        self.shared = Partition()  # of roots that may hold the same memory at one time
        self.borrowed: set[Var] = set(body.params)  # roots that something else may also hold
        self.sharings: list[tuple[Var, Node]] = []
        self.stores: list[Op] = []
        self.escaping = set(variables(body.results))  # they leave their block, or are kept by something else
        transfers: list[Transfer] = []
        for node in walk(body):
            if isinstance(node, Op):
                self._note(node, transfers)
            else:
                transfers += self._transfers(node)
        self._keep_for_pullbacks(body)
        self._settle(transfers)
        self._writes: defaultdict[object, list[Op]] = defaultdict(list)
        for store in self.stores:
            self._writes[self.groups.find(store.args[0])].append(store)

    def _note(self, op: Op, transfers: list[Transfer]) -> None:
        if op.function in traits.STORES:
            self.stores.append(op)
        elif op.function in traits.IN_PLACE:
            transfers.append(([op.args[0]], op.outs, self.liveness.at[op], op))
        elif op.function in _KEEPS_OPERANDS:
            self.escaping.update(op.operands())
            self.borrowed.update(map(self.root, op.operands() + op.outs))
        elif op.function is intrinsics.pop or op.function is helpers.check_seed:
            self.borrowed.update(op.outs)
        elif op.alias is not Alias.FRESH:
            sources = [var for var in op.operands() if holds_memory(var)]
            only_first = (
                op.alias is Alias.VIEW or op.function is operator.getitem or op.function in traits.SHAPE_ONLY
            )
            if only_first or (op.function in PRIMITIVES and holds_memory(op.args[0])):
                sources = [var for var in sources[:1] if var is op.args[0]]
            for out in filter(holds_memory, op.outs):
                for source in sources:
                    self.groups.join(source, out)
                if len(sources) == 1:
                    self.base[out] = sources[0]
                    self.views[sources[0]].append(out)
                else:
                    for source in sources:
                        self._share(source, out, op)

    def _keep_for_pullbacks(self, body: Block) -> None:
        """What follows a pause may run many times, so it can take nothing from before."""
        for position, node in enumerate(body.nodes):
            if isinstance(node, Op) and node.function is intrinsics.pause:
                self.borrowed.update(map(self.root, free_variables(Block(body.nodes[position + 1 :]))))

    def _transfers(self, node: If | Loop) -> Iterator[Transfer]:
        if isinstance(node, Loop):
            self.escaping.update(node.operands())
            yield node.initial, node.body.params, self.liveness.at[node], node
        for block in node.blocks():
            self.escaping.update(variables(block.results))
            yield block.results, block.params or node.outs, self.liveness.end[block], node

    def _share(self, source: Var, destination: Var, node: Node) -> None:
        self.shared.join(self.root(source), destination)
        self.borrowed.update((self.root(source), destination))
        self.sharings.append((destination, node))

    def _settle(self, transfers: list[Transfer]) -> None:
        moves: list[tuple[Var, Var, Node]] = []
        for sources, destinations, point, node in transfers:
            roots = [self.root(source) for source in sources if holds_memory(source)]
            for source, destination in zip(sources, destinations, strict=True):
                if holds_memory(source):
                    self.groups.join(source, destination)
                    if roots.count(self.root(source)) == 1 and self._is_last_holder(source, point):
                        moves.append((source, destination, node))
                    else:
                        self._share(source, destination, node)
            if isinstance(node, Loop) and sources is node.initial:
                for param, out in zip(node.body.params, node.outs, strict=True):
                    if holds_memory(param):
                        self.groups.join(param, out)
                        moves.append((param, out, node))
        # What is borrowed cannot be given away.
        while lent := [move for move in moves if self.root(move[0]) in self.borrowed]:
            moves = [move for move in moves if self.root(move[0]) not in self.borrowed]
            for move in lent:
                self._share(*move)

    def root(self, var: Var) -> Var:
        while var in self.base:
            var = self.base[var]
        return var

    def family(self, var: Var) -> list[Var]:
        """A variable and the views taken of it, at any remove."""
        members = [var]
        for member in members:
            members += self.views.get(member, ())
        return members

    def _is_last_holder(self, var: Var, point: Point) -> bool:
        whole = var not in self.base or self.is_sole_view(var)
        return whole and not any(self.liveness.is_live_after(v, point) for v in self.family(self.root(var)))

    def is_sole_view(self, var: Var) -> bool:
        """Whether it is the only way left to reach a temporary, so that a view and a copy are alike."""
        base = self.base[var]
        if base.op is None or len(self.liveness.uses[base]) != 1:
            return False
        same_block = self.liveness.defined[base].inside == self.liveness.defined[var].inside
        writable = var.op is not None and (var.op.alias is Alias.VIEW or var.op.function in _WRITABLE)
        return (
            same_block
            and writable
            and (self.is_sole_view(base) if base in self.base else base not in self.borrowed)
        )

    def can_take(self, var: Var, op: Op) -> bool:
        """Whether an operation may keep or overwrite this operand, because nothing else will see it."""
        root = self.root(var)
        return root not in self.borrowed and self._is_last_holder(var, self.liveness.at[op])

    def writes(self, var: Var) -> list[Op]:
        """The stores that may ever reach this variable's memory."""
        return self._writes.get(self.groups.find(var), []) if holds_memory(var) else []

    def is_written(self, var: Var) -> bool:
        """Whether a store reaches its root directly, rather than after the array has moved on."""
        root = self.root(var)
        return any(self.root(store.args[0]) is root for store in self.writes(var))

    def is_written_after(self, var: Var, point: Point) -> bool:
        """Whether what a variable holds just before a point may be changed there or later."""
        root = self.root(var)
        for store in self.writes(var):
            since = root if self.root(store.args[0]) is root and not self._moves_on(root) else None
            if self.liveness.at[store] is point or self.liveness.may_follow(
                point, self.liveness.at[store], since
            ):
                return True
        return False

    def _moves_on(self, root: Var) -> bool:
        return root.op is None or any(var in self.escaping for var in self.family(root))

    def is_written_while_live(self, memory: Var, reader: Var) -> bool:
        """Whether `memory` may change while `reader`, or a view of it, is still to be read."""
        family = self.family(reader)
        for store in self.writes(memory):
            point = self.liveness.at[store]
            if store.args[0] in family or any(self.liveness.is_live_after(var, point) for var in family):
                return True
        return False

    def unsafe_sharing(self) -> Node | None:
        """Where two roots come to share memory that is written while the second may still be read."""
        stores: defaultdict[object, list[Op]] = defaultdict(list)
        for store in self.stores:
            stores[self.shared.find(self.root(store.args[0]))].append(store)
        for destination, node in self.sharings:
            readers = self.family(destination)
            for store in stores[self.shared.find(destination)]:
                point = self.liveness.at[store]
                if store.args[0] in readers:
                    return node
                if any(self.liveness.is_live_after(var, point) for var in readers) and not self._is_newer(
                    store, destination
                ):
                    return node
        return None

    def _is_newer(self, store: Op, holder: Var) -> bool:
        """Whether the array written was made after `holder` got its own, as on a later pass of a loop."""
        root, defined = self.root(store.args[0]), self.liveness.defined
        return (
            root.op is not None and root.op.alias is Alias.FRESH and defined[root].time > defined[holder].time
        )
