"""Runs the finite-difference, Taylor and dot-product tests, for each array of each argument."""

import contextlib
import io
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from adgen.checking.differences import STEPS, Line
from adgen.checking.report import CheckFailed, CheckWarning, Finding, Report, Verdict
from adgen.checking.rules import RuleCall, noting_rule_calls
from adgen.checking.subject import Subject, subject_of
from adgen.errors import DifferentiationError
from adgen.flattening import Vector, flatten, float_leaves, to_vector
from adgen.signatures import Wrt
from adgen.structures import follow

MOST_PARTS = 16  # an argument with more leaves is checked whole
_WIDEST_SPREAD = 100  # of the entries' sizes, past which the large could hide an error in the small


def _parts(name: str, tree: Any) -> Iterator[tuple[str, slice]]:
    """Each leaf's spelling and its place in the flattened argument. A large slope could hide a small one."""
    leaves, start = float_leaves(tree), 0
    if len(leaves) > MOST_PARTS:
        yield name, slice(None)
        return
    for route, leaf in leaves:
        steps = (
            f"[{key!r}]" if isinstance(follow(tree, route[:depth]), list | tuple | dict) else f".{key}"
            for depth, key in enumerate(route)
        )
        stop = start + len(to_vector([leaf]))
        if stop > start:
            yield name + "".join(steps), slice(start, stop)
        start = stop


class _Checker:
    def __init__(self, subject: Subject, modes: tuple[str, ...] = ("adjoint", "tangent")) -> None:
        self.subject, self.modes, self.rng = subject, modes, np.random.default_rng(0)
        self.tolerance = max(1e-6, 1e3 * subject.precision)
        self.finite = np.isfinite(subject.centre)
        self.weights = np.where(self.finite, self._draw(len(subject.centre)), 0.0)
        if len(self.weights) == 1:
            self.weights = self.finite.astype(float)
        self.refusals: dict[str, DifferentiationError] = {}
        self.gradients = self._unless_refused("adjoint", subject.gradients, self.weights)

    def _draw(self, count: int) -> Vector:
        """No entry is near zero, where it would hide an error."""
        return np.asarray(self.rng.uniform(0.5, 1.0, count) * self.rng.choice([-1.0, 1.0], count))

    def _unless_refused(self, mode: str, derivative: Callable[..., Any], *args: Any) -> Any:
        """A user's rule may serve one mode only, and then the other is still checked."""
        try:
            return derivative(*args) if mode in self.modes and mode not in self.refusals else None
        except DifferentiationError as error:
            if len(self.refusals) + 1 == len(self.modes):
                raise
            self.refusals[mode] = error
            return None

    def findings(self) -> Iterator[Finding]:
        for name in self.subject.names:
            point, _ = flatten(self.subject.arguments[name])
            for label, part in _parts(name, self.subject.arguments[name]):
                yield self._finding(name, label, point, part)

    def _finding(self, name: str, label: str, point: Vector, part: slice) -> Finding:
        def along(scale: Vector) -> Finding:
            direction = np.zeros_like(point)
            direction[part] = np.where(np.isfinite(point), scale * self._draw(len(point)), 0.0)[part]
            return self._along(name, label, direction)

        sizes = np.where(point == 0, 1.0, abs(point))
        relative = along(sizes)
        if relative.is_resolved and sizes[part].max() <= _WIDEST_SPREAD * sizes[part].min():
            return relative
        # Steps of one size serve entries near zero. They come second, since they may change a sign, and
        # a simulation with a negative rate may never end.
        return max(relative, along(np.ones_like(point)), key=lambda finding: finding.verdict)

    def value_findings(self) -> Iterator[Finding]:
        """A rule gives the value as well as the derivative."""
        centre = self.subject.centre
        slack = self.tolerance * abs(centre[self.finite]).max(initial=1.0)
        for mode, value in self.subject.values_given.items():
            if (differs := ~np.isclose(value, centre, 0, slack, equal_nan=True)).any():
                given, own = value[differs][0], centre[differs][0]
                remark = f"the {mode} gives {given:.8g}, and the function itself {own:.8g}"
                yield Finding("its value", Verdict.WRONG, remark=remark)
                return

    def _with_sum(self, values: Vector) -> Vector:
        """The entries that the tangent describes, then the weighted sum that the adjoint describes."""
        return np.append(values[self.finite], self.weights[self.finite] @ values[self.finite])

    def _along(self, name: str, label: str, direction: Vector) -> Finding:
        subject = self.subject
        point, unflatten = flatten(subject.arguments[name])

        def at(step: float) -> Vector:
            return self._with_sum(subject.value_at({name: unflatten(point + step * direction)}))

        line = Line(at, self._with_sum(subject.centre), subject.precision)
        tangent = self._unless_refused("tangent", subject.tangent, name, direction)
        claimed = self._with_sum(np.zeros_like(subject.centre) if tangent is None else tangent)
        is_claimed = np.full(len(claimed), tangent is not None)
        dot_error, clash = math.nan, ""
        if self.gradients is not None:
            terms = (self.gradients[name] * direction)[direction != 0]
            if tangent is not None:
                dot_error = self._dot_product_error(claimed, terms, line)
                if dot_error > 10 * self.tolerance:
                    clash = f"the tangent gives {claimed[-1]:.8g}, and the adjoint {terms.sum():.8g}"
            claimed[-1], is_claimed[-1] = terms.sum(), True
        slopes, margins = line.best_slopes(claimed, self.tolerance)
        misses = abs(slopes - claimed)
        judged = is_claimed & ~line.on_kink & np.isfinite(margins)
        wrong = judged & ~(misses <= margins)
        sizes = np.fmax(abs(slopes), abs(claimed))
        is_sharp = (margins <= 0.01 * sizes) | line.is_quiet
        errors = (misses / np.fmax(sizes, margins))[judged & (misses > 0)]
        figures = float(errors.max(initial=0.0)), line.taylor_order(-1, claimed[-1]), dot_error
        if wrong.any():
            entry = int(np.argmax(wrong))
            mode = "adjoint" if entry == len(claimed) - 1 and self.gradients is not None else "tangent"
            remark = f"the {mode} gives {claimed[entry]:.8g}, and finite differences {slopes[entry]:.8g}"
            return Finding(label, Verdict.WRONG, *figures, f"along a random direction, {remark}")
        if clash:
            return Finding(label, Verdict.WRONG, *figures, f"along a random direction, {clash}")
        if line.on_kink.any():
            remark = "the slopes on the two sides differ, so the derivative here is a convention"
            return Finding(label, Verdict.KINK, dot_product_error=dot_error, remark=remark)
        if not (self.finite.any() and (judged & is_sharp)[is_claimed].all()):
            remark = "finite differences do not settle: the function jumps, is noisy or is not finite here"
            return Finding(label, Verdict.UNJUDGED, dot_product_error=dot_error, remark=remark)
        return Finding(label, Verdict.RIGHT, *figures, is_resolved=bool(margins[-1] < 1e-3 * sizes[-1]))

    def _dot_product_error(self, claimed: Vector, terms: Vector, line: Line) -> float:
        """Rounding goes with the size of the terms. The floor is for slopes that cancel to zero."""
        size = abs(self.weights[self.finite] * claimed[:-1]).sum() + abs(terms).sum()
        floor = min(line.noise[-1], 1e3 * self.subject.precision) / STEPS[0] / self.tolerance
        miss = abs(claimed[-1] - terms.sum())
        return float(miss and miss / (size + floor))


def _examine(subject: Subject) -> Report:
    if not subject.is_repeatable():
        remark = "two calls give different results: seed its random numbers, and pass its state in"
        findings = tuple(Finding(name, Verdict.UNJUDGED, remark=remark) for name in subject.names)
        return Report(subject.title, findings)
    with noting_rule_calls() as calls:
        checker = _Checker(subject)
        findings = (*checker.findings(), *(checker.value_findings() if calls else ()))
    notes = [f"the {mode} was refused: {error.cause}" for mode, error in checker.refusals.items()]
    if any(finding.verdict is Verdict.WRONG for finding in findings):
        notes += _judge_rules(calls)
    return Report(subject.title, findings, tuple(notes))


def _fault_of(call: RuleCall) -> str:
    """What is wrong with a rule at one call, if anything."""
    subject = call.subject()
    if not subject.is_repeatable():
        return ""
    checker = _Checker(subject, modes=(call.rule.mode,))
    for finding in (*checker.findings(), *checker.value_findings()):
        if finding.verdict is Verdict.WRONG:
            return f"{call.title} is wrong in {finding.name}\n    {finding.remark}"
    return ""


def _judge_rules(calls: list[RuleCall]) -> list[str]:
    faults: dict[str, str] = {}
    for call in calls:
        # The verdict stands even if a rule cannot be run alone, as when it needs state that has gone.
        with contextlib.suppress(Exception):
            faults[call.title] = faults.get(call.title) or _fault_of(call)
    found = [fault for fault in faults.values() if fault]
    return found or [f"{title} showed no fault at the calls that were checked alone" for title in faults]


def check(f: Callable[..., Any], /, *args: Any, wrt: Wrt = 0, **kwargs: Any) -> Report:
    """Tests the tangent and adjoint of `f(*args, **kwargs)`, in double precision, and reports by argument.

    Raises `CheckFailed`, an `AssertionError`, if either is wrong, and warns where differences cannot tell,
    as on a kink. `out=`, `backend=` and `has_aux=` are adgen's, unless `f` has a parameter of that name.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    with (
        contextlib.redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
    ):
        report = _examine(subject_of(f, args, kwargs, wrt))
    if report.having(Verdict.WRONG):
        raise CheckFailed(report)
    if report.having(Verdict.KINK, Verdict.UNJUDGED):
        warnings.warn(str(report), CheckWarning, stacklevel=2)
    return report
