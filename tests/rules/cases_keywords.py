"""The keywords that many functions share: `out`, `where`, `dtype`, `order` and the axes."""

import numpy as np
from scipy import linalg, ndimage, signal, special
from scipy.spatial import distance

from rules.samples import M32, MASK, SQUARE, V32, ZM, M, N, T, V, W, complex_sample, sample
from rules.table import case

LOW_RANK = np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 1], [0, 2, 2]])
DEFINITE = SQUARE @ SQUARE.T + np.eye(4)


def ones(*shape):
    return np.ones(shape)


def in_memory(x):
    return np.ravel(x, "K")


def of_rank_two(left, right, b):
    return linalg.lstsq(left @ right, b, 1e-9, lapack_driver="gelsy")[::2]


def rounded_into(x):
    y, z, w = x * x, x * x, x * x
    np.floor_divide(x, 0.3, out=y, where=MASK)
    np.round(5 * x, 1, z)
    np.greater(x[0], 0.5, w[1])
    return x * y, x * z, x * w


CASES = [
    case(rounded_into, M),
    case(lambda x: (np.add.reduce(x, out=(ones(4),)), np.minimum.reduce(x, 1, out=(ones(3),))), M),
    case(lambda a, b: [signal.fftconvolve(a, b, how, 1) for how in ("full", "same", "valid")], M, N[:1, :2]),
    case(lambda a, b: signal.oaconvolve(a, b, "same", axes=(0, -1)), T[:, :1], complex_sample(3, 2, 2)),
    case(lambda a, b: (np.matmul(a, b, out=ones(2, 3, 4)), np.matmul(a, b[0], ones(3))), M, SQUARE),
    case(lambda a, b: (np.matmul(a, b, dtype=float), np.matmul(a, b, casting="no")), M32, V32),
    case(lambda a, b: np.matmul(a, b, casting="no"), M32, V, raises=TypeError),
    case(lambda a, b: [in_memory(np.matmul(a, b, order=order)) for order in ("F", "C", "A")], M, SQUARE),
    case(lambda a, b: np.matmul(a, b, axes=[(1, 0), (0, 1), (1, 0)]), M, N),
    case(lambda a, b: np.matmul(a, b, ones(3, 2), axes=[(1, 2), 0, 0]), T, V),
    case(lambda a, b: (np.vecdot(a, b, axis=0, keepdims=True), np.vecdot(a, b, ones(3), dtype=float)), M, N),
    case(lambda a, b: (np.vecdot(a, b.T, axes=[0, 1]), np.vecdot(a, b, keepdims=True)), ZM, N),
    case(lambda a, b: in_memory(np.einsum("ij,jk->ik", a, b, order="F")), M, SQUARE),
    case(lambda a, b: np.linalg.multi_dot([a, b, b], out=ones(3, 4)), M, SQUARE),
    case(lambda a, b: np.linalg.tensorsolve(np.reshape(a, (2, 4, 2)), b, axes=(0, 2)), DEFINITE, V),
    case(lambda x: (np.add.reduce(x, 1, float, ones(3)), np.maximum.reduce(x, 0, float, ones(4))), M32),
    case(lambda x: np.fmin.reduce(x, dtype=float, out=ones(1, 4), keepdims=True), M),
    case(lambda x: (np.add.accumulate(x, 1, float), np.maximum.accumulate(x, out=ones(3, 4))), M),
    case(lambda x: (np.subtract.accumulate(x, 1, None, ones(3, 4)), np.hypot.accumulate(x, dtype=float)), M),
    case(lambda x: (np.hypot.reduce(x, where=MASK), np.logaddexp.reduce(x, 1, out=ones(3), where=MASK)), M),
    case(lambda x: (np.subtract.reduce(x, initial=1.0), np.divide.reduce(x, 1, initial=2, where=MASK)), M),
    case(lambda x: (np.hypot.reduce(x, None, initial=x[0, 0]), np.logaddexp.reduce(x, (0, 1), float)), M),
    case(lambda x: (np.add.reduceat(x, [0, 2], 1, float), np.fmax.reduceat(x, [0, 2], out=ones(2, 4))), M),
    case(lambda x, y: np.divmod(x, y, out=(ones(4), ones(4)), where=MASK[0]), V, W),
    case(lambda x: (np.modf(5 * x, ones(4), ones(4)), np.modf(5 * x, dtype=float)), V),
    case(lambda z: np.sign(z, out=np.ones((3, 4), complex), where=MASK), ZM),
    case(lambda x: (np.clip(x, 0.4, 0.7, ones(3, 4), where=MASK), np.clip(x, 0.4, None, dtype=float)), M),
    case(lambda x: in_memory(np.clip(x, 0.4, 0.7, order="F")), M),
    case(lambda a, b: (np.logspace(a, b, 3, axis=-1), np.geomspace(a, b, 3, True, float, 1)), V, W),
    case(lambda x: (special.jv(1.5, x, ones(3, 4)), special.zeta(3, x, ones(3, 4))), M),
    case(lambda a, x: (special.gammainc(a, x, out=ones(4)), special.betainc(a, 2, x, dtype=float)), V, W),
    case(lambda a, b: (distance.cdist(a, b, out=ones(3, 3)), distance.pdist(a, out=ones(3))), M, N),
    case(lambda x, w: ndimage.convolve1d(x, w, 0, ones(3, 4), "constant", 0.5), M, sample(3)),
    case(lambda x: (ndimage.gaussian_filter(x, 1, 0, None, "wrap"), ndimage.sobel(x, output=float)), M),
    case(lambda b: linalg.lstsq(LOW_RANK, b, 1e-9, lapack_driver="gelsy")[::2], V),
    case(of_rank_two, sample(4, 2), sample(2, 3), V),
    case(lambda a, b: (linalg.eigh(a, b, driver="gv"), linalg.eigh(a, b, driver="gvx")), SQUARE, DEFINITE),
    case(lambda a, b: linalg.eigh(a, b, lower=False, driver="gv"), complex_sample(4, 4), DEFINITE),
    case(lambda a, b: linalg.eigh(a, b, subset_by_index=(1, 2)), SQUARE, DEFINITE),
    case(lambda a: linalg.eigh(a, subset_by_index=[0, 1]), complex_sample(4, 4)),
]
if hasattr(np, "matvec"):
    CASES += [case(lambda a, x: (np.matvec(a, x, ones(3)), np.vecmat(x, a.T, dtype=complex)), M, V)]
