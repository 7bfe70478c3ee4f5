"""What the tables in `cases_*.py` are written with. Each has a list, `CASES`."""

import functools
import importlib
import linecache
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy


@dataclass(frozen=True)
class Case:
    f: Callable
    values: tuple
    options: dict
    since_scipy: str | None = None

    @property
    def can_run(self):
        return np.lib.NumpyVersion(scipy.__version__) >= f"{self.since_scipy or '1.0'}.0"

    @property
    def label(self):
        """The function's name, or a lambda's line of source."""
        if self.f.__name__ != "<lambda>":
            return self.f.__name__
        line = linecache.getline(self.f.__code__.co_filename, self.f.__code__.co_firstlineno)
        return line.partition(": ")[2].strip().removesuffix("),")


def case(f, *values, since_scipy=None, **options):
    """`verify_call(f, *values, **options)`, under every setting, unless SciPy is too old to run `f`."""
    return Case(f, values, options, since_scipy)


@functools.cache
def tables():
    files = sorted(Path(__file__).parent.glob("cases_*.py"))
    return {
        file.stem.removeprefix("cases_"): importlib.import_module(f"rules.{file.stem}").CASES
        for file in files
    }
