"""Python's built-in functions and iterators."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import Any

import numpy as np

from adgen.analysis import traits
from adgen.frontend.expressions import Expressions
from adgen.frontend.handlers import BUILTINS, lowers
from adgen.frontend.operations import is_constant, items_of
from adgen.frontend.state import is_number
from adgen.frontend.values import (
    Bound,
    Cell,
    Lazy,
    ListValue,
    OneShot,
    Record,
    Run,
    Super,
    Value,
)
from adgen.ir import intrinsics
from adgen.ir.nodes import Callee, Var, type_of
from adgen.rules.products import matrix_product
from adgen.runtime import helpers


def _fold_constants(function: Callee) -> None:
    def handler(lowering: Expressions, *args: Value, **kwargs: Value) -> Value:
        constant = is_constant((*args, *kwargs.values()))
        return lowering.fold(function, *args, **kwargs) if constant else NotImplemented

    lowers(function)(handler)


_function: Any
for _function in (int, float, complex, str, repr, round, np.dtype, np.finfo, np.iinfo):
    _fold_constants(_function)
for _function in (math.factorial, math.comb, math.floor, math.ceil, np.issubdtype, np.can_cast):
    _fold_constants(_function)
for _function in {*traits.IN_PLACE.values(), *traits.COMPARISONS}:
    lowers(_function)(lambda lowering, a, b, *, function=_function: lowering.binary(function, a, b))
for _function in traits.IN_PLACE:
    lowers(_function)(lambda lowering, a, b, *, function=_function: lowering.update(function, a, b))


def _fold_in_rules(function: Callee) -> None:
    """The user's `math.log(2)` reads better than its value, but a rule's is best computed once."""

    def handler(lowering: Expressions, x: Value) -> Value:
        return lowering.fold(function, x) if lowering.internal and is_constant(x) else NotImplemented

    lowers(function)(handler)


_fold_in_rules(math.log)
_fold_in_rules(math.sqrt)
lowers(len)(lambda lowering, x: lowering.length(x))
lowers(bool)(lambda lowering, x: lowering.truth(x))
lowers(abs)(lambda lowering, x: lowering.unary(abs, x))
lowers(pow)(lambda lowering, x, y: lowering.binary(operator.pow, x, y))
lowers(slice)(lambda lowering, *parts: slice(*parts))
lowers(super)(lambda lowering, cls, receiver: Super(cls, receiver))
lowers(operator.getitem)(lambda lowering, x, index: lowering.get_item(x, index))
lowers(operator.setitem)(lambda lowering, x, index, value: lowering.set_item(x, index, value))
lowers(helpers.scatter_add)(lambda lowering, *operands: lowering.store(helpers.scatter_add, *operands))
lowers(functools.partial)(lambda lowering, function, /, *args, **kwargs: Bound(function, args, kwargs))
lowers(list)(lambda lowering, items=(): lowering.listed(items))
lowers(tuple)(lambda lowering, items=(): lowering.items(items))
lowers(divmod)(
    lambda lowering, a, b: tuple(lowering.binary(f, a, b) for f in (operator.floordiv, operator.mod))
)


@lowers(intrinsics.surely_has_length)
def _surely_has_length(lowering: Expressions, x: Value, axis: int, length: int) -> bool:
    return isinstance(x, Var) and bool(x.type.ndim) and lowering.inputs.settles(x.type.dims[axis], length)


@lowers(print)
def _print(lowering: Expressions, *args: Value, **kwargs: Value) -> None:
    if any(isinstance(arg, Record | Run) for arg in args):
        lowering.refuse("it prints an object")
    lowering.builder.perform(
        print, *lowering.operand(args), **{k: lowering.operand(v) for k, v in kwargs.items()}
    )


@lowers(range)
def _range(lowering: Expressions, *bounds: Value) -> Value:
    if is_constant(bounds):
        return lowering.fold(range, *bounds)
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return Run(lowering.operand((start, stop, step)))


def _walked(lowering: Expressions, iterable: Value) -> tuple[Value, ...] | Run:
    """The items of something that an iterator reads lazily, so that a list must not change meanwhile."""
    if isinstance(iterable, ListValue):
        iterable.walked = True
    return lowering.sequence(iterable)


@lowers(enumerate)
def _enumerate(lowering: Expressions, iterable: Value, start: Value = 0) -> Value:
    def counted(position: Value) -> Value:
        return position if start == 0 else lowering.binary(operator.add, position, start)

    items = _walked(lowering, iterable)
    if isinstance(items, tuple):
        return OneShot(Cell(tuple((counted(i), item) for i, item in enumerate(items))))
    nth = lowering.nth(items)
    return OneShot(Cell(Run((0, lowering.count(items), 1), lambda i: (counted(i), nth(i)))))


@lowers(zip)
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


@lowers(np.ndindex)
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


@lowers(next)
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


@lowers(reversed)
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

    lowers(function)(handler)


for _function in (itertools.combinations, itertools.permutations, itertools.product, itertools.pairwise):
    _combinatorial(_function)


@lowers(sorted)
def _sorted(lowering: Expressions, iterable: Value, *, reverse: Value = False) -> Value:
    return lowering.fold(sorted, lowering.key(lowering.items(iterable)), reverse=lowering.key(reverse))


@lowers(sum)
def _sum(lowering: Expressions, iterable: Value, start: Value = 0) -> Value:
    if isinstance(iterable, Var) and iterable.type.ndim and start == 0:
        return lowering.apply(np.sum, iterable, axis=0)
    total = Cell(start, "total")

    def add(item: Value) -> None:
        lowering.write(total, lowering.binary(operator.add, lowering.read(total), item))

    lowering.each(iterable, add, Cell(True), [total])
    return lowering.read(total)


@lowers(functools.reduce)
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


lowers(min)(lambda lowering, *args: _extreme(min, lowering, *args))
lowers(max)(lambda lowering, *args: _extreme(max, lowering, *args))
# The helper is for rules that are called. One that is inlined gets the operator.
BUILTINS[matrix_product] = lambda lowering, args, _: lowering.binary(operator.matmul, *args)
