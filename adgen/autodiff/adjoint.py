"""The adjoint transformation: a reverse sweep, generated statement by statement.

The adjoint of a value is a value, and zero is symbolic. An array that is written, indexed, or read inside
a loop gets a *buffer* instead: an array that is viewed as the value is and accumulated in place.

The sweep reads the forward sweep's variables directly, even those of loop bodies; `saving` then adds the
tape. An operand that a later store overwrites is copied where it is read, so nothing is ever undone.
"""

import operator
from collections import defaultdict

import numpy as np

from adgen.analysis import traits
from adgen.analysis.aliasing import Memory, holds_memory
from adgen.analysis.index_types import indexed_type
from adgen.autodiff.admission import admit
from adgen.autodiff.algebra import Algebra, derivative_type, name_after, peel
from adgen.ir import intrinsics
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
    made_by,
    substitute,
    type_of,
    variables,
)
from adgen.ir.types import INT, Kind, broadcast, fills
from adgen.rules.registry import PRIMITIVES, Primitive
from adgen.runtime import helpers


def _never_repeats(index: Operand) -> bool:
    parts = traits.index_parts(index)
    return all(
        traits.is_basic(part) or (type_of(part).is_array and type_of(part).has_dtype("b")) for part in parts
    )


class Adjoint:
    def __init__(
        self, algebra: Algebra, body: Block, memory: Memory, active: set[Var], *, exposed: bool = False
    ) -> None:
        """With `exposed`, the caller may change the inputs and the results before the sweep runs."""
        self.algebra, self.builder, self.emit = algebra, algebra.builder, algebra.emit
        self.body, self.memory, self.active = body, memory, active
        self.values: dict[Var, Operand] = {}
        self.buffers: dict[Var, Var] = {}
        self._written = {self._anchor(store.args[0]) for store in memory.stores}
        self._exposed = {memory.groups.find(var) for var in body.params + variables(body.results) if exposed}
        self._before: defaultdict[Node, Block] = defaultdict(Block)
        self._after: defaultdict[Node, Block] = defaultdict(Block)

    def sweep(self) -> None:
        """Appends the reverse of the body to the builder's block."""
        self._reverse(self.body)
        for block in all_blocks(self.body):
            empty = Block()
            around = [
                (self._before.get(n, empty).nodes, [n], self._after.get(n, empty).nodes) for n in block.nodes
            ]
            block.nodes = [node for parts in around for part in parts for node in part]

    def _anchor(self, x: Var) -> Var:
        while x.op and x.op.alias is Alias.VIEW and x in self.memory.base:
            x = self.memory.base[x]
        return x

    def _is_active(self, operand: Operand) -> bool:
        return any(var in self.active for var in variables(operand))

    def _buffer(self, x: Var) -> Var:
        if x.op and self._anchor(x) is not x:
            return self.builder.repeat(x.op, (self._buffer(x.op.args[0]), *x.op.args[1:]), x.op.kwargs).out
        if x not in self.buffers:
            pending = self.values.pop(x, None)
            if pending is None or x.type.kind is Kind.OTHER:
                buffer = self.emit(helpers.zeros_for, x) if x.type.is_scalar else self.algebra.zeros(x)
                if pending is not None:
                    self.builder.perform(intrinsics.add_to, buffer, ..., pending)
            else:
                buffer = self.algebra.owned(pending, x)
            name_after(buffer, x, "_b")
            self.buffers[x] = buffer
        return self.buffers[x]

    def _add_into(self, x: Var, index: Operand, adjoint: Operand) -> None:
        if index is ... and x.op and x.op.function is operator.getitem and self._anchor(x) is not x:
            x, index = x.op.args
        turn = made_by(x, np.transpose) if index is ... and self._anchor(x) is not x else None
        if turn and len(turn.args) == 1 and not turn.kwargs and peel(adjoint) is adjoint:
            x, adjoint = turn.args[0], self.emit(np.transpose, adjoint)
        if not _never_repeats(index):
            self.builder.perform(helpers.scatter_add, self._buffer(x), index, peel(adjoint))
            return
        magnitude, negative = self.algebra.without_sign(peel(adjoint))
        self.builder.perform(
            intrinsics.subtract_from if negative else intrinsics.add_to, self._buffer(x), index, magnitude
        )

    def contribute(self, x: Operand, adjoint: Operand) -> None:
        if not self._is_active(x):
            return
        if not isinstance(x, Var):  # a list of arrays or numbers
            for i, item in enumerate(x):
                if self._is_active(item):
                    self.contribute(
                        item, self.emit(operator.getitem, adjoint, i) if type(adjoint) is Var else adjoint[i]
                    )
            return
        adjoint, anchor = self.algebra.convert(adjoint, x), self._anchor(x)
        if anchor in self.buffers or (anchor is not x and anchor in self._written):
            self._add_into(x, ..., adjoint)
        else:
            earlier = self.values.get(x)
            if earlier is not None:
                name_after(earlier, x, "_b")
            self.values[x] = self.algebra.plus(earlier, adjoint, x)

    def take(self, x: Var) -> Operand:
        """The adjoint, now that nothing more will be added to it, or None for zero."""
        adjoint = self.buffers.pop(x) if x in self.buffers else self.values.pop(x, None)
        name_after(adjoint, x, "_b")
        return adjoint

    def take_or_zeros(self, x: Var) -> Operand:
        adjoint = self.take(x)
        return self.algebra.zeros(x) if adjoint is None else adjoint

    def _as_it_was(self, op: Op, operand: Operand) -> Operand:
        """An operand or a result, as it was when the operation ran."""
        copies = {}
        for var in filter(holds_memory, variables(operand)):
            exposed = self.memory.groups.find(var) in self._exposed and var.type.kind is not Kind.OTHER
            if exposed or self.memory.is_written_after(var, self.memory.liveness.at[op]):
                block = (self._after if var in op.outs else self._before)[op]
                with (
                    self.builder.inside(block),
                    self.builder.using(origin=None, errstate=op.context.errstate),
                ):
                    copies[var] = self.emit(helpers.preserve if exposed else helpers.snapshot, var)
                copies[var].name = f"{var.name}_old" if var.name else ""
        return substitute(operand, copies) if copies else operand

    def _reverse(self, block: Block) -> None:
        for node in reversed(block.nodes):
            with self.builder.using(origin=node.context.origin):
                if isinstance(node, Loop):
                    self._loop(node)
                elif isinstance(node, If):
                    self._branch(node)
                elif node.function in traits.STORES:
                    self._store(node)
                elif any(out in self.active for out in node.outs):
                    self._operation(node)

    def _enter(self, node: If | Loop) -> list[Var]:
        """Gives buffers to the outer arrays that a node reads, and returns the outer scalars."""
        outer = dict.fromkeys(
            var for block in node.blocks() for var in free_variables(block) if var in self.active
        )
        indexed = {
            op.args[0]
            for block in node.blocks()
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
        return Var(derivative_type(x.type), f"{x.name}_b" if x.name else "", named=True)

    def _has_work(self, node: If | Loop) -> bool:
        stores = (
            op.args[0] for block in node.blocks() for op in all_ops(block) if op.function in traits.STORES
        )
        return any(var in self.active for var in (*node.outs, *stores))

    def _branch(self, node: If) -> None:
        if not self._has_work(node):
            return
        seeds = [self.take(out) for out in node.outs]
        scalars = self._enter(node)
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
        count, trips = Var(INT, "trips", named=True), Var(INT, "trips", named=True)
        with self.builder.inside(self._after[node.body.nodes[-1]]), self.builder.using(origin=None):
            node.body.results.append(self.emit(operator.add, count, 1))
        node.initial.append(0)
        node.body.params.append(count)
        node.outs.append(trips)
        start, _, step = node.bounds or (0, None, 1)
        stop = trips if step == 1 else self.emit(operator.mul, trips, step)
        return start, stop if start == 0 else self.emit(operator.add, start, stop), step

    def _loop(self, node: Loop) -> None:
        body = node.body
        positions = [i for i, param in enumerate(body.params) if param in self.active]
        if not (positions or self._has_work(node)) or not body.nodes:
            if positions:  # it only passes values round, which still needs a body to reverse
                with self.builder.inside(body):
                    self.emit(operator.pos, node.index)
            else:
                return
        with self.builder.using(origin=None):
            initial = [self.take_or_zeros(node.outs[i]) for i in positions]
            scalars = self._enter(node)
            initial += [self.take_or_zeros(var) for var in scalars]
        carried = [*(body.params[i] for i in positions), *scalars]
        block = Block(params=list(map(self._twin, carried)))
        with self.builder.inside(block):
            self.values.update(zip(scalars, block.params[len(positions) :], strict=True))
            for i, param in zip(positions, block.params, strict=False):
                self.contribute(body.results[i], param)
            self._reverse(body)
            block.results = [self.take_or_zeros(var) for var in carried]
        outs = list(
            map(
                self._twin,
                [
                    *(node.initial[i] if type(node.initial[i]) is Var else node.outs[i] for i in positions),
                    *scalars,
                ],
            )
        )
        for out, param in zip(outs, block.params, strict=True):
            out.name, out.type = param.name, out.type if out.type.same_dtype(param.type) else param.type
        index = Var(INT, node.index.name, node.index.named)
        bounds = self._bounds_as_run(node)
        self.builder.block.nodes.append(
            Loop(index, bounds, initial, block, outs, self.builder.context, reverses=node)
        )
        self.values.update(zip(scalars, outs[len(positions) :], strict=True))
        for i, out in zip(positions, outs, strict=False):
            self.contribute(node.initial[i], out)

    def _store(self, op: Op) -> None:
        target, index, value = op.args
        overwrites = op.function is operator.setitem
        if target not in self.active or not (overwrites or self._is_active(value)):
            return
        index, buffer, adjoint = self._as_it_was(op, index), self._buffer(target), None
        if self._is_active(value):
            if op.function is helpers.scatter_add or _never_repeats(index):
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
                self._add_into(op.args[0], self._as_it_was(op, op.args[1]), adjoints[0])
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
                self.contribute(
                    x, self._elementwise(adjoints[0], self.algebra.partial(rule, operands), op.out, x)
                )
            elif name in primitive.adjoints:
                self.contribute(x, self._by_hand(op, primitive, name, x, adjoints, (outs, args, kwargs)))
            else:
                self._transpose(
                    primitive.tangents[name], x, adjoints, outs if op.unpacks else outs[0], args, kwargs
                )

    def _elementwise(self, adjoint: Operand, partial: Operand, out: Var, x: Var) -> Operand:
        algebra = self.algebra
        term = algebra.times(peel(adjoint), partial)
        if peel(adjoint) is not adjoint:
            own, whole = type_of(term).shape, out.type.shape
            if not (fills(own, whole) or fills(x.type.shape, whole)) and fills(
                broadcast([own, x.type.shape]), whole
            ):
                return self.emit(helpers.unbroadcast, term, x)
            term = algebra.fill(term, x if fills(x.type.shape, out.type.shape) else out)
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
