"""One call in the general form: marks `wrt`, runs the function under a trace, and collects the derivative."""

import contextlib
import copy
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from adgen.errors import DifferentiationError
from adgen.frontend.inputs import is_array, is_device_array
from adgen.general.arrays import fault_here, reachable, renewed
from adgen.general.calls import CallTrace
from adgen.general.modes import Backward, Forward
from adgen.general.shadows import Region, region_of
from adgen.general.watching import WatchedBackward, WatchedForward, Watcher
from adgen.request import Request
from adgen.runtime import helpers
from adgen.structures import check_pattern, children, follow, is_float, is_sparse, leaves, map_tree, put

_objects_in_use = threading.RLock()
_SHARED = "it writes to memory that a `wrt` array shares with another array", "Pass a copy of one of them."


class Inputs:
    """Gives each leaf of `wrt` an identity of its own while the function runs.

    Lists and dicts are copied and written back. Objects stay themselves, so their attributes are swapped.
    """

    def __init__(self, trace: CallTrace) -> None:
        self.trace = trace
        self.originals: dict[int, tuple[Any, Any]] = {}  # by the id of a stand-in: it, and what it stands for
        self.objects: dict[int, Any] = {}
        self.copies: list[tuple[Any, Any, list[Any]]] = []
        self.unwritten: dict[int, tuple[Any, Any]] = {}  # each array, and its contents on entry
        self.arrays: list[Any] = []
        self.regions: list[Region] = []
        self.written: list[Any] = []

    def mark(self, tree: Any) -> Any:
        parts = children(tree)
        if parts is None:
            new = self._mark_leaf(tree) if is_float(tree) else tree
        elif isinstance(tree, tuple):
            new = tuple.__new__(type(tree), [self.mark(part) for part in parts.values()])
        elif isinstance(tree, list | dict):
            new = copy.copy(tree)
            self._mark_parts(new, parts)
            self.copies.append((new, tree, _identities(new)))
        else:
            return self._mark_object(tree, parts)
        self.originals[id(new)] = new, tree
        return new

    def _mark_object(self, model: Any, parts: dict[Any, Any]) -> Any:
        if not self.objects:
            _objects_in_use.acquire()  # until `write_back`
            parts = children(model) or {}  # they may have been another thread's stand-ins
        elif id(model) in self.objects:
            return model
        self.objects[id(model)] = model
        self._mark_parts(model, parts)
        return model

    def _mark_parts(self, holder: Any, parts: dict[Any, Any]) -> None:
        for key, part in list(parts.items()):
            put(holder, key, self.mark(part))

    def _mark_leaf(self, leaf: Any) -> Any:
        if not (isinstance(leaf, np.ndarray) or is_device_array(leaf)):
            self.trace.shadows.add(new := renewed(leaf))
            return new
        if isinstance(leaf, np.ndarray) and type(leaf) not in (np.ndarray, np.memmap):
            raise DifferentiationError(
                f"cannot differentiate by a {type(leaf).__name__}", "Pass `np.asarray` of it."
            )
        new = self.trace.shadows.borrowed(leaf)
        region = region_of(self.trace.shadows.add(new))
        assert isinstance(region, Region)
        region.on_write = lambda: self._note_write(new, region)
        self.arrays.append(new)
        self.regions.append(region)
        self.trace.on_passive_store = self._check_not_lent
        if not is_device_array(new):  # on a device, nothing writes unseen
            self.unwritten[id(new)] = new, new.tobytes()
        return new

    def _note_write(self, array: Any, region: Region) -> None:
        region.on_write = None
        if id(array) in self.unwritten:
            self.check_unchanged([self.unwritten.pop(id(array))])
        if any(other is not array and self.trace.shadows.overlap(other, array) for other in self.arrays):
            raise fault_here(*_SHARED)()
        self.written.append(array)
        self.trace.shadows.on_passive_array = self._check_apart

    def _check_apart(self, passive: Any) -> None:
        overlap = self.trace.shadows.overlap
        if passive.dtype.kind in "fc" and any(overlap(passive, array) for array in self.written):
            raise fault_here(*_SHARED)()

    def _check_not_lent(self, passive: Any) -> None:
        """Comparing contents afterwards would miss a store of the values that were there."""
        if any(self.trace.shadows.overlap(passive, array) for array in self.arrays):
            raise fault_here(*_SHARED)()

    def check_unchanged(self, pairs: Any) -> None:
        for array, before in pairs:
            if array.tobytes() != before:
                raise fault_here(*_SHARED)()

    def write_back(self) -> set[int]:
        """Hands the caller its own leaves again. Gives the ids of the lists and dicts that were changed."""
        if not (self.copies or self.objects):
            return set()
        try:
            changed = [(new, old) for new, old, entry in self.copies if _identities(new) != entry]
            for holder in (*self.objects.values(), *(new for new, _ in changed)):
                for key, part in list((children(holder) or {}).items()):
                    if id(part) in self.originals:
                        put(holder, key, self.original(part))
        finally:
            if self.objects:
                _objects_in_use.release()
        for new, old in changed:
            old.clear()
            (old.extend if isinstance(old, list) else old.update)(new)
        return {id(old) for _, old in changed}

    def release(self) -> None:
        """Frees the call's arrays now: the trace refers to itself, so it waits for the cycle collector."""
        for region in self.regions:
            region.on_write = None
        self.trace.forget()

    def original(self, value: Any) -> Any:
        return self.originals.get(id(value), (None, value))[1]


def _identities(container: Any) -> list[Any]:
    return [(key, id(part)) for key, part in (children(container) or {}).items()]


@contextlib.contextmanager
def marking(
    trace: CallTrace, named: dict[str, Any], wrt: Sequence[str]
) -> Iterator[tuple[dict[str, Any], Inputs]]:
    inputs = Inputs(trace)
    try:
        yield {name: inputs.mark(x) if name in wrt else x for name, x in named.items()}, inputs
    finally:
        changed = inputs.write_back()
    if changed:
        others = [x for name, x in named.items() if name not in wrt]
        if not changed.isdisjoint(map(id, reachable(others))):
            cause = "it changes a list or dict that is both in `wrt` and in another argument"
            raise DifferentiationError(cause, "Pass a copy.")
    inputs.check_unchanged(inputs.unwritten.values())


class _Leaf:
    """Holds the place of a leaf in the structure that an argument had on entry."""

    def __init__(self, trace: CallTrace, value: Any) -> None:
        self.helpers = trace.helpers
        self.like, self.shadow = self.helpers.outline(value), trace.shadows.find(value)

    def derivative(self) -> Any:
        found = self.shadow and self.shadow.peek()
        own = self.helpers if is_device_array(self.like) or is_device_array(found) else helpers
        if found is None and is_array(self.like):
            return own.zeros_for(self.like)
        return own.copy_like(0.0 if found is None else found, self.like)


def _outline(trace: CallTrace, tree: Any) -> Any:
    return map_tree(lambda x, _: _Leaf(trace, x) if is_float(x) else None, tree, {})


def _derivatives(outline: Any, mode: Forward | Backward) -> Any:
    if isinstance(mode, Watcher):
        mode.require_finite(leaf.shadow for leaf in leaves(outline) if leaf)
    return map_tree(lambda leaf, _: leaf and leaf.derivative(), outline, {})


def _seed(trace: CallTrace, tree: Any, seed: Any) -> None:
    def add(x: Any, route: tuple[Any, ...]) -> None:
        if route[-1:] == ("data",) and is_sparse(matrix := follow(tree, route[:-1])):
            check_pattern(follow(seed, route[:-1]), matrix)
        if is_float(x):
            term, shadow = trace.helpers.check_seed(follow(seed, route), x), trace.shadows.find(x)
            if shadow is not None:
                shadow.add(term)

    map_tree(add, tree, {})


def result_of(value: Any, marked: dict[str, Any], request: Request) -> tuple[Any, Any]:
    """The value that the caller gets, and the part of it that is differentiated."""
    if isinstance(request.out, str):
        value = marked[request.out]
    elif request.out is not None:
        value = tuple(marked[name] for name in request.out)
    elif request.has_aux:
        if not isinstance(value, tuple | list) or len(value) != 2:
            raise TypeError("with has_aux, the function must return a pair: (value, extras)")
        return value, value[0]
    return value, value


def check_known(trace: CallTrace, result: Any) -> None:
    if fault := trace.fault_in(result):
        raise fault()
    for x in () if is_float(result) else leaves(result):
        if isinstance(x, Iterator) or (not (is_float(x) or is_device_array(x)) and trace.holds_active(x)):
            cause = f"cannot differentiate a result that is a {type(x).__name__}"
            raise DifferentiationError(cause, "Return numbers or arrays.")


def _new_trace(request: Request) -> CallTrace:
    if request.backend == "cupy":
        from adgen.general.device.trace import new_device_trace

        return new_device_trace(request)
    forward, backward = (WatchedForward, WatchedBackward) if request.find_nan else (Forward, Backward)
    return CallTrace(forward() if request.mode == "tangent" else backward())


def run_general(
    function: Callable[..., Any],
    named: dict[str, Any],
    as_call: Callable[[Sequence[Any]], tuple[list[Any], dict[str, Any]]],
    request: Request,
    seeds: Sequence[Any],
) -> Any:
    trace = _new_trace(request)
    mode = trace.mode
    if request.backend != "cupy" and not request.find_nan:
        trace.root = function
    with marking(trace, named, request.wrt_names) as (marked, inputs):
        wrt = [marked[name] for name in request.wrt_names]
        if isinstance(mode, Forward):
            _seed(trace, tuple(wrt), seeds)
        else:
            outline = _outline(trace, wrt[0] if isinstance(request.wrt, str) else tuple(wrt))
        args, kwargs = as_call(list(marked.values()))
        try:
            value, result = result_of(trace.callee(function)(*args, **kwargs), marked, request)
        except RecursionError as error:
            remedy = "adgen needs some 50 frames of its own: raise `sys.setrecursionlimit`, or use a loop."
            raise DifferentiationError("its calls are nested too deeply", remedy) from error
        finally:
            if trace.refusal:
                raise trace.refusal from None
        check_known(trace, result)
        if isinstance(mode, Forward):
            derivative = (
                0.0 if isinstance(result, int | np.integer) else _derivatives(_outline(trace, result), mode)
            )
        else:
            if request.mode == "gradient":
                helpers.check_scalar(result)
            _seed(trace, result, seeds[0] if seeds else 1.0)
    if isinstance(mode, Backward):
        try:
            mode.sweep()
        except NotImplementedError as error:
            raise DifferentiationError(str(error)) from error
        derivative = _derivatives(outline, mode)
    inputs.release()
    restored = tuple(map(inputs.original, value)) if type(value) is tuple else inputs.original(value)
    return restored, derivative
