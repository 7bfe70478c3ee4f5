"""The nodes of the IR.

Each `Var` is assigned once. Values leave a branch or a loop body as the results of its block. Arrays
are references, as in Python, so a store is an operation that changes its first operand.

An operand is a `Var`, a Python constant, or a tuple, list, dict or slice of operands.
"""

from __future__ import annotations

import ast
import enum
from collections.abc import Callable, Iterator, Mapping
from dataclasses import field
from typing import Any, NamedTuple

from adgen.ir.directives import Checkpoint, Directive
from adgen.ir.origin import Origin
from adgen.ir.types import Dim, Type, other, type_of_constant
from adgen.structs import busy_struct, struct

Operand = Any
Callee = Callable[..., Any]
_CONTAINERS = {tuple, list, slice, dict}


@busy_struct
class Var:
    type: Type
    name: str = ""
    named: bool = False  # it keeps a statement of its own, where a mere hint may be folded away
    op: Op | None = None
    namesake: Namesake | None = None  # if it has no name, it is printed under one made from another's

    def __repr__(self) -> str:
        return f"<{self.name or 'var'}: {self.type}>"


class Namesake(NamedTuple):
    var: Var
    pattern: str  # such as "{}_b"


class Alias(enum.Enum):
    """How a result relates to the memory of the operands."""

    FRESH = enum.auto()
    VIEW = enum.auto()  # always a writable, non-overlapping view of the first operand
    MAYBE = enum.auto()  # a view or a copy, depending on layout or on types that are unknown


@busy_struct
class Context:
    """What a node inherits from the place where it is built. Nodes share it, so it is never changed."""

    origin: Origin | None = None
    derivative: bool = False  # adgen wrote it, not the user
    errstate: tuple[tuple[str, str], ...] = ()
    settled: bool = False  # it is from an inner derivative or a rerun, and the present one takes it as it is
    checkpoints: tuple[Checkpoint, ...] = ()  # of the calls that it is part of, outermost first


@busy_struct
class Op:
    """`outs = function(*args, **kwargs)`."""

    function: Callee
    args: tuple[Operand, ...]
    kwargs: dict[str, Operand]
    outs: list[Var]
    context: Context
    alias: Alias = Alias.FRESH
    unpacks: bool = False  # the function returns a sequence, one item for each of `outs`
    span: ast.expr | ast.stmt | None = None

    @property
    def out(self) -> Var:
        return self.outs[0]

    def operands(self) -> list[Var]:
        return variables((self.args, self.kwargs) if self.kwargs else self.args)

    def blocks(self) -> tuple[Block, ...]:
        return ()


@struct
class Block:
    nodes: list[Node] = field(default_factory=list)
    results: list[Operand] = field(default_factory=list)
    params: list[Var] = field(default_factory=list)


@struct
class If:
    condition: Operand
    then: Block
    otherwise: Block
    outs: list[Var]
    context: Context
    reverses: If | None = None

    def operands(self) -> list[Var]:
        return variables(self.condition)

    def blocks(self) -> tuple[Block, ...]:
        return self.then, self.otherwise


@struct
class Loop:
    """The body's params start as `initial`, take its results after each pass, and end up in `outs`."""

    index: Var
    bounds: tuple[Operand, Operand, Operand] | None  # those of a `range`; None in a `while` loop
    initial: list[Operand]
    body: Block
    outs: list[Var]
    context: Context
    running: Var | None = None  # a param of the body: the loop ends as soon as it is false
    reverses: Loop | None = None
    backwards: bool = False  # the range is walked from its end
    directive: Directive | None = None
    converges: bool = False  # it must end as soon as a pass changes nothing, and a later pass adds that test

    def operands(self) -> list[Var]:
        return variables((self.bounds, self.initial))

    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)


Node = Op | If | Loop


@struct
class Function:
    """The body's params are the inputs: the numbers and arrays that it finds at `paths`."""

    name: str
    body: Block
    paths: dict[Var, str]  # a Python expression for each input, such as `params[0]` or `self.W`
    row_lengths: dict[Dim, int] = field(default_factory=dict)  # short ones that its caller guards


def variables(operand: Operand) -> list[Var]:
    cls = type(operand)
    if cls is Var:
        return [operand]
    if cls is slice:
        operand = operand.start, operand.stop, operand.step
    elif cls is dict:
        operand = operand.values()
    elif cls is not tuple and cls is not list:
        return []
    found = []
    for part in operand:
        if type(part) is Var:
            found.append(part)
        elif type(part) in _CONTAINERS:
            found += variables(part)
    return found


def map_leaves(change: Callable[[Operand], Operand], operand: Operand) -> Operand:
    cls = type(operand)
    if cls is tuple or cls is list:
        return cls([map_leaves(change, part) for part in operand])
    if cls is slice:
        return slice(*map_leaves(change, (operand.start, operand.stop, operand.step)))
    if cls is dict:
        return {key: map_leaves(change, part) for key, part in operand.items()}
    return change(operand)


def substitute(operand: Operand, mapping: Mapping[Var, Operand]) -> Operand:
    return map_leaves(lambda leaf: mapping.get(leaf, leaf) if type(leaf) is Var else leaf, operand)


def substitute_operands(node: Node, mapping: Mapping[Var, Operand]) -> None:
    """Replaces the node's own operands, leaving its blocks alone."""
    if mapping.keys().isdisjoint(node.operands()):
        return
    if isinstance(node, Op):
        node.args, node.kwargs = substitute((node.args, node.kwargs), mapping)
    elif isinstance(node, If):
        node.condition = substitute(node.condition, mapping)
    else:
        node.bounds, node.initial = substitute((node.bounds, node.initial), mapping)


def substitute_all(block: Block, mapping: Mapping[Var, Operand]) -> None:
    for inner in all_blocks(block):
        for node in inner.nodes:
            substitute_operands(node, mapping)
        inner.results = substitute(inner.results, mapping)


def type_of(operand: Operand) -> Type:
    if isinstance(operand, Var):
        return operand.type
    if type(operand) in (tuple, list):
        return other(type(operand), tuple(map(type_of, operand)))
    return type_of_constant(operand)


def is_number(operand: Operand, number: float) -> bool:
    return type(operand) in (int, float) and operand == number


def made_by(operand: Operand, *functions: Callee) -> Op | None:
    """The operation that defines an operand, if it calls one of these functions."""
    op = operand.op if isinstance(operand, Var) else None
    return op if op and op.function in functions else None


def walk(block: Block) -> Iterator[Node]:
    """Every node in a block, at any depth, in program order."""
    for node in block.nodes:
        yield node
        if type(node) is not Op:
            for inner in node.blocks():
                yield from walk(inner)


def all_ops(block: Block) -> Iterator[Op]:
    for node in block.nodes:
        if isinstance(node, Op):
            yield node
        else:
            for inner in node.blocks():
                yield from all_ops(inner)


def all_controls(block: Block) -> Iterator[If | Loop]:
    for node in block.nodes:
        if not isinstance(node, Op):
            yield node
            for inner in node.blocks():
                yield from all_controls(inner)


def all_blocks(block: Block) -> list[Block]:
    return [block, *(inner for node in all_controls(block) for inner in node.blocks())]


def free_variables(block: Block) -> list[Var]:
    """The variables that a block reads and does not define, in order of first use."""
    defined = set(block.params)
    used: list[Var] = []
    for node in walk(block):
        used += node.operands()
        defined.update(node.outs)
        if isinstance(node, Op):
            continue
        if isinstance(node, Loop):
            defined.update(node.body.params, [node.index])
        for inner in node.blocks():
            used += variables(inner.results)
    return [var for var in dict.fromkeys(used + variables(block.results)) if var not in defined]


def edges(node: If | Loop) -> Iterator[tuple[Operand, Var]]:
    """Each way in which a value passes to a variable of a branch or a loop, as (source, destination)."""
    if isinstance(node, If):
        for block in node.blocks():
            yield from zip(block.results, node.outs, strict=True)
    else:
        yield from zip(node.initial, node.body.params, strict=True)
        yield from zip(node.body.results, node.body.params, strict=True)
        yield from zip(node.body.params, node.outs, strict=True)
