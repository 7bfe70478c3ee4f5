"""What the compiler decided for a static derivative, in words, for `adgen show` and for notebooks."""

import re
from collections.abc import Iterable

from adgen.analysis import traits
from adgen.backends.module import Module
from adgen.backends.python.statements import Interface
from adgen.ir import intrinsics
from adgen.ir.nodes import Block, Var, all_ops, made_by, variables, walk
from adgen.pipeline import Derived, write_function
from adgen.request import Request
from adgen.runtime import helpers

Facts = dict[str, list[str]]  # by heading
_CALLED = r"(?<![\w.])(?<!def )(?!np\.errstate|as_kernel_value)([\w.]+)\("


def _distinct(entries: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(entries))


def _spelling(var: Var) -> str:
    origin = var.op and var.op.context.origin
    return var.name or (f"a temporary of line {origin.statement.lineno}" if origin else "a temporary")


def _saved(body: Block, own: set[Var]) -> list[str]:
    """`own` holds the values that the user's statements make."""
    ops = list(all_ops(body))
    taped = [
        f"the shape of {_spelling(op.args[0])}" if (op := made_by(var, helpers.outline)) else _spelling(var)
        for push in ops
        if push.function is intrinsics.push
        for var in variables(push.args[1:])
    ]
    primal = own | set(body.params)
    copied = [
        op.out.name or _spelling(op.args[0])
        for op in ops
        if op.function is helpers.snapshot and op.args[0] in primal and not op.context.origin
        if op.out.name.endswith("_old") or not op.out.name  # any other is a derivative being delivered
    ]
    outer = {out for node in body.nodes for out in node.outs} & own
    reverse = [op for op in ops if op.context.derivative and op.context.origin]
    kept = [_spelling(var) for op in reverse for var in traits.values_read(op) if var in outer]
    groups = {
        "on the tape, for the reverse of a loop or branch": taped,
        "copied before a store overwrites it": copied,
        "kept in a variable for the reverse sweep": kept,
    }
    return [f"{', '.join(_distinct(names))}: {why}" for why, names in groups.items() if names] or ["nothing"]


def _outside_kernels(body: Block, module: Module, name: str) -> Facts:
    """To be called once the kernels have taken the place of their statements."""
    count = len(module.kernels)
    left = [
        op.context.origin.quote() + "  (its derivative)" * op.context.derivative
        for op in all_ops(body)
        if op.context.origin and not isinstance(op.function, intrinsics.Generated)
    ]
    callbacks = [
        f"{', '.join(_distinct(re.findall(_CALLED, text))) or 'one operation'}, in {match[1]}"
        for text in module.functions
        if (match := re.match(rf"def ({name}_call\d*)\(", text))
    ]
    return {
        "compiled": [f"{count or 'no'} kernel{'s' * (count != 1)}"],
        "in NumPy": _distinct(left) or ["only the checks of the arguments, and the delivery of the results"],
        **({"called back": callbacks} if callbacks else {}),
    }


def _of_the_sweeps(derived: Derived, request: Request) -> Facts:
    body, paths = derived.function.body, derived.function.paths
    own = [out for node in walk(body) if not node.context.derivative for out in node.outs]
    active = [paths[var] for var in paths if var in derived.admitted.active]
    active += [var.name for var in own if var.named and var in derived.admitted.active]
    return {
        "active": [", ".join(_distinct(active)) or "nothing: the result does not depend on `wrt`"],
        "saved": ["nothing, as in any tangent"] if request.mode == "tangent" else _saved(body, set(own)),
    }


def write_explained(module: Module, derived: Derived, request: Request, interface: Interface) -> Facts:
    """`write_function`, with an account of it. A backend rewrites the IR, so that cannot wait for later."""
    # Plain code is made of several sweeps, and each has its own.
    facts = {} if request.mode == "plain" else _of_the_sweeps(derived, request)
    write_function(module, derived, request, interface)
    if request.backend == "numba" and not request.find_nan:
        facts |= _outside_kernels(derived.function.body, module, interface.name)
    return facts
