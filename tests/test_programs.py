"""Whole programs, as people write them.

A case is a function `f`, and `f_case(rng, n)`, which gives its keyword arguments and the names to
differentiate by. `f_exact` gives the gradients where finite differences cannot. A name in a file's
`MAY_REFUSE` may be refused instead.
"""

import functools
from pathlib import Path

import numpy as np
import pytest
from harness import TRANSFORMS, import_file, is_refusal, verify, verify_transform_or_skip
from random_programs.checkpointing import with_checkpoints

SIZES = (4, 7)
# A second copy of a program would have classes of its own, which the first's arguments do not match.
import_once = functools.cache(import_file)


def cases_in(folder):
    for file in sorted(Path(__file__).with_name("programs").joinpath(folder).glob("*.py")):
        module = import_once(file)
        for name in [key.removesuffix("_case") for key in vars(module) if key.endswith("_case")]:
            yield pytest.param(module, name, id=f"{file.stem}.{name}")


def verify_case(module, name, setting, check=verify):
    draws = [getattr(module, f"{name}_case")(np.random.default_rng(n), n) for n in SIZES]
    points, wrt = [args for args, _ in draws], draws[0][1]
    try:
        check(getattr(module, name), points, wrt, exact=getattr(module, f"{name}_exact", None), **setting)
    except Exception as error:
        if not (name in getattr(module, "MAY_REFUSE", ()) and is_refusal(error)):
            raise


@pytest.mark.parametrize(("module", "name"), list(cases_in("conformance")))
def test_conformance(module, name, setting):
    verify_case(module, name, setting)


@pytest.mark.parametrize(("module", "name"), list(cases_in("fields")))
def test_fields(module, name, setting):
    verify_case(module, name, setting)


@pytest.mark.sampled(12)
@pytest.mark.parametrize("form", [None, "general"], ids=["chosen", "general"])
@pytest.mark.parametrize(("module", "name"), list(cases_in("conformance")))
def test_with_checkpoints(module, name, form, tmp_path):
    file = tmp_path / f"checkpointed_{name}_{form}.py"
    file.write_text(with_checkpoints(Path(module.__file__).read_text(encoding="utf-8"), 0), encoding="utf-8")
    verify_case(import_file(file), name, {"form": form})


@pytest.mark.sampled(16)
@pytest.mark.parametrize("form", [None, "general"], ids=["chosen", "general"])
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("module", "name"), [*cases_in("conformance"), *cases_in("fields")])
def test_transforms(module, name, transform, form):
    verify_case(module, name, {"transform": transform, "form": form}, verify_transform_or_skip)
