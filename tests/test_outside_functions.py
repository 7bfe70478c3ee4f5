"""Functions of other scientific packages, called in place with their input checks and decorators."""

import filterpy.gh
import filterpy.kalman
import fluids
import matplotlib.bezier
import matplotlib.colors
import matplotlib.mlab
import numpy as np
import pvlib
import pytest
import scipy.optimize
import scipy.signal
import scipy.spatial
import scipy.stats
import sklearn.covariance
import sklearn.metrics
import sklearn.preprocessing
import statsmodels.api as sm
from harness import verify_call
from rules.samples import sample
from sklearn.gaussian_process import kernels
from statsmodels.distributions.copula.api import ClaytonCopula
from statsmodels.tsa.statespace.tools import constrain_stationary_univariate

SERIES, OTHER_SERIES, LONG_SERIES, TRIPLE = sample(12), sample(12), sample(64), sample(3)
TABLE, OTHER_TABLE = sample(12, 3), sample(4, 3)
LABELS = np.array([0, 1, 1, 0, 1, 0, 0, 1, 1, 1, 0, 1])
COUNTS = np.array([0, 3, 1, 0, 7, 2, 0, 1, 4, 1, 0, 9])
COVARIANCE = np.array([[2.0, 0.3], [0.3, 1.0]])
ANGLES = np.array([12.0, 38.0, 71.0])
IRRADIANCE = np.array([250.0, 600.0, 950.0])

LOGIT = sm.Logit(LABELS, TABLE)
NEGATIVE_BINOMIAL = sm.NegativeBinomial(COUNTS, TABLE)
GAMMA_REGRESSION = sm.GLM(SERIES, TABLE, family=sm.families.Gamma(sm.families.links.Log()))

CALLS = {}


def at(*values):
    def register(f):
        CALLS[f.__name__] = f, values
        return f

    return register


@at(SERIES)
def scipy_rosen(x):
    return scipy.optimize.rosen(x)


@at(SERIES, OTHER_SERIES)
def scipy_entropy(p, q):
    return scipy.stats.entropy(p, q)


@at(TABLE)
def scipy_skew(x):
    return scipy.stats.skew(x, bias=False)


@at(0.4, SERIES)
def scipy_boxcox_llf(power, data):
    return scipy.stats.boxcox_llf(power, data)


@at(SERIES, 1.7, 0.8)
def scipy_weibull_logpdf(x, shape, scale):
    return scipy.stats.weibull_min.logpdf(x, shape, scale=scale)


@at(LONG_SERIES)
def scipy_welch(x):
    return scipy.signal.welch(x, fs=10.0, nperseg=16)[1]


@at(SERIES)
def scipy_savgol_filter(x):
    return scipy.signal.savgol_filter(x, 5, 2)


@at(SERIES, OTHER_SERIES)
def scipy_jensenshannon(p, q):
    return scipy.spatial.distance.jensenshannon(p, q)


@at(TABLE, OTHER_TABLE, 0.7)
def sklearn_rbf_kernel(x, y, gamma):
    return sklearn.metrics.pairwise.rbf_kernel(x, y, gamma=gamma)


@at(TABLE, OTHER_TABLE)
def sklearn_cosine_similarity(x, y):
    return sklearn.metrics.pairwise.cosine_similarity(x, y)


@at(SERIES)
def sklearn_log_loss(p):
    return sklearn.metrics.log_loss(LABELS, p)


@at(SERIES, OTHER_SERIES)
def sklearn_tweedie_deviance(observed, predicted):
    return sklearn.metrics.mean_tweedie_deviance(observed, predicted, power=1.5)


@at(OTHER_TABLE, TRIPLE)
def sklearn_matern(x, lengths):
    return kernels.Matern(length_scale=lengths, nu=2.5)(x)


@at(TABLE)
def sklearn_ledoit_wolf(x):
    return sklearn.covariance.ledoit_wolf(x * np.array([1.0, 3.0, 9.0]))


@at(TABLE)
def sklearn_scale(x):
    return sklearn.preprocessing.scale(x)


@at(OTHER_TABLE)
def matplotlib_rgb_to_hsv(colours):
    return matplotlib.colors.rgb_to_hsv(colours)


@at(LONG_SERIES)
def matplotlib_psd(x):
    return matplotlib.mlab.psd(x, NFFT=16, Fs=10.0, detrend="linear", noverlap=8)[0]


@at(OTHER_TABLE, TRIPLE)
def matplotlib_bezier(points, t):
    return matplotlib.bezier.BezierSegment(points)(t)


@at(TRIPLE)
def statsmodels_logit(params):
    return LOGIT.loglike(params)


@at(sample(4))
def statsmodels_negative_binomial(params):
    return NEGATIVE_BINOMIAL.loglike(params)


@at(TRIPLE)
def statsmodels_gamma_regression(params):
    return GAMMA_REGRESSION.loglike(params)


@at(LONG_SERIES)
def statsmodels_acf(x):
    return sm.tsa.acf(x, nlags=5)


@at(SERIES, 100.0)
def statsmodels_hpfilter(x, smoothing):
    return tuple(sm.tsa.filters.hpfilter(x, smoothing))


@at(TRIPLE)
def statsmodels_stationary_coefficients(x):
    return constrain_stationary_univariate(x)


@at(sample(5, 2), 1.8)
def statsmodels_clayton_copula(u, theta):
    return ClaytonCopula().logpdf(u, args=(theta,))


@at(30.0, 170.0, IRRADIANCE, ANGLES)
def pvlib_haydavies(tilt, azimuth, direct, zenith):
    return pvlib.irradiance.haydavies(tilt, azimuth, 100.0, direct, 1360.0, zenith, 150.0)


@at(ANGLES, 1.5)
def pvlib_incidence_modifier(angle, index):
    return pvlib.iam.physical(angle, n=index)


@at(IRRADIANCE, ANGLES)
def pvlib_desoto(irradiance, temperature):
    return pvlib.pvsystem.calcparams_desoto(irradiance, temperature, 0.004, 2.6, 5.1, 8e-10, 380.0, 1.06)


@at(np.array([5.0, 30.0, 50.0]), 5.1, 1.06, 2.6)
def pvlib_diode_current(voltage, photocurrent, resistance, thermal_voltage):
    return pvlib.pvsystem.i_from_v(voltage, photocurrent, 8e-10, resistance, 380.0, thermal_voltage)


@at(ANGLES, 0.15, 1.4)
def pvlib_clear_sky(elevation, aerosol, water):
    return dict(pvlib.clearsky.simplified_solis(elevation, aerosol, water))


@at(IRRADIANCE, 900.0)
def pvlib_inverter(power, limit):
    return pvlib.inverter.pvwatts(power, limit)


@at(sample(2), COVARIANCE, sample(2), 0.5 * COVARIANCE)
def filterpy_update(x, covariance, z, noise):
    return filterpy.kalman.update(
        x, covariance, z, noise, np.array([[1.0, 0.2], [0.0, 1.0]]), return_all=True
    )


@at(sample(6), 0.4, 0.1)
def filterpy_kalman_filter(readings, noise, step):
    kalman = filterpy.kalman.KalmanFilter(dim_x=2, dim_z=1)
    kalman.F, kalman.H = np.array([[1.0, step], [0.0, 1.0]]), np.array([[1.0, 0.0]])
    kalman.R *= noise
    return kalman.batch_filter(readings)


@at(sample(2), COVARIANCE)
def filterpy_unscented_transform(x, covariance):
    points = filterpy.kalman.MerweScaledSigmaPoints(2, alpha=0.5, beta=2.0, kappa=1.0)
    return filterpy.kalman.unscented_transform(
        np.sin(points.sigma_points(x, covariance)), points.Wm, points.Wc
    )


@at(SERIES, 0.6, 0.1)
def filterpy_gh_filter(data, g, h):
    return filterpy.gh.GHFilter(x=0.0, dx=0.1, dt=1.0, g=g, h=h).batch_filter(data)


@at(1.0, 1.0)
def fluids_colebrook(speed, roughness):
    return fluids.friction.Colebrook(1e5 * speed, 1e-3 * roughness)


@at(1.0, 2.6)
def fluids_terminal_velocity(millimetres, density):
    return fluids.drag.v_terminal(1e-3 * millimetres, 1e3 * density, 1000.0, 1e-3)


@at(5.0, 3.0)
def fluids_standard_atmosphere(kilometres, warming):
    air = fluids.atmosphere.ATMOSPHERE_1976(1e3 * kilometres, warming)
    return air.T, air.rho, air.v_sonic


@at(0.6, 0.1, 0.05)
def fluids_friedel(flow, quality, diameter):
    return fluids.two_phase.Friedel(flow, quality, 915.0, 2.67, 180e-6, 14e-6, 0.0487, diameter)


@at(11.3, 0.5, 9.0)
def fluids_isothermal_gas(density, diameter, bars):
    return fluids.compressible.isothermal_gas(density, 0.00185, P1=1e6, P2=1e5 * bars, L=1000.0, D=diameter)


@pytest.mark.parametrize("name", CALLS)
def test_outside_function(name):
    f, values = CALLS[name]
    verify_call(f, *values)
