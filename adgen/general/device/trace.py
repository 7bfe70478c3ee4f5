"""The whole trace for a device, which also serves the drivers of Jacobians and pullbacks."""

from collections.abc import Callable
from typing import Any

from adgen.composing.linearising import linearised
from adgen.errors import DifferentiationError
from adgen.general.arrays import fault_here
from adgen.general.device.ledger import DeviceLedger
from adgen.general.device.modes import DeviceBackward, DeviceForward
from adgen.general.device.replay import DeviceRecording, Replay
from adgen.general.device.rules import DeviceRuleTrace
from adgen.general.recording import run_marked
from adgen.general.surroundings import reachable_from
from adgen.request import Request
from adgen.structures import leaves_of


class DeviceTrace(DeviceRuleTrace):
    def callee(self, function: Any) -> Callable[..., Any]:
        return self._linearised if function is linearised else super().callee(function)

    def _linearised(self, f: Callable[[Any], Any], x: Any, use: str) -> tuple[Any, ...]:
        """See `composing.linearising`. It serves only where nothing differentiates it in turn."""
        if any(map(self.shadows.has, reachable_from(f, x))):
            cause = "on CuPy, a second derivative needs the static form"
            self.refuse(fault_here(cause, "See why with `adgen show`, or use NumPy arrays."))
        trace = DeviceTrace(recording := DeviceRecording(), self.ledger)
        try:
            value, extras, shadows, inputs = run_marked(trace, f, x)
        finally:
            if refusal := trace.refusal:
                self.refuse(lambda: refusal)
        outlines = [self._outline(self.helpers.to_device(leaf)) for leaf in leaves_of(x)]
        results = [(trace.shadows.find(leaf), self._outline(leaf)) for leaf in leaves_of(value)]
        replay = Replay(recording, list(zip(shadows, outlines, strict=True)), results, self.ledger)
        return inputs.restored(value), extras, replay.forward, replay.backward

    def _outline(self, x: Any) -> Any:
        outline = self.helpers.outline(x)
        return self.as_scalar(outline) if self.is_scalar(x) else outline


def new_device_trace(request: Request) -> DeviceTrace:
    if request.find_nan:
        raise DifferentiationError("the NaN finder runs on NumPy", "Pass it NumPy arrays.")
    return DeviceTrace(DeviceForward() if request.mode == "tangent" else DeviceBackward(), DeviceLedger())
