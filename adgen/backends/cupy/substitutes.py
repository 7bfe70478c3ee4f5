"""What CuPy lacks of NumPy and SciPy, in terms of what it has. A generated module gets retargeted copies.

Each is used only for a call that CuPy's own function would reject, and that its signature accepts. The checks
that NumPy and SciPy make are added around the call, as they are for any other.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from adgen.backends.cupy.helpers import insertion_plan, to_host


def take_in_mode(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Any:
    """CuPy's own `take` wraps around."""
    if mode == "clip":
        indices = np.clip(np.asarray(indices), 0, (a.size if axis is None else a.shape[axis]) - 1)
    return np.take(a, indices, axis)


def take_along_last_axis(arr: Any, indices: Any) -> Any:
    return np.take_along_axis(arr, indices, -1)


def clip_between(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    return np.clip(a, a_min if min is None else min, a_max if max is None else max)


def extreme_from(reduce: Any, a: Any, axis: Any, keepdims: bool, initial: Any, where: Any) -> Any:
    """A maximum or a minimum, with `initial` as one more element along each axis that is reduced."""
    if initial is None:
        if where is not True:
            raise ValueError("a maximum or minimum has no identity, so `where` needs `initial`")
        return reduce(a, axis=axis, keepdims=keepdims)
    initial = np.asarray(initial, a.dtype)
    if not a.size:
        return np.full(a.sum(axis=axis, keepdims=keepdims).shape, initial, a.dtype)
    found = reduce(
        a if where is True else np.where(np.asarray(where), a, initial), axis=axis, keepdims=keepdims
    )
    return reduce(np.stack([found, np.broadcast_to(initial, found.shape)]), axis=0)


def max_from(
    a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Any:
    return extreme_from(np.max, a, axis, keepdims, initial, where)


def min_from(
    a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Any:
    return extreme_from(np.min, a, axis, keepdims, initial, where)


def sum_from(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = 0,
    where: Any = True,
) -> Any:
    chosen = a if where is True else np.where(np.asarray(where), a, np.zeros((), a.dtype))
    total = np.sum(chosen, axis, dtype, keepdims=keepdims)
    return total + np.asarray(initial, total.dtype)


def count_nonzero_along(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(a != 0, axis, keepdims=keepdims)


def insert_before(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    """The places are worked out on the host, where they nearly always are already."""
    values = np.asarray(values, arr.dtype)
    sources = insertion_plan(arr.shape, to_host(obj), values.shape, axis)
    return np.concatenate([arr.ravel(), values.ravel()])[sources]


def either_cholesky(a: Any, *, upper: bool = False) -> Any:
    return np.linalg.cholesky(a.conj().mT).conj().mT if upper else np.linalg.cholesky(a)


def singular_values(x: Any) -> Any:
    return np.linalg.svd(x, compute_uv=False)


def scipy_solve(a: Any, b: Any, *, check_finite: bool = True) -> Any:
    return np.linalg.solve(a, np.asarray(b))


def scipy_inv(a: Any, *, check_finite: bool = True) -> Any:
    return np.linalg.inv(a)


def scipy_det(a: Any, *, check_finite: bool = True) -> Any:
    return np.linalg.det(a)


def scipy_cholesky(a: Any, lower: bool = False, *, check_finite: bool = True) -> Any:
    return either_cholesky(a, upper=not lower)


def solve_as_one_system(left: Any, right: Any, q: Any) -> Any:
    """The `x` for which `left[0] @ x @ right[0] + left[1] @ x @ right[1]` is `q`. It takes n⁴ numbers."""
    system = np.kron(left[0], right[0].T) + np.kron(left[1], right[1].T)
    return np.linalg.solve(system, q.ravel()).reshape(q.shape)


def sylvester(a: Any, b: Any, q: Any) -> Any:
    return solve_as_one_system((a, np.eye(len(a), dtype=a.dtype)), (np.eye(len(b), dtype=b.dtype), b), q)


def continuous_lyapunov(a: Any, q: Any) -> Any:
    return sylvester(np.atleast_2d(a), np.atleast_2d(a).conj().T, np.atleast_2d(q))


def discrete_lyapunov(a: Any, q: Any, method: Any = None) -> Any:
    identity = np.eye(len(a), dtype=a.dtype)
    return solve_as_one_system((identity, -a), (identity, a.conj().T), np.asarray(q))


SUBSTITUTES: dict[str, Callable[..., Any]] = {
    "numpy.take": take_in_mode,
    "numpy.take_along_axis": take_along_last_axis,
    "numpy.clip": clip_between,
    **dict.fromkeys(("numpy.max", "numpy.amax"), max_from),
    **dict.fromkeys(("numpy.min", "numpy.amin"), min_from),
    "numpy.insert": insert_before,
    "numpy.sum": sum_from,
    "numpy.count_nonzero": count_nonzero_along,
    "numpy.linalg.cholesky": either_cholesky,
    "numpy.linalg.svdvals": singular_values,
    "scipy.linalg.solve": scipy_solve,
    "scipy.linalg.solve_sylvester": sylvester,
    "scipy.linalg.solve_continuous_lyapunov": continuous_lyapunov,
    "scipy.linalg.solve_discrete_lyapunov": discrete_lyapunov,
    "scipy.linalg.inv": scipy_inv,
    "scipy.linalg.det": scipy_det,
    "scipy.linalg.cholesky": scipy_cholesky,
}
