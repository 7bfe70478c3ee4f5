"""What kernels call. Generated modules copy these definitions by name.

They are intrinsics, which add almost nothing to the time that Numba takes to compile.
"""

# Numba's decorators have no types.
# mypy: allow-untyped-decorators

import functools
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


GEMM = {32: blas_symbol("sgemm"), 64: blas_symbol("dgemm")}


@intrinsic
def blas_matmul(
    _typing: Any, out: Any, a: Any, a_transposed: Any, b: Any, b_transposed: Any, keep: Any
) -> Any:
    """`out = keep * out + a @ b`, for matrices whose rows are contiguous."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        int32, char, byte_pointer = llvm_ir.IntType(32), llvm_ir.IntType(8), cgutils.voidptr_t

        def pointer(value: Any) -> Any:
            return builder.bitcast(cgutils.alloca_once_value(builder, value), byte_pointer)

        def parts(position: int) -> Any:
            matrix = context.make_array(signature.args[position])(context, builder, args[position])
            rows, columns = (builder.trunc(n, int32) for n in cgutils.unpack_tuple(builder, matrix.shape))
            stride = builder.trunc(
                builder.sdiv(builder.extract_value(matrix.strides, 0), matrix.itemsize), int32
            )
            stride = builder.select(builder.icmp_signed("<", stride, columns), columns, stride)
            return rows, columns, [builder.bitcast(matrix.data, byte_pointer), pointer(stride)]

        (m, n, result), (a_rows, a_columns, left), (_, _, right) = parts(0), parts(1), parts(3)
        flags = [pointer(builder.select(args[i], char(ord("T")), char(ord("N")))) for i in (4, 2)]
        sizes = [pointer(size) for size in (n, m, builder.select(args[2], a_rows, a_columns))]
        # BLAS is column-major, so it is asked for the transposed product.
        operands = [
            *flags,
            *sizes,
            pointer(context.get_constant(out.dtype, 1.0)),
            *right,
            *left,
            pointer(args[5]),
            *result,
        ]
        function_type = llvm_ir.FunctionType(llvm_ir.VoidType(), [byte_pointer] * len(operands))
        builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, GEMM[out.dtype.bitwidth]), operands
        )

    return numba_types.void(out, a, numba_types.boolean, b, numba_types.boolean, out.dtype), emit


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


def large_array(shape: tuple[int, ...], like: Any) -> Any:
    """NumPy asks for huge pages and Numba does not, and page faults on a fresh tape can outweigh the sweeps."""
    return np.empty(shape, like)


def as_kernel_value(result: Any, dtype: Any, is_new: bool) -> Any:
    result = np.array(result, dtype, order="C", copy=None if is_new else True)
    return result if result.ndim else result[()]
