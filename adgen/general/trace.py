"""What instrumented code calls for Python's operators, attributes, subscripts and iteration.

Each follows Python's own protocol, and sends any Python code that it reaches back through `callee`.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

import numpy as np

from adgen.errors import NotStatic
from adgen.frontend.expressions import OPERATOR_NAMES
from adgen.frontend.inputs import cached_by_class
from adgen.frontend.operations import MIRRORED
from adgen.general.arrays import ArrayTrace, fault_here, is_installed, reachable
from adgen.general.instrument import HOOK, Pattern
from adgen.general.proxies import Compared, Context, Fields, Flat, Implicit, Items
from adgen.general.shadows import is_record_view
from adgen.general.steps import SCALARS, NoStep
from adgen.general.surroundings import Surroundings, reaches_active
from adgen.rules.registry import ATTRIBUTES

OPERATORS: dict[str, Any] = {name: getattr(operator, f"__{name}__") for name in OPERATOR_NAMES.values()}
OPERATORS["abs"] = abs
_NUMBERS = {*SCALARS, np.ndarray}
_CONTAINERS = {list, tuple, dict, str, bytes, set, frozenset, range, type(None)}
_IMPLICIT = {"__lt__", "__gt__", "__le__", "__ge__", "__eq__", "__hash__", "__bool__", "__len__"}
_IMPLICIT |= {"__repr__", "__str__", "__format__", "__int__", "__index__", "__round__", "__iter__"}
_ABSENT: Any = object()


def _class_attribute(order: Iterable[type], name: str) -> Any:
    for base in order:
        if name in base.__dict__:
            return base.__dict__[name]
    return _ABSENT


def python_method(value: Any, name: str) -> FunctionType | None:
    found = _class_attribute(type(value).__mro__, name)
    return found if type(found) is FunctionType else None


@cached_by_class
def _has_implicit_methods(cls: type) -> bool:
    """Whether Python may run some of the user's code on an instance, with no call to be seen."""
    methods = (_class_attribute(cls.__mro__, name) for name in _IMPLICIT)
    return any(type(method) is FunctionType and not is_installed(method.__code__) for method in methods)


def _seen_untraced_by(generator: Any) -> list[Any]:
    code, frame = generator.gi_code, generator.gi_frame
    if frame is None or HOOK in code.co_freevars or is_installed(code):
        return []
    return [*frame.f_locals.values(), *map(frame.f_globals.get, code.co_names)]


def _field_of(record: Any, key: Any) -> Any:
    """A view of the one field that a name or a position picks, or None."""
    names = record.dtype.names or ()
    if isinstance(key, int | np.integer) and -len(names) <= key < len(names):
        key = names[key]
    return np.asarray(record)[key] if isinstance(key, str) and key in names else None


class Trace(ArrayTrace):
    slice = slice

    def callee(self, function: Any) -> Callable[..., Any]:
        raise NotImplementedError

    def call_rule(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def call_opaque(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def is_implicit(self, value: Any) -> bool:
        return any(map(_has_implicit_methods, set(map(type, reachable(value)))))

    def implicitly(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Calls a built-in that may compare, count or show objects. Their methods then run untraced."""
        if not (self.is_implicit(args) and reaches_active(self, args)):
            return function(*args, **kwargs)
        before = Surroundings(args)
        try:
            return function(*args, **kwargs)
        finally:
            cause = "this keeps a number that a method such as `__lt__` or `__repr__` computed untraced"
            before.spoil_changes(self, fault_here(cause, "Compute that number before this line."))

    def truth(self, x: Any) -> bool:
        method = python_method(x, "__bool__") or (not hasattr(x, "__bool__") and python_method(x, "__len__"))
        return bool(self.callee(method)(x) if method else x)

    def tested(self, x: Any) -> Any:
        return Implicit(self, x) if _has_implicit_methods(type(x)) else x

    def is_passive(self, variables: Callable[[], Any]) -> bool:
        """Checks a fixed-point loop that yields. Its consumer would see the further passes."""
        if reaches_active(self, variables):
            raise fault_here(
                "a fixed-point loop cannot yield", "Put the directive on a loop that does not."
            )()
        return True

    def shown(self, x: Any) -> Any:
        self.note_shown(x)
        return Implicit(self, x) if self.is_implicit(x) else x

    def chosen(self, x: Any) -> Any:
        """The operand that `and` or `or` gave."""
        return x.value if type(x) is Implicit else x

    def contains(self, item: Any, container: Any) -> bool:
        if method := python_method(container, "__contains__"):
            return self.truth(self.callee(method)(container, item))
        if self.is_implicit(item) or _has_implicit_methods(type(container)):
            return bool(self.implicitly(operator.contains, container, item))
        return item in container

    def mapping(self, x: Any) -> Any:
        """Something to copy or spread in place of `x`, whose values may be computed as they are read."""
        is_computed = python_method(x, "__getitem__") and hasattr(x, "keys") and not isinstance(x, dict)
        return {key: self.item(x, key) for key in self.iterate(self.callee(x.keys)())} if is_computed else x

    def matched(self, subject: Any, names: tuple[str, ...]) -> Any:
        """The subject of patterns that read these attributes, which Python does untraced."""
        for item in reachable(subject):
            wanted = (*names, *getattr(type(item), "__match_args__", ()))
            raws = (_class_attribute(type(item).__mro__, name) for name in wanted)
            is_computed = any(isinstance(raw, property) or python_method(raw, "__get__") for raw in raws)
            if isinstance(item, Mapping | Sequence) and python_method(item, "__getitem__"):
                is_computed = True
            if (is_computed or python_method(item, "__getattr__")) and reaches_active(self, item):
                cause = f"cannot differentiate a pattern that reads computed parts of a {type(item).__name__}"
                raise fault_here(cause, "Test it with `isinstance`, and read them in the body.")()
        return subject

    def unary(self, name: str, x: Any) -> Any:
        if method := type(x) not in _NUMBERS and python_method(x, f"__{name}__"):
            return self.callee(method)(x)
        return self.call_rule(OPERATORS[name], x)

    def binary(self, name: str, a: Any, b: Any) -> Any:
        if type(a) in _NUMBERS and type(b) in _NUMBERS:
            function = OPERATORS[name]
            if type(a) is int and type(b) is int:
                return function(a, b)
            try:
                return self.step(function, (a, b), {}, lambda: function(a, b))
            except (NoStep, NotStatic):
                pass  # the longer way deals with these, outside the handler so that its errors stand alone
            return self.call_rule(function, a, b)
        if (result := self._overloaded(name, f"r{name}", a, b)) is not NotImplemented:
            return result
        if type(a) is str:
            self.note_shown(b)
            return self.implicitly(OPERATORS[name], a, b)
        if all(type(x) in _CONTAINERS or type(x) is int or isinstance(x, tuple) for x in (a, b)):
            return OPERATORS[name](a, b)
        if any(isinstance(x, np.integer) for x in (a, b)) and name == "mul":
            return a * b
        return self.call_rule(OPERATORS[name], a, b)

    def compare(self, name: str, a: Any, b: Any) -> Any:
        if type(a) not in _NUMBERS or type(b) not in _NUMBERS:
            if (result := self._overloaded(name, MIRRORED[name], a, b)) is not NotImplemented:
                return result
            if isinstance(a, list | tuple | dict):
                return self.implicitly(OPERATORS[name], a, b)
        return OPERATORS[name](a, b)

    decide = compare  # where the answer is tested, so that a trace on a device must fetch it

    def compared(self, x: Any) -> Compared:
        return Compared(self, x)

    def _overloaded(self, name: str, reflected: str, a: Any, b: Any) -> Any:
        forward, backward = python_method(a, f"__{name}__"), python_method(b, f"__{reflected}__")
        if (
            isinstance(a, np.ndarray)
            and getattr(b, "__array_ufunc__", ...) is not None
            and not hasattr(b, "__array_priority__")
        ):
            backward = None  # NumPy broadcasts over such an object instead of deferring to it
        attempts = [
            (forward, a, b),
            (backward if type(a) is not type(b) or name in MIRRORED else None, b, a),
        ]
        if (
            backward
            and type(a) in type(b).__mro__[1:]
            and backward is not python_method(a, f"__{reflected}__")
        ):
            attempts.reverse()
        for method, receiver, other in attempts:
            if method and (result := self.callee(method)(receiver, other)) is not NotImplemented:
                return result
        return NotImplemented

    def update(self, name: str, x: Any, value: Any) -> Any:
        """`x op= value`, giving the value to assign."""
        if type(x) in SCALARS:
            return self.binary(name, x, value)
        in_place = getattr(operator, f"__i{name}__")
        if isinstance(x, np.ndarray) and not python_method(x, f"__i{name}__"):
            if not (self.holds_active(x) or self.holds_active(value)):
                if self.on_passive_store:
                    self.on_passive_store(x)
                return in_place(x, value)
            return self.store_computed(x, self.binary(name, x, value))
        method = getattr(x, f"__i{name}__", None)
        result = self.callee(method)(value) if method else NotImplemented
        return self.binary(name, x, value) if result is NotImplemented else result

    def store_computed(self, x: Any, result: Any) -> Any:
        if np.shape(result) != x.shape and np.broadcast_shapes(np.shape(result), x.shape) != x.shape:
            raise ValueError(f"an output of shape {x.shape} cannot hold a result of shape {np.shape(result)}")
        self.store(x, ..., result, lambda: np.copyto(x, result))
        return x

    def attribute(self, x: Any, name: str) -> Any:
        cls = type(x)
        if cls is ModuleType:
            return getattr(x, name)
        if cls in _NUMBERS:
            if name == "flat" and cls is np.ndarray:
                return Flat(self, x)
            if name in ATTRIBUTES and cls is not np.ndarray and self.shadows.has(x):
                return self.call_rule(
                    np.imag if name == "imag" else np.real if name == "real" else np.positive, x
                )
            if name in ("data", "ctypes") and self.shadows.has(x):
                return self.spoil(
                    getattr(x, name), fault_here("cannot differentiate through an array's raw memory")
                )
            return getattr(x, name)
        if self.shadows.has(x):
            found = getattr(x, name)
            return found if callable(found) else self.spoil(found, self._foreign(x))
        try:
            return self._find_attribute(x, name)
        except AttributeError:
            if method := python_method(x, "__getattr__"):
                return self.callee(method)(x, name)
            raise

    def _find_attribute(self, x: Any, name: str) -> Any:
        if type(x) is not super and (method := python_method(x, "__getattribute__")):
            return self.callee(method)(x, name)
        return self.plain_attribute(x, name)

    def plain_attribute(self, x: Any, name: str) -> Any:
        owner, order = x, type(x).__mro__
        if type(x) is super:
            owner, order = x.__self__, x.__self_class__.__mro__  # type: ignore[attr-defined]
            order = order[order.index(x.__thisclass__) + 1 :]  # type: ignore[attr-defined]
        raw = _class_attribute(order, name)
        if isinstance(raw, property) and raw.fget and not (type(x) is super and isinstance(owner, type)):
            return self.callee(raw.fget)(owner)
        if isinstance(x, type) and (
            getter := python_method(own := _class_attribute(x.__mro__, name), "__get__")
        ):
            return self.callee(getter)(own, None, x)
        if (getter := python_method(raw, "__get__")) and (
            hasattr(raw, "__set__") or name not in getattr(x, "__dict__", ())
        ):
            return self.callee(getter)(raw, owner, type(owner))
        base: Any = object if python_method(x, "__getattribute__") else type(x)
        return base.__getattribute__(x, name)

    def set_attribute(self, x: Any, name: str, value: Any, *, checked: bool = True) -> None:
        raw = _class_attribute(type(x).__mro__, name)
        if isinstance(x, ModuleType | type) and self.holds_active(value):
            self.entered.add((x.__name__ if isinstance(x, ModuleType) else x.__module__).partition(".")[0])
        if isinstance(x, np.ndarray) and name in ("real", "imag", "flat"):
            self.set_item(self.attribute(x, name), slice(None) if name == "flat" else ..., value)
        elif method := checked and python_method(x, "__setattr__"):
            self.callee(method)(x, name, value)
        elif isinstance(raw, property) and raw.fset:
            self.callee(raw.fset)(x, value)
        elif method := python_method(raw, "__set__"):
            self.callee(method)(raw, x, value)
        else:
            (setattr if checked else object.__setattr__)(x, name, value)

    def delete_attribute(self, x: Any, name: str) -> None:
        raw = _class_attribute(type(x).__mro__, name)
        if method := python_method(x, "__delattr__"):
            self.callee(method)(x, name)
        elif isinstance(raw, property) and raw.fdel:
            self.callee(raw.fdel)(x)
        else:
            delattr(x, name)

    def unseen(self, x: Any) -> Any:
        """An operand that Python will compare by itself."""
        return x

    def hashed(self, key: Any) -> Any:
        """What to put in a set or a dict for `key`. A trace on a device fetches it."""
        return key

    def checked_key(self, key: Any) -> Any:
        if type(key) not in (int, str) and any(map(self.shadows.has, key if type(key) is tuple else (key,))):
            remedy = "Equal keys would share one derivative. Pass the key through adgen.constant."
            raise fault_here("cannot differentiate a lookup whose key depends on `wrt`", remedy)()
        return key

    def item(self, x: Any, index: Any) -> Any:
        cls = type(x)
        if cls is list or cls is tuple:
            return x[index]
        if cls is np.ndarray:
            return self.read(x, index)
        if is_record_view(x) and (field := _field_of(x, index)) is not None:
            return field if field.ndim else self.read(field, ())
        if cls in SCALARS:
            return self.read(self.as_array(x), index) if isinstance(x, np.generic) else x[index]
        if cls is Flat or (
            isinstance(x, dict)
            and not python_method(x, "__missing__")
            and not python_method(x, "__getitem__")
        ):
            return x[index if cls is Flat else self.checked_key(index)]
        if not hasattr(cls, "__getitem__"):
            return x[index]
        return self.callee(x.__getitem__)(index)

    def set_item(self, x: Any, index: Any, value: Any) -> None:
        if isinstance(x, np.ndarray):
            self.store(x, index, value, lambda: x.__setitem__(index, value))
        elif type(x) is Flat or (type(x) is list and type(index) is int):
            x[index] = value
        elif is_record_view(x) and (field := _field_of(x, index)) is not None:
            self.store(field, ..., value, lambda: x.__setitem__(index, value))
        elif hasattr(type(x), "__setitem__"):
            self.callee(x.__setitem__)(self.checked_key(index) if isinstance(x, dict) else index, value)
        else:
            x[index] = value

    def delete_item(self, x: Any, index: Any) -> None:
        if isinstance(method := getattr(x, "__delitem__", None), MethodType):
            self.callee(method)(index)
        else:
            del x[index]

    def items(self, x: Any) -> Any:
        return Items(self, x)

    def fields(self, x: Any) -> Any:
        return Fields(self, x)

    def iterate(self, x: Any, pattern: Pattern = None) -> Any:
        """Something to iterate over in place of `x`. Reading an array's elements is arithmetic."""
        items = x
        if self.on_advance:
            self.on_advance(x)
        if isinstance(x, np.ndarray):
            items = (self.item(x, i) for i in range(len(x))) if x.ndim and x.dtype.kind in "fcV" else x
        elif type(x) not in _CONTAINERS and type(x) is not Flat:
            if type(x) is GeneratorType or (self.shadows.has(x) and type(x) not in SCALARS):
                items = self.advancing(x)
            elif method := python_method(x, "__iter__"):
                items = self.advancing(self.callee(method)(x))
            elif python_method(x, "__getitem__") and not hasattr(type(x), "__iter__"):
                items = self._by_position(x)
        return (self.unpack(item, pattern) for item in items) if pattern else items

    def advancing(self, iterator: Any) -> Any:
        if self.on_advance:
            self.on_advance(iterator)
        if self.shadows.has(iterator):
            return (self.spoil(item, self._foreign(iterator)) for item in iterator)
        if type(iterator) is GeneratorType and reaches_active(self, _seen_untraced_by(iterator)):
            cause = "cannot differentiate through a generator that was started outside the function"
            raise fault_here(cause, "Make the generator inside it.")()
        method = python_method(iterator, "__next__")
        return iter(functools.partial(self.callee(method), iterator), _ABSENT) if method else iterator

    def _by_position(self, x: Any) -> Iterator[Any]:
        try:
            yield from (self.item(x, i) for i in itertools.count())
        except IndexError:
            return

    def unpack(self, value: Any, pattern: Pattern) -> Any:
        if not isinstance(pattern, tuple):
            return value
        if not any(isinstance(part, tuple) for part in pattern):
            return self.iterate(value)
        items = list(
            self.iterate(value) if "*" in pattern else itertools.islice(self.iterate(value), len(pattern) + 1)
        )
        star = pattern.index("*") if "*" in pattern else len(pattern)
        if len(items) >= len(pattern) - (star < len(pattern)):
            for i, part in enumerate(pattern):
                if isinstance(part, tuple):
                    at = i if i < star else i - len(pattern)
                    items[at] = self.unpack(items[at], part)
        return items

    def unpack_each(self, value: Any, patterns: tuple[Pattern, ...]) -> list[Any]:
        return [self.unpack(value, pattern) for pattern in patterns]

    def context(self, manager: Any, pattern: Pattern) -> Any:
        return Context(self, manager, pattern) if hasattr(type(manager), "__enter__") else manager
