"""More benchmark programs, of other kinds than `workloads.py` has and in the same format.

python benchmarks/measure.py --workloads benchmarks/wide.py
"""

from dataclasses import dataclass

import numpy as np

SIZES = {
    "convolution": [(4, 10, 4), (32, 28, 16)],
    "attention": [(16, 16, 2), (256, 128, 4)],
    "factorisation": [(30, 200, 4), (5_000, 200_000, 16)],
    "graph": [(34, 150, 8), (10_000, 80_000, 16)],
    "membrane": [(8,), (300,)],
    "orbits": [(5, 100), (128, 50)],
    "plasma": [(200, 16, 10), (50_000, 256, 20)],
    "markov": [(100, 3, 4), (2_000, 32, 50)],
    "warping": [(20, 2), (300, 8)],
    "transport": [(20,), (500,)],
    "kepler": [(50,), (20_000,)],
    "burgers": [(64, 20), (4_096, 100)],
    "phase_retrieval": [(16, 2), (256, 4)],
    "autoencoder": [(16, 12, 16, 2), (256, 400, 200, 20)],
    "hierarchical": [(100, 8, 3), (200_000, 500, 8)],
    "option": [(100, 12), (20_000, 100)],
}


def softmax(scores):
    weights = np.exp(scores - np.max(scores, axis=-1, keepdims=True))
    return weights / np.sum(weights, axis=-1, keepdims=True)


def convolve(images, kernel):
    height = images.shape[1] - kernel.shape[0] + 1
    width = images.shape[2] - kernel.shape[1] + 1
    out = np.zeros((len(images), height, width, kernel.shape[3]), dtype=images.dtype)
    for i in range(kernel.shape[0]):
        for j in range(kernel.shape[1]):
            out += images[:, i : i + height, j : j + width] @ kernel[i, j]
    return out


def convolution(params, images, labels):
    """Two convolutions, max pooling and a linear classifier."""
    h = np.maximum(convolve(images, params["first"]) + params["first_bias"], 0.0)
    h = np.maximum(convolve(h, params["second"]) + params["second_bias"], 0.0)
    n, height, width, channels = h.shape
    pooled = np.max(h.reshape(n, height // 2, 2, width // 2, 2, channels), axis=(2, 4))
    probabilities = softmax(pooled.reshape(n, -1) @ params["readout"])
    return -np.mean(np.log(probabilities[np.arange(n), labels]))


def convolution_inputs(rng, n, side, channels):
    features = ((side - 4) // 2) ** 2 * channels
    params = {
        "first": rng.normal(size=(3, 3, 1, channels)) / 3,
        "first_bias": 0.1 * rng.normal(size=channels),
        "second": rng.normal(size=(3, 3, channels, channels)) / (3 * channels**0.5),
        "second_bias": 0.1 * rng.normal(size=channels),
        "readout": rng.normal(size=(features, 10)) / features**0.5,
    }
    return params, rng.normal(size=(n, side, side, 1)), rng.integers(10, size=n)


def layer_norm(x, gain):
    centred = x - np.mean(x, axis=-1, keepdims=True)
    return gain * centred / np.sqrt(np.mean(centred**2, axis=-1, keepdims=True) + 1e-5)


def gelu(x):
    return 0.5 * x * (1.0 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))


def attention(params, x, target, heads):
    """A causal transformer block in float32."""
    length, width = x.shape
    h = layer_norm(x, params["gains"][0])
    q = (h @ params["query"]).reshape(length, heads, -1).swapaxes(0, 1)
    k = (h @ params["key"]).reshape(length, heads, -1).swapaxes(0, 1)
    v = (h @ params["value"]).reshape(length, heads, -1).swapaxes(0, 1)
    scores = q @ k.swapaxes(1, 2) / (width // heads) ** 0.5
    causal = np.arange(length)[:, None] >= np.arange(length)
    mixed = softmax(np.where(causal, scores, -np.inf)) @ v
    x = x + mixed.swapaxes(0, 1).reshape(length, width) @ params["output"]
    x = x + gelu(layer_norm(x, params["gains"][1]) @ params["up"]) @ params["down"]
    return np.mean((x - target) ** 2)


def attention_inputs(rng, length, width, heads):
    def draw(*shape):
        return (rng.normal(size=shape) / np.sqrt(shape[0])).astype(np.float32)

    params = {name: draw(width, width) for name in ("query", "key", "value", "output")}
    params |= {"up": draw(width, 4 * width), "down": draw(4 * width, width)}
    params["gains"] = np.ones((2, width), np.float32)
    x, target = rng.normal(size=(2, length, width)).astype(np.float32)
    return params, x, target, heads


def factorisation(params, users, items, ratings):
    """Matrix completion: gathers of rows, with repeats."""
    user_factors, item_factors, item_bias = params
    predicted = np.sum(user_factors[users] * item_factors[items], axis=1) + item_bias[items]
    penalty = np.sum(user_factors**2) + np.sum(item_factors**2)
    return np.mean((predicted - ratings) ** 2) + 1e-4 * penalty


def factorisation_inputs(rng, n, observed, rank):
    params = rng.normal(size=(n, rank)), rng.normal(size=(n, rank)), rng.normal(size=n)
    return params, rng.integers(n, size=observed), rng.integers(n, size=observed), rng.normal(size=observed)


def graph(layers, features, senders, receivers, target):
    """Message passing: gathers along edges, and scatters onto nodes."""
    degree = np.maximum(np.bincount(receivers, minlength=len(features)), 1)
    h = features
    for layer in layers:
        messages = (h @ layer["message"])[senders]
        received = np.zeros_like(h)
        np.add.at(received, receivers, messages)
        h = np.tanh(h @ layer["update"] + received / degree[:, None])
    return np.mean((h - target) ** 2)


def graph_inputs(rng, nodes, edges, width):
    def draw():
        return rng.normal(size=(width, width)) / width**0.5

    layers = [{"message": draw(), "update": draw()} for _ in range(2)]
    senders, receivers = rng.integers(nodes, size=(2, edges))
    return layers, rng.normal(size=(nodes, width)), senders, receivers, rng.normal(size=(nodes, width))


def membrane(vertices, triangles, pressure):
    """The energy of a soap film on a triangle mesh."""
    a, b, c = vertices[triangles[:, 0]], vertices[triangles[:, 1]], vertices[triangles[:, 2]]
    normals = np.cross(b - a, c - a)
    area = 0.5 * np.sum(np.linalg.norm(normals, axis=1))
    volume = np.einsum("ij,ij->", a, normals) / 6.0
    return area - pressure * volume


def membrane_inputs(rng, side):
    plane = np.indices((side, side)).reshape(2, -1).T
    vertices = np.ascontiguousarray(np.column_stack([plane, rng.normal(size=side**2)]) / side)
    corners = np.arange(side**2).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    return vertices, np.concatenate([corners + [0, side, 1], corners + [1, side, side + 1]]), 0.3


def gravity(positions, masses):
    offsets = positions[None, :, :] - positions[:, None, :]
    squared = np.sum(offsets**2, axis=2) + 0.1
    return np.sum((masses * squared**-1.5)[:, :, None] * offsets, axis=1)


def orbits(velocities, positions, masses, target, steps):
    """Shooting for an n-body system, with the leapfrog method."""
    dt = 1.0 / steps
    x, v = positions.copy(), velocities.copy()
    for _ in range(steps):
        x += 0.5 * dt * v
        v += dt * gravity(x, masses)
        x += 0.5 * dt * v
    return np.sum((x - target) ** 2)


def orbits_inputs(rng, n, steps):
    velocities, positions, target = (rng.normal(size=(n, 3)) for _ in range(3))
    return velocities, positions, rng.random(n) / n, target, steps


def plasma(velocities, positions, cells, steps):
    """The field energy of a periodic particle-in-cell simulation, with lengths in cells."""
    dt = 0.1
    x, v = positions, velocities
    energy = 0.0
    for _ in range(steps):
        left = np.floor(x).astype(int)
        fraction = x - left
        left, right = left % cells, (left + 1) % cells
        charge = np.bincount(left, 1.0 - fraction, cells) + np.bincount(right, fraction, cells)
        field = np.cumsum(charge * cells / len(x) - 1.0)
        field -= np.mean(field)
        v = v + dt * ((1.0 - fraction) * field[left] + fraction * field[right])
        x = x + dt * v
        energy += 0.5 * dt * np.sum(field**2)
    return energy


def plasma_inputs(rng, particles, cells, steps):
    return rng.normal(size=particles), cells * rng.random(particles), cells, steps


def markov(params, symbols):
    """The scaled forward algorithm for a hidden Markov model."""
    transition, emission = softmax(params["transition"]), softmax(params["emission"])
    belief = softmax(params["start"])
    log_likelihood = 0.0
    for symbol in symbols:
        belief = (belief @ transition) * emission[:, symbol]
        evidence = np.sum(belief)
        belief = belief / evidence
        log_likelihood += np.log(evidence)
    return -log_likelihood


def markov_inputs(rng, length, states, alphabet):
    params = {
        "start": rng.normal(size=states),
        "transition": rng.normal(size=(states, states)),
        "emission": rng.normal(size=(states, alphabet)),
    }
    return params, rng.integers(alphabet, size=length)


def soft_minimum(a, b, c):
    least = min(a, b, c)
    return least - np.log(np.exp(least - a) + np.exp(least - b) + np.exp(least - c))


def warping(x, y):
    """Soft dynamic time warping: a table filled cell by cell."""
    cost = np.sum((x[:, None, :] - y[None, :, :]) ** 2, axis=2)
    table = np.full((len(x) + 1, len(y) + 1), 1e10)
    table[0, 0] = 0.0
    for i in range(len(x)):
        for j in range(len(y)):
            table[i + 1, j + 1] = cost[i, j] + soft_minimum(table[i, j], table[i, j + 1], table[i + 1, j])
    return table[-1, -1]


def warping_inputs(rng, length, d):
    return rng.normal(size=(length, d)), rng.normal(size=(length, d))


def transport(x, y, blur):
    """Sinkhorn's iteration, run until it converges."""
    cost = np.sum((x[:, None, :] - y[None, :, :]) ** 2, axis=2)
    K = np.exp(-cost / blur)
    u, v = np.ones(len(x)), np.ones(len(y))
    error = 1.0
    while error > 1e-6:
        u = 1.0 / (K @ v)
        columns = u @ K
        error = np.max(np.abs(v * columns - 1.0))
        v = 1.0 / columns
    return u @ (K * cost) @ v / len(x)


def transport_inputs(rng, n):
    return rng.random((n, 2)), rng.random((n, 2)), 0.1


def eccentric_anomaly(mean_anomaly, eccentricity):
    anomaly = mean_anomaly
    for _ in range(50):
        step = (anomaly - eccentricity * np.sin(anomaly) - mean_anomaly) / (
            1.0 - eccentricity * np.cos(anomaly)
        )
        anomaly = anomaly - step
        if abs(step) < 1e-10:
            break
    return anomaly


def kepler(orbit, times, observed):
    """A fit of radial velocities, with a scalar Newton solve for each observation."""
    period, eccentricity, amplitude, phase = orbit
    misfit = 0.0
    for time, seen in zip(times, observed, strict=True):
        anomaly = eccentric_anomaly(2.0 * np.pi * time / period + phase, eccentricity)
        velocity = amplitude * np.cos(anomaly) / (1.0 - eccentricity * np.cos(anomaly))
        misfit += (velocity - seen) ** 2
    return misfit / len(times)


def kepler_inputs(rng, n):
    return np.array([3.0, 0.4, 1.5, 0.2]), np.sort(20.0 * rng.random(n)), rng.normal(size=n)


def burgers(u0, target, steps):
    """A pseudo-spectral solver, with an integrating factor for the viscosity."""
    n = len(u0)
    dt = 0.5 / n
    k = np.arange(n // 2 + 1)
    decay = np.exp(-0.05 * dt * k**2)
    spectrum = np.fft.rfft(u0)
    for _ in range(steps):
        u = np.fft.irfft(spectrum, n)
        spectrum = decay * (spectrum - 0.5j * dt * k * np.fft.rfft(u**2))
    return np.mean((np.fft.irfft(spectrum, n) - target) ** 2)


def burgers_inputs(rng, n, steps):
    x = np.linspace(0.0, 2.0 * np.pi, n, endpoint=False)
    return np.sin(x) + 0.1 * rng.normal(size=n), np.cos(x), steps


def phase_retrieval(phase, masks, intensities):
    """Coded diffraction patterns, with a total-variation penalty."""
    far_field = np.fft.fft2(masks * np.exp(1j * phase), norm="ortho")
    misfit = np.mean((np.abs(far_field) ** 2 - intensities) ** 2)
    down, across = np.roll(phase, 1, 0) - phase, np.roll(phase, 1, 1) - phase
    return misfit + 0.1 * np.mean(np.sqrt(down**2 + across**2 + 1e-6))


def phase_retrieval_inputs(rng, side, patterns):
    shape = patterns, side, side
    return rng.normal(size=(side, side)), rng.random(shape), rng.random(shape)


class Dense:
    def __init__(self, rng, inputs, outputs):
        self.weights = rng.normal(size=(inputs, outputs)) / inputs**0.5
        self.bias = np.zeros(outputs)

    def __call__(self, x):
        return x @ self.weights + self.bias


class Perceptron:
    def __init__(self, rng, *widths):
        self.layers = [Dense(rng, a, b) for a, b in zip(widths, widths[1:], strict=False)]

    def __call__(self, x):
        for layer in self.layers[:-1]:
            x = np.tanh(layer(x))
        return self.layers[-1](x)


class VariationalAutoencoder:
    def __init__(self, rng, pixels, hidden, latent):
        self.latent = latent
        self.encoder = Perceptron(rng, pixels, hidden, 2 * latent)
        self.decoder = Perceptron(rng, latent, hidden, pixels)

    def encode(self, x):
        moments = self.encoder(x)
        return moments[:, : self.latent], moments[:, self.latent :]

    def loss(self, x, noise):
        mean, log_variance = self.encode(x)
        logits = self.decoder(mean + np.exp(0.5 * log_variance) * noise)
        reconstruction = np.sum(np.log1p(np.exp(logits)) - x * logits)
        divergence = 0.5 * np.sum(np.exp(log_variance) + mean**2 - 1.0 - log_variance)
        return (reconstruction + divergence) / len(x)


def autoencoder(model, x, noise):
    """A model class, with layers as attributes."""
    return model.loss(x, noise)


def autoencoder_inputs(rng, n, pixels, hidden, latent):
    model = VariationalAutoencoder(rng, pixels, hidden, latent)
    return model, rng.random((n, pixels)), rng.normal(size=(n, latent))


@dataclass
class Effects:
    slopes: np.ndarray
    offsets: np.ndarray
    mean: float
    log_spread: float


def hierarchical(effects, X, groups, counts):
    """A Poisson regression with group intercepts; its parameters are a dataclass of arrays and floats."""
    intercepts = effects.mean + np.exp(effects.log_spread) * effects.offsets
    log_rate = X @ effects.slopes + intercepts[groups]
    log_prior = -0.5 * (np.sum(effects.offsets**2) + np.sum(effects.slopes**2) + effects.log_spread**2)
    return np.sum(np.exp(log_rate) - counts * log_rate) - log_prior


def hierarchical_inputs(rng, n, groups, d):
    effects = Effects(0.2 * rng.normal(size=d), rng.normal(size=groups), 0.5, -1.0)
    return effects, rng.normal(size=(n, d)), rng.integers(groups, size=n), rng.poisson(2.0, n).astype(float)


def option(market, shocks, strike):
    """The Monte Carlo price of an Asian call under Heston's model; its gradient holds the Greeks."""
    steps, _, paths = shocks.shape
    dt = 1.0 / steps
    price = market["spot"] * np.ones(paths)
    variance = market["variance"] * np.ones(paths)
    total = np.zeros(paths)
    for first, second in shocks:
        floored = np.maximum(variance, 1e-4)
        spread = np.sqrt(floored * dt)
        correlated = market["correlation"] * first + np.sqrt(1.0 - market["correlation"] ** 2) * second
        price = price * np.exp((market["rate"] - 0.5 * floored) * dt + spread * first)
        variance = variance + 2.0 * (0.04 - floored) * dt + market["volatility"] * spread * correlated
        total += price
    return np.exp(-market["rate"]) * np.mean(np.maximum(total / steps - strike, 0.0))


def option_inputs(rng, paths, steps):
    market = {"spot": 100.0, "variance": 0.05, "rate": 0.03, "volatility": 0.2, "correlation": -0.6}
    return market, rng.normal(size=(steps, 2, paths)), 100.0


# Operator overloading needs minutes and gigabytes for these.
TOO_SLOW = {
    ("torch", "warping", (300, 8)),
    ("torch", "kepler", (20_000,)),
    ("autograd", "kepler", (20_000,)),
}
