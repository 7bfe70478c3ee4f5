"""Declared types, from annotations, `--type` and sample values.

A spec is plain data that `runtime.entry.expect_nested` can check: a scalar class, an array such as
"float64[:, :]", `[spec]`, `(spec, ...)`, or a tuple or dict of specs.
"""

import ast
from collections.abc import Callable
from typing import Any

import numpy as np

from adgen.frontend.inputs import LiveInputs
from adgen.frontend.values import Cell, DictValue, Value
from adgen.ir.types import PYTHON_SCALARS, Size, Type, array, other, scalar
from adgen.modules.options import UsageError

Spec = Any
_DTYPES = {np.dtype(code).name: np.dtype(code).type for code in "?bBhHiIlLefdFD"}
_SCALARS: dict[str, type] = {**_DTYPES, "int": int, "float": float, "complex": complex}
_EXACT: dict[str, type] = {"bool": bool, "Generator": np.random.Generator}


def _last_name(node: ast.expr) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def _parse(node: ast.expr) -> Spec:
    """Raises ValueError or SyntaxError for anything that is not a whole type."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return _parse(ast.parse(node.value.strip(), mode="eval").body)
    if isinstance(node, ast.Dict) and all(isinstance(key, ast.Constant) for key in node.keys):
        return {ast.literal_eval(k or ""): _parse(v) for k, v in zip(node.keys, node.values, strict=True)}
    if (name := _last_name(node)) in _EXACT or name in _SCALARS:
        return name if name in _EXACT else _SCALARS[name]
    if isinstance(node, ast.Subscript):
        name, parts = _last_name(node.value), getattr(node.slice, "elts", [node.slice])
        if name in _SCALARS and all(isinstance(p, ast.Slice) and not (p.lower or p.upper) for p in parts):
            return _array_spec(np.dtype(_SCALARS[name]), len(parts))
        if name.lower() == "list" and len(parts) == 1:
            return [_item(_parse(parts[0]))]
        if name.lower() == "tuple":
            is_open = len(parts) == 2 and getattr(parts[1], "value", None) is ...
            return (_item(_parse(parts[0])), ...) if is_open else tuple(map(_parse, parts))
    raise ValueError(f"`{ast.unparse(node)}` is not a type that adgen knows")


def _item(spec: Spec) -> Spec:
    if isinstance(spec, dict):
        raise ValueError("the items of a list cannot be dicts")
    for part in spec if isinstance(spec, tuple) else ():
        _item(part)
    return spec


def _array_spec(dtype: np.dtype[Any], ndim: int) -> str:
    return f"{dtype.name}[{', '.join(':' * ndim) or '()'}]"


def from_option(text: str) -> tuple[str, Spec]:
    name, _, written = text.partition("=")
    try:
        return name.strip(), _parse(ast.parse(written.strip(), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError) as error:
        cause = error if isinstance(error, ValueError) else "cannot read it"
        example = "'x=float', 'w=float64[:]' or 'layers=list[tuple[float32[:, :], float32[:]]]'"
        raise UsageError(f"--type {text!r}: {cause}. Write it like {example}.") from None


def from_annotation(node: ast.expr | None) -> Spec | None:
    try:
        return _parse(node) if node else None
    except (SyntaxError, ValueError):
        return None


def names_array(annotation: ast.expr | None) -> bool:
    """Whether an annotation says that this is an array, though not of which rank."""
    node = annotation.value if isinstance(annotation, ast.Subscript) else annotation
    return node is not None and _last_name(node) in ("ndarray", "NDArray")


def _describe(value: Any) -> Spec:
    cls = type(value)
    if cls.__name__ == "ndarray" and value.dtype.name in _DTYPES:
        return _array_spec(value.dtype, value.ndim)
    if cls in _EXACT.values() or (cls in _SCALARS.values() and cls is not np.bool_):
        return cls.__name__ if cls in _EXACT.values() else cls
    if cls is tuple:
        return tuple(map(_describe, value))
    if cls is dict and all(type(key) in (str, int) for key in value):
        return {key: _describe(item) for key, item in value.items()}
    if cls is list and len({repr(_describe(item)) for item in value}) == 1:
        return [_item(_describe(value[0]))]
    raise ValueError


def from_value(value: Any) -> Spec | None:
    try:
        return _describe(value)
    except ValueError:
        return None


def leaves(spec: Spec) -> list[Spec]:
    if not isinstance(spec, list | tuple | dict):
        return [] if spec is ... else [spec]
    return [leaf for part in (spec.values() if isinstance(spec, dict) else spec) for leaf in leaves(part)]


def _map(change: Callable[[Spec], Spec], spec: Spec) -> Spec:
    if isinstance(spec, dict):
        return {key: _map(change, part) for key, part in spec.items()}
    if isinstance(spec, list | tuple):
        return type(spec)(_map(change, part) for part in spec)
    return spec if spec is ... else change(spec)


def differentiable(spec: Spec) -> Spec:
    """A `wrt` argument that holds no floats has its integers taken as float64."""

    def widen(leaf: Spec) -> Spec:
        own = type_for(leaf)
        if not own.has_dtype("iu"):
            return leaf
        return _array_spec(np.dtype(float), len(own.dims)) if own.is_array else float

    return spec if any(type_for(leaf).has_dtype("fc") for leaf in leaves(spec)) else _map(widen, spec)


def type_for(spec: Spec) -> Type:
    if isinstance(spec, list) or (isinstance(spec, tuple) and ... in spec):
        return other(type(spec), type_for(spec[0]))
    if isinstance(spec, tuple):
        return other(tuple, tuple(map(type_for, spec)))
    cls: Any = _EXACT.get(spec, spec)
    if isinstance(cls, str):
        return array(cls.partition("[")[0], tuple(Size() for _ in range(cls.count(":"))))
    return PYTHON_SCALARS.get(cls) or (scalar(cls) if issubclass(cls, np.generic) else other(cls))


def declare(spec: Spec, inputs: LiveInputs, path: str, name: str) -> Value:
    """The lowered value of an argument. Each leaf of a tuple or a dict is an input of its own."""
    if isinstance(spec, dict):
        hints = {key: key if str(key).isidentifier() else f"{name}_item" for key in spec}
        items = {key: declare(part, inputs, f"{path}[{key!r}]", hints[key]) for key, part in spec.items()}
        return DictValue(Cell(items, name, born=0), external=True)
    if isinstance(spec, tuple) and ... not in spec:
        return tuple(declare(part, inputs, f"{path}[{i}]", f"{name}_{i}") for i, part in enumerate(spec))
    return inputs.add(type_for(spec), path, name)
