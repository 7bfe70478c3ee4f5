"""The first call of a derivative in a new process: `python benchmarks/first_call.py`.

Python's bytecode cache is on and warm, as it is for an installed package.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import workloads
from common import CLOCK, print_table

SCRIPT = """
import time, common, workloads{imports}
args = common.inputs(workloads, "{name}")
start = time.{clock}()
import adgen
imported = time.{clock}()
adgen.value_and_grad(workloads.{name}, backend="{backend}")(*args)
print(imported - start, time.{clock}() - imported)
"""


def run(name, backend, cache):
    """The seconds that `import adgen` took, and then the first call."""
    imports = ", numba, scipy.linalg" if backend == "numba" else ""
    script = SCRIPT.format(name=name, backend=backend, imports=imports, clock=CLOCK.__name__)
    environment = os.environ | {"ADGEN_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=Path(__file__).parent, env=environment
    )
    return tuple(map(float, output.split()))


def summary(label, times):
    return label, 1e3 * statistics.median(times), 1e3 * max(times)


def rows(cache):
    imports, calls = zip(*(run(name, "numpy", cache) for name in workloads.SIZES), strict=True)
    yield summary("`import adgen`, beyond NumPy", imports)
    yield summary("First call on `numpy`", calls)
    for label in ("First call on `numba`, beyond importing Numba and SciPy", "The same from the disk cache"):
        yield summary(label, [run(name, "numba", cache)[1] for name in workloads.SIZES])


def main():
    with tempfile.TemporaryDirectory() as cache:
        run("regression", "numba", cache)  # writes the bytecode
    with tempfile.TemporaryDirectory() as cache:
        print_table(
            "Milliseconds, over the twelve small workloads:", ["What", "Median", "Worst"], rows(cache)
        )


if __name__ == "__main__":
    main()
