"""Prints operands and operations as Python expressions."""

import ast
import enum
import math
import operator
from typing import NamedTuple

import numpy as np

from adgen.analysis import traits
from adgen.backends.module import Module
from adgen.backends.python.folding import Folding
from adgen.ir import intrinsics
from adgen.ir.nodes import Callee, If, Op, Operand, Var, made_by, type_of
from adgen.ir.types import Kind
from adgen.runtime import helpers


class Level(enum.IntEnum):
    """Python's precedence, loosest first."""

    CHOICE, OR, AND, NOT, COMPARE = range(5)
    BIT_OR, BIT_XOR, BIT_AND, SHIFT = range(5, 9)
    SUM, PRODUCT, UNARY, POWER, ATOM = range(9, 14)


class Code(NamedTuple):
    text: str
    level: Level = Level.ATOM

    def at(self, level: int) -> str:
        return self.text if self.level >= level else f"({self.text})"


SYMBOLS: dict[Callee, tuple[str, Level]] = {
    operator.add: ("+", Level.SUM),
    operator.sub: ("-", Level.SUM),
    operator.mul: ("*", Level.PRODUCT),
    operator.truediv: ("/", Level.PRODUCT),
    operator.floordiv: ("//", Level.PRODUCT),
    operator.mod: ("%", Level.PRODUCT),
    operator.matmul: ("@", Level.PRODUCT),
    operator.pow: ("**", Level.POWER),
    operator.and_: ("&", Level.BIT_AND),
    operator.or_: ("|", Level.BIT_OR),
    operator.xor: ("^", Level.BIT_XOR),
    operator.lshift: ("<<", Level.SHIFT),
    operator.rshift: (">>", Level.SHIFT),
    operator.lt: ("<", Level.COMPARE),
    operator.le: ("<=", Level.COMPARE),
    operator.eq: ("==", Level.COMPARE),
    operator.gt: (">", Level.COMPARE),
    operator.ge: (">=", Level.COMPARE),
    operator.ne: ("!=", Level.COMPARE),
    operator.is_: ("is", Level.COMPARE),
}
_PREFIXES: dict[Callee, str] = {operator.neg: "-", operator.pos: "+", operator.invert: "~"}
# NumPy's functions only wrap these methods, and add a microsecond each.
_METHODS = {np.sum, np.mean, np.max, np.min, np.any, np.all, np.reshape, np.ravel, np.swapaxes, np.argmax}
_ATTRIBUTES: dict[Callee, str] = {
    np.shape: "shape",
    np.ndim: "ndim",
    np.size: "size",
    np.result_type: "dtype",
    np.transpose: "T",
    np.real: "real",
    np.imag: "imag",
}
_USUAL_NAMES = {"absolute": "abs", "conjugate": "conj"}


def binary(function: Callee, left: Code, right: Code) -> Code:
    symbol, level = SYMBOLS[function]
    if level is Level.POWER:
        a, b = left.at(level + 1), right.at(Level.UNARY)
        return Code(
            f"{a}**{b}" if (a + b).replace("_", "").replace(".", "").isalnum() else f"{a} ** {b}", level
        )
    return Code(f"{left.at(level + (level is Level.COMPARE))} {symbol} {right.at(level + 1)}", level)


def string(text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        return repr(text)
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _was_written_as_t(op: Op) -> bool:
    """Whether it is the user's own `A.T`, which shows that `A` has the attribute whatever its type."""
    if op.context.derivative or not isinstance(op.span, ast.Attribute):
        return False
    is_alone = len(op.args) == 1 and isinstance(op.args[0], Var) and not op.kwargs
    return is_alone and op.function is np.transpose and op.span.attr == "T"


class ExpressionPrinter:
    def __init__(self, module: Module, folding: Folding, hidden: set[str]) -> None:
        """`hidden` holds the names of the function's parameters."""
        self.module, self.folding, self.hidden = module, folding, hidden
        self.names: dict[Var, str] = {}

    def visible(self, spelling: str) -> str:
        return self.module.visible(spelling, self.hidden)

    def reference(self, thing: object) -> str:
        spelling = self.module.reference(thing)
        if isinstance(thing, np.ufunc) and thing.__name__ in _USUAL_NAMES:
            spelling = spelling.replace(thing.__name__, _USUAL_NAMES[thing.__name__])
        return self.visible(spelling)

    def library(self, dotted: str) -> str:
        return self.visible(self.module.library(dotted))

    def text(self, operand: Operand) -> str:
        return self.code(operand).text

    def code(self, operand: Operand) -> Code:
        if isinstance(operand, Var):
            node = self.folding.folded.get(operand)
            if node is None:
                return Code(self.names[operand])
            return self.choice(node) if isinstance(node, If) else self.operation(node)
        if type(operand) is tuple:
            return Code(self._whole_shape(operand) or f"({self.listed(operand)}{',' * (len(operand) == 1)})")
        if type(operand) is list:
            return Code(f"[{self.listed(operand)}]")
        if type(operand) is dict:
            return Code(f"{{{', '.join(f'{self.text(k)}: {self.text(v)}' for k, v in operand.items())}}}")
        if type(operand) is slice:
            return self.call(slice, (operand.start, operand.stop, operand.step), {})
        return self.constant(operand)

    def listed(self, operands: Operand) -> str:
        return ", ".join(map(self.text, operands))

    def _whole_shape(self, dims: tuple[Operand, ...]) -> str:
        ops = [self.folding.folded.get(dim) if isinstance(dim, Var) else None for dim in dims]
        reads = [op.args for op in ops if isinstance(op, Op) and op.function is intrinsics.dim]
        whole = reads and reads == [(reads[0][0], axis) for axis in range(reads[0][0].type.ndim or 0)]
        return f"{self.code(reads[0][0]).at(Level.ATOM)}.shape" if whole and len(reads) == len(dims) else ""

    def constant(self, value: Operand) -> Code:
        if isinstance(value, np.generic):
            return self.call(type(value), (value.item(),), {})
        if isinstance(value, np.dtype):
            return Code(self.reference(value.type if value.kind in "biufc" else value))
        if type(value) is float and (
            name := {math.pi: "pi", math.inf: "inf"}.get(abs(value), "nan" * math.isnan(value))
        ):
            text = self.library(f"numpy.{name}")
            return Code(f"-{text}", Level.UNARY) if value < 0 else Code(text)
        if type(value) is complex and (value.real or not math.isfinite(value.imag)):
            return self.call(complex, (value.real, value.imag), {})
        if type(value) in (int, float, complex):
            text = f"{value.imag!r}j" if type(value) is complex else repr(value)
            return Code(text, Level.UNARY if text.startswith("-") else Level.ATOM)
        if type(value) is range:
            return self.call(range, (value.start, value.stop, value.step), {})
        if type(value) is frozenset:
            return Code(f"({''.join(sorted(self.text(item) + ', ' for item in value))})")
        if value is None or value is ... or type(value) in (bool, str, bytes):
            return Code(string(value) if type(value) is str else "..." if value is ... else repr(value))
        return Code(self.reference(value))

    def subscript(self, target: Operand, index: Operand) -> str:
        def part(item: Operand) -> str:
            if type(item) is not slice:
                return self.text(item)
            bounds = [self.code(b) if b is not None else Code("") for b in (item.start, item.stop, item.step)]
            colon = " : " if any(Level.CHOICE < bound.level < Level.UNARY for bound in bounds) else ":"
            return colon.join(bound.at(Level.OR) for bound in bounds[: 2 if item.step is None else 3]).strip()

        inside = part(index)
        if type(index) is tuple and index:
            inside = ", ".join(map(part, index)) + "," * (len(index) == 1)
        return f"{self.code(target).at(Level.ATOM)}[{inside}]"

    def arguments(self, args: Operand, kwargs: dict[str, Operand]) -> str:
        return ", ".join(
            [*map(self.text, args), *(f"{name}={self.text(value)}" for name, value in kwargs.items())]
        )

    def call(self, function: Callee, args: Operand, kwargs: dict[str, Operand]) -> Code:
        return Code(f"{self.reference(function)}({self.arguments(args, kwargs)})")

    def condition(self, operand: Operand) -> Code:
        node = self.folding.folded.get(operand) if isinstance(operand, Var) else None
        return self.code(node.args[0] if isinstance(node, Op) and node.function is bool else operand)

    def _flag(self, operand: Operand) -> Code:
        op = made_by(operand, bool)
        return self.condition(operand) if op and type_of(op.args[0]).has_dtype("b") else self.code(operand)

    def choice(self, node: If) -> Code:
        (then,), (otherwise,) = node.then.results, node.otherwise.results
        if otherwise is False and type_of(then).has_dtype("b"):
            return Code(
                f"{self._flag(node.condition).at(Level.AND)} and {self._flag(then).at(Level.AND)}", Level.AND
            )
        if then is True and type_of(otherwise).has_dtype("b"):
            return Code(
                f"{self._flag(node.condition).at(Level.OR)} or {self._flag(otherwise).at(Level.OR)}", Level.OR
            )
        condition = self.condition(node.condition).at(Level.OR)
        return Code(
            f"{self.code(then).at(Level.OR)} if {condition} else {self.text(otherwise)}", Level.CHOICE
        )

    def negation(self, operand: Operand) -> Code:
        node = self.folding.folded.get(operand) if isinstance(operand, Var) else None
        if isinstance(node, Op) and node.function is operator.not_:
            return self.code(node.args[0])
        if isinstance(node, Op) and node.function is operator.is_:
            return Code(
                f"{self.code(node.args[0]).at(Level.BIT_OR)} is not {self.text(node.args[1])}", Level.COMPARE
            )
        return Code(f"not {self.condition(operand).at(Level.NOT)}", Level.NOT)

    def operation(self, op: Op) -> Code:
        function, args, kwargs = traits.IN_PLACE.get(op.function, op.function), op.args, op.kwargs
        if function in SYMBOLS:
            return binary(function, *map(self.code, args))
        if function in _PREFIXES:
            return Code(_PREFIXES[function] + self.code(args[0]).at(Level.POWER), Level.UNARY)
        if function is operator.not_:
            return self.negation(args[0])
        if function is operator.contains:
            return Code(
                f"{self.code(args[1]).at(Level.BIT_OR)} in {self.code(args[0]).at(Level.BIT_OR)}",
                Level.COMPARE,
            )
        if function is operator.getitem:
            return Code(self.subscript(*args))
        if function is dict and not (args or kwargs):
            return Code("{}")
        if function is intrinsics.mesh:
            return Code(self.library("numpy.mgrid") + self.subscript(None, args[0]).removeprefix("None"))
        if function is intrinsics.call_method:
            return Code(f"{self.code(args[0]).at(Level.ATOM)}.{args[1]}({self.arguments(args[2:], kwargs)})")
        if function is intrinsics.formatted:
            return Code(f"{self.text(args[0])}.format({self.listed(args[1:])})")
        if function is intrinsics.dim:
            return Code(f"{self.code(args[0]).at(Level.ATOM)}.shape[{self.text(args[1])}]")
        if _was_written_as_t(op):
            return Code(f"{self.code(args[0]).at(Level.ATOM)}.T")
        return self._on_array(function, args, kwargs) or self.call(function, args, kwargs)

    def _on_array(self, function: Callee, args: Operand, kwargs: dict[str, Operand]) -> Code | None:
        """The shorter or faster spelling that is open when an operand is known to come from NumPy."""
        like = type_of(args[1]) if function is helpers.spread else None
        if like and like.is_array and like.ndim and type_of(args[0]).same_dtype(like):
            shape = f"{self.code(args[1]).at(Level.ATOM)}.shape"
            return Code(f"{self.library('numpy.full')}({shape}, {self.text(args[0])})")
        if not args or not isinstance(args[0], Var) or args[0].type.kind not in Kind.NUMPY | Kind.ARRAY:
            return None
        own, alone = args[0].type, len(args) == 1 and not kwargs
        if function is np.zeros_like and alone and own.has_dtype("f"):
            dtype = "" if own.dtype == float else f", {self.text(own.dtype)}"
            return Code(f"{self.library('numpy.zeros')}({self.code(args[0]).at(Level.ATOM)}.shape{dtype})")
        if function in _ATTRIBUTES and alone:
            tail = _ATTRIBUTES[function]
        elif function is np.swapaxes and own.ndim == 2 and args[1:] == (-1, -2):
            tail = "T"
        elif own.is_array and (
            function is helpers.snapshot or (function is np.copy and kwargs == {"order": "C"})
        ):
            tail = "copy()"
        elif function is np.reshape and len(args) == 2 and not kwargs and type(args[1]) is tuple and args[1]:
            tail = f"reshape({self._whole_shape(args[1]) or self.listed(args[1])})"
        elif function in _METHODS and "shape" not in kwargs:
            tail = f"{function.__name__}({self.arguments(args[1:], kwargs)})"
        else:
            return None
        return Code(f"{self.code(args[0]).at(Level.ATOM)}.{tail}")
