"""`scipy.stats`."""

import numpy as np
from scipy import stats
from scipy.stats import multivariate_normal as mvn

from rules.cases_linalg import definite, real
from rules.table import case

POINTS = np.array([-0.8, 0.5, 1.1, 2.6])
LEVELS = np.array([0.1, 0.6])
COUNTS = np.array([-1, 0, 1, 2.5, 4, 7])
SHARES = np.array([0.2, 0.3, 0.5])
MADE_EARLIER = [stats.norm(1, 2), stats.gamma(2.5, scale=2), mvn(SHARES, np.eye(3) + 0.2)]


def changed_after_freezing(x):
    centre = 2 * x
    frozen = stats.norm(centre)
    centre += x * x
    return frozen.pdf(0.3)


def beyond_the_densities(loc, scale):
    frozen = stats.uniform(loc, scale)
    return frozen.mean(), frozen.std(), frozen.support(), frozen.interval(0.9)


def continuous(name, *shapes):
    def functions(x, q, loc, scale):
        family = getattr(stats, name)
        frozen = family(*shapes, loc, scale=scale)
        tails = frozen.cdf(x), frozen.logcdf(x), frozen.sf(x), frozen.logsf(x)
        return frozen.pdf(x), family.logpdf(x, *shapes, loc, scale), tails, frozen.ppf(q), frozen.isf(q)

    return case(functions, POINTS, LEVELS, 0.2, 1.4)


def discrete(name, *fixed):
    def functions(p):
        family = getattr(stats, name)
        frozen = family(*fixed, p)
        tails = frozen.cdf(COUNTS), frozen.logcdf(COUNTS), frozen.sf(COUNTS), frozen.logsf(COUNTS)
        return frozen.pmf(COUNTS), family.logpmf(COUNTS, *fixed, p, loc=1), tails

    return case(functions, 0.35)


CASES = [
    continuous("norm"),
    continuous("t", 3.5),
    continuous("logistic"),
    continuous("cauchy"),
    continuous("laplace"),
    continuous("uniform"),
    continuous("gamma", 2.5),
    continuous("expon"),
    continuous("chi2", 3),
    continuous("beta", 2.0, 0.7),
    continuous("lognorm", 0.6),
    case(lambda loc, scale: stats.chi.logpdf(SHARES, 3, loc, scale=scale), 0.1, 1.4),
    case(lambda c, scale: stats.weibull_min(c, scale=scale).cdf(SHARES), 1.5, 1.4),
    case(lambda loc, scale: stats.t.rvs(4, loc, scale, size=(2, 3), random_state=0), SHARES, 1.4),
    discrete("poisson"),
    discrete("binom", 5),
    discrete("bernoulli"),
    discrete("nbinom", 2.5),
    discrete("geom"),
    case(lambda x: (stats.norm.cdf(x), stats.norm.pdf(x), stats.norm.logcdf(x - 50)), 0.3),
    case(lambda x, s: stats.norm.logpdf(x, scale=s), POINTS.astype("f"), np.array([[1.0], [-1.0]])),
    case(
        lambda a: (stats.t.logpdf(POINTS, a), stats.gamma.pdf(POINTS, a), stats.chi2.logpdf(POINTS, a)), 2.5
    ),
    case(lambda a, b: (stats.beta.logpdf(LEVELS, a, b), stats.nbinom.logpmf(COUNTS, a, 0.4)), 2.5, 0.8),
    case(lambda x: [frozen.logpdf(x) for frozen in MADE_EARLIER], SHARES),
    case(lambda x: x * stats.norm(0, 2).rvs(3, random_state=0), SHARES),
    case(changed_after_freezing, SHARES),
    case(beyond_the_densities, 0.2, 1.4),
    case(lambda s: stats.lognorm.cdf(POINTS, s), 0.7),
    case(lambda mu: stats.poisson.pmf([0, 1, 2], mu), 0.0, exact=lambda mu: [0.0]),
    case(lambda x, m, c: mvn.logpdf(x, m, c), real(4, 3), real(3), definite(real(3, 3))),
    case(lambda x, m, c: mvn(mean=m, cov=c).pdf(x), real(3), real(3), SHARES),
    case(lambda x, m, c: mvn.pdf(x, m, c), real(3), 0.3, 1.5),
    case(lambda c: (mvn.entropy(cov=c), mvn(cov=c).entropy()), definite(real(3, 3))),
    case(lambda x, a: (stats.dirichlet.logpdf(x, a), stats.dirichlet(a).pdf(SHARES)), SHARES[:2], 4 * SHARES),
    case(
        lambda a, b: (stats.gamma.cdf(POINTS, a), stats.chi2.logsf(POINTS, b), stats.t.cdf(POINTS, a)),
        2.5,
        1.5,
    ),
    case(
        lambda a, b: (stats.beta.sf(POINTS, a, b), stats.beta.isf(LEVELS, a, b), stats.t.ppf(LEVELS, a)),
        2.5,
        1.5,
    ),
    case(lambda n: stats.nbinom.cdf(COUNTS, n, 0.4), 2.5),
    case(lambda s: (stats.lognorm.isf(1e-30, s), stats.beta.isf(1e-20, 20, 30, scale=s)), 0.4),
    case(lambda x: x * mvn.pdf([[1, 1], [1, 2]], None, np.ones((2, 2)), True), 0.5),
    case(
        lambda t, m: mvn.logpdf(t * SHARES, m * SHARES, np.outer(SHARES, SHARES), allow_singular=True),
        0.5,
        0.2,
    ),
    case(lambda x, c: mvn.logpdf(x, cov=c, allow_singular=True), real(2, 3), definite(real(3, 3))),
    case(lambda x, v: mvn.logpdf(x, SHARES, stats.Covariance.from_diagonal(v)), real(2, 3), SHARES),
]
