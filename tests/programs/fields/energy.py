"""Batteries, wind farms and power grids."""

import copy
from dataclasses import dataclass, replace

import numpy as np

OCV_FIT = [0.9, -1.4, 1.3, 3.3]


@dataclass(frozen=True)
class Cell:
    capacity: float
    r0: float
    branches: tuple
    soc: float = 0.9
    temperature: float = 25.0

    @property
    def resistance(self):
        return self.r0 * np.exp(-0.02 * (self.temperature - 25))


def parallel_pack_imbalance(cells, load, dt=0.05):
    """Cells in parallel share a terminal voltage, so the weak one ages the rest."""
    cells = list(cells)
    polarisation = [np.zeros(len(cell.branches)) for cell in cells]
    for demand in load:
        emf = np.array([np.polyval(OCV_FIT, c.soc) - p.sum() for c, p in zip(cells, polarisation)])
        conductance = np.reciprocal([c.resistance for c in cells])
        voltage = (emf @ conductance - demand) / conductance.sum()
        if voltage < 3.0:
            break
        for k, current in enumerate((emf - voltage) * conductance):
            cell = cells[k]
            for b, (r, tau) in enumerate(cell.branches):
                polarisation[k][b] += (current * r - polarisation[k][b]) * (1 - np.exp(-dt / tau))
            heating = 20 * current**2 * cell.resistance - 0.5 * (cell.temperature - 25)
            soc = cell.soc - dt * current / cell.capacity
            cells[k] = replace(cell, soc=soc, temperature=cell.temperature + dt * heating)
    return 100 * np.ptp([c.soc for c in cells]) + max(cells, key=lambda c: c.temperature).temperature


def parallel_pack_imbalance_case(rng, n):
    cells = [Cell(rng.uniform(2, 3), rng.uniform(0.08, 0.12), ((0.03, 0.2), (0.05, 1.5))) for _ in range(3)]
    return dict(cells=cells, load=rng.uniform(2, 6, 2 * n)), ["cells", "load"]


def thomas(lower, diag, upper, rhs):
    """Solves a tridiagonal system, overwriting `diag` and `rhs`."""
    for i in range(1, len(diag)):
        w = lower[i - 1] / diag[i - 1]
        diag[i] -= w * upper[i - 1]
        rhs[i] -= w * rhs[i - 1]
    rhs[-1] /= diag[-1]
    i = len(diag) - 2
    while i >= 0:
        rhs[i] = (rhs[i] - upper[i] * rhs[i + 1]) / diag[i]
        i -= 1


def single_particle_voltage(electrode, current, measured, shells=6, dt=0.1):
    state = copy.deepcopy(electrode)
    edges, dr = np.linspace(0, state["radius"], shells + 1, retstep=True)
    volumes = np.diff(edges**3) / 3
    c = state.pop("stoichiometry") * np.ones(shells)
    error = 0.0
    for applied, target in zip(current, measured):
        D = state["diffusivity"] * (1.5 - 0.5 * (c[1:] + c[:-1]))
        link = dt * D * edges[1:-1] ** 2 / dr
        diag = volumes + np.append(link, 0) + np.insert(link, 0, 0)
        c *= volumes
        c[-1] -= dt * applied * edges[-1] ** 2
        thomas(-link, diag, -link, c)
        surface = 1.5 * c[-1] - 0.5 * c[-2]
        exchange = state["rate"] * np.sqrt(surface * (1 - surface))
        overpotential = 0.0514 * np.arcsinh(applied / (2 * exchange))
        state["rate"] *= 1 - 0.1 * overpotential
        error += (np.polyval(OCV_FIT, surface) - overpotential - target) ** 2
    return np.sqrt(error / len(current))


def single_particle_voltage_case(rng, n):
    electrode = dict(radius=1.1, diffusivity=0.4, rate=0.3, stoichiometry=0.8)
    args = dict(electrode=electrode, current=rng.uniform(0.05, 0.2, n), measured=rng.uniform(3.6, 3.9, n))
    return args, ["electrode", "current"]


def wind_farm_yield(layout, induction, rose, spread=0.08):
    """Gaussian wakes, added in quadrature from the most upwind turbine down."""
    total = 0.0
    for degrees, speed, frequency in rose:
        c, s = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        along, across = np.array([[c, s], [-s, c]]) @ layout.T
        order = np.argsort(along)
        inflow = np.empty(len(layout))
        for rank, i in enumerate(order):
            upwind = order[:rank]
            sigma = 0.35 + spread * (along[i] - along[upwind])
            thrust = 4 * induction[upwind] * (1 - induction[upwind])
            deficit = 1 - np.sqrt(1 - thrust / (8 * sigma**2))
            deficit *= np.exp(-0.5 * ((across[i] - across[upwind]) / sigma) ** 2) * inflow[upwind]
            inflow[i] = speed - np.sqrt(np.sum(deficit**2)) if rank else speed
        power = np.select([inflow < 3, inflow < 11], [0, (inflow / 11) ** 3], default=1)
        total += frequency * np.dot(power, 4 * induction * (1 - induction) ** 2)
    return total


def wind_farm_yield_case(rng, n):
    layout = np.c_[3.0 * np.arange(n), rng.uniform(-1, 1, n)]
    rose = [(0, 9.0, 0.5), (170, 11.5, 0.3), (15, 6.0, 0.2)]
    return dict(layout=layout, induction=rng.uniform(0.15, 0.3, n), rose=rose), ["layout", "induction"]
