"""Rainfall, rivers and pipes."""

import math
from dataclasses import dataclass

import numpy as np


def s_curve(t, base):
    if t <= 0:
        return 0
    elif t < base:
        return (t / base) ** 2.5
    return 1


def gr4j_nash_sutcliffe(params, rain, pet, observed):
    """Efficiency of a daily two-store runoff model."""
    x1, x2, x3, x4 = params
    nuh = int(math.ceil(x4))
    ordinates = [s_curve(t + 1, x4) - s_curve(t, x4) for t in range(nuh)]
    uh = [0.0] * nuh
    store, routing = 0.6 * x1, 0.7 * x3
    flows = []
    for P, E in zip(rain, pet):
        if P > E:
            scaled = math.tanh(min((P - E) / x1, 13))
            filled = x1 * (1 - (store / x1) ** 2) * scaled / (1 + store / x1 * scaled)
            store += filled
            excess = P - E - filled
        else:
            scaled = math.tanh((E - P) / x1)
            store -= store * (2 - store / x1) * scaled / (1 + (1 - store / x1) * scaled)
            excess = 0
        percolation = store * (1 - pow(1 + (store / 2.25 / x1) ** 4, -0.25))
        store -= percolation
        for i in range(nuh - 1):
            uh[i] = uh[i + 1] + ordinates[i] * (excess + percolation)
        uh[-1] = ordinates[-1] * (excess + percolation)
        exchange = x2 * (routing / x3) ** 3.5
        routing = max(0, routing + 0.9 * uh[0] + exchange)
        released = routing - routing / (1 + (routing / x3) ** 4) ** 0.25
        routing -= released
        flows.append(released + max(0, 0.1 * uh[0] + exchange))
    residual = np.asarray(flows) - observed
    return 1 - np.mean(residual**2) / np.var(observed)


def gr4j_nash_sutcliffe_case(rng, n):
    days = 3 * n
    return dict(
        params=(120.0, 0.4, 35.0, 2.4),
        rain=rng.gamma(1.0, 5.0, days),
        pet=rng.uniform(1, 4, days),
        observed=rng.uniform(0.5, 3, days),
    ), ["params", "rain"]


class Reach:
    def __init__(self, k, x, tributaries=()):
        self.k, self.x = k, x
        self.tributaries = list(tributaries)

    def coefficients(self, dt):
        d = 2 * self.k * (1 - self.x) + dt
        return (dt - 2 * self.k * self.x) / d, (dt + 2 * self.k * self.x) / d, 1 - 2 * dt / d

    def outflow(self, lateral, dt):
        inflow = lateral.copy()
        for upstream in self.tributaries:
            inflow += upstream.outflow(lateral, dt)
        c0, c1, c2 = self.coefficients(dt)
        out = np.empty_like(inflow)
        out[0] = inflow[0]
        for t in range(1, inflow.size):
            out[t] = c0 * inflow[t] + c1 * inflow[t - 1] + c2 * out[t - 1]
        return out


def muskingum_flood_peak(outlet, storm, dt=1.0):
    hydrograph = outlet.outflow(storm, dt)
    peak = hydrograph.argmax()
    return hydrograph[peak] + 0.01 * np.trapezoid(hydrograph[: peak + 1], dx=dt)


def muskingum_flood_peak_case(rng, n):
    outlet = Reach(2.0, 0.2, [Reach(1.5, 0.1, [Reach(1.1, 0.25)]), Reach(0.9, 0.15)])
    storm = 1 + 5 * np.hanning(3 * n) * rng.uniform(0.8, 1.2, 3 * n)
    return dict(outlet=outlet, storm=storm), ["outlet", "storm"]


@dataclass
class Pipe:
    resistance: float
    flow: float

    @property
    def head_loss(self):
        return math.copysign(self.resistance * abs(self.flow) ** 1.852, self.flow)


def hardy_cross_power(diameters, lengths, demand, tol=1e-13):
    """Power lost in a two-loop water main."""
    guess = dict(AB=0.6, BC=0.4, AD=0.4, DC=0.6, BD=0.2)
    pipes = {
        name: Pipe(length / d**4.87, share * demand)
        for (name, share), d, length in zip(guess.items(), diameters, lengths)
    }
    loops = [{"AB": 1, "BD": 1, "AD": -1}, {"BC": 1, "DC": -1, "BD": -1}]
    worst = float("inf")
    while worst > tol:
        worst = 0.0
        for loop in loops:
            imbalance = sum(sign * pipes[name].head_loss for name, sign in loop.items())
            stiffness = 1.852 * sum(pipes[name].head_loss / pipes[name].flow for name in loop)
            correction = -imbalance / stiffness
            for name, sign in loop.items():
                pipes[name].flow += sign * correction
            worst = max(worst, abs(correction))
    return 9.81 * sum(p.flow * p.head_loss for p in pipes.values())


def hardy_cross_power_case(rng, n):
    diameters = np.array([1.3, 0.9, 0.9, 1.2, 0.8]) + rng.uniform(-0.03, 0.03, 5)
    args = dict(diameters=diameters, lengths=rng.uniform(1, 1.5, 5), demand=0.2 * n)
    return args, ["diameters", "demand"]
