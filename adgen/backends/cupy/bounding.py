"""Follows an index array back to where it was made, and adds the code that gives its span.

order = np.argsort(keys)        order = cp.argsort(keys)
y = x[order]                    check_index(checks, x, order, span_of_positions(keys, -1))
"""

import operator
from collections import defaultdict
from collections.abc import Collection

import numpy as np

from adgen.analysis import traits
from adgen.backends.cupy import helpers as device
from adgen.backends.cupy import ledger, spans
from adgen.backends.cupy.placement import Place, Placement
from adgen.ir import intrinsics
from adgen.ir.nodes import (
    Callee,
    Context,
    Function,
    Namesake,
    Node,
    Op,
    Operand,
    Var,
    all_blocks,
    all_ops,
    substitute_all,
    type_of,
    variables,
)
from adgen.ir.types import other
from adgen.runtime import helpers

_LONGEST_CHAIN = 40  # operations between an index and its origin
# Each element of the result is one of the first operand's.
_SELECTIONS: set[Callee] = {operator.getitem, operator.pos, intrinsics.unpack, device.to_device}
_SELECTIONS |= {device.own_scalar, helpers.snapshot, helpers.preserve, helpers.constant}
_SELECTIONS |= {
    getattr(np, name)
    for name in """atleast_1d atleast_2d broadcast_to column_stack concatenate copy diagonal expand_dims flip
    hstack moveaxis ravel repeat reshape roll sort squeeze stack swapaxes take take_along_axis tile transpose
    vstack max min""".split()
}
_CASTS: set[Callee] = {np.array, np.asarray, np.asanyarray, np.astype, device.device_array}
_ARITHMETIC: dict[Callee, Callee] = {
    **{operator.add: np.add, operator.sub: np.subtract, operator.mul: np.multiply},
    **{operator.floordiv: np.floor_divide, operator.mod: np.remainder},
}
_ARITHMETIC |= {ufunc: ufunc for ufunc in _ARITHMETIC.values()}
_ARITHMETIC |= {np.minimum: np.minimum, np.maximum: np.maximum}
# The position of the axis along which each gives positions, and its default.
_SEARCHES: dict[Callee, tuple[int, int | None]] = {
    **dict.fromkeys((np.argmax, np.argmin, np.flatnonzero), (1, None)),
    **{np.argsort: (1, -1), np.argpartition: (2, -1)},
}


def argument(op: Op, position: int, name: str, default: Operand = None) -> Operand:
    return op.args[position] if position < len(op.args) else op.kwargs.get(name, default)


class Bounder:
    """Its methods give an operand that holds a span when the code runs, or None if it never could."""

    def __init__(
        self, function: Function, placement: Placement, on_host: Collection[Op], *, is_step: bool
    ) -> None:
        self.function, self.placement, self.on_host, self.is_step = function, placement, on_host, is_step
        self._makers = {out: op for op in all_ops(function.body) for out in op.outs}
        self._known: dict[Var, Operand] = {}
        self._added: dict[Op, Op | None] = {}  # each with the operation that it must follow, if any
        self._depth = 0

    def _call(self, after: Op | None, helper: Callee, *args: Operand) -> Var:
        op = Op(helper, args, {}, [], after.context if after else Context())
        op.outs = [Var(other(tuple), op=op)]
        self.placement.places[op.out] = Place.HOST
        self._added[op] = after
        return op.out

    def span_of_index(self, x: Operand) -> Operand:
        """One that is on the host is checked there."""
        return self._of_device_value(x) if isinstance(x, Var) and not self.placement.is_on_host(x) else None

    def span(self, x: Operand, user: Op) -> Operand:
        """`user` is an operation that reads `x`."""
        own = type_of(x)
        if type(x) is int:
            return x, x
        if own.has_dtype("b"):
            return 0, 1
        if own.has_dtype("fc") or x is None or self._depth > _LONGEST_CHAIN:
            return None
        if self.placement.is_on_host(x):
            return self._call(user, spans.span_of, x) if variables(x) else spans.span_of(x)
        if type(x) in (list, tuple):
            return self._joined(user, [self.span(item, user) for item in x])
        return self._of_device_value(x) if isinstance(x, Var) else None

    def _of_device_value(self, x: Var) -> Operand:
        if self.placement.is_written(x):
            return None
        if x not in self._known:
            self._depth += 1
            self._known[x] = found = self._of_variable(x)
            self._depth -= 1
            if isinstance(found, Var) and not found.namesake:
                found.namesake = Namesake(x, "{}_span")
        return self._known[x]

    def _joined(self, op: Op, parts: list[Operand]) -> Operand:
        return None if None in parts else self._call(op, spans.joined_spans, *parts)

    def _of_variable(self, var: Var) -> Operand:
        if var in self.function.paths:
            return self._call(None, ledger.known_span if self.is_step else spans.span_of, var)
        op = self._makers.get(var)
        if op in self.on_host:
            return self._call(op, spans.span_of, var)
        if op is None or not op.args or op.kwargs.keys() & {"initial", "out"}:
            return None
        return self._of_positions(op, var) or self._of_elements(op, var)

    def _of_positions(self, op: Op, var: Var) -> Operand:
        function, first = op.function, op.args[0]
        if function in _SEARCHES:
            position, default = _SEARCHES[function]
            return self._call(op, spans.span_of_positions, first, argument(op, position, "axis", default))
        if function is np.nonzero or (function is np.where and len(op.args) == 1):
            axis = op.outs.index(var) if op.unpacks else None
            return self._call(op, spans.span_of_positions, first, axis)
        counts = function is np.count_nonzero or (function is np.sum and type_of(first).has_dtype("b"))
        if function is np.searchsorted or (counts and argument(op, 2, "dtype") is None):
            return self._call(op, spans.span_of_counts, first)
        if function is np.arange and len(op.args) < 4 and op.kwargs.keys() <= {"dtype"}:
            span = self._call(op, spans.span_of_range, *op.args)
            return self._call(op, spans.span_after, "astype", var, span) if op.kwargs else span
        if function is np.unravel_index and len(op.outs) > 1:  # any other index raises
            lengths = self._call(op, operator.getitem, argument(op, 1, "shape"), op.outs.index(var))
            return self._call(op, spans.span_of_range, lengths)
        is_square = function in (np.triu_indices, np.tril_indices) and argument(op, 2, "m") is None
        if is_square or function is np.diag_indices:
            return self._call(op, spans.span_of_range, first)
        if function in (np.diag_indices_from, np.triu_indices_from, np.tril_indices_from):
            return self._call(op, spans.span_of_positions, first, op.outs.index(var) if op.unpacks else None)
        return None

    def _of_elements(self, op: Op, var: Var) -> Operand:
        function, first = op.function, op.args[0]
        if function is np.ix_ or function is np.meshgrid:
            is_mask = any(not type_of(x).has_dtype("iu") for x in op.args)
            is_one = op.unpacks and len(op.outs) == len(op.args)
            return None if is_mask else self.span(op.args[op.outs.index(var)] if is_one else op.args, op)
        if function in _SELECTIONS and "dtype" not in op.kwargs:
            return self.span(first, op)
        if function in _CASTS:
            span = self.span(first, op)
            is_kept = len(op.args) == 1 and not op.kwargs
            return span if is_kept else span and self._call(op, spans.span_after, "astype", var, span)
        if function is np.where:
            return self._joined(op, [self.span(x, op) for x in op.args[1:]])
        if function is np.clip:
            span = self.span(first, op)
            for name, position, keyword in (("maximum", 1, "min"), ("minimum", 2, "max")):
                limit = argument(op, position, f"a_{keyword}", op.kwargs.get(keyword))
                span = span if limit is None else self._after(op, var, name, span, self.span(limit, op))
            return span
        if (ufunc := _ARITHMETIC.get(traits.IN_PLACE.get(function, function))) and len(op.args) == 2:
            return self._after(op, var, ufunc.__name__, *(self.span(x, op) for x in op.args))
        return None

    def _after(self, op: Op, var: Var, name: str, left: Operand, right: Operand) -> Operand:
        is_bounded = (left or right) if name in ("minimum", "maximum") else right
        if not is_bounded or (left is None and name not in ("minimum", "maximum", "remainder")):
            return None
        return self._call(op, spans.span_after, name, var, left, right)

    def insert(self) -> None:
        """Puts into the function the code for the spans that it now reads."""
        needed = {var for op in all_ops(self.function.body) for var in op.operands()}
        for op in reversed(self._added):
            needed.update(op.operands() if op.out in needed else ())
        following: defaultdict[Node | None, list[Op]] = defaultdict(list)
        for op, after in self._added.items():
            following[after] += [op] * (op.out in needed)
        body = self.function.body
        for block in all_blocks(body):
            block.nodes = [each for node in block.nodes for each in (node, *following[node])]
        uploads = [] if self.is_step else [self._upload(op.args[0]) for op in following[None]]
        body.nodes[:0] = [*following[None], *uploads]

    def _upload(self, given: Var) -> Op:
        """An input's span must be taken while it may still be on the host."""
        op = Op(device.to_device, (given,), {}, [], Context())
        op.outs = [Var(given.type, given.name, named=True, op=op)]
        self.placement.places[op.out], self.placement.places[given] = self.placement.of(given), Place.HOST
        substitute_all(self.function.body, {given: op.out})
        return op
