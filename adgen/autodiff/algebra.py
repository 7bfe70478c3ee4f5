"""Arithmetic on derivatives, shared by both modes.

A derivative always has the shape of its value. Where it is constant along some axes it is a `spread`,
which the next product or sum peels off again, so that scalar factors meet before they touch an array.
"""

import functools
import inspect
import operator
from dataclasses import replace

import numpy as np

from adgen.analysis.traits import is_inexact
from adgen.errors import NoRule, NotStatic
from adgen.frontend.lowering import Lowering
from adgen.ir.nodes import Alias, Callee, Namesake, Op, Operand, Var, is_number, made_by, type_of
from adgen.ir.types import Kind, Type, fills, stretches
from adgen.rules.products import PRODUCT_ADJOINTS
from adgen.runtime import helpers


@functools.cache
def _parameter_names(partial: Callee) -> tuple[str, ...]:
    return tuple(inspect.signature(partial).parameters)


def _derived(operand: Operand, *functions: Callee) -> Op | None:
    op = made_by(operand, *functions)
    return op if op and op.context.derivative and not op.context.settled else None


def peel(derivative: Operand) -> Operand:
    op = _derived(derivative, helpers.spread)
    return op.args[0] if op else derivative


def split_sign(derivative: Operand) -> tuple[Operand, bool]:
    """A derivative without its outer minus sign, and whether it had one."""
    op = _derived(derivative, operator.neg)
    return (op.args[0], True) if op else (derivative, False)


def _is_constant(operand: Operand) -> bool:
    return type(operand) in (int, float)


def is_moderate(constant: float) -> bool:
    """Whether it may change places with another factor, with no fear of overflow or underflow."""
    return 1e-6 < abs(constant) < 1e6


def _is_smaller(part: Type, whole: Type) -> bool:
    """Whether it is stretched when the two meet."""
    if part.ndim is None or whole.ndim is None:
        return part.is_scalar
    return part.is_scalar or sum(dim != 1 for dim in part.dims) < sum(dim != 1 for dim in whole.dims)


class Algebra:
    def __init__(self, lowering: Lowering) -> None:
        self.lowering, self.builder = lowering, lowering.builder
        self.emit = lowering.builder.emit

    def expand(self, rule: Callee, *args: Operand, **kwargs: Operand) -> Operand:
        """Inlines a rule."""
        value = self.lowering.value
        result = self.lowering.call_rule(
            rule, list(map(value, args)), {k: value(v) for k, v in kwargs.items()}
        )
        return self.lowering.operand(result)

    def expand_or_call(self, rule: Callee, like: Operand, *args: Operand, **kwargs: Operand) -> Operand:
        """Inlines a rule if that leaves straight-line code, or if it is to be differentiated in turn.

        Its result has the shape of `like`.
        """
        nodes = self.builder.block.nodes
        start = len(nodes)
        try:
            with self.lowering.attempt():
                result = self.expand(rule, *args, **kwargs)
                if not (self.lowering.order > 1 or all(isinstance(node, Op) for node in nodes[start:])):
                    raise NotStatic("the rule is clearer as a helper")
                return result
        except NoRule:
            raise
        except NotStatic:
            called = self.builder.call(rule, args, kwargs)
        assert called.op
        called.op.alias = Alias.FRESH if rule in PRODUCT_ADJOINTS else Alias.MAYBE
        if isinstance(like, Var):
            kind = Kind.ARRAY if like.type.is_array and like.type.ndim else Kind.NUMERIC
            called.type = Type(
                Kind.SCALAR if like.type.is_scalar else kind, called.type.dtype, like.type.shape
            )
        return called

    def partial(self, rule: Callee, operands: dict[str, Operand]) -> Operand:
        return self.expand(rule, *(operands[name] for name in _parameter_names(rule)))

    def negate(self, derivative: Operand) -> Operand:
        if not isinstance(derivative, Var):
            return -derivative
        if op := _derived(derivative, helpers.spread):
            return self.emit(helpers.spread, self.negate(op.args[0]), op.args[1])
        magnitude, negative = split_sign(derivative)
        return magnitude if negative else self.emit(operator.neg, derivative)

    def times(self, derivative: Operand, partial: Operand) -> Operand:
        if op := _derived(partial, operator.pow):
            partial = op.args[0] if is_number(op.args[1], 1) else partial
        if (signed := self._signed_product(derivative, partial)) is not None:
            return signed
        if is_number(partial, 1) or is_number(partial, -1):
            return derivative if partial == 1 else self.negate(derivative)
        if not isinstance(derivative, Var) and not isinstance(partial, Var):
            return derivative * partial
        if _is_constant(partial) and (merged := self._merged_constants(derivative, partial)) is not None:
            return merged
        if op := _derived(partial, operator.truediv):
            numerator, divisor = op.args
            if not isinstance(numerator, Var) and type_of(derivative).is_scalar:
                return self.emit(helpers.chain_over, self.times(derivative, numerator), divisor)
            return self.times(self.emit(helpers.chain_over, derivative, divisor), numerator)
        op = _derived(partial, operator.mul, helpers.chain)
        if op and type_of(op.args[0]).is_scalar and _is_smaller(type_of(derivative), op.out.type):
            return self.times(self.times(derivative, op.args[0]), op.args[1])
        if (is_number(derivative, 1) or is_number(derivative, -1)) and type_of(partial).has_dtype("fc"):
            return partial if derivative == 1 else self.negate(partial)
        if not isinstance(partial, Var) or (type_of(partial).is_scalar and not type_of(derivative).is_scalar):
            return self.emit(helpers.chain, partial, derivative)
        return self.emit(helpers.chain, derivative, partial)

    def _signed_product(self, derivative: Operand, partial: Operand) -> Operand:
        """A minus sign on either factor goes into a constant, or else out to where a sum can absorb it."""
        for position, (signed, other) in enumerate([(derivative, partial), (partial, derivative)]):
            magnitude, negative = split_sign(signed)
            is_array, other_is_scalar = not type_of(magnitude).is_scalar, type_of(other).is_scalar
            if negative and (is_array or other_is_scalar):
                is_absorbed = is_array and other_is_scalar and not isinstance(other, Var)
                other = -other if is_absorbed else other
                product = self.times(other, magnitude) if position else self.times(magnitude, other)
                return product if is_absorbed else self.negate(product)
        return None

    def _merged_constants(self, derivative: Operand, constant: float) -> Operand:
        """The product, if the derivative is a number that has a constant factor already."""
        op = _derived(derivative, helpers.chain, operator.truediv)
        if op is None or derivative.named or not derivative.type.is_scalar:
            return None
        first, second = op.args
        if not _is_constant(first):
            merged = self._merged_constants(first, constant) if op.function is operator.truediv else None
            return None if merged is None else self.emit(operator.truediv, merged, second)
        if not is_moderate(factor := first * constant):
            return None
        if op.function is helpers.chain and is_inexact(second):
            return self.times(second, factor)
        return self.emit(op.function, float(factor), second)

    def rescaled(self, derivative: Operand, partial: Operand) -> Operand:
        """Like `times`, but a scalar joins one that the derivative holds, whose array is then read again."""
        op = _derived(derivative, helpers.chain)
        if op and not derivative.named and not derivative.type.is_scalar:
            scale, array = op.args
            constants = [x for x in (scale, partial) if _is_constant(x) and is_moderate(x)]
            are_scalars = all(
                type_of(x).is_scalar and (_is_constant(x) or is_inexact(x)) for x in (scale, partial)
            )
            if (
                constants
                and are_scalars
                and not (is_number(partial, 1) or _derived(partial, operator.truediv))
            ):
                factor = self.times(partial, scale) if _is_constant(scale) else self.times(scale, partial)
                return self.emit(helpers.chain, factor, array)
        return self.times(derivative, partial)

    def without_sign(self, term: Operand) -> tuple[Operand, bool]:
        """Like `split_sign`, and takes the sign from a constant factor too."""
        op = _derived(term, helpers.chain)
        if op and type(op.args[0]) in (int, float) and op.args[0] < 0 and not term.named:
            return self.emit(helpers.chain, -op.args[0], op.args[1]), True
        return split_sign(term)

    def add(self, a: Operand, b: Operand) -> Operand:
        """The sum of two terms that need only broadcast against each other."""
        if a is None or b is None:
            return b if a is None else a
        if not isinstance(a, Var) and not isinstance(b, Var):
            return a + b
        (left, left_negative), (right, right_negative) = split_sign(a), self.without_sign(b)
        if right_negative:
            return self.emit(operator.sub, a, right)
        return self.emit(operator.sub, b, left) if left_negative else self.emit(operator.add, a, b)

    def plus(self, a: Operand, b: Operand, x: Var) -> Operand:
        """The sum of two derivatives of `x`."""
        if a is None or b is None:
            return b if a is None else a
        total = self.add(peel(a), peel(b))
        return self.fill(total, x) if peel(a) is not a and peel(b) is not b else total

    def fill(self, derivative: Operand, x: Operand) -> Operand:
        """Broadcasts to the shape of `x`."""
        return (
            derivative
            if fills(type_of(derivative).shape, type_of(x).shape)
            else self.emit(helpers.spread, derivative, x)
        )

    def convert(self, derivative: Operand, x: Operand) -> Operand:
        """Casts to the dtype of `x`, which for a real `x` keeps the real part."""
        own, wanted = type_of(derivative), type_of(x)
        if own.same_dtype(wanted) or Kind.OTHER in (own.kind, wanted.kind):
            return derivative
        if own.kind is Kind.PYTHON and own.has_dtype("f") and not wanted.has_dtype("c"):
            return derivative
        if (own.dtype is None or wanted.dtype is None) and self.lowering.all_real:
            return derivative
        if op := _derived(derivative, helpers.spread):
            return self.emit(helpers.spread, self.convert(op.args[0], x), x)
        magnitude, negative = split_sign(derivative)
        converted = self.emit(helpers.cast, magnitude, x)
        return self.negate(converted) if negative else converted

    def reduce_to(self, derivative: Operand, whole: Type, x: Operand) -> Operand:
        """Undoes the broadcast of `x` to the shape of `whole`."""
        own = type_of(x)
        if fills(own.shape, whole.shape):
            return derivative
        magnitude, negative = split_sign(derivative)
        if negative:
            return self.negate(self.reduce_to(magnitude, whole, x))
        if own.ndim == 0:
            return self.emit(np.sum, derivative)
        if own.ndim is not None and whole.ndim is not None:
            extra = whole.ndim - own.ndim
            differing = [
                i for i, dim in enumerate(own.dims) if stretches(dim) and dim != whole.dims[extra + i]
            ]
            if all(own.dims[i] == 1 for i in differing):
                if differing:
                    derivative = self.emit(
                        np.sum, derivative, axis=_axes([extra + i for i in differing]), keepdims=True
                    )
                return self.emit(np.sum, derivative, axis=_axes(list(range(extra)))) if extra else derivative
        return self.emit(helpers.unbroadcast, derivative, x)

    def without_axes(self, derivative: Operand, axes: list[int]) -> Operand:
        """Drops these axes, which have length 1."""
        magnitude, negative = split_sign(derivative)
        if negative:
            return self.negate(self.without_axes(magnitude, axes))
        total = _derived(derivative, np.sum)
        if total and len(total.args) == 1 and total.kwargs == {"axis": _axes(axes), "keepdims": True}:
            return self.emit(np.sum, total.args[0], axis=_axes(axes))
        index = tuple(0 if axis in axes else slice(None) for axis in range(axes[-1] + 1))
        return self.emit(operator.getitem, derivative, index)

    def zeros(self, x: Operand) -> Operand:
        if type(x) in (list, tuple):
            return type(x)(map(self.zeros, x))
        own = type_of(x)
        if own.is_scalar:
            is_narrow = own.kind is Kind.NUMPY and own.has_dtype("fc") and own.dtype != float
            return np.zeros((), own.dtype)[()] if is_narrow else 0.0
        return self.emit(np.zeros_like if own.is_array and own.has_dtype("fc") else helpers.zeros_for, x)

    def copy(self, derivative: Operand) -> Operand:
        own = type_of(derivative)
        return derivative if own.is_scalar else self.emit(helpers.snapshot, derivative)

    def delivered(self, derivative: Operand, x: Operand, suffix: str) -> Operand:
        """A derivative as the caller gets it: in the dtype of `x`, and in memory of its own."""
        own = type_of(x)
        if not own.is_known or (own.is_array and not own.ndim):
            return self.emit(helpers.copy_like, derivative, x)
        derivative = self.convert(derivative, x)
        if not type_of(derivative).same_dtype(own) and (own.is_array or own.dtype != float):
            derivative = self.emit(helpers.cast, derivative, x)
        derivative = self.copy(derivative)
        if isinstance(x, Var):
            name_after(derivative, x, suffix, keeps_statement=True)
        return derivative

    def conjugated(self, derivative: Operand, x: Operand) -> Operand:
        """Sweeps work with transposes, and users with their conjugates."""
        own = type_of(x)
        if own.kind is Kind.OTHER and not self.lowering.all_real:
            raise NotStatic("it has complex numbers and a list whose length is known only at run time")
        is_real = self.lowering.all_real or own.has_dtype("f")
        return derivative if is_real else self.emit(np.conj, derivative)

    def as_variable(self, x: Operand) -> Operand:
        return x if isinstance(x, Var) else self.emit(float if type(x) is int else type(x), x)

    def owned(self, derivative: Operand, x: Var) -> Var:
        """An array that may be changed in place."""
        derivative = self.convert(derivative, x)
        return self.emit(helpers.snapshot if type_of(derivative).is_array else np.array, derivative)


def _axes(axes: list[int]) -> int | tuple[int, ...]:
    return axes[0] if len(axes) == 1 else tuple(axes)


def derivative_type(own: Type) -> Type:
    """The type of a derivative that a branch or a loop carries."""
    if own.is_scalar:
        return replace(own, kind=Kind.SCALAR, size=None)
    return own if own.is_array and own.ndim else replace(own, kind=Kind.NUMERIC)


def twin(x: Var, suffix: str, *, named: bool) -> Var:
    """A variable for the derivative of `x`, in a branch or a loop."""
    return Var(
        derivative_type(x.type), x.name and x.name + suffix, named, namesake=Namesake(x, "{}" + suffix)
    )


def name_after(derivative: Operand, x: Var, suffix: str, *, keeps_statement: bool = False) -> None:
    op = derivative.op if isinstance(derivative, Var) and not derivative.named else None
    if op is None or not op.context.derivative or op.context.settled:
        return
    if x.name and op.function is not helpers.spread:
        derivative.name, derivative.named = x.name + suffix, x.named or keeps_statement
    derivative.namesake = derivative.namesake or Namesake(x, "{}" + suffix)
    magnitude, negative = split_sign(derivative)
    if negative and not x.type.is_scalar and magnitude.op and magnitude.op.context.derivative:
        # What reads the derivative takes its sign apart, so this is the value that gets a statement.
        magnitude.namesake = magnitude.namesake or Namesake(x, "minus_{}" + suffix)
