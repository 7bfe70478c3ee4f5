"""Replaces each group of operations by the call of a kernel, and writes the kernel's definition."""

import itertools
import operator
import re
from collections import Counter
from collections.abc import Callable, Collection

import numpy as np

from adgen.backends.cupy import cuda
from adgen.backends.cupy.fusion import fused
from adgen.backends.cupy.groups import UPDATES, Group
from adgen.backends.cupy.module import CupyModule
from adgen.backends.cupy.placement import Place, Placement, may_return_a_view
from adgen.backends.python.expressions import Code, string
from adgen.backends.python.statements import indented
from adgen.ir import intrinsics
from adgen.ir.nodes import Alias, Function, Namesake, Node, Op, Var, all_blocks
from adgen.ir.types import array, unknown_shape

_LONGEST_EXPRESSION = 70
_RESERVED = """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept
const consteval constexpr constinit const_cast continue co_await co_return co_yield decltype default delete do
double dynamic_cast else enum errno explicit export extern false float for friend goto if inline int linux
long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast stderr stdin
stdout struct switch template this thread_local throw true try typedef typeid typename typeof union unix
unsigned using virtual void volatile wchar_t while xor xor_eq
blockDim blockIdx gridDim threadIdx warpSize size_t ptrdiff_t CArray CIndexer IndexT I T i n term""".split()


def _identifier(hint: str) -> str:
    """Names that start with an underscore are CuPy's, and those in capitals may be macros."""
    name = re.sub(r"\W", "", hint, flags=re.ASCII).lstrip("_0123456789")
    return name.lower() if len(name) > 1 and name[:2].isupper() else name


def _unused(name: str, taken: Collection[str]) -> str:
    joint = "_" * name[-1].isdigit()
    options = itertools.chain([name], (f"{name}{joint}{number}" for number in itertools.count(2)))
    return next(option for option in options if option not in taken)


def viewed(var: Var) -> Var:
    """The array that it is a part of, which names it if it has no name of its own."""
    op = var.op
    if var.name or not (op and op.args and may_return_a_view(op)):
        return var
    return viewed(op.args[0]) if isinstance(op.args[0], Var) else var


class Kernel(intrinsics.Generated):
    def __init__(self, name: str, group: Group) -> None:
        super().__init__(name)
        self.group = group

    def call(self, placement: Placement) -> list[Node]:
        group, root = self.group, self.group.root
        options = {name: value for name, value in root.kwargs.items() if name != "dtype"}
        call = Op(
            self, tuple(group.inputs), options, group.outputs, root.context, unpacks=len(group.outputs) > 1
        )
        for out in group.outputs:
            out.namesake = out.namesake or Namesake(Var(out.type, op=out.op), "{}")  # for what it holds
            out.op = call
        if root.function not in UPDATES:
            return [call]
        target, index, _ = root.args
        if index is ...:
            call.args += (target,)
            return [call]
        view = Op(operator.getitem, (target, index), {}, [], root.context, Alias.VIEW)
        view.outs = [Var(array(target.type.dtype, unknown_shape()), op=view)]
        placement.places[view.out] = Place.DEVICE
        call.args += (view.out,)
        return [view, call]


def _title(group: Group) -> str:
    """A kernel is named after what it writes, or else after its last operation."""
    root = group.root
    if root.function in UPDATES:
        verb = "store_in" if root.function is operator.setitem else root.function.__name__
        return f"{verb}_{_identifier(viewed(root.args[0]).name) or 'array'}_kernel"
    return f"{_identifier(root.outs[0].name) or _identifier(root.function.__name__)}_kernel"


def add_kernels(
    module: CupyModule, function: Function, placement: Placement, on_host: Collection[Op]
) -> list[Kernel]:
    kernels = []
    found = [(block, fused(block, placement, on_host)) for block in all_blocks(function.body)]
    for block, parts in found:
        block.nodes = []
        for part in parts:
            if isinstance(part, Group):
                module.names.add(name := _unused(_title(part), module.names))
                kernels.append(Kernel(name, part))
                block.nodes += kernels[-1].call(placement)
            else:
                block.nodes.append(part)
    return kernels


class KernelWriter:
    def __init__(self, module: CupyModule, kernel: Kernel, name_of: Callable[[Var], str]) -> None:
        """`name_of` gives what the Python code calls a variable."""
        self.module, self.name, self.group, self.name_of = module, kernel.__name__, kernel.group, name_of
        self.taken = {*_RESERVED, *cuda.FUNCTION_NAMES}
        if self.group.root.function is np.sum:
            self.taken |= {"a", "b"}
        self.codes: dict[Var, Code] = {}
        self.speller = cuda.Speller(self.codes.__getitem__, module.device_functions)

    def _declare(self, var: Var, fallback: str) -> str:
        name = _unused(_identifier(self.name_of(var)) or fallback, self.taken)
        self.taken.add(name)
        self.codes[var] = Code(name)
        return name

    def _parameters(self, listed: list[Var], fallback: str) -> str:
        return string(", ".join(f"{var.type.dtype} {self._declare(var, fallback)}" for var in listed))

    def _statements(self, ops: list[Op]) -> list[str]:
        uses = Counter(var for op in self.group.ops for var in op.operands())
        lines = []
        for op in ops:
            is_named = op.out.named and op is not ops[-1]  # the last would be read at once, and alone
            code = self.speller.expression(op)
            if op.out in self.group.outputs:
                lines.append(f"{self.codes[op.out].text} = {code.text};")
            elif is_named or uses[op.out] > 1 or len(code.text) > _LONGEST_EXPRESSION:
                lines.append(
                    f"{cuda.C_TYPES[str(op.out.type.dtype)]} {self._declare(op.out, 'part')} = {code.text};"
                )
            else:
                self.codes[op.out] = code
        return lines

    def definition(self) -> str:
        group, root = self.group, self.group.root
        inputs = self._parameters(group.inputs, "x")
        outputs = self._parameters(group.outputs or [root.args[0]], "out")
        if root.function is np.sum:
            return self._reduction(inputs, outputs)
        lines = self._statements(group.ops if group.is_map else group.ops[:-1])
        if not group.is_map:
            target, _, value = root.args
            lines.append(f"{self.codes[target].text} {UPDATES[root.function]} {self.codes[value].text};")
        return self._assignment("ElementwiseKernel", [[inputs], [outputs], _quoted(lines)], "KERNEL_PREAMBLE")

    def _reduction(self, inputs: str, outputs: str) -> str:
        group, root = self.group, self.group.root
        lines = self._statements(group.ops[:-1])
        term = self.speller.operand(root.args[0], root.out.type.dtype).text
        preamble = "KERNEL_PREAMBLE"
        if lines:  # the term of a reduction must be one expression
            parameters = [f"{cuda.C_TYPES[str(x.type.dtype)]} {self.codes[x].text}" for x in group.inputs]
            head = f"__device__ {cuda.C_TYPES[str(root.out.type.dtype)]} term({', '.join(parameters)}) {{"
            body = _quoted([head, *indented([*lines, f"return {term};"]), "}"])
            preamble += " + " + "\n    ".join(body)
            term = f"term({', '.join(self.codes[x].text for x in group.inputs)})"
        parts = [term, "a + b", f"{self.codes[root.out].text} = a", "0"]
        return self._assignment(
            "ReductionKernel", [[inputs], [outputs], *([string(x)] for x in parts)], preamble
        )

    def _assignment(self, cls: str, arguments: list[list[str]], preamble: str) -> str:
        arguments += [[string(self.name)], [f"preamble={preamble}"], ["options=KERNEL_OPTIONS"]]
        lines = [line for argument in arguments for line in (*argument[:-1], argument[-1] + ",")]
        return "\n".join([f"{self.name} = cp.{cls}(", *indented(lines), ")"])


def _quoted(lines: list[str]) -> list[str]:
    return [string(lines[0])] if len(lines) == 1 else ['"""', *lines, '"""']
