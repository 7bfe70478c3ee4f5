"""Lets a function that draws random numbers or changes its surroundings be run many times alike."""

import functools
import random
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from adgen.analysis.traits import in_library
from adgen.frontend.inputs import LIBRARIES
from adgen.structures import leaves


def _names_read(code: CodeType) -> list[str]:
    inner = (const for const in code.co_consts if isinstance(const, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names_read(each))]


def _surroundings(function: FunctionType) -> list[Any]:
    found = [function.__defaults__, function.__kwdefaults__]
    found += [function.__globals__.get(name) for name in _names_read(function.__code__)]
    for cell in function.__closure__ or ():
        try:
            found.append(cell.cell_contents)
        except ValueError:  # not assigned yet
            continue
    return found


def _reachable(roots: list[Any]) -> Iterator[Any]:
    pending, seen = list(roots), {}
    for root in pending:
        for thing in leaves(root) if not isinstance(root, type) else ():
            if id(thing) in seen:
                continue
            seen[id(thing)] = thing
            yield thing
            if isinstance(thing, FunctionType) and not in_library(thing.__module__ or "", *LIBRARIES):
                pending += _surroundings(thing)
            elif isinstance(thing, MethodType):
                pending += [thing.__func__, thing.__self__]
            elif isinstance(thing, functools.partial):
                pending += [thing.func, thing.args, thing.keywords]
            elif callable(thing) and hasattr(thing, "py_func"):
                pending.append(thing.py_func)


def _restore_array(array: np.ndarray[Any, Any], saved: np.ndarray[Any, Any]) -> None:
    array[...] = saved


def checkpoint(*roots: Any) -> Callable[[], None]:
    """A function that puts back the random generators and arrays that can be reached from `roots`."""
    steps: list[Callable[[], object]] = [
        functools.partial(np.random.set_state, np.random.get_state(legacy=False)),
        functools.partial(random.setstate, random.getstate()),
    ]
    for thing in _reachable(list(roots)):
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
