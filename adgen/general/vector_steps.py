"""The general form's steps in vector mode, compiled as the static form compiles a whole function."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from adgen import cache
from adgen.analysis.inference import dim_of
from adgen.backends.python.statements import Interface
from adgen.composing.nesting import Inner
from adgen.errors import NotStatic
from adgen.frontend.inputs import LiveInputs
from adgen.frontend.lowering import Lowering
from adgen.frontend.values import Staged, Value
from adgen.general.steps import lower_step
from adgen.ir.copying import copy_nodes
from adgen.ir.nodes import Operand, Var, substitute, type_of
from adgen.ir.types import INT, array, unknown_shape
from adgen.pipeline import Call, derive, write_function
from adgen.request import Request
from adgen.specialise import new_module

if TYPE_CHECKING:
    from adgen.general.entries import Stepped

# Takes a recorded step and its seeds, of which None stands for zero.
LinearStep = Callable[["Stepped", list[Any]], list[Any]]


def _lower(
    recipe: tuple[Any, ...], is_adjoint: bool, lowering: Lowering, args: list[Value], _: dict[str, Value]
) -> Value:
    body, inputs = lower_step(*recipe).function.body, lowering.inputs
    mapping: dict[Var, Operand] = {
        var: inputs.add(var.type, f"x{i}", f"x{i}") for i, var in enumerate(body.params)
    }
    moving = tuple(itertools.compress(mapping.values(), recipe[4]))

    def call() -> Value:
        lowering.builder.block.nodes += copy_nodes(body.nodes, mapping)
        return lowering.value(substitute(body.results[0], mapping)), None

    inner, _ = Inner.lower(lowering, moving, call)
    count, seeds = inputs.add(INT, "count", "count"), []
    for i, own in enumerate(map(type_of, inner.outputs if is_adjoint else moving)):
        if own.dtype is None:
            raise NotStatic("the dtype of a seed is known only at run time")
        shape = unknown_shape() if own.ndim is None else (*own.dims, dim_of(count))
        seeds.append(inputs.add(array(own.dtype, shape), f"seeds[{i}]", "seed"))
    return tuple((inner.adjoints if is_adjoint else inner.tangents)(seeds, count))


@functools.lru_cache(maxsize=4096)
def _vector_step(recipe: tuple[Any, ...], is_adjoint: bool) -> Callable[..., Any] | None:
    """It takes the step's leaves, a list of seeds and the count of directions. None if there is no such code.

    The seeds have the directions last, and the dtypes of their values. Adjoints are as a gradient has them.
    """
    names = [*(f"x{i}" for i in range(len(recipe[4]))), "seeds", "count"]
    request = Request("plain", (), (), is_step=True)
    whole = Staged(functools.partial(_lower, recipe, is_adjoint))
    try:
        derived = derive(lambda: Call(whole, [], {}, {}, LiveInputs(names)), request)
        module = new_module("numpy", derived.inputs.keep)
        write_function(module, derived, request, Interface("step", ", ".join(names), set(names)))
    except NotStatic:
        return None
    loaded = cache.load(module.text(), "vector_step", derived.inputs.kept, on_disk=False)
    step: Callable[..., Any] = loaded.step
    return step


def widened(like: Any, count: int | None) -> Any:
    """A stand-in with the shape and dtype that `count` derivatives of a value have together."""
    if count is None:
        return like
    return np.broadcast_to(np.zeros((), np.result_type(like)), (*np.shape(like), count))


def _conjugated(x: Any) -> Any:
    return np.conj(x) if np.iscomplexobj(x) else x


def _together(entry: Stepped, seeds: list[Any], count: int, is_adjoint: bool) -> list[Any] | None:
    step = _vector_step(entry.step.recipe, is_adjoint) if entry.step.recipe else None
    if step is None:
        return None
    values = entry.outs if is_adjoint else [entry.leaves[i] for i in entry.active_positions()]
    seeds = [
        widened(x, count) if seed is None else np.asarray(seed, np.result_type(x))
        for seed, x in zip(seeds, values, strict=True)
    ]
    try:
        if is_adjoint:  # a sweep carries transposes
            return list(map(_conjugated, step(*entry.leaves, list(map(_conjugated, seeds)), count)))
        return list(step(*entry.leaves, seeds, count))
    except NotImplementedError:  # it may concern only a result that nothing reads
        return None


def _stacked(parts: tuple[Any, ...]) -> Any:
    """A result that nothing reads is None in just those directions where its rule refuses it."""
    like = next((part for part in parts if part is not None), None)
    return None if like is None else np.stack([np.zeros_like(like) if x is None else x for x in parts], -1)


def _one_by_one(single: LinearStep, entry: Stepped, seeds: list[Any], count: int) -> list[Any]:
    swept = [single(entry, [None if x is None else x[..., k][()] for x in seeds]) for k in range(count)]
    return list(map(_stacked, zip(*swept, strict=True)))


def in_all_directions(single: LinearStep, count: int | None, *, is_adjoint: bool) -> LinearStep:
    """A step that was not compiled, such as a user's rule, takes one direction at a time."""
    if count is None:
        return single

    def wide(entry: Stepped, seeds: list[Any]) -> list[Any]:
        return _together(entry, seeds, count, is_adjoint) or _one_by_one(single, entry, seeds, count)

    return wide
