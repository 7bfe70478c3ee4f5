"""Finds the pattern of a Jacobian, in the static form and in the general one."""

import copy
import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from adgen.analysis.traits import is_draw
from adgen.general.cells import element_count, part_of, positions_of
from adgen.general.entries import Cleared, Read, Stepped, Stored, in_full
from adgen.general.playback import Playback
from adgen.general.shadows import Region, Shadow, Slot, region_of
from adgen.general.steps import lower_step
from adgen.ir.nodes import Var, all_ops, type_of
from adgen.pipeline import Derived
from adgen.sparsity.dependencies import everything, store
from adgen.sparsity.graph import NODE, Graph, Nodes
from adgen.sparsity.interpreter import Interpreter
from adgen.sparsity.validity import deciding_inputs
from adgen.structures import follow


class Pattern(NamedTuple):
    rows: Any  # of the entries
    columns: Any
    shape: tuple[int, int]
    array_size: float = 1.0  # of the function's operations, on average


def _numbered(values: Sequence[Any]) -> tuple[Graph, list[Nodes]]:
    """A graph whose inputs are the elements of these values."""
    ends = list(itertools.accumulate(map(np.size, values), initial=0))
    nodes = [
        np.arange(start + 1, end + 1, dtype=NODE).reshape(np.shape(x))
        for x, (start, end) in zip(values, itertools.pairwise(ends), strict=True)
    ]
    return Graph(ends[-1]), nodes


def _pattern(graph: Graph, outputs: list[Nodes]) -> Pattern:
    flat = np.concatenate([np.zeros(0, NODE), *map(np.ravel, outputs)])
    return Pattern(*graph.pattern(flat), (len(flat), graph.inputs), graph.mean_batch)


class StaticPatterns:
    """For a function that was lowered to give the leaves of `wrt` and those of its result."""

    def __init__(self, derived: Derived, parameters: list[str]) -> None:
        body, paths = derived.function.body, derived.inputs.paths
        self.inputs, outputs = body.results[0]
        self.interpreter, self.variables = Interpreter(body, self.inputs, outputs), list(paths)
        self.read = eval(
            f"lambda {', '.join(parameters)}: [{', '.join(paths.values())}]", dict(derived.inputs.kept)
        )
        self.written, self.deciding = derived.admitted.written, deciding_inputs(body)
        self.has_complex_result = any(not type_of(y).has_dtype("f") for y in outputs)
        self.draws = any(map(is_draw, all_ops(body)))

    def key(self, arguments: Sequence[Any]) -> list[Any] | None:
        """All that the pattern depends on, or None if that cannot be said."""
        if self.deciding is None:
            return None
        values = zip(self.variables, self.read(*arguments), strict=True)
        return [_fingerprint(x, with_contents=var in self.deciding) for var, x in values]

    def find(self, arguments: Sequence[Any]) -> Pattern:
        values = dict(zip(self.variables, self.read(*arguments), strict=True))
        graph, nodes = _numbered([values[var] for var in self.inputs])
        changing = [
            var
            for var in values
            if var in self.written or var.type.cls in (np.random.Generator, np.random.RandomState)
        ]
        values.update(zip(changing, copy.deepcopy([values[var] for var in changing]), strict=True))
        random_state = np.random.get_state() if self.draws else None
        try:
            return _pattern(
                graph, self.interpreter.run(graph, values, dict(zip(self.inputs, nodes, strict=True)))
            )
        finally:
            if random_state is not None:
                np.random.set_state(random_state)


def _fingerprint(x: Any, *, with_contents: bool) -> Any:
    if isinstance(x, list | tuple):
        return [_fingerprint(item, with_contents=with_contents) for item in x]
    if isinstance(x, np.ndarray):
        return x.shape, with_contents and x.tobytes()
    return with_contents and x


@functools.lru_cache(maxsize=1024)
def _step_interpreter(recipe: tuple[Any, ...]) -> tuple[Interpreter, list[Var]]:
    derived = lower_step(*recipe)
    body = derived.function.body
    moving = list(itertools.compress(body.params, recipe[4]))
    return Interpreter(body, moving, body.results[0]), moving


class _RecordedRun:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes: dict[Slot | Region, Nodes] = {}

    def _flat(self, place: Shadow) -> Nodes:
        if (region := region_of(place)) not in self.nodes:
            self.nodes[region] = np.zeros(1 if isinstance(region, Slot) else element_count(region), NODE)
        return self.nodes[region]

    def get(self, place: Shadow | None, index: Any = ...) -> Nodes:
        return (
            0
            if place is None
            else self._flat(place)[0 if isinstance(place, Slot) else positions_of(place)[index]]
        )

    def put(self, place: Shadow | None, nodes: Nodes, index: Any = ..., *, adds: bool = False) -> None:
        if place is not None:
            where = 0 if isinstance(place, Slot) else positions_of(place)[index]
            store(self.graph, self._flat(place), where, nodes, adds=adds or bool(part_of(place)))

    def step(self, entry: Stepped) -> list[Nodes]:
        step, sources = entry.step, list(map(self.get, entry.sources))
        if step.recipe:
            interpreter, moving = _step_interpreter(step.recipe)
            values = dict(zip(interpreter.body.params, entry.leaves, strict=True))
            results = interpreter.run(self.graph, values, dict(zip(moving, sources, strict=True)))
            return [follow(results, route) for route in step.routes]
        if step.structure:
            return [np.reshape(step.structure(self.graph, *sources), np.shape(entry.outs[0]))]
        return [everything(self.graph, sources, np.shape(out)) for out in entry.outs]


def recorded_pattern(playback: Playback) -> Pattern:
    graph, inputs = _numbered([outline for _, outline in playback.inputs])
    run = _RecordedRun(graph)
    for (place, _), nodes in zip(playback.inputs, inputs, strict=True):
        run.put(place, nodes)
    for entry in in_full(playback.entries):
        if isinstance(entry, Cleared):
            for region in entry.regions:
                run.nodes.pop(region, None)
        elif isinstance(entry, Read):
            run.put(entry.result, run.get(entry.source, entry.index))
        elif isinstance(entry, Stored):
            run.put(entry.target, run.get(entry.source), entry.index, adds=entry.adds)
        else:
            for place, nodes in zip(entry.results, run.step(entry), strict=True):
                run.put(place, nodes)
    return _pattern(graph, [np.broadcast_to(run.get(place), np.shape(y)) for place, y in playback.outputs])
