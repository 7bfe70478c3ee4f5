"""Operations that Python writes as syntax and `operator` lacks.

The backends print them as syntax again. Each body here gives the meaning.
"""

from typing import Any, NoReturn

import numpy as np


def add_to(target: Any, index: Any, value: Any) -> None:
    target[index] += value


def subtract_from(target: Any, index: Any, value: Any) -> None:
    target[index] -= value


def dim(x: Any, axis: int) -> Any:
    return x.shape[axis]


def surely_has_length(x: Any, axis: int, length: int) -> bool:
    """For a rule whose result has another rank at other lengths. It may be False even at this one."""
    return False


def unpack(sequence: Any, count: int) -> Any:
    if len(sequence) != count:
        raise ValueError(f"expected {count} values to unpack, got {len(sequence)}")
    return sequence


def mesh(index: Any) -> Any:
    return np.mgrid[index]


def call_method(receiver: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(receiver, name)(*args, **kwargs)


def formatted(template: str, *values: Any) -> str:
    return template.format(*values)


def throw(exception: type[BaseException], *args: Any) -> NoReturn:
    raise exception(*args)


def same(x: Any) -> Any:
    """`x` under another name, so that a derivative can tell the two apart. It is gone before printing."""
    return x


def new_tape() -> list[Any]:
    return []


def push(tape: list[Any], *values: Any) -> None:
    tape.append(values)


def pop(tape: list[Any]) -> Any:
    return tape.pop()


def pause(value: Any) -> Any:
    """Hands a value to the caller, who later resumes the function with the value's adjoints."""
    raise NotImplementedError("only a backend can split a function")


class Generated:
    """Stands for another function of the generated module, which may write to its arguments."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, *args: Any) -> Any:
        raise NotImplementedError("it exists only in the generated module")
