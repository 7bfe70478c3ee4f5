"""Built-in functions that only move references, and those whose arithmetic the trace must do itself."""

import bisect
import dataclasses
import functools
import heapq
import itertools
import math
import operator
import sys
import types
import warnings
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from typing import Any

import numpy as np

from adgen.analysis.traits import IN_PLACE
from adgen.general.arrays import fault_here
from adgen.general.trace import OPERATORS, Trace, python_method
from adgen.runtime import helpers
from adgen.structures import is_sparse

Handler = Callable[..., Any]
HANDLERS: dict[Any, Handler] = {}
_ALL, _FIRST, _SECOND, _REST = slice(None), slice(1), slice(1, 2), slice(1, None)

# They run as written, whatever they are given.
TRANSPARENT: set[Any] = {isinstance, issubclass, type, id, callable, range, slice, super, vars, dir}
TRANSPARENT |= {property, staticmethod, classmethod, types.MethodType, types.SimpleNamespace, np.errstate}
TRANSPARENT |= {functools.partial, functools.wraps, functools.update_wrapper}
TRANSPARENT |= {functools.lru_cache, functools.cache, itertools.repeat, warnings.warn, sys.exc_info}
TRANSPARENT |= {operator.itemgetter, operator.attrgetter, operator.methodcaller}
TRANSPARENT |= {dataclasses.fields, dataclasses.is_dataclass, dataclasses.dataclass, dataclasses.field}
# Their compiled methods do too, unless they have a handler.
TRANSPARENT_CLASSES: set[type] = {object, type, list, tuple, dict, str, property}
TRANSPARENT_CLASSES |= {deque, OrderedDict, defaultdict}
TRANSPARENT_CLASSES |= {types.GeneratorType, types.FunctionType, types.MappingProxyType}


def _handles(*functions: Any) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def _moves_items(*functions: Any, iterates: slice = _FIRST, calls: slice = slice(0)) -> None:
    """These iterate over some of their arguments and call others."""
    for function in functions:

        def handler(trace: Trace, /, *args: Any, _function: Any = function, **kwargs: Any) -> Any:
            changed = list(args)
            changed[iterates] = map(trace.iterate, args[iterates])
            changed[calls] = [f if f is None else trace.callee(f) for f in args[calls]]
            if kwargs.get("key") is not None:
                kwargs["key"] = trace.callee(kwargs["key"])
            return _function(*changed, **kwargs)

        HANDLERS[function] = handler


_moves_items(list, tuple, enumerate, any, all, deque, itertools.islice, itertools.cycle)
_moves_items(itertools.combinations, itertools.combinations_with_replacement, itertools.permutations)
_moves_items(itertools.pairwise, itertools.tee, itertools.compress, itertools.groupby)
_moves_items(zip, itertools.zip_longest, itertools.chain, itertools.product, iterates=_ALL)
_moves_items(
    map, filter, itertools.takewhile, itertools.dropwhile, itertools.filterfalse, iterates=_REST, calls=_FIRST
)
_moves_items(functools.reduce, iterates=_SECOND, calls=_FIRST)
_moves_items(defaultdict, iterates=slice(0), calls=_FIRST)
_moves_items(tuple.__new__, list.__init__, list.extend, list.__iadd__, iterates=_SECOND)
_moves_items(deque.__init__, deque.extend, deque.extendleft, deque.__iadd__, iterates=_SECOND)
HANDLERS[dict.fromkeys] = lambda trace, keys, value=None: dict.fromkeys(
    map(trace.hashed, trace.iterate(keys)), value
)


def _implicit(function: Any, trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
    """These may compare or show their arguments, or else what a key function makes of them."""
    if kwargs.get("key") is not None:
        kwargs["key"] = trace.callee(kwargs["key"])
    return trace.implicitly(function, *args, **kwargs)


def _on_ordered(function: Any, trace: Trace, /, items: Any, *args: Any, **kwargs: Any) -> Any:
    """The first item speaks for all, so that a heap or a bisection keeps its speed."""
    if kwargs.get("key") is None and not any(map(trace.is_implicit, (*itertools.islice(items, 1), *args))):
        return function(items, *args, **kwargs)
    return _implicit(function, trace, items, *args, **kwargs)


def _ordering(function: Any, trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
    args = (list(trace.iterate(args[0])),) if len(args) == 1 else args
    return _implicit(function, trace, *args, **kwargs)


def _as_text(function: Any, trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
    """Such text loses nothing, so a number that is parsed from it depends on the one that was shown."""
    text = trace.implicitly(function, *args, **kwargs)
    if not trace.holds_active(args):
        return text
    trace.note_shown(args)
    return trace.spoil(text, fault_here("cannot differentiate through text", "Keep the number itself."))


def _keyed(function: Any, trace: Trace, /, table: Any, key: Any, *default: Any) -> Any:
    return function(table, trace.checked_key(key), *default)


def _mapping(function: Any, trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
    """The last argument may be a mapping or pairs. Any before it is the dict to be changed."""
    if len(args) > (not isinstance(function, type)):
        *first, source = args
        if hasattr(source, "keys"):
            args = *first, trace.mapping(source)
        else:
            args = *first, ((trace.hashed(key), value) for key, value in trace.iterate(source, (None, None)))
    return function(*args, **kwargs)


def _handle_all(handler: Handler, *functions: Any) -> None:
    HANDLERS.update({function: functools.partial(handler, function) for function in functions})


_handle_all(_implicit, print, hash, int, list.sort, list.index, list.count, list.remove)
_handle_all(_on_ordered, heapq.heappush, heapq.heappop, heapq.heapify, heapq.heapreplace, heapq.heappushpop)
_handle_all(_on_ordered, bisect.bisect_left, bisect.bisect_right, bisect.insort_left, bisect.insort_right)
_handle_all(_ordering, sorted, min, max)
_handle_all(_as_text, str, repr, format, str.format)
_handle_all(_keyed, dict.get, dict.setdefault, dict.pop)
_handle_all(_mapping, dict, dict.__init__, dict.update, dict.__ior__)
_handle_all(_mapping, OrderedDict, OrderedDict.__init__, OrderedDict.update)
HANDLERS[bool] = lambda trace, x=False: trace.truth(x)


def _rounding(function: Any, trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
    method = python_method(args[0], f"__{function.__name__}__") if args else None
    return (trace.callee(method) if method else function)(*args, **kwargs)


_handle_all(_rounding, round, math.floor, math.ceil, math.trunc)


@_handles(list.__setitem__)
def _set_in_list(trace: Trace, items: list[Any], index: Any, value: Any) -> None:
    list.__setitem__(items, index, trace.iterate(value) if isinstance(index, slice) else value)


@_handles(len)
def _len(trace: Trace, x: Any) -> Any:
    method = python_method(x, "__len__")
    return operator.index(trace.callee(method)(x)) if method else len(x)


def _by_method(name: str, *leading: Any) -> Handler:
    """The method is looked up on the trace, since one on a device has its own."""
    return lambda trace, *args: getattr(trace, name)(*leading, *args)


for _name, _function in OPERATORS.items():
    _method = "unary" if _name in ("neg", "pos", "invert", "abs") else "binary"
    HANDLERS[_function] = _by_method(_method, _name)
for _function in IN_PLACE:
    HANDLERS[_function] = lambda trace, a, b, _name=_function.__name__[1:]: trace.update(_name, a, b)

HANDLERS[operator.abs] = lambda trace, x: trace.unary("abs", x)
HANDLERS[divmod] = lambda trace, a, b: (trace.binary("floordiv", a, b), trace.binary("mod", a, b))
HANDLERS[pow] = lambda trace, a, b, *modulus: pow(a, b, *modulus) if modulus else trace.binary("pow", a, b)
HANDLERS[operator.getitem] = _by_method("item")
HANDLERS[operator.setitem] = _by_method("set_item")
HANDLERS[helpers.scatter_add] = _by_method("scatter_add")
HANDLERS[setattr] = _by_method("set_attribute")
HANDLERS[delattr] = _by_method("delete_attribute")
HANDLERS[object.__setattr__] = lambda trace, x, name, value: trace.set_attribute(
    x, name, value, checked=False
)
HANDLERS[object.__getattribute__] = lambda trace, x, name: trace.plain_attribute(x, name)
HANDLERS[itertools.chain.from_iterable] = lambda trace, x: (
    b for a in trace.iterate(x) for b in trace.iterate(a)
)
HANDLERS[itertools.starmap] = lambda trace, f, x: (
    trace.callee(f)(*trace.iterate(a)) for a in trace.iterate(x)
)
HANDLERS[np.ndenumerate] = lambda trace, x: ((index, trace.item(x, index)) for index in np.ndindex(x.shape))


def _folded(trace: Trace, name: str, items: Any, start: Any) -> Any:
    return functools.reduce(functools.partial(trace.binary, name), trace.iterate(items), start)


HANDLERS[sum] = lambda trace, items, start=0: _folded(trace, "add", items, start)
HANDLERS[math.prod] = lambda trace, items, start=1: _folded(trace, "mul", items, start)


@_handles(math.fsum)
def _fsum(trace: Trace, items: Any) -> Any:
    items = list(trace.iterate(items))
    rounded = trace.call_rule(float, _folded(trace, "add", items, 0.0))
    exact = math.fsum(items)
    return (
        trace.binary("add", trace.binary("sub", rounded, rounded * 1), exact)
        if math.isfinite(exact)
        else rounded
    )


@_handles(itertools.accumulate)
def _accumulate(trace: Trace, items: Any, func: Any = None, *, initial: Any = None) -> Any:
    return itertools.accumulate(trace.iterate(items), trace.callee(func or operator.add), initial=initial)


@_handles(np.fromiter)
def _fromiter(trace: Trace, iter: Any, dtype: Any, count: int = -1) -> Any:
    items = list(itertools.islice(trace.iterate(iter), None if count < 0 else count))
    plain = np.fromiter(items, dtype, count)
    return trace.call_rule(np.array, items, dtype) if trace.holds_active(items) else plain


@_handles(iter)
def _iter(trace: Trace, x: Any, *sentinel: Any) -> Any:
    return iter(trace.callee(x), *sentinel) if sentinel else iter(trace.iterate(x))


@_handles(next)
def _next(trace: Trace, iterator: Any, *default: Any) -> Any:
    return next(trace.advancing(iterator), *default)


@_handles(reversed)
def _reversed(trace: Trace, x: Any) -> Any:
    if method := python_method(x, "__reversed__"):
        return trace.callee(method)(x)
    if isinstance(x, np.ndarray) or python_method(x, "__getitem__"):
        return (trace.item(x, i) for i in reversed(range(len(x))))
    return reversed(x)


@_handles(getattr)
def _getattr(trace: Trace, x: Any, name: str, *default: Any) -> Any:
    try:
        return trace.attribute(x, name)
    except AttributeError:
        if default:
            return default[0]
        raise


@_handles(hasattr)
def _hasattr(trace: Trace, x: Any, name: str) -> bool:
    return _getattr(trace, x, name, _hasattr) is not _hasattr


@_handles(float)
def _float(trace: Trace, x: Any = 0.0) -> Any:
    if method := python_method(x, "__float__"):
        return trace.callee(method)(x)
    number = trace.call_rule(float, x)
    return trace.parsed(number) if isinstance(x, str) else number


def _converting(function: Any, trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
    """Sums of a sparse matrix are an `np.matrix`, whose plain view has the same shadow."""
    if args and type(args[0]) is np.matrix and not kwargs.get("subok"):
        args = np.asarray(args[0]), *args[1:]
    return trace.call_rule(function, *args, **kwargs)


for _function in (np.asarray, np.array, np.ravel):
    HANDLERS[_function] = functools.partial(_converting, _function)


def _reducing(function: Any, trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
    """NumPy leaves these to a sparse matrix's own method."""
    if args and is_sparse(args[0]):
        return trace.callee(getattr(args[0], function.__name__))(*args[1:], **kwargs)
    return trace.call_rule(function, *args, **kwargs)


for _function in (np.sum, np.mean):
    HANDLERS[_function] = functools.partial(_reducing, _function)


def _evaluate(function: Any, trace: Trace, /, code: Any, *namespaces: Any) -> Any:
    caller = sys._getframe(1)
    namespaces = namespaces or (caller.f_globals, caller.f_locals)
    compiled = compile(code.strip(), "<string>", function.__name__) if isinstance(code, str) else code
    if trace.holds_active(
        [namespace.get(name) for namespace in namespaces if namespace for name in compiled.co_names]
    ):
        raise fault_here(
            f"cannot differentiate through `{function.__name__}`", "Write the code out as a function."
        )()
    return function(compiled, *namespaces)


HANDLERS[eval], HANDLERS[exec] = functools.partial(_evaluate, eval), functools.partial(_evaluate, exec)
