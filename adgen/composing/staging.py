"""What the functions that a driver is built on mean while it is lowered."""

import functools
from collections.abc import Callable

import numpy as np

from adgen import structures
from adgen.autodiff.algebra import derivative_type
from adgen.composing import seeds
from adgen.composing.emitting import Sweep, emit_for
from adgen.composing.hoisting import take_invariants
from adgen.composing.linearising import for_each_block, linearised
from adgen.composing.nesting import Inner, own_inputs
from adgen.frontend.handlers import BUILTINS
from adgen.frontend.lowering import Lowering
from adgen.frontend.operations import is_constant
from adgen.frontend.values import Cell, ListValue, ObjectValue, Staged, Value
from adgen.ir.nodes import Alias, Callee, Loop, Var, type_of
from adgen.ir.types import Kind, Size, Type, array, unknown_shape
from adgen.runtime import helpers
from adgen.trees import Tree


def _stages(function: Callee) -> Callable[[Callee], Callee]:
    def register(handler: Callee) -> Callee:
        BUILTINS[function] = lambda lowering, args, kwargs: handler(lowering, *args, **kwargs)
        return handler

    return register


def _as_list(items: list[Value]) -> ListValue:
    return ListValue(Cell(tuple(items)))


@_stages(structures.leaves_of)
def _leaves_of(lowering: Lowering, tree: Value, kinds: str = structures.FLOATS) -> Value:
    leaves = Tree(lowering, tree, kinds=kinds).distinct_leaves()
    if any(type_of(leaf).items is not None for leaf in leaves):  # it would pass for one array
        lowering.refuse("it needs each item of a list whose length is known only at run time")
    return _as_list(leaves)


@_stages(structures.leaves_along)
def _leaves_along(lowering: Lowering, other: Value, tree: Value, kinds: str = structures.FLOATS) -> Value:
    def part(holder: Value, step: tuple[Tree, Value]) -> Value:
        model, key = step
        follow = lowering.get_attribute if isinstance(model.value, ObjectValue) else lowering.get_item
        return follow(holder, key)

    return _as_list(
        [functools.reduce(part, route, other) for route in Tree(lowering, tree, kinds=kinds).routes()]
    )


@_stages(structures.with_leaves)
def _with_leaves(lowering: Lowering, tree: Value, leaves: Value, kinds: str = structures.FLOATS) -> Value:
    remaining = iter(lowering.items(leaves))
    return Tree(lowering, tree, kinds=kinds).mirror(lambda _: next(remaining))


def _all_but_numbers(lowering: Lowering, tree: Tree) -> object:
    if tree.is_leaf:
        return Ellipsis
    if isinstance(tree.value, Var):
        lowering.refuse("a result of `vmap` is not a number, and is known only at run time")
    parts = {suffix: _all_but_numbers(lowering, child) for suffix, (_, child) in tree.children.items()}
    return parts or (tree.value if is_constant(tree.value) else type(tree.value))


@_stages(structures.check_alike)
def _check_alike(lowering: Lowering, one: Value, other: Value) -> None:
    ours, theirs = (
        _all_but_numbers(lowering, Tree(lowering, x, kinds=structures.NUMBERS)) for x in (one, other)
    )
    if ours != theirs:
        lowering.refuse("the examples of `vmap` give results of different structures")


@_stages(helpers.check_scalar)
def _check_scalar(lowering: Lowering, value: Value) -> None:
    own = type_of(value)
    if own.kind is Kind.OTHER or own.ndim:
        lowering.throw(TypeError, "a gradient needs a real scalar result; use adgen.adjoint")
    if not (own.ndim == 0 and own.has_dtype("biuf")):
        lowering.builder.perform(helpers.check_scalar, value)


@_stages(seeds.is_complex)
def _is_complex(lowering: Lowering, x: Value) -> Value:
    if type_of(x).dtype is None and lowering.inputs_are_real:
        lowering.relies_on_real = True
        return False
    return lowering.call(np.iscomplexobj, [x], {})


def _stage_seed_helper(
    function: Callee, result_type: Callable[..., Type], alias: Alias = Alias.MAYBE, **context: bool
) -> None:
    def handler(lowering: Lowering, *args: Value) -> Value:
        with lowering.builder.using(**context):
            return lower(lowering, *args)

    def lower(lowering: Lowering, *args: Value) -> Value:
        if all(type_of(arg).ndim is not None or not isinstance(arg, Var) for arg in args):
            return lowering.call_rule(function, list(args), {})
        own = result_type(*map(type_of, args))
        return lowering.builder.append(function, lowering.operand(args), {}, [own], alias).out

    _stages(function)(handler)


def _with_directions(own: Type) -> Type:
    return array(own.dtype, unknown_shape() if own.ndim is None else (*own.dims, Size()))


_stage_seed_helper(seeds.checked_seed, lambda seed, x: derivative_type(x))
_stage_seed_helper(seeds.directions_last, lambda seed, x, count: _with_directions(x))
_stage_seed_helper(seeds.directions_first, lambda derivative: array(derivative.dtype, unknown_shape()))
_stage_seed_helper(seeds.unit_vectors_for, lambda x, *_: _with_directions(x), Alias.FRESH, derivative=True)
_stage_seed_helper(seeds.directions_for, lambda x, rows: _with_directions(x))
_stage_seed_helper(seeds.as_columns, lambda derivative: array(derivative.dtype, (Size(), Size())))
_stage_seed_helper(
    seeds.block_of, lambda matrix, y, x: Type(Kind.NUMPY | Kind.ARRAY, matrix.dtype), Alias.FRESH
)


@_stages(for_each_block)
def _for_each_block(lowering: Lowering, count: Value, fill: Value) -> None:
    nodes = lowering.builder.block.nodes
    lowering.call_rule(for_each_block, [count, fill], {})
    if nodes and isinstance(nodes[-1], Loop) and not lowering.fuses:
        nodes[-1:-1] = take_invariants(nodes[-1])


@_stages(linearised)
def _linearised(lowering: Lowering, f: Value, x: Value, use: str) -> Value:
    x = own_inputs(lowering, x)
    inner, (value, extras) = Inner.lower(lowering, x, lambda: lowering.call(f, [x], {}))
    value, forward, backward = emit_for(use, inner, value)

    def linear_map(sweep: Sweep) -> Staged:
        def call(_: Lowering, args: list[Value], kwargs: dict[str, Value]) -> Value:
            given, count = args
            return _as_list(sweep(list(lowering.operand(given)), count))

        return Staged(call)

    return value, extras, linear_map(forward), linear_map(backward)
