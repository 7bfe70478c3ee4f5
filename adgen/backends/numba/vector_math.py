"""Branch-free elementary functions, which LLVM vectorises inside Numba loops; a call to libm stops that.

They are within 2 ulp, and agree with NumPy on NaN, infinities, signed zeros, overflow and subnormals. They
can be called only from compiled code. A name that ends in 32 takes float32, and the others take float64.

Generated modules copy these definitions by name, so each may use only imports and other top-level names.

The coefficients are least-squares fits of the relative error at Chebyshev nodes, lowest degree first.
"""

# Numba's decorators have no types.
# mypy: allow-untyped-decorators

import math
from typing import Any

import numpy as np
from llvmlite import ir as llvm_ir
from numba import types as numba_types
from numba.extending import intrinsic, register_jitable

# LLVM inlines these, not Numba, so that they keep their own flags: the caller's "reassoc" would cancel the
# rounding steps below. Unlike `njit`, this compiles no wrapper for calls from Python.
vectorisable = register_jitable(
    forceinline=True, fastmath={"contract"}, error_model="numpy", _nrt=False, no_rewrites=True
)


@intrinsic
def select_float(_typing: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen if condition else otherwise`, with no branch, in the type of `otherwise`."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.select(*args)

    return otherwise(condition, otherwise, otherwise), emit


@intrinsic
def estrin_polynomial(_typing: Any, x: Any, coefficients: Any) -> Any:
    """Evaluates in the type of `x`, by pairs of terms, which has less latency than Horner's rule."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        power = args[0]
        terms = [builder.extract_value(args[1], i) for i in range(len(coefficients))]
        terms = [context.cast(builder, term, coefficients.dtype, x) for term in terms]
        while len(terms) > 1:
            for i in range(len(terms) // 2):
                terms[i] = builder.fadd(terms[i], builder.fmul(power, terms.pop(i + 1)))
            power = builder.fmul(power, power)
        return terms[0]

    return x(x, coefficients), emit


@intrinsic
def multiply_add(_typing: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` with one rounding, whatever the processor."""
    return a(a, b, c), lambda _context, builder, _signature, args: builder.fma(*args)


@intrinsic
def bits_of_float(_typing: Any, x: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], llvm_ir.IntType(x.bitwidth))

    return numba_types.Integer.from_bitwidth(x.bitwidth)(x), emit


@intrinsic
def float64_of_bits(_typing: Any, _bits: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], llvm_ir.DoubleType())

    return numba_types.float64(numba_types.int64), emit


@intrinsic
def float32_of_bits(_typing: Any, _bits: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], llvm_ir.FloatType())

    return numba_types.float32(numba_types.int32), emit


# The high parts are short enough that their product with any exponent is exact.
LN2_HIGH = 0.6931471803691238
LN2_LOW = 1.9082149292705877e-10
LN2_HIGH32 = np.float32(0.693145751953125)
LN2_LOW32 = np.float32(1.4286068e-06)
LOG2_E = 1.4426950408889634
LOG2_E32 = np.float32(1.442695)

# Adding this rounds to an integer, and leaves that integer in the low bits of the sum.
ROUNDING_SHIFT = 1.5 * 2.0**52
ROUNDING_SHIFT32 = np.float32(1.5 * 2.0**23)

# (exp(r) - 1 - r) / r**2 for |r| <= log(2) / 2
EXP_SERIES = (
    0.5000000000000013, 0.16666666666666483, 0.04166666666651589, 0.00833333333345178,
    0.0013888888946804667, 0.00019841269596579213, 2.4801490205402422e-05, 2.755750756478488e-06,
    2.7631179084689e-07, 2.5024623528099734e-08,
)  # fmt: skip
EXP_SERIES32 = (0.49999988, 0.16666518, 0.041669536, 0.008368942, 0.0013751314)

# The same for |r| <= 0.7
EXPM1_SERIES = (
    0.5, 0.16666666666666657, 0.04166666666666691, 0.008333333333336768, 0.0013888888888850504,
    0.00019841269836715173, 2.4801587327214104e-05, 2.755732200119177e-06, 2.755731124392145e-07,
    2.505125270013713e-08, 2.087781264867382e-09, 1.618860009290977e-10, 1.1451616526599422e-11,
)  # fmt: skip
EXPM1_SERIES32 = (0.5, 0.16666673, 0.041666593, 0.008332598, 0.0013891414, 0.00020101097, 2.4679553e-05)

# (2 atanh(s) - 2 s) / s**3 in powers of s**2, for |s| <= 0.1716
LOG_SERIES = (
    0.6666666666666736, 0.39999999999404734, 0.28571428744221256, 0.22222198410073607,
    0.18183571891070066, 0.15313874267980657, 0.14797580678663666,
)  # fmt: skip
LOG_SERIES32 = (0.66666776, 0.39977342, 0.2987622)

# (tanh(x) - x) / x**3 in powers of x**2, for |x| <= 0.625
TANH_SERIES = (
    -0.3333333333333285, 0.13333333333261532, -0.05396825393114249, 0.021869487574973215,
    -0.008863221001908643, 0.003591989240119084, -0.001454959463096882, 0.0005863189975412841,
    -0.00022856992745814506, 7.715145163688556e-05, -1.6076230392177118e-05,
)  # fmt: skip
TANH_SERIES32 = (-0.3333328, 0.13331431, -0.053739157, 0.020637862, -0.0057040425)

# (sin(r) - r) / r**3 and (cos(r) - 1 + r**2 / 2) / r**4 in powers of r**2, for |r| <= 0.8
SIN_SERIES = (
    -0.16666666666666666, 0.008333333333333331, -0.000198412698412641, 2.7557319218603536e-06,
    -2.5052105981639706e-08, 1.6058492596861086e-10, -7.584438974270248e-13,
)  # fmt: skip
COS_SERIES = (
    0.041666666666666664, -0.0013888888888887096, 2.4801587298319208e-05, -2.7557317044391566e-07,
    2.08760997558643e-09, -1.1379342556966758e-11,
)  # fmt: skip
HALF_PI = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)  # as a sum


@vectorisable
def turned_sine(x: Any, quarter_turns: Any) -> Any:
    """sin(x + quarter_turns * pi / 2), for |x| up to 2**45. LLVM shares the work of a sine and a cosine."""
    shifted = x * 0.6366197723675814 + ROUNDING_SHIFT
    k = ROUNDING_SHIFT - shifted
    r = multiply_add(k, HALF_PI[2], multiply_add(k, HALF_PI[1], multiply_add(k, HALF_PI[0], x)))
    square = r * r
    sine = select_float(x == 0.0, x, r + r * square * estrin_polynomial(square, SIN_SERIES))
    cosine = 1.0 + square * (square * estrin_polynomial(square, COS_SERIES) - 0.5)
    quadrant = bits_of_float(shifted) + quarter_turns
    size = select_float((quadrant & 1) == 0, sine, cosine)
    return select_float((quadrant & 2) == 0, size, -size)


@vectorisable
def sin(x: Any) -> Any:
    return turned_sine(x, 0)


@vectorisable
def cos(x: Any) -> Any:
    return turned_sine(x, 1)


@vectorisable
def exp(x: Any) -> Any:
    """2**k * exp(r), where x = k log(2) + r."""
    x = select_float(x < -746.0, -746.0, x)
    x = select_float(x > 710.0, 710.0, x)
    shifted = x * LOG2_E + ROUNDING_SHIFT
    k = shifted - ROUNDING_SHIFT
    r = x - k * LN2_HIGH - k * LN2_LOW
    excess = r + r * r * estrin_polynomial(r, EXP_SERIES)
    # 2**k is applied in two halves, since it may itself overflow or be subnormal.
    bits = bits_of_float(shifted)
    first = float64_of_bits(((bits >> 1) + 1023) << 52)
    second = float64_of_bits((bits - (bits >> 1) + 1023) << 52)
    return (first + first * excess) * second


@vectorisable
def exp32(x: Any) -> Any:
    """`exp` in float32."""
    x = select_float(x < -104.0, -104.0, x)
    x = select_float(x > 89.0, 89.0, x)
    shifted = x * LOG2_E32 + ROUNDING_SHIFT32
    k = shifted - ROUNDING_SHIFT32
    r = x - k * LN2_HIGH32 - k * LN2_LOW32
    excess = r + r * r * estrin_polynomial(r, EXP_SERIES32)
    bits = bits_of_float(shifted)
    first = float32_of_bits(((bits >> 1) + 127) << 23)
    second = float32_of_bits((bits - (bits >> 1) + 127) << 23)
    return (first + first * excess) * second


@vectorisable
def expm1(x: Any) -> Any:
    """2**k * expm1(r) + (2**k - 1), where x = k log(2) + r."""
    x = select_float(x < -40.0, -40.0, x)
    x = select_float(x > 710.0, 710.0, x)
    small = math.fabs(x) < 0.7  # with k = 1 and r < 0 the two terms would cancel
    shifted = select_float(small, ROUNDING_SHIFT, x * LOG2_E + ROUNDING_SHIFT)
    k = shifted - ROUNDING_SHIFT
    r = x - k * LN2_HIGH - k * LN2_LOW
    excess = r + r * r * estrin_polynomial(r, EXPM1_SERIES)
    half = float64_of_bits((bits_of_float(shifted) + 1022) << 52)  # 2**k itself may overflow
    return math.copysign(select_float(small, excess, 2.0 * (half * excess + (half - 0.5))), x)


@vectorisable
def expm132(x: Any) -> Any:
    """`expm1` in float32."""
    x = select_float(x < -20.0, -20.0, x)
    x = select_float(x > 89.0, 89.0, x)
    small = math.fabs(x) < np.float32(0.7)
    shifted = select_float(small, ROUNDING_SHIFT32, x * LOG2_E32 + ROUNDING_SHIFT32)
    k = shifted - ROUNDING_SHIFT32
    r = x - k * LN2_HIGH32 - k * LN2_LOW32
    excess = r + r * r * estrin_polynomial(r, EXPM1_SERIES32)
    half = float32_of_bits((bits_of_float(shifted) + 126) << 23)
    large = np.float32(2.0) * (half * excess + (half - np.float32(0.5)))
    return math.copysign(select_float(small, excess, large), x)


@vectorisable
def log(x: Any) -> Any:
    """k log(2) + 2 atanh(f / (2 + f)), where x = 2**k * (1 + f)."""
    subnormal = x < 2.2250738585072014e-308
    root_half = 0x3FE6A09E667F3BCD  # the bits of sqrt(1/2), the least value of 1 + f
    bits = bits_of_float(select_float(subnormal, x * 18014398509481984.0, x)) - root_half  # 2**54
    f = float64_of_bits((bits & 0xFFFFFFFFFFFFF) + root_half) - 1.0
    k = np.int32(bits >> 52) - select_float(subnormal, 54.0, 0.0)
    # f is always finite, so k can carry the special results while the division runs.
    special = select_float(x == 0.0, -math.inf, select_float(x < 0.0, math.nan, x))
    k = select_float((x > 0.0) & (x < math.inf), k, special)
    s = f / (2.0 + f)
    square = s * s
    shortfall = s * (f - square * estrin_polynomial(square, LOG_SERIES)) - k * LN2_LOW
    return k * LN2_HIGH + (f - shortfall)


@vectorisable
def log32(x: Any) -> Any:
    """`log` in float32."""
    subnormal = x < 1.1754943508222875e-38
    root_half = 0x3F3504F3
    bits = bits_of_float(select_float(subnormal, x * np.float32(16777216.0), x)) - root_half  # 2**24
    f = float32_of_bits((bits & 0x7FFFFF) + root_half) - np.float32(1.0)
    k = np.float32(np.int32(np.int32(bits) >> 23)) - select_float(subnormal, 24.0, np.float32(0.0))
    special = select_float(x == 0.0, -math.inf, select_float(x < 0.0, math.nan, x))
    k = select_float((x > 0.0) & (x < math.inf), k, special)
    s = f / (np.float32(2.0) + f)
    square = s * s
    shortfall = s * (f - square * estrin_polynomial(square, LOG_SERIES32)) - k * LN2_LOW32
    return k * LN2_HIGH32 + (f - shortfall)


@vectorisable
def log1p(x: Any) -> Any:
    """log(1 + x), corrected to first order for what the sum rounded away."""
    rounded = 1.0 + x
    correction = (x - (rounded - 1.0)) / rounded
    return math.copysign(log(rounded) + select_float(correction != correction, 0.0, correction), x)


@vectorisable
def log1p32(x: Any) -> Any:
    """`log1p` in float32."""
    one = np.float32(1.0)
    rounded = one + x
    correction = (x - (rounded - one)) / rounded
    return math.copysign(log32(rounded) + select_float(correction != correction, 0.0, correction), x)


@vectorisable
def logaddexp(x: Any, y: Any) -> Any:
    """The larger, and what the smaller adds to it. Equal infinities would have a gap of NaN."""
    gap = select_float(x == y, 0.0, math.fabs(x - y))
    return select_float(x > y, x, y) + log1p(exp(-gap))


@vectorisable
def logaddexp32(x: Any, y: Any) -> Any:
    """`logaddexp` in float32."""
    gap = select_float(x == y, 0.0, math.fabs(x - y))
    return select_float(x > y, x, y) + log1p32(exp32(-gap))


@vectorisable
def tanh(x: Any) -> Any:
    """1 - 2 / (exp(2 x) + 1), or a series where that difference would cancel."""
    size = math.fabs(x)
    square = x * x
    small = size + size * square * estrin_polynomial(square, TANH_SERIES)
    large = 1.0 - 2.0 / (exp(size + size) + 1.0)
    return math.copysign(select_float(size < 0.625, small, large), x)


@vectorisable
def tanh32(x: Any) -> Any:
    """`tanh` in float32."""
    one = np.float32(1.0)
    size = math.fabs(x)
    square = x * x
    small = size + size * square * estrin_polynomial(square, TANH_SERIES32)
    large = one - (one + one) / (exp32(size + size) + one)
    return math.copysign(select_float(size < 0.625, small, large), x)


@vectorisable
def hypot(x: Any, y: Any) -> Any:
    """sqrt(x * x + y * y), scaled by a power of two where the squares would overflow or underflow."""
    total = math.fabs(x) + math.fabs(y)
    scale = select_float(total > 1e150, 2.0**-600, select_float(total < 1e-140, 2.0**600, 1.0))
    inverse = select_float(total > 1e150, 2.0**600, select_float(total < 1e-140, 2.0**-600, 1.0))
    a, b = x * scale, y * scale
    is_infinite = (math.fabs(x) == math.inf) | (math.fabs(y) == math.inf)
    return select_float(is_infinite, math.inf, math.sqrt(a * a + b * b) * inverse)
