"""Reads and sets BLAS's thread count in a kernel. Generated modules copy these definitions by name."""

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir as llvm_ir
from numba.core import cgutils
from scipy.linalg import cython_blas

from adgen.backends.numba.pool import WORD, call_c


def link_thread_count() -> bool:
    """Only OpenBLAS on POSIX threads has one count for all its callers. For any other it reads as 1."""
    library, always_one = ctypes.CDLL(cython_blas.__file__), ctypes.pythonapi.Py_IsInitialized
    routines = {"get": always_one, "set": always_one}
    for prefix in ("scipy_openblas", "openblas"):
        if getattr(library, f"{prefix}_get_parallel", lambda: 0)() == 1:
            routines = {verb: library[f"{prefix}_{verb}_num_threads"] for verb in routines}
    for verb, routine in routines.items():
        llvm.add_symbol(f"adgen_{verb}_blas_threads", ctypes.cast(routine, ctypes.c_void_p).value)
    return routines["get"] is not always_one


IS_COUNT_KNOWN = link_thread_count()


def blas_threads(builder: Any) -> Any:
    return builder.sext(call_c(builder, "adgen_get_blas_threads"), WORD)


def blas_runs_alone(builder: Any) -> Any:
    return builder.and_(
        cgutils.bool_t(IS_COUNT_KNOWN), builder.icmp_signed("==", blas_threads(builder), WORD(1))
    )


@contextlib.contextmanager
def blas_held(builder: Any, is_wanted: Any) -> Iterator[None]:
    """Around code that cannot raise."""
    before = blas_threads(builder)
    holds = builder.and_(is_wanted, builder.icmp_signed(">", before, WORD(1)))

    def set_count(count: Any) -> None:
        with builder.if_then(holds):
            call_c(builder, "adgen_set_blas_threads", builder.trunc(count, llvm_ir.IntType(32)))

    set_count(WORD(1))
    yield
    set_count(before)
