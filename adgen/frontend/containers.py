"""The methods of lists, dicts and constants, which run at compile time."""

from __future__ import annotations

from typing import Any

from adgen.frontend.expressions import Expressions
from adgen.frontend.handlers import lowers
from adgen.frontend.operations import is_constant
from adgen.frontend.values import (
    Cell,
    DictValue,
    ListValue,
    Value,
)


@lowers(dict)
def _dict(lowering: Expressions, pairs: Value = (), /, **more: Value) -> Value:
    if isinstance(pairs, DictValue):
        return DictValue(Cell(lowering.contents(pairs) | more))
    unpacked = [lowering.unpack(pair, 2) for pair in lowering.items(pairs)]
    return DictValue(Cell({lowering.key(key): value for key, value in unpacked} | more))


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
