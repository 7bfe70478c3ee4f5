"""The tangent transformation: each active statement is followed by its derivative.

y = np.sin(x)      y = np.sin(x)
                   y_d = x_d * np.cos(x)
"""

import operator

import numpy as np

from adgen.analysis import traits
from adgen.analysis.aliasing import Memory
from adgen.analysis.tapes import tapes_in
from adgen.autodiff.algebra import Algebra, name_after, peel, twin
from adgen.autodiff.fixed_points import LastPass, check_forgotten
from adgen.autodiff.rerun import Passes, Rerun, count_passes
from adgen.ir import intrinsics
from adgen.ir.directives import FixedPoint
from adgen.ir.nodes import Alias, Block, If, Loop, Op, Operand, Var, all_ops, map_leaves, type_of, variables
from adgen.ir.types import INT, fills
from adgen.rules.registry import PRIMITIVES, Primitive


def check_fixed_point(last: LastPass, passes: Passes, kept: dict[Var, Operand]) -> None:
    """One pass stands for them all only if the loop has converged, and has forgotten the way it came.

    A running sum or a bisection has not: one of its passes at the last state leaves any tangent as it is.
    """
    last.check(kept | last.mapping(passes))
    algebra, moved, count = last.algebra, last.probes(), len(last.rerun.block.params)
    probe, state = Tangent(algebra, Block(), last.rerun.memory, last.active), last.outs + last.rerun.written
    probe.tangents.update({state[i]: algebra.copy(way) for i, way in moved.items() if i >= count})
    probe.iterate(last, passes, kept, {i: way for i, way in moved.items() if i < count})
    left = [probe.of(state[i]) for i in moved]
    algebra.expand(check_forgotten, list(moved.values()), left, [last.state[i] for i in moved])


class Tangent:
    def __init__(self, algebra: Algebra, body: Block, memory: Memory, active: set[Var]) -> None:
        self._tapes = tapes_in(body)
        self.algebra, self.builder = algebra, algebra.builder
        self.memory, self.active = memory, active
        self.tangents: dict[Var, Operand] = {}  # a variable that is missing has the tangent zero

    def of(self, operand: Operand) -> Operand:
        """The tangent, with its zeros written out."""
        if type(operand) in (list, tuple):
            return type(operand)(map(self.of, operand))
        found = self.tangents.get(operand) if isinstance(operand, Var) else None
        return self.algebra.zeros(operand) if found is None else found

    def define(self, x: Var, tangent: Operand) -> None:
        """Memory that is written gets a tangent array of its own, which is written in the same way."""
        if x not in self.active:
            return
        is_root = x not in self.memory.base or (
            x.op and x.op.alias is Alias.MAYBE and self.memory.is_sole_view(x)
        )
        if is_root and self.memory.writes(x):
            tangent = self.algebra.zeros(x) if tangent is None else self.algebra.owned(tangent, x)
        if tangent is not None:
            name_after(tangent, x, "_d")
            self.tangents[x] = tangent

    def transform(self, block: Block) -> None:
        nodes, block.nodes = block.nodes, []
        self.extend(block, nodes)

    def extend(self, block: Block, nodes: list[Op | If | Loop]) -> None:
        with self.builder.inside(block):
            for node in nodes:
                with self.builder.using(origin=node.context.origin, errstate=node.context.errstate):
                    if isinstance(node, Loop) and isinstance(node.directive, FixedPoint):
                        self._fixed_point(node)
                        continue
                    if isinstance(node, Loop):
                        self._loop(node)
                    elif isinstance(node, If):
                        self._branch(node)
                    elif node.function is intrinsics.push:
                        self._push(node)
                    block.nodes.append(node)
                    if isinstance(node, Op):
                        self._operation(node)
                    for out in node.outs if isinstance(node, Loop) else ():
                        if out not in self.tangents:  # only a later store makes it active
                            self.define(out, None)

    def _twin(self, x: Var) -> Var:
        self.tangents[x] = tangent = twin(x, "_d", named=x.named)
        return tangent

    def _passed(self, source: Operand, destination: Var) -> Operand:
        tangent = self.of(source)
        return self.algebra.convert(tangent, destination) if destination.type.is_known else tangent

    def _branch(self, node: If) -> None:
        positions = [i for i, out in enumerate(node.outs) if out in self.active]
        for block in node.blocks():
            self.transform(block)
            with self.builder.inside(block):
                block.results += [self._passed(block.results[i], node.outs[i]) for i in positions]
        node.outs += [self._twin(node.outs[i]) for i in positions]

    def _loop(self, node: Loop) -> None:
        body = node.body
        positions = [i for i, param in enumerate(body.params) if param in self.active]
        node.initial += [self._passed(node.initial[i], body.params[i]) for i in positions]
        body.params += [self._twin(body.params[i]) for i in positions]
        self.transform(body)
        with self.builder.inside(body):
            body.results += [self._passed(body.results[i], body.params[i]) for i in positions]
        node.outs += [self._twin(node.outs[i]) for i in positions]

    def _fixed_point(self, node: Loop) -> None:
        """The loop runs as it is, and then the tangent of one more pass is iterated."""
        builder, params = self.builder, node.body.params
        positions = [i for i, param in enumerate(params) if param in self.active]
        stored = [op.args[0] for op in all_ops(node.body) if op.function in traits.STORES]
        if positions or not self.active.isdisjoint(stored):
            last = LastPass(self.algebra, node, self.memory, self.active)
            last.save_start()
            builder.block.nodes.append(node)
            passes = count_passes(self.algebra.lowering, node)
            last.save()
            check_fixed_point(last, passes, {})
            initial = {
                i: self._passed(node.initial[i], params[i])
                if last.keeps_shape(i)
                else self.algebra.zeros(node.outs[i])
                for i in positions
            }
            self.iterate(last, passes, {}, initial)
        else:
            builder.block.nodes.append(node)
        for out in node.outs:
            if out not in self.tangents:
                self.define(out, None)

    def iterate(
        self, last: LastPass, passes: Passes, kept: dict[Var, Operand], initial: dict[int, Operand]
    ) -> None:
        """Gives tangents to a fixed-point loop's results, from the `initial` ones of its active params."""
        builder = self.builder
        body = Block(params=[self._twin(last.node.body.params[i]) for i in initial])
        with builder.inside(body):
            seeds = dict(zip(initial, body.params, strict=True))
            body.results = self._again(last.rerun, kept | last.mapping(passes), seeds)
        outs, bounds = [self._twin(last.outs[i]) for i in initial], last.bounds(passes)
        builder.block.nodes.append(
            Loop(Var(INT), bounds, list(initial.values()), body, outs, builder.context, converges=True)
        )

    def _again(self, rerun: Rerun, mapping: dict[Var, Operand], seeds: dict[int, Var]) -> list[Operand]:
        """A new run of a loop's body, with its tangent. `seeds` has those of its active params."""
        copy = rerun.copy(self.builder, mapping)
        inner = Tangent(self.algebra, copy, Memory(copy), {mapping.get(var, var) for var in self.active})
        for var in (*rerun.free, *rerun.written):
            if var in self.tangents and not rerun.is_view_of_written(var):
                inner.tangents[mapping.get(var, var)] = self.tangents[var]
        for i, seed in seeds.items():
            inner.tangents[mapping[rerun.block.params[i]]] = seed
        inner.extend(self.builder.block, copy.nodes)
        return [inner._passed(copy.results[i], rerun.block.params[i]) for i in seeds]

    def _push(self, op: Op) -> None:
        """A tangent is saved beside its value."""
        moving = [pushed for pushed, popped in self._tapes[op.args[0]].slots() if popped in self.active]
        tangents = [self._held(x) if x in self.tangents else self.of(x) for x in moving]
        op.args += tuple(map(self.algebra.as_variable, map(self.algebra.convert, tangents, moving)))

    def _moves(self, operand: Operand) -> bool:
        return any(var in self.tangents for var in variables(operand))

    def _held(self, x: Var) -> Operand:
        """The tangent as it is now, whatever is stored into it later."""
        return self.algebra.copy(self.tangents[x]) if self.memory.writes(x) else self.tangents[x]

    def _operation(self, op: Op) -> None:
        if op.function in traits.STORES:
            target, index, value = op.args
            if target in self.active and (self._moves(value) or op.function is operator.setitem):
                moved = self.tangents[value] if self._moves(value) else 0
                moved = self.algebra.convert(moved, target) if type_of(moved).has_dtype("c") else moved
                self.builder.perform(op.function, self.tangents[target], index, moved)
            return
        if not any(out in self.active for out in op.outs):
            return
        if op.function is intrinsics.pop:
            op.outs += [self._twin(out) for out in op.outs if out in self.active]
            return
        self.builder.span = op.span
        totals: list[Operand] = [None] * len(op.outs)
        if op.function is operator.getitem:
            if self._moves(op.args[0]):
                totals = list(self.builder.repeat(op, (self.tangents[op.args[0]], op.args[1]), {}).outs)
        elif op.function in PRIMITIVES and (bound := PRIMITIVES[op.function].bind(op.args, op.kwargs)):
            primitive = PRIMITIVES[op.function]
            moving = [
                n
                for n, operand in bound.arguments.items()
                if primitive.differentiates(n) and self._moves(operand)
            ]
            if primitive.partials and moving:
                totals = [self._elementwise(op, primitive, bound.arguments, moving)]
            for name in () if primitive.partials else moving:
                terms = self._term(op, primitive, name)
                totals = [
                    self.algebra.plus(a, b, out) for a, b, out in zip(totals, terms, op.outs, strict=True)
                ]
        for out, total in zip(op.outs, totals, strict=True):
            keeps_alias = total is None or op.alias is Alias.VIEW or op.function is operator.getitem
            self.define(out, total if keeps_alias else self.algebra.convert(total, out))

    def _elementwise(
        self, op: Op, primitive: Primitive, operands: dict[str, Operand], moving: list[str]
    ) -> Operand:
        algebra, total, is_full = self.algebra, None, False
        for name in moving:
            x, rule = operands[name], primitive.partials[name]
            assert rule
            tangent = self._held(x)
            total = algebra.add(
                total, algebra.times(peel(tangent), algebra.partial(rule, {**operands, "out": op.out}))
            )
            is_full |= peel(tangent) is tangent and fills(x.type.shape, op.out.type.shape)
        return total if is_full else algebra.fill(total, op.out)

    def _real_part(self, tangent: Operand) -> Operand:
        """NumPy's own cast would repeat the function's warning."""
        return self.builder.emit(np.real, tangent) if type_of(tangent).has_dtype("c") else tangent

    def _term(self, op: Op, primitive: Primitive, name: str) -> list[Operand]:
        bound = primitive.bind(op.args, op.kwargs)
        assert bound
        x = bound.arguments[name]
        if name in primitive.linear:
            bound.arguments[name] = self.of(x)
            is_cast = isinstance(op.function, type) or "dtype" in primitive.signature.parameters
            if is_cast and op.out.type.has_dtype("f"):
                bound.arguments[name] = map_leaves(self._real_part, bound.arguments[name])
            args = bound.args[: len(op.args)]
            kwargs = {key: bound.arguments.get(key, value) for key, value in op.kwargs.items()}
            if op.function is operator.matmul or op.unpacks:
                return list(self.builder.repeat(op, args, kwargs).outs)
            return [self.builder.call(op.function, args, kwargs)]
        tangent = self._held(x) if isinstance(x, Var) else self.of(x)
        out = tuple(op.outs) if op.unpacks else op.out
        term = self.algebra.expand(primitive.tangents[name], tangent, out, *op.args, **op.kwargs)
        return list(term) if op.unpacks else [term]
