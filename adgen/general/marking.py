"""Makes the leaves of `wrt` active for the length of a call, and then hands the caller its own again."""

import copy
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from adgen.errors import DifferentiationError
from adgen.frontend.inputs import is_device_array
from adgen.general.arrays import fault_here, reachable, renewed
from adgen.general.calls import CallTrace
from adgen.general.shadows import Region, region_of
from adgen.structures import children, is_float, put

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

    def restored(self, result: Any) -> Any:
        """The function's result, with the caller's own values in place of their stand-ins."""
        return tuple(map(self.original, result)) if type(result) is tuple else self.original(result)


def _identities(container: Any) -> list[Any]:
    return [(key, id(part)) for key, part in (children(container) or {}).items()]


class Marking:
    """Gives the arguments with `wrt` marked, and their `Inputs`."""

    def __init__(self, trace: CallTrace, named: dict[str, Any], wrt: Sequence[str]) -> None:
        self.named, self.wrt, self.inputs = named, wrt, Inputs(trace)

    def __enter__(self) -> tuple[dict[str, Any], Inputs]:
        marked = dict(self.named)
        try:
            for name in filter(self.wrt.__contains__, self.named):
                marked[name] = self.inputs.mark(marked[name])
        except BaseException:
            self.inputs.write_back()
            raise
        return marked, self.inputs

    def __exit__(self, error_class: object, *rest: object) -> None:
        inputs = self.inputs
        inputs.trace.end_checkpoints()
        changed = inputs.write_back()
        if error_class:
            return
        if changed:
            others = [x for name, x in self.named.items() if name not in self.wrt]
            if not changed.isdisjoint(map(id, reachable(others))):
                cause = "it changes a list or dict that is both in `wrt` and in another argument"
                raise DifferentiationError(cause, "Pass a copy.")
        inputs.check_unchanged(inputs.unwritten.values())
