"""The table of derivative rules, and the four ways to add to it.

A rule is a plain NumPy function. The compiler inlines it as it does user code, so branches on ranks and
keywords vanish when types are known. An adjoint or transpose that cannot be inlined is copied into the
generated module as a helper, so it may use only NumPy, SciPy and other top-level functions.

Adjoints are transposes, with no complex conjugate: the compiler conjugates the seed and the result.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import field
from pathlib import Path
from typing import Any, TypeVar

from adgen.ir.nodes import Alias, Callee
from adgen.structs import struct

Array = Any
F = TypeVar("F", bound=Callee)
Callees = Callee | tuple[Callee, ...]


@struct
class Primitive:
    """How to differentiate one function. Each table is keyed by the name of a parameter."""

    model: Callee  # its parameters, after the leading ones, are the calls that are handled
    leading: int = 0
    partials: dict[str, Callee | None] = field(default_factory=dict)  # if it is elementwise
    tangents: dict[str, Callee] = field(default_factory=dict)
    adjoints: dict[str, Callee] = field(default_factory=dict)
    linear: set[str] = field(default_factory=set)
    ignored: set[str] = field(default_factory=set)
    alias: Alias = Alias.FRESH
    results: Callee | None = None
    applies: Callee | None = None  # see `restrict`

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.Signature(list(inspect.signature(self.model).parameters.values())[self.leading :])

    @functools.cached_property
    def _plain_count(self) -> int | None:
        """The number of its parameters, if each takes one argument by position."""
        kinds = [parameter.kind for parameter in self.signature.parameters.values()]
        return len(kinds) if all(kind < inspect.Parameter.VAR_POSITIONAL for kind in kinds) else None

    @property
    def first_parameter(self) -> str:
        code = self.model.__code__  # which is much quicker to read than the signature
        is_named = code.co_argcount > self.leading
        return code.co_varnames[self.leading] if is_named else next(iter(self.signature.parameters))

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> inspect.BoundArguments | None:
        """The arguments by name, or None if the rule does not handle this call."""
        if not kwargs and len(args) == self._plain_count:  # the usual call, and `Signature.bind` is slow
            named = dict(zip(self.signature.parameters, args, strict=True))
            bound = inspect.BoundArguments(self.signature, named)
        else:
            try:
                bound = self.signature.bind(*args, **kwargs)
            except TypeError:
                return None
        return bound if self.applies is None or self.applies(bound.arguments) else None

    def differentiates(self, name: str) -> bool:
        return self.partials.get(name) is not None or name in self.linear or name in self.tangents


PRIMITIVES: dict[Callee, Primitive] = {}
COMPOSITES: dict[Callee, Callee] = {}
CONSTANTS: set[Callee] = set()
METHODS: dict[str, Callee] = {}  # of arrays and scalars; each takes the receiver first
ATTRIBUTES: dict[str, Callee] = {}
VECTOR_FORMS: dict[tuple[Callee, int], Callee] = {}  # see `autodiff/vector_forms.py`
HOOKS: dict[Any, Callee] = {}  # see `general/hooks.py`; a function with no hash is under its `id`


# These parts of NumPy load when they are first used, and so do their rules.
_LAZY_PARTS = {"fft": "numpy.fft", "polynomial_series": "numpy.polynomial", "random": "numpy.random"}


def _modules_in(*folders: str) -> list[str]:
    files = sorted(os.listdir(Path(__file__).parent.joinpath(*folders)))
    return [name.removesuffix(".py") for name in files if name.endswith(".py") and name[0].isalpha()]


def load_core_rules() -> None:
    for name in _modules_in():
        if name not in _LAZY_PARTS:
            importlib.import_module(f"adgen.rules.{name}")


@functools.cache
def _pending() -> dict[str, str]:
    """The library that each file waits for. `scipy/special_*.py` waits for `scipy.special`, and so on."""
    return _LAZY_PARTS | {f"scipy.{name}": f"scipy.{name.partition('_')[0]}" for name in _modules_in("scipy")}


def load_library_rules() -> None:
    """The rules for a part of SciPy, or a lazy part of NumPy, load once the user's code has imported it."""
    _load_library_rules(len(sys.modules))


@functools.lru_cache(maxsize=1)  # there is nothing new to load until something more is imported
def _load_library_rules(imported: int) -> None:
    pending = _pending()
    for name, library in list(pending.items()):
        if library in sys.modules:
            importlib.import_module(f"adgen.rules.{name}")
            pending.pop(name, None)


def _each(functions: Callees) -> tuple[Callee, ...]:
    return functions if isinstance(functions, tuple) else (functions,)


def _declare(functions: Callees, rule: Callee, leading: int) -> Primitive:
    first, *synonyms = _each(functions)
    primitive = PRIMITIVES.setdefault(first, Primitive(rule, leading))
    PRIMITIVES.update(dict.fromkeys(synonyms, primitive))
    return primitive


_ELEMENTWISE: dict[int, Callee] = {
    1: lambda x, /: None,
    2: lambda x, y, /: None,
    3: lambda x, y, z, /: None,
    4: lambda x, y, z, w, /: None,
}


def elementwise(functions: Callees, *partials: Callee | None) -> None:
    """One partial derivative for each operand, or None where the operand only selects.

    A partial names what it reads: the operands `x`, `y`, `z` and `w`, and the result `out`.
    """
    model = _ELEMENTWISE[len(partials)]
    primitive = Primitive(model, partials=dict(zip(model.__code__.co_varnames, partials, strict=True)))
    primitive.ignored = {name for name, partial in primitive.partials.items() if partial is None}
    PRIMITIVES.update(dict.fromkeys(_each(functions), primitive))


def linear(
    functions: Callees, wrt: str = "", *, alias: Alias = Alias.FRESH, ignores: tuple[str, ...] = ()
) -> Callable[[F], F]:
    """Decorates `transpose(g, <parameters>)`, for a function that is linear in `wrt` (default: the first).

    The transpose has exactly the shape of `wrt`. Where `wrt` is a list of arrays, it is a list too.
    `ignores` names parameters that are read only for their shape or to select.
    """

    def register(transpose: F) -> F:
        primitive = _declare(functions, transpose, 1)
        name = wrt or primitive.first_parameter
        primitive.linear.add(name)
        primitive.adjoints[name] = transpose
        primitive.alias = alias
        primitive.ignored.update(ignores)
        return transpose

    return register


def tangent(functions: Callees, wrt: str = "", *, results: Callee | None = None) -> Callable[[F], F]:
    """Decorates `rule(d, out, <parameters>)`: the result's tangent when `wrt` moves by `d`.

    The adjoint is derived by transposing it. For a function that returns several arrays, `results` takes
    the parameters and gives their number, or their named tuple class; `out` and the tangent are then tuples.
    """

    def register(rule: F) -> F:
        primitive = _declare(functions, rule, 2)
        primitive.tangents[wrt or primitive.first_parameter] = rule
        primitive.results = results or primitive.results
        return rule

    return register


def adjoint(functions: Callees, wrt: str = "") -> Callable[[F], F]:
    """Decorates `rule(g, out, <parameters>)`, where that is faster than the transposed tangent."""

    def register(rule: F) -> F:
        primitive = _declare(functions, rule, 2)
        primitive.adjoints[wrt or primitive.first_parameter] = rule
        return rule

    return register


def restrict(function: Callee, applies: Callee) -> None:
    """Leaves to the composite the calls of a primitive for which `applies(arguments by name)` is false."""
    PRIMITIVES[function].applies = applies


def composite(functions: Callees) -> Callable[[F], F]:
    """Decorates a plain definition, which is differentiated like user code.

    It raises `NotImplementedError("<what>")` for arguments that it does not handle.
    """

    def register(definition: F) -> F:
        COMPOSITES.update(dict.fromkeys(_each(functions), definition))
        return definition

    return register


def constant(*functions: Callee) -> None:
    """Declares that no derivative flows through these functions, and that their results are new."""
    CONSTANTS.update(functions)


def method(*names: str) -> Callable[[F], F]:
    """Decorates the meaning of an array method whose signature is not that of a NumPy function."""

    def register(definition: F) -> F:
        METHODS.update(dict.fromkeys(names, definition))
        return definition

    return register


def vector_form(*functions: Callee, position: int = 0) -> Callable[[F], F]:
    """Decorates the same call, where the argument at `position` has many directions along a last axis."""

    def register(definition: F) -> F:
        VECTOR_FORMS.update({(function, position): definition for function in functions})
        return definition

    return register


def has_rule(function: Any) -> bool:
    load_library_rules()
    try:
        return function in PRIMITIVES or function in COMPOSITES or function in CONSTANTS or function in HOOKS
    except TypeError:  # an unhashable callable
        return False
