"""Runs SciPy's bracketing root finders on the host, where their function reads numbers and no device array.

Each of their steps branches on that function's value, so on the device every one would wait.
"""

import gc
from collections.abc import Callable
from types import CellType
from typing import Any

from adgen.frontend.inputs import is_device_array
from adgen.general.arrays import fault_here
from adgen.general.calls import CallTrace
from adgen.general.device.scalars import DeviceScalarTrace
from adgen.general.hooks import combination
from adgen.general.modes import Backward
from adgen.general.opaque import name_of
from adgen.general.surroundings import Surroundings, reachable_from
from adgen.structures import is_float

_ROOT_FINDERS = {f"scipy.optimize.{name}" for name in ("bisect", "brenth", "brentq", "ridder", "toms748")}


class DeviceRootTrace(DeviceScalarTrace):
    def callee(self, function: Any) -> Callable[..., Any]:
        if callable(function) and name_of(function) in _ROOT_FINDERS and not self.has_users_rule(function):
            return lambda *args, **kwargs: self._find_root(function, args, kwargs)
        return super().callee(function)

    def _find_root(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.ledger.settle()
        args, kwargs = self._all_on_host((args, kwargs))
        for item in list(reachable_from(args, kwargs)):
            if isinstance(item, CellType) and gc.get_referents(item):
                item.cell_contents = self._all_on_host(item.cell_contents)
        state = Surroundings(args, kwargs)
        if any(map(is_device_array, state.items.values())) or kwargs.get("full_output"):
            self._refuse_hook(function)
        active, trace = state.active_in(self), CallTrace(mode := Backward())
        places = [trace.shadows.add(x) for x in active if is_float(x)]
        try:
            root = trace.callee(function)(*args, **kwargs)
        finally:
            cause = f"this value was left behind by `{name_of(function)}`, so it has no derivative"
            state.spoil_changes(self, fault_here(cause))
        if len(places) < len(active) or not is_float(root):
            self._refuse_hook(function)
        if fault := trace.fault_in(root):
            return self.spoil(root, fault)
        trace.shadows.add(root).add(1.0)
        mode.sweep()
        return combination(self, [place.get() for place in places], active, root)
