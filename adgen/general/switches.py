"""The operations that switch from one smooth piece to another, and where they do so.

Each entry of a table takes a call's arguments and gives a `Place`, or None if that call cannot switch.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from adgen.analysis import traits
from adgen.analysis.activity import active_variables, flowing_operands
from adgen.analysis.aliasing import Memory
from adgen.ir.nodes import Block, Callee, If, Op, Var, variables, walk
from adgen.runtime import helpers

_ROUNDING = 1e-14


class Place(NamedTuple):
    piece: Any  # changes at each switch
    gaps: Any = ()  # vary smoothly within a piece, and one of them is zero at each of its ends


Locator = Callable[..., Place | None]


def at_zero(x: Any, *rest: Any, **options: Any) -> Place:
    gaps = np.abs(x) if np.iscomplexobj(x) else np.asarray(x, float)
    return Place(np.sign(gaps) + 0.0, gaps)


def _at_second_zero(x: Any, y: Any) -> Place:
    return at_zero(y)


def _at_equality(x: Any, y: Any) -> Place:
    return at_zero(np.subtract(x, y))


def _at_closeness(x: Any, y: Any, *rest: Any, **options: Any) -> Place:
    # The call's own result tells the pieces apart, and a narrow one lies around `x == y`.
    return Place((), np.abs(np.subtract(x, y)))


def at_integers(x: Any, *rest: Any, **options: Any) -> Place:
    return Place(np.floor(x) + 0.0, np.sin(np.pi * np.asarray(x, float)))


def _at_halves(x: Any, decimals: int | None = None, ndigits: int | None = None) -> Place:
    return at_integers(np.multiply(x, 10.0 ** (decimals or ndigits or 0)) + 0.5)


def _at_multiples(x: Any, y: Any) -> Place:
    return Place(np.floor_divide(x, y) + 0.0, at_integers(np.divide(x, y)).gaps)


def _at_half_multiples(x: Any, y: Any) -> Place:
    return _at_multiples(x, np.divide(y, 2))


def _at_change_of_length(start: Any, stop: Any = None, step: Any = 1, **options: Any) -> Place:
    return at_integers((start if stop is None else stop - start) / step)


def _at_edges(x: Any, edges: Any, *rest: Any, **options: Any) -> Place:
    return at_zero(np.subtract.outer(x, edges))


def _among_edges(edges: Any, x: Any, *rest: Any, **options: Any) -> Place:
    return _at_edges(x, edges)


def _at_steps_of_table(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Place:
    xp = np.asarray(xp)
    is_step = np.append(xp[:-1] == xp[1:], right is not None)
    is_step[0] |= left is not None
    return _at_edges(x, xp[is_step])


def at_ties(x: Any, *rest: Any, **options: Any) -> Place:
    order = np.argsort(x, None, kind="stable")
    return Place(order, np.diff(np.ravel(x)[order]))


def _at_change_of(extreme: Callable[..., Any]) -> Locator:
    def locate(x: Any, axis: Any = None, *rest: Any, **options: Any) -> Place:
        return at_zero(x - extreme(x, axis, keepdims=True))

    return locate


def _at_nan(*operands: Any, **options: Any) -> Place:
    return Place(np.concatenate([np.isfinite(x).ravel() for x in operands if x is not None]))


def _at_cut(z: Any, *rest: Any, **options: Any) -> Place | None:
    """Every branch cut lies along one of the axes."""
    if not np.iscomplexobj(z):
        return None
    parts = np.array([np.real(z), np.imag(z)])
    return at_zero(np.where(np.abs(parts) < _ROUNDING * np.abs(z), 0, parts))


def _at_cut_or_zero(z: Any, *rest: Any, **options: Any) -> Place:
    return _at_cut(z) or at_zero(z)


def _at_pole_of_power(x: Any, y: Any) -> Place | None:
    if np.any(np.real(y) < 0):
        return _at_cut_or_zero(x)
    return _at_cut(x) if np.any(np.real(y) % 1) else None


def _at_kink_of_power(x: Any, y: Any) -> Place | None:
    return _at_cut_or_zero(x) if np.any(np.real(y) % 1) else _at_pole_of_power(x, y)


def _by_name(*rows: tuple[str, Locator]) -> dict[str, Locator]:
    return {name: locate for names, locate in rows for name in names.split()}


_EXTREMES = "maximum minimum fmax fmin max min amax amin nanmax nanmin"
_JUMPS = _by_name(
    ("lt le gt ge eq ne less less_equal greater greater_equal equal not_equal", _at_equality),
    ("isclose allclose", _at_closeness),
    ("sign signbit heaviside arctan2 atan2 bool truth not logical_not any all", at_zero),
    ("nonzero flatnonzero argwhere count_nonzero", at_zero),
    ("copysign", _at_second_zero),
    ("angle phase", _at_cut_or_zero),
    ("int floor ceil trunc fix gammasgn", at_integers),
    ("rint round around", _at_halves),
    ("floordiv floor_divide mod fmod", _at_multiples),
    ("remainder", _at_half_multiples),
    ("arange", _at_change_of_length),
    ("digitize histogram", _at_edges),
    ("searchsorted bisect_left bisect_right", _among_edges),
    ("interp", _at_steps_of_table),
    ("argsort argpartition lexsort", at_ties),
    ("argmax nanargmax", _at_change_of(np.nanmax)),
    ("argmin nanargmin", _at_change_of(np.nanmin)),
    ("unwrap", lambda p, *rest, **options: Place(np.rint(np.unwrap(p, *rest, **options) - p) + 0.0)),
    ("nan_to_num fmax fmin nanmax nanmin nanmedian nanquantile", _at_nan),
)
_CUTS = _by_name(("sqrt log log2 log10 log1p arcsin arccos arctan arcsinh arccosh arctanh", _at_cut))
# A pole leaves a jump only where something tames it, as in `x / abs(x)` and `arctan(tan(x))`.
_POLES = _by_name(
    ("truediv divide", _at_second_zero),
    ("reciprocal", at_zero),
    ("pow power float_power", _at_pole_of_power),
    ("tan", lambda x: at_zero(np.cos(x))),
)
_TAMERS = f"abs absolute fabs sqrt hypot norm arctan atan tanh erf erfc expit ndtr {_EXTREMES}".split()
# Here the slope jumps, which matters to higher derivatives.
_KINKS = _by_name(
    ("abs absolute fabs", at_zero),
    ("sqrt cbrt", _at_cut_or_zero),
    ("pow power float_power", _at_kink_of_power),
    ("maximum minimum fmax fmin", _at_equality),
    ("max amax nanmax", _at_change_of(np.nanmax)),
    ("min amin nanmin", _at_change_of(np.nanmin)),
    ("sort partition median quantile nanmedian nanquantile", at_ties),
    ("interp", _at_edges),
    ("huber", lambda delta, r: _at_equality(np.abs(r), delta)),
)
_WITHOUT_KINKS = _JUMPS | _CUTS | _POLES
_WITH_KINKS = _WITHOUT_KINKS | _KINKS


def _name(function: Any) -> str:
    return str(getattr(function, "__name__", "")).strip("_")


def locator_for(function: Any, with_kinks: bool) -> Locator | None:
    """For a library's function."""
    return (_WITH_KINKS if with_kinks else _WITHOUT_KINKS).get(_name(function))


def reads_no_value(function: Callee) -> bool:
    return traits.SHAPE_ONLY.get(function) == 0 or function is helpers.constant


def _is_whole(exponent: Any) -> bool:
    return type(exponent) in (int, float) and exponent >= 0 and exponent % 1 == 0


def _drops_derivative(op: Op, varied: set[Var]) -> bool:
    """Whether it reads a varied value other than to pass its derivative on."""
    if op.function in traits.STORES:
        return not op.args[0].type.has_dtype("fc")
    is_discrete = any(out.type.has_dtype("biu") for out in op.outs)
    return is_discrete or not varied.intersection(traits.values_read(op)) <= set(flowing_operands(op))


def _may_jump(op: Op, varied: set[Var]) -> bool:
    if _name(op.function) in _CUTS or _name(op.function) in _POLES:
        is_complex = any(var.type.dtype is None or var.type.has_dtype("c") for var in op.operands())
        return is_complex and op.function not in (operator.truediv, np.divide) and not _is_whole(op.args[-1])
    return _name(op.function) in _JUMPS or _drops_derivative(op, varied)


def _has_pole(op: Op, varied: set[Var]) -> bool:
    if _name(op.function) not in _POLES:
        return False
    if "pow" in _name(op.function):
        return not _is_whole(op.args[1])
    return not varied.isdisjoint(variables(op.args[-1]))


def may_jump(body: Block, wrt: Iterable[Var]) -> bool:
    """Whether anything in this code can jump at a place that depends on `wrt`."""
    nodes = list(walk(body))
    varied = active_variables(body, Memory(body), wrt, [var for node in nodes for var in node.operands()])
    if any(isinstance(node, If) and not varied.isdisjoint(node.operands()) for node in nodes):
        return True
    ops = [
        node
        for node in nodes
        if isinstance(node, Op)
        and not reads_no_value(node.function)
        and not varied.isdisjoint(traits.values_read(node))
    ]
    if any(_may_jump(op, varied) for op in ops):
        return True
    return any(_has_pole(op, varied) for op in ops) and any(_name(op.function) in _TAMERS for op in ops)
