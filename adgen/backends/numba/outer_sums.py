"""Keeps the factors of the outer products that a loop adds to a matrix, so that BLAS adds many at once.

for ...:                            for ...:
    A_b += y_b[:, None] * x             (if they are full, A_b += lefts.T @ rights)
                                        lefts[row], rights[row] = y_b, x
                                    A_b += lefts[:count].T @ rights[:count]
"""

import operator

from adgen.backends.nests.loops import INDEX, Affine, Apply, Control, Load, Store
from adgen.backends.numba import contractions
from adgen.backends.numba.emitter import ZERO, Array
from adgen.backends.numba.operations import Operations
from adgen.ir.nodes import Loop, Op, Var
from adgen.optimise.outer_products import factors_of, is_only_added_to

_PASSES = 32  # whose products are added together


class OuterSum:
    """The additions to one matrix in one loop."""

    def __init__(self, k: Operations, matrix: Array, additions: dict[Op, tuple[Var, Var]]) -> None:
        self.k, self.matrix, self.additions = k, matrix, additions
        self.capacity = Affine(_PASSES * len(additions))
        names = zip(("lefts", "rights"), matrix.dims, strict=True)
        self.factors = [k.allocate(name, matrix.dtype, (self.capacity, length)) for name, length in names]
        for factor in self.factors:
            k.whole(factor)
        self.count = Load(k.let(ZERO, INDEX, "kept"))
        self.first = ZERO  # the row for this pass's first pair

    def start_pass(self) -> None:
        k = self.k
        with k.scope(is_branch=True) as statements:
            self.add_up()
            k.add(Store(self.count, ZERO))
        k.add(Control([(Apply("if {}:", (Apply(operator.eq, (self.count, self.capacity)),)), statements)]))
        self.first = Affine.of(k.let(self.count, INDEX, "first"))
        k.add(Store(self.count, self.first + len(self.additions)))

    def keep(self, addition: Op) -> None:
        row = self.first + list(self.additions).index(addition)
        for factor, var in zip(self.factors, self.additions[addition], strict=True):
            self.k.assign(factor.viewed(factor.dims[1:], lambda own: (row, *own)), self.k.values[var])

    def add_up(self) -> None:
        k, (lefts, rights) = self.k, self.factors
        count = Affine.of(k.let(self.count, INDEX, "count"))
        left = lefts.viewed((lefts.dims[1], count), lambda own: own[::-1])
        right = rights.viewed((count, rights.dims[1]), list)
        contractions.matmul(k, left, right, left.dtype, "", k.written_inputs.__contains__, self.matrix)


def find_outer_sums(k: Operations, loop: Loop) -> list[OuterSum]:
    """Call it just before the loop. Short matrices are better off unrolled."""
    by_matrix: dict[Var, dict[Op, tuple[Var, Var]]] = {}
    for op in loop.body.nodes:
        if isinstance(op, Op) and (pair := factors_of(op)) and not any(map(k.memory.writes, pair)):
            by_matrix.setdefault(op.args[0], {})[op] = pair
    return [
        OuterSum(k, matrix, additions)
        for var, additions in by_matrix.items()
        if (matrix := k.values.get(var)) and matrix.is_whole and matrix.buffer not in k.written_inputs
        if all(k.canonical(length).terms for length in matrix.dims) and is_only_added_to(var, loop, k.memory)
    ]
