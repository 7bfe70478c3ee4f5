"""Wings, circuits and nerve cells."""

import abc

import numpy as np
import numpy.linalg as LA


def lifting_line_drag(chord, twist, span, alpha):
    N = len(chord)
    theta = np.linspace(np.pi / (2 * N), np.pi / 2, N)
    modes = np.arange(1, 2 * N, 2)
    mu = chord * np.pi / (2 * span)
    TH, M = np.meshgrid(theta, modes, indexing="ij")
    lhs = np.sin(M * TH) * (1 + M * (mu / np.sin(theta)).reshape(N, 1))
    A = LA.solve(lhs, mu * np.radians(alpha + twist))
    y = -span / 2 * np.cos(theta)
    aspect = span**2 / (2 * np.trapezoid(chord, y))
    CL = np.pi * aspect * A[0]
    CDi = np.pi * aspect * np.inner(modes, A**2)
    return 100 * CDi + (CL - 0.5) ** 2


def lifting_line_drag_case(rng, n):
    args = dict(chord=np.linspace(0.6, 1.2, n), twist=rng.uniform(-2, 0, n), span=9.0, alpha=5.0)
    return args, list(args)


class Element(abc.ABC):
    def __init__(self, a, b, value):
        self.nodes = [a, b]
        self.value = value

    @abc.abstractmethod
    def linearise(self, drop):
        """The current at this voltage, and its slope."""

    def stamp(self, G, rhs, v):
        drop = np.subtract(*v[self.nodes])
        current, g = self.linearise(drop)
        G[np.ix_(self.nodes, self.nodes)] += g * np.array([[1, -1], [-1, 1]])
        np.add.at(rhs, self.nodes, [g * drop - current, current - g * drop])


class Resistor(Element):
    def linearise(self, drop):
        return drop / self.value, 1 / self.value


class Diode(Element):
    def linearise(self, drop):
        growth = self.value * np.exp(drop / 0.2)
        return growth - self.value, growth / 0.2


def diode_ladder_output(resistances, saturation, drive):
    netlist = []
    for node, r in enumerate(resistances, start=1):
        netlist.extend([Resistor(node, node + 1, r), Diode(node + 1, 0, saturation)])
    size = 1 + max(max(element.nodes) for element in netlist)
    v = np.zeros(size)
    G, rhs = np.empty((size, size)), np.empty(size)
    for iteration in range(100):
        G.fill(0)
        rhs[:] = 0
        rhs[1] = drive
        for element in netlist:
            element.stamp(G, rhs, v)
        step = LA.solve(G[1:, 1:], rhs[1:]) - v[1:]
        v[1:] += step.clip(-0.3, 0.3)
        if np.allclose(step, 0, atol=1e-12):
            break
    else:
        raise RuntimeError("no operating point")
    return v[-1]


def diode_ladder_output_case(rng, n):
    args = dict(resistances=rng.uniform(0.2, 0.6, n), saturation=0.05, drive=1.2)
    return args, list(args)


GATES = {
    "m": (lambda V: 0.1 * (V + 40) / -np.expm1(-(V + 40) / 10), lambda V: 4 * np.exp(-(V + 65) / 18)),
    "h": (lambda V: 0.07 * np.exp(-(V + 65) / 20), lambda V: 1 / (1 + np.exp(-(V + 35) / 10))),
    "n": (lambda V: 0.01 * (V + 55) / -np.expm1(-(V + 55) / 10), lambda V: 0.125 * np.exp(-(V + 65) / 80)),
}


def hodgkin_huxley_cable(g, stimulus, coupling, steps=25, dt=0.04, verbose=True):
    V = np.full_like(stimulus, -65.0)
    gate = {name: alpha(V) / (alpha(V) + beta(V)) for name, (alpha, beta) in GATES.items()}
    trace = np.empty((0, V.size))
    for step in range(steps):
        for name, x in gate.items():
            alpha, beta = (rate(V) for rate in GATES[name])
            x += dt * (alpha * (1 - x) - beta * x)
        ionic = g["Na"] * gate["m"] ** 3 * gate["h"] * (V - 50) + g["K"] * gate["n"] ** 4 * (V + 77)
        axial = np.diff(np.pad(V, 1, mode="edge"), n=2)
        V += dt * (stimulus - ionic - g["leak"] * (V + 54.4) + coupling * axial)
        if step % 8 == 0:
            trace = np.vstack((trace, V))
            if verbose:
                print(f"t = {step * dt:.2f} ms, {np.count_nonzero(V > -60)} compartments depolarised")
    return np.logaddexp(0, (trace + 60) / 5).mean()


def hodgkin_huxley_cable_case(rng, n):
    args = dict(g={"Na": 120.0, "K": 36.0, "leak": 0.3}, stimulus=rng.uniform(0, 15, n), coupling=0.8)
    return args, list(args)
