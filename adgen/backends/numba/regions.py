"""Finds the runs of statements that can be one kernel, and leaves the rest to NumPy.

A kernel assumes the common case: lengths that broadcast are equal, indices are in range, and integers do not
overflow. Where that fails, it gives up before it has had any effect, and the same statements run in NumPy.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from adgen.analysis import traits
from adgen.analysis.aliasing import Memory, holds_memory
from adgen.analysis.tapes import TAPING, tapes_in
from adgen.backends.module import Module
from adgen.backends.nests.fusion import fuse
from adgen.backends.nests.loops import size_of
from adgen.backends.nests.pruning import remove_unread
from adgen.backends.nests.recomputing import recompute
from adgen.backends.numba import storage
from adgen.backends.numba.batches import nest_independent_loops
from adgen.backends.numba.emitter import Unsupported
from adgen.backends.numba.hoisting import check_first, defer_checks, hoist
from adgen.backends.numba.lowering import Kernel, always_raises, lower_region
from adgen.backends.numba.merging import merge_loops
from adgen.backends.numba.printer import KernelPrinter
from adgen.backends.numba.tapes import Column
from adgen.backends.numba.threads import mark_threaded
from adgen.backends.numba.versions import add_versions
from adgen.backends.python.statements import FunctionPrinter, Interface, indented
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
    substitute_all,
    variables,
    walk,
)
from adgen.ir.types import Kind, Type
from adgen.optimise.guards import QUIET

_RUNNING, _KEPT_TAPES = "adgen.backends.numba.running", "adgen.backends.numba.kept_tapes"
_FEWEST_OPERATIONS = 3
MOST_STATEMENTS = 1500  # in one kernel, past which Numba takes minutes to compile it


def _is_compilable_type(own: Type) -> bool:
    return own.is_known and own.dtype is not None and own.dtype.char in "?bBhHiIlqfdFD"


def _starts_tape(node: Node) -> bool:
    return isinstance(node, Op) and node.function is intrinsics.new_tape


def _start_tapes_first(block: Block) -> None:
    """So that they split no run. A pullback keeps its own."""
    pauses = [i for i, node in enumerate(block.nodes) if getattr(node, "function", None) is intrinsics.pause]
    for part in itertools.starmap(slice, itertools.pairwise([0, *(i + 1 for i in pauses), None])):
        block.nodes[part] = sorted(block.nodes[part], key=lambda node: not _starts_tape(node))


def _unique_names(listed: list[Var], taken: set[str]) -> list[str]:
    names: list[str] = []
    for var in listed:
        options = (f"{var.name or 'x'}{'_' + str(n) if n > 1 else ''}" for n in itertools.count(1))
        names.append(next(name for name in options if name not in names and name not in taken))
    return names


def _part_names(columns: list[Column]) -> list[str]:
    return ["rows", *(f"{column.name}_tape" for column in columns)]


def _optimise(kernel: Kernel) -> None:
    body = kernel.body
    fuse(body)
    recompute(body)
    remove_unread(body)
    storage.contract(body)
    remove_unread(body)
    hoist(body)
    defer_checks(body)
    check_first(body)
    storage.inline_temporaries(body)
    if size_of(body) > MOST_STATEMENTS:
        raise Unsupported
    nest_independent_loops(body)
    spares = storage.find_spares(body)
    mark_threaded(body)
    add_versions(body)
    merge_loops(body, kernel.canonical)
    storage.allocate(body, spares)


class Regions:
    def __init__(self, module: Module, function: Function, name: str) -> None:
        self.module, self.function, self.name = module, function, name
        self.memory = Memory(function.body)
        self.tapes_in_python: set[Var] = set()
        self.kept_tapes: dict[Var, list[Column] | None] = {}  # for a pullback; None until a kernel fills one
        self._ends = tapes_in(function.body)
        self.definitions: list[str] = []
        self._callbacks: dict[Op, str] = {}

    def _fresh_name(self, role: str) -> str:
        options = (f"{self.name}_{role}{n if n > 1 else ''}" for n in itertools.count(1))
        self.module.names.add(name := next(option for option in options if option not in self.module.names))
        return name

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
        """A tape is inside one kernel, or goes from one to a pullback's, or else is a Python list."""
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
        """Whether a tape with its ends in these runs is filled once before a pause, and read after it."""
        body = self.function.body
        own = [runs[i] for i in homes if i is not None and runs[i][0] is body]
        if len(own) != 2:
            return False
        first, last = sorted(body.nodes.index(nodes[0]) for _, nodes in own)
        return any(getattr(node, "function", None) is intrinsics.pause for node in body.nodes[first:last])

    def _layout_of(self, tape: Var) -> tuple[tuple[str, tuple[int, ...]], ...]:
        """For `listed_tape`."""
        layout = []
        for column, var in zip(self.kept_tapes[tape] or (), self._ends[tape].pop.outs, strict=True):
            kind = "array" if var.type.is_array else "python" if var.type.kind is Kind.PYTHON else "scalar"
            kind = "padded" if column.is_padded else "outline" if column.is_outline else kind
            lacking = [axis for axis in range(len(column.dims)) if axis not in column.axes]
            layout.append((kind, tuple(axis + 1 for axis in column.axes + lacking)))
        return tuple(layout)

    def _with_listed_tapes(self, nodes: list[Node]) -> list[Node]:
        """For NumPy code that reads tapes which a kernel may have filled."""
        listing = []
        for tape in filter(self.kept_tapes.get, free_variables(Block(nodes))):
            function = intrinsics.Generated(self.module.helper(_KEPT_TAPES, "listed_tape"))
            listed = Var(tape.type, "rows", named=True)
            listed.op = Op(function, (tape, self._layout_of(tape)), {}, [listed], Context())
            substitute_all(Block(nodes), {tape: listed})
            listing.append(listed.op)
        return [*listing, *nodes]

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
            if len(ops) >= _FEWEST_OPERATIONS or any(isinstance(node, Loop) for node in ops):
                try:
                    replacement = self._replace(nodes)
                except Unsupported:
                    replacement = self._with_listed_tapes(nodes)
                start = block.nodes.index(nodes[0])
                block.nodes[start : start + len(nodes)] = replacement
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
        kernel = lower_region(region, written, self.memory, self._callback, incoming, outgoing)
        _optimise(kernel)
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

    def _python_function(self, name: str, body: Block) -> str:
        names = _unique_names(body.params, self.module.names)
        function = Function(name, body, dict(zip(body.params, names, strict=True)))
        return FunctionPrinter(
            self.module, function, Interface(name, ", ".join(names), set(names))
        ).definition()

    def _callback(self, op: Op) -> str:
        """Defines a function that runs one operation in NumPy for a kernel."""
        if op not in self._callbacks:
            name = self._callbacks[op] = self._fresh_name("call")
            context = Context(errstate=QUIET if op.context.derivative else op.context.errstate)
            body = Block([replace(op, context=context)], params=list(dict.fromkeys(op.operands())))
            results = [Var(out.type, "result") for out in op.outs]
            for out, result in zip(op.outs, results, strict=True):
                convert = intrinsics.Generated(self.module.helper(_RUNNING, "as_kernel_value"))
                args = (out, out.type.dtype, op.alias is Alias.FRESH)
                body.nodes.append(Op(convert, args, {}, [result], Context()))
            body.results = [tuple(results)]
            # The kernel hands over Python numbers, where the operation may expect NumPy's.
            scalars = [var for var in body.params if Kind.PYTHON not in var.type.kind and not var.type.dims]
            text = self._python_function(name, body).split("\n")
            names = _unique_names(body.params, self.module.names)
            casts = [
                f"{names[body.params.index(var)]} = {self._as_numpy(var, names[body.params.index(var)])}"
                for var in scalars
            ]
            self.definitions.append("\n".join([text[0], *(indented(casts) if casts else []), *text[1:]]))
        return self._callbacks[op]

    def _as_numpy(self, var: Var, name: str) -> str:
        own = var.type
        if own.dims or own.kind is Kind.PYTHON or own.dtype is None:
            return name
        dtype = self.module.reference(own.dtype.type)
        return f"{self.module.reference(np.array)}({name}, {dtype})" if own.is_array else f"{dtype}({name})"

    def _entry(
        self,
        name: str,
        compiled: str,
        in_numpy: str,
        region: Block,
        kernel: Kernel,
        written: list[Var],
        incoming: list[Var],
    ) -> str:
        run = self.module.helper(_RUNNING, "run_on_copies" if written else "run_kernel")
        parts = [Var(Type(), name) for columns in kernel.outgoing.values() for name in _part_names(columns)]
        groups = region.params, incoming, region.results, parts, [Var(Type(), "results")]
        names = iter(_unique_names(list(itertools.chain(*groups)), self.module.names | {"np"}))
        inputs, tapes, outputs, part_names, (results,) = ([next(names) for _ in group] for group in groups)
        options = [f"written={tuple(map(region.params.index, written))}"] if written else []
        args = [
            f"{self.module.reference(np.ascontiguousarray)}({own})"
            if buffer.contiguous and var not in written  # what is written is copied anyway
            else own
            for var, buffer, own in zip(region.params, kernel.params[1:], inputs, strict=False)
        ]
        call = f"{run}({', '.join([compiled, *args, *(f'*{tape}' for tape in tapes), *options])})"
        listed = [
            f"{self.module.helper(_KEPT_TAPES, 'listed_tape')}({own}, {self._layout_of(tape)})"
            for tape, own in zip(incoming, tapes, strict=True)
        ]
        fallback = f"    return {in_numpy}({', '.join(inputs + listed)})"
        lines = [line for tape in tapes for line in (f"if isinstance({tape}, list):", fallback)]
        for var, own in zip(region.params, inputs, strict=True):
            if Kind.PYTHON in var.type.kind and var.type.has_dtype("i"):
                lines += [f"if not -(2**62) < {own} < 2**62:", fallback]
        lines += [f"{results} = {call}", f"if {results} is None:  # the kernel gave up", fallback]
        if given := outputs + part_names:
            lines.append(f"{', '.join(given)}{',' * (len(given) == 1)} = {results}")
        remaining = iter(part_names)
        returned = list(map(self._as_numpy, region.results, outputs))
        returned += [self._packed(columns, remaining) for columns in kernel.outgoing.values()]
        lines.append(f"return ({', '.join(returned)}{',' * (len(returned) == 1)})")
        return "\n".join([f"def {name}({', '.join(inputs + tapes)}):", *indented(lines)])

    def _packed(self, columns: list[Column], names: Iterator[str]) -> str:
        parts = [next(names)]
        for column, name in zip(columns, names, strict=False):
            if column.is_padded:
                pad, dtype = (
                    self.module.helper(_KEPT_TAPES, "padded"),
                    self.module.reference(column.dtype.type),
                )
                parts.append(f"*{pad}({name}, {len(column.dims)}, {dtype})")
            else:
                parts.append(name)
        return f"({', '.join(parts)})"
