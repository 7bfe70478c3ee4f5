"""The one door to `scipy.sparse`: SciPy computes each value, and a rule, found by name, gives its terms."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from adgen.general.arrays import fault_here, reachable
from adgen.general.callbacks import spoilt
from adgen.general.calls import CallTrace
from adgen.general.hooks import LIBRARY_HOOKS
from adgen.general.shadows import owner_of
from adgen.rules.registry import F
from adgen.rules.scipy.sparse_entries import (
    OF_SCALARS,
    Entries,
    Term,
    data_with_terms,
    deliver,
    entries_of,
    has_dropped_entries,
    stored,
    summed,
)

RULES: dict[str, Callable[..., Any]] = {}
# They give no floats, and leave their arguments alone.
_INQUIRIES = """shape get_shape ndim dtype format nnz size getnnz getformat blocksize row col __len__
__repr__ __str__ __bool__ issparse isspmatrix isspmatrix_csr isspmatrix_csc isspmatrix_coo
has_sorted_indices has_canonical_format"""
# They are short, and written in terms of others.
_FOLLOWED = "T mT dot __iter__ __iadd__ __isub__ __radd__ __pow__ matrix_power"
_NATIVE, _DELEGATING = set(_INQUIRIES.split()), set(_FOLLOWED.split())


def sparse_rule(names: str) -> Callable[[F], F]:
    """Decorates `rule(call, <arguments>)`. It may raise `NotImplementedError("<what>")`."""

    def register(rule: F) -> F:
        RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


class Call:
    """One call into SciPy, with its sparse operands as they were before it."""

    def __init__(
        self, trace: CallTrace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.trace, self.function, self.args, self.kwargs = trace, function, args, kwargs
        self.name: str = function.__name__
        self.operands = matrices_in((args, tuple(kwargs.values())))
        self._entries: dict[int, Entries] = {}
        self._results: list[Any] = []

    def entries(self, matrix: Any) -> Entries:
        if not sparse.issparse(matrix):
            return entries_of(self.trace, matrix)
        if id(matrix) not in self._entries:
            self._entries[id(matrix)] = entries_of(self.trace, matrix)
        return self._entries[id(matrix)]

    def canonical(self, matrix: Any) -> Entries:
        return summed(self.trace, self.entries(matrix))

    def run(self, changes: Any = None) -> Any:
        """SciPy's own result. `changes` is an operand that the rule will bring up to date by itself."""
        if self._results:
            return self._results[0]
        watched = [
            (matrix, self.entries(matrix), matrix.data, _layout(matrix))
            for matrix in self.operands
            if matrix is not changes and matrix.format not in OF_SCALARS and self.trace.holds_active(matrix)
        ]
        contents = [data.copy() for _, _, data, _ in watched]
        self._results.append(self.function(*self.args, **self.kwargs))
        for (matrix, entries, data, before), old in zip(watched, contents, strict=True):
            if not all(map(np.array_equal, _layout(matrix), before)) or matrix.data is not data:
                self.refill(matrix, data, old, [Term(entries.keys, entries.values)])
        return self._results[0]

    def refill(self, matrix: Any, data: Any, old: Any, terms: list[Term]) -> None:
        """After SciPy has rewritten a matrix whose `data` was `data`, and held `old`."""
        was_full = has_dropped_entries(matrix)
        new = data_with_terms(self.trace, matrix, terms)
        target = matrix.data
        if owner_of(target) is owner_of(data) and not was_full:  # others may share it, so this is a store
            data[...] = old
            self.trace.set_item(target, ..., new)
            if not has_dropped_entries(matrix):
                return
        matrix.data = new

    def give(self, terms: list[Term]) -> Any:
        result = self.run()
        if any(result is operand for operand in self.operands):
            return result
        if not sparse.issparse(result) and isinstance(result, np.ndarray) and self.trace.shadows.has(result):
            return result
        if sparse.issparse(result) and result.format not in OF_SCALARS:
            shadow = self.trace.shadows.find(result.data)
            if shadow is not None and not shadow.fault:
                return result  # it shares an operand's values, and so their derivative
        return deliver(self.trace, result, terms)


def _layout(matrix: Any) -> list[Any]:
    if matrix.format in ("csr", "csc", "bsr"):
        return [matrix.indices.copy(), matrix.indptr.copy()]
    return list(stored(matrix))


def matrices_in(value: Any) -> list[Any]:
    if sparse.issparse(value):
        return [value]
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        value = value.tolist()
    items = value if isinstance(value, list | tuple) else ()
    return list({id(matrix): matrix for item in items for matrix in matrices_in(item)}.values())


def _is_active(trace: CallTrace, value: Any) -> bool:
    """A `lil` matrix is slow to search, and is read and written an element at a time."""
    is_listed = sparse.issparse(value) and value.format in OF_SCALARS and value.dtype.kind in "fc"
    return is_listed or trace.holds_active(value)


def call_sparse(trace: CallTrace, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if function.__name__ in _NATIVE:
        return function(*args, **kwargs)
    if not any(_is_active(trace, x) for x in (*args, *kwargs.values())):
        is_data = not any(callable(x) for x in reachable((args, kwargs)))
        return function(*args, **kwargs) if is_data else trace.call_opaque(function, *args, **kwargs)
    call = Call(trace, function, args, kwargs)
    if (rule := _rule_for(call)) is None:
        return _without_rule(call, "")
    try:
        inspect.signature(rule).bind(call, *args, **kwargs)
    except TypeError:
        what = " with these arguments"
    else:
        try:
            return rule(call, *args, **kwargs)
        except NotImplementedError as error:
            what = f" with {error}"
    return _without_rule(call, what)


def _rule_for(call: Call) -> Callable[..., Any] | None:
    function, args = call.function, call.args
    is_operators_method = "." in function.__qualname__ and not (args and sparse.issparse(args[0]))
    if is_operators_method or any(map(call.trace.shadows.has, call.operands)):
        return None
    is_format = isinstance(function, type) and issubclass(function, sparse.sparray | sparse.spmatrix)
    return RULES.get("construct" if is_format else call.name)


def _without_rule(call: Call, what: str) -> Any:
    trace = call.trace
    if not trace.holds_active((call.args, call.kwargs)):
        return call.run()
    if call.name in ("__init__", "__setitem__", "__setattr__", "resize", "setdiag") or "out" in call.kwargs:
        raise fault_here(f"cannot differentiate `{call.name}` of a sparse matrix{what}")()
    remedy = "Convert a small matrix with `.toarray()`, or give the function that calls this an adgen.rule."
    fault = fault_here(f"there is no rule for `{call.name}` of `scipy.sparse`{what}", remedy)
    fault = trace.fault_in([x for x in call.operands if trace.shadows.has(x)]) or fault
    result = call.run()
    return result if result is NotImplemented else spoilt(trace, result, fault)


LIBRARY_HOOKS["scipy.sparse"] = lambda function: None if function.__name__ in _DELEGATING else call_sparse
