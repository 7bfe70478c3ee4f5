"""Benchmark programs written without regard to the compiler, in the format of `workloads.py`.

python benchmarks/measure.py --workloads benchmarks/unseen.py
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

SIZES = {
    "denoiser": [(2, 8, 4, 1), (8, 40, 32, 3)],
    "translation": [(2, 6, 8, 2, 20), (16, 32, 128, 4, 2_000)],
    "cantilever": [(6, 3), (32, 16)],
    "droplet": [(6, 10), (40, 20)],
    "speech": [(2, 12, 3, 5), (16, 400, 60, 30)],
    "flash": [(5, 3), (10_000, 8)],
    "synthesiser": [(2_048, 3), (64_000, 24)],
    "lens": [(1, 20), (4, 30_000)],
    "arm": [(5, 2), (200, 10)],
    "seismic": [(16, 24, 30), (100, 200, 300)],
    "survival": [(100, 3), (100_000, 20)],
    "volatility": [(250,), (20_000,)],
}


def conv2d(x, weights):
    """A convolution that keeps the size of NCHW images, as a product with their patches."""
    pad = weights.shape[-1] // 2
    padded = np.pad(x, ((0, 0), (0, 0), (pad, pad), (pad, pad)))
    patches = sliding_window_view(padded, weights.shape[2:], axis=(2, 3))
    return np.tensordot(patches, weights, axes=([1, 4, 5], [1, 2, 3])).transpose(0, 3, 1, 2)


def batch_norm(x, scale, shift):
    mean = x.mean(axis=(0, 2, 3), keepdims=True)
    variance = x.var(axis=(0, 2, 3), keepdims=True)
    return scale[:, None, None] * (x - mean) / np.sqrt(variance + 1e-5) + shift[:, None, None]


def denoiser(params, noisy, clean):
    """A residual convolutional network with batch normalisation, in float32."""
    h = conv2d(noisy, params["head"])
    for weights, scale, shift in params["blocks"]:
        z = batch_norm(conv2d(h, weights), scale, shift)
        h = h + z / (1.0 + np.exp(-z))
    restored = noisy - conv2d(h, params["tail"])
    return np.square(restored - clean).mean()


def denoiser_inputs(rng, n, side, channels, depth):
    def kernel(outputs, inputs):
        return (rng.normal(size=(outputs, inputs, 3, 3)) / np.sqrt(9 * inputs)).astype(np.float32)

    blocks = [
        (kernel(channels, channels), np.ones(channels, np.float32), np.zeros(channels, np.float32))
        for _ in range(depth)
    ]
    clean = rng.random((n, 3, side, side), dtype=np.float32)
    noisy = clean + 0.1 * rng.standard_normal(clean.shape, dtype=np.float32)
    return {"head": kernel(channels, 3), "blocks": blocks, "tail": kernel(3, channels)}, noisy, clean


def embed(table, tokens):
    width = table.shape[1]
    angles = np.outer(np.arange(tokens.shape[1]), 1e4 ** (-np.arange(0, width, 2) / width))
    return table[tokens] * np.sqrt(width) + np.concatenate([np.sin(angles), np.cos(angles)], axis=1)


def attend(layer, x, memory, allowed, heads):
    batch, length, width = x.shape
    q = (x @ layer["query"]).reshape(batch, length, heads, -1)
    k, v = np.split((memory @ layer["key_value"]).reshape(batch, memory.shape[1], heads, -1), 2, axis=-1)
    scores = np.einsum("bqhd,bkhd->bhqk", q, k, optimize=True) / np.sqrt(q.shape[-1])
    scores = np.where(allowed, scores, -1e9)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    mixed = np.einsum("bhqk,bkhd->bqhd", weights, v, optimize=True)
    x = x + mixed.reshape(batch, length, width) @ layer["output"]
    return x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-6)


def translation(params, source, target, heads):
    """Self- and cross-attention over padded sentences, with tied embeddings. Token 0 is the padding."""
    previous, following = target[:, :-1], target[:, 1:]
    present = (source != 0)[:, None, None, :]
    causal = np.tri(previous.shape[1], dtype=bool)
    memory = embed(params["embedding"], source)
    memory = attend(params["encoder"], memory, memory, present, heads)
    x = embed(params["embedding"], previous)
    x = attend(params["decoder"], x, x, causal, heads)
    x = attend(params["cross"], x, memory, present, heads)
    logits = x @ params["embedding"].T
    logits -= logits.max(axis=-1, keepdims=True)
    chosen = np.take_along_axis(logits, following[..., None], axis=-1)[..., 0]
    losses = np.log(np.exp(logits).sum(axis=-1)) - chosen
    return losses[following != 0].mean()


def translation_inputs(rng, batch, length, width, heads, vocabulary):
    def draw(rows, columns):
        return rng.normal(size=(rows, columns)) / np.sqrt(width)

    def sentences():
        lengths = rng.integers(length // 2, length + 1, size=(batch, 1))
        return rng.integers(1, vocabulary, size=(batch, length)) * (np.arange(length) < lengths)

    params = {
        name: {"query": draw(width, width), "key_value": draw(width, 2 * width), "output": draw(width, width)}
        for name in ("encoder", "decoder", "cross")
    }
    params["embedding"] = draw(vocabulary, width)
    return params, sentences(), sentences(), heads


def cantilever(design, element, dofs, free, load):
    """Topology optimisation: finite elements scattered into a stiffness matrix, and a direct solve."""
    edged = np.pad(design, 1, mode="edge")
    density = (4.0 * design + edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:]) / 8.0
    modulus = 1e-3 + density.ravel() ** 3
    K = np.zeros((load.size, load.size))
    np.add.at(K, (dofs[:, :, None], dofs[:, None, :]), modulus[:, None, None] * element)
    u = np.zeros(load.size)
    u[free] = np.linalg.solve(K[np.ix_(free, free)], load[free])
    stress = np.sqrt(np.einsum("ei,ij,ej->e", u[dofs], element, u[dofs]) * modulus + 1e-12)
    return load @ u + np.linalg.norm(stress, 8) + 100.0 * (density.mean() - 0.4) ** 2


def cantilever_inputs(rng, nx, ny):
    elasticity = np.array([[1.0, 0.3, 0.0], [0.3, 1.0, 0.0], [0.0, 0.0, 0.35]]) / 0.91
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    element = np.zeros((8, 8))
    for point in corners / np.sqrt(3.0):
        dx, dy = (0.5 * corners * (1.0 + corners * point)[:, ::-1]).T
        B = np.zeros((3, 8))
        B[0, 0::2], B[1, 1::2], B[2, 0::2], B[2, 1::2] = dx, dy, dy, dx
        element += 0.25 * B.T @ elasticity @ B
    grid = np.arange((nx + 1) * (ny + 1)).reshape(nx + 1, ny + 1)
    nodes = grid[:-1, :-1].reshape(-1, 1) + [0, ny + 1, ny + 2, 1]
    dofs = (2 * nodes[:, :, None] + [0, 1]).reshape(-1, 8)
    load = np.zeros(2 * grid.size)
    load[2 * grid[-1, ny // 2] + 1] = -1.0
    return rng.uniform(0.3, 0.7, (nx, ny)), element, dofs, np.arange(2 * (ny + 1), load.size), load


def droplet(params, positions, pairs, target, steps):
    """Smoothed-particle hydrodynamics on a neighbour list: a block of fluid hits the floor."""
    dt, radius = 0.02, 2.0
    norm = 7.0 / (np.pi * radius**2)
    i, j = pairs.T
    n = len(positions)
    x, v = positions.copy(), params["velocities"].copy()
    for _ in range(steps):
        offset = x[i] - x[j]
        q = np.minimum(np.linalg.norm(offset, axis=1) / radius, 1.0)
        kernel = norm * (1.0 - q) ** 4 * (1.0 + 4.0 * q)
        slope = 20.0 * norm / radius**2 * (1.0 - q) ** 3
        density = norm + np.bincount(i, kernel, n) + np.bincount(j, kernel, n)
        pressure = params["stiffness"] * np.maximum(density - 1.0, 0.0) / density**2
        force = slope[:, None] * (
            (pressure[i] + pressure[j])[:, None] * offset - params["viscosity"] * (v[i] - v[j])
        )
        acceleration = np.zeros_like(x)
        np.add.at(acceleration, i, force)
        np.subtract.at(acceleration, j, force)
        acceleration[:, 1] -= 1.0
        below = x[:, 1] < 0.0
        acceleration[below, 1] -= 200.0 * x[below, 1]
        v += dt * acceleration
        x += dt * v
    return np.mean(np.sum((x - target) ** 2, axis=1))


def droplet_inputs(rng, side, steps):
    positions = np.indices((side, side)).reshape(2, -1).T + rng.uniform(-0.05, 0.05, (side**2, 2))
    positions = np.ascontiguousarray(positions)
    x, y = positions.T
    pairs = np.argwhere(np.triu(np.hypot(x[:, None] - x, y[:, None] - y) < 2.5, 1))
    velocities = [0.0, -0.5] + 0.1 * rng.normal(size=positions.shape)
    params = {"velocities": velocities, "stiffness": 50.0, "viscosity": 0.2}
    return params, positions, pairs, positions * [1.1, 0.9], steps


def speech(logits, transcripts):
    """Connectionist temporal classification: a dynamic programme over alignments. Symbol 0 is the blank."""
    frames, batch, _ = logits.shape
    shifted = logits - logits.max(axis=2, keepdims=True)
    log_probabilities = shifted - np.log(np.exp(shifted).sum(axis=2, keepdims=True))
    states = np.zeros((batch, 2 * transcripts.shape[1] + 1), dtype=int)
    states[:, 1::2] = transcripts
    can_skip = states[:, 2:] != states[:, :-2]
    rows = np.arange(batch)[:, None]
    alpha = np.full((frames, *states.shape), -1e30)
    alpha[0, :, :2] = log_probabilities[0][rows, states[:, :2]]
    for t in range(1, frames):
        last = alpha[t - 1]
        total = last.copy()
        total[:, 1:] = np.logaddexp(total[:, 1:], last[:, :-1])
        total[:, 2:] = np.where(can_skip, np.logaddexp(total[:, 2:], last[:, :-2]), total[:, 2:])
        alpha[t] = total + log_probabilities[t][rows, states]
    return -np.logaddexp(alpha[-1, :, -1], alpha[-1, :, -2]).mean()


def speech_inputs(rng, batch, frames, length, alphabet):
    return rng.normal(size=(frames, batch, alphabet)), rng.integers(1, alphabet, size=(batch, length))


def activity(x, interaction):
    """Wilson's activity coefficients, for one liquid a row."""
    mixed = x @ interaction.T
    return np.exp(1.0 - (x / mixed) @ interaction) / mixed


def flash(params, feed, temperature, pressure, observed):
    """Vapour-liquid equilibrium of many mixtures, by successive substitution until all have converged."""
    A, B, C = params["antoine"]
    ideal = np.exp(A - B / (temperature[:, None] + C)) / pressure[:, None]
    interaction = np.exp(-params["energies"])
    np.fill_diagonal(interaction, 1.0)
    liquid = feed
    vaporised = np.full(len(feed), 0.5)
    while True:
        excess = ideal * activity(liquid, interaction) - 1.0
        # one Newton step on the Rachford-Rice equation
        ratio = excess / (1.0 + vaporised[:, None] * excess)
        step = (feed * ratio).sum(axis=1) / (feed * ratio**2).sum(axis=1)
        vaporised = np.clip(vaporised + step, 0.0, 1.0)
        updated = feed / (1.0 + vaporised[:, None] * excess)
        updated /= updated.sum(axis=1, keepdims=True)
        change = np.abs(updated - liquid).max()
        liquid = updated
        if change < 1e-8:
            break
    return np.mean((liquid - observed) ** 2)


def flash_inputs(rng, n, components):
    boiling = np.linspace(310.0, 400.0, components)
    A, C = np.full(components, 10.0), np.full(components, -45.0)
    params = {
        "antoine": np.array([A, A * (boiling + C), C]),
        "energies": rng.uniform(-0.1, 0.3, (components, components)),
    }
    feed, observed = rng.dirichlet(np.full(components, 5.0), size=(2, n))
    return params, feed, rng.uniform(345.0, 365.0, n), rng.uniform(0.9, 1.1, n), observed


def spectrogram(signal, size):
    starts = np.arange(0, len(signal) - size + 1, size // 4)
    frames = signal[starts[:, None] + np.arange(size)]
    return np.abs(np.fft.rfft(frames * np.hanning(size), axis=1))


def synthesiser(params, recording):
    """Decaying harmonics and reverberation by FFT, fitted with spectrograms at three resolutions."""
    n, rate = len(recording), 16_000
    t = np.arange(n) / rate
    pitch = np.interp(t, np.linspace(0.0, t[-1], len(params["pitch"])), params["pitch"])
    phase = 2.0 * np.pi * np.cumsum(pitch) / rate
    dry = np.zeros(n)
    for k, (amplitude, decay) in enumerate(params["partials"], start=1):
        dry += amplitude * np.exp(-decay * t) * np.sin(k * phase)
    wet = np.fft.irfft(np.fft.rfft(dry, 2 * n) * np.fft.rfft(params["room"], 2 * n))[:n]
    loss = 0.0
    for size in (64, 256, 1024):
        made, heard = spectrogram(dry + wet, size), spectrogram(recording, size)
        loss += np.linalg.norm(made - heard) / np.linalg.norm(heard)
        loss += np.mean(np.abs(np.log(made + 0.01) - np.log(heard + 0.01)))
    return loss


def synthesiser_inputs(rng, n, harmonics):
    order = np.arange(1, harmonics + 1)
    params = {
        "pitch": 220.0 + 3.0 * rng.normal(size=n // 256),
        "partials": np.column_stack([rng.uniform(0.5, 1.0, harmonics) / order, 0.2 * order]),
        "room": 0.02 * rng.normal(size=n // 4) * np.exp(-np.linspace(0.0, 6.0, n // 4)),
    }
    return params, np.sin(2.0 * np.pi * 225.0 * np.arange(n) / 16_000) + 0.1 * rng.normal(size=n)


class Rays:
    def __init__(self, origins, directions, index=1.0):
        self.origins = origins
        self.directions = directions
        self.index = index

    def at(self, distance):
        return self.origins + distance[:, None] * self.directions


class Surface:
    """A spherical interface, followed by `thickness` of a medium with the refractive `index`."""

    def __init__(self, curvature, thickness, index):
        self.curvature = curvature
        self.thickness = thickness
        self.index = index

    def intersect(self, rays):
        f = self.curvature * np.sum(rays.origins**2, axis=1) - 2.0 * rays.origins[:, 2]
        g = rays.directions[:, 2] - self.curvature * np.sum(rays.origins * rays.directions, axis=1)
        cosine = np.sqrt(g**2 - self.curvature * f)
        return rays.at(f / (g + cosine)), cosine

    def refract(self, rays):
        """The rays that leave, measured from the next vertex."""
        axis = np.array([0.0, 0.0, 1.0])
        points, cosine = self.intersect(rays)
        normals = axis - self.curvature * points
        ratio = rays.index / self.index
        bend = np.sqrt(1.0 - ratio**2 * (1.0 - cosine**2)) - ratio * cosine
        directions = ratio * rays.directions + bend[:, None] * normals
        return Rays(points - self.thickness * axis, directions, self.index)


class Objective:
    def __init__(self, surfaces):
        self.surfaces = surfaces

    @property
    def length(self):
        return sum(surface.thickness for surface in self.surfaces)

    def image(self, rays):
        for surface in self.surfaces:
            rays = surface.refract(rays)
        return rays.at(-rays.origins[:, 2] / rays.directions[:, 2])[:, :2]


def lens(objective, pupil, fields):
    """Ray tracing with model classes: the spot size of an objective, summed over its field angles."""
    merit = 1e-3 * objective.length
    for angle in fields:
        direction = np.array([0.0, np.sin(angle), np.cos(angle)])
        spots = objective.image(Rays(pupil, np.tile(direction, (len(pupil), 1))))
        merit += np.sqrt(np.sum(np.var(spots, axis=0)))
    return merit


def lens_inputs(rng, elements, rays):
    surfaces = []
    for _ in range(elements):
        surfaces.append(Surface(rng.uniform(0.012, 0.016) / elements, 4.0, rng.uniform(1.5, 1.7)))
        surfaces.append(Surface(-rng.uniform(0.002, 0.004) / elements, 2.0, 1.0))
    surfaces[-1].thickness = 85.0
    radius, angle = 10.0 * np.sqrt(rng.random(rays)), 2.0 * np.pi * rng.random(rays)
    pupil = np.column_stack([radius * np.cos(angle), radius * np.sin(angle), np.zeros(rays)])
    return Objective(surfaces), pupil, np.radians([0.0, 5.0, 10.0])


def link_transform(angle, offset, length, twist):
    c, s = np.cos(angle), np.sin(angle)
    ct, st = np.cos(twist), np.sin(twist)
    return np.array(
        [
            [c, -s * ct, s * st, length * c],
            [s, c * ct, -c * st, length * s],
            [0.0, st, ct, offset],
            [0.0, 0.0, 0.0, 1.0],
        ]
    )


def arm(angles, links, path, obstacles):
    """A trajectory for a six-joint robot: follow a path smoothly, tool down, clear of spherical obstacles."""
    cost = 0.1 * np.sum(np.diff(angles, n=2, axis=0) ** 2)
    for joints, goal in zip(angles, path, strict=True):
        pose = np.eye(4)
        for angle, link in zip(joints, links, strict=True):
            pose = pose @ link_transform(angle, *link)
            clearance = np.linalg.norm(obstacles[:, :3] - pose[:3, 3], axis=1) - obstacles[:, 3]
            if clearance.min() < 0.1:
                cost += 10.0 * (0.1 - clearance.min()) ** 2
        miss = pose[:3, 3] - goal
        cost += miss.dot(miss) + 0.1 * (1.0 + pose[2, 2])
    return cost


def arm_inputs(rng, waypoints, spheres):
    offsets, lengths = [0.09, 0.0, 0.0, 0.11, 0.09, 0.08], [0.0, -0.43, -0.39, 0.0, 0.0, 0.0]
    links = np.column_stack([offsets, lengths, np.radians([90, 0, 0, 90, -90, 0])])
    angles = np.linspace(rng.uniform(-2.0, 0.0, 6), rng.uniform(0.0, 2.0, 6), waypoints)
    obstacles = np.column_stack([rng.uniform(-0.7, 0.7, (spheres, 3)), rng.uniform(0.1, 0.2, spheres)])
    path = np.linspace([0.5, -0.3, 0.2], [0.3, 0.5, 0.4], waypoints)
    return angles + 0.02 * rng.normal(size=angles.shape), links, path, obstacles


def seismic(velocity, sponge, wavelet, receivers, observed):
    """Full-waveform inversion: the misfit of one acoustic shot, with absorbing edges."""
    dt, dx = 1e-3, 10.0
    courant = (velocity * dt / dx) ** 2
    source = velocity.shape[1] // 2
    previous, current = np.zeros_like(velocity), np.zeros_like(velocity)
    laplacian = np.zeros_like(velocity)
    traces = np.empty_like(observed)
    for t in range(len(wavelet)):
        laplacian[1:-1, 1:-1] = (
            current[2:, 1:-1]
            + current[:-2, 1:-1]
            + current[1:-1, 2:]
            + current[1:-1, :-2]
            - 4.0 * current[1:-1, 1:-1]
        )
        following = 2.0 * current - previous + courant * laplacian
        following[2, source] += wavelet[t]
        previous, current = sponge * current, sponge * following
        traces[t] = current[2, receivers]
    return 0.5 * np.sum((traces - observed) ** 2)


def seismic_inputs(rng, nz, nx, steps):
    velocity = np.linspace(2_000.0, 4_500.0, nz)[:, None] + 50.0 * rng.normal(size=(nz, nx))
    z, x = np.indices((nz, nx))
    edge = np.minimum(nz - 1 - z, np.minimum(x, nx - 1 - x))
    sponge = np.exp(-0.09 * np.maximum(1.0 - edge / (nx // 10), 0.0) ** 2)
    squared = (np.pi * 25.0 * (1e-3 * np.arange(steps) - 0.04)) ** 2
    receivers = np.arange(2, nx - 2, 2)
    observed = 0.01 * rng.normal(size=(steps, len(receivers)))
    return velocity, sponge, (1.0 - 2.0 * squared) * np.exp(-squared), receivers, observed


def survival(beta, X, days, died):
    """Cox's partial likelihood, with Breslow's treatment of ties and a ridge penalty."""
    order = np.argsort(days)
    days, died = days[order], died[order]
    score = (X @ beta)[order]
    score -= score.max()
    at_risk = np.cumsum(np.exp(score)[::-1])[::-1]
    first_tied = np.searchsorted(days, days)
    log_likelihood = np.sum(score[died] - np.log(at_risk[first_tied[died]]))
    return -log_likelihood / died.sum() + 0.01 * beta @ beta


def survival_inputs(rng, n, d):
    X = rng.normal(size=(n, d))
    days = np.ceil(rng.exponential(365.0 * np.exp(-0.5 * X[:, 0]))).astype(int)
    return 0.1 * rng.normal(size=d), X, days, rng.random(n) < 0.7


def volatility(theta, returns):
    """The likelihood of a GJR-GARCH model, in which losses raise the variance more than gains do."""
    mean, omega, alpha, gamma, beta = theta
    shocks = returns - mean
    variance = np.empty(len(returns))
    variance[0] = shocks.var()
    for t in range(1, len(returns)):
        variance[t] = omega + alpha * shocks[t - 1] ** 2 + beta * variance[t - 1]
        if shocks[t - 1] < 0.0:
            variance[t] += gamma * shocks[t - 1] ** 2
    return 0.5 * np.sum(np.log(2.0 * np.pi * variance) + shocks**2 / variance)


def volatility_inputs(rng, n):
    return np.array([0.03, 0.05, 0.04, 0.1, 0.88]), rng.standard_t(6, size=n)
