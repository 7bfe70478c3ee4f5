"""Inserts the copies and conversions that give CuPy code NumPy's meaning.

old = x[i]              old = x[i].copy()
x[1:] = x[:-1]          x[1:] = x[:-1].copy()
for _ in range(k):      for _ in range(int(k)):
"""

import operator
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from adgen.analysis import traits
from adgen.backends.cupy import helpers as device
from adgen.backends.cupy.fetching import count_on_host, fetch_conditions
from adgen.backends.cupy.masks import may_repeat, replace_masks
from adgen.backends.cupy.placement import Place, Placement, is_library_call, may_return_a_view
from adgen.backends.python.folding import is_barrier
from adgen.ir import intrinsics
from adgen.ir.nodes import (
    Alias,
    Block,
    Callee,
    Context,
    Function,
    Loop,
    Node,
    Op,
    Operand,
    Var,
    all_blocks,
    all_ops,
    map_leaves,
    type_of,
    variables,
    walk,
)
from adgen.ir.types import INT, Kind, Type, array
from adgen.runtime import helpers

CREATORS = {np.zeros, np.ones, np.empty, np.full, np.eye, np.identity, np.tri, np.arange, np.linspace}
_CONVERTERS = {np.array, np.asarray, np.asanyarray}
_JOINERS = {np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack}
_TAKE_ONLY_ARRAYS = {np.dot, np.vdot, np.inner, np.outer, np.kron, np.convolve, np.correlate, np.meshgrid}
_TAKE_ONLY_ARRAYS |= {np.linalg.solve, np.broadcast_arrays, np.searchsorted, np.isin}
_TAKE_LISTS = {np.pad, np.percentile, np.quantile, np.histogram, np.select, np.ravel_multi_index}


def _only_computes(node: Node) -> bool:
    """Whether it reads its operands at once, and returns none of them."""
    return isinstance(node, Op) and (node.function in traits.OPERATORS or isinstance(node.function, np.ufunc))


def _may_view_a_scalar(op: Op) -> bool:
    if op.function is operator.getitem:
        return all(part is None or part is ... for part in traits.index_parts(op.args[1]))
    return bool(op.args) and may_return_a_view(op)


class Adapter:
    def __init__(self, function: Function, given: Mapping[Var, Place]) -> None:
        """`given` holds the scalar inputs that need not be on the host."""
        self.function, self._given = function, given
        count_on_host(function.body)
        self.placement = Placement(function, given)
        self.on_host: set[Op] = set()  # the library calls that NumPy and SciPy still make
        self._uses: Counter[Var] = Counter()
        self._delivered: set[Var] = set()
        self._nodes: list[Node] = []
        self._context = Context()

    def run(self) -> None:
        body = self.function.body
        self._drop_idle_errstate()
        fetch_conditions(body, self.placement)
        replace_masks(body, self.placement, {})
        self.placement = Placement(self.function, self._given)
        self._uses.update(var for node in walk(body) for var in node.operands())
        self._uses.update(var for block in all_blocks(body) for var in variables(block.results))
        for block in all_blocks(body):
            self._adapt(block)
        self._deliver(body)
        self.placement.group_memory(self.function)

    def _emit(self, function: Callee, *args: Operand, own: Type, place: Place = Place.DEVICE) -> Var:
        alias = Alias.MAYBE if function is np.asarray else Alias.FRESH
        op = Op(function, args, {}, [], self._context, alias)
        op.outs = [Var(own, op=op)]
        self._nodes.append(op)
        self.placement.places[op.out] = place
        return op.out

    def _drop_idle_errstate(self) -> None:
        """Only arithmetic on the host can warn."""
        for op in all_ops(self.function.body):
            in_doubt = (out for out in op.outs if not self.placement.is_on_device(out))
            computes = traits.is_elementwise(op.function)
            if computes and any(out.type.may_be_inexact for out in in_doubt):
                return
        for node in walk(self.function.body):
            if all(action == "ignore" for _, action in node.context.errstate):
                node.context = replace(node.context, errstate=())

    def _adapt(self, block: Block) -> None:
        self._nodes = []
        for position, node in enumerate(block.nodes):
            self._context = node.context
            if isinstance(node, Op):
                self._prepare(node)
            elif isinstance(node, Loop) and node.bounds:
                node.bounds = map_leaves(self._as_int, node.bounds)
            self._nodes.append(node)
            if isinstance(node, Op):
                self._finish(node, block, position)
        block.nodes = self._nodes

    def _as_int(self, x: Operand) -> Operand:
        is_on_device = self.placement.may_be_device_scalar(x)
        return self._emit(int, x, own=INT, place=Place.HOST) if is_on_device else x

    def _sizes_on_host(self, operand: Operand) -> Operand:
        return map_leaves(lambda x: self._as_int(x) if type_of(x).is_integer else x, operand)

    def _as_array(self, x: Operand) -> Operand:
        own = type_of(x)
        is_sequence = own.cls in (list, tuple, range)
        if self.placement.is_on_device(x) or (own.kind is Kind.OTHER and not is_sequence):
            return x
        mixes = is_sequence and not self.placement.is_on_host(x)
        return self._emit(device.device_array if mixes else np.asarray, x, own=array(own.dtype, own.shape))

    def _copy(self, x: Var) -> Var:
        is_sure = self.placement.is_on_device(x)
        own = array(x.type.dtype, x.type.shape) if is_sure else x.type
        return self._emit(helpers.snapshot, x, own=own, place=self.placement.of(x))

    def _prepare(self, op: Op) -> None:
        function, placement = op.function, self.placement
        if function is helpers.each_direction:
            called, positions, *args = op.args
            self._prepare(inner := replace(op, function=called, args=tuple(args)))
            op.args, op.kwargs = (inner.function, positions, *inner.args), inner.kwargs
            return
        if _may_view_a_scalar(op) and placement.is_written(op.outs):
            first = op.args[0]
            if placement.may_be_device_scalar(first):  # NumPy's view of a scalar is a new array
                own = self._emit(device.own_scalar, first, own=first.type, place=placement.of(first))
                op.args = (own, *op.args[1:])
        if function is operator.getitem or function in traits.STORES:
            self._prepare_subscript(op)
        elif traits.is_draw(op) or function is round:
            self.on_host.add(op)
            op.args, op.kwargs = map_leaves(self._to_host, (op.args, op.kwargs))
        elif is_library_call(op):
            self._prepare_library_call(op)
        elif traits.in_library(traits.module_of(function), "adgen.rules"):
            op.args = tuple(
                self._as_array(x) if type(x) is Var and (i == 0 or x.type.has_dtype("fc")) else x
                for i, x in enumerate(op.args)
            )

    def _to_host(self, x: Operand) -> Operand:
        if self.placement.is_on_host(x):
            return x
        return self._emit(device.to_host, x, own=x.type, place=Place.HOST)

    def _prepare_subscript(self, op: Op) -> None:
        target, index, *value = op.args
        placement = self.placement
        # An index on the device is an index array, which gives a copy and cannot pick from a list.
        must_be_basic = type_of(target).kind is Kind.OTHER or (
            not value and not op.out.type.is_scalar and placement.is_written(target)
        )

        def convert(part: Operand) -> Operand:
            if type(part) is slice:
                return map_leaves(self._as_int, part)
            if type(part) in (list, tuple) and not placement.is_on_host(part):
                return self._as_array(part)
            return self._sizes_on_host(part) if must_be_basic else part

        index = tuple(map(convert, index)) if type(index) is tuple else convert(index)
        if op.function is operator.setitem and not may_repeat(index):
            value = [self._copy(x) if placement.may_overlap(target, x) else x for x in value]
        op.args = (target, index, *value)

    def _prepare_library_call(self, op: Op) -> None:
        function, placement = op.function, self.placement
        if placement.is_on_host(op.operands()) and function not in CREATORS | _CONVERTERS:
            self.on_host.add(op)
            return
        if not op.args or (op.outs and placement.is_on_host(op.outs)):
            return
        first, *rest = op.args
        if isinstance(function, np.ufunc):
            op.args = tuple(self._as_array(x) if type_of(x).kind is Kind.OTHER else x for x in op.args)
        elif isinstance(function, type):
            op.function, op.args = np.asarray, (first, function)
        elif function in _CONVERTERS:
            is_flat = type(first) in (list, tuple) and all(map(placement.is_on_device, first))
            if type_of(first).kind is Kind.OTHER and not (is_flat or placement.is_on_host(first)):
                op.function = device.device_array
        elif function is np.arange:  # its length depends on them all, and CuPy takes an array for an integer
            op.args, op.kwargs = map_leaves(self._to_host, (op.args, op.kwargs))
        elif function is np.linspace:
            op.args = (*op.args[:2], *self._sizes_on_host(op.args[2:]))
        elif function in CREATORS:
            op.args = (
                self._sizes_on_host(first),
                *(rest if function is np.full else self._sizes_on_host(rest)),
            )
        elif function in _TAKE_ONLY_ARRAYS:
            op.args = tuple(map(self._as_array, op.args))
        else:
            self._prepare_arguments(op)

    def _prepare_arguments(self, op: Op) -> None:
        """CuPy's functions want an array first, and take no list in the place of one."""
        function, (first, *rest) = op.function, op.args
        if function in _JOINERS or function in _TAKE_LISTS and type(first) in (list, tuple):
            first = list(map(self._as_array, first)) if type(first) in (list, tuple) else first
        else:
            first = self._as_array(first)

        def convert(x: Operand) -> Operand:
            holds_data = function is np.where or type_of(x).may_be_inexact and type_of(x).items
            if type(x) in (list, tuple) and holds_data and function not in _TAKE_LISTS:
                is_shape = type(x) is tuple and not any(type_of(item).has_dtype("fc") for item in x)
                return x if is_shape or function in (np.reshape, np.tile) else self._as_array(x)
            return x if traits.is_elementwise(function) else self._sizes_on_host(x)

        op.args = (first, *map(convert, rest))
        op.kwargs = {name: convert(x) for name, x in op.kwargs.items()}

    def _replace_result(self, op: Op, position: int, function: Callee, own: Type | None = None) -> None:
        """Passes a result through a function before anything else sees it."""
        out = op.outs[position]
        op.outs[position] = raw = Var(own or out.type, op=op)
        self.placement.places[raw] = self.placement.of(out)
        out.op = Op(function, (raw,), {}, [out], op.context)
        self._nodes.append(out.op)

    def _finish(self, op: Op, block: Block, position: int) -> None:
        placement = self.placement
        viewed = op.args[:1] if op.function is operator.getitem else op.operands()
        for i, out in enumerate(op.outs):
            if op in self.on_host:
                if not placement.is_on_host(out) or isinstance(out.type.items, Type | tuple):
                    self._replace_result(op, i, device.to_device)
            elif (
                placement.may_be_device_scalar(out) and may_return_a_view(op) and placement.is_written(viewed)
            ):
                if self._is_spent_at_once(out, block, position):
                    continue
                if out.type.is_scalar and placement.is_on_device(out):
                    self._replace_result(op, i, helpers.snapshot, array(out.type.dtype, ()))
                else:
                    self._replace_result(op, i, device.own_scalar)

    def _is_spent_at_once(self, var: Var, block: Block, position: int) -> bool:
        """Whether only arithmetic reads it, and before the next store."""
        remaining = self._uses[var]
        for index in range(position + 1, len(block.nodes)):
            node = block.nodes[index]
            if not remaining or is_barrier(node):
                break
            remaining -= node.operands().count(var) if _only_computes(node) else 0
        return not remaining

    def _deliver(self, body: Block) -> None:
        self._nodes = []
        for node in body.nodes:
            if isinstance(node, Op) and node.context.derivative and node.function is helpers.rebuild:
                self._context = node.context
                node.args = (*node.args[:-1], map_leaves(self._result, node.args[-1]))
            elif isinstance(node, Op) and node.function is intrinsics.pause:
                self._context = node.context
                node.args = map_leaves(self._result, node.args)
            self._nodes.append(node)
        self._context = Context(derivative=True)
        body.results = map_leaves(self._result, body.results)
        body.nodes = self._nodes

    def _result(self, x: Operand) -> Operand:
        """What the caller gets: no 0-d array that something else holds."""
        if not isinstance(x, Var) or (x.op and x.op.function is helpers.rebuild):
            return x
        is_new = x.op and x.op.function is not helpers.check_seed and not may_return_a_view(x.op)
        is_shared = x in self._delivered or not is_new
        self._delivered.add(x)
        if is_shared and self.placement.may_be_device_scalar(x):
            return self._emit(device.own_scalar, x, own=x.type)
        return x
