"""The one road from a function and its argument types to a derivative in the IR, and from there to text."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from adgen.analysis.reality import is_all_real
from adgen.analysis.traits import is_random
from adgen.autodiff.admission import (
    Admitted,
    CompositeIsActive,
    admit,
    check_apart,
    forward_aliases,
    original,
)
from adgen.autodiff.algebra import Algebra
from adgen.autodiff.saving import add_tapes
from adgen.backends.module import Module
from adgen.backends.python.shortcuts import ShortcutPrinter
from adgen.backends.python.statements import FunctionPrinter, Interface
from adgen.boundary import Boundary
from adgen.errors import NotStatic
from adgen.frontend.builder import Builder
from adgen.frontend.inputs import LiveInputs
from adgen.frontend.lowering import Lowering
from adgen.frontend.state import NeedsUnrolling, Raised
from adgen.frontend.values import ListValue, Value
from adgen.ir import intrinsics
from adgen.ir.nodes import Block, Function, Operand, Var, all_ops, variables, walk
from adgen.optimise.common import share_common
from adgen.optimise.copies import remove_copies
from adgen.optimise.dead_code import remove_dead_code
from adgen.optimise.guards import relax_constant_guards, relax_guards, silence_warnings, use_ieee_arithmetic
from adgen.optimise.in_place import update_in_place
from adgen.optimise.outer_products import gather_outer_products
from adgen.optimise.pushes import push_early
from adgen.optimise.rebinding import rebind_whole_updates
from adgen.optimise.retries import allow_retry
from adgen.optimise.simplify import simplify
from adgen.optimise.sinking import sink_temporaries
from adgen.optimise.stores import simplify_stores
from adgen.optimise.sums import distribute_sums
from adgen.request import Request
from adgen.structs import struct
from adgen.trees import Tree

Observer = Callable[[str, Function], None]


@struct
class Call:
    """A call to differentiate, in lowered values."""

    callee: Value
    args: list[Value]
    kwargs: dict[str, Value]
    named: dict[str, Value]  # the same arguments, by the names that the request uses
    inputs: LiveInputs
    all_real: bool = False  # inputs of unknown type are known not to be complex
    finish: Callable[[Value], Value] = lambda result: result


@struct
class Derived:
    function: Function
    admitted: Admitted
    result: Operand  # the function's own
    inputs: LiveInputs
    gives_up: bool = False  # if a loop makes no pass, or a list stays empty

    def has_effects(self) -> bool:
        called = {op.function for op in all_ops(self.function.body)}
        is_seen = not called.isdisjoint((print, setattr, intrinsics.call_method))
        return is_seen or any(map(is_random, called)) or bool(self.admitted.written)


def verify_in_tests(stage: str, function: Function) -> None:
    # Until the tapes are added, the reverse sweep reads variables that are out of its scope.
    if os.environ.get("ADGEN_VERIFY"):
        from adgen.ir.verifier import verify

        verify(function, scoped=stage.partition(":")[0] != "untaped")


def derive(make_call: Callable[[], Call], request: Request, observe: Observer = verify_in_tests) -> Derived:
    """Raises `NotStatic` if the function needs the general form. `observe` sees the IR after each stage."""
    reached: set[object] = set()
    lets_lists_grow = False
    try:
        while True:
            derivation = _Derivation(make_call(), request, observe)
            derivation.lowering.reached, derivation.lowering.lets_lists_grow = reached, lets_lists_grow
            try:
                derived = derivation.run()
                if not (derived.gives_up and derived.has_effects()):
                    return derived
                request = replace(request, may_give_up=False)
            except NeedsUnrolling as error:
                if lets_lists_grow or not isinstance(error.container, ListValue):
                    raise
                lets_lists_grow = True
            except CompositeIsActive as error:
                if error.span in reached:
                    raise
                reached.add(error.span)
            except (NotStatic, Raised):
                if not derivation.lowering.gives_up:
                    raise
                request = replace(request, may_give_up=False)
    except Raised:
        raise NotStatic("it always raises") from None
    except RecursionError:
        raise NotStatic("it is nested too deeply to inline") from None


def chosen_result(returned: Value, named: dict[str, Value], request: Request) -> tuple[Value, Value]:
    """The part of a lowered call's outcome that is differentiated, and the extras."""
    if isinstance(request.out, str):
        return named[request.out], None
    if request.out is not None:
        return tuple(named[name] for name in request.out), None
    if request.has_aux and (type(returned) is not tuple or len(returned) != 2):
        raise NotStatic("its result may not be a pair")
    return tuple(returned) if request.has_aux else (returned, None)


def _number_namesakes(inputs: list[Var]) -> None:
    """Each layer's `W` gets its number now, so that its derivative is named to match."""
    counts: Counter[str] = Counter()
    for var in inputs:
        counts[var.name] += 1
        if var.name and counts[var.name] > 1:
            var.name += f"{'_' * var.name[-1].isdigit()}{counts[var.name]}"


class _Derivation:
    def __init__(self, call: Call, request: Request, observe: Observer) -> None:
        self.call, self.request, self.observe = call, request, observe
        self.function = Function(getattr(call.callee, "name", "function"), Block(), call.inputs.paths)
        self.builder = Builder(self.function.body)
        self.lowering = Lowering(self.builder, call.inputs)
        self.lowering.order = (request.mode != "plain") + request.is_nested
        self.lowering.fuses, self.lowering.inputs_are_real = request.backend == "numba", call.all_real
        self.lowering.may_give_up = request.may_give_up
        if request.backend == "cupy":
            from adgen.backends.cupy.gaps import lacks

            self.lowering.backend_lacks = lacks
        self.algebra = Algebra(self.lowering)

    def run(self) -> Derived:
        request, function, body = self.request, self.function, self.function.body
        is_plain = request.mode == "plain"
        names = () if is_plain and not request.is_step else request.wrt_names
        trees = {name: Tree(self.lowering, self.call.named[name]) for name in names}
        wrt = [leaf for tree in trees.values() for _, leaf in tree.leaves()]
        result, extras = self._lower(wrt)
        returned = body.results[0]
        admitted = self._admit(wrt, returned)
        for var in () if is_plain else variables(returned):
            if var not in function.paths and (not var.named or var.name == "result"):
                var.name, var.named = "out", True
        _number_namesakes(list(dict.fromkeys([*function.paths, *variables(returned)])))
        with self.builder.using(derivative=True, origin=None, errstate=()):
            boundary = Boundary(self.algebra, function, request, trees, result)
            derivative = None if is_plain else boundary.differentiate(admitted)
            value = self._built(result, extras)
        body.params = list(function.paths)
        body.results = [{"plain": value, "pullback": derivative}.get(request.mode, (value, derivative))]
        self._optimise()
        derived = Derived(function, admitted, returned, self.call.inputs, self.lowering.gives_up)
        if request.takes_shortcuts and not request.is_step and not derived.has_effects():
            allow_retry(function)
            self.observe("taped:allow_retry", function)
        return derived

    def _lower(self, wrt: list[Var]) -> tuple[Tree, Tree]:
        """Gives the result that is differentiated, and any extras."""
        call, request, lowering, body = self.call, self.request, self.lowering, self.function.body
        lowering.varied.update(wrt)
        result, extras = call.finish(lowering.call(call.callee, call.args, call.kwargs)), None
        if request.mode != "plain":
            result, extras = chosen_result(result, call.named, request)
        trees = Tree(lowering, result), Tree(lowering, extras)
        if any(tree.holds_own_objects() for tree in trees):
            raise NotStatic("it returns an object")
        body.params, body.results = list(self.function.paths), [tree.operand(lowering) for tree in trees]
        for tree in trees:
            tree.forward_aliases()
        forward_aliases(body)
        if lowering.apart:
            check_apart(body, lowering.apart)
        if lowering.order > 1:
            from adgen.autodiff.squares import smooth_squares

            smooth_squares(body)
        remove_dead_code(self.function)
        self.observe("lowered", self.function)
        if request.optimise and not request.is_step:
            rebind_whole_updates(self.function)
            self.observe("untaped:rebind_whole_updates", self.function)
        return trees

    def _admit(self, wrt: list[Var], returned: Operand) -> Admitted:
        lowering, function = self.lowering, self.function
        admitted = admit(function.body, wrt, variables(returned))
        admitted.floating += map(original, lowering.floating)
        if not all(var in function.paths for var in admitted.floating):
            raise NotStatic("the dtype of an array that it stores into is known only at run time")
        lowering.all_real = is_all_real(function, inputs_are_real=self.call.all_real)
        if lowering.relies_on_real and not lowering.all_real:
            raise NotStatic("it has complex numbers, and an inner derivative whose types are not known")
        return admitted

    def _built(self, result: Tree, extras: Tree) -> Operand:
        made: dict[Value, Var] | None = None if self.request.is_step else {}
        value, extra = (tree.operand(self.lowering, made) for tree in (result, extras))
        return (value, extra) if self.request.has_aux and self.request.mode != "plain" else value

    def _end_fixed_points(self) -> None:
        from adgen.autodiff.convergence import add_convergence_tests

        if self.request.is_nested:
            raise NotStatic("the test that ends a fixed-point iteration would not see the outer derivative")
        add_convergence_tests(self.algebra, self.function.body)

    def _optimise(self) -> None:
        request, function = self.request, self.function

        def run(stage: str, *passes: Callable[[Function], None]) -> None:
            for each in passes:
                each(function)
                self.observe(f"{stage}:{each.__name__}", function)

        if any(getattr(node, "converges", False) for node in walk(function.body)):
            self._end_fixed_points()
        self.observe("untaped:differentiated", function)
        if request.optimise:
            run("untaped", simplify, remove_dead_code, share_common)
            if request.takes_shortcuts:
                run("untaped", distribute_sums)
            if request.is_step:  # it cannot see where its operands came from
                run("untaped", relax_constant_guards)
            else:
                run("untaped", relax_guards, remove_dead_code)
        else:  # a rule may refuse the derivative of a result that nothing reads
            run("untaped", remove_dead_code)
        add_tapes(function, fused=request.backend == "numba")
        self.observe("taped:add_tapes", function)
        if request.find_nan:  # no array may be reused, since its culprits are kept by its identity
            from adgen.autodiff.watching import watch_finiteness

            run("taped", watch_finiteness)
        elif request.optimise:
            run("taped", remove_copies)
            if request.takes_shortcuts:
                run("taped", gather_outer_products)
            if request.backend == "numpy":
                run("taped", simplify_stores, update_in_place, sink_temporaries, push_early)
        run("taped", use_ieee_arithmetic, *([silence_warnings] if request.mode != "pullback" else []))


def write_function(
    module: Module, derived: Derived, request: Request, interface: Interface
) -> dict[Var, str]:
    """Adds the derivative to a module, in its backend's language. On NumPy, gives each variable's name."""
    quotes = request.mode != "tangent"
    if request.backend == "numba" and not request.find_nan:
        from adgen.backends.numba import write_with_kernels

        write_with_kernels(module, derived.function, interface, quotes=quotes)
    elif request.backend == "cupy":
        from adgen.backends.cupy.printer import CupyPrinter

        printer = CupyPrinter(module, derived.function, interface, derived.admitted.written, request)
        module.functions.append(printer.definition())
    else:
        language = ShortcutPrinter if request.takes_shortcuts else FunctionPrinter
        written_by = language(module, derived.function, interface, quotes=quotes)
        module.functions.append(written_by.definition())
        return written_by.names
    return {}
