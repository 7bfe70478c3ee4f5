"""Helpers that raise NumPy's errors where CuPy would go on with wrong numbers.

To raise at once, the host would have to wait for the device. So each check adds a flag on the device and its
error to a list, and `raise_failure` waits for all of them together.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from adgen.backends.cupy.helpers import index_arrays, is_mask, to_host
from adgen.rules.linalg_spectral import TIES_HAVE_NO_DERIVATIVE, couples_ties, over_open_gaps

if TYPE_CHECKING:
    import cupy as cp


def raise_failure(checks: list[Any]) -> None:
    """Raises the error of the first check that failed. It waits for the device if any is pending."""
    if checks:
        flags, errors = zip(*checks, strict=True)
        checks.clear()
        for failed, error in zip(cp.stack(flags).tolist(), errors, strict=True):
            if failed:
                raise error


def fetch_checked(checks: list[Any], x: Any) -> Any:
    """`raise_failure` and then `to_host`, with one wait for both if `x` is a scalar."""
    if checks and isinstance(x, cp.ndarray) and not x.ndim:
        *failures, x = cp.stack([*(flag for flag, _ in checks), x]).get()
        checks[:] = [check for check, failed in zip(checks, failures, strict=True) if failed]
    raise_failure(checks)
    return to_host(x)


def check_index(checks: list[Any], x: Any, index: Any, spans: Any = None) -> None:
    """CuPy wraps around an index array that is out of range. `spans` is one for all its parts, or a list."""
    if not (index_arrays(index) and isinstance(x, cp.ndarray)):
        return
    for position, (part, axis) in enumerate(parts_with_axes(x, index)):
        if isinstance(part, cp.ndarray | np.ndarray) and part.dtype.kind in "iu" and axis < x.ndim:
            check_taken(checks, x, part, axis, spans[position] if isinstance(spans, list) else spans)


def parts_with_axes(x: Any, index: Any) -> Any:
    """Yields each part of an index, with the first axis of `x` that it applies to."""
    parts = index if isinstance(index, tuple) else (index,)
    parts = tuple(np.asarray(part) if isinstance(part, list | tuple | range) else part for part in parts)
    widths = [part.ndim if is_mask(part) else int(part is not None) for part in parts]
    axis = 0
    for part, width in zip(parts, widths, strict=True):
        yield part, axis
        axis += x.ndim - sum(widths) + 1 if part is ... else width


def check_masks(x: Any, index: Any) -> None:
    """For an index whose masks are to be replaced by the positions that they pick."""
    for part, axis in parts_with_axes(x, index):
        if is_mask(part) and part.shape != x.shape[axis : axis + part.ndim]:
            raise IndexError(f"a boolean index of shape {part.shape} does not fit axis {axis} of {x.shape}")


def check_taken(checks: list[Any], a: Any, indices: Any, axis: Any = None, span: Any = None) -> None:
    """`check_index`, along one axis or in the flattened array. `span` bounds the indices, if it is known."""
    length = a.size if axis is None else a.shape[axis]
    if span and -length <= span[0] and span[1] < length:
        return
    error = IndexError(f"an index is out of bounds for axis {axis or 0} with size {length}")
    indices = indices.astype(int, copy=False) if isinstance(indices, cp.ndarray) else np.asarray(indices, int)
    add_check(checks, ((indices < -length) | (indices >= length)).any(), error)


def check_unravelled(checks: list[Any], indices: Any, shape: Any, span: Any) -> None:
    size = int(np.prod(shape))
    if not (span and span[0] >= 0 and span[1] < size):
        error = ValueError(f"an index is out of bounds for an array of size {size}")
        add_check(checks, ((indices < 0) | (indices >= size)).any(), error)


def add_check(checks: list[Any], failed: Any, error: Exception) -> None:
    """A flag that is on the host needs no waiting for."""
    if isinstance(failed, cp.ndarray):
        checks.append((failed, error))
    elif failed:
        raise_failure(checks)
        raise error


def refuse_later(derivative: Any, condition: Any, reason: str, *, checks: list[Any]) -> Any:
    """`refuse_if`, as a check."""
    if isinstance(condition, cp.ndarray) or np.any(condition):
        add_check(checks, np.any(condition) & np.any(derivative), NotImplementedError(reason))
    return np.positive(derivative)


def over_gaps_later(coupling: Any, gaps: Any, values: Any, *, checks: list[Any]) -> Any:
    """`over_gaps`, with its refusal as a check."""
    add_check(checks, couples_ties(coupling, gaps, values), NotImplementedError(TIES_HAVE_NO_DERIVATIVE))
    return over_open_gaps(coupling, gaps, values)


def check_solved(checks: list[Any], result: Any, *operands: Any) -> None:
    """A zero pivot leaves a result that is not finite."""
    failed = ~cp.isfinite(result).all()
    for operand in operands:
        failed &= cp.isfinite(operand).all()
    checks.append((failed, np.linalg.LinAlgError("Singular matrix")))


def check_factored(checks: list[Any], result: Any, matrix: Any) -> None:
    """A Cholesky factor has a positive diagonal, unless the matrix holds NaN."""
    failed = ~((result.diagonal(0, -2, -1).real > 0).all() | cp.isnan(matrix).any())
    checks.append((failed, np.linalg.LinAlgError("Matrix is not positive definite")))


def check_converges(checks: list[Any], matrix: Any) -> None:
    """LAPACK's iterations fail on NaN."""
    error = np.linalg.LinAlgError("the decomposition did not converge: the matrix holds NaN")
    checks.append((cp.isnan(matrix).any(), error))


def check_finite(checks: list[Any], *operands: Any) -> None:
    """SciPy's linear algebra does so by default."""
    for operand in operands:
        error = ValueError("array must not contain infs or NaNs")
        checks.append((~cp.isfinite(operand).all(), error))
