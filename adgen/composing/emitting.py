"""Emits an inner call so that it can be differentiated afterwards: as it stands, or by running it again."""

from collections.abc import Callable

from adgen.analysis.aliasing import holds_memory
from adgen.autodiff.rerun import Rerun, copy_state
from adgen.composing.nesting import Inner
from adgen.frontend.values import Value
from adgen.ir.nodes import Block, Loop, Op, Operand, Var, substitute_all, type_of, walk
from adgen.ir.types import Kind
from adgen.runtime import helpers
from adgen.structures import NUMBERS
from adgen.trees import Tree

Obtain = Callable[[], Inner]  # gives the call for one sweep to differentiate


def emit_for(use: str, inner: Inner, value: Value) -> tuple[Value, Obtain]:
    """`use` is as in `linearised`. Also gives the call's value, as its caller is to get it."""
    if use == "once":
        return value, _in_place(inner)
    rerun = Rerun(Block(inner.block.nodes, inner.block.results), inner.admit().memory)
    if use == "paused" and _can_keep_tapes(inner, rerun):
        return _on_copies(inner, rerun, value)
    return value, _by_rerunning(inner, rerun, is_lasting=use != "often")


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


def _can_keep_tapes(inner: Inner, rerun: Rerun) -> bool:
    """Whether it has loops, and hands its caller nothing but its result. No tape can leave a kernel."""
    nodes = list(walk(inner.block))
    if inner.lowering.fuses or not any(isinstance(node, Loop) for node in nodes):
        return False
    return not rerun.written and not any(isinstance(node, Op) and node.function is setattr for node in nodes)


def _on_copies(inner: Inner, rerun: Rerun, value: Value) -> tuple[Value, Obtain]:
    """The one run fills the tapes. It reads copies and hands out copies, so all that it saves is its own."""
    lowering, builder, block = inner.lowering, inner.builder, inner.block
    with builder.inside(Block()) as copying:
        copies = _preserved(inner, list(filter(holds_memory, rerun.free)))
    substitute_all(Block(block.nodes), copies)
    block.nodes[:0] = copying.nodes
    nodes = builder.block.nodes
    start, end = len(nodes), len(nodes) + len(block.nodes)
    inner.emit()

    def handed_out(leaf: Operand) -> Operand:
        is_own = isinstance(leaf, Var) and leaf not in rerun.free and not type_of(leaf).is_scalar
        return builder.emit(helpers.preserve, leaf) if is_own else leaf

    def take_back() -> Inner:
        inner.between = nodes[end:]
        del nodes[start:]
        return inner

    return Tree(lowering, value, kinds=NUMBERS).replaced(lowering, handed_out), take_back


def _by_rerunning(inner: Inner, rerun: Rerun, *, is_lasting: bool) -> Obtain:
    builder, memory = inner.builder, rerun.memory
    saved = dict(zip(rerun.changed, copy_state(builder, rerun.present(builder)), strict=True))
    kept = _preserved(
        inner, [var for var in rerun.free if is_lasting and holds_memory(var) and var not in saved]
    )
    # Where the first run can read the copies too, later runs can share its results.
    exposed = {memory.groups.find(var) for var in memory.escaping}
    shared = {var: copy for var, copy in kept.items() if memory.groups.find(var) not in exposed}
    substitute_all(inner.block, shared)
    inner.emit()
    return lambda: inner.again(rerun, saved, kept)
