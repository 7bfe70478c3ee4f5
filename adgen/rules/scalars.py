"""The functions of `math` and `cmath` that have no twin in NumPy."""

import cmath
import math

import numpy as np

from adgen.rules.registry import Array, composite, elementwise, linear
from adgen.runtime.helpers import spread


def scalar_polygamma(order: int, x: float) -> float:
    """The derivative of `math.lgamma` of this order plus one, without SciPy."""
    x = float(x)
    if order == 0 and x < 0:
        return scalar_polygamma(0, 1 - x) - math.pi / math.tan(math.pi * math.remainder(x, 1))
    # Steps up to where the asymptotic series has full precision.
    total = 0.0
    while x < 16 + order:
        total += math.factorial(order) * np.float64(x) ** (-order - 1)
        x += 1
    total += math.factorial(order - 1) * x**-order if order else -math.log(x)
    total += math.factorial(order) / 2 * x ** (-order - 1)
    for k, bernoulli in enumerate((1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6), 1):
        total += bernoulli * math.factorial(2 * k + order - 1) / math.factorial(2 * k) * x ** (-2 * k - order)
    return float(total if order % 2 else -total)


elementwise(scalar_polygamma, None, lambda x, y: scalar_polygamma(x + 1, y))
elementwise(math.lgamma, lambda x: scalar_polygamma(0, x))
elementwise(math.gamma, lambda x, out: out * scalar_polygamma(0, x))
elementwise(math.erf, lambda x: 2 / math.sqrt(math.pi) * np.exp(-x * x))
elementwise(math.erfc, lambda x: -2 / math.sqrt(math.pi) * np.exp(-x * x))


@composite(math.log)
def log(x: float, base: float, /) -> float:
    return math.log(x) / math.log(base)


@composite(math.hypot)
def hypot(*coordinates: float) -> float:
    length = 0.0
    for coordinate in coordinates:
        length = math.hypot(length, coordinate)
    return length


@composite(math.dist)
def dist(p: Array, q: Array, /) -> float:
    length = 0.0
    for start, end in zip(p, q, strict=True):
        length = math.hypot(length, float(start) - float(end))
    return length


@composite(math.fsum)
def fsum(items: Array, /) -> float:
    return exact_sum(items if isinstance(items, np.ndarray) else np.array([*items]))


def exact_sum(items: Array) -> float:
    return math.fsum(items)


@linear(exact_sum)
def exact_sum_transpose(g: Array, items: Array) -> Array:
    return spread(g, items)


@composite(math.prod)
def prod(items: Array, /, *, start: Array = 1) -> Array:
    product = start
    for item in items:
        product = product * item
    return product


@composite(math.modf)
def modf(x: float, /) -> tuple[float, float]:
    return math.fmod(x, 1.0), float(np.trunc(x))


@composite(complex)
def complex_number(real: Array = 0.0, imag: Array = 0.0) -> complex:
    return complex(real, imag)


@composite(cmath.rect)
def rect(r: float, phi: float, /) -> complex:
    return complex(r * math.cos(phi), r * math.sin(phi))


@composite(cmath.polar)
def polar(z: complex, /) -> tuple[float, float]:
    return float(abs(z)), cmath.phase(z)
