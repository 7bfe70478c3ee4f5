"""Evaluating and fitting polynomials."""

import numpy as np

from adgen.rules.outputs import unhandled
from adgen.rules.registry import HOOKS, Array, composite


@composite(np.polyval)
def polyval(p: Array, x: Array) -> Array:
    x = np.asarray(x)
    y = np.zeros_like(x)[()]
    for coefficient in np.asarray(p):
        y = y * x + coefficient
    return y


def check_ends(coefficients: Array, front: bool, back: bool) -> None:
    """NumPy drops zeros at the ends of a polynomial, and their derivatives would go with them."""
    values = np.asarray(coefficients)
    if (front and np.any(values[:1] == 0)) or (back and np.any(values[-1:] == 0)):
        raise NotImplementedError("zeros that depend on `wrt` are trimmed away here, with their derivatives")


def _refuse_at_once(trace: Array, function: Array, *args: Array) -> None:
    """What is left after trimming may be empty, and so cannot carry the refusal to where it is used."""
    from adgen.general.arrays import fault_here

    try:
        function(*args)
    except NotImplementedError as error:
        raise fault_here(str(error), "Use `np.polyval` and `np.convolve`, which keep them.")() from None


HOOKS[check_ends] = _refuse_at_once


@composite(np.trim_zeros)
def trim_zeros(filt: Array, trim: str = "fb", axis: Array = None) -> Array:
    if np.ndim(filt) != 1 or axis not in (None, 0, -1):
        unhandled("`np.trim_zeros` on several axes")
    check_ends(filt, "f" in trim or "F" in trim, "b" in trim or "B" in trim)
    return filt[:]


@composite(np.roots)
def roots(p: Array) -> Array:
    p = np.atleast_1d(p) * 1.0
    check_ends(p, True, False)
    companion = np.eye(len(p) - 1, k=-1, dtype=p.dtype)
    companion[:1] = -p[1:] / p[0]
    found = np.linalg.eigvals(companion)
    # Since NumPy 2.5 the eigenvalues are always complex, and the roots only if they must be.
    return found if np.iscomplexobj(p) or np.any(np.imag(found)) else np.real(found)


@composite(np.vander)
def vander(x: Array, N: Array = None, increasing: bool = False) -> Array:
    powers = np.arange(len(x) if N is None else N)
    return np.asarray(x)[:, None] ** (powers if increasing else powers[::-1])


@composite(np.polyder)
def polyder(p: Array, m: int = 1) -> Array:
    p = np.asarray(p)
    for _ in range(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@composite(np.polyint)
def polyint(p: Array, m: int = 1, k: Array = None) -> Array:
    p, constants = np.asarray(p), np.atleast_1d(0.0 if k is None else k)
    for i in range(m):
        p = np.append(p / np.arange(len(p), 0, -1), constants[0 if len(constants) == 1 else i])
    return p


def _with_length(p: Array, other: Array) -> Array:
    return np.pad(np.atleast_1d(p), (max(np.size(other) - np.size(p), 0), 0))


@composite(np.polyadd)
def polyadd(a1: Array, a2: Array) -> Array:
    return _with_length(a1, a2) + _with_length(a2, a1)


@composite(np.polysub)
def polysub(a1: Array, a2: Array) -> Array:
    return _with_length(a1, a2) - _with_length(a2, a1)


@composite(np.polymul)
def polymul(a1: Array, a2: Array) -> Array:
    return np.convolve(np.trim_zeros(np.atleast_1d(a1), "f"), np.trim_zeros(np.atleast_1d(a2), "f"))


@composite(np.polyfit)
def polyfit(x: Array, y: Array, deg: int, rcond: Array = None, full: bool = False, w: Array = None) -> Array:
    if full:
        raise NotImplementedError("a polynomial fit with `full=True`")
    x, y = np.asarray(x) + 0.0, np.asarray(y) + 0.0
    design = vander(x, deg + 1)
    if w is not None:
        design, y = design * np.asarray(w)[:, None], (y.T * np.asarray(w)).T
    # Columns of one length make the problem better conditioned.
    scale = np.sqrt(np.sum(np.abs(design) ** 2, axis=0))
    cutoff: Array = len(x) * np.spacing(np.ones((), np.real(x).dtype)) if rcond is None else rcond
    return (np.linalg.lstsq(design / scale, y, cutoff)[0].T / scale).T
