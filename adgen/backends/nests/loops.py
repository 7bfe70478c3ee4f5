"""The loop IR: scalar statements over buffers. A scalar variable is a buffer with no axes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import numpy as np

INDEX = np.dtype(np.int64)


@dataclass(eq=False)
class Buffer:
    hint: str
    dtype: np.dtype[Any]
    dims: tuple[Affine, ...] = ()
    depth: int = 0  # of the scope in which a scalar gets its value
    given: bool = False  # it is an input, or some statement binds it, so it needs no allocation
    pinned: bool = False  # it is used as a whole, so its axes must stay as they are
    lasts: bool = False  # from pass to pass of a loop, though nothing before the loop touches it
    base: Buffer | None = None  # the buffer whose memory it shares
    low: Affine | None = None  # for an integer, its bounds, both included
    high: Affine | None = None
    named: bool = False  # the user's own variable, which keeps its statement
    contiguous: bool = False  # if it is an input, it must be handed over in C order

    @property
    def is_input(self) -> bool:
        return self.given and self.named

    @property
    def storage(self) -> Buffer:
        return self.base.storage if self.base else self


@dataclass(frozen=True)
class Affine:
    """An integer: a constant plus multiples of scalar variables."""

    constant: int = 0
    terms: tuple[tuple[Buffer, int], ...] = ()

    @staticmethod
    def of(value: Buffer | Affine | int) -> Affine:
        if isinstance(value, Buffer):
            return Affine(0, ((value, 1),))
        return value if isinstance(value, Affine) else Affine(int(value))

    def __add__(self, other: Affine | int) -> Affine:
        other, terms = Affine.of(other), dict(self.terms)
        for variable, factor in other.terms:
            terms[variable] = terms.get(variable, 0) + factor
        return Affine(
            self.constant + other.constant, tuple((v, factor) for v, factor in terms.items() if factor)
        )

    def __mul__(self, factor: int) -> Affine:
        return Affine(self.constant * factor, tuple((v, own * factor) for v, own in self.terms if factor))

    def __sub__(self, other: Affine | int) -> Affine:
        return self + Affine.of(other) * -1

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int):
            return not self.terms and self.constant == other
        return (
            isinstance(other, Affine)
            and self.constant == other.constant
            and set(self.terms) == set(other.terms)
        )

    def __hash__(self) -> int:
        return hash((self.constant, frozenset(self.terms)))

    @property
    def variables(self) -> list[Buffer]:
        return [variable for variable, _ in self.terms]

    def replace(self, values: Callable[[Buffer], Affine | None]) -> Affine:
        total = Affine(self.constant)
        for variable, factor in self.terms:
            total += (values(variable) or Affine.of(variable)) * factor
        return total

    def is_never_negative(self) -> bool:
        if not self.terms:
            return self.constant >= 0
        variable, factor = max(self.terms, key=lambda term: (term[0].depth, term[0].high is not None))
        bound = variable.low if factor > 0 else variable.high
        return bound is not None and self.replace({variable: bound}.get).is_never_negative()


Indices = tuple[Affine, ...]


@dataclass(frozen=True)
class Load:
    buffer: Buffer
    indices: Indices = ()


@dataclass(frozen=True)
class Whole:
    """A buffer as an array."""

    buffer: Buffer


@dataclass(frozen=True)
class Apply:
    """An operator, a function, or a format string with a field for each argument."""

    function: Any
    args: tuple[Expr, ...]


Expr = Affine | Load | Whole | Apply | float | complex | bool | str | np.generic | type


@dataclass(eq=False)
class Store:
    target: Load
    value: Expr
    accumulates: bool = False  # it is a `+=` that may be reordered with others


@dataclass(eq=False)
class Nest:
    """A loop over one axis of an array operation, which may be fused with others."""

    index: Buffer
    extent: Affine
    body: list[Statement]
    key: Affine | None = None  # equal for loops whose extents are
    is_shared: bool = False  # among threads, each of which runs one part of it


@dataclass(eq=False)
class Control:
    """One of the user's loops or branches. Each clause is a head, such as `if {}:`, and a body."""

    clauses: list[tuple[Apply, list[Statement]]]
    index: Buffer | None = None


@dataclass(eq=False)
class Raw:
    """Any other statement. It may write all of each buffer in `writes`."""

    code: Apply
    writes: tuple[Buffer, ...] = ()
    is_exit: bool = False  # it is last in its block, and stays so


class View(Raw):
    """Binds a name to the memory of its base, and stores nothing there."""


@dataclass(eq=False)
class Bail:
    """Leaves the kernel, for NumPy to give the result or raise the error."""

    condition: Expr
    can_wait: bool = False  # until the nests around it have ended


Statement = Store | Nest | Control | Raw | Bail


class Access(NamedTuple):
    indices: Indices | None  # None if any element may be touched
    writes: bool
    accumulates: bool = False


@dataclass
class Effects:
    accesses: dict[Buffer, list[Access]] = field(default_factory=dict)
    written: set[Buffer] = field(default_factory=set)
    bails: bool = False

    def add(self, buffer: Buffer, access: Access) -> None:
        if buffer.base:
            self.accesses.setdefault(buffer, []).append(Access(None, access.writes))
            self.written.update([buffer] if access.writes else ())
            buffer, access = buffer.storage, Access(None, access.writes)
        self.accesses.setdefault(buffer, []).append(access)
        if access.writes:
            self.written.add(buffer)

    def read(self, expr: Expr) -> None:
        if isinstance(expr, Affine):
            for variable in expr.variables:
                self.add(variable, Access((), False))
        elif isinstance(expr, Load):
            self.add(expr.buffer, Access(expr.indices, False))
            for index in expr.indices:
                self.read(index)
        elif isinstance(expr, Whole):
            self.add(expr.buffer, Access(None, False))
        elif isinstance(expr, Apply):
            for arg in expr.args:
                self.read(arg)

    def note(self, statement: Statement) -> Effects:
        for expr in expressions(statement):
            self.read(expr)
        if isinstance(statement, Store):
            for length in () if statement.target.buffer.given else statement.target.buffer.dims:
                self.read(length)  # its allocation comes first
            self.add(statement.target.buffer, Access(statement.target.indices, True, statement.accumulates))
        elif isinstance(statement, View):
            self.accesses[statement.writes[0]].append(Access(None, True))
            self.written.update(statement.writes)
        elif isinstance(statement, Raw):
            for buffer in statement.writes:
                self.add(buffer, Access(None, True))
        elif isinstance(statement, Bail):
            self.bails = True
        elif statement.index:
            self.add(statement.index, Access((), True))
        for body in bodies(statement):
            for inner in body:
                self.note(inner)
        return self

    def include(self, other: Effects) -> Effects:
        for buffer, accesses in other.accesses.items():
            self.accesses.setdefault(buffer, []).extend(accesses)
        self.written |= other.written
        self.bails |= other.bails
        return self

    def confined(self, everywhere: Effects) -> set[Buffer]:
        """The temporaries that nothing else in a kernel with those effects touches."""
        return {
            buffer
            for buffer, accesses in self.accesses.items()
            if not (buffer.given or buffer.lasts) and len(accesses) == len(everywhere.accesses[buffer])
        }

    def made_afresh(self, index: Buffer, everywhere: Effects) -> set[Buffer]:
        """Those of which each pass of a nest, with this counter and these effects, has its own value."""
        return {
            buffer
            for buffer in self.confined(everywhere)
            if not any(index in i.variables for access in self.accesses[buffer] for i in access.indices or ())
        }

    def conflicts(self, other: Effects) -> bool:
        """Whether their order matters. That of two sums into one array does not."""
        shared = (self.written & other.accesses.keys()) | (other.written & self.accesses.keys())
        return any(
            not access.accumulates for side in (self, other) for b in shared for access in side.accesses[b]
        )


def expressions(statement: Statement) -> list[Expr]:
    """What a statement itself evaluates, leaving out its bodies and the element that it stores."""
    if isinstance(statement, Store):
        return [statement.value, *statement.target.indices]
    if isinstance(statement, Control):
        return [head for head, _ in statement.clauses]
    return [
        statement.extent
        if isinstance(statement, Nest)
        else statement.code
        if isinstance(statement, Raw)
        else statement.condition
    ]


def bodies(statement: Statement) -> list[list[Statement]]:
    if isinstance(statement, Control):
        return [body for _, body in statement.clauses]
    return [statement.body] if isinstance(statement, Nest) else []


def is_branch(statement: Statement) -> bool:
    return isinstance(statement, Control) and statement.clauses[0][0].function == "if {}:"


def counted(index: Buffer, bounds: tuple[Affine, ...], body: list[Statement]) -> Control:
    return Control([(Apply("for {} in {}:", (Load(index), Apply(range, bounds))), body)], index)


def range_of(statement: Statement) -> tuple[Affine, ...] | None:
    """The start, the stop and the step of a counted loop."""
    if not (isinstance(statement, Control) and statement.index):
        return None
    steps = statement.clauses[0][0].args[-1]
    if not (isinstance(steps, Apply) and steps.function is range):
        return None
    bounds = cast(tuple[Affine, ...], steps.args)
    return bounds if len(bounds) == 3 else (Affine(0), *bounds, Affine(1))[-3:]


def all_statements(body: list[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        for inner in bodies(statement):
            yield from all_statements(inner)


Rewrite = Callable[[Any], Any]


def rewrite_expression(expr: Expr, change: Rewrite) -> Any:
    """Applies `change` to each `Affine` and then to each `Load`."""
    if isinstance(expr, Apply):
        return Apply(expr.function, tuple(rewrite_expression(arg, change) for arg in expr.args))
    if isinstance(expr, Load):
        return change(Load(expr.buffer, tuple(map(change, expr.indices))))
    return change(expr) if isinstance(expr, Affine) else expr


def rewrite(body: list[Statement], change: Rewrite) -> None:
    for statement in all_statements(body):
        if isinstance(statement, Store):
            statement.target = rewrite_expression(statement.target, change)
            statement.value = rewrite_expression(statement.value, change)
        elif isinstance(statement, Nest):
            statement.extent = change(statement.extent)
        elif isinstance(statement, Control):
            statement.clauses = [
                (rewrite_expression(head, change), inner) for head, inner in statement.clauses
            ]
        elif isinstance(statement, Raw):
            statement.code = rewrite_expression(statement.code, change)
        else:
            statement.condition = rewrite_expression(statement.condition, change)


def effects_of(body: list[Statement]) -> Effects:
    effects = Effects()
    for statement in body:
        effects.note(statement)
    return effects


def packed(items: tuple[Expr, ...]) -> Apply:
    """A tuple."""
    return Apply(f"({'{}, ' * len(items)})", items)


def assignment(targets: tuple[Expr, ...], value: Expr) -> Apply:
    """Unpacks a tuple."""
    fields = "({},)" if len(targets) == 1 else ", ".join(["{}"] * len(targets))
    return Apply(f"{fields} = {{}}", (*targets, value))


def combined(function: Any, operands: Iterable[Expr]) -> Expr:
    return functools.reduce(lambda a, b: Apply(function, (a, b)), operands)


def reads_of(expr: Expr) -> set[Buffer]:
    effects = Effects()
    effects.read(expr)
    return set(effects.accesses)


def loads_in(expr: Expr) -> Iterator[Load]:
    if isinstance(expr, Load):
        yield expr
    elif isinstance(expr, Apply):
        for arg in expr.args:
            yield from loads_in(arg)


def integers_in(expr: Expr) -> set[Buffer]:
    """The integers that an expression computes with, as opposed to those that pick its elements."""
    if isinstance(expr, Apply):
        return {variable for arg in expr.args for variable in integers_in(arg)}
    return set(expr.variables) if isinstance(expr, Affine) else set()


def size_of(body: list[Statement]) -> int:
    return sum(1 for _ in all_statements(body))


def rename(body: list[Statement], old: Buffer, new: Buffer) -> None:
    """Puts one integer variable in the place of another."""
    formulas = {old: Affine.of(new)}

    def change(expr: Affine | Load) -> Affine | Load:
        if isinstance(expr, Affine):
            return expr.replace(formulas.get)
        return Load(new) if expr.buffer is old else expr

    rewrite(body, change)
