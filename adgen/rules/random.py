"""Random draws, as functions of their parameters.

Each scales a standard draw just as NumPy does, so the numbers and the generator's state are the same.
"""

import numpy as np

from adgen.ir.nodes import Callee
from adgen.rules.outputs import unhandled
from adgen.rules.registry import Array, composite

_CLASSES = (np.random.Generator, np.random.RandomState)


def _standard(draw: Callee, size: Array, parameters: Array) -> Array:
    return draw(size=np.shape(parameters) if size is None else size)


def _as_drawn(sample: Array, size: Array) -> Array:
    return float(sample) if size is None and np.ndim(sample) == 0 else sample


def _checked(scale: Array) -> Array:
    if np.any(np.less(scale, 0)):
        raise ValueError("scale < 0")
    return scale


def _located(draw: Callee, loc: Array = 0.0, scale: Array = 1.0, size: Array = None) -> Array:
    noise = _standard(draw, size, np.add(loc, _checked(scale)))
    return _as_drawn(np.add(loc, np.multiply(scale, noise)), size)


def _lognormal(draw: Callee, mean: Array = 0.0, sigma: Array = 1.0, size: Array = None) -> Array:
    return _as_drawn(np.exp(_located(draw, mean, sigma, size)), size)


def _uniform(draw: Callee, low: Array = 0.0, high: Array = 1.0, size: Array = None) -> Array:
    width = np.asarray(high, float) - np.asarray(low, float)
    return _as_drawn(np.add(low, width * _standard(draw, size, width)), size)


def _scaled(draw: Callee, scale: Array = 1.0, size: Array = None) -> Array:
    return _as_drawn(np.multiply(scale, _standard(draw, size, _checked(scale))), size)


def _gamma(draw: Callee, shape: Array, scale: Array = 1.0, size: Array = None) -> Array:
    noise = draw(shape, np.shape(np.add(shape, _checked(scale))) if size is None else size)
    return _as_drawn(np.multiply(scale, noise), size)


def _correlated(draw: Callee, mean: Array, cov: Array, size: Array, factor: Array) -> Array:
    if not np.allclose(factor @ factor.T, cov, 1e-8, 1e-8):
        unhandled("a covariance that is not symmetric and positive semidefinite")
    stack = () if size is None else (size,) if np.ndim(size) == 0 else tuple(size)
    return np.add(mean, draw((*stack, len(mean))) @ factor.T)


@composite(np.random.Generator.multivariate_normal)
def multivariate_normal(
    generator: Array, mean: Array, cov: Array, size: Array = None, *, method: str = "svd"
) -> Array:
    if method == "cholesky":
        factor = np.linalg.cholesky(np.asarray(cov, float))
    elif method == "svd":
        vectors, variances, _ = np.linalg.svd(np.asarray(cov, float))
        factor = vectors * np.sqrt(variances)
    else:
        raise NotImplementedError("this `method` of `multivariate_normal`")
    return _correlated(generator.standard_normal, mean, cov, size, factor)


def _legacy_multivariate_normal(draw: Callee, mean: Array, cov: Array, size: Array = None) -> Array:
    _, variances, vectors = np.linalg.svd(np.asarray(cov, float))
    return _correlated(draw, mean, cov, size, vectors.T * np.sqrt(variances))


def _accept(name: str, standard: str, definition: Callee, classes: tuple[type, ...] = _CLASSES) -> None:
    @composite(getattr(np.random, name))
    def draw(*args: Array, **keywords: Array) -> Array:
        return definition(getattr(np.random, standard), *args, **keywords)

    @composite(tuple(getattr(cls, name) for cls in classes))
    def draw_from(generator: Array, *args: Array, **keywords: Array) -> Array:
        return definition(getattr(generator, standard), *args, **keywords)


_accept("normal", "standard_normal", _located)
_accept("laplace", "laplace", _located)
_accept("logistic", "logistic", _located)
_accept("gumbel", "gumbel", _located)
_accept("lognormal", "standard_normal", _lognormal)
_accept("uniform", "random", _uniform)
_accept("exponential", "standard_exponential", _scaled)
_accept("rayleigh", "rayleigh", _scaled)
_accept("gamma", "standard_gamma", _gamma)
_accept("multivariate_normal", "standard_normal", _legacy_multivariate_normal, (np.random.RandomState,))
