"""Python's built-in functions and containers, and the queries that types answer at compile time.

A handler that returns NotImplemented leaves the call to the library's rules.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from adgen.analysis import traits
from adgen.frontend.expressions import Expressions
from adgen.frontend.operations import is_constant, items_of
from adgen.frontend.state import is_number
from adgen.frontend.values import (
    UNBOUND,
    Bound,
    Cell,
    Closure,
    DictValue,
    Lazy,
    ListValue,
    MaybeBound,
    ObjectValue,
    OneShot,
    Record,
    Run,
    Super,
    Value,
)
from adgen.ir import intrinsics
from adgen.ir.nodes import Callee, Var, type_of
from adgen.ir.types import BOOL, Kind, promote
from adgen.runtime import helpers

_NUMERIC_CLASSES = (bool, int, float, complex, np.ndarray, *{np.dtype(code).type for code in "?bBiIlLefdFD"})
Handler = Callable[[Expressions, list[Value], dict[str, Value]], Value]
BUILTINS: dict[Callee, Handler] = {}
_signature = functools.cache(inspect.signature)


def _lowers(*functions: Callee) -> Callable[[Callee], Callee]:
    def register(handler: Callee) -> Callee:
        def checked(lowering: Expressions, args: list[Value], kwargs: dict[str, Value]) -> Value:
            try:
                _signature(handler).bind(lowering, *args, **kwargs)
            except TypeError:
                return NotImplemented
            return handler(lowering, *args, **kwargs)

        BUILTINS.update(dict.fromkeys(functions, checked))
        return handler

    return register


def _fold_constants(function: Callee) -> None:
    def handler(lowering: Expressions, *args: Value, **kwargs: Value) -> Value:
        constant = is_constant((*args, *kwargs.values()))
        return lowering.fold(function, *args, **kwargs) if constant else NotImplemented

    _lowers(function)(handler)


_function: Any
for _function in (
    int,
    float,
    complex,
    str,
    repr,
    round,
    np.dtype,
    np.finfo,
    np.iinfo,
    math.factorial,
    math.comb,
):
    _fold_constants(_function)
for _function in (math.floor, math.ceil, np.issubdtype, np.can_cast):
    _fold_constants(_function)
for _function in {*traits.IN_PLACE.values(), *traits.COMPARISONS}:
    _lowers(_function)(lambda lowering, a, b, *, function=_function: lowering.binary(function, a, b))
for _function in traits.IN_PLACE:
    _lowers(_function)(lambda lowering, a, b, *, function=_function: lowering.update(function, a, b))


def _fold_in_rules(function: Callee) -> None:
    """The user's `math.log(2)` reads better than its value, but a rule's is best computed once."""

    def handler(lowering: Expressions, x: Value) -> Value:
        return lowering.fold(function, x) if lowering.internal and is_constant(x) else NotImplemented

    _lowers(function)(handler)


_fold_in_rules(math.log)
_fold_in_rules(math.sqrt)
_lowers(len)(lambda lowering, x: lowering.length(x))
_lowers(bool)(lambda lowering, x: lowering.truth(x))
_lowers(abs)(lambda lowering, x: lowering.unary(abs, x))
_lowers(pow)(lambda lowering, x, y: lowering.binary(operator.pow, x, y))
_lowers(slice)(lambda lowering, *parts: slice(*parts))
_lowers(super)(lambda lowering, cls, receiver: Super(cls, receiver))
_lowers(operator.getitem)(lambda lowering, x, index: lowering.get_item(x, index))
_lowers(operator.setitem)(lambda lowering, x, index, value: lowering.set_item(x, index, value))
_lowers(helpers.scatter_add)(lambda lowering, *operands: lowering.store(helpers.scatter_add, *operands))
_lowers(functools.partial)(lambda lowering, function, /, *args, **kwargs: Bound(function, args, kwargs))
_lowers(list)(lambda lowering, items=(): lowering.listed(items))
_lowers(tuple)(lambda lowering, items=(): lowering.items(items))
_lowers(divmod)(
    lambda lowering, a, b: tuple(lowering.binary(f, a, b) for f in (operator.floordiv, operator.mod))
)


@_lowers(intrinsics.surely_has_length)
def _surely_has_length(lowering: Expressions, x: Value, axis: int, length: int) -> bool:
    return isinstance(x, Var) and bool(x.type.ndim) and lowering.inputs.settles(x.type.dims[axis], length)


@_lowers(print)
def _print(lowering: Expressions, *args: Value, **kwargs: Value) -> None:
    if any(isinstance(arg, Record | Run) for arg in args):
        lowering.refuse("it prints an object")
    lowering.builder.perform(
        print, *lowering.operand(args), **{k: lowering.operand(v) for k, v in kwargs.items()}
    )


@_lowers(range)
def _range(lowering: Expressions, *bounds: Value) -> Value:
    if is_constant(bounds):
        return lowering.fold(range, *bounds)
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return Run(lowering.operand((start, stop, step)))


@_lowers(dict)
def _dict(lowering: Expressions, pairs: Value = (), /, **more: Value) -> Value:
    if isinstance(pairs, DictValue):
        return DictValue(Cell(lowering.contents(pairs) | more))
    unpacked = [lowering.unpack(pair, 2) for pair in lowering.items(pairs)]
    return DictValue(Cell({lowering.key(key): value for key, value in unpacked} | more))


def _walked(lowering: Expressions, iterable: Value) -> tuple[Value, ...] | Run:
    """The items of something that an iterator reads lazily, so that a list must not change meanwhile."""
    if isinstance(iterable, ListValue):
        iterable.walked = True
    return lowering.sequence(iterable)


@_lowers(enumerate)
def _enumerate(lowering: Expressions, iterable: Value, start: Value = 0) -> Value:
    def counted(position: Value) -> Value:
        return position if start == 0 else lowering.binary(operator.add, position, start)

    items = _walked(lowering, iterable)
    if isinstance(items, tuple):
        return OneShot(Cell(tuple((counted(i), item) for i, item in enumerate(items))))
    nth = lowering.nth(items)
    return OneShot(Cell(Run((0, lowering.count(items), 1), lambda i: (counted(i), nth(i)))))


@_lowers(zip)
def _zip(lowering: Expressions, *iterables: Value, strict: Value = False) -> Value:
    if sum(isinstance(iterable, OneShot) for iterable in iterables) > len(
        {id(x) for x in iterables if type(x) is OneShot}
    ):
        lowering.refuse("it zips an iterator with itself")
    sequences = [_walked(lowering, iterable) for iterable in iterables]
    counts = [len(items) if isinstance(items, tuple) else lowering.count(items) for items in sequences]
    getters = [items.__getitem__ if isinstance(items, tuple) else lowering.nth(items) for items in sequences]
    known = [count for count in counts if isinstance(count, int)]
    count = (
        min(known)
        if known and (strict or len(known) == len(counts))
        else _extreme(min, lowering, tuple(counts))
    )
    for other in counts if strict else ():
        message = "zip() arguments have different lengths"
        unequal = lowering.truth(lowering.binary(operator.ne, other, count))
        lowering.branch(unequal, lambda message=message: lowering.throw(ValueError, message), lambda: None)  # type: ignore[misc]
    if any(isinstance(items, tuple) for items in sequences):
        if isinstance(count, Var):
            return Lazy(functools.partial(_each_below, lowering, count, min(known), getters))
        return OneShot(Cell(Run((0, count, 1), lambda i: tuple(get(lowering.key(i)) for get in getters))))
    return OneShot(Cell(Run((0, count, 1), lambda i: tuple(get(i) for get in getters))))


def _each_below(lowering: Expressions, count: Var, most: int, getters: list[Callee], consume: Callee) -> None:
    """Unrolls a `zip` of which only some sequences have a known length."""
    for i in range(most):
        is_there = lowering.binary(operator.lt, i, count)
        lowering.branch(is_there, lambda i=i: consume(tuple(get(i) for get in getters)), lambda: None)  # type: ignore[misc]


@_lowers(np.ndindex)
def _ndindex(lowering: Expressions, *shape: Value) -> Value:
    lengths = items_of(shape[0]) if len(shape) == 1 and items_of(shape[0]) is not None else shape
    assert lengths is not None
    if not all(type_of(length).is_integer for length in lengths):
        return NotImplemented

    def run(consume: Callee, index: tuple[Value, ...] = ()) -> None:
        if len(index) == len(lengths):
            consume(index)
        else:
            lowering.each(
                Run((0, lengths[len(index)], 1)), lambda i: run(consume, (*index, i)), Cell(True), []
            )

    return Lazy(run)


class _Found(Exception):
    pass


@_lowers(next)
def _next(lowering: Expressions, items: Value) -> Value:
    depth = lowering.runtime_depth

    def stop(item: Value) -> None:
        if lowering.runtime_depth != depth:
            lowering.refuse("which item comes first is known only at run time")
        raise _Found(item)

    try:
        if isinstance(items, Lazy):
            items.run(stop)
    except _Found as found:
        return found.args[0]
    return NotImplemented


@_lowers(reversed)
def _reversed(lowering: Expressions, iterable: Value) -> Value:
    items = _walked(lowering, iterable)
    if isinstance(items, tuple):
        return OneShot(Cell(items[::-1]))
    start, stop, step = items.bounds
    if step == 1:
        first, end = (lowering.binary(operator.sub, bound, 1) for bound in (stop, start))
        return OneShot(Cell(Run((first, end, -1), items.item)))
    return OneShot(
        Cell(Run((lowering.binary(operator.sub, lowering.count(items), 1), -1, -1), lowering.nth(items)))
    )


def _combinatorial(function: Callee) -> None:
    def handler(lowering: Expressions, *args: Value, **kwargs: Value) -> Value:
        operands = [arg if type(arg) is int else lowering.items(arg) for arg in args]
        return OneShot(Cell(lowering.fold(lambda: tuple(function(*operands, **kwargs)))))

    _lowers(function)(handler)


for _function in (itertools.combinations, itertools.permutations, itertools.product, itertools.pairwise):
    _combinatorial(_function)


@_lowers(sorted)
def _sorted(lowering: Expressions, iterable: Value, *, reverse: Value = False) -> Value:
    return lowering.fold(sorted, lowering.key(lowering.items(iterable)), reverse=lowering.key(reverse))


@_lowers(sum)
def _sum(lowering: Expressions, iterable: Value, start: Value = 0) -> Value:
    if isinstance(iterable, Var) and iterable.type.ndim and start == 0:
        return lowering.apply(np.sum, iterable, axis=0)
    total = Cell(start, "total")

    def add(item: Value) -> None:
        lowering.write(total, lowering.binary(operator.add, lowering.read(total), item))

    lowering.each(iterable, add, Cell(True), [total])
    return lowering.read(total)


@_lowers(functools.reduce)
def _reduce(lowering: Expressions, function: Value, iterable: Value, *initial: Value) -> Value:
    first, *rest = (*initial, *lowering.items(iterable)) or lowering.refuse("it raises TypeError")
    return functools.reduce(lambda a, b: lowering.call(function, [a, b], {}), rest, first)


def _extreme(function: Callee, lowering: Expressions, *args: Value) -> Value:
    items = lowering.items(args[0]) if len(args) == 1 else args
    if is_constant(items):
        return lowering.fold(function, items)
    if not all(is_number(item) and not type_of(item).is_array for item in items):
        lowering.refuse("it compares things that are not numbers")
    return functools.reduce(lambda a, b: lowering.apply(function, a, b), items)


_lowers(min)(lambda lowering, *args: _extreme(min, lowering, *args))
_lowers(max)(lambda lowering, *args: _extreme(max, lowering, *args))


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


@_lowers(isinstance)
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


@_lowers(type)
def _type(lowering: Expressions, value: Value) -> Value:
    classes = _classes(value)
    return classes[0] if classes and len(classes) == 1 else NotImplemented


@_lowers(callable)
def _callable(lowering: Expressions, value: Value) -> Value:
    classes = _classes(value)
    return any("__call__" in vars(base) for base in classes[0].__mro__) if classes else NotImplemented


@_lowers(getattr)
def _getattr(lowering: Expressions, value: Value, name: Value, *default: Value) -> Value:
    if not default or _hasattr(lowering, value, name):
        return lowering.get_attribute(value, lowering.key(name))
    return default[0]


@_lowers(hasattr)
def _hasattr(lowering: Expressions, value: Value, name: Value) -> Value:
    if isinstance(value, ObjectValue):
        if isinstance(value.cell(lowering.key(name)).value, MaybeBound):
            lowering.refuse(f"whether `{name}` is set is known only at run time")
        return lowering.find_attribute(value, name) is not UNBOUND
    answers = {hasattr(cls, lowering.key(name)) for cls in _classes(value) or ()}
    return answers.pop() if len(answers) == 1 else lowering.refuse("this class is known only at run time")


_lowers(setattr)(
    lambda lowering, target, name, value: lowering.set_attribute(target, lowering.key(name), value)
)


def _numeric(lowering: Expressions, x: Value) -> Value:
    return lowering.apply(np.array, x) if items_of(x) is not None else lowering.operand(x)


_lowers(np.shape)(lambda lowering, x: lowering.shape(_numeric(lowering, x)))


@_lowers(np.ndim)
def _ndim(lowering: Expressions, x: Value) -> Value:
    ndim = type_of(_numeric(lowering, x)).ndim
    return NotImplemented if ndim is None else ndim


@_lowers(np.size)
def _size(lowering: Expressions, x: Value) -> Value:
    shape = type_of(_numeric(lowering, x)).shape
    fixed = isinstance(shape, tuple) and all(isinstance(dim, int) for dim in shape)
    return math.prod(shape) if fixed else NotImplemented


@_lowers(np.isscalar)
def _isscalar(lowering: Expressions, x: Value) -> Value:
    own = type_of(x)
    return (
        own.is_scalar
        if own.is_scalar or own.is_array
        else False
        if items_of(x) is not None
        else NotImplemented
    )


@_lowers(np.result_type)
def _result_type(lowering: Expressions, *args: Value) -> Value:
    dtype = promote(map(type_of, args)) if all(map(is_number, args)) else None
    return NotImplemented if dtype is None else dtype


@_lowers(np.iscomplexobj)
def _iscomplexobj(lowering: Expressions, x: Value) -> Value:
    if type_of(x).dtype is not None:
        return type_of(x).has_dtype("c")
    return False if lowering.all_real and isinstance(x, Var) else NotImplemented


@_lowers(np.asarray, np.asanyarray)
def _asarray(lowering: Expressions, a: Value, dtype: Value = None) -> Value:
    own = type_of(a)
    if own.is_array and (
        dtype is None or (is_constant(dtype) and own.is_known and own.dtype == np.dtype(dtype))
    ):
        return a
    return NotImplemented


def _list_method(lowering: Expressions, receiver: ListValue, name: str, args: list[Value]) -> Value:
    if name == "append" and len(args) == 1:
        return lowering.append(receiver, args[0])
    items = list(lowering.contents(receiver))
    if name == "copy":
        return ListValue(Cell(tuple(items)))
    if name == "extend":
        args = [lowering.items(args[0])]
    elif name in ("insert", "pop"):
        lowering.key(tuple(args[:1]))
    elif name not in ("append", "reverse", "clear"):
        lowering.key((*items, *args))
    result = lowering.fold(getattr(items, name), *args)
    if name not in ("index", "count"):
        lowering.change(receiver, tuple(items))
    return result


def _dict_method(
    lowering: Expressions, receiver: DictValue, name: str, args: list[Value], kwargs: Any
) -> Value:
    items = dict(lowering.contents(receiver))
    if name in ("keys", "values", "items"):
        receiver.walked = True
        return tuple(getattr(items, name)())
    if name == "copy":
        return DictValue(Cell(items))
    if name == "update":
        args, kwargs = [lowering.contents(_dict(lowering, *args, **kwargs))], {}
    else:
        lowering.key(tuple(args[:1]))
    result = lowering.fold(getattr(items, name), *args, **kwargs)
    if name != "get":
        lowering.change(receiver, items)
    return result


def call_container_method(
    lowering: Expressions, receiver: Value, name: str, args: list[Value], kwargs: dict[str, Value]
) -> Value:
    if isinstance(receiver, ListValue) and not kwargs and hasattr(list, name):
        return _list_method(lowering, receiver, name, args)
    if isinstance(receiver, DictValue) and hasattr(dict, name):
        return _dict_method(lowering, receiver, name, args, kwargs)
    if not is_constant((receiver, *args, *kwargs.values())):
        lowering.refuse(f"the method `{name}` is resolved only at run time")
    return lowering.fold(lambda: getattr(receiver, name)(*args, **kwargs))
