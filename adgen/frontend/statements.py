"""Lowers statements. `break`, `continue` and early `return` become flags, so the IR stays structured."""

from __future__ import annotations

import ast
import importlib
import operator
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from adgen.analysis.traits import IN_PLACE, in_library
from adgen.errors import NoRule, NotStatic
from adgen.frontend import syntax
from adgen.frontend.directives import directives_in
from adgen.frontend.expressions import Expressions, give_name, operator_for
from adgen.frontend.inputs import LIBRARIES, is_plain_class
from adgen.frontend.operations import is_constant
from adgen.frontend.values import UNBOUND, Cell, Lazy, ListValue, Value
from adgen.ir.directives import Checkpoint
from adgen.ir.nodes import Loop, Operand, Var, type_of
from adgen.ir.origin import Origin
from adgen.ir.types import Kind
from adgen.runtime.helpers import refusal


def _jumps(block: list[ast.stmt]) -> bool:
    return bool(block) and isinstance(block[-1], ast.Return | ast.Break | ast.Continue)


def _contains(statements: list[ast.stmt], *kinds: type) -> bool:
    return any(isinstance(node, kinds) for node in syntax.own_nodes(statements))


class Statements(Expressions):
    def _enter(self, statement: ast.stmt) -> None:
        if not self.internal:
            function = self.frame.function
            origin = Origin(function.source, statement, function.name, self.frame.caller)
            self.builder.context = replace(self.builder.context, origin=origin, derivative=False)
            self.builder.span = statement

    def execute(self, statements: list[ast.stmt]) -> None:
        skipping = self.frame.skipping
        for position, statement in enumerate(statements, 1):
            with self.builder.using():
                self._enter(statement)
                if isinstance(statement, ast.If) and _jumps(statement.body) != _jumps(statement.orelse):
                    # The rest of the block belongs to the branch that does not jump, and needs no flag.
                    rest = statements[position:]
                    then, otherwise = (
                        b if _jumps(b) else b + rest for b in (statement.body, statement.orelse)
                    )
                    return self._if(statement.test, then, otherwise)
                handler = getattr(self, f"_execute_{type(statement).__name__}", None)
                if handler is None:
                    self.refuse(f"it uses `{type(statement).__name__.lower()}`")
                self._directed(statement, handler)
            if skipping.value is not False:
                return self._unless_skipping(statements[position:])

    def _directed(self, statement: ast.stmt, handler: Callable[[ast.stmt], None]) -> None:
        """Lowers a statement, and marks it as a comment before it may ask."""
        function, nodes = self.frame.function, self.builder.block.nodes
        directive = (
            None if self.internal else directives_in(function.source, function.node).get(statement.lineno)
        )
        if directive is None:
            return handler(statement)
        start = len(nodes)
        handler(statement)
        loops = [
            n
            for n in nodes[start:]
            if isinstance(n, Loop) and n.context.origin and n.context.origin.statement is statement
        ]
        if isinstance(statement, ast.For | ast.While) and len(loops) == 1:
            loops[0].directive = directive
        elif isinstance(directive, Checkpoint):  # a call, or a loop that has been unrolled
            own = Checkpoint()
            for node in nodes[start:]:
                node.context = replace(node.context, checkpoints=(own, *node.context.checkpoints))
        else:
            self.refuse("this fixed-point loop had to be unrolled")

    def _unless_skipping(self, statements: list[ast.stmt]) -> None:
        skipping = self.frame.skipping

        def go_on() -> None:
            self.write(skipping, False)
            self.execute(statements)

        if statements:
            self.branch(self.negate(skipping.value), go_on, lambda: self.write(skipping, True))

    def _if(self, test: ast.expr, then: list[ast.stmt], otherwise: list[ast.stmt]) -> None:
        self.branch(self.test(test), lambda: self.execute(then), lambda: self.execute(otherwise))

    def _execute_If(self, node: ast.If) -> None:
        self._if(node.test, node.body, node.orelse)

    def _execute_Pass(self, node: ast.Pass) -> None:
        pass

    def _execute_Nonlocal(self, node: ast.Nonlocal) -> None:
        pass

    def _execute_Expr(self, node: ast.Expr) -> None:
        self.evaluate(node.value)

    def _cell(self, name: str) -> Cell:
        cell = self.frame.scope.find(name)
        if not isinstance(cell, Cell):
            self.refuse(f"it assigns `{name}`, which outlives the call")
        return cell

    def assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            if not self.internal or len(target.id) > 1:  # a rule's `a` or `x` means nothing to the user
                give_name(value, target.id, keeps_statement=not self.internal)
            self.write(self._cell(target.id), value)
        elif isinstance(target, ast.Subscript):
            place = self.evaluate(target.value), self.evaluate(target.slice)
            # `flat` repeats a short array, which an ordinary store does not.
            self.set_item(*(self.through_flat(*place) if type_of(value).is_scalar else place), value)
        elif isinstance(target, ast.Attribute):
            self.set_attribute(self.evaluate(target.value), self.attribute_name(target), value)
        else:
            assert isinstance(target, ast.Tuple | ast.List)
            targets = list(target.elts)
            star = next((i for i, part in enumerate(targets) if isinstance(part, ast.Starred)), None)
            if star is None:
                items = self.unpack(value, len(targets))
            else:
                items, targets[star] = self.items(value), targets[star].value  # type: ignore[attr-defined]
                end = len(items) - (len(targets) - star - 1)
                if end < star:
                    self.refuse("it raises ValueError")
                items = (*items[:star], ListValue(Cell(items[star:end])), *items[end:])
            for part, item in zip(targets, items, strict=True):
                self.assign(part, item)

    def _execute_Assign(self, node: ast.Assign) -> None:
        unpacked = len(node.targets) == 1 and isinstance(node.targets[0], ast.Tuple | ast.List)
        value = self.consumed(node.value) if unpacked else self.evaluate(node.value)
        for target in node.targets:
            self.assign(target, value)

    def _execute_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, self.evaluate(node.value))

    def _execute_AugAssign(self, node: ast.AugAssign) -> None:
        in_place, target = operator_for(node.op, "i"), node.target
        if isinstance(target, ast.Name):
            current = self.read(self._cell(target.id))
            self.assign(target, self.update(in_place, current, self.evaluate(node.value)))
        elif isinstance(target, ast.Attribute):
            owner, name = self.evaluate(target.value), self.attribute_name(target)
            current = self.get_attribute(owner, name)
            result = self.update(in_place, current, self.evaluate(node.value))
            if result is not current or isinstance(
                getattr(getattr(owner, "cls", None), name, None), property
            ):
                self.set_attribute(owner, name, result)
        else:
            container, index = self.through_flat(self.evaluate(target.value), self.evaluate(target.slice))
            if isinstance(container, Var) and container.type.kind is not Kind.OTHER:
                # A call on the right could change the element after Python has read it.
                calls_out = any(self._may_write(part) for part in ast.walk(node.value))
                current = self.get_item(container, index) if calls_out else None
                self.update_item(IN_PLACE[in_place], container, index, current, self.evaluate(node.value))
                return
            current = self.get_item(container, index)
            result = self.update(in_place, current, self.evaluate(node.value))
            if result is not current or type(container) is tuple:
                self.set_item(container, index, result)

    def _may_write(self, node: ast.AST) -> bool:
        if not isinstance(node, ast.Call):
            return False
        if any(keyword.arg == "out" for keyword in node.keywords):
            return True
        root = node.func
        while isinstance(root, ast.Attribute):
            root = root.value
        if not isinstance(root, ast.Name) or isinstance(names := self.frame.scope.find(root.id), Cell):
            return True
        callee = names.lookup(root.id)
        return not is_constant(callee) or (isinstance(callee, type) and is_plain_class(callee))

    def _execute_Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if not isinstance(target, ast.Name):
                self.refuse("it deletes an item")
            self.read(self._cell(target.id))
            self.write(self._cell(target.id), UNBOUND)

    def _execute_FunctionDef(self, node: ast.FunctionDef) -> None:
        decorators = [self.evaluate(decorator) for decorator in node.decorator_list]
        function: Value = self.define(node)
        for decorator in reversed(decorators):
            function = self.call(decorator, [function], {})
        self.write(self._cell(node.name), function)

    def _import(self, module: str) -> Value:
        if not in_library(module, *LIBRARIES):
            self.refuse(f"it imports `{module}` as it runs")
        return self.fold(importlib.import_module, module)

    def _execute_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            module, top = self._import(alias.name), alias.name.partition(".")[0]
            self.write(self._cell(alias.asname or top), module if alias.asname else self._import(top))

    def _execute_ImportFrom(self, node: ast.ImportFrom) -> None:
        module = self._import("." * node.level + (node.module or ""))
        for alias in node.names:
            self.write(self._cell(alias.asname or alias.name), self.get_attribute(module, alias.name))

    def _execute_Return(self, node: ast.Return) -> None:
        frame = self.frame
        self.write(frame.result, node.value and self.evaluate(node.value))
        self.write(frame.skipping, True)
        if frame.loops:
            self.write(frame.returned, True)
        for running, _ in frame.loops:
            self.write(running, False)

    def _execute_Break(self, node: ast.Break) -> None:
        running, broken = self.frame.loops[-1]
        self.write(running, False)
        self.write(broken, True)
        self.write(self.frame.skipping, True)

    def _execute_Continue(self, node: ast.Continue) -> None:
        self.write(self.frame.skipping, True)

    def _execute_Raise(self, node: ast.Raise) -> None:
        call = node.exc if isinstance(node.exc, ast.Call) else None
        if node.exc is None or node.cause or (call and call.keywords):
            self.refuse("it re-raises or chains an exception")
        exception = self.evaluate(call.func if call else node.exc)
        args: tuple[Operand, ...] = self.operand(self._elements(call.args if call else []))
        if self.internal and exception is NotImplementedError:
            # With types unknown, this may be a branch of the rule that never runs.
            self.refuse(f"there is no rule for {args[0]}", NotStatic if self.runtime_depth else NoRule)
        if not (isinstance(exception, type) or exception is refusal):
            self.refuse("it raises an exception that was made elsewhere")
        self.throw(exception, *args)

    def _execute_Assert(self, node: ast.Assert) -> None:
        def fail() -> None:
            self.throw(AssertionError, *([self.operand(self.evaluate(node.msg))] if node.msg else []))

        if __debug__:
            self.branch(self.test(node.test), lambda: None, fail)

    def _execute_With(self, node: ast.With) -> None:
        (item, *others), call = node.items, node.items[0].context_expr
        if (
            others
            or item.optional_vars
            or not isinstance(call, ast.Call)
            or self.evaluate(call.func) is not np.errstate
        ):
            self.refuse("it uses a context manager")
        settings = {str(keyword.arg): self.evaluate(keyword.value) for keyword in call.keywords}
        if any(type(value) is not str or value not in ("ignore", "warn") for value in settings.values()):
            self.refuse("it acts on floating-point errors")
        outer = {} if "all" in settings else dict(self.builder.context.errstate)
        with self.builder.using(errstate=tuple((outer | settings).items())):
            self.execute(node.body)

    def _execute_Match(self, node: ast.Match) -> None:
        subject = self.evaluate(node.subject)

        def attempt(cases: list[ast.match_case]) -> None:
            if cases:
                guard = cases[0].guard
                flag = self._matches(cases[0].pattern, subject)
                flag = self.choose(flag, lambda: self.test(guard), lambda: False) if guard else flag
                self.branch(flag, lambda: self.execute(cases[0].body), lambda: attempt(cases[1:]))

        attempt(node.cases)

    def _matches(self, pattern: ast.pattern, subject: Value) -> Operand:
        if isinstance(pattern, ast.MatchValue):
            return self.truth(self.binary(operator.eq, subject, self.evaluate(pattern.value)))
        if isinstance(pattern, ast.MatchSingleton):
            return self.is_same_object(subject, pattern.value)
        if isinstance(pattern, ast.MatchOr):
            flag: Operand = False
            for part in pattern.patterns:
                flag = self.choose(flag, lambda: True, lambda part=part: self._matches(part, subject))  # type: ignore[misc]
            return flag
        if not isinstance(pattern, ast.MatchAs) or pattern.pattern:
            self.refuse("it matches on structure")
        if pattern.name:
            self.write(self._cell(pattern.name), subject)
        return True

    def _run_loop(
        self, node: ast.For | ast.While, lower: Callable[[Callable[[], None], Cell, list[Cell]], None]
    ) -> None:
        frame = self.frame
        running, broken = Cell(True, "running"), Cell(False, "broken")
        temporaries = syntax.summarise(frame.function.node).temporaries.get(node, set())
        cells = {name: frame.scope.find(name) for name in sorted(syntax.bound_names([node]))}
        assigned = [
            cell for name, cell in cells.items() if isinstance(cell, Cell) and name not in temporaries
        ]
        dead = [self._cell(name) for name in temporaries]

        def forget() -> None:
            for cell in dead:
                self.write(cell, UNBOUND)

        def body() -> None:
            frame.loops.append((running, broken))
            try:
                self.write(running, True)
                self.execute(node.body)
            finally:
                frame.loops.pop()
            self.write(frame.skipping, False)
            forget()

        forget()
        lower(body, running, assigned)
        if _contains(node.body, ast.Return):
            self.write(frame.skipping, frame.returned.value)
        if node.orelse:
            self.branch(broken.value, lambda: None, lambda: self._unless_skipping(node.orelse))

    def _execute_For(self, node: ast.For) -> None:
        iterable = self.consumed(node.iter)
        if isinstance(iterable, Lazy) and _contains(node.body, ast.Return, ast.Break):
            self.refuse("it may leave a generator half consumed")

        def lower(body: Callable[[], None], running: Cell, assigned: list[Cell]) -> None:
            def step(item: Value) -> None:
                self.assign(node.target, item)
                body()

            self.each(iterable, step, running, assigned)

        self._run_loop(node, lower)

    def _execute_While(self, node: ast.While) -> None:
        def lower(body: Callable[[], None], running: Cell, assigned: list[Cell]) -> None:
            def check() -> None:
                self.write(running, self.test(node.test))

            def step(_: Var) -> None:
                body()
                self.branch(running.value, check, lambda: self.write(running, False))

            check()
            if running.value is not False:
                self.loop(None, step, running, assigned)

        self._run_loop(node, lower)
        is_endless = isinstance(node.test, ast.Constant) and node.test.value and not self.frame.consume
        if is_endless and _contains(node.body, ast.Return) and not _contains(node.body, ast.Break):
            self.write(self.frame.skipping, True)  # only a `return` can have ended it
