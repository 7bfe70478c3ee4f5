"""What kernels call. Generated modules copy these definitions by name.

They are intrinsics, which add almost nothing to the time that Numba takes to compile.
"""

# Numba's decorators have no types.
# mypy: allow-untyped-decorators

import functools
import threading
from typing import Any

import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir as llvm_ir
from numba import njit
from numba import types as numba_types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

kernel = functools.partial(njit, error_model="numpy", no_cfunc_wrapper=True)


@intrinsic
def unsigned(_typing: Any, index: Any) -> Any:
    """An index that is known not to be negative, which spares Numba's test for that."""
    return numba_types.uint64(numba_types.int64), lambda _context, _builder, _signature, args: args[0]


@intrinsic
def choose(_typing: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen if condition else otherwise`, with no branch."""
    own = numba_types.unliteral(otherwise)
    return own(numba_types.boolean, own, own), lambda _context, builder, _signature, args: builder.select(
        *args
    )


@intrinsic
def summed(_typing: Any, total: Any, term: Any) -> Any:
    """`total + term`, in a sum whose order is free, so that its loop can be vectorised."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.fadd(*args, flags=["reassoc", "nsz"])

    return total(total, total), emit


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
        hints = [module.add_metadata(["llvm.loop.interleave.count", llvm_ir.IntType(32)(1)])]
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


@intrinsic
def guarded(_typing: Any, result: Any, a: Any, b: Any) -> Any:
    """A chain-rule product: `result`, or zero if `a` or `b` is zero, whatever the other is."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        zero = context.get_constant(result, 0.0)
        vanishes = builder.or_(*(builder.fcmp_ordered("==", factor, zero) for factor in args[1:]))
        return builder.select(vanishes, zero, args[0])

    return result(result, result, result), emit


def blas_symbol(name: str) -> str:
    """Links by name, since Numba cannot cache code that holds an address."""
    llvm.add_symbol(f"adgen_{name}", get_cython_function_address("scipy.linalg.cython_blas", name))
    return f"adgen_{name}"


GEMM = {"float": blas_symbol("sgemm"), "double": blas_symbol("dgemm")}


def emit_gemm(builder: Any, sizes: Any, matrices: Any, transposed: Any, keep: Any) -> None:
    """BLAS is column-major, so it is asked for the transposed product."""
    byte, integer = llvm_ir.IntType(8), llvm_ir.IntType(32)

    def pointer(value: Any) -> Any:
        return builder.bitcast(cgutils.alloca_once_value(builder, value), cgutils.voidptr_t)

    m, n, k = (pointer(builder.trunc(size, integer)) for size in sizes)
    out, a, b = (
        [builder.bitcast(data, cgutils.voidptr_t), pointer(builder.trunc(step, integer))]
        for data, step in matrices
    )
    flags = [pointer(builder.select(flag, byte(ord("T")), byte(ord("N")))) for flag in reversed(transposed)]
    operands = [*flags, n, m, k, pointer(keep.type(1.0)), *b, *a, pointer(keep), *out]
    signature = llvm_ir.FunctionType(llvm_ir.VoidType(), [cgutils.voidptr_t] * len(operands))
    builder.call(cgutils.get_or_insert_function(builder.module, signature, GEMM[str(keep.type)]), operands)


def emit_product_loops(builder: Any, sizes: Any, matrices: Any, transposed: Any, keep: Any) -> None:
    def address(which: int, row: Any, column: Any) -> Any:
        data, step = matrices[which]
        if which:
            flag = transposed[which - 1]
            row, column = builder.select(flag, column, row), builder.select(flag, row, column)
        return builder.gep(data, [builder.add(builder.mul(row, step), column)])

    zero = keep.type(0.0)
    total = cgutils.alloca_once(builder, keep.type)
    with cgutils.for_range(builder, sizes[0]) as i, cgutils.for_range(builder, sizes[1]) as j:
        out = address(0, i.index, j.index)
        builder.store(builder.select(builder.fcmp_ordered("==", keep, zero), zero, builder.load(out)), total)
        with cgutils.for_range(builder, sizes[2]) as k:
            term = builder.fmul(
                builder.load(address(1, i.index, k.index)), builder.load(address(2, k.index, j.index))
            )
            builder.store(builder.fadd(builder.load(total), term), total)
        builder.store(builder.load(total), out)


@intrinsic
def matmul_into(
    _typing: Any, out: Any, a: Any, a_transposed: Any, b: Any, b_transposed: Any, adds: Any
) -> Any:
    """`out = a @ b` or `out += a @ b`, for matrices whose rows are contiguous. BLAS does the large ones."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shapes, matrices = [], []
        for position in (0, 1, 3):
            matrix = context.make_array(signature.args[position])(context, builder, args[position])
            shape = cgutils.unpack_tuple(builder, matrix.shape)
            shapes.append(shape)
            step = builder.sdiv(builder.extract_value(matrix.strides, 0), matrix.itemsize)
            matrices.append(
                (matrix.data, builder.select(builder.icmp_signed("<", step, shape[1]), shape[1], step))
            )
        m, n, k = sizes = (*shapes[0], builder.select(args[2], *shapes[1]))
        keep = builder.uitofp(args[5], context.get_value_type(out.dtype))
        is_small = builder.icmp_signed("<", builder.mul(builder.mul(m, n), k), m.type(128))
        with builder.if_else(is_small) as ways:
            for way, emit_product in zip(ways, (emit_product_loops, emit_gemm), strict=True):
                with way:
                    emit_product(builder, sizes, matrices, (args[2], args[4]), keep)

    flag = numba_types.boolean
    return numba_types.void(out, a, flag, b, flag, flag), emit


@intrinsic(prefer_literal=True)
def in_python(_typing: Any, module: Any, name: Any, dtype: Any, ndim: Any, operands: Any) -> Any:
    """Calls a function of this module in the interpreter. It returns a scalar, or an array in C order."""
    own = dtype.instance_type
    result_type = numba_types.Array(own, ndim.literal_value, "C") if ndim.literal_value else own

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
        context.nrt.incref(builder, operands, args[4])  # boxing takes a reference
        boxed = checked(python.from_native_value(operands, args[4], context.get_env_manager(builder)))
        result = python.call(function, boxed)
        for reference in (home, function, boxed):
            python.decref(reference)
        native = python.to_native_value(result_type, checked(result))
        python.decref(result)
        return native.value

    return result_type(module, name, dtype, ndim, operands), emit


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


@intrinsic
def scratch(_typing: Any, workspace: Any, shape: Any, dtype: Any) -> Any:
    """The next part of the workspace, as an array. The workspace's first word counts the bytes in use."""
    array_type = numba_types.Array(dtype.instance_type, len(shape), "C")

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        memory, word = context.make_array(workspace)(context, builder, args[0]), llvm_ir.IntType(64)
        lengths = cgutils.unpack_tuple(builder, args[1])
        strides = [word(context.get_abi_sizeof(context.get_data_type(array_type.dtype)))]
        for length in reversed(lengths):
            strides.insert(0, builder.mul(strides[0], length))
        start = builder.load(memory.data)
        end = builder.and_(builder.add(builder.add(start, strides[0]), word(191)), word(-64))
        builder.store(end, memory.data)
        with cgutils.if_unlikely(
            builder, builder.icmp_unsigned(">", end, builder.shl(memory.nitems, word(3)))
        ):
            context.call_conv.return_user_exc(builder, BufferError)
        array = context.make_array(array_type)(context, builder)
        data = builder.bitcast(
            as_distinct(builder, cgutils.pointer_add(builder, memory.data, start)), array.data.type
        )
        context.populate_array(
            array, data=data, shape=lengths, strides=strides[1:], itemsize=strides[-1], meminfo=None
        )
        return array._getvalue()

    return array_type(workspace, numba_types.UniTuple(numba_types.int64, len(shape)), dtype), emit


WORKSPACES = threading.local()


def run_kernel(compiled: Any, *args: Any, written: tuple[int, ...] = ()) -> Any:
    """Runs a kernel in this thread's workspace, which is kept: fresh pages can cost more than the sweeps."""
    words = getattr(WORKSPACES, "words", None)
    if words is None:
        words = new_workspace(2**16)
    while True:
        try:
            return run_on_copies(compiled, words, args, written) if written else compiled(words, *args)
        except BufferError:
            words = new_workspace(2 * int(words[0]))


def run_on_copies(compiled: Any, words: Any, args: Any, written: tuple[int, ...]) -> Any:
    """A kernel may stop half way, so its stores reach the caller only once it has finished."""
    working = [arg.copy() if position in written else arg for position, arg in enumerate(args)]
    results = compiled(words, *working)
    for position in written:
        args[position][...] = working[position]
    return results


def new_workspace(size: int) -> Any:
    words = np.empty(size // 8 + 8, np.int64)
    words = words[-words.ctypes.data % 64 // 8 :]
    if size <= 2**30:
        WORKSPACES.words = words
    return words


def as_kernel_value(result: Any, dtype: Any, is_new: bool) -> Any:
    result = np.array(result, dtype, order="C", copy=None if is_new else True)
    return result if result.ndim else result[()]
