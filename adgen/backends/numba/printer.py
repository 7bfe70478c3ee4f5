"""Prints the loop IR as a function for Numba."""

import itertools
import keyword
import operator
import re
from collections.abc import Callable

from adgen.backends.module import Module
from adgen.backends.nests.fusion import has_independent_passes, is_innermost
from adgen.backends.nests.loops import (
    INDEX,
    Affine,
    Apply,
    Bail,
    Buffer,
    Control,
    Expr,
    Load,
    Nest,
    Statement,
    Store,
    Whole,
    all_statements,
    assignment,
    effects_of,
    packed,
)
from adgen.backends.numba.costs import may_vectorise
from adgen.backends.numba.emitter import Support, is_short
from adgen.backends.numba.lowering import Kernel
from adgen.backends.numba.scalars import OVER, TIMES
from adgen.backends.numba.threads import PART, PARTS, WORKSPACE, Threaded, passes_of
from adgen.backends.python.expressions import SYMBOLS, Code, ExpressionPrinter, Level, binary
from adgen.backends.python.folding import Folding
from adgen.backends.python.statements import indented
from adgen.ir.nodes import Block

_OF_INTEGERS = {min: Support("smaller"), max: Support("larger")}
_PREFIXES = {operator.neg: "-", operator.pos: "+", operator.invert: "~"}


class KernelPrinter:
    def __init__(self, module: Module, name_a_part: Callable[[], str]) -> None:
        self.module, self.name_a_part = module, name_a_part
        self.part_names: dict[Threaded, str] = {}
        self.parts: list[str] = []  # their definitions
        self.failed = Buffer("failed", INDEX)
        self.constants = ExpressionPrinter(module, Folding(Block()), set())
        self.names: dict[Buffer, str] = {}
        self.taken: set[str] = set()
        self.nest_names: list[str] = []
        self.is_vectorised = False  # the loop that is being printed

    def support(self, name: str, module: str = "support") -> str:
        return self.module.helper(f"adgen.backends.numba.{module}", name)

    def name(self, buffer: Buffer) -> str:
        if buffer not in self.names:
            stem = buffer.hint.lstrip("_") or "t"
            numbered = (
                f"{stem}{'_' * stem[-1].isdigit()}{n}" for n in itertools.count(2 if buffer.hint else 1)
            )
            options = itertools.chain([stem] if buffer.hint else [], numbered)
            self.names[buffer] = next(n for n in options if n not in self.taken and not keyword.iskeyword(n))
            self.taken.add(self.names[buffer])
        return self.names[buffer]

    def _affine(self, value: Affine) -> Code:
        terms = [(self.name(v), factor) for v, factor in sorted(value.terms, key=lambda term: term[1] < 0)]
        parts = [(name if abs(factor) == 1 else f"{abs(factor)} * {name}", factor) for name, factor in terms]
        parts += [(str(abs(value.constant)), value.constant)] if value.constant or not parts else []
        text = "".join(f" {'-' if sign < 0 else '+'} {part}" for part, sign in parts)
        text = text[3:] if text[1] == "+" else f"-{text[3:]}"
        return Code(text, Level.ATOM if text.replace("_", "").isalnum() else Level.SUM)

    def text(self, expr: Expr | Support) -> str:
        return self.code(expr).text

    def code(self, expr: Expr | Support) -> Code:
        if isinstance(expr, Affine):
            return self._affine(expr)
        if isinstance(expr, Load | Whole):
            indices = expr.indices if isinstance(expr, Load) else ()
            return Code(
                self.name(expr.buffer) + (f"[{', '.join(map(self.text, indices))}]" if indices else "")
            )
        if isinstance(expr, Support):
            return self.constants.constant(self.support(expr.name, expr.module))
        if not isinstance(expr, Apply):
            return self.constants.constant(expr)
        function, args = expr.function, [self.code(arg) for arg in expr.args]
        if isinstance(function, str):
            texts = [
                arg.at(Level.ATOM if function.startswith(("{}.", "{}[")) and not i else 0)
                for i, arg in enumerate(args)
            ]
            template = re.sub(r"(?<=, \{\}), \)", ")", function).replace(", )", ",)")
            return Code(template.format(*texts))
        if function in SYMBOLS:
            return binary(function, *args)
        if function in _PREFIXES:
            return Code(_PREFIXES[function] + args[0].at(Level.POWER), Level.UNARY)
        if function is operator.not_:
            return Code(f"not {args[0].at(Level.NOT)}", Level.NOT)
        function = _OF_INTEGERS.get(function, function)
        if function in (TIMES, OVER) and not self.is_vectorised:
            function = Support(f"scalar_{function.name}", function.module)
        callee = (
            self.support(function.name, function.module)
            if isinstance(function, Support)
            else self.constants.reference(function)
        )
        return Code(f"{callee}({', '.join(arg.text for arg in args)})")

    def _store(self, store: Store, depth: int) -> str:
        target, value = self.text(store.target), store.value
        if not store.accumulates:
            return f"{target} = {self.text(value)}"
        if not store.target.indices and store.target.buffer.dtype.kind == "f" and depth:
            return f"{target} = {self.support('summed')}({target}, {self.text(value)})"
        if isinstance(value, Apply) and value.function is operator.neg:
            return f"{target} -= {self.text(value.args[0])}"
        return f"{target} += {self.text(value)}"

    def _nest(self, nest: Nest, depth: int) -> list[str]:
        (start, stop), finding = passes_of(nest)
        self.names[nest.index] = name = self.nest_names[depth]
        lines = self.block(finding)
        lines.append(f"for {name} in {self.text(Apply(range, (start, stop) if finding else (stop,)))}:")
        self.is_vectorised = may_vectorise(nest)
        lines += indented(self.block(nest.body, depth + 1))
        self.is_vectorised = False
        if is_innermost(nest):
            lines.append(f"{self.support('end_of_nest')}({has_independent_passes(nest)})")
        return lines

    def _short_rows(self, buffers: list[Buffer]) -> list[str]:
        """With the length of its rows known, LLVM reads a column of an array without gathering."""
        short = [b for b in buffers if len(b.dims) > 1 and is_short(b.dims[-1])]
        return [
            f"{self.support('assume')}({self.name(b)}.shape[{len(b.dims) - 1}] == {b.dims[-1].constant})"
            for b in short
        ]

    def _threaded(self, threaded: Threaded, depth: int) -> list[str]:
        """Defines the function for one part, and gives the lines that run them all."""
        ((head, body),), name = threaded.clauses, self.part_names[threaded]
        groups = threaded.shared(), threaded.sums
        totals = tuple(Whole(buffer) for buffer in threaded.sums if not buffer.dims)
        params = ", ".join(map(self.name, itertools.chain([WORKSPACE, PART, PARTS], *groups)))
        lines = [
            *self._short_rows(groups[0]),
            *self.block(body, depth),
            f"return {self.text(packed(totals))}",
        ]
        self.parts.append("\n".join([f"def {name}({params}):", *indented(lines)]))
        args = (Whole(WORKSPACE), name, *head.args, *(packed(tuple(map(Whole, group))) for group in groups))
        call = assignment((Whole(self.failed), *totals), Apply(threaded.runner, args))
        return [self.text(call), *self.block([Bail(Whole(self.failed))])]

    def _control(self, control: Control, depth: int) -> list[str]:
        if control.index and control.index not in effects_of(control.clauses[0][1]).accesses:
            self.names[control.index] = "_"
        lines = []
        for clause, inner in control.clauses:
            lines += [self.text(clause), *indented(self.block(inner, depth))]
        return lines

    def block(self, body: list[Statement], depth: int = 0) -> list[str]:
        """`depth` counts the enclosing nests."""
        lines = []
        for statement in body:
            if isinstance(statement, Store):
                lines.append(self._store(statement, depth))
            elif isinstance(statement, Nest):
                lines += self._nest(statement, depth)
            elif isinstance(statement, Threaded):
                lines += self._threaded(statement, depth)
            elif isinstance(statement, Control):
                lines += self._control(statement, depth)
            elif isinstance(statement, Bail):
                if statement.condition is True:
                    lines.append("return None")
                else:
                    lines += [f"if {self.text(statement.condition)}:", "    return None"]
            else:
                head, has_break, _ = self.text(statement.code).partition(": break")
                lines += [f"{head}:", "    break"] if has_break else [head]
        return lines

    def definition(self, name: str, kernel: Kernel) -> str:
        """The kernel, and then the functions for the parts of its loops."""
        threaded = (each for each in all_statements(kernel.body) if isinstance(each, Threaded))
        self.part_names = {each: self.name_a_part() for each in threaded}
        while True:  # the globals that the body uses are known only once it has been printed
            self.names, self.taken, self.parts = {}, {*self.module.names, name}, []
            params = ", ".join(map(self.name, kernel.params))
            self.nest_names = [self.name(Buffer(f"i{depth}", INDEX)) for depth in range(32)]
            lines = self.block(kernel.body)
            decorator = self.support("kernel", "running")
            options = "cache=True" + ", unguarded_first=True" * kernel.tries_unguarded
            if self.module.names.isdisjoint(self.names.values()):
                own = "\n".join([f"@{decorator}({options})", f"def {name}({params}):", *indented(lines)])
                return "\n\n\n".join([own, *self.parts])
