"""Sparse matrices as lists of entries, and how a result that SciPy has computed gets its derivative.

The derivative of a sparse matrix is the shadow of its `data`. SciPy drops results that are zero, though
they may be moving. Such a matrix keeps its full list of entries beside it, and its `data` is spoilt.
"""

from __future__ import annotations

import bisect
import copy
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from adgen.general.arrays import fault_here
from adgen.general.callbacks import to_array
from adgen.general.calls import CallTrace
from adgen.general.hooks import attach
from adgen.general.shadows import Region, region_of
from adgen.rules.registry import Array

_FULL = "_adgen_full_entries"
OF_SCALARS = ("lil", "dok")  # these hold each number by itself, as a list does


@dataclass
class Entries:
    """Values, at positions in the flattened matrix."""

    keys: Array
    values: Array
    shape: tuple[int, ...]

    @property
    def coordinates(self) -> tuple[Array, Array]:
        return np.divmod(self.keys, max(self.shape[-1], 1))


@dataclass
class Term:
    """`result.flat[keys] += weights * source.flat[picks]`, for derivatives."""

    keys: Array
    source: Array
    picks: Array = None
    weights: Array = None

    def forward(self, tangent: Array) -> Array:
        picked = np.ravel(tangent) if self.picks is None else np.ravel(tangent)[self.picks]
        return picked if self.weights is None else self.weights * picked

    def backward(self, g: Array) -> Array:
        part = g[self.keys] if self.weights is None else self.weights * g[self.keys]
        return part if self.picks is None else scattered(self.picks, part, np.size(self.source))


@dataclass
class _Full:
    entries: Entries
    data: Array
    seen: Array  # the contents of `data`, which may be changed in place
    is_stale: bool = False


def scattered(positions: Array, values: Array, size: int) -> Array:
    if np.iscomplexobj(values):
        return scattered(positions, values.real, size) + 1j * scattered(positions, values.imag, size)
    return np.bincount(positions, values, size)


def attach_terms(trace: CallTrace, value: Any, terms: list[Term]) -> Any:
    """A copy of a dense value, whose derivative is the sum of the terms."""
    terms, size = [term for term in terms if trace.shadows.has(term.source)], np.size(value)
    return attach(
        trace,
        value,
        [term.source for term in terms],
        lambda *tangents: sum(
            scattered(t.keys, t.forward(d), size) for t, d in zip(terms, tangents, strict=True)
        ),
        lambda g: [term.backward(np.asarray(g).ravel()) for term in terms],
    )


def flat_keys(coordinates: Iterable[Array], shape: tuple[int, ...]) -> Array:
    keys: Array = np.int64(0)
    for index, length in zip(coordinates, shape, strict=True):
        keys = keys * length + np.asarray(index, np.int64)
    return keys


def stored(matrix: Any) -> tuple[Array, Array]:
    """The key of each stored value, and its position in `data`."""
    labels = copy.copy(matrix)
    labels.data = np.arange(1, matrix.data.size + 1).reshape(matrix.data.shape)
    labels = labels.tocoo(copy=False)
    return flat_keys(labels.coords, matrix.shape), labels.data - 1


def _full_entries(trace: CallTrace, matrix: Any) -> Entries | None:
    full = vars(matrix).get(_FULL)
    if full is None or not trace.shadows.has(full.entries.values):
        return None
    is_current = matrix.data is full.data and matrix.shape == full.entries.shape
    if is_current and not full.is_stale and np.array_equal(full.seen, full.data, equal_nan=True):
        return full.entries  # type: ignore[no-any-return]
    cause = (
        "the `data` of this sparse matrix was changed, after SciPy had dropped entries that depend on `wrt`"
    )
    raise fault_here(cause, "Use the matrix's own operators.")()


def has_dropped_entries(matrix: Any) -> bool:
    return _FULL in vars(matrix)


def _dense_entries(trace: CallTrace, matrix: Any) -> Entries:
    dense = np.asarray(matrix) if isinstance(matrix, np.ndarray) else to_array(trace, matrix)
    values = attach(
        trace,
        dense.ravel(),
        [dense],
        np.ravel,
        lambda g: [g],
        is_exact=True,
        structure=lambda _, nodes: nodes,
    )
    return Entries(np.arange(dense.size), values, dense.shape)


def _scalar_entries(trace: CallTrace, matrix: Any) -> Entries:
    if matrix.format == "dok":
        places, items = np.array(list(matrix.keys()), np.int64), list(matrix.values())
        keys = flat_keys(places.reshape(-1, matrix.ndim).T, matrix.shape)
    else:
        keys = np.array([i * matrix.shape[1] + j for i, row in enumerate(matrix.rows) for j in row], np.int64)
        items = [item for row in matrix.data for item in row]
    return Entries(keys, trace.as_array(items), matrix.shape)


def entries_of(trace: CallTrace, matrix: Any) -> Entries:
    """As stored, duplicates included. The values are a copy, since SciPy sorts matrices in place."""
    if not sparse.issparse(matrix):
        return _dense_entries(trace, matrix)
    if matrix.format in OF_SCALARS:
        return _scalar_entries(trace, matrix)
    if full := _full_entries(trace, matrix):
        return full
    keys, positions = stored(matrix)
    term = Term(np.arange(len(keys)), matrix.data, positions)
    return Entries(keys, attach_terms(trace, matrix.data.ravel()[positions], [term]), matrix.shape)


def summed(trace: CallTrace, entries: Entries) -> Entries:
    """In order, and with each key once."""
    if np.all(entries.keys[1:] > entries.keys[:-1]):
        return entries
    keys, groups = np.unique(entries.keys, return_inverse=True)
    total = np.zeros(len(keys), entries.values.dtype)
    np.add.at(total, groups, entries.values)
    return Entries(keys, attach_terms(trace, total, [Term(groups, entries.values)]), entries.shape)


def locate(keys: Array, wanted: Array) -> tuple[Array, Array]:
    """Which of the wanted keys are among the sorted ones, and where."""
    places: Array = np.searchsorted(keys, wanted)
    found = np.flatnonzero(np.append(keys, -1)[places] == wanted)
    return found, places[found]


def scalar_at(matrix: Any, key: int) -> Any:
    """The very object that a `lil` or `dok` matrix holds there."""
    i, j = divmod(key, matrix.shape[-1])
    if matrix.format == "dok":
        return matrix._dict.get((i, j) if matrix.ndim == 2 else j, 0.0)
    at = bisect.bisect_left(matrix.rows[i], j)
    return matrix.data[i][at] if matrix.rows[i][at : at + 1] == [j] else 0.0


def put_scalars(trace: CallTrace, matrix: Any, keys: Array, terms: list[Term]) -> None:
    """Gives derivatives to the numbers that a `lil` or `dok` matrix holds at some sorted keys."""
    values = np.array([scalar_at(matrix, key) for key in keys.tolist()], matrix.dtype)
    values = attach_terms(trace, values, _renumbered(terms, keys))
    for position, key in enumerate(keys.tolist() if trace.shadows.has(values) else ()):
        (i, j), value = divmod(key, matrix.shape[-1]), trace.read(values, position)
        if matrix.format == "dok":
            matrix._dict[(i, j) if matrix.ndim == 2 else j] = value
        else:
            at = bisect.bisect_left(matrix.rows[i], j)
            span = slice(at, at + (matrix.rows[i][at : at + 1] == [j]))
            matrix.rows[i][span], matrix.data[i][span] = [j], [value]


def _renumbered(terms: list[Term], keys: Array) -> list[Term]:
    return [replace(term, keys=np.searchsorted(keys, term.keys)) for term in terms]


def deliver(trace: CallTrace, result: Any, terms: list[Term]) -> Any:
    """Gives a new result, sparse or dense, the sum of the terms as its derivative."""
    terms = [term for term in terms if trace.shadows.has(term.source)]
    if not terms or np.result_type(result.dtype).kind not in "fc":
        return result
    if not sparse.issparse(result):
        return attach_terms(trace, result, terms)
    moving = np.concatenate([term.keys for term in terms])
    if result.format in OF_SCALARS:
        put_scalars(trace, result, np.unique(moving), terms)
    else:
        result.data = data_with_terms(trace, result, terms)
    return result


def data_with_terms(trace: CallTrace, matrix: Any, terms: list[Term]) -> Array:
    """A copy of the matrix's `data` that has the derivative, or else is spoilt while the matrix has it."""
    vars(matrix).pop(_FULL, None)
    keys, positions = stored(matrix)
    if len(terms) == 1 and np.array_equal(terms[0].keys, keys):
        return attach_terms(trace, matrix.data, [replace(terms[0], keys=positions)])
    every = np.unique(np.concatenate([keys, *(term.keys for term in terms)]))
    groups, terms = np.searchsorted(every, keys), _renumbered(terms, every)
    if len(every) == len(keys) == len(np.unique(groups)):
        homes = positions[np.argsort(groups)]
        return attach_terms(trace, matrix.data, [replace(t, keys=homes[t.keys]) for t in terms])
    values = np.zeros(len(every), matrix.dtype)
    np.add.at(values, groups, matrix.data.ravel()[positions])
    data = matrix.data.copy()
    full = _Full(Entries(every, attach_terms(trace, values, terms), matrix.shape), data, data.copy())
    setattr(matrix, _FULL, full)
    region = region_of(trace.shadows.add(data))
    assert isinstance(region, Region)
    region.on_write = lambda: setattr(full, "is_stale", True)
    region.fault = fault_here(
        "the `data` of this sparse matrix lacks entries that are zero but depend on `wrt`",
        "Use the matrix through its own methods, or build it from triplets.",
    )
    return data
