"""What the compiler decided for a static derivative, in words, for `adgen show` and for notebooks."""

import re
from collections.abc import Iterable, Mapping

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


def _saved(body: Block, own: set[Var]) -> dict[str, list[Var]]:
    """What the reverse sweep reads, by where it is held. `own` has the values of the user's statements."""
    ops = list(all_ops(body))
    taped = [var for push in ops if push.function is intrinsics.push for var in variables(push.args[1:])]
    primal = own | set(body.params)
    copied = [
        op.out
        for op in ops
        if op.function is helpers.snapshot and op.args[0] in primal and not op.context.origin
        if op.out.name.endswith("_old") or not op.out.name  # any other is a derivative being delivered
    ]
    outer = {out for node in body.nodes for out in node.outs} & own
    reverse = [op for op in ops if op.context.derivative and op.context.origin]
    outlines = {var: op.args[0] for var in taped if (op := made_by(var, helpers.outline))}
    return {
        "on the tape, for the reverse of a loop or branch": [var for var in taped if var not in outlines],
        "on the tape, but only the shape": list(outlines.values()),
        "copied before a store overwrites it": copied,
        "kept in a variable for the reverse sweep": [
            var for op in reverse for var in traits.values_read(op) if var in outer
        ],
    }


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


def _active(derived: Derived, own: list[Var]) -> list[str]:
    paths, active = derived.function.paths, derived.admitted.active
    names = [paths[var] for var in paths if var in active]
    names += [var.name for var in own if var.named and var in active]
    return [", ".join(_distinct(names)) or "nothing: the result does not depend on `wrt`"]


def _listed(groups: dict[str, list[Var]], printed: Mapping[Var, str]) -> list[str]:
    """What the printer gave no name, such as a length, is not held anywhere."""
    spelt = {
        why: _distinct(printed.get(var) or _spelling(var) for var in group if var in printed or not printed)
        for why, group in groups.items()
    }
    return [f"{', '.join(names)}: {why}" for why, names in spelt.items() if names] or ["nothing"]


def write_explained(module: Module, derived: Derived, request: Request, interface: Interface) -> Facts:
    """`write_function`, with an account of it. A backend rewrites the IR, so that cannot wait for later."""
    body, facts = derived.function.body, {}
    own = [out for node in walk(body) if not node.context.derivative for out in node.outs]
    if request.mode != "plain":  # plain code is made of several sweeps, and each has its own
        facts["active"] = _active(derived, own)
    saved = None if request.mode in ("plain", "tangent") else _saved(body, set(own))
    printed = write_function(module, derived, request, interface)
    if facts:
        facts["saved"] = _listed(saved, printed) if saved else ["nothing, as in any tangent"]
    if request.backend == "numba" and not request.find_nan:
        facts |= _outside_kernels(derived.function.body, module, interface.name)
    return facts
