"""Reductions and matrix products as loops, with BLAS for the products that are large at run time."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from adgen.backends.nests.loops import Affine, Apply, Buffer, Expr, Indices, Load, Raw, Store, Whole
from adgen.backends.numba.emitter import GREATEST, PRODUCT, ZERO, Array, Emitter, converted, is_short, literal
from adgen.backends.numba.scalars import extreme


def reduce(
    emitter: Emitter,
    x: Array,
    axes: Sequence[int],
    function: Any,
    hint: str,
    order: Sequence[int] | None = None,
    dtype: Any = None,
) -> Array:
    """`function` is `np.add`, `np.multiply`, `np.maximum` or `np.minimum`. The reduced axes are dropped."""
    dtype = x.dtype if dtype is None else np.dtype(dtype)
    order = order or emitter.memory_order(x)
    kept = [axis for axis in range(len(x.dims)) if axis not in axes]
    result = emitter.allocate(hint, dtype, [x.dims[axis] for axis in kept])
    start: Any = function.identity
    if start is None:
        limits = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        start = limits[function is np.minimum]
        for axis in axes:
            emitter.assume_at_least_zero(x.dims[axis] - 1)

    def combine(place: Expr, term: Expr, own: np.dtype[Any]) -> None:
        assert isinstance(place, Load)
        if function is np.add:
            emitter.add(Store(place, converted(term, own, place.buffer.dtype), accumulates=True))
        elif function is np.multiply:
            emitter.add(Store(place, Apply(operator.mul, (place, converted(term, own, dtype)))))
        elif function is np.maximum and dtype.kind == "f":
            emitter.add(Store(place, Apply(GREATEST, (place, term))))
        else:
            emitter.add(Store(place, extreme(function, place, Load(emitter.let(term, own)), dtype)))

    split = len(order)
    while split and (order[split - 1] in axes or x.dims[order[split - 1]] == 1):
        split -= 1
    outer, inner = order[:split], order[split:]
    is_one_pass = not any(axis in axes and x.dims[axis] != 1 for axis in outer)
    if not is_one_pass:
        emitter.assign(result, Array.filled(literal(dtype.type(start)), dtype))

    def row(outside: Indices) -> None:
        at = dict(zip(outer, outside, strict=True))
        place = result.at(tuple(at.get(axis, ZERO) for axis in kept))
        assert isinstance(place, Load)

        def term(inside: Indices) -> Expr:
            every = at | dict(zip(inner, inside, strict=True))
            return x.at(tuple(every[axis] for axis in range(len(x.dims))))

        if not is_one_pass and all(x.dims[axis] == 1 for axis in inner):
            return combine(place, term((ZERO,) * len(inner)), x.dtype)
        if all(x.dims[axis] == 1 for axis in inner):
            return emitter.add(Store(place, converted(term((ZERO,) * len(inner)), x.dtype, dtype)))
        # A long float32 sum would lose what NumPy's pairwise one keeps.
        wide = np.dtype(float) if dtype == np.float32 and function is np.add else dtype
        total = Load(
            emitter.let(literal(wide.type(start)), wide, "best" if function.identity is None else "total")
        )
        emitter.nest([x.dims[axis] for axis in inner], lambda inside: combine(total, term(inside), x.dtype))
        if is_one_pass:
            emitter.add(Store(place, converted(total, wide, dtype)))
        else:
            combine(place, converted(total, wide, dtype), dtype)

    emitter.nest([x.dims[axis] for axis in outer], row)
    return result


def _by_loops(emitter: Emitter, a: Array, b: Array, dtype: np.dtype[Any], hint: str) -> Array:
    def term(at: Indices) -> Expr:
        i, k, j = at
        return Apply(
            operator.mul, (converted(a.at((i, k)), a.dtype, dtype), converted(b.at((k, j)), b.dtype, dtype))
        )

    dims = (*a.dims, b.dims[1])
    if b.dims[1] == 1:
        order = [*emitter.memory_order(a), 2]
    else:
        order = [0, *(axis + 1 for axis in emitter.memory_order(b))]
    return reduce(emitter, Array(dtype, dims, term), [1], np.add, hint, order)


def _for_blas(emitter: Emitter, x: Array, dtype: np.dtype[Any]) -> tuple[Expr, bool]:
    """A real matrix with contiguous rows, and whether `x` is its transpose."""
    axes, element = x.probe()
    if (
        isinstance(element, Load)
        and x.dtype == dtype
        and element.buffer.storage not in emitter.written_inputs
    ):
        varying = [
            (k, axis) for k, index in enumerate(element.indices) for axis in axes if axis in index.variables
        ]
        if len({k for k, _ in varying}) == len(varying) == 2 == len({axis for _, axis in varying}):
            is_plain = all(dict(element.indices[k].terms)[axis] == 1 for k, axis in varying)
            if is_plain and varying[1][0] == len(element.indices) - 1:
                return _block(emitter, element, dict(varying), dict(zip(axes, x.dims, strict=True))), varying[
                    0
                ][1] is axes[1]
    copy = emitter.copy(x, dtype=dtype)
    return Whole(emitter.whole(copy)), False


def _block(
    emitter: Emitter, element: Load, varying: dict[int, Buffer], lengths: dict[Buffer, Affine]
) -> Expr:
    buffer = element.buffer
    buffer.pinned = buffer.contiguous = True
    whole = Whole(buffer)
    fields, args = [], []
    for k, index in enumerate(element.indices):
        if k not in varying:
            fields.append("{}")
            args.append(index)
        elif (first := index - Affine.of(varying[k])) == 0 and emitter.canonical(
            lengths[varying[k]] - buffer.dims[k]
        ) == 0:
            fields.append(":")
        else:
            fields.append("{}:{}")
            args += [first, first + lengths[varying[k]]]
    return whole if fields == [":", ":"] else Apply(f"{{}}[{', '.join(fields)}]", (whole, *args))


def matmul(
    emitter: Emitter,
    a: Array,
    b: Array,
    dtype: np.dtype[Any],
    hint: str,
    into: Array | None = None,
    *,
    adds: bool = False,
) -> Array:
    """The product of vectors or matrices. With `into`, a whole matrix, it is stored or added there."""
    left = a if len(a.dims) == 2 else a.viewed((Affine(1), *a.dims), lambda own: own[1:])
    right = b if len(b.dims) == 2 else b.viewed((*b.dims, Affine(1)), lambda own: own[:1])
    inner = emitter.assume_equal(left.dims[1], right.dims[0])
    m, n = emitter.canonical(left.dims[0]), emitter.canonical(right.dims[1])
    left, right = left.viewed((m, inner), list), right.viewed((inner, n), list)
    if 1 in (m, n, inner) or sum(map(is_short, (m, n, inner))) >= 2 or dtype.kind != "f":
        result = _by_loops(emitter, left, right, dtype, hint)
        if into:
            emitter.assign(into, result, accumulates=adds)
    else:
        result = into or emitter.allocate(hint, dtype, (m, n))
        for own, length in zip(result.dims, (m, n), strict=True):
            emitter.assume_equal(own, length)
        out = emitter.whole(result)
        operands = [part for x in (left, right) for part in _for_blas(emitter, x, dtype)]
        emitter.add(Raw(Apply(PRODUCT, (Whole(out), *operands, inner, adds)), (out,)))
    kept = [axis for axis, x in enumerate((a, b)) if len(x.dims) == 2]
    return result.viewed(
        [result.dims[axis] for axis in kept],
        lambda own: [own[kept.index(k)] if k in kept else ZERO for k in (0, 1)],
    )


def stacked_products(emitter: Emitter, a: Array, b: Array, dtype: np.dtype[Any], hint: str) -> Array:
    if not (stack := emitter.broadcast([a.dims[:-2], b.dims[:-2]])):
        return matmul(emitter, a, b, dtype, hint)
    a, b = (emitter.stretched(x, (*stack, *x.dims[-2:])) for x in (a, b))
    result = emitter.allocate(hint, dtype, (*stack, a.dims[-2], b.dims[-1]))

    def multiply(outer: Indices) -> None:
        left, right, out = (x.viewed(x.dims[-2:], lambda own: (*outer, *own)) for x in (a, b, result))
        emitter.assign(out, matmul(emitter, left, right, dtype, ""))

    emitter.nest(stack, multiply)
    return result


def transposed(x: Array) -> Array:
    """Of a matrix, or of each in a stack."""
    return x.viewed((*x.dims[:-2], *x.dims[:-3:-1]), lambda own: (*own[:-2], *own[:-3:-1]))
