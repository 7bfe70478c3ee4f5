"""Lowers `einsum` and `tensordot`: to stacks of matrix products where they are such, and else to loops."""

import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from adgen.backends.nests.loops import Affine, Expr, Indices, combined
from adgen.backends.numba import contractions
from adgen.backends.numba.emitter import ONE, ZERO, Array, Unsupported, converted, is_short, literal
from adgen.backends.numba.operations import Operations, lowers
from adgen.ir.nodes import Operand, variables
from adgen.rules.einsum import einsum_terms, fit_to_shape
from adgen.rules.products import tensordot_axes

Labels = Sequence[Hashable]


@dataclass
class _Tensor:
    """An array with a label for each axis."""

    array: Array
    labels: Labels

    def lengths(self, labels: Labels) -> Indices:
        return tuple(self.array.dims[self.labels.index(label)] for label in labels)

    def arranged(self, labels: Labels) -> Array:
        return self.array.viewed(
            self.lengths(labels), lambda own: [own[labels.index(label)] for label in self.labels]
        )

    def picked(self, label: Hashable, index: Affine) -> "_Tensor":
        """At one position along an axis, if it has that axis."""
        rest = [each for each in self.labels if each != label]

        def indices(own: Indices) -> list[Affine]:
            return [index if each == label else own[rest.index(each)] for each in self.labels]

        return _Tensor(self.array.viewed(self.lengths(rest), indices), rest)

    def in_memory_order(self, k: Operations) -> list[Hashable]:
        return [self.labels[axis] for axis in k.memory_order(self.array)]


def _by_loops(k: Operations, tensors: list[_Tensor], output: Labels) -> Array:
    lengths: dict[Hashable, Affine] = {}
    for x in tensors:
        for label, length in zip(x.labels, x.array.dims, strict=True):
            (lengths[label],) = k.broadcast([(lengths.get(label, ONE),), (length,)])
    labels, dtype = [*output, *(label for label in lengths if label not in output)], k.dtype

    def factor(x: _Tensor, at: Indices) -> Expr:
        axes = zip(x.labels, x.array.dims, strict=True)
        own = tuple(ZERO if length == 1 else at[labels.index(label)] for label, length in axes)
        return converted(x.array.at(own), x.array.dtype, dtype)

    def product(at: Indices) -> Expr:
        return combined(operator.mul, [factor(x, at) for x in tensors])

    order = list(range(len(labels)))
    if output and all(x.labels[-1] == output[-1] for x in tensors if output[-1] in x.labels):
        order.append(order.pop(len(output) - 1))  # that axis is contiguous throughout
    every = Array(dtype, tuple(lengths[label] for label in labels), product)
    return contractions.reduce(k, every, range(len(output), len(labels)), np.add, k.hint, order)


def _as_matrices(k: Operations, x: _Tensor, stack: Labels, rows: Labels, columns: Labels) -> Array:
    """With one axis for each group of labels. A copy keeps the fastest axis of `x` as its own."""
    if len(rows) == len(columns) == 1:
        return x.arranged([*stack, *rows, *columns])
    is_transposed = x.in_memory_order(k)[-1] in rows
    groups = (columns, rows) if is_transposed else (rows, columns)
    dims = (*x.lengths(stack), *(k.product(x.lengths(group)) for group in groups))
    flat = k.reshaped(x.arranged([*stack, *groups[0], *groups[1]]), dims)
    return contractions.transposed(flat) if is_transposed else flat


def _is_product(a: _Tensor, b: _Tensor, output: Labels) -> bool:
    """Whether each label is that of a stack, a row, a column or an inner axis, and none of those is short."""
    for x in (a, b):
        if len(set(x.labels)) < len(x.labels) or 1 in x.array.dims or x.array.dtype.kind != "f":
            return False
    rows, columns = set(a.labels) - set(b.labels), set(b.labels) - set(a.labels)
    inner = set(a.labels) - set(output)
    if not rows | columns <= set(output):
        return False
    groups = a.lengths(list(rows)), b.lengths(list(columns)), a.lengths(list(inner))
    return not any(all(map(is_short, group)) for group in groups)


def _in_slices(k: Operations, tensors: list[_Tensor], layout: Labels, label: Hashable) -> Array:
    """Takes one position along an axis at a time, so that the copies for BLAS stay in the cache."""
    lengths = {each: n for x in tensors for each, n in zip(x.labels, x.array.dims, strict=True)}
    result = _Tensor(k.allocate(k.hint, k.dtype, [lengths[each] for each in layout]), layout)
    is_summed = label not in layout
    if is_summed:
        k.assign(result.array, Array.filled(literal(k.dtype.type(0)), k.dtype))

    def multiply(at: Indices) -> None:
        target = result.picked(label, at[0])
        part = _contract(k, [x.picked(label, at[0]) for x in tensors], target.labels, may_slice=False)
        k.assign(target.array, part, accumulates=is_summed)

    k.nest([lengths[label]], multiply)
    return result.array


def _contract(k: Operations, tensors: list[_Tensor], output: Labels, *, may_slice: bool = True) -> Array:
    """The result may be a view, whose axes lie in memory in another order."""
    if len(tensors) != 2 or not _is_product(tensors[0], tensors[1], output):
        return _by_loops(k, tensors, output)
    a, b = tensors
    order = a.in_memory_order(k)
    shared = [label for label in order if label in b.labels]
    for own, other in zip(a.lengths(shared), b.lengths(shared), strict=True):
        k.assume_equal(own, other)
    stack, inner = [x for x in output if x in shared], [x for x in shared if x not in output]
    rows, columns = ([label for label in x.in_memory_order(k) if label not in shared] for x in (a, b))
    is_sliced = may_slice and len(rows if order[0] in rows else inner) > 2 and not a.array.is_whole
    if len(rows) > 1 and order[-1] in rows:  # the result is laid out as `a` is
        a, b, rows, columns = b, a, columns, rows
    layout = [*stack, *rows, *columns]
    if is_sliced:
        layout.sort(key=lambda label: label != order[0])
        product = _in_slices(k, tensors, layout, order[0])
    else:
        left, right = _as_matrices(k, a, stack, rows, inner), _as_matrices(k, b, stack, inner, columns)
        product = contractions.stacked_products(k, left, right, k.dtype, k.hint)
        if len(rows) + len(columns) > 2:
            product = k.reshaped(product, a.lengths([*stack, *rows]) + b.lengths(columns), k.hint)
    return _Tensor(product, layout).arranged(output)


def _as_result(k: Operations, x: Array) -> Array:
    return k.as_result(x) if k.memory.writes(k.op.out) else x


@lowers(np.einsum)
def _einsum(k: Operations, subscripts: Operand, *operands: Operand, optimize: Operand = False) -> Array:
    # With more operands, the order that NumPy finds may save a whole level of loops.
    if type(subscripts) is not str or "." in subscripts or (optimize is not False and len(operands) > 2):
        raise Unsupported
    if len(operands) < 2 and any(map(k.memory.writes, k.op.operands() + k.op.outs)):  # it may be a view
        raise Unsupported
    terms, output = einsum_terms(subscripts)
    tensors = [_Tensor(k.real(x), list(term)) for x, term in zip(operands, terms, strict=True)]
    return _as_result(k, _contract(k, tensors, list(output)))


@lowers(np.tensordot)
def _tensordot(k: Operations, a: Operand, b: Operand, axes: Operand = 2) -> Array:
    if variables(axes):
        raise Unsupported
    left, right = k.real(a), k.real(b)
    (a_summed, a_kept), (b_summed, b_kept) = tensordot_axes(len(left.dims), len(right.dims), axes)
    partners = dict(zip(b_summed, a_summed, strict=True))
    for own, other in partners.items():
        k.assume_equal(left.dims[other], right.dims[own])  # unlike `einsum`, it does not broadcast
    labels = [partners.get(axis, ~axis) for axis in range(len(right.dims))]
    tensors = [_Tensor(left, range(len(left.dims))), _Tensor(right, labels)]
    return _as_result(k, _contract(k, tensors, [*a_kept, *(~axis for axis in b_kept)]))


@lowers(fit_to_shape)
def _fit_to_shape(k: Operations, x_b: Operand, shape: Operand) -> Array:
    x, dims = k.value(x_b), k.shape(shape)
    if len(x.dims) != len(dims) or any(
        (k.canonical(a) == 1) != (b == 1) for a, b in zip(x.dims, dims, strict=True)
    ):
        raise Unsupported
    return k.stretched(x, dims)
