"""Walks lowered arguments and results, to find their leaves and to build derivatives that mirror them."""

from collections.abc import Callable

from adgen.errors import NotStatic
from adgen.frontend.inputs import attributes_of
from adgen.frontend.lowering import Lowering
from adgen.frontend.operations import items_of
from adgen.frontend.values import DictValue, ListValue, ObjectValue, Record, Value
from adgen.ir.nodes import Operand, Var, type_of
from adgen.ir.types import Kind, other
from adgen.runtime import helpers


def is_float_leaf(value: Value) -> bool:
    own = type_of(value)
    if own.kind is Kind.OTHER:
        return isinstance(value, Var) and own.items is not None and own.may_be_inexact
    return own.dtype is None or own.has_dtype("fc")


class Tree:
    """An argument as it is on entry, or a result."""

    def __init__(self, lowering: Lowering, value: Value, above: tuple[Value, ...] = ()) -> None:
        self.value = value
        self.children: dict[str, tuple[Value, Tree]] = {}  # by the Python suffix that reaches each
        parts: list[tuple[str, Value, Value]] = []
        if isinstance(value, ObjectValue):
            if value.handle is None or value in above:
                raise NotStatic("it returns an object, or is given one that contains itself")
            inputs = lowering.inputs
            _, path, thing = next(entry for entry in inputs.objects.values() if entry[0] is value)
            names = list(attributes_of(thing))
            inputs.guard(f"[*{inputs.keep(attributes_of)}({path})] == {inputs.keep(names, 'attributes')}")
            parts = [(f".{name}", name, value.cell(name).value) for name in names]
        elif isinstance(value, DictValue):
            parts = [(f"[{key!r}]", key, item) for key, item in lowering.contents(value).items()]
        elif (items := items_of(value)) is not None:
            parts = [(f"[{i}]", i, item) for i, item in enumerate(items)]
        for suffix, key, item in parts:
            self.children[suffix] = key, Tree(lowering, item, (*above, value))

    def leaves(self, path: str = "") -> list[tuple[str, Operand]]:
        found = [leaf for suffix, (_, child) in self.children.items() for leaf in child.leaves(path + suffix)]
        return [(path, self.value)] if is_float_leaf(self.value) else found

    def mirror(
        self, lowering: Lowering, leaf: Callable[[Operand], Operand], made: dict[Value, Var]
    ) -> Operand:
        """The same structure with `leaf` applied to each float, and None elsewhere."""
        value = self.value
        if is_float_leaf(value):
            return leaf(value)
        if isinstance(value, ObjectValue) and value in made:
            return made[value]
        parts = {key: child.mirror(lowering, leaf, made) for key, child in self.children.values()}
        if isinstance(value, ObjectValue | Record):
            made[value] = lowering.builder.append(
                helpers.rebuild, (value.cls, parts), {}, [other(value.cls)]
            ).out
            return made[value]
        if isinstance(value, DictValue):
            return parts
        return (
            list(parts.values())
            if isinstance(value, ListValue)
            else tuple(parts.values())
            if type(value) is tuple
            else None
        )
