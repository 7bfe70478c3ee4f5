"""Searches a sorted table in a kernel. Generated modules copy these definitions by name."""

# Numba's decorators have no types.
# mypy: allow-untyped-decorators

from typing import Any

from adgen.backends.numba.compiling import subroutine
from adgen.backends.numba.support import choose


@subroutine
def comes_before(item: Any, key: Any, is_right: bool) -> Any:
    """NaN sorts last."""
    if is_right:
        return (item <= key) | (key != key)
    return (item < key) | ((key != key) & (item == item))


@subroutine
def position_in(table: Any, key: Any, is_right: bool, guess: int) -> Any:
    """As `np.searchsorted`. Keys often come in order, so the guess is tried first."""
    low, count = 0, len(table)
    is_past = 0 < guess < count and comes_before(table[guess - 1], key, is_right)
    if is_past and not comes_before(table[guess], key, is_right):
        return guess
    while count:
        half = count >> 1
        low, count = low + choose(comes_before(table[low + half], key, is_right), count - half, 0), half
    return low


@subroutine
def is_out_of_order(table: Any) -> Any:
    falls = 0
    for i in range(1, len(table)):
        falls += comes_before(table[i], table[i - 1], False)
    return falls > 0
