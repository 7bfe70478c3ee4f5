"""Decides which operations are printed inside the expression that uses them, to keep statements whole."""

import operator
from collections import Counter

import numpy as np

from adgen.analysis import traits
from adgen.ir import intrinsics
from adgen.ir.nodes import Alias, Block, If, Loop, Node, Op, Var, all_blocks, made_by, type_of, variables
from adgen.runtime import helpers

# The most operations in one statement. The user's are left whole, short of what Python cannot parse.
_LARGEST_DERIVATIVE_STATEMENT = 7
_LARGEST_USER_STATEMENT = 60
_DEEPEST_CALLS = 3  # one inside another, in derivative code
_WITHOUT_BRACKETS = (operator.getitem, operator.matmul, np.transpose, np.swapaxes, np.sum, np.mean, max)
_QUERIES = (intrinsics.dim, len, np.shape, np.ndim, np.size, np.result_type)
_INDEX_ARITHMETIC = (operator.add, operator.sub, operator.mul)


def is_barrier(node: Node) -> bool:
    return (
        not isinstance(node, Op)
        or node.function in traits.STORES
        or node.function in traits.IN_PLACE
        or traits.has_effect(node)
    )


class Folding:
    def __init__(self, body: Block) -> None:
        self.folded: dict[Var, Op | If] = {}
        self._size: dict[Var, int] = {}
        self._depth: Counter[Var] = Counter()  # of the calls in its expression
        self.uses: Counter[Var] = Counter()
        for block in all_blocks(body):
            self.uses.update(variables(block.results))
            for node in block.nodes:
                self.uses.update(node.operands())
                if isinstance(node, Loop) and node.running:
                    self.uses[node.running] += 1
        self._visit(body, is_function=True)

    def leaves(self, used: list[Var]) -> list[Var]:
        """The variables that are read by name when these are printed."""
        found: list[Var] = []
        for var in used:
            node = self.folded.get(var)
            if node is None:
                found.append(var)
            else:
                found += self.leaves(
                    node.operands() + [v for b in node.blocks() for v in variables(b.results)]
                )
        return found

    def inside(self, used: list[Var]) -> list[Node]:
        """The nodes that are printed as part of these variables."""
        found: list[Node] = []
        for node in filter(None, map(self.folded.get, used)):
            results = [var for block in node.blocks() for var in variables(block.results)]
            found += [node, *self.inside(node.operands() + results)]
        return found

    def statements(self, block: Block) -> list[Node]:
        return [node for node in block.nodes if not (node.outs and node.outs[0] in self.folded)]

    def _is_barrier(self, node: Node) -> bool:
        """Derivative code that updates a folded temporary is printed as plain arithmetic."""
        if isinstance(node, Op) and node.function in traits.IN_PLACE and node.context.derivative:
            return node.args[0] not in self.folded
        return is_barrier(node)

    def _is_expression(self, node: Node) -> bool:
        if isinstance(node, If):
            return len(node.outs) == 1 and not any(self.statements(block) for block in node.blocks())
        return (
            isinstance(node, Op)
            and len(node.outs) == 1
            and not node.unpacks
            and not self._is_barrier(node)
            and node.function is not intrinsics.new_tape
        )

    def _is_repeatable(self, op: Op) -> bool:
        """Whether it is clearer to spell it out at each use than to give it a name."""
        if op.out.named or not self.uses[op.out]:
            return False
        is_view = op.alias is Alias.VIEW
        if op.function in _QUERIES or (op.function is np.transpose and is_view):
            return True
        if op.function is operator.getitem:
            return is_view and (
                op.context.derivative or isinstance(op.out.type.items, tuple) or _only_slices(op)
            )
        return op.context.derivative and op.function in _INDEX_ARITHMETIC and op.out.type.is_integer

    def _visit(self, block: Block, is_function: bool = False) -> None:
        waiting: dict[Var, Op | If] = {}  # defined since the last barrier, and used once
        for node in block.nodes:
            for inner in node.blocks():
                self._visit(inner)
            size = self._fold_operands(node, waiting)
            if not self._is_expression(node):
                if self._is_barrier(node):
                    waiting.clear()
            elif isinstance(node, Op) and self._is_repeatable(node) and size == 1:
                self.folded[node.out] = node
            elif self.uses[node.outs[0]] == 1:
                assert not isinstance(node, Loop)
                waiting[node.outs[0]] = node
                self._size[node.outs[0]] = size + self._size_of_branches(node)
        if is_function or len(block.results) == 1:
            self._fold_results(block, waiting, is_branch=not is_function and not block.params)

    def _fold_operands(self, user: Node, waiting: dict[Var, Op | If]) -> int:
        """Gives the number of operations in the expression that this makes."""
        candidates = [
            node
            for node in filter(None, map(waiting.get, user.operands()))
            if _needs_no_name(node) and node.context.errstate == user.context.errstate
        ]
        is_call = _opens_brackets(user)
        shallow = [node for node in candidates if self._depth[node.outs[0]] + is_call <= _DEEPEST_CALLS]
        size = self._fold(shallow, _own_size(user))
        inner = (self._depth[node.outs[0]] for node in shallow if node.outs[0] in self.folded)
        self._depth.update(dict.fromkeys(user.outs, is_call + max(inner, default=0)))
        return size

    def _fold_results(self, block: Block, waiting: dict[Var, Op | If], is_branch: bool) -> None:
        """A branch's result needs no name of its own, since the branch assigns it to one."""
        is_uniform = is_branch and len({node.context.errstate for node in block.nodes}) == 1
        candidates = [
            node
            for node in filter(None, map(waiting.get, variables(block.results)))
            if (is_branch or _needs_no_name(node)) and (is_uniform or not node.context.errstate)
        ]
        self._fold(candidates, 1)

    def _fold(self, candidates: list[Op | If], size: int) -> int:
        """Folds those that fit into an expression of this size, and gives its new size."""
        for node in sorted(candidates, key=_is_some_derivative):
            largest = _LARGEST_DERIVATIVE_STATEMENT if node.context.derivative else _LARGEST_USER_STATEMENT
            if size + self._size[node.outs[0]] > largest:
                self._split(node)
            if size + self._size[node.outs[0]] <= largest:
                self.folded[node.outs[0]] = node
                size += self._size[node.outs[0]]
        return size

    def _split(self, node: Op | If) -> None:
        """An operand that is some variable's derivative makes a better statement than a nameless term."""
        out = node.outs[0]
        if isinstance(node, Op) and not (out.name or out.namesake):
            for var in node.operands():
                if (var.name or var.namesake) and self._size.get(var, 0) > 1 and self.folded.pop(var, None):
                    self._size[out] -= self._size[var]

    def _size_of_branches(self, node: Node) -> int:
        results = [var for block in node.blocks() for var in variables(block.results)]
        return sum(self._size.get(var, 0) for var in results if var in self.folded)


def _own_size(node: Node) -> int:
    """Keywords and long lists of arguments take as much room as operations do. What is taped takes none."""
    if not isinstance(node, Op) or node.function is intrinsics.push:
        return 1
    return 0 if node.function is helpers.outline else 1 + len(node.kwargs) + 2 * len(node.args[3:])


def _opens_brackets(node: Node) -> bool:
    """Whether it is derivative code that is printed as a call. A run of guarded products becomes one call."""
    if not (isinstance(node, Op) and node.context.derivative) or node.function in traits.OPERATORS:
        return False
    if node.function is helpers.chain and made_by(node.args[0], helpers.chain, helpers.chain_over):
        return False
    return node.function not in (*_QUERIES, *_WITHOUT_BRACKETS, *traits.STORES)


def _is_some_derivative(node: Op | If) -> bool:
    """Whether it is the derivative of a variable, and so would make a statement with a good name."""
    return node.context.derivative and bool(node.outs[0].name or node.outs[0].namesake)


def _only_slices(item: Op) -> bool:
    """Whether it takes slices of an array, which cannot fail."""
    array, index = item.args
    parts = [part for part in traits.index_parts(index) if part is not None]
    are_slices = all(type(part) is slice and not variables(part.step) for part in parts)
    are_integers = all(var.type.is_integer for var in variables(index))
    return are_slices and are_integers and type_of(array).is_array and len(parts) <= (array.type.ndim or 0)


def _needs_no_name(node: Op | If) -> bool:
    """A temporary, or a branch's result that the user never named."""
    out = node.outs[0]
    return not out.named or (isinstance(node, If) and out.name in ("", "result"))
