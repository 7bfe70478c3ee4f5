import numpy as np

from rules.samples import COLUMN, EMPTY, M32, MASK, SQUARE, STRIDED, V3, V6, V32, ZM, ZV, M, N, T, V, W
from rules.table import case

MATRICES = (STRIDED, M32, ZM, EMPTY)


def reshaped(x):
    return x.reshape(-1), np.reshape(x, (4, -1)), np.ravel(x), x.flatten(), x.T, x.mT, x.copy(), np.copy(x)


def in_memory_order(x):
    views = x, x.T, np.moveaxis(x, 0, -1)[::-1], 2 * x.T, np.broadcast_to(x.T[:, :1], x.T.shape)
    return [(np.ravel(view, "K"), view.flatten("A"), view.reshape(2, -1, order="A")) for view in views]


def reordered(x):
    return (
        np.flip(x),
        np.flip(x, 1),
        np.flipud(x),
        np.fliplr(x),
        np.rot90(x),
        np.roll(x, 2),
        np.roll(x, -1, 1),
    )


def repeated(x):
    return (
        np.tile(x, 2),
        np.tile(x, (2, 1, 3)),
        np.repeat(x, 2),
        x.repeat(3, 0),
        np.repeat(x, [1, 0, 2, 3], -1),
    )


def triangles(x):
    return np.tril(x), np.triu(x, 1), np.diag(x), np.diag(x, 2), np.diag(x, -1), x.diagonal(1), x.trace()


def joined(x):
    return (
        np.concatenate([x, x * x]),
        np.stack([x, -x], -1),
        np.hstack([x, x]),
        np.vstack((x, x)),
        np.dstack([x]),
    )


def written_through_views(x):
    y = x * x
    np.fliplr(y)[0] *= x[1]
    np.rot90(y)[1] += x[:, 0]
    left, right = np.split(y, 2, axis=1)
    left *= right
    np.atleast_3d(y)[0, 0] = 1
    return y


def written_copies(x):
    y, z, grid = x.astype(float), np.tile(x, 1), np.meshgrid(x, x)[0]
    y[0] = z[1] = grid[0, 2] = 0
    return x * x, y, z, grid


def copied_into(x, y):
    a, b = np.ones((3, 4)), x * x
    np.copyto(a, y)
    np.copyto(b, y, where=MASK)
    b[0].fill(y[1])
    return a, b


def put_into(x, y):
    a, b, c, d = x * x, x.copy(), x.T.copy(), x.copy()
    np.put(a, [0, 5, -1, 5, 7], y)
    a.put([13], y[0], mode="wrap")
    np.place(b, MASK, y)
    np.putmask(c, MASK.T, y)
    np.put_along_axis(d, np.array([[1], [0], [3]]), y[:, None], 1)
    return a, b, c, d


def filled_diagonal(x, y):
    a, b, tall, cube = x * x, x.copy(), np.ones((7, 2)), np.ones((2, 2, 2))
    np.fill_diagonal(a, y)
    np.fill_diagonal(b, 0)
    np.fill_diagonal(tall, y, wrap=True)
    np.fill_diagonal(cube, y[1])
    return a, b, tall, cube


CASES = [
    *[case(f, x) for f in (reshaped, reordered, repeated, triangles, joined) for x in MATRICES],
    case(written_through_views, M),
    case(written_copies, V),
    # Conversion and creation
    case(
        lambda x, y: (np.array([[x, y], [1, x]]), np.asarray([x, 2]), np.asanyarray(x), np.array(y)), 0.3, 0.5
    ),
    case(lambda x: (np.array(x, ndmin=3), np.array(x, copy=True), np.array(x, float, copy=None)), V),
    case(lambda x: np.array(x, copy=np._CopyMode.IF_NEEDED), V),
    case(lambda x: (np.asarray(x, copy=True), np.ascontiguousarray(x), np.asfortranarray(x)), STRIDED),
    case(
        lambda x: (x.astype(complex), x.astype(float, copy=False), np.astype(x, float), x.astype(int) * x), V
    ),
    case(lambda x: (x.astype(np.float32), np.float32(x), np.float32(x[0]), np.complex64(x[1])), V),
    case(lambda x: (np.float64(x), np.complex128(x), np.float64([x, 1])), 0.3),
    case(lambda x: (x.sum().item(), x.item(5), x.item(1, 2), x.item((0, 1)), x[:1, :1].item()), M),
    case(lambda z: z[0].item() * z.real.argmax().item(), ZV),
    case(lambda x: (np.array([x, 2 * x]).tolist(), np.float64(x).tolist()), 0.3),
    case(
        lambda x, y: (np.full((3, 4), x), np.full(2, y), np.full_like(x, y), np.full_like(x, 2) * x), V, 0.3
    ),
    case(lambda a, h: (np.arange(a, 2, h), np.arange(0, 3 * a, h), np.arange(a * 9) * h), 0.3, 0.25),
    case(
        lambda a, b: (np.linspace(a, b, 5), np.linspace(a, b, 3, endpoint=False), np.linspace(a, b, 1)),
        0.3,
        2.0,
    ),
    case(lambda a, b: (np.linspace(a, b, 5, retstep=True), np.linspace(a, b, num=2, axis=-1)), V, COLUMN),
    case(lambda a, b: (np.logspace(a, b, 4), np.logspace(0, 1, 3, base=b), np.geomspace(a, b, 5)), V, 2.0),
    case(lambda x, y: (np.meshgrid(x, y), np.meshgrid(x, y, x, indexing="ij"), np.meshgrid(x)), V, V3),
    case(lambda x, y: (np.meshgrid(x, y, sparse=True), np.meshgrid(x, y, copy=False)), V32, V3),
    # Shapes
    case(
        lambda x: (x.reshape(2, 6, order="F"), x.ravel("F"), x.flatten("F"), np.reshape(x, -1, "F")), STRIDED
    ),
    case(
        lambda x: (x.transpose(1, 2, 0), np.transpose(x, (-1, 0, 1)), np.swapaxes(x, 0, 2), x.transpose()), T
    ),
    case(
        lambda x: (np.moveaxis(x, 0, -1), np.rollaxis(x, 2), np.rollaxis(x, 0, 2), np.matrix_transpose(x)), T
    ),
    case(
        lambda x: (np.expand_dims(x, (0, 2)), x.squeeze(), np.squeeze(x, -1), x[None].squeeze((0, 2))), COLUMN
    ),
    *[case(lambda x: (np.atleast_1d(x), np.atleast_2d(x, 1), np.atleast_3d(x)), x) for x in (0.3, V, M)],
    case(lambda x, y: (np.broadcast_to(x, (2, 3, 4)), np.broadcast_arrays(x, y, 1.0)), COLUMN, V),
    case(lambda x: (np.roll(x, (1, -2), (0, 2)), np.rot90(x, 3, (2, 1)), np.flip(x, (0, 2))), T),
    # Joining and splitting
    case(lambda x, y: (np.concatenate([[0.0], x, [y, 1]]), np.hstack([y, x]), np.append(x, y)), V, 0.3),
    case(lambda x, y: (np.concatenate((x, y), axis=-1), np.concatenate([x, y], None)), M, COLUMN),
    case(lambda x: (np.concatenate(x), np.stack(x, 1), np.concatenate([x[0]], out=np.empty((3, 4)))), T),
    case(lambda x, y: (np.vstack([x, y]), np.column_stack([x.T, y]), np.append(x, [y], axis=0)), M, V),
    case(lambda x, y: (np.block([[x, y], [x[0], 1]]), np.block([x[0], 2]), np.block(x)), M, COLUMN),
    case(lambda x, y: (np.r_[0, x, y], np.r_[x], np.c_[x, 2 * x], np.r_[0:2:3j, 0:2, [y]]), V32, 0.3),
    case(lambda x, y: (np.c_[x, y], np.r_[x, x]), M, V3),
    case(lambda x: (np.split(x, 3), np.split(x, [1, 4]), np.array_split(x, 4), np.hsplit(x, 2)), V6),
    case(lambda x: (np.split(x, 2, axis=-1), np.hsplit(x, [1]), np.vsplit(x, 2), np.dsplit(x, (1, 3))), T),
    case(lambda x: np.split(x, 3)[0], V, raises=ValueError),
    # Gathering
    case(
        lambda x: (np.take(x, [0, 5, 5]), x.take([[1], [1]], 1), np.take(x, [7, -9], axis=0, mode="wrap")), M
    ),
    case(lambda x: (np.take(x, 1), np.take_along_axis(x, np.array([[0, 0], [3, 1], [2, 2]]), axis=1)), ZM),
    case(lambda x: np.take_along_axis(x[:1, None], np.array([[[-1]], [[2]], [[-1]]]), -1), ZM),
    case(
        lambda x: (np.take_along_axis(x, np.array([[2], [2]]), 0), np.take_along_axis(x, np.arange(5), None)),
        ZM,
    ),
    case(lambda x: (np.compress([1, 0, 1], x, 0), x.compress([0, 1]), np.extract(x > 0.5, x)), M),
    case(lambda x: (np.delete(x, 1), np.delete(x, [0, 2], axis=1), np.resize(x, (5, 5)), np.resize(x, 3)), M),
    case(
        lambda x, y: (np.insert(x, 1, y, axis=0), np.insert(x, [0, 2, 2, 5], y), np.insert(x, 0, 1, 1)), M, V
    ),
    case(lambda x: np.lib.stride_tricks.sliding_window_view(x, (2, 2)), M),
    case(
        lambda x: (np.diag(x), np.diag(x, -1), np.diagflat(x, 1), np.tril(x), np.triu(x), np.tile(x[0], 2)), V
    ),
    case(lambda x: (np.diagonal(x, 1, 2, 1), np.trace(x, axis1=1, axis2=2), np.diagonal(x[0], 1, 1, 0)), T),
    case(lambda x: (np.pad(x, 1), np.pad(x, (1, 2)), np.pad(x, ((0, 1), (2, 0)), mode="constant")), M32),
    case(lambda x, c: (np.pad(x, 1, constant_values=c), np.pad(x, 2, constant_values=(c, 1))), M, 0.3),
    case(lambda x: (np.pad(x, (1, 5), "edge"), np.pad(x, (1, 5), "wrap")), M),
    case(lambda x: (np.pad(x, (1, 5), "reflect"), np.pad(x, (1, 5), mode="symmetric")), ZM),
    # In place
    case(copied_into, N, W),
    case(put_into, M, V3),
    case(filled_diagonal, SQUARE, V3),
    *[
        case(lambda x, mode: (np.pad(x, 2, mode), np.pad(x, (0, 1), mode, stat_length=(1, 2))), x, mode)
        for x, mode in [(M, "maximum"), (V32, "minimum"), (ZM, "mean"), (T, "median")]
    ],
    case(lambda x, end: np.pad(x, ((2, 0), (1, 3)), "linear_ramp", end_values=((end, 1), (2, -end))), M, 0.3),
    case(lambda x: (np.pad(x, 2, "linear_ramp"), np.pad(x, 1, "empty")[1:-1]), V32),
    *[
        case(lambda x, mode: np.pad(x, ((1, 8), (13, 2)), mode, reflect_type="odd"), x, mode)
        for x, mode in [(M, "reflect"), (ZM, "symmetric"), (COLUMN, "reflect"), (COLUMN, "symmetric")]
    ],
    case(lambda x: np.pad(x, 2, "reflect", reflect_type="even"), V),
    *[case(in_memory_order, x) for x in (T, M)],
    case(lambda x, v: [(np.insert(x, i, v), np.delete(x, i // 2)) for i in (0, 4, -1, -4)], V32, 0.3),
    case(lambda x: (np.resize(x, 5), np.resize(x, (5, 6)), np.resize(x, 0), np.resize(x[:0], 2)), M),
]
