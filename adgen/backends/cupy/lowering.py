"""Describes a block in the loop IR, for the passes that the Numba backend also runs.

y = np.exp(x)           for thread in range(extent):
                            y[thread] = exp(x[thread])
z = y @ w               z = matmul(y, w)

A kernel broadcasts its inputs itself, so each operation that one could hold is a nest with a single loop, and
its statement applies the operation's own node. Any other node is an opaque statement.
"""

from collections.abc import Collection

from adgen.analysis import traits
from adgen.backends.cupy.groups import ends_a_kernel, is_elementwise, is_store_in_a_view, is_sum_along_axes
from adgen.backends.cupy.placement import Placement, has_outside_effect
from adgen.backends.nests.loops import (
    INDEX,
    Affine,
    Apply,
    Buffer,
    Expr,
    Load,
    Nest,
    Raw,
    Statement,
    Store,
    Whole,
)
from adgen.ir.nodes import Block, Node, Op, Var, all_ops, free_variables, substitute, variables
from adgen.ir.types import Type, fills

Layout = tuple[bool, ...]  # for each axis, whether its length is sure to be 1


def layout_of(own: Type) -> Layout:
    return tuple(dim == 1 for dim in own.dims)


def read_by(node: Node) -> list[Var]:
    return node.operands() + [var for block in node.blocks() for var in free_variables(block)]


def _targets(node: Node) -> list[Var]:
    """The arrays that it writes to."""
    ops = all_ops(Block([node]))
    stores = [op for op in ops if op.function in traits.STORES or op.function in traits.IN_PLACE]
    return [var for op in stores for var in variables(op.args[0])]


def _read_by_element(op: Op) -> list[Var]:
    """Of an operation in a kernel, the operands of which each thread reads one element."""
    is_store = ends_a_kernel(op) and not op.outs
    return [op.args[2]] if is_store else traits.values_read(op)


class Lowered:
    def __init__(self, block: Block, placement: Placement, on_host: Collection[Op]) -> None:
        self._block, self._placement = block, placement
        self._read = {var for node in block.nodes for var in read_by(node)}.union(variables(block.results))
        ops = (node for node in block.nodes if isinstance(node, Op) and node not in on_host)
        self.fusable = set(filter(self._can_fuse, ops))
        self._lend_shapes()
        self.variables: dict[Buffer, Var] = {}
        self._buffers: dict[Var, Buffer] = {}
        self._extents: dict[Layout, Affine] = {}
        written = (var for node in block.nodes for var in _targets(node))
        self._memory = {part: Buffer("memory", INDEX) for var in written for part in placement.memory_of(var)}
        self._order = Buffer("order", INDEX)  # opaque statements write it, and so never change places
        self._outside = Buffer("outside", INDEX)  # what the caller sees, and may change when it runs
        self.body: list[Statement] = [
            self._nest(node) if isinstance(node, Op) and node in self.fusable else self._opaque(node)
            for node in block.nodes
        ]
        self.body.append(Raw(Apply(None, self._whole(variables(block.results))), (self._order,)))

    def _can_fuse(self, op: Op) -> bool:
        if not self._read.issuperset(op.outs):
            return False
        if any(action == "raise" for _, action in op.context.errstate):  # it is refused, at its own line
            return False
        placement = self._placement
        return is_elementwise(op, placement) or is_sum_along_axes(op) or is_store_in_a_view(op, placement)

    def _lend_shapes(self) -> None:
        """Where only the shape and dtype of a result are read, an array that is stored anyway stands in."""
        nodes = self._block.nodes
        stored, computed_with = set(variables(self._block.results)), set()
        for node in nodes:
            if isinstance(node, Op) and node in self.fusable:
                computed_with.update(_read_by_element(node))
                stored.update(_targets(node))
            else:
                stored.update(traits.values_read(node) if isinstance(node, Op) else read_by(node))
        stand_ins: dict[Var, Var] = {}
        fleeting: set[Var] = set()
        for op in (node for node in nodes if isinstance(node, Op)):
            if (position := traits.SHAPE_ONLY.get(op.function)) is not None:
                lent = substitute(op.args[position], stand_ins)
                op.args = (*op.args[:position], lent, *op.args[position + 1 :])
            if op not in self.fusable or ends_a_kernel(op) or op.out in stored:
                continue
            fleeting.add(op.out)
            alike = [stand_ins.get(var, var) for var in op.operands() if _is_alike(var.type, op.out.type)]
            if op.out in computed_with and (found := [var for var in alike if var not in fleeting]):
                stand_ins[op.out] = found[0]

    def _buffer(self, var: Var) -> Buffer:
        if var not in self._buffers:
            self._buffers[var] = buffer = Buffer(var.name, INDEX, (Affine(),))
            self.variables[buffer] = var
        return self._buffers[var]

    def _whole(self, read: list[Var]) -> tuple[Whole, ...]:
        buffers = list(map(self._buffer, read))
        for buffer in buffers:
            buffer.pinned = True
        return tuple(map(Whole, buffers))

    def _memory_of(self, listed: list[Var]) -> list[Buffer]:
        """Only that which the block writes to."""
        parts = (part for var in listed for part in self._placement.memory_of(var))
        return [self._memory[part] for part in parts if part in self._memory]

    def _opaque(self, node: Node) -> Raw:
        writes = [self._order, *map(self._buffer, node.outs), *self._memory_of(_targets(node))]
        if any(map(has_outside_effect, all_ops(Block([node])))):
            writes.append(self._outside)
        # It may raise, so it keeps its place among the stores.
        reads = (*self._whole(read_by(node)), *map(Whole, self._memory.values()))
        return Raw(Apply(node, reads), tuple(writes))

    def _nest(self, op: Op) -> Nest:
        thread = Buffer("thread", INDEX)
        element, operands = (Affine.of(thread),), _read_by_element(op)
        others = op.operands()
        for var in operands:
            others.remove(var)
        reads: list[Expr] = [Load(self._buffer(var), element) for var in operands]
        reads += [*self._whole(others), *map(Whole, self._memory_of(op.operands())), Whole(self._outside)]
        value = Apply(op, tuple(reads))
        if not ends_a_kernel(op):
            domain, store = op.out, Store(Load(self._buffer(op.out), element), value)
        elif op.outs:
            domain, store = (
                op.args[0],
                Store(Load(self._buffer(op.out), (Affine(),)), value, accumulates=True),
            )
        else:
            (memory,) = self._memory_of(_targets(op))
            domain, store = op.args[2], Store(Load(Buffer("view", INDEX, given=True, base=memory)), value)
        extent = self._extents.setdefault(layout_of(domain.type), Affine.of(Buffer("extent", INDEX)))
        return Nest(thread, extent, [store], key=extent)


def _is_alike(operand: Type, result: Type) -> bool:
    is_array = operand.is_array and bool(result.ndim)
    return is_array and operand.same_dtype(result) and fills(operand.shape, result.shape)
