"""What each kind of derivative means, in plain Python.

The static form inlines these definitions, and the general form runs them. In each, `f(x)` calls the user's
function with `x` for the `wrt` arguments, and gives its result and any extras.
"""

import numpy as np

from adgen.composing.linearising import for_each_block, linearised
from adgen.composing.seeds import (
    as_columns,
    block_of,
    checked_seed,
    coloured_seeds,
    directions_first,
    directions_for,
    directions_last,
    is_complex,
    unit_vectors_for,
)
from adgen.ir.nodes import Callee
from adgen.rules.registry import Array
from adgen.runtime.helpers import check_scalar, refusal
from adgen.structures import (
    leaves_along,
    leaves_of,
    with_leaves,
)

WIDEST_BLOCK = 64  # directions in one sweep, which bounds the memory
NEEDS_REAL = "a Jacobian needs real arguments; pass the real and imaginary parts apart"


def _check_items(seed: Array, tree: Array) -> None:
    if isinstance(tree, list | tuple) and leaves_of(tree):
        if np.isscalar(seed) or len(seed) != len(tree):
            raise ValueError(f"the seed must have {len(tree)} items, as the value it belongs to has")
        for i, item in enumerate(tree):
            _check_items(seed[i], item)


def _seeds_for(seed: Array, tree: Array, is_vector: bool) -> Array:
    """The seed's leaves, checked against those of `tree`, and their number of directions."""
    _check_items(seed, tree)
    pairs = list(zip(leaves_along(seed, tree), leaves_of(tree), strict=True))
    if not is_vector:
        return [checked_seed(given, x) for given, x in pairs], None
    if not pairs:
        return [], 1
    if np.ndim(pairs[0][0]) == 0 or len(pairs[0][0]) == 0:
        raise ValueError("in vector mode, a seed has one or more directions along its first axis")
    count = len(pairs[0][0])
    return [directions_last(given, x, count) for given, x in pairs], count


def _outline_of(tree: Array) -> Array:
    """Its structure as it is now."""
    return with_leaves(tree, leaves_of(tree))


def tangent_of(f: Callee, x: Array, x_d: Array, has_aux: bool, is_vector: bool) -> Array:
    seeds, count = _seeds_for(x_d, x, is_vector)
    value, extras, forward, _ = linearised(f, x, "once")
    tangents, result = forward(seeds, count), (value, extras) if has_aux else value
    if isinstance(value, int | np.integer):
        return result, np.zeros(count) if is_vector else 0.0
    return result, with_leaves(value, [directions_first(d) for d in tangents] if is_vector else tangents)


def adjoint_of(f: Callee, x: Array, out_b: Array, has_aux: bool, is_vector: bool) -> Array:
    outline = _outline_of(x)
    value, extras, _, backward = linearised(f, x, "once")
    adjoints = backward(*_seeds_for(out_b, value, is_vector))
    gradient = with_leaves(outline, [directions_first(g) for g in adjoints] if is_vector else adjoints)
    return (value, extras) if has_aux else value, gradient


def gradient_of(f: Callee, x: Array, has_aux: bool) -> Array:
    outline = _outline_of(x)
    value, extras, _, backward = linearised(f, x, "once")
    check_scalar(value)
    gradient = with_leaves(outline, backward([1.0 for _ in leaves_of(value)], None))
    return (value, extras) if has_aux else value, gradient


def pullback_of(f: Callee, x: Array, use: str) -> Array:
    outline = _outline_of(x)
    value, _, _, backward = linearised(f, x, use)
    value_outline = _outline_of(value)

    def pullback(out_b: Array = 1.0) -> Array:
        """The gradient of the result, weighted by `out_b`."""
        return with_leaves(outline, backward(*_seeds_for(out_b, value_outline, False)))

    return value, pullback


def total_size(leaves: Array) -> Array:
    size = np.size(leaves[0]) if leaves else 0
    for x in leaves[1:]:
        size = size + np.size(x)
    return size


def joined(leaves: Array) -> Array:
    """A matrix with a row for each element of each leaf, and a column for each direction."""
    return as_columns(leaves[0]) if len(leaves) == 1 else np.concatenate([as_columns(x) for x in leaves])


def _seeds_of_block(leaves: Array, start: int, width: int, colours: Array) -> Array:
    """Each element has a column to itself, unless `colours` says which it shares."""
    if colours is not None:
        return _shared_out(coloured_seeds(colours, start, width), leaves)
    seeds = []
    for x in leaves:
        seeds.append(unit_vectors_for(x, start, width))
        start = start - np.size(x)
    return seeds


def _shared_out(ones: Array, leaves: Array) -> Array:
    """The seed of each leaf, from a matrix that has a row for each element of each leaf."""
    if len(leaves) == 1:
        return [directions_for(leaves[0], ones)]
    seeds, start = [], 0
    for x in leaves:
        seeds.append(directions_for(x, ones[start : start + np.size(x)]))
        start = start + np.size(x)
    return seeds


def _fill_columns(
    matrix: Array, sweep: Callee, leaves: Array, colours: Array = None, widest: int = WIDEST_BLOCK
) -> None:
    """The blocks are equally wide, so the last may overlap the one before."""
    count = matrix.shape[1]
    blocks = (count + (widest - 1)) // widest
    width = (count + blocks - 1) // max(blocks, 1)

    def fill(block: int) -> None:
        start = min(block * width, count - width)
        seeds = _seeds_of_block(leaves, start, width, colours)
        matrix[:, start : start + width] = joined(sweep(seeds, width))

    for_each_block(blocks, fill)


def _goes_forward(mode: Array, matrix: Array, inputs: Array, outputs: Array) -> Array:
    """Where the types settle it, only one mode is compiled."""
    if mode == "forward" or is_complex(matrix):
        return True
    if mode == "reverse" or (len(outputs) == 1 and np.ndim(outputs[0]) == 0):
        return False
    return (len(inputs) == 1 and np.ndim(inputs[0]) == 0) or matrix.shape[1] <= matrix.shape[0]


def _dense_jacobian(f: Callee, x: Array, mode: Array) -> Array:
    outline, inputs = _outline_of(x), leaves_of(x)
    for each in inputs:
        if is_complex(each):
            raise refusal(NEEDS_REAL)
    value, extras, forward, backward = linearised(f, x, "often")
    outputs = leaves_of(value)
    if not outputs:
        raise TypeError("a Jacobian needs a result that holds floats")
    matrix = np.empty((total_size(outputs), total_size(inputs)), np.result_type(*inputs, *outputs))
    if _goes_forward(mode, matrix, inputs, outputs):
        _fill_columns(matrix, forward, inputs)
    else:
        _fill_columns(matrix.T, backward, outputs)
    rows, top = [], 0
    for y in outputs:
        row, left = [], 0
        for each in inputs:
            is_whole = len(inputs) == len(outputs) == 1
            part = matrix if is_whole else matrix[top : top + np.size(y), left : left + np.size(each)].copy()
            row.append(block_of(part, y, each))
            left = left + np.size(each)
        rows.append(with_leaves(outline, row))
        top = top + np.size(y)
    return value, extras, with_leaves(value, rows)


def jacobian_of(f: Callee, x: Array, with_value: bool, mode: Array) -> Array:
    value, _, jacobian = _dense_jacobian(f, x, mode)
    return (value, jacobian) if with_value else jacobian


def gradient_function(f: Callee) -> Callee:
    """Its result is the gradient, and its extra is the value."""

    def gradient(x: Array) -> Array:
        value, x_b = gradient_of(f, x, False)
        return x_b, value

    return gradient


def hessian_of(f: Callee, x: Array, with_value: bool) -> Array:
    _, value, hessian = _dense_jacobian(gradient_function(f), x, "forward")
    return (value, hessian) if with_value else hessian


def structure_of(f: Callee, x: Array, is_hessian: bool) -> Array:
    """What a pattern relates: the leaves of `x`, and those of the result."""
    inputs = leaves_of(x)
    # "often" is refused if a second run could differ, and then it could have another pattern.
    return inputs, leaves_of(linearised(gradient_function(f) if is_hessian else f, x, "often")[0])


def _compressed(linear_map: Callee, seeded: Array, given: Array, sweep: Array) -> Array:
    if sweep is None:
        return None
    if len(sweep) == 1:  # the seeds of all the directions
        return linear_map(_shared_out(sweep[0], seeded), sweep[0].shape[1])
    colours, count, widest = sweep
    compressed = np.empty((count, total_size(given)), np.result_type(*seeded, *given))
    _fill_columns(compressed.T, linear_map, seeded, colours, widest)
    return [compressed]


def both_compressed(inputs: Array, outputs: Array, forward: Callee, backward: Callee, sweeps: Array) -> Array:
    """The arrays that each mode gives in the directions of a `sparsity.planning.Plan`."""
    return _compressed(forward, inputs, outputs, sweeps[0]), _compressed(backward, outputs, inputs, sweeps[1])


def compressed_of(f: Callee, x: Array, sweeps: Array, is_hessian: bool, with_value: bool) -> Array:
    inputs = leaves_of(x)
    result, extras, forward, backward = linearised(gradient_function(f) if is_hessian else f, x, "often")
    compressed = both_compressed(inputs, leaves_of(result), forward, backward, sweeps)
    value = extras if is_hessian else result
    return value if with_value else None, compressed
