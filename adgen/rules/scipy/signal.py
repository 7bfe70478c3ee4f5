"""`scipy.signal`: convolutions and recursive filters."""

import numpy as np
import scipy.signal

from adgen.rules.axes import sliced
from adgen.rules.edges import extended
from adgen.rules.registry import Array, composite, constant, linear, tangent


def convolution_b(g: Array, own: Array, other: Array, method: str) -> Array:
    """Every mode keeps the centre of the full convolution."""
    missing = [n + m - 1 - kept for n, m, kept in zip(own.shape, other.shape, g.shape, strict=True)]
    full = np.pad(g, [(count // 2, count - count // 2) for count in missing])
    return scipy.signal.convolve(full, np.flip(other), "valid", method)


@linear(scipy.signal.convolve, "in1")
def convolve_first_b(g: Array, in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    return convolution_b(g, in1, in2, method)


@linear(scipy.signal.convolve, "in2")
def convolve_second_b(g: Array, in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    return convolution_b(g, in2, in1, method)


_WITHOUT_METHOD = (scipy.signal.fftconvolve, scipy.signal.oaconvolve, scipy.signal.convolve2d)


@linear(_WITHOUT_METHOD, "in1")
def any_convolve_first_b(g: Array, in1: Array, in2: Array, mode: str = "full") -> Array:
    return convolution_b(g, in1, in2, "auto")


@linear(_WITHOUT_METHOD, "in2")
def any_convolve_second_b(g: Array, in1: Array, in2: Array, mode: str = "full") -> Array:
    return convolution_b(g, in2, in1, "auto")


@composite((scipy.signal.fftconvolve, scipy.signal.oaconvolve))
def convolve_along(in1: Array, in2: Array, mode: str = "full", axes: Array = None) -> Array:
    if axes is None:
        return scipy.signal.fftconvolve(in1, in2, mode)
    a, b = np.asarray(in1), np.asarray(in2)
    given: Array = [axes] if np.isscalar(axes) else axes
    along: Array = tuple([axis % a.ndim for axis in given])
    check_convolution(a.shape, b.shape, mode, along)
    lengths = [a.shape[axis] + b.shape[axis] - 1 for axis in along]
    spectrum: Array = np.fft.fftn(a, lengths, along)
    result = np.fft.ifftn(spectrum * np.fft.fftn(b, lengths, along), None, along)
    for axis in range(a.ndim) if mode == "same" else along if mode == "valid" else ():
        kept = a.shape[axis] if mode == "same" else abs(a.shape[axis] - b.shape[axis]) + 1
        start = (result.shape[axis] - kept) // 2
        result = sliced(result, axis, start, start + kept)
    return np.copy(result if np.iscomplexobj(a) or np.iscomplexobj(b) else np.real(result), "C")


def check_convolution(first: Array, second: Array, mode: str, axes: Array) -> None:
    if len(first) != len(second) or mode not in ("full", "same", "valid"):
        raise ValueError("the operands differ in rank, or `mode` is not 'full', 'same' or 'valid'")
    excess = [first[axis] - second[axis] for axis in axes if 1 not in (first[axis], second[axis])]
    if mode == "valid" and min(excess, default=0) < 0 < max(excess):
        raise ValueError("for 'valid' mode, one operand must be at least as large along every axis")


constant(check_convolution)


@composite(scipy.signal.correlate)
def correlate(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    return scipy.signal.convolve(in1, np.conj(np.flip(in2)), mode, method)


@composite(scipy.signal.convolve2d)
def convolve2d(
    in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: Array = 0
) -> Array:
    if mode == "valid":
        return scipy.signal.convolve2d(in1, in2, mode)
    if boundary in ("fill", "pad"):
        return scipy.signal.convolve2d(np.asarray(in1) - fillvalue, in2, mode) + fillvalue * np.sum(in2)
    if boundary not in ("symm", "symmetric", "wrap", "circular") or mode not in ("full", "same"):
        raise NotImplementedError("this `boundary` or `mode`")
    lengths = np.shape(in2)[0], np.shape(in2)[1]
    margins = [(n - 1, n - 1) if mode == "full" else (n // 2, (n - 1) // 2) for n in lengths]
    padded = extended(in1, margins, "wrap" if boundary in ("wrap", "circular") else "symmetric")
    return scipy.signal.convolve2d(padded, in2, "valid")


@composite(scipy.signal.correlate2d)
def correlate2d(
    in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: Array = 0
) -> Array:
    # Flipping the image, not the kernel, centres an even kernel as SciPy does.
    result = convolve2d(np.asarray(in1)[::-1, ::-1], np.conj(in2), mode, boundary, fillvalue)[::-1, ::-1]
    is_swapped = mode == "valid" and np.size(in1) < np.size(in2)  # SciPy then conjugates the other operand
    return np.conj(result) if np.iscomplexobj(result) and is_swapped else result


@linear(scipy.signal.lfilter, "x")
def lfilter_transpose(g: Array, b: Array, a: Array, x: Array, axis: int = -1) -> Array:
    return np.flip(scipy.signal.lfilter(b, a, np.flip(g, axis), axis), axis)


def sum_of_delays(taps: Array, x: Array, axis: int) -> Array:
    return scipy.signal.lfilter(taps, np.ones(1, x.dtype), x, axis)


@linear(sum_of_delays, "x")
def sum_of_delays_signal_b(g: Array, taps: Array, x: Array, axis: int) -> Array:
    return np.flip(sum_of_delays(taps, np.flip(g, axis), axis), axis)


@linear(sum_of_delays, "taps")
def sum_of_delays_taps_b(g: Array, taps: Array, x: Array, axis: int) -> Array:
    late, early = g.swapaxes(0, axis), x.swapaxes(0, axis)
    taps_b = np.zeros(np.size(taps), np.result_type(g, x))
    for delay in range(min(len(taps_b), len(late))):
        taps_b[delay] = np.dot(late[delay:].ravel(), early[: len(early) - delay].ravel())
    return taps_b.reshape(np.shape(taps))


@tangent(scipy.signal.lfilter, "b")
def lfilter_numerator_tangent(d: Array, out: Array, b: Array, a: Array, x: Array, axis: int = -1) -> Array:
    return sum_of_delays(d, scipy.signal.lfilter([1.0], a, x, axis), axis)


@tangent(scipy.signal.lfilter, "a")
def lfilter_denominator_tangent(d: Array, out: Array, b: Array, a: Array, x: Array, axis: int = -1) -> Array:
    return sum_of_delays(-d, scipy.signal.lfilter([1.0], a, out, axis), axis)


@composite(scipy.signal.lfilter)
def lfilter(b: Array, a: Array, x: Array, axis: int = -1, zi: Array = None) -> Array:
    if zi is None:
        return scipy.signal.lfilter(b, a, x, axis)
    # As polynomials in the delay, a * y = b * x + a[0] * (zi - zf * delay**n).
    denominator = np.atleast_1d(a)
    signal, state = np.swapaxes(x, axis, -1), np.swapaxes(zi, axis, -1)
    n = signal.shape[-1]
    state = state + np.zeros_like(signal[..., :1])
    room = np.zeros_like(state)
    driven = sum_of_delays(b, np.concatenate([signal, room], axis=-1), -1)
    driven = driven + denominator[0] * np.concatenate([state, np.zeros_like(signal)], axis=-1)
    y = scipy.signal.lfilter(np.ones(1, driven.dtype), denominator, driven[..., :n])
    left_over = driven - sum_of_delays(denominator, np.concatenate([y, room], axis=-1), -1)
    return np.swapaxes(y, axis, -1), np.swapaxes(left_over[..., n:] / denominator[0], axis, -1)


@composite(scipy.signal.sosfilt)
def sosfilt(sos: Array, x: Array, axis: int = -1) -> Array:
    sections = np.atleast_2d(sos)
    if not np.all(sections[:, 3] == 1):
        raise ValueError("sos[:, 3] should be all ones")
    y = x * np.ones_like(sections[0, 0])
    for section in sections:
        denominator = np.concatenate([np.ones_like(section[:1]), section[4:]])
        y = scipy.signal.lfilter(section[:3], denominator, y, axis)
    return y


def _from_steady_state(b: Array, a: Array, x: Array) -> Array:
    """Filters as if the first sample had been held for ever."""
    return scipy.signal.lfilter(b, a, x - x[..., :1]) + x[..., :1] * (np.sum(b) / np.sum(a))


@composite(scipy.signal.filtfilt)
def filtfilt(
    b: Array, a: Array, x: Array, axis: int = -1, padtype: Array = "odd", padlen: Array = None
) -> Array:
    if padtype not in ("odd", "even", "constant", None):
        raise NotImplementedError("this `padtype`")
    signal = np.swapaxes(x, axis, -1)
    n = signal.shape[-1]
    margin = 0 if padtype is None else 3 * max(np.size(a), np.size(b)) if padlen is None else padlen
    if n <= margin:
        raise ValueError("The length of the input vector x must be greater than padlen")
    slope = -1 if padtype == "odd" else 1 if padtype == "even" else 0
    first, last = signal[..., :1], signal[..., -1:]
    before = first + slope * (signal[..., margin:0:-1] - first)
    after = last + slope * (signal[..., -2 : -margin - 2 : -1] - last)
    forwards = _from_steady_state(b, a, np.concatenate([before, signal, after], axis=-1))
    backwards = _from_steady_state(b, a, forwards[..., ::-1])[..., ::-1]
    return np.swapaxes(backwards[..., margin : margin + n], axis, -1)
