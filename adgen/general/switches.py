"""The operations that switch from one smooth piece to another, and where they do so.

Each entry of a table takes a call's arguments and gives a `Place`, or None if that call cannot switch.
An operation that is in no table, and is not linear, is unknown: it may jump anywhere.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from adgen.analysis import traits
from adgen.analysis.activity import active_variables, flowing_operands
from adgen.analysis.aliasing import Memory
from adgen.ir.nodes import Block, Callee, If, Op, Var, variables, walk
from adgen.rules.registry import CONSTANTS, PRIMITIVES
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


def _at_cut_or(edge: Callable[[Any], Any]) -> Locator:
    """Beyond the zero of `edge`, a real argument gives NaN or an error."""
    return lambda z, *rest, **options: _at_cut(z) or at_zero(edge(np.asarray(z)))


def _at_edge_of_power(x: Any, y: Any) -> Place | None:
    if np.all(np.equal(x, 0)):
        return at_zero(y)
    return (
        _at_cut_or_zero(x) if np.any((np.real(y) < 0) | (np.real(y) % 1 != 0) | (np.imag(y) != 0)) else None
    )


def _at_pole_of_gamma(z: Any) -> Place:
    return _at_cut(z) or at_integers(np.minimum(z, 0.5))


def _at_singularity(a: Any, *rest: Any, **options: Any) -> Place:
    sign, logarithm = np.linalg.slogdet(a)
    return at_zero(sign * np.exp(logarithm / np.shape(a)[-1]))


def _by_name(*rows: tuple[str, Locator]) -> dict[str, Locator]:
    return {name: locate for names, locate in rows for name in names.split()}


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
_EDGES = _by_name(
    ("sqrt log log2 log10", _at_cut_or_zero),
    ("log1p", _at_cut_or(lambda x: x + 1)),
    ("arcsin asin arccos acos arctanh atanh arccosh acosh", _at_cut_or(lambda x: 1 - x * x)),
    ("arctan atan arcsinh asinh", _at_cut),
)
# A pole leaves a jump only where something tames it, as in `x / abs(x)` and `arctan(tan(x))`.
_POLES = _by_name(
    ("truediv divide chain_over", _at_second_zero),
    ("reciprocal", at_zero),
    ("pow power float_power", _at_edge_of_power),
    ("tan", lambda x: at_zero(np.cos(x))),
    ("gamma gammaln lgamma loggamma psi", _at_pole_of_gamma),
    ("inv solve", _at_singularity),
)
# Here the slope jumps, which matters to higher derivatives.
_KINKS = _by_name(
    ("abs absolute fabs cbrt", at_zero),
    ("hypot", lambda *sides: at_zero(np.hypot(*sides))),
    ("maximum minimum fmax fmin", _at_equality),
    ("max amax nanmax", _at_change_of(np.nanmax)),
    ("min amin nanmin", _at_change_of(np.nanmin)),
    ("sort partition median nanmedian nanquantile", at_ties),
    ("interp", _at_edges),
    ("huber", lambda delta, r: _at_equality(np.abs(r), delta)),
)
_WITHOUT_KINKS = _JUMPS | _EDGES | _POLES
_WITH_KINKS = _WITHOUT_KINKS | _KINKS
_POLYNOMIALS = set(
    """add sub subtract mul multiply chain neg negative pos positive float complex square prod cumprod det
    radians deg2rad degrees rad2deg ldexp linspace where""".split()
)
_ENTIRE = set("exp exp2 exp10 expm1 exprel sin cos sinh cosh sinc erf erfc erfcx wofz dawsn expm".split())
_SMOOTH_ON_REALS = set(
    """tanh arctan atan arcsinh asinh expit log_expit softplus logaddexp logaddexp2 logsumexp softmax
    log_softmax ndtr log_ndtr j0 j1 i0 i1""".split()
)
_LENGTHS = {"abs", "absolute", "norm"}  # they are continuous on complex numbers too


def _name(function: Any) -> str:
    return str(getattr(function, "__name__", "")).strip("_")


def locator_for(function: Any, with_kinks: bool) -> Locator | None:
    """For a library's function."""
    return (_WITH_KINKS if with_kinks else _WITHOUT_KINKS).get(_name(function))


def reads_no_value(function: Callee) -> bool:
    return traits.SHAPE_ONLY.get(function) == 0 or function is helpers.constant


def _is_polynomial(function: Callee) -> bool:
    primitive = PRIMITIVES.get(function)
    is_linear = primitive is not None and not (primitive.partials or primitive.tangents)
    return is_linear or _name(function) in _POLYNOMIALS


def _is_smooth(function: Callee, is_complex: bool) -> bool:
    name = _name(function)
    return _is_polynomial(function) or name in _ENTIRE or (name in _SMOOTH_ON_REALS and not is_complex)


def is_continuous(function: Callee, is_complex: bool, with_slope: bool = False) -> bool:
    """Whether a primitive is known to be, wherever it is defined."""
    if _is_smooth(function, is_complex):
        return True
    name = _name(function)
    return not with_slope and (name in _LENGTHS or (name in _KINKS and name not in _JUMPS and not is_complex))


def _function_of(op: Op) -> Callee:
    """A power with a whole exponent is a product."""
    function = traits.IN_PLACE.get(op.function, op.function)
    exponent = op.args[-1] if "pow" in _name(function) else None
    return (
        np.square if isinstance(exponent, int | float) and exponent >= 0 and exponent % 1 == 0 else function
    )


def _is_complex(op: Op) -> bool:
    return any(var.type.dtype is None or var.type.has_dtype("c") for var in op.operands())


def _decides(op: Op, varied: set[Var]) -> bool:
    """Whether it reads a varied value other than to pass its derivative on."""
    if op.function in traits.STORES:
        return not op.args[0].type.has_dtype("fc")
    if _name(_function_of(op)) in _JUMPS or any(out.type.has_dtype("biu") for out in op.outs):
        return True
    return not varied.intersection(traits.values_read(op)) <= set(flowing_operands(op))


def _is_tabled(op: Op) -> bool:
    """Whether it is continuous, but for its poles."""
    function = _function_of(op)
    if is_continuous(function, _is_complex(op)) or _name(function) in ("truediv", "divide"):
        return op.function not in (max, min)  # these pass over a NaN, or not, by their order
    return not _is_complex(op) and (_name(function) in _EDGES or _name(function) in _POLES)


def _has_pole_in(op: Op, moving: set[Var]) -> bool:
    name = _name(_function_of(op))
    divisors = op.args[-1] if name in ("truediv", "divide") else op.args[0] if name == "solve" else op.args
    return name in _POLES and not moving.isdisjoint(variables(divisors))


def _is_rational(op: Op) -> bool:
    function = _function_of(op)
    return _is_polynomial(function) or _name(function) in ("truediv", "divide", "reciprocal", "inv", "solve")


def may_jump(body: Block, wrt: Iterable[Var], along: Iterable[Var]) -> bool:
    """Whether this code can jump as `along` varies, at a place that depends on `wrt`."""
    nodes, memory = list(walk(body)), Memory(body)
    everything = [var for node in nodes for var in node.operands()]

    def following(sources: Iterable[Var]) -> set[Var]:
        return active_variables(body, memory, sources, everything)

    def reading(sources: set[Var], ops: list[Op]) -> list[Op]:
        return [op for op in ops if not sources.isdisjoint(traits.values_read(op))]

    varied = following(wrt)
    if any(isinstance(node, If) and not varied.isdisjoint(node.operands()) for node in nodes):
        return True
    ops = [node for node in nodes if isinstance(node, Op) and not reads_no_value(node.function)]
    rounded = [
        out for node in nodes if isinstance(node, Op) and node.function in CONSTANTS for out in node.outs
    ]
    shifting = following([*along, *rounded])
    meeting = reading(varied, reading(shifting, ops))
    # A decision that is the same all along matters to an outer integral, which a branch may hide it from.
    is_straight = all(isinstance(node, Op) for node in nodes)
    if any(_decides(op, varied) for op in (meeting if is_straight else reading(varied, ops))):
        return True
    primitives = [op for op in meeting if _function_of(op) in PRIMITIVES]
    if not all(map(_is_tabled, primitives)):
        return True
    # A quotient of smooth functions has no jump, and nor has a rational function of it.
    poles = [out for op in primitives if _has_pole_in(op, varied & shifting) for out in op.outs]
    if poles and not all(_is_rational(op) or _is_smooth(_function_of(op), False) for op in primitives):
        return True
    return not all(map(_is_rational, reading(following(poles), primitives)))
