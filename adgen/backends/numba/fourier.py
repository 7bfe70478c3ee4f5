"""Lowers Fourier transforms to calls of `butterflies`, one for each axis."""

import operator
from typing import cast

import numpy as np

from adgen.analysis.inference import reduced_axes
from adgen.backends.nests.loops import (
    INDEX,
    Affine,
    Apply,
    Buffer,
    Expr,
    Indices,
    Nest,
    Raw,
    Statement,
    Whole,
    packed,
)
from adgen.backends.numba.emitter import ONE, ZERO, Array, Support, Unsupported, converted, literal
from adgen.backends.numba.operations import Operations, in_interpreter, lowers
from adgen.backends.numba.scalars import CHOOSE
from adgen.backends.numba.threads import Threaded, passes_of
from adgen.ir.nodes import Operand
from adgen.rules.fft import fitted, scaled_between

COMPLEX, DOUBLE = np.dtype(complex), np.dtype(float)
_BLOCK = 8192  # elements in the columns that are transformed together
_WORK = 200  # for each element, as `threads` counts it
_PADDING = 40  # keeps the rows of the work array out of each other's way in the cache


def _replaced(dims: Indices, axis: int, length: Affine) -> Indices:
    return (*dims[:axis], length, *dims[axis + 1 :])


def _resized(k: Operations, x: Array, dims: Indices, dtype: np.dtype[np.generic], hint: str = "") -> Array:
    """`x` as a whole array, cropped or padded with zeros. It may be `x` itself."""
    pairs = list(zip(map(k.canonical, x.dims), map(k.canonical, dims), strict=True))
    if all(own == wanted for own, wanted in pairs):
        return x if x.is_whole and x.dtype == dtype else k.copy(x, hint, dtype)
    result = k.copy(Array.filled(literal(dtype.type(0)), dtype, dims), hint)
    shared = [
        own if own == wanted else k.integer(Apply(min, (own, wanted)), low=ZERO) for own, wanted in pairs
    ]
    k.assign(result.viewed(shared, list), x.viewed(shared, list))
    return result


@lowers(fitted)
def _fitted(k: Operations, x: Operand, like: Operand) -> Array:
    source = k.value(x)
    resized = _resized(k, source, k.value(like).dims, k.dtype, k.hint)
    return k.copy(source, k.hint) if resized is source else resized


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


def _scale(count: Affine, norm: Operand, is_inverse: bool) -> Expr:
    if norm not in (None, "backward", "forward", "ortho"):
        raise Unsupported
    size = converted(count, INDEX, DOUBLE)
    if norm == "ortho":
        return Apply(operator.truediv, (1.0, Apply(np.sqrt, (size,))))
    return Apply(operator.truediv, (1.0, size)) if (norm == "forward") != is_inverse else 1.0


def _plan(k: Operations, length: Affine) -> Buffer:
    """The tables for one length, fetched as far out as that length is known."""
    scope = k.scopes[k.depth_of(length)]
    if ("plan", length) not in scope.known:
        plan = scope.known["plan", length] = Buffer("plan", INDEX, depth=k.depth_of(length), given=True)
        call = in_interpreter(
            Support("fourier_plan", "butterflies"), "(float64[:, ::1], int64[::1])", (length,)
        )
        scope.statements.append(Raw(Apply("{} = {}", (Whole(plan), call)), (plan,)))
    return cast(Buffer, scope.known["plan", length])


def _by_butterflies(
    k: Operations, name: str, args: tuple[Expr, ...], target: Buffer, length: Affine, lines: Affine
) -> Statement:
    """Transforms this many rows or columns of `target`. Where there may be several, threads share them."""
    room = k.integer(Apply(max, (length, Affine(_BLOCK))), low=ZERO) if len(target.dims) == 3 else length
    work = Buffer("work", DOUBLE, (Affine(4), room + _PADDING))
    span, finding = passes_of(Nest(Buffer("line", INDEX), lines, [], is_shared=bool(lines.terms)))
    call = Raw(Apply(Support(name, "butterflies"), (*args, Whole(work), packed(span))), (work, target))
    if not finding:
        return call
    return Threaded.over(lines, k.product(target.dims) * _WORK, [*finding, call])


def _transform(k: Operations, out: Array, x: Array, axis: int, length: Affine, norm: Operand) -> None:
    """Along one axis of whole arrays, which may be the same. Where one is real, that is the last axis."""
    is_inverse, is_last = k.op.function.__name__.startswith("i"), axis == len(x.dims) - 1
    k.assume_at_least_zero(length - 1)
    rows, columns = k.product(x.dims[:axis]), () if is_last else (k.product(x.dims[axis + 1 :]),)
    target = k.whole(k.reshaped(out, (rows, out.dims[axis], *columns)))
    source = target if x is out else k.whole(k.reshaped(x, (rows, x.dims[axis], *columns)))
    plan, arrays = _plan(k, length), (Whole(target), Whole(source), length)
    options = is_inverse, _scale(length, norm, is_inverse)
    name = "transform_columns" if columns else "transform_rows"
    if out.dtype != x.dtype:
        name = "invert_real_rows" if is_inverse else "transform_real_rows"
    own = _by_butterflies(k, name, (*arrays, *options, Whole(plan)), target, length, *columns or [rows])
    scipys = in_interpreter(Support("transform_in_scipy", "butterflies"), "()", (*arrays, ONE, *options))
    k.branch(Apply("len({}[1])", (Whole(plan),)), lambda: k.add(own), lambda: k.add(Raw(scipys, (target,))))


def _swapped_last(x: Array, axis: int) -> Array:
    def swap(items: Indices) -> list[Affine]:
        swapped = list(items)
        swapped[axis], swapped[-1] = items[-1], items[axis]
        return swapped

    return x.viewed(swap(x.dims), swap)


def _along_rows(
    k: Operations, x: Array, axis: int, lengths: tuple[Affine, Affine, Affine], dtypes: str, norm: Operand
) -> Array:
    """`lengths` are those of the input, the transform and the output; `dtypes`, the codes at either end."""
    (given, length, kept), rows = lengths, _swapped_last(x, axis)
    signal = _resized(k, rows, (*rows.dims[:-1], given), np.dtype(dtypes[0]))
    out = k.allocate(k.hint, dtypes[1], (*rows.dims[:-1], kept))
    _transform(k, out, signal, len(x.dims) - 1, k.canonical(length), norm)
    return k.as_result(_swapped_last(out, axis))


def _half(k: Operations, length: Affine) -> Affine:
    if not (length := k.canonical(length)).terms:
        return Affine(length.constant // 2)
    return k.integer(Apply(operator.floordiv, (length, Affine(2))), "half", low=ZERO)


@lowers(np.fft.fft, np.fft.ifft, np.fft.rfft)
def _fft(k: Operations, a: Operand, n: Operand = None, axis: Operand = -1, norm: Operand = None) -> Array:
    x = k.value(a)
    (along,) = _axes(axis, x)
    length = x.dims[along] if n is None else k.shape(n)[0]
    if k.op.function is not np.fft.rfft:
        return _along_axes(k, x, _replaced(x.dims, along, length), [along], norm)
    if x.dtype.kind == "c":
        raise Unsupported
    return _along_rows(k, x, along, (length, length, _half(k, length) + 1), "dD", norm)


@lowers(np.fft.irfft)
def _irfft(k: Operations, a: Operand, n: Operand = None, axis: Operand = -1, norm: Operand = None) -> Array:
    x = k.value(a)
    (along,) = _axes(axis, x)
    k.assume_at_least_zero(x.dims[along] - 1)
    length = (x.dims[along] - 1) * 2 if n is None else k.shape(n)[0]
    given = x.dims[along] if n is None else _half(k, length) + 1
    return _along_rows(k, x, along, (given, length, length), "Dd", norm)


def _along_axes(k: Operations, x: Array, dims: Indices, axes: list[int], norm: Operand) -> Array:
    signal, out = _resized(k, x, dims, COMPLEX), k.allocate(k.hint, COMPLEX, dims)
    for axis in axes:
        _transform(k, out, signal, axis, k.canonical(dims[axis]), norm)
        signal = out
    return k.as_result(out)


@lowers(np.fft.fftn, np.fft.ifftn)
def _fftn(k: Operations, a: Operand, s: Operand = None, axes: Operand = None, norm: Operand = None) -> Array:
    if s is not None:
        raise Unsupported
    x = k.value(a)
    return _along_axes(k, x, x.dims, _axes(axes, x), norm)


@lowers(np.fft.fft2, np.fft.ifft2)
def _fft2(
    k: Operations, a: Operand, s: Operand = None, axes: Operand = (-2, -1), norm: Operand = None
) -> Array:
    return _fftn(k, a, s, axes, norm)
