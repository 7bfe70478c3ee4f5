"""The Numba backend: adgen lowers the typed IR to fused loops itself, and hands Numba plain scalar code."""

from adgen.backends.module import Module
from adgen.backends.numba import (  # noqa: F401 - they register their lowerings
    creation,
    fourier,
    gathering,
    library,
    linear_algebra,
    products,
    reductions,
    searching,
    shapes,
    subscripts,
    tensors,
)
from adgen.backends.numba.regions import Regions
from adgen.backends.python.statements import FunctionPrinter, Interface
from adgen.ir.nodes import Function


def write_with_kernels(module: Module, function: Function, interface: Interface, *, quotes: bool) -> None:
    module.names.add(interface.name)
    regions = Regions(module, function, interface.name)
    regions.compile()
    module.functions += [
        FunctionPrinter(module, function, interface, quotes=quotes).definition(),
        *regions.definitions,
    ]
