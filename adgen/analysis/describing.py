"""Names a temporary after what it holds.

np.exp(shifted)      exp_shifted
u - target           u_minus_target
np.tanh(A @ x + v)   tanh_input, for the sum, and tanh_input_b for its adjoint
"""

import ast
import itertools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from adgen.analysis import traits
from adgen.ir import intrinsics
from adgen.ir.nodes import Block, Callee, Op, Operand, Var, all_blocks, made_by
from adgen.runtime import helpers

_LONGEST = 18
_NUMBERS = {0: "zero", 0.5: "half", 1: "one", 2: "two", -1: "last"}


def _table(*rows: tuple[str, str, list[Any]]) -> dict[Callee, tuple[str, str]]:
    return {function: (pattern, noun) for pattern, noun, functions in rows for function in functions}


# The pattern for a call on operands that have names, and the name to use otherwise.
_ARITHMETIC = _table(
    ("{}_plus_{}", "total", [operator.add, np.add]),
    ("{}_minus_{}", "difference", [operator.sub, np.subtract]),
    ("{}_times_{}", "product", [operator.mul, np.multiply, helpers.chain]),
    ("{}_over_{}", "ratio", [operator.truediv, np.divide, helpers.divide, helpers.chain_over]),
    ("{}_over_{}", "quotient", [operator.floordiv]),
    ("{}_mod_{}", "remainder", [operator.mod]),
    ("{}_to_{}", "power", [operator.pow, np.power, helpers.power]),
    ("{}_{}", "product", [operator.matmul, np.matmul, np.dot]),
    ("{}_below_{}", "is_below", [operator.lt, operator.le]),
    ("{}_above_{}", "is_above", [operator.gt, operator.ge]),
    ("{}_equals_{}", "is_equal", [operator.eq]),
    ("{}_is_not_{}", "differs", [operator.ne]),
)
_CALLS = _table(
    ("minus_{}", "negated", [operator.neg, np.negative]),
    ("{}_copy", "copied", [np.copy, helpers.snapshot, helpers.preserve]),
    ("{}_array", "array", [np.array, np.asarray]),
    ("{}_reshaped", "reshaped", [np.reshape, np.ravel]),
    ("{}_transposed", "transposed", [np.transpose, np.swapaxes, np.moveaxis]),
    ("{}_length", "length", [len, np.size, intrinsics.dim]),
    ("{}_term", "term", [helpers.unbroadcast, helpers.spread, helpers.cast]),
    ("abs_{}", "magnitude", [np.abs, abs]),
    ("sum_{}", "total", [np.sum]),
    ("int_{}", "integer", [int]),
    ("", "zeros", [np.zeros, np.zeros_like, helpers.zeros_for]),
    ("", "ones", [np.ones, np.ones_like]),
    ("", "identity", [np.eye, np.identity]),
    ("", "indices", [np.arange]),
    ("", "solution", [np.linalg.solve]),
    ("", "result", [helpers.rebuild]),
)
_DIVISIONS = (operator.truediv, np.divide)


def _function_name(function: Callee) -> str:
    name = getattr(function, "__name__", "").strip("_")
    return name if name.isidentifier() else "function"


def _returned_by(op: Op) -> str:
    """The inlined function whose result it is, if any."""
    origin = op.context.origin
    if op.context.derivative or origin is None or origin.caller is None:
        return ""
    is_result = isinstance(origin.statement, ast.Return) and origin.statement.value is op.span
    is_public = origin.function.isidentifier() and not origin.function.startswith("_")
    return origin.function if is_result and is_public else ""


class Describer:
    def __init__(self, body: Block) -> None:
        self._names: dict[Var, str] = {}
        self._readers: dict[Var, Op] = {}  # the first of each variable
        self._taken: set[str] = set()
        for block in all_blocks(body):
            self._taken.update(var.name for var in block.params)
            for node in block.nodes:
                self._taken.update(var.name for var in node.outs)
                if isinstance(node, Op) and not node.context.derivative:
                    for var in node.operands():
                        self._readers.setdefault(var, node)
        self._descriptions: set[str] = set()
        self._numbers: dict[str, Iterator[int]] = {}

    def name(self, var: Var) -> str:
        """Its own name, or a description that no other variable has."""
        if not var.name and var.namesake and var.namesake.pattern == "{}":
            return self.name(var.namesake.var)  # it is the same value, computed again
        if not var.name and var not in self._names:
            name = stem = self._stem(var)
            while name in self._taken:
                number = next(self._numbers.setdefault(stem, itertools.count(2)))
                name = f"{stem}{'_' * stem[-1].isdigit()}{number}"
            self._names[var] = name
            self._taken.add(name)
            self._descriptions.add(name)
        return var.name or self._names[var]

    def _stem(self, var: Var) -> str:
        if var.namesake:
            return var.namesake.pattern.format(self.name(var.namesake.var))
        if var.op is None:
            return "flag" if var.type.has_dtype("b") else "value"
        if function := _returned_by(var.op):
            return f"{function}_out"
        specific, general = self._from_operands(var.op)
        return specific if 0 < len(specific) <= _LONGEST else self._role(var) or general

    def _word(self, operand: Operand) -> str:
        """What to call an operand inside another name, if there is a short way."""
        if not isinstance(operand, Var):
            return _NUMBERS.get(operand, "") if type(operand) in (int, float) and operand >= 0 else ""
        if name := operand.name or self._names.get(operand):
            return name
        op = made_by(operand, operator.getitem, operator.neg, np.transpose)
        if op is None or not getattr(op.args[0], "name", ""):
            return ""
        return self._from_operands(op)[0].removesuffix("_part").replace("_transposed", "_T")

    def _from_operands(self, op: Op) -> tuple[str, str]:
        """A name that mentions the operands, if they have names, and one that does not."""
        function = traits.IN_PLACE.get(op.function, op.function)
        first, second = (self._word(arg) for arg in (*op.args, None, None)[:2])
        if function is operator.getitem:
            noun = "item" if op.out.type.is_scalar else "part"
            return first and f"{first}_{self._item(op.args[1]) or noun}", noun
        if function in (operator.pow, np.power) and second == "two":
            return first and f"{first}_squared", "square"
        if function in _ARITHMETIC:
            pattern, noun = _ARITHMETIC[function]
            are_simple = all(word and word not in self._descriptions for word in (first, second))
            specific = pattern.format(first, second) if are_simple and first != second else ""
            return specific.replace("half_times_", "half_"), noun
        if function in (max, min) and op.out.type.is_integer:
            return "", "count"
        if function is intrinsics.call_method:
            return first and f"{first}_{op.args[1]}", f"{op.args[1]}_out"
        name = _function_name(function)
        if isinstance(function, intrinsics.Generated):
            return "", f"{name}_out"
        pattern, noun = _CALLS.get(function, (f"{name}_{{}}", f"{name}_out"))
        return first and pattern.format(first), noun

    def _item(self, index: Operand) -> str:
        if type(index) is str:
            return index if index.isascii() and index.isidentifier() else ""
        words = []
        for part in traits.index_parts(index):
            if type(part) is int:
                words.append(str(part) if part >= 0 else _NUMBERS.get(part, ""))
            elif isinstance(part, Var):
                words.append(part.name)
        return "_".join(words) if all(words) else ""

    def _role(self, var: Var) -> str:
        """What the user's code does with it."""
        reader = self._readers.get(var)
        if reader is None:
            return ""
        if reader.function in _DIVISIONS and reader.args[1] is var:
            return "divisor"
        is_function = traits.is_elementwise(reader.function) and reader.function not in traits.OPERATORS
        return f"{_function_name(reader.function)}_input" if is_function else ""
