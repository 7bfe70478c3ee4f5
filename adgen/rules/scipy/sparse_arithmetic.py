"""Sums, products and elementwise functions of sparse matrices."""

from typing import Any

import numpy as np
from scipy import sparse

from adgen.general.hooks import attach
from adgen.rules.registry import Array
from adgen.rules.scipy.sparse import Call, sparse_rule
from adgen.rules.scipy.sparse_entries import (
    OF_SCALARS,
    Entries,
    Term,
    flat_keys,
    locate,
    put_scalars,
    scattered,
)

_UFUNCS = "sin tan arcsin arctan sinh tanh arcsinh arctanh expm1 log1p sqrt deg2rad rad2deg"
_ELEMENTWISE = {name: getattr(np, name) for name in _UFUNCS.split()}
_ELEMENTWISE |= {"__neg__": np.negative, "__abs__": np.abs, "conj": np.conj, "conjugate": np.conj}
_ELEMENTWISE |= {"real": np.real, "imag": np.imag}


def _picks(keys: Array, shape: tuple[int, ...], source: tuple[int, ...]) -> Array:
    """Where the entries of a result come from, in an operand that was broadcast."""
    padded = (1,) * (len(shape) - len(source)) + source
    places = zip(np.unravel_index(keys, shape), padded, strict=True)
    return flat_keys([index * (length > 1) for index, length in places], padded)


def _broadcast(entries: Entries, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The keys that the entries cover in a larger shape, and which entry is at each."""
    padded = (1,) * (len(shape) - len(entries.shape)) + entries.shape
    keys, picks = flat_keys(np.unravel_index(entries.keys, padded), shape), np.arange(len(entries.keys))
    for axis, length in enumerate(shape):
        if padded[axis] != length:
            steps = np.arange(length) * int(np.prod(shape[axis + 1 :]))
            keys, picks = np.add.outer(keys, steps).ravel(), np.repeat(picks, length)
    return keys, picks


def _operand(call: Call, x: Any) -> Entries:
    entries = call.canonical(x) if sparse.issparse(x) else call.entries(x)
    if entries.values.dtype.hasobject:
        raise NotImplementedError(f"a {type(x).__name__}")
    return entries


@sparse_rule("__add__ __sub__ __rsub__")
def add(call: Call, matrix: Any, other: Any) -> Any:
    operands = call.entries(matrix), _operand(call, other)
    if (result := call.run()) is NotImplemented:
        return result
    if sparse.issparse(result) and not sparse.issparse(other) and call.trace.holds_active(other):
        raise NotImplementedError("a number that depends on `wrt`")
    signs = {"__add__": (1, 1), "__sub__": (1, -1), "__rsub__": (-1, 1)}[call.name]
    terms = []
    for entries, sign in zip(operands, signs, strict=True):
        if call.trace.shadows.has(entries.values):
            keys, picks = _broadcast(entries, result.shape)
            terms.append(Term(keys, entries.values, picks, sign))
    return call.give(terms)


def _product_terms(a: Entries, b: Entries, divides: bool) -> list[Term]:
    shape = np.broadcast_shapes(a.shape, b.shape)
    keys, own = _broadcast(a, shape)
    found, others = locate(b.keys, _picks(keys, shape, b.shape))
    keys, own = keys[found], own[found]
    left, right = a.values[own], b.values[others]
    with np.errstate(all="ignore"):
        slopes = (1 / right, -left / right**2) if divides else (right, left)
    return [Term(keys, a.values, own, slopes[0]), Term(keys, b.values, others, slopes[1])]


@sparse_rule("multiply __truediv__")
def multiply(call: Call, matrix: Any, other: Any) -> Any:
    divides = call.name == "__truediv__"
    if divides and sparse.issparse(other):
        raise NotImplementedError("a sparse divisor")
    a, b = call.canonical(matrix), _operand(call, other)
    return NotImplemented if call.run() is NotImplemented else call.give(_product_terms(a, b, divides))


@sparse_rule("__imul__ __itruediv__")
def scale_in_place(call: Call, matrix: Any, other: Any) -> Any:
    if sparse.issparse(other) or np.ndim(other):
        return NotImplemented
    entries = call.entries(matrix) if matrix.format not in OF_SCALARS else call.canonical(matrix)
    terms = _product_terms(entries, _operand(call, other), call.name == "__itruediv__")
    terms = [term for term in terms if call.trace.shadows.has(term.source)]
    if matrix.format in OF_SCALARS:
        call.run(changes=matrix)
        put_scalars(call.trace, matrix, entries.keys, terms)
    else:
        data, old = matrix.data, matrix.data.copy()
        call.run(changes=matrix)
        call.refill(matrix, data, old, terms)
    return matrix


@sparse_rule("__mul__ __rmul__")
def star(call: Call, matrix: Any, other: Any) -> Any:
    is_scalar = not sparse.issparse(other) and np.ndim(other) == 0
    if isinstance(matrix, sparse.spmatrix) and not is_scalar:
        return matmul(call, matrix, other)
    return multiply(call, matrix, other)


@sparse_rule(" ".join(_ELEMENTWISE))
def elementwise(call: Call, matrix: Any, copy: bool = True) -> Any:
    entries = call.canonical(matrix)
    return call.give([Term(entries.keys, call.trace.callee(_ELEMENTWISE[call.name])(entries.values))])


@sparse_rule("power")
def power(call: Call, matrix: Any, n: Any) -> Any:
    entries = call.canonical(matrix)
    call.run()
    return call.give([Term(entries.keys, call.trace.binary("pow", entries.values, n))])


@sparse_rule("sum mean")
def reduce(call: Call, matrix: Any, axis: Any = None, dtype: Any = None, out: None = None) -> Any:
    if out is not None:
        raise NotImplementedError("`out`")
    entries, result = call.entries(matrix), call.run()
    axes = np.arange(matrix.ndim) if axis is None else np.mod(axis, matrix.ndim)
    kept = tuple(1 if i in np.ravel(axes) else length for i, length in enumerate(matrix.shape))
    weight = np.size(result) / np.prod(matrix.shape, dtype=float) if call.name == "mean" else None
    return call.give([Term(_picks(entries.keys, matrix.shape, kept), entries.values, None, weight)])


@sparse_rule("trace")
def diagonal_sum(call: Call, matrix: Any, offset: int = 0) -> Any:
    entries = call.entries(matrix)
    rows, columns = entries.coordinates
    picks = np.flatnonzero(columns - rows == offset)
    return call.give([Term(np.zeros_like(picks), entries.values, picks)])


def _pair_terms(keys: Array, a: Entries, left: Array, b: Entries, right: Array) -> list[Term]:
    return [Term(keys, a.values, left, b.values[right]), Term(keys, b.values, right, a.values[left])]


@sparse_rule("kron")
def kron(call: Call, A: Any, B: Any, format: Any = None) -> Any:
    a, b = call.entries(A), call.entries(B)
    if len(a.shape) != 2 or len(b.shape) != 2:
        raise NotImplementedError("operands that are not matrices")
    left, right = (index.ravel() for index in np.indices((len(a.keys), len(b.keys))))
    places = [i[left] * n + j[right] for i, j, n in zip(a.coordinates, b.coordinates, b.shape, strict=True)]
    return call.give(_pair_terms(flat_keys(places, call.run().shape), a, left, b, right))


def _sparse_product(call: Call, a: Entries, b: Entries) -> Any:
    """Pairs each entry on the left with those in its row on the right. `b` is in order."""
    width = b.shape[1] if len(b.shape) == 2 else 1
    (rows, inner), (b_rows, columns) = a.coordinates, np.divmod(b.keys, max(width, 1))
    starts = np.searchsorted(b_rows, inner)
    counts = np.searchsorted(b_rows, inner, side="right") - starts
    left = np.repeat(np.arange(len(inner)), counts)
    right = np.arange(len(left)) + np.repeat(starts + counts - np.cumsum(counts), counts)
    return call.give(_pair_terms(rows[left] * width + columns[right], a, left, b, right))


def times(rows: Array, columns: Array, values: Array, height: int, dense: Array) -> Array:
    """The product of a list of entries and a dense matrix."""
    if dense.shape[1] == 1:
        return scattered(rows, values * dense[columns, 0], height)[:, None]
    return sparse.coo_array((values, (rows, columns)), shape=(height, len(dense))) @ dense


def sampled_product(rows: Array, columns: Array, left: Array, right: Array) -> Array:
    """`(left @ right.T)[rows, columns]`."""
    return sum((left[:, k][rows] * right[:, k][columns] for k in range(left.shape[1])), np.zeros(len(rows)))


@sparse_rule("__matmul__ __rmatmul__")
def matmul(call: Call, matrix: Any, other: Any) -> Any:
    is_reflected, b = call.name in ("__rmatmul__", "__rmul__"), _operand(call, other)
    if (result := call.run()) is NotImplemented:
        return result
    if matrix.ndim > 2 or len(b.shape) > 2:
        raise NotImplementedError("stacks of matrices")
    if sparse.issparse(other):
        a = call.canonical(matrix)
        return _sparse_product(call, *((b, a) if is_reflected else (a, b)))
    flips = is_reflected and matrix.ndim == 2
    left = matrix.copy() if matrix.ndim == 2 else matrix.tocoo(copy=True).reshape(1, -1)
    left = left.T if flips else left
    height, inner = left.shape

    def upright(x: Array, length: int) -> Array:
        """With the axis that meets the sparse matrix first."""
        count = np.size(x) // max(length, 1)
        x = np.asarray(x)
        return x.reshape(count, length).T if is_reflected else x.reshape(length, count)

    def restored(x: Array) -> Array:
        return x.T if is_reflected else x

    operands = [b.values]
    if moves := call.trace.holds_active(matrix):
        a, dense = call.entries(matrix), upright(b.values, inner)
        rows, columns = a.coordinates[:: -1 if flips else 1]
        operands.append(a.values)

    def forward(dense_d: Array, values_d: Array = None) -> Array:
        tangent = left @ upright(dense_d, inner)
        return restored(tangent + times(rows, columns, values_d, height, dense) if moves else tangent)

    def backward(g: Array) -> list[Array]:
        g = upright(g, height)
        return [restored(left.T @ g), sampled_product(rows, columns, g, dense) if moves else None]

    def structure(graph: Any, dense_nodes: Array) -> Array:
        entries, nodes = left.tocoo(), upright(dense_nodes, inner)
        owners = np.arange(height * nodes.shape[1]).reshape(height, -1)
        return restored(graph.grouped(owners[entries.row], nodes[entries.col], owners.shape))

    options = {} if moves else {"is_exact": True, "structure": structure}
    return attach(call.trace, result, operands, forward, backward, **options)
