"""The device array: its indexing, its conversions and its refusal to become a host array."""

import copy
import types

import numpy as np

from cupy_double.device import CURRENT, DEVICE, Device
from cupy_double.memory import MemoryPointer, allocation_of


class UndefinedOnDevice(AssertionError):
    """CuPy would raise nothing here, and might give any result."""


def _waiting(name):
    def method(self, *args, **kwargs):
        DEVICE.wait(name)
        return getattr(self._host, name)(*args, **kwargs)

    return method


def _metadata(name):
    return property(lambda self: getattr(self._host, name))


def _view(name):
    return property(lambda self: ndarray._around(getattr(self._host, name)))


class ndarray:
    """Operators and computing methods are added in `methods`."""

    __module__ = "cupy"
    __slots__ = ("__weakref__", "_host", "_memory", "base")
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        host = memptr.mem.view(shape, dtype, memptr._offset, strides) if memptr else np.empty(shape, dtype)
        self._host, self._memory, self.base = host, allocation_of(host), None

    @classmethod
    def _around(cls, host, source=None):
        host = np.asarray(host)
        if host.dtype.kind not in "biufc":
            raise ValueError(f"Unsupported dtype {host.dtype}")
        self = object.__new__(cls)
        self._host, self._memory, self.base = host, allocation_of(host), None
        if source is not None and np.may_share_memory(host, source._host):
            self.base = source if source.base is None else source.base
        return self

    shape, ndim, size, dtype = map(_metadata, ("shape", "ndim", "size", "dtype"))
    strides, itemsize, nbytes = map(_metadata, ("strides", "itemsize", "nbytes"))
    T, mT, real, imag = map(_view, ("T", "mT", "real", "imag"))
    real = real.setter(lambda self, value: self.real.__setitem__(..., value))
    imag = imag.setter(lambda self, value: self.imag.__setitem__(..., value))

    __bool__, __int__, __float__ = map(_waiting, ("__bool__", "__int__", "__float__"))
    __complex__, __format__ = map(_waiting, ("__complex__", "__format__"))
    __repr__, __str__, tolist, tobytes = map(_waiting, ("__repr__", "__str__", "tolist", "tobytes"))

    @property
    def flags(self):
        """There is no `writeable`: every device array is."""
        names = ("c_contiguous", "f_contiguous", "fnc", "forc", "owndata")
        return types.SimpleNamespace(**{name: getattr(self._host.flags, name) for name in names})

    @property
    def device(self):
        return Device(self._memory.device_id)

    @property
    def data(self):
        return MemoryPointer(self._memory, self._host.ctypes.data - self._memory.ptr)

    @property
    def __cuda_array_interface__(self):
        return {**self._host.__array_interface__, "version": 3}

    def item(self):
        DEVICE.wait("item")
        return self._host.item()

    def get(self):
        DEVICE.wait("get")
        return self._host.copy()

    def set(self, host):
        DEVICE.uploads += 1
        np.copyto(self._host, host, casting="no")

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __copy__(self):
        check_device(self)
        return self._around(self._host.copy())

    def __deepcopy__(self, memo):
        return copy.copy(self)

    def __reduce__(self):
        return to_device, (self.get(),)

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[position] for position in range(len(self)))

    def __getitem__(self, key):
        key, is_advanced = host_key(key, self.shape)
        if is_advanced:
            check_device(self)
            return self._around(np.array(self._host[key]))
        return self._around(self._host[key], self)

    def __setitem__(self, key, value):
        check_device(self, value)
        key, is_advanced = host_key(key, self.shape)
        if isinstance(value, ndarray):
            value = value._host
        elif not np.isscalar(value):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        with np.errstate(all="ignore"):
            if is_advanced:
                _scatter(self._host, key, value)
            else:
                check_overlap(self._host[key], value)
                self._host[key] = value


def check_device(*operands):
    """Stricter than CuPy, which can reach another device's memory where the two are peers."""
    for x in operands:
        if isinstance(x, ndarray) and x._memory.device_id != CURRENT.id:
            raise ValueError(f"the array is on device {x.device.id}, but device {CURRENT.id} is current")


def check_overlap(target, source):
    """Contiguous arrays of one layout are copied by memcpy, which forbids overlap."""
    if not isinstance(source, np.ndarray) or not np.may_share_memory(target, source):
        return
    same_layout = (target.shape, target.strides, target.dtype) == (source.shape, source.strides, source.dtype)
    if same_layout and target.flags.forc and target.ctypes.data != source.ctypes.data:
        raise UndefinedOnDevice("assignment between overlapping arrays")


def _scatter(target, key, value):
    if np.shares_memory(target, value):
        raise UndefinedOnDevice("indexed assignment from a view of its own target")
    positions = np.asarray(np.arange(target.size).reshape(target.shape)[key])
    values = np.empty(positions.shape, target.dtype)
    values[...] = value
    # The first of a repeated index wins, where in NumPy the last does.
    target.flat[positions.ravel()[::-1]] = values.ravel()[::-1]


def _host_index(index):
    if isinstance(index, ndarray):
        check_device(index)
        return index._host
    if isinstance(index, list | tuple | np.ndarray):
        DEVICE.uploads += 1
        return np.asarray(index) if np.size(index) else np.asarray(index, dtype=int)
    return index


def _axes_consumed(index):
    if index is None or index is Ellipsis or isinstance(index, bool | np.bool_):
        return 0
    return index.ndim if isinstance(index, np.ndarray) and index.dtype == bool else 1


def host_key(key, shape):
    """The key for NumPy, and whether it holds arrays. Those wrap around instead of raising."""
    indices = [_host_index(index) for index in (key if isinstance(key, tuple) else (key,))]
    if not any(index is Ellipsis for index in indices):
        indices.append(...)  # makes a single element a 0-d view
    skipped = len(shape) - sum(map(_axes_consumed, indices))
    axis = 0
    for position, index in enumerate(indices):
        if isinstance(index, np.ndarray):
            if index.dtype == bool:
                DEVICE.wait("boolean mask")
            elif skipped >= 0 and shape[axis]:
                indices[position] = np.asarray(index % np.intp(shape[axis]))
        axis += skipped if index is Ellipsis else _axes_consumed(index)
    return tuple(indices), any(isinstance(index, np.ndarray) for index in indices)


def map_leaves(function, tree):
    if isinstance(tree, dict):
        return {key: map_leaves(function, value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        items = [map_leaves(function, item) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return function(tree)


def to_device(tree):
    """Copies the NumPy arrays in nested lists, tuples and dicts to the device, uncounted."""
    return map_leaves(lambda x: ndarray._around(np.copy(x)) if isinstance(x, np.ndarray) else x, tree)


def to_host(tree):
    """The reverse of `to_device`, also uncounted."""
    return map_leaves(lambda x: np.copy(x._host) if isinstance(x, ndarray) else x, tree)
