"""Matrix products of middling size, in vector registers. Generated modules copy these definitions by name.

BLAS copies both factors before it multiplies, which takes as long as the product where one side is short.
Here only a panel of `b` is copied, a few vectors wide, and it stays in cache while the rows of `a` pass it.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from llvmlite import ir as llvm_ir
from numba.core import cgutils
from numba.core.registry import cpu_target

from adgen.backends.numba.pool import WORD, least_word

TILE_ROWS = 6  # whose sums are in registers together
PANEL_BYTES = 2**15  # fits the first cache
ROWS_IN_CACHE = 384  # of `a`, as long as a panel, fit the second


def vector_registers() -> tuple[int, int] | None:
    """The bytes in a vector, and the vectors in a row of a tile. None leaves all products to BLAS."""
    features = set(cpu_target.target_context.codegen().magic_tuple()[2].split(","))
    return (64, 4) if "+avx512f" in features else (32, 2) if {"+avx2", "+fma"} <= features else None


class Vectors:
    """Emits operations on vectors of one type."""

    def __init__(self, builder: Any, number: Any, size: int) -> None:
        self.builder, self.bits = builder, 64 if number == llvm_ir.DoubleType() else 32
        self.width = 8 * size // self.bits
        self.type = llvm_ir.VectorType(number, self.width)
        self.zero = self.type([0.0] * self.width)

    def call(self, name: str, result: Any, *args: Any) -> Any:
        signature = llvm_ir.FunctionType(result, [arg.type for arg in args])
        name = name.format(f"v{self.width}f{self.bits}")
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, signature, name), args)

    def picked(self, a: Any, b: Any, lanes: list[int]) -> Any:
        return self.builder.shuffle_vector(a, b, llvm_ir.VectorType(cgutils.int32_t, self.width)(lanes))

    def filled(self, value: Any) -> Any:
        empty = llvm_ir.VectorType(value.type, self.width)(None)
        return self.picked(self.builder.insert_element(empty, value, WORD(0)), empty, [0] * self.width)

    def first(self, count: Any) -> Any:
        """A mask of so many lanes."""
        counts = self.filled(self.builder.trunc(count, cgutils.int32_t))
        return self.builder.icmp_signed("<", counts.type(list(range(self.width))), counts)

    def at(self, data: Any, offset: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(data, [offset]), self.type.as_pointer())

    def load(self, place: Any, mask: Any) -> Any:
        return self.call("llvm.masked.load.{}.p0", self.type, place, cgutils.int32_t(1), mask, self.zero)

    def store(self, value: Any, place: Any, mask: Any) -> None:
        self.call("llvm.masked.store.{}.p0", llvm_ir.VoidType(), value, place, cgutils.int32_t(1), mask)

    def prefetch(self, place: Any) -> None:
        """For writing."""
        self.call("llvm.prefetch.p0", llvm_ir.VoidType(), place, *map(cgutils.int32_t, (1, 3, 1)))

    def transposed(self, rows: list[Any]) -> list[Any]:
        half = self.width // 2
        zipped = [lane + self.width * side for lane in range(self.width) for side in (0, 1)]
        halves = zipped[: self.width], zipped[self.width :]
        for _ in range(half.bit_length()):
            rows = [self.picked(rows[i], rows[i + half], lanes) for i in range(half) for lanes in halves]
        return rows


@contextlib.contextmanager
def in_steps(builder: Any, length: Any, step: int) -> Iterator[tuple[Any, Any]]:
    """A loop, which gives where each step starts and how long it is."""
    with cgutils.for_range_slice(builder, WORD(0), length, WORD(step)) as (start, _):
        yield start, least_word(builder, builder.sub(length, start), WORD(step))


def offsets_of_rows(builder: Any, first: Any, count: Any, most: int, step: Any) -> list[Any]:
    """Past the end, the last row stands in. It gives the same results again."""
    last = builder.sub(count, WORD(1))
    return [
        builder.mul(builder.add(first, least_word(builder, WORD(row), last)), step) for row in range(most)
    ]


def fill_panel(vectors: Vectors, panel: Any, sizes: Any, b: Any, step: Any, is_transposed: Any) -> None:
    """The panel is an array of rows of vectors."""
    builder, (depth, columns), width = vectors.builder, sizes, vectors.width
    with in_steps(builder, columns, width) as (column, count):
        slot = builder.udiv(column, WORD(width))
        with builder.if_else(is_transposed) as (by_columns, by_rows):
            with by_columns, in_steps(builder, depth, width) as (row, length):
                start, mask = builder.gep(b, [row]), vectors.first(length)
                offsets = offsets_of_rows(builder, column, count, width, step)
                square = vectors.transposed([vectors.load(vectors.at(start, at), mask) for at in offsets])
                for i, vector in enumerate(square):
                    builder.store(vector, builder.gep(panel, [builder.add(row, WORD(i)), slot]))
            with by_rows, in_steps(builder, depth, 1) as (row, _):
                place = vectors.at(b, builder.add(builder.mul(row, step), column))
                builder.store(vectors.load(place, vectors.first(count)), builder.gep(panel, [row, slot]))


def multiply_panel(
    vectors: Vectors, across: int, panel: Any, sizes: Any, out: Any, a: Any, adds: Any
) -> None:
    """By a tile at a time, `across` vectors wide. `out` comes with its step, and `a` with both of its own."""
    builder, (rows, columns, depth), (a, a_down, a_along) = vectors.builder, sizes, a
    starts = [WORD(slot * vectors.width) for slot in range(across)]
    masks = [vectors.first(builder.sub(columns, start)) for start in starts]
    with in_steps(builder, rows, TILE_ROWS) as (first, count):
        sums = [cgutils.alloca_once_value(builder, vectors.zero) for _ in range(TILE_ROWS * across)]
        offsets = offsets_of_rows(builder, first, count, TILE_ROWS, a_down)
        lines = [
            builder.gep(out[0], [at]) for at in offsets_of_rows(builder, first, count, TILE_ROWS, out[1])
        ]
        places = [
            (vectors.at(line, at), mask) for line in lines for at, mask in zip(starts, masks, strict=True)
        ]
        for place, _ in places:
            vectors.prefetch(place)
        with cgutils.for_range(builder, depth) as loop:
            right = [builder.load(builder.gep(panel, [loop.index, WORD(slot)])) for slot in range(across)]
            column = builder.gep(a, [builder.mul(loop.index, a_along)])
            for row, offset in enumerate(offsets):
                left = vectors.filled(builder.load(builder.gep(column, [offset])))
                for total, vector in zip(sums[row * across :], right, strict=False):
                    builder.store(
                        vectors.call("llvm.fma.{}", left.type, left, vector, builder.load(total)), total
                    )
        with builder.if_then(adds):
            for total, place in zip(sums, places, strict=True):
                builder.store(builder.fadd(builder.load(total), vectors.load(*place)), total)
        for total, place in zip(sums, places, strict=True):
            vectors.store(builder.load(total), *place)


def emit_panels(builder: Any, sizes: Any, matrices: Any, transposed: Any, keep: Any) -> None:
    """As `emit_gemm`, for lengths that are not zero."""
    registers = vector_registers()
    assert registers
    (size, across), (m, n, k) = registers, sizes
    vectors, longest = Vectors(builder, keep.type, size), PANEL_BYTES // (size * across)
    panel = cgutils.alloca_once(builder, llvm_ir.ArrayType(vectors.type, across), longest)
    steps = [
        (builder.select(flag, WORD(1), step), builder.select(flag, step, WORD(1)))
        for (_, step), flag in zip(matrices, (cgutils.false_bit, *transposed), strict=True)
    ]

    def corner(which: int, *position: Any) -> Any:
        return builder.gep(matrices[which][0], [builder.add(*map(builder.mul, position, steps[which]))])

    with (
        in_steps(builder, m, ROWS_IN_CACHE) as (row, rows),
        in_steps(builder, k, longest) as (inner, depth),
        in_steps(builder, n, across * vectors.width) as (column, columns),
    ):
        fill_panel(vectors, panel, (depth, columns), corner(2, inner, column), matrices[2][1], transposed[1])
        adds = builder.or_(
            builder.fcmp_ordered("!=", keep, keep.type(0.0)), cgutils.is_not_null(builder, inner)
        )
        operands = (
            (rows, columns, depth),
            (corner(0, row, column), steps[0][0]),
            (corner(1, row, inner), *steps[1]),
        )
        needed = builder.udiv(builder.add(columns, WORD(vectors.width - 1)), WORD(vectors.width))
        for count in range(1, across + 1):
            with builder.if_then(builder.icmp_signed("==", needed, WORD(count))):
                multiply_panel(vectors, count, panel, *operands, adds)
