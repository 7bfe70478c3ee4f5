"""The functions of `numpy.polynomial`."""

import numpy as np
from numpy.polynomial import chebyshev, legendre, polynomial, polyutils

from adgen.rules.axes import outside_of
from adgen.rules.polynomials import check_ends, polyfit
from adgen.rules.registry import Array, composite


def _series(x: Array, c: Array, tensor: bool) -> tuple[Array, Array]:
    """The points, and the coefficients in a shape that broadcasts against them."""
    x, c = np.asarray(x) if isinstance(x, tuple | list) else x, np.atleast_1d(c)
    return x, outside_of(c, x) if tensor and c.ndim > 1 else c


@composite(polynomial.polyval)
def power_series(x: Array, c: Array, tensor: bool = True) -> Array:
    x, c = _series(x, c, tensor)
    y = c[-1] + x * 0.0
    for k in range(len(c) - 2, -1, -1):
        y = c[k] + y * x
    return y


# Both use Clenshaw's recurrence.
@composite(chebyshev.chebval)
def chebyshev_series(x: Array, c: Array, tensor: bool = True) -> Array:
    x, c = _series(x, c, tensor)
    current = later = np.zeros_like(c[0] * x)[()]
    for k in range(len(c) - 1, 0, -1):
        current, later = c[k] + 2 * x * current - later, current
    return c[0] + x * current - later


@composite(legendre.legval)
def legendre_series(x: Array, c: Array, tensor: bool = True) -> Array:
    x, c = _series(x, c, tensor)
    current = later = np.zeros_like(c[0] * x)[()]
    for k in range(len(c) - 1, -1, -1):
        current, later = c[k] + (2 * k + 1) / (k + 1) * x * current - (k + 1) / (k + 2) * later, current
    return current


@composite(polyutils.trimseq)
def trimseq(seq: Array) -> Array:
    check_ends(seq[1:], False, True)
    return seq


@composite(polynomial.polyfit)
def power_series_fit(
    x: Array, y: Array, deg: int, rcond: Array = None, full: bool = False, w: Array = None
) -> Array:
    if np.ndim(deg) != 0:
        raise NotImplementedError("a fit of chosen terms")
    return polyfit(x, y, deg, rcond, full, w)[::-1]
