"""Operands for the tables of NumPy cases. Their entries are distinct, and lie between 0.2 and 0.9."""

import math

import numpy as np

_rng = np.random.default_rng(0)


def sample(*shape):
    return _rng.permutation(np.linspace(0.2, 0.9, math.prod(shape)) + _rng.uniform(-0.01, 0.01)).reshape(
        shape
    )


def complex_sample(*shape):
    return sample(*shape) + 1j * (sample(*shape) - 0.5)


V, W, V3, V6 = sample(4), sample(4), sample(3), sample(6)
M, N, SQUARE, COLUMN = sample(3, 4), sample(3, 4), sample(4, 4), sample(3, 1)
T = sample(2, 3, 4)
ZV, ZW, ZM = complex_sample(4), complex_sample(4), complex_sample(3, 4)
V32, M32 = V.astype(np.float32), N.astype(np.float32)
EMPTY = np.zeros((0, 4))
STRIDED = sample(8, 6).T[::2, ::-2]
MASK = np.array([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 0, 1]], bool)
WITH_NAN = np.where(MASK, M, np.nan)
