"""Matrix products and other contractions."""

import operator

import numpy as np

from adgen.ir.intrinsics import surely_has_length
from adgen.rules.axes import axis_moved, flat, in_axis_order
from adgen.rules.elementwise import conjugated
from adgen.rules.gathering import paired_lengths
from adgen.rules.outputs import accept_out, dotted_into, written_to
from adgen.rules.registry import Array, composite, linear
from adgen.rules.ufunc_keywords import accept_core_keywords
from adgen.runtime.helpers import unbroadcast


# Where a rule is inlined, the frontend writes `@` again.
def matrix_product(a: Array, b: Array) -> Array:
    """`a @ b`, which takes longer to call."""
    return a.dot(b) if a.ndim <= 2 and b.ndim <= 2 else a @ b


@linear((operator.matmul, np.matmul), "a")
def matmul_left_b(g: Array, a: Array, b: Array) -> Array:
    """The adjoint of `a` in `a @ b`."""
    if b.ndim == 1:
        return g * b if a.ndim == 1 else g[..., None] * b
    if a.ndim == 1:
        return matrix_product(b, g) if b.ndim == 2 else unbroadcast((b @ g[..., None])[..., 0], a)
    return matrix_product(g, b.T) if b.ndim == 2 else unbroadcast(g @ b.swapaxes(-1, -2), a)


@linear(operator.matmul, "b")
def matmul_right_b(g: Array, a: Array, b: Array) -> Array:
    """The adjoint of `b` in `a @ b`."""
    if a.ndim == 1:
        return g * a if b.ndim == 1 else a[:, None] * g[..., None, :]
    if b.ndim == 1:
        return matrix_product(g, a) if a.ndim == 2 else unbroadcast((g[..., None, :] @ a)[..., 0, :], b)
    if a.ndim > 2 and b.ndim == 2:  # one product, in place of a stack of them and its sum
        stack = list(range(a.ndim - 1))
        return np.tensordot(a, g, (stack, stack))
    return matrix_product(a.T, g) if a.ndim == 2 else unbroadcast(a.swapaxes(-1, -2) @ g, b)


@linear(np.dot, "a")
def dot_left_b(g: Array, a: Array, b: Array) -> Array:
    """The adjoint of `a` in `np.dot(a, b)`."""
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return unbroadcast(g * b, a)
    if b.ndim <= 2:
        return matmul_left_b(g, a, b)
    return np.tensordot(g, b.swapaxes(-1, -2), b.ndim - 1)


@linear(np.dot, "b")
def dot_right_b(g: Array, a: Array, b: Array) -> Array:
    """The adjoint of `b` in `np.dot(a, b)`."""
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return unbroadcast(g * a, b)
    if b.ndim <= 2:
        return matmul_right_b(g, a, b)
    leading = list(range(a.ndim - 1))
    return np.tensordot(g, a, (leading, leading)).swapaxes(-1, -2)


def unflattened(vector: Array, a: Array) -> Array:
    return vector if np.ndim(a) == 1 else np.reshape(vector, np.shape(a))


@linear(np.outer, "a")
def outer_left_b(g: Array, a: Array, b: Array) -> Array:
    return unflattened(matrix_product(g, flat(b)), a)


@linear(np.outer, "b")
def outer_right_b(g: Array, a: Array, b: Array) -> Array:
    return unflattened(matrix_product(flat(a), g), b)


# Where ranks are unknown these are called, and not inlined. Each is a product, and gives a new array.
PRODUCT_ADJOINTS = {matmul_left_b, matmul_right_b, outer_left_b, outer_right_b}

accept_core_keywords(np.matmul, operator.matmul)
accept_out(np.dot, 2, deliver=dotted_into)
accept_out(np.outer, 2, deliver=written_to)


@composite(np.inner)
def inner(a: Array, b: Array, /) -> Array:
    return np.dot(a, b if np.ndim(a) == 0 or np.ndim(b) < 2 else np.swapaxes(b, -1, -2))


@linear(np.vdot, "a")
def vdot_left_b(g: Array, a: Array, b: Array, /) -> Array:
    return unflattened(conjugated(g * flat(b)), a)


@linear(np.vdot, "b")
def vdot_right_b(g: Array, a: Array, b: Array, /) -> Array:
    return unflattened(g * conjugated(flat(a)), b)


def vecdot(a: Array, b: Array, /) -> Array:
    if a.shape[-1] != b.shape[-1]:
        raise ValueError("vecdot: the vectors differ in length")
    return np.sum(conjugated(a) * b, axis=-1)


def matvec(x1: Array, x2: Array, /) -> Array:
    return np.matmul(x1, x2[..., None])[..., 0]


def vecmat(x1: Array, x2: Array, /) -> Array:
    return np.matmul(conjugated(x1)[..., None, :], x2)[..., 0, :]


accept_core_keywords(np.vecdot, vecdot)
if hasattr(np, "matvec"):  # since NumPy 2.2
    accept_core_keywords(np.matvec, matvec)
    accept_core_keywords(np.vecmat, vecmat)


def tensordot_axes(a_rank: int, b_rank: int, axes: Array) -> Array:
    """For each operand, the axes that are summed over and those that are kept."""
    pair = axes if isinstance(axes, tuple | list) or np.ndim(axes) else (range(-axes, 0), range(axes))
    parts = []
    for given, ndim in zip(pair, (a_rank, b_rank), strict=True):
        summed = [axis % ndim for axis in ([given] if isinstance(given, int | np.integer) else given)]
        parts.append((summed, [axis for axis in range(ndim) if axis not in summed]))
    return parts


@linear(np.tensordot, "a")
def tensordot_left_b(g: Array, a: Array, b: Array, axes: Array = 2) -> Array:
    (a_summed, a_kept), (b_summed, b_kept) = tensordot_axes(np.ndim(a), np.ndim(b), axes)
    return in_axis_order(np.tensordot(g, np.transpose(b, b_kept + b_summed), len(b_kept)), a_kept + a_summed)


@linear(np.tensordot, "b")
def tensordot_right_b(g: Array, a: Array, b: Array, axes: Array = 2) -> Array:
    (a_summed, a_kept), (b_summed, b_kept) = tensordot_axes(np.ndim(a), np.ndim(b), axes)
    return in_axis_order(np.tensordot(np.transpose(a, a_summed + a_kept), g, len(a_kept)), b_summed + b_kept)


def kron_as_outer(g: Array, a: Array, b: Array) -> Array:
    """The elements of `np.kron(a, b)`, arranged as those of `np.outer(a, b)`."""
    ndim = np.ndim(g)
    blocks = np.reshape(g, paired_lengths(np.shape(a), np.shape(b), ndim))
    parted = np.transpose(blocks, (*range(0, 2 * ndim, 2), *range(1, 2 * ndim, 2)))
    return np.reshape(parted, (np.size(a), np.size(b)))


@linear(np.kron, "a")
def kron_left_b(g: Array, a: Array, b: Array) -> Array:
    return outer_left_b(kron_as_outer(g, a, b), a, b)


@linear(np.kron, "b")
def kron_right_b(g: Array, a: Array, b: Array) -> Array:
    return outer_right_b(kron_as_outer(g, a, b), a, b)


_CROSS_TAKES_PAIRS = np.lib.NumpyVersion(np.__version__) < "2.5.0"


def _third_component(v: Array) -> Array:
    if not _CROSS_TAKES_PAIRS or surely_has_length(v, -1, 3):
        return v[..., 2]
    if v.shape[-1] != 2 and v.shape[-1] != 3:
        raise ValueError("incompatible dimensions for cross product (dimension must be 2 or 3)")
    return v[..., 2] if v.shape[-1] == 3 else np.zeros_like(v[..., 0])


@composite(np.cross)
def cross(a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Array = None) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = axis_moved(np.asarray(a), axisa, -1), axis_moved(np.asarray(b), axisb, -1)
    if not _CROSS_TAKES_PAIRS and (a.shape[-1] != 3 or b.shape[-1] != 3):
        raise ValueError("both operands of a cross product must be 3-dimensional vectors")
    ax, ay, bx, by = a[..., 0], a[..., 1], b[..., 0], b[..., 1]
    z = ax * by - ay * bx
    if _CROSS_TAKES_PAIRS and not surely_has_length(a, -1, 3) and a.shape[-1] == 2 and b.shape[-1] == 2:
        return np.asarray(z)
    az, bz = _third_component(a), _third_component(b)
    return axis_moved(np.stack([ay * bz - az * by, az * bx - ax * bz, z], -1), -1, axisc)


def convolve_b(g: Array, own: Array, other: Array, mode: str) -> Array:
    """The adjoint of one operand of `np.convolve`, which is symmetric."""
    kernel = flat(other)[::-1]
    missing = np.size(own) + np.size(other) - 1 - len(g)
    full = g if mode == "full" else np.pad(g, (missing // 2, missing - missing // 2))
    return unflattened(np.convolve(full, kernel, "valid"), own)


@linear(np.convolve, "a")
def convolve_left_b(g: Array, a: Array, v: Array, mode: str = "full") -> Array:
    return convolve_b(g, a, v, mode)


@linear(np.convolve, "v")
def convolve_right_b(g: Array, a: Array, v: Array, mode: str = "full") -> Array:
    return convolve_b(g, v, a, mode)


@composite(np.correlate)
def correlate(a: Array, v: Array, mode: Array = "valid") -> Array:
    a, v = np.asarray(a), conjugated(np.asarray(v))
    if mode in ("same", 1) and len(a) < len(v):  # NumPy swaps them, which moves the centre
        return np.convolve(v, a[::-1], mode)[::-1]
    return np.convolve(a, v[::-1], mode)
