"""The small functions that generated code calls. A module gets its own copy of those it uses."""

import functools
import math
from copy import deepcopy
from typing import Any

import numpy as np


def chain(derivative: Any, partial: Any) -> Any:
    """The product, which is zero where either factor is zero, even if the other is not finite."""
    result = derivative * partial
    if isinstance(result, float):
        return result if result == result or (derivative and partial) else type(result)(0)
    if (isinstance(derivative, float) and derivative and math.isfinite(derivative)) or not has_nan(result):
        return result
    return np.where((derivative == 0) | (partial == 0), 0, result)[()]


def chain_over(derivative: Any, divisor: Any) -> Any:
    """`chain(derivative, 1 / divisor)`."""
    if isinstance(divisor, float) and divisor and math.isfinite(divisor):
        return derivative / divisor
    result = divide(derivative, divisor)
    if isinstance(result, float):
        return result if result == result or (derivative and abs(divisor) != np.inf) else type(result)(0)
    return np.where((derivative == 0) | np.isinf(divisor), 0, result)[()] if has_nan(result) else result


def has_nan(x: Any) -> Any:
    """`np.isnan(x).any()`, several times faster."""
    if type(x) is np.ndarray and 0 < x.size < 1000:
        probe = x.item(x.argmax())
    else:
        flat = x.ravel("K") if type(x) is np.ndarray else x
        probe = np.vdot(flat, flat)
    return probe != probe


def divide(a: Any, b: Any) -> Any:
    """`a / b`, which for Python's own numbers too is infinite where `b` is zero."""
    try:
        return a / b
    except ZeroDivisionError:
        return np.divide(a, b).item()


def power(a: Any, b: Any) -> Any:
    """`a**b`, which for Python's own numbers too is infinite at a pole."""
    try:
        return a**b
    except (ZeroDivisionError, OverflowError):
        return np.float_power(a, b).item()


def unbroadcast(x_b: Any, x: Any) -> Any:
    """Sums over the axes along which `x` was broadcast, and repeats along any that only `x` has."""
    if isinstance(x_b, float) and isinstance(x, float):
        return x_b
    try:
        shape, own = x.shape, x_b.shape
    except AttributeError:  # Python's own numbers have none
        shape, own = getattr(x, "shape", ()), getattr(x_b, "shape", ())
    if shape == own:
        return x_b
    if not shape:
        return x_b.sum()
    if shape == own[1:]:
        return x_b.sum(0)
    if shape == (*own[:-1], 1) and own:
        return x_b.sum(-1, keepdims=True)
    if len(own) < len(shape) or 1 in own:
        x_b = np.broadcast_to(x_b, np.broadcast_shapes(own, shape))
    extra = x_b.ndim - len(shape)
    axes = [i for i in range(x_b.ndim) if i < extra or shape[i - extra] == 1]
    return x_b.sum(axis=tuple(axes)).reshape(shape)


def spread(value: Any, x: Any) -> Any:
    """`value`, broadcast to the shape of `x`."""
    return np.full(np.shape(x), value, np.result_type(value, x))[()]


def cast(value: Any, x: Any) -> Any:
    """`value` in the dtype of `x`."""
    dtype = np.result_type(x)
    return np.asarray(value if dtype.kind == "c" else value.real, dtype)[()]


def is_on_host(x: Any) -> bool:
    """A shortcut that depends on values pays only there: elsewhere it would wait for the device."""
    return not hasattr(x, "__cuda_array_interface__")


def snapshot(x: Any) -> Any:
    """A copy that later stores leave alone."""
    return x.copy() if isinstance(x, np.ndarray) else x


def preserve(x: Any) -> Any:
    """A copy for a pullback, whose caller may change the original at any time."""
    return x.copy(order="K") if isinstance(x, np.ndarray) else x


@functools.lru_cache(maxsize=256)
def shared_outline(shape: tuple[int, ...], dtype: Any) -> Any:
    one_element = None if dtype.hasobject else bytes(dtype.itemsize)
    return np.ndarray(shape, dtype, one_element, 0, (0,) * len(shape))


def outline(x: Any) -> Any:
    """A stand-in with the shape and dtype of `x`, which takes next to no memory."""
    return shared_outline(x.shape, x.dtype) if type(x) is np.ndarray else x


def zeros_for(x: Any) -> Any:
    """Room for the derivative of `x`. A list becomes an array of objects, whose slices are views."""
    if type(x) is np.ndarray and x.dtype.kind == "f":
        return np.zeros(x.shape, x.dtype)
    if isinstance(x, float):
        return np.zeros(())
    if isinstance(x, dict):
        return {key: zeros_for(item) for key, item in x.items()}
    if isinstance(x, (list, tuple)):
        room = np.empty(len(x), object)
        for i, item in enumerate(x):
            room[i] = zeros_for(item)
        return room
    return np.zeros(np.shape(x), np.result_type(x, 0.0))


def copy_like(x_b: Any, x: Any) -> Any:
    """A copy of a derivative, with the containers and dtypes of `x`."""
    if isinstance(x, np.ndarray):
        return np.array(x_b, x.dtype)
    if isinstance(x, dict):
        return {key: copy_like(x_b[key], item) for key, item in x.items()}
    if isinstance(x, (list, tuple)):
        return type(x)([copy_like(x_b[i], item) for i, item in enumerate(x)])
    return np.array(x_b, np.result_type(x))[()]


def check_seed(seed: Any, x: Any) -> Any:
    """The seed in the dtype of the value that it belongs to, whose shape it must have."""
    if isinstance(seed, float) and isinstance(x, (float, np.floating)):
        return type(x)(seed)
    is_alike = type(x) is type(seed) is np.ndarray and seed.shape == x.shape and seed.dtype == x.dtype
    if is_alike and x.dtype.kind == "f":
        return seed
    if isinstance(x, dict):
        return {key: check_seed(seed[key], item) for key, item in x.items()}
    if isinstance(x, list | tuple):
        if np.isscalar(seed) or len(seed) != len(x):
            raise ValueError(f"the seed must have {len(x)} items, as the value it belongs to has")
        return [check_seed(seed[i], item) for i, item in enumerate(x)]
    if np.shape(seed) != np.shape(x):
        raise ValueError(
            f"the seed has shape {np.shape(seed)}, but the value it belongs to has {np.shape(x)}"
        )
    dtype = np.result_type(x, 0.0)
    if isinstance(x, np.ndarray):
        return np.asarray(seed, dtype)
    seed = dtype.type(seed.item() if isinstance(seed, np.ndarray) else seed)
    return seed if isinstance(x, np.generic) else seed.item()


def check_scalar(value: Any) -> None:
    """Only a real scalar has a gradient."""
    if isinstance(value, tuple | list | dict):
        remedy = "use adgen.adjoint, or has_aux=True for a pair of a value and extras"
        raise TypeError(f"a gradient needs a real scalar result, not a {type(value).__name__}; {remedy}")
    if not isinstance(value, float) and (np.ndim(value) or np.iscomplexobj(value)):
        found = f"has shape {np.shape(value)}" if np.ndim(value) else "is complex"
        raise TypeError(f"a gradient needs a real scalar result, but this one {found}; use adgen.adjoint")


def scatter_add(x_b: Any, index: Any, y_b: Any) -> None:
    """`x_b[index] += y_b`, counting an index as often as it is repeated."""
    for part in index if isinstance(index, tuple) else (index,):
        if isinstance(part, (np.ndarray, list, tuple, range)):
            np.add.at(x_b, index, y_b)
            return
    x_b[index] += y_b


def last_writes(x_b: Any, index: Any) -> Any:
    """A copy of `x_b[index]`, with zero where a repeated index is overwritten by a later one."""
    picked = x_b[index]
    if not isinstance(picked, np.ndarray) or np.may_share_memory(picked, x_b):
        return snapshot(picked)
    order = np.arange(picked.size).reshape(picked.shape)
    writer = np.empty(x_b.shape, np.intp)
    writer[index] = order
    return np.where(writer[index] == order, picked, 0)


def unbroadcast_stored(value_b: Any, value: Any) -> Any:
    """Like `unbroadcast`, for a store, which also drops leading axes of length 1."""
    if isinstance(value, float) and isinstance(value_b, float):
        return value_b
    extra = np.ndim(value) - np.ndim(value_b)
    return unbroadcast(np.reshape(value_b, (1,) * extra + np.shape(value_b)) if extra > 0 else value_b, value)


def rebuild(cls: Any, fields: dict[Any, Any]) -> Any:
    """An object with these attributes, made without running `__init__`."""
    if issubclass(cls, tuple):
        return tuple.__new__(cls, fields.values())
    clone = object.__new__(cls)
    if hasattr(cls, "__slots__"):
        for name, value in fields.items():
            object.__setattr__(clone, name, value)
    else:
        vars(clone).update(fields)
    return clone


def constant(x: Any) -> Any:
    """A deep copy of `x`, through which no derivative flows."""
    copies: dict[int, Any] = {}
    return with_new_numbers(deepcopy(x, copies), {id(made) for made in copies.values()})


def with_new_numbers(x: Any, copied: set[int]) -> Any:
    """`deepcopy` hands back the same numbers, and a derivative may follow a number by its identity."""
    if type(x) in (float, complex):
        return np.array(x).item()
    if isinstance(x, np.inexact):
        return np.array(x)[()]
    if isinstance(x, tuple):
        return tuple.__new__(type(x), [with_new_numbers(item, copied) for item in x])
    if id(x) in copied:
        copied.remove(id(x))
        for key in range(len(x)) if isinstance(x, list) else list(x) if isinstance(x, dict) else ():
            x[key] = with_new_numbers(x[key], copied)
        slots = [name for cls in type(x).__mro__ for name in vars(cls).get("__slots__", ())]
        for name in [*getattr(x, "__dict__", ()), *slots]:
            if not name.startswith("__") and hasattr(x, name):
                object.__setattr__(x, name, with_new_numbers(getattr(x, name), copied))
    return x


def are_floats(*values: Any) -> bool:
    """Whether each is a float or an array of floats."""
    for x in values:
        is_from_numpy = type(x) is np.ndarray or isinstance(x, np.generic)
        if not (x.dtype.kind == "f" if is_from_numpy else type(x) is float):
            return False
    return True


def are_plain(*values: Any) -> bool:
    """Whether each is a real number, an array of them, a string or None."""
    for x in values:
        is_from_numpy = type(x) is np.ndarray or isinstance(x, np.generic)
        if not (x.dtype.kind in "biuf" if is_from_numpy else type(x) in (float, int, bool, str, type(None))):
            return False
    return True


def fits(x: Any, pattern: Any, dtypes: str = "biuf") -> bool:
    """Whether `x` is what the code assumes: `...` is a number or an array, `[p]` a sequence of `p`."""
    if type(x) is np.ndarray:
        return x.dtype.kind in dtypes
    if type(x) in (list, tuple):
        return isinstance(pattern, list) and all(fits(item, pattern[0], dtypes) for item in x)
    if type(x) is dict:
        return isinstance(pattern, dict) and all(fits(x[key], pattern.get(key, ...), dtypes) for key in x)
    return are_floats(x) if dtypes == "f" else are_plain(x)


def overlaps(written: Any, *others: Any) -> bool:
    """Whether an array that the function writes to may share memory with another input."""
    if isinstance(written, list | tuple | dict):
        return True
    for x in others:
        if isinstance(x, list | tuple | dict):
            if overlaps(written, *(x.values() if isinstance(x, dict) else x)):
                return True
        elif isinstance(x, type(written)) and np.may_share_memory(written, x):
            return True
    return False


def each_direction(function: Any, positions: tuple[int, ...], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function for each entry along the last axis of some arguments, and stacks the results so."""
    results = []
    for k in range(args[positions[0]].shape[-1]):
        one = [x[..., k][()] if i in positions else x for i, x in enumerate(args)]
        results.append(function(*one, **kwargs))
    if isinstance(results[0], tuple | list):
        return [np.stack(parts, -1) for parts in zip(*results, strict=True)]
    return np.stack(results, -1)


def global_generator(stand_in: Any = None) -> Any:
    """The generator behind `np.random.normal` and its kin."""
    return stand_in or np.random.normal.__self__  # type: ignore[attr-defined]


def copy_generators(*generators: Any) -> Any:
    return deepcopy(generators)


def refusal(cause: str) -> Any:
    """There is no derivative at this point."""
    raise NotImplementedError(cause)
