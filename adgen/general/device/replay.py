"""Keeps a run on the device, and goes through it again for each direction of a Jacobian or a pullback."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adgen.backends.cupy.ledger import known_span, note_span
from adgen.frontend.inputs import is_device_array
from adgen.general.device.ledger import DeviceLedger
from adgen.general.device.library import on_device
from adgen.general.device.modes import DeviceBackward, DeviceForward, add_term, frozen
from adgen.general.entries import places_in, step_again
from adgen.general.modes import Adopt, Backward, Compound, Forward
from adgen.general.playback import Place
from adgen.general.plumbing import TRANSPARENT
from adgen.general.shadows import Shadow, region_of
from adgen.general.steps import Step
from adgen.runtime import helpers


class DeviceRecording(Backward):
    """Each entry does to a mode what the run would have done."""

    def __init__(self) -> None:
        super().__init__()
        self.entries: list[Callable[[Forward | Backward], object]] = []
        self.places: list[Shadow | None] = []
        self.compounds: list[Compound] = []

    def step(self, step: Step, leaves: list[Any], sources: Sequence[Shadow], adopt: Adopt) -> Any:
        kept = list(map(on_device().snapshot, leaves))
        for copy, leaf in zip(kept, leaves, strict=True):
            note_span(copy, known_span(leaf))
        value, results = adopt(step, step.run(*leaves)[0])
        self.places += [*sources, *results]
        self.entries.append(lambda mode: step_again(mode, step, kept, sources, results))
        return value

    def read(self, source: Shadow, index: Any, result: Shadow) -> None:
        index = frozen(index)
        self.places += [source, result]
        self.entries.append(lambda mode: mode.read(source, index, result))

    def store(self, target: Shadow, index: Any, source: Shadow | None, value: Any, adds: bool) -> None:
        index, value = frozen(index), on_device().outline(value)
        self.places += [target, source]
        self.entries.append(lambda mode: mode.store(target, index, source, value, adds))

    def include(self, compound: Compound) -> None:
        self.compounds.append(compound)
        self.entries.append(lambda mode: mode.include(compound))


class Replay:
    def __init__(
        self, recording: DeviceRecording, inputs: list[Place], outputs: list[Place], ledger: DeviceLedger
    ) -> None:
        self.entries, self.inputs, self.outputs = recording.entries, inputs, outputs
        self._ledger, self._scalars = ledger, ledger.scalars
        places = [
            *recording.places,
            *places_in(recording.compounds),
            *(place for place, _ in inputs + outputs),
        ]
        self._regions = {region_of(place) for place in places if place}
        self._lock = threading.Lock()  # the sweeps share the shadows

    def _seed(self, places: list[Place], seeds: list[Any]) -> None:
        for region in self._regions:
            region.clear()
        for (place, _), seed in zip(places, seeds, strict=True):
            if place:
                add_term(place, seed)

    def _derivative_at(self, place: Shadow | None, like: Any) -> Any:
        found = place.peek() if place else None
        if not (is_device_array(like) or is_device_array(found)):
            return helpers.copy_like(np.zeros_like(like) if found is None else found, like)
        derivative = on_device().zeros_for(like) if found is None else on_device().copy_like(found, like)
        if id(like) in self._scalars or np.isscalar(like):
            self._scalars[id(derivative)] = derivative
        return derivative

    def _tangents(self, seeds: list[Any]) -> list[Any]:
        self._seed(self.inputs, seeds)
        mode = DeviceForward()
        for entry in self.entries:
            entry(mode)
        return [self._derivative_at(*output) for output in self.outputs]

    def _adjoints(self, seeds: list[Any]) -> list[Any]:
        self._seed(self.outputs, seeds)
        mode = DeviceBackward()
        for entry in self.entries:
            entry(mode)
        mode.sweep()
        return [self._derivative_at(*each) for each in self.inputs]

    def _in_each_direction(
        self, sweep: Callable[[list[Any]], list[Any]], seeds: list[Any], count: int | None
    ) -> list[Any]:
        with self._lock, self._ledger.kept(), np.errstate(all="ignore"):
            if count is None:
                return sweep(seeds)
            swept = [sweep([seed[..., k] for seed in seeds]) for k in range(count)]
        return [on_device().device_stack(parts, -1) for parts in zip(*swept, strict=True)]

    def forward(self, seeds: list[Any], count: int | None) -> list[Any]:
        return self._in_each_direction(self._tangents, seeds, count)

    def backward(self, seeds: list[Any], count: int | None) -> list[Any]:
        return self._in_each_direction(self._adjoints, seeds, count)


TRANSPARENT.update((Replay.forward, Replay.backward))
