"""Times value-and-gradient in adgen beside its peers, interleaved in one process.

python benchmarks/measure.py [--engines plain,jax,numba] [--only heat,mlp] [--workloads FILE] [--json FILE]

Engines: `plain` (the function alone), adgen's `numpy` and `numba`, `hand` (derived by hand), and the peers
`jax` (jit), `torch` (eager), `inductor` (torch.compile, loop-free workloads only) and `autograd`.
Every engine's result is checked against JAX's, and after timing again on changed inputs. A peer runs a
workload with its own array module in place of `np`, or the rewrite in `<workloads>_<peer>.py` where there is
one. Peers get their inputs already converted, and compile time is reported apart. Parameters may be any nest
of lists, tuples, dicts and objects.
"""

import argparse
import contextlib
import importlib
import importlib.util
import json
import statistics
import sys
import time
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

PEERS = ("jax", "torch", "inductor", "autograd")
OURS = ("numpy", "numba")
SLOW_SECONDS = 1.0
Call = Callable[[], Any]


def has_derivative(leaf: Any) -> bool:
    return isinstance(leaf, float) or (hasattr(leaf, "dtype") and "float" in str(leaf.dtype))


def is_model(tree: Any) -> bool:
    return hasattr(tree, "__dict__") and not hasattr(tree, "dtype")


def flat(tree: Any) -> list[Any]:
    """The floats and float arrays of `tree`, in an order that its gradient shares."""
    if is_model(tree):
        return flat(vars(tree))
    if isinstance(tree, dict):
        return flat([tree[key] for key in sorted(tree)])
    if isinstance(tree, list | tuple):
        return [leaf for part in tree for leaf in flat(part)]
    return [tree] if has_derivative(tree) else []


def rebuilt(tree: Any, leaves: Iterator[Any], namespace: dict[str, Any]) -> Any:
    """`tree` with new leaves, in the order of `flat`, and with the classes that `namespace` defines."""
    if is_model(tree):
        model = object.__new__(namespace.get(type(tree).__name__, type(tree)))
        vars(model).update(rebuilt(vars(tree), leaves, namespace))
        return model
    if isinstance(tree, dict):
        return {key: rebuilt(tree[key], leaves, namespace) for key in sorted(tree)}
    if isinstance(tree, list | tuple):
        return type(tree)([rebuilt(part, leaves, namespace) for part in tree])
    return next(leaves) if has_derivative(tree) else tree


def by_leaves(function: Any, parameters: Any) -> Any:
    """`function`, taking `flat(parameters)` first, so that no peer has to know the classes."""
    return lambda leaves, *rest: function(rebuilt(parameters, iter(leaves), function.__globals__), *rest)


def converted(convert: Callable[[Any], Any], args: tuple) -> list[Any]:
    """The arguments for `by_leaves`, as a peer's arrays."""
    rest = [convert(arg) if isinstance(arg, np.ndarray) else arg for arg in args[1:]]
    return [[convert(leaf) for leaf in flat(args[0])], *rest]


def rewrite(module: types.ModuleType, name: str, engine: str) -> Any:
    twin = f"{module.__name__}_{engine}"
    return getattr(importlib.import_module(twin), name, None) if importlib.util.find_spec(twin) else None


def ported(module: types.ModuleType, name: str, peer: str, arrays: Any) -> Any:
    if function := rewrite(module, name, peer):
        return function
    twin = importlib.util.module_from_spec(module.__spec__)
    module.__spec__.loader.exec_module(twin)
    twin.np = arrays
    return getattr(twin, name)


def with_jax(module: types.ModuleType, name: str, args: tuple) -> Call:
    import jax

    jax.config.update("jax_enable_x64", True)
    static = [i for i, arg in enumerate(args) if isinstance(arg, int)]
    function = by_leaves(ported(module, name, "jax", jax.numpy), args[0])
    compiled = jax.jit(jax.value_and_grad(function), static_argnums=static)
    inputs = converted(jax.numpy.array, args)
    return lambda: jax.block_until_ready(compiled(*inputs))


def with_torch(module: types.ModuleType, name: str, args: tuple, compiled: bool = False) -> Call:
    import torch

    torch.set_default_dtype(torch.float64)
    extra = {
        "max": torch.amax,
        "maximum": lambda x, floor: torch.clamp(x, min=floor),
        "cross": torch.linalg.cross,
        "array": lambda items: torch.stack([torch.as_tensor(x) for x in items]),
    }
    torch.Tensor.copy = torch.Tensor.clone
    function = ported(module, name, "torch", types.SimpleNamespace(**vars(torch) | extra))
    namespace = function.__globals__
    if compiled:
        torch.compiler.reset()
        function = torch.compile(function, dynamic=False)
    leaves, *rest = converted(torch.tensor, args)
    parameters = [leaf.requires_grad_() for leaf in leaves]
    inputs = rebuilt(args[0], iter(parameters), namespace), *rest

    def call() -> Any:
        value = function(*inputs)
        return value.detach(), torch.autograd.grad(value, parameters)

    return call


def with_inductor(module: types.ModuleType, name: str, args: tuple) -> Call:
    if rewrite(module, name, "jax"):
        raise NotImplementedError("torch.compile would unroll the loop")
    return with_torch(module, name, args, compiled=True)


def with_hand(module: types.ModuleType, name: str, args: tuple) -> Call:
    if not (function := rewrite(module, name, "hand")):
        raise NotImplementedError("none was written")
    return lambda: function(*args)


def with_autograd(module: types.ModuleType, name: str, args: tuple) -> Call:
    import autograd
    import autograd.numpy

    function = ported(module, name, "autograd", autograd.numpy)
    if is_model(args[0]):
        function, args = by_leaves(function, args[0]), (flat(args[0]), *args[1:])
    derivative = autograd.value_and_grad(function)
    return lambda: derivative(*args)


def prepare(engine: str, module: types.ModuleType, name: str, args: tuple) -> Call:
    if engine in (*PEERS, "hand"):
        return globals()[f"with_{engine}"](module, name, args)
    function = getattr(module, name)
    if engine != "plain":
        import adgen

        function = adgen.value_and_grad(function, backend=engine)
    return lambda: function(*args)


def expect_agreement(result: Any, reference: Any) -> None:
    for got, want in zip(flat(result), flat(reference), strict=True):
        got, want = np.asarray(got), np.asarray(want)
        tolerance = 1e-4 if want.dtype == np.float32 else 1e-8
        if not np.linalg.norm(got - want) <= tolerance * np.linalg.norm(want):
            raise ValueError("its result differs from JAX's")


def seconds(call: Call, window: float) -> float:
    time.sleep(window)  # lets the previous engine's worker threads stop spinning
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < window:
        call()
        count += 1
    return elapsed / count


def measure(module: types.ModuleType, name: str, size: tuple, engines: list[str], rounds: int) -> dict:
    args = getattr(module, f"{name}_inputs")(np.random.default_rng(0), *size)
    row: dict[str, Any] = {"name": name, "size": size, "first": {}, "failed": {}}
    calls: dict[str, Call] = {}

    @contextlib.contextmanager
    def attempt(engine: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            row["failed"][engine] = f"{type(error).__name__}: {error}"[:120]
            calls.pop(engine, None)

    results = {}
    for engine in engines:
        if (engine, name, size) not in getattr(module, "TOO_SLOW", ()):
            with attempt(engine):
                start = time.perf_counter()
                calls[engine] = prepare(engine, module, name, args)
                results[engine] = calls[engine]()
                row["first"][engine] = time.perf_counter() - start
    reference = with_jax(module, name, args)()
    for engine in list(calls):
        with attempt(engine):
            expect_agreement(results[engine], reference[0] if engine == "plain" else reference)
    samples: dict[str, list[float]] = {engine: [] for engine in calls}
    for _ in range(rounds):
        for engine, call in calls.items():
            if not samples[engine] or samples[engine][0] < SLOW_SECONDS:
                samples[engine].append(seconds(call, 0.1))
    next(leaf for leaf in flat(args) if isinstance(leaf, np.ndarray))[...] *= 1.01
    if ours := calls.keys() & set(OURS):
        reference = with_jax(module, name, args)()
        for engine in ours:
            with attempt(engine):
                expect_agreement(calls[engine](), reference)
    row["seconds"] = {engine: statistics.median(samples[engine]) for engine in calls}
    return row


def speedups(rows: list[dict], engine: str, over: tuple[str, ...]) -> list[float]:
    """The fastest of `over` divided by `engine`, for each row that has both."""
    ratios = []
    for row in rows:
        others = [row["seconds"][other] for other in over if other in row["seconds"]]
        if others and engine in row["seconds"]:
            ratios.append(min(others) / row["seconds"][engine])
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", type=Path, default=Path(__file__).with_name("workloads.py"))
    parser.add_argument("--engines", default="plain,jax,torch,inductor,autograd,hand,numpy,numba")
    parser.add_argument("--only", default="")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    sys.path.insert(0, str(options.workloads.resolve().parent))
    module = importlib.import_module(options.workloads.stem)
    engines = options.engines.split(",")

    print(f"{'microseconds a call':22}" + "".join(f"{engine:>12}" for engine in engines))
    rows = []
    for name in options.only.split(",") if options.only else module.SIZES:
        for label, size in zip(("small", "large"), module.SIZES[name], strict=True):
            rows.append(row := measure(module, name, size, engines, options.rounds))
            times = [row["seconds"].get(engine) for engine in engines]
            cells = "".join(f"{t * 1e6:12.1f}" if t else f"{'-':>12}" for t in times)
            print(f"{name + ' ' + label:22}{cells}", flush=True)
            for engine, reason in row["failed"].items():
                if engine in OURS or not reason.startswith("NotImplementedError"):
                    print(f"    {engine}: {reason}")
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    comparisons = [("numpy", ("plain",)), ("numpy", ("torch",)), ("numpy", ("autograd",))]
    for engine, over in [*comparisons, ("hand", PEERS), ("numba", ("hand",)), ("numba", PEERS)]:
        for label, some in (("all", rows), ("large", rows[1::2])):
            if ratios := speedups(some, engine, over):
                figures = f"geomean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x"
                print(f"speed of {engine} over {'/'.join(over)}, {label} ({len(ratios)} rows): {figures}")
    if any(engine in row["failed"] for row in rows for engine in OURS):
        sys.exit("adgen failed on some rows, so the means above do not count")


if __name__ == "__main__":
    main()
