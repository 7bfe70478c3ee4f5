"""Picks the functions to differentiate, with their `wrt`, `out` and types."""

import ast
import re
from dataclasses import dataclass
from typing import Any

from adgen.errors import DifferentiationError, Location
from adgen.frontend import syntax
from adgen.frontend.source import FunctionNode
from adgen.modules import type_specs
from adgen.modules.files import UserModule
from adgen.modules.options import Options, unknown_name
from adgen.modules.type_specs import Spec
from adgen.request import Request
from adgen.signatures import seed_names
from adgen.specialise import SUFFIXES

Definition = FunctionNode | ast.AsyncFunctionDef


@dataclass
class Target:
    name: str  # `function` or `Class.method`
    node: FunctionNode
    location: Location
    parameters: list[ast.arg]
    request: Request
    specs: dict[str, Spec]
    options: Options

    @property
    def derivative_name(self) -> str:
        return self.name.replace(".", "_") + SUFFIXES.get(self.options.mode, f"_{self.options.mode}")

    @property
    def parameter_names(self) -> list[str]:
        return [parameter.arg for parameter in self.parameters]


def definitions(body: list[ast.stmt], prefix: str = "") -> dict[str, Definition]:
    """The functions and methods of a module, by qualified name and in order."""
    found: dict[str, Definition] = {}
    statements = [node for node in syntax.own_nodes(body) if isinstance(node, ast.stmt)]
    for node in sorted(statements, key=lambda statement: statement.lineno):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            found[prefix + node.name] = node
        elif isinstance(node, ast.ClassDef):
            found |= definitions(node.body, f"{prefix}{node.name}.")
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Lambda):
            found |= {prefix + name.id: node.value for name in node.targets if isinstance(name, ast.Name)}
    return found


def parameters_of(node: Definition) -> list[ast.arg]:
    """A class method is bound, so its first parameter is not the caller's to give."""
    is_bound = any(ast.unparse(each) == "classmethod" for each in getattr(node, "decorator_list", ()))
    return syntax.parameters(node)[is_bound:]  # type: ignore[arg-type]


def _one_or_many(names: tuple[str, ...]) -> Any:
    return names[0] if len(names) == 1 else names or None


def make_target(module: UserModule, name: str, node: Definition, options: Options, sample: Any) -> Target:
    """`sample` holds example arguments, as a tuple or by name."""
    location = module.source.locate(node, name)
    if isinstance(node, ast.AsyncFunctionDef):
        remedy = "Move the arithmetic into a plain function."
        raise DifferentiationError(f"cannot differentiate `{name}`: it is `async`", remedy, [location])
    if syntax.summarise(node).is_generator:
        remedy = "Differentiate a function that collects its items."
        raise DifferentiationError(f"cannot differentiate `{name}`: it is a generator", remedy, [location])
    parameters = parameters_of(node)
    if not parameters:
        raise DifferentiationError(f"`{name}` has no parameters to differentiate by", chain=[location])
    names = [parameter.arg for parameter in parameters]
    counted = names[1:] if names[0] == "self" and len(names) > 1 else names
    wrt = options.wrt or (counted[0],)
    for chosen in (*wrt, *options.out):
        if chosen not in names:
            raise unknown_name(
                f"{location.filename}:{location.line}: `{name}` has no parameter", chosen, names
            )
    _refuse_eval(module, name, node, set(wrt))
    seeds, backend = seed_names(options.mode, wrt, names), options.backend or "numpy"
    request = Request(
        options.mode if options.mode in ("adjoint", "tangent") and not options.vector else "plain",
        _one_or_many(wrt),
        seeds,
        _one_or_many(options.out),
        has_aux=options.has_aux,
        backend=backend,
        may_give_up=backend == "numba",  # whose kernels need the types
        find_nan=options.find_nan,
    )
    if isinstance(sample, tuple):
        sample = dict(zip(names if len(sample) == len(names) else counted, sample, strict=False))
    specs = {parameter.arg: type_specs.from_annotation(parameter.annotation) for parameter in parameters}
    specs |= {key: type_specs.from_value(value) for key, value in sample.items()}
    specs |= dict(map(type_specs.from_option, options.types))
    single = [
        parameter.arg for parameter in parameters if parameter not in (node.args.vararg, node.args.kwarg)
    ]
    for key, default in syntax.default_nodes(node).items():
        if isinstance(default, ast.Constant) and default.value is None:
            single.remove(key)  # it may be left out, whatever its type
    specs = {key: specs[key] for key in single if specs[key] is not None}
    if backend == "numba" and not options.example and (bare := [key for key in wrt if key not in specs]):
        remedy = f"Annotate it, or pass --type '{bare[0]}=float64[:]' or --example FUNC."
        raise DifferentiationError(f"Numba needs types, and `{bare[0]}` has none", remedy, [location])
    return Target(name, node, location, parameters, request, specs, options)


def _refuse_eval(module: UserModule, name: str, node: FunctionNode, varied: set[str]) -> None:
    """Refuses early what is plain from the text. The rest is found when the derivative runs."""
    nodes = list(syntax.own_nodes(syntax.body_of(node)))
    hidden = {*syntax.summarise(node).locals, *module.bindings.bound}
    calls = [
        call
        for call in nodes
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") in {"eval", "exec"} - hidden
    ]
    if not calls:
        return

    def mentions_varied(part: ast.AST) -> bool:
        return not varied.isdisjoint(re.findall(r"\w+", ast.unparse(part)))

    assignments = [each for each in nodes if isinstance(each, ast.Assign | ast.AugAssign)]
    for assignment in sorted(assignments, key=lambda each: each.lineno):
        if mentions_varied(assignment.value):
            varied = varied | syntax.bound_names([assignment])
    for call in filter(mentions_varied, calls):
        cause = f"cannot differentiate `{ast.unparse(call.func)}`: its code is known only at run time"
        raise DifferentiationError(cause, "Write the code out.", [module.source.locate(call, name)])
