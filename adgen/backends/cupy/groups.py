"""The operations that make up one kernel, and what CuPy's two kinds of kernel can hold."""

import operator
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from adgen.analysis import traits
from adgen.analysis.aliasing import Partition
from adgen.backends.cupy import cuda
from adgen.backends.cupy.placement import Placement
from adgen.ir import intrinsics
from adgen.ir.nodes import Op, Var, type_of, variables
from adgen.ir.types import fills

UPDATES = {operator.setitem: "=", intrinsics.add_to: "+=", intrinsics.subtract_from: "-="}
_PARAMETER_SPACE = 4096  # bytes
_BYTES_PER_AXIS = 16  # a length and a stride; an array's address and size take as much again


def is_elementwise(op: Op, placement: Placement) -> bool:
    return cuda.can_spell(op) and any(map(placement.is_on_device, op.args))


def is_sum_along_axes(op: Op) -> bool:
    """CuPy would give a kernel's total to one block of threads, so its own `sum` is left to do that."""
    if op.function is not np.sum or len(op.args) != 1:
        return False
    if variables(op.kwargs) or not op.kwargs.keys() <= {"axis", "keepdims", "dtype"}:
        return False
    is_known = cuda.fits_a_kernel(op.args[0]) and cuda.fits_a_kernel(op.out)
    return is_known and op.out.type.has_dtype("f") and any(dim != 1 for dim in op.out.type.dims)


def is_store_in_a_view(op: Op, placement: Placement) -> bool:
    """One whose value lies elsewhere, since a kernel's threads run in no order."""
    if op.function not in UPDATES:
        return False
    target, index, value = op.args
    if not (type_of(target).is_array and cuda.fits_a_kernel(target) and cuda.fits_a_kernel(value)):
        return False
    if not (traits.is_basic(index) and placement.is_on_host(index) and isinstance(value, Var)):
        return False
    parts = traits.index_parts(index)
    rank = target.type.ndim + sum((part is None) - type_of(part).is_integer for part in parts)
    is_alike = target.type.has_dtype("f") and target.type.same_dtype(value.type)
    is_apart = placement.memory_of(target).isdisjoint(placement.memory_of(value))
    return is_alike and is_apart and len(value.type.dims) <= rank


def ends_a_kernel(op: Op) -> bool:
    return op.function is np.sum or op.function in UPDATES


@dataclass(eq=False)
class Group:
    """Elementwise operations in program order, which a sum or a store may follow."""

    ops: list[Op]
    outputs: list[Var]

    @property
    def root(self) -> Op:
        return self.ops[-1]

    @property
    def is_map(self) -> bool:
        return not ends_a_kernel(self.root)

    @property
    def inputs(self) -> list[Var]:
        made = {out for op in self.ops for out in op.outs}
        read = [var for op in self.ops for var in arguments_of(op)]
        return [var for var in dict.fromkeys(read) if var not in made]


def arguments_of(op: Op) -> list[Var]:
    """What a kernel is given for it. The target of a store is an output."""
    return variables(op.args[2] if op.function in UPDATES else op.args)


def has_room_for(parameters: Collection[Var]) -> bool:
    """Beside the parameters that it names, a kernel may have a target and two indexers."""
    rank = max(len(var.type.dims) for var in parameters)
    return (len(parameters) + 3) * (rank + 1) * _BYTES_PER_AXIS <= _PARAMETER_SPACE


def equal_shapes(ops: Iterable[Op]) -> Partition:
    """Joins the shape of each elementwise result to that of any operand which needs no broadcasting."""
    shapes = Partition()
    for op in ops:
        for var in () if ends_a_kernel(op) else op.operands():
            if fills(var.type.shape, op.out.type.shape):
                shapes.join(op.out.type.shape, var.type.shape)
    return shapes
