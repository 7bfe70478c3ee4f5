"""Gives each variable the user's name for it, with a number only where two would be live at once."""

import itertools
import keyword
from collections import defaultdict
from collections.abc import Iterator

from adgen.analysis.aliasing import Partition
from adgen.analysis.describing import Describer
from adgen.backends.python.folding import Folding
from adgen.ir import intrinsics
from adgen.ir.nodes import Block, If, Loop, Op, Var, edges, free_variables, made_by, variables, walk

# Finding which variables may share a name takes quadratic time, so past this many they share none.
_MOST_SHARING = 3000


class _Interference:
    def __init__(self, body: Block, folding: Folding) -> None:
        self.folding = folding
        self.same = Partition()  # a loop's parameter and its final value are one Python variable
        self.hints: dict[Var, str] = {}
        self.conflicts: defaultdict[object, set[object]] = defaultdict(set)
        self.order: list[Var] = []
        self.is_crowded = sum(len(node.outs) for node in walk(body)) > _MOST_SHARING
        self.describer = Describer(body)
        for node in walk(body):
            if not isinstance(node, Op):
                self._hint_carried(node)
        for var in (*body.params, *(out for node in walk(body) for out in node.outs)):
            is_needed = folding.uses[var] or made_by(var, intrinsics.pause)  # its parameters must all differ
            if is_needed and not self.hint(var) and var not in folding.folded:
                self.hints[var] = self.describer.name(var)
        live = self._block(body, set())
        self._define(body.params, live)

    def _hint_carried(self, node: If | Loop) -> None:
        """A temporary that ends up in a variable of a branch or a loop may as well be made there."""
        for out in node.outs:
            self.hints[out] = out.name or ("" if out in self.folding.folded else self.describer.name(out))
        if isinstance(node, Loop):
            if not node.index.name and self.folding.uses[node.index]:
                self.hints[node.index] = "i"
            for param, out in zip(node.body.params, node.outs, strict=True):
                self.same.join(param, out)
                self.hints[param] = self.hints[out]
        for source, destination in edges(node):
            if isinstance(source, Var) and source.op and (not source.named or source.op.context.derivative):
                self.hints.setdefault(source, self.hints[destination])

    def hint(self, var: Var) -> str:
        return self.hints.get(var, var.name)

    def _define(self, defined: list[Var], live: set[Var]) -> None:
        for var in reversed(defined):
            self.order.append(var)
            if not self.is_crowded and (hint := self.hint(var)):
                own = self.same.find(var)
                for other in (*live, *defined):
                    if self.hint(other) == hint and (found := self.same.find(other)) is not own:
                        self.conflicts[own].add(found)
                        self.conflicts[found].add(own)
        live.difference_update(defined)

    def _block(self, block: Block, after: set[Var]) -> set[Var]:
        leaves = self.folding.leaves
        live = after | set(leaves(variables(block.results)))
        for node in reversed(self.folding.statements(block)):
            self._define(node.outs, live)
            if isinstance(node, If):
                live = self._block(node.then, live) | self._block(node.otherwise, live)
            elif isinstance(node, Loop):
                live |= set(leaves(free_variables(node.body))) - {node.index}
                inside = self._block(node.body, live) | set(node.body.params)
                self._define([*node.body.params, node.index], inside)
                live |= set(leaves(variables(node.bounds)))
                self._define(node.body.params, live)
            elif node.function is intrinsics.pause:  # the rest is an inner function, with a scope of its own
                self._define(list(dict.fromkeys(self.order)), set(live))
            live.update(leaves(node.operands()))
        return live


def _numbered(hint: str, start: int) -> Iterator[tuple[int, str]]:
    yield start, hint
    for number in itertools.count(start + 1):
        yield number, f"{hint}{'_' * hint[-1].isdigit()}{number}"


def assign_names(body: Block, folding: Folding, fixed: dict[Var, str], reserved: set[str]) -> dict[Var, str]:
    """`fixed` holds the function's own parameters, and `reserved` every other name that is taken."""
    graph = _Interference(body, folding)
    names: dict[object, str] = {graph.same.find(var): name for var, name in fixed.items()}
    hints = {graph.hint(var) for var in graph.order}
    owners = {name: graph.hint(var) for var, name in fixed.items()}  # only variables of one hint share a name
    last_numbers: dict[str, int] = {}
    for var in reversed(graph.order):
        if (own := graph.same.find(var)) in names:
            continue
        if not (hint := graph.hint(var)):
            names[own] = "_"
            continue
        rivals = owners if graph.is_crowded else {names.get(other) for other in graph.conflicts[own]}
        for number, name in _numbered(hint, last_numbers.get(hint, 1) if graph.is_crowded else 1):
            last_numbers[hint] = number
            is_taken = name in reserved or name in rivals or keyword.iskeyword(name)
            is_for_another = owners.get(name, hint) != hint or (name in hints and name != hint)
            if not (is_taken or is_for_another):
                break
        names[own], owners[name] = name, hint
    return {var: names[graph.same.find(var)] for var in graph.order}
