"""Shadows of device arrays.

An array is found by its allocation, since some of CuPy's views have no `base`. Its derivative is at the same
offset and strides in another allocation of that size.
"""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from adgen.frontend.inputs import is_device_array
from adgen.general.device.library import on_device
from adgen.general.shadows import Region, Shadow, Shadows, Slot, Window, overlaps_itself


def allocation_of(x: Any) -> Any:
    return x.data.mem


def _addresses(x: Any) -> Any:
    """A NumPy array at the same addresses, which must never be read. CuPy's own test for overlap waits."""
    layout = {"shape": x.shape, "strides": x.strides, "typestr": x.dtype.str, "data": (x.data.ptr, True)}
    return (
        np.asarray(SimpleNamespace(__array_interface__={**layout, "version": 3})) if x.size else np.empty(0)
    )


class DeviceRegion(Region):
    """The derivative of a whole allocation, as bytes. It is reached only through windows."""

    __slots__ = ()

    def __init__(self, allocation: Any) -> None:
        self.buffer = self.fault = self.on_write = None
        self.is_borrowed = False
        self.start, self.nbytes = allocation.ptr, allocation.size

    def zeros(self) -> Any:
        return on_device().cp.zeros(self.nbytes, np.uint8)

    def form(self) -> Any:
        return self.nbytes


class DeviceWindow(Window):
    __slots__ = ()

    def __init__(self, region: DeviceRegion, x: Any) -> None:
        self.region, self.layout = region, (x.shape, x.dtype, x.data.ptr - region.start, x.strides)
        self.is_complex, self.overlaps_itself = x.dtype.kind == "c", overlaps_itself(x)

    def over(self, buffer: Any) -> Any:
        shape, dtype, offset, strides = self.layout
        cp = on_device().cp
        return (
            cp.zeros(shape, dtype) if 0 in shape else cp.ndarray(shape, dtype, buffer.data + offset, strides)
        )

    def add(self, term: Any) -> None:
        device = on_device()
        if not self.overlaps_itself:
            view = self.get()
            view += device.to_device(term)
            return
        shape, dtype, offset, strides = self.layout
        skipped = offset % dtype.itemsize
        count = (self.region.nbytes - skipped) // dtype.itemsize
        cells = device.cp.ndarray((count,), dtype, self.region.get().data + skipped)
        places = offset + sum(i * stride for i, stride in zip(device.cp.indices(shape), strides, strict=True))
        device.scatter_add(cells, places // dtype.itemsize, term)


class DeviceShadows(Shadows):
    def __init__(self, defer: Callable[[list[Any]], None]) -> None:
        super().__init__()
        self._defer = defer
        self.suspects: dict[Any, list[Any]] = {}  # by allocation, the checks to make if it is used again
        self.uploaded: set[Any] = set()  # the allocations that stand for `wrt` arrays on the host

    def has(self, x: Any) -> bool:
        if not is_device_array(x):
            return super().has(x)
        if self.suspects:
            self._defer(self.suspects.pop(allocation_of(x), []))
        if x.dtype.kind in "fc" and id(allocation_of(x)) in self.table:
            return True
        if self.on_passive_array:
            self.on_passive_array(x)
        return False

    def find(self, x: Any) -> Shadow | None:
        if not is_device_array(x):
            return super().find(x)
        return self._window(x) if self.has(x) else None

    def add(self, x: Any) -> Shadow:
        if not is_device_array(x):
            return super().add(x)
        allocation = allocation_of(x)
        if id(allocation) not in self.table:
            self.enter(allocation, DeviceRegion(allocation))
        return self._window(x)

    def _window(self, x: Any) -> DeviceWindow:
        region = self.table[id(allocation_of(x))][1]
        assert isinstance(region, DeviceRegion)
        return DeviceWindow(region, x)

    def contents(self, region: Slot | Region) -> Any:
        if not isinstance(region, DeviceRegion):
            return super().contents(region)
        cp = on_device().cp
        return cp.ndarray((region.nbytes,), np.uint8, cp.cuda.MemoryPointer(self.table[region.key][0], 0))

    def overlap(self, a: Any, b: Any) -> bool:
        if is_device_array(a) and is_device_array(b):
            return super().overlap(_addresses(a), _addresses(b))
        return not (is_device_array(a) or is_device_array(b)) and super().overlap(a, b)

    def borrowed(self, x: Any) -> Any:
        device = on_device()
        if not is_device_array(x):
            x = device.to_device(x)
            self.uploaded.add(allocation_of(x))
            return x
        if overlaps_itself(x) or not x.size:
            return x.copy()
        reaches = [stride * (length - 1) for stride, length in zip(x.strides, x.shape, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        size = sum(map(abs, reaches)) + x.itemsize
        cuda = device.cp.cuda
        allocation = cuda.UnownedMemory(x.data.ptr - before, size, x, x.device.id)
        return device.cp.ndarray(x.shape, x.dtype, cuda.MemoryPointer(allocation, before), x.strides)
