"""`scipy.ndimage`: the linear filters, all by way of correlation."""

import inspect

import numpy as np
import scipy.ndimage

from adgen.ir.nodes import Callee
from adgen.rules.edges import extended, folded
from adgen.rules.outputs import cast_into
from adgen.rules.registry import COMPOSITES, Array, composite, linear


def padding_mode(mode: str) -> str:
    """What `np.pad` calls a mode."""
    renamed = {"reflect": "symmetric", "grid-mirror": "symmetric", "mirror": "reflect", "nearest": "edge"}
    return renamed.get(mode, mode.removeprefix("grid-"))


def kernel_margins(weights: Array, origin: Array) -> Array:
    shifts = origin if np.ndim(origin) else (origin,) * weights.ndim
    pairs = zip(weights.shape, map(int, shifts), strict=True)
    return [(size // 2 + shift, size - 1 - size // 2 - shift) for size, shift in pairs]


@linear(scipy.ndimage.correlate, "input")
def correlate_input_b(
    g: Array, input: Array, weights: Array, *, mode: str = "reflect", origin: Array = 0
) -> Array:
    margins = kernel_margins(weights, origin)
    spread_out = scipy.ndimage.convolve(np.pad(g, margins), np.conj(weights), mode="constant", origin=origin)
    return folded(spread_out, input, margins, padding_mode(mode))


@linear(scipy.ndimage.correlate, "weights")
def correlate_weights_b(
    g: Array, input: Array, weights: Array, *, mode: str = "reflect", origin: Array = 0
) -> Array:
    padded = extended(input, kernel_margins(weights, origin), padding_mode(mode))
    windows = np.lib.stride_tricks.sliding_window_view(padded, g.shape)
    sums = [np.dot(windows[offset].ravel(), g.ravel()) for offset in np.ndindex(weights.shape)]
    return np.conj(np.reshape(np.array(sums), weights.shape))


def along_one_axis(weights: Array, origin: int, axis: int, ndim: int) -> Array:
    """A kernel and an origin for all the axes."""
    before, after = axis % ndim, ndim - 1 - axis % ndim
    shape = (1,) * before + (len(weights),) + (1,) * after
    return weights.reshape(shape), (0,) * before + (origin,) + (0,) * after


@linear(scipy.ndimage.correlate1d, "input")
def correlate1d_input_b(
    g: Array, input: Array, weights: Array, axis: int = -1, *, mode: str = "reflect", origin: int = 0
) -> Array:
    margins = kernel_margins(*along_one_axis(weights, origin, axis, g.ndim))
    padded = np.pad(g, margins)
    spread_out = scipy.ndimage.convolve1d(padded, np.conj(weights), axis, mode="constant", origin=origin)
    return folded(spread_out, input, margins, padding_mode(mode))


@linear(scipy.ndimage.correlate1d, "weights")
def correlate1d_weights_b(
    g: Array, input: Array, weights: Array, axis: int = -1, *, mode: str = "reflect", origin: int = 0
) -> Array:
    kernel, origins = along_one_axis(weights, origin, axis, g.ndim)
    return correlate_weights_b(g, input, kernel, mode=mode, origin=origins).ravel()


def _is_filled(mode: str, cval: Array) -> bool:
    return cval is not None and mode in ("constant", "grid-constant")


@composite(scipy.ndimage.correlate)
def correlate(
    input: Array, weights: Array, *, mode: str = "reflect", cval: Array = None, origin: Array = 0
) -> Array:
    result = scipy.ndimage.correlate(input, weights, mode=mode, origin=origin)
    if not _is_filled(mode, cval):
        return result
    inside = scipy.ndimage.correlate(np.ones_like(result), weights, mode=mode, origin=origin)
    return np.asarray(result + cval * (np.conj(np.sum(weights)) - inside), result.dtype)


@composite(scipy.ndimage.correlate1d)
def correlate1d(
    input: Array,
    weights: Array,
    axis: int = -1,
    *,
    mode: str = "reflect",
    cval: Array = None,
    origin: int = 0,
) -> Array:
    result = scipy.ndimage.correlate1d(input, weights, axis, mode=mode, origin=origin)
    if not _is_filled(mode, cval):
        return result
    inside = scipy.ndimage.correlate1d(np.ones_like(result), weights, axis, mode=mode, origin=origin)
    return np.asarray(result + cval * (np.conj(np.sum(weights)) - inside), result.dtype)


@composite(scipy.ndimage.convolve)
def convolve(
    input: Array, weights: Array, *, mode: str = "reflect", cval: Array = None, origin: Array = 0
) -> Array:
    return np.flip(correlate(np.flip(input), np.conj(weights), mode=mode, cval=cval, origin=origin))


@composite(scipy.ndimage.convolve1d)
def convolve1d(
    input: Array,
    weights: Array,
    axis: int = -1,
    *,
    mode: str = "reflect",
    cval: Array = None,
    origin: int = 0,
) -> Array:
    flipped = correlate1d(np.flip(input, axis), np.conj(weights), axis, mode=mode, cval=cval, origin=origin)
    return np.flip(flipped, axis)


def _for_axis(option: Array, position: int) -> Array:
    """An option that is given either once or for each axis."""
    if isinstance(option, (tuple, list)):
        return option[position]
    return option if option is None or isinstance(option, str) or np.ndim(option) == 0 else option[position]


def _filtered_axes(input: Array, axes: Array) -> Array:
    return range(np.ndim(input)) if axes is None else (axes,) if np.isscalar(axes) else axes


@composite(scipy.ndimage.gaussian_filter1d)
def gaussian_filter1d(
    input: Array,
    sigma: Array,
    axis: int = -1,
    order: int = 0,
    *,
    mode: str = "reflect",
    cval: Array = None,
    truncate: float = 4.0,
    radius: Array = None,
) -> Array:
    reach = int(truncate * sigma + 0.5) if radius is None else radius
    offsets = np.arange(reach, -reach - 1, -1)
    bell = np.exp(-0.5 / (sigma * sigma) * offsets**2)
    weights, previous = bell / np.sum(bell), np.zeros_like(bell)
    for n in range(order):  # Hermite's recurrence
        weights, previous = -(offsets * weights + n * previous) / (sigma * sigma), weights
    return correlate1d(input, weights, axis, mode=mode, cval=cval)


@composite(scipy.ndimage.gaussian_filter)
def gaussian_filter(
    input: Array,
    sigma: Array,
    order: Array = 0,
    *,
    mode: Array = "reflect",
    cval: Array = None,
    truncate: float = 4.0,
    radius: Array = None,
    axes: Array = None,
) -> Array:
    result = np.array(input)
    for i, axis in enumerate(_filtered_axes(input, axes)):
        if _for_axis(sigma, i) > 1e-15:
            result = gaussian_filter1d(
                result,
                _for_axis(sigma, i),
                axis,
                _for_axis(order, i),
                mode=_for_axis(mode, i),
                cval=cval,
                truncate=truncate,
                radius=_for_axis(radius, i),
            )
    return result


@composite(scipy.ndimage.uniform_filter1d)
def uniform_filter1d(
    input: Array, size: int, axis: int = -1, *, mode: str = "reflect", cval: Array = None, origin: int = 0
) -> Array:
    return correlate1d(input, np.full(size, 1 / size), axis, mode=mode, cval=cval, origin=origin)


@composite(scipy.ndimage.uniform_filter)
def uniform_filter(
    input: Array,
    size: Array = 3,
    *,
    mode: Array = "reflect",
    cval: Array = None,
    origin: Array = 0,
    axes: Array = None,
) -> Array:
    result = np.array(input)
    for i, axis in enumerate(_filtered_axes(input, axes)):
        if _for_axis(size, i) > 1:
            width, shift = int(_for_axis(size, i)), _for_axis(origin, i)
            result = uniform_filter1d(result, width, axis, mode=_for_axis(mode, i), cval=cval, origin=shift)
    return result


@composite(scipy.ndimage.laplace)
def laplace(input: Array, *, mode: Array = "reflect", cval: Array = None, axes: Array = None) -> Array:
    result = np.zeros_like(input)
    for i, axis in enumerate(_filtered_axes(input, axes)):
        result = result + correlate1d(input, [1, -2, 1], axis, mode=_for_axis(mode, i), cval=cval)
    return result


@composite(scipy.ndimage.gaussian_laplace)
def gaussian_laplace(input: Array, sigma: Array, *, mode: str = "reflect", cval: Array = None) -> Array:
    result = np.zeros_like(input)
    for axis in range(np.ndim(input)):
        orders = 2 * (np.arange(np.ndim(input)) == axis)
        result = result + gaussian_filter(input, sigma, orders, mode=mode, cval=cval)
    return result


def _smoothed_difference(input: Array, axis: int, smoothing: Array, mode: Array, cval: Array) -> Array:
    result = correlate1d(input, [-1, 0, 1], axis, mode=_for_axis(mode, axis), cval=cval)
    for other in range(np.ndim(input)):
        if other != axis % np.ndim(input):
            result = correlate1d(result, smoothing, other, mode=_for_axis(mode, other), cval=cval)
    return result


@composite(scipy.ndimage.sobel)
def sobel(input: Array, axis: int = -1, *, mode: Array = "reflect", cval: Array = None) -> Array:
    return _smoothed_difference(input, axis, [1, 2, 1], mode, cval)


@composite(scipy.ndimage.prewitt)
def prewitt(input: Array, axis: int = -1, *, mode: Array = "reflect", cval: Array = None) -> Array:
    return _smoothed_difference(input, axis, [1, 1, 1], mode, cval)


def _accept_output(function: Callee) -> None:
    """Lets a filter take `output`, and by position the parameters after it."""
    definition, names = COMPOSITES[function], tuple(inspect.signature(function).parameters)
    position = names.index("output")

    @composite(function)
    def with_output(input: Array, *args: Array, **keywords: Array) -> Array:
        for i, argument in enumerate(args[position - 1 :]):
            keywords[names[position + i]] = argument
        output = keywords.pop("output", None)
        if output is None:
            return definition(input, *args[: position - 1], **keywords)
        target = output if isinstance(output, np.ndarray) else np.empty(np.shape(input), output)
        if np.shape(target) != np.shape(input):
            raise RuntimeError("output shape not correct")
        wide = np.asarray(input, np.result_type(np.asarray(input), target))
        return cast_into(target, definition(wide, *args[: position - 1], **keywords))


for _function in vars(scipy.ndimage).values():
    if inspect.isfunction(_function) and _function in COMPOSITES:
        _accept_output(_function)
