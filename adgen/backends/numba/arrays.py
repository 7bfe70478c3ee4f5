"""How kernels make arrays and views. Generated modules copy these definitions by name."""

# Numba's decorators have no types.
# mypy: allow-untyped-decorators

import functools
from types import SimpleNamespace
from typing import Any

from llvmlite import ir as llvm_ir
from numba import types as numba_types
from numba.core import cgutils
from numba.extending import intrinsic


def fields_of(context: Any, builder: Any, array_type: Any, array: Any, *names: str) -> Any:
    model = context.data_model_manager[array_type]
    return SimpleNamespace(**{name: model.get(builder, array, name) for name in names})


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


def bytes_in(context: Any, builder: Any, dtype: Any, lengths: Any) -> Any:
    """Where that is too many to count, it is still more than any machine has."""
    size = llvm_ir.IntType(64)(context.get_abi_sizeof(context.get_data_type(dtype)))
    double = llvm_ir.DoubleType()
    estimate = double(size.constant)
    for length in lengths:
        size, estimate = builder.mul(size, length), builder.fmul(estimate, builder.sitofp(length, double))
    return builder.select(builder.fcmp_ordered("<", estimate, double(2.0**56)), size, size.type(2**56))


def in_workspace(context: Any, builder: Any, words: Any, array_type: Any, lengths: Any) -> Any:
    data = reserve(context, builder, words, bytes_in(context, builder, array_type.dtype, lengths))
    return view_of(context, builder, array_type, as_distinct(builder, data), lengths, None)


@intrinsic
def scratch(_typing: Any, workspace: Any, shape: Any, dtype: Any) -> Any:
    """The next part of the workspace, as an array."""
    array_type = numba_types.Array(dtype.instance_type, len(shape), "C")

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        words = fields_of(context, builder, workspace, args[0], "data", "nitems")
        return in_workspace(context, builder, words, array_type, cgutils.unpack_tuple(builder, args[1]))

    return array_type(workspace, numba_types.UniTuple(numba_types.int64, len(shape)), dtype), emit


@intrinsic
def in_place_of(_typing: Any, spare: Any, workspace: Any, shape: Any) -> Any:
    """An array over the memory of one that is done with, or in the workspace if that is too small."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        old = fields_of(context, builder, spare, args[0], "data", "nitems", "itemsize")
        lengths = cgutils.unpack_tuple(builder, args[2])
        size = bytes_in(context, builder, spare.dtype, lengths)
        fits = builder.icmp_unsigned("<=", size, builder.mul(old.nitems, old.itemsize))
        words = fields_of(context, builder, workspace, args[1], "data", "nitems")
        fresh = reserve(context, builder, words, builder.select(fits, size.type(0), size))
        data = builder.select(fits, builder.bitcast(old.data, fresh.type), fresh)
        return view_of(context, builder, spare, as_distinct(builder, data), lengths, None)

    return spare(spare, workspace, numba_types.UniTuple(numba_types.int64, len(shape))), emit


@intrinsic
def doubled(_typing: Any, workspace: Any, tape: Any) -> Any:
    """A copy of a tape in the workspace, with room for as many rows again."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        words, old = (
            context.make_array(own)(context, builder, arg)
            for own, arg in zip((workspace, tape), args, strict=True)
        )
        rows, *rest = cgutils.unpack_tuple(builder, old.shape)
        new = in_workspace(context, builder, words, tape, [builder.add(rows, rows), *rest])
        data = context.make_array(tape)(context, builder, new).data
        cgutils.raw_memcpy(builder, data, old.data, old.nitems, old.itemsize)
        return new

    return tape(workspace, tape), emit


@intrinsic
def new_array(_typing: Any, shape: Any, dtype: Any) -> Any:
    """As `np.empty`, which takes Numba longer to compile than most kernels' loops."""
    array_type = numba_types.Array(dtype.instance_type, len(shape), "C")

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        lengths = cgutils.unpack_tuple(builder, args[0])
        meminfo = context.nrt.meminfo_alloc_aligned(
            builder, bytes_in(context, builder, array_type.dtype, lengths), 64
        )
        data = as_distinct(builder, context.nrt.meminfo_data(builder, meminfo))
        array = view_of(context, builder, array_type, data, lengths, meminfo)
        # The view has a reference of its own.
        context.nrt.decref(builder, numba_types.MemInfoPointer(array_type.dtype), meminfo)
        return array

    return array_type(numba_types.UniTuple(numba_types.int64, len(shape)), dtype), emit


def view_of(context: Any, builder: Any, array_type: Any, data: Any, lengths: Any, meminfo: Any) -> Any:
    """An array in C order over this memory."""
    strides = [llvm_ir.IntType(64)(context.get_abi_sizeof(context.get_data_type(array_type.dtype)))]
    for length in lengths[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    model, view = context.data_model_manager[array_type], context.get_constant_null(array_type)
    fields = {
        "nitems": functools.reduce(builder.mul, lengths),
        "itemsize": strides[-1],
        "data": builder.bitcast(data, context.get_data_type(array_type.dtype).as_pointer()),
        "shape": cgutils.pack_array(builder, lengths),
        "strides": cgutils.pack_array(builder, strides),
    }
    if meminfo is not None:
        context.nrt.incref(builder, numba_types.MemInfoPointer(array_type.dtype), meminfo)
        fields["meminfo"] = meminfo
    for name, value in fields.items():
        view = model.set(builder, view, value, name)
    return view


@intrinsic
def reshaped(_typing: Any, array: Any, shape: Any) -> Any:
    """A view of an array in C order, under lengths that are known to fit."""
    view_type = array.copy(ndim=len(shape), layout="C")

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        whole = fields_of(context, builder, array, args[0], "data", "meminfo")
        lengths = cgutils.unpack_tuple(builder, args[1])
        return view_of(context, builder, view_type, whole.data, lengths, whole.meminfo)

    return view_type(array, numba_types.UniTuple(numba_types.int64, len(shape))), emit


@intrinsic(prefer_literal=True)
def merged(_typing: Any, array: Any, count: Any) -> Any:
    """A view of an array in C order, with its last `count` axes as one."""
    kept = array.ndim - count.literal_value
    view_type = array.copy(ndim=kept + 1)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        whole = fields_of(context, builder, array, args[0], "data", "meminfo", "shape")
        shape = cgutils.unpack_tuple(builder, whole.shape)
        shape[kept:] = [functools.reduce(builder.mul, shape[kept:])]
        return view_of(context, builder, view_type, whole.data, shape, whole.meminfo)

    return view_type(array, count), emit
