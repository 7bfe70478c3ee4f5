"""An `out` of the wrong shape or dtype is filled, or rejected, exactly as NumPy would."""

import numpy as np
import pytest

import adgen
from rules.samples import M

CALLS = {
    "sum": lambda x, out: np.sum(x, 0, out=out),
    "sum of a row": lambda x, out: x[:1].sum(1, out=out),
    "mean": lambda x, out: np.mean(x, 0, out=out, keepdims=True),
    "prod": lambda x, out: np.prod(x, out=out),
    "std": lambda x, out: np.std(x, 0, out=out),
    "nanvar": lambda x, out: np.nanvar(x, 0, out=out),
    "ptp": lambda x, out: np.ptp(x, 0, out),
    "max": lambda x, out: np.max(x, 0, out),
    "cumsum": lambda x, out: np.cumsum(x[0], out=out),
    "median": lambda x, out: np.median(x, 0, out),
    "nanmedian": lambda x, out: np.nanmedian(x, 0, out),
    "quantile": lambda x, out: np.quantile(x, 0.3, 0, out),
    "lower quantile": lambda x, out: np.quantile(x, 0.3, 0, out, method="lower"),
    "reduce": lambda x, out: np.hypot.reduce(x, out=out),
    "accumulate": lambda x, out: np.maximum.accumulate(x[0], out=out),
    "ufunc": lambda x, out: np.add(x[:1], 1, out),
    "ufunc with keywords": lambda x, out: np.add(x[:1], 1, out, dtype=float),
    "clip": lambda x, out: np.clip(x[:1], 0.3, 0.7, out),
    "choose": lambda x, out: np.choose([0, 1, 2, 0], x, out),
    "take": lambda x, out: np.take(x, 1, 0, out),
    "compress": lambda x, out: np.compress([True], x, 0, out),
    "trace": lambda x, out: np.trace(x, out=out),
    "concatenate": lambda x, out: np.concatenate([x[0, :1], x[1, 1:]], out=out),
    "stack": lambda x, out: np.stack([x[0]], out=out),
    "dot": lambda x, out: np.dot(x[:, 0], x, out),
    "outer": lambda x, out: np.outer(x[0, :1], x[1], out),
    "matmul": lambda x, out: np.matmul(x[:1, :3], x, out),
    "vecdot": lambda x, out: np.vecdot(x, x, out, axis=0),
    "einsum": lambda x, out: np.einsum("i,j->ij", x[0, :1], x[1], out=out),
    "irfft": lambda x, out: np.fft.irfft(x[:1, :3], out=out),
}
SHAPES = [(1,), (4,), (1, 4), (3, 4), (2, 1, 4)]
# Only these are given an `out` with no axes, which crashes NumPy itself in `cumsum`.
SCALAR_CALLS = [CALLS["prod"], CALLS["trace"]]


def outcome(function, out):
    try:
        return function(M, out)
    except (ValueError, TypeError) as error:
        return type(error)


@pytest.mark.sampled(12)
@pytest.mark.parametrize("form", [None, "general"])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_an_out_of_any_shape(call, form):
    def total(x, out):
        return np.sum(call(x, out) ** 2)

    derivative = adgen.value_and_grad(total, form=form)
    for shape in [(), *SHAPES] if call in SCALAR_CALLS else SHAPES:
        expected, found = (outcome(function, np.zeros(shape)) for function in (total, derivative))
        if isinstance(expected, type):
            assert found is expected, shape
        else:
            step = 1e-6 * np.cos(np.arange(12)).reshape(3, 4)
            change = (total(M + step, np.zeros(shape)) - total(M - step, np.zeros(shape))) / 2
            assert (found[0], np.vdot(found[1], step)) == pytest.approx((expected, change), rel=1e-6), shape


def test_dot_takes_no_other_dtype():
    with pytest.raises(ValueError, match="dtype"):
        adgen.grad(lambda x: np.sum(np.dot(x, x[0], np.zeros(3, np.float32))))(M)
