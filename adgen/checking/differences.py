"""Finite differences along one line, with the step chosen for each entry of the result."""

import math
from collections.abc import Callable

import numpy as np

from adgen.flattening import Vector

STEPS = 4.0 ** -np.arange(2, 21)
_FINE = STEPS <= 2.0**-20  # from here on, a smooth function is straight but for rounding
_SAFETY = 10


class Line:
    """A function's values at `centre + step * direction`, for each step on both sides."""

    def __init__(self, at: Callable[[float], Vector], centre: Vector, precision: float) -> None:
        """`at` gives NaN where the function is undefined. `precision` is the epsilon of its dtype."""
        steps = STEPS[:, None]
        self.rise = np.array([at(step) for step in STEPS]) - centre
        fall = np.array([at(-step) for step in STEPS]) - centre
        bend, central = self.rise + fall, (self.rise - fall) / (2 * steps)
        jitter = np.fmax(abs(bend[1:]), abs(np.diff(central, axis=0)) * steps[1:])
        self.noise = np.fmax(np.fmax.reduce(jitter[_FINE[1:]]), precision * abs(centre))
        # Where the noise is this small, a slope that is lost in it is as good as zero.
        rounding = 1e3 * precision * np.fmax(abs(centre), 1.0)
        self.is_quiet = self.noise <= np.fmax(rounding, 1e-8 * np.fmax.reduce(abs(self.rise)))
        # Richardson's extrapolation cancels the error in step**2.
        self.slopes = (16 * central[1:] - central[:-1]) / 15
        drift = abs(np.diff(self.slopes, axis=0))
        self.errors = np.maximum(drift[:-1], drift[1:]) + self.noise / steps[2:-1]
        self.slopes = self.slopes[1:-1]
        # A step that is lost in rounding looks perfectly converged.
        is_still = (self.rise == 0) & (fall == 0)
        self.errors[is_still[2:-1] & ~is_still.all(axis=0)] = np.inf
        # The two one-sided slopes of a smooth function meet as the step shrinks.
        gaps = (bend / steps)[_FINE][:3]
        is_steady = np.all(abs(gaps - gaps[0]) < 0.1 * abs(gaps[0]), axis=0)
        self.on_kink = is_steady & (abs(bend[_FINE][2]) > 100 * precision * abs(centre))

    def best_slopes(self, claimed: Vector, tolerance: float) -> tuple[Vector, Vector]:
        """For each entry, the slope at the best step, and how far from it the true one may be."""
        size = abs(self.slopes) + np.nan_to_num(abs(claimed), posinf=0.0) + np.finfo(float).tiny
        miss, doubt = abs(self.slopes - claimed) / size, self.errors / size
        # Agreement to many digits at any step is no accident, whatever the other steps say.
        confirms = (miss <= tolerance) & np.isfinite(doubt)
        rank = np.where(confirms, miss - 1, np.where(np.isnan(doubt), np.inf, doubt))
        best = np.argmin(rank, axis=0), np.arange(len(claimed))
        margin = np.where(confirms[best], 0, _SAFETY * self.errors[best]) + tolerance * size[best]
        return self.slopes[best], np.where(np.isnan(margin), np.inf, margin)

    def taylor_order(self, entry: int, claimed: float) -> float:
        """The power of the step at which `f(step) - f(0) - step * claimed` vanishes."""
        remainders = abs(self.rise[:, entry] - STEPS * claimed)
        clear = np.flatnonzero(remainders > 100 * self.noise[entry])
        if len(clear) < 2:
            return math.nan
        pair = clear[-2:]
        return float(np.diff(np.log(remainders[pair]))[0] / np.diff(np.log(STEPS[pair]))[0])
