"""Sweeps a recorded run, forwards or backwards, as often as is wanted.

Under an outer trace all the arithmetic goes through that trace, which so differentiates it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from adgen.errors import DifferentiationError
from adgen.general.calls import CallTrace
from adgen.general.cells import Cells
from adgen.general.entries import (
    Cleared,
    Entry,
    Read,
    Stepped,
    Stored,
    as_tangent,
    blank_for,
    ends_of,
    flows_in,
    in_full,
    places_in,
)
from adgen.general.hooks import attach_all, combination, detached
from adgen.general.modes import Compound
from adgen.general.plumbing import TRANSPARENT
from adgen.general.shadows import Region, Shadow, Slot, Window, region_of
from adgen.general.steps import Step, compile_step
from adgen.general.vector_steps import in_all_directions, widened
from adgen.runtime import helpers
from adgen.structures import follow

Place = tuple[Shadow | None, Any]  # where a value's derivative is, if it has one, and the value's outline


def _or_zeros(derivative: Any, like: Any) -> Any:
    return helpers.zeros_for(like)[()] if derivative is None else derivative


class Playback:
    def __init__(
        self, entries: list[Entry], inputs: list[Place], outputs: list[Place], outer: CallTrace | None
    ) -> None:
        self.entries, self.inputs, self.outputs, self.outer = entries, inputs, outputs, outer
        self.call: Callable[[Any], Any] = outer.callee if outer else lambda function: function
        self._stored: set[Slot | Region] = set()
        self._flat: set[Slot | Region] = {p.region for p, _ in inputs + outputs if isinstance(p, Window)}
        for flow in flows_in(entries):
            self._flat.update(place.region for place in places_in([flow]) if isinstance(place, Window))
            if isinstance(flow, Stored):
                self._stored.add(region_of(flow.target))
            elif isinstance(flow, Read):
                self._flat.add(region_of(flow.source))
        self._flat |= self._stored
        self._spent: dict[bool, dict[int, list[Slot | Region]]] = {}  # by whether the sweep is backwards

    def stores_into(self, place: Shadow) -> bool:
        return region_of(place) in self._stored

    def _last_needed(self, entries: list[Entry], kept: list[Place]) -> dict[int, list[Slot | Region]]:
        """The regions that a sweep is done with after each entry."""
        last = {region_of(place): i for i, entry in enumerate(entries) for place in places_in([entry])}
        for place in (place for place, _ in kept if place):
            last.pop(region_of(place), None)
        regions: dict[int, list[Slot | Region]] = {}
        for region, i in last.items():
            regions.setdefault(i, []).append(region)
        return regions

    def _in_turn(self, cells: Cells, *, backwards: bool = False) -> Iterator[Stepped | Read | Stored]:
        """Many directions take much memory, so theirs is freed as soon as the sweep is done with it."""
        entries = self.entries[::-1] if backwards else self.entries
        if cells.count and backwards not in self._spent:
            self._spent[backwards] = self._last_needed(entries, self.inputs if backwards else self.outputs)
        for i, whole in enumerate(entries):
            for entry in in_full([whole], backwards=backwards) if isinstance(whole, Compound) else [whole]:
                if isinstance(entry, Cleared):
                    cells.drop(entry.regions)
                else:
                    yield entry
            if cells.count:
                cells.drop(self._spent[backwards].get(i, []))

    def _sweep_forwards(self, cells: Cells, step: Callable[[Stepped, list[Any]], list[Any]]) -> None:
        for entry in self._in_turn(cells):
            if isinstance(entry, Read):
                cells.add(entry.result, cells.get(entry.source, entry.index))
            elif isinstance(entry, Stored) and entry.adds:
                cells.add(entry.target, cells.get(entry.source), entry.index)
            elif isinstance(entry, Stored):
                cells.put(entry.target, entry.index, cells.get(entry.source))
            elif moving := cells.any_of(entry.sources):
                for place, result in zip(entry.results, step(entry, moving), strict=True):
                    cells.add(place, result)

    def _as_it_was(self, moved: Any, value: Any) -> Any:
        """The recorded value, with the outer derivative of the one that was played back."""
        assert self.outer
        return value if moved is None else combination(self.outer, [1], [moved], value, is_exact=True)

    def follow_values(self, sources: list[tuple[Shadow | None, Any]]) -> Callable[[Shadow, Any], Any]:
        """Has the outer trace follow the run itself. Gives a way to tie a place's last value to it."""
        assert self.outer
        self._flat |= {place.region for place, _ in sources if isinstance(place, Window)}
        cells = Cells(self._flat, self.call)
        for place, value in sources:
            if place and self.outer.shadows.has(value):
                cells.put(place, ..., value) if region_of(place) in self._flat else cells.add(place, value)
        with np.errstate(all="ignore"):  # the recorded run gave the warnings
            self._sweep_forwards(cells, self._value_step)

        def final(place: Shadow, value: Any) -> Any:
            if (
                isinstance(place, Window)
                and place.region not in self._flat
                and place.region in cells.contents
            ):
                flat = self.call(np.ravel)(cells.contents[place.region])
                return self._as_it_was(cells.picked(place, flat), value)
            moved = cells.get(place)
            return detached(value) if moved is None else self._as_it_was(moved, value)

        return final

    def _linear(
        self, entry: Stepped, operands: list[Any], *, transposed: bool = False, values: Any = None
    ) -> list[Any]:
        """A step that a hook attached, which is a linear map."""
        maps = [lambda *tangents: entry.step.run(*tangents)[1], entry.step.run()[1]]
        forward, backward = maps[::-1] if transposed else maps
        structure = None if transposed or len(operands) > 1 else entry.step.structure
        values = values or forward(*operands)
        if self.outer is None:
            return list(values)
        if entry.step.replay:  # the plain map has checked the rule
            return list(entry.step.replay.linear(self.outer, operands, transposed=transposed))
        return attach_all(self.outer, values, operands, forward, backward, is_exact=True, structure=structure)

    def _value_step(self, entry: Stepped, moving: list[Any]) -> list[Any]:
        if entry.step.replay:
            return list(entry.step.replay.values(self.outer, moving))
        if not entry.step.in_mode:
            return self._linear(
                entry, list(map(_or_zeros, moving, map(blank_for, entry.sources))), values=entry.outs
            )
        for i, moved in zip(entry.active_positions(), moving, strict=True):
            leaf = entry.leaves[i]  # in a fixed-point loop, an earlier pass may have tied it
            entry.leaves[i] = detached(leaf) if moved is None else self._as_it_was(moved, leaf)
        value, _ = self.call(entry.step.run)(*entry.leaves)
        return [follow(value, route) for route in entry.step.routes]

    def _tangent_step(self, entry: Stepped, moving: list[Any]) -> list[Any]:
        tangents = list(map(_or_zeros, moving, map(blank_for, entry.sources)))
        if not entry.step.in_mode:
            return self._linear(entry, tangents)
        try:
            _, results = self.call(as_tangent(entry.step).run)(*entry.leaves, *tangents)
        except NotImplementedError:
            if len(entry.results) < 2 or not entry.step.recipe:
                raise
            return self._tangents_that_are_read(entry, tangents)
        return [follow(results, route) for route in entry.step.routes]

    def _tangents_that_are_read(self, entry: Stepped, tangents: list[Any]) -> list[Any]:
        """A rule may refuse one result, such as eigenvectors, that nothing goes on to use."""
        read = [place for place, _ in self.outputs]
        for flow in flows_in(self.entries):
            read += ends_of(flow)[0]
        regions, results = {region_of(place) for place in read if place}, []
        function, _, args, kwargs, active, _, backend = entry.step.recipe
        for place, route in zip(entry.results, entry.step.routes, strict=True):
            result = None
            if place and region_of(place) in regions:
                single = compile_step(function, "tangent", args, kwargs, active, route[0], backend)
                assert isinstance(single, Step)
                result = follow(self.call(single.run)(*entry.leaves, *tangents)[1], route[1:])
            results.append(result)
        return results

    def _adjoint_step(self, entry: Stepped, adjoints: list[Any]) -> list[Any]:
        seeds = list(map(_or_zeros, adjoints, entry.outs))
        if not entry.step.in_mode:
            return self._linear(entry, seeds, transposed=True)
        _, pullback = self.call(entry.step.run)(*entry.leaves)
        return list(self.call(pullback)(*seeds))

    def _tangents(self, seeds: list[Any], count: int | None = None) -> list[Any]:
        cells = Cells(self._flat, self.call, count=count)
        for (place, _), seed in zip(self.inputs, seeds, strict=True):
            cells.add(place, seed)
        self._sweep_forwards(cells, in_all_directions(self._tangent_step, count, is_adjoint=False))
        return [self._delivered(cells.get(place), widened(like, count)) for place, like in self.outputs]

    def _adjoints(self, seeds: list[Any], count: int | None = None) -> list[Any]:
        cells = Cells(self._flat, self.call, -1j, count)
        step = in_all_directions(self._adjoint_step, count, is_adjoint=True)
        for (place, _), seed in zip(self.outputs, seeds, strict=True):
            cells.add(place, self._conjugated(seed))
        for entry in self._in_turn(cells, backwards=True):
            if isinstance(entry, Read):
                cells.add(entry.source, cells.get(entry.result), entry.index)
            elif isinstance(entry, Stored):
                cells.take_back(entry)
            elif adjoints := cells.any_of(entry.results):
                for place, term in zip(entry.sources, step(entry, adjoints), strict=True):
                    cells.add(place, term)
        gradients = [self._conjugated(cells.get(place)) for place, _ in self.inputs]
        return [
            self._delivered(x_b, widened(x, count))
            for x_b, (_, x) in zip(gradients, self.inputs, strict=True)
        ]

    def _conjugated(self, x: Any) -> Any:
        return self.call(np.conj)(x) if np.iscomplexobj(x) else x

    def _delivered(self, derivative: Any, like: Any) -> Any:
        return self.call(helpers.copy_like)(_or_zeros(derivative, like), like)

    def _in_each_direction(
        self, sweep: Callable[..., list[Any]], seeds: list[Any], count: int | None
    ) -> list[Any]:
        try:
            with np.errstate(all="ignore"):
                if count is None:
                    return sweep(seeds)
                if count > 1 and self.outer is None:
                    return sweep(seeds, count)
                rows = [self.call(np.moveaxis)(seed, -1, 0) for seed in seeds]
                swept = [sweep([self.call(operator.getitem)(row, k) for row in rows]) for k in range(count)]
                return [
                    self.call(np.moveaxis)(self._stacked(parts), 0, -1) for parts in zip(*swept, strict=True)
                ]
        except NotImplementedError as error:
            raise DifferentiationError(str(error)) from error

    def _stacked(self, parts: tuple[Any, ...]) -> Any:
        return self.outer.as_array(list(parts)) if self.outer else np.array(parts)

    def forward(self, seeds: list[Any], count: int | None) -> list[Any]:
        return self._in_each_direction(self._tangents, seeds, count)

    def backward(self, seeds: list[Any], count: int | None) -> list[Any]:
        return self._in_each_direction(self._adjoints, seeds, count)


TRANSPARENT.update((Playback.forward, Playback.backward))  # they go through the outer trace by themselves
