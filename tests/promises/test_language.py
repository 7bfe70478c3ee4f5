"""Python as people write it: every program is right in both modes and both forms."""

import collections
import contextlib
import copy
import dataclasses
import functools
import itertools
import math
import operator
import statistics
from math import cos as renamed_cos
from typing import NamedTuple

import numpy as np
import pytest
from harness import verify_call
from numpy import linalg as la

from promises.programs import Programs, X

program = Programs()


@program
def while_break_continue_else(x):
    total, i = 0.0, -1
    while i < 10:
        i += 1
        if i == 1:
            continue
        if i == 3:
            break
        total += x[i] ** 2
    else:
        total = -total
    for value in x:
        if value > 5:
            return value
    else:
        total *= x[3]
    return total


@program
def conditions(x):
    a = x[0] if -2 < x[1] <= 0 < x[2] else x[3]
    b = (x[1] > 0 and x[2]) or x[3]
    if (c := a * b) > 0:
        return c * (x[0] and x[1])
    return b


@program
def matching(x):
    match {"kind": "pair", "items": (x[0], x[1] * x[2])}:
        case {"kind": "pair", "items": (a, b)} if a > 0:
            return a * b
        case _:
            return x[3]


@contextlib.contextmanager
def doubled(value, log):
    try:
        yield 2 * value
    finally:
        log.append(value**2)


@program
def exceptions_and_contexts(x):
    log, y = [], x[0]
    assert len(x) == 4
    try:
        with doubled(x[1], log) as twice, np.errstate(all="ignore"):
            y = y * twice
            raise ValueError(y * x[2])
    except ValueError as error:
        y = y + error.args[0]
    finally:
        y = y * x[3]
    del twice
    return y + log[0]


@program
def loops(x):
    total = 0.0
    for i, (a, b) in enumerate(zip(x, reversed(x), strict=True), 1):
        total += i * a * b
    for name, value in {"a": x[0], "bc": x[1]}.items():
        total *= len(name) + value
    for first, second in x.reshape(2, 2):
        total += first / second
    return total


def flexible(a, b=2.0, *rest, scale=1.0, **named):
    return scale * (a * b + sum(rest) + named.get("extra", 0.0) ** 2)


@program
def arguments(x):
    return flexible(x[0]) + flexible(*x, scale=x[1], **{"extra": x[2]})


@program
def closures(x):
    total = x[0]

    def add(value, weight=x[1] * 2):
        nonlocal total
        total = total * value + weight

    for step in (add, lambda value: add(value * x[2])):
        step(x[3])
    return total


def power(base, n):
    return 1.0 if n == 0 else base * power(base, n - 1)


def squared_result(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs) ** 2

    return wrapper


@program
@squared_result
def functions_as_values(x):
    cube = functools.partial(power, n=3)
    return functools.reduce(operator.mul, map(cube, x)) + sum(map(math.sin, x))


@program
def comprehensions_and_generators(x):
    def running(values):
        total = 0.0
        for value in values:
            total = total * value + 1
            yield total
        yield from values

    table = {i: a * b for i, (a, b) in enumerate(itertools.pairwise(x)) if a > -2}
    half = running([v * v for v in x])
    return next(half) * next(half) + math.prod(v + 1 for v in table.values()) + max(running(x))


@program
def installed_helpers(x):
    return statistics.fmean(list(x)) * la.norm(x) * renamed_cos(x[0])


class Shape:
    def __init__(self, size):
        self.size = size

    @property
    def area(self):
        return self.size**2

    @area.setter
    def area(self, value):
        self.size = value**0.5

    def __call__(self, t):
        return self.area * t

    def __add__(self, other):
        return type(self)(self.size + other.size)

    def __rmul__(self, factor):
        return Shape(factor * self.size)


class Disc(Shape):
    def __init__(self, size):
        super().__init__(size / 2)

    def __call__(self, t):
        return math.pi * super().__call__(t)


@program
def objects(x):
    disc = Disc(x[0]) + Disc(x[1])
    disc.size *= x[2]
    other = float(x[3]) * disc
    other.area += x[0]
    return disc(x[1]) + other(2.0)


@dataclasses.dataclass(frozen=True)
class Spring:
    stiffness: float
    mass: float = 2.0
    frequency: float = dataclasses.field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "frequency", (self.stiffness / self.mass) ** 0.5)


class Point(NamedTuple):
    a: float
    b: float


@program
def records(x):
    spring = dataclasses.replace(Spring(x[0]), mass=x[3])
    point = Point._make(x[:2])._replace(b=x[2])
    return spring.frequency * point.a * point[1] + dataclasses.asdict(spring)["mass"]


@program
def growing_containers(x):
    items, table = [x[0]], collections.defaultdict(float)
    items.extend(x[1:])
    items.insert(0, items.pop() * items[0])
    items.sort(key=lambda value: -value * value)
    for i, value in enumerate(items):
        table[i % 2] += value * (i + 1)
    del items[0]
    return table[0] * table.pop(1) + items[0] + sorted(x)[1] + x[2].item() * x.tolist()[3]


@program
def views_and_overlap(x):
    y = np.outer(x, x)
    y.T[1:][:, ::2] *= x[:2]
    row = y[1]
    row[1:] += row[:-1]
    y[y > 1] = x[0]
    row[[0, 0, 2]] += x[1:]
    np.add.at(row, [3, 3], x[:2])
    np.multiply(row, x, out=y[2])
    return y


def relax(source, target):
    target[:] = np.sin(source) * source[::-1]


@program
def swapped_and_chosen_buffers(x):
    old, new = x.copy(), np.empty(4)
    for _ in range(3):
        relax(old, new)
        old, new = new, old
    chosen = old if x[0] > 0 else new
    chosen[0] *= x[1]
    return old * new


@program
def names_that_look_generated(x):
    tape, x_b, x_d, out, t1 = x[0], x[1], x[2], x[3], 2.0
    np, sum, range = math, (lambda a: a * a), 3.0
    return np.sin(tape * x_b) + sum(x_d * out) * t1 * range


@program
def functions_that_may_return_their_argument(x):
    a = float(x[0])
    same = [float(a), +a, a.real, copy.deepcopy(a), copy.copy(a), max(a, -9.0), a.conjugate()]
    return sum(i * value for i, value in enumerate(same, 1)) * copy.deepcopy([x])[0][1]


@functools.lru_cache
def cached_square(value):
    return value * value


@program
def memoised(x):
    return cached_square(0.7) + cached_square(x[0]) * cached_square(x[1])


@program
def generator_into_an_array(x):
    return np.fromiter((a * a for a in x), float)


@pytest.mark.parametrize("name", program)
def test_program(name, options):
    verify_call(program[name], X.copy(), **options)
