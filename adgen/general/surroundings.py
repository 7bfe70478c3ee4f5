"""The state that a call can reach, so that what untraced code does to it can be seen, undone and redone."""

from __future__ import annotations

import collections
import contextlib
import functools
import pickle
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from adgen.backends.cupy.ledger import running
from adgen.frontend.inputs import attributes_of, is_device_array
from adgen.general.arrays import ArrayTrace, is_installed_file, reachable
from adgen.general.shadows import Fault, region_of
from adgen.general.steps import SCALARS
from adgen.structs import struct
from adgen.structures import children, is_float, with_children

_GENERATORS = (np.random.Generator, np.random.RandomState)
_COLLECTIONS = (list, set, collections.deque)
# A variable, attribute or item: the id of its owner, its key there, and any keys within its value.
Binding = tuple[Any, ...]


@struct
class _Names:
    """Those of a module's or class's variables that some code mentions."""

    owner: Any
    names: frozenset[str]

    def contents(self) -> dict[str, Any]:
        variables = self.owner if isinstance(self.owner, dict) else vars(self.owner)
        return {name: variables[name] for name in sorted(self.names) if name in variables}


@functools.lru_cache(maxsize=4096)
def _names_in(code: CodeType) -> frozenset[str]:
    nested = (_names_in(const) for const in code.co_consts if isinstance(const, CodeType))
    return frozenset(code.co_names).union(*nested)


def _is_users(module: Any, is_library_file: Callable[[str], bool]) -> bool:
    variables = getattr(module, "__dict__", {})
    file = variables.get("__file__")
    return not is_library_file(file) if file else variables.get("__name__") == "__main__"


def _walk(
    roots: Any, is_library_file: Callable[[str], bool] = is_installed_file
) -> tuple[dict[int, Any], list[_Names]]:
    """`reachable`, and also what methods and the attributes of modules lead to."""
    items: dict[int, Any] = {}
    scopes: list[_Names] = []
    entered: set[Any] = set()
    pending = [roots]

    def enter(owner: Any, names: frozenset[str]) -> None:
        if (id(owner), names) not in entered:
            entered.add((id(owner), names))
            scopes.append(scope := _Names(owner, names))
            for value in scope.contents().values():
                visit(value, names)

    def visit(value: Any, names: frozenset[str]) -> None:
        if isinstance(value, ModuleType):
            if _is_users(value, is_library_file):
                enter(vars(value), names)
        elif isinstance(value, type):
            for base in value.__mro__:
                if _is_users(sys.modules.get(base.__module__), is_library_file):
                    enter(base, frozenset(name for name in vars(base) if not name.startswith("_abc")))
        elif isinstance(value, property):
            pending.extend((value.fget, value.fset))
        else:
            pending.append(value.__func__ if isinstance(value, staticmethod | classmethod) else value)

    classes: set[type] = set()
    while pending:
        found = [item for item in reachable(tuple(pending)) if id(item) not in items]
        pending.clear()
        for item in found:
            items[id(item)] = item
            if type(item) is FunctionType and not is_library_file(item.__code__.co_filename):
                enter(item.__globals__, names := _names_in(item.__code__))
                for cell in item.__closure__ or ():
                    for value in _contents(cell).values():
                        visit(value, names)
            elif type(item) not in classes:
                classes.add(type(item))
                visit(type(item), frozenset())
    return items, scopes


def reachable_from(*roots: Any, is_library_file: Callable[[str], bool] = is_installed_file) -> Iterable[Any]:
    """What code that is given `roots` could come upon. A library's globals are left out."""
    return _walk(roots, is_library_file)[0].values()


def reaches_active(trace: ArrayTrace, roots: Any) -> bool:
    """Whether code that is given `roots` could come upon an active value."""
    return trace.holds_active(roots) or any(map(trace.shadows.has, reachable_from(roots)))


def _contents(holder: Any) -> Any:
    """A shallow copy of what can change in it, or None."""
    if type(holder) in SCALARS or isinstance(holder, tuple | FunctionType | type | ArrayTrace):
        return None
    if type(holder).__module__.startswith("numba."):  # it changes when it compiles, which must stay done
        return None
    if isinstance(holder, _Names):
        return holder.contents()
    if isinstance(holder, np.ndarray):
        return list(holder.flat) if holder.dtype.hasobject else np.array(holder)
    if is_device_array(holder):
        return holder.copy()
    if isinstance(holder, _COLLECTIONS):
        return list(holder)
    if isinstance(holder, dict):
        return dict(holder)
    if isinstance(holder, CellType):
        try:
            return {"cell_contents": holder.cell_contents}
        except ValueError:
            return {}
    if hasattr(holder, "__slots__"):
        return attributes_of(holder)
    return dict(vars(holder)) if hasattr(holder, "__dict__") else None


def is_same(old: Any, new: Any) -> bool:
    if isinstance(old, np.ndarray):
        return bool(old.tobytes() == new.tobytes())
    if isinstance(old, dict):
        return old.keys() == new.keys() and all(value is new[key] for key, value in old.items())
    return len(old) == len(new) and all(a is b for a, b in zip(old, new, strict=True))


def _put_back(holder: Any, contents: Any) -> None:
    if isinstance(holder, np.ndarray):
        if holder.dtype.hasobject:
            for i, item in enumerate(contents):
                holder.flat[i] = item
        elif not is_same(contents, holder):
            holder[...] = contents
    elif is_device_array(holder):
        holder[...] = contents
        running.get().note_write(holder)
    elif isinstance(holder, (*_COLLECTIONS, dict)):
        holder.clear()
        (holder.update if isinstance(holder, set | dict) else holder.extend)(contents)
    else:
        current, owner = _contents(holder), holder.owner if isinstance(holder, _Names) else holder
        kind: Any = dict if isinstance(owner, dict) else type if isinstance(owner, type) else object
        for name in current.keys() - contents.keys():
            (kind.__delitem__ if kind is dict else kind.__delattr__)(owner, name)
        for name, value in contents.items():
            if name not in current or current[name] is not value:
                (kind.__setitem__ if kind is dict else kind.__setattr__)(owner, name, value)


def _owner_id(holder: Any) -> int:
    return id(holder.owner if isinstance(holder, _Names) else holder)


def _keyed(contents: Any) -> dict[Any, Any]:
    return contents if isinstance(contents, dict) else dict(enumerate(contents))


def _differences(
    old: Any, new: Any, route: Binding, seen: frozenset[int]
) -> Iterator[tuple[Binding, Any, Any]]:
    if old is new or id(old) in seen:
        return
    before, after = children(old), children(new)
    if before is None or after is None:
        yield route, old, new
    elif len(before) == len(after):
        for key in (key for key in before if key in after):
            yield from _differences(before[key], after[key], (*route, key), seen | {id(old)})


def _with_part(tree: Any, route: Binding, value: Any) -> Any:
    """A copy of the containers on the route, with another value at its end."""
    if not route:
        return value
    parts = dict(children(tree) or {})
    parts[route[0]] = _with_part(parts[route[0]], route[1:], value)
    return with_children(tree, list(parts.values()) if isinstance(tree, tuple) else parts)


@contextlib.contextmanager
def draws_kept(items: Iterable[Any]) -> Iterator[None]:
    """Afterwards the generators among these, and the global ones, are where they were."""
    listed = list(items)
    bits = [item.bit_generator for item in listed if isinstance(item, np.random.Generator)]
    legacy: list[Any] = [np.random, *(item for item in listed if isinstance(item, np.random.RandomState))]
    pythons: list[Any] = [random, *(item for item in listed if type(item) is random.Random)]
    with contextlib.ExitStack() as stack:
        for each in bits:
            stack.callback(setattr, each, "state", each.state)
        for each in legacy:
            stack.callback(each.set_state, each.get_state(legacy=False))
        for each in pythons:
            stack.callback(each.setstate, each.getstate())
        yield


class Surroundings:
    """All that `roots` can reach, as it is now."""

    def __init__(self, *roots: Any) -> None:
        self.items, scopes = _walk(roots)
        held = ((holder, _contents(holder)) for holder in (*self.items.values(), *scopes))
        self._held = [(holder, contents) for holder, contents in held if contents is not None]
        self._time = ledger.now() if (ledger := running.get(None)) else 0

    def active_in(self, trace: ArrayTrace) -> list[Any]:
        return [item for item in self.items.values() if trace.shadows.has(item)]

    def random_state(self) -> bytes:
        """Something that changes whenever a random number is drawn."""
        generators = [item for item in self.items.values() if isinstance(item, _GENERATORS)]
        return pickle.dumps((generators, np.random.get_state()))

    def changes(self) -> list[tuple[Any, Any]]:
        """Each holder that has changed since, with what it held then."""
        return [(holder, old) for holder, old in self._held if self._has_changed(holder, old)]

    def _has_changed(self, holder: Any, old: Any) -> bool:
        if is_device_array(holder):  # to compare it, the host would have to wait
            return bool(self._time) and running.get().may_have_changed(holder, self._time)
        return not is_same(old, _contents(holder))

    @functools.cached_property
    def _by_owner(self) -> dict[int, list[tuple[Any, Any]]]:
        found: dict[int, list[tuple[Any, Any]]] = {}
        for holder, contents in self._held:
            found.setdefault(_owner_id(holder), []).append((holder, contents))
        return found

    def contents_of(self, x: Any) -> Any:
        """A number, or an array as it was."""
        return self._by_owner[id(x)][0][1] if id(x) in self._by_owner else x

    def rebound(self) -> Iterator[tuple[Binding, Any, Any]]:
        """Each leaf that has been replaced since, with the old one and the new."""
        for holder, contents in self._held:
            if isinstance(contents, dict | list) and not isinstance(holder, set):
                old, new = _keyed(contents), _keyed(_contents(holder))
                for key in (key for key in old if key in new):
                    yield from _differences(old[key], new[key], (_owner_id(holder), key), frozenset())

    def _holder_of(self, binding: Binding) -> tuple[Any, dict[Any, Any]]:
        held = self._by_owner.get(binding[0], ())
        keyed = ((holder, _keyed(contents)) for holder, contents in held if isinstance(contents, dict | list))
        return next((pair for pair in keyed if binding[1] in pair[1]), (None, {}))

    def value_of(self, binding: Binding) -> Any:
        """What it was, or None if there was no such thing."""
        value = self._holder_of(binding)[1].get(binding[1])
        for key in binding[2:]:
            value = (children(value) or {}).get(key)
        return value

    def rebind(self, binding: Binding, value: Any) -> None:
        holder, key = self._holder_of(binding)[0], binding[1]
        contents = _contents(holder)
        contents[key] = _with_part(contents[key], binding[2:], value)
        _put_back(holder, contents)

    @staticmethod
    def undo(changes: list[tuple[Any, Any]]) -> None:
        for holder, contents in changes:
            _put_back(holder, contents)

    @contextlib.contextmanager
    def revisited(self) -> Iterator[list[tuple[Any, Any]]]:
        """Goes back to that state for a while, and gives the changes that it undid."""
        changes = self.changes()
        present = [(holder, _contents(holder)) for holder, _ in changes]
        self.undo(changes)
        try:
            yield changes
        finally:
            self.undo(self.changes())
            self.undo(present)

    def spoil_changes(self, trace: ArrayTrace, fault: Fault) -> None:
        """Numbers that untraced code has left behind have derivatives that nobody knows."""
        for holder, old in self.changes():
            if (isinstance(holder, np.ndarray) or is_device_array(holder)) and holder.dtype.kind in "fcV":
                trace.spoil_array(holder, old, fault)
                continue
            for item in reachable(_contents(holder)):
                if id(item) not in self.items and is_float(item) and not trace.shadows.has(item):
                    region_of(trace.shadows.add(item)).fault = fault
