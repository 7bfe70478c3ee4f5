"""Where each value lives when the code runs on CuPy, and which memory is ever written.

Arrays are on the device. What NumPy would hold in a scalar is a number on the host or, if it was computed
from an array, a 0-d array on the device.
"""

import enum
import functools
import operator
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from adgen.analysis import traits
from adgen.analysis.aliasing import Partition
from adgen.backends.cupy.helpers import to_host
from adgen.ir import intrinsics
from adgen.ir.nodes import Alias, Function, Loop, Op, Operand, Var, all_ops, edges, type_of, variables, walk
from adgen.ir.types import INT, Kind
from adgen.rules.registry import PRIMITIVES
from adgen.runtime import helpers


class Place(enum.Flag):
    HOST = enum.auto()
    DEVICE = enum.auto()
    GIVEN = enum.auto()  # of unknown type, and on the device only if NumPy would have an array


_QUERIES = {len, np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj, np.isscalar}
_QUERIES |= {intrinsics.dim, operator.is_, operator.is_not}
_FETCHES = {int, float, complex, bool, round, str, repr, format, intrinsics.formatted}
_FETCHES |= {operator.not_, operator.truth, operator.contains, to_host}
_BOOKKEEPING = {intrinsics.push, intrinsics.pop, intrinsics.unpack, helpers.check_seed, helpers.check_scalar}
_ARITHMETIC = {*traits.OPERATORS, abs, divmod, helpers.chain, helpers.chain_over}
# The position of the operand in whose place the result is.
_FOLLOWS = dict.fromkeys((helpers.snapshot, helpers.preserve, helpers.outline, helpers.cast), 0)
_FOLLOWS |= {
    helpers.constant: 0,
    helpers.unbroadcast: 0,
    helpers.unbroadcast_stored: 0,
    helpers.check_seed: 1,
}


def is_library_call(op: Op) -> bool:
    return traits.in_library(traits.module_of(op.function), "numpy", "scipy")


def has_outside_effect(op: Op) -> bool:
    """Whether it does something that the caller could see, or lets the caller run."""
    return traits.has_effect(op) and op.function not in _BOOKKEEPING


def may_return_a_view(op: Op) -> bool:
    if op.function in PRIMITIVES:
        return op.function in (min, max) or PRIMITIVES[op.function].alias is not Alias.FRESH
    is_helper = traits.in_library(traits.module_of(op.function), "adgen.rules")
    return is_helper or op.alias is not Alias.FRESH or op.function in (operator.getitem, intrinsics.unpack)


def _passages(function: Function) -> Iterator[tuple[Operand, Var]]:
    """Each way in which a value reaches another variable unchanged: by a branch, a loop or a tape."""
    pushed: dict[Var, tuple[Operand, ...]] = {}
    for node in walk(function.body):
        if not isinstance(node, Op):
            yield from edges(node)
        elif node.function is intrinsics.push:
            pushed[node.args[0]] = node.args[1:]
        elif node.function is intrinsics.pop:
            yield from zip(pushed[node.args[0]], node.outs, strict=True)


class Placement:
    def __init__(self, function: Function, given: Mapping[Var, Place]) -> None:
        self.places: defaultdict[Var, Place] = defaultdict(lambda: Place(0))
        for var in function.body.params:
            is_plain = var.type.is_scalar or (var.type.kind is Kind.OTHER and var.type.items is None)
            self._widen(var, given.get(var, Place.HOST if is_plain else Place.GIVEN))
        self.places.update((node.index, Place.HOST) for node in walk(function.body) if isinstance(node, Loop))
        sources: defaultdict[Var, list[Operand]] = defaultdict(list)
        for source, destination in _passages(function):
            sources[destination].append(source)
        changed = True
        while changed:
            changed = False
            for node in walk(function.body):
                if isinstance(node, Op) and node.function is not intrinsics.pop:
                    for out in node.outs:
                        changed |= self._widen(out, self._of_result(node, out))
                else:
                    for var in (*(node.body.params if isinstance(node, Loop) else ()), *node.outs):
                        changed |= self._widen(var, self._union(sources[var]))
        self.group_memory(function)

    def _widen(self, var: Var, place: Place) -> bool:
        before = self.places[var]
        self.places[var] = Place.DEVICE if var.type.is_array else before | place
        return self.places[var] != before

    def _union(self, operands: Operand) -> Place:
        return functools.reduce(operator.or_, map(self.of, operands), Place(0))

    def of(self, operand: Operand) -> Place:
        if isinstance(operand, Var):
            return self.places[operand]
        return self._union(variables(operand)) if variables(operand) else Place.HOST

    def is_on_host(self, operand: Operand) -> bool:
        return self.of(operand) in Place.HOST

    def is_on_device(self, operand: Operand) -> bool:
        return isinstance(operand, Var) and self.places[operand] is Place.DEVICE

    def may_be_device_scalar(self, operand: Operand) -> bool:
        """Whether CuPy may have a 0-d array where NumPy has a scalar."""
        is_var = isinstance(operand, Var)
        return is_var and bool(operand.type.kind & Kind.SCALAR) and Place.DEVICE in self.places[operand]

    def _of_result(self, op: Op, out: Var) -> Place:
        function, operands = op.function, op.operands()
        if function in _QUERIES or function in _FETCHES or traits.is_math(function):
            return Place.HOST
        if traits.is_draw(op):
            return Place.HOST if out.type.is_scalar or out.type.kind is Kind.OTHER else Place.GIVEN
        if function in _FOLLOWS:
            return self.of(op.args[_FOLLOWS[function]])
        if function in _ARITHMETIC:
            return Place.DEVICE if any(map(self.is_on_device, operands)) else self.of(operands)
        if function in (min, max):
            return self._union(op.args)
        if function is operator.getitem or function is intrinsics.unpack:
            base = op.args[0]
            is_container = not isinstance(base, Var) or base.type.kind is Kind.OTHER
            if self.is_on_host(base) or is_container:
                is_shelf = op.context.derivative and is_container and type_of(base).items != INT
                return self.of(base) | (Place.DEVICE if is_shelf else Place(0))
            return Place.DEVICE if self.is_on_device(base) else self.of(base) | Place.DEVICE
        if function in (helpers.spread, operator.matmul):
            return Place.DEVICE
        if not is_library_call(op):
            return Place.DEVICE | Place.GIVEN
        if self.is_on_host(operands) and _gives_no_array(op, out):
            return Place.HOST
        return Place.DEVICE | Place.GIVEN if out.type.kind is Kind.OTHER else Place.DEVICE

    def group_memory(self, function: Function) -> None:
        self._memory = Partition()
        passages, written = list(_passages(function)), []
        for op in all_ops(function.body):
            updates = op.function in traits.IN_PLACE and op.out.type.is_array
            if updates or op.function in traits.STORES:
                written.append(op.args[0])
            if updates or op.alias is not Alias.FRESH:
                viewed = op.args[0] if updates or op.function is operator.getitem else op.operands()
                passages += [(viewed, out) for out in op.outs]
        for source, destination in passages:
            for var in variables(source):
                if not (var.type.is_scalar or destination.type.is_scalar):
                    self._memory.join(destination, var)
        self._written = set(map(self._memory.find, written))

    def is_written(self, operand: Operand) -> bool:
        return any(self._memory.find(var) in self._written for var in variables(operand))

    def memory_of(self, var: Var) -> set[object]:
        """Stands for what reading it reads. An element is a live view, unless it had to be copied."""
        is_element = var.op is not None and not var.type.is_array and may_return_a_view(var.op)
        return set(map(self._memory.find, [var, *var.op.operands()] if is_element and var.op else [var]))

    def may_overlap(self, a: Operand, b: Operand) -> bool:
        return isinstance(b, Var) and self._memory.find(a) is self._memory.find(b)


def _gives_no_array(op: Op, out: Var) -> bool:
    if traits.is_elementwise(op.function) and op.function is not np.where:
        return not any(type_of(arg).kind is Kind.OTHER for arg in op.args)
    is_plain_object = out.type.kind is Kind.OTHER and out.type.items is None
    return out.type.is_scalar or is_plain_object or op.function is np.broadcast_shapes
