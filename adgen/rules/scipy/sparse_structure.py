"""Building, converting, indexing and joining sparse matrices."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from adgen.rules.registry import Array
from adgen.rules.scipy.sparse import Call, sparse_rule
from adgen.rules.scipy.sparse_entries import (
    OF_SCALARS,
    Entries,
    Term,
    attach_terms,
    deliver,
    flat_keys,
    put_scalars,
    scalar_at,
    stored,
)

_MOST_LOOKUPS = 4096


def _same_entries(call: Call, matrix: Any) -> Any:
    entries = call.entries(matrix)
    return call.give([Term(entries.keys, entries.values)])


@sparse_rule("construct")
def construct(call: Call, arg1: Any, *options: Any, **named: Any) -> Any:
    if not isinstance(arg1, tuple):
        return _same_entries(call, arg1)
    values = call.entries(arg1[0]).values
    result = call.run()
    if len(arg1) == 2 and result.format != "dia":
        return call.give([Term(flat_keys(arg1[1], result.shape), values)])
    keys, positions = stored(result)
    return call.give([Term(keys, values, positions)])


@sparse_rule(
    """tocsr tocsc tocoo tolil todok todia tobsr asformat copy astype asfptype _asfptype sorted_indices"""
)
def convert(call: Call, matrix: Any, *options: Any, **named: Any) -> Any:
    return _same_entries(call, matrix)


@sparse_rule("toarray todense")
def densify(call: Call, matrix: Any, order: Any = None) -> Any:
    return _same_entries(call, matrix)


@sparse_rule("sum_duplicates sort_indices eliminate_zeros prune check_format")
def tidy(call: Call, matrix: Any, *options: Any, **named: Any) -> Any:
    return call.run()


def _labelled(entries: Entries, like: Any, first: int) -> Any:
    """A matrix with the same entries, which hold their own numbers."""
    labels = np.arange(first, first + len(entries.keys), dtype=float)
    if not sparse.issparse(like):
        return labels.reshape(entries.shape)
    kind = sparse.coo_matrix if isinstance(like, sparse.spmatrix) else sparse.coo_array
    matrix = kind((labels, np.unravel_index(entries.keys, entries.shape)), shape=entries.shape)
    return matrix.tocsr() if matrix.ndim < 3 else matrix


def _rearranged(call: Call, operands: Any, function: Callable[[Any], Any]) -> Any:
    """For a function that only moves entries about: it is run on their numbers, to see where each goes."""
    sources: list[tuple[int, Array]] = []

    def labelled(x: Any) -> Any:
        if x is None:
            return None
        if isinstance(x, list | tuple) or (isinstance(x, np.ndarray) and x.dtype.hasobject):
            return [labelled(item) for item in x]
        entries = call.canonical(x)
        first = sources[-1][0] + len(sources[-1][1]) if sources else 1
        sources.append((first, entries.values))
        return _labelled(entries, x, first)

    labels = labelled(operands)
    call.run()
    moved = function(labels)
    if sparse.issparse(moved):
        moved = moved.tocoo()
        keys, numbers = flat_keys(moved.coords, moved.shape), moved.data
    else:
        keys, numbers = np.arange(np.size(moved)), np.asarray(moved).ravel()
    order = np.argsort(numbers, kind="stable") if len(sources) > 1 else np.flatnonzero(numbers)
    keys, numbers, terms = keys[order], numbers[order].astype(np.int64), []
    for first, values in sources:
        own = slice(None)
        if len(sources) > 1:
            own = slice(*np.searchsorted(numbers, [first, first + len(values)]))
        terms.append(Term(keys[own], values, numbers[own] - first))
    return call.give(terms)


@sparse_rule("transpose reshape diagonal getrow getcol")
def rearrange(call: Call, matrix: Any, *options: Any, **named: Any) -> Any:
    return _rearranged(call, matrix, lambda labels: getattr(labels, call.name)(*options, **named))


@sparse_rule("tril triu hstack vstack bmat block_array block_diag diags diags_array spdiags")
def assemble(call: Call, parts: Any, *options: Any, **named: Any) -> Any:
    def on_labels(labels: Any) -> Any:
        given = call.function.__code__.co_varnames[1 : call.function.__code__.co_argcount]
        every = dict(zip(given, options, strict=False)) | named
        return call.function(labels, **{name: every[name] for name in every.keys() - {"dtype"}})

    return _rearranged(call, parts, on_labels)


def _addressed(matrix: Any, index: Any) -> Array:
    """The keys that an index selects, found without a dense array of the matrix's size."""
    index = index.toarray() if sparse.issparse(index) else index
    axes = np.indices(matrix.shape, sparse=True)
    return np.asarray(flat_keys([np.broadcast_to(axis, matrix.shape)[index] for axis in axes], matrix.shape))


@sparse_rule("__getitem__")
def get_item(call: Call, matrix: Any, index: Any) -> Any:
    if matrix.format in OF_SCALARS and np.prod(np.shape(call.run()), dtype=float) <= _MOST_LOOKUPS:
        keys = _addressed(matrix, index).ravel()
        items = [scalar_at(matrix, key) for key in keys.tolist()]
        moving = [i for i, item in enumerate(items) if call.trace.shadows.has(item)]
        values = call.trace.as_array([items[i] for i in moving])
        return deliver(call.trace, call.run(), [Term(np.array(moving, np.int64), values)])
    return _rearranged(call, matrix, lambda labels: labels[index])


def _written(keys: Array, values: Array) -> Term:
    """Of the values for one key, the last."""
    picks = np.broadcast_to(np.arange(values.size).reshape(values.shape), keys.shape).ravel()
    unique, last = np.unique(keys.ravel()[::-1], return_index=True)
    return Term(unique, values, picks[::-1][last])


def _overwrite(call: Call, matrix: Any, keys: Array, values: Array) -> None:
    new = _written(keys, values)
    if matrix.format in OF_SCALARS:
        call.run(changes=matrix)
        if matrix.dtype.kind in "fc" and call.trace.shadows.has(values):
            put_scalars(call.trace, matrix, new.keys, [new])
        return
    entries, data, old = call.entries(matrix), matrix.data, matrix.data.copy()
    call.run(changes=matrix)
    kept = np.flatnonzero(~np.isin(entries.keys, new.keys))
    terms = [Term(entries.keys[kept], entries.values, kept), new]
    if matrix.dtype.kind in "fc":
        call.refill(matrix, data, old, [term for term in terms if call.trace.shadows.has(term.source)])


def _dense_values(call: Call, value: Any) -> Array:
    entries = call.entries(value)
    if not sparse.issparse(value):
        return entries.values.reshape(entries.shape)
    return attach_terms(call.trace, value.toarray(), [Term(entries.keys, entries.values)])


@sparse_rule("__setitem__")
def set_item(call: Call, matrix: Any, index: Any, value: Any) -> None:
    if matrix.format in OF_SCALARS and not call.trace.holds_active(value):
        call.run(changes=matrix)
        return
    keys, values = _addressed(matrix, index), _dense_values(call, value)
    _overwrite(call, matrix, keys, values.reshape(keys.shape) if values.size == keys.size else values)


@sparse_rule("setdiag")
def set_diagonal(call: Call, matrix: Any, values: Any, k: int = 0) -> None:
    values = _dense_values(call, values)
    length = min(matrix.shape[0] + min(k, 0), matrix.shape[1] - max(k, 0))
    along = np.arange(min(length, len(values)) if values.ndim else length)
    keys = flat_keys((along - min(k, 0), along + max(k, 0)), matrix.shape)
    _overwrite(call, matrix, keys, values[: len(along)] if values.ndim else values)
