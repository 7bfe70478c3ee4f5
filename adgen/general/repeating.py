"""The derivative of a fixed-point loop: one recorded pass, which a sweep goes through again and again.

Probes, which are tangents in no special direction, find how many times. So the count suits any seed, and any
derivative that is taken of the sweep. A variable that fails a check is spoilt, with all that depend on it.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from adgen.autodiff.convergence import NOT_CONVERGING, progress
from adgen.autodiff.fixed_points import check_converged, check_forgotten, probing_direction
from adgen.frontend.inputs import is_device_array
from adgen.general.arrays import ArrayTrace
from adgen.general.entries import Entry, Run, blank_for, ends_of, flows_in, places_in
from adgen.general.modes import Compound, Part
from adgen.general.shadows import Fault, Region, Shadow, Slot, region_of
from adgen.structs import struct


@struct
class Repeated(Compound):
    before: list[Entry]
    body: list[Entry]
    count: int
    after: list[Entry]

    def parts(self, *, backwards: bool) -> Iterator[Part]:
        first, last = (self.after, self.before) if backwards else (self.before, self.after)
        return itertools.chain([Run(first)], itertools.repeat(Run(self.body), self.count), [Run(last)])

    def outline(self) -> Iterator[Entry]:
        return itertools.chain(self.before, self.body, self.after)


@struct
class Variable:
    """A number or an array that the pass updates. Its derivative is at `place`, before the pass and after."""

    place: Shadow
    first: Any  # its value before the loop
    last: Any  # and after it
    further: Any  # and after one more pass
    fault: Fault | None


def _is_huge(x: Any) -> bool:
    return bool(np.max(x) > np.finfo(x.dtype).max ** 0.75)


def _noise(place: Shadow, seed: int) -> Any:
    blank = blank_for(place)
    real, imaginary = np.random.default_rng(seed).uniform(-1, 1, (2, *np.shape(blank)))
    return np.asarray(real + 1j * imaginary if place.is_complex else real, np.result_type(blank))


def _by_value(x: Any) -> Any:
    """Buffers that swap must get equal tangents where they hold equal boundary values."""
    return 2 + np.sin(1e3 * np.log(np.abs(x) + 1e-30))


class Probes:
    def __init__(
        self, trace: ArrayTrace, body: list[Entry], state: list[Variable], blame: Callable[[str], Fault]
    ) -> None:
        self._trace, self._body, self._state, self._blame = trace, body, state, blame
        self._flows = [ends_of(flow) for flow in flows_in(body)]

    def _on_host(self, x: Any) -> Any:
        return np.array(self._trace.helpers.to_host(x) if is_device_array(x) else x)

    def _depending_on(self, origins: Sequence[Slot | Region]) -> list[int]:
        """For each variable, a bit for each of the origins whose derivative may reach it."""
        bits: dict[Slot | Region, int] = {}
        for i, region in enumerate(origins):
            bits[region] = bits.get(region, 0) | 1 << i
        while True:
            before = dict(bits)
            for sources, results in self._flows:
                for source, result in itertools.product(map(region_of, sources), map(region_of, results)):
                    bits[result] = bits.get(result, 0) | bits.get(source, 0)
            if bits == before:
                return [bits.get(region_of(each.place), 0) for each in self._state]

    def spoil_dependants(self, faults: dict[Slot | Region, Fault]) -> None:
        listed = list(faults.values())
        for each, bits in zip(self._state, self._depending_on(list(faults)), strict=True):
            if bits and not each.fault:
                each.fault = listed[bits.bit_length() - 1]

    def _sound(self) -> list[Variable]:
        self.spoil_dependants({region_of(each.place): each.fault for each in self._state if each.fault})
        return [each for each in self._state if not each.fault]

    def _check(self, check: Callable[..., None], *columns: dict[Variable, Any]) -> None:
        """Each variable is judged together with those that it depends on, which set the scale."""
        families: dict[int, list[Variable]] = {}
        reaching = self._depending_on([region_of(each.place) for each in self._state])
        for each, bits in zip(self._state, reaching, strict=True):
            if not each.fault:
                families.setdefault(bits, []).append(each)
        for bits, members in families.items():
            family = [each for i, each in enumerate(self._state) if bits >> i & 1]
            try:
                check(*([column[each] for each in family] for column in columns))
            except NotImplementedError as error:
                for each in members:
                    each.fault = self._blame(str(error))

    @contextlib.contextmanager
    def _from_zero(self) -> Iterator[None]:
        """In tangent mode the shadows are in use, so what they hold is set aside."""
        regions = {region_of(place) for place in places_in(self._body)}
        regions.update(region_of(each.place) for each in self._state)
        saved = {region: region.peek() for region in regions}
        for region in saved:
            region.clear()
        try:
            yield
        finally:
            for region, old in saved.items():
                region.restore(old)

    def _tangent_of(self, variable: Variable) -> Any:
        """A probe may meet an infinite slope that no real seed meets, so that part of it is dropped."""
        tangent = self._on_host(variable.place.get())
        if not np.isfinite(tangent).all():
            region_of(variable.place).clear()
            variable.place.add(tangent := np.where(np.isfinite(tangent), tangent, 0))
        return tangent

    def _iterate(self, most: int) -> tuple[int, dict[Variable, Any]]:
        """Gives the number of passes until no tangent changed any more, and the tangents."""
        mode, one_pass = self._trace.forward_mode(), Run(self._body)
        tangents = {each: self._tangent_of(each) for each in self._sound()}
        records = dict.fromkeys(tangents, (0.0, np.inf, 0))
        for count in itertools.count(1):
            one_pass(mode)
            is_changing = False
            for each in list(records):
                old, tangents[each] = tangents[each], self._tangent_of(each)
                changes, *record = progress(old, tangents[each], *records[each])
                records[each], is_changing = tuple(record), is_changing or changes
                if changes and (count >= most or _is_huge(record[0])):
                    each.fault = self._blame(NOT_CONVERGING)
                    del records[each]
            if not is_changing:
                break
        return count, tangents

    def count(self, most: int) -> int:
        """How many passes make a derivative converge, for the variables that are not spoilt."""
        state = self._sound()
        last = {each: self._on_host(each.last) for each in state}
        self._check(check_converged, last, {each: self._on_host(each.further) for each in state})
        moved = {
            each: probing_direction(self._on_host(each.first), last[each], i)
            for i, each in enumerate(self._sound())
        }
        with self._from_zero():
            for each, direction in moved.items():
                each.place.add(direction)
            left = self._iterate(most)[1]
        self._sound()
        self._check(check_forgotten, moved, left, last)
        made = {region_of(result) for _, results in self._flows for result in results}
        given = [source for sources, _ in self._flows for source in sources if region_of(source) not in made]
        with self._from_zero():
            for seed, place in enumerate(dict.fromkeys(given), 1):
                place.add(_noise(place, seed))
            for each in self._sound():
                each.place.add(_noise(each.place, 0) * _by_value(last[each]))
            count = self._iterate(most)[0]
        self._sound()
        return count
