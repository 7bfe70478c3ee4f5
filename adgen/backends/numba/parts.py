"""Runs a loop in parts, on several threads. Generated modules copy these definitions by name.

The parts depend only on the lengths and the number of threads, and their sums are added in order, so no
result depends on timing. Each part has a stretch of the workspace: its results, then its copies of arrays.
"""

# Numba's decorators have no types.
# mypy: allow-untyped-decorators

import os
from typing import Any

from llvmlite import ir as llvm_ir
from numba import types as numba_types
from numba.core import cgutils, compiler
from numba.extending import intrinsic

from adgen.backends.numba.pool import ADDRESS, PART_TYPE, WORD, internal_function, pool_function
from adgen.backends.numba.support import reserve, view_of

LEAST_WORK = 10**6  # in a part: about twenty microseconds
WORK_TO_ADD_AN_ELEMENT = 32


@intrinsic
def share(_typing: Any, _length: Any, _part: Any, _parts: Any) -> Any:
    """The start and the stop of one part's passes. Long runs start on whole cache lines."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        length, part, parts = args
        mask = builder.select(
            builder.icmp_signed(">", length, builder.shl(parts, WORD(10))), WORD(-16), WORD(-1)
        )
        bounds = []
        for number in (part, builder.add(part, WORD(1))):
            bound = builder.and_(builder.sdiv(builder.mul(length, number), parts), mask)
            bounds.append(builder.select(builder.icmp_signed("==", number, parts), length, bound))
        return cgutils.pack_array(builder, bounds)

    return numba_types.UniTuple(numba_types.int64, 2)(*[numba_types.int64] * 3), emit


@intrinsic
def never_negative(_typing: Any, _index: Any) -> Any:
    """LLVM cannot tell that of a loop with a start, and would not vectorise Numba's test for it."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.assume(builder.icmp_signed(">=", args[0], WORD(0)))

    return numba_types.void(numba_types.int64), emit


def compile_part(context: Any, function: Any, signature: Any) -> Any:
    """Into the kernel's own library, so that LLVM optimises it once and Numba caches the two together."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.noalias, flags.error_model = True, "numpy"
    where = context.typing_context, context, context.active_code_library
    return compiler.compile_internal(
        *where, function, signature.args, signature.return_type, flags, {}
    ).fndesc


def stretch_layout(context: Any, builder: Any, types: Any, values: Any) -> Any:
    """For each of these that is an array, its structure and the offset of its copy; and a stretch's size."""
    copies, end = {}, WORD(16 * len(types) + 128 & -64)
    for position, (own, value) in enumerate(zip(types, values, strict=True)):
        if isinstance(own, numba_types.Array):
            copies[position] = (array := context.make_array(own)(context, builder, value)), end
            size = builder.mul(array.nitems, array.itemsize)
            end = builder.and_(builder.add(builder.add(end, size), WORD(191)), WORD(-64))
    return copies, end


def part_function(context: Any, module: Any, function: Any, groups: Any, result_type: Any) -> Any:
    """Calls `function` for one part. The first part works on the operands themselves."""
    builder = internal_function(module, PART_TYPE, "adgen_part")
    (address, part), types = builder.function.args, [own for group in groups for own in group]
    posted_type = llvm_ir.LiteralStructType([ADDRESS, WORD, *map(context.get_value_type, types)])
    posted = builder.load(builder.bitcast(address, posted_type.as_pointer()))
    memory, parts, *values = cgutils.unpack_tuple(builder, posted, 2 + len(types))
    shared, unshared = values[: len(groups[0])], values[len(groups[0]) :]
    copies, size = stretch_layout(context, builder, types[len(shared) :], unshared)
    stretch, is_first = builder.gep(memory, [builder.mul(part, size)]), cgutils.is_null(builder, part)
    for position, own in enumerate(types[len(shared) :]):
        if position not in copies:
            unshared[position] = builder.select(is_first, unshared[position], unshared[position].type(None))
            continue
        array, offset = copies[position]
        copy = builder.gep(stretch, [offset])
        if position >= len(groups[1]):
            with builder.if_then(builder.not_(is_first)):
                cgutils.memset(builder, copy, builder.mul(array.nitems, array.itemsize), 0)
        data = builder.select(is_first, builder.bitcast(array.data, ADDRESS), copy)
        lengths = cgutils.unpack_tuple(builder, array.shape)
        unshared[position] = view_of(context, builder, own, data, lengths, None)

    totals = numba_types.Tuple(result_type.types[1:])
    signature = numba_types.Optional(totals)(numba_types.int64, numba_types.int64, *types)
    described, args = compile_part(context, function, signature), [part, parts, *shared, *unshared]
    status, sums = context.call_internal_no_propagate(builder, described, signature, args)
    has_failed = builder.zext(builder.or_(status.is_error, status.is_none), WORD)
    results = context.make_tuple(
        builder, result_type, [has_failed, *cgutils.unpack_tuple(builder, sums, len(totals))]
    )
    builder.store(results, builder.bitcast(stretch, results.type.as_pointer()))
    builder.ret_void()
    return builder.function


def added(builder: Any, a: Any, b: Any) -> Any:
    """Of two numbers, which may be complex, or two tuples of them."""
    if not isinstance(a.type, llvm_ir.Aggregate):
        return builder.add(a, b) if isinstance(a.type, llvm_ir.IntType) else builder.fadd(a, b)
    for position in range(len(a.type.elements)):
        total = added(builder, builder.extract_value(a, position), builder.extract_value(b, position))
        a = builder.insert_value(a, total, position)
    return a


def add_into(builder: Any, target: Any, source: Any, count: Any) -> None:
    source = builder.bitcast(source, target.type)
    with cgutils.for_range(builder, count) as loop:
        own, other = (builder.gep(data, [loop.index]) for data in (target, source))
        builder.store(added(builder, builder.load(own), builder.load(other)), own)


def count_parts(builder: Any, work: Any, summed_arrays: Any, *limits: Any) -> Any:
    least = WORD(LEAST_WORK)
    for array in summed_arrays:
        least = builder.add(least, builder.mul(array.nitems, WORD(WORK_TO_ADD_AN_ELEMENT)))
    parts = builder.sdiv(work, least)
    for limit in limits:
        parts = builder.select(builder.icmp_signed("<", limit, parts), limit, parts)
    return builder.select(builder.icmp_signed(">", parts, WORD(1)), parts, WORD(1))


def run_parts(builder: Any, job: Any, posted: Any, parts: Any) -> None:
    with builder.if_else(builder.icmp_signed("==", parts, WORD(1))) as (alone, together):
        with alone:
            builder.call(job, [posted, WORD(0)])
        with together:
            if os.name == "posix":  # elsewhere there is only ever one thread
                builder.call(pool_function(builder.module), [job, posted, parts])


@intrinsic(prefer_literal=True)
def in_parts(
    _typing: Any, workspace: Any, name: Any, _length: Any, _work: Any, shared: Any, own: Any, sums: Any
) -> Any:
    """Calls the function of this name for each part. Gives how many gave up, and then the scalar sums."""
    if not isinstance(name, numba_types.StringLiteral):
        return None
    groups = [numba_types.Tuple(list(map(numba_types.unliteral, group))) for group in (shared, own, sums)]
    totals = (each for each in groups[2] if not isinstance(each, numba_types.Array))
    result_type = numba_types.Tuple([numba_types.int64, *totals])

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        words = context.make_array(workspace)(context, builder, args[0])
        values = [
            value
            for group, arg in zip(groups, args[4:], strict=True)
            for value in cgutils.unpack_tuple(builder, arg, len(group))
        ]
        copies, size = stretch_layout(context, builder, [*groups[1], *groups[2]], values[len(shared) :])
        summed = [copy for position, copy in copies.items() if position >= len(own)]
        threads = builder.load(cgutils.gep(builder, words.data, 1))
        parts = count_parts(builder, args[3], [array for array, _ in summed], args[2], threads)
        in_use = builder.load(words.data)
        memory = reserve(context, builder, words, builder.mul(parts, size))
        builder.store(in_use, words.data)

        job = part_function(context, builder.module, globals()[name.literal_value], groups, result_type)
        posted = cgutils.alloca_once_value(builder, cgutils.pack_struct(builder, [memory, parts, *values]))
        run_parts(builder, job, builder.bitcast(posted, ADDRESS), parts)
        results = builder.bitcast(memory, context.get_value_type(result_type).as_pointer())
        with cgutils.for_range(builder, parts, start=WORD(1)) as loop:
            stretch = builder.gep(memory, [builder.mul(loop.index, size)])
            add_into(builder, results, stretch, WORD(1))
            for array, offset in summed:
                add_into(builder, array.data, builder.gep(stretch, [offset]), array.nitems)
        return builder.load(results)

    return result_type(workspace, name, numba_types.int64, numba_types.int64, *groups), emit
