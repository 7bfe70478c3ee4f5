"""Prints a function of the IR as a Python function that runs on the device."""

import operator
from collections.abc import Collection, Sequence

import numpy as np

from adgen.backends.cupy import helpers as device
from adgen.backends.cupy import slow_loops
from adgen.backends.cupy.adapt import Adapter
from adgen.backends.cupy.deferring import add_checks
from adgen.backends.cupy.gaps import NotInCupy, check_call, substitute_for
from adgen.backends.cupy.kernels import Kernel, KernelWriter, add_kernels, viewed
from adgen.backends.cupy.masks import fills, may_repeat
from adgen.backends.cupy.module import CupyModule
from adgen.backends.cupy.placement import Place, is_library_call
from adgen.backends.module import Module, public_name
from adgen.backends.python.expressions import Code, binary, string
from adgen.backends.python.statements import Errstate, FunctionPrinter, Interface
from adgen.errors import DifferentiationError, NoRule, NotStatic
from adgen.ir import intrinsics
from adgen.ir.nodes import Callee, Function, Loop, Node, Op, Operand, Var, all_ops, type_of, walk
from adgen.ir.types import Kind, Type
from adgen.request import Request
from adgen.runtime import helpers

_UPDATES = {intrinsics.add_to: operator.add, intrinsics.subtract_from: operator.sub}
CANNOT_RAISE = "CuPy cannot raise on floating-point errors"
REMEDY = "Compute it outside the function and pass it in, write it another way, or use the NumPy backend."


def _may_be_a_mask(index: Operand) -> bool:
    own = type_of(index)
    return isinstance(index, Var) and bool(own.kind & Kind.ARRAY) and not own.has_dtype("iu")


def _can_be_held(own: Type) -> bool:
    return own.dtype is None or own.has_dtype("biufc")


def _runnable(function: Callee, positional_count: int, keywords: Collection[str]) -> Callee:
    """The function itself, or its substitute if CuPy would reject such a call."""
    dotted = public_name(function) or ""
    if substitute := substitute_for(dotted, positional_count, keywords):
        return substitute
    check_call(dotted, positional_count, keywords)
    return function


def _parts(node: Node) -> Sequence[Node]:
    """The operations that a kernel's call stands for, or any other node itself."""
    return node.function.group.ops if isinstance(node, Op) and isinstance(node.function, Kernel) else [node]


def _scalar_inputs(function: Function, request: Request) -> dict[Var, Place]:
    """A step is told which of its scalars are on the device. The tangent of any other may be there too."""
    places = {f"{name}{suffix}": Place.DEVICE for name in request.on_device for suffix in ("", "_d")}
    if request.is_step:
        places = dict.fromkeys(request.seeds, Place.HOST | Place.DEVICE) | places
    return {var: places[path] for var, path in function.paths.items() if path in places}


class CupyPrinter(FunctionPrinter):
    def __init__(
        self,
        module: Module,
        function: Function,
        interface: Interface,
        written: Collection[Var],
        request: Request,
    ) -> None:
        """`written` holds the inputs that the function writes to."""
        assert isinstance(module, CupyModule)
        loops = (node for node in walk(function.body) if isinstance(node, Loop))
        self._slow_loops = list(filter(slow_loops.is_slow, loops))
        adapter = Adapter(function, _scalar_inputs(function, request))
        adapter.run()
        placement, on_host = adapter.placement, adapter.on_host
        add_checks(function, placement, on_host, written, request.is_step)
        kernels = add_kernels(module, function, placement, on_host) if request.optimise else []
        super().__init__(module, function, interface, quotes=request.mode != "tangent")
        self._writers = [KernelWriter(module, kernel, self._name_of) for kernel in kernels]
        self._host_spelling, self._is_step = module.on_host, request.is_step
        self._placement, self._on_host, self._written = placement, on_host, written

    def definition(self) -> str:
        text = super().definition()
        self.module.kernels += [writer.definition() for writer in self._writers]
        for loop in self._slow_loops:
            slow_loops.warn(loop)
        return text

    def _name_of(self, var: Var) -> str:
        """A variable that is folded into a kernel's call goes by the array that it is a part of."""
        var = var if var in self.names else viewed(var)
        return self.names.get(var, var.name)

    def _remarks(self, node: Node) -> list[str]:
        remarks_on = super()._remarks
        lines = list(dict.fromkeys(line for part in _parts(node) for line in remarks_on(part)))
        return lines + [f"# Slow: {slow_loops.ADVICE}."] * (node in self._slow_loops)

    def _tagged(self, lines: list[str], nodes: list[Node], used: list[Var]) -> list[str]:
        return super()._tagged(lines, [part for node in nodes for part in _parts(node)], used)

    def _refusal(self, cause: str, node: Node) -> DifferentiationError:
        """A step has no line of its own: the general form adds the one that is running."""
        origin = node.context.origin
        span = node.span if isinstance(node, Op) and not node.context.derivative else None
        kind = NoRule if self._is_step else DifferentiationError
        return kind(cause, REMEDY, origin.chain(span) if origin else ())

    def _prologue(self) -> list[str]:
        """Inputs that may be NumPy arrays, such as globals, are moved to the device."""
        lines, arguments = super()._prologue(), []
        positions = {line.partition(" = ")[0]: position for position, line in enumerate(lines)}
        seeds = {op.args[0] for op in all_ops(self.function.body) if op.function is helpers.check_seed}
        for var, path in self.function.paths.items():
            if not self.folding.uses[var] or self._placement.is_on_host(var) or var in seeds:
                continue
            name = self.names[var]
            if not _can_be_held(var.type):
                raise NotStatic(f"CuPy cannot hold `{var.name or path}`, of {var.type.dtype}", REMEDY)
            source = lines[positions[name]].partition(" = ")[2] if name in positions else name
            if var in self._written:
                moved = f"{self.reference(device.require_device)}({source}, {string(var.name or path)})"
            else:
                moved = f"{self.reference(device.to_device)}({source})"
            if name in positions:
                lines[positions[name]] = f"{name} = {moved}"
            else:
                arguments.append(f"{name} = {moved}")
        return arguments + lines

    def statement(self, node: Node, errstate: Errstate) -> list[str]:
        if any(action == "raise" for _, action in errstate):
            raise self._refusal(CANNOT_RAISE, node)
        try:
            return super().statement(node, errstate)
        except NotInCupy as lack:
            raise self._refusal(str(lack), node) from None

    def operation(self, op: Op) -> Code:
        if op.function is list and not op.args:
            return Code("[]")
        dotted = public_name(op.function) if is_library_call(op) else None
        if dotted and op in self._on_host:
            return Code(f"{self.visible(self._host_spelling(dotted))}({self.arguments(op.args, op.kwargs)})")
        if op.outs and op.out.type.is_array and not _can_be_held(op.out.type):
            raise NotStatic(f"CuPy cannot hold an array of {op.out.type.dtype}", REMEDY)
        if op.function is np.isscalar and self._placement.may_be_device_scalar(op.args[0]):
            return Code(f"({self.library('numpy.ndim')}({self.text(op.args[0])}) == 0)")
        try:
            if op.function is helpers.each_direction:
                called = _runnable(op.args[0], len(op.args) - 2, op.kwargs)
                return self.call(op.function, (called, *op.args[1:]), op.kwargs)
            if dotted and (called := _runnable(op.function, len(op.args), op.kwargs)) is not op.function:
                return self.call(called, op.args, op.kwargs)
            if not dotted and is_library_call(op) and op not in self._on_host:
                raise NotInCupy(f"CuPy has no counterpart of `{op.function.__name__}`")
            return super().operation(op)
        except NotInCupy as lack:
            raise self._refusal(str(lack), op) from None

    def _assignment(self, name: str, op: Op) -> str:
        """On a 0-d array, `s += x` would also change every other holder of `s`."""
        first = op.args[0] if op.args else None
        if type_of(first).kind is Kind.ARRAY or self._placement.is_on_host(first):
            return super()._assignment(name, op)
        return f"{name} = {self.operation(op).text}"

    def simple_statement(self, op: Op) -> list[str]:
        if op.function is helpers.scatter_add and not op.args[0].type.has_dtype("f"):
            return [self.call(op.function, op.args, {}).text]
        if op.function in (operator.setitem, *_UPDATES):
            target, index, value = op.args
            if _may_be_a_mask(index) if fills(op) else may_repeat(index):
                stored = self.code(value)
                if op.function in _UPDATES:
                    stored = binary(_UPDATES[op.function], Code(self.subscript(target, index)), stored)
                operands = self.listed((target, index))
                return [f"{self.reference(device.store_in_order)}({operands}, {stored.text})"]
        return super().simple_statement(op)
