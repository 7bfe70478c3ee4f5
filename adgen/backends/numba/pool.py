"""The threads that run the parts of a loop. Generated modules copy these definitions by name.

The kernel posts a job on a board and then takes parts from it like any worker, so a worker that is late, or
was lost in a fork, costs only time. Workers are started when wanted, and end once they have been idle for a
moment. They yield as they wait, so that they cost other work little.

One kernel posts at a time, since it holds the interpreter's lock throughout.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

from llvmlite import ir as llvm_ir
from numba.core import cgutils

WORD, ADDRESS = llvm_ir.IntType(64), cgutils.voidptr_t
PART_TYPE = llvm_ir.FunctionType(llvm_ir.VoidType(), [ADDRESS, WORD])  # takes its operands and its number
BOARD = ("job", "operands", "unclaimed", "unfinished", "workers", "wanted", "core")
IDLE_YIELDS = 4000  # after which a worker ends; about two milliseconds
CORE_SET = llvm_ir.IntType(1024)  # Linux's `cpu_set_t`


def on_board(builder: Any, field: str) -> Any:
    if (board := builder.module.globals.get("adgen_board")) is None:
        board = llvm_ir.GlobalVariable(builder.module, llvm_ir.ArrayType(WORD, len(BOARD)), "adgen_board")
        board.linkage, board.align, board.initializer = "internal", 64, board.value_type(None)
    return cgutils.gep_inbounds(builder, board, 0, BOARD.index(field))


def read_board(builder: Any, field: str) -> Any:
    return builder.load_atomic(on_board(builder, field), "acquire", 8)


def write_board(builder: Any, field: str, value: Any) -> None:
    builder.store_atomic(value, on_board(builder, field), "release", 8)


def add_on_board(builder: Any, field: str, amount: int) -> Any:
    return builder.atomic_rmw("add", on_board(builder, field), WORD(amount), "acq_rel")


def least_word(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


def call_c(builder: Any, name: str, *args: Any) -> Any:
    signature = llvm_ir.FunctionType(llvm_ir.IntType(32), [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def internal_function(module: Any, signature: Any, name: str) -> Any:
    """A builder for the body of a new function, which is compiled once however often it is called."""
    function = llvm_ir.Function(module, signature, module.get_unique_name(name))
    function.linkage = "internal"
    function.attributes.add("noinline")
    return llvm_ir.IRBuilder(function.append_basic_block())


@contextlib.contextmanager
def repeat_while(builder: Any, condition: Any) -> Iterator[None]:
    test, body, after = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    builder.cbranch(condition(), body, after)
    builder.position_at_end(body)
    yield
    builder.branch(test)
    builder.position_at_end(after)


def take_part_or_yield(builder: Any) -> Any:
    """Gives whether there was a part to take. The job is read only once a part of it is held."""
    part = read_board(builder, "unclaimed")
    is_open = builder.icmp_signed(">", part, WORD(0))
    with builder.if_else(is_open) as (then, otherwise):
        with then:
            rest = builder.sub(part, WORD(1))
            claim = builder.cmpxchg(on_board(builder, "unclaimed"), part, rest, "acq_rel", "acquire")
            with builder.if_then(builder.extract_value(claim, 1)):
                job = builder.inttoptr(read_board(builder, "job"), PART_TYPE.as_pointer())
                builder.call(job, [builder.inttoptr(read_board(builder, "operands"), ADDRESS), part])
                add_on_board(builder, "unfinished", -1)
        with otherwise:
            if os.name == "posix":
                call_c(builder, "sched_yield")
    return is_open


def recruit(builder: Any, worker: Any) -> None:
    """Starts a worker if one is wanted. That one starts the next."""
    thread = cgutils.alloca_once(builder, ADDRESS)
    is_wanted = builder.icmp_signed("<", add_on_board(builder, "workers", 1), read_board(builder, "wanted"))
    has_started = cgutils.alloca_once_value(builder, cgutils.false_bit)
    with builder.if_then(is_wanted):
        error = call_c(builder, "pthread_create", thread, ADDRESS(None), worker, ADDRESS(None))
        with builder.if_then(cgutils.is_null(builder, error)):
            call_c(builder, "pthread_detach", builder.load(thread))
            builder.store(cgutils.true_bit, has_started)
    with builder.if_then(builder.not_(builder.load(has_started))):
        add_on_board(builder, "workers", -1)


def current_core(builder: Any) -> Any:
    return builder.zext(call_c(builder, "sched_getcpu"), WORD)


def leave_posters_core(builder: Any) -> None:
    """Linux may start a worker on the kernel's own core, and is slow to part threads that keep yielding."""
    core, size = current_core(builder), WORD(CORE_SET.width // 8)
    with builder.if_then(builder.icmp_signed("==", core, read_board(builder, "core")), likely=False):
        allowed, others = (cgutils.alloca_once(builder, CORE_SET) for _ in range(2))
        error = call_c(builder, "sched_getaffinity", cgutils.int32_t(0), size, allowed)
        with builder.if_then(cgutils.is_null(builder, error)):
            this = builder.shl(CORE_SET(1), builder.zext(builder.urem(core, WORD(CORE_SET.width)), CORE_SET))
            builder.store(builder.and_(builder.load(allowed), builder.not_(this)), others)
            for cores in (others, allowed):  # moves the thread, and leaves it free to move again
                call_c(builder, "sched_setaffinity", cgutils.int32_t(0), size, cores)


def worker_function(module: Any) -> Any:
    builder = internal_function(module, llvm_ir.FunctionType(ADDRESS, [ADDRESS]), "adgen_worker")
    recruit(builder, builder.function)
    idle = cgutils.alloca_once_value(builder, WORD(0))
    with repeat_while(builder, lambda: builder.icmp_signed("<", builder.load(idle), WORD(IDLE_YIELDS))):
        if sys.platform == "linux":
            leave_posters_core(builder)
        was_busy = take_part_or_yield(builder)
        builder.store(builder.select(was_busy, WORD(0), builder.add(builder.load(idle), WORD(1))), idle)
    add_on_board(builder, "workers", -1)
    builder.ret(ADDRESS(None))
    return builder.function


def pool_function(module: Any) -> Any:
    """The function that runs `job(operands, part)` for each of a number of parts, and waits for them all."""
    if "adgen_pool" not in module.globals:
        signature = llvm_ir.FunctionType(llvm_ir.VoidType(), [PART_TYPE.as_pointer(), ADDRESS, WORD])
        builder = internal_function(module, signature, "adgen_pool")
        job, operands, parts = builder.function.args
        others = builder.sub(parts, WORD(1))
        write_board(builder, "job", builder.ptrtoint(job, WORD))
        write_board(builder, "operands", builder.ptrtoint(operands, WORD))
        if sys.platform == "linux":
            write_board(builder, "core", current_core(builder))
        for field in ("wanted", "unfinished", "unclaimed"):  # the last opens the job
            write_board(builder, field, others)
        if os.name == "posix":  # elsewhere there is only ever one part
            recruit(builder, worker_function(module))
        builder.call(job, [operands, WORD(0)])
        with repeat_while(builder, lambda: cgutils.is_not_null(builder, read_board(builder, "unfinished"))):
            take_part_or_yield(builder)
        builder.ret_void()
    return module.globals["adgen_pool"]


def run_on_pool(builder: Any, job: Any, operands: Any, parts: Any) -> None:
    builder.call(pool_function(builder.module), [job, operands, parts])
