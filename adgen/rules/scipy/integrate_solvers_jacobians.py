"""Jacobians along a solution. Their pattern seldom changes, so columns that share no row share a tangent."""

import numpy as np

from adgen.general.callbacks import Callback, Replay
from adgen.rules.registry import Array

_ROUNDING = 1e-12


def _groups(pattern: Array) -> list[Array]:
    """Masks of columns, such that no two columns of a mask have an entry in the same row."""
    groups: list[tuple[Array, Array]] = []
    for j, column in enumerate(pattern.T):
        if (group := next((group for group in groups if not (group[1] & column).any()), None)) is None:
            groups.append(group := (np.zeros(len(pattern), bool), np.zeros(len(pattern), bool)))
        group[0][j] = True
        group[1][column] = True
    return [members for members, _ in groups]


class Jacobians:
    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._pattern: Array = False
        self._groups: list[Array] = []

    def __call__(self, field: Callback, state: Array) -> Array:
        replay = self._replay
        if 0 < len(self._groups) < len(state) - 1:
            jacobian = np.zeros(self._pattern.shape)
            for members in self._groups:
                tangent = replay.tangent(field, state, members.astype(float))[1]
                jacobian[:, members] = self._pattern[:, members] * tangent[:, None]
            test = replay.direction(state)
            error = np.abs(replay.tangent(field, state, test)[1] - jacobian @ test)
            if np.all(error <= _ROUNDING * (np.abs(jacobian) @ np.abs(test))):
                return jacobian
        jacobian = replay.jacobian(field, state)
        if not np.array_equal(pattern := self._pattern | (jacobian != 0), self._pattern):
            self._pattern, self._groups = pattern, _groups(pattern)
        return jacobian
