"""Adds a check wherever NumPy would raise and CuPy would not, and raises before anyone could see the result.

y = x[indices]      check_index(checks, x, indices)
return y            y = x[indices]
                    raise_failure(checks)
                    return y
"""

import inspect
import operator
from collections import defaultdict
from collections.abc import Collection

import numpy as np

from adgen.analysis import traits
from adgen.backends.cupy import checks, ledger
from adgen.backends.cupy import helpers as device
from adgen.backends.cupy.bounding import Bounder, argument
from adgen.backends.cupy.placement import Place, Placement, has_outside_effect, is_library_call
from adgen.backends.module import public_name
from adgen.ir import intrinsics
from adgen.ir.nodes import (
    Block,
    Callee,
    Context,
    Function,
    Loop,
    Node,
    Op,
    Operand,
    Var,
    all_blocks,
    all_ops,
    edges,
    made_by,
    type_of,
    variables,
    walk,
)
from adgen.ir.types import other
from adgen.rules.linalg_spectral import over_gaps
from adgen.rules.linalg_support import refuse_if
from adgen.runtime import helpers

_REFUSALS: dict[Callee, Callee] = {refuse_if: checks.refuse_later, over_gaps: checks.over_gaps_later}
_SOLVERS = {"solve", "inv", "tensorsolve", "tensorinv", "solve_triangular", "solve_discrete_lyapunov"}
_ITERATIONS = {"svd", "svdvals", "pinv", "lstsq", "cond", "matrix_rank", "eig", "eigvals"}


def _may_be_negative(x: Operand) -> bool:
    return isinstance(x, Var) or x < 0


def _checks_finite(op: Op) -> bool:
    """Whether SciPy would. A choice that is passed by position is left to CuPy."""
    later = list(inspect.signature(op.function).parameters)[len(op.args) :]
    return "check_finite" in later and op.kwargs.get("check_finite", True) is True


def _draws_privately(op: Op) -> bool:
    """Whether it makes a random generator, or uses one that the function has made."""
    makers = np.random.default_rng, np.random.RandomState
    maker = made_by(op.args[0], *makers) if op.function is intrinsics.call_method else op
    return bool(maker and maker.function in makers and all(type_of(x).is_integer for x in maker.args))


class _Checker:
    def __init__(self, bounder: Bounder, written: Collection[Var]) -> None:
        self.bounder, self.written = bounder, written
        self.placement, self.on_host, self.is_step = bounder.placement, bounder.on_host, bounder.is_step
        self.pending = Var(other(list), "checks", named=True)
        self.placement.places[self.pending] = Place.HOST
        self.is_needed = False
        # The general form handles a refusal in a step's first half where it arises.
        self._defers_refusals = not self.is_step

    def _check(self, function: Callee, context: Context, *args: Operand) -> Op:
        self.is_needed = True
        return Op(function, (self.pending, *args), {}, [], context)

    def _may_wrap(self, part: Operand) -> bool:
        if type_of(part).has_dtype("b") or type(part) is slice:
            return False
        return not (traits.is_basic((part,)) and self.placement.is_on_host(part))

    def _check_index(self, op: Op) -> Op:
        target, index = op.args[:2]
        parts = [part if self._may_wrap(part) else None for part in traits.index_parts(index)]
        spans = list(map(self.bounder.span_of_index, parts))
        known = [spans if type(index) is tuple else spans[0]] if any(spans) else []
        return self._check(checks.check_index, op.context, target, index, *known)

    def with_checks(self, node: Node) -> list[Node]:
        if not isinstance(node, Op):
            return [node]
        self._defer_refusal(node)
        if node.context.derivative or node in self.on_host:
            return [node]
        if node.function is operator.getitem or node.function in traits.STORES:
            if any(map(self._may_wrap, traits.index_parts(node.args[1]))):
                return [self._check_index(node), node]
        elif is_library_call(node) and node.args:
            return self._library_call(node)
        return [node]

    def _defer_refusal(self, op: Op) -> None:
        self._defers_refusals |= op.function is intrinsics.pause
        is_mapped = op.function is helpers.each_direction
        later = _REFUSALS.get(op.args[0] if is_mapped else op.function)
        if later and self._defers_refusals:
            op.function, op.args = (op.function, (later, *op.args[1:])) if is_mapped else (later, op.args)
            op.kwargs, self.is_needed = {**op.kwargs, "checks": self.pending}, True

    def _library_call(self, op: Op) -> list[Node]:
        module, _, name = (public_name(op.function) or "").rpartition(".")
        nodes: list[Node] = [op]
        if module == "numpy" and name in ("take", "take_along_axis"):
            indices = argument(op, 1, "indices")
            axis = argument(op, 2, "axis", -1 if name == "take_along_axis" else None)
            may_wrap = not type_of(indices).has_dtype("b")
            if may_wrap and argument(op, 4, "mode", "raise") == "raise":
                operands = op.args[0], indices, axis, self.bounder.span_of_index(indices)
                nodes.insert(0, self._check(checks.check_taken, op.context, *operands))
        elif op.function is np.unravel_index and len(op.args) == 2 and not op.kwargs:
            span = self.bounder.span_of_index(op.args[0])
            nodes.insert(0, self._check(checks.check_unravelled, op.context, *op.args, span))
        elif module == "numpy" and name == "ravel_multi_index" and len(op.args) < 3:
            op.kwargs.setdefault("mode", "raise")
        if module not in ("numpy.linalg", "scipy.linalg"):
            return nodes
        matrices = [x for x in op.args[:2] if type_of(x).is_array]
        if module == "scipy.linalg" and _checks_finite(op):
            nodes.insert(0, self._check(checks.check_finite, op.context, *matrices))
            op.kwargs["check_finite"] = False  # CuPy's own check would wait at once
        if name in _SOLVERS or (name == "matrix_power" and _may_be_negative(argument(op, 1, "n"))):
            nodes.append(self._check(checks.check_solved, op.context, op.out, *matrices))
        elif name in ("cholesky", "cho_factor"):
            nodes.append(self._check(checks.check_factored, op.context, op.out, op.args[0]))
        elif name in _ITERATIONS:
            nodes.insert(0, self._check(checks.check_converges, op.context, op.args[0]))
        return nodes

    def _is_seen_outside(self, node: Node) -> bool:
        if not isinstance(node, Op):
            return False
        if node.function in traits.STORES or node.function in traits.IN_PLACE:
            return any(self.placement.may_overlap(node.args[0], var) for var in self.written)
        return has_outside_effect(node) and not _draws_privately(node)

    def add_raises(self, block: Block, *, at_end: bool) -> None:
        settle = ledger.defer if self.is_step else checks.raise_failure
        nodes: list[Node] = []
        for node in block.nodes:
            if self._is_seen_outside(node):
                nodes.append(self._check(settle, node.context))
            nodes.append(node)
        if at_end:
            nodes.append(self._check(settle, Context(derivative=True)))
        block.nodes = nodes

    def share_waits(self, body: Block) -> None:
        """Where the host waits anyway, it learns of the checks too."""
        for op in all_ops(body):
            if op.function is device.to_host:
                op.function, op.args = checks.fetch_checked, (self.pending, *op.args)

    def is_steered_unchecked(self, loop: Loop) -> bool:
        """Whether wrong numbers on the device could keep a `while` loop going for ever."""
        sources: defaultdict[Var, list[Var]] = defaultdict(list)
        for node in (loop, *walk(loop.body)):
            if isinstance(node, Op):
                for out in node.outs:
                    sources[out] += [] if node.function is checks.fetch_checked else node.operands()
            else:
                for source, destination in edges(node):
                    sources[destination] += variables(source) + node.operands() * (node is not loop)
        pending, seen = variables(loop.running), set()
        while pending:
            if (var := pending.pop()) in sources and var not in seen:
                seen.add(var)
                pending += sources[var]
        return not self.placement.is_on_host(list(seen))


def _report_spans(body: Block, bounder: Bounder) -> None:
    """A step tells the general form what it knows of its integer results."""
    pause = traits.pause_in(body)
    position = body.nodes.index(pause) if pause else len(body.nodes)
    for var in variables(pause.args if pause else body.results):
        if not var.type.has_dtype("bfc") and (span := bounder.span_of_index(var)):
            body.nodes.insert(position, Op(ledger.note_span, (var, span), {}, [], Context()))


def add_checks(
    function: Function, placement: Placement, on_host: Collection[Op], written: Collection[Var], is_step: bool
) -> None:
    """`on_host` holds the calls that NumPy still makes, and `written` the inputs that are written to."""
    body, bounder = function.body, Bounder(function, placement, on_host, is_step=is_step)
    checker = _Checker(bounder, written)
    for block in all_blocks(body):
        block.nodes = [checked for node in block.nodes for checked in checker.with_checks(node)]
    if is_step:
        _report_spans(body, bounder)
    bounder.insert()
    if not checker.is_needed:
        return
    if not is_step:
        checker.share_waits(body)
    loops = (node for node in walk(body) if isinstance(node, Loop) and node.bounds is None)
    open_ended = {loop.body for loop in loops if checker.is_steered_unchecked(loop)}
    for block in all_blocks(body):
        checker.add_raises(block, at_end=block is body or block in open_ended)
    checker.pending.op = Op(list, (), {}, [checker.pending], Context(derivative=True))
    body.nodes.insert(0, checker.pending.op)
