"""Long and deep code is differentiated, or refused in words."""

import numpy as np
import pytest
from harness import peak_memory, verify_call

import adgen
from benchmarks import size

X = np.array([0.1, 0.2, 0.3])
SOURCES = {
    "500 lines": size.long_function(500),
    "1,000 terms": size.long_expression(1000),
    "50 calls": size.call_chain(50),
    "100 branches": size.branch_chain(100),
    "recursion": size.recursion(800),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_large_sources(kind, module_from, form):
    verify_call(module_from(f"import numpy as np\n{SOURCES[kind]}").f, X, form=form)


@pytest.mark.parametrize(
    "text", [size.recursion(10**4), size.branch_chain(1200)], ids=["recursion", "branches"]
)
def test_past_the_limits(text, module_from):
    with pytest.raises(adgen.DifferentiationError, match="nested too deeply"):
        adgen.grad(module_from(f"import numpy as np\n{text}").f)(X)


def test_tangent_mode_forgets_dead_values(options):
    def f(x):
        for _ in range(200):
            x = x * 1.001
        return x

    derivative, x = adgen.tangent(f, **options), np.ones(2**17)
    derivative(x[:2], x_d=x[:2])
    assert peak_memory(derivative, x, x_d=x) < 60 * x.nbytes
