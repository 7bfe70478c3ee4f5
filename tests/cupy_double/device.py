"""Two imaginary devices, and the one record of their traffic with the host."""

import threading

DEVICE_COUNT = 2


class Traffic:
    def __init__(self):
        self.raises_linalg_errors = False
        self.reset()

    def reset(self):
        self.wait_reasons = []
        self.uploads = 0
        self.launches = 0  # calls of a kernel, or of a CuPy function that reads more than shapes and dtypes

    @property
    def waits(self):
        return len(self.wait_reasons)

    def wait(self, reason):
        self.wait_reasons.append(reason)


DEVICE = Traffic()


class _Current(threading.local):
    id = 0


CURRENT = _Current()


class Device:
    def __init__(self, device=None):
        self.id = CURRENT.id if device is None else device
        self._previous = []

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def synchronize(self):
        DEVICE.wait("synchronize")

    def __enter__(self):
        if self.id not in range(DEVICE_COUNT):
            raise RuntimeError("invalid device ordinal")
        self._previous.append(CURRENT.id)
        CURRENT.id = self.id
        return self

    def __exit__(self, *exception):
        CURRENT.id = self._previous.pop()
