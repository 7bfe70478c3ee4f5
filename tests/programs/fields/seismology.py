"""Waves in the ground, and what they do to buildings."""

import heapq
import math

import numpy as np


def ricker(t, frequency):
    arg = (np.pi * frequency * (t - 1 / frequency)) ** 2
    return (1 - 2 * arg) * np.exp(-arg)


def waveform_misfit(velocity, frequency, observed, receivers, dt=0.2):
    """Acoustic waves on a grid, with three rotating time levels and a sponge at the edges."""
    nz, nx = velocity.shape
    u = np.zeros((3, nz + 2, nx + 2))
    sponge = np.pad(np.ones((nz - 2, nx - 2)), 2, constant_values=0.9)
    courant = (velocity * dt) ** 2
    traces = np.zeros_like(observed)
    inner = (slice(1, -1), slice(1, -1))
    for it in range(observed.shape[0]):
        old, now, new = u[(it - 1) % 3], u[it % 3], u[(it + 1) % 3]
        lap = now[2:, 1:-1] + now[:-2, 1:-1]
        lap += now[1:-1, 2:] + now[1:-1, :-2]
        lap -= 4 * now[inner]
        np.multiply(courant, lap, out=new[inner])
        new += 2 * now - old
        new[2, nx // 2] += ricker(it * dt, frequency)
        u *= sponge
        traces[it] = new[1, receivers]
    return 0.5 * np.linalg.norm(traces - observed) ** 2


def waveform_misfit_case(rng, n):
    return dict(
        velocity=rng.uniform(1.5, 2.5, (n, n + 2)),
        frequency=0.8,
        observed=0.1 * rng.normal(size=(3 * n, 3)),
        receivers=[1, 3, n],
    ), ["velocity", "frequency"]


def first_arrivals(slowness, source):
    times = np.full(slowness.shape, np.inf)
    times[source] = 0.0
    heap, done = [(0.0, source)], set()
    while heap:
        t, cell = heapq.heappop(heap)
        if cell in done:
            continue
        done.add(cell)
        for di in (-1, 0, 1):
            for dj in (-1, 0, 1):
                i, j = cell[0] + di, cell[1] + dj
                if not (0 <= i < times.shape[0] and 0 <= j < times.shape[1]) or (i, j) in done:
                    continue
                arrival = t + math.hypot(di, dj) * (slowness[cell] + slowness[i, j]) / 2
                if arrival < times[i, j]:
                    times[i, j] = arrival
                    heapq.heappush(heap, (arrival, (i, j)))
    return times


def crosshole_tomography(slowness, picks, smoothing=0.1):
    misfit = 0.0
    for depth, picked in picks.items():
        misfit += np.sum((first_arrivals(slowness, (depth, 0))[:, -1] - picked) ** 2)
    return misfit + smoothing * sum((g**2).sum() for g in np.gradient(slowness))


def crosshole_tomography_case(rng, n):
    picks = {depth: rng.uniform(2, 4, n) for depth in (0, n - 2)}
    return dict(slowness=rng.uniform(0.5, 1.0, (n, 4)), picks=picks), ["slowness"]


class Oscillator:
    """One storey with a bilinear spring that yields."""

    hardening = 0.1

    def __init__(self, period, damping, strength):
        omega = 2 * math.pi / period
        self.k, self.c, self.strength = omega**2, 2 * damping * omega, strength
        self.reset()

    def reset(self):
        self.u = self.v = self.plastic = self.dissipated = 0

    def force(self):
        trial = self.k * (self.u - self.plastic)
        if (over := abs(trial) - self.strength) > 0:
            slip = np.sign(trial) * over / self.k
            self.plastic += slip
            self.dissipated += self.strength * abs(slip)
            trial -= self.k * slip
        return (1 - self.hardening) * trial + self.hardening * self.k * self.u

    def respond(self, ground, dt):
        for a in ground:
            self.v -= dt * (a + self.c * self.v + self.force())
            self.u += dt * self.v
            yield self.u


def park_ang_damage(period, damping, strength, records, dt=0.05):
    building = Oscillator(period, damping, strength)
    damage = np.zeros(len(records))
    for k, record in enumerate(records):
        building.reset()
        peak = max(map(abs, building.respond(record, dt)))
        damage[k] = peak / 0.2 + 0.15 * building.dissipated / (strength * 0.2)
    return np.median(damage) + 0.1 * damage.max()


def park_ang_damage_case(rng, n):
    args = dict(period=0.9, damping=0.05, strength=0.6, records=3 * rng.normal(size=(3, 5 * n)))
    return args, list(args)
