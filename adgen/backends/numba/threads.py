"""Marks the nests whose passes may be shared among threads. The printer makes each a function of its own.

for i in range(n):              failed, total = in_parts(workspace, "f_part", n, 0, 40 * n, (x,), (total,))
    total += exp(x[i])

A call with little work runs as one part, on the caller's thread.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from adgen.backends.nests.fusion import are_apart
from adgen.backends.nests.loops import (
    INDEX,
    Affine,
    Apply,
    Bail,
    Buffer,
    Control,
    Effects,
    Expr,
    Nest,
    Raw,
    Statement,
    Store,
    View,
    Whole,
    all_statements,
    assignment,
    bodies,
    effects_of,
    is_branch,
)
from adgen.backends.numba.costs import (
    as_plain_nest,
    deepest_loops,
    products_in,
    sides_of,
    work_of,
)
from adgen.backends.numba.emitter import PRODUCT, ZERO, Support

_LEAST_COST = 17  # of an element; below that a nest only fills or copies memory
_LEAST_COST_IN_A_LOOP = 35  # where a short nest would feel the call, on each pass
_LEAST_COST_OF_ROWS = 10  # a matrix times a vector, or a scatter of rows, is bound by one core's memory
_LONGEST_REACH = 16  # a part that starts on a whole cache line is still longer
_MOST_NESTS = 20  # in a kernel, since each takes a while to compile
_IN_PARTS, _BESIDE_BLAS = Support("in_parts", "parts"), Support("in_parts_beside_blas", "shared_products")
_PRODUCT_IN_PARTS = Support("matmul_in_parts", "shared_products")
WORKSPACE = Buffer("workspace", INDEX, given=True)
PART, PARTS = Buffer("part", INDEX, given=True), Buffer("parts", INDEX, given=True)


@dataclass(eq=False)
class Threaded(Control):
    """Its one clause holds a nest, in all its versions, under a head with its length, reach and work."""

    sums: list[Buffer] = field(default_factory=list)  # that the parts add to
    runner: Support = _IN_PARTS

    @staticmethod
    def over(length: Affine, work: Expr, body: list[Statement], reach: int = 0) -> "Threaded":
        return Threaded([(Apply("{}, {}, {}", (length, Affine(reach), work)), body)])

    def shared(self) -> list[Buffer]:
        """What the parts take from the kernel, besides their sums, once their own arrays are allocated."""
        body = self.clauses[0][1]
        effects = effects_of(body)
        own = [each.writes[0] for each in all_statements(body) if isinstance(each, Raw)]
        own += [buffer for buffer in effects.written if not buffer.dims]
        return [b for b in effects.accesses if b not in (*own, *self.sums, WORKSPACE, PART, PARTS)]


def passes_of(nest: Nest) -> tuple[tuple[Affine, Affine], list[Statement]]:
    """The start and the stop of the passes that this thread runs, and the statement that finds them."""
    if not nest.is_shared:
        return (ZERO, nest.extent), []
    start, stop = Buffer("start", INDEX), Buffer("stop", INDEX)
    bounds = Affine.of(start), Affine.of(stop)
    own = Apply(Support("share", "parts"), (nest.extent, Affine.of(PART), Affine.of(PARTS)))
    return bounds, [Raw(assignment(bounds, own), (start, stop))]


def _sums(nest: Nest, everywhere: Effects) -> list[Buffer] | None:
    """What the passes add to in common, or None if they depend on each other in any other way."""
    effects, sums = Effects().note(nest), []
    private = effects.made_afresh(nest.index, everywhere)
    private |= {each.writes[0] for each in all_statements(nest.body) if isinstance(each, View)}
    for buffer, accesses in effects.accesses.items():
        if buffer not in effects.written - private or (buffer.dims and are_apart(nest, buffer, effects)):
            continue
        if not all(access.accumulates for access in accesses) or buffer.dtype.kind == "b":
            return None
        sums.append(buffer)
    return sums


def _reach(nest: Nest, buffer: Buffer) -> int | None:
    """How far apart two passes that add to one element can be, if they move as a stencil does."""
    effects = Effects().note(nest)
    for indices in zip(*(access.indices or () for access in effects.accesses[buffer]), strict=True):
        is_in_step = effects.written.isdisjoint((indices[0] - Affine.of(nest.index)).variables)
        if is_in_step and not any((index - indices[0]).terms for index in indices):
            reach = max(index.constant for index in indices) - min(index.constant for index in indices)
            return reach if reach <= _LONGEST_REACH else None
    return None


def _threaded(nest: Nest, sums: list[Buffer], work: Expr, runner: Support) -> Threaded:
    """A part has its own copy of each sum, except those in which it meets only its neighbours."""
    reaches = {buffer: reach for buffer in sums if (reach := _reach(nest, buffer))}
    threaded = Threaded.over(nest.extent, work, [nest], max(reaches.values(), default=0))
    threaded.sums, threaded.runner = [buffer for buffer in sums if buffer not in reaches], runner
    nest.is_shared = True
    return threaded


def _is_candidate(nest: Nest) -> bool:
    inside = list(all_statements([nest]))
    effects = Effects().note(nest)
    lengths = [loop.extent for loop in inside if isinstance(loop, Nest)]
    lengths += [side for product in products_in(inside) for side in sides_of(product)]
    lengths += [length for buffer in effects.accesses for length in buffer.dims]
    return bool(nest.extent.terms) and all(effects.written.isdisjoint(each.variables) for each in lengths)


def passes_share_nothing(nest: Nest, everywhere: Effects) -> bool:
    return _is_candidate(nest) and _sums(nest, everywhere) == []


@dataclass
class _Place:
    home: list[Statement]
    nest: Nest
    loops: int  # of the user's own, around it
    levels: int  # of its own loops, down to the deepest
    cost: int
    has_products: bool

    @property
    def depth(self) -> int:
        return self.loops + self.levels

    def pays(self) -> bool:
        least = _LEAST_COST_IN_A_LOOP if self.loops else _LEAST_COST
        return self.has_products or self.cost >= (least if self.levels == 1 else _LEAST_COST_OF_ROWS)

    def has_shared_neighbour(self) -> bool:
        """In a loop, it had better run on the cores that hold its rows, however cheap it is."""
        return self.loops > 0 and self.levels > 1 and any(isinstance(each, Threaded) for each in self.home)


def _outermost(body: list[Statement], loops: int) -> Iterator[_Place]:
    """The largest nests that call no library, unless for products."""
    for statement in body:
        inside = all_statements([statement]) if isinstance(statement, Nest) else ()
        calls = [each for each in inside if not isinstance(each, Store | Bail | Nest | View | Control)]
        if isinstance(statement, Nest) and calls == products_in(calls):
            yield _Place(
                body, statement, loops, *deepest_loops(as_plain_nest(statement)), has_products=bool(calls)
            )
        else:
            for inner in bodies(statement):
                yield from _outermost(inner, loops + (not is_branch(statement)))


def _factorises(expr: Expr) -> bool:
    if not isinstance(expr, Apply):
        return False
    is_call = isinstance(expr.function, Support) and expr.function.module == "blas"
    return (is_call and expr.function != PRODUCT) or any(map(_factorises, expr.args))


def _worth_compiling_apart(places: list[_Place], *, beside_products: bool) -> list[_Place]:
    """The deepest nests. Beside products, which are deeper than any, those over matrices."""
    places = sorted(places, key=lambda place: (-place.has_products, -place.depth, -place.cost))
    if beside_products:
        return [place for place in places if place.has_products or place.levels > 1]
    return [place for place in places if place.depth == places[0].depth]


def mark_threaded(body: list[Statement]) -> None:
    """Also shares the products that lie outside the marked nests."""
    if any(isinstance(each, Raw) and _factorises(each.code) for each in all_statements(body)):
        return  # LAPACK's threads keep the cores busy for long after each call
    everywhere, count = effects_of(body), 0
    products = products_in(all_statements(body))
    runner = _BESIDE_BLAS if products else _IN_PARTS
    for place in _worth_compiling_apart(list(_outermost(body, 0)), beside_products=bool(products)):
        nest = place.nest
        is_wanted = count < _MOST_NESTS and (place.pays() or place.has_shared_neighbour())
        if is_wanted and _is_candidate(nest) and (sums := _sums(nest, everywhere)) is not None:
            work = work_of([as_plain_nest(nest)], repeats=place.loops > 0)
            place.home[place.home.index(nest)] = _threaded(nest, sums, work, runner)
            products = [each for each in products if each not in all_statements([nest])]
            count += 1
    for product in products:
        product.code = Apply(_PRODUCT_IN_PARTS, (Whole(WORKSPACE), *product.code.args))
