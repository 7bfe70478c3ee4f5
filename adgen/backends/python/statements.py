"""Prints a function of the IR as a Python function."""

import ast
import itertools
import operator
from dataclasses import field, replace

import numpy as np

from adgen.analysis import traits
from adgen.backends.module import Module
from adgen.backends.python.expressions import SYMBOLS, ExpressionPrinter, string
from adgen.backends.python.folding import Folding
from adgen.backends.python.naming import assign_names
from adgen.ir import intrinsics
from adgen.ir.nodes import (
    Block,
    Callee,
    Function,
    If,
    Loop,
    Node,
    Op,
    Operand,
    Var,
    all_ops,
    free_variables,
    made_by,
    type_of,
    variables,
)
from adgen.ir.origin import Origin
from adgen.runtime import helpers
from adgen.structs import struct

Errstate = tuple[tuple[str, str], ...]
_STORE_SYMBOLS: dict[Callee, str] = {
    operator.setitem: "=",
    intrinsics.add_to: "+=",
    intrinsics.subtract_from: "-=",
}


@struct
class Interface:
    """What a generated function looks like from outside."""

    name: str
    parameters: str  # as they stand between the parentheses
    parameter_names: set[str]
    docstring: str = ""
    checks: list[str] = field(default_factory=list)  # lines that run first


def indented(lines: list[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines or ["pass"]]


def comment(text: str) -> str:
    """Users' text stays on its one line."""
    return "".join(c if c.isprintable() else " " for c in text).rstrip()


def docstring(text: str) -> str:
    return '"""' + comment(text).replace("\\", "\\\\").replace('"', '\\"') + '"""'


class FunctionPrinter(ExpressionPrinter):
    def __init__(
        self, module: Module, function: Function, interface: Interface, *, quotes: bool = True
    ) -> None:
        """With `quotes`, derivative statements are headed by the statement that they come from."""
        super().__init__(module, Folding(function.body), interface.parameter_names)
        self.function, self.interface, self.quotes = function, interface, quotes
        self.tape = next(
            name for name in ("tape" + "_" * n for n in itertools.count()) if name not in self.hidden
        )
        self._commented: set[object] = set()
        self._quoted: Origin | None = None

    def definition(self) -> str:
        function, interface = self.function, self.interface
        fixed = {var: path for var, path in function.paths.items() if path in self.hidden}
        fixed |= {op.out: self.tape for op in all_ops(function.body) if _starts_shared_tape(op)}
        while True:  # the globals that the body uses are known only once it has been printed
            taken = self.module.names | self.hidden | {"pullback"}
            reserved = taken.difference(fixed.values()) | {self.tape}
            self.names = assign_names(function.body, self.folding, fixed, reserved)
            self._commented, self._quoted = set(), None
            lines = self._prologue() + self._body(function.body.nodes, ())
            if not (self.module.names - self.hidden) & set(self.names.values()):
                break
        head = [docstring(interface.docstring)] if interface.docstring else []
        lines = [f"def {interface.name}({interface.parameters}):", *indented(head + interface.checks + lines)]
        return self.module.line_map.record(interface.name, lines)

    def _tagged(self, lines: list[str], nodes: list[Node], used: list[Var]) -> list[str]:
        """Notes that the lines come from these nodes, and from those that are folded into their operands."""
        return self.module.line_map.tag(lines, (node.context for node in nodes + self.folding.inside(used)))

    def _prologue(self) -> list[str]:
        inputs = [(var, path) for var, path in self.function.paths.items() if self.folding.uses[var]]
        pairs = [(self.names[var], path) for var, path in inputs if self.names[var] != path]
        pairs.sort(key=lambda pair: pair[0] in self.hidden)  # a parameter is read before it is rebound
        lines = [f"{name} = {_double_quoted(path)}" for name, path in pairs]
        taped = any(map(_starts_shared_tape, all_ops(self.function.body)))
        return lines + [f"{self.tape} = []"] * taped

    def _body(self, nodes: list[Node], errstate: Errstate) -> list[str]:
        statements = self.folding.statements(Block(nodes))
        split = next(
            (i for i, n in enumerate(statements) if isinstance(n, Op) and n.function is intrinsics.pause),
            None,
        )
        (result,) = self.function.body.results
        is_listed = type(result) is tuple and len(result) > 1
        ending = [f"return {self.listed(result) if is_listed else self.text(result)}"]
        ending = self._tagged(ending, [], variables(result))
        if split is None:
            return self.statements(statements, errstate, top=True) + ending
        pause = statements[split]
        assert isinstance(pause, Op)
        # Each call of the pullback empties its own copy of a tape that was filled before the pause.
        tapes = [
            var for var in free_variables(Block(statements[split:])) if made_by(var, intrinsics.new_tape)
        ]
        kept = [self.names[var] for var in tapes if var.name]
        parameters = ", ".join([*map(self.text, pause.outs), *(f"{name}={name}" for name in kept)])
        copies = [f"{name} = {name}.copy()" for name in kept]
        return [
            *self.statements(statements[:split], errstate),
            f"def pullback({parameters}):",
            *indented(copies + self.statements(statements[split + 1 :], errstate) + ending),
            f"return {self.text(pause.args[0])}, pullback",
        ]

    def statements(self, nodes: list[Node], errstate: Errstate, top: bool = False) -> list[str]:
        nodes = _with_unpacking(nodes)
        sweep = _start_of_sweep(nodes) if top and self.quotes else None
        lines: list[str] = []
        for wanted, group in itertools.groupby(nodes, lambda node: node.context.errstate or errstate):
            inner: list[str] = []
            for node in group:
                if node is sweep:
                    (inner if inner or wanted == errstate else lines).append("")
                printed = self._remarks(node) + self.statement(node, wanted)
                inner += self._tagged(printed, [node], node.operands())
            if wanted != errstate and inner:
                settings = ", ".join(f"{name}={string(action)}" for name, action in wanted)
                inner = [f"with {self.library('numpy.errstate')}({settings}):", *indented(inner)]
            lines += inner
        return lines

    def _comments(self, origin: Origin | None) -> list[str]:
        """Those that are not yet printed, of a statement and of the inlined calls that led to it."""
        if origin is None or origin.statement in self._commented:
            return []
        self._commented.add(origin.statement)
        return self._comments(origin.caller) + [comment(text) for text in origin.comments()]

    def _remarks(self, node: Node) -> list[str]:
        origin = node.context.origin
        if origin is None:
            return []
        if not node.context.derivative:
            return self._comments(origin)
        if not self.quotes or origin is self._quoted:
            return []
        self._quoted = origin
        return [comment(f"# {origin.quote()}")] if isinstance(node, Op) else []

    def _moves(self, destinations: list[Var], sources: list[Operand]) -> list[str]:
        """Assignments that take effect together."""
        pairs = [(d, s) for d, s in zip(destinations, sources, strict=True) if self.names[d] != self.text(s)]
        written: set[str] = set()
        for destination, source in pairs:
            if written & {
                self.names[var] for var in self.folding.leaves([source] if type(source) is Var else [])
            }:
                return [f"{self.listed([d for d, _ in pairs])} = {self.listed([s for _, s in pairs])}"]
            written.add(self.names[destination])
        lines = []
        for destination, source in pairs:
            node = self.folding.folded.get(source) if isinstance(source, Var) else None
            if isinstance(node, Op):
                printed = [*self._remarks(node), self._assignment(self.names[destination], node)]
                lines += self._tagged(printed, [], [source])
            else:
                lines.append(f"{self.names[destination]} = {self.text(source)}")
        return lines

    def _assignment(self, name: str, op: Op) -> str:
        function = traits.IN_PLACE.get(op.function, op.function)
        is_on_scalars = all(type_of(arg).is_scalar for arg in op.args)
        may_update = op.function in traits.IN_PLACE or is_on_scalars
        if function in traits.IN_PLACE.values() and may_update and self.text(op.args[0]) == name:
            return f"{name} {SYMBOLS[function][0]}= {self.text(op.args[1])}"
        return f"{name} = {self.operation(op).text}"

    def statement(self, node: Node, errstate: Errstate) -> list[str]:
        if isinstance(node, Loop):
            return self._loop(node, errstate)
        if isinstance(node, If):
            return self._branch(node, errstate)
        return self.simple_statement(node)

    def _nested(self, block: Block, destinations: list[Var], errstate: Errstate) -> list[str]:
        return self.statements(self.folding.statements(block), errstate) + self._moves(
            destinations, block.results
        )

    def _branch(self, node: If, errstate: Errstate) -> list[str]:
        then, otherwise = (self._nested(block, node.outs, errstate) for block in node.blocks())
        if not then:
            return [f"if {self.negation(node.condition).text}:", *indented(otherwise)]
        lines = [f"if {self.condition(node.condition).text}:", *indented(then)]
        unindented = [line for line in otherwise if not line.startswith((" ", "elif ", "else:"))]
        if len(unindented) == 1 and otherwise[0].startswith("if "):
            return [*lines, f"el{otherwise[0]}", *otherwise[1:]]
        return [*lines, "else:", *indented(otherwise)] if otherwise else lines

    def _range(self, node: Loop) -> str:
        assert node.bounds
        start, stop, step = node.bounds
        bounds: tuple[Operand, ...] = node.bounds
        if _is_literal(step, 1):
            bounds = (stop,) if _is_literal(start, 0) else (start, stop)
        steps = self.call(range, bounds, {}).text
        is_reversed = node.backwards and self.folding.uses[node.index]
        return f"{self.reference(reversed)}({steps})" if is_reversed else steps

    def _loop(self, node: Loop, errstate: Errstate) -> list[str]:
        lines = self._moves(node.body.params, node.initial)
        targets, skipped = self._iteration_targets(node)
        rest = Block(node.body.nodes[skipped:], node.body.results)
        body = self._nested(rest, node.body.params, errstate)
        if node.bounds is None:
            return [*lines, f"while {self.text(node.running)}:", *indented(body)]
        if node.running:
            body += [f"if not {self.text(node.running)}:", "    break"]
        if targets:
            sequence = node.body.nodes[0].operands()[0]
            return [*lines, f"for {self.listed(targets)} in {self.text(sequence)}:", *indented(body)]
        index = self.names[node.index] if self.folding.uses[node.index] else "_"
        return [*lines, f"for {self.visible_index(index)} in {self._range(node)}:", *indented(body)]

    def _iteration_targets(self, node: Loop) -> tuple[list[Var], int]:
        """The variables of the user's `for W, b in layers`, and how many of the body's nodes read them."""
        item, uses, folded = _iterated_item(node), self.folding.uses, self.folding.folded
        if item is None or uses[node.index] != 1:
            return [], 0
        reads, end = _item_reads(node.body.nodes, 1) if node.body.nodes[1:] else ([], 1)
        is_unpacked = reads and reads[0].args[0] is item.out and uses[item.out] == end - 1
        if is_unpacked and not any(op.out in folded for op in reads):
            return [op.out for op in reads], end
        return ([], 0) if item.out in folded else ([item.out], 1)

    def visible_index(self, index: str) -> str:
        return "__" if index == "_" and index in self.hidden else index

    def _store(self, op: Op) -> str:
        target, index, value = op.args
        if op.function is helpers.scatter_add:
            is_known = all(
                type_of(part).is_known or traits.is_basic(part) for part in traits.index_parts(index)
            )
            return self.call(np.add.at, op.args, {}).text if is_known else self.operation(op).text
        updates_all = index is ... and op.function is not operator.setitem
        is_bare = updates_all and target not in self.folding.folded and target.type.is_array
        place = self.text(target) if is_bare else self.subscript(target, index)
        return f"{place} {_STORE_SYMBOLS[op.function]} {self.text(value)}"

    def simple_statement(self, op: Op) -> list[str]:
        function, args = op.function, op.args
        if function in traits.STORES:
            return [self._store(op)]
        if function is setattr:
            return [f"{self.text(args[0])}.{args[1]} = {self.text(args[2])}"]
        if function is intrinsics.throw:
            return [f"raise {self.call(args[0], args[1:], {}).text}"]
        if function is intrinsics.unpack and op.outs:
            return [f"{self.listed(op.outs)} = {self.text(args[0])}"]
        if function is intrinsics.new_tape:
            return [] if _starts_shared_tape(op) else [f"{self.names[op.out]} = []"]
        if function is intrinsics.push:
            return [f"{self.text(args[0])}.append({self.text(args[1] if len(args) == 2 else args[1:])})"]
        if function is intrinsics.pop:
            return [f"{self.listed(op.outs)} = {self.text(args[0])}.pop()"]
        if not any(self.folding.uses[out] for out in op.outs):
            is_bare = op.outs and function in (*SYMBOLS, operator.getitem)  # it is kept since it may raise
            return [("_ = " if is_bare else "") + self.operation(op).text]
        if op.unpacks:
            return [f"{self.listed(op.outs)}{',' * (len(op.outs) == 1)} = {self.operation(op).text}"]
        return [self._assignment(self.names[op.out], op)]


def _double_quoted(path: str) -> str:
    """Keys are quoted as other strings are, where that needs no escapes."""
    return path if '"' in path or "\\" in path else path.replace("'", '"')


def _start_of_sweep(nodes: list[Node]) -> Node | None:
    """The first derivative statement that quotes the user's, or the first of those that prepare for it."""
    start = next((i for i, n in enumerate(nodes) if n.context.derivative and n.context.origin), None)
    while start and (before := nodes[start - 1]).context.derivative:
        if not isinstance(before, Op) or traits.has_effect(before):
            break
        start -= 1
    return nodes[start] if start else None


def _iterated_item(loop: Loop) -> Op | None:
    """The `x = xs[i]` with which the body starts, if the user wrote `for x in xs`."""
    if loop.bounds is None or loop.context.derivative or loop.backwards:
        return None
    start, stop, step = loop.bounds
    length, item = made_by(stop, len), next(iter(loop.body.nodes), None)
    if not (length and _is_literal(start, 0) and _is_literal(step, 1) and isinstance(item, Op)):
        return None
    if item.function is not operator.getitem or isinstance(item.span, ast.Subscript):
        return None
    is_whole = isinstance(item.args[0], Var) and item.args[0] is length.args[0]
    is_own = item.context.origin is loop.context.origin and not item.context.derivative
    return item if is_whole and is_own and item.args[1] is loop.index else None


def _item_reads(nodes: list[Node], start: int) -> tuple[list[Op], int]:
    """The reads of each item of a sequence in turn that begin here, if any, and where they end."""
    first = nodes[start]
    if not isinstance(first, Op) or first.function not in (intrinsics.unpack, operator.getitem):
        return [], start
    sequence, items = first.args[0], type_of(first.args[0]).items
    count = len(items) if isinstance(items, tuple) else 0
    if first.function is intrinsics.unpack:
        start, count = start + 1, first.args[1]
    reads = [
        op
        for i, op in enumerate(nodes[start : start + count])
        if isinstance(op, Op) and op.function is operator.getitem and op.args[0] is sequence
        if _is_literal(op.args[1], i) and op.context.errstate == first.context.errstate
    ]
    return (reads if len(reads) == count > 1 else []), start + count


def _with_unpacking(nodes: list[Node]) -> list[Node]:
    """Reads of each item of a sequence in turn become one statement again."""
    merged: list[Node] = []
    position = 0
    while position < len(nodes):
        reads, end = _item_reads(nodes, position)
        if reads:
            outs = [op.out for op in reads]
            merged.append(replace(reads[0], function=intrinsics.unpack, outs=outs, unpacks=True))
        else:
            merged.append(nodes[position])
        position = end if reads else position + 1
    return merged


def _starts_shared_tape(op: Op) -> bool:
    """The tapes that have no name fill and empty in one order, so one list serves them all."""
    return op.function is intrinsics.new_tape and not op.out.name


def _is_literal(operand: Operand, number: int) -> bool:
    return type(operand) is int and operand == number
