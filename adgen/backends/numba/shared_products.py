"""Matrix products on the kernel's own threads. Generated modules copy these definitions by name.

BLAS's threads spin for long after each call, which leaves no core for the kernel's loops. So BLAS is held to
one thread, and each part calls it for one block. Where it cannot be held, it keeps the cores to itself.
"""

# Numba's decorators have no types.
# mypy: allow-untyped-decorators

from typing import Any

from llvmlite import ir as llvm_ir
from numba import types as numba_types
from numba.core import cgutils
from numba.extending import intrinsic

from adgen.backends.numba.blas import LEAST_SHARED_PRODUCT, call_product, product_operands
from adgen.backends.numba.blas_threads import blas_held, blas_threads
from adgen.backends.numba.parts import WORDS, count_parts, own_threads, typed_parts
from adgen.backends.numba.pool import (
    ADDRESS,
    PART_TYPE,
    WORD,
    internal_function,
    repeat_while,
    run_on_pool,
)


def threads_beside_blas(builder: Any, length: Any) -> Any:
    """A nest with too few passes to fill the cores leaves them to BLAS."""
    threads = blas_threads(builder)
    return builder.select(builder.icmp_signed(">", builder.add(length, length), threads), threads, WORD(1))


def run_beside_blas(builder: Any, job: Any, operands: Any, parts: Any) -> None:
    with blas_held(builder, builder.icmp_signed(">", parts, WORD(1))):
        run_on_pool(builder, job, operands, parts)


@intrinsic(prefer_literal=True)
def in_parts_beside_blas(
    _typing: Any, _workspace: Any, name: Any, _length: Any, reach: Any, _work: Any, shared: Any, sums: Any
) -> Any:
    """As `in_parts`, in a kernel that has products."""
    return typed_parts(name, reach, shared, sums, threads_beside_blas, run_beside_blas)


def block_of(builder: Any, lengths: Any, part: Any, parts: Any) -> Any:
    """The first row and column of one part, and how many it has. Each cut is across the longer side."""
    state = cgutils.alloca_once_value(
        builder, cgutils.pack_array(builder, [WORD(0), WORD(0), *lengths, part, parts])
    )

    def field(position: Any) -> Any:
        return builder.gep(state, [WORD(0), position])

    with repeat_while(builder, lambda: builder.icmp_signed(">", builder.load(field(WORD(5))), WORD(1))):
        _, _, rows, columns, number, count = cgutils.unpack_tuple(builder, builder.load(state), 6)
        axis = builder.zext(builder.icmp_signed(">", columns, rows), WORD)
        start, length = field(axis), field(builder.add(axis, WORD(2)))
        half = builder.lshr(count, WORD(1))
        cut = builder.and_(builder.sdiv(builder.mul(builder.load(length), half), count), WORD(-4))
        with builder.if_else(builder.icmp_signed("<", number, half)) as (first, second):
            with first:
                builder.store(cut, length)
                builder.store(half, field(WORD(5)))
            with second:
                builder.store(builder.add(builder.load(start), cut), start)
                builder.store(builder.sub(builder.load(length), cut), length)
                builder.store(builder.sub(number, half), field(WORD(4)))
                builder.store(builder.sub(count, half), field(WORD(5)))
    return cgutils.unpack_tuple(builder, builder.load(state), 4)


def block_function(context: Any, module: Any, posted_type: Any) -> Any:
    """The job that computes one block of a product."""
    builder = internal_function(module, PART_TYPE, "adgen_block")
    address, part = builder.function.args
    posted = builder.load(builder.bitcast(address, posted_type))
    parts, m, n, k, out, out_step, a, a_step, b, b_step, *transposed, keep = cgutils.unpack_tuple(
        builder, posted, len(posted.type)
    )
    row, column, m, n = block_of(builder, (m, n), part, parts)
    out = builder.gep(out, [builder.add(builder.mul(row, out_step), column)])
    a = builder.gep(a, [builder.select(transposed[0], row, builder.mul(row, a_step))])
    b = builder.gep(b, [builder.select(transposed[1], builder.mul(column, b_step), column)])
    operands = [m, n, k, out, out_step, a, a_step, b, b_step, *transposed, keep]
    call_product(context, builder, operands)
    builder.ret_void()
    return builder.function


def shared_product_function(context: Any, module: Any, args: Any) -> Any:
    """As `call_product`, but it takes the kernel's number of threads first."""
    if (name := f"adgen_shared_product_{args[-1].type}") not in module.globals:
        signature = llvm_ir.FunctionType(llvm_ir.VoidType(), [arg.type for arg in args])
        builder = internal_function(module, signature, name)
        threads, *operands = builder.function.args
        work = builder.mul(builder.mul(*operands[:2]), operands[2])
        is_small = builder.icmp_signed("<", work, WORD(LEAST_SHARED_PRODUCT))
        with builder.if_then(builder.or_(is_small, builder.icmp_signed("==", threads, WORD(1)))):
            call_product(context, builder, operands)
            builder.ret_void()
        # A product is often one of many, so the workers are awake, and a smaller part pays.
        parts = count_parts(builder, builder.mul(work, WORD(4)), [], threads, blas_threads(builder))
        posted = cgutils.alloca_once_value(builder, cgutils.pack_struct(builder, [parts, *operands]))
        with blas_held(builder, cgutils.true_bit):
            run_on_pool(
                builder, block_function(context, module, posted.type), builder.bitcast(posted, ADDRESS), parts
            )
        builder.ret_void()
    return module.globals[name]


@intrinsic
def matmul_in_parts(
    _typing: Any, _workspace: Any, out: Any, a: Any, _a_t: Any, b: Any, _b_t: Any, _inner: Any, _adds: Any
) -> Any:
    """As `matmul_into`, with a block of the result for each thread."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        threads = own_threads(builder, context.make_array(WORDS)(context, builder, args[0]))
        operands = [threads, *product_operands(context, builder, signature.args[1:], args[1:])]
        builder.call(shared_product_function(context, builder.module, operands), operands)

    flag = numba_types.boolean
    return numba_types.void(WORDS, out, a, flag, b, flag, numba_types.int64, flag), emit
