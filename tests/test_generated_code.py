"""Golden files of generated code. `python tests/test_generated_code.py` writes them again."""

from pathlib import Path

import numpy as np
import pytest

import adgen

GOLDEN = Path(__file__).with_name("golden")


def heat(kappa, u0, target, steps):
    u = u0.copy()
    for _ in range(steps):
        # explicit Euler step
        laplacian = u[2:] - 2.0 * u[1:-1] + u[:-2]
        u[1:-1] += kappa * laplacian
    return np.sum((u - target) ** 2)


def capped_growth(rates, cap):
    stock = 1.0
    for rate in rates:
        if rate < 0.0:
            continue
        stock *= 1.0 + rate
        if stock > cap:
            break
    return np.sqrt(stock)


def squared_in_place(x):
    u = x.copy()
    u[1:] *= u[:-1]
    return u @ x


VECTOR = np.linspace(0.1, 0.9, 5)
CALLS = {heat: (0.1, VECTOR, VECTOR, 3), capped_growth: (VECTOR, 4.0), squared_in_place: (VECTOR,)}
CASES = [(function, mode, "numpy") for function in CALLS for mode in (adgen.adjoint, adgen.tangent)]
CASES.append((heat, adgen.adjoint, "numba"))


def generated(function, mode, backend):
    """The derivative itself, or on Numba its kernel, without the helpers around it."""
    definitions = adgen.source(mode(function, backend=backend), *CALLS[function]).split("\n\n\n")
    start = "@kernel" if backend == "numba" else f"def {function.__name__}_"
    return next(text for text in definitions if text.startswith(start)).rstrip() + "\n"


def golden_file(function, mode, backend):
    return GOLDEN / f"{function.__name__}.{mode.__name__}.{backend}.txt"


@pytest.mark.parametrize("case", CASES, ids=lambda case: golden_file(*case).stem)
def test_generated_code_is_unchanged(case):
    assert generated(*case) == golden_file(*case).read_text()


def test_a_linear_loop_saves_one_value_a_step():
    text = generated(heat, adgen.adjoint, "numpy")
    assert text.count("tape.append") == 1 and "tape.append(laplacian)" in text
    assert "chain(" not in text and text.count(".copy()") == 1


if __name__ == "__main__":
    for case in CASES:
        golden_file(*case).write_text(generated(*case))
