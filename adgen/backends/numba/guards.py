"""The chain rule's guards in kernels. Generated modules copy these definitions by name.

A kernel that tests its results for NaN is first compiled without them; see `optimise/retries.py`.
"""

# Numba's decorators have no types.
# mypy: allow-untyped-decorators

import functools
from typing import Any

import numpy as np
from numba import types as numba_types
from numba.core import cgutils
from numba.extending import intrinsic

from adgen.backends.numba.compiling import skips_guards

MET_NAN = -1  # in the workspace's first word, after a kernel has given up


def guarded_operation(own: Any, divides: bool, branches: bool) -> Any:
    """A chain-rule product or quotient: zero if either factor is zero, whatever the other is."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        (a, b), zero = args, context.get_constant(own, 0.0)
        result = builder.fdiv(a, b) if divides else builder.fmul(a, b)

        def repaired() -> Any:
            limits = [b.type(np.inf), b.type(-np.inf)] if divides else [zero]
            tests = [builder.fcmp_ordered("==", *pair) for pair in [(a, zero), *((b, end) for end in limits)]]
            return builder.select(functools.reduce(builder.or_, tests), zero, result)

        if skips_guards(context):
            return result
        if not branches:
            return repaired()
        slot = cgutils.alloca_once_value(builder, result)
        with cgutils.if_unlikely(builder, builder.fcmp_unordered("uno", result, result)):
            builder.store(repaired(), slot)
        return builder.load(slot)

    return own(own, own), emit


@intrinsic
def times(_typing: Any, a: Any, b: Any) -> Any:
    return guarded_operation(max(a, b), divides=False, branches=False)


@intrinsic
def over(_typing: Any, a: Any, b: Any) -> Any:
    return guarded_operation(max(a, b), divides=True, branches=False)


@intrinsic
def scalar_times(_typing: Any, a: Any, b: Any) -> Any:
    """Where nothing is vectorised, a branch on NaN is faster."""
    return guarded_operation(max(a, b), divides=False, branches=True)


@intrinsic
def scalar_over(_typing: Any, a: Any, b: Any) -> Any:
    return guarded_operation(max(a, b), divides=True, branches=True)


@intrinsic
def needs_guards(_typing: Any, workspace: Any, _nans: Any) -> Any:
    """Whether the guards are off, and some results are NaN. If so, it tells `run_kernel`."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        if not skips_guards(context):
            return cgutils.false_bit
        with cgutils.if_unlikely(builder, has_nan := cgutils.is_not_null(builder, args[1])):
            builder.store(
                args[1].type(MET_NAN), context.make_array(workspace)(context, builder, args[0]).data
            )
        return has_nan

    return numba_types.boolean(workspace, numba_types.int64), emit
