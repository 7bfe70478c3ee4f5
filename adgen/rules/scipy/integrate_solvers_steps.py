"""The solution of an ODE as a traced function of time.

A first pass integrates the state together with one arbitrary tangent, so that the mesh resolves derivatives
even where the state hardly moves. A second pass takes the same steps under the function's trace. Both modes
thus differentiate one fixed scheme, and are exact transposes of each other.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate, linalg, sparse
from scipy.sparse.linalg import splu

from adgen.general.callbacks import refuse
from adgen.general.calls import CallTrace
from adgen.general.hooks import attach
from adgen.rules.registry import Array
from adgen.rules.scipy._integrands import FRACTIONS, Integrand, Path
from adgen.rules.scipy.integrate_solvers_jacobians import Jacobians
from adgen.rules.scipy.integrate_solvers_schemes import (
    EIGHTH_ORDER,
    FIFTH_ORDER,
    RADAU_MATRIX,
    RADAU_NODES,
    ExplicitScheme,
    radau_dense_weights,
)

_FINE_TOLERANCE = 1e-7  # below it, the scheme of higher order takes fewer evaluations
_LARGEST_DENSE = 40  # states; beyond that, the linear systems of implicit steps are held as sparse


def _explicit_steps(field: Any, times: Array, weights: Array, end: int, start: Array) -> Array:
    """For each step, the state at its start and the slope at each stage."""
    count, stages = times.shape
    terms = np.zeros((count, 1 + stages, len(start)), start.dtype)
    state, slope = start, field(float(times[0, 0]), start.copy())
    for i in range(count):
        step = terms[i]
        step[0], step[1] = state, slope
        for stage in range(1, stages):
            step[1 + stage] = field(float(times[i, stage]), weights[i, stage] @ step)
        state, slope = weights[i, end] @ step, step[1 + end].copy()
    return terms


def _slopes_at(field: Any, times: Array, states: Array) -> Array:
    slopes = np.zeros_like(states)
    for i in range(len(times)):
        slopes[i] = field(float(times[i]), states[i].copy())
    return slopes


def _blended(terms: Array, steps: Array, weights: Array) -> Array:
    return (weights[:, None, :] @ terms[steps])[:, 0]


def _factorised(matrix: Array) -> Any:
    """On a small matrix, `lu_factor` and `lu_solve` spend nearly all their time on checks."""
    factorise, solve = linalg.get_lapack_funcs(("getrf", "getrs"), (matrix,))
    return solve, *factorise(matrix)[:2]


def _solved(factors: Any, rhs: Array, transposed: bool = False) -> Array:
    solve, packed, pivots = factors
    return solve(packed, pivots, rhs, transposed)[0]


class _DenseRadau(integrate.Radau):  # type: ignore[misc]
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.lu, self.solve_lu = _factorised, _solved


def _collocation_solver(weights: Array, jacobians: Array) -> Callable[[Array, bool], Array]:
    """Solves with the identity less `weights[i, j] * jacobians[j]` in block `(i, j)`, or its transpose."""
    n = jacobians.shape[1]
    if n <= _LARGEST_DENSE:
        blocks = weights[:, None, :, None] * jacobians.swapaxes(0, 1)
        return functools.partial(_solved, _factorised(np.eye(3 * n) - blocks.reshape(3 * n, 3 * n)))
    (stages, rows, columns), diagonal = np.nonzero(jacobians), np.arange(3 * n)
    values = np.append(-weights[:, stages] * jacobians[stages, rows, columns], np.ones(3 * n))
    rows = np.append(np.add.outer(n * np.arange(3), rows), diagonal)
    columns = np.append(np.tile(n * stages + columns, 3), diagonal)
    factors = splu(sparse.csc_array((values, (rows, columns))))
    return lambda rhs, transposed: factors.solve(rhs, "T" if transposed else "N")


def _on_chords(part: Any, time: float) -> Array:
    """The solution, taken to be straight within each step."""
    sign = np.sign(part.t[-1] - part.t[0])
    i = np.searchsorted(sign * part.t[1:-1], sign * time)
    fraction = (time - part.t[i]) / (part.t[i + 1] - part.t[i])
    return part.y[:, i] + fraction * (part.y[:, i + 1] - part.y[:, i])


class _Mesh:
    """The first pass. `options` are the tolerances and limits for `solve_ivp`."""

    def __init__(self, field: Integrand, start: Array, times: list[float], options: dict[str, Any]) -> None:
        self._field, self._size = field, len(start)
        self.jacobian = Jacobians(field)
        self._options = options | {
            name: np.tile(np.broadcast_to(options[name], len(start)), 2)
            for name in ("rtol", "atol")
            if np.ndim(options[name])
        }
        if options["method"] == "Radau":
            method = _DenseRadau if self._size <= _LARGEST_DENSE else "Radau"
            self._options |= {"method": method, "jac": self._diagonal_blocks, "dense_output": True}
        trace, start_d = field.replay.trace, field.replay.direction(start)
        if trace.order == 1 and not trace.shadows.has(start):
            start_d *= np.minimum(np.abs(start), 1)  # to move a small entry far would stir up fast transients
        both = np.concatenate([start, start_d])
        self.parts = []
        for span in itertools.pairwise(times):
            self.parts.append(part := self._checked_part(span, both))
            both = part.y[:, -1]
        self.times = np.concatenate([times[:1], *[part.t[1:] for part in self.parts]])

    def _slopes(self, time: float, both: Array) -> Array:
        return np.concatenate(self._field.probe(float(time), both[: self._size], both[self._size :]))

    def _diagonal_blocks(self, time: float, both: Array) -> Any:
        """Newton's method converges without the block that couples the two halves."""
        block = self.jacobian(float(time), both[: self._size])
        if self._size <= _LARGEST_DENSE:
            return np.kron(np.eye(2), block)
        return sparse.block_diag([sparse.csc_array(block)] * 2, "csc")

    def _part(self, span: tuple[float, float], start: Array, **more: Any) -> Any:
        is_finite = np.isfinite(self._slopes(span[0], start)).all()
        part = is_finite and integrate.solve_ivp(self._slopes, span, start, **self._options | more)
        if not (part and part.success):
            refuse(f"the derivative of the solution of `{self._field.replay.name}` could not be integrated")
        return part

    def _checked_part(self, span: tuple[float, float], start: Array) -> Any:
        field, size = self._field, self._size
        part = self._part(span, start, **{"dense_output": True} if field.may_jump else {})
        if span[0] == span[1]:
            return part
        solution = part.sol or functools.partial(_on_chords, part)

        def state_at(time: float) -> tuple[Array, Array]:
            both = solution(time)
            return both[:size], both[size:]

        grid = np.interp(FRACTIONS, [0, 1], span)
        probed = {
            time: field.probe(time, both[:size], both[size:])
            for time, both in zip(part.t.tolist(), part.y.T.copy(), strict=True)
        }
        breaks = field.breaks(Path(state_at, part.t, grid, abs(span[1] - span[0])), probed)
        times = np.unique(np.clip([*part.t, *breaks], min(span), max(span)))
        part.t = times if span[0] < span[1] else times[::-1]
        return part


class Flow:
    """From the first time to the last, with a step ending at each."""

    def __init__(
        self, field: Integrand, start: Array, times: list[float], is_stiff: bool, options: dict[str, Any]
    ) -> None:
        explicit = EIGHTH_ORDER if np.max(options["rtol"]) < _FINE_TOLERANCE else FIFTH_ORDER
        self._scheme = None if is_stiff else explicit
        mesh = _Mesh(field, start, times, options | {"method": "Radau" if is_stiff else explicit.method})
        self._starts, self._lengths = mesh.times[:-1], np.diff(mesh.times)
        if is_stiff:
            self._terms = self._implicit_terms(field, start, mesh)
        else:
            self._terms = self._explicit_terms(field, start, explicit)

    def _explicit_terms(self, field: Integrand, start: Array, scheme: ExplicitScheme) -> Array:
        times = self._starts[:, None] + np.outer(self._lengths, scheme.nodes)
        weights = np.insert(np.multiply.outer(self._lengths, scheme.matrix), 0, 1.0, axis=2)
        return field.traced(_explicit_steps, times, weights, scheme.end, start)

    def _implicit_terms(self, field: Integrand, start: Array, mesh: _Mesh) -> Array:
        """The stages are known already, and their derivatives solve the linearised collocation equations."""
        count, n = len(self._starts), len(start)
        spans = [part.t[:-1, None] + np.outer(np.diff(part.t), RADAU_NODES) for part in mesh.parts]
        found = [part.sol(times.ravel())[:n].T for part, times in zip(mesh.parts, spans, strict=True)]
        times, stages = np.concatenate(spans), np.concatenate(found).reshape(count, 3, n)
        weights = np.multiply.outer(self._lengths, RADAU_MATRIX)
        solvers = [
            _collocation_solver(weights[i], np.array(list(map(mesh.jacobian, times[i].tolist(), stages[i]))))
            for i in range(count)
        ]

        def forward(state_d: Array, forcing_d: Array) -> Array:
            terms_d, pushes = np.empty((count, 4, n)), weights @ forcing_d.reshape(count, 3, n)
            for i, solve in enumerate(solvers):
                terms_d[i, 0] = state_d
                terms_d[i, 1:] = solve((state_d + pushes[i]).ravel(), False).reshape(3, n)
                state_d = terms_d[i, -1]
            return terms_d

        def backward(terms_b: Array) -> list[Array]:
            pushes_b, state_b = np.array(terms_b[:, 1:]), np.zeros(n)
            for i, solve in reversed(list(enumerate(solvers))):
                pushes_b[i, -1] += state_b
                pushes_b[i] = solve(pushes_b[i].ravel(), True).reshape(3, n)
                state_b = terms_b[i, 0] + pushes_b[i].sum(axis=0)
            return [state_b, weights.mT @ pushes_b]

        forcing = field.traced(_slopes_at, times.ravel(), stages.reshape(-1, n))
        terms = np.concatenate([np.vstack([start, stages[:-1, -1]])[:, None], stages], axis=1)
        return attach(field.replay.trace, terms, [start, forcing], forward, backward)

    def states_at(self, trace: CallTrace, times: Array) -> Array:
        """A row for each time. The times count as fixed."""
        sign = np.sign(self._lengths[0])
        steps = np.maximum(np.searchsorted(sign * self._starts, sign * times, "right") - 1, 0)
        lengths = self._lengths[steps, None]
        fractions = (times - self._starts[steps])[:, None] / np.where(lengths == 0, 1, lengths)
        if self._scheme is None:
            weights = radau_dense_weights(fractions)
        else:
            weights = np.insert(lengths * self._scheme.dense_weights(fractions), 0, 1.0, axis=1)
        return trace.callee(_blended)(self._terms, steps, weights)
