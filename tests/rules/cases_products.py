import numpy as np

from rules.samples import COLUMN, EMPTY, M32, SQUARE, STRIDED, V3, V6, V32, ZM, ZV, ZW, M, N, T, V, W, sample
from rules.table import case

STACK = sample(2, 4, 3)
PAIRS = [(V, W), (M, V), (V3, STRIDED), (M, SQUARE), (T, V), (V, STACK), (T, SQUARE), (M, STACK), (T, STACK)]
PAIRS += [(M32, V32), (ZM, ZV), (M, ZV), (EMPTY, SQUARE)]
MODES = ("full", "same", "valid")


def written_diagonal(x, y):
    a = x * x
    np.einsum("ii->i", a)[:] += y
    return a


PLANAR = [(V[:2], W[:2]), (M[:, :2], V3)] if np.lib.NumpyVersion(np.__version__) < "2.5.0" else []

CASES = [
    *[case(lambda a, b: (a @ b, np.matmul(a, b), np.dot(a, b), a.dot(b)), *pair) for pair in PAIRS],
    case(lambda a, b: (np.dot(a, b), np.dot(b, a), np.inner(a, b), np.kron(a, b)), 0.3, M),
    case(
        lambda a, b: (np.dot(a, b, out=np.empty(3)), np.matmul(a, b, out=np.empty(3)), a @ [1, 2, 3, 4]), M, V
    ),
    *[
        case(lambda a, b: (np.outer(a, b), np.inner(a, b), np.kron(a, b)), *p)
        for p in [(V, W), (ZM, T), (V32, M32)]
    ],
    *[
        case(lambda a, b: (np.vdot(a, b), np.vecdot(a, b), np.vecdot(a, b, axis=0)), *p)
        for p in [(ZV, ZW), (M, N)]
    ],
    case(lambda a, b: (np.tensordot(a, b), np.tensordot(a, b, 0), np.tensordot(a, b.T, 1)), T, ZM),
    case(lambda a, b: (np.tensordot(a, b, ([2, 0], [1, 0])), np.tensordot(a, b, axes=(1, -1))), T, STACK),
    *[case(lambda a, b: np.cross(a, b), *p) for p in [(V3, ZV[:3]), (STACK, V3), *PLANAR]],
    case(lambda a, b: (np.cross(a, b, axis=0), np.cross(a, [1, 2, 3], axisa=0, axisc=0)), M, COLUMN),
    *[
        case(lambda a, v, mode: (np.convolve(a, v, mode), np.correlate(a, v, mode)), a, v, mode)
        for a, v in [(V6, V3), (V6, ZV), (ZV, V6)]
        for mode in MODES
    ],
    case(lambda a: (np.convolve(a, [1, 2]), np.convolve(a, 2.0), np.correlate(a, a)), V32),
    case(
        lambda a, b: (np.einsum("ij,jk->ik", a, b), np.einsum("ij, kj", a, b), np.einsum("ij,kl->", a, b)),
        ZM,
        SQUARE,
    ),
    case(
        lambda a: (np.einsum("ii", a), np.einsum("ii->i", a), np.einsum("ji", a), np.einsum("ij->j", a)),
        SQUARE,
    ),
    case(lambda a, b: (np.einsum("...j,...j->...", a, b), np.einsum("i...,...", a, b, optimize=True)), T, M),
    case(lambda a, b: (np.einsum("ij,ij->ij", a, b), np.einsum("ij,ij->i", a, b)), M, COLUMN),
    case(lambda x, a: (np.einsum("i,ij,j", x, a, x), np.einsum("ii,i,->i", a, x, x[0])), V, SQUARE),
    case(lambda x, a: np.einsum("i,ij,jk,...kl,l->j...", x, a, a, a, x), V, SQUARE),
    case(lambda a, b: np.einsum("ij,j->i", a, b, out=np.empty(3), dtype=float), M32, V32),
    case(lambda a, b: np.einsum("ij,j->i", a, b), EMPTY, V),
    case(lambda a, b: (np.einsum(a, [0, 1], b, [1, 2]), np.einsum(a, (0, 1), b, (2, 1), (2,))), ZM, SQUARE),
    case(lambda a: (np.einsum(a, [0, 0]), np.einsum(a, [26, 25]), np.einsum(a, [0, 1], [1, 0])), SQUARE),
    case(lambda a, b: np.einsum(a, [..., 0], b, [0], [...], out=np.empty((2, 3))), T, V),
    case(lambda b: np.einsum(M, np.arange(2), b, [1], b, [1], b, [40]), V),
    case(lambda a: np.einsum(a, [-1]), V, raises=ValueError),
    case(lambda a, b: (np.dot(a, b, np.empty(3)), a.dot(b, None), np.outer(b, b, np.empty((4, 4)))), M, V),
    case(written_diagonal, SQUARE, V),
    case(lambda a, b: np.correlate(a, b, 1), V, V6),
]
if hasattr(np, "matvec"):
    CASES += [case(lambda a, x: (np.matvec(a, x), np.vecmat(x, a.mT)), T, ZV)]
