"""The ways into a kernel and out of it. Generated modules copy these definitions by name."""

# Numba's decorators have no types.
# mypy: allow-untyped-decorators

import os
import sys
import threading
from typing import Any

import numpy as np
from llvmlite import ir as llvm_ir
from numba import config as numba_config
from numba import njit
from numba import types as numba_types
from numba.core import cgutils, sigutils
from numba.core.runtime import rtsys
from numba.extending import intrinsic

from adgen.backends.numba.boxing import Boxing
from adgen.backends.numba.compiling import KernelCompiler, UnguardedCompiler, unguarded_twin
from adgen.backends.numba.guards import MET_NAN
from adgen.collector import collector_paused


def kernel(cache: bool, unguarded_first: bool = False) -> Any:
    def jitted(function: Any, pipeline: Any) -> Any:
        compiled = njit(
            function, cache=cache, error_model="numpy", no_cfunc_wrapper=True, pipeline_class=pipeline
        )
        compiled.compile = collector_paused()(compiled.compile)
        load_lightly(getattr(compiled, "_cache", None))
        return compiled

    def decorate(function: Any) -> Any:
        def turn_guards_on() -> Any:
            function.__globals__[function.__name__] = guarded = jitted(function, KernelCompiler)
            return guarded

        if not unguarded_first:
            return jitted(function, KernelCompiler)
        compiled = jitted(unguarded_twin(function), UnguardedCompiler)
        compiled.turn_guards_on = turn_guards_on
        return compiled

    return decorate


def load_lightly(cache: Any) -> None:
    """Numba imports all of its compiler before it looks in its cache. A kernel needs only its runtime."""

    def load(signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with cache._guard_against_spurious_io_errors():
            return cache._load_overload(signature, context)

    if hasattr(cache, "_load_overload") and hasattr(cache, "_guard_against_spurious_io_errors"):
        cache.load_overload = load


def give_up_on_error(context: Any, builder: Any, python: Any) -> None:
    """NumPy will raise the error again, after the stores that come before it. An interrupt goes through."""
    signature = llvm_ir.FunctionType(llvm_ir.IntType(32), [python.pyobj])
    matches = cgutils.get_or_insert_function(builder.module, signature, "PyErr_ExceptionMatches")
    exception = python.get_c_object("PyExc_Exception")
    with builder.if_then(cgutils.is_not_null(builder, builder.call(matches, [exception]))):
        python.err_clear()
        context.call_conv.return_native_none(builder)
    context.call_conv.return_exc(builder)


@intrinsic(prefer_literal=True)
def in_python(_typing: Any, module: Any, name: Any, results: Any, operands: Any) -> Any:
    """Calls a function of this module in the interpreter. `results` spells the types that it returns."""
    if not isinstance(results, numba_types.StringLiteral):
        return None
    result_type = numba_types.Tuple(sigutils.normalize_signature(results.literal_value)[0])

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        python = Boxing(context, builder)

        def checked(reference: Any) -> Any:
            with cgutils.if_unlikely(builder, cgutils.is_null(builder, reference)):
                context.call_conv.return_exc(builder)
            return reference

        home = checked(
            python.import_module(context.insert_const_string(builder.module, module.literal_value))
        )
        function = checked(python.object_getattr_string(home, name.literal_value))
        context.nrt.incref(builder, operands, args[3])  # boxing takes a reference
        boxed = checked(python.from_native_value(operands, args[3], context.get_env_manager(builder)))
        result = python.call(function, boxed)
        for reference in (home, function, boxed):
            python.decref(reference)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
            give_up_on_error(context, builder, python)
        native = python.to_native_value(result_type, result)
        python.decref(result)
        return native.value

    return result_type(module, name, results, operands), emit


WORKSPACES = threading.local()
FIRST_WORKSPACE = 4_000_000  # bytes; it takes only the pages that are used, and not yet huge ones


def run_kernel(compiled: Any, *args: Any) -> Any:
    """Gives a kernel's results, or None if it gave up.

    Each thread's workspace is kept between calls, since fresh pages can cost more than the sweeps.
    """
    words = getattr(WORKSPACES, "words", None)
    if words is None:
        words = new_workspace(getattr(WORKSPACES, "size", FIRST_WORKSPACE))
    while True:
        try:
            results = compiled(words, *args)
        except BufferError:
            words = new_workspace(2 * int(words[0]))
            continue
        if results is not None or words[0] != MET_NAN:
            return results
        compiled = compiled.turn_guards_on()


def run_on_copies(compiled: Any, *args: Any, written: tuple[int, ...]) -> Any:
    """A kernel may stop half way, so its stores reach the caller only once it has finished."""

    def attempt(words: Any) -> Any:
        working = [arg.copy() if position in written else arg for position, arg in enumerate(args)]
        results = compiled(words, *working)
        if results is not None:
            for position in written:
                args[position][...] = working[position]
        return results

    return run_kernel(attempt)


def new_workspace(size: int) -> Any:
    words = np.empty(size // 8 + 8, np.int64)
    words = words[-words.ctypes.data % 64 // 8 :]
    words[1] = count_threads()
    WORKSPACES.size, WORKSPACES.words = size, words if size <= 2**30 else None
    return words


def count_threads() -> int:
    """As many as Numba and OpenMP are both allowed. Pools of processes set those limits for their workers."""
    if os.name != "posix" or "t" in sys.abiflags:  # the pool relies on the interpreter's lock
        return 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(numba_config.NUMBA_NUM_THREADS, max(int(limit), 1) if limit.isdecimal() else sys.maxsize)


def as_kernel_value(result: Any, dtype: Any, is_new: bool) -> Any:
    result = np.array(result, dtype, order="C", copy=None if is_new else True)
    return result if result.ndim else result[()]
