"""Emits an inner call so that it can be differentiated afterwards: as it stands, or by running it again."""

from collections.abc import Callable

from adgen.analysis.aliasing import holds_memory
from adgen.autodiff.rerun import Rerun, copy_state
from adgen.autodiff.saving import set_as_attributes
from adgen.composing.nesting import Inner
from adgen.frontend.values import Value
from adgen.ir import intrinsics
from adgen.ir.copying import copy_block
from adgen.ir.nodes import Block, Node, Op, Operand, Var, substitute_all
from adgen.ir.types import Kind
from adgen.runtime import helpers
from adgen.structures import NUMBERS
from adgen.trees import Tree

Obtain = Callable[[], Inner]  # gives the call for one sweep to differentiate
Sweep = Callable[[list[Operand], Operand], list[Operand]]  # as `Inner.tangents` and `Inner.adjoints`


def emit_for(use: str, inner: Inner, value: Value) -> tuple[Value, Sweep, Sweep]:
    """`use` is as in `linearised`. Gives the call's value, as its caller is to get it, and the two sweeps."""
    if use == "once":
        return value, *_sweeps(_in_place(inner))
    rerun = Rerun(Block(inner.block.nodes, inner.block.results), inner.admit().memory)
    if use == "often":
        obtain = _by_rerunning(inner, rerun, [])
        inner.emit()
        return value, *_sweeps(obtain)
    rerun.block = copy_block(rerun.block, {})  # the original is about to gain tapes
    with inner.builder.inside(inner.builder.block if use == "later" else Block()):  # "paused" needs none
        forward, again = _sweeps(_by_rerunning(inner, rerun, rerun.free))
    lasting = _Lasting(inner, rerun, value)

    def backward(seeds: list[Operand], count: Operand) -> list[Operand]:
        """A tape has one reader, so only the first call of a pullback has it."""
        start = lasting.start()
        return again(seeds, count) if start is None else lasting.adjoints(start, seeds, count)

    return lasting.value, forward, backward


def _sweeps(obtain: Obtain) -> tuple[Sweep, Sweep]:
    return lambda *given: obtain().tangents(*given), lambda *given: obtain().adjoints(*given)


def _in_place(inner: Inner) -> Obtain:
    """The call is emitted now, and taken back when it is differentiated, along with what followed it."""
    nodes = inner.builder.block.nodes
    start = len(nodes)
    inner.emit()

    def take_back() -> Inner:
        inner.block.nodes = nodes[start:]
        del nodes[start:]
        return inner

    return take_back


def _preserved(inner: Inner, read: list[Var]) -> dict[Var, Operand]:
    """Copies of the arrays among these, which the caller may change before a pullback runs."""
    if any(var.type.items is not None for var in read):
        inner.lowering.refuse("its pullback would read a long list, which the caller may change")
    return {var: inner.builder.emit(helpers.preserve, var) for var in read if Kind.ARRAY in var.type.kind}


class _Lasting:
    """A call whose one run fills the tapes. It reads and hands out copies, so what it saves is its own.

    The caller's arrays that it writes to, and those it sets as attributes, are copied where they are read.
    """

    def __init__(self, inner: Inner, rerun: Rerun, value: Value) -> None:
        self.inner, self.builder, memory = inner, inner.builder, rerun.memory
        inner.exposed = [*filter(memory.writes, rerun.free), *set_as_attributes(inner.block)]
        exposed = set(map(memory.groups.find, inner.exposed))

        def can_copy(x: Operand) -> bool:
            return isinstance(x, Var) and holds_memory(x) and memory.groups.find(x) not in exposed

        with self.builder.inside(Block()) as copying:
            copies = _preserved(inner, list(filter(can_copy, rerun.free)))
        substitute_all(Block(inner.block.nodes), copies)
        inner.block.nodes[:0] = copying.nodes
        self.emitted: list[Node] | None = list(inner.block.nodes)
        inner.emit()

        def handed_out(leaf: Operand) -> Operand:
            return (
                self.builder.emit(helpers.preserve, leaf)
                if can_copy(leaf) and leaf not in rerun.free
                else leaf
            )

        self.value = Tree(inner.lowering, value, kinds=NUMBERS).replaced(inner.lowering, handed_out)

    def start(self) -> int | None:
        """Where the call is in the present block, if it is still there as it was emitted."""
        nodes, emitted = self.builder.block.nodes, self.emitted
        if emitted is None or (emitted and emitted[0] not in nodes):
            return None
        start = nodes.index(emitted[0]) if emitted else len(nodes)
        return start if nodes[start : start + len(emitted)] == emitted else None

    def adjoints(self, start: int, seeds: list[Operand], count: Operand) -> list[Operand]:
        """The call is replaced by the forward sweep, and the reverse sweep comes here."""
        nodes, end = self.builder.block.nodes, start + len(self.emitted or ())
        self.inner.pause = pause = Op(intrinsics.pause, (None,), {}, [], self.builder.context, unpacks=True)
        self.emitted = None
        with self.builder.inside(Block()) as sweeps:
            results = self.inner.adjoints(seeds, count)
        split = sweeps.nodes.index(pause)
        nodes[start:end] = sweeps.nodes[:split]
        nodes += sweeps.nodes[split + 1 :]
        return results


def _by_rerunning(inner: Inner, rerun: Rerun, changeable: list[Var]) -> Obtain:
    """Emits copies of what the call changes, and of the arrays that others may change before a sweep."""
    builder = inner.builder
    saved = dict(zip(rerun.changed, copy_state(builder, rerun.present(builder)), strict=True))
    kept = _preserved(inner, [var for var in changeable if holds_memory(var) and var not in saved])
    return lambda: inner.again(rerun, saved, kept)
