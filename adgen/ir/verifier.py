"""Checks that a function is well formed, to catch a faulty pass where it happens."""

from adgen.ir.nodes import Block, Function, If, Loop, Var, variables
from adgen.ir.printer import show


class InvalidIR(AssertionError):
    """A fault in adgen itself."""


def verify(function: Function, *, scoped: bool = True) -> None:
    """Without `scoped`, a variable may be read anywhere after its definition."""
    defined: set[Var] = set()
    visible: set[Var] = set()

    def expect(holds: bool, fault: str) -> None:
        if not holds:
            raise InvalidIR(f"{fault} in\n{show(function)}")

    def define(new: list[Var], scope: list[Var]) -> None:
        for var in new:
            expect(var not in defined, f"{var} is assigned twice")
            defined.add(var)
            visible.add(var)
            scope.append(var)

    def use(used: list[Var]) -> None:
        for var in used:
            expect(var in (visible if scoped else defined), f"{var} is used outside its scope")

    def check(block: Block, extra: list[Var]) -> None:
        scope: list[Var] = []
        define(block.params + extra, scope)
        for node in block.nodes:
            use(node.operands())
            if isinstance(node, Loop):
                counts = {len(node.initial), len(node.body.params), len(node.body.results), len(node.outs)}
                expect(len(counts) == 1, "a loop's variables do not match")
                expect(node.bounds is not None or node.running is not None, "a loop cannot end")
                expect(node.running in (None, *node.body.params), "a loop's condition is not carried")
                check(node.body, [node.index])
            elif isinstance(node, If):
                for branch in node.blocks():
                    expect(len(branch.results) == len(node.outs), "a branch's results do not match")
                    check(branch, [])
            define(node.outs, scope)
        use(variables(block.results))
        visible.difference_update(scope)

    check(function.body, [])
