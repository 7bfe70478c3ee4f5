"""Lets a function that draws random numbers or changes its surroundings be run many times alike."""

import functools
import os
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from adgen.frontend.inputs import LIBRARIES
from adgen.general.arrays import is_installed_file
from adgen.general.surroundings import reachable_from


def _is_library_file(path: str) -> bool:
    """The user's model may be an installed package, with a generator among its globals."""
    _, is_package, inside = path.rpartition(f"site-packages{os.sep}")
    return inside.partition(os.sep)[0] in LIBRARIES if is_package else is_installed_file(path)


def _restore_array(array: np.ndarray[Any, Any], saved: np.ndarray[Any, Any]) -> None:
    array[...] = saved


def checkpoint(*roots: Any) -> Callable[[], None]:
    """A function that puts back the random generators and arrays that can be reached from `roots`."""
    steps: list[Callable[[], object]] = [
        functools.partial(np.random.set_state, np.random.get_state(legacy=False)),
        functools.partial(random.setstate, random.getstate()),
    ]
    for thing in reachable_from(*roots, is_library_file=_is_library_file):
        if isinstance(thing, np.random.Generator):
            steps.append(functools.partial(setattr, thing.bit_generator, "state", thing.bit_generator.state))
        elif isinstance(thing, np.random.RandomState):
            steps.append(functools.partial(thing.set_state, thing.get_state(legacy=False)))
        elif type(thing) is random.Random:
            steps.append(functools.partial(thing.setstate, thing.getstate()))
        elif type(thing) is np.ndarray and thing.flags.writeable:
            steps.append(functools.partial(_restore_array, thing, thing.copy()))

    def restore() -> None:
        for step in steps:
            step()

    return restore
