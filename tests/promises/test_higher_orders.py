"""Derivatives compose, in any mix of modes."""

import collections
import copy
import dataclasses
import itertools
import math

import numpy as np
import pytest
from harness import import_file, verify_call
from numpy.testing import assert_allclose

import adgen
from adgen.cli import main

X = np.array([0.3, -0.8, 1.1])


def sixth_power(t):
    u = np.ones(2)
    for k in range(6):
        u[k % 2] *= t
    return u[0] * u[1]


def forward(f, form):
    tangent = adgen.tangent(f, form=form)
    return lambda t: tangent(t, t_d=1.0)[1]


def reverse(f, form):
    return adgen.grad(f, form=form)


def composed(modes, form=None):
    f = sixth_power
    for mode in modes:
        f = {"f": forward, "r": reverse}[mode](f, form)
    return f


@pytest.mark.sampled(5)
@pytest.mark.parametrize("modes", [*map("".join, itertools.product("fr", repeat=3)), "ffff", "rfrf", "rrrr"])
def test_mixed_modes_through_a_loop_with_stores(modes):
    assert composed(modes)(1.1) == pytest.approx(math.perm(6, len(modes)) * 1.1 ** (6 - len(modes)))


@pytest.mark.parametrize("modes", ["fr", "rf", "rfr"])
def test_mixed_modes_in_the_general_form(modes):
    want = math.perm(6, len(modes)) * 1.1 ** (6 - len(modes))
    assert composed(modes, "general")(1.1) == pytest.approx(want)


def test_an_inner_derivative_holds_the_outer_variable_still(form):
    def f(x):
        return x * adgen.grad(lambda y: x + y)(x) + adgen.grad(lambda y: x * y * y)(x)

    assert adgen.grad(f, form=form)(2.0) == 1 + 4 * 2.0
    assert adgen.tangent(f, form=form)(2.0, x_d=1.0)[1] == 1 + 4 * 2.0


def test_the_derivative_of_a_gradient_on_each_backend(options):
    first = adgen.grad(sixth_power, **options)
    assert adgen.grad(first)(2.0) == 480
    assert adgen.tangent(first)(2.0, t_d=0.5) == (192, 240)
    assert adgen.grad(lambda t: adgen.tangent(sixth_power)(t, t_d=t)[1], **options)(2.0) == 1152


def test_an_inner_derivative_may_be_general():
    assert adgen.grad(adgen.grad(lambda x: copy.deepcopy(collections.deque([x]))[0] ** 3))(2.0) == 12


def test_an_inner_function_has_a_default_that_moves():
    assert adgen.grad(lambda p: adgen.grad(lambda x, p=p: x * x * p)(2.0))(3.0) == 4


def energy(q, stiffness):
    return np.sum(stiffness * np.diff(q) ** 4)


def descent(q, stiffness):
    for _ in range(3):
        q = q - 0.01 * adgen.grad(energy)(q, stiffness)
    return q


def newton_step(x, a):
    def residual(y):
        return y**3 + a * np.roll(y, 1) - x

    return x - np.linalg.solve(adgen.jacobian(residual)(x), residual(x))


def pulled_back(x, a):
    value, pullback = adgen.vjp(lambda y: np.sin(a * y), x)
    return pullback(value) + pullback(x)


def batched(x, a):
    return adgen.vmap(adgen.grad(lambda t: np.sin(a * t * x[0])))(x)


def writes_what_it_closes_over(x, a):
    scale = a * np.ones(3)

    def inner(y):
        scale[0] *= y[1]
        return np.sum(scale * y**2)

    return adgen.grad(inner)(x) * scale


@pytest.mark.sampled(2)
@pytest.mark.parametrize("f", [descent, newton_step, pulled_back, batched, writes_what_it_closes_over])
def test_a_derivative_inside_a_function(f, form):
    verify_call(f, X, 0.7, form=form)


@dataclasses.dataclass
class Spring:
    k: float
    rest: np.ndarray
    name: str = "spring"


Pair = collections.namedtuple("Pair", "k rest")


@pytest.mark.parametrize(
    ("make", "read"),
    [(Spring, getattr), (Pair, getattr), (lambda k, rest: {"k": k, "rest": rest}, lambda p, key: p[key])],
)
def test_structured_arguments(make, read, form):
    def f(p):
        return read(p, "k") ** 2 * np.sum(read(p, "rest") ** 3)

    p = make(2.0, X)
    hessian = adgen.hessian(f, form=form)(p)
    assert type(hessian) is type(read(hessian, "k")) is type(p)
    assert_allclose(read(read(hessian, "k"), "rest"), 12 * X**2)
    assert_allclose(read(read(hessian, "rest"), "rest"), np.diag(24 * X))
    product = adgen.hvp(f, form=form)(p, make(1.0, 0 * X))
    assert_allclose(read(product, "rest"), 12 * X**2)


MODEL = """\
import numpy as np


def f(x{annotation}):
    u = x.copy()
    for _ in range(3):
        u[1:] = np.sqrt(1 + u[:-1] ** 2) * u[1:]
    return np.sum(u**2)
"""


@pytest.mark.sampled(1)
@pytest.mark.parametrize("annotation", ["", ': "float64[:]"'], ids=["untyped", "typed"])
def test_the_command_line(annotation, tmp_path):
    source = tmp_path / "chained_model.py"
    source.write_text(MODEL.format(annotation=annotation))
    numbers = itertools.count()

    def written(command, file, name, *options):
        output = tmp_path / f"chained_{next(numbers)}.py"
        assert main([command, str(file), "-f", name, "-o", str(output), *options]) == 0
        return output, import_file(output)

    f = import_file(source).f
    gradient, hessian = adgen.grad(f)(X), adgen.hessian(f)(X)
    adjoint, _ = written("adjoint", source, "f")
    assert_allclose(written("tangent", adjoint, "f_b")[1].f_b_d(X, x_d=X)[1][1], hessian @ X)
    assert_allclose(written("adjoint", adjoint, "f_b")[1].f_b_b(X, out_b2=(0.0, X))[1], hessian @ X)
    tangent, _ = written("tangent", source, "f")
    assert_allclose(written("adjoint", tangent, "f_d")[1].f_d_b(X, x_d=X, out_b=(0.0, 1.0))[1], hessian @ X)
    assert_allclose(written("hessian", source, "f")[1].f_hessian(X), hessian)
    assert_allclose(written("hessian", source, "f", "--sparse")[1].f_hessian(X).toarray(), hessian)
    assert_allclose(written("jacobian", source, "f")[1].f_jacobian(X), gradient)
    assert_allclose(written("tangent", source, "f", "--vector")[1].f_d(X, x_d=np.eye(3))[1], gradient)
    vector = written("adjoint", source, "f", "--vector")[1].f_b
    assert_allclose(vector(X, out_b=np.array([1.0, 2.0]))[1], [gradient, 2 * gradient])


@pytest.mark.sampled(0)
def test_on_numba():
    assert_allclose(adgen.hessian(energy, backend="numba")(X, 0.7), adgen.hessian(energy)(X, 0.7))


SQUARE_ROOT = """\
def root(a: float):
    x = 1.0
    # adgen: fixed-point
    while abs(x * x - a) > 1e-14:
        x = 0.5 * (x + a / x)
    return x


def cube(a: float):
    x = 1.0
    for _ in range(3):
        x *= a
    return x
"""


@pytest.mark.parametrize(("name", "backend", "want"), [("root", "numpy", -0.25), ("cube", "numba", 6.0)])
def test_a_module_with_a_fixed_point_or_a_kernel_is_valid_input(name, backend, want, module_from, tmp_path):
    """At 1.0 the fixed-point loop makes no pass."""
    source = module_from(SQUARE_ROOT).__file__
    first, second = tmp_path / f"first_{name}.py", tmp_path / f"second_{name}.py"
    assert main(["adjoint", source, "-f", name, "--backend", backend, "-o", str(first)]) == 0
    assert main(["tangent", str(first), "-f", f"{name}_b", "-o", str(second)]) == 0
    adjoint = getattr(import_file(first), f"{name}_b")
    assert getattr(import_file(second), f"{name}_b_d")(1.0, a_d=1.0)[1][1] == pytest.approx(want)
    assert adgen.grad(lambda a: adjoint(a)[1])(1.0) == pytest.approx(want)
