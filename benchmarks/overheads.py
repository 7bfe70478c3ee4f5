"""What surrounds a derivative: importing, compiling, dispatching, and the other modes, forms and ways in.

    python benchmarks/overheads.py

Times are minima, and ratios are geometric means over the small workloads.
"""

import contextlib
import inspect
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import workloads
from measure import with_autograd

import adgen
from adgen.cli import main as command

FIRST_CALL = """
import time, numpy as np, workloads{imports}
args = workloads.{name}_inputs(np.random.default_rng(0), *workloads.SIZES["{name}"][0])
start = time.perf_counter()
import adgen
imported = time.perf_counter()
adgen.value_and_grad(workloads.{name}, backend="{backend}")(*args)
print(imported - start, time.perf_counter() - imported)
"""


def seconds(call):
    call()
    count = max(1, int(0.01 / timeit.timeit(call, number=1)))
    return min(timeit.repeat(call, number=count, repeat=5)) / count


def first_call(name, backend, cache):
    imports = ", numba, scipy.linalg" if backend == "numba" else ""
    script = FIRST_CALL.format(name=name, backend=backend, imports=imports)
    environment = os.environ | {"ADGEN_CACHE_DIR": cache}
    done = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parent, env=environment)
    return tuple(map(float, done.split()))


def untyped_adjoint(name, folder):
    path = Path(folder, f"{name}_b.py")
    command(["adjoint", workloads.__file__, "-f", name, "-o", str(path)])
    exec(compile(path.read_text(), path, "exec"), namespace := {})
    return namespace[f"{name}_b"]


def ratios(name, folder):
    function = getattr(workloads, name)
    args = getattr(workloads, f"{name}_inputs")(np.random.default_rng(0), *workloads.SIZES[name][0])
    seed = {f"{next(iter(inspect.signature(function).parameters))}_d": adgen.constant(args[0])}
    adjoint, tangent, untyped = (
        adgen.adjoint(function),
        adgen.tangent(function),
        untyped_adjoint(name, folder),
    )
    general, gradient = adgen.value_and_grad(function, form="general"), adgen.value_and_grad(function)
    typed = seconds(lambda: adjoint(*args))
    found = {
        "tangent / adjoint": seconds(lambda: tangent(*args, **seed)) / typed,
        "untyped module / typed": seconds(lambda: untyped(*args)) / typed,
    }
    with contextlib.suppress(TypeError, ValueError):  # Autograd has no stores
        peer = seconds(with_autograd(workloads, name, args))
        found["general form / Autograd"] = seconds(lambda: general(*args)) / peer
    specialisation = gradient.specialisation(*args)
    specialisation.run = lambda *args: (None, None)
    return found, seconds(lambda: gradient(*args))


def main():
    with tempfile.TemporaryDirectory() as folder:
        rows, dispatch = zip(*(ratios(name, folder) for name in workloads.SIZES), strict=True)
        for label in rows[0]:
            values = [row[label] for row in rows if label in row]
            mean = statistics.geometric_mean(values)
            print(f"{label}: {mean:.2f}, worst {max(values):.2f} ({len(values)} rows)")
        print(
            f"dispatch: median {statistics.median(dispatch) * 1e6:.1f} us, worst {max(dispatch) * 1e6:.1f} us"
        )
        for label, backend in (("numpy", "numpy"), ("numba", "numba"), ("numba, from the cache", "numba")):
            imports, calls = zip(
                *(first_call(name, backend, folder) for name in workloads.SIZES), strict=True
            )
            print(f"first call on {label}: median {statistics.median(calls):.2f} s, worst {max(calls):.2f} s")
        print(f"import adgen: {min(imports) * 1e3:.0f} ms")


if __name__ == "__main__":
    main()
