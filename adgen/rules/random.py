"""Random draws, as functions of their parameters.

Each scales a standard draw just as NumPy does, so the numbers and the generator's state are the same.
"""

import numpy as np

from adgen.ir.nodes import Callee
from adgen.rules.registry import Array, composite


def _standard(draw: Callee, size: Array, parameters: Array) -> Array:
    return draw(np.shape(parameters) if size is None else size)


def _as_drawn(sample: Array, size: Array) -> Array:
    return float(sample) if size is None and np.ndim(sample) == 0 else sample


def _checked(scale: Array) -> Array:
    if np.any(np.less(scale, 0)):
        raise ValueError("scale < 0")
    return scale


def _normal(draw: Callee, loc: Array = 0.0, scale: Array = 1.0, size: Array = None) -> Array:
    noise = _standard(draw, size, np.add(loc, _checked(scale)))
    return _as_drawn(np.add(loc, np.multiply(scale, noise)), size)


def _lognormal(draw: Callee, mean: Array = 0.0, sigma: Array = 1.0, size: Array = None) -> Array:
    return _as_drawn(np.exp(_normal(draw, mean, sigma, size)), size)


def _uniform(draw: Callee, low: Array = 0.0, high: Array = 1.0, size: Array = None) -> Array:
    width = np.asarray(high, float) - np.asarray(low, float)
    return _as_drawn(np.add(low, width * _standard(draw, size, width)), size)


def _exponential(draw: Callee, scale: Array = 1.0, size: Array = None) -> Array:
    return _as_drawn(np.multiply(scale, _standard(draw, size, _checked(scale))), size)


def _accept(name: str, standard: str, definition: Callee) -> None:
    @composite(getattr(np.random, name))
    def draw(*args: Array, **keywords: Array) -> Array:
        return definition(getattr(np.random, standard), *args, **keywords)

    @composite((getattr(np.random.Generator, name), getattr(np.random.RandomState, name)))
    def draw_from(generator: Array, *args: Array, **keywords: Array) -> Array:
        return definition(getattr(generator, standard), *args, **keywords)


_accept("normal", "standard_normal", _normal)
_accept("lognormal", "standard_normal", _lognormal)
_accept("uniform", "random", _uniform)
_accept("exponential", "standard_exponential", _exponential)
