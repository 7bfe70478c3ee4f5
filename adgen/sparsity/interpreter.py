"""Runs a function's IR, with no effects, and follows the dependencies of each element beside its value."""

import operator
from typing import Any

import numpy as np

from adgen.analysis import traits
from adgen.analysis.activity import active_variables, flowing_operands
from adgen.analysis.aliasing import Memory
from adgen.autodiff.continuing import ContinuingPass
from adgen.autodiff.rerun import Rerun
from adgen.ir import intrinsics
from adgen.ir.directives import FixedPoint
from adgen.ir.nodes import Alias, Block, If, Loop, Op, Operand, Var, map_leaves, variables, walk
from adgen.rules.registry import PRIMITIVES
from adgen.sparsity.dependencies import Use, everything, rule_for, store
from adgen.sparsity.graph import NODE, Graph, Nodes


class Interpreter:
    def __init__(self, body: Block, inputs: list[Var], outputs: Operand) -> None:
        self.body, self.outputs, self.memory = body, outputs, Memory(body)
        self.active = active_variables(body, self.memory, inputs, variables(outputs))
        self.repeated = {
            node: self._repeated_pass(node)
            for node in walk(body)
            if isinstance(node, Loop) and isinstance(node.directive, FixedPoint)
        }

    def _repeated_pass(self, node: Loop) -> tuple[Block, list[Var]]:
        """The pass of a fixed-point loop that its derivative repeats, and the arrays that it writes to."""
        continuing = ContinuingPass(node, self.active)
        self.active |= continuing.active
        return continuing.body, Rerun(node.body, self.memory).written

    def run(self, graph: Graph, values: dict[Var, Any], nodes: dict[Var, Nodes]) -> Any:
        """Gives the nodes of the outputs. The arrays in `values` may be written to."""
        run = _Run(self, graph, values, nodes)
        with np.errstate(all="ignore"):
            run.block(self.body)
        return run.nodes_of(self.outputs)


class _Run:
    def __init__(
        self, interpreter: Interpreter, graph: Graph, values: dict[Var, Any], nodes: dict[Var, Nodes]
    ) -> None:
        self.active, self.memory, self.graph = interpreter.active, interpreter.memory, graph
        self.values, self.nodes, self.repeated = values, nodes, interpreter.repeated

    def value_of(self, operand: Operand) -> Any:
        return map_leaves(lambda leaf: self.values[leaf] if type(leaf) is Var else leaf, operand)

    def nodes_of(self, operand: Operand) -> Any:
        if type(operand) in (list, tuple):
            return list(map(self.nodes_of, operand))
        if isinstance(operand, Var) and operand in self.nodes:
            return self.nodes[operand]
        nothing = np.zeros(np.shape(self.value_of(operand)), NODE)
        return self.nodes.setdefault(operand, nothing) if self._is_active(operand) else nothing

    def _is_active(self, operand: Operand) -> bool:
        return not self.active.isdisjoint(variables(operand))

    def _pairs(self, sources: list[Operand], destinations: list[Var]) -> list[tuple[Any, Any]]:
        pairs = zip(sources, destinations, strict=True)
        return [(self.value_of(x), self.nodes_of(x) if var in self.active else None) for x, var in pairs]

    def _assign(self, destinations: list[Var], pairs: list[tuple[Any, Any]]) -> None:
        for var, (value, nodes) in zip(destinations, pairs, strict=True):
            self.values[var] = value
            if nodes is not None:
                self.nodes[var] = nodes

    def _pass(self, sources: list[Operand], destinations: list[Var]) -> None:
        self._assign(destinations, self._pairs(sources, destinations))

    def block(self, block: Block) -> None:
        for node in block.nodes:
            if isinstance(node, Op):
                self._operation(node)
            elif isinstance(node, If):
                taken = node.then if self.value_of(node.condition) else node.otherwise
                self.block(taken)
                self._pass(taken.results, node.outs)
            else:
                self._loop(node)

    def _loop(self, node: Loop) -> None:
        self._pass(node.initial, node.body.params)
        steps = range(*self.value_of(node.bounds)) if node.bounds else range(2**62)
        self.values[node.index] = steps.start
        for index in steps[::-1] if node.backwards else steps:
            if node.running and not self.values[node.running]:
                break
            self.values[node.index] = index
            self.block(node.body)
            self._pass(node.body.results, node.body.params)
        self._pass(list(node.body.params), node.outs)
        if node in self.repeated:
            self._repeat_for_ever(node, *self.repeated[node])

    def _repeat_for_ever(self, node: Loop, body: Block, written: list[Var]) -> None:
        """The derivative takes as many passes as it needs, however few the loop took."""
        self._pass(list(node.outs), body.params)
        values, closings = {var: self.values[var].copy() for var in written}, []
        carried = zip(
            [*body.params, *written], [*body.results, *written], [*node.outs, *written], strict=True
        )
        for var, result, out in carried:
            if var in self.active:
                nodes, close = self.graph.cyclic(self.nodes_of(var))
                closings.append((close, result, out, nodes))
                self._set_nodes(var, nodes.copy(), in_place=var in values)
        self.block(body)
        for close, result, _, nodes in closings:
            close(np.broadcast_to(self.nodes_of(result), nodes.shape))
        for _, _, out, nodes in closings:
            self._set_nodes(out, nodes, in_place=out in values)
        for var, value in values.items():
            self.values[var][...] = value

    def _set_nodes(self, var: Var, nodes: Nodes, *, in_place: bool) -> None:
        if in_place:
            self.nodes[var][...] = nodes
        else:
            self.nodes[var] = nodes

    def _operation(self, op: Op) -> None:
        function = op.function
        if function in (print, setattr):
            return
        if function is intrinsics.push:
            return self.values[op.args[0]].append(self._pairs(list(op.args[1:]), list(op.args[1:])))  # type: ignore[no-any-return]
        if function is intrinsics.pop:
            return self._assign(op.outs, self.values[op.args[0]].pop())
        args, kwargs = self.value_of((op.args, op.kwargs))
        result = function(*args, **kwargs)
        self.values.update(zip(op.outs, result if op.unpacks else [result], strict=False))
        if function in traits.STORES and op.args[0] in self.active:
            target, source = self.nodes_of(op.args[0]), self.nodes_of(op.args[2])
            store(self.graph, target, args[1], source, adds=function is not operator.setitem)
        elif self._is_active(op.outs):
            self.nodes.update(zip(op.outs, self._dependencies(op), strict=True))

    def _dependencies(self, op: Op) -> list[Nodes]:
        shapes = [np.shape(self.values[out]) for out in op.outs]
        if not (sources := [var for var in flowing_operands(op) if var in self.active]):
            return [np.zeros(shape, NODE) for shape in shapes]
        if op.function is operator.getitem:
            return [self.nodes_of(op.args[0])[self.value_of(op.args[1])]]
        primitive = PRIMITIVES.get(op.function)
        bound = primitive and primitive.bind(op.args, op.kwargs)
        if traits.is_elementwise(op.function) and not op.kwargs:
            return [self.graph.union(list(map(self.nodes_of, sources)), shapes[0])]
        if not (primitive and bound) or op.unpacks:
            return [everything(self.graph, self.nodes_of(sources), shape) for shape in shapes]
        moving = {
            name: x
            for name, x in bound.arguments.items()
            if name not in primitive.ignored and self._is_active(x)
        }
        nodes = {name: self.nodes_of(x) for name, x in moving.items()}
        result = rule_for(op.function)(
            Use(self.graph, op.function, self.value_of(dict(bound.arguments)), nodes, shapes[0])
        )
        return [result if op.alias is Alias.VIEW else np.array(result)]
