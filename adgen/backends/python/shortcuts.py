"""Prints nests of derivative operations as single calls that NumPy runs faster.

chain(chain(a, b), c)      chain_all(a, b, c)
(a * (2 * b)).sum()        2 * np.vdot(a, b)
"""

import operator

import numpy as np

from adgen.analysis import traits
from adgen.analysis.index_types import is_integer_array
from adgen.backends.python.expressions import Code, Level, binary
from adgen.backends.python.statements import Errstate, FunctionPrinter
from adgen.ir.nodes import Callee, Loop, Node, Op, Operand, Var, all_ops, is_number, made_by, type_of
from adgen.ir.types import Kind, fills
from adgen.runtime import helpers, shortcuts, unguarded


def _is_real_array(operand: Operand) -> bool:
    """Of a dtype that BLAS takes."""
    own = type_of(operand)
    return own.is_array and bool(own.ndim) and own.dtype is not None and own.dtype.char in "fd"


def _is_complex_array(operand: Operand) -> bool:
    return type_of(operand).is_array and bool(type_of(operand).ndim) and type_of(operand).has_dtype("c")


def _fills_product(product: Op) -> bool:
    """Whether both factors are real arrays, and neither is broadcast."""
    return all(_is_real_array(x) and fills(x.type.shape, product.out.type.shape) for x in product.args)


def _picks_elements(target: Operand, index: Operand) -> bool:
    parts = traits.index_parts(index)
    return _is_real_array(target) and len(parts) == target.type.ndim and all(map(is_integer_array, parts))


def _may_pick_rows(target: Operand, index: Operand) -> bool:
    may_be_integers = isinstance(index, Var) and (index.type.dtype is None or index.type.has_dtype("iu"))
    return may_be_integers and Kind.ARRAY in index.type.kind and type_of(target).ndim != 1


def _is_slice(operand: Var) -> bool:
    """Whether it may skip part of each row of its memory, in which case `dot` would copy it."""
    while turned := made_by(operand, np.transpose):
        operand = turned.args[0]
    item = made_by(operand, operator.getitem)
    return bool(item and operand.type.ndim == 2 and type(item.args[1]) is tuple)


def _along(total: Op, takes_dtype: bool = False) -> tuple[int, dict[str, Operand]] | None:
    """The axis and the keywords for `sum_along`, if that would be faster than this sum."""
    axis, ndim = total.kwargs.get("axis"), type_of(total.args[0]).ndim or 1
    options = {"axis", "keepdims", "dtype"} if takes_dtype else {"axis", "keepdims"}
    if len(total.args) > 1 or type(axis) is not int or total.kwargs.keys() - options:
        return None
    if ndim == 1 or not -ndim <= axis < ndim or (ndim == 2 and axis % ndim == 0):
        return None
    return axis % ndim, {"keepdims": total.kwargs["keepdims"]} if total.kwargs.get("keepdims") else {}


class ShortcutPrinter(FunctionPrinter):
    _depth = 0  # of loops, where the overhead of each call counts

    def definition(self) -> str:
        text, name = super().definition(), self.interface.name
        if any(op.function is unguarded.retry_if_nan for op in all_ops(self.function.body)):
            self.module.wrappings.append(
                f"{name} = {self.module.reference(unguarded.unguarded_first)}({name})"
            )
        return text

    def statement(self, node: Node, errstate: Errstate) -> list[str]:
        self._depth += isinstance(node, Loop)
        lines = super().statement(node, errstate)
        self._depth -= isinstance(node, Loop)
        return lines

    def operation(self, op: Op) -> Code:
        return (op.context.derivative and self._shortcut(op)) or super().operation(op)

    def _shortcut(self, op: Op) -> Code | None:
        if op.function is helpers.chain:
            return self._chain_if_larger(op, op.out) or self._chain_all(op)
        if op.function is helpers.chain_over:
            return self._chain_along(*op.args)
        if op.function is helpers.cast:
            return self._chain_if_larger(self._nested_in(op.args[0], helpers.chain), op.out)
        if op.function in (np.sum, np.mean):
            return self._contraction(op) or self._chain_rows(op) or self._sum(op)
        if op.function is helpers.unbroadcast:
            return self._chain_to(op)
        if op.function is np.where and len(op.args) == 3:
            return self._lead(op)
        if op.context.settled:  # a rerun must round as the first did
            return None
        if op.function is np.sign and not op.kwargs and _is_complex_array(op.args[0]):
            return self.call(shortcuts.complex_sign, op.args, {})
        if op.function is np.einsum and op.kwargs == {"optimize": True}:
            is_pair = len(op.args) == 3 and all(map(_is_real_array, op.args[1:]))
            return self.call(shortcuts.contraction, op.args, {}) if is_pair else None
        if op.function is np.tensordot:
            return self._stacked_product(op)
        if op.function is np.vdot:
            return self._inner_product(*op.args)
        return self._product(*op.args) if op.function is operator.matmul else None

    def simple_statement(self, op: Op) -> list[str]:
        if op.context.derivative and op.function is helpers.scatter_add:
            target, index, value = op.args
            if _picks_elements(target, index) and _is_real_array(value) and value.type.ndim > 1:
                return [
                    self.call(shortcuts.add_elements, (target, traits.index_parts(index), value), {}).text
                ]
            if _may_pick_rows(target, index):
                return [self.call(shortcuts.add_rows, op.args, {}).text]
        return super().simple_statement(op)

    def _nested_in(self, operand: Operand, *functions: Callee) -> Op | None:
        """The derivative operation behind an operand, if it would be printed in place."""
        node = self.folding.folded.get(operand) if isinstance(operand, Var) else None
        return (
            node if isinstance(node, Op) and node.context.derivative and node.function in functions else None
        )

    def _compared(self, share: Operand) -> tuple[Operand, ...] | None:
        """The `a` and `b` of `(a > b) + 0.5 * (a == b)`, which is the share that `a` has of a maximum."""
        if not (total := self._nested_in(share, operator.add)):
            return None
        larger = self._nested_in(total.args[0], operator.gt)
        half = self._nested_in(total.args[1], operator.mul)
        if not (larger and half and half.args[0] == 0.5):
            return None
        tie = self._nested_in(half.args[1], operator.eq)
        return larger.args if tie and tie.args == larger.args else None

    def _chain_if_larger(self, product: Op | None, result: Var) -> Code | None:
        """The product keeps the derivative's dtype, so it needs no cast back to that."""
        if product is None or not _is_real_array(derivative := product.args[0]):
            return None
        compared = self._compared(product.args[1]) if derivative.type.same_dtype(result.type) else None
        return self.call(shortcuts.chain_if_larger, (derivative, *compared), {}) if compared else None

    def _lead(self, op: Op) -> Code | None:
        """For `np.where(np.isinf(x) & (x == y), 0, x - y)`."""
        both, difference = (
            self._nested_in(op.args[0], operator.and_),
            self._nested_in(op.args[2], operator.sub),
        )
        if not (both and difference and is_number(op.args[1], 0) and _is_real_array(op.out)):
            return None
        infinite, tie = self._nested_in(both.args[0], np.isinf), self._nested_in(both.args[1], operator.eq)
        is_lead = infinite and tie and tie.args == difference.args and infinite.args == tie.args[:1]
        return self.call(shortcuts.lead_over, difference.args, {}) if is_lead else None

    def _squared_reciprocal(self, factor: Operand) -> Operand:
        """The `x` of `np.square(1 / x)`, if it is a `cosh`, whose square cannot underflow."""
        square = self._nested_in(factor, np.square)
        quotient = square and self._nested_in(square.args[0], operator.truediv)
        if quotient and quotient.args[0] == 1 and made_by(root := quotient.args[1], np.cosh):
            return root if _is_real_array(root) or root.type.dtype is None else None
        return None

    def _is_bulky(self, x: Var) -> bool:
        """Whether it is an array, or may be one where it would cost little to be wrong."""
        return x.type.is_array or (x.type.kind == Kind.NUMPY | Kind.ARRAY and not self._depth)

    def _chain_all(self, op: Op) -> Code | None:
        factors, divisor = list(op.args), None
        while (inner := self._nested_in(factors[0], helpers.chain)) and self._is_bulky(inner.out):
            if self._compared(inner.args[1]):
                break
            factors[:1] = inner.args
        if (inner := self._nested_in(factors[0], helpers.chain_over)) and self._is_bulky(inner.out):
            factors[0], divisor = inner.args[0], self.code(inner.args[1])
        elif root := self._squared_reciprocal(factors[-1]):
            factors, divisor = factors[:-1], binary(operator.pow, self.code(root), Code("2"))
        if divisor is None:
            return self.call(shortcuts.chain_all, tuple(factors), {}) if len(factors) > 2 else None
        if len(factors) == 1:
            return Code(f"{self.reference(helpers.chain_over)}({self.text(factors[0])}, {divisor.text})")
        return Code(f"{self.reference(shortcuts.chain_all)}({self.listed(factors)}, over={divisor.text})")

    def _chain_along(self, terms: Operand, divisor: Operand) -> Code | None:
        total = self._nested_in(terms, np.sum)
        product = total and self._nested_in(total.args[0], helpers.chain)
        if not (total and product and _is_real_array(product.out) and (along := _along(total))):
            return None
        axis, keywords = along
        return self.call(shortcuts.chain_along, (*product.args, axis), keywords | {"over": divisor})

    def _chain_rows(self, op: Op) -> Code | None:
        product = self._nested_in(op.args[0], helpers.chain) if op.function is np.sum else None
        if not (product and _fills_product(product) and (along := _along(op))) or op.context.settled:
            return None
        axis, keywords = along
        is_last = axis + 1 == product.out.type.ndim
        return self.call(shortcuts.chain_rows, product.args, keywords) if is_last else None

    def _contraction(self, op: Op) -> Code | None:
        """A sum of products needs no array of products."""
        product = self._nested_in(op.args[0], operator.mul, helpers.chain)
        if product is None or len(op.args) > 1 or op.kwargs or not _fills_product(product):
            return None
        first, (scale, second) = product.args[0], self._without_scale(product.args[1])
        if op.function is np.mean and first in self.folding.folded:
            return None  # its size is needed too
        if product.function is operator.mul:
            total = self._inner_product(first, second)
        else:
            total = self.call(shortcuts.chain_sum, (first, second), {})
        if scale is not None:
            total = binary(operator.mul, self.code(scale), total)
        if op.function is np.mean:
            total = binary(operator.truediv, total, Code(f"{self.code(first).at(Level.ATOM)}.size"))
        return total

    def _inner_product(self, a: Operand, b: Operand) -> Code:
        are_vectors = all(_is_real_array(x) and x.type.ndim == 1 for x in (a, b))
        return self._dot(a, b) if are_vectors else self.call(np.vdot, (a, b), {})

    def _dot(self, a: Operand, b: Operand) -> Code:
        return Code(f"{self.code(a).at(Level.ATOM)}.dot({self.text(b)})")

    def _chain_to(self, op: Op) -> Code | None:
        product = self._nested_in(op.args[0], helpers.chain)
        if not (product and self._depth and type_of(op.args[1]).ndim is None):
            return None
        return self.call(shortcuts.chain_to, (*product.args, op.args[1]), {})

    def _without_scale(self, factor: Var) -> tuple[int | None, Var]:
        inner = self._nested_in(factor, operator.mul)
        if inner and type(inner.args[0]) is int and inner.args[0] and _is_real_array(inner.args[1]):
            return inner.args[0], inner.args[1]
        return None, factor

    def _product(self, a: Operand, b: Operand) -> Code | None:
        if not (_is_real_array(a) and _is_real_array(b)):
            return None
        if a.type.ndim > 2 and b.type.ndim == 2:
            return self.call(shortcuts.rows_times, (a, b), {})
        if self._depth and all(x.type.ndim <= 2 and not _is_slice(x) for x in (a, b)):
            return self._dot(a, b)
        return None

    def _stacked_product(self, op: Op) -> Code | None:
        if len(op.args) != 3 or not all(map(_is_real_array, op.args[:2])):
            return None
        a, b, axes = op.args
        stack = list(range(a.type.ndim - 1))
        is_stacked = a.type.dims[:-1] == b.type.dims[:-1] and axes == (stack, stack)
        return self.call(shortcuts.stacked_product, (a, b), {}) if is_stacked else None

    def _sum(self, op: Op) -> Code | None:
        if len(op.args) != 1:
            return None
        if op.function is np.mean:
            is_whole = _is_real_array(op.args[0]) and not (op.kwargs or op.context.settled)
            return self.call(shortcuts.mean_all, op.args, {}) if is_whole else None
        own = type_of(op.args[0])
        if not op.kwargs and own.kind & Kind.NUMPY:
            return self.call(shortcuts.sum_all, op.args, {})
        is_whole = op.kwargs.keys() <= {"axis", "dtype"} and op.kwargs.get("axis") is None
        if is_whole and own.is_array and own.has_dtype("b") and op.out.type.has_dtype("f"):
            return Code(f"{self.text(op.out.type.dtype)}({self.call(np.count_nonzero, op.args, {}).text})")
        counts = own.is_array and own.has_dtype("b") and _is_real_array(op.out)
        if not ((counts or _is_real_array(op.args[0])) and (along := _along(op, takes_dtype=counts))):
            return None
        terms = self.text(op.args[0])
        if counts:
            terms = f"{self.code(op.args[0]).at(Level.ATOM)}.astype({self.text(op.out.type.dtype)})"
        return Code(f"{self.reference(shortcuts.sum_along)}({terms}, {self.arguments(along[:1], along[1])})")
