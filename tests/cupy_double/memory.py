"""Allocations and pointers into them. An allocation is the NumPy array that owns some memory."""

import types
import weakref

import numpy as np
from numpy.lib.array_utils import byte_bounds

from cupy_double.device import CURRENT

_ALLOCATIONS = weakref.WeakValueDictionary()  # by the id of the owner


class Memory:
    def __init__(self, owner):
        self._owner, self.device_id = owner, CURRENT.id
        _ALLOCATIONS[id(owner)] = self

    @property
    def ptr(self):
        return byte_bounds(self._owner)[0]

    @property
    def size(self):
        return max(byte_bounds(self._owner)[1] - self.ptr, 0)

    def view(self, shape, dtype, offset, strides):
        """NumPy checks that it stays inside the allocation."""
        return np.ndarray(shape, dtype, _bytes_at(self.ptr, self.size, base=self._owner), offset, strides)


class UnownedMemory(Memory):
    def __init__(self, ptr, size, owner, device_id=-1):
        super().__init__(_bytes_at(ptr, size, lender=owner))
        self.device_id = owner.device.id if device_id < 0 else device_id


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self._offset = mem, offset

    @property
    def ptr(self):
        return self.mem.ptr + self._offset

    def __add__(self, offset):
        return MemoryPointer(self.mem, self._offset + offset)


def _bytes_at(address, size, **keeps):
    interface = {"data": (address, False), "shape": (size,), "typestr": "|u1", "version": 3}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, **keeps))


def allocation_of(host):
    owner, base = host, host.base
    while base is not None:
        owner = base if isinstance(base, np.ndarray) else owner
        base = getattr(base, "base", None)
    return _ALLOCATIONS.get(id(owner)) or Memory(owner)
