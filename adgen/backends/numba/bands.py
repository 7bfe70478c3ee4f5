"""Finds whether a matrix is banded. Generated modules copy these definitions by name."""

# Numba's decorators have no types.
# mypy: allow-untyped-decorators

from typing import Any

from adgen.backends.numba.compiling import subroutine
from adgen.backends.numba.support import choose, larger, smaller

FEWEST_BANDED_ROWS = 32
ROWS_FOR_A_DIAGONAL = 6  # with more diagonals than that allows, the dense routines are faster


@subroutine
def bandwidths(matrix: Any) -> Any:
    """How many diagonals below the main one, and above it, hold anything; or -1, if that is too many."""
    n, below, above = len(matrix), 0, 0
    if n < FEWEST_BANDED_ROWS:
        return -1, -1
    for i in range(n):
        first, last = i, i
        for j in range(n):
            first = smaller(first, choose(matrix[i, j] != 0, j, i))
            last = larger(last, choose(matrix[i, j] != 0, j, i))
        below, above = larger(below, i - first), larger(above, last - i)
        if (below + above) * ROWS_FOR_A_DIAGONAL > n:
            return -1, -1
    return below, above
