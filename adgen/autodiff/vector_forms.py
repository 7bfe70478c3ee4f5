"""How library functions take an operand that has one more axis, the last, for many directions.

A function that has no form here still works, one direction at a time. Like a rule, a form is inlined where
ranks are known, and is otherwise copied into the generated module.
"""

import operator

import numpy as np

from adgen.rules.einsum import einsum_of_one, einsum_terms, fit_to_shape, unused_labels
from adgen.rules.linalg import solve_transposed
from adgen.rules.products import matmul_left_b, matmul_right_b, tensordot_axes
from adgen.rules.registry import Array, vector_form
from adgen.runtime.helpers import each_direction


def column(x: Array) -> Array:
    return np.asarray(x)[..., None]


def room_for_directions(x: Array, count: int) -> Array:
    return np.empty((*np.shape(x), count), np.result_type(x))


def own_axes(a: Array, axis: Array) -> Array:
    """`axis`, in an array that has gained a last axis. None means all the others."""
    if axis is None:
        return tuple(range(a.ndim - 1))
    if isinstance(axis, tuple | list):
        return tuple([each if each >= 0 else each - 1 for each in axis])
    return axis if axis >= 0 else axis - 1


@vector_form(np.ravel)
def ravel_directions(a: Array) -> Array:
    return a if a.ndim == 2 else np.reshape(a, (a[..., 0].size, a.shape[-1]))


@vector_form(np.reshape)
def reshape_directions(a: Array, shape: Array) -> Array:
    if np.ndim(shape) == 0:
        return np.reshape(a, (shape, a.shape[-1]))
    return np.reshape(a, (*shape, a.shape[-1]))


@vector_form(fit_to_shape)
def fit_directions(a: Array, shape: Array) -> Array:
    return fit_to_shape(a, (*shape, a.shape[-1]))


@vector_form(np.transpose)
def transpose_directions(a: Array, axes: Array = None) -> Array:
    order = own_axes(a, axes)
    return np.transpose(a, (*(order[::-1] if axes is None else order), -1))


@vector_form(np.swapaxes)
def swapaxes_directions(a: Array, axis1: int, axis2: int) -> Array:
    return np.swapaxes(a, own_axes(a, axis1), own_axes(a, axis2))


@vector_form(np.moveaxis)
def moveaxis_directions(a: Array, source: Array, destination: Array) -> Array:
    return np.moveaxis(a, own_axes(a, source), own_axes(a, destination))


@vector_form(np.expand_dims)
def expand_dims_directions(a: Array, axis: Array) -> Array:
    return np.expand_dims(a, own_axes(a, axis))


@vector_form(np.flip)
def flip_directions(m: Array, axis: Array = None) -> Array:
    return np.flip(m, own_axes(m, axis))


@vector_form(np.roll)
def roll_directions(a: Array, shift: Array, axis: Array = None) -> Array:
    if axis is not None:
        return np.roll(a, shift, own_axes(a, axis))
    rolled = np.roll(ravel_directions(a), shift, 0)
    return rolled if a.ndim == 2 else np.reshape(rolled, a.shape)


@vector_form(np.sum)
def sum_directions(a: Array, axis: Array = None, *, keepdims: bool = False) -> Array:
    return np.sum(a, axis=own_axes(a, axis), keepdims=keepdims)


@vector_form(np.mean)
def mean_directions(a: Array, axis: Array = None, *, keepdims: bool = False) -> Array:
    return np.mean(a, axis=own_axes(a, axis), keepdims=keepdims)


@vector_form(np.cumsum)
def cumsum_directions(a: Array, axis: Array = None) -> Array:
    return np.cumsum(ravel_directions(a), 0) if axis is None else np.cumsum(a, own_axes(a, axis))


@vector_form(np.take)
def take_directions(a: Array, indices: Array, axis: Array = None) -> Array:
    return (
        np.take(ravel_directions(a), indices, 0) if axis is None else np.take(a, indices, own_axes(a, axis))
    )


@vector_form(np.concatenate)
def concatenate_directions(arrays: Array, axis: Array = 0) -> Array:
    if axis is None:
        return np.concatenate([ravel_directions(a) for a in arrays])
    return np.concatenate(arrays, own_axes(arrays[0], axis))


@vector_form(np.stack)
def stack_directions(arrays: Array, axis: int = 0) -> Array:
    return np.stack(arrays, own_axes(arrays[0], axis))


@vector_form(operator.matmul, np.matmul)
def directions_times(a: Array, b: Array) -> Array:
    if a.ndim == 2 and b.ndim == 2:
        return (a.T @ b).T  # BLAS is faster when the result has long rows
    if a.ndim == 2:
        return b @ a if b.ndim == 1 else np.swapaxes(b, -1, -2) @ a
    if b.ndim <= 2:
        return b.T @ a
    return np.swapaxes(b, -1, -2)[..., None, :, :] @ a


@vector_form(operator.matmul, np.matmul, position=1)
def times_directions(a: Array, b: Array) -> Array:
    if b.ndim == 2:
        return a @ b
    product = a @ np.reshape(b, (*b.shape[:-2], b.shape[-2] * b.shape[-1]))
    return np.reshape(product, (*product.shape[:-1], *b.shape[-2:]))


@vector_form(matmul_left_b)
def matmul_left_directions(g: Array, a: Array, b: Array) -> Array:
    if b.ndim > 2:
        return each_direction(matmul_left_b, (0,), g, a, b)
    return directions_times(g, b.T) if b.ndim == 2 else g[..., None, :] * b[:, None]


@vector_form(matmul_right_b)
def matmul_right_directions(g: Array, a: Array, b: Array) -> Array:
    return times_directions(a.T, g) if a.ndim == 2 else each_direction(matmul_right_b, (0,), g, a, b)


@vector_form(np.dot)
def directions_dot(a: Array, b: Array) -> Array:
    if a.ndim == 1 or np.ndim(b) == 0:
        return a * column(b)
    if b.ndim <= 2:
        return directions_times(a, b)
    return np.moveaxis(np.tensordot(a, b, (-2, -2)), a.ndim - 2, -1)


@vector_form(np.dot, position=1)
def dot_directions(a: Array, b: Array) -> Array:
    if np.ndim(a) == 0 or b.ndim == 1:
        return column(a) * b
    return times_directions(a, b) if b.ndim <= 3 else np.tensordot(a, b, (-1, -3))


@vector_form(np.tensordot)
def directions_tensordot(a: Array, b: Array, axes: Array = 2) -> Array:
    (a_summed, a_kept), (b_summed, _) = tensordot_axes(np.ndim(a) - 1, np.ndim(b), axes)
    return np.moveaxis(np.tensordot(a, b, (a_summed, b_summed)), len(a_kept), -1)


@vector_form(np.tensordot, position=1)
def tensordot_directions(a: Array, b: Array, axes: Array = 2) -> Array:
    (a_summed, _), (b_summed, _) = tensordot_axes(np.ndim(a), np.ndim(b) - 1, axes)
    return np.tensordot(a, b, (a_summed, b_summed))


@vector_form(np.vdot)
def directions_vdot(a: Array, b: Array) -> Array:
    return np.ravel(b) @ ravel_directions(np.conj(a) if np.iscomplexobj(a) else a)


@vector_form(np.vdot, position=1)
def vdot_directions(a: Array, b: Array) -> Array:
    return np.ravel(np.conj(a) if np.iscomplexobj(a) else a) @ ravel_directions(b)


@vector_form(np.outer)
def directions_outer(a: Array, b: Array) -> Array:
    return ravel_directions(a)[:, None] * np.ravel(b)[:, None]


@vector_form(np.outer, position=1)
def outer_directions(a: Array, b: Array) -> Array:
    return np.ravel(a)[:, None, None] * ravel_directions(b)


@vector_form(np.linalg.solve, position=1)
def solve_directions(a: Array, b: Array) -> Array:
    if b.ndim == 2:
        return np.linalg.solve(a, b)
    solution = np.linalg.solve(a, np.reshape(b, (*b.shape[:-2], b.shape[-2] * b.shape[-1])))
    return np.reshape(solution, (*solution.shape[:-1], *b.shape[-2:]))


@vector_form(solve_transposed, position=1)
def solve_transposed_directions(a: Array, g: Array, b: Array, x: Array) -> Array:
    if a.ndim > 2 and b.ndim == 1:
        return np.linalg.solve(a.mT, g)
    return solve_directions(a.mT, g)


def with_direction_label(subscripts: str, position: int) -> str:
    terms, output = einsum_terms(subscripts)
    label = unused_labels(subscripts)[0]
    terms[position] = terms[position] + label
    return ",".join(tuple(terms)) + "->" + output + label


@vector_form(einsum_of_one)
def einsum_of_directions(a: Array, subscripts: str) -> Array:
    return einsum_of_one(a, with_direction_label(subscripts, 0))


@vector_form(np.einsum, position=1)
def einsum_first_directions(subscripts: str, *operands: Array, optimize: Array = False) -> Array:
    return np.einsum(with_direction_label(subscripts, 0), *operands, optimize=optimize)


@vector_form(np.einsum, position=2)
def einsum_second_directions(subscripts: str, *operands: Array, optimize: Array = False) -> Array:
    return np.einsum(with_direction_label(subscripts, 1), *operands, optimize=optimize)
