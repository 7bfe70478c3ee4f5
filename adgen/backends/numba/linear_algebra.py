"""Factorisations of one real matrix, as calls of LAPACK from the kernel.

They work in float64, as NumPy's do. LAPACK is column-major, so it sees each matrix here as its transpose.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np

from adgen.backends.nests.loops import (
    INDEX,
    Affine,
    Apply,
    Buffer,
    Expr,
    Indices,
    Load,
    Raw,
    Store,
    Whole,
    assignment,
    packed,
)
from adgen.backends.numba import contractions
from adgen.backends.numba.contractions import transposed
from adgen.backends.numba.emitter import ZERO, Array, Support, Unsupported, converted, is_short
from adgen.backends.numba.operations import BOOL, Operations, lowers
from adgen.backends.numba.scalars import CHOOSE
from adgen.ir.nodes import Operand, variables
from adgen.rules.linalg import inverse_or_infinite, solve_transposed
from adgen.rules.linalg_factors import cholesky_pullback, lower_inverse

DOUBLE = np.dtype(float)


def _call(k: Operations, routine: str, letters: str, *args: Array | Expr, writes: list[Array]) -> None:
    """Calls a routine, whose last argument, `info`, is left out. Where that is not zero, NumPy takes over."""
    info = Buffer("info", INDEX, depth=k.depth, given=True)
    operands = tuple(Whole(k.whole(arg)) if isinstance(arg, Array) else arg for arg in args)
    call = Apply(Support("fortran", "blas"), (routine, letters, packed(operands)))
    k.add(Raw(Apply("{} = {}", (Affine.of(info), call)), (info, *map(k.whole, writes))))
    k.bail_if(Apply(operator.ne, (Affine.of(info), ZERO)))


def _square(k: Operations, a: Operand) -> Array:
    x = k.value(a)
    if len(x.dims) != 2 or x.dtype.kind != "f" or k.dtype.kind != "f":
        raise Unsupported
    n = k.assume_equal(*x.dims)
    k.assume_at_least_zero(n - 1)
    return Array(DOUBLE, (n, n), lambda at: converted(x.at(at), x.dtype, DOUBLE))


def _lower(x: Array) -> Array:
    return Array(x.dtype, x.dims, lambda at: Apply(CHOOSE, (Apply(operator.ge, at), x.at(at), 0.0)))


def _halved_lower(x: Array) -> Array:
    def element(at: Indices) -> Expr:
        weight = Apply(CHOOSE, (Apply(operator.eq, at), 0.5, 1.0))
        return Apply(operator.mul, (weight, x.at(at)))

    return _lower(Array(x.dtype, x.dims, element))


@lowers(np.linalg.cholesky)
def _cholesky(k: Operations, a: Operand) -> Array:
    factor = k.copy(_lower(_square(k, a)), k.hint)
    n = factor.dims[0]
    _call(k, "dpotrf", "U", n, factor, n, writes=[factor])
    return k.as_result(factor)


def _inverted(k: Operations, lower: Array) -> Array:
    inverse, n = k.copy(lower, "inverse"), lower.dims[0]
    _call(k, "dtrtri", "UN", n, inverse, n, writes=[inverse])
    return inverse


@lowers(lower_inverse)
def _lower_inverse(k: Operations, lower: Operand) -> Array:
    return k.as_result(_inverted(k, _square(k, lower)))


def _multiply(k: Operations, triangle: Array, x: Array, side: str, transposes: str) -> None:
    """Multiplies `x` in place by a lower triangle. `side` is LAPACK's, so "R" means on the left."""
    n = x.dims[0]
    _call(k, "dtrmm", f"{side}U{transposes}N", n, n, 1.0, triangle, n, x, n, writes=[x])


def _is_diagonal(k: Operations, x: Array) -> Expr:
    below = _lower(x)

    def counts(at: Indices) -> Expr:
        is_nonzero = Apply(operator.ne, (below.at(at), 0.0))
        return Apply(operator.and_, (Apply(operator.ne, at), is_nonzero))

    count = contractions.reduce(k, Array(BOOL, x.dims, counts), [0, 1], np.add, "count", [0, 1], INDEX)
    return Apply(operator.eq, (count.value, ZERO))


@lowers(cholesky_pullback)
def _cholesky_pullback(k: Operations, g: Operand, factor: Operand) -> Array:
    seed, lower = _square(k, g), _square(k, factor)
    n = k.assume_equal(lower.dims[0], seed.dims[0])
    inverse, inner = _inverted(k, lower), k.allocate("inner", DOUBLE, (n, n))

    def scale_rows() -> None:  # as for a log-determinant, and a third of the work
        def element(at: Indices) -> Expr:
            scale = Apply(operator.mul, (seed.at((at[0], at[0])), lower.at((at[0], at[0]))))
            return Apply(operator.mul, (scale, inverse.at(at)))

        k.assign(inner, Array(DOUBLE, (n, n), element))

    def multiply_out() -> None:
        product = k.copy(seed)
        _multiply(k, k.copy(lower), product, "R", "T")
        mirrored = transposed(product)
        k.assign(
            inner,
            Array(
                DOUBLE,
                (n, n),
                lambda at: Apply(CHOOSE, (Apply(operator.ge, at), product.at(at), mirrored.at(at))),
            ),
        )
        _multiply(k, inverse, inner, "L", "N")

    k.branch(_is_diagonal(k, seed), scale_rows, multiply_out)
    _multiply(k, inverse, inner, "R", "T")
    return k.as_result(_halved_lower(inner))


@dataclass
class _Factors:
    """LU factors with their pivots. A matrix that proves to be banded gets the same ones for far less."""

    packed: Array
    pivots: Array
    bands: tuple[Affine, Affine] | None  # the diagonals below the main one and above it, or -1

    def either_way(
        self, k: Operations, banded: Callable[[Affine, Affine], None], dense: Callable[[], None]
    ) -> None:
        if not (bands := self.bands):
            return dense()
        k.branch(Apply(operator.ge, (bands[0], ZERO)), lambda: banded(*bands), dense)


def _bandwidths(k: Operations, matrix: Array) -> tuple[Affine, Affine]:
    counts = k.variable("below", INDEX), k.variable("above", INDEX)
    bands = Affine.of(counts[0]), Affine.of(counts[1])
    k.add(Raw(assignment(bands, Apply(Support("bandwidths", "bands"), (Whole(k.whole(matrix)),))), counts))
    return bands


def _expect_finite(k: Operations, value: Expr) -> None:
    """The zeros outside a band would spread an infinity further."""
    k.bail_later_if(Apply(operator.not_, (Apply(np.isfinite, (value,)),)))


def _factorised(k: Operations, a: Operand, *, tries_bands: bool) -> _Factors:
    """The reverse sweep shares them if the matrix cannot change."""
    matrix, key = _square(k, a), ("LU", k.value(a), tries_bands)
    if found := next((scope.known[key] for scope in k.scopes if key in scope.known), None):
        return found  # type: ignore[no-any-return]
    n = matrix.dims[0]
    lu, pivots = k.allocate("factors", DOUBLE, (n, n)), k.allocate("pivots", np.int32, (n,))
    factors = _Factors(lu, pivots, _bandwidths(k, k.value(a)) if tries_bands and not is_short(n) else None)

    def banded(below: Affine, above: Affine) -> None:
        def copy(at: Indices) -> None:
            column, place = at[0], lu.at((at[0], below + at[1]))
            row = Apply(
                min, (Apply(max, (column + at[1] - above, ZERO)), n - 1)
            )  # LAPACK ignores the corners
            k.add(Store(cast(Load, place), matrix.at((Affine.of(k.let(row, INDEX, "row")), column))))
            _expect_finite(k, place)

        k.nest((n, below + above + 1), copy)
        _call(k, "dgbtrf", "", n, n, below, above, lu, n, pivots, writes=[lu, pivots])

    def dense() -> None:
        k.assign(lu, transposed(matrix))
        _call(k, "dgetrf", "", n, n, lu, n, pivots, writes=[lu, pivots])

    factors.either_way(k, banded, dense)
    if not any(map(k.memory.writes, variables(a))):
        k.scopes[-1].known[key] = factors
    return factors


def _solution(k: Operations, a: Operand, right: Array, transposes: str) -> Array:
    if len(right.dims) not in (1, 2):
        raise Unsupported
    factors = _factorised(k, a, tries_bands=len(right.dims) == 1)  # LAPACK takes columns one at a time there
    n = k.assume_equal(factors.packed.dims[0], right.dims[0])
    columns = k.copy(transposed(right), k.hint, DOUBLE)
    count = columns.dims[0] if len(right.dims) == 2 else Affine(1)
    operands = count, factors.packed, n, factors.pivots, columns, n

    def banded(below: Affine, above: Affine) -> None:
        _call(k, "dgbtrs", transposes, n, below, above, *operands, writes=[columns])
        if not k.op.context.derivative:
            k.nest(columns.dims, lambda at: _expect_finite(k, columns.at(at)))

    factors.either_way(k, banded, lambda: _call(k, "dgetrs", transposes, n, *operands, writes=[columns]))
    return k.as_result(transposed(columns))


@lowers(np.linalg.solve)
def _solve(k: Operations, a: Operand, b: Operand) -> Array:
    return _solution(k, a, k.value(b), "N")


@lowers(solve_transposed)
def _solve_transposed(k: Operations, a: Operand, g: Operand, b: Operand, x: Operand) -> Array:
    return _solution(k, a, k.value(g), "T")


@lowers(np.linalg.inv, inverse_or_infinite)
def _inverse(k: Operations, a: Operand) -> Array:
    identity = Array(BOOL, _square(k, a).dims, lambda at: Apply(operator.eq, at))
    return _solution(k, a, identity, "N")
