"""Finite differences that check themselves."""

import numpy as np

from harness.trees import clone, flat, follow, leaves, like, mapped

# Two steps, and how well their answers must agree.
DOUBLE_STEPS = (2e-5, 6e-6, 4e-7)
SINGLE_STEPS = (3e-2, 1e-2, 5e-4)


class NotSmooth(Exception):
    """Finite differences cannot judge this point: choose another, or give the exact gradient."""


def is_single(tree):
    return any(np.finfo(np.asarray(leaf).dtype).bits < 64 for _, leaf in leaves(tree))


def widened(tree):
    return mapped(tree, lambda _, leaf: like(leaf, leaf, np.result_type(leaf, np.float64)))


def shifted(args, name, direction, step):
    """Fresh arguments with one moved. Its arrays are new, which makes the derivative a partial one."""
    moved = clone(args)
    moved[name] = mapped(
        moved[name], lambda route, leaf: like(leaf, leaf + step * follow(name, direction, route))
    )
    return moved


def slope(function, args, name, direction, value):
    """The derivative of the finite entries of `value`, the result of `function(args)`, along a direction."""
    if is_single(args):
        args, direction = widened(args), widened(direction)
    finite = np.isfinite(flat("the value", value, value))

    def result_at(step):
        return function(shifted(args, name, direction, step))

    def stencil(step):
        return [flat("the value", result_at(k * step), value)[finite] for k in (-2, -1, 1, 2)]

    def central(step, far_left, left, right, far_right):
        return (8 * (right - left) - (far_right - far_left)) / (12 * step)

    result = result_at(0.0)
    coarse, fine, agreement = SINGLE_STEPS if is_single(result) else DOUBLE_STEPS
    centre = flat("the value", result, value)[finite]
    far_left, left, right, far_right = around = stencil(coarse)
    estimate = central(coarse, *around)
    allowed = agreement * (1 + np.abs(estimate))
    if not np.all(np.abs(central(fine, *stencil(fine)) - estimate) <= allowed):
        raise NotSmooth(f"differences in {name} at two steps disagree")
    # Right on a kink both steps give the mean slope. The fourth difference shows the jump in it.
    jump = (far_left - 4 * left + 6 * centre - 4 * right + far_right) / (2 * coarse)
    if not np.all(np.abs(jump) <= 10 * allowed):
        raise NotSmooth(f"{name} sits on a kink")
    return estimate
