"""What the compiler may assume about the functions that the IR calls."""

import functools
import math
import operator
import sys
from typing import Any

import numpy as np

from adgen.ir import intrinsics
from adgen.ir.nodes import Block, Callee, Op, Operand, Var, all_ops, made_by, type_of, variables
from adgen.ir.types import Kind
from adgen.rules.registry import PRIMITIVES
from adgen.runtime import helpers, shortcuts, unguarded

ADDITIONS: set[Callee] = {intrinsics.add_to, intrinsics.subtract_from, helpers.scatter_add}
STORES: set[Callee] = {operator.setitem, *ADDITIONS}  # each takes (target, index, value)
COPIES = {np.copy, helpers.snapshot}
IN_PLACE: dict[Callee, Callee] = {
    getattr(operator, f"__i{name}__"): getattr(operator, f"__{name}__")
    for name in [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "matmul",
        "and",
        "or",
        "xor",
        "lshift",
        "rshift",
    ]
}
COMPARISONS = {operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne}
OPERATORS = {*IN_PLACE, *IN_PLACE.values(), *COMPARISONS, operator.neg, operator.pos, operator.invert}
OPERATORS |= {helpers.divide, helpers.power}
OPERATORS -= {operator.matmul, operator.imatmul}

# The position of an operand that is read only for its shape and dtype.
SHAPE_ONLY: dict[Callee, int] = {
    **dict.fromkeys((len, np.shape, np.ndim, np.size, np.result_type, intrinsics.dim), 0),
    **dict.fromkeys((np.zeros_like, np.ones_like, np.empty_like, helpers.zeros_for, helpers.outline), 0),
    **dict.fromkeys((helpers.unbroadcast, helpers.unbroadcast_stored, helpers.spread, helpers.cast), 1),
    **dict.fromkeys((helpers.check_seed, helpers.copy_like), 1),
}

_EFFECTS = {print, setattr, intrinsics.call_method, intrinsics.throw, intrinsics.push, intrinsics.pop}
_EFFECTS |= {helpers.check_scalar, helpers.check_seed, intrinsics.unpack, intrinsics.pause}
_EFFECTS |= {
    helpers.global_generator,
    helpers.copy_generators,
    shortcuts.add_outer_later,
    shortcuts.add_outers,
    unguarded.retry_if_nan,
}
_PURE_LIBRARIES = ["numpy", "math", "cmath", "scipy.special", "scipy.linalg", "scipy.fft", "scipy.signal"]
_PURE_LIBRARIES += ["scipy.ndimage", "scipy.spatial.distance"]
_IMPURE = """at copyto put place putmask fill_diagonal put_along_axis shuffle nditer nested_iters
ndenumerate ndindex broadcast errstate seterr seterrcall geterr setbufsize set_printoptions printoptions
memmap ndarray frombuffer from_dlpack matrix asmatrix bmat load loadtxt genfromtxt fromfile save savez
savez_compressed savetxt vectorize frompyfunc poly1d info""".split()


def module_of(function: Any) -> str:
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return module_of(owner)
    module = getattr(function, "__module__", None)
    if module is None and isinstance(function, np.ufunc):
        return "numpy" if getattr(np, function.__name__, None) is function else "scipy.special"
    return module or ""


def public_name(function: Any) -> str:
    """What a message calls a library's function."""
    name = getattr(function, "__name__", str(function))
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return f"{public_name(owner)}.{name}"
    module = module_of(function).partition("._")[0]
    return f"{module}.{name}" if module and not module.startswith(("adgen", "builtins", "_")) else name


@functools.lru_cache(maxsize=4096)
def in_library(module: str, *libraries: str) -> bool:
    return any(module == library or module.startswith(library + ".") for library in libraries)


def generator_classes() -> tuple[type, ...]:
    """`numpy.random` is slow to load, and until the program has loaded it there can be no generator."""
    return (np.random.Generator, np.random.RandomState) if "numpy.random" in sys.modules else ()


def is_random(function: Any) -> bool:
    if "numpy.random" not in sys.modules:
        return False
    if isinstance(getattr(function, "__self__", None), np.random.RandomState):
        return bool(function.__name__ != "shuffle")
    return (
        function is np.random.default_rng or function is np.random.RandomState or function is np.random.seed
    )


def is_draw(op: Op) -> bool:
    """The only methods that stay calls are those of random generators."""
    return is_random(op.function) or op.function is intrinsics.call_method


def is_pure_library_function(function: Any) -> bool:
    """Whether it neither writes to its arguments (unless given `out`) nor keeps any state."""
    module = module_of(function)
    if not in_library(module, *_PURE_LIBRARIES) or getattr(function, "__name__", "") in _IMPURE:
        return False
    if in_library(
        module, "numpy.random", "numpy.ma", "numpy.testing", "numpy.ctypeslib", "scipy.linalg.blas"
    ):
        return False
    return not isinstance(function, type) or issubclass(function, np.generic | np.dtype | np.finfo | np.iinfo)


def is_elementwise(function: Callee) -> bool:
    if isinstance(function, np.ufunc):
        return function.nout == 1 and function.signature is None
    return function in OPERATORS or (function in PRIMITIVES and bool(PRIMITIVES[function].partials))


def is_math(function: Callee) -> bool:
    return getattr(function, "__self__", None) is math


def has_effect(op: Op) -> bool:
    """Whether it must run once, in order, for some reason other than a store."""
    return op.function in _EFFECTS or isinstance(op.function, intrinsics.Generated) or is_random(op.function)


def pause_in(body: Block) -> Op | None:
    """Where a function returns, leaving the rest of its body as a pullback."""
    return next((op for op in all_ops(body) if op.function is intrinsics.pause), None)


def may_raise(op: Op) -> bool:
    """Whether the user's program could rely on it to raise, though its result is never read."""
    if (
        op.context.derivative
        or op.function in SHAPE_ONLY
        or op.function in (operator.not_, bool, intrinsics.same)
    ):
        return False
    if op.function in (operator.truediv, operator.floordiv, operator.mod, operator.pow):
        return all(Kind.PYTHON in type_of(arg).kind for arg in op.args)
    return is_math(op.function) or not is_elementwise(op.function)


def is_inexact(operand: Operand, depth: int = 4) -> bool:
    """Whether it is sure to hold floats or complex numbers, though its dtype may be unknown."""
    if type_of(operand).dtype is not None or not depth:
        return type_of(operand).has_dtype("fc")
    if op := made_by(operand, operator.mul, operator.neg, operator.truediv, helpers.chain):
        return any(is_inexact(arg, depth - 1) for arg in op.args)
    return made_by(operand, helpers.check_seed) is not None


def index_parts(index: Operand) -> tuple[Operand, ...]:
    return tuple(index) if type(index) is tuple else (index,)


def is_basic(index: Operand) -> bool:
    """Whether an index is known to hold only integers, slices, new axes and keys."""
    return all(
        part is None or part is ... or isinstance(part, slice | str) or type_of(part).is_integer
        for part in index_parts(index)
    )


def values_read(op: Op) -> list[Var]:
    """The operands whose contents the operation reads, not just their shapes."""
    read = op.operands()
    if op.function in SHAPE_ONLY:
        for var in variables(op.args[SHAPE_ONLY[op.function]]):
            read.remove(var)
    return read
