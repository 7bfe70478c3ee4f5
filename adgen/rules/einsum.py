"""`np.einsum`. An operand's adjoint is another `np.einsum`, with subscripts worked out at compile time."""

import numpy as np

from adgen.ir.nodes import Alias
from adgen.rules.outputs import check_shape, written_to
from adgen.rules.registry import Array, composite, linear, restrict
from adgen.rules.ufunc_keywords import check_order, laid_out
from adgen.runtime.helpers import unbroadcast

_NUMBERED_LABELS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


def einsum_terms(subscripts: str) -> tuple[list[str], str]:
    """The labels of each operand, and those of the result."""
    if not isinstance(subscripts, str):
        raise NotImplementedError("`np.einsum` with subscripts that are not text")
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if not arrow:
        once = [label for label in sorted(inputs) if label.isalpha() and inputs.count(label) == 1]
        output = ("..." if "..." in inputs else "") + "".join(tuple(once))
    return inputs.split(","), output


def unused_labels(text: str) -> str:
    alphabet = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
    for label in text:
        alphabet = alphabet.replace(label, "")
    return alphabet


def with_ellipsis_labelled(term: str, x: Array, spare: str) -> str:
    if "..." not in term:
        return term
    return term.replace("...", spare[: np.ndim(x) - len(term) + 3][::-1])


def fit_to_shape(x_b: Array, shape: tuple[int, ...]) -> Array:
    """Sums and stretches, because `np.einsum` broadcasts axes of length 1 in either direction."""
    if np.shape(x_b) == shape:
        return x_b
    wide = np.broadcast_to(x_b, np.broadcast_shapes(np.shape(x_b), shape))
    return np.array(unbroadcast(wide, np.broadcast_to(0, shape)))


@linear(fit_to_shape, alias=Alias.MAYBE)
def fit_to_shape_transpose(g: Array, x_b: Array, shape: tuple[int, ...]) -> Array:
    return fit_to_shape(g, np.shape(x_b))


def einsum_b(g: Array, subscripts: str, given: tuple[Array, ...], position: int, optimize: Array) -> Array:
    """The adjoint of the operand at `position`."""
    terms, output = einsum_terms(subscripts)
    spare = unused_labels(subscripts)
    operands = [*given[: len(terms)], g]
    terms = [with_ellipsis_labelled(t, x, spare) for t, x in zip((*terms, output), (*operands,), strict=True)]
    spare = unused_labels("".join(tuple(terms)))
    own, shape = terms.pop(position), np.shape(operands.pop(position))
    wanted = ""
    for axis, label in enumerate(tuple(own)):
        if label in wanted:  # a diagonal
            terms.append(label + spare[axis])
            operands.append(np.eye(shape[axis], dtype=bool))
        wanted += spare[axis] if label in wanted else label
    inputs = ",".join(tuple(terms))
    present = "".join(tuple([label for label in wanted if label in inputs]))
    keywords: dict[str, Array] = {} if optimize is False else {"optimize": True}
    x_b = np.einsum(inputs + "->" + present, *operands, **keywords)
    if present != wanted:
        x_b = np.expand_dims(x_b, tuple([wanted.index(label) for label in wanted if label not in present]))
    return fit_to_shape(x_b, shape)


@linear(np.einsum, "a")
def einsum_first_b(
    g: Array, subscripts: str, a: Array, b: Array, c: Array = None, /, *, optimize: Array = False
) -> Array:
    return einsum_b(g, subscripts, (a, b, c), 0, optimize)


@linear(np.einsum, "b")
def einsum_second_b(
    g: Array, subscripts: str, a: Array, b: Array, c: Array = None, /, *, optimize: Array = False
) -> Array:
    return einsum_b(g, subscripts, (a, b, c), 1, optimize)


@linear(np.einsum, "c")
def einsum_third_b(
    g: Array, subscripts: str, a: Array, b: Array, c: Array = None, /, *, optimize: Array = False
) -> Array:
    return einsum_b(g, subscripts, (a, b, c), 2, optimize)


restrict(np.einsum, lambda given: isinstance(given["subscripts"], str))


def einsum_of_one(a: Array, subscripts: str) -> Array:
    """It has a rule of its own because it may return a view."""
    return np.einsum(subscripts, a)


@linear(einsum_of_one, alias=Alias.MAYBE)
def einsum_of_one_b(g: Array, a: Array, subscripts: str) -> Array:
    return einsum_b(g, subscripts, (a,), 0, False)


def _term_for(axes: Array) -> str:
    term = ""
    for number in tuple(axes):
        if number is not ... and (number < 0 or number >= len(_NUMBERED_LABELS)):
            raise ValueError("subscript is not within the valid range [0, 52)")
        term += "..." if number is ... else _NUMBERED_LABELS[number]
    return term


def _with_subscripts(arguments: tuple[Array, ...]) -> tuple[str, tuple[Array, ...]]:
    """For a call in which each operand is followed by a list of axes, and the result's may come last."""
    inputs = ",".join(tuple([_term_for(axes) for axes in arguments[1::2]]))
    if len(arguments) % 2 == 0:
        return inputs, arguments[::2]
    return inputs + "->" + _term_for(arguments[-1]), arguments[:-1:2]


def _contracted(subscripts: Array, given: Array, dtype: Array, is_optimised: bool) -> Array:
    terms, output = einsum_terms(subscripts)
    operands = [np.asarray(x, dtype) for x in given]
    if len(operands) == 1:
        return einsum_of_one(operands[0], subscripts)
    for _ in given[3:]:
        pair = terms.pop() + "," + terms.pop()
        needed = "".join((*terms, output))
        kept = "..." if "..." in pair else ""
        for label in pair:
            kept += label if label.isalpha() and label in needed and label not in kept else ""
        terms.append(kept)
        operands.append(np.einsum(pair + "->" + kept, operands.pop(), operands.pop(), optimize=is_optimised))
    return np.einsum(",".join(tuple(terms)) + "->" + output, *operands, optimize=is_optimised)


@composite(np.einsum)
def einsum(
    subscripts: Array,
    *given: Array,
    out: Array = None,
    dtype: Array = None,
    order: Array = "K",
    optimize: Array = False,
) -> Array:
    if not isinstance(subscripts, str | bytes):
        subscripts, given = _with_subscripts((subscripts, *given))
    check_order(order)
    if order in ("A", "a") or (len(given) == 1 and order not in ("K", "k")):
        raise NotImplementedError("this `order` of `np.einsum`")
    result = _contracted(subscripts, given, dtype, optimize is not False)
    check_shape(out, result, np.einsum, subscripts, *given, optimize=optimize)
    return written_to(out, laid_out(result, order))
