"""Higher derivatives through users' rules: the outer trace follows the rule's own code, as it runs again."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from adgen.composing.rule_parts import Part, adjoint_part, filled, floats_in, tangent_part, with_no_extras
from adgen.general.calls import CallTrace
from adgen.general.hooks import combination, detached, quietly
from adgen.general.plumbing import TRANSPARENT
from adgen.general.recording import record
from adgen.general.surroundings import Surroundings
from adgen.runtime import helpers
from adgen.structures import follow

if TYPE_CHECKING:
    from adgen.user_rules import RuleCall

TRANSPARENT.update((follow, filled))


def _zeros(values: Any) -> list[Any]:
    return [helpers.copy_like(np.zeros(np.shape(x)), x) for x in values]


class RuleReplay:
    """A call that `trace` records. Its playback calls `values` first, and then `linear` for each sweep."""

    def __init__(self, trace: CallTrace, call: RuleCall, before: Surroundings, value: Any) -> None:
        self.call, self.before = call, before
        self.value = filled(value, map(detached, floats_in(value).values()))
        self.inputs = list(map(detached, call.inputs.values()))
        self.moving = [i for i, x in enumerate(call.inputs.values()) if trace.shadows.find(x) is not None]

    @contextlib.contextmanager
    def _again(self) -> Iterator[None]:
        with self.before.revisited(), quietly():
            random_state = self.before.random_state()
            yield
            if self.before.random_state() != random_state:
                self.call.refuse("draws random numbers, so it has no higher derivatives")

    def _arguments(self, outer: CallTrace) -> Any:
        return self.call.arguments_with([outer.call_rule(helpers.snapshot, x) for x in self.inputs])

    def values(self, outer: CallTrace, moved: list[Any]) -> list[Any]:
        """`moved` has each moving input as the outer trace knows it, or None if it does not."""
        for i, x in zip(self.moving, moved, strict=True):
            if x is not None:
                self.inputs[i] = combination(outer, [1], [x], self.inputs[i], is_exact=True)
        args, kwargs = self._arguments(outer)
        with self._again():
            results = list(floats_in(outer.callee(self.call.rule.function)(*args, **kwargs)).values())
        pairs = zip(results, floats_in(self.value).values(), strict=True)
        if not all(np.allclose(new, old, equal_nan=True) for new, old in pairs):
            self.call.refuse("gives another value when it runs again, so it has no higher derivatives")
        return results

    def _part(self, outer: CallTrace, mode: str) -> Part:
        call, arguments = self.call.alike[mode], self._arguments(outer)
        rule = call.rule
        if mode == "tangent":
            return tangent_part(rule.definition, arguments, rule.seeds, call.wrt, floats_in(self.value))
        return adjoint_part(
            rule.definition, arguments, not isinstance(rule.wrt, str), self.value, call.inputs
        )

    def _swept(self, outer: CallTrace, mode: str, seeds: list[Any]) -> list[Any]:
        with self._again():
            if mode in self.call.alike:
                return list(outer.callee(self._part(outer, mode))(seeds))
            other = with_no_extras(self._part(outer, "adjoint" if mode == "tangent" else "tangent"))
            origin = _zeros(floats_in(self.value).values() if mode == "tangent" else self.inputs)
            *_, transpose = record(outer, other, origin)
            return list(transpose(seeds, None))

    def linear(self, outer: CallTrace, seeds: list[Any], *, transposed: bool) -> list[Any]:
        """The step's tangent map or its transpose. An adjoint rule works with the conjugates of that."""
        if transposed:
            conjugate = outer.callee(np.conj)
            gradients = self._swept(outer, "adjoint", list(map(conjugate, seeds)))
            return [conjugate(gradients[i]) for i in self.moving]
        tangents = _zeros(self.inputs)
        for i, seed in zip(self.moving, seeds, strict=True):
            tangents[i] = outer.call_rule(helpers.snapshot, seed)
        return self._swept(outer, "tangent", tangents)
