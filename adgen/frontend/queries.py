"""Questions about classes, attributes and shapes, which types answer at compile time."""

from __future__ import annotations

import math
from types import FunctionType

import numpy as np

from adgen.frontend.expressions import Expressions
from adgen.frontend.handlers import lowers
from adgen.frontend.operations import is_constant, items_of
from adgen.frontend.state import is_number
from adgen.frontend.values import (
    UNBOUND,
    Closure,
    DictValue,
    ListValue,
    MaybeBound,
    ObjectValue,
    Record,
    Value,
)
from adgen.ir.nodes import Var, type_of
from adgen.ir.types import BOOL, Kind, promote

_NUMERIC_CLASSES = (bool, int, float, complex, np.ndarray, *{np.dtype(code).type for code in "?bBiIlLefdFD"})


def _classes(value: Value) -> list[type] | None:
    """The classes that a value may have."""
    if isinstance(value, ObjectValue | Record):
        return [value.cls]
    if not isinstance(value, Var):
        stands_for: dict[type, type] = {ListValue: list, DictValue: dict, Closure: FunctionType}
        known = stands_for.get(type(value))
        return (
            [known or type(value)] if known or is_constant(value) or type(value) in (tuple, slice) else None
        )
    own = value.type
    if own.kind is Kind.OTHER or own.is_array:
        return [np.ndarray] if own.is_array else [own.cls] if own.cls else None
    if not own.is_known or own.dtype is None:
        return None
    options: dict[Kind, type] = {Kind.NUMPY: own.dtype.type, Kind.PYTHON: type(own.dtype.type(0).item())}
    return [cls for kind, cls in options.items() if kind & own.kind]


@lowers(isinstance)
def _isinstance(lowering: Expressions, value: Value, classes: Value) -> Value:
    answers = {lowering.fold(issubclass, cls, classes) for cls in _classes(value) or ()}
    if not answers and isinstance(value, Var) and Kind.OTHER not in value.type.kind:
        answers = {lowering.fold(issubclass, cls, classes) for cls in _NUMERIC_CLASSES}
    if len(answers) == 1:
        return answers.pop()
    if not isinstance(value, Var):
        lowering.refuse("this class is known only at run time")
    classes = getattr(classes, "__args__", classes)
    return lowering.builder.append(isinstance, lowering.operand((value, classes)), {}, [BOOL]).out


@lowers(type)
def _type(lowering: Expressions, value: Value) -> Value:
    classes = _classes(value)
    return classes[0] if classes and len(classes) == 1 else NotImplemented


@lowers(callable)
def _callable(lowering: Expressions, value: Value) -> Value:
    classes = _classes(value)
    return any("__call__" in vars(base) for base in classes[0].__mro__) if classes else NotImplemented


@lowers(getattr)
def _getattr(lowering: Expressions, value: Value, name: Value, *default: Value) -> Value:
    if not default or _hasattr(lowering, value, name):
        return lowering.get_attribute(value, lowering.key(name))
    return default[0]


@lowers(hasattr)
def _hasattr(lowering: Expressions, value: Value, name: Value) -> Value:
    if isinstance(value, ObjectValue):
        if isinstance(value.cell(lowering.key(name)).value, MaybeBound):
            lowering.refuse(f"whether `{name}` is set is known only at run time")
        return lowering.find_attribute(value, name) is not UNBOUND
    answers = {hasattr(cls, lowering.key(name)) for cls in _classes(value) or ()}
    return answers.pop() if len(answers) == 1 else lowering.refuse("this class is known only at run time")


lowers(setattr)(
    lambda lowering, target, name, value: lowering.set_attribute(target, lowering.key(name), value)
)


def _numeric(lowering: Expressions, x: Value) -> Value:
    return lowering.apply(np.array, x) if items_of(x) is not None else lowering.operand(x)


lowers(np.shape)(lambda lowering, x: lowering.shape(_numeric(lowering, x)))


@lowers(np.ndim)
def _ndim(lowering: Expressions, x: Value) -> Value:
    ndim = type_of(_numeric(lowering, x)).ndim
    return NotImplemented if ndim is None else ndim


@lowers(np.size)
def _size(lowering: Expressions, x: Value) -> Value:
    shape = type_of(_numeric(lowering, x)).shape
    fixed = isinstance(shape, tuple) and all(isinstance(dim, int) for dim in shape)
    return math.prod(shape) if fixed else NotImplemented


@lowers(np.isscalar)
def _isscalar(lowering: Expressions, x: Value) -> Value:
    own = type_of(x)
    return (
        own.is_scalar
        if own.is_scalar or own.is_array
        else False
        if items_of(x) is not None
        else NotImplemented
    )


@lowers(np.result_type)
def _result_type(lowering: Expressions, *args: Value) -> Value:
    dtype = promote(map(type_of, args)) if all(map(is_number, args)) else None
    return NotImplemented if dtype is None else dtype


@lowers(np.iscomplexobj)
def _iscomplexobj(lowering: Expressions, x: Value) -> Value:
    if type_of(x).dtype is not None:
        return type_of(x).has_dtype("c")
    return False if lowering.all_real and isinstance(x, Var) else NotImplemented


@lowers(np.asarray, np.asanyarray)
def _asarray(lowering: Expressions, a: Value, dtype: Value = None) -> Value:
    own = type_of(a)
    if own.is_array and (
        dtype is None or (is_constant(dtype) and own.is_known and own.dtype == np.dtype(dtype))
    ):
        return a
    return NotImplemented
