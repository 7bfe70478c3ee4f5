"""What the two modes do at a read of a device array's elements, and at a store."""

from typing import Any

from adgen.general.device.library import on_device
from adgen.general.modes import Backward, Forward
from adgen.general.shadows import Shadow, Window


def add_term(shadow: Shadow, term: Any) -> None:
    shadow.add(term if shadow.is_complex else term.real)


def frozen(index: Any) -> Any:
    return tuple(map(frozen, index)) if type(index) is tuple else on_device().snapshot(index)


class DeviceForward(Forward):
    def read(self, source: Shadow, index: Any, result: Shadow) -> None:
        add_term(result, source.get()[index])

    def store(self, target: Shadow, index: Any, source: Shadow | None, value: Any, adds: bool) -> None:
        tangent = 0 if source is None else source.get()
        write = on_device().scatter_add if adds else on_device().store_in_order
        write(target.get(), index, tangent if target.is_complex else tangent.real)


class DeviceBackward(Backward):
    def read(self, source: Shadow, index: Any, result: Shadow) -> None:
        self.tape.append((_reverse_read, source, frozen(index), result))

    def store(self, target: Shadow, index: Any, source: Shadow | None, value: Any, adds: bool) -> None:
        self.tape.append((_reverse_store, target, frozen(index), source, on_device().outline(value), adds))


def _reverse_read(source: Window, index: Any, result: Shadow) -> None:
    if (adjoint := result.peek()) is None:
        return
    device = on_device()
    if source.overlaps_itself:
        device.scatter_add(whole := device.cp.zeros(*source.layout[:2]), index, adjoint)
        source.add(whole)
    else:
        device.scatter_add(source.get(), index, adjoint)


def _reverse_store(target: Window, index: Any, source: Shadow | None, value: Any, adds: bool) -> None:
    if (shadow := target.peek()) is None:
        return
    device = on_device()
    if source is not None:
        adjoint = shadow[index].copy() if adds else device.last_writes(shadow, index)
    if not adds:
        device.store_in_order(shadow, index, 0)
    if source is not None:
        term = device.unbroadcast_stored(adjoint, value)
        source.add(term if source.is_complex else term.real)
