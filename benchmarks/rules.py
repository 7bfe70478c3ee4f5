"""Times each rule's value and gradient, as a multiple of the plain call on a large input.

python benchmarks/rules.py [WORD ...]

Words select the calls whose text contains one. The gradient is in every argument, from a random seed. Times
are the least of several runs of process time, on one thread. A function that returns a view costs nothing
at any size, so it is timed with a copy of its result. Spellings that share a rule are timed once.
"""

import inspect
import linecache
import sys
import time
import warnings

import numpy as np
import scipy.fft
import scipy.linalg as la
import scipy.ndimage as ndi
from scipy import integrate, interpolate, signal, special, stats
from scipy.spatial import distance
from threadpoolctl import threadpool_limits

import adgen
from adgen.rules.registry import PRIMITIVES, load_library_rules

TARGET = 5
SECONDS_FOR_EACH = 0.08
rng = np.random.default_rng(0)


def sample(*shape):
    return rng.uniform(0.2, 0.9, shape)


N = 250_000
V, W, U, SHORT, ROW = sample(N), sample(N), sample(N), sample(31), sample(500)
M, M2, TALL, POINTS, KERNEL = (
    sample(500, 500),
    sample(500, 500),
    sample(2000, 60),
    sample(500, 20),
    sample(5, 5),
)
ORDER, MASK, KNOTS = rng.permutation(N), V > 0.5, np.linspace(0, 1, 1000)
BINS = ORDER % 1000
A, B = sample(300, 300) + 30 * np.eye(300), sample(300)
DEFINITE, UNIT = A @ A.T, A / 31
SMALL, SMALL2 = rng.normal(size=(2, 80, 80)) / 20 + np.eye(80)
SMALL_DEFINITE = SMALL @ SMALL.T
BANDS = sample(3, N) + np.array([[0], [3], [0]])
SECTIONS = signal.butter(4, 0.2, output="sos")

CALLS = [
    # Reductions and statistics
    (lambda x: np.sum(x), V),
    (lambda x: np.mean(x, 0), M),
    (lambda x: np.prod(x), np.exp((V - V.mean()) / 100)),
    (lambda x: np.prod(x, 1), M),
    (lambda x: np.max(x, 1), M),
    (lambda x: np.ptp(x, 1), M),
    (lambda x: np.cumsum(x), V),
    (lambda x: np.cumprod(x, 1), M + 0.45),
    (lambda x: np.var(x), V),
    (lambda x: np.std(x, 1), M),
    (lambda x, w: np.average(x, weights=w), V, W),
    (lambda x: np.nansum(x), V),
    (lambda x: np.nanmean(x), V),
    (lambda x: np.nanstd(x), V),
    (lambda x: np.cov(x), M),
    (lambda x: np.corrcoef(x), M),
    (lambda w: np.bincount(BINS, w), V),
    (lambda x: np.maximum.accumulate(x), V),
    (lambda x: np.logaddexp.reduce(x), V),
    (lambda x: np.add.reduceat(x, np.arange(0, N, 10)), V),
    (lambda x, y: np.subtract.outer(x, y), ROW, ROW),
    # Sorting and selection
    (lambda x: np.sort(x), V),
    (lambda x: np.partition(x, 1000), V),
    (lambda x: np.median(x), V),
    (lambda x: np.quantile(x, 0.3), V),
    (lambda x: np.nanmedian(x), V),
    (lambda x: np.clip(x, 0.3, 0.8), V),
    (lambda x, y: np.where(MASK, x, y), V, W),
    (lambda x, y: np.select([MASK, ~MASK], [x, y]), V, W),
    (lambda x: np.nan_to_num(x), V),
    (lambda x: x[ORDER], V),
    (lambda x: np.take(x, ORDER), V),
    (lambda x: np.take(x, BINS[:500] // 2, 0), M),
    (lambda x: np.take_along_axis(x, ORDER, 0), V),
    (lambda x: np.compress(MASK, x), V),
    (lambda x: np.delete(x, 3), V),
    (lambda x: np.insert(x, 3, 1.0), V),
    # Shapes
    (lambda x: np.copy(x), V),
    (lambda x: x.astype(np.float32), V),
    (lambda x: np.reshape(x, (500, 500)).copy(), V),
    (lambda x: np.transpose(x).copy(), M),
    (lambda x: np.flip(x).copy(), V),
    (lambda x: np.broadcast_to(x, (500, 500)).copy(), ROW),
    (lambda x: np.lib.stride_tricks.sliding_window_view(x, 5).copy(), V),
    (lambda x: np.roll(x, 7), V),
    (lambda x: np.repeat(x, 3), V),
    (lambda x: np.tile(x, 3), V),
    (lambda x: np.resize(x, 2 * N), V),
    (lambda x: np.pad(x, 2), M),
    (lambda x: np.pad(x, 2, "edge"), M),
    (lambda x: np.pad(x, 2, "wrap"), M),
    (lambda x, y: np.concatenate([x, y]), V, W),
    (lambda x, y: np.stack([x, y], 1), V, W),
    (lambda x, y: np.block([[x, y], [y, x]]), M, M2),
    (lambda x: np.diag(x), ROW),
    (lambda x: np.trace(x), M),
    (lambda x: np.tril(x), M),
    (lambda x, y: np.meshgrid(x, y), ROW, ROW),
    (lambda a, b: np.linspace(a, b, N), 0.1, 0.7),
    (lambda a, b: np.geomspace(a, b, N), 0.1, 0.7),
    # Products, sampled functions and polynomials
    (lambda x, y: x @ y, M, M2),
    (lambda x, y: x @ y, M, ROW),
    (lambda x, y: np.dot(x, y), V, W),
    (lambda x, y: np.outer(x, y), ROW, ROW),
    (lambda x, y: np.tensordot(x, y, 1), M, M2),
    (lambda x, y: np.einsum("ij,ij->i", x, y), M, M2),
    (lambda x, y: np.kron(x, y), SMALL, KERNEL),
    (lambda x, y: np.cross(x, y), sample(80_000, 3), sample(80_000, 3)),
    (lambda x, y: np.convolve(x, y), V, SHORT),
    (lambda x: np.diff(x), V),
    (lambda x: np.gradient(x), V),
    (lambda y, x: np.trapezoid(y, x), V, W),
    (lambda x, y: np.interp(x, KNOTS, y), V, sample(1000)),
    (lambda x: np.unwrap(x), V),
    (lambda p, x: np.polyval(p, x), sample(6), V),
    (lambda x, y: np.polyfit(x, y, 3), V[:50_000], W[:50_000]),
    (lambda x: np.vander(x, 5), V),
    (lambda x: np.angle(x), V + 1j * W),
    (lambda x: np.sinc(x), V),
    # Fourier transforms
    (lambda x: np.fft.fft(x), V + 1j * W),
    (lambda x: np.fft.rfft(x), V),
    (lambda x: np.fft.irfft(x), V[:65_537] + 0j),
    (lambda x: np.fft.fft2(x), M),
    (lambda x: np.fft.rfft2(x), M),
    (lambda x: np.fft.fftshift(x), M),
    (lambda x: scipy.fft.dct(x), V),
    # Linear algebra
    (lambda a, b: np.linalg.solve(a, b), A, B),
    (lambda a: np.linalg.inv(a), A),
    (lambda a: np.linalg.det(a), UNIT),
    (lambda a: np.linalg.slogdet(a)[1], A),
    (lambda a: np.linalg.cholesky(a), DEFINITE),
    (lambda a: tuple(np.linalg.qr(a)), TALL),
    (lambda a: tuple(np.linalg.eigh(a)), DEFINITE),
    (lambda a: np.linalg.eigvalsh(a), DEFINITE),
    (lambda a: np.linalg.eigvals(a), SMALL),
    (lambda a: tuple(np.linalg.svd(a, full_matrices=False)), TALL),
    (lambda a: np.linalg.svdvals(a), TALL),
    (lambda a: np.linalg.pinv(a), TALL),
    (lambda a, b: np.linalg.lstsq(a, b)[0], TALL, sample(2000)),
    (lambda x: np.linalg.norm(x), V),
    (lambda x: np.linalg.norm(x, axis=1), M),
    (lambda a: np.linalg.matrix_power(a, 5), UNIT),
    (lambda a, b: la.solve_triangular(a, b), A, UNIT),
    (lambda a, b: la.solve_banded((1, 1), a, b), BANDS, V),
    (lambda a, b: la.cho_solve(la.cho_factor(a), b), DEFINITE, B),
    (lambda a, b: la.lu_solve(la.lu_factor(a), b), A, B),
    (lambda a: la.lu(a), A),
    (lambda a: la.expm(a), SMALL),
    (lambda a: la.logm(a), SMALL_DEFINITE),
    (lambda a: la.sqrtm(a), SMALL_DEFINITE),
    (lambda a, b, q: la.solve_sylvester(a, b, q), SMALL, SMALL2, SMALL),
    (lambda a, q: la.solve_continuous_lyapunov(a, q), SMALL, SMALL_DEFINITE),
    (lambda a, q: la.solve_discrete_lyapunov(a, q), SMALL / 2, SMALL_DEFINITE),
    (lambda a, b: la.solve_continuous_are(a, b, np.eye(40), np.eye(40)), SMALL[:40, :40], SMALL2[:40, :40]),
    (lambda a, b: la.solve_discrete_are(a, b, np.eye(40), np.eye(40)), SMALL[:40, :40], SMALL2[:40, :40]),
    (lambda c: la.toeplitz(c), ROW),
    (lambda a, b: la.block_diag(a, b), A, UNIT),
    # The rest of SciPy
    (lambda x: special.logsumexp(x, 1), M),
    (lambda x: special.softmax(x, 1), M),
    (lambda x: special.log_softmax(x, 1), M),
    (lambda x: special.polygamma(1, x), V[:20_000]),
    (lambda x, m, s: stats.norm.logpdf(x, m, s), V, 0.1, 1.3),
    (lambda x, m, s: stats.norm.cdf(x, m, s), V, 0.1, 1.3),
    (lambda x, df: stats.t.logpdf(x, df), V, 4.0),
    (lambda x, a: stats.gamma.logpdf(x, a), V, 2.5),
    (lambda x, a, b: stats.beta.logpdf(x, a, b), V, 2.5, 1.5),
    (lambda rate: stats.poisson.logpmf(BINS, rate), V),
    (lambda x, m, c: stats.multivariate_normal.logpdf(x, m, c), sample(2000, 80), B[:80], SMALL_DEFINITE),
    (lambda x, y: signal.fftconvolve(x, y), V, ROW),
    (lambda x, y: signal.convolve2d(x, y), A, KERNEL),
    (lambda b, a, x: signal.lfilter(b, a, x), SECTIONS[0, :3], SECTIONS[0, 3:], V),
    (lambda x: signal.sosfilt(SECTIONS, x), V),
    (lambda x: signal.filtfilt(SECTIONS[0, :3], SECTIONS[0, 3:], x), V),
    (lambda x: ndi.correlate(x, KERNEL), M),
    (lambda x: ndi.gaussian_filter(x, 2.0), M),
    (lambda x: ndi.uniform_filter(x, 5), M),
    (lambda x: ndi.laplace(x), M),
    (lambda x, y: distance.cdist(x, y), POINTS, sample(500, 20)),
    (lambda x, y: distance.cdist(x, y, "sqeuclidean"), POINTS, sample(500, 20)),
    (lambda x: distance.pdist(x), POINTS),
    (lambda x: distance.squareform(x), V[: 500 * 499 // 2]),
    (lambda x, y: distance.cosine(x, y), V, W),
    (lambda y: integrate.simpson(y), V),
    (lambda y: integrate.cumulative_trapezoid(y), V),
    (lambda x, y: interpolate.CubicSpline(KNOTS, y)(x), V, sample(1000)),
    (lambda x, y: interpolate.interp1d(KNOTS, y)(x), V, sample(1000)),
]


def text_of(f):
    line = linecache.getline(__file__, f.__code__.co_firstlineno)
    return line.partition(": ")[2].strip().removesuffix("),")


def elementwise_call(function, partials):
    """The operands that have no derivative are held at 2."""
    moving = [partial is not None for partial in partials]
    size = N if getattr(np, function.__name__, None) is function else N // 10
    operands = [x[:size] if moves else 2 for x, moves in zip((V, W, U, V), moving, strict=False)]
    if not np.isfinite(function(*operands)).all():
        operands[0] = operands[0] + 1

    def call(operands):
        return function(*operands)

    return function.__name__, call, (tuple(operands),)


def all_calls():
    load_library_rules()
    ufuncs = {id(rule): f for f, rule in PRIMITIVES.items() if rule.partials and isinstance(f, np.ufunc)}
    yield from (elementwise_call(f, PRIMITIVES[f].partials.values()) for f in ufuncs.values())
    yield from ((text_of(f), f, values) for f, *values in CALLS)


def seed_for(value):
    return tuple(map(seed_for, value)) if isinstance(value, tuple) else sample(*np.shape(value))[()]


def least_times(*calls):
    least, start, runs = [np.inf] * len(calls), time.process_time(), 0
    while runs < 2 or time.process_time() - start < SECONDS_FOR_EACH:
        for i, call in enumerate(calls):
            before = time.process_time()
            call()
            least[i] = min(least[i], time.process_time() - before)
        runs += 1
    return least


def measure(f, values):
    derivative = adgen.adjoint(f, tuple(inspect.signature(f).parameters))
    seed = seed_for(f(*values))
    derivative(*values, out_b=seed)
    return least_times(lambda: f(*values), lambda: derivative(*values, out_b=seed))


def main(words):
    warnings.simplefilter("ignore")
    # Once glibc has freed a large block it keeps smaller ones, so no call pays for another's page faults.
    np.empty(30_000_000, np.uint8)
    rows = {}
    print(f"{'plain ms':>9} {'both ms':>9} {'ratio':>7}")
    for text, f, values in all_calls():
        if not words or any(word in text for word in words):
            plain, both = measure(f, values)
            rows[f"{1e3 * plain:9.3f} {1e3 * both:9.3f} {both / plain:7.1f}  {text}"] = both / plain
            print(next(reversed(rows)), flush=True)
    slow = sorted((row for row in rows if rows[row] > TARGET), key=rows.get, reverse=True)
    print(f"\nMedian {np.median([*rows.values()]):.1f}. {len(slow)} of {len(rows)} are over {TARGET}:")
    print(*slow, sep="\n")


if __name__ == "__main__":
    with threadpool_limits(1):
        main(sys.argv[1:])
