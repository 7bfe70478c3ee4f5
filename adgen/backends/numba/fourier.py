"""Fourier transforms. A kernel does short ones itself, since calling NumPy costs more than they do."""

import operator
from collections.abc import Callable

import numpy as np

from adgen.analysis.inference import reduced_axes
from adgen.backends.nests.loops import INDEX, Affine, Apply, Expr, Indices, Raw, Whole, combined
from adgen.backends.numba.emitter import ONE, ZERO, Array, Unsupported, converted, literal
from adgen.backends.numba.operations import Operations, lowers
from adgen.backends.numba.scalars import CHOOSE, Support
from adgen.ir.nodes import Operand
from adgen.rules.fft import fitted, scaled_between

COMPLEX, DOUBLE = np.dtype(complex), np.dtype(float)
_MOST_ELEMENTS = 512  # of a transform that a kernel does itself; the table of roots allows twice as many


def _replaced(dims: Indices, axis: int, length: Affine) -> Indices:
    return (*dims[:axis], length, *dims[axis + 1 :])


def _resized(k: Operations, x: Array, dims: Indices, dtype: np.dtype[np.generic], hint: str = "") -> Array:
    """A copy of `x`, cropped or padded with zeros."""
    pairs = list(zip(map(k.canonical, x.dims), map(k.canonical, dims), strict=True))
    if all(own == wanted for own, wanted in pairs):
        return k.copy(x, hint, dtype)
    result = k.copy(Array.filled(literal(dtype.type(0)), dtype, dims), hint)
    shared = [
        own if own == wanted else k.integer(Apply(min, (own, wanted)), low=ZERO) for own, wanted in pairs
    ]
    k.assign(result.viewed(shared, list), x.viewed(shared, list))
    return result


@lowers(fitted)
def _fitted(k: Operations, x: Operand, like: Operand) -> Array:
    return _resized(k, k.value(x), k.value(like).dims, k.dtype, k.hint)


@lowers(scaled_between)
def _scaled_between(
    k: Operations, x: Operand, start: Operand, stop: Operand, axis: Operand, factor: Operand
) -> Array:
    source, first, last, scale = k.value(x), k.count(start), k.count(stop), k.value(factor)
    (along,) = _axes(axis, source)
    for bound in (first, last):
        k.assume_at_least_zero(bound)

    def element(at: Indices) -> Expr:
        is_inside = Apply(
            operator.and_, (Apply(operator.ge, (at[along], first)), Apply(operator.lt, (at[along], last)))
        )
        scaled = Apply(operator.mul, (source.at(at), converted(scale.value, scale.dtype, source.dtype)))
        return Apply(CHOOSE, (is_inside, scaled, source.at(at)))

    return k.computed(source.dims, element)


def _axes(axis: Operand, x: Array) -> list[int]:
    axes = reduced_axes(tuple(axis) if type(axis) is list else axis, len(x.dims))
    if not axes or len(set(axes)) < len(axes):
        raise Unsupported
    return axes


def _scale(k: Operations, count: Affine, norm: Operand, is_inverse: bool) -> Expr | None:
    if norm not in (None, "backward", "forward", "ortho"):
        raise Unsupported
    size = converted(count, INDEX, DOUBLE)
    if norm == "ortho":
        return Apply(operator.truediv, (1.0, Apply(np.sqrt, (size,))))
    return Apply(operator.truediv, (1.0, size)) if (norm == "forward") != is_inverse else None


def _is_short(k: Operations, dims: Indices, axes: list[int]) -> Expr:
    tests = [Apply(operator.le, (k.product(dims), Affine(_MOST_ELEMENTS)))]
    for axis in axes:
        k.assume_at_least_zero(dims[axis] - 1)
        tests.append(Apply(operator.eq, (Apply(operator.and_, (dims[axis], dims[axis] - 1)), ZERO)))
    return combined(operator.and_, tests)


def _transform(
    k: Operations, signal: Callable[[], Array], dims: Indices, axes: list[int], norm: Operand, kept: Indices
) -> Array:
    """The corner `kept` of the transform of a complex array with lengths `dims`, which `signal` makes."""
    op, is_inverse = k.op, k.op.function.__name__.startswith("i")
    result = k.allocate(k.hint, k.dtype, kept)
    scale = _scale(k, k.product([dims[axis] for axis in axes]), norm, is_inverse)

    def by_butterflies() -> None:
        work = signal()
        flat = k.whole(k.reshaped(work, (k.product(dims),)))
        for axis in axes:
            args = (Whole(flat), dims[axis], k.product(dims[axis + 1 :]), is_inverse)
            k.add(Raw(Apply(Support("transform_axis", "butterflies"), args), (flat,)))
        factor = None if scale is None else Array.over(k.let(scale, DOUBLE, "scale")).value

        def element(at: Indices) -> Expr:
            own = converted(work.at(at), COMPLEX, wide)
            return own if factor is None else Apply(operator.mul, (own, factor))

        wide = COMPLEX if result.dtype.kind == "c" else DOUBLE
        k.assign(result, Array(wide, kept, element))

    k.branch(_is_short(k, dims, axes), by_butterflies, lambda: k.assign(result, k.in_python(op)[0]))
    return result


@lowers(np.fft.fft, np.fft.ifft, np.fft.rfft)
def _fft(k: Operations, a: Operand, n: Operand = None, axis: Operand = -1, norm: Operand = None) -> Array:
    x = k.value(a)
    (along,) = _axes(axis, x)
    dims = kept = _replaced(x.dims, along, x.dims[along] if n is None else k.shape(n)[0])
    if k.op.function is np.fft.rfft:
        kept = _replaced(dims, along, _half(k, dims[along]) + 1)
    return _transform(k, lambda: _resized(k, x, dims, COMPLEX), dims, [along], norm, kept)


def _half(k: Operations, length: Affine) -> Affine:
    if not (length := k.canonical(length)).terms:
        return Affine(length.constant // 2)
    return k.integer(Apply(operator.floordiv, (length, Affine(2))), "half", low=ZERO)


@lowers(np.fft.irfft)
def _irfft(k: Operations, a: Operand, n: Operand = None, axis: Operand = -1, norm: Operand = None) -> Array:
    x = k.value(a)
    (along,) = _axes(axis, x)
    length = (x.dims[along] - 1) * 2 if n is None else k.count(n)
    k.assume_at_least_zero(length - 1)
    dims = _replaced(x.dims, along, length)

    def signal() -> Array:
        """The real part of the transform is the same if each frequency also stands for its mirror image."""

        def element(at: Indices) -> Expr:
            index, twice = at[along], at[along] * 2
            is_edge = Apply(
                operator.or_, (Apply(operator.eq, (index, ZERO)), Apply(operator.eq, (twice, length)))
            )
            own = converted(x.at(at), x.dtype, COMPLEX)
            real_part = converted(converted(own, COMPLEX, DOUBLE), DOUBLE, COMPLEX)
            return Apply(CHOOSE, (is_edge, real_part, Apply(operator.add, (own, own))))

        count = k.integer(Apply(min, (x.dims[along], _half(k, length) + ONE)), low=ZERO)
        return _resized(k, Array(COMPLEX, _replaced(dims, along, count), element), dims, COMPLEX)

    return _transform(k, signal, dims, [along], norm, dims)


@lowers(np.fft.fftn, np.fft.ifftn)
def _fftn(k: Operations, a: Operand, s: Operand = None, axes: Operand = None, norm: Operand = None) -> Array:
    if s is not None:
        raise Unsupported
    x = k.value(a)
    return _transform(k, lambda: k.copy(x, dtype=COMPLEX), x.dims, _axes(axes, x), norm, x.dims)


@lowers(np.fft.fft2, np.fft.ifft2)
def _fft2(
    k: Operations, a: Operand, s: Operand = None, axes: Operand = (-2, -1), norm: Operand = None
) -> Array | None:
    return _fftn(k, a, s, axes, norm)
