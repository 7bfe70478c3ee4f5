"""Lowers expressions."""

from __future__ import annotations

import ast
import contextlib
import operator
from collections.abc import Callable, Iterator
from dataclasses import field, replace

from adgen.frontend import syntax
from adgen.frontend.operations import is_constant
from adgen.frontend.peeling import Peeling
from adgen.frontend.source import FunctionNode
from adgen.frontend.state import NeedsUnrolling
from adgen.frontend.values import (
    UNBOUND,
    UNUSED,
    Cell,
    Closure,
    DictValue,
    Lazy,
    ListValue,
    Run,
    Scope,
    Super,
    Value,
)
from adgen.ir import intrinsics
from adgen.ir.nodes import Callee, Operand, Var
from adgen.ir.origin import Origin
from adgen.structs import struct

OPERATOR_NAMES: dict[type[ast.AST], str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv"},
    **{ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"},
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
    **{ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"},
}


def operator_for(node: ast.AST, prefix: str = "") -> Callee:
    function: Callee = getattr(operator, f"__{prefix}{OPERATOR_NAMES[type(node)]}__")
    return function


@struct
class Frame:
    """One inlined call."""

    function: Closure
    scope: Scope
    caller: Origin | None
    result: Cell = field(default_factory=lambda: Cell(UNUSED, "result"))
    returned: Cell = field(default_factory=lambda: Cell(False, "returned"))
    skipping: Cell = field(default_factory=lambda: Cell(False, "skip"))  # a jump is under way
    loops: list[tuple[Cell, Cell]] = field(default_factory=list)  # for each: still running, left by `break`
    consume: Callable[[Value], None] | None = None  # what a generator's `yield` does


class Expressions(Peeling):
    frame: Frame

    @contextlib.contextmanager
    def within(self, frame: Frame) -> Iterator[None]:
        outer = vars(self).get("frame", frame), self.internal, self.builder.span
        self.frame, self.internal = frame, frame.function.source.internal
        try:
            with self.builder.using():
                yield
        finally:
            self.frame, self.internal, self.builder.span = outer

    def resuming(self, action: Callable[[Value], object]) -> Callable[[Value], None]:
        """The action, to be run later from inside a generator, as part of the present frame."""
        frame, context = self.frame, self.builder.context

        def resume(value: Value) -> None:
            with self.within(frame), self.builder.using(origin=context.origin):
                action(value)

        return resume

    def assign(self, target: ast.expr, value: Value) -> None:
        raise NotImplementedError

    def evaluate(self, node: ast.expr) -> Value:
        handler = getattr(self, f"_evaluate_{type(node).__name__}", None)
        outer = self.builder.span
        if not self.internal:
            self.builder.span = node
        if handler is None:
            self.refuse(f"it uses {type(node).__name__}")
        value = handler(node)
        self.builder.span = outer
        return value

    def test(self, node: ast.expr) -> Operand:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp):
            flag = self.test(node.values[0])
            for part in node.values[1:]:
                rest, decided = (lambda part=part: self.test(part)), (lambda: isinstance(node.op, ast.Or))
                flag = self.choose(
                    flag, *((decided, rest) if isinstance(node.op, ast.Or) else (rest, decided))
                )
            return flag
        return self.truth(self.evaluate(node))

    def _evaluate_Constant(self, node: ast.Constant) -> Value:
        return node.value

    def _evaluate_Name(self, node: ast.Name) -> Value:
        found = self.frame.scope.find(node.id)
        if isinstance(found, Cell):
            return self.read(found)
        if (value := found.lookup(node.id)) is UNBOUND:
            self.refuse(f"`{node.id}` is not defined")
        return value

    def _evaluate_NamedExpr(self, node: ast.NamedExpr) -> Value:
        self.assign(node.target, value := self.evaluate(node.value))
        return value

    def _evaluate_Attribute(self, node: ast.Attribute) -> Value:
        return self.get_attribute(self.evaluate(node.value), self.attribute_name(node))

    def attribute_name(self, node: ast.Attribute) -> str:
        if node.attr.startswith("__") and not node.attr.endswith("__"):
            self.refuse("it uses a private name of a class")
        return node.attr

    def _evaluate_Subscript(self, node: ast.Subscript) -> Value:
        return self.get_item(*self.through_flat(self.evaluate(node.value), self.evaluate(node.slice)))

    def _evaluate_Slice(self, node: ast.Slice) -> Value:
        return slice(*(part and self.evaluate(part) for part in (node.lower, node.upper, node.step)))

    def _evaluate_BinOp(self, node: ast.BinOp) -> Value:
        # A long sum nests to the left, and must not exhaust Python's stack.
        chain = [node]
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        value = self.evaluate(chain[-1].left)
        for link in reversed(chain):
            right = self.evaluate(link.right)
            if not self.internal:
                self.builder.span = link
            value = self.binary(operator_for(link.op), value, right)
        return value

    def _evaluate_UnaryOp(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return self.negate(self.test(node.operand))
        return self.unary(operator_for(node.op), self.evaluate(node.operand))

    def _evaluate_BoolOp(self, node: ast.BoolOp) -> Value:
        value = self.evaluate(node.values[0])
        for part in node.values[1:]:
            rest, decided = (lambda part=part: self.evaluate(part)), (lambda value=value: value)
            value = self.choose(
                self.truth(value), *((decided, rest) if isinstance(node.op, ast.Or) else (rest, decided))
            )
        return value

    def _evaluate_IfExp(self, node: ast.IfExp) -> Value:
        return self.choose(
            self.test(node.test), lambda: self.evaluate(node.body), lambda: self.evaluate(node.orelse)
        )

    def _evaluate_Compare(self, node: ast.Compare) -> Value:
        def compare(left: Value, position: int) -> Value:
            op, right = node.ops[position], self.evaluate(node.comparators[position])
            if isinstance(op, ast.Is | ast.IsNot):
                result = self.is_same_object(left, right)
            elif isinstance(op, ast.In | ast.NotIn):
                result = self.contains(right, left)
            else:
                result = self.binary(operator_for(op), left, right)
            if isinstance(op, ast.IsNot | ast.NotIn):
                result = self.negate(result)
            if position + 1 == len(node.ops):
                return result
            return self.choose(self.truth(result), lambda: compare(right, position + 1), lambda: False)

        return compare(self.evaluate(node.left), 0)

    def _elements(self, nodes: list[ast.expr]) -> tuple[Value, ...]:
        values: list[Value] = []
        for node in nodes:
            values += (
                self.items(self.consumed(node.value))
                if isinstance(node, ast.Starred)
                else [self.evaluate(node)]
            )
        return tuple(values)

    def _evaluate_Tuple(self, node: ast.Tuple) -> Value:
        return self._elements(node.elts)

    def _evaluate_List(self, node: ast.List) -> Value:
        return ListValue(Cell(self._elements(node.elts)))

    def _evaluate_Set(self, node: ast.Set) -> Value:
        return frozenset(self.key(self._elements(node.elts)))

    def _mapping(self, value: Value) -> dict[Value, Value]:
        if not isinstance(value, DictValue):
            self.refuse("the keys of this mapping are known only at run time")
        return dict(self.contents(value))

    def _evaluate_Dict(self, node: ast.Dict) -> Value:
        items: dict[Value, Value] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            items |= (
                {self.key(self.evaluate(key)): self.evaluate(value)}
                if key
                else self._mapping(self.evaluate(value))
            )
        return DictValue(Cell(items))

    def _evaluate_JoinedStr(self, node: ast.JoinedStr) -> Value:
        template, values = "", []
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                values.append(self.operand(self.evaluate(part.value)))
                spec = self.key(self.evaluate(part.format_spec)) if part.format_spec else ""
                conversion = f"!{chr(part.conversion)}" if part.conversion >= 0 else ""
                template += f"{{{conversion}{':' if spec else ''}{spec}}}"
            else:
                template += self.evaluate(part).replace("{", "{{").replace("}", "}}")
        if is_constant(tuple(values)):
            return self.fold(template.format, *values)
        return self.builder.emit(intrinsics.formatted, template, *values)

    def define(self, node: FunctionNode) -> Closure:
        defaults = {name: self.evaluate(value) for name, value in syntax.default_nodes(node).items()}
        return Closure(
            node, self.frame.function.source, self.frame.scope, lambda name: defaults.get(name, UNBOUND)
        )

    def _evaluate_Lambda(self, node: ast.Lambda) -> Value:
        return self.define(node)

    def _evaluate_Yield(self, node: ast.Yield) -> Value:
        assert self.frame.consume
        self.frame.consume(node.value and self.evaluate(node.value))

    def each(
        self, iterable: Value, action: Callable[[Value], None], running: Cell, assigned: list[Cell]
    ) -> None:
        """Runs an action on each item, as a loop at run time unless its passes differ in structure."""
        if isinstance(iterable, Lazy):
            iterable.run(self.resuming(action))
            if running.value is not True:
                self.refuse("it leaves a generator half consumed")
            return
        items = self.sequence(iterable)
        if isinstance(items, Run):
            run = items
            try:
                if not (self.internal and is_constant(run.bounds) and len(range(*run.bounds)) < 9):
                    with self.attempt():
                        self.loop(
                            run.bounds, lambda i: action(run.item(i) if run.item else i), running, assigned
                        )
                    return
            except NeedsUnrolling:
                if not is_constant(run.bounds):
                    raise
            lazily = run.item or (lambda index: index)
            steps = [lambda i=i: action(lazily(i)) for i in self.unrolled(Run(run.bounds))]
        else:
            before = iterable.cell.value if isinstance(iterable, ListValue | DictValue) else None
            steps = [lambda item=item: action(item) for item in items]
        for step in steps:
            self.branch(running.value, step, lambda: None)
            if isinstance(iterable, ListValue) and iterable.cell.value is not before:
                self.refuse("it changes a list while looping over it")

    def _comprehend(self, generators: list[ast.comprehension], element: Callable[[], Value]) -> Lazy:
        first = self.consumed(generators[0].iter)
        names = syntax.bound_names(generator.target for generator in generators)
        outer = self.frame

        def run(consume: Callable[[Value], None]) -> None:
            def nest(depth: int) -> None:
                if depth == len(generators):
                    return consume(element())
                generator = generators[depth]

                def filtered(conditions: list[ast.expr]) -> None:
                    if not conditions:
                        return nest(depth + 1)
                    self.branch(self.test(conditions[0]), lambda: filtered(conditions[1:]), lambda: None)

                def step(item: Value) -> None:
                    self.assign(generator.target, item)
                    filtered(generator.ifs)

                self.each(self.consumed(generator.iter) if depth else first, step, Cell(True), [])

            with self.within(
                replace(outer, scope=Scope({name: Cell(name=name) for name in names}, outer.scope))
            ):
                nest(0)

        return Lazy(run)

    def consumed(self, node: ast.expr) -> Value:
        """An expression that is iterated over at once, and may therefore be a generator."""
        if isinstance(node, ast.GeneratorExp):
            return self._comprehend(node.generators, lambda: self.evaluate(node.elt))
        return self._call(node) if isinstance(node, ast.Call) else self.evaluate(node)

    def _evaluate_ListComp(self, node: ast.ListComp) -> Value:
        return self.listed(self._comprehend(node.generators, lambda: self.evaluate(node.elt)))

    def _evaluate_DictComp(self, node: ast.DictComp) -> Value:
        pairs = self._comprehend(
            node.generators, lambda: (self.key(self.evaluate(node.key)), self.evaluate(node.value))
        )
        return DictValue(Cell(dict(self.items(pairs))))

    def _evaluate_Call(self, node: ast.Call) -> Value:
        if isinstance(value := self._call(node), Lazy):
            self.refuse("this generator is consumed somewhere else")
        return value

    def _arguments(self, callee: Value, node: ast.Call) -> list[Value]:
        """An array that is spread over the last parameters of a function has as many rows as they are."""
        if not (isinstance(callee, Closure) and node.args and isinstance(last := node.args[-1], ast.Starred)):
            return list(self._elements(node.args))
        spec, first, rest = callee.node.args, self._elements(node.args[:-1]), self.consumed(last.value)
        count = len(spec.posonlyargs + spec.args) - len(first)
        is_exact = isinstance(rest, Var) and not (spec.vararg or spec.defaults or node.keywords) and count > 0
        return [*first, *(self.unpack(rest, count) if is_exact else self.items(rest))]

    def _call(self, node: ast.Call) -> Value:
        callee = self.evaluate(node.func)
        if callee is super and not node.args:
            receiver = self.frame.scope.cells[syntax.parameters(self.frame.function.node)[0].arg]
            return Super(self._evaluate_Name(ast.Name("__class__")), self.read(receiver))
        if len(node.args) == 1 and any(
            callee is consumer for consumer in (sum, list, tuple, dict, min, max, next)
        ):
            args = [self.consumed(node.args[0])] if not isinstance(node.args[0], ast.Starred) else None
        else:
            args = None
        args = args or self._arguments(callee, node)
        kwargs: dict[str, Value] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            kwargs |= {keyword.arg: value} if keyword.arg else self._mapping(value)
        if not self.internal:
            self.builder.span = node
        return self.call(callee, args, kwargs)


def give_name(value: Value, name: str, *, keeps_statement: bool) -> None:
    if isinstance(value, ListValue) and name != "_":
        value.name = value.name or name
    if isinstance(value, Var) and not value.named and name != "_" and (keeps_statement or not value.name):
        value.name, value.named = name, keeps_statement
