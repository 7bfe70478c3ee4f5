"""Air, ice and carbon."""

import contextlib
import functools
import logging

import numpy as np

log = logging.getLogger(__name__)
SIGMA = 5.67e-8


def takes_celsius(func):
    @functools.wraps(func)
    def converted(temperature, *args, **kwargs):
        return func(np.asarray(temperature) + 273.15, *args, **kwargs)

    return converted


@takes_celsius
def emission(temperature, emissivity=1.0):
    return emissivity * SIGMA * temperature**4


def convective_adjustment(T, lapse):
    for k in range(len(T) - 1):
        pair = T[k : k + 2]
        if pair[0] - pair[1] > lapse:
            pair[:] = pair.mean() + np.array([0.5, -0.5]) * lapse


def grey_column_warming(optical_depth, albedo, T, days=6):
    """Steps a radiative-convective column in place, and returns the surface temperature."""
    transmitted = np.exp(-optical_depth)
    for day in range(days):
        source = emission(T[1:], emissivity=1 - transmitted)
        up, down = np.zeros((2, len(T)))
        up[0] = emission(T[0])
        for k, (t, b) in enumerate(zip(transmitted, source)):
            up[k + 1] = up[k] * t + b
        for k in range(len(source))[::-1]:
            down[k] = down[k + 1] * transmitted[k] + source[k]
        net = up - down
        T[0] += 0.02 * (340 * (1 - albedo) - net[0])
        T[1:] -= 0.05 * np.diff(net)
        convective_adjustment(T, 9.0)
        log.debug("day %d: imbalance %.2f", day, net[-1])
    return T[0]


def grey_column_warming_case(rng, n):
    args = dict(optical_depth=rng.uniform(0.1, 0.4, n), albedo=0.3, T=15 - 8.0 * np.arange(n + 1))
    return args, list(args)


def glacier_volume(bed, equilibrium_line, softness, years, dx=1.0):
    """A shallow-ice flowline, with the time step set by stability."""
    H = np.maximum(0, 1 - np.linspace(-0.8, 1.3, bed.size) ** 2)
    flux = np.zeros(bed.size + 1)
    t = 0
    while t < years:
        surface = bed + H
        slope = np.diff(surface) / dx
        D = softness * (0.5 * (H[:-1] + H[1:])) ** 5 * slope**2
        dt = min(0.1 * dx**2 / D.max(), 0.37, years - t)
        flux[1:-1] = -D * slope
        balance = np.minimum(0.2 * (surface - equilibrium_line), 0.15)
        H += dt * (balance - np.diff(flux) / dx)
        H[H < 0] = 0
        t += dt
    return H.sum() * dx


def glacier_volume_case(rng, n):
    bed = np.linspace(3, 0, 2 * n) + 0.05 * rng.normal(size=2 * n)
    args = dict(bed=bed, equilibrium_line=2.1, softness=1.5, years=2.0)
    return args, ["bed", "equilibrium_line", "softness"]


class ImpulseResponse:
    shares = np.array([0.22, 0.22, 0.28, 0.28])
    lifetimes = np.array([1e6, 394.0, 36.5, 4.3])

    def __init__(self, config):
        for key, value in config.items():
            setattr(self, key, value)

    @contextlib.contextmanager
    def scaled(self, name, factor):
        original = getattr(self, name)
        setattr(self, name, original * factor)
        try:
            yield self
        finally:
            setattr(self, name, original)

    def run(self, emissions):
        pools, boxes = np.zeros(4), np.zeros(2)
        for emitted in emissions:
            stretch = np.exp(self.feedback * boxes.sum())
            pools = pools * np.exp(-10 / (stretch * self.lifetimes)) + self.shares * emitted
            forcing = 3.7 * np.log2(1 + pools.sum() / 280)
            boxes += (self.sensitivity * forcing - boxes) * (1 - np.exp(-10 / self.response_times))
        return np.convolve(boxes, [1, 1], "valid")[0]


def warming_risk(config, emissions):
    model = ImpulseResponse(config)
    with model.scaled("sensitivity", 1.5), model.scaled("feedback", 2):
        high = model.run(emissions)
    return 0.8 * model.run(emissions) ** 2 + 0.2 * high**2


def warming_risk_case(rng, n):
    config = dict(sensitivity=np.array([0.33, 0.41]), response_times=np.array([239.0, 4.1]), feedback=0.2)
    return dict(config=config, emissions=rng.uniform(20, 50, n)), ["config", "emissions"]
