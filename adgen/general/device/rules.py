"""Runs the code of a user's rule on device arrays.

It is NumPy code like any other, so a trace in which nothing is active keeps its meaning. It may also call
CuPy and launch kernels, since a rule is how a derivative gets through compiled code.
"""

import functools
import sys
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

from adgen.analysis import traits
from adgen.frontend.inputs import is_device_array
from adgen.frontend.source import undecorated
from adgen.general.arrays import fault_here, reachable
from adgen.general.device.arrays import moved, uploaded
from adgen.general.device.calls import is_numerical
from adgen.general.device.modes import DeviceBackward
from adgen.general.device.roots import DeviceRootTrace
from adgen.general.opaque import name_of
from adgen.general.shadows import Fault
from adgen.general.surroundings import reachable_from
from adgen.rules.registry import COMPOSITES, PRIMITIVES


def _is_cupys(function: Any) -> bool:
    modules = traits.module_of(function), type(function).__module__
    return any(traits.in_library(module, "cupy", "cupyx") for module in modules)


def _may_be_written(function: Any, args: Any, kwargs: dict[str, Any], result: Any) -> Iterable[Any]:
    """CuPy's functions and kernels return the arrays that they write to, or else return nothing."""
    if result is None or not _is_cupys(function) or any(name.startswith("overwrite") for name in kwargs):
        return reachable_from(function, args, kwargs)
    return reachable(result)


class DeviceRuleTrace(DeviceRootTrace):
    _is_in_rule = False

    def for_rule(self) -> "DeviceRuleTrace":
        trace = type(self)(DeviceBackward(), self.ledger)
        trace._is_in_rule = True
        return trace

    def untraced(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        trace = self.for_rule()
        run = trace._own_code(function) if self.has_users_rule(function) else trace.callee(function)
        try:
            return uploaded(run(*moved(args), **{name: moved(x) for name, x in kwargs.items()}), ())
        finally:
            if refusal := trace.refusal:
                self.refuse(lambda: refusal)

    def _own_code(self, function: Any) -> Callable[..., Any]:
        """What it does itself, whatever rule a user has given it."""
        if isinstance(plain := undecorated(function), FunctionType) and not _is_cupys(plain):
            is_library = function in PRIMITIVES or function in COMPOSITES
            return functools.partial(self.call_rule, function) if is_library else self._function(plain)
        if is_numerical(function):
            return functools.partial(self.call_rule, function)
        return functools.partial(self.call_opaque, function)

    def callee(self, function: Any) -> Callable[..., Any]:
        if self._is_in_rule and _is_cupys(function) and not self.has_users_rule(function):
            return functools.partial(self._call_on_device, function)
        return super().callee(function)

    def run_opaque(self, function: Any, fault: Fault | None, /, *args: Any, **kwargs: Any) -> Any:
        is_pythons = traits.module_of(function).partition(".")[0] in sys.stdlib_module_names
        if self._is_in_rule and not (is_pythons or is_numerical(function)):
            return self._call_on_device(function, *args, **kwargs)
        return super().run_opaque(function, fault, *args, **kwargs)

    def _call_on_device(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if any(map(self.shadows.has, reachable_from(function, args, kwargs))):
            remedy = "Give the function a rule for each mode."
            self.refuse(fault_here(f"cannot transpose the call to `{name_of(function)}`", remedy))
        result = function(*args, **kwargs)
        for x in filter(is_device_array, _may_be_written(function, args, kwargs, result)):
            self.ledger.note_write(x)
        return result
