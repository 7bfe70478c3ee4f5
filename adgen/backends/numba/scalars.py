"""Elementwise operations on scalars, with NumPy's dtypes and Python's errors."""

import math
import operator
from typing import Any

import numpy as np

from adgen.analysis import traits
from adgen.backends.nests.loops import INDEX, Affine, Apply, Expr, Load, combined
from adgen.backends.numba.emitter import ZERO, Emitter, Support, Unsupported, converted, literal
from adgen.ir.nodes import Callee, Op, type_of
from adgen.ir.types import Kind, promote
from adgen.runtime import helpers

DOUBLE = np.dtype(float)
CHOOSE, TIMES, OVER = Support("choose"), Support("times", "guards"), Support("over", "guards")
_SAME: dict[Callee, Callee] = {np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul}
_SAME |= {
    np.divide: operator.truediv,
    np.negative: operator.neg,
    np.positive: operator.pos,
    np.power: operator.pow,
}
_SAME |= {
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
}
_SAME |= {
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.abs: abs,
    np.fabs: abs,
    math.fabs: abs,
    math.pow: operator.pow,
}
_SAME |= {helpers.divide: operator.truediv, helpers.power: operator.pow}
_SAME |= {
    np.mod: operator.mod,
    np.floor_divide: operator.floordiv,
    float: operator.pos,
    math.atan2: np.arctan2,
}
_SAME |= {
    getattr(math, f"a{name}"): getattr(np, f"arc{name}")
    for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
}
_VECTORISED = ("exp", "log", "tanh", "expm1", "log1p", "logaddexp")
_NUMBA_HAS = """sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan
arctan2 arcsinh arccosh arctanh hypot cbrt floor ceil trunc rint sign copysign fmod fmax fmin logaddexp
logaddexp2 isnan isinf isfinite signbit deg2rad rad2deg radians degrees conjugate logical_and logical_or
logical_not logical_xor""".split()
_IN_MATH = {"erf": math.erf, "erfc": math.erfc, "lgamma": math.lgamma}
_SAFE_INTEGER = 2.0**62
_LARGEST_ANGLE = 2.0**45  # that `vector_math` reduces accurately
_LARGEST_EXPONENT = 700.0  # whose exponential is sure to be finite


def _named(emitter: Emitter, value: Expr, dtype: Any) -> Expr:
    """A value that is about to be read twice."""
    return Load(emitter.let(value, dtype)) if isinstance(value, Apply) else value


def _is_ordinary(value: Expr) -> bool:
    """Whether it is a finite constant."""
    return isinstance(value, float | np.floating) and math.isfinite(value)


def _is_bounded(value: Affine) -> bool:
    """Whether it is made only of lengths and loop counters, which cannot overflow."""
    return (
        all(v.low is not None and abs(factor) < 2**20 for v, factor in value.terms)
        and abs(value.constant) < 2**40
    )


def _remainder(a: Expr, b: Expr) -> Expr:
    """LLVM multiplies in place of dividing by a constant."""
    return Apply(operator.mod if isinstance(b, Affine) and not b.terms else Support("wrapped"), (a, b))


def _integer(emitter: Emitter, function: Callee, args: list[Expr], is_python: bool) -> Expr:
    a, *rest = values = [emitter.affine(arg) for arg in args]
    b = rest[0] if rest else ZERO
    if function in (operator.floordiv, operator.mod) and (b.terms or not b.constant):
        emitter.bail_if(Apply(operator.eq, (b, ZERO)))
        return _remainder(a, b) if function is operator.mod else Apply(function, (a, b))
    if function in (operator.floordiv, operator.mod, min, max, abs):
        never_negative = function is abs or all(value.is_never_negative() for value in values)
        return emitter.integer(Apply(function, tuple(values)), low=ZERO if never_negative else None)
    if function is operator.pow:
        emitter.assume_at_least_zero(b)
    elif function not in (operator.add, operator.sub, operator.mul, operator.neg, operator.pos):
        if function in (operator.lshift, operator.rshift):
            raise Unsupported
        return Apply(function, tuple(values))
    # Python's integers do not wrap. Adding a small constant cannot reach the limit in any real run.
    is_small = all(map(_is_bounded, values)) and function is not operator.pow
    is_small |= function in (operator.add, operator.sub) and any(
        not v.terms and _is_bounded(v) for v in values
    )
    if is_python and rest and not is_small:
        estimate = Apply(function, tuple(converted(value, INDEX, np.dtype(float)) for value in values))
        emitter.bail_if(Apply(operator.gt, (Apply(abs, (estimate,)), _SAFE_INTEGER)))
    if function is operator.pow:
        return Apply(function, (a, b))
    if function is operator.mul:
        return emitter.product(values)
    return a * -1 if function is operator.neg else a - b if function is operator.sub else a + b


def _power(emitter: Emitter, x: Expr, y: Expr, exponent: object, dtype: np.dtype[Any]) -> Expr:
    if exponent == 0.5 and dtype.kind == "f":
        return Apply(np.sqrt, (x,))
    if isinstance(exponent, float) and exponent % 1 == 0.5 and abs(exponent) < 12 and dtype.kind == "f":
        return _half_integer_power(emitter, x, exponent, dtype)
    if not isinstance(exponent, int | float) or exponent not in range(-12, 13):
        return Apply(operator.pow, (x, y))
    result: Expr | None = None
    for bit in reversed(bin(abs(int(exponent)))[2:]):
        x = _named(emitter, x, dtype)
        if bit == "1":
            result = x if result is None else Apply(operator.mul, (result, x))
        x = Apply(operator.mul, (x, x))
    one = literal(dtype.type(1))
    return one if result is None else result if exponent > 0 else Apply(operator.truediv, (one, result))


def _half_integer_power(emitter: Emitter, x: Expr, exponent: float, dtype: np.dtype[Any]) -> Expr:
    """Through a square root, which is vectorised. As in `pow`, both -0 and -inf count as positive."""
    x = _named(emitter, x, dtype)
    size = _named(emitter, Apply(abs, (x,)), dtype)
    is_positive = Apply(operator.or_, (Apply(operator.eq, (x, 0.0)), Apply(operator.eq, (size, math.inf))))
    result = Apply(np.sqrt, (Apply(CHOOSE, (is_positive, size, x)),))
    if whole := int(abs(exponent)):
        result = Apply(operator.mul, (_power(emitter, size, 0.0, whole, dtype), result))
    return result if exponent > 0 else Apply(operator.truediv, (literal(dtype.type(1)), result))


def _magnitude(emitter: Emitter, z: Expr, dtype: np.dtype[Any]) -> Expr:
    z = _named(emitter, z, dtype)
    parts = (Apply(np.float64, (Apply(f"{{}}.{part}", (z,)),)) for part in ("real", "imag"))
    size = Apply(Support("hypot", "vector_math"), tuple(parts))
    return converted(size, np.dtype(float), dtype.type(0).real.dtype)


def _direction(emitter: Emitter, z: Expr, dtype: np.dtype[Any]) -> Expr:
    """The sign of a complex number. NumPy has cases of its own for infinities."""
    z, real = _named(emitter, z, dtype), dtype.type(0).real.dtype
    size = _named(emitter, _magnitude(emitter, z, dtype), real)
    emitter.bail_later_if(Apply(operator.eq, (size, math.inf)))
    divisor = _named(emitter, Apply(CHOOSE, (Apply(operator.eq, (size, 0.0)), 1.0, size)), real)
    parts = (Apply(operator.truediv, (Apply(f"{{}}.{part}", (z,)), divisor)) for part in ("real", "imag"))
    return Apply(complex, tuple(parts))


def _angle(emitter: Emitter, x: Expr, dtype: np.dtype[Any]) -> Expr:
    angle = _named(emitter, converted(x, dtype, DOUBLE), DOUBLE)
    emitter.bail_later_if(Apply(operator.gt, (Apply(abs, (angle,)), _LARGEST_ANGLE)))
    return angle


def _complex_exp(emitter: Emitter, z: Expr, dtype: np.dtype[Any]) -> Expr:
    """NumPy has cases of its own for NaN and for overflow."""
    z = _named(emitter, converted(z, dtype, np.dtype(complex)), complex)
    exponent, angle = Apply("{}.real", (z,)), _angle(emitter, Apply("{}.imag", (z,)), DOUBLE)
    is_usual = Apply(operator.lt, (exponent, _LARGEST_EXPONENT)), Apply(operator.eq, (angle, angle))
    emitter.bail_later_if(Apply(operator.not_, (Apply(operator.and_, is_usual),)))
    size = _named(emitter, Apply(Support("exp", "vector_math"), (exponent,)), DOUBLE)
    parts = (Apply(Support(name, "vector_math"), (angle,)) for name in ("cos", "sin"))
    return Apply(complex, tuple(Apply(operator.mul, (size, part)) for part in parts))


def _chained(emitter: Emitter, function: Callee, args: list[Expr], dtype: np.dtype[Any]) -> Expr:
    if any(_is_ordinary(arg) and arg != 0 for arg in args):
        return Apply(operator.mul if function is helpers.chain else operator.truediv, tuple(args))
    if dtype.kind == "f":
        return Apply(TIMES if function is helpers.chain else OVER, tuple(args))
    return guarded(emitter, function, args, dtype)


def guarded(emitter: Emitter, function: Callee, args: list[Expr], dtype: np.dtype[Any]) -> Expr:
    """Unlike `TIMES` and `OVER`, this keeps its guard however the kernel is compiled."""
    a, b = (_named(emitter, arg, dtype) for arg in args)
    zero = literal(dtype.type(0))
    if function is helpers.chain:
        tests, result = [Apply(operator.eq, (b, zero))], Apply(operator.mul, (a, b))
    else:
        tests, result = [Apply(operator.eq, (Apply(abs, (b,)), math.inf))], Apply(operator.truediv, (a, b))
    if not _is_ordinary(a) or a == 0:
        tests.insert(0, Apply(operator.eq, (a, zero)))
    return Apply(CHOOSE, (combined(operator.or_, tests), zero, result))


def extreme(function: Callee, a: Expr, b: Expr, dtype: np.dtype[Any]) -> Expr:
    """NumPy's keep a NaN, and Python's own keep the first operand unless the second beats it."""
    wins: Expr = Apply(operator.gt if function in (max, np.maximum) else operator.lt, (b, a))
    if function in (np.maximum, np.minimum) and dtype.kind == "f" and not _is_ordinary(b):
        wins = Apply(operator.or_, (wins, Apply(operator.ne, (b, b))))
    return Apply(CHOOSE, (wins, b, a))


def without_branches(expr: Expr) -> Expr:
    """The C library's functions are quicker one at a time, but their branches keep them from overlapping."""
    if not isinstance(expr, Apply):
        return expr
    args = tuple(map(without_branches, expr.args))
    if isinstance(expr.function, np.ufunc) and (name := expr.function.__name__) in _VECTORISED:
        return Apply(Support(name, "vector_math"), tuple(Apply(np.float64, (arg,)) for arg in args))
    return Apply(expr.function, args)


def _inexact(
    emitter: Emitter, op: Op, function: Callee, args: list[Expr], dtype: np.dtype[Any], in_nest: bool
) -> Expr:
    name = function.__name__
    if dtype.kind == "c" and function in (operator.truediv, helpers.chain_over):
        emitter.bail_if(Apply(operator.eq, (_named(emitter, args[1], dtype), 0j)))
    if function is operator.pow:
        return _power(emitter, args[0], args[1], op.args[1], dtype)
    if function in (np.square, np.reciprocal):
        return _power(emitter, args[0], 0.0, 2 if function is np.square else -1, dtype)
    if function in (helpers.chain, helpers.chain_over):
        return _chained(emitter, function, args, dtype)
    if function in (abs, np.sign) and dtype.kind == "c":
        return (_magnitude if function is abs else _direction)(emitter, args[0], dtype)
    if function in traits.OPERATORS or function is abs:
        return Apply(function, tuple(args))
    is_numpy = getattr(np, name, None) is function or traits.is_math(function)
    if function is np.cosh and op.context.derivative and dtype.kind == "f" and in_nest:
        grown = _named(emitter, _inexact(emitter, op, np.exp, args, dtype, in_nest), dtype)
        half = literal(dtype.type(0.5))
        return Apply(
            operator.add, (Apply(operator.mul, (half, grown)), Apply(operator.truediv, (half, grown)))
        )
    if name == "expit" and isinstance(function, np.ufunc) and dtype.kind == "f":
        one, opposite = literal(dtype.type(1)), Apply(operator.neg, (args[0],))
        decayed = _inexact(emitter, op, np.exp, [opposite], dtype, in_nest)
        return Apply(operator.truediv, (one, Apply(operator.add, (one, decayed))))
    if name in ("sin", "cos") and is_numpy and dtype.kind == "f":
        return converted(
            Apply(Support(name, "vector_math"), (_angle(emitter, args[0], dtype),)), DOUBLE, dtype
        )
    if function is np.exp and dtype.kind == "c":
        return _complex_exp(emitter, args[0], dtype)
    if name in _VECTORISED and is_numpy and dtype.kind == "f" and in_nest:
        return Apply(Support(name + "32" * (dtype == np.float32), "vector_math"), tuple(args))
    if name in _NUMBA_HAS and is_numpy and (dtype.kind != "c" or name in ("conjugate", "isnan", "isfinite")):
        return args[0] if name == "conjugate" and dtype.kind != "c" else Apply(getattr(np, name), tuple(args))
    if name in _IN_MATH and dtype.kind == "f":
        return Apply(_IN_MATH[name], tuple(args))
    raise Unsupported


def element(emitter: Emitter, op: Op, args: list[Expr], dtypes: list[np.dtype[Any]]) -> Expr:
    """One element of an elementwise operation's result."""
    function, dtype = _SAME.get(op.function, op.function), op.out.type.dtype
    assert dtype is not None
    if function is np.where:
        values = [converted(arg, own, dtype) for arg, own in zip(args[1:], dtypes[1:], strict=True)]
        return Apply(CHOOSE, (converted(args[0], dtypes[0], np.dtype(bool)), *values))
    common = promote(map(type_of, op.args))
    assert common is not None
    working = dtype if dtype.kind == common.kind or (dtype.kind in "fc" and common.kind in "biu") else common
    if function in traits.COMPARISONS and common.kind in "iu":
        working = INDEX
    args = [converted(arg, own, working) for arg, own in zip(args, dtypes, strict=True)]
    is_python = all(Kind.PYTHON in type_of(arg).kind for arg in op.args) and not isinstance(
        op.function, np.ufunc
    )
    if function in traits.COMPARISONS:
        return Apply(function, tuple(args))
    if (
        working == INDEX
        and op.out.type.is_scalar
        and (function in traits.OPERATORS or function in (min, max, abs))
    ):
        return _integer(emitter, function, args, is_python)
    if function in (min, max, np.minimum, np.maximum) and working.kind != "c":
        a, b = (_named(emitter, arg, working) for arg in args)
        return extreme(function, a, b, working)
    if working.kind in "biu" and function in (operator.floordiv, operator.mod):
        emitter.bail_if(Apply(operator.eq, (_named(emitter, args[1], working), ZERO)))
        if function is operator.mod and working == INDEX:
            return _remainder(args[0], args[1])
    if (
        working.kind in "biu"
        and function is operator.pow
        and not (type(op.args[1]) is int and op.args[1] >= 0)
    ):
        raise Unsupported
    result = _inexact(emitter, op, function, args, working, in_nest=bool(op.out.type.ndim))
    is_exact = function in traits.OPERATORS or (
        isinstance(result, Apply) and isinstance(result.function, Support)
    )
    if dtype not in (np.float64, np.complex128) and (dtype.kind in "biu" or not is_exact):
        result = Apply(dtype.type, (result,))  # Numba widens small types
    python_raises = traits.is_math(op.function) or (
        is_python and function in (operator.truediv, operator.pow, operator.mod, operator.floordiv)
    )
    is_total = (
        function in (operator.truediv, operator.mod, operator.floordiv)
        and isinstance(op.args[1], int | float)
        and op.args[1]
    )
    if python_raises and not is_total and not op.context.derivative and dtype.kind in "fc":
        result = _named(emitter, result, dtype)
        emitter.bail_if(Apply(operator.not_, (Apply(np.isfinite, (result,)),)))
    return result
