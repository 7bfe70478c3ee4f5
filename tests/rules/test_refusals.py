"""What a rule does not handle is refused in both modes, never ignored."""

import numpy as np
import pytest
from scipy import linalg, stats

import adgen
from rules.samples import MASK, STRIDED

UNHANDLED = [
    lambda x: np.pad(x, 1, lambda row, widths, axis, options: row.fill(row[1])),
    lambda x: x * np.var(10 * x, dtype=int),
    lambda x: np.poly1d(x[0] - STRIDED[0])(2.0),
    lambda x: np.polynomial.polynomial.polymul(x[0] - STRIDED[0], [1, 2]),
    lambda x: np.abs(x + 1j, dtype=float),
    lambda x: stats.multivariate_normal.pdf([1, 1], None, x[0, 0] * np.ones((2, 2)), allow_singular=True),
    lambda x: np.exp(x, where=MASK, out=None),
    lambda x: np.max(x, initial=2 * x[0, 0]),
    lambda x: np.nan_to_num(x, nan=x[0, 0]),
    lambda x: np.quantile(x, x[0, 0], method="hazen"),
    lambda x: np.quantile(x, 0.5, weights=MASK, method="inverted_cdf"),
    lambda x: np.unwrap(x, period=x[0, 0]),
    lambda x: np.r_["1", x, x],
    lambda x: x * np.cumsum(x, 1, None, np.zeros(x.shape, int)),
    lambda x: np.multiply(10, x, dtype=int, casting="unsafe") * x,
    lambda x: np.fft.fftn(x[:1], (2, 4), (0, 1), out=np.empty((2, 4), complex)).real,
    lambda x: linalg.lstsq(np.diag([1, 1, 1e-3]), x, cond=0.1, lapack_driver="gelsy")[0],
]


@pytest.mark.parametrize("f", UNHANDLED)
def test_unhandled_arguments(f):
    with pytest.raises(adgen.DifferentiationError):
        adgen.tangent(f)(STRIDED, x_d=np.ones(STRIDED.shape))
    with pytest.raises(adgen.DifferentiationError):
        adgen.grad(lambda x: np.sum(f(x)))(STRIDED)


@pytest.mark.parametrize(
    ("f", "name"),
    [
        (lambda x: np.exp(x, subok=False).sum(), "numpy.exp"),
        (lambda x: np.add.outer(x, x, subok=False).sum(), "numpy.add.outer"),
        (lambda x: np.nanstd(x, correction=1), "numpy.nanstd"),
    ],
)
def test_a_refusal_names_the_users_call(f, name):
    with pytest.raises(adgen.DifferentiationError, match=f"cannot differentiate `{name}` with these"):
        adgen.grad(f)(STRIDED)


def test_a_power_reduction_is_refused_only_where_numpy_skips_elements():
    x = np.array([2.0, 3.0, 2.0])
    gradient = adgen.grad(lambda x: np.power.reduce(x))
    if np.power.reduce(x) == pytest.approx(64):
        assert gradient(x) == pytest.approx([192, 128 * np.log(2), 192 * np.log(2)])
    else:
        with pytest.raises(adgen.DifferentiationError, match="not the repeated power"):
            gradient(x)


@pytest.mark.parametrize("where", [True, MASK])
def test_out_of_a_narrower_kind_raises_as_numpy_does(where):
    with pytest.raises(TypeError):
        adgen.grad(lambda x: np.sum(np.add(x, 1, out=np.zeros(x.shape, int), where=where) * x))(STRIDED)
