"""Has the passes in `nests/` gather a block's operations, and reads each kernel's group off their result.

shifted = x - top                   shifted, weights = weights_kernel(x, top)
weights = np.exp(shifted)
x_b[1:] += y_b * weights            x_b_kernel(y_b, weights, x_b[1:])
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from adgen.backends.cupy import cuda
from adgen.backends.cupy.groups import Group, arguments_of, ends_a_kernel, equal_shapes, has_room_for
from adgen.backends.cupy.lowering import Lowered, layout_of, read_by
from adgen.backends.cupy.placement import Placement
from adgen.backends.nests.fusion import Limit, fuse
from adgen.backends.nests.loops import Apply, Buffer, Expr, Nest, Raw, Statement, Store, expressions, reads_of
from adgen.backends.nests.pruning import remove_unread
from adgen.backends.nests.recomputing import Costs, Path, recompute
from adgen.ir.nodes import Block, Node, Op, Var, variables
from adgen.runtime import helpers

_LONGEST_PIECE = 256  # nodes: the passes take time that grows with the square of it
_GUARDED = (helpers.chain, helpers.chain_over)


def _applied(expr: Expr) -> Iterator[Op]:
    if isinstance(expr, Apply):
        yield expr.function
        for arg in expr.args:
            yield from _applied(arg)


class _Contents(NamedTuple):
    """What a nest holds. Those of two nests are joined without going through their statements again."""

    stores: set[Statement]
    ops: set[Op]
    made: set[Var]
    inputs: set[Var]
    kept: list[Buffer]  # those that it fills and something else reads

    @staticmethod
    def of(store: Statement) -> "_Contents":
        assert isinstance(store, Store)
        ops = set(_applied(store.value))
        made = {out for op in ops for out in op.outs}
        inputs = {var for op in ops for var in arguments_of(op)} - made
        return _Contents({store}, ops, made, inputs, [store.target.buffer])


class _Fuser:
    def __init__(self, block: Block, lowered: Lowered) -> None:
        self.body, self.variables = lowered.body, lowered.variables
        self.positions = {node: position for position, node in enumerate(block.nodes)}
        self.readers: defaultdict[Buffer, set[Statement]] = defaultdict(set)
        self._shapes = equal_shapes(lowered.fusable)
        self._endings = set(filter(ends_a_kernel, lowered.fusable))
        self._known: dict[tuple[Nest, int], _Contents] = {}  # by a nest and its length, which only grows

    def run(self) -> None:
        self._find_readers()
        self._fuse(self._feeds)
        if recompute(self.body, _DeviceCosts(self)):
            remove_unread(self.body)
            self._find_readers()
            self._fuse(self._feeds)
        # Two kernels that merely have one shape are joined last, since that can keep a value in memory.
        self._fuse(self._fit_a_kernel)

    def _find_readers(self) -> None:
        self.readers.clear()
        self._known.clear()
        for outer in self.body:
            for statement in outer.body if isinstance(outer, Nest) else [outer]:
                for buffer in set().union(*map(reads_of, expressions(statement))):
                    self.readers[buffer].add(statement)

    def _fuse(self, allows: Limit) -> None:
        """From the end, so that when an operation joins a kernel, it is known what else needs its result."""
        self.body.reverse()
        fuse(self.body, allows)
        self.body.reverse()
        for nest in (statement for statement in self.body if isinstance(statement, Nest)):
            nest.body.sort(key=self._position)

    def _position(self, store: Statement) -> int:
        assert isinstance(store, Store)
        return self.positions[next(_applied(store.value))]

    def _joined(self, *parts: _Contents) -> _Contents:
        stores = set().union(*(part.stores for part in parts))
        ops = set().union(*(part.ops for part in parts))
        made = set().union(*(part.made for part in parts))
        inputs = set().union(*(part.inputs for part in parts)) - made
        kept = [buffer for part in parts for buffer in part.kept if not self.readers[buffer] <= stores]
        return _Contents(stores, ops, made, inputs, kept)

    def _contents(self, nest: Statement) -> _Contents:
        assert isinstance(nest, Nest)
        return self._joined(*map(_Contents.of, nest.body))

    def _remembered(self, nest: Nest) -> _Contents:
        key = nest, len(nest.body)
        if key not in self._known:
            self._known[key] = self._contents(nest)
        return self._known[key]

    def group(self, nest: Statement) -> Group:
        contents = self._contents(nest)
        ops = sorted(contents.ops, key=self.positions.__getitem__)
        kept = {self.variables[buffer] for buffer in contents.kept}
        return Group(ops, [out for op in ops for out in op.outs if out in kept])

    def _fit_a_kernel(self, later: Nest, earlier: Nest) -> bool:
        """A kernel gives arrays of one shape, or else one sum or one store and nothing besides."""
        both = self._joined(self._remembered(later), self._remembered(earlier))
        self._known[later, len(both.stores)] = both
        outputs = [self.variables[buffer] for buffer in both.kept]
        if endings := both.ops & self._endings:
            root = max(both.ops, key=self.positions.__getitem__)
            is_shaped = endings == {root} and outputs == root.outs
        else:  # CuPy broadcasts all the inputs together, and gives that shape to every output
            is_shaped = len({self._shapes.find(var.type.shape) for var in outputs}) == 1
        return is_shaped and has_room_for(both.inputs.union(outputs))

    def _feeds(self, later: Nest, earlier: Nest) -> bool:
        stores, filled = self._remembered(later).stores, self._remembered(earlier).kept
        is_read = any(not self.readers[buffer].isdisjoint(stores) for buffer in filled)
        return is_read and self._fit_a_kernel(later, earlier)


class _DeviceCosts(Costs):
    def __init__(self, fuser: _Fuser) -> None:
        self.variables, self.group = fuser.variables, fuser.group

    def is_cheap(self, function: Any) -> bool:
        return cuda.is_cheap(function)

    def pays(self, buffer: Buffer, sources: Collection[Buffer], home: Path, reads: list[Path]) -> bool:
        """Counts the passes over memory. An array that is broadcast comes from the cache."""
        kernels = {path[0] for path in reads}
        inputs = [self.variables[source] for source in sources if source in self.variables]
        groups = map(self.group, kernels)
        if not all(has_room_for({*group.inputs, *group.outputs, *inputs}) for group in groups):
            return False
        layout = layout_of(self.variables[buffer].type)
        arrays = sum(layout_of(var.type) == layout for var in inputs)
        readers = sum(_key(kernel) == _key(home[0]) for kernel in kernels)
        to_store = 1 + arrays if len(self.group(home[0]).outputs) == 1 else 1
        return arrays * readers <= to_store + readers


def _key(nest: Statement) -> object:
    assert isinstance(nest, Nest)
    return nest.key


def _pieces(block: Block) -> list[Block]:
    """The results of each are what is read after it."""
    pieces, read_later = [], set(variables(block.results))
    for start in reversed(range(0, len(block.nodes), _LONGEST_PIECE)):
        nodes = block.nodes[start : start + _LONGEST_PIECE]
        pieces.append(Block(nodes, [out for node in nodes for out in node.outs if out in read_later]))
        read_later.update(var for node in nodes for var in read_by(node))
    return pieces[::-1]


def fused(block: Block, placement: Placement, on_host: Collection[Op]) -> list[Node | Group]:
    """The block's nodes in their new order, with a group wherever a kernel saves a launch."""
    return [part for piece in _pieces(block) for part in _fused_piece(piece, placement, on_host)]


def _fused_piece(block: Block, placement: Placement, on_host: Collection[Op]) -> Iterator[Node | Group]:
    fuser = _Fuser(block, Lowered(block, placement, on_host))
    fuser.run()
    for statement in fuser.body[:-1]:
        if isinstance(statement, Raw):
            yield statement.code.function
        else:
            group = fuser.group(statement)
            # Without a kernel, a guarded product takes several launches.
            yield group if len(group.ops) > 1 or group.root.function in _GUARDED else group.root
