"""Arithmetic, indexing and library calls on lowered values."""

from __future__ import annotations

import enum
import functools
import inspect
import operator
from dataclasses import replace
from types import BuiltinFunctionType, FunctionType, ModuleType

import numpy as np

from adgen.analysis import traits
from adgen.frontend.state import NeedsUnrolling, State, is_number
from adgen.frontend.values import Cell, DictValue, ListValue, Method, ObjectValue, Record, Run, Value
from adgen.ir import intrinsics
from adgen.ir.nodes import Alias, Callee, Operand, Var, type_of, variables
from adgen.ir.types import BOOL, Kind, Type, other
from adgen.rules.registry import CONSTANTS, PRIMITIVES

_CONSTANT = (int, float, complex, str, bytes, type(None), type(...), range, np.generic, np.dtype, enum.Enum)
_FIXED = (*_CONSTANT, type, ModuleType, np.ufunc, BuiltinFunctionType, FunctionType, frozenset)
_TAKES_SEQUENCES = (np.array, np.asarray, np.asanyarray, np.concatenate, np.stack)
MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}


def is_constant(value: Value) -> bool:
    """Whether it is a Python object that is fixed at compile time."""
    if type(value) is tuple:
        return all(map(is_constant, value))
    if type(value) is slice:
        return is_constant((value.start, value.stop, value.step))
    return isinstance(value, _FIXED) or (callable(value) and traits.is_pure_library_function(value))


def items_of(value: Value) -> tuple[Value, ...] | None:
    """The items of a list or tuple whose length is known."""
    if isinstance(value, ListValue) and type(value.cell.value) is tuple:
        return value.cell.value
    return value.items if isinstance(value, Record) else value if type(value) is tuple else None


class Operations(State):
    internal = False  # whether the code being lowered is one of adgen's rules
    all_real = False  # whether values of unknown dtype are known not to be complex

    def call(self, callee: Value, args: list[Value], kwargs: dict[str, Value]) -> Value:
        raise NotImplementedError

    def special_method(self, receiver: Value, name: str) -> Value | None:
        raise NotImplementedError

    def contents(self, container: ListValue | DictValue) -> Value:
        if type(container.cell.value) not in (tuple, dict):
            error = self.refusal("this container's length or keys are known only at run time", NeedsUnrolling)
            error.container = container
            raise error
        return container.cell.value

    def change(self, container: ListValue | DictValue, contents: Value) -> None:
        if container.external:
            self.refuse("it changes a list or dict of the caller's")
        if container.walked:
            self.refuse("it changes a list or dict that an iterator may be reading")
        self.write(container.cell, contents)

    def operand(self, value: Value) -> Operand:
        """The value as generated code can spell it."""
        if isinstance(value, Var) or is_constant(value):
            return value
        if type(value) is tuple:
            return tuple(map(self.operand, value))
        if isinstance(value, Record):
            return self.operand(value.items)
        if isinstance(value, ListValue):
            return list(self.operand(self.contents(value)))
        if isinstance(value, DictValue):
            return {key: self.operand(item) for key, item in self.contents(value).items()}
        if isinstance(value, slice):
            return slice(*self.operand((value.start, value.stop, value.step)))
        if isinstance(value, Run) and value.item is None:
            return self.builder.emit(
                np.arange, *(value.bounds[1:2] if value.bounds[::2] == (0, 1) else value.bounds)
            )
        if isinstance(value, Method):
            self.refuse(f"the attribute `{value.name}` is resolved only at run time")
        self.refuse("it passes an object or a function to a library call")

    def value(self, operand: Operand) -> Value:
        """The inverse of `operand`."""
        if type(operand) is list:
            return ListValue(Cell(tuple(map(self.value, operand))))
        return tuple(map(self.value, operand)) if type(operand) is tuple else operand

    def fold(self, function: Callee, *args: Value, **kwargs: Value) -> Value:
        try:
            return self.value(function(*args, **kwargs))
        except Exception as error:
            self.refuse(f"it raises {type(error).__name__}")

    def apply(self, function: Callee, *args: Value, **kwargs: Value) -> Value:
        """Emits a call of a function that has no effects."""
        operands = tuple(map(self.operand, args))
        keywords = {name: self.operand(value) for name, value in kwargs.items()}
        if any(var.type.cls is str for var in variables((operands, keywords))):
            self.refuse("it computes with text, which may spell a number")
        primitive = PRIMITIVES.get(function)
        bound = primitive.bind(operands, keywords) if primitive else None
        results = None
        if primitive and bound:
            if function not in _TAKES_SEQUENCES:
                for name, operand in bound.arguments.items():
                    is_variadic = bound.signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
                    if (
                        primitive.differentiates(name)
                        and type_of(operand).cls in (list, tuple)
                        and not is_variadic
                    ):
                        bound.arguments[name] = self.apply(np.array, self.value(operand))
                names = list(bound.signature.parameters)
                operands = bound.args[: len(operands)]
                keywords = {
                    name: bound.arguments[name] if name in names else keywords[name] for name in keywords
                }
            results = primitive.results(*operands, **keywords) if primitive.results else None
        out = self.builder.call(function, operands, keywords)
        assert out.op
        op, items = out.op, out.type.items
        if results not in (None, 1) or (isinstance(items, tuple) and function is not operator.getitem):
            results = results or out.type.cls
            count = results if isinstance(results, int) else len(getattr(results, "_fields", items))  # type: ignore[arg-type]
            types = (
                items if isinstance(items, tuple) else [Type(Kind.NUMPY | Kind.ARRAY) for _ in range(count)]
            )
            op.outs, op.unpacks = [Var(own, op=op) for own in types], True
        if function not in CONSTANTS and any(var in self.varied for var in op.operands()):
            self.varied.update(var for var in op.outs if var.type.may_be_inexact)
        if not op.unpacks:
            return out
        if hasattr(results, "_fields"):
            return Record(results, tuple(op.outs))
        return self.value(op.outs) if results is list else tuple(op.outs)

    def call_library(self, function: Callee, args: list[Value], kwargs: dict[str, Value]) -> Value:
        if isinstance(function, np.ufunc) and len(args) == function.nin + 1:
            args, kwargs = args[:-1], {**kwargs, "out": args[-1]}
        kwargs = dict(kwargs)
        target = kwargs.pop("out", None)
        if target is not None and not (
            isinstance(function, np.ufunc) and isinstance(target, Var) and not kwargs
        ):
            self.refuse("it passes `out`")
        if any(
            name.startswith("overwrite") or name in ("copy", "output") for name in kwargs
        ) or _may_pass_out(function, args):
            self.refuse("this call may write to its arguments")
        result = self.apply(function, *args, **kwargs)
        if target is None:
            return result
        self._store_computed(target, ..., result)
        return target

    def truth(self, value: Value) -> Operand:
        if isinstance(value, Var):
            return (
                value
                if value.type.is_scalar and value.type.has_dtype("b")
                else self.builder.emit(bool, value)
            )
        if isinstance(value, ListValue | DictValue):
            return bool(self.contents(value))
        if (items := items_of(value)) is not None:
            return bool(items)
        if isinstance(value, Run) or any(
            self.special_method(value, name) for name in ("__bool__", "__len__")
        ):
            self.refuse("its truth is known only at run time")
        return bool(value)

    def negate(self, flag: Operand) -> Operand:
        return self.builder.emit(operator.not_, flag) if isinstance(flag, Var) else not flag

    def unary(self, function: Callee, value: Value) -> Value:
        if method := self.special_method(value, f"__{function.__name__}__"):
            return self.call(method, [], {})
        return self.fold(function, value) if is_constant(value) else self.apply(function, value)

    def binary(self, function: Callee, a: Value, b: Value) -> Value:
        if isinstance(a, ObjectValue | Record) or isinstance(b, ObjectValue | Record):
            return self._overloaded(function.__name__.rstrip("_"), a, b)
        if is_constant(a) and is_constant(b):
            result = self.fold(function, a, b)
            # `2 * np.pi` reads better than its value.
            if self.internal or not isinstance(result, float | complex):
                return result
        if self.internal and function is operator.add and type(a) is int and a == 0 and type_of(b).is_integer:
            return b
        if function is operator.mod and isinstance(a, str):
            return self.builder.append(function, (a, self.operand(b)), {}, [other(str)]).out
        left, right = items_of(a), items_of(b)
        if (left is not None or right is not None) and not any(type_of(x).is_array for x in (a, b)):
            return self._on_sequences(function, a, b)
        if isinstance(a, str) and function not in traits.COMPARISONS:
            self.refuse("it computes with text")
        a, b = (
            self.apply(np.array, x) if items_of(x) is not None and not isinstance(a, str) else x
            for x in (a, b)
        )
        if function is not operator.matmul and any(
            type_of(x).items is not None for x in (a, b) if type(x) is Var
        ):
            self.refuse("it computes with a list whose length is known only at run time")
        return self.apply(function, a, b)

    def _overloaded(self, name: str, a: Value, b: Value) -> Value:
        method, operand = self.special_method(a, f"__{name}__"), b
        if method is None and is_number(a) and type_of(a).kind is Kind.PYTHON:
            method, operand = self.special_method(b, f"__{MIRRORED.get(name, 'r' + name)}__"), a
        overridden = all(isinstance(x, ObjectValue) for x in (a, b)) and a.cls in b.cls.__mro__[1:]
        if method is None or overridden or (result := self.call(method, [operand], {})) is NotImplemented:
            self.refuse("this operator is resolved only at run time")
        return result

    def _equal(self, a: Value, b: Value) -> Operand:
        return self.truth(self.binary(operator.eq, a, b))

    def _on_sequences(self, function: Callee, a: Value, b: Value) -> Value:
        left, right = items_of(a), items_of(b)
        if function in (operator.eq, operator.ne) and left is not None and right is not None:
            equal: Operand = type(a) is type(b) and len(left) == len(right)
            for x, y in zip(left, right, strict=False):
                equal = self.choose(equal, functools.partial(self._equal, x, y), lambda: False)
            return equal if function is operator.eq else self.negate(equal)
        if function is operator.add and type(a) is type(b):
            items = left + right  # type: ignore[operator]
        elif function is operator.mul and int in (type(a), type(b)):
            items = operator.mul(a if left is None else left, b if right is None else right)
        else:
            self.refuse("this operation on a list or tuple is resolved only at run time")
        return ListValue(Cell(items)) if ListValue in (type(a), type(b)) else items

    def is_same_object(self, a: Value, b: Value) -> Value:
        if not isinstance(a, Var) and not isinstance(b, Var):
            return a is b
        var, constant = (a, b) if isinstance(a, Var) else (b, a)
        if constant is not None and type(constant) is not bool:
            self.refuse("it compares the identity of numbers or arrays")
        if var.type.kind is Kind.ANY or (constant is not None and var.type.kind != Kind.ARRAY):
            return self.builder.emit(operator.is_, var, constant)
        return False

    def contains(self, container: Value, item: Value) -> Value:
        if isinstance(container, DictValue):
            return self.key(item) in self.contents(container)
        if is_constant(container) and is_constant(item):
            return self.fold(operator.contains, container, item)
        if (items := items_of(container)) is not None and is_constant(items) and is_constant(item):
            return item in items
        if method := self.special_method(container, "__contains__"):
            return self.truth(self.call(method, [item], {}))
        return self.builder.append(operator.contains, self.operand((container, item)), {}, [BOOL]).out

    def key(self, value: Value) -> Value:
        if not is_constant(value):
            self.refuse("this key or position is known only at run time", NeedsUnrolling)
        return value

    def get_item(self, container: Value, index: Value) -> Value:
        if isinstance(container, Var):
            if isinstance(container.type.items, tuple):
                index = self.key(index)
            return self.apply(operator.getitem, container, index)
        if method := self.special_method(container, "__getitem__"):
            return self.call(method, [index], {})
        if isinstance(container, DictValue):
            return self.fold(operator.getitem, self.contents(container), self.key(index))
        if isinstance(container, ListValue):
            item = self.fold(operator.getitem, self.contents(container), self.key(index))
            return ListValue(Cell(item)) if isinstance(index, slice) else item
        if (items := items_of(container)) is not None:
            return self.fold(operator.getitem, items, self.key(index))
        if container is np.s_:
            return index
        if container is np.mgrid and not any(var in self.varied for var in variables(self.operand(index))):
            return self.apply(intrinsics.mesh, index)
        if isinstance(container, str | range):
            return self.fold(operator.getitem, container, self.key(index))
        self.refuse("this subscript is resolved only at run time")

    def set_item(self, container: Value, index: Value, value: Value) -> None:
        if isinstance(container, DictValue):
            self.change(container, {**self.contents(container), self.key(index): value})
        elif isinstance(container, ListValue) and type(self.key(index)) is int:
            items = list(self.contents(container))
            self.fold(operator.setitem, items, index, value)
            self.change(container, tuple(items))
        elif method := self.special_method(container, "__setitem__"):
            self.call(method, [index, value], {})
        else:
            self.store(operator.setitem, container, index, value)

    def store(self, function: Callee, target: Value, index: Value, value: Value) -> None:
        if not isinstance(target, Var) or target.type.kind is Kind.OTHER or target.type.has_dtype("OV"):
            self.refuse("this store is resolved only at run time")
        if items_of(value) is not None:
            value = self.apply(np.array, value)
        self.builder.perform(function, *self.operand((target, index, value)))
        if target.type.may_be_inexact and any(var in self.varied for var in variables(value)):
            view: Operand = target
            while isinstance(view, Var):
                self.varied.add(view)
                view = view.op.args[0] if view.op and view.op.alias is not Alias.FRESH else None

    def _store_computed(self, target: Var, index: Value, value: Value) -> None:
        """Stores a ufunc's result, which NumPy will not cast to a narrower kind."""
        source, destination = type_of(value).dtype, target.type.dtype
        if (
            source is not None
            and destination is not None
            and not np.can_cast(source, destination, "same_kind")
        ):
            self.refuse("it raises TypeError")
        self.store(operator.setitem, target, index, value)

    def update_item(
        self, function: Callee, target: Var, index: Value, current: Var | None, value: Value
    ) -> None:
        """`target[index] op= value` on an array. `current` is `target[index]`, if it has been read."""
        if function in (operator.add, operator.sub) and current is None:
            self.store(
                intrinsics.add_to if function is operator.add else intrinsics.subtract_from,
                target,
                index,
                value,
            )
            return
        current = current or (target if index is ... else self.get_item(target, index))
        result = self.binary(function, current, value)
        if current.type.is_scalar:
            self.store(operator.setitem, target, index, result)
        else:
            self._store_computed(target, index, result)

    def update(self, in_place: Callee, current: Value, value: Value) -> Value:
        """`current op= value`, giving the value to assign."""
        function = traits.IN_PLACE[in_place]
        if method := self.special_method(current, f"__{in_place.__name__}__"):
            return self.call(method, [value], {})
        if isinstance(current, ListValue):
            if function is not operator.add or (items := items_of(value)) is None:
                self.refuse("this list's length is known only at run time")
            self.change(current, self.contents(current) + items)
            return current
        if not isinstance(current, Var) or Kind.ARRAY not in current.type.kind:
            return self.binary(function, current, value)
        if current.type.is_array:
            self.update_item(function, current, ..., None, value)
            return current
        # It rebinds a scalar and changes an array. Aliasing decides later whether the two can differ.
        result = self.binary(function, current, value)
        result.op.function = in_place
        result.type = replace(result.type, kind=result.type.kind | current.type.kind & Kind.NUMERIC)
        return result


def _may_pass_out(function: Callee, args: list[Value]) -> bool:
    primitive = PRIMITIVES.get(function)
    if (
        len(args) < 2
        or isinstance(function, np.ufunc | type)
        or (primitive and primitive.bind(tuple(args), {}))
    ):
        return False
    try:
        names = list(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return len(args) > 2 and function not in CONSTANTS and function is not np.arange
    return any(
        name in ("out", "output", "copy") or name.startswith("overwrite") for name in names[: len(args)]
    ) and not any(p.kind is p.VAR_POSITIONAL for p in inspect.signature(function).parameters.values())
