"""Finds the runs of statements that can be one kernel, and leaves the rest to NumPy.

A kernel assumes the common case: lengths that broadcast are equal, indices are in range, and integers do not
overflow. Where that fails, it gives up before it has had any effect, and the same statements run in NumPy.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator

from adgen.analysis import traits
from adgen.analysis.aliasing import Memory, holds_memory
from adgen.analysis.tapes import TAPING
from adgen.backends.module import Module
from adgen.backends.nests.fusion import fuse
from adgen.backends.nests.loops import size_of
from adgen.backends.nests.pruning import remove_unread
from adgen.backends.nests.recomputing import recompute
from adgen.backends.numba import storage
from adgen.backends.numba.batches import nest_independent_loops
from adgen.backends.numba.emitter import Unsupported
from adgen.backends.numba.entries import Entries
from adgen.backends.numba.hoisting import check_first, defer_checks, hoist, keep_sums_in_scalars
from adgen.backends.numba.lowering import Kernel, always_raises, lower_region
from adgen.backends.numba.merging import merge_loops
from adgen.backends.numba.printer import KernelPrinter
from adgen.backends.numba.serial import keeps_parallel
from adgen.backends.numba.threads import mark_threaded
from adgen.backends.numba.versions import add_versions
from adgen.backends.numba.wavefronts import run_tables_in_waves
from adgen.ir import intrinsics
from adgen.ir.nodes import (
    Alias,
    Block,
    Context,
    Function,
    Loop,
    Node,
    Op,
    Var,
    all_blocks,
    all_ops,
    free_variables,
    variables,
    walk,
)
from adgen.ir.types import Dim, Type
from adgen.optimise.retries import closing_test

_FEWEST_OPERATIONS = 3
MOST_STATEMENTS = 1500  # in one kernel, past which Numba takes minutes to compile it
_MOST_UNROLLED_STATEMENTS = 1000  # before fusion


def _is_compilable_type(own: Type) -> bool:
    return own.is_known and own.dtype is not None and own.dtype.char in "?bBhHiIlqfdFD"


def _starts_tape(node: Node) -> bool:
    return isinstance(node, Op) and node.function is intrinsics.new_tape


def _start_tapes_first(block: Block) -> None:
    """So that they split no run. A pullback keeps its own."""
    pauses = [i for i, node in enumerate(block.nodes) if getattr(node, "function", None) is intrinsics.pause]
    for part in itertools.starmap(slice, itertools.pairwise([0, *(i + 1 for i in pauses), None])):
        block.nodes[part] = sorted(block.nodes[part], key=lambda node: not _starts_tape(node))


def _optimise(kernel: Kernel) -> None:
    body = kernel.body
    fuse(body, keeps_parallel)
    recompute(body)
    remove_unread(body)
    storage.contract(body)
    remove_unread(body)
    hoist(body)
    keep_sums_in_scalars(body)
    defer_checks(body)
    check_first(body)
    storage.inline_temporaries(body)
    if size_of(body) > MOST_STATEMENTS:
        raise Unsupported
    nest_independent_loops(body)
    spares = storage.find_spares(body)
    mark_threaded(body)
    add_versions(body)
    run_tables_in_waves(body)
    merge_loops(body, kernel.canonical)
    storage.allocate(body, spares)


def _lowered(lower: Callable[[dict[Dim, int]], Kernel], row_lengths: dict[Dim, int]) -> Kernel:
    """Short rows are unrolled, unless that makes the kernel slow to compile."""
    with contextlib.suppress(Unsupported):
        if row_lengths and size_of((kernel := lower(row_lengths)).body) <= _MOST_UNROLLED_STATEMENTS:
            return kernel
    return lower({})


class Regions(Entries):
    def __init__(self, module: Module, function: Function, name: str) -> None:
        super().__init__(module, function, name)
        self.memory = Memory(function.body)
        self.tapes_in_python: set[Var] = set()

    def _is_compilable(self, node: Node) -> bool:
        used = node.operands() + node.outs + [var for block in node.blocks() for var in block.params]
        if isinstance(node, Op):
            if node.function in TAPING:
                if used.pop(0) in self.tapes_in_python:
                    return False
            elif traits.has_effect(node) and node.function is not intrinsics.unpack:
                return False
        blocks = (block for block in node.blocks() if not always_raises(block))
        inside = (inner for block in blocks for inner in block.nodes if not _starts_tape(inner))
        return all(_is_compilable_type(var.type) for var in used) and all(map(self._is_compilable, inside))

    def _runs(self, block: Block) -> Iterator[tuple[Block, list[Node]]]:
        for is_compilable, group in itertools.groupby(block.nodes, self._is_compilable):
            nodes = list(group)
            if is_compilable:
                yield block, nodes
            else:
                yield from (run for node in nodes for inner in node.blocks() for run in self._runs(inner))

    def _settled_runs(self) -> list[tuple[Block, list[Node]]]:
        """A tape is inside one kernel, or goes from one to another, or else is a Python list."""
        while True:
            runs = list(self._runs(self.function.body))
            home = {
                op: i
                for i, (_, nodes) in enumerate(runs)
                for node in nodes
                if not isinstance(node, Op)
                for op in all_ops(Block([node]))
            }
            ends: dict[Var, set[int | None]] = {}
            for op in all_ops(self.function.body):
                if op.function in TAPING:
                    ends.setdefault(op.args[0], set()).add(home.get(op))
            crossing = {tape for tape, places in ends.items() if len(places) > 1 or None in places}
            self.kept_tapes = {tape: None for tape in crossing if self._is_kept(runs, ends[tape])}
            crossing -= self.kept_tapes.keys()
            if crossing <= self.tapes_in_python:
                return runs
            self.tapes_in_python |= crossing

    def _is_kept(self, runs: list[tuple[Block, list[Node]]], homes: set[int | None]) -> bool:
        """Whether a tape with its ends in these runs is filled once, and read by another run."""
        return sum(i is not None and runs[i][0] is self.function.body for i in homes) == 2

    def compile(self) -> None:
        for block in all_blocks(self.function.body):
            _start_tapes_first(block)
        for block, nodes in self._settled_runs():
            ops = [
                node
                for node in walk(Block(nodes))
                if isinstance(node, Loop)
                or isinstance(node, Op)
                and node.alias is Alias.FRESH
                and any(map(holds_memory, node.operands() + node.outs))
            ]
            replacement = None
            if len(ops) >= _FEWEST_OPERATIONS or any(isinstance(node, Loop) for node in ops):
                with contextlib.suppress(Unsupported):
                    replacement = self._replace(nodes)
            start = block.nodes.index(nodes[0])
            block.nodes[start : start + len(nodes)] = replacement or self._with_listed_tapes(nodes)
        used = {var for node in walk(self.function.body) for var in node.operands()}
        for block in all_blocks(self.function.body):
            block.nodes = [node for node in block.nodes if not _starts_tape(node) or node.outs[0] in used]

    def _views_behind(self, wanted: list[Var], among: list[Node] | None = None) -> list[Node]:
        """The view operations that make these variables from written memory, in order."""
        found: dict[Node, None] = {}

        def visit(var: Var) -> None:
            op = var.op
            is_view = (
                op and op.alias is Alias.VIEW and op.args[0].type.is_array and (among is None or op in among)
            )
            if op and is_view and op not in found and self.memory.writes(var):
                visit(op.args[0])
                found[op] = None

        for var in wanted:
            visit(var)
        return list(found)

    def _replace(self, nodes: list[Node]) -> list[Node]:
        """Views never cross a kernel's boundary: each side takes its own of the array behind them."""
        inside = set(walk(Block(nodes)))
        needed = [var for node in walk(self.function.body) if node not in inside for var in node.operands()]
        own_blocks = all_blocks(Block(nodes))
        needed += [
            var
            for block in all_blocks(self.function.body)
            if block not in own_blocks
            for var in variables(block.results)
        ]
        after = self._views_behind(needed, nodes)
        made = {out for node in nodes if node not in after for out in node.outs}
        outputs = [
            var
            for var in dict.fromkeys(needed + [v for node in after for v in node.operands()])
            if var in made
        ]
        free = free_variables(Block(nodes))
        incoming = {var: columns for var in free if (columns := self.kept_tapes.get(var))}
        outgoing = [var for var in free if var in self.kept_tapes and var not in incoming]
        if any(self._ends[var].pop in inside for var in outgoing):
            raise Unsupported  # NumPy code has filled it
        for tape in outgoing:
            tape.name = tape.name or "saved"  # in NumPy, the tapes without a name are all one list
        tapes = [var for var in free if var.op and var.op.function is intrinsics.new_tape]
        region = Block(
            [
                *(tape.op for tape in tapes if tape.op),
                *self._views_behind(free),
                *nodes,
            ],
            list(outputs),
        )
        region.params = [var for var in free_variables(region) if var not in incoming]
        stored = {self.memory.root(op.args[0]) for op in all_ops(region) if op.function in traits.STORES}
        roots = [self.memory.root(var) for var in region.params if holds_memory(var)]
        written = [var for var in region.params if holds_memory(var) and self.memory.root(var) in stored]
        # A thrown exception's operands need not be numbers, and the kernel never reads them.
        if any(roots.count(self.memory.root(var)) > 1 for var in written) or not all(
            _is_compilable_type(var.type) for var in region.params
        ):
            raise Unsupported
        test = None if written or incoming or outgoing else closing_test(region)
        tested = Block([*region.nodes, test], region.results, region.params) if test else region
        kernel = _lowered(
            functools.partial(lower_region, tested, written, self.memory, self._callback, incoming, outgoing),
            self.function.row_lengths,
        )
        _optimise(kernel)
        kernel.tries_unguarded = test is not None
        entry, in_numpy, compiled = (self._fresh_name(role) for role in ("run", "numpy", "kernel"))
        params = [*region.params, *incoming]
        self.definitions += [
            self._entry(entry, compiled, in_numpy, region, kernel, written, list(incoming)),
            self._python_function(in_numpy, Block(region.nodes, [(*outputs, *outgoing)], params)),
        ]
        self.module.kernels.append(
            KernelPrinter(self.module, lambda: self._fresh_name("part")).definition(compiled, kernel)
        )
        call = Op(
            intrinsics.Generated(entry), tuple(params), {}, [*outputs, *outgoing], Context(), unpacks=True
        )
        for tape in outgoing:
            self.function.body.nodes.remove(tape.op)  # type: ignore[arg-type]
            tape.op, self.kept_tapes[tape] = call, kernel.outgoing[tape]
        return [call, *after]
