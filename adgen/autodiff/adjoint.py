"""The adjoint transformation: a reverse sweep, generated statement by statement.

The sweep reads the forward sweep's variables directly, even those of loop bodies; `saving` then adds the
tape. An operand that a later store overwrites is copied where it is read, so nothing is ever undone.
"""

import itertools
import operator
from collections.abc import Sequence

import numpy as np

from adgen.analysis import traits
from adgen.analysis.aliasing import Memory, holds_memory
from adgen.analysis.index_types import indexed_type, new_axes
from adgen.analysis.tapes import TAPING, tapes_in
from adgen.autodiff.adjoint_table import AdjointTable, never_repeats
from adgen.autodiff.admission import admit
from adgen.autodiff.algebra import Algebra, derivative_type, name_after, peel, twin
from adgen.autodiff.rerun import Rerun, count_passes
from adgen.errors import NotStatic
from adgen.ir import intrinsics
from adgen.ir.directives import Checkpoint
from adgen.ir.nodes import (
    Alias,
    Block,
    Callee,
    If,
    Loop,
    Node,
    Op,
    Operand,
    Var,
    all_blocks,
    all_ops,
    free_variables,
    type_of,
    variables,
)
from adgen.ir.types import INT, Kind, broadcast, fills
from adgen.rules.registry import PRIMITIVES, Primitive
from adgen.runtime import helpers


def _outermost_checkpoint(node: Node) -> Checkpoint | None:
    return node.context.checkpoints[0] if node.context.checkpoints else None


class Adjoint(AdjointTable):
    def __init__(
        self, algebra: Algebra, body: Block, memory: Memory, active: set[Var], *, exposed: Sequence[Var] = ()
    ) -> None:
        super().__init__(algebra, body, memory, active, exposed=exposed)
        self._tapes = tapes_in(body)
        self._reverse_tapes: dict[Var, Var] = {}  # which carry the adjoints of what a tape carries

    def sweep(self) -> None:
        """Appends the reverse of the body to the builder's block."""
        self._reverse(self.body)
        for block in all_blocks(self.body):
            empty = Block()
            around = [
                (self._before.get(n, empty).nodes, [n], self._after.get(n, empty).nodes) for n in block.nodes
            ]
            block.nodes = [node for parts in around for part in parts for node in part]

    def _reverse(self, block: Block) -> None:
        for tape in (out for node in block.nodes for out in node.outs if out in self._tapes):
            if self._active_slots(tape):
                self._reverse_tapes[tape] = self.emit(intrinsics.new_tape)
                name_after(self._reverse_tapes[tape], tape, "_b")
        for directive, group in itertools.groupby(block.nodes[::-1], _outermost_checkpoint):
            nodes = list(group)
            if directive and any(map(self._has_work, nodes)):
                from adgen.autodiff.checkpoints import reverse_call  # few programs have directives

                with self.builder.using(origin=nodes[-1].context.origin):
                    reverse_call(self, nodes[::-1], directive)
            else:
                self._reverse_nodes(nodes)

    def _reverse_nodes(self, nodes: list[Node]) -> None:
        for node in nodes:
            with self.builder.using(origin=node.context.origin):
                if isinstance(node, Loop):
                    self._loop(node)
                elif isinstance(node, If):
                    self._branch(node)
                elif node.function in traits.STORES:
                    self._store(node)
                elif node.function in TAPING:
                    self._taping(node)
                elif any(out in self.active for out in node.outs):
                    self._operation(node)

    def _active_slots(self, tape: Var) -> list[tuple[Var, Var]]:
        return [(pushed, popped) for pushed, popped in self._tapes[tape].slots() if popped in self.active]

    def _taping(self, op: Op) -> None:
        """The reverse of a pop is a push, and the other way round."""
        if not (slots := self._active_slots(op.args[0])):
            return
        tape, algebra = self._reverse_tapes[op.args[0]], self.algebra
        if op.function is intrinsics.pop:
            adjoints = [algebra.as_variable(self.take_or_zeros(popped)) for _, popped in slots]
            self.builder.perform(intrinsics.push, tape, *adjoints)
            return
        popped = self.builder.append(intrinsics.pop, (tape,), {}, [], unpacks=True)
        for pushed, _ in slots:
            popped.outs.append(self._twin(pushed))
            popped.outs[-1].op = popped
            self.contribute(pushed, popped.outs[-1])

    def _enter(self, blocks: Sequence[Block]) -> list[Var]:
        """Gives buffers to the outer arrays that these blocks read, and returns the outer scalars."""
        outer = dict.fromkeys(var for block in blocks for var in free_variables(block) if var in self.active)
        indexed = {
            op.args[0]
            for block in blocks
            for op in all_ops(block)
            if op.function is operator.getitem or op.function in traits.STORES or op.alias is Alias.VIEW
        }
        for var in outer:
            if (
                var.type.is_array
                or var.type.kind is Kind.OTHER
                or var in indexed
                or self._anchor(var) is not var
            ):
                with self.builder.using(origin=None):
                    self._buffer(self._anchor(var))
        return [var for var in outer if self._anchor(var) not in self.buffers]

    def _twin(self, x: Var) -> Var:
        return twin(x, "_b", named=True)

    def _has_work(self, node: Node) -> bool:
        ops = list(all_ops(Block([node])))
        stored = [op.args[0] for op in ops if op.function in traits.STORES]
        is_taping = any(self._active_slots(op.args[0]) for op in ops if op.function in TAPING)
        return is_taping or any(var in self.active for var in (*node.outs, *stored))

    def _branch(self, node: If) -> None:
        if not self._has_work(node):
            return
        seeds = [self.take(out) for out in node.outs]
        scalars = self._enter(node.blocks())
        pending = {var: self.values.pop(var) for var in scalars if var in self.values}
        reverse = If(node.condition, Block(), Block(), [], self.builder.context, reverses=node)
        for forward, block in zip(node.blocks(), reverse.blocks(), strict=True):
            with self.builder.inside(block):
                self.values.update(pending)
                for result, seed in zip(forward.results, seeds, strict=True):
                    if seed is not None:
                        self.contribute(result, seed)
                self._reverse(forward)
                block.results = [self.take_or_zeros(var) for var in scalars]
        for var, first, second in zip(scalars, reverse.then.results, reverse.otherwise.results, strict=True):
            reverse.outs.append(self._twin(var))
            self.values[var] = first if first is second else reverse.outs[-1]
        self.builder.block.nodes.append(reverse)

    def _bounds_as_run(self, node: Loop) -> tuple[Operand, Operand, Operand]:
        """For a loop that may end early, the range that it covered."""
        if node.running is None:
            assert node.bounds
            return node.bounds
        passes = count_passes(self.algebra.lowering, node)
        start, _, step = node.bounds or (0, None, 1)
        return start, passes.index_at(passes.count), step

    def _loop(self, node: Loop) -> None:
        body = node.body
        positions = [i for i, param in enumerate(body.params) if param in self.active]
        if not (positions or (body.nodes and self._has_work(node))):
            return
        if node.converges:
            raise NotStatic("it reverses the derivative of a fixed-point loop")
        with self.builder.using(origin=None):
            initial = [self.take_or_zeros(node.outs[i]) for i in positions]
            scalars = self._enter(node.blocks())
            initial += [self.take_or_zeros(var) for var in scalars]
        carried = [*(body.params[i] for i in positions), *scalars]
        block = Block(params=list(map(self._twin, carried)))
        sources = [node.initial[i] if type(node.initial[i]) is Var else node.outs[i] for i in positions]
        outs = list(map(self._twin, sources + scalars))
        for out, param in zip(outs, block.params, strict=True):
            out.name, out.namesake = param.name, param.namesake
            out.type = out.type if out.type.same_dtype(param.type) else param.type
        index = Var(INT, node.index.name, node.index.named)
        reverse = Loop(index, None, initial, block, outs, self.builder.context, backwards=not node.backwards)
        self.values.update(zip(scalars, block.params[len(positions) :], strict=True))
        seeds = dict(zip(positions, block.params, strict=False))
        if isinstance(node.directive, Checkpoint):
            self._checkpointed_passes(node, reverse, seeds, node.directive)
        elif node.directive:
            self._fixed_point_passes(node, reverse, seeds)
        else:
            self._stored_passes(node, reverse, seeds)
        with self.builder.inside(block):
            block.results[len(positions) : len(positions)] = map(self.take_or_zeros, scalars)
        self.builder.block.nodes.append(reverse)
        self.values.update(zip(scalars, outs[len(positions) :], strict=False))
        for i, out in zip(positions, outs, strict=False):
            if not reverse.converges or type_of(node.initial[i]).shape == node.body.params[i].type.shape:
                self.contribute(node.initial[i], out)

    def _stored_passes(self, node: Loop, reverse: Loop, seeds: dict[int, Var]) -> None:
        """Fills in the reverse loop. `seeds` has the adjoint of each active result of the body."""
        with self.builder.inside(reverse.body):
            for i, seed in seeds.items():
                self.contribute(node.body.results[i], seed)
            self._reverse(node.body)
            reverse.body.results = [self.take_or_zeros(node.body.params[i]) for i in seeds]
        reverse.bounds, reverse.reverses = self._bounds_as_run(node), node

    def _checkpointed_passes(
        self, node: Loop, reverse: Loop, seeds: dict[int, Var], directive: Checkpoint
    ) -> None:
        from adgen.autodiff.checkpoints import BinomialReverse

        schedule = BinomialReverse(self, node, directive)
        slot = Var(INT, "slot", named=True)
        with self.builder.inside(reverse.body):
            mapping, next_slot = schedule.advance(reverse.index, slot)
            reverse.body.results = [*self.sweep_again(schedule.rerun, mapping, seeds), next_slot]
        reverse.bounds, reverse.index.name, reverse.index.named = (0, schedule.passes.count, 1), "step", True
        reverse.initial.append(0)
        reverse.body.params.append(slot)
        reverse.outs.append(Var(INT, "slot", named=True))

    def _fixed_point_passes(self, node: Loop, reverse: Loop, seeds: dict[int, Var]) -> None:
        from adgen.autodiff.fixed_points import LastPass
        from adgen.autodiff.tangent import check_fixed_point

        last = LastPass(self.algebra, node, self.memory, self.active)
        passes = count_passes(self.algebra.lowering, node)
        with self.before(node):
            kept = self.kept_from_later_stores(last.rerun, node)
            last.save_start()
        with self.builder.inside(self._after[node]), self.builder.using(origin=None):
            last.save()
        check_fixed_point(last, passes, kept)
        reverse.bounds, reverse.backwards, reverse.converges = last.bounds(passes), False, True
        with self.builder.inside(reverse.body):
            reverse.body.results = self.sweep_again(last.rerun, kept | last.mapping(passes), seeds)

    def kept_from_later_stores(self, rerun: Rerun, first: Node) -> dict[Var, Operand]:
        """Copies of the arrays that some code only reads, and that are written after it has started."""
        point = self.memory.liveness.at[first]
        read = [var for var in rerun.free if holds_memory(var) and self._anchor(var) not in rerun.written]
        exposed = [var for var in read if self.memory.groups.find(var) in self._exposed]
        written = [var for var in read if var not in exposed and self.memory.is_written_after(var, point)]
        copies = {var: self.emit(helpers.snapshot, var) for var in written}
        return copies | {var: self.emit(helpers.preserve, var) for var in exposed}

    def sweep_again(
        self, rerun: Rerun, mapping: dict[Var, Operand], seeds: dict[int, Var], done: Checkpoint | None = None
    ) -> list[Operand]:
        """Reverses a new run of some code, in place of the original. Gives the seeded params' adjoints."""
        scalars = self._enter([rerun.block])
        copy = rerun.copy(self.builder, mapping, done)
        active = {mapping.get(var, var) for var in self.active}
        inner = Adjoint(self.algebra, copy, Memory(copy), active)
        for var in (out for node in rerun.block.nodes for out in node.outs):
            for outer_table, table in ((self.values, inner.values), (self.buffers, inner.buffers)):
                if var in outer_table:
                    table[mapping[var]] = outer_table.pop(var)
        for var in dict.fromkeys(rerun.free + rerun.written):
            if var in self.active and var not in scalars and not rerun.is_view_of_written(var):
                inner.buffers[mapping.get(var, var)] = self._buffer(var)
        with self.builder.inside(Block()) as reverse:
            for i, seed in seeds.items():
                inner.contribute(copy.results[i], seed)
            inner.sweep()
            adjoints = [inner.take_or_zeros(mapping[rerun.block.params[i]]) for i in seeds]
        self.builder.block.nodes += copy.nodes + reverse.nodes
        for var in scalars:
            if (adjoint := inner.take(mapping.get(var, var))) is not None:
                self.contribute(var, adjoint)
        return adjoints

    def _store(self, op: Op) -> None:
        target, index, value = op.args
        overwrites = op.function is operator.setitem
        if target not in self.active or not (overwrites or self._is_active(value)):
            return
        index, buffer, adjoint = self._as_it_was(op, index), self._buffer(target), None
        if self._is_active(value):
            if op.function is helpers.scatter_add or never_repeats(index):
                adjoint = self.algebra.copy(
                    buffer if index is ... else self.emit(operator.getitem, buffer, index)
                )
            else:
                adjoint = self.emit(helpers.last_writes, buffer, index)
        if overwrites:
            self.builder.perform(operator.setitem, buffer, index, 0)
        if adjoint is not None:
            selected = target.type if index is ... else indexed_type(target, index)
            ranks = value.type.ndim, selected.ndim
            if not overwrites or ranks[0] == 0 or (None not in ranks and ranks[0] <= ranks[1]):
                adjoint = self.algebra.reduce_to(adjoint, selected, value)
            elif value.type.shape != selected.shape:
                adjoint = self.emit(helpers.unbroadcast_stored, adjoint, value)
            self.contribute(
                value, self.algebra.negate(adjoint) if op.function is intrinsics.subtract_from else adjoint
            )

    def _operation(self, op: Op) -> None:
        adjoints = [self.take(out) for out in op.outs]
        if all(adjoint is None for adjoint in adjoints):
            return
        self.builder.span = op.span
        if op.function is operator.getitem:
            if self._is_active(op.args[0]):
                self._item(op, adjoints[0])
            return
        primitive = PRIMITIVES.get(op.function)
        if primitive is None or (bound := primitive.bind(op.args, op.kwargs)) is None:
            return  # passive until a store made it active
        moving = [
            name
            for name, x in bound.arguments.items()
            if primitive.differentiates(name) and self._is_active(x)
        ]
        if not moving:
            return
        args, kwargs, outs = self._as_it_was(op, (op.args, op.kwargs, tuple(op.outs)))
        for name in moving:
            x = bound.arguments[name]
            if rule := primitive.partials.get(name):
                operands = dict(zip(primitive.partials, args, strict=True), out=outs[0])
                partial = self.algebra.partial(rule, operands)
                # An adjoint that two operands share is computed anyway, and a minus sign alone may vanish.
                times = self.algebra.rescaled if len(moving) == 1 else self.algebra.times
                term = times(peel(adjoints[0]), partial)
                self.contribute(x, self._unbroadcast(term, adjoints[0], op.out, x))
            elif name in primitive.adjoints:
                self.contribute(x, self._by_hand(op, primitive, name, x, adjoints, (outs, args, kwargs)))
            else:
                self._transpose(
                    primitive.tangents[name], x, adjoints, outs if op.unpacks else outs[0], args, kwargs
                )

    def _item(self, op: Op, adjoint: Operand) -> None:
        x, index = op.args
        axes = new_axes(index, x.type.ndim) if x.type.is_array and x.type.ndim else []
        if axes and peel(adjoint) is adjoint and type_of(adjoint).ndim == op.out.type.ndim:
            self.contribute(x, self.algebra.without_axes(adjoint, axes))
        else:
            self._add_into(x, self._as_it_was(op, index), adjoint)

    def _unbroadcast(self, term: Operand, adjoint: Operand, out: Var, x: Var) -> Operand:
        """What `x` gets of a term, which is the peeled adjoint of `out` times a partial."""
        algebra = self.algebra
        if peel(adjoint) is not adjoint:
            own, whole = type_of(term).shape, out.type.shape
            x_is_whole = fills(x.type.shape, whole)
            if not (fills(own, whole) or x_is_whole) and fills(broadcast([own, x.type.shape]), whole):
                return self.emit(helpers.unbroadcast, term, x)
            term = algebra.fill(term, x if x_is_whole else out)
        return algebra.reduce_to(term, out.type, x)

    def _by_hand(
        self, op: Op, primitive: Primitive, name: str, x: Operand, adjoints: list[Operand], call: Operand
    ) -> Operand:
        outs, args, kwargs = call
        full = tuple(
            self.algebra.zeros(out) if g is None else g for g, out in zip(adjoints, op.outs, strict=True)
        )
        leading = [full, outs] if op.unpacks else [full[0], outs[0]]
        leading = leading[:1] if name in primitive.linear else leading
        return self.algebra.expand_or_call(primitive.adjoints[name], x, *leading, *args, **kwargs)

    def _transpose(
        self, rule: Callee, x: Operand, adjoints: list[Operand], out: Operand, args: Operand, kwargs: Operand
    ) -> None:
        """Reverses a tangent rule. The rule is linear, so its own run at zero is dead code."""
        direction = self.algebra.zeros(x)
        direction = direction if variables(direction) else self.emit(np.float64, 0.0)
        if isinstance(direction, Var) and isinstance(x, Var):
            direction.type = derivative_type(x.type)
        with self.builder.inside(Block()) as fragment:
            self.algebra.lowering.varied.update(variables(direction))
            results = self.algebra.expand(rule, direction, out, *args, **kwargs)
        fragment.results = list(results) if type(out) is tuple else [results]
        fragment.params = free_variables(fragment)
        admitted = admit(fragment, variables(direction), variables(fragment.results))
        inner = Adjoint(self.algebra, fragment, admitted.memory, admitted.active)
        with self.builder.inside(Block()) as reverse:
            for result, adjoint in zip(fragment.results, adjoints, strict=True):
                if adjoint is not None:
                    inner.contribute(result, adjoint)
            inner.sweep()
        self.builder.block.nodes += fragment.nodes + reverse.nodes
        for var, moved in zip(
            variables(x) if isinstance(x, Var) else x,
            variables(direction) if isinstance(x, Var) else direction,
            strict=True,
        ):
            if isinstance(moved, Var) and (adjoint := inner.take(moved)) is not None:
                self.contribute(var, adjoint)
