"""Source-transformation automatic differentiation for plain NumPy code."""

import importlib
from typing import TYPE_CHECKING, Any

from adgen.collector import making_lasting_objects
from adgen.errors import DifferentiationError
from adgen.version import VERSION as __version__

if TYPE_CHECKING:
    from adgen.api import adjoint, grad, tangent, value_and_grad
    from adgen.checking import check
    from adgen.decorator import differentiable
    from adgen.flattening import flatten
    from adgen.listing import source
    from adgen.runtime.helpers import constant
    from adgen.transforms import hessian, hvp, jacobian, vjp, vmap
    from adgen.user_rules import rule

# The compiler loads now, up to differentiation, so that a first call is short. The rest loads on first use.
with making_lasting_objects():
    importlib.import_module("adgen.boundary")

_HOMES = {
    **dict.fromkeys(("adjoint", "grad", "tangent", "value_and_grad"), "adgen.api"),
    **dict.fromkeys(("hessian", "hvp", "jacobian", "vjp", "vmap"), "adgen.transforms"),
    "check": "adgen.checking",
    "constant": "adgen.runtime.helpers",
    "differentiable": "adgen.decorator",
    "flatten": "adgen.flattening",
    "rule": "adgen.user_rules",
    "source": "adgen.listing",
}

__all__ = [
    "DifferentiationError",
    "__version__",
    "adjoint",
    "check",
    "constant",
    "differentiable",
    "flatten",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "rule",
    "source",
    "tangent",
    "value_and_grad",
    "vjp",
    "vmap",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'adgen' has no attribute {name!r}")
    with making_lasting_objects():
        globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return list(__all__)
