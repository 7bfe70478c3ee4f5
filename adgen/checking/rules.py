"""Notes the calls that the user's own rules serve, so that each rule can be checked apart from the rest."""

import contextlib
import inspect
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from adgen.checking.subject import Derivatives, Subject, copied
from adgen.frontend.source import undecorated
from adgen.signatures import seed_names, title_of
from adgen.user_rules import Rule, rule_observer


@dataclass
class RuleCall:
    rule: Rule
    call: inspect.BoundArguments

    @property
    def title(self) -> str:
        title = f"the {self.rule.mode} rule for `{title_of(self.rule.function)}`"
        if code := getattr(self.rule.definition, "__code__", None):
            title += f" ({code.co_name}, {PurePath(code.co_filename).name}:{code.co_firstlineno})"
        return title

    def subject(self) -> Subject:
        """Only the mode that the rule was written for can be run."""
        rule, (seed,) = self.rule, seed_names("adjoint", (), list(self.rule.signature.parameters))

        def adjoint(*args: Any, **kwargs: Any) -> Any:
            out_b = kwargs.pop(seed)
            value, pullback = rule.definition(*args, **kwargs)
            return value, (pullback(out_b),) if isinstance(rule.wrt, str) else pullback(out_b)

        derivatives = Derivatives(rule.definition, rule.seeds, adjoint, seed)
        return Subject(undecorated(rule.function), self.call, rule.names, derivatives)


@contextlib.contextmanager
def noting_rule_calls() -> Iterator[list[RuleCall]]:
    """Keeps calls 1, 2, 4, 8 and so on of each rule: few, yet from all parts of a long run."""
    calls: list[RuleCall] = []
    counts: Counter[int] = Counter()

    def note(rule: Rule, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        counts[id(rule)] += 1
        if counts[id(rule)].bit_count() == 1:
            args, kwargs = copied((args, kwargs))
            call = rule.signature.bind(*args, **kwargs)
            if not call.arguments.keys() >= set(rule.names):
                call.apply_defaults()
            calls.append(RuleCall(rule, call))

    token = rule_observer.set(note)
    try:
        yield calls
    finally:
        rule_observer.reset(token)
