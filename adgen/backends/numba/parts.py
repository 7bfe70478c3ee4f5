"""Runs a loop in parts, on several threads. Generated modules copy these definitions by name.

The parts depend only on the lengths and the number of threads, and their sums are added in order, so no
result depends on timing. Each part has a stretch of the workspace, for its results, sums and temporaries.
"""

# Numba's decorators have no types.
# mypy: allow-untyped-decorators

import functools
from typing import Any

from llvmlite import ir as llvm_ir
from numba import types as numba_types
from numba.core import cgutils, compiler
from numba.extending import intrinsic

from adgen.backends.numba.arrays import reserve, view_of
from adgen.backends.numba.compiling import KernelCompiler, skips_guards, unguarded_twin
from adgen.backends.numba.pool import ADDRESS, PART_TYPE, WORD, internal_function, least_word, run_on_pool

LEAST_WORK = 10**6  # in a part: about twenty microseconds
WORK_TO_ADD_AN_ELEMENT = 32
WORDS = numba_types.int64[::1]
RESULTS_AT = 16  # in a stretch, whose first word counts its bytes in use


@intrinsic
def share(_typing: Any, _length: Any, _part: Any, _parts: Any) -> Any:
    """The start and the stop of one part's passes. Long runs start on whole cache lines."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        length, part, parts = args
        bounds = cgutils.alloca_once_value(builder, cgutils.pack_array(builder, [WORD(0), length]))
        with builder.if_then(builder.icmp_signed(">", parts, WORD(1))):
            is_long = builder.icmp_signed(">", length, builder.shl(parts, WORD(10)))
            mask = builder.select(is_long, WORD(-16), WORD(-1))
            for end in range(2):
                number = builder.add(part, WORD(end))
                bound = builder.and_(builder.sdiv(builder.mul(length, number), parts), mask)
                bound = builder.select(builder.icmp_signed("==", number, parts), length, bound)
                builder.store(bound, cgutils.gep_inbounds(builder, bounds, 0, end))
        return builder.load(bounds)

    return numba_types.UniTuple(numba_types.int64, 2)(*[numba_types.int64] * 3), emit


def compile_part(context: Any, function: Any, types: Any, result_type: Any) -> Any:
    """Gives what emits a call of it, whose result counts a failure and then holds the sums.

    It goes into the kernel's own library, so that LLVM optimises it once and Numba caches the two together.
    """
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.noalias, flags.error_model = True, "numpy"
    totals = numba_types.Tuple(result_type.types[1:])
    signature = numba_types.Optional(totals)(WORDS, numba_types.int64, numba_types.int64, *types)
    where = context.typing_context, context, context.active_code_library
    compiled = KernelCompiler(*where, signature.args, signature.return_type, flags, {}).compile_extra(
        unguarded_twin(function) if skips_guards(context) else function
    )

    def call(builder: Any, *args: Any) -> Any:
        callee = context.declare_function(builder.module, compiled.fndesc)
        typed = signature.return_type, signature.args
        status, sums = context.call_conv.call_function(builder, callee, *typed, args, attrs=("noinline",))
        failures = builder.zext(builder.or_(status.is_error, status.is_none), WORD)
        results = [failures, *cgutils.unpack_tuple(builder, sums, len(totals))]
        return context.make_tuple(builder, result_type, results)

    return call


def lay_out_sums(context: Any, builder: Any, types: Any, values: Any) -> Any:
    """For each sum that is an array, its structure and where a stretch has its copy; and where those end."""
    copies, end = {}, WORD(RESULTS_AT + 16 * len(types) + 128 & -64)
    for position, (own, value) in enumerate(zip(types, values, strict=True)):
        if isinstance(own, numba_types.Array):
            copies[position] = (array := context.make_array(own)(context, builder, value)), end
            size = builder.mul(array.nitems, array.itemsize)
            end = builder.and_(builder.add(builder.add(end, size), WORD(191)), WORD(-64))
    return copies, end


def job_function(context: Any, module: Any, call: Any, shared_types: Any, sum_types: Any, turns: int) -> Any:
    """Runs one turn of a part. The first part adds to the sums themselves, and the others start from zero."""
    builder = internal_function(module, PART_TYPE, "adgen_part")
    address, part = builder.function.args
    fields = [ADDRESS, WORD, WORD, WORD, *map(context.get_value_type, [*shared_types, *sum_types])]
    posted = builder.load(builder.bitcast(address, llvm_ir.LiteralStructType(fields).as_pointer()))
    memory, size, parts, turn, *values = cgutils.unpack_tuple(builder, posted, len(fields))
    shared, sums = values[: len(shared_types)], values[len(shared_types) :]
    copies, end = lay_out_sums(context, builder, sum_types, sums)
    stretch, is_first = builder.gep(memory, [builder.mul(part, size)]), cgutils.is_null(builder, part)
    for position, own in enumerate(sum_types):
        if position in copies:
            array, copy = copies[position][0], builder.gep(stretch, [copies[position][1]])
            with builder.if_then(builder.not_(is_first)):
                cgutils.memset(builder, copy, builder.mul(array.nitems, array.itemsize), 0)
            data = builder.select(is_first, builder.bitcast(array.data, ADDRESS), copy)
            sums[position] = view_of(
                context, builder, own, data, cgutils.unpack_tuple(builder, array.shape), None
            )
        else:
            sums[position] = builder.select(is_first, sums[position], sums[position].type(None))

    builder.store(end, builder.bitcast(stretch, WORD.as_pointer()))
    workspace = view_of(context, builder, WORDS, stretch, [builder.lshr(size, WORD(3))], None)
    piece = builder.add(builder.mul(part, WORD(turns)), turn)
    results = call(builder, workspace, piece, builder.mul(parts, WORD(turns)), *shared, *sums)
    builder.store(results, cgutils.pointer_add(builder, stretch, RESULTS_AT, results.type.as_pointer()))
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
        parts = least_word(builder, limit, parts)
    return builder.select(builder.icmp_signed(">", parts, WORD(1)), parts, WORD(1))


def borrow(context: Any, builder: Any, words: Any, size: Any) -> Any:
    """The address of the workspace's free bytes, of which there must be this many. They stay free."""
    in_use = builder.load(words.data)
    memory = reserve(context, builder, words, size)
    builder.store(in_use, words.data)
    return memory


def run_parts(
    context: Any, builder: Any, run: Any, operands: Any, layout: Any, words: Any, parts: Any, results: Any
) -> None:
    """Divides the free part of the workspace among them, and adds their sums in order."""
    copies, end = layout
    memory = borrow(context, builder, words, builder.mul(parts, end))
    free = builder.sub(builder.shl(words.nitems, WORD(3)), builder.load(words.data))
    size = builder.and_(builder.sdiv(free, parts), WORD(-64))
    posted = cgutils.alloca_once_value(
        builder, cgutils.pack_struct(builder, [memory, size, parts, *operands])
    )
    run(builder.bitcast(posted, ADDRESS), parts)

    builder.store(results.type.pointee(None), results)
    with cgutils.for_range(builder, parts) as loop:
        stretch = builder.gep(memory, [builder.mul(loop.index, size)])
        needed = builder.load(builder.bitcast(stretch, WORD.as_pointer()))
        borrow(context, builder, words, builder.mul(parts, needed))  # it raises if a part ran out of room
        add_into(builder, results, builder.gep(stretch, [WORD(RESULTS_AT)]), WORD(1))
        with builder.if_then(cgutils.is_not_null(builder, loop.index)):
            for array, offset in copies.values():
                add_into(builder, array.data, builder.gep(stretch, [offset]), array.nitems)


def own_threads(builder: Any, words: Any) -> Any:
    return builder.load(cgutils.gep(builder, words.data, 1))


def continued(builder: Any, types: Any, sums: Any, results: Any) -> list[Any]:
    """The sums that one turn leaves for the next."""
    totals = iter(cgutils.unpack_tuple(builder, results, len(results.type))[1:])
    pairs = zip(types, sums, strict=True)
    return [value if isinstance(own, numba_types.Array) else next(totals) for own, value in pairs]


def typed_parts(name: Any, reach: Any, shared: Any, sums: Any, most_threads: Any, run: Any) -> Any:
    """`most_threads` gives a further limit from the nest's length, and `run` stands for `run_on_pool`."""
    if not (isinstance(name, numba_types.StringLiteral) and isinstance(reach, numba_types.IntegerLiteral)):
        return None
    shared, sums = (numba_types.Tuple(list(map(numba_types.unliteral, group))) for group in (shared, sums))
    totals = (own for own in sums if not isinstance(own, numba_types.Array))
    result_type = numba_types.Tuple([numba_types.int64, *totals])
    turns, fewest_passes = (2, 2 * reach.literal_value) if reach.literal_value else (1, 1)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        words, length, work = context.make_array(WORDS)(context, builder, args[0]), args[2], args[4]
        taken = cgutils.unpack_tuple(builder, args[5], len(shared))
        added_to = cgutils.unpack_tuple(builder, args[6], len(sums))
        call = compile_part(context, globals()[name.literal_value], [*shared, *sums], result_type)
        results = cgutils.alloca_once(builder, context.get_value_type(result_type))
        with builder.if_else(builder.icmp_signed("<", work, WORD(2 * LEAST_WORK))) as (alone, together):
            with alone:
                in_use = builder.load(words.data)
                builder.store(call(builder, args[0], WORD(0), WORD(1), *taken, *added_to), results)
                reserve(context, builder, words, WORD(0))  # it raises if the part ran out of room
                builder.store(in_use, words.data)
            with together:
                layout = lay_out_sums(context, builder, sums, added_to)
                limits = [builder.sdiv(length, WORD(fewest_passes)), own_threads(builder, words)]
                limits.append(most_threads(builder, length))
                parts = count_parts(builder, work, [array for array, _ in layout[0].values()], *limits)
                job = job_function(context, builder.module, call, shared, sums, turns)
                failures = WORD(0)
                for turn in range(turns):
                    operands = [WORD(turn), *taken, *added_to]
                    run_parts(
                        context,
                        builder,
                        functools.partial(run, builder, job),
                        operands,
                        layout,
                        words,
                        parts,
                        results,
                    )
                    found = builder.load(results)
                    failures = builder.add(failures, builder.extract_value(found, 0))
                    added_to = continued(builder, sums, added_to, found)
                builder.store(builder.insert_value(found, failures, 0), results)
        return builder.load(results)

    return result_type(WORDS, name, numba_types.int64, reach, numba_types.int64, shared, sums), emit


@intrinsic(prefer_literal=True)
def in_parts(
    _typing: Any, _workspace: Any, name: Any, _length: Any, reach: Any, _work: Any, shared: Any, sums: Any
) -> Any:
    """Calls the function of this name for each part. Gives how many gave up, and then the scalar sums.

    Passes up to `reach` apart may add to one element. Then the parts run in two turns, a half in each.
    """
    return typed_parts(name, reach, shared, sums, lambda _builder, length: length, run_on_pool)
