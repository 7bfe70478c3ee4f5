"""Differentiates a whole function: takes seeds from its caller, and shapes the derivatives for it."""

from collections.abc import Callable

from adgen.autodiff.adjoint import Adjoint
from adgen.autodiff.admission import Admitted
from adgen.autodiff.algebra import Algebra
from adgen.ir import intrinsics
from adgen.ir.nodes import Block, Callee, Function, Operand, Var, type_of, variables
from adgen.ir.types import Type
from adgen.request import Request
from adgen.runtime import helpers
from adgen.trees import Tree


class Boundary:
    def __init__(
        self, algebra: Algebra, function: Function, request: Request, wrt: dict[str, Tree], result: Tree
    ) -> None:
        self.algebra, self.builder, self.lowering = algebra, algebra.builder, algebra.lowering
        self.body, self.request, self.wrt, self.result = function.body, request, wrt, result
        self.returned = function.body.results[0]
        self.early = Block()  # what is to run before the function itself

    def differentiate(self, admitted: Admitted) -> Operand:
        """Adds the derivative code to the body, and gives what it is to return."""
        return self._tangent(admitted) if self.request.mode == "tangent" else self._adjoint(admitted)

    def _mirrored(self, tree: Tree, derivative_of: Callable[[Operand], Operand], suffix: str) -> Operand:
        mirror = tree.mirror(lambda x: self.algebra.delivered(derivative_of(x), x, suffix))
        return Tree(self.lowering, mirror).operand(self.lowering, {})

    def _seed(self, path: str, x: Operand, name: str) -> Operand:
        given = self.lowering.inputs.add(Type(), path, name)
        if self.request.is_step:
            given.type = type_of(x)
            return given
        checked = self.builder.emit(helpers.check_seed, given, x)
        checked.name, checked.named = name, True
        return checked

    def _tangent(self, admitted: Admitted) -> Operand:
        from adgen.autodiff.tangent import Tangent  # most programs want only adjoints

        body = self.body
        tangent = Tangent(self.algebra, body, admitted.memory, admitted.active)
        nodes, body.nodes = body.nodes, []
        seeds: dict[Var, Operand] = {}
        for tree, name in zip(self.wrt.values(), self.request.seeds, strict=True):
            for path, leaf in tree.leaves(name):
                if leaf not in seeds:
                    seeds[leaf] = self._seed(path, leaf, name if path == name else f"{leaf.name}_d")
        for var in body.params:
            tangent.define(var, seeds.get(var))
        tangent.extend(body, nodes)
        return 0.0 if type_of(self.returned).is_integer else self._mirrored(self.result, tangent.of, "_d")

    def _adjoint(self, admitted: Admitted) -> Operand:
        is_split = self.request.mode == "pullback"
        exposed = self.body.params + variables(self.body.results) if is_split else []
        adjoint = Adjoint(self.algebra, self.body, admitted.memory, admitted.active, exposed=exposed)
        leaves = self.result.leaves(*self.request.seeds)
        with self.builder.inside(Block()) as reverse:
            for (_, x), seed in zip(leaves, self._adjoint_seeds(leaves), strict=False):
                adjoint.contribute(x, seed)
            adjoint.sweep()
            gradient = self._gradient(adjoint)
        self.body.nodes = self.early.nodes + self.body.nodes + reverse.nodes
        return gradient

    def _gradient(self, adjoint: Adjoint) -> Operand:
        wrt = self.request.wrt
        whole = self.wrt[wrt] if isinstance(wrt, str) else Tree.of_all(list(self.wrt.values()))
        if self.request.mode == "pullback":
            return tuple(adjoint.take(x) for _, x in whole.leaves())
        return self._mirrored(whole, lambda x: self.algebra.conjugated(adjoint.take_or_zeros(x), x), "_b")

    def _one_for_each(self, values: list[Operand], function: Callee, *args: Operand) -> list[Var]:
        return self.builder.append(function, args, {}, list(map(type_of, values)), unpacks=True).outs

    def _adjoint_seeds(self, leaves: list[tuple[str, Operand]]) -> list[Operand]:
        request, returned, values = self.request, self.returned, [x for _, x in leaves]
        if request.mode == "gradient":
            return self._unit_seed()
        if request.mode == "pullback":
            return list(self._one_for_each(values, intrinsics.pause, returned))
        if type(returned) is tuple and values == list(returned) and len(values) > 1:
            given = self.lowering.inputs.add(Type(), *request.seeds * 2)
            seeds = self._one_for_each(values, helpers.check_seed, given, returned)
            for seed, x in zip(seeds, values, strict=True):
                seed.name, seed.named = f"{getattr(x, 'name', 'out')}_b", True
            return list(map(self.algebra.conjugated, seeds, values))
        return [self.algebra.conjugated(self._adjoint_seed(path, x), x) for path, x in leaves]

    def _unit_seed(self) -> list[Operand]:
        own = type_of(self.returned)
        is_real = own.has_dtype("biuf") or self.lowering.all_real
        if not (isinstance(self.returned, Var) and own.ndim == 0 and is_real):
            self.builder.perform(helpers.check_scalar, self.returned)
        return [1.0] if isinstance(self.returned, Var) and not own.ndim else []

    def _adjoint_seed(self, path: str, x: Operand) -> Operand:
        name, own = self.request.seeds[0], type_of(x)
        if self.request.backend != "numba" or not (own.is_scalar and own.dtype is not None):
            return self._seed(path, x, name)
        with self.builder.inside(self.early):  # so that one kernel can hold both sweeps
            return self._seed(path, own.dtype.type(0), name)
