"""`scipy.special`."""

import numpy as np
from scipy import special as sp

from rules.cases_linalg import complex_, real
from rules.table import case

ANY = np.array([-1.7, -0.3, 0.2, 2.4])
UNIT = np.array([0.1, 0.45, 0.6, 0.8])
POSITIVE = np.array([0.3, 1.2, 2.5, 6.1])
COLUMN = np.array([[0.7], [2.2]])
WITH_ZERO = np.array([0.0, 0.5])

CASES = [
    case(lambda x: (sp.expm1(x), sp.exp2(x), sp.exp10(x), sp.cbrt(x), sp.cosm1(x)), ANY),
    case(lambda x: sp.log_wright_bessel(0.5, 1, x), UNIT, since_scipy="1.14"),
    case(lambda x: sp.softplus(x), ANY, since_scipy="1.15"),
    case(lambda x: (sp.expit(x), sp.log_expit(x), sp.log_ndtr(x)), np.array([-800.0, -40.0, 0.3, 800.0])),
    case(lambda x: (sp.expit(x), sp.erf(x), sp.gammaln(x), sp.digamma(x)), POSITIVE.astype("f")),
    case(
        lambda x: (sp.erf(x), sp.erfc(x), sp.erfi(x), sp.erfcx(x), sp.dawsn(x), sp.wofz(x), sp.ndtr(x)), ANY
    ),
    case(lambda z: (sp.erf(z), sp.wofz(z), sp.loggamma(z), sp.gamma(z), sp.lambertw(z)), complex_(3)),
    case(lambda x: 1e4 * sp.erfcx(x), np.array([29.0, 31.0, 500.0])),
    case(lambda p: (sp.logit(p), sp.erfinv(p), sp.erfcinv(p), sp.ndtri(p), sp.log1p(p), sp.entr(p)), UNIT),
    case(lambda x: (sp.exprel(x), sp.ellipk(x), sp.ellipe(x), sp.j1(x), sp.i1(x), sp.jv(1, x)), WITH_ZERO),
    case(lambda x, y: (sp.xlogy(x, y), sp.xlog1py(x, y), sp.rel_entr(x, y), sp.kl_div(x, y)), COLUMN, UNIT),
    case(lambda y: sp.xlogy(np.array([0.0, 2.0]), y), WITH_ZERO),
    case(lambda delta, r: sp.huber(delta, r), COLUMN, ANY),
    case(lambda x: (sp.gamma(x), sp.gammaln(x), sp.digamma(x), sp.polygamma(1, x), sp.gammasgn(x) * x), ANY),
    case(lambda x: sp.digamma(x), 0.7),
    case(lambda x: sp.digamma(x), np.geomspace(0.2, 1e3, 300)),
    case(lambda x: (sp.j1(x), sp.i1(x)), np.array([-0.04, 0.049, 0.051])),
    case(lambda x: sp.rgamma(x), np.array([-2.0, -0.4, 0.0, 3.0])),
    case(lambda a, b: (sp.beta(a, b), sp.betaln(a, b), sp.binom(a, b)), COLUMN, POSITIVE),
    case(lambda n, k: sp.binom(n, k), np.array([2.0, 3.0, 5.0]), np.array([4.0, -1.0, 2.0])),
    case(lambda a: (sp.multigammaln(a + 1, 3), sp.zeta(2.5, a), sp.exp1(a), sp.expi(a)), POSITIVE),
    case(lambda x: (sp.gammainc(COLUMN, x), sp.gammaincc(2, x), sp.stdtr(COLUMN, x)), POSITIVE),
    case(lambda p: (sp.gammaincinv(COLUMN, p), sp.gammainccinv(2, p), sp.stdtrit(4, p)), UNIT),
    case(lambda x: (sp.betainc(COLUMN, 1.5, x), sp.betaincinv(2, COLUMN, x)), UNIT),
    case(lambda x: (sp.hyp1f1(0.5, 2, x), sp.hyp2f1(1, 2, 3.5, x), sp.wright_bessel(0.5, 1, x)), UNIT),
    case(lambda x: (sp.j0(x), sp.j1(x), sp.i0(x), sp.i1(x), sp.i0e(x), sp.i1e(x), sp.ive(2, x)), ANY),
    case(lambda x: (sp.y0(x), sp.y1(x), sp.k0(x), sp.k1(x), sp.yn(2, x), sp.lambertw(x).real), POSITIVE),
    case(lambda z: (sp.jv(COLUMN, z), sp.yv(1, z), sp.iv(0, z), sp.ive(1.5, z), sp.kv(1, z)), complex_(3)),
    case(lambda x: sp.kve(1.5, x), POSITIVE),
    case(lambda a: (sp.logsumexp(a), sp.logsumexp(a, axis=1), sp.logsumexp(a, 0, keepdims=True)), real(2, 3)),
    case(lambda a: sp.logsumexp(a + np.array([-np.inf, 0, 900])), real(3)),
    case(lambda x, y: sp.logsumexp([x, y]), 0.3, 1.2),
    case(lambda a, b: sp.logsumexp(a, axis=-1, b=b), real(4), COLUMN * UNIT),
    case(lambda a, b: sp.logsumexp(a, 1, b, return_sign=True), real(3, 4), real(3, 4)),
    case(lambda x: (sp.softmax(x), sp.softmax(x, axis=0), sp.log_softmax(x, -1)), real(2, 3)),
    case(lambda a, x: (sp.gammainc(a, x), sp.gammaincc(a, x), sp.stdtr(a, x - 2)), COLUMN, POSITIVE),
    case(lambda a, x: sp.gammainc(a, x), np.array([1.0, 3.0, 400.0]), np.array([5.0, 4.0, 410.0])),
    case(
        lambda a: (sp.gammainc(a, 0.0), sp.gammaincc(a, np.inf), sp.stdtr(a, 0.0), sp.betainc(a, a, 1.0)), 1.5
    ),
    case(lambda a, y: (sp.gammaincinv(a, y), sp.gammainccinv(a, y), sp.stdtrit(a, y)), COLUMN, UNIT),
    case(lambda a, b, x: (sp.betainc(a, b, x), sp.betaincc(a, b, x)), COLUMN, POSITIVE, UNIT),
    case(lambda a, b, x: sp.betainc(a, b, x), 2.0, 3.0, UNIT),
    case(lambda a, b, y: (sp.betaincinv(a, b, y), sp.betainccinv(a, b, y)), COLUMN, POSITIVE + 1, UNIT),
    case(lambda a, b: sp.beta(a, b), np.array([1.5, 0.3]), -1.5),
    case(lambda z: sp.digamma(z), np.array([0.3 + 0.2j, -2.4 + 1j, 5 - 3j, -1 + 400j])),
    case(
        lambda x: (sp.exprel(x), sp.ellipk(x), sp.ellipe(x), sp.i1e(x + 1e-2)),
        np.array([0.0, 0.0099, -0.011, 0.049, -0.051, -40.0, 0.9]),
    ),
    case(lambda x: 1e16 * sp.dawsn(x), 1e8, exact=lambda x: (-0.5,)),
    case(lambda x: 1e3 * sp.dawsn(x), np.array([-31.0, 29.0])),
    case(lambda x: sp.expit(x, order="F", casting="no"), ANY.reshape(2, 2)),
]
