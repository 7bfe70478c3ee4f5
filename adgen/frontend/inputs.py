"""Turns live objects into values, with the guards under which a specialisation stays valid.

Numbers and arrays become inputs that are read afresh on every call, wherever they live: arguments,
attributes, globals or closure cells. Everything else is fixed, and guarded.
"""

from __future__ import annotations

import builtins
import enum
import functools
import re
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, TypeVar

import numpy as np

from adgen.analysis.traits import generator_classes, in_library, module_of
from adgen.errors import NotStatic
from adgen.frontend.source import NoSource, find_source, undecorated
from adgen.frontend.values import (
    UNBOUND,
    Bound,
    Cell,
    Closure,
    DictValue,
    ListValue,
    Namespace,
    ObjectValue,
    Record,
    Value,
)
from adgen.ir.nodes import Var
from adgen.ir.types import Dim, Size, Type, array, other, type_of_constant
from adgen.rules.originals import original_of
from adgen.rules.registry import has_rule
from adgen.signatures import free_name
from adgen.structs import struct

T = TypeVar("T")
LONGEST_FLATTENED = 32
LONGEST_FIXED_ROW = 4
# Their attributes are taken as fixed, and their functions are never inlined.
LIBRARIES = """numpy scipy math cmath operator _operator builtins itertools functools _functools copy
dataclasses numba cupy cupyx adgen""".split()
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9


def cached_by_class(function: Callable[[type], T]) -> Callable[[type], T]:
    return functools.lru_cache(maxsize=1024)(function)


def is_device_array(value: object) -> bool:
    cls = type(value)
    return cls is not np.ndarray and cls.__module__ == "cupy" and cls.__name__ == "ndarray"


def is_array(value: object) -> bool:
    return type(value) is np.ndarray or is_device_array(value)


def is_library_object(thing: object) -> bool:
    """Such as `np.c_` or `scipy.stats.norm`, whose methods may have rules."""
    return in_library(type(thing).__module__, "numpy", "scipy") and not isinstance(
        thing, np.ndarray | np.generic
    )


def is_plain_class(cls: type) -> bool:
    """Whether its instances are nothing but their attributes."""
    if not has_plain_layout(cls):
        return False
    for base in cls.__mro__[:-1]:  # these can be added at any time
        if "__getattr__" in base.__dict__ or "__getattribute__" in base.__dict__:
            return False
    return True


@cached_by_class
def has_plain_layout(cls: type) -> bool:
    if in_library(cls.__module__, *LIBRARIES) and not in_library(cls.__module__, "adgen.rules"):
        return False
    written_in_python = all(
        base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE for base in cls.__mro__[:-1]
    )
    has_state = any(base.__basicsize__ > 32 + 8 * len(slot_names(base)) for base in cls.__mro__)
    return written_in_python and not has_state


@cached_by_class
def slot_names(cls: type) -> list[str]:
    return [
        name
        for base in cls.__mro__
        for name, raw in vars(base).items()
        if type(raw) is MemberDescriptorType and name != "__dict__"
    ]


def attributes_of(model: object) -> dict[str, Any]:
    names = slot_names(type(model))
    slots = {name: getattr(model, name) for name in names if hasattr(model, name)} if names else {}
    return slots | getattr(model, "__dict__", {})


def type_of_input(value: Any) -> Type:
    if is_array(value):
        return array(value.dtype, tuple(1 if n == 1 else Size(may_be_one=False) for n in value.shape))
    return type_of_constant(value)


def all_like(items: Iterable[Any], cls: Any, dtype: Any, ndim: int) -> bool:
    if dtype is None:
        return set(map(type, items)) == {cls}
    return all(type(item) is cls and item.dtype == dtype and item.ndim == ndim for item in items)


class LiveInputs:
    def __init__(self, reserved: Iterable[str] = (), fixes_defaults: bool = True) -> None:
        self._fixes_defaults = fixes_defaults
        self.paths: dict[Var, str] = {}
        self.guards: dict[str, None] = {}  # Python conditions, in the order in which they can be evaluated
        self.kept: dict[str, object] = {}  # the objects that paths and guards mention
        self.objects: dict[int, tuple[ObjectValue, str, object]] = {}
        self._names: dict[int, str] = {}
        self._reserved = set(reserved)
        self._wrapped: dict[str, Value] = {}
        self._held: dict[str, str] = {}  # the guards' variables, by path
        self._lengths: dict[Dim, int] = {}  # as they are in this call

    def keep(self, thing: object, hint: str = "") -> str:
        """A name by which paths and guards can refer to an object."""
        if id(thing) not in self._names:
            stem = "_" + re.sub(r"\W", "_", hint or str(getattr(thing, "__name__", "value"))).strip("_")
            name, count = stem, 1
            while name in self.kept or name in self._reserved:
                count += 1
                name = f"{stem}{count}"
            self._names[id(thing)], self.kept[name] = name, thing
        return self._names[id(thing)]

    def guard(self, condition: str) -> None:
        self.guards[condition] = None

    def add(self, own: Type, path: str, name: str = "") -> Var:
        var = Var(own, name, named=name == path)
        self.paths[var] = path
        return var

    def _guard_type(self, thing: object, path: str) -> None:
        """The guards that follow find it in a variable."""
        found = self._nearest(path)
        if not found.isidentifier():
            self._held[path] = free_name(f"__held{len(self._held)}_", list(self._reserved))
            found = f"{self._held[path]} := {found}"
        self.guard(f"{self.keep(type)}({found}) is {self.keep(type(thing))}")

    def _nearest(self, path: str) -> str:
        """For a guard: the path from the last object on it that is held in a variable."""
        for step in reversed(list(re.finditer(r"[.[]|$", path))):
            if holder := self._held.get(path[: step.start()]):
                return holder + path[step.start() :]
        return path

    def _fixed(self, thing: Value, path: str) -> Value:
        if isinstance(thing, str | range | slice | np.dtype):
            self._guard_type(thing, path)
            self.guard(f"{path} == {self.keep(thing)}")
        else:
            self.guard(f"{path} is {thing if thing is None or type(thing) is bool else self.keep(thing)}")
        return thing

    def wrap_default(self, thing: Any, path: str, name: str) -> Value:
        """A default that is a number is written into the code, unless an outer derivative may move it."""
        is_fixed = type(thing) is int or (type(thing) is float and self._fixes_defaults)
        return self._fixed(thing, path) if is_fixed else self.wrap(thing, path, name)

    def wrap(self, thing: Any, path: str, name: str = "") -> Value:
        if path not in self._wrapped:
            self._wrapped[path] = self._wrap(thing, path, name)
        return self._wrapped[path]

    def _wrap(self, thing: Any, path: str, name: str) -> Value:
        cls = type(thing)
        if cls is slice and any(isinstance(end, float) for end in (thing.start, thing.stop, thing.step)):
            raise NotStatic(f"`{name or path}` is a slice of floats")
        if cls in (bool, str, type(None), type(...), range, slice) or isinstance(
            thing, enum.Enum | np.dtype | type
        ):
            return self._fixed(thing, path)
        if isinstance(thing, ModuleType):
            self._fixed(thing, path)
            return thing if in_library(thing.__name__, *LIBRARIES) else _LiveModule(self, thing)
        if thing is np.c_ or thing is np.r_ or thing is np.s_:
            return self._fixed(thing, path)
        if callable(thing) and (found := self._wrap_callable(thing, path)) is not None:
            return found
        self._guard_type(thing, path)
        if cls in (int, float, complex) or isinstance(thing, np.number | np.bool_) or is_array(thing):
            return self._wrap_numbers(thing, path, name)
        if cls in generator_classes():
            return self.add(other(cls), path, name)
        if cls in (tuple, list) or (isinstance(thing, tuple) and hasattr(cls, "_fields")):
            return self._wrap_sequence(thing, path, name)
        if (
            cls is dict
            and all(type(key) in (str, int, float) for key in thing)
            and len(thing) <= 8 * LONGEST_FLATTENED
        ):
            self.guard(f"[*{path}] == {self.keep(list(thing), 'keys')}")
            items = {
                key: self.wrap(item, f"{path}[{key!r}]", _hint(key, name)) for key, item in thing.items()
            }
            return DictValue(Cell(items, name, born=0), external=True)
        if is_plain_class(cls):
            return self._wrap_object(thing, path, name)
        raise NotStatic(f"`{name or path}` is a {cls.__name__}")

    def _wrap_numbers(self, thing: Any, path: str, name: str) -> Var:
        if is_array(thing):
            held, dtype = self._nearest(path), self.keep(thing.dtype, thing.dtype.name)
            self.guard(f"{held}.dtype == {dtype} and {held}.ndim == {thing.ndim}")
            if 1 in thing.shape:
                for axis, length in enumerate(thing.shape):
                    self.guard(f"{held}.shape[{axis}] {'==' if length == 1 else '!='} 1")
            elif thing.ndim:
                self.guard(f"1 not in {held}.shape")
            if thing.dtype.hasobject or not thing.dtype.isnative:
                raise NotStatic(f"`{name or path}` has dtype {thing.dtype}")
        var = self.add(type_of_input(thing), path, name)
        self._lengths.update(zip(var.type.dims, np.shape(thing), strict=True))
        return var

    def settles(self, dim: Dim, length: int) -> bool:
        """Whether this is an input's axis, and has this length now. If so, it is guarded to keep it."""
        if isinstance(dim, Size) and self._lengths.get(dim) == length:
            for var, path in self.paths.items():
                if var.type.ndim and dim in (dims := var.type.dims):
                    self.guard(f"{path}.shape[{dims.index(dim)}] == {length}")
                    var.type = array(var.type.dtype, tuple(length if own == dim else own for own in dims))
            return True
        return dim == length

    def guard_short_rows(self) -> dict[Dim, int]:
        """The lengths of the inputs' last axes, where they are as short as a point's coordinates."""
        found: dict[Dim, int] = {}
        for var, path in self.paths.items():
            row = var.type.dims[-1] if (var.type.ndim or 0) > 1 else 1
            if isinstance(row, Size) and 1 < self._lengths.get(row, 0) <= LONGEST_FIXED_ROW:
                found[row] = self._lengths[row]
                self.guard(f"{self._nearest(path)}.shape[-1] == {found[row]}")
        return found

    def _wrap_sequence(self, thing: Any, path: str, name: str) -> Value:
        length = f"{self.keep(len)}({self._nearest(path)})"
        if len(thing) > LONGEST_FLATTENED and type(thing) in (list, tuple):
            self.guard(f"{length} > {LONGEST_FLATTENED}")
            first = thing[0]
            like = (type(first), first.dtype, first.ndim) if is_array(first) else (type(first), None, 0)
            own = type_of_input(first)
            if not (own.is_known and all_like(thing, *like)):
                raise NotStatic(f"`{name or path}` is a long list of mixed items")
            self.guard(f"{self.keep(all_like)}({path}, *{self.keep(like, 'like')})")
            own = array(own.dtype, tuple(Size() for _ in own.dims)) if own.is_array else own
            return self.add(other(type(thing), own), path, name)
        self.guard(f"{length} == {len(thing)}")
        hints = getattr(thing, "_fields", [f"{name}_{i}" for i in range(len(thing))])
        items = tuple(self.wrap(item, f"{path}[{i}]", hints[i]) for i, item in enumerate(thing))
        if type(thing) is list:
            return ListValue(Cell(items, name, born=0), external=True)
        return items if type(thing) is tuple else Record(type(thing), items)

    def _wrap_object(self, thing: object, path: str, name: str) -> ObjectValue:
        if id(thing) in self.objects:
            value, first_path, _ = self.objects[id(thing)]
            self.guard(f"{path} is {first_path}")
            return value

        def load(attribute: str) -> Value:
            own = attributes_of(thing)
            if attribute in own:
                return self.wrap(own[attribute], f"{path}.{attribute}", attribute)
            if hasattr(thing, "__dict__"):
                self.guard(f"{attribute!r} not in {path}.__dict__")
            if not hasattr(type(thing), attribute):
                self.guard(f"not {self.keep(hasattr)}({self.keep(type(thing))}, {attribute!r})")
            if attribute in slot_names(type(thing)):
                self.guard(f"not {self.keep(hasattr)}({path}, {attribute!r})")
            return UNBOUND

        value = ObjectValue(type(thing), born=0, handle=self.add(other(type(thing)), path, name), load=load)
        self.objects[id(thing)] = value, path, thing
        return value

    def _wrap_callable(self, thing: Any, path: str) -> Value:
        if isinstance(thing, MethodType) and not in_library(module_of(thing), *LIBRARIES):
            self._guard_type(thing, path)
            receiver = self.wrap(thing.__self__, f"{path}.__self__", "self")
            return Bound(self.wrap(thing.__func__, f"{path}.__func__"), (receiver,))
        if in_library(type(thing).__module__, "adgen") and hasattr(type(thing), "staged"):
            self._fixed(thing, path)
            return thing.staged(self, path)
        if type(thing) is functools.partial:
            self._guard_type(thing, path)
            keywords = self.wrap(thing.keywords, f"{path}.keywords").cell.value
            return Bound(
                self.wrap(thing.func, f"{path}.func"), self.wrap(thing.args, f"{path}.args"), keywords
            )
        if has_rule(thing):
            return self._fixed(thing, path)
        if undecorated(thing) is not thing:
            if isinstance(thing, FunctionType):
                return self.wrap(undecorated(thing), f"{self.keep(undecorated)}({path})")
            self._guard_type(thing, path)
            return self.wrap(thing.py_func, f"{path}.py_func")
        is_library = in_library(module_of(thing), *LIBRARIES) and not is_plain_class(type(thing))
        if isinstance(thing, np.ufunc | BuiltinFunctionType) or is_library:
            return self._fixed(thing, path)
        if isinstance(thing, FunctionType):
            self.guard(f"{path}.__code__ is {self.keep(thing.__code__, thing.__name__ + '_code')}")
            return original_of(thing) or self.closure(thing, path)
        return None

    def closure(self, function: FunctionType, path: str | None = None) -> Closure:
        """With no path, it is one of adgen's own functions, whose surroundings never change."""
        try:
            node, source = find_source(function)
        except NoSource as error:
            raise NotStatic(error.cause) from None
        positional = [arg.arg for arg in (*node.args.posonlyargs, *node.args.args)]

        def default(name: str) -> Value:
            defaults = function.__defaults__ or ()
            back = positional.index(name) - len(positional) if name in positional else 0
            if name in (function.__kwdefaults__ or ()):
                thing, where = (function.__kwdefaults__ or {})[name], f"{path}.__kwdefaults__[{name!r}]"
            elif -len(defaults) <= back < 0:
                thing, where = defaults[back], f"{path}.__defaults__[{back}]"
            else:
                return UNBOUND
            return self.wrap_default(thing, where, name) if path else thing

        return Closure(node, source, _LiveNames(self, function, path), default)

    def guard_distinct_objects(self) -> None:
        if len(self.objects) > 1:
            identities = ", ".join(f"{self.keep(id)}({path})" for _, path, _ in self.objects.values())
            self.guard(f"{self.keep(len)}({{{identities}}}) == {len(self.objects)}")


def _hint(key: object, container: str) -> str:
    return key if isinstance(key, str) and key.isidentifier() and key.isascii() else f"{container}_item"


class _LiveNames:
    def __init__(self, inputs: LiveInputs, function: FunctionType, path: str | None) -> None:
        self.inputs, self.function, self.path = inputs, function, path

    def lookup(self, name: str) -> Value:
        function, inputs = self.function, self.inputs
        namespace, free = function.__globals__, function.__code__.co_freevars
        if name in free:
            try:
                thing = (function.__closure__ or ())[free.index(name)].cell_contents
            except ValueError:
                return UNBOUND
            return (
                inputs.wrap(thing, f"{self.path}.__closure__[{free.index(name)}].cell_contents", name)
                if self.path
                else thing
            )
        if self.path is None:
            return namespace[name] if name in namespace else getattr(builtins, name, UNBOUND)
        kept = inputs.keep(namespace, f"{namespace.get('__name__')}_globals")
        inputs.guard(f"{self.path}.__globals__ is {kept}")
        if name in namespace:
            return inputs.wrap(namespace[name], f"{kept}[{name!r}]", name)
        inputs.guard(f"{name!r} not in {kept}")
        thing = function.__builtins__.get(name, UNBOUND)  # type: ignore[attr-defined, unused-ignore]
        return thing if thing is getattr(builtins, name, UNBOUND) else UNBOUND


@struct
class _LiveModule(Namespace):
    inputs: LiveInputs
    module: ModuleType

    def attribute(self, name: str) -> Value:
        if name not in vars(self.module):
            raise NotStatic(f"`{self.module.__name__}.{name}` is resolved only at run time")
        kept = self.inputs.keep(vars(self.module), f"{self.module.__name__}_globals")
        return self.inputs.wrap(vars(self.module)[name], f"{kept}[{name!r}]", name)
