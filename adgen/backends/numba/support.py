"""What the loops of kernels call. Generated modules copy these definitions by name.

They are intrinsics, which add almost nothing to the time that Numba takes to compile.
"""

# Numba's decorators have no types.
# mypy: allow-untyped-decorators

import operator
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir as llvm_ir
from numba import types as numba_types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def unsigned(_typing: Any, index: Any) -> Any:
    """As this, a negative index is too large, so one comparison checks both ends."""
    return numba_types.uint64(numba_types.int64), lambda _context, _builder, _signature, args: args[0]


@intrinsic
def assume(_typing: Any, _fact: Any) -> Any:
    """Tells LLVM what the kernel has checked."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.assume(args[0])

    return numba_types.void(numba_types.boolean), emit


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


def pick_integer(comparison: str) -> Any:
    """Numba's own `min` and `max` are compiled from source, which is slow."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.select(builder.icmp_signed(comparison, *args), *args)

    return numba_types.int64(numba_types.int64, numba_types.int64), emit


@intrinsic
def smaller(_typing: Any, _a: Any, _b: Any) -> Any:
    return pick_integer("<")


@intrinsic
def larger(_typing: Any, _a: Any, _b: Any) -> Any:
    return pick_integer(">")


@intrinsic
def wrapped(_typing: Any, _a: Any, _b: Any) -> Any:
    """`a % b`, with no division where `a` is in range already, as a periodic index mostly is."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = args
        result = cgutils.alloca_once_value(builder, a)
        is_outside = builder.or_(builder.icmp_signed("<", a, a.type(0)), builder.icmp_signed(">=", a, b))
        with builder.if_then(is_outside):
            builder.store(context.get_function(operator.mod, signature)(builder, args), result)
        return builder.load(result)

    return numba_types.int64(numba_types.int64, numba_types.int64), emit


@intrinsic
def summed(_typing: Any, total: Any, term: Any) -> Any:
    """`total + term`, in a sum whose order is free, so that its loop can be vectorised."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.fadd(*args, flags=["reassoc"])  # with "nsz" too, LLVM would cancel `y` and `-y`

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
            # `add_metadata` takes all groups for equal, and would give the node of the module's first loop.
            title = llvm_ir.MetaDataString(module, "llvm.loop.parallel_accesses")
            hints.append(distinct_node(module, [title, group]))
            for instruction in (each for block in blocks for each in block.instructions):
                if instruction.opname in ("load", "store", "call"):
                    instruction.set_metadata("llvm.access.group", group)
        loop = distinct_node(module, hints)
        loop.operands = (loop, *hints)
        for jump in jumps:
            jump.set_metadata("llvm.loop", loop)

    return numba_types.void(is_independent), emit
