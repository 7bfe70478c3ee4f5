"""What the host keeps about one call in the general form, so that its steps need not wait for the device.

A step is generated code, which reaches the running call's ledger through the functions here.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any


class Ledger:
    """See `general.device.ledger`, which is imported only for a call on a device."""

    defer: Callable[..., None]
    known_span: Callable[..., Any]
    note_span: Callable[..., None]
    now: Callable[..., int]
    note_write: Callable[..., None]
    may_have_changed: Callable[..., bool]
    fingerprint: Callable[..., Any]


running: ContextVar[Ledger] = ContextVar("running")


def defer(checks: list[Any]) -> None:
    running.get().defer(checks)


def known_span(x: Any) -> Any:
    return running.get().known_span(x)


def note_span(x: Any, span: Any) -> None:
    running.get().note_span(x, span)
