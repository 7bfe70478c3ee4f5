"""Coatings, lenses and laser cavities."""

import cmath
from functools import reduce

import numpy as np
from numpy import cos, pi, sin


def layer_matrix(index, thickness, wavelength, invariant):
    admittance = cmath.sqrt(index**2 - invariant**2)
    phase = 2 * pi * admittance * thickness / wavelength
    return np.array([[cos(phase), 1j * sin(phase) / admittance], [1j * admittance * sin(phase), cos(phase)]])


def coating_reflectance(thickness, indices, angle, substrate=1.52):
    invariant = sin(np.deg2rad(angle))
    eta0, eta_s = np.sqrt(1 - invariant**2), np.sqrt(substrate**2 - invariant**2)
    spectrum = []
    for wavelength in np.linspace(0.45, 0.65, 5):
        layers = (layer_matrix(n, d, wavelength, invariant) for n, d in zip(indices, thickness))
        B, C = reduce(np.matmul, layers) @ [1, eta_s]
        spectrum += [abs((eta0 * B - C) / (eta0 * B + C)) ** 2]
    return np.mean(spectrum)


def coating_reflectance_case(rng, n):
    indices = np.resize([1.38, 2.3 - 0.02j], n)
    args = dict(thickness=rng.uniform(0.05, 0.12, n), indices=indices, angle=20.0)
    return args, ["thickness", "indices", "angle"]


class Rays:
    __slots__ = ("origin", "direction", "index")

    def __init__(self, heights, tilt):
        self.origin = np.zeros((len(heights), 3))
        self.origin[:, 1] = heights
        self.direction = np.tile([0.0, sin(tilt), cos(tilt)], (len(heights), 1))
        self.index = 1.0

    def advance(self, distance):
        self.origin += distance[..., None] * self.direction
        return self

    def refract(self, curvature, index):
        o, d = self.origin, self.direction
        F = curvature * np.einsum("ij,ij->i", o, o) - 2 * o[:, 2]
        G = d[:, 2] - curvature * np.einsum("ij,ij->i", o, d)
        incidence = np.sqrt(G**2 - curvature * F)
        self.advance(F / (G + incidence))
        normal = np.array([0, 0, 1]) - curvature * o
        ratio = self.index / index
        radicand = 1 - ratio**2 * (1 - incidence**2)
        if np.any(radicand < 0):
            raise ValueError("total internal reflection")
        d *= ratio
        d += (np.sqrt(radicand) - ratio * incidence)[:, None] * normal
        self.index = index


def doublet_spot_size(prescription, heights, tilt):
    rays = Rays(heights, tilt)
    for curvature, gap, index in prescription:
        rays.refract(curvature, index)
        rays.origin[:, 2] -= gap
    y = rays.advance(-rays.origin[:, 2] / rays.direction[:, 2]).origin[:, 1]
    return np.sqrt(np.mean((y - y.mean()) ** 2))


def doublet_spot_size_case(rng, n):
    prescription = np.array([[0.16, 0.6, 1.517], [-0.22, 0.25, 1.649], [-0.07, 9.0, 1.0]])
    return dict(prescription=prescription, heights=rng.uniform(-1, 1, n), tilt=0.02), ["prescription", "tilt"]


class ABCD:
    def __init__(self, a, b, c, d):
        self.a, self.b, self.c, self.d = a, b, c, d

    @classmethod
    def space(cls, length):
        return cls(1, length, 0, 1)

    @staticmethod
    def lens(focal):
        return ABCD(1, 0, -1 / focal, 1)

    def __iter__(self):
        return iter((self.a, self.b, self.c, self.d))

    def __matmul__(self, other):
        a, b, c, d = other
        return ABCD(
            self.a * a + self.b * c, self.a * b + self.b * d, self.c * a + self.d * c, self.c * b + self.d * d
        )

    def __mul__(self, q):
        return (self.a * q + self.b) / (self.c * q + self.d)


def cavity_mode_overlap(gaps, focals, waist, cavity_length=1.0, mirror_radius=2.5):
    system = ABCD.space(0)
    for k, gap in enumerate(gaps):
        system = ABCD.space(gap) @ system
        if k < len(focals):
            system = ABCD.lens(focals[k]) @ system
    q = system * complex(0, pi * waist**2 / 1.064)
    half = ABCD.space(cavity_length)
    A, B, C, D = half @ ABCD.lens(mirror_radius / 2) @ half
    assert -1 < (A + D) / 2 < 1, "unstable cavity"
    mode = 1 / ((D - A) / (2 * B) - 1j * (1 - (A + D) ** 2 / 4) ** 0.5 / abs(B))
    return 4 * q.imag * mode.imag / abs(q.conjugate() - mode) ** 2


def cavity_mode_overlap_case(rng, n):
    args = dict(gaps=rng.uniform(0.2, 0.5, n), focals=rng.uniform(1, 3, n - 1).tolist(), waist=0.6)
    return args | dict(cavity_length=1.1), ["gaps", "focals", "waist", "cavity_length"]
