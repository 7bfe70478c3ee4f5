"""The mode in which checkpointed code runs. It notes each pass in the terms of `recomputing`."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from adgen.backends.cupy.ledger import known_span, note_span, running
from adgen.frontend.inputs import is_device_array
from adgen.general.arrays import ArrayTrace
from adgen.general.entries import blank_for, ends_of, flows_in
from adgen.general.modes import Adopt, Backward, Compound, frozen, kept
from adgen.general.recomputing import Group, Line, Pass, Recomputed, Template
from adgen.general.shadows import Region, Shadow, Slot, Survivors, Window, region_of
from adgen.general.steps import SCALARS, Step
from adgen.general.surroundings import is_same

_SAMPLES, _MOST_ALIKE = 16, 4
_NO_LIMIT = 2**62


class _Copies:
    """Arrays as they were when they were read. One that is read again as it was gets the same copy."""

    def __init__(self) -> None:
        self._recent: dict[Any, collections.deque[Any]] = {}

    def of(self, x: Any) -> Any:
        if type(x) is tuple:
            return tuple(map(self.of, x))
        if not (isinstance(x, np.ndarray) or is_device_array(x)):
            return x
        sample = x.flat[:: x.size // _SAMPLES + 1].tobytes() if isinstance(x, np.ndarray) else None
        sample = running.get().fingerprint(x) if sample is None else sample
        alike = self._recent.setdefault((x.shape, x.dtype, sample), collections.deque(maxlen=_MOST_ALIKE))
        for copy in alike:
            if is_device_array(x) or is_same(copy, x):
                return copy
        alike.appendleft(kept(x))
        if is_device_array(x):
            note_span(alike[0], known_span(x))
        return alike[0]


def _are_equal(a: Any, b: Any) -> bool:
    """Of constants. Equal arrays are one and the same by now."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is tuple:
        return len(a) == len(b) and all(map(_are_equal, a, b))
    if type(a) is slice:
        return _are_equal((a.start, a.stop, a.step), (b.start, b.stop, b.step))
    return type(a) in SCALARS and repr(a) == repr(b)  # zeros have signs


class Checkpointing(Backward):
    """It is the trace's mode from the start of the outermost checkpoint to its end."""

    def __init__(self, trace: ArrayTrace) -> None:
        super().__init__()
        self._trace, self._outer, self._copies = trace, trace.mode, _Copies()
        self._templates: dict[Any, Template] = {}
        self._open: list[Group] = []
        self._known: set[Slot | Region] = set()  # the regions whose values a sweep will have at this point
        self._alive = Survivors(trace.shadows)
        self._lines: list[Line] = []
        self._born: dict[Slot | Region, None] = {}
        self.will_store = self._load_target

    def _load(self, place: Shadow) -> None:
        if (region := region_of(place)) not in self._known:
            self._known.add(region)
            contents = self._copies.of(self._trace.shadows.contents(region))
            self._lines.append(("load", (region,), (contents,)))

    def step(self, step: Step, leaves: list[Any], sources: Sequence[Shadow], adopt: Adopt) -> Any:
        value, results = adopt(step, step.run(*leaves)[0])
        made = [region_of(result) for result in results if result]
        self._born.update(dict.fromkeys(made))
        if not step.recipe:
            self._lines.append(("hook", (*sources, *results), (step, *map(self._copies.of, leaves))))
            return value
        for source in sources:
            self._load(source)
        pairs = zip(leaves, step.recipe[4], strict=True)
        constants = tuple(None if is_active else self._copies.of(leaf) for leaf, is_active in pairs)
        self._lines.append((step, (*sources, *results), constants))
        self._known.update(made)
        return value

    def read(self, source: Shadow, index: Any, result: Shadow) -> None:
        self._load(source)
        self._lines.append(("read", (source, result), (self._copies.of(frozen(index)),)))
        self._born[region_of(result)] = None
        self._known.add(region_of(result))

    def _load_target(self, x: Any) -> None:
        was_active, target = self._trace.shadows.has(x), self._trace.shadows.add(x)
        if not was_active:
            self._born[region_of(target)] = None
        self._load(target)

    def store(self, target: Shadow, index: Any, source: Shadow | None, value: Any, adds: bool) -> None:
        if source:
            self._load(source)
            value = None
        elif not (type(value) in SCALARS or is_device_array(value)):
            value = np.asarray(value)
            value = value if value.dtype.kind in "biufc" else value.astype(np.result_type(blank_for(target)))
        self._lines.append(
            ("add" if adds else "store", (target, source), self._copies.of((frozen(index), value)))
        )

    def include(self, compound: Compound) -> None:
        """What it leaves is loaded where it is read."""
        self._lines.append((compound, (), ()))
        for flow in flows_in([compound]):
            self._known.difference_update(map(region_of, ends_of(flow)[1]))

    def _cut(self) -> None:
        """Ends a pass."""
        if not self._lines:
            return
        lines, born, self._lines, self._born = self._lines, self._born, [], {}
        numbers: dict[Slot | Region, int] = {}

        def numbered(place: Shadow | None) -> Any:
            number = place and numbers.setdefault(region_of(place), len(numbers))
            return number, place.layout if isinstance(place, Window) else None

        steps = tuple((action, *map(numbered, places)) for action, places, _ in lines)
        dead = self._alive.lost(numbers)
        self._known -= dead
        temporaries = dead.intersection(born)
        lasting = [region for region in numbers if region not in temporaries]
        roles = tuple((region.form(), region in born, region in temporaries) for region in numbers)
        if (template := self._templates.get((steps, roles))) is None:
            template = self._templates[steps, roles] = Template(lines, lasting, list(born), list(temporaries))
        pairs = enumerate(zip(lines, template.lines, strict=True))
        constants = {i: line[2] for i, (line, model) in pairs if not _are_equal(line[2], model[2])}
        self._open[-1].items.append(Pass(template, lasting, constants, list(dead - temporaries)))

    def open(self, snapshots: int | None) -> Group:
        group = Group([], snapshots)
        if self._open:
            self._cut()
            self._open[-1].items.append(group)
        else:
            self._trace.mode = self
            self._outer.include(Recomputed(group, self._trace.helpers))
        self._open.append(group)
        return group

    def _close_inside(self, group: Group | None) -> bool:
        """Generators may leave checkpoints in any order, so the group may be closed already."""
        if self._trace.mode is not self or (group is not None and group not in self._open):
            return False
        self._cut()
        while self._open and self._open[-1] is not group:
            inner = self._open.pop()
            if self._open and len(inner.items) < 2:
                self._open[-1].items[-1:] = inner.items
        return True

    def next_pass(self, loop: Group) -> None:
        if self._close_inside(loop):
            self.open(_NO_LIMIT)  # for the checkpoints within the pass

    def close(self, group: Group | None = None) -> None:
        """Closes a group and all within it, or else everything."""
        if group is None or group in self._open:
            position = self._open.index(group) if group else 0
            if self._close_inside(self._open[position - 1] if position else None) and not self._open:
                self._trace.mode = self._outer
                self._known.clear()
                self._alive = Survivors(self._trace.shadows)

    @contextlib.contextmanager
    def around(self, snapshots: int | None) -> Iterator[Callable[[], None]]:
        """Gives what a loop calls at the start of each pass."""
        group = self.open(snapshots)
        try:
            yield functools.partial(self.next_pass, group)
        finally:
            self.close(group)
