"""Numba's compiler, cut down to what kernels need. Generated modules copy these definitions by name.

Numba spends ninety instructions on an element of an array, and the time to compile goes with their number.
A kernel has checked its indices, and none is negative, so here an element takes about ten.
"""

# Numba's classes and decorators have no types.
# mypy: allow-untyped-decorators, allow-subclassing-any

import functools
from types import FunctionType
from typing import Any

from llvmlite import ir as llvm_ir
from numba import types as numba_types
from numba.core import cgutils, compiler, compiler_machinery, lowering, typed_passes, untyped_passes
from numba.core import ir as numba_ir
from numba.extending import register_jitable

from adgen.backends.numba.boxing import Borrowing


def picks_element(array: Any, index: Any) -> bool:
    indices = index if isinstance(index, numba_types.BaseTuple) else [index]
    is_full = isinstance(array, numba_types.Array) and len(indices) == array.ndim > 0
    return is_full and all(isinstance(each, numba_types.Integer) for each in indices)


class KernelLowering(lowering.Lower):
    def field(self, name: str, field: str, *axis: int) -> Any:
        """A part of an array's structure. LLVM is slow to take apart a whole one that was loaded."""
        path = [self.context.data_model_manager[self.typeof(name)].get_field_position(field), *axis]
        if name in self.varmap:
            return self.builder.load(cgutils.gep_inbounds(self.builder, self.varmap[name], 0, *path))
        return self.builder.extract_value(self.loadvar(name), path)

    def length(self, name: str, axis: int) -> Any:
        """At least 1. Given a plain variable as a stride, LLVM vectorises only for the case that it is 1."""
        length = self.field(name, "shape", axis)
        signature = llvm_ir.FunctionType(length.type, [length.type] * 2)
        larger = self.builder.module.declare_intrinsic("llvm.smax", [length.type], signature)
        return self.builder.call(larger, [length, length.type(1)])

    def element(self, array: Any, index: Any) -> Any:
        """Its address."""
        builder, own, types = self.builder, self.typeof(array.name), self.typeof(index.name)
        value = self.loadvar(index.name)
        if isinstance(types, numba_types.BaseTuple):
            typed = list(zip(cgutils.unpack_tuple(builder, value, own.ndim), types, strict=True))
        else:
            typed = [(value, types)]
        indices = [self.context.cast(builder, *pair, numba_types.intp) for pair in typed]
        data = self.field(array.name, "data")
        if own.layout == "A":
            for axis, position in enumerate(indices):
                offset = builder.mul(position, self.field(array.name, "strides", axis))
                data = builder.bitcast(
                    builder.gep(builder.bitcast(data, cgutils.voidptr_t), [offset]), data.type
                )
            return data
        first, *rest = range(own.ndim)[:: 1 if own.layout == "C" else -1]
        offset = indices[first]
        for axis in rest:
            offset = builder.add(builder.mul(offset, self.length(array.name, axis)), indices[axis])
        return builder.gep(data, [offset])

    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        own = self.typeof(value.name)
        if not picks_element(own, self.typeof(index.name)):
            return super().lower_getitem(resty, expr, value, index, signature)
        item = self.context.unpack_value(
            self.builder, own.dtype, self.element(value, index), None if own.aligned else 1
        )
        return self.context.cast(self.builder, item, own.dtype, resty)

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> Any:
        own = self.typeof(target.name)
        if not picks_element(own, self.typeof(index.name)):
            return super().lower_setitem(target, index, value, signature)
        item = self.context.cast(self.builder, self.loadvar(value.name), self.typeof(value.name), own.dtype)
        return self.context.pack_value(
            self.builder, own.dtype, item, self.element(target, index), None if own.aligned else 1
        )

    def start_range(self, value: Any) -> Any:
        """The iterator of a range whose step is 1: where it is, its stop and step, and how many are left."""
        start, stop, step = cgutils.unpack_tuple(self.builder, self.loadvar(value.name), 3)
        slots = [cgutils.alloca_once(self.builder, start.type) for _ in range(2)]
        for slot, first in zip(slots, (start, self.builder.sub(stop, start)), strict=True):
            self.builder.store(first, slot)
        return cgutils.pack_struct(self.builder, [slots[0], stop, step, slots[1]])

    def advance_range(self, iterator: Any) -> Any:
        """The next number, and whether there was one."""
        builder = self.builder
        position, _, step, count = cgutils.unpack_tuple(builder, self.loadvar(iterator.name), 4)
        number, left = builder.load(position), builder.load(count)
        builder.store(builder.add(number, step, flags=["nsw"]), position)
        builder.store(builder.sub(left, left.type(1), flags=["nsw"]), count)
        return cgutils.pack_struct(builder, [number, builder.icmp_signed(">", left, left.type(0))])

    def lower_expr(self, resty: Any, expr: Any) -> Any:
        own = self.typeof(expr.value.name) if expr.op in ("getiter", "iternext", "cast") else None
        if own == numba_types.range_state64_type and len(self.func_ir.get_definition(expr.value).args) < 3:
            return self.start_range(expr.value)
        if own == numba_types.range_iter64_type:
            return self.advance_range(expr.value)
        if own == numba_types.none:
            return self.context.get_constant_null(resty)
        return super().lower_expr(resty, expr)

    def lower_assign(self, ty: Any, inst: Any) -> Any:
        """An argument outlives the call and is never returned, so it needs no atomic count of references."""
        if isinstance(inst.value, numba_ir.Arg) and isinstance(ty, numba_types.Array):
            model, array = self.context.data_model_manager[ty], self.fnargs[inst.value.index]
            return model.set(
                self.builder, array, model.get(self.builder, array, "meminfo").type(None), "meminfo"
            )
        return super().lower_assign(ty, inst)

    def lower_inst(self, inst: Any) -> None:
        cast = self.func_ir.get_definition(inst.value) if isinstance(inst, numba_ir.Return) else None
        if cast is not None and self.typeof(cast.value.name) == numba_types.none:
            self.call_conv.return_native_none(self.builder)
        else:
            super().lower_inst(inst)

    def create_cpython_wrapper(self, release_gil: bool = False) -> None:
        context = self.context.subtarget()
        context.get_python_api = functools.partial(Borrowing, context)
        context.create_cpython_wrapper(self.library, self.fndesc, self.env, self.call_helper, release_gil)

    def delvar(self, name: str) -> None:
        """Each exit deletes all that is live there, and only a reference needs it."""
        own = self.typeof(name)
        if isinstance(own, numba_types.Array) and name in self.varmap:
            slot = cgutils.gep_inbounds(self.builder, self.varmap[name], 0, 0)
            self.decref(numba_types.MemInfoPointer(own.dtype), self.builder.load(slot))
            self.builder.store(slot.type.pointee(None), slot)
        elif self.context.data_model_manager[own].contains_nrt_meminfo():
            super().delvar(name)


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class KernelLoweringPass(typed_passes.BaseNativeLowering):
    _name = f"adgen_lowering_{id(KernelLowering)}"  # each generated module registers its own
    lowering_class = KernelLowering


class KernelCompiler(compiler.CompilerBase):
    def define_pipelines(self) -> Any:
        manager = compiler_machinery.PassManager("kernel")
        for each in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            typed_passes.NopythonTypeInference,
            typed_passes.IRLegalization,
            typed_passes.AnnotateTypes,
            KernelLoweringPass,
            typed_passes.NoPythonBackend,
        ):
            manager.add_pass(each)
        manager.finalize()
        return [manager]


class UnguardedCompiler(KernelCompiler):
    def define_pipelines(self) -> Any:
        self.state.targetctx = self.state.targetctx.subtarget()  # a copy, which the kernel's parts inherit
        self.state.targetctx.skips_guards = True
        return super().define_pipelines()


def skips_guards(context: Any) -> bool:
    return hasattr(context, "skips_guards")


def unguarded_twin(function: Any) -> Any:
    """A copy with a name of its own, since symbols and the disk cache go by names."""
    twin = FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ = f"{function.__qualname__}_unguarded"
    return twin


subroutine = register_jitable(error_model="numpy", _nrt=False, pipeline_class=KernelCompiler)
