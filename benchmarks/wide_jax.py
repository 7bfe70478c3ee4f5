"""The programs of `wide.py` that JAX cannot run as written, rewritten as a JAX user would for speed."""

import jax
import jax.numpy as np
from jax import lax, nn

# Reverse mode cannot pass `lax.while_loop`, so these loops have a fixed length, just enough to converge.
SINKHORN_LIMIT = 34
NEWTON_LIMIT = 5


def convolve(images, kernel):
    return lax.conv_general_dilated(
        images, kernel, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def convolution(params, images, labels):
    h = nn.relu(convolve(images, params["first"]) + params["first_bias"])
    h = nn.relu(convolve(h, params["second"]) + params["second_bias"])
    n, height, width, channels = h.shape
    pooled = np.max(h.reshape(n, height // 2, 2, width // 2, 2, channels), axis=(2, 4))
    return -np.mean(nn.log_softmax(pooled.reshape(n, -1) @ params["readout"])[np.arange(n), labels])


def graph(layers, features, senders, receivers, target):
    degree = np.maximum(np.bincount(receivers, length=len(features)), 1)
    h = features
    for layer in layers:
        received = jax.ops.segment_sum((h @ layer["message"])[senders], receivers, len(h))
        h = np.tanh(h @ layer["update"] + received / degree[:, None])
    return np.mean((h - target) ** 2)


def orbits(velocities, positions, masses, target, steps):
    dt = 1.0 / steps

    @jax.checkpoint  # computing the pairs again is faster than storing them
    def gravity(x):
        offsets = x[None, :, :] - x[:, None, :]
        inverse = lax.rsqrt(np.sum(offsets**2, axis=2) + 0.1)
        return np.sum((masses * inverse**3)[:, :, None] * offsets, axis=1)

    def step(state, _):
        x, v = state
        x = x + 0.5 * dt * v
        v = v + dt * gravity(x)
        return (x + 0.5 * dt * v, v), None

    (x, _), _ = lax.scan(step, (positions, velocities), length=steps)
    return np.sum((x - target) ** 2)


def plasma(velocities, positions, cells, steps):
    dt = 0.1

    def step(state, _):
        x, v = state
        left = np.floor(x).astype(int)
        fraction = x - left
        left, right = left % cells, (left + 1) % cells
        charge = np.zeros(cells).at[left].add(1.0 - fraction).at[right].add(fraction)
        field = np.cumsum(charge * cells / len(x) - 1.0)
        field -= np.mean(field)
        v = v + dt * ((1.0 - fraction) * field[left] + fraction * field[right])
        return (x + dt * v, v), 0.5 * dt * np.sum(field**2)

    return np.sum(lax.scan(step, (positions, velocities), length=steps)[1])


def markov(params, symbols):
    transition, emission = nn.softmax(params["transition"]), nn.softmax(params["emission"])

    def step(belief, likelihood):
        belief = (belief @ transition) * likelihood
        evidence = np.sum(belief)
        return belief / evidence, evidence

    return -np.sum(np.log(lax.scan(step, nn.softmax(params["start"]), emission.T[symbols])[1]))


def warping(x, y):
    """Sweeps the antidiagonals, whose cells are independent."""
    n, m = len(x), len(y)
    cost = np.sum((x[:, None, :] - y[None, :, :]) ** 2, axis=2)
    # Padding the rows and reading them back one element shorter shifts row i right by i.
    skewed = np.pad(cost, ((0, 0), (0, n)), constant_values=1e10).ravel()[:-n].reshape(n, n + m - 1)

    def step(state, costs):
        older, old = state
        new = costs - nn.logsumexp(-np.stack([older[:-1], old[:-1], old[1:]]), axis=0)
        return (old, np.pad(new, (1, 0), constant_values=1e10)), None

    far = np.full(n + 1, 1e10)
    (_, last), _ = lax.scan(step, (far.at[0].set(0.0), far), skewed.T)
    return last[-1]


def transport(x, y, blur):
    cost = np.sum((x[:, None, :] - y[None, :, :]) ** 2, axis=2)
    K = np.exp(-cost / blur)

    def step(state, _):
        u, v, error = state
        new_u = 1.0 / (K @ v)
        columns = new_u @ K
        new = new_u, 1.0 / columns, lax.stop_gradient(np.max(np.abs(v * columns - 1.0)))
        return jax.tree.map(lambda moved, kept: np.where(error > 1e-6, moved, kept), new, state), None

    (u, v, _), _ = lax.scan(step, (np.ones(len(x)), np.ones(len(y)), 1.0), length=SINKHORN_LIMIT)
    return u @ (K * cost) @ v / len(x)


def kepler(orbit, times, observed):
    period, eccentricity, amplitude, phase = orbit
    anomaly = mean_anomaly = 2.0 * np.pi * times / period + phase
    for _ in range(NEWTON_LIMIT):
        residual = anomaly - eccentricity * np.sin(anomaly) - mean_anomaly
        anomaly -= residual / (1.0 - eccentricity * np.cos(anomaly))
    velocity = amplitude * np.cos(anomaly) / (1.0 - eccentricity * np.cos(anomaly))
    return np.mean((velocity - observed) ** 2)


def burgers(u0, target, steps):
    n = len(u0)
    dt = 0.5 / n
    k = np.arange(n // 2 + 1)
    decay = np.exp(-0.05 * dt * k**2)

    def step(spectrum, _):
        u = np.fft.irfft(spectrum, n)
        return decay * (spectrum - 0.5j * dt * k * np.fft.rfft(u**2)), None

    spectrum, _ = lax.scan(step, np.fft.rfft(u0), length=steps)
    return np.mean((np.fft.irfft(spectrum, n) - target) ** 2)


def option(market, shocks, strike):
    steps, _, paths = shocks.shape
    dt = 1.0 / steps

    @jax.checkpoint  # computing a step again is faster than storing its intermediates
    def step(state, pair):
        (price, variance, total), (first, second) = state, pair
        floored = np.maximum(variance, 1e-4)
        spread = np.sqrt(floored * dt)
        correlated = market["correlation"] * first + np.sqrt(1.0 - market["correlation"] ** 2) * second
        price = price * np.exp((market["rate"] - 0.5 * floored) * dt + spread * first)
        variance = variance + 2.0 * (0.04 - floored) * dt + market["volatility"] * spread * correlated
        return (price, variance, total + price), None

    start = market["spot"] * np.ones(paths), market["variance"] * np.ones(paths), np.zeros(paths)
    (_, _, total), _ = lax.scan(step, start, shocks)
    return np.exp(-market["rate"]) * np.mean(np.maximum(total / steps - strike, 0.0))
