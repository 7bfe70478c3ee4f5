"""The benchmark programs get the static form, are right, and on Numba stay in compiled code."""

import inspect

import numpy as np
import pytest
import unseen
import wide
import workloads
from harness import verify

import adgen


def programs_in(*modules):
    return [pytest.param(module, name, id=name) for module in modules for name in module.SIZES]


def small_call(module, name):
    function = getattr(module, name)
    values = getattr(module, f"{name}_inputs")(np.random.default_rng(0), *module.SIZES[name][0])
    return function, dict(zip(inspect.signature(function).parameters, values, strict=False))


@pytest.mark.parametrize(("module", "name"), programs_in(workloads, wide))
@pytest.mark.parametrize("optimise", [True, False])
def test_static_form_is_right(module, name, optimise):
    function, args = small_call(module, name)
    assert verify(function, args, list(args)[:1], optimise=optimise) == "static"


@pytest.mark.sampled(10)
@pytest.mark.parametrize(("module", "name"), programs_in(workloads, wide, unseen))
def test_one_kernel_gives_the_gradient(module, name):
    function, args = small_call(module, name)
    compiled = adgen.value_and_grad(function, backend="numba")
    specialisation = compiled.specialisation(**args)
    assert specialisation.source.count("@kernel") == 1
    del specialisation.run.__globals__[f"{name}_b_numpy"]  # so that giving up is an error
    got, expected = (adgen.flatten(g(**args))[0] for g in (compiled, adgen.value_and_grad(function)))
    is_single = name in ("mlp", "attention", "denoiser")
    assert np.linalg.norm(got - expected) <= (1e-5 if is_single else 1e-11) * np.linalg.norm(expected)
