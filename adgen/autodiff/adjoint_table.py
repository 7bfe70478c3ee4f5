"""Where a reverse sweep keeps each variable's adjoint.

The adjoint of a value is a value, and zero is symbolic. An array that is written, indexed, or read inside
a loop gets a *buffer* instead: an array that is viewed as the value is and accumulated in place.
"""

import contextlib
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from adgen.analysis import traits
from adgen.analysis.aliasing import Memory, holds_memory
from adgen.autodiff.algebra import Algebra, name_after, peel
from adgen.autodiff.rerun import anchor
from adgen.ir import intrinsics
from adgen.ir.nodes import (
    Block,
    Namesake,
    Node,
    Op,
    Operand,
    Var,
    made_by,
    substitute,
    type_of,
    variables,
)
from adgen.ir.types import Kind
from adgen.runtime import helpers


def never_repeats(index: Operand) -> bool:
    parts = traits.index_parts(index)
    return all(
        traits.is_basic(part) or (type_of(part).is_array and type_of(part).has_dtype("b")) for part in parts
    )


class AdjointTable:
    def __init__(
        self, algebra: Algebra, body: Block, memory: Memory, active: set[Var], *, exposed: Sequence[Var]
    ) -> None:
        """The caller may change the `exposed` arrays before the sweep runs."""
        self.algebra, self.builder, self.emit = algebra, algebra.builder, algebra.emit
        self.body, self.memory, self.active = body, memory, active
        self.values: dict[Var, Operand] = {}
        self.buffers: dict[Var, Var] = {}
        self._written = {self._anchor(store.args[0]) for store in memory.stores}
        self._exposed = set(map(memory.groups.find, exposed))
        self._before: defaultdict[Node, Block] = defaultdict(Block)
        self._after: defaultdict[Node, Block] = defaultdict(Block)

    def _anchor(self, x: Var) -> Var:
        return anchor(x, self.memory)

    @contextlib.contextmanager
    def before(self, node: Node) -> Iterator[None]:
        """What is emitted inside goes into the forward sweep."""
        with self.builder.inside(self._before[node]), self.builder.using(origin=None):
            yield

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
        if not never_repeats(index):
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
        adjoint, root = self.algebra.convert(adjoint, x), self._anchor(x)
        if root in self.buffers or (root is not x and root in self._written):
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
                copies[var].namesake = Namesake(var, "{}_old")
        return substitute(operand, copies) if copies else operand
