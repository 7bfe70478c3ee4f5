"""A generated module in which NumPy's and SciPy's names, in helpers too, become CuPy's."""

import re
import sys
from collections.abc import Callable
from typing import Any

from adgen.analysis.traits import in_library, module_of
from adgen.backends.cupy import checks, ledger, names, replacements, spans
from adgen.backends.cupy import helpers as device_helpers
from adgen.backends.cupy.cuda import DEVICE_FUNCTIONS
from adgen.backends.cupy.gaps import NotInCupy
from adgen.backends.cupy.retargeting import Retargeter, library_name
from adgen.backends.module import Module
from adgen.runtime import helpers

# They compute nothing on arrays, and NumPy's take numbers and device arrays alike.
STAY_ON_HOST = {"numpy.errstate", "numpy.size", "numpy.may_share_memory"}
_WRITTEN_FOR_CUPY = (device_helpers.__name__, checks.__name__, spans.__name__, replacements.__name__)
_IMPORTS = """try:
{}
except ImportError as error:
    raise ImportError("this derivative needs CuPy: pip install cupy-cuda13x") from error"""

_KERNEL_SETTINGS = """KERNEL_PREAMBLE = \"\"\"{}\"\"\"
# Products are rounded as in NumPy, so that two kernels which compute one value agree on it.
KERNEL_OPTIONS = ("--fmad=false",)"""


def is_retargeted(dotted: str) -> bool:
    is_utility = in_library(dotted, "numpy.lib.array_utils")
    return in_library(dotted, "numpy", "scipy") and dotted not in STAY_ON_HOST and not is_utility


class CupyModule(Module):
    def __init__(self, keep: Callable[[object], str] | None = None) -> None:
        super().__init__(keep)
        self.names.update(("cp", "cupyx", "KERNEL_PREAMBLE", "KERNEL_OPTIONS"))
        self.device_functions: set[str] = set()  # those that the kernels call
        self._cupy_imports = {"import cupy as cp"}

    def on_host(self, dotted: str) -> str:
        """The spelling of NumPy's or SciPy's own function."""
        return super().library(dotted)

    def library(self, dotted: str) -> str:
        if not is_retargeted(dotted):
            return self.on_host(dotted)
        counterpart = names.counterpart(dotted)
        if counterpart is None:
            raise NotInCupy(f"CuPy has no counterpart of `{dotted}`")
        if in_library(counterpart, "cupy"):
            return "cp" + counterpart.removeprefix("cupy")
        home = max((module for module in names.MODULES if in_library(dotted, module)), key=len)
        self._cupy_imports.add(f"import cupyx.{home}")
        return counterpart

    def helper(self, module: str, name: str) -> str:
        if module == helpers.__name__ and module_of(vars(device_helpers).get(name)) in _WRITTEN_FOR_CUPY:
            module = device_helpers.__name__
        if module in _WRITTEN_FOR_CUPY or name == helpers.with_new_numbers.__name__:
            return super().helper(module, name)
        namespace = vars(sys.modules[module])
        if library_name(namespace.get(name)):  # each use imports what it needs
            return name
        is_new = name not in self.helpers
        super().helper(module, name)
        if is_new and self._homes.get(name) == module:
            self.helpers[name] = Retargeter(self, self.helpers[name], namespace).retargeted()
        return name

    def reference(self, thing: Any) -> str:
        """A step shares the ledger's functions with the trace, and so cannot have copies of them."""
        if self.keep and module_of(thing) == ledger.__name__:
            self.names.add(name := self.keep(thing))
            return name
        return super().reference(thing)

    def finish_entry(self) -> None:
        self.functions[-1] = f"@{self.reference(device_helpers.on_arguments_device)}\n{self.functions[-1]}"

    def _kernel_settings(self) -> str:
        used = [text for name, text in DEVICE_FUNCTIONS.items() if name in self.device_functions]
        lines = "".join(f"template <typename T> __device__ {text}\n" for text in used)
        return _KERNEL_SETTINGS.format(lines and f"\n{lines}")

    def text(self, header: str = "") -> str:
        if decorator := self.helpers.pop(device_helpers.on_arguments_device.__name__, None):
            self.functions.insert(0, decorator)  # it must be defined before it is used
        imports = _IMPORTS.format("\n".join(f"    {line}" for line in sorted(self._cupy_imports)))
        first = [*self.functions, *self.helpers.values()][0]
        top, _, rest = super().text(header).partition(first)
        if not re.search(r"\b(cp|cupyx)\.", first + rest):  # it only hands its calls over to the runtime
            imports = ""
        if self.kernels:
            rest = rest.replace(self.kernels[0], f"{self._kernel_settings()}\n\n\n{self.kernels[0]}", 1)
        return "\n\n".join(filter(None, (top.rstrip("\n"), imports))) + "\n\n\n" + first + rest
