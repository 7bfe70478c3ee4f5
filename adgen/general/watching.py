"""The NaN finder in the general form: the two modes, with a test after each thing that they do."""

from collections.abc import Iterable, Sequence
from typing import Any

from adgen.autodiff.watching import describe
from adgen.general.arrays import fault_here
from adgen.general.modes import Adopt, Backward, Forward
from adgen.general.shadows import Shadow
from adgen.general.steps import Step
from adgen.runtime.finiteness import blame, culprits_of, not_finite, require_finite, watch, watch_store


class _Place:
    """The user's operation that is now running. Its name is worked out only if it is blamed."""

    def __init__(self, derivative: bool) -> None:
        self.fault, self.derivative = fault_here(""), derivative

    def __str__(self) -> str:
        return describe(self.fault().chain, self.derivative) or "a library call's result"


def _contents(shadows: Iterable[Shadow | None]) -> list[Any]:
    return [shadow and shadow.peek() for shadow in shadows]


class Watcher:
    def __init__(self) -> None:
        super().__init__()
        self.culprits: dict[int, Any] = {}

    def require_finite(self, shadows: Iterable[Shadow | None]) -> None:
        require_finite(self.culprits, _contents(shadows))

    def _watching(self, adopt: Adopt, leaves: list[Any], made: list[Shadow | None], bad: list[Any]) -> Adopt:
        """Also collects the results' shadows in `made`, and the values that are not finite in `bad`."""

        def watched(step: Step, value: Any) -> tuple[Any, list[Shadow | None]]:
            value, results = adopt(step, value)
            watch(self.culprits, _Place(derivative=False), value, leaves)
            made.extend(results)
            bad.extend(not_finite((leaves, value)))
            return value, results

        return watched


class WatchedForward(Watcher, Forward):
    def step(self, step: Step, leaves: list[Any], sources: Sequence[Shadow], adopt: Adopt) -> Any:
        results: list[Shadow | None] = []
        bad: list[Any] = []
        value = super().step(step, leaves, sources, self._watching(adopt, leaves, results, bad))
        watch(self.culprits, _Place(True), _contents(results), [_contents(sources), bad], derivative=True)
        return value

    def read(self, source: Shadow, index: Any, result: Shadow) -> None:
        super().read(source, index, result)
        watch(self.culprits, _Place(True), result.peek(), source.peek(), derivative=True)

    def store(self, target: Shadow, index: Any, source: Shadow | None, value: Any, adds: bool) -> None:
        super().store(target, index, source, value, adds)
        watch_store(self.culprits, _Place(True), target.get(), index, _contents([source]), derivative=True)


class WatchedBackward(Watcher, Backward):
    """Each entry of the tape is wrapped in one that tests the adjoints which it adds to."""

    takes_checkpoints = False  # the culprits are known by their identity

    def step(self, step: Step, leaves: list[Any], sources: Sequence[Shadow], adopt: Adopt) -> Any:
        results: list[Shadow | None] = []
        bad: list[Any] = []
        value = super().step(step, leaves, sources, self._watching(adopt, leaves, results, bad))
        self.tape.append((self._reverse, self.tape.pop(), _Place(True), sources, results, bad))
        return value

    def read(self, source: Shadow, index: Any, result: Shadow) -> None:
        super().read(source, index, result)
        self.tape.append((self._move, self.tape.pop(), _Place(True), source, result))

    def store(self, target: Shadow, index: Any, source: Shadow | None, value: Any, adds: bool) -> None:
        super().store(target, index, source, value, adds)
        self.tape.append((self._move, self.tape.pop(), _Place(True), source, target))

    def _reverse(
        self, entry: Any, place: _Place, sources: Sequence[Shadow], results: list[Shadow | None], bad: Any
    ) -> None:
        # The reverse of a store clears the adjoint that it reads, so the culprits are looked up first.
        earlier = [culprits_of(self.culprits, [_contents([*results, source]), bad]) for source in sources]
        reverse, *operands = entry
        reverse(*operands)
        for source, found in zip(sources, earlier, strict=True):
            for x in not_finite(source.peek()):
                blame(self.culprits, place, x, found, derivative=True)

    def _move(self, entry: Any, place: _Place, source: Shadow | None, result: Shadow) -> None:
        """Moving elements makes no culprit, so while there is none, whole arrays need no search."""
        self._reverse(entry, place, [source] if source and self.culprits else [], [result], [])
