"""The one imaginary device, and its record of traffic with the host."""


class Device:
    id = 0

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

    def synchronize(self):
        self.wait("synchronize")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        return None


DEVICE = Device()
