"""Fourier transforms for kernels. Generated modules copy these definitions by name.

Lengths that are powers of two take Pease's radix-2 scheme, on separate real and imaginary parts. Every stage
pairs the two halves of its input, so that one loop, which vectorises, serves them all. SciPy does the rest.
"""

# Numba's decorators have no types.
# mypy: allow-untyped-decorators

import functools
from typing import Any

import numpy as np

from adgen.backends.numba.compiling import subroutine
from adgen.backends.numba.support import end_of_nest, larger, smaller

LONGEST_TRANSFORM = 2**16  # past this, the stages no longer run in cache
SHORTEST_STAGE = 64  # a stage with fewer roots repeats them, to fill vectors


@functools.lru_cache(maxsize=32)
def fourier_plan(length: int) -> Any:
    """The roots of unity, and where each frequency ends up; or nothing, for SciPy.

    Each stage's roots come in turn, and then those of the last stage again, in their natural order.
    """
    if length & (length - 1) or not 1 < length <= LONGEST_TRANSFORM:
        return np.empty((2, 0)), np.empty(0, np.int64)
    order, stages = np.zeros(1, np.int64), []
    while (count := len(order)) < length:
        quarters, rest = np.divmod(2 * order, count)  # so that the roots on the axes are exact
        roots = np.exp(-0.5j * np.pi * rest / count) * np.where(quarters, -1j, 1)
        stages.append(np.resize(roots, max(count, SHORTEST_STAGE)))
        order = np.concatenate([2 * order, 2 * order + 1])
    every = np.concatenate([*stages, roots[order[: length // 2] // 2]])
    return np.array([every.real, every.imag]), order


def transform_in_scipy(out: Any, x: Any, length: int, axis: int, is_inverse: bool, scale: float) -> Any:
    import scipy.fft

    name = "i" * is_inverse + "r" * (out.dtype != x.dtype) + "fft"
    unscaled = getattr(scipy.fft, name)(x, length, axis, "forward" if is_inverse else "backward")
    np.multiply(unscaled.view(float), scale, out=out.view(float))
    return ()


@subroutine
def run_stages(work: Any, length: int, count: int, roots: Any) -> Any:
    """Transforms `count` interleaved signals in rows 0 and 1. Gives the row where their spectra start."""
    half = length * count >> 1
    source, start, period = 0, 0, 1
    while period < length:
        span, target, first = larger(period, SHORTEST_STAGE), 2 - source, 0
        real, imag = source, source + 1
        new_real, new_imag = target, target + 1
        while first < half:
            for i in range(smaller(span, half - first)):
                a, b, root = first + i, first + i + half, start + i
                a_real, a_imag = work[real, a], work[imag, a]
                b_real = roots[0, root] * work[real, b] - roots[1, root] * work[imag, b]
                b_imag = roots[0, root] * work[imag, b] + roots[1, root] * work[real, b]
                even, odd = 2 * (first + i), 2 * (first + i) + 1
                work[new_real, even], work[new_real, odd] = a_real + b_real, a_real - b_real
                work[new_imag, even], work[new_imag, odd] = a_imag + b_imag, a_imag - b_imag
            end_of_nest(True)
            first += span
        source, start, period = target, start + span, 2 * period
    return source


@subroutine
def transform_rows(
    out: Any, x: Any, length: int, is_inverse: bool, scale: float, plan: Any, work: Any, span: Any
) -> None:
    """Some rows of `x`, which may be `out` itself."""
    roots, order = plan
    sign = -1.0 if is_inverse else 1.0
    for row in range(span[0], span[1]):
        for i in range(length):
            work[0, i], work[1, i] = x[row, i].real, sign * x[row, i].imag
        end_of_nest(True)
        side = run_stages(work, length, 1, roots)
        for i in range(length):
            at = order[i]
            out[row, i] = complex(scale * work[side, at], sign * scale * work[side + 1, at])
        end_of_nest(False)


@subroutine
def transform_real_rows(
    out: Any, x: Any, length: int, _is_inverse: bool, scale: float, plan: Any, work: Any, span: Any
) -> None:
    """A row's even and odd samples go through one complex transform of half its length."""
    roots, order = plan
    half, factor = length >> 1, 0.5 * scale
    natural = roots.shape[1] - half
    for row in range(span[0], span[1]):
        for i in range(half):
            work[0, i], work[1, i] = x[row, 2 * i], x[row, 2 * i + 1]
        end_of_nest(True)
        side = run_stages(work, half, 1, roots)
        real, imag = 2 - side, 3 - side
        for i in range(half):
            at = order[i] >> 1
            work[real, i], work[imag, i] = work[side, at], work[side + 1, at]
        end_of_nest(True)
        work[real, half], work[imag, half] = work[real, 0], work[imag, 0]
        for i in range(half):
            cosine, sine, mirror = roots[0, natural + i], roots[1, natural + i], half - i
            even_real, odd_imag = work[real, i] + work[real, mirror], work[real, mirror] - work[real, i]
            odd_real, even_imag = work[imag, i] + work[imag, mirror], work[imag, i] - work[imag, mirror]
            out[row, i] = complex(
                factor * (even_real + cosine * odd_real - sine * odd_imag),
                factor * (even_imag + cosine * odd_imag + sine * odd_real),
            )
        end_of_nest(True)
        out[row, 0] = scale * (work[real, 0] + work[imag, 0])
        out[row, half] = scale * (work[real, 0] - work[imag, 0])


@subroutine
def invert_real_rows(
    out: Any, x: Any, length: int, _is_inverse: bool, scale: float, plan: Any, work: Any, span: Any
) -> None:
    """The steps of `transform_real_rows` backwards, on conjugates."""
    roots, order = plan
    half = length >> 1
    natural = roots.shape[1] - half
    for row in range(span[0], span[1]):
        for i in range(half):
            cosine, sine, own, mirror = (
                roots[0, natural + i],
                roots[1, natural + i],
                x[row, i],
                x[row, half - i],
            )
            odd_real, odd_imag = own.real - mirror.real, own.imag + mirror.imag
            work[0, i] = own.real + mirror.real + sine * odd_real - cosine * odd_imag
            work[1, i] = mirror.imag - own.imag - cosine * odd_real - sine * odd_imag
        end_of_nest(True)
        work[0, 0], work[1, 0] = x[row, 0].real + x[row, half].real, x[row, half].real - x[row, 0].real
        side = run_stages(work, half, 1, roots)
        for i in range(half):
            at = order[i] >> 1
            out[row, 2 * i], out[row, 2 * i + 1] = scale * work[side, at], -scale * work[side + 1, at]
        end_of_nest(True)


@subroutine
def transform_columns(
    out: Any, x: Any, length: int, is_inverse: bool, scale: float, plan: Any, work: Any, span: Any
) -> None:
    """Along the middle of three axes, as many of the columns in `span` at a time as `work` has room for."""
    roots, order = plan
    sign, columns = -1.0 if is_inverse else 1.0, span[1]
    for row in range(len(x)):
        first = span[0]
        while first < columns:
            count = smaller(work.shape[1] // length, columns - first)
            for i in range(length):
                for j in range(count):
                    value, at = x[row, i, first + j], i * count + j
                    work[0, at], work[1, at] = value.real, sign * value.imag
                end_of_nest(False)
            side = run_stages(work, length, count, roots)
            for i in range(length):
                for j in range(count):
                    at = j * length + order[i]
                    real, imag = work[side, at], work[side + 1, at]
                    out[row, i, first + j] = complex(scale * real, sign * scale * imag)
                end_of_nest(False)
            first += count
