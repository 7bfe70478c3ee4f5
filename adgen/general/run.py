"""One call in the general form: marks `wrt`, runs the function under a trace, and collects the derivative."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from adgen.errors import DifferentiationError, misshapen_seed
from adgen.frontend.inputs import is_array, is_device_array
from adgen.general.calls import CallTrace
from adgen.general.marking import Marking
from adgen.general.modes import Backward, Forward
from adgen.general.watching import WatchedBackward, WatchedForward, Watcher
from adgen.request import Request
from adgen.runtime import helpers
from adgen.structures import check_pattern, follow, is_float, is_sparse, leaves, map_tree


class _Leaf:
    """Holds the place of a leaf in the structure that an argument had on entry."""

    def __init__(self, trace: CallTrace, value: Any) -> None:
        self.helpers = trace.helpers
        self.like, self.shadow = self.helpers.outline(value), trace.shadows.find(value)

    def derivative(self) -> Any:
        found = self.shadow and self.shadow.peek()
        own = self.helpers if is_device_array(self.like) or is_device_array(found) else helpers
        if found is None and is_array(self.like):
            return own.zeros_for(self.like)
        return own.copy_like(0.0 if found is None else found, self.like)


def _outline(trace: CallTrace, tree: Any) -> Any:
    return map_tree(lambda x, _: _Leaf(trace, x) if is_float(x) else None, tree, {})


def _derivatives(outline: Any, mode: Forward | Backward) -> Any:
    if isinstance(mode, Watcher):
        mode.require_finite(leaf.shadow for leaf in leaves(outline) if leaf)
    return map_tree(lambda leaf, _: leaf and leaf.derivative(), outline, {})


def _seed_leaf(trace: CallTrace, x: Any, seed: Any) -> None:
    term, shadow = trace.helpers.check_seed(seed, x), trace.shadows.find(x)
    if shadow is not None:
        shadow.add(term)


def _seed(trace: CallTrace, tree: Any, seed: Any) -> None:
    def part(route: tuple[Any, ...]) -> Any:
        try:
            return follow(seed, route)
        except (TypeError, LookupError, AttributeError):
            raise misshapen_seed(f"the part at {list(route)}") from None

    def add(x: Any, route: tuple[Any, ...]) -> None:
        if route[-1:] == ("data",) and is_sparse(matrix := follow(tree, route[:-1])):
            check_pattern(part(route[:-1]), matrix)
        if is_float(x):
            _seed_leaf(trace, x, part(route))

    map_tree(add, tree, {})


def result_of(value: Any, marked: dict[str, Any], request: Request) -> tuple[Any, Any]:
    """The value that the caller gets, and the part of it that is differentiated."""
    if isinstance(request.out, str):
        value = marked[request.out]
    elif request.out is not None:
        value = tuple(marked[name] for name in request.out)
    elif request.has_aux:
        if not isinstance(value, tuple | list) or len(value) != 2:
            raise TypeError("with has_aux, the function must return a pair: (value, extras)")
        return value, value[0]
    return value, value


def check_known(trace: CallTrace, result: Any) -> None:
    if fault := trace.fault_in(result):
        raise fault()
    for x in () if is_float(result) else leaves(result):
        if isinstance(x, Iterator) or (not (is_float(x) or is_device_array(x)) and trace.holds_active(x)):
            cause = f"cannot differentiate a result that is a {type(x).__name__}"
            raise DifferentiationError(cause, "Return numbers or arrays.")


def run_general(
    function: Callable[..., Any],
    named: dict[str, Any],
    as_call: Callable[[Sequence[Any]], tuple[list[Any], dict[str, Any]]],
    request: Request,
    seeds: Sequence[Any],
) -> Any:
    if request.backend == "cupy":
        from adgen.general.device.trace import new_device_trace

        with (on_device := new_device_trace(request)).ledger.kept():
            return _run(on_device, function, named, as_call, request, seeds)
    forward, backward = (WatchedForward, WatchedBackward) if request.find_nan else (Forward, Backward)
    trace = CallTrace(forward() if request.mode == "tangent" else backward())
    return _run(trace, function, named, as_call, request, seeds)


def _run(
    trace: CallTrace,
    function: Callable[..., Any],
    named: dict[str, Any],
    as_call: Callable[[Sequence[Any]], tuple[list[Any], dict[str, Any]]],
    request: Request,
    seeds: Sequence[Any],
) -> Any:
    mode = trace.mode
    if request.backend != "cupy" and not request.find_nan:
        trace.root = function
    with Marking(trace, named, request.wrt_names) as (marked, inputs):
        trace.note_outside(function, marked)
        wrt = [marked[name] for name in request.wrt_names]
        if isinstance(mode, Forward):
            _seed(trace, tuple(wrt), seeds)
        else:
            outline = _outline(trace, wrt[0] if isinstance(request.wrt, str) else tuple(wrt))
        args, kwargs = as_call(list(marked.values()))
        try:
            value, result = result_of(trace.callee(function)(*args, **kwargs), marked, request)
        except RecursionError as error:
            remedy = "adgen needs some 50 frames of its own: raise `sys.setrecursionlimit`, or use a loop."
            raise DifferentiationError("its calls are nested too deeply", remedy) from error
        finally:
            if trace.refusal:
                raise trace.refusal from None
        check_known(trace, result)
        if isinstance(mode, Forward):
            derivative = (
                0.0 if isinstance(result, int | np.integer) else _derivatives(_outline(trace, result), mode)
            )
        elif isinstance(result, float):  # the usual case has no structure to walk or check
            _seed_leaf(trace, result, seeds[0] if seeds else 1.0)
        else:
            if request.mode == "gradient":
                helpers.check_scalar(result)
            _seed(trace, result, seeds[0] if seeds else 1.0)
    if isinstance(mode, Backward):
        try:
            mode.sweep()
        except NotImplementedError as error:
            raise DifferentiationError(str(error)) from error
        derivative = _derivatives(outline, mode)
    inputs.release()
    return inputs.restored(value), derivative
