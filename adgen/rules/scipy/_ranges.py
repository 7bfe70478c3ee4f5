"""The range of an integral, and a Gauss rule on a mesh of it that is refined to suit an integrand."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from adgen.rules.registry import Array

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)
# From the terms of the rule to the last coefficients of their Legendre series.
_TAIL = np.linalg.inv(np.polynomial.legendre.legvander(_NODES, len(_NODES) - 1))[-4:] / _WEIGHTS
_CONVERGED = 1000
_ROUNDING = 1e-15
_MOST_INTERVALS = 1000
_INSIDE = 1e-11  # of the range: how near its limits the integrand is looked at


@dataclass
class Range:
    """It is mapped to `u` in (0, 1) by a substitution that is flat at both ends, to tame singularities there.

    The substitution needs a finite limit.
    """

    low: float
    high: float

    @property
    def length(self) -> float:
        """Or a typical one, if it is infinite."""
        if math.isfinite(self.high - self.low):
            return self.high - self.low
        return max([1.0, *[abs(limit) for limit in (self.low, self.high) if math.isfinite(limit)]])

    def margin(self, limit: float) -> float:
        return min(max(_INSIDE * self.length, 1000 * math.ulp(limit)), (self.high - self.low) / 64)

    def grid(self, fractions: Array) -> Array:
        """Points all over it. The limits themselves may be singular, or belong to the next piece."""
        limits = np.array([self.low, self.high])
        if np.isfinite(limits).all():
            grid = np.interp(fractions, [0, 1], limits)
        else:
            centre = limits[np.isfinite(limits)].sum()
            grid = centre + self.length * np.tan(
                np.interp(fractions, [0, 1], 0.99 * np.arctan(limits - centre))
            )
        grid[0] += self.margin(grid[0])
        grid[-1] -= self.margin(grid[-1])
        return grid

    def _points(self, u: Array) -> tuple[Array, Array]:
        """Gives `x` and `dx/du`."""
        gone, left, rate = u * u * (3 - 2 * u), (1 - u) ** 2 * (1 + 2 * u), 6 * u * (1 - u)
        if math.isinf(self.high):
            return self.low + gone / left, rate / left**2
        if math.isinf(self.low):
            return self.high - left / gone, rate / gone**2
        length = self.length
        return np.where(u < 0.5, self.low + length * gone, self.high - length * left), length * rate

    def cut_at(self, edges: Array, points: Array) -> Array:
        """The mesh, with further edges at those points that lie inside."""
        x = points[(self.low < points) & (points < self.high)]
        if math.isinf(self.high):
            gone = (x - self.low) / (1 + x - self.low)
        else:
            gone = 1 / (1 + self.high - x) if math.isinf(self.low) else (x - self.low) / self.length
        return np.union1d(edges, 0.5 - np.sin(np.arcsin(1 - 2 * gone) / 3))

    def rule(self, starts: Array, ends: Array) -> tuple[Array, Array]:
        """The nodes and their weights, with a row for each interval."""
        halves = (ends - starts)[:, None] / 2
        points, rates = self._points(starts[:, None] + halves * (_NODES + 1))
        return points, rates * halves * _WEIGHTS

    def mesh_for(self, heights: Callable[[Array], Array], absolute: float, relative: float) -> Array | None:
        """The edges of intervals on which the rule meets the tolerance, or None if there are too many.

        `heights` gives the integrand and its tangent, in two rows, for each of a vector of points.
        """

        def measured(starts: Array, ends: Array) -> Array:
            points, weights = self.rule(starts, ends)
            terms = heights(points.ravel()) * weights.reshape(-1, 1, 1)
            return np.column_stack([starts, ends, *_errors_and_sizes(terms)])

        intervals = measured(np.array([0.0, 0.5]), np.array([0.5, 1.0]))
        while len(intervals) < _MOST_INTERVALS and np.isfinite(intervals).all():
            starts, ends, sizes = intervals[:, 0], intervals[:, 1], intervals[:, 4:].sum(axis=0)
            least = max(absolute, _ROUNDING * sizes.max(), np.finfo(float).tiny)
            errors = np.max(intervals[:, 2:4] / np.maximum(relative * sizes, least), axis=1)
            if errors.sum() <= 1:
                return np.append(np.sort(starts), 1.0)
            is_split = errors >= errors.max() / 8
            middles = (starts + ends)[is_split] / 2
            halves = measured(np.append(starts[is_split], middles), np.append(middles, ends[is_split]))
            intervals = np.concatenate([intervals[~is_split], halves])
        return None


def _errors_and_sizes(terms: Array) -> tuple[Array, Array]:
    """Of the integrand and of its tangent, on each interval."""
    terms = terms.reshape(-1, len(_NODES), *terms.shape[1:])
    sizes = np.abs(terms).sum(axis=1)
    tails = np.abs(np.einsum("kn,inrc->kirc", _TAIL, terms)).max(axis=0)
    # Once the series converges, the rule is far more accurate than the series itself.
    errors = tails * np.sqrt(np.fmin(1, _CONVERGED * tails / sizes))
    return errors.max(axis=2), sizes.max(axis=2)
