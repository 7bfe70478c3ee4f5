"""What an expression can stand for while it is lowered.

A value is an operand of the IR, a Python object that is fixed for this specialisation (a module, a class,
a function), or one of the classes here. Lists, dicts and objects exist only at compile time: their
contents sit in cells, as variables do, so one mechanism carries them all through branches and loops.
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable
from dataclasses import field
from typing import Any, Protocol

from adgen.frontend.source import FunctionNode
from adgen.ir.nodes import Operand, Var
from adgen.ir.origin import SourceFile
from adgen.structs import busy_struct, struct

Value = Any
clock = itertools.count(1)


class Marker:
    """Stands in a cell that holds no value."""


UNBOUND = Marker()
UNUSED = Marker()  # never read on this path, so any value will do
CONFLICT = Marker()  # differs between paths in more than its numbers


@struct
class MaybeBound:
    value: Value
    bound: Operand


@busy_struct
class Cell:
    value: Value = UNBOUND
    name: str = ""
    born: int = field(default_factory=lambda: next(clock))


@struct
class ListValue:
    cell: Cell  # holds a tuple, unless it grows at run time
    external: bool = False  # the caller can see it
    walked: bool = False  # an iterator may still be reading it
    name: str = ""


@struct
class DictValue:
    cell: Cell  # holds a dict, which is replaced rather than changed
    external: bool = False
    walked: bool = False


@struct
class ObjectValue:
    cls: type
    cells: dict[str, Cell] = field(default_factory=dict)
    born: int = field(default_factory=lambda: next(clock))
    handle: Var | None = None  # the real object, if the caller can see it
    load: Callable[[str], Value] | None = None  # reads one of the real object's own attributes
    is_mirror: bool = False  # it is a derivative, which only has the shape of such an object

    def cell(self, name: str) -> Cell:
        if name not in self.cells:
            self.cells[name] = Cell(self.load(name) if self.load else UNBOUND, name, self.born)
        return self.cells[name]


@struct
class Record:
    """A named tuple."""

    cls: Any
    items: tuple[Value, ...]
    is_mirror: bool = False


@struct
class Bound:
    """A method, or a `functools.partial`."""

    function: Value
    args: tuple[Value, ...]
    kwargs: dict[str, Value] = field(default_factory=dict)


@struct
class Method:
    """A method of an array or of a built-in container."""

    receiver: Value
    name: str


@struct
class Super:
    after: type
    receiver: Value


@struct
class Run:
    """A sequence that is walked by a loop at run time: `item(i) for i in range(*bounds)`."""

    bounds: tuple[Operand, Operand, Operand]
    item: Callable[[Operand], Value] | None = None  # None for the range itself


@struct
class OneShot:
    """An iterator, which is empty the second time."""

    cell: Cell  # holds a tuple or a Run


class Names(Protocol):
    """Resolves the names that a function does not bind: over live objects, or over files."""

    def lookup(self, name: str) -> Value:
        """The value of a free or global name, or UNBOUND."""


@struct
class Scope:
    cells: dict[str, Cell]
    parent: Scope | Names

    def find(self, name: str) -> Cell | Names:
        scope: Scope | Names = self
        while isinstance(scope, Scope):
            if name in scope.cells:
                return scope.cells[name]
            scope = scope.parent
        return scope


@struct
class Closure:
    """A function whose source is known."""

    node: FunctionNode
    source: SourceFile
    scope: Scope | Names
    default: Callable[[str], Value]  # of a parameter, or UNBOUND

    @property
    def name(self) -> str:
        return str(getattr(self.node, "name", "<lambda>"))


@struct
class Staged:
    """A function that adgen made, such as a derivative."""

    call: Callable[[Any, list[Value], dict[str, Value]], Value]  # takes the `Lowering`, args and kwargs
    signature: inspect.Signature | None = None
    name: str = "function"


class Namespace:
    """A module of the user's, whose attributes may change between calls."""

    def attribute(self, name: str) -> Value:
        raise NotImplementedError


@struct
class Lazy:
    """A generator that is consumed where it is made: `run(consume)` calls `consume` with each item."""

    run: Callable[[Callable[[Value], None]], None]


@struct
class Flat:
    """`x.flat`."""

    array: Var
