"""The other modes and forms beside the typed adjoint, on NumPy: `python benchmarks/overheads.py`."""

import inspect
import statistics
from functools import partial

import numpy as np
import wide
import workloads
from common import generated_adjoint, inputs, print_ratios, seconds
from measure import with_autograd

import adgen

HEADINGS = ["Workload", "Adjoint / plain", "Tangent / adjoint", "Untyped / typed", "General form / Autograd"]


def general_over_autograd(module, name, args):
    try:
        (peer := with_autograd(module, name, args))()
    except Exception:  # it has no stores, and lacks some functions
        return None
    general = adgen.value_and_grad(getattr(module, name), form="general")
    ours, theirs = seconds(partial(general, *args), peer)
    return ours / theirs


def ratios(module, name):
    function, args = getattr(module, name), inputs(module, name)
    seed = {f"{next(iter(inspect.signature(function).parameters))}_d": adgen.constant(args[0])}
    plain, adjoint, tangent, untyped = seconds(
        partial(function, *args),
        partial(adgen.adjoint(function), *args, out_b=1.0),  # each derivative is handed its seed
        partial(adgen.tangent(function), *args, **seed),
        partial(generated_adjoint(function), *args, out_b=1.0),
    )
    general = general_over_autograd(module, name, args)
    return f"`{name}`", adjoint / plain, tangent / adjoint, untyped / adjoint, general


def dispatch(name):
    """The time of a call whose generated code does nothing."""
    gradient, args = adgen.value_and_grad(getattr(workloads, name)), inputs(workloads, name)
    gradient.specialisation(*args).run = lambda *args: (None, None)
    return seconds(partial(gradient, *args))[0]


def swings(p, u, steps):
    """A time loop that keeps its states in a list."""
    states = [u]
    for _ in range(steps):
        u = u + 0.01 * np.array([u[1], -p[0] * np.sin(u[0]) - p[1] * u[1]])
        states.append(u)
    return np.sum(np.array(states) ** 2)


def growing_list():
    """The times of its gradient in the static and the general form, over that of the function."""
    args = np.array([9.8, 0.1]), np.array([1.0, 0.0]), 1000
    gradients = [adgen.value_and_grad(swings, form=form) for form in ("static", "general")]
    plain, static, general = seconds(*(partial(each, *args) for each in (swings, *gradients)))
    return static / plain, general / plain


def main():
    for module in (workloads, wide):
        title = f"Ratios of times on the small rows of `{module.__name__}.py`:"
        print_ratios(title, HEADINGS, (ratios(module, name) for name in module.SIZES))
    times = [1e6 * dispatch(name) for name in workloads.SIZES]
    print(
        f"\nCalling a derivative, beyond its generated code: "
        f"median {statistics.median(times):.1f} µs, worst {max(times):.1f} µs"
    )
    static, general = growing_list()
    print(f"A growing list, over the plain function: static form {static:.1f}, general form {general:.0f}")


if __name__ == "__main__":
    main()
