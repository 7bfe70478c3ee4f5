"""Tapes that one kernel fills and another reads. Generated modules copy these definitions by name.

In between, such a tape is a tuple: its number of rows, and then an array for each value that a row holds.
Where the first kernel gave up, it is the list that NumPy code made instead.
"""

from typing import Any

import numpy as np


def padded(arrays: list[Any], ndim: int, dtype: Any) -> Any:
    """Arrays of different shapes, each in the corner of a row, and their shapes."""
    shapes = np.array([x.shape for x in arrays], np.int64).reshape(-1, ndim)
    rows = np.empty((len(arrays), *shapes.max(axis=0, initial=0)), dtype)
    for row, x in zip(rows, arrays, strict=True):
        row[tuple(map(slice, x.shape))] = x
    return rows, shapes


def listed_tape(tape: Any, layout: tuple[tuple[str, tuple[int, ...]], ...]) -> Any:
    """The tape as NumPy code has it. `layout` has each value's kind, and where the array's axes go."""
    if isinstance(tape, list):
        return tape.copy()
    count, arrays, columns = tape[0], iter(tape[1:]), []
    for (kind, axes), compact in zip(layout, arrays, strict=False):
        stored = np.expand_dims(compact, tuple(range(compact.ndim, len(axes) + 1)))
        rows = np.moveaxis(stored, range(1, stored.ndim), axes)
        if kind == "padded":
            columns.append([row[tuple(map(slice, n))] for row, n in zip(rows, next(arrays), strict=True)])
        elif kind == "outline":
            columns.append([np.empty(rows.shape[1:], rows.dtype)] * count)
        elif kind == "python":
            columns.append(rows[:count].tolist())
        else:
            columns.append([rows[i, ...] if kind == "array" else rows[i] for i in range(count)])
    return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
