"""The solution of an ODE as a traced function of time.

A first pass integrates the state together with one arbitrary tangent, so that the mesh resolves derivatives
even where the state hardly moves. A second pass takes the same steps under the function's trace. Both modes
thus differentiate one fixed scheme, and are exact transposes of each other.
"""

import bisect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import integrate, sparse
from scipy.sparse.linalg import splu

from adgen.general.callbacks import Callback, Replay, refuse
from adgen.general.calls import CallTrace
from adgen.general.hooks import attach_all, combination
from adgen.rules.registry import Array
from adgen.rules.scipy.integrate_solvers_jacobians import Jacobians

Field = Callable[[float], Callback]  # the right-hand side at one time
_DORMAND_PRINCE = integrate.RK45
_RADAU_NODES = np.array([(4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1])
_POWERS = np.arange(1, 4)
# From the stages' increments to the coefficients of x, x² and x³, and from the slopes to the increments.
_RADAU_FIT = np.linalg.inv(_RADAU_NODES[:, None] ** _POWERS)
_RADAU_MATRIX = (_RADAU_NODES[:, None] ** _POWERS / _POWERS) @ np.linalg.inv(np.vander(_RADAU_NODES, 3, True))


@dataclass
class Piece:
    """One step. At a fraction `x` of it, the state is `start + (fit @ [x, x², ...]) @ terms`."""

    time: float
    length: float
    start: Array
    terms: list[Array]
    fit: Array


def _collocation_matrix(weights: Array, jacobians: Array) -> Any:
    """The identity, less `weights[i, j] * jacobians[j]` in block `(i, j)`."""
    (stages, rows, columns), n = np.nonzero(jacobians), jacobians.shape[1]
    diagonal = np.arange(3 * n)
    values = np.append(-weights[:, stages] * jacobians[stages, rows, columns], np.ones(3 * n))
    rows = np.append(np.add.outer(n * np.arange(3), rows), diagonal)
    return sparse.csc_array((values, (rows, np.append(np.tile(n * stages + columns, 3), diagonal))))


class Flow:
    def __init__(self, replay: Replay, field: Field, is_stiff: bool, options: dict[str, Any]) -> None:
        """`options` are the tolerances and limits for `solve_ivp`."""
        self.replay, self.field, self.is_stiff, self.options = replay, field, is_stiff, options
        self.pieces: list[Piece] = []
        self._jacobian = Jacobians(replay)

    def integrate(self, start: Array, times: list[float]) -> None:
        """From the first time to the last, with a step ending at each."""
        both = np.concatenate([start, self.replay.direction(start)])
        state = start
        for span in zip(times, times[1:], strict=False):
            found = self._find_mesh(span, both)
            both, slope = found.y[:, -1], None
            for time, end in zip(found.t, found.t[1:], strict=False):
                if self.is_stiff:
                    state = self._implicit_step(float(time), float(end - time), state, found.sol)
                else:
                    state, slope = self._explicit_step(float(time), float(end - time), state, slope)

    def _find_mesh(self, span: tuple[float, float], start: Array) -> Any:
        replay, n = self.replay, len(start) // 2

        def slopes(time: float, both: Array) -> Array:
            return np.concatenate(replay.probe(self.field(time), both[:n], both[n:]))

        options = self.options | {
            name: np.tile(np.broadcast_to(self.options[name], n), 2)
            for name in ("rtol", "atol")
            if np.ndim(self.options[name])
        }
        if self.is_stiff:  # Newton's method converges without the block that couples the two halves
            options["method"] = "Radau"
            options["jac"] = lambda t, both: sparse.block_diag(
                [sparse.csc_array(self._jacobian(self.field(t), both[:n]))] * 2, "csc"
            )
        is_finite = np.isfinite(slopes(span[0], start)).all()
        found = is_finite and integrate.solve_ivp(slopes, span, start, dense_output=True, **options)
        if not (found and found.success):
            refuse(f"the derivative of the solution of `{replay.name}` could not be integrated")
        replay.check_no_moving_jump(lambda time: slopes(time, found.sol(time))[:n], list(found.t))
        return found

    def _explicit_step(self, time: float, length: float, start: Array, slope: Array) -> tuple[Array, Array]:
        method, trace = _DORMAND_PRINCE, self.replay.trace

        def slope_at(fraction: float, state: Array) -> Array:
            return self.replay.traced(self.field(float(time + fraction * length)), state)

        slopes = [slope_at(0, trace.as_array(start)) if slope is None else slope]
        for fraction, row in zip([*method.C[1:], 1], [*method.A[1:], method.B], strict=True):
            weights = [1, *length * row[: len(slopes)]]
            slopes.append(slope_at(fraction, combination(trace, weights, [start, *slopes])))
        self.pieces.append(Piece(time, length, start, slopes, length * method.P))
        return combination(trace, [1, *length * method.B], [start, *slopes[:-1]]), slopes[-1]

    def _implicit_step(self, time: float, length: float, start: Array, solution: Any) -> Array:
        """The stages are known already, and their derivatives solve the linearised collocation equations."""
        replay, n = self.replay, len(start)
        times = [float(time + length * node) for node in _RADAU_NODES]
        stages = [(self.field(at), solution(at)[:n]) for at in times]
        jacobians = [self._jacobian(*stage) for stage in stages]
        forcing = [replay.traced(field, state.copy()) for field, state in stages]
        weights = length * _RADAU_MATRIX
        factors = splu(_collocation_matrix(weights, np.array(jacobians)))

        def forward(start_d: Array, *forcing_d: Array) -> Array:
            return factors.solve((start_d + weights @ forcing_d).ravel()).reshape(3, n)

        def backward(*seeds: Array) -> list[Array]:
            solved = factors.solve(np.concatenate(seeds), "T").reshape(3, n)
            return [solved.sum(axis=0), *weights.T @ solved]

        states = attach_all(
            replay.trace, [state for _, state in stages], [start, *forcing], forward, backward
        )
        fit = np.vstack([-_RADAU_FIT.sum(axis=1), _RADAU_FIT.T])
        self.pieces.append(Piece(time, length, start, [start, *states], fit))
        return states[-1]


def state_at(trace: CallTrace, pieces: list[Piece], time: float) -> Array:
    sign = np.sign(pieces[0].length)
    position = bisect.bisect_right(pieces, sign * time, key=lambda piece: sign * piece.time)
    piece = pieces[max(position - 1, 0)]
    powers = ((time - piece.time) / piece.length) ** np.arange(1, piece.fit.shape[1] + 1)
    return combination(trace, [1, *piece.fit @ powers], [piece.start, *piece.terms])
