"""The programs of `unseen.py` that JAX cannot run as written, rewritten as a JAX user would for speed."""

import jax
import jax.numpy as np
import numpy
from jax import lax, nn
from jax.scipy.linalg import solve

# Reverse mode cannot pass `lax.while_loop`, so this loop has a fixed length, just enough to converge.
FLASH_LIMIT = 11


def conv2d(x, weights):
    return lax.conv_general_dilated(x, weights, (1, 1), "SAME", dimension_numbers=("NHWC", "OIHW", "NHWC"))


def denoiser(params, noisy, clean):
    """Works with the channels last, the layout of XLA's convolutions on a CPU."""
    noisy, clean = noisy.transpose(0, 2, 3, 1), clean.transpose(0, 2, 3, 1)
    h = conv2d(noisy, params["head"])
    for weights, scale, shift in params["blocks"]:
        z = conv2d(h, weights)
        h += nn.silu(scale * (z - z.mean(axis=(0, 1, 2))) * lax.rsqrt(z.var(axis=(0, 1, 2)) + 1e-5) + shift)
    return np.mean((noisy - conv2d(h, params["tail"]) - clean) ** 2)


def embed(table, tokens):
    width = table.shape[1]
    angles = numpy.outer(numpy.arange(tokens.shape[1]), 1e4 ** (-numpy.arange(0, width, 2) / width))
    return table[tokens] * width**0.5 + numpy.hstack([numpy.sin(angles), numpy.cos(angles)])


def attend(layer, x, memory, allowed, heads):
    q = (x @ layer["query"]).reshape(*x.shape[:2], heads, -1)
    k, v = np.split((memory @ layer["key_value"]).reshape(*memory.shape[:2], heads, -1), 2, axis=-1)
    scores = np.einsum("bqhd,bkhd->bhqk", q, k) / q.shape[-1] ** 0.5
    mixed = np.einsum("bhqk,bkhd->bqhd", nn.softmax(np.where(allowed, scores, -1e9)), v)
    x = x + mixed.reshape(x.shape) @ layer["output"]
    return x * lax.rsqrt(np.mean(x * x, axis=-1, keepdims=True) + 1e-6)


def translation(params, source, target, heads):
    previous, following = target[:, :-1], target[:, 1:]
    present = (source != 0)[:, None, None, :]
    memory = embed(params["embedding"], source)
    memory = attend(params["encoder"], memory, memory, present, heads)
    x = embed(params["embedding"], previous)
    x = attend(params["decoder"], x, x, np.tri(previous.shape[1], dtype=bool), heads)
    x = attend(params["cross"], x, memory, present, heads)
    logits = x @ params["embedding"].T
    chosen = np.take_along_axis(logits, following[..., None], axis=-1)[..., 0]
    return np.mean(nn.logsumexp(logits, axis=-1) - chosen, where=following != 0)


def cantilever(design, element, dofs, free, load):
    edged = np.pad(design, 1, mode="edge")
    density = (4.0 * design + edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:]) / 8.0
    modulus = 1e-3 + density.ravel() ** 3
    # Assembles the free block directly: the fixed unknowns are numbered out of range, and dropped.
    n = len(free)
    rows = np.full(load.size, n).at[free].set(np.arange(n))[dofs]
    entries = modulus[:, None, None] * element
    K = np.zeros((n, n)).at[rows[:, :, None], rows[:, None, :]].add(entries, mode="drop")
    u = np.zeros(load.size).at[free].set(solve(K, load[free], assume_a="pos"))
    stress = np.sqrt(np.sum((u[dofs] @ element) * u[dofs], axis=1) * modulus + 1e-12)
    return load @ u + np.linalg.norm(stress, 8) + 100.0 * (density.mean() - 0.4) ** 2


def droplet(params, positions, pairs, target, steps):
    dt, radius = 0.02, 2.0
    norm = 7.0 / (np.pi * radius**2)
    i, j = pairs.T

    @jax.checkpoint  # computing the pairs again is faster than storing them
    def step(state, _):
        x, v = state
        offset = x[i] - x[j]
        q = np.minimum(np.linalg.norm(offset, axis=1) / radius, 1.0)
        kernel = norm * (1.0 - q) ** 4 * (1.0 + 4.0 * q)
        slope = 20.0 * norm / radius**2 * (1.0 - q) ** 3
        density = np.full(len(x), norm).at[i].add(kernel).at[j].add(kernel)
        pressure = params["stiffness"] * np.maximum(density - 1.0, 0.0) / density**2
        force = slope[:, None] * (
            (pressure[i] + pressure[j])[:, None] * offset - params["viscosity"] * (v[i] - v[j])
        )
        external = (-1.0 - 200.0 * np.minimum(x, 0.0)) * np.array([0.0, 1.0])
        v = v + dt * external.at[i].add(force).at[j].add(-force)
        return (x + dt * v, v), None

    (x, _), _ = lax.scan(step, (positions, params["velocities"]), length=steps)
    return np.mean(np.sum((x - target) ** 2, axis=1))


def speech(logits, transcripts):
    batch, length = transcripts.shape
    states = np.zeros((batch, 2 * length + 1), dtype=int).at[:, 1::2].set(transcripts)
    can_skip = np.pad(states[:, 2:] != states[:, :-2], ((0, 0), (2, 0)))
    emissions = np.einsum("tba,bsa->tbs", nn.log_softmax(logits), nn.one_hot(states, logits.shape[2]))

    def step(alpha, emission):
        padded = np.pad(alpha, ((0, 0), (2, 0)), constant_values=-1e30)
        moved, skipped = padded[:, 1:-1], np.where(can_skip, padded[:, :-2], -1e30)
        top = lax.stop_gradient(np.maximum(alpha, np.maximum(moved, skipped)))
        total = np.exp(alpha - top) + np.exp(moved - top) + np.exp(skipped - top)
        return top + np.log(total) + emission, None

    alpha, _ = lax.scan(step, emissions[0].at[:, 2:].set(-1e30), emissions[1:])
    return -np.logaddexp(alpha[:, -1], alpha[:, -2]).mean()


def flash(params, feed, temperature, pressure, observed):
    A, B, C = params["antoine"]
    ideal = np.exp(A - B / (temperature[:, None] + C)) / pressure[:, None]
    interaction = np.fill_diagonal(np.exp(-params["energies"]), 1.0, inplace=False)

    @jax.checkpoint  # computing a step again is faster than storing its intermediates
    def step(state, _):
        liquid, vaporised, change = state
        mixed = liquid @ interaction.T
        excess = ideal * np.exp(1.0 - (liquid / mixed) @ interaction) / mixed - 1.0
        ratio = excess / (1.0 + vaporised[:, None] * excess)
        newton = (feed * ratio).sum(axis=1) / (feed * ratio**2).sum(axis=1)
        vaporised = np.clip(vaporised + newton, 0.0, 1.0)
        updated = feed / (1.0 + vaporised[:, None] * excess)
        updated /= updated.sum(axis=1, keepdims=True)
        new = updated, vaporised, np.abs(lax.stop_gradient(updated - liquid)).max()
        return jax.tree.map(lambda moved, kept: np.where(change < 1e-8, kept, moved), new, state), None

    start = feed, np.full(len(feed), 0.5), 1.0
    (liquid, _, _), _ = lax.scan(step, start, length=FLASH_LIMIT)
    return np.mean((liquid - observed) ** 2)


def spectrogram(signal, size):
    """Joins shifted copies of the hops, which needs no gather."""
    hop = size // 4
    hops = signal[: len(signal) // hop * hop].reshape(-1, hop)
    frames = np.hstack([hops[k : len(hops) - 3 + k] for k in range(4)])
    return np.abs(np.fft.rfft(frames * numpy.hanning(size)))


def synthesiser(params, recording):
    n, rate = len(recording), 16_000
    t = numpy.arange(n) / rate
    # The knots are evenly spaced and known, so the search of `np.interp` is done while tracing.
    place = numpy.linspace(0.0, len(params["pitch"]) - 1, n)
    left = numpy.minimum(place.astype(int), len(params["pitch"]) - 2)
    pitch = params["pitch"][left] + (place - left) * np.diff(params["pitch"])[left]
    phase = 2.0 * np.pi * np.cumsum(pitch) / rate
    amplitudes, decays = params["partials"].T
    orders = np.arange(1, len(decays) + 1)
    dry = amplitudes @ (np.exp(-decays[:, None] * t) * np.sin(orders[:, None] * phase))
    wet = np.fft.irfft(np.fft.rfft(dry, 2 * n) * np.fft.rfft(params["room"], 2 * n))[:n]
    loss = 0.0
    for size in (64, 256, 1024):
        made, heard = spectrogram(dry + wet, size), spectrogram(recording, size)
        loss += np.linalg.norm(made - heard) / np.linalg.norm(heard)
        loss += np.mean(np.abs(np.log(made + 0.01) - np.log(heard + 0.01)))
    return loss


def link_transform(angle, link):
    offset, length, twist = link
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
    def extend(pose, transform):
        pose = pose @ transform
        return pose, pose[:3, 3]

    def waypoint(joints, goal):
        pose, points = lax.scan(extend, np.eye(4), jax.vmap(link_transform)(joints, links), unroll=True)
        clearance = np.linalg.norm(obstacles[:, :3] - points[:, None], axis=2) - obstacles[:, 3]
        collision = 10.0 * np.sum(nn.relu(0.1 - clearance.min(axis=1)) ** 2)
        return collision + np.sum((pose[:3, 3] - goal) ** 2) + 0.1 * (1.0 + pose[2, 2])

    return 0.1 * np.sum(np.diff(angles, n=2, axis=0) ** 2) + np.sum(jax.vmap(waypoint)(angles, path))


def seismic(velocity, sponge, wavelet, receivers, observed):
    dt, dx = 1e-3, 10.0
    courant = (velocity * dt / dx) ** 2
    source = velocity.shape[1] // 2

    def step(state, pulse):
        previous, u = state
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4.0 * u[1:-1, 1:-1]
        following = sponge * (2.0 * u - previous + courant * np.pad(laplacian, 1)).at[2, source].add(pulse)
        return (sponge * u, following), following[2, receivers]

    _, traces = lax.scan(step, (np.zeros_like(velocity), np.zeros_like(velocity)), wavelet)
    return 0.5 * np.sum((traces - observed) ** 2)


def survival(beta, X, days, died):
    n = len(days)
    # XLA sorts one array of integers much faster than keys with values, so each key carries its row.
    days, order = np.divmod(np.sort(days * n + np.arange(n), stable=False), n)
    score = (X @ beta)[order]
    score -= lax.stop_gradient(score.max())
    at_risk = lax.cumsum(np.exp(score), reverse=True)
    first_tied = lax.cummax(np.where(days != np.roll(days, 1), np.arange(n), 0))
    return -np.mean(score - np.log(at_risk[first_tied]), where=died[order]) + 0.01 * beta @ beta


def volatility(theta, returns):
    mean, omega, alpha, gamma, beta = theta
    shocks = returns - mean
    news = omega + (alpha + gamma * (shocks < 0.0)) * shocks**2
    _, variance = lax.scan(lambda variance, new: (new + beta * variance, variance), shocks.var(), news)
    return 0.5 * np.sum(np.log(2.0 * np.pi * variance) + shocks**2 / variance)
