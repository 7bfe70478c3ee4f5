"""Stars, galaxies and the expanding universe."""

from collections import namedtuple

import numpy as np

C_KM_S = 299792.458


class FlatCosmology:
    def __init__(self, H0, Om0):
        self.H0 = H0
        self.Om0 = Om0

    @property
    def hubble_distance(self):
        return C_KM_S / self.H0

    def dark_energy(self, z):
        return 1.0

    def inv_efunc(self, z):
        return (self.Om0 * (1 + z) ** 3 + (1 - self.Om0) * self.dark_energy(z)) ** -0.5

    def distmod(self, z):
        nodes, weights = np.polynomial.legendre.leggauss(8)
        comoving = 0.5 * z * (self.inv_efunc(0.5 * np.multiply.outer(z, nodes + 1)) @ weights)
        return 5 * np.log10(self.hubble_distance * (1 + z) * comoving) + 25


class EvolvingCosmology(FlatCosmology):
    def __init__(self, *args, w0=-1.0, wa=0.0, **kwargs):
        super().__init__(*args, **kwargs)
        self.w0, self.wa = w0, wa

    def dark_energy(self, z):
        return (1 + z) ** (3 * (1 + self.w0 + self.wa)) * np.exp(-3 * self.wa * z / (1 + z))


def supernova_chi2(theta, z, mu, cov):
    delta = mu - EvolvingCosmology(**theta).distmod(z)
    return delta.dot(np.linalg.inv(cov)).dot(delta)


def supernova_chi2_case(rng, n):
    z = np.sort(rng.uniform(0.05, 1.2, n))
    mu = FlatCosmology(70.0, 0.3).distmod(z) + rng.normal(0, 0.1, n)
    theta = dict(H0=68.0, Om0=0.32, w0=-0.9, wa=0.2)
    return dict(theta=theta, z=z, mu=mu, cov=0.02 * np.eye(n) + 0.005), ["theta", "z"]


def leapfrog(pos, vel, accel, dt):
    while True:
        vel += 0.5 * dt * accel(pos)
        pos += dt * vel
        vel += 0.5 * dt * accel(pos)
        yield pos, vel


def tidal_stream_width(phase, halo, steps=12):
    """Spread in angular momentum of stars that orbit in a flattened halo with a disc."""

    def accel(xyz):
        x, y, z = xyz.T
        a = -(halo["v0"] ** 2) * xyz / (0.1 + x**2 + y**2 + (z / halo["q"]) ** 2)[:, np.newaxis]
        a[:, 2] /= halo["q"] ** 2
        zb = np.hypot(z, 0.3)
        pull = halo["disc"] * (x * x + y * y + (0.5 + zb) ** 2) ** -1.5
        a[:, :2] -= pull[:, None] * xyz[:, :2]
        a[:, 2] -= pull * z * (0.5 + zb) / zb
        return a

    w = np.array(phase)
    orbit = leapfrog(w[:, :3], w[:, 3:], accel, 0.1)
    history = [np.cross(*next(orbit)) for _ in range(steps)]
    return np.std(history, axis=1).mean()


def tidal_stream_width_case(rng, n):
    phase = [1.0, 0, 0.3, 0, 1.0, 0.2] + 0.1 * rng.normal(size=(n, 6))
    return dict(phase=phase, halo=dict(v0=1.0, q=0.8, disc=0.4)), ["phase", "halo"]


Star = namedtuple("Star", ["x", "y", "flux"])


def moffat_photometry(stars, fwhm, sky, image, beta=2.5):
    """Cash statistic of a crowded field, drawn one postage stamp at a time."""
    model = np.full(image.shape, sky)
    alpha = fwhm / (2 * np.sqrt(2 ** (1 / beta) - 1))
    for star in stars:
        i, j = int(round(star.y)), int(round(star.x))
        box = np.s_[max(i - 2, 0) : i + 3, max(j - 2, 0) : j + 3]
        yy, xx = (axis[box] for axis in np.indices(image.shape))
        psf = (1 + ((xx - star.x) ** 2 + (yy - star.y) ** 2) / alpha**2) ** -beta
        psf /= psf.sum()
        stamp = model[box]
        stamp += star.flux * psf
    good = np.isfinite(image)
    return 2 * (model[good] - image[good] * np.log(model[good])).sum()


def moffat_photometry_case(rng, n):
    image = rng.poisson(4, (2 * n, 2 * n)).astype(float)
    image[1, 2] = np.nan
    stars = [Star(*rng.uniform(1, 2 * n - 2, 2).tolist(), 10.0 + k) for k in range(3)]
    return dict(stars=stars, fwhm=2.2, sky=3.0, image=image), ["stars", "fwhm", "sky"]
