"""Spares a second process the lowering for Numba, which takes longer than all the rest of the compiler.

An entry is named by the hash of all that a backend reads: the IR, the user's text, and adgen's own files.
The IR is always derived afresh from the live function, so an entry can never be stale.
"""

import ast
import contextlib
import functools
import hashlib
import io
import os
import pickle
import sys
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np

from adgen import cache
from adgen.backends.line_map import LineMap
from adgen.decisions import Facts
from adgen.frontend.source import PACKAGE
from adgen.ir.origin import SourceFile
from adgen.ir.types import Size, Type
from adgen.version import LOADED_AT

Written = tuple[str, LineMap, Facts]  # the text of a module, where its lines come from, and why
Keep = Callable[[object], str]
_UNPICKLABLE = (pickle.PicklingError, AttributeError, TypeError, RecursionError)


class _Fingerprinter(pickle.Pickler):
    """Its pickle is only hashed. An entry refers to the objects that it met by their positions."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.met: list[object] = []
        self._ranks: dict[object, int] = {}

    def reducer_override(self, thing: Any) -> Any:
        self.met.append(thing)
        if isinstance(thing, SourceFile):
            return str, (thing.filename, thing.text)
        if isinstance(thing, ast.stmt | ast.expr):
            return type(thing), (thing.lineno, thing.col_offset, thing.end_lineno, thing.end_col_offset)
        if isinstance(thing, Size | Type):
            self._rank(thing.shape if isinstance(thing, Type) else thing)
            return type(thing), tuple(self._in_order(getattr(thing, field.name)) for field in fields(thing))
        if isinstance(thing, np.random.RandomState) and thing is getattr(np.random.normal, "__self__", None):
            return str, ("NumPy's global generator, in whatever state",)
        return NotImplemented

    def _rank(self, atom: object) -> int:
        """Counts in the order of first meeting. A shape of unknown rank starts as a set of one atom."""
        if isinstance(atom, frozenset) and len(atom) == 1:
            (atom,) = atom
        return self._ranks.setdefault(atom, len(self._ranks))

    def _in_order(self, part: object) -> object:
        """A set of sizes or shapes is ordered by addresses, which differ between processes."""
        return sorted(part, key=self._rank) if isinstance(part, frozenset) else part


class _Saver(pickle.Pickler):
    def __init__(self, file: io.BytesIO, met: list[object]) -> None:
        super().__init__(file)
        self._positions = {id(thing): position for position, thing in enumerate(met)}

    def persistent_id(self, thing: Any) -> int | None:
        return self._positions.get(id(thing))


class _Loader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, met: list[object]) -> None:
        super().__init__(file)
        self._met = met

    def persistent_load(self, position: int) -> object:
        return self._met[position]


@functools.cache
def _own_files() -> list[tuple[str, int, int, int]] | None:
    """None if they have changed since adgen was imported: what is running may then be neither version."""
    found, pending = [], [PACKAGE]
    for folder in pending:
        for entry in os.scandir(folder):
            if entry.name.endswith(".py"):
                status = entry.stat()
                found.append((entry.path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
            elif entry.is_dir() and entry.name != "__pycache__":
                pending.append(entry.path)
    return sorted(found) if all(max(times) < LOADED_AT for _, _, *times in found) else None


def _versions() -> list[object]:
    """Of the libraries whose functions the IR may call."""
    return [sys.version, np.__version__, getattr(sys.modules.get("scipy"), "__version__", None)]


def _fingerprint(given: object) -> tuple[str, list[object]] | None:
    """The name of the entry, and the objects that it may refer to."""
    stream = io.BytesIO()
    fingerprinter = _Fingerprinter(stream)
    try:
        if (files := _own_files()) is None:
            return None
        fingerprinter.dump((files, _versions(), given))
    except (OSError, *_UNPICKLABLE):  # a local class, say
        return None
    return f"adgen_{hashlib.sha256(stream.getvalue()).hexdigest()[:32]}.pickle", fingerprinter.met


def _recall(name: str, met: list[object], keep: Keep) -> Written | None:
    if (entry := cache.read(name)) is None:
        return None
    try:
        kept, written = _Loader(io.BytesIO(entry), met).load()
    except (pickle.UnpicklingError, EOFError):  # it was cut short
        return None
    return written if all(keep(thing) == name for name, thing in kept.items()) else None


def recalled(write: Callable[[Keep], Written], given: object, keep: Keep) -> Written:
    """What `write(keep)` gives, which must depend on nothing but `given`."""
    if (fingerprint := _fingerprint(given)) is None:
        return write(keep)
    name, met = fingerprint
    if found := _recall(name, met, keep):
        return found
    kept: dict[str, object] = {}

    def keep_and_note(thing: object) -> str:
        kept[keep(thing)] = thing
        return keep(thing)

    written, stream = write(keep_and_note), io.BytesIO()
    with contextlib.suppress(*_UNPICKLABLE):
        _Saver(stream, met).dump((kept, written))
        cache.store(name, stream.getvalue())
    return written
