"""Sparse linear systems: `dx = A⁻¹ (db - dA x)`, with one factorisation for all derivatives."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from adgen.general.arrays import fault_here
from adgen.general.calls import CallTrace
from adgen.general.hooks import attach, hook
from adgen.rules.registry import Array
from adgen.rules.scipy.sparse import Call, call_sparse, sparse_rule
from adgen.rules.scipy.sparse_arithmetic import sampled_product, times
from adgen.rules.scipy.sparse_entries import Entries, entries_of

# The others are found by name. These are in the table of rules too, where users look for them.
hook(linalg.spsolve, linalg.spsolve_triangular, linalg.splu, linalg.factorized)(call_sparse)


def _solve(factors: Any, b: Array, trans: str) -> Array:
    """SuperLU takes only its own dtype."""
    dtype = factors.solve(np.zeros((len(b), 0), np.float32)).dtype
    if np.iscomplexobj(b) and dtype.kind != "c":
        return _solve(factors, b.real, trans) + 1j * _solve(factors, b.imag, trans)
    return factors.solve(b.astype(dtype), trans)


def _solution(
    trace: CallTrace, x: Array, matrix: Entries, b: Any, factors: Callable[[], Any], transposed: bool = False
) -> Array:
    rows, columns = matrix.coordinates[:: -1 if transposed else 1]
    there, back = "TN" if transposed else "NT"
    size = matrix.shape[0]
    solved = np.array(x).reshape(size, x.size // max(size, 1))

    def forward(values_d: Array, b_d: Array) -> Array:
        pushed = b_d.reshape(solved.shape) - times(rows, columns, values_d, size, solved)
        return _solve(factors(), pushed, there)

    def backward(g: Array) -> list[Array]:
        b_b = _solve(factors(), np.reshape(g, solved.shape), back)
        return [-sampled_product(rows, columns, b_b, solved), b_b]

    return attach(trace, x, [matrix.values, entries_of(trace, b).values], forward, backward)


def _solved_afresh(call: Call, x: Array, matrix: Entries, b: Any) -> Array:
    """For a solver that keeps no factors."""
    if sparse.issparse(b):
        raise NotImplementedError("a sparse right-hand side")
    if not np.isfinite(x).all():
        raise NotImplementedError("a singular matrix")

    @functools.cache
    def factors() -> Any:
        return linalg.splu(sparse.csc_array((matrix.values, matrix.coordinates), matrix.shape, x.dtype))

    return _solution(call.trace, x, matrix, b, factors)


@sparse_rule("spsolve")
def spsolve(call: Call, A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Array:
    matrix = call.entries(A)
    return _solved_afresh(call, call.run(), matrix, b)


@sparse_rule("spsolve_triangular")
def spsolve_triangular(call: Call, A: Any, b: Any, lower: bool = True) -> Array:
    matrix = call.entries(A)
    rows, columns = matrix.coordinates
    if np.any(columns > rows if lower else columns < rows):
        raise NotImplementedError("entries in the other triangle")
    return _solved_afresh(call, call.run(), matrix, b)


@sparse_rule("cg cgs bicg bicgstab gmres lgmres minres qmr gcrotmk tfqmr")
def iterate(call: Call, A: Any, b: Any, x0: Any = None, **options: Any) -> tuple[Array, int]:
    is_matrix = sparse.issparse(A) or isinstance(A, np.ndarray)
    if not is_matrix or options.get("shift") or options.get("callback"):
        raise NotImplementedError("an operator, a shift or a callback")
    matrix = call.entries(A)
    x, status = call.run()
    if status:
        raise NotImplementedError("a solve that did not converge")
    return _solved_afresh(call, x, matrix, b), status


class Factors:
    """Stands for the `SuperLU` object of an active matrix, which has no room for the entries."""

    def __init__(self, factors: Any, entries: Entries) -> None:
        self.factors, self.entries = factors, entries
        self.shape, self.nnz = factors.shape, factors.nnz
        self.perm_r, self.perm_c = factors.perm_r, factors.perm_c

    def solve(self, rhs: Array, trans: str = "N") -> Array:
        return self.factors.solve(rhs, trans)

    @property
    def L(self) -> Any:
        return self.factors.L

    @property
    def U(self) -> Any:
        return self.factors.U


@hook(vars(Factors)["L"].fget, vars(Factors)["U"].fget)
def triangle(trace: CallTrace, function: Any, factors: Factors) -> Any:
    return trace.spoil(
        function(factors), fault_here("there is no rule for the factors of `splu`", "Use `solve`.")
    )


@sparse_rule("splu")
def splu(call: Call, A: Any, *options: Any, **named: Any) -> Factors:
    entries = call.entries(A)
    return Factors(call.run(), entries)


@sparse_rule("factorized")
def factorized(call: Call, A: Any) -> Any:
    return call.trace.callee(linalg.splu)(A).solve


@hook(Factors.solve, linalg.SuperLU.solve)
def solve(trace: CallTrace, function: Any, factors: Any, rhs: Array, trans: str = "N") -> Array:
    x, nowhere = function(factors, rhs, trans), np.zeros(0, np.int64)
    if isinstance(factors, Factors):
        factors, entries = factors.factors, factors.entries
    else:
        entries = Entries(nowhere, np.zeros(0), factors.shape)
    if trans == "H" and np.iscomplexobj(x):
        conjugate = trace.callee(np.conj)
        return conjugate(
            _solution(trace, np.conj(x), entries, conjugate(rhs), lambda: factors, transposed=True)
        )
    return _solution(trace, x, entries, rhs, lambda: factors, transposed=trans != "N")
