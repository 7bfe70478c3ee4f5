"""`scipy.stats`: distributions of counts, which are differentiated in their parameters."""

import numpy as np
import scipy.special as special
import scipy.stats

from adgen.rules.registry import Array
from adgen.rules.scipy._families import stands_for


class Discrete:
    def __init__(self, loc: Array, valid: Array, most: Array = np.inf) -> None:
        self.loc, self.valid, self.most = np.array(loc), valid, most

    def log_mass(self, k: Array) -> Array:
        raise NotImplementedError("this distribution's masses")

    def mass(self, k: Array) -> Array:
        return np.exp(self.log_mass(k))

    def at_most(self, k: Array) -> Array:
        raise NotImplementedError("this distribution function")

    def more_than(self, k: Array) -> Array:
        raise NotImplementedError("this survival function")

    def _at_count(self, function: Array, x: Array, elsewhere: float) -> Array:
        shifted = np.asarray(x, float) - self.loc
        k = np.floor(shifted)
        with np.errstate(all="ignore"):
            value = np.where((k < 0) | (k > self.most) | (k < shifted), elsewhere, function(k))
        return np.where(self.valid, value, np.nan)[()]

    def _tail(self, function: Array, x: Array, at_low: float) -> Array:
        k = np.floor(np.asarray(x, float) - self.loc)
        value = np.where(k < 0, at_low, np.where(k >= self.most, 1 - at_low, function(k)))
        return np.where(self.valid, value, np.nan)[()]

    def logpmf(self, k: Array) -> Array:
        return self._at_count(self.log_mass, k, -np.inf)

    def pmf(self, k: Array) -> Array:
        return self._at_count(self.mass, k, 0.0)

    def cdf(self, k: Array) -> Array:
        return self._tail(self.at_most, k, 0.0)

    def sf(self, k: Array) -> Array:
        return self._tail(self.more_than, k, 1.0)

    def logcdf(self, k: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self.cdf(k))

    def logsf(self, k: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self.sf(k))


def _power_by_logs(base: Array, count: Array) -> Array:
    """Splits `base**count` into a factor and a logarithm, so that its slope at a base of 0 survives."""
    return np.where(base == 0, base**count, 1.0), special.xlogy(count, np.where(base == 0, 1.0, base))


class Poisson(Discrete):
    def __init__(self, mu: Array, loc: Array = 0) -> None:
        self.mu = np.array(mu, float)
        super().__init__(loc, self.mu >= 0)

    def log_mass(self, k: Array) -> Array:
        return special.xlogy(k, self.mu) - special.gammaln(k + 1) - self.mu

    def mass(self, k: Array) -> Array:
        factor, logarithm = _power_by_logs(self.mu, k)
        return factor * np.exp(logarithm - special.gammaln(k + 1) - self.mu)

    def at_most(self, k: Array) -> Array:
        return special.gammaincc(k + 1, self.mu)

    def more_than(self, k: Array) -> Array:
        return special.gammainc(k + 1, self.mu)


class Trials(Discrete):
    """A mass of the form `ways * p**successes * (1 - p)**failures`."""

    p: Array

    def counts(self, k: Array) -> Array:
        """The logarithm of the number of ways, the successes and the failures."""
        raise NotImplementedError("this distribution's masses")

    def log_mass(self, k: Array) -> Array:
        log_ways, successes, failures = self.counts(k)
        return log_ways + special.xlogy(successes, self.p) + special.xlog1py(failures, -self.p)

    def mass(self, k: Array) -> Array:
        log_ways, successes, failures = self.counts(k)
        won, log_won = _power_by_logs(self.p, successes)
        lost, log_lost = _power_by_logs(1 - self.p, failures)
        return won * lost * np.exp(log_ways + log_won + log_lost)


class Binomial(Trials):
    def __init__(self, n: Array, p: Array, loc: Array = 0) -> None:
        self.n, self.p = np.floor(np.asarray(n, float)), np.array(p, float)
        is_count = (self.n == np.asarray(n)) & (self.n >= 0)
        super().__init__(loc, is_count & (self.p >= 0) & (self.p <= 1), self.n)

    def counts(self, k: Array) -> Array:
        return -np.log1p(self.n) - special.betaln(k + 1, self.n - k + 1), k, self.n - k

    def at_most(self, k: Array) -> Array:
        return special.betainc(self.n - k, k + 1, 1 - self.p)

    def more_than(self, k: Array) -> Array:
        return special.betainc(k + 1, self.n - k, self.p)


class Bernoulli(Binomial):
    def __init__(self, p: Array, loc: Array = 0) -> None:
        super().__init__(1, p, loc)


class NegativeBinomial(Trials):
    def __init__(self, n: Array, p: Array, loc: Array = 0) -> None:
        self.n, self.p = np.array(n, float), np.array(p, float)
        super().__init__(loc, (self.n > 0) & (self.p > 0) & (self.p <= 1))

    def counts(self, k: Array) -> Array:
        return special.gammaln(self.n + k) - special.gammaln(k + 1) - special.gammaln(self.n), self.n, k

    def at_most(self, k: Array) -> Array:
        return special.betainc(self.n, k + 1, self.p)

    def more_than(self, k: Array) -> Array:
        return special.betainc(k + 1, self.n, 1 - self.p)


class Geometric(NegativeBinomial):
    def __init__(self, p: Array, loc: Array = 0) -> None:
        super().__init__(1, p, np.asarray(loc) + 1)


stands_for(scipy.stats.poisson, Poisson)
stands_for(scipy.stats.binom, Binomial)
stands_for(scipy.stats.bernoulli, Bernoulli)
stands_for(scipy.stats.nbinom, NegativeBinomial)
stands_for(scipy.stats.geom, Geometric)
