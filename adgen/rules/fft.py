"""`numpy.fft`. The transform's matrix is symmetric, so each transpose is again a transform."""

import numpy as np

from adgen.ir.nodes import Callee
from adgen.rules.linalg_support import refuse_if
from adgen.rules.outputs import check_shape, unhandled, written_to
from adgen.rules.registry import Array, composite, constant, linear


def fitted(x: Array, like: Array) -> Array:
    """`x`, cropped or padded with zeros to the shape of `like`."""
    shared = tuple(slice(min(lengths)) for lengths in zip(x.shape, np.shape(like), strict=True))
    result = np.zeros(np.shape(like), x.dtype)
    result[shared] = x[shared]
    return result


@linear(fitted, ignores=("like",))
def fitted_transpose(g: Array, x: Array, like: Array) -> Array:
    return fitted(g, x)


def scaled_between(x: Array, start: int, stop: int, axis: int, factor: float) -> Array:
    """`x`, with one range of positions along an axis multiplied by `factor`."""
    result = x.copy()
    result.swapaxes(axis, 0)[start:stop] *= factor
    return result


@linear(scaled_between)
def scaled_between_transpose(g: Array, x: Array, start: int, stop: int, axis: int, factor: float) -> Array:
    return scaled_between(g, start, stop, axis, factor)


def opposite_norm(norm: Array) -> Array:
    """The `norm` under which the inverse transform is scaled as this one is."""
    return norm if norm == "ortho" else "backward" if norm == "forward" else "forward"


def unresized(x_b: Array, a: Array, length: Array) -> Array:
    return x_b if length is None else fitted(x_b, a)


@linear(np.fft.fft)
def fft_transpose(g: Array, a: Array, n: Array = None, axis: int = -1, norm: Array = None) -> Array:
    return unresized(np.fft.fft(g, axis=axis, norm=norm), a, n)


@linear(np.fft.ifft)
def ifft_transpose(g: Array, a: Array, n: Array = None, axis: int = -1, norm: Array = None) -> Array:
    return unresized(np.fft.ifft(g, axis=axis, norm=norm), a, n)


@linear(np.fft.rfft)
def rfft_transpose(g: Array, a: Array, n: Array = None, axis: int = -1, norm: Array = None) -> Array:
    length = np.shape(a)[axis] if n is None else n
    # The inverse counts every frequency twice, except zero and Nyquist's.
    halved = scaled_between(np.conj(g), 1, (length + 1) // 2, axis, 0.5)
    return unresized(np.fft.irfft(halved, length, axis, opposite_norm(norm)), a, n)


@linear(np.fft.irfft)
def irfft_transpose(g: Array, a: Array, n: Array = None, axis: int = -1, norm: Array = None) -> Array:
    spectrum = np.conj(np.fft.rfft(g, axis=axis, norm=opposite_norm(norm)))
    return unresized(scaled_between(spectrum, 1, (g.shape[axis] + 1) // 2, axis, 2.0), a, n)


@linear(np.fft.hfft)
def hfft_transpose(g: Array, a: Array, n: Array = None, axis: int = -1, norm: Array = None) -> Array:
    return np.conj(irfft_transpose(g, a, n, axis, opposite_norm(norm)))


@linear(np.fft.ihfft)
def ihfft_transpose(g: Array, a: Array, n: Array = None, axis: int = -1, norm: Array = None) -> Array:
    return rfft_transpose(np.conj(g), a, n, axis, opposite_norm(norm))


def _as_sequence(given: Array) -> Array:
    """SciPy takes one length, or one axis, by itself."""
    return (given,) if isinstance(given, int | np.integer) else given


def transformed_axes(a: Array, s: Array, axes: Array) -> Array:
    if axes is None:
        return tuple(range(-(np.ndim(a) if s is None else len(_as_sequence(s))), 0))
    return _as_sequence(axes)


def repeats_an_axis(axes: Array, ndim: int) -> bool:
    return len({axis % ndim for axis in axes}) < len(axes)


constant(repeats_an_axis)


def unless_resized_twice(g: Array, s: Array, axes: Array) -> Array:
    if s is None or axes is None or (isinstance(axes, tuple) and axes == (-2, -1)):
        return g
    return refuse_if(
        g, repeats_an_axis(_as_sequence(axes), g.ndim), "there is no rule for `s` with a repeated axis"
    )


@linear(np.fft.fftn)
def fftn_transpose(g: Array, a: Array, s: Array = None, axes: Array = None, norm: Array = None) -> Array:
    checked = unless_resized_twice(g, s, axes)
    return unresized(np.fft.fftn(checked, axes=transformed_axes(a, s, axes), norm=norm), a, s)


@linear(np.fft.ifftn)
def ifftn_transpose(g: Array, a: Array, s: Array = None, axes: Array = None, norm: Array = None) -> Array:
    checked = unless_resized_twice(g, s, axes)
    return unresized(np.fft.ifftn(checked, axes=transformed_axes(a, s, axes), norm=norm), a, s)


@linear(np.fft.rfftn)
def rfftn_transpose(g: Array, a: Array, s: Array = None, axes: Array = None, norm: Array = None) -> Array:
    along = transformed_axes(a, s, axes)
    others = np.fft.fftn(unless_resized_twice(g, s, axes), axes=along[:-1], norm=norm)
    if s is None:
        return rfft_transpose(others, a, None, along[-1], norm)
    wanted = _as_sequence(s)[-1]
    length = np.shape(a)[along[-1]] if wanted is None or wanted == -1 else wanted
    return rfft_transpose(others, a, length, along[-1], norm)


@linear(np.fft.irfftn)
def irfftn_transpose(g: Array, a: Array, s: Array = None, axes: Array = None, norm: Array = None) -> Array:
    along = transformed_axes(a, s, axes)
    last = irfft_transpose(unless_resized_twice(g, s, axes), a, None, along[-1], norm)
    return unresized(np.fft.ifftn(last, axes=along[:-1], norm=norm), a, s)


@linear(np.fft.fft2)
def fft2_transpose(g: Array, a: Array, s: Array = None, axes: Array = (-2, -1), norm: Array = None) -> Array:
    return fftn_transpose(g, a, s, axes, norm)


@linear(np.fft.ifft2)
def ifft2_transpose(g: Array, a: Array, s: Array = None, axes: Array = (-2, -1), norm: Array = None) -> Array:
    return ifftn_transpose(g, a, s, axes, norm)


@linear(np.fft.rfft2)
def rfft2_transpose(g: Array, a: Array, s: Array = None, axes: Array = (-2, -1), norm: Array = None) -> Array:
    return rfftn_transpose(g, a, s, axes, norm)


@linear(np.fft.irfft2)
def irfft2_transpose(
    g: Array, a: Array, s: Array = None, axes: Array = (-2, -1), norm: Array = None
) -> Array:
    return irfftn_transpose(g, a, s, axes, norm)


def _heeds_out(transform: Callee) -> bool:
    """In some versions of NumPy, `hfft`, `ifft2` and `irfft2` take `out` and leave it alone."""
    sample = np.ones((2, 2))
    room = transform(sample)
    return transform(sample, out=room) is room


def _accept_out_for_one_axis(transform: Callee) -> None:
    heeds_out = _heeds_out(transform)

    @composite(transform)
    def along_axis(a: Array, n: Array = None, axis: int = -1, norm: Array = None, out: Array = None) -> Array:
        result, target = transform(a, n, axis, norm), out if heeds_out else None
        check_shape(target, result, transform, a, n, axis, norm)
        return written_to(target, result)


def _accept_out_for_axes(transform: Callee, usual_axes: Array) -> None:
    heeds_out = _heeds_out(transform)
    writes_each_pass = transform not in (np.fft.irfftn, np.fft.irfft2)

    @composite(transform)
    def along_axes(
        a: Array, s: Array = None, axes: Array = usual_axes, norm: Array = None, out: Array = None
    ) -> Array:
        result, along = transform(a, s, axes, norm), transformed_axes(a, s, axes)
        if out is None or not heeds_out or len(along) == 0:
            return result
        if writes_each_pass and s is not None:
            for axis in along[:-1]:
                if result.shape[axis] != np.shape(a)[axis]:
                    unhandled("`out` with an `s` that resizes another axis than the last")
        check_shape(out, result, transform, a, s, axes, norm)
        return written_to(out, result)


_transform: Callee
for _transform in (np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft, np.fft.hfft, np.fft.ihfft):
    _accept_out_for_one_axis(_transform)
for _transform in (np.fft.fft2, np.fft.ifft2, np.fft.rfft2, np.fft.irfft2):
    _accept_out_for_axes(_transform, (-2, -1))
for _transform in (np.fft.fftn, np.fft.ifftn, np.fft.rfftn, np.fft.irfftn):
    _accept_out_for_axes(_transform, None)


@linear(np.fft.fftshift)
def fftshift_transpose(g: Array, x: Array, axes: Array = None) -> Array:
    return np.fft.ifftshift(g, axes)


@linear(np.fft.ifftshift)
def ifftshift_transpose(g: Array, x: Array, axes: Array = None) -> Array:
    return np.fft.fftshift(g, axes)


@composite(np.fft.fftfreq)
def fftfreq(n: int, d: Array = 1.0) -> Array:
    return np.fft.ifftshift(np.arange(n) - n // 2) * (1.0 / (n * d))


@composite(np.fft.rfftfreq)
def rfftfreq(n: int, d: Array = 1.0) -> Array:
    return np.arange(n // 2 + 1) * (1.0 / (n * d))
