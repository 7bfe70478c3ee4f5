"""CuPy, and the helpers that a generated CuPy module has, for the trace's own use."""

import functools
from typing import Any

from adgen import cache
from adgen.backends.cupy import checks, spans
from adgen.backends.cupy import helpers as device
from adgen.backends.cupy.module import CupyModule
from adgen.runtime import helpers

_USED = (
    *(helpers.outline, helpers.copy_like, helpers.check_seed, helpers.zeros_for, helpers.unbroadcast_stored),
    *(helpers.scatter_add, helpers.last_writes, helpers.snapshot),
    *(device.to_device, device.to_host, device.require_device, device.device_array, device.device_stack),
    *(
        device.store_in_order,
        device.is_mask,
        checks.check_masks,
        checks.check_index,
        checks.raise_failure,
        checks.fetch_checked,
        spans.span_of,
    ),
)


@functools.cache
def on_device() -> Any:
    """A module with each helper above, and with CuPy as `cp`."""
    module = CupyModule()
    for helper in _USED:
        module.reference(helper)
    return cache.load(module.text(), "device_helpers", {}, on_disk=False)
