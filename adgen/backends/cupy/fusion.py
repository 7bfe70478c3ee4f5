"""Has the passes in `nests/` gather a block's operations, and reads each kernel's group off their result.

shifted = x - top                   shifted, weights = weights_kernel(x, top)
weights = np.exp(shifted)
x_b[1:] += y_b * weights            x_b_kernel(y_b, weights, x_b[1:])
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from adgen.backends.cupy import cuda
from adgen.backends.cupy.groups import Group
from adgen.backends.cupy.lowering import Lowered, layout_of, read_by
from adgen.backends.cupy.placement import Placement
from adgen.backends.nests.fusion import Limit, fuse
from adgen.backends.nests.loops import Apply, Buffer, Expr, Nest, Raw, Statement, Store, expressions, reads_of
from adgen.backends.nests.pruning import remove_unread
from adgen.backends.nests.recomputing import Costs, Path, recompute
from adgen.ir.nodes import Block, Node, Op, variables
from adgen.runtime import helpers

_LONGEST_PIECE = 256  # nodes: the passes take time that grows with the square of it
_GUARDED = (helpers.chain, helpers.chain_over)


def _applied(expr: Expr) -> Iterator[Op]:
    if isinstance(expr, Apply):
        yield expr.function
        for arg in expr.args:
            yield from _applied(arg)


def _stores(*nests: Statement) -> list[Store]:
    bodies = (nest.body for nest in nests if isinstance(nest, Nest))
    return [statement for body in bodies for statement in body if isinstance(statement, Store)]


class _Fuser:
    def __init__(self, block: Block, lowered: Lowered) -> None:
        self.body, self.variables = lowered.body, lowered.variables
        self.positions = {node: position for position, node in enumerate(block.nodes)}
        self.readers: defaultdict[Buffer, set[Statement]] = defaultdict(set)

    def run(self) -> None:
        self._fuse(self._feeds)
        self._find_readers()
        recompute(self.body, _DeviceCosts(self))
        remove_unread(self.body)
        # Two kernels that merely have one shape are joined last, since that can keep a value in memory.
        self._fuse(self._feeds)
        self._fuse(self._fit_a_kernel)

    def _find_readers(self) -> None:
        self.readers.clear()
        for outer in self.body:
            for statement in outer.body if isinstance(outer, Nest) else [outer]:
                for buffer in set().union(*map(reads_of, expressions(statement))):
                    self.readers[buffer].add(statement)

    def _fuse(self, allows: Limit) -> None:
        """From the end, so that when an operation joins a kernel, it is known what else needs its result."""
        self._find_readers()
        self.body.reverse()
        fuse(self.body, allows)
        self.body.reverse()
        for nest in (statement for statement in self.body if isinstance(statement, Nest)):
            nest.body.sort(key=self._position)

    def _position(self, store: Statement) -> int:
        assert isinstance(store, Store)
        return self.positions[next(_applied(store.value))]

    def group(self, *nests: Statement) -> Group:
        stores = _stores(*nests)
        ops = sorted({op for store in stores for op in _applied(store.value)}, key=self.positions.__getitem__)
        buffers = (store.target.buffer for store in stores)
        kept = {self.variables[buffer] for buffer in buffers if not self.readers[buffer].issubset(stores)}
        return Group(ops, [out for op in ops for out in op.outs if out in kept])

    def _fit_a_kernel(self, later: Nest, earlier: Nest) -> bool:
        return self.group(later, earlier).fits_a_kernel()

    def _feeds(self, later: Nest, earlier: Nest) -> bool:
        is_read = any(
            not self.readers[store.target.buffer].isdisjoint(later.body) for store in _stores(earlier)
        )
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
        if not all(self.group(kernel).has_room_for(inputs) for kernel in kernels):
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
