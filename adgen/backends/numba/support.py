"""What kernels call. Generated modules copy these definitions by name.

They are intrinsics, which add almost nothing to the time that Numba takes to compile.
"""

# Numba's decorators have no types.
# mypy: allow-untyped-decorators

import functools
import os
import sys
import threading
from typing import Any

import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir as llvm_ir
from numba import config as numba_config
from numba import njit
from numba import types as numba_types
from numba.core import cgutils, imputils, sigutils
from numba.core.runtime import rtsys
from numba.extending import intrinsic

from adgen.collector import collector_paused


def kernel(cache: bool) -> Any:
    def decorate(function: Any) -> Any:
        compiled = njit(function, cache=cache, error_model="numpy", no_cfunc_wrapper=True, no_rewrites=True)
        compiled.compile = collector_paused()(compiled.compile)
        load_lightly(getattr(compiled, "_cache", None))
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


@intrinsic
def unsigned(_typing: Any, index: Any) -> Any:
    """An index that is known not to be negative, which spares Numba's test for that."""
    return numba_types.uint64(numba_types.int64), lambda _context, _builder, _signature, args: args[0]


@intrinsic
def choose(_typing: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen if condition else otherwise`, with no branch."""
    own = numba_types.unliteral(otherwise)

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        if own not in numba_types.complex_domain:
            return builder.select(*args)
        parts = zip(*(cgutils.unpack_tuple(builder, z, 2) for z in args[1:]), strict=True)
        return cgutils.pack_struct(builder, [builder.select(args[0], *pair) for pair in parts])

    return own(numba_types.boolean, own, own), emit


@intrinsic
def summed(_typing: Any, total: Any, term: Any) -> Any:
    """`total + term`, in a sum whose order is free, so that its loop can be vectorised."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.fadd(*args, flags=["reassoc", "nsz"])

    return total(total, total), emit


@intrinsic
def greatest(_typing: Any, best: Any, candidate: Any) -> Any:
    """The greater of two floats, or NaN if either is, in a form whose loop can be vectorised."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        own = args[0].type
        if llvm.llvm_version_info[0] < 17:  # it cannot compile its own operation
            wins = builder.or_(builder.fcmp_ordered("<", *args), builder.fcmp_unordered("uno", *args[1:] * 2))
            return builder.select(wins, args[1], args[0])
        signature = llvm_ir.FunctionType(own, [own, own])
        return builder.call(builder.module.declare_intrinsic("llvm.maximum", [own], signature), args)

    return best(best, best), emit


def loop_before(after: Any) -> Any:
    """The blocks of the loop that leads to a block, and the jumps back to its head."""
    targets = {
        block: [operand for operand in block.terminator.operands if isinstance(operand, llvm_ir.Block)]
        for block in after.parent.blocks
        if block.terminator
    }
    inside = [block for block in targets if after in targets[block]]
    for block in inside:
        inside += [
            target for target in targets.get(block, ()) if target is not after and target not in inside
        ]
    heads = {
        target for block in targets if block not in inside for target in targets[block] if target in inside
    }
    jumps = [block.terminator for block in inside if heads.intersection(targets.get(block, ()))]
    return (inside, jumps) if len(heads) == 1 and jumps else ([], [])


def distinct_node(module: Any, operands: Any) -> Any:
    node = llvm_ir.MDValue(module, operands, name=str(len(module.metadata)))
    describe = node.descr
    node.descr = lambda text: (text.append("distinct "), describe(text))
    return node


@intrinsic(prefer_literal=True)
def end_of_nest(_typing: Any, is_independent: Any) -> Any:
    """Tells LLVM about the innermost loop that has just ended, through the jump back to its head.

    Unrolling a vector loop leaves short rows to its scalar remainder, so that is turned off. Where the passes
    are independent, LLVM also need not test at run time whether arrays overlap.
    """

    def emit(_context: Any, builder: Any, signature: Any, _args: Any) -> None:
        module = builder.module
        blocks, jumps = loop_before(builder.block)
        hints = [
            module.add_metadata(["llvm.loop.interleave.count", llvm_ir.IntType(32)(1)]),
            module.add_metadata(["llvm.loop.unroll.disable"]),
        ]
        if signature.args[0].literal_value:
            group = distinct_node(module, [])
            hints.append(module.add_metadata(["llvm.loop.parallel_accesses", group]))
            for instruction in (each for block in blocks for each in block.instructions):
                if instruction.opname in ("load", "store", "call"):
                    instruction.set_metadata("llvm.access.group", group)
        loop = distinct_node(module, hints)
        loop.operands = (loop, *hints)
        for jump in jumps:
            jump.set_metadata("llvm.loop", loop)

    return numba_types.void(is_independent), emit


def guarded_operation(own: Any, divides: bool, branches: bool) -> Any:
    """A chain-rule product or quotient: zero if either factor is zero, whatever the other is."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        (a, b), zero = args, context.get_constant(own, 0.0)
        result = builder.fdiv(a, b) if divides else builder.fmul(a, b)

        def repaired() -> Any:
            limits = [b.type(np.inf), b.type(-np.inf)] if divides else [zero]
            tests = [builder.fcmp_ordered("==", *pair) for pair in [(a, zero), *((b, end) for end in limits)]]
            return builder.select(functools.reduce(builder.or_, tests), zero, result)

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
        python = context.get_python_api(builder)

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


def as_distinct(builder: Any, pointer: Any) -> Any:
    """The pointer, through a function that LLVM takes for an allocator, so that it overlaps no other."""
    signature = llvm_ir.FunctionType(pointer.type, [pointer.type])
    function = cgutils.get_or_insert_function(builder.module, signature, "adgen_distinct")
    if not function.blocks:
        function.linkage = "internal"
        function.return_value.add_attribute("noalias")
        for attribute in ("noinline", "optnone"):
            function.attributes.add(attribute)
        llvm_ir.IRBuilder(function.append_basic_block()).ret(function.args[0])
    return builder.call(function, [pointer])


def reserve(context: Any, builder: Any, words: Any, size: Any) -> Any:
    """The address of the workspace's next bytes. Its first word counts those in use."""
    start, word = builder.load(words.data), llvm_ir.IntType(64)
    end = builder.and_(builder.add(builder.add(start, size), word(191)), word(-64))
    builder.store(end, words.data)
    with cgutils.if_unlikely(builder, builder.icmp_unsigned(">", end, builder.shl(words.nitems, word(3)))):
        context.call_conv.return_user_exc(builder, BufferError)
    return cgutils.pointer_add(builder, words.data, start, cgutils.voidptr_t)


@intrinsic
def scratch(_typing: Any, workspace: Any, shape: Any, dtype: Any) -> Any:
    """The next part of the workspace, as an array."""
    array_type = numba_types.Array(dtype.instance_type, len(shape), "C")

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        memory, word = context.make_array(workspace)(context, builder, args[0]), llvm_ir.IntType(64)
        lengths = cgutils.unpack_tuple(builder, args[1])
        size = functools.reduce(builder.mul, lengths, word(np.dtype(array_type.dtype.name).itemsize))
        data = as_distinct(builder, reserve(context, builder, memory, size))
        return view_of(context, builder, array_type, data, lengths, None)

    return array_type(workspace, numba_types.UniTuple(numba_types.int64, len(shape)), dtype), emit


def view_of(context: Any, builder: Any, array_type: Any, data: Any, lengths: Any, meminfo: Any) -> Any:
    """An array in C order over this memory."""
    strides = [llvm_ir.IntType(64)(context.get_abi_sizeof(context.get_data_type(array_type.dtype)))]
    for length in lengths[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    view = context.make_array(array_type)(context, builder)
    data = builder.bitcast(data, view.data.type)
    context.populate_array(
        view, data=data, shape=lengths, strides=strides, itemsize=strides[-1], meminfo=meminfo
    )
    return imputils.impl_ret_borrowed(context, builder, array_type, view._getvalue())


@intrinsic
def reshaped(_typing: Any, array: Any, shape: Any) -> Any:
    """A view of an array in C order, under lengths that are known to fit."""
    view_type = array.copy(ndim=len(shape), layout="C")

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        whole, lengths = (
            context.make_array(array)(context, builder, args[0]),
            cgutils.unpack_tuple(builder, args[1]),
        )
        return view_of(context, builder, view_type, whole.data, lengths, whole.meminfo)

    return view_type(array, numba_types.UniTuple(numba_types.int64, len(shape))), emit


@intrinsic(prefer_literal=True)
def merged(_typing: Any, array: Any, count: Any) -> Any:
    """A view of an array in C order, with its last `count` axes as one."""
    kept = array.ndim - count.literal_value
    view_type = array.copy(ndim=kept + 1)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        whole = context.make_array(array)(context, builder, args[0])
        shape = cgutils.unpack_tuple(builder, whole.shape)
        shape[kept:] = [functools.reduce(builder.mul, shape[kept:])]
        return view_of(context, builder, view_type, whole.data, shape, whole.meminfo)

    return view_type(array, count), emit


WORKSPACES = threading.local()


def run_kernel(compiled: Any, *args: Any) -> Any:
    """Gives a kernel's results, or None if it gave up.

    Each thread's workspace is kept between calls, since fresh pages can cost more than the sweeps.
    """
    words = getattr(WORKSPACES, "words", None)
    if words is None:
        words = new_workspace(getattr(WORKSPACES, "size", 2**16))
    while True:
        try:
            return compiled(words, *args)
        except BufferError:
            words = new_workspace(2 * int(words[0]))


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
