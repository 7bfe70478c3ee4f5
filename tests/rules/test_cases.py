"""Runs every table of cases through the harness."""

import pytest
from harness import named_call, verify_call, verify_transform_or_skip

from rules.table import tables

CASES = [
    pytest.param(case, id=f"{name}: {case.label}")
    for name, cases in tables().items()
    for case in cases
    if case.can_run
]


@pytest.mark.parametrize("case", CASES)
def test_rule(case, setting):
    verify_call(case.f, *case.values, **setting | case.options)


@pytest.mark.sampled(30)
@pytest.mark.parametrize("transform", ["vector-tangent", "vector-adjoint", "jacobian-sparse"])
@pytest.mark.parametrize("case", [each for each in CASES if "raises" not in each.values[0].options])
def test_transforms(case, transform):
    options = dict(case.options)
    args, wrt = named_call(case.f, case.values, options.pop("wrt", None))
    verify_transform_or_skip(case.f, args, wrt, transform=transform, **options)
