"""Writes the Python around a kernel: the function that runs it, its twin in NumPy, and its callbacks."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from adgen.analysis.tapes import tapes_in
from adgen.backends.module import Module
from adgen.backends.numba.lowering import Kernel
from adgen.backends.numba.operations import is_constant
from adgen.backends.numba.tapes import Column
from adgen.backends.python.statements import FunctionPrinter, Interface, indented
from adgen.ir import intrinsics
from adgen.ir.nodes import (
    Alias,
    Block,
    Context,
    Function,
    Node,
    Op,
    Var,
    free_variables,
    substitute_all,
)
from adgen.ir.types import Kind, Type
from adgen.optimise.guards import QUIET

_RUNNING, _KEPT_TAPES = "adgen.backends.numba.running", "adgen.backends.numba.kept_tapes"


def _unique_names(listed: list[Var], taken: set[str]) -> list[str]:
    names: list[str] = []
    for var in listed:
        options = (f"{var.name or 'x'}{'_' + str(n) if n > 1 else ''}" for n in itertools.count(1))
        names.append(next(name for name in options if name not in names and name not in taken))
    return names


def _part_names(columns: list[Column]) -> list[str]:
    return ["rows", *(f"{column.name}_tape" for column in columns)]


class Entries:
    def __init__(self, module: Module, function: Function, name: str) -> None:
        self.module, self.function, self.name = module, function, name
        self.kept_tapes: dict[Var, list[Column] | None] = {}  # between kernels; None until a kernel fills one
        self._ends = tapes_in(function.body)
        self.definitions: list[str] = []
        self._callbacks: dict[Op, str] = {}

    def _fresh_name(self, role: str) -> str:
        options = (f"{self.name}_{role}{n if n > 1 else ''}" for n in itertools.count(1))
        self.module.names.add(name := next(option for option in options if option not in self.module.names))
        return name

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
            caching = [f"@{self.module.library('functools.cache')}"] if is_constant(op) else []
            self.definitions.append(
                "\n".join([*caching, text[0], *(indented(casts) if casts else []), *text[1:]])
            )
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
