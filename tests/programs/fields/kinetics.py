"""Reactors and separations."""

import math
from collections import defaultdict
from functools import reduce
from operator import mul

import numpy as np

R = 8.314e-3  # kJ / (mol K)


class Reaction:
    def __init__(self, equation, log_a, barrier):
        left, right = equation.split("->")
        self.reactants = [s.strip() for s in left.split("+")]
        self.products = [s.strip() for s in right.split("+")]
        self.log_a, self.barrier = log_a, barrier

    def __call__(self, conc, T):
        k = math.exp(self.log_a - self.barrier / (R * T))
        return reduce(mul, (conc[s] for s in self.reactants), k)


def batch_selectivity(log_a, barriers, T, feed, steps):
    equations = ["A + B -> C", "C -> A + B", "C + B -> D", "A + A -> E"]
    mechanism = list(map(Reaction, equations, log_a, barriers))
    conc = defaultdict(float, feed)
    for _ in range(steps):
        change = defaultdict(float)
        for reaction in mechanism:
            rate = reaction(conc, T)
            for species in reaction.reactants:
                change[species] -= rate
            for species in reaction.products:
                change[species] += rate
        for species, rate in change.items():
            conc[species] += 0.05 * rate
    return conc["C"] / (conc["D"] + conc["E"] + 0.1)


def batch_selectivity_case(rng, n):
    return dict(
        log_a=rng.uniform(3, 4, 4),
        barriers=[9.0, 14.0, 12.0, 13.0],
        T=330.0,
        feed=dict(A=1.0, B=1.4),
        steps=3 * n,
    ), ["log_a", "barriers", "T", "feed"]


class NoConvergence(RuntimeError):
    pass


def newton(system, y, iterations):
    for _ in range(iterations):
        residual, jacobian = system(y)
        step = np.linalg.solve(jacobian, -residual)
        y = y + step
        if np.abs(step).max() < 1e-12:
            return y
    raise NoConvergence


def robertson_backward_euler(k, times, iterations=6):
    """A stiff autocatalytic system; the step is halved wherever Newton's method stalls."""
    k1, k2, k3 = k

    def advance(old, h):
        def system(y):
            a, b, c = y
            rhs = np.array([-k1 * a + k3 * b * c, k1 * a - k3 * b * c - k2 * b**2, k2 * b**2])
            J = np.zeros((3, 3))
            J[0] = -k1, k3 * c, k3 * b
            J[2, 1] = 2 * k2 * b
            J[1] = -J[0] - J[2]
            return y - old - h * rhs, np.eye(3) - h * J

        try:
            return newton(system, old, iterations)
        except NoConvergence:
            return advance(advance(old, h / 2), h / 2)

    y = np.array([1, 0, 0])
    for h in np.diff(times):
        y = advance(y, h)
    return y[2]


def robertson_backward_euler_case(rng, n):
    return dict(k=np.array([0.4, 30.0, 10.0]) * rng.uniform(0.9, 1.1, 3), times=np.linspace(0, 3, n)), ["k"]


def wilson_gamma(x, energies, volumes, T):
    lam = volumes[None, :] / volumes[:, None] * np.exp(-energies / (R * T))
    np.fill_diagonal(lam, 1.0)
    s = lam @ x
    return np.exp(1 - np.log(s) - (x / s) @ lam)


def flash_vapour_fraction(z, antoine, energies, volumes, T, P):
    z = z / np.sum(z)
    A, B, C = np.transpose(antoine)
    psat = 10 ** (A - B / (T + C))
    x, V = z, 0.5
    for outer in range(25):
        K = wilson_gamma(x, energies, volumes, T) * psat / P
        if (z * K).sum() <= 1:
            return 0.0
        if (z / K).sum() <= 1:
            return 1.0
        for inner in range(5):
            terms = (K - 1) / (1 + V * (K - 1))
            V = np.clip(V + (z @ terms) / (z @ np.square(terms)), 0, 1)
        x = z / (1 + V * (K - 1))
    return V


def flash_vapour_fraction_case(rng, n):
    antoine = np.column_stack([np.linspace(4.8, 3.3, n), np.full(n, 1200.0), np.full(n, -50.0)])
    return dict(
        z=rng.uniform(0.8, 1.2, n),
        antoine=antoine,
        energies=rng.uniform(0, 0.3, (n, n)),
        volumes=rng.uniform(0.8, 1.2, n),
        T=350.0,
        P=1.1,
    ), ["z", "antoine", "energies", "T", "P"]
