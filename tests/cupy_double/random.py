"""Random numbers, which differ from NumPy's for the same seed."""

import numpy as np

from cupy_double.array import ndarray
from cupy_double.calls import call
from cupy_double.table import names


class _Stream:
    def __getattr__(self, name):
        dotted = f"{self._prefix}.{name}"
        if dotted not in names.NAMES:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

        def draw(*args, **kwargs):
            result = call(dotted, getattr(self._host, name), args, kwargs)
            return ndarray._around(result) if np.isscalar(result) else result

        return draw


class Generator(_Stream):
    _prefix = "numpy.random.Generator"

    def __init__(self, seed=None):
        self._host = np.random.Generator(np.random.SFC64(seed))


class RandomState(_Stream):
    _prefix = "numpy.random"

    def __init__(self, seed=None):
        self.seed(seed)

    def seed(self, seed=None):
        self._host = np.random.RandomState(np.random.SFC64(seed))


def random_members():
    state = RandomState()
    drawing = [name for name in dir(np.random.RandomState) if f"numpy.random.{name}" in names.NAMES]
    members = {name: getattr(state, name) for name in drawing}
    return {**members, "Generator": Generator, "RandomState": RandomState, "default_rng": Generator}
