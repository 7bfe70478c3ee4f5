"""Decides whether a lowered function can have the static form, and under which checks on entry."""

import operator
from typing import NoReturn

import numpy as np

from adgen.analysis import traits
from adgen.analysis.activity import active_variables, flowing_operands
from adgen.analysis.aliasing import Memory, holds_memory
from adgen.analysis.index_types import indexed_type
from adgen.autodiff.appended import unsafe_append
from adgen.errors import NoRule, NotStatic, no_rule_remedy
from adgen.ir import intrinsics
from adgen.ir.nodes import (
    Alias,
    Block,
    Node,
    Op,
    Operand,
    Var,
    all_blocks,
    all_ops,
    edges,
    made_by,
    substitute,
    substitute_all,
    variables,
    walk,
)
from adgen.ir.types import Kind, Type
from adgen.rules.registry import COMPOSITES, CONSTANTS, PRIMITIVES
from adgen.structs import struct


class CompositeIsActive(NotStatic):
    """A derivative reaches a composite that was left as a library call."""

    span: object


class MayBeScalar(NotStatic):
    """`x += y` would rebind or mutate, depending on an input whose type is unknown."""

    input: Var


@struct
class Admitted:
    memory: Memory
    active: set[Var]
    written: list[Var]  # inputs, which must not overlap any other
    floating: list[Var]  # inputs of unknown dtype, which must hold floats


def _refuse(node: Node, cause: str, kind: type[NotStatic] = NotStatic, remedy: str = "") -> NoReturn:
    origin = node.context.origin
    raise kind(cause, remedy, origin.chain(node.span if isinstance(node, Op) else None) if origin else ())


def _promote_views(body: Block) -> None:
    """An item of unknown type that is itself subscripted is no scalar, so it is a view."""
    subscripted: dict[Var, list[Block]] = {}
    computed_with: set[Var] = set()
    home: dict[Op, Block] = {}
    for block in all_blocks(body):
        computed_with.update(variables(block.results))
        for node in block.nodes:
            operands = node.operands()
            if isinstance(node, Op):
                home[node] = block
                if operands and node.function in (operator.getitem, intrinsics.unpack, len, *traits.STORES):
                    subscripted.setdefault(operands.pop(0), []).append(block)
            computed_with.update(operands)
    for var, blocks in subscripted.items():
        op = var.op
        if not (op and op.function is operator.getitem and traits.is_basic(op.args[1])):
            continue
        if op.alias is Alias.MAYBE and (var not in computed_with or home[op] in blocks):
            op.alias = Alias.VIEW


def _strides(view: Var, index: Operand, memory: Memory) -> list[object]:
    """How a view steps through its root, leaving out where it starts and ends."""
    steps: list[object] = []
    while True:
        parts = [
            (p.step or 1) if isinstance(p, slice) else p if p is None or p is ... else "row"
            for p in traits.index_parts(index)
        ]
        while parts and parts[-1] in (1, ...):
            parts.pop()
        steps += [parts] if parts else []
        if view not in memory.base or view.op is None:
            return steps
        op, view, index = view.op, memory.base[view], ...
        if op.function is operator.getitem:
            index = op.args[1]
        else:
            steps.append(op)


def _check_overlap(store: Op, memory: Memory) -> None:
    """NumPy copies between overlapping vectors in place, which goes wrong if their strides differ."""
    target, index, value = store.args
    if store.function is not operator.setitem or not holds_memory(value) or not traits.is_basic(index):
        return
    if memory.shared.find(memory.root(value)) is not memory.shared.find(memory.root(target)):
        return
    is_alike = memory.root(value) is memory.root(target) and _strides(target, index, memory) == _strides(
        value, ..., memory
    )
    if indexed_type(target, index).ndim in (1, None) and not is_alike:
        _refuse(store, "what NumPy stores here may depend on how the two views overlap")


def _check_memory(body: Block, memory: Memory) -> None:
    for store in memory.stores:
        _check_overlap(store, memory)
    for destination, node in memory.sharings:
        if isinstance(node, Op) and node.function in traits.IN_PLACE and destination is node.out:
            group = memory.groups.find(destination)
            inputs = [var for var in body.params if memory.groups.find(var) == group]
            try:
                _refuse(node, "this updates a scalar or an array, and other names may see which", MayBeScalar)
            except MayBeScalar as error:
                if len(inputs) != 1:
                    raise NotStatic(error.cause, chain=error.chain) from None
                error.input = inputs[0]
                raise
    if append := unsafe_append(body, memory):
        _refuse(*append)
    if unsafe := memory.unsafe_sharing():
        _refuse(unsafe, "which array a later store changes depends on the path taken here")
    for view, base in memory.base.items():
        assert view.op
        is_in_doubt = view.op.alias is Alias.MAYBE and memory.writes(base) and not memory.is_sole_view(view)
        if is_in_doubt and memory.is_written_while_live(base, view):
            _refuse(view.op, "this may be a view or a copy, and its memory is written while it is in use")


def _check_rule(op: Op, active: set[Var]) -> None:
    name = traits.public_name(op.function)
    operands = [var for var in flowing_operands(op) if var in active]
    if not operands or op.function is operator.getitem:
        return
    primitive = PRIMITIVES.get(op.function)
    bound = primitive.bind(op.args, op.kwargs) if primitive else None
    is_method = op.function is intrinsics.call_method
    if (
        getattr(op.args[0].type.cls, op.args[1], None) if is_method else op.function
    ) in COMPOSITES and not bound:
        error = CompositeIsActive(f"`{name}` was not inlined")
        error.span = op.span
        raise error
    if primitive is None:
        if op.function is intrinsics.call_method or hasattr(op.function, "__wrapped__"):
            _refuse(op, f"`{name}` has no rule of its own")
        _refuse(
            op,
            f"cannot differentiate the call to `{name}`: it has no derivative rule",
            NoRule,
            no_rule_remedy(name),
        )
    if bound is None:
        _refuse(
            op,
            f"cannot differentiate `{name}` with these arguments",
            NoRule,
            f"Its rule takes {_listed(primitive.signature.parameters)}.",
        )
    for parameter, operand in bound.arguments.items():
        is_handled = primitive.differentiates(parameter) or parameter in primitive.ignored
        if not is_handled and any(var in operands for var in variables(operand)):
            _refuse(op, f"there is no rule for `{name}` in its argument `{parameter}`")
    for own in (var.type for var in operands if var.type.kind is Kind.OTHER):
        holds_scalars = isinstance(own.items, Type) and own.items.is_scalar
        if not (holds_scalars and op.function in (np.array, np.asarray)):
            _refuse(op, "it computes with a list whose length is known only at run time")


def _listed(names: object) -> str:
    return ", ".join(f"`{name}`" for name in names)  # type: ignore[attr-defined]


def _inputs_behind(store: Op, body: Block) -> set[Var]:
    """The inputs that decide the dtype of a store's target."""
    sources: dict[Var, list[Var]] = {}
    for node in walk(body):
        for source, destination in () if isinstance(node, Op) else edges(node):
            sources.setdefault(destination, []).extend(variables(source))
    seen, pending = set(), [store.args[0]]
    while pending:
        if (var := pending.pop()) in seen or var.type.has_dtype("f"):
            continue
        seen.add(var)
        op = var.op
        if op is None:
            pending += sources.get(var, ())
        elif op.function in (
            np.zeros_like,
            np.ones_like,
            np.empty_like,
            np.result_type,
            np.zeros,
            np.ones,
            np.empty,
        ):
            pending += [v for v in op.operands() if v.type.dtype is None and v.type.cls is not tuple]
        elif op.function in PRIMITIVES or op.function is operator.getitem:
            pending += [v for v in flowing_operands(op) if v.type.dtype is None]
        elif op.function in CONSTANTS or op.function not in PRIMITIVES:
            _refuse(store, "the dtype of this array is known only at run time")
    return seen.intersection(body.params)


def original(x: Operand) -> Operand:
    while op := made_by(x, intrinsics.same):
        x = op.args[0]
    return x


def forward_aliases(body: Block) -> None:
    """Once the derivatives that needed them are done, new names for a variable give way to the old one."""
    aliases: dict[Var, Operand] = {}
    for op in all_ops(body):
        if op.function is intrinsics.same:
            aliases[op.out] = substitute(op.args[0], aliases)
    if aliases:
        substitute_all(body, aliases)


def check_apart(body: Block, pairs: list[tuple[Var, Var]]) -> None:
    groups = Memory(body).groups
    if any(groups.find(original(a)) == groups.find(original(b)) for a, b in pairs):
        raise NotStatic("an inner derivative writes to an array that may overlap another")


def admit(body: Block, wrt: list[Var], results: list[Var]) -> Admitted:
    _promote_views(body)
    memory = Memory(body)
    _check_memory(body, memory)
    updates = [op for op in all_ops(body) if op.function in traits.IN_PLACE]
    for op in updates:  # nothing else sees the old value, so a new one will do
        op.function, op.alias = traits.IN_PLACE[op.function], Alias.FRESH
    memory = Memory(body) if updates else memory
    active = active_variables(body, memory, wrt, results)
    if any(var in active and var.type.kind is Kind.OTHER and var.type.items for var in results):
        raise NotStatic("it returns a list whose length is known only at run time")
    if any(var.type.has_dtype("V") for var in active):
        raise NotStatic("a derivative passes through a structured array")
    floating: set[Var] = set()
    for node in walk(body):
        if not isinstance(node, Op):
            if any(out in active and out.type.kind is Kind.OTHER for out in node.outs):
                _refuse(node, "which list this is depends on the path taken")
        elif node.function is operator.setitem and node.args[0] in active and node.args[0].type.dtype is None:
            floating |= _inputs_behind(node, body)
        elif node.function is not intrinsics.pop and any(out in active for out in node.outs):
            _check_rule(node, active)
    if any(var.type.dtype is not None for var in floating):
        raise NotStatic("the dtype of an array that it stores into is known only at run time")
    written = [var for var in body.params if holds_memory(var) and memory.is_written(var)]
    return Admitted(memory, active, written, [var for var in body.params if var in floating])
