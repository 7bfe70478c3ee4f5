"""What the host keeps about one call, so that it need not wait for the device to find out."""

import ast
import contextlib
import functools
import hashlib
import itertools
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any
from weakref import WeakValueDictionary, ref

from adgen.backends.cupy.ledger import Ledger, running
from adgen.errors import DifferentiationError
from adgen.general.arrays import fault_here
from adgen.general.device.library import on_device
from adgen.general.device.shadows import allocation_of
from adgen.general.instrument import DEFINITIONS
from adgen.general.shadows import Fault


class _Failed(BaseException):
    """Ends the call for a check that was made earlier, past the handlers that have been entered since."""


def _may_catch(node: ast.AST) -> bool:
    if isinstance(node, ast.With):
        return not all("errstate(" in ast.unparse(item.context_expr) for item in node.items)
    return isinstance(node, ast.Try | ast.TryStar)


@functools.lru_cache(maxsize=4096)
def rebinds_outer_names(code: CodeType) -> bool:
    """That is an effect which the trace does not see."""
    nodes = ast.walk(DEFINITIONS[code]) if code in DEFINITIONS else ()
    return any(isinstance(node, ast.Global | ast.Nonlocal) for node in nodes)


@functools.lru_cache(maxsize=4096)
def _guarded_lines(code: CodeType) -> set[int]:
    blocks: Iterator[Any] = filter(_may_catch, ast.walk(DEFINITIONS[code]))
    return {line for node in blocks for line in range(node.lineno, node.body[-1].end_lineno + 1)}


def _must_raise_now() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame:
        code = frame.f_code
        if code in DEFINITIONS and (rebinds_outer_names(code) or frame.f_lineno in _guarded_lines(code)):
            return True
        frame = frame.f_back
    return False


def _located(error: Exception, place: Fault) -> Exception:
    chain = place().chain
    if isinstance(error, NotImplementedError):
        return DifferentiationError(str(error), "", chain)
    for at in chain[:1]:
        error.add_note(f"The check was made at {at.filename}:{at.line}.")
    return error


class DeviceLedger(Ledger):
    def __init__(self) -> None:
        # By their ids, the 0-d arrays that stand for NumPy's scalars.
        self.scalars: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self.outside: dict[int, Any] = {}  # by id, the objects and allocations that the caller can see
        self._pending: list[tuple[Any, Exception]] = []
        self._places: dict[Exception, Fault] = {}
        self._failure: Exception | None = None
        self._clock = itertools.count(1)
        self._written: dict[int, int] = {}  # by the id of an allocation, when it last may have been
        self._notes: dict[tuple[str, int], tuple[Any, int, Any]] = {}

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """A failed check is raised at the end, in place of anything that went wrong after it."""
        if running.get(None) is self:
            yield
            return
        token = running.set(self)
        try:
            yield
        finally:
            running.reset(token)
            with contextlib.suppress(_Failed):
                self.settle()
            failure, self._failure = self._failure, None
            if failure:
                raise failure from None

    def defer(self, checks: list[Any]) -> None:
        if checks and _must_raise_now():
            on_device().raise_failure(checks)
        elif checks:
            self._places |= dict.fromkeys((error for _, error in checks), fault_here(""))
            self._pending += checks
            checks.clear()

    def fetch(self, x: Any) -> Any:
        """`x` on the host. The pending checks share its wait."""
        places, self._places = self._places, {}
        try:
            x = on_device().fetch_checked(self._pending, x)
        except Exception as error:
            if error not in places:
                raise
            self._failure = self._failure or _located(error, places[error])
        if self._failure:
            raise _Failed
        return x

    def settle(self) -> None:
        self.fetch(None)

    def before_changing(self, thing: Any) -> None:
        if id(thing) in self.outside:
            self.settle()

    def now(self) -> int:
        return next(self._clock)

    def note_write(self, x: Any) -> None:
        self._written[id(allocation_of(x))] = self.now()

    def may_have_changed(self, x: Any, since: int) -> bool:
        return self._written.get(id(allocation_of(x)), 0) > since

    def _note(self, topic: str, x: Any, fact: Any) -> None:
        """It holds until the array is freed or written to."""
        key, notes = (topic, id(x)), self._notes
        notes[key] = ref(x, lambda _: notes.pop(key, None)), self.now(), fact

    def _recall(self, topic: str, x: Any) -> Any:
        _, since, fact = self._notes.get((topic, id(x)), (None, 0, None))
        return None if fact is None or self.may_have_changed(x, since) else fact

    def note_span(self, x: Any, span: Any) -> None:
        if span and isinstance(x, on_device().cp.ndarray):
            self._note("span", x, span)

    def known_span(self, x: Any) -> Any:
        return self._recall("span", x)

    def nonzero(self, mask: Any) -> Any:
        if (positions := self._recall("nonzero", mask)) is None:
            self._note("nonzero", mask, positions := mask.nonzero())
        return positions

    def note_upload(self, x: Any, host: Any) -> None:
        self.note_span(x, on_device().span_of(host))
        self._note("origin", x, host)

    def fingerprint(self, x: Any) -> Any:
        """Two arrays of one shape and dtype whose fingerprints are equal hold the same numbers."""
        if (host := self._recall("origin", x)) is not None:
            return hashlib.sha256(host.tobytes()).digest()
        owner = x if x.base is None else x.base
        if (version := self._recall("version", owner)) is None:
            self._note("version", owner, version := self.now())
        return version, x.data.ptr, x.strides
