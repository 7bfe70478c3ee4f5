"""Matrix products, and calls of SciPy's BLAS and LAPACK. Generated modules copy these definitions by name."""

# Numba's decorators have no types.
# mypy: allow-untyped-decorators

import functools
import uuid
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir as llvm_ir
from numba import types as numba_types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from adgen.backends.numba.arrays import fields_of
from adgen.backends.numba.blas_threads import blas_runs_alone
from adgen.backends.numba.panels import emit_panels, vector_registers

FEWEST_FOR_VECTORS = 128  # multiplications
LEAST_SHARED_PRODUCT = 2**18  # OpenBLAS runs a smaller one on the caller's thread
LONG_SIDE, FEWEST_ROWS = 512, 16


def link_routines(library: str, *names: str) -> dict[str, str]:
    """Gives them symbols, since Numba cannot cache code that holds an address."""
    for name in names:
        llvm.add_symbol(f"adgen_{name}", get_cython_function_address(f"scipy.linalg.cython_{library}", name))
    return {name: f"adgen_{name}" for name in names}


BLAS = link_routines("blas", "sgemm", "dgemm", "dtrmm")
LAPACK = link_routines("lapack", "dpotrf", "dtrtri", "dgetrf", "dgetrs", "dgbtrf", "dgbtrs")


def call_by_reference(builder: Any, symbol: str, values: Any) -> None:
    """Calls a Fortran routine. Its integers have 32 bits."""
    pointers = []
    for value in values:
        if value.type == llvm_ir.IntType(64):
            value = builder.trunc(value, llvm_ir.IntType(32))
        if not isinstance(value.type, llvm_ir.PointerType):
            value = cgutils.alloca_once_value(builder, value)
        pointers.append(builder.bitcast(value, cgutils.voidptr_t))
    signature = llvm_ir.FunctionType(llvm_ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
    builder.call(cgutils.get_or_insert_function(builder.module, signature, symbol), pointers)


@intrinsic(prefer_literal=True)
def fortran(_typing: Any, name: Any, letters: Any, operands: Any) -> Any:
    """Calls a routine on its letters, then numbers and arrays in C order. Returns its `info`, or 0."""
    if not isinstance(letters, numba_types.StringLiteral):
        return None

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        values = [llvm_ir.IntType(8)(ord(letter)) for letter in letters.literal_value]
        values += [
            context.make_array(own)(context, builder, value).data
            if isinstance(own, numba_types.Array)
            else value
            for own, value in zip(operands, cgutils.unpack_tuple(builder, args[2]), strict=True)
        ]
        info = cgutils.alloca_once_value(builder, llvm_ir.IntType(32)(0))
        if name.literal_value in LAPACK:
            call_by_reference(builder, LAPACK[name.literal_value], [*values, info])
        else:
            call_by_reference(builder, BLAS[name.literal_value], values)
        return builder.sext(builder.load(info), llvm_ir.IntType(64))

    return numba_types.int64(name, letters, operands), emit


def emit_gemm(builder: Any, sizes: Any, matrices: Any, transposed: Any, keep: Any) -> None:
    """BLAS is column-major, so it is asked for the transposed product."""
    byte, (m, n, k), (out, a, b) = llvm_ir.IntType(8), sizes, matrices
    flags = [builder.select(flag, byte(ord("T")), byte(ord("N"))) for flag in reversed(transposed)]
    symbol = BLAS["dgemm" if keep.type == llvm_ir.DoubleType() else "sgemm"]
    call_by_reference(builder, symbol, [*flags, n, m, k, keep.type(1.0), *b, *a, keep, *out])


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


def is_below(builder: Any, factors: Any, limit: int) -> Any:
    return builder.icmp_signed("<", functools.reduce(builder.mul, factors), factors[0].type(limit))


def suits_panels(builder: Any, m: Any, n: Any, k: Any) -> Any:
    """BLAS is better with several threads, with no short side, or with too few rows to pay for a panel."""
    is_alone = builder.or_(is_below(builder, (m, n, k), LEAST_SHARED_PRODUCT), blas_runs_alone(builder))
    is_narrow = functools.reduce(builder.or_, (is_below(builder, [side], LONG_SIDE) for side in (m, n, k)))
    has_rows = builder.or_(builder.not_(is_below(builder, [m], FEWEST_ROWS)), is_below(builder, (n, k), 1024))
    return builder.and_(is_alone, builder.and_(is_narrow, has_rows))


def define_product(function: Any) -> None:
    for attribute in ("noinline", "optsize"):  # unrolling its loops would only take time
        function.attributes.add(attribute)
    builder = llvm_ir.IRBuilder(function.append_basic_block())
    m, n, k, out, out_step, a, a_step, b, b_step, *transposed, keep = function.args
    operands = (m, n, k), [(out, out_step), (a, a_step), (b, b_step)], transposed, keep
    ways = [(emit_product_loops, is_below(builder, (m, n, k), FEWEST_FOR_VECTORS))]
    if vector_registers():
        ways.append((emit_panels, suits_panels(builder, m, n, k)))
    for emit_product, applies in ways:
        with builder.if_then(applies):
            emit_product(builder, *operands)
            builder.ret_void()
    emit_gemm(builder, *operands)
    builder.ret_void()


def call_product(context: Any, builder: Any, operands: Any) -> None:
    """A kernel and its parts share one function for each dtype, which no other kernel's symbol can hide."""
    library, number = context.active_code_library, operands[-1].type
    signature = llvm_ir.FunctionType(llvm_ir.VoidType(), [operand.type for operand in operands])
    if number not in (symbols := vars(library).setdefault("adgen_products", {})):
        symbols[number] = f"adgen_product_{uuid.uuid4().hex}"
        module = library.create_ir_module("products")
        define_product(llvm_ir.Function(module, signature, symbols[number]))
        library.add_ir_module(module)
    builder.call(cgutils.get_or_insert_function(builder.module, signature, symbols[number]), operands)


def product_operands(context: Any, builder: Any, types: Any, args: Any) -> list[Any]:
    """For `call_product`, from the arguments of `matmul_into`."""
    shapes, matrices, wanted = [], [], ("data", "shape", "strides", "itemsize")
    for position in (0, 1, 3):
        matrix = fields_of(context, builder, types[position], args[position], *wanted)
        shapes.append(shape := cgutils.unpack_tuple(builder, matrix.shape))
        step = builder.sdiv(builder.extract_value(matrix.strides, 0), matrix.itemsize)
        matrices += [matrix.data, builder.select(builder.icmp_signed("<", step, shape[1]), shape[1], step)]
    keep = builder.uitofp(args[6], context.get_value_type(types[0].dtype))
    return [*shapes[0], args[5], *matrices, args[2], args[4], keep]


@intrinsic
def matmul_into(_typing: Any, out: Any, a: Any, _a_t: Any, b: Any, _b_t: Any, _inner: Any, _adds: Any) -> Any:
    """`out = a @ b` or `out += a @ b`, for matrices whose rows are contiguous. BLAS does the large ones.

    A flag after each factor says whether it is transposed, and `inner` is the length that they share.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        call_product(context, builder, product_operands(context, builder, signature.args, args))

    flag = numba_types.boolean
    return numba_types.void(out, a, flag, b, flag, numba_types.int64, flag), emit
