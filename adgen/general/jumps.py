"""An integral moves with a jump in its integrand, which no derivative of the integrand shows.

Three searches narrow down the points where there may be one. The first follows abrupt changes in the
integrand on the solver's mesh. The second follows the gaps of every decision that a `Probe` notes, so it
finds small jumps and narrow pulses. If the probe notes anything unknown, the third refines a mesh until
the integrand is smooth on all of it. Where the integrand does jump, that is a fault unless the probe finds
the cause, and the cause stays put.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from adgen.errors import Location
from adgen.general.opaque import name_of
from adgen.general.probe import Computation, Switch
from adgen.rules.registry import Array

# A jump is passed over if it is this small beside the integrand, and its effect is beside the derivative.
# Coefficients that have been rounded leave such jumps between pieces that are meant to meet.
_NEGLIGIBLE = 1e-6
_ROUNDING = 32 * np.finfo(float).eps
_NARROW = 1e-12  # of the range
# From a switch, in narrow widths. Rounding errors beside a pole may look like a jump from one pair.
_DISTANCES = ((3.1, 14), (1.9, 11), (1, 16))
_UNEVEN = 0.47  # an even split would keep in step with a periodic gap
_MISS, _PROGRESS = 1 / 64, 0.6  # fractions of an interval: see `_beside_first_zero`
_SAFETY = 8  # a gap that bends this many times less than it is wide hides no zero
_MOST_SAMPLES = 5000  # between two points of the mesh
_CELL, _DIFFERENCE = (
    8,
    6,
)  # a jump among so many intervals leaves a difference of this order at least as large
_NOISE = 32  # how much that difference magnifies rounding errors
_FAINTEST = 1e-9  # of the integrand: the least jump that differences can tell from rounding errors
_ABRUPT, _STEEP, _HUGE = 4, 16, 1000  # ratios to what is usual


@dataclass
class Sample:
    at: float
    values: Array  # the integrand and its tangent, in two rows
    switches: Sequence[Switch] = ()
    computations: Sequence[Computation] = ()

    @functools.cached_property
    def pieces(self) -> list[bytes]:
        return [switch.piece for switch in self.switches]

    @functools.cached_property
    def gaps(self) -> Array:
        return np.concatenate([[], *[switch.gaps for switch in self.switches]])


class MovingJump(Exception):
    def __init__(self, what: str, cause: Switch | None = None) -> None:
        """`what` the integrand does."""
        self.what, self.is_unknown = what, cause is not None and cause.is_unknown
        self.chain: Sequence[Location] = cause.line().chain if cause and cause.line else ()


def excess(values: Sequence[Array], size: Array = 0) -> Array:
    """How much more the middle two of four values differ than a continuous function would let them."""
    before, left, right, after = values
    smooth = 2 * (np.abs(left - before) + np.abs(after - right))
    return np.maximum(np.abs(right - left) - smooth - _ROUNDING * (np.abs(left) + np.abs(right) + size), 0)


def _aligned(samples: Sequence[Sample]) -> Iterator[tuple[Switch, ...]]:
    """The notes of each decision in turn, as long as all the calls go the same way."""
    for alike in zip(*[sample.switches for sample in samples], strict=False):
        if len({(name_of(switch.function), len(switch.gaps)) for switch in alike}) > 1:
            return
        yield alike


def _have_steady_operands(calls: Sequence[Computation]) -> bool:
    is_same_call = len({(call.callee, len(call.operands)) for call in calls}) == 1
    return is_same_call and not excess([call.operands for call in calls]).any()


def _jumps_by_itself(calls: Sequence[Computation]) -> bool:
    """Whether the result of a call jumps, though its operands do not."""
    if not _have_steady_operands(calls) or len({tuple(call.texts) for call in calls}) > 1:
        return False
    results = [call.results for call in calls]
    return len(set(map(len, results))) > 1 or bool(excess(results).any())


def _has_passive_cause(samples: Sequence[Sample]) -> bool:
    """A passive call must be the first to differ. Otherwise something that was not seen has led to it."""
    # What unknown code has left behind may be read by any call, other than a library's on plain numbers.
    is_clean = not any(switch.is_unknown for sample in samples for switch in sample.switches)
    for calls in zip(*[sample.computations for sample in samples], strict=False):
        if not _have_steady_operands(calls):
            return False
        is_moving = not np.array_equal(calls[0].operands, calls[-1].operands, equal_nan=True)
        if is_moving and (is_clean or calls[0].is_library) and _jumps_by_itself(calls):
            return True
    return False


def _suspect(samples: Sequence[Sample]) -> Switch | None:
    """The first decision that differs, or else the last use of an active value that is not understood."""
    differing = (alike[0] for alike in _aligned(samples) if len({switch.piece for switch in alike}) > 1)
    unknown = (switch for sample in samples for switch in sample.switches[::-1] if switch.is_unknown)
    return next(itertools.chain(differing, unknown), None)


class Search:
    """`sample(at, is_thorough)` calls the integrand under a probe, and `evaluate(at)` gives just its values.

    `points` are those of a mesh that resolves it, in rising order. `length` is the scale of the range.
    """

    def __init__(
        self,
        sample: Callable[[float, bool], Sample],
        evaluate: Callable[[float], Array],
        points: Array,
        values: Array,
        length: float,
        order: int,
    ) -> None:
        self._sample, self._evaluate, self._points, self._values = sample, evaluate, points, values
        self._length, self._order, self._ends = length, order, (points[0], points[-1])
        self.breaks: list[float] = []  # on either side of each jump of the integrand or its tangent
        sizes = np.nan_to_num(np.abs(values), posinf=0)
        least = np.minimum(sizes[:-1], sizes[1:])
        integrals = np.tensordot(np.diff(points), least, 1)
        self._typical, self._negligible = integrals / length, _NEGLIGIBLE * integrals[1]
        self.meets_unknown, self.branches = False, False
        self._leniency = 1  # it rises if the integrand proves noisy, as it is in single precision

    def _width(self, at: float) -> float:
        return float(max(_NARROW * self._length, 64 * np.spacing(abs(at))))

    def _near(self, at: float, is_thorough: bool = False) -> Sample:
        """At that point, or just beyond it if it is the very point of a pole."""
        for widths in (0, 1 / 8, 8, 512):
            with contextlib.suppress(ZeroDivisionError):
                sample = self._sample(at + widths * self._width(at), is_thorough)
                self.meets_unknown |= any(switch.is_unknown for switch in sample.switches)
                return sample
        raise MovingJump("divides by zero")

    def follow_switches(self, points: Array) -> None:
        self._ends = min(self._ends[0], points[0]), max(self._ends[1], points[-1])
        samples = [self._near(at) for at in points.tolist()]
        self.branches = len({len(sample.switches) for sample in samples}) > 1
        for i in range(0, len(samples) - 1, 2):
            left, *middle, right = samples[i : i + 3]
            self._follow_between(left, middle[0] if middle else None, right)

    def _follow_between(self, first: Sample, middle: Sample | None, last: Sample) -> None:
        pending = [(first, middle, last, True)]
        for _ in range(_MOST_SAMPLES):
            if not pending:
                return
            left, middle, right, may_aim = pending.pop()
            step = right.at - left.at
            if step <= self._width(left.at):
                self._judge(left.at, right.at)
                continue
            if middle is None:
                fraction = _beside_first_zero(left, right) if may_aim else _UNEVEN
                middle = self._near(left.at + fraction * step)
            bend = _bend(left, middle, right)
            for start, end in ((middle, right), (left, middle)):
                if not _is_one_piece(start, end, bend):
                    pending.append((start, None, end, end.at - start.at < _PROGRESS * step))
        raise MovingJump("switches too often to rule out jumps")

    def follow_roughness(self, edges: Array, look: Callable[[float], Array]) -> None:
        """Halves each cell until differences rule out a jump in it. `look` is like `evaluate`."""
        typical = self._typical[: self._order]
        scale = np.where(self._typical[1] > 0, np.minimum(typical, self._typical[1]), typical)
        tolerance = _NEGLIGIBLE * scale + _NARROW * self._typical.max()

        @functools.cache
        def values_at(at: float) -> Array:
            try:
                return look(at)[: self._order]
            except ZeroDivisionError:
                return self._near(at).values[: self._order]

        for cell in itertools.pairwise(edges.tolist()):
            while not self._is_resolved(cell, values_at, tolerance * self._leniency):
                if self._leniency > 1:
                    raise MovingJump("is too rough to rule out jumps", _suspect([self._near(cell[0], True)]))
                self._leniency = _NOISE
            values_at.cache_clear()

    def _is_resolved(
        self, cell: tuple[float, float], look: Callable[[float], Array], tolerance: Array
    ) -> bool:
        pending = [np.linspace(*cell, _CELL + 1)]
        for _ in range(_MOST_SAMPLES // _CELL):
            points = pending.pop()
            values = np.array(list(map(look, points.tolist())))
            if _is_rough(values, tolerance):
                if points[1] - points[0] > self._width(points[0]):
                    pending += _halves(points)
                else:
                    self._judge_among(points, values)
            if not pending:
                return True
        return False

    def _judge_among(self, points: Array, values: Array) -> None:
        changes = np.nan_to_num(np.abs(np.diff(values, axis=0)))
        for i in np.unique(np.argmax(changes, axis=0)).tolist():
            self._judge(float(points[i]), float(points[i + 1]))

    def follow_changes(self) -> None:
        changes = np.abs(np.diff(self._values, axis=0))
        slopes = changes / np.diff(self._points)[:, None, None]
        around = np.take(slopes, np.add.outer([-2, -1, 1, 2], np.arange(len(slopes))), 0, mode="wrap")
        usual = np.sort(around, axis=0)[2]
        noise = _ROUNDING * (np.abs(self._values[1:]) + self._typical)
        is_abrupt = (slopes > _ABRUPT * usual) & (changes > _HUGE * noise)
        ratios = np.where(is_abrupt, slopes / (usual + noise), 0)
        for i, row in zip(*np.nonzero(is_abrupt.any(axis=2)), strict=True):
            left, right = self._follow_change(i, row, int(np.argmax(ratios[i, row])))
            is_steep = right - left < (self._points[i + 1] - self._points[i]) / _STEEP**2
            if right - left <= self._width(left):
                self.breaks += [left - self._width(left), right + self._width(left)]
                if row < self._order:
                    self._judge(left, right)
            elif is_steep and 0 < row < self._order and not is_abrupt[i, 0].any():
                raise MovingJump("all but has a kink")

    def _follow_change(self, i: int, row: int, entry: int) -> tuple[float, float]:
        """Bisects for as long as the change stays in one half."""
        left, right = (Sample(float(self._points[j]), self._values[j, :, entry]) for j in (i, i + 1))

        def change(a: Sample, b: Sample) -> float:
            return float(abs(b.values[row] - a.values[row]))

        whole, step = change(left, right), right.at - left.at
        usual = np.abs(self._values[max(i - 1, 0) : i + 3, 1, entry]).max()
        negligible = max(self._negligible[entry], _NARROW * whole * self._length)
        while change(left, right) > whole / _ABRUPT and (width := right.at - left.at) > self._width(left.at):
            at = left.at + _UNEVEN * width
            try:
                middle = Sample(at, self._evaluate(at)[:, entry])
            except ZeroDivisionError:
                return at, at
            # On the side of a steep step that moves, the tangent has a spike which the mesh has missed.
            spike = abs(middle.values[1])
            is_on_side = change(left, middle) + change(middle, right) < 2 * whole
            stands_out = spike > usual * (_ABRUPT if width < step / _STEEP else _HUGE)
            if row == 0 and is_on_side and stands_out and spike * width > negligible:
                raise MovingJump("all but jumps")
            left, right = (left, middle) if change(left, middle) > change(middle, right) else (middle, right)
        return left.at, right.at

    def _judge(self, left: float, right: float) -> None:
        width, jumps = self._width(left), np.array(np.inf)
        for near, far in _DISTANCES:
            places = [left - far * width, left - near * width, right + near * width, right + far * width]
            samples = [self._near(at, is_thorough=True) for at in np.clip(places, *self._ends).tolist()]
            jumps = np.minimum(jumps, excess([s.values for s in samples], self._typical)[: self._order])
            if not (jumps.any() or self._order > 2):
                return
        speed, cause = self._speed(samples)
        if speed <= _HUGE * width:
            return
        counts = (jumps * speed > self._negligible) | (jumps > _NEGLIGIBLE * self._typical[: self._order])
        if counts[0].any():
            raise MovingJump("jumps", cause)
        if counts.any() or self._order > 2:
            raise MovingJump("has a kink", cause)

    def _speed(self, samples: list[Sample]) -> tuple[float, Switch | None]:
        """How fast the point between the middle two moves with the probe, which may be 0; and its cause."""
        width, found = samples[-1].at - samples[0].at, []
        for alike in _aligned(samples):
            calls = [switch.call for switch in alike if switch.call]
            if len(calls) == len(alike) and _jumps_by_itself(calls):
                return self._length, alike[0]
            found += [(speed, alike[0]) for speed in self._speeds_of(alike, width)]
        if found:
            return max(found, key=lambda pair: pair[0])
        return 0.0 if _has_passive_cause(samples) else self._length, _suspect(samples)

    def _speeds_of(self, switches: Sequence[Switch], width: float) -> list[float]:
        """Of the zeros of those gaps that close here by themselves, and not through a jump before them."""
        gaps = np.array([switch.gaps for switch in switches])
        travel = np.abs(np.diff(gaps, axis=0)).sum(axis=0)
        is_closing = (np.abs(gaps).min(axis=0) <= travel) & (travel > 0) & (excess(list(gaps)) == 0)
        tangents = [switch.gaps_d for switch in switches if switch.gaps_d is not None]
        if self._order > 1 or not tangents:  # a point that is at rest may be about to move
            return [self._length] if is_closing.any() else []
        speeds = np.abs(tangents).max(axis=0)[is_closing] * width / travel[is_closing]
        return list(np.nan_to_num(speeds, nan=self._length))


def _halves(points: Array) -> list[Array]:
    finer = np.insert(points, range(1, len(points)), (points[:-1] + points[1:]) / 2)
    return [finer[_CELL:], finer[: _CELL + 1]]


def _is_rough(values: Array, tolerance: Array) -> bool:
    differences = np.abs(np.diff(values, _DIFFERENCE, axis=0))
    return bool(np.any(differences > tolerance + _FAINTEST * np.abs(values).max(axis=0)))


def _beside_first_zero(left: Sample, right: Sample) -> float:
    """The fraction of the way at which to split, so that a straight gap has its zero in the shorter part."""
    if len(left.gaps) != len(right.gaps) or not (crosses := left.gaps * right.gaps < 0).any():
        return _UNEVEN
    zero = np.nan_to_num(left.gaps[crosses] / (left.gaps - right.gaps)[crosses]).min()
    return float(zero + _MISS if zero < 0.5 else zero - _MISS)


def _bend(left: Sample, middle: Sample, right: Sample) -> Array:
    """How far each gap would stray from its chord if it were a parabola, or None if they do not match."""
    if not (len(left.gaps) == len(middle.gaps) == len(right.gaps) and left.at < middle.at < right.at):
        return None
    fraction = (middle.at - left.at) / (right.at - left.at)
    chord = left.gaps + fraction * (right.gaps - left.gaps)
    return np.abs(middle.gaps - chord) / (4 * fraction * (1 - fraction))


def _is_one_piece(left: Sample, right: Sample, bend: Array) -> bool:
    """Whether no decision can change between the two."""
    if bend is None or left.pieces != right.pieces:
        return False
    return not np.any(_SAFETY * bend > np.minimum(np.abs(left.gaps), np.abs(right.gaps)))
