"""Peak memory beside the peers, and growth over many calls: `python benchmarks/memory.py`. Linux only.

Each figure comes from a process of its own, which has already run the small size and holds its inputs.
"""

import contextlib
import ctypes
import gc
import multiprocessing
import re
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import workloads
from common import LARGE, inputs, print_table
from measure import OURS, prepare

import adgen

PEERS = ("jax", "torch", "autograd")
CALLS = 1000
GENERAL_ROWS = ("regression", "softmax", "mlp", "rosenbrock", "mixture", "cluster", "process")  # no loops


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())[1]) / 1024


def settled_megabytes():
    """The resident size with all free memory handed back. The peak starts again from it."""
    gc.collect()
    with contextlib.suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return megabytes("VmRSS")


def compile_only(kernel, *args):
    kernel.compile(tuple(map(kernel.typeof_pyval, (np.empty(2, np.int64), *args))))
    raise StopIteration


def our_call(engine, name, args):
    """Compiled for these arguments, and not yet run on them."""
    options = {"form": "general"} if engine == "general" else {"backend": engine}
    derivative = adgen.value_and_grad(getattr(workloads, name), **options)
    derivative(*inputs(workloads, name))
    found = derivative.specialisation(*args)
    if engine == "numba":  # the small size may have had a kernel of its own, for its short rows
        with (
            mock.patch.dict(found.run.__globals__, run_kernel=compile_only),
            contextlib.suppress(StopIteration),
        ):
            derivative(*args)
    return partial(derivative, *args)


def peer_call(engine, name, args):
    """None if the peer cannot run this program."""
    if (engine, name, workloads.SIZES[name][LARGE]) in workloads.TOO_SLOW:
        return None
    try:
        prepare(engine, workloads, name, inputs(workloads, name))()
    except Exception:
        return None
    return prepare(engine, workloads, name, args)


def peak(engine, name):
    args = inputs(workloads, name, LARGE)
    if not (call := (our_call if engine in OURS else peer_call)(engine, name, args)):
        return None
    before = settled_megabytes()
    call()
    return megabytes("VmHWM") - before


def growth(engine, name):
    call = our_call(engine, name, inputs(workloads, name))
    for _ in range(20):
        call()
    before = settled_megabytes()
    for _ in range(CALLS):
        call()
    return settled_megabytes() - before


def peak_row(pool, name):
    found = pool.starmap(peak, [(engine, name) for engine in (*OURS, *PEERS)], chunksize=1)
    return f"`{name}`", *found


def growth_row(pool, engine):
    names = GENERAL_ROWS if engine == "general" else workloads.SIZES
    return f"`{engine}`", max(pool.starmap(growth, [(engine, name) for name in names], chunksize=1))


def main():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["adgen.api", "numba", "scipy.linalg", *PEERS])
    with context.Pool(2, maxtasksperchild=1) as pool:
        headings = ["Workload", "`numpy`", "`numba`", "JAX", "PyTorch", "Autograd"]
        title = "Peak megabytes of a call on the large rows, beyond its inputs. JAX's include compiling:"
        print_table(title, headings, (peak_row(pool, name) for name in workloads.SIZES))
        title = f"Growth over {CALLS:,} calls on the small rows:"
        rows = (growth_row(pool, engine) for engine in (*OURS, "general"))
        print_table(title, ["Backend or form", "Most megabytes"], rows)


if __name__ == "__main__":
    main()
