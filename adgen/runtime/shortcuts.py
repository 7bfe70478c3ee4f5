"""Faster ways to do several steps of derivative code at once, on NumPy arrays."""

import functools
import math
from typing import Any

import numpy as np

from adgen.runtime.helpers import chain, chain_over, has_nan, scatter_add, unbroadcast


def add_elements(x_b: Any, index: tuple[Any, ...], y_b: Any) -> None:
    """`np.add.at` with an array for each axis. It is several times faster with one flat array."""
    if y_b.size >= 256 and x_b.flags.c_contiguous:
        positions = np.ravel_multi_index(index, x_b.shape, "wrap") if len(index) > 1 else index[0]
        if positions.shape == y_b.shape:
            return np.add.at(x_b.ravel(), positions.ravel(), y_b.ravel())
    np.add.at(x_b, index, y_b)


def add_outer_later(x_b: Any, pairs: list[Any], left: Any, right: Any) -> None:
    """`x_b += np.outer(left, right)`, put off until there are enough pairs for a matrix product."""
    if (len(left), len(right)) == x_b.shape:
        pairs.append((left, right))
    else:
        x_b += np.outer(left, right)
    if len(pairs) == 32:
        add_outers(x_b, pairs)


def add_outers(x_b: Any, pairs: list[Any]) -> None:
    """Adds the outer products that were put off."""
    if pairs:
        lefts, rights = zip(*pairs, strict=True)
        x_b += np.array(lefts).T @ np.array(rights)
        pairs.clear()


def add_rows(x_b: Any, rows: Any, y_b: Any) -> None:
    """`scatter_add`. Many rows of floats are added as single elements, which is several times faster."""
    width = math.prod(x_b.shape[1:]) if isinstance(x_b, np.ndarray) and x_b.dtype.kind == "f" else 0
    is_many = isinstance(rows, np.ndarray) and rows.dtype.kind in "iu" and rows.size * width >= 256
    if not (is_many and width > 1 and x_b.flags.c_contiguous):
        return scatter_add(x_b, rows, y_b)
    if np.shape(y_b) != rows.shape + x_b.shape[1:]:
        y_b = np.broadcast_to(y_b, rows.shape + x_b.shape[1:])
    table, terms, rows = x_b.reshape(-1, width), y_b.reshape(-1, width), rows.ravel()
    step = 16384 // width + 1  # so many stay in the cache
    for start in range(0, len(rows), step):
        some_rows, some_terms = rows[start : start + step].astype(np.intp), terms[start : start + step]
        if width <= 4:
            for column in range(width):
                np.add.at(table[:, column], some_rows, some_terms[:, column])
        else:
            positions = some_rows[:, None] * width + np.arange(width)
            np.add.at(table.ravel(), positions.ravel(), some_terms.ravel())


def chain_all(derivative: Any, *partials: Any, over: Any = None) -> Any:
    """`chain_over` if there is a divisor, then `chain` with each partial, with one test for them all."""
    result = derivative if over is None else derivative / over
    for partial in partials:
        result = result * partial
    if not has_nan(result):
        return result
    return functools.reduce(chain, partials, derivative if over is None else chain_over(derivative, over))


def chain_along(derivative: Any, partial: Any, axis: int, keepdims: bool = False, *, over: Any) -> Any:
    """`chain`, a sum along an axis and `chain_over`, with one test for them all."""
    result = sum_along(derivative * partial, axis, keepdims) / over
    if not has_nan(result):
        return result
    return chain_over(sum_along(chain(derivative, partial), axis, keepdims), over)


def chain_if_larger(derivative: Any, own: Any, rival: Any) -> Any:
    """The derivative where `own` is the larger, half of it at a tie, and zero elsewhere."""
    result, ties = chain(derivative, own > rival), own == rival
    return result + chain(0.5 * derivative, ties) if np.count_nonzero(ties) else result


def chain_rows(derivative: Any, partial: Any, keepdims: bool = False) -> Any:
    """`chain(derivative, partial).sum(-1)`, with no array of products unless the rows are many and short."""
    if derivative.size < 256 or (derivative.shape[-1] > 16 and derivative.flags.c_contiguous):
        total = np.vecdot(derivative, partial, keepdims=keepdims)  # type: ignore[call-overload]
        if not has_nan(total):
            return total
    return sum_along(chain(derivative, partial), derivative.ndim - 1, keepdims)


def chain_sum(derivative: Any, partial: Any) -> Any:
    """`chain(derivative, partial).sum()`, with no array of products."""
    total = np.vdot(derivative, partial)
    return total if total == total else chain(derivative, partial).sum()


def chain_to(derivative: Any, partial: Any, x: Any) -> Any:
    """`unbroadcast(chain(derivative, partial), x)`, with no array of products if `x` is a number."""
    if isinstance(partial, float):
        return unbroadcast(chain(partial, derivative), x)  # a number that comes first spares a test
    are_arrays = isinstance(x, float) and type(derivative) is type(partial) is np.ndarray
    if are_arrays and derivative.shape == partial.shape and derivative.dtype == partial.dtype == float:
        return chain_sum(derivative, partial)
    return unbroadcast(chain(derivative, partial), x)


def mean_all(x: Any) -> Any:
    """`x.mean()`, which is slow on a small array."""
    return x.sum() / x.size


def complex_sign(z: Any) -> Any:
    """`np.sign(z)`, which takes pains over magnitudes that are seldom met."""
    size = np.abs(z)
    is_moderate = z.size >= 256 and size.min() > 1e-30 and size.max() < 1e30
    return z * (1 / size) if is_moderate else np.sign(z)


def contraction(subscripts: str, a: Any, b: Any) -> Any:
    """`np.einsum`, optimised only if that can save more time than its planning takes."""
    return np.einsum(subscripts, a, b, optimize=a.size * b.size > 50_000)


def lead_over(x: Any, y: Any) -> Any:
    """`x - y`, with equal infinities as a tie."""
    lead = x - y
    return np.where(np.isinf(x) & (x == y), 0, lead) if has_nan(lead) else lead


def rows_times(stack: Any, matrix: Any) -> Any:
    """`stack @ matrix`, as one product and not a stack of them."""
    rows = stack.reshape(math.prod(stack.shape[:-1]), stack.shape[-1])
    return (rows @ matrix).reshape(stack.shape[:-1] + matrix.shape[1:])


def stacked_product(a: Any, b: Any) -> Any:
    """`np.tensordot` over all axes but the last of each, which is slow on small arrays."""
    rows = math.prod(a.shape[:-1])
    return a.reshape(rows, a.shape[-1]).T @ b.reshape(rows, b.shape[-1])


def sum_all(x: Any) -> Any:
    """`np.sum(x)`, which is slow on a number."""
    return x if isinstance(x, np.floating) else np.sum(x)


def sum_along(x: Any, axis: int, keepdims: bool = False) -> Any:
    """`x.sum(axis)`. NumPy is slow on many short rows, so those are summed by a matrix product."""
    if x.size < 256 or x.shape[-1] > 32 or not x.flags.c_contiguous:
        return x.sum(axis, keepdims=keepdims)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    ones = np.empty(length, x.dtype)
    ones.fill(1)
    total = ones @ x.reshape(-1, length, math.prod(after)) if after else x.reshape(-1, length).dot(ones)
    return total.reshape(before + (1,) * keepdims + after)
