"""Lowers a region of the typed IR, with its loops, branches and tapes, to the loop IR of one kernel."""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from adgen.analysis.aliasing import Memory
from adgen.backends.nests.loops import (
    INDEX,
    Affine,
    Apply,
    Bail,
    Buffer,
    Control,
    Expr,
    Load,
    Nest,
    Raw,
    Statement,
    Whole,
    all_statements,
)
from adgen.backends.numba import contractions
from adgen.backends.numba.carrying import Carrying, Lessons, Retry
from adgen.backends.numba.emitter import ONE, SHORT, ZERO, Array, Unsupported
from adgen.backends.numba.operations import can_lower
from adgen.backends.numba.tapes import Column, IncomingTape, OutgoingTape, Tape
from adgen.backends.numba.threads import WORKSPACE
from adgen.ir import intrinsics
from adgen.ir.nodes import Block, If, Loop, Node, Op, Var, all_blocks, free_variables, made_by, variables
from adgen.ir.types import Dim
from adgen.runtime import helpers


@dataclass
class Kernel:
    params: list[Buffer]
    body: list[Statement]
    canonical: Callable[[Affine], Affine]  # gives lengths that are checked to be equal the same formula
    outgoing: dict[Var, list[Column]]  # the tapes whose arrays follow its other results
    tries_unguarded: bool = False  # it tests its results for NaN, so it can do without the guards at first


def always_raises(block: Block) -> bool:
    """The kernel leaves such a block to NumPy, whatever it holds."""
    last = block.nodes[-1] if block.nodes else None
    return isinstance(last, Op) and last.function is intrinsics.throw


class _Lowering(Carrying):
    def __init__(
        self, region: Block, memory: Memory, lessons: Lessons, callback: Callable[[Op], str]
    ) -> None:
        super().__init__(memory, lessons, callback)
        self.tapes: dict[Var, Tape] = {}
        self.outgoing: dict[Var, OutgoingTape] = {}
        # The loops and the scopes around where each tape starts. It is empty again after each pass of those.
        self.tape_starts: dict[Var, tuple[int, int]] = {}
        self.trips: list[Affine | None] = []  # of the enclosing loops, where known on entry
        self.uses = Counter(
            var
            for b in all_blocks(region)
            for part in (*(n.operands() for n in b.nodes), variables(b.results))
            for var in part
        )

    def declare(self, var: Var, *, is_written: bool) -> Buffer:
        own = var.type
        assert own.dtype is not None
        buffer = Buffer(var.name or "x", own.dtype, given=True, pinned=True, named=True)
        if own.dims:
            self.measured(var, buffer)
            for axis, length in enumerate(buffer.dims):
                self.assume_equal(self.lessons.short.get((var, axis), length), length)
            buffer.dims = tuple(map(self.canonical, buffer.dims))
            self.values[var] = Array.over(buffer)
            self.written_inputs.update([buffer] if is_written else ())
        elif own.is_array and is_written:
            raise Unsupported
        else:
            given: Expr = Apply("{}[()]", (Whole(buffer),)) if own.is_array else Whole(buffer)
            self.values[var] = Array.over(self.let(Apply(own.dtype.type, (given,)), own.dtype, buffer.hint))
        return buffer

    def learn_short_axes(self, inputs: list[Var]) -> None:
        """Known from the start, they are unrolled throughout."""
        found = {
            (var, axis): settled
            for var in inputs
            for axis, length in enumerate(self.values[var].dims)
            if length.terms
            and not (settled := self.canonical(length)).terms
            and 1 < settled.constant <= SHORT
        }
        if not found.keys() <= self.lessons.short.keys():
            self.lessons.short |= found
            raise Retry

    def block(self, block: Block) -> None:
        nodes = block.nodes
        if always_raises(block):
            self.bail_if(True)
            return
        for position, node in enumerate(nodes):
            if isinstance(node, Loop):
                self._loop(node)
            elif isinstance(node, If):
                self._branch(node)
            elif not self._adds_product(
                node, nodes[position + 1 : position + 2], nodes[position - 1 : position]
            ):
                self._operation(node, block)

    def _is_product_for(self, op: Node, store: Node) -> bool:
        if not (
            isinstance(op, Op)
            and isinstance(store, Op)
            and op.function is operator.matmul
            and store.function is intrinsics.add_to
        ):
            return False
        if (
            store.args[1] is not ...
            or store.args[2] is not op.out
            or self.uses[op.out] != 1
            or not store.context.derivative
        ):
            return False
        target = self.values[store.args[0]]
        operands = [self.values[var] for var in op.operands()]
        is_apart = all(x.buffer is not target.buffer and len(x.dims) == 2 for x in operands)
        return (
            is_apart
            and target.is_whole
            and target.dtype == op.out.type.dtype
            and target.buffer not in self.written_inputs
        )

    def _adds_product(self, op: Op, after: list[Node], before: list[Node]) -> bool:
        """`W_b += a @ b` is one call of BLAS."""
        if before and self._is_product_for(product := before[0], op):
            assert isinstance(product, Op)
            target = self.values[op.args[0]]
            a, b = map(self.value, product.args)
            contractions.matmul(self, a, b, target.dtype, "", target, adds=True)
            return True
        return (
            bool(after)
            and isinstance(after[0], Op)
            and after[0].function is intrinsics.add_to
            and after[0].args[0] in self.values
            and self._is_product_for(op, after[0])
        )

    def _operation(self, op: Op, block: Block) -> None:
        if op.function is intrinsics.push:
            self._push(op, block)
        elif op.function is intrinsics.pop:
            self.values.update(
                zip(op.outs, self.tapes[op.args[0]].pop([out.name for out in op.outs]), strict=True)
            )
        elif op.function is intrinsics.new_tape:
            self.tape_starts[op.out] = len(self.trips), self.depth
        elif op in self.lessons.in_python or not can_lower(op):
            self.values.update(zip(op.outs, self.in_python(op), strict=True))
        else:
            try:
                found = self.lower(op)
            except Unsupported:
                self.lessons.in_python.add(op)
                raise Retry from None
            results = found if isinstance(found, list) else [found] if found and op.outs else []
            for out, result in zip(op.outs, results, strict=True):
                is_loose = self.memory.writes(out) and result.buffer is None
                self.values[out] = self.copy(result, out.name) if is_loose else result

    def _push(self, op: Op, block: Block) -> None:
        loops, depth = self.tape_starts[op.args[0]]
        tape = self.tapes[op.args[0]] = self.outgoing.get(op.args[0]) or Tape(self, depth)
        capacity = None
        may_be_rare = not op.context.derivative and self.depth > len(self.trips)  # a user's, in a branch
        if None not in (filling := self.trips[loops:]) and not may_be_rare:
            capacity = self.product([trips for trips in filling if trips is not None])
        own = {out for node in block.nodes if isinstance(node, Op) for out in node.outs}
        temporaries = {
            x.buffer
            for var in op.args[1:]
            if var in own
            and (x := self.values[var]).buffer
            and x.buffer.depth == self.depth
            and not x.buffer.given
        }
        saved = [(self.values[var], var.name, bool(made_by(var, helpers.outline))) for var in op.args[1:]]
        tape.push(
            saved, capacity, {buffer for buffer in temporaries if buffer and buffer not in self.carriers}
        )

    def _finish(self, block: Block, statements: list[Statement]) -> None:
        for node in block.nodes:
            if isinstance(node, Op) and node.function is intrinsics.push:
                self.tapes[node.args[0]].finish(statements)

    def _branch(self, node: If) -> None:
        condition, depth = self.value(node.condition).value, self.depth
        if always_raises(node.then) and not (node.otherwise.nodes or node.outs):
            return self.add(Bail(condition))
        carriers: list[Buffer] = []
        clauses = []
        for block, head in zip(
            node.blocks(), (Apply("if {}:", (condition,)), Apply("else:", ())), strict=True
        ):
            with self.scope(is_branch=True) as statements:
                self.block(block)
                if block is node.then:
                    carriers = [
                        self.new_carrier(out, self.value(x))
                        for out, x in zip(node.outs, block.results, strict=True)
                    ]
                self.hand_over(block.results, node.outs, carriers, depth)
                self._finish(block, statements)
            clauses.append((head, statements))
        self.add(Control(clauses if clauses[1][1] else clauses[:1]))
        self.receive(node.outs, carriers)

    def _steps(self, node: Loop, index: Buffer) -> tuple[Apply, Affine | None]:
        """The head of a counted loop, and its trip count."""
        assert node.bounds
        start, stop, step = map(self.count, node.bounds)
        if step.terms or not step.constant:
            self.bail_if(Apply(operator.eq, (step, ZERO)))
        elif step.constant > 0:
            index.low, index.high = start, stop - 1
        else:
            index.low, index.high = stop + 1, start
        if step in (1, -1):
            trips = self.at_least_zero((stop - start) * step.constant)
        else:
            self.strided.add(index)
            trips = Affine.of(self.let(Apply(len, (Apply(range, (start, stop, step)),)), INDEX, "trips"))
            trips.variables[0].low = ZERO
        if node.backwards:
            last = stop - step if step in (1, -1) else start + self.product([trips - 1, step])
            start, stop, step = last, start - step, step * -1
        bounds = (start, stop, step) if step != ONE else (stop,) if start == 0 else (start, stop)
        return Apply("for {} in {}:", (Load(index), Apply(range, bounds))), trips if not self.depth_of(
            trips
        ) and not node.running else None

    def _keep_whole(self, outer: list[Var]) -> None:
        """Nothing fills an empty array before a loop, so it would look as if each pass made it afresh."""
        for x in (self.values[var] for var in outer if var in self.values):
            if x.buffer and x.buffer in self.empties:
                x.buffer.pinned = x.buffer.lasts = True

    def _loop(self, node: Loop) -> None:
        body, depth = node.body, self.depth
        self._keep_whole(free_variables(body))
        carriers = [
            self.new_carrier(param, self.value(x)) for param, x in zip(body.params, node.initial, strict=True)
        ]
        self.hand_over(node.initial, body.params, carriers, depth)
        index = Buffer(node.index.name or "step", INDEX, depth=depth + 1)
        running = Load(carriers[body.params.index(node.running)]) if node.running else None
        head, trips = (
            self._steps(node, index) if node.bounds else (Apply("while {}:", (running or True,)), None)
        )
        self.values[node.index] = Array.filled(Affine.of(index), INDEX)
        self.trips.append(trips)
        with self.scope() as statements:
            self.receive(body.params, carriers)
            self.block(body)
            self.hand_over(body.results, body.params, carriers, depth)
            self._finish(body, statements)
            if running and node.bounds:
                self.add(Raw(Apply("if not {}: break", (running,)), is_exit=True))
        self.trips.pop()
        self.add(Control([(head, statements)], index))
        self.receive(node.outs, carriers)

    def results(self, outputs: list[Var]) -> list[Expr]:
        """Each array leaves in memory of its own."""
        found: list[Expr] = []
        for var in outputs:
            x = self.values[var]
            if not x.dims:
                found.append(x.value)
                continue
            is_own = (
                x.is_whole
                and x.buffer
                and Whole(x.buffer) not in found
                and not x.buffer.base
                and x.buffer not in self.swapped
                and not x.buffer.is_input
            )
            found.append(Whole(self.whole(x if is_own else self.copy(x, var.name))))
        return found


def lower_region(
    region: Block,
    written: list[Var],
    memory: Memory,
    callback: Callable[[Op], str],
    incoming: dict[Var, list[Column]],
    outgoing: list[Var],
    lengths: dict[Dim, int],
) -> Kernel:
    """The kernel takes the region's params, and then the tapes. Raises `Unsupported` to stay in NumPy."""
    axes = (((var, axis), dim) for var in region.params for axis, dim in enumerate(var.type.dims))
    lessons = Lessons(set(), set(), {axis: Affine(lengths[dim]) for axis, dim in axes if dim in lengths})
    while True:
        lowering = _Lowering(region, memory, lessons, callback)
        try:
            params = [lowering.declare(var, is_written=var in written) for var in region.params]
            for var, columns in incoming.items():
                tape = lowering.tapes[var] = IncomingTape(lowering)
                params += tape.declare(columns, functools.partial(lowering.declare, is_written=False))
            lowering.outgoing = {var: OutgoingTape(lowering) for var in outgoing}
            lowering.block(region)
            lowering.learn_short_axes(region.params)
            results = lowering.results(region.results)
            results += [result for tape in lowering.outgoing.values() for result in tape.results()]
        except Retry:
            continue
        outermost = lowering.scopes[0]
        body = [
            *outermost.statements,
            Raw(Apply(f"return ({'{}, ' * len(results)})", tuple(results)), is_exit=True),
        ]
        for statement in all_statements(body):
            if isinstance(statement, Nest):  # it may have been emitted before two lengths were found equal
                statement.key = lowering.canonical(statement.extent)
        kept = {var: tape.columns for var, tape in lowering.outgoing.items()}
        return Kernel([WORKSPACE, *params], body, lowering.canonical, kept)
