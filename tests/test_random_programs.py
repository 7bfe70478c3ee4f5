"""A quick run of the random programs. For a long one, see `random_programs/run.py`."""

import pytest
from random_programs.generator import generate
from random_programs.judging import judge
from random_programs.shrinking import shrink


@pytest.mark.parametrize("seed", range(60))
def test_random_program(seed, setting, tmp_path):
    text = generate(seed)
    verdict = judge(text, seed, tmp_path, **setting)
    assert verdict.outcome == "right", f"{verdict.detail}\n{text}"


def test_a_seed_fixes_the_program():
    assert generate(7) == generate(7) != generate(9)


def test_shrinking_keeps_only_what_fails():
    text = "def f(x):\n    y = x + 1\n    for k in x:\n        y = 2 * bad(x - y)\n    return y\n"
    assert shrink(text, lambda candidate: "bad(x" in candidate) == "def f(x):\n    y = bad(x)\n"
