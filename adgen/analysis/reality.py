"""Whether values of unknown dtype are sure to be real, so that their derivatives need no conjugates."""

import numpy as np

from adgen.analysis import traits
from adgen.analysis.probing import probe_scalars
from adgen.ir.nodes import Callee, Function, all_ops, map_leaves, type_of
from adgen.ir.types import Kind, Type

_COMPLEX_LIBRARIES = (
    "cmath",
    "numpy.fft",
    "numpy.lib.scimath",
    "numpy.lib._scimath_impl",
    "scipy.fft",
    "scipy.signal",
)
_COMPLEX_FUNCTIONS = """eig eigvals roots poly sqrtm logm funm schur qz ordqz rsf2csf dft sort_complex
lambertw polyroots fractional_matrix_power complex complex64 complex128""".split()


def may_make_complex(function: Callee) -> bool:
    if isinstance(function, np.ufunc):
        return probe_scalars(function, *[(np.dtype(float), False)] * function.nin).has_dtype("c")
    name = getattr(function, "__name__", "")
    return name in _COMPLEX_FUNCTIONS or traits.in_library(traits.module_of(function), *_COMPLEX_LIBRARIES)


def _holds_complex(own: Type) -> bool:
    items = own.items if isinstance(own.items, tuple) else (own.items,) if own.items else ()
    return own.has_dtype("c") or any(map(_holds_complex, items))


def is_all_real(function: Function, *, inputs_are_real: bool) -> bool:
    ops = list(all_ops(function.body))
    types = [var.type for op in ops for var in op.outs] + [var.type for var in function.paths]
    map_leaves(lambda leaf: types.append(type_of(leaf)), [(op.args, op.kwargs) for op in ops])
    inputs_are_known = all(
        var.type.dtype is not None or var.type.kind is Kind.OTHER for var in function.paths
    )
    unknown = (op.function for op in ops if any(out.type.dtype is None for out in op.outs))
    return (inputs_are_known or inputs_are_real) and not (
        any(map(_holds_complex, types)) or any(map(may_make_complex, unknown))
    )
