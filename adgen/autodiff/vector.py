"""Vector mode: gives each derivative a last axis, with one entry for each direction.

y_d = x_d * np.cos(x)      y_d = x_d * np.cos(x)[..., None]

It runs on finished derivative code, so it knows about axes and not about calculus. With the directions last,
broadcasting and indexing mean what they meant, whatever the rank.
"""

import inspect
import operator
from collections import defaultdict

import numpy as np

from adgen.analysis import traits
from adgen.analysis.aliasing import Memory
from adgen.analysis.inference import dim_of
from adgen.analysis.tapes import TAPING, taped_pairs
from adgen.autodiff import vector_forms as forms
from adgen.autodiff.algebra import Algebra, is_moderate
from adgen.errors import NotStatic
from adgen.ir import intrinsics
from adgen.ir.nodes import (
    Alias,
    Block,
    If,
    Loop,
    Node,
    Op,
    Operand,
    Var,
    edges,
    made_by,
    map_leaves,
    substitute,
    substitute_operands,
    type_of,
    variables,
    walk,
)
from adgen.ir.types import Kind, Type, array, unknown_shape
from adgen.rules.registry import PRIMITIVES, VECTOR_FORMS
from adgen.runtime import helpers

# They treat each element alike, and any further operand says only how.
_PER_ELEMENT = {np.copy, np.array, np.asarray, np.asanyarray, np.real, np.imag, np.float32, np.float64}
_PER_ELEMENT |= {helpers.snapshot, helpers.preserve, helpers.cast, intrinsics.same}
_PRODUCTS = (operator.matmul, np.matmul, np.dot)
_TAKE_WIDER_MODEL = (helpers.spread, helpers.unbroadcast, helpers.unbroadcast_stored)


def _values_read(op: Op) -> list[Var]:
    return [] if op.function is np.iscomplexobj else traits.values_read(op)


def _vector_variables(body: Block, memory: Memory, seeds: list[Var]) -> set[Var]:
    flows: defaultdict[Var, list[Var]] = defaultdict(list)
    links = [([pushed], [popped]) for pushed, popped in taped_pairs(body)]
    for node in walk(body):
        if not isinstance(node, Op):
            links += [(variables(source), [destination]) for source, destination in edges(node)]
        elif node.function in traits.STORES:
            links.append((variables(node.args[1:]), [node.args[0]]))
        elif node.function not in TAPING:
            links.append((_values_read(node), node.outs))
    links += [([view], [base]) for view, base in memory.base.items() if _is_stored_through(view, memory)]
    for sources, destinations in links:
        for source in sources:
            flows[source] += destinations
    found, pending = set(seeds), list(seeds)
    while pending:
        fresh = set(flows.pop(pending.pop(), ())) - found
        found |= fresh
        pending += fresh
    return found


def _is_stored_through(view: Var, memory: Memory) -> bool:
    family = set(memory.family(view))
    return any(store.args[0] in family for store in memory.writes(view))


def _with_directions(index: Operand) -> Operand:
    has_ellipsis = any(part is ... for part in traits.index_parts(index))
    return (*traits.index_parts(index), slice(None)) if has_ellipsis and index is not ... else index


def _first_column(seeds: dict[Var, Operand]) -> Operand:
    """Where a lone seed begins, if it is columns of the identity, as only a Jacobian's can be."""
    eye = made_by(next(iter(seeds.values())), np.eye) if len(seeds) == 1 else None
    negation = eye and made_by(eye.args[2], operator.neg)
    return negation and negation.args[0]


class Vectoriser:
    def __init__(self, algebra: Algebra, body: Block, seeds: dict[Var, Operand], count: Operand) -> None:
        """`seeds` replaces variables that stand for one direction with arrays that hold `count` of them."""
        self.algebra, self.builder, self.emit = algebra, algebra.builder, algebra.emit
        self.body, self.count = body, count
        self.memory = Memory(body)
        self.vectors = _vector_variables(body, self.memory, list(seeds))
        if any(Kind.NUMERIC & var.type.kind is Kind(0) for var in self.vectors):
            raise NotStatic("it needs many derivatives of a list whose length is known only at run time")
        self.narrow = {var: var.type for var in self.vectors}  # their types for one direction
        self.replaced = dict(seeds)
        self.seeds, self.first_column = list(seeds), _first_column(seeds)

    def transform(self, derivatives: list[Operand]) -> list[Operand]:
        """Gives these results of the body, each with all the directions."""
        self._block(self.body)
        with self.builder.inside(self.body):
            return list(map(self._widened, derivatives))

    def _is_vector(self, operand: Operand) -> bool:
        return any(var in self.vectors for var in variables(operand))

    def _now(self, operand: Operand) -> Operand:
        return substitute(operand, self.replaced)

    def _wide(self, own: Type) -> Type:
        return array(own.dtype, unknown_shape() if own.ndim is None else (*own.dims, dim_of(self.count)))

    def _column(self, x: Operand) -> Operand:
        """An operand that broadcasts against the vectors."""
        if self._is_vector(x) or type_of(x).ndim == 0:
            return self._now(x)
        if type_of(x).is_array:
            return self.emit(operator.getitem, self._now(x), (..., None))
        return self.algebra.expand(forms.column, self._now(x))

    def _one_direction(self, x: Operand) -> Operand:
        """An operand that is read only for its shape and dtype."""

        def first(leaf: Operand) -> Operand:
            if not self._is_vector(leaf):
                return self._now(leaf)
            return self.emit(
                operator.getitem, self._now(leaf), 0 if self.narrow[leaf].is_scalar else (..., 0)
            )

        return map_leaves(first, x)

    def _room(self, x: Operand) -> Operand:
        """An array with the shape and dtype that `x` has as a vector."""
        if self._is_vector(x):
            return self._now(x)
        room = self.algebra.expand_or_call(forms.room_for_directions, None, self._now(x), self.count)
        room.type, room.op.alias = self._wide(type_of(x)), Alias.FRESH
        return room

    def _widened(self, x: Operand) -> Operand:
        """The same value in every direction, unless it is a vector already."""
        if type(x) in (list, tuple):
            return type(x)(map(self._widened, x))
        return self._now(x) if self._is_vector(x) else self._repeated(x, x)

    def _repeated(self, value: Operand, like: Operand) -> Var:
        own = type_of(like)
        if not own.is_known:
            return self.emit(helpers.spread, self._column(value), self._room(like))
        shape = (*self.algebra.lowering.shape(self._now(like)), self.count)
        if type(value) is float and value == 0:
            return self.emit(np.zeros, shape, own.dtype)
        return self.emit(np.full, shape, self._column(value), own.dtype)

    def _block(self, block: Block) -> None:
        nodes, block.nodes = block.nodes, []
        with self.builder.inside(block):
            for node in nodes:
                self.builder.context, outer = node.context, self.builder.context
                self._operation(node) if isinstance(node, Op) else self._control(node)
                self.builder.context = outer

    def _passed(self, sources: list[Operand], destinations: list[Var]) -> list[Operand]:
        pairs = zip(sources, destinations, strict=True)
        return [self._widened(x) if destination in self.vectors else self._now(x) for x, destination in pairs]

    def _retype(self, defined: list[Var]) -> None:
        for var in filter(self.vectors.__contains__, defined):
            var.type = self._wide(var.type)

    def _control(self, node: If | Loop) -> None:
        if self._is_vector(node.condition if isinstance(node, If) else (node.bounds, node.running)):
            raise NotStatic("which way a rule goes depends on the direction")
        if isinstance(node, Loop):
            node.initial = self._passed(node.initial, node.body.params)
        substitute_operands(node, self.replaced)
        for block in node.blocks():
            self._retype(block.params)
            self._block(block)
            with self.builder.inside(block):
                block.results = self._passed(block.results, block.params or node.outs)
        self._retype(node.outs)
        self.builder.block.nodes.append(node)

    def _keep(self, node: Node) -> None:
        substitute_operands(node, self.replaced)
        self.builder.block.nodes.append(node)

    def _operation(self, op: Op) -> None:
        if op.function in TAPING:
            self._retype(op.outs)
            return self._keep(op)
        if op.function in traits.STORES:
            return self._store(op) if op.args[0] in self.vectors else self._keep(op)
        if not any(var in self.vectors for var in _values_read(op)):
            return self._shared(op)
        for out, result in zip(op.outs, self._results(op), strict=True):
            self._define(out, result)

    def _shared(self, op: Op) -> None:
        """It is the same in every direction, though its result may be stored into by direction."""
        if (position := traits.SHAPE_ONLY.get(op.function)) is not None:
            args = [self._one_direction(x) if i == position else x for i, x in enumerate(op.args)]
            op.args = tuple(args)
        self._keep(op)
        is_zero = op.function in (np.zeros_like, helpers.zeros_for)
        for out in filter(self.vectors.__contains__, op.outs):
            single = op.outs[op.outs.index(out)] = Var(out.type, op=op)
            self._define(out, self._repeated(0.0 if is_zero else single, single))

    def _define(self, out: Var, result: Var) -> None:
        own = out.type
        if own.dtype is not None and result.type.dtype is not None and not own.same_dtype(result.type):
            result = self.emit(np.asarray, result, own.dtype)  # a Python number has become an array
        if own.is_scalar and result.op and result.op.alias is not Alias.FRESH:
            result = self.emit(helpers.snapshot, result)  # an element was a copy, and a row is a view
        if result not in self.replaced.values() and result.op:
            result.type, result.name, result.named = self._wide(own), out.name, out.named
        self.replaced[out] = result

    def _store(self, op: Op) -> None:
        target, index, value = op.args
        if self._is_vector(index):
            raise NotStatic("where a rule stores depends on the direction")
        index = _with_directions(self._now(index))
        self.builder.perform(op.function, self._now(target), index, self._column(value))

    def _results(self, op: Op) -> list[Var]:
        primitive = PRIMITIVES.get(op.function) if self._is_vector(op.kwargs) else None
        if bound := primitive and primitive.bind(op.args, op.kwargs):  # vectors are found by position
            op.args, op.kwargs = bound.args, bound.kwargs
        function, first, rest = op.function, op.args[0], op.args[1:]
        if function is float:
            return [self.emit(operator.pos, self._now(first))]
        if function is helpers.chain and (product := self._with_merged_factors(op)):
            return [product]
        is_for_arrays = function not in (complex, max, min) and not traits.is_math(function)
        if traits.is_elementwise(function) and is_for_arrays and not op.kwargs:
            return [self.emit(function, *map(self._column, op.args))]
        if function is helpers.spread and self._can_model(rest[0], op.out):
            return [self._repeated(first, rest[0])]
        if function in _TAKE_WIDER_MODEL:
            return [self.emit(function, self._now(first), self._room(rest[0]))]
        if function is helpers.copy_like:
            return [
                self.emit(helpers.snapshot, self.emit(helpers.cast, self._now(first), self._now(rest[0])))
            ]
        if function in _PER_ELEMENT:
            return [
                self.builder.call(function, (self._widened(first), *self._now(rest)), self._now(op.kwargs))
            ]
        if function in (operator.getitem, helpers.last_writes) and not self._is_vector(rest):
            return [self.emit(function, self._now(first), _with_directions(self._now(rest[0])))]
        return self._picked_columns(op) or self._by_form(op) or self._one_by_one(op)

    def _can_model(self, like: Operand, out: Var) -> bool:
        return not self._is_vector(like) and out.type.same_dtype(type_of(like))

    def _with_merged_factors(self, op: Op) -> Var | None:
        """A constant joins a factor that all directions share, which saves a pass over them."""
        constant, inner = op.args[0], made_by(op.args[1], helpers.chain)
        if type(constant) not in (int, float) or not is_moderate(constant) or not inner or inner.out.named:
            return None
        vector, shared = inner.args
        is_factor = isinstance(shared, Var) and shared.type.has_dtype("f") and not self._is_vector(shared)
        if not is_factor or any(map(self.memory.writes, [*inner.operands(), inner.out])):
            return None
        factor = self.emit(operator.mul, constant, self._now(shared))
        return self.emit(helpers.chain, self._now(vector), self._column(factor))

    def _picked_columns(self, op: Op) -> list[Var] | None:
        """A matrix times columns of the identity is those columns of the matrix."""
        if self.first_column is None or op.function not in _PRODUCTS or op.kwargs:
            return None
        left, right = op.args
        seed, matrix = (right, left) if right is self.seeds[0] else (left, right)
        is_matrix = type_of(matrix).is_array and type_of(matrix).ndim == 2
        if seed is not self.seeds[0] or self._is_vector(matrix) or not is_matrix:
            return None
        matrix = self._now(matrix) if seed is right else self.emit(np.transpose, self._now(matrix))
        columns = slice(self.first_column, self.emit(operator.add, self.first_column, self.count))
        return [self.emit(helpers.snapshot, self.emit(operator.getitem, matrix, (slice(None), columns)))]

    def _by_form(self, op: Op) -> list[Var] | None:
        positions = [i for i, arg in enumerate(op.args) if self._is_vector(arg)]
        is_alone = len(positions) == 1 and not self._is_vector(op.kwargs)
        if not (form := is_alone and VECTOR_FORMS.get((op.function, positions[0]))):
            return None
        try:
            inspect.signature(form).bind(*op.args, **op.kwargs)
        except TypeError:
            return None
        args = [self._widened(arg) if i in positions else self._now(arg) for i, arg in enumerate(op.args)]
        return [self.algebra.expand_or_call(form, None, *args, **self._now(op.kwargs))]

    def _one_by_one(self, op: Op) -> list[Var]:
        """An operation with no vector form runs once for each direction."""
        positions = tuple(i for i, arg in enumerate(op.args) if self._is_vector(arg))
        is_nested = self._is_vector(op.kwargs) or any(not isinstance(op.args[i], Var) for i in positions)
        is_written_view = op.alias is Alias.VIEW and any(map(self.memory.writes, op.outs))
        if is_nested or is_written_view or not op.outs or traits.has_effect(op):
            raise NotStatic(
                f"`{getattr(op.function, '__name__', op.function)}` takes one direction at a time"
            )
        args, types = (op.function, positions, *self._now(op.args)), [self._wide(out.type) for out in op.outs]
        return self.builder.append(
            helpers.each_direction, args, self._now(op.kwargs), types, unpacks=op.unpacks
        ).outs
