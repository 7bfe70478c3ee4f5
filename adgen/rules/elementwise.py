"""Arithmetic, ufuncs and their twins in `math`."""

import math
import operator

import numpy as np

from adgen.rules.registry import Array, composite, elementwise
from adgen.runtime.helpers import chain, chain_over

elementwise((operator.add, np.add), lambda: 1, lambda: 1)
elementwise((operator.sub, np.subtract), lambda: 1, lambda: -1)
elementwise((operator.mul, np.multiply, chain), lambda y: y, lambda x: x)
elementwise((operator.truediv, np.divide, chain_over), lambda y: 1 / y, lambda y, out: -out / y)
elementwise((operator.neg, np.negative), lambda: -1)
elementwise((operator.pos, np.positive, float), lambda: 1)
elementwise((operator.mod, np.mod), lambda: 1, lambda x, y: -np.floor_divide(x, y))
elementwise((np.fmod, math.fmod), lambda: 1, lambda x, y, out: -np.rint((x - out) / y))


def _power_slope(x: Array, y: Array) -> Array:
    # As a chain-rule product, the slope of x**0 is 0 even at x = 0.
    return chain(y, x ** (y - 1))


def _exponent_slope(x: Array, out: Array) -> Array:
    return chain(out, np.log(x + 0j if np.iscomplexobj(out) else x))


elementwise((operator.pow, np.power, np.float_power, math.pow), _power_slope, _exponent_slope)
elementwise(np.square, lambda x: 2 * x)
elementwise(np.reciprocal, lambda out: -(out * out))
elementwise((np.sqrt, math.sqrt), lambda out: 0.5 / out)
elementwise((np.cbrt, math.cbrt), lambda out: 1 / (3 * out * out))

elementwise((np.exp, math.exp), lambda out: out)
elementwise((np.exp2, math.exp2), lambda out: math.log(2) * out)
elementwise((np.expm1, math.expm1), lambda x: np.exp(x))
elementwise((np.log, math.log), lambda x: 1 / x)
elementwise((np.log2, math.log2), lambda x: 1 / (math.log(2) * x))
elementwise((np.log10, math.log10), lambda x: 1 / (math.log(10) * x))
elementwise((np.log1p, math.log1p), lambda x: 1 / (1 + x))

elementwise((np.sin, math.sin), lambda x: np.cos(x))
elementwise((np.cos, math.cos), lambda x: -np.sin(x))
elementwise((np.tan, math.tan), lambda out: 1 + out * out)
elementwise((np.sinh, math.sinh), lambda x: np.cosh(x))
elementwise((np.cosh, math.cosh), lambda x: np.sinh(x))
elementwise((np.tanh, math.tanh), lambda out: 1 - out * out)


def _share(own: Array, rival: Array) -> Array:
    """How much of a maximum belongs to one operand: all, nothing, or half at a tie."""
    return np.where(own == rival, 0.5, own > rival)


elementwise(np.maximum, lambda x, y: _share(x, y), lambda x, y: _share(y, x))
elementwise(np.minimum, lambda x, y: _share(y, x), lambda x, y: _share(x, y))
elementwise(max, lambda x, y: np.logical_not(y > x), lambda x, y: y > x)
elementwise(min, lambda x, y: np.logical_not(y < x), lambda x, y: y < x)
elementwise(np.where, None, lambda x: x != 0, lambda x: x == 0)
# For complex x the compiler keeps the real part of the product, which makes this slope right too.
elementwise((abs, np.abs, np.fabs, math.fabs), lambda x: np.conj(np.sign(x)))


@composite(np.clip)
def clip(a: Array, a_min: Array = None, a_max: Array = None) -> Array:
    raised = a if a_min is None else np.maximum(a, a_min)
    return np.positive(raised) if a_max is None else np.minimum(raised, a_max)
