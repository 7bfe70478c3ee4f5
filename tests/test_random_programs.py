"""A quick run of the random programs. For a long one, see `random_programs/run.py`."""

import pytest
from harness import TRANSFORMS
from random_programs.generator import generate
from random_programs.judging import judge
from random_programs.shrinking import shrink


@pytest.mark.parametrize("seed", range(60))
def test_random_program(seed, setting, tmp_path):
    text = generate(seed)
    verdict = judge(text, seed, tmp_path, **setting)
    assert verdict.outcome == "right", f"{verdict.detail}\n{text}"


@pytest.mark.parametrize("seed", range(104, 114))
def test_random_program_with_checkpoints(seed, setting, tmp_path):
    verdict = judge(generate(seed), seed, tmp_path, checkpoints=True, **setting)
    assert verdict.outcome == "right", verdict.detail


@pytest.mark.parametrize(("start", "transform"), list(enumerate(TRANSFORMS)))
def test_transform_of_random_program(start, transform, tmp_path):
    """On the first program that the transform is defined for."""
    for seed in range(2 * start, 2 * start + 20, 2):
        verdict = judge(generate(seed), seed, tmp_path, checkpoints=seed % 3 == 0, transform=transform)
        if verdict.outcome != "discarded":
            break
    assert verdict.outcome == "right", verdict.detail


def test_a_seed_fixes_the_program():
    assert generate(7) == generate(7) != generate(9)


def test_shrinking_keeps_only_what_fails():
    text = "def f(x):\n    y = x + 1\n    for k in x:\n        y = 2 * bad(x - y)\n    return y\n"
    assert shrink(text, lambda candidate: "bad(x" in candidate) == "def f(x):\n    y = bad(x)\n"
