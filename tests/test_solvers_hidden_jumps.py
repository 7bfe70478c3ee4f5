"""Jumps that are made in code which adgen cannot see into, and harmless uses of such code."""

import array
import bisect
import collections
import ctypes
import dataclasses
import datetime
import decimal
import enum
import functools
import heapq
import io
import itertools
import json
import logging
import math
import operator
import pickle
import re
import struct
import sys
import warnings

import numpy as np
import pytest
from scipy import linalg, ndimage, optimize, sparse, spatial, special, stats
from scipy.integrate import odeint, quad, solve_ivp
from test_solvers_jumps import END, ON_GRID, P, by_quad, cases

import adgen

TREE = spatial.cKDTree([[-1.0], [1.0]])
MESH = spatial.Delaunay([[0, -9], [0, 9], [9, 0]])
Side = enum.Enum("Side", "BEFORE AFTER")
LOG = logging.getLogger("integrand")
sourceless = {"Side": Side, "STATE": {"is_after": False}}
exec(
    "def is_positive(u): return u > 0\n"
    "def side(u): return Side.AFTER if u > 0 else Side.BEFORE\n"
    "def word(u): return 'after' if u > 0 else 'before'\n"
    "def nothing_unless_positive(u): return True if u > 0 else None\n"
    "def check_positive(u):\n if u <= 0: raise LookupError\n"
    "def remember(u): STATE['is_after'] = u > 0\n"
    "def mark(u, flags): flags[0] = u > 0\n"
    "def pick(u, a, b): return a if u > 0 else b\n"
    "def recall(x): return x + STATE['is_after']\n",
    sourceless,
)
*_, is_positive, side, word, nothing_unless_positive, check_positive, remember, mark, pick, recall = (
    sourceless.values()
)
IN_C = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_double)(is_positive)


def ruled(u):
    return float(u > 0)


def ruled_with_slope(u):
    return u + (u > 0)


def ruled_with_flag(u):
    return u, u > 0


def ruled_smooth(u):
    return math.sin(u)


def ruled_in_single_precision(u):
    return float(np.sin(np.float32(u)))


adgen.rule(ruled)(lambda u: (ruled(u), lambda g: 0.0))
adgen.rule(ruled_with_slope, mode="tangent")(lambda u, u_d: (ruled_with_slope(u), u_d))
adgen.rule(ruled_with_flag)(lambda u: (ruled_with_flag(u), lambda g: g[0]))
adgen.rule(ruled_smooth)(lambda u: (ruled_smooth(u), lambda g: g * math.cos(u)))
adgen.rule(ruled_in_single_precision)(lambda u: (ruled_in_single_precision(u), lambda g: g * math.cos(u)))


@dataclasses.dataclass(order=True, frozen=True)
class Level:
    height: float


class Cell:
    def __init__(self, u):
        self.u = u

    def __index__(self):
        return int(self.u > 0)

    def __str__(self):
        return "after" if self.u > 0 else "before"


def raises(error, function, *args):
    try:
        function(*args)
    except error:
        return True
    return False


def remembered(u):
    remember(u)
    return sourceless["STATE"]["is_after"]


def marked(u, flags):
    mark(u, flags)
    return flags[0]


def printed(u):
    print(u, file=(buffer := io.StringIO()))
    return not buffer.getvalue().startswith("-")


def stored(u, dtype):
    cell = np.zeros(1, dtype)
    cell[0] = u
    return cell[0]


def stored_at(index):
    cells = [0, 0]
    cells[index] = 1
    return cells[1]


def matched(u):
    match np.maximum(u, 0):
        case 0:
            return 0
    return 1


def matched_in_a_pair(u):
    match 1, np.maximum(u, 0):
        case [1, 0]:
            return 0
    return 1


def guarded(u):
    match 0:
        case _ if np.maximum(u, 0):
            return 1
    return 0


def ramp(u):
    return u if u > 0 else 0 * u


def in_double_well(z, u):
    return (z * z - 1) ** 2 - u * z


def diagonal(u):
    return np.diag([1 + u / 9, 1.0])


# Each is 0 while `u = x - p` is negative, and 1 from there on.
STEPS = {
    "f-string": lambda u: f"{u}"[0] != "-",
    "f-string with a format": lambda u: "-" not in f"{u:.3f}",
    "percent": lambda u: not ("%f" % u).startswith("-"),  # noqa: UP031
    "format": lambda u: format(u, "+f")[0] == "+",
    "format method": lambda u: "{:+}".format(u).count("+"),  # noqa: UP032
    "repr": lambda u: not repr(float(u)).startswith("-"),
    "length of text": lambda u: 6 - len(f"{u:.3f}"),
    "lookup by text": lambda u: {"-": 0, "+": 1}[f"{u:+}"[0]],
    "pattern in text": lambda u: re.match("-", f"{u}") is None,
    "parsed text": lambda u: (1 + float(f"{u:+}"[0] + "1")) / 2,
    "text of an array": lambda u: "-" not in np.array2string(np.array([u]), formatter={"all": "{:f}".format}),
    "text of an object": lambda u: str(Cell(u)) == "after",
    "text of an error": lambda u: str(ValueError(float(u)))[0] != "-",
    "array of text": lambda u: stored(u, "U1") != "-",
    "printed to a buffer": printed,
    "hex": lambda u: float(u).hex()[0] != "-",
    "json": lambda u: json.dumps(float(u))[0] != "-",
    "struct": lambda u: struct.pack(">d", u)[0] < 128,
    "bytes": lambda u: np.array(u, ">f8").tobytes()[0] < 128,
    "pickle": lambda u: pickle.loads(pickle.dumps(u)) > 0,
    "array module": lambda u: array.array("d", [u])[0] > 0,
    "decimal": lambda u: not decimal.Decimal(float(u)).is_signed(),
    "timedelta": lambda u: 1 + datetime.timedelta(days=u / 9).days,
    "hash": lambda u: hash(np.maximum(u, 0)) != 0,
    "is_integer": lambda u: not float(np.maximum(u / 9, 0)).is_integer(),
    "frexp": lambda u: math.frexp(1 + u / 9)[1],
    "numpy's frexp": lambda u: np.frexp(1 + u / 9)[1],
    "spacing": lambda u: np.spacing(1 + u / 9) * 2**53 - 1,
    "ulp": lambda u: math.ulp(1 + u / 9) * 2**53 - 1,
    "comparison method": lambda u: float(u).__gt__(0.0),
    "methodcaller": lambda u: operator.methodcaller("__gt__", 0.0)(float(u)),
    "operator on lists": lambda u: operator.gt([u], [0.0]),
    "comparison of tuples": lambda u: (u, 1) > (0.0, 1),
    "comparison of dataclasses": lambda u: Level(u) > Level(0.0),
    "chain with in": lambda u: 0 < u not in (),
    "in a list": lambda u: np.maximum(u, 0) not in [0.0],
    "in a set": lambda u: np.maximum(u, 0) not in {0.0},
    "size of a set": lambda u: len({np.maximum(u, 0), 0.0}) - 1,
    "size of a dict": lambda u: len({np.maximum(u, 0): 1, 0.0: 2}) - 1,
    "object as a key": lambda u: {Level(0.0): 0}.get(Level(np.maximum(u, 0)), 1),
    "counter": lambda u: len(collections.Counter([np.maximum(u, 0), 0.0]).most_common()) - 1,
    "count": lambda u: 1 - [np.maximum(u, 0)].count(0.0),
    "index": lambda u: [np.maximum(u, 0), 0.0].index(0.0),
    "filter": lambda u: len(list(filter(None, [np.maximum(u, 0)]))),
    "filter of a generator": lambda u: len(list(filter(None, (np.maximum(v, 0) for v in [u])))),
    "compress": lambda u: sum(itertools.compress([1], [np.maximum(u, 0)])),
    "groupby": lambda u: len(list(itertools.groupby([np.maximum(u, 0), 0.0]))) - 1,
    "takewhile": lambda u: sum(itertools.takewhile(lambda _: np.maximum(u, 0), [1])),
    "sentinel": lambda u: len(list(itertools.islice(iter(lambda: np.maximum(u, 0), 0.0), 1))),
    "any of a generator": lambda u: any(np.maximum(v, 0) for v in [u]),
    "nlargest": lambda u: heapq.nlargest(2, [(u, 1), (0.0, 0), (-9.0, 0)])[0][1],
    "bisect with a key": lambda u: bisect.bisect([0], 0.0, key=lambda _: -u),
    "cmp_to_key": lambda u: max([0, 1], key=functools.cmp_to_key(lambda a, b: (a - b) * u)),
    "identity": lambda u: max(u, 0.0) is u,
    "type": lambda u: isinstance(float(u) ** 0.5, float),
    "match": matched,
    "match in a pair": matched_in_a_pair,
    "guard": guarded,
    "object as an index": lambda u: [0, 1][Cell(u)],
    "object as an index to store at": lambda u: stored_at(Cell(u)),
    "object in a range": lambda u: len(range(Cell(u))),
    "no source": is_positive,
    "no source, an enum": lambda u: side(u) is Side.AFTER,
    "no source, a word": lambda u: word(u) == "after",
    "no source, None": lambda u: nothing_unless_positive(u) is not None,
    "no source, an error": lambda u: not raises(LookupError, check_positive, u),
    "no source, a global": remembered,
    "no source, a list": lambda u: marked(u, [False]),
    "no source, an array": lambda u: marked(u, np.zeros(1, bool)),
    "no source, a function": lambda u: pick(u, math.cos, math.sin)(0.0),
    "ctypes": lambda u: IN_C(u),
    "rule": lambda u: ruled(u),
    "rule with a slope": lambda u: ruled_with_slope(u) - u,
    "rule with a flag": lambda u: ruled_with_flag(u)[1],
    "inner derivative": lambda u: adgen.grad(ramp)(u),
    "inner derivative in the general form": lambda u: adgen.grad(ramp, form="general")(u),
    "nearest neighbour": lambda u: TREE.query([u])[1],
    "simplex": lambda u: MESH.find_simplex([u, 0.0]) >= 0,
    "nearest on a grid": lambda u: ON_GRID([u])[0] > 0.5,
    "function with no rule": lambda u: special.bei(1 + u / 9) > special.bei(1.0),
    "ranks": lambda u: stats.rankdata([u, 0.0])[0] > 1.5,
    "position of a maximum": lambda u: ndimage.maximum_position(np.array([0.0, u]))[0],
    "unique": lambda u: len(np.unique([np.maximum(u, 0), 0.0])) - 1,
    "isin": lambda u: not np.isin(np.maximum(u, 0), [0.0]),
    "array_equal": lambda u: not np.array_equal([np.maximum(u, 0)], [0.0]),
    "logical_and": lambda u: np.logical_and(True, np.maximum(u, 0)),
    "isreal": lambda u: np.isreal(np.sqrt(u + 0j)),
    "issymmetric": lambda u: not linalg.issymmetric(np.array([[0, np.maximum(u, 0)], [0, 0]])),
    "numbers as a mask": lambda u: np.compress(np.maximum([u], 0), [1.0]).sum(),
    "conversion to bool": lambda u: np.maximum([u], 0).astype(bool)[0],
    "store of a bool": lambda u: stored(np.maximum(u, 0), bool),
    "stored entries": lambda u: sparse.csr_array(np.maximum([[u]], 0)).nnz,
    "sparse comparison": lambda u: (sparse.csr_array(np.array([[u]])) > 0).nnz,
    "failed factorisation": lambda u: not raises(np.linalg.LinAlgError, np.linalg.cholesky, np.array([[u]])),
    "eigenvector": lambda u: np.linalg.eigh(diagonal(u))[1][0, 1] ** 2,
    "singular vector": lambda u: np.linalg.svd(diagonal(u))[0][0, 0] ** 2,
    "sign in qr": lambda u: 0.5 - np.linalg.qr(np.array([[u], [1]]))[1][0, 0] / np.hypot(u, 1) / 2,
    "pivot": lambda u: linalg.lu_factor(np.array([[1, 0], [1 + u / 9, 1]]))[1][0],
    "sign of a determinant": lambda u: 0.5 + np.linalg.slogdet(np.array([[u]]))[0] / 2,
    "tamed inverse": lambda u: (np.arctan(np.linalg.inv([[u]])[0, 0]) + np.arctan(u)) / np.pi + 0.5,
    "tamed pole": lambda u: (np.arctan(1 / u) + np.arctan(u)) / np.pi + 0.5,
    "pole under exp": lambda u: 1 / (1 + np.exp(-1e3 / u)),
    "length by logarithms": lambda u: 0.5 + u / np.exp(np.log(u * u) / 2) / 2,
    "power of zero": lambda u: 1 - 0.0 ** np.maximum(u, 0),
    "max beside a NaN": lambda u: max(0.0, 1 + 0 * np.sqrt(u)),
    "edge of entr": lambda u: np.exp(special.entr(u) + u * np.log(np.abs(u))),
    "cut of exp1": lambda u: 0.5 - (special.exp1(-1 + 1j * u) + np.log(1 - 1j * u)).imag / np.pi / 2,
    "cut of lambertw": lambda u: np.tanh(99 * special.lambertw(-1 + 1j * u).imag) / 2 + 0.5,
    "order of complex numbers": lambda u: np.sort(np.array([u + 1j, 0]))[1].imag,
    "choice of minimum": lambda u: optimize.minimize(in_double_well, u, (0.0,), tol=1e-12).x[0] / 2 + 0.5,
    "narrow branch of an inner integral": lambda u: quad(
        lambda y: 20.0 * (y < 0.05 and u > 0), 0, 1, points=[0.05]
    )[0],
}
# Each is given `u = x - p` and a file, and has no bearing on the result.
HARMLESS = {
    "print": lambda u, file: print("u is", u),
    "print of an f-string": lambda u, file: print(f"{u:.3f}", file=sys.stderr),
    "write": lambda u, file: file.write(str(u)),
    "log": lambda u, file: LOG.warning("u is %s", u),
    "warning": lambda u, file: warnings.warn(f"{u}", stacklevel=1),
    "history": lambda u, file: [].append(u),
    "finiteness": lambda u, file: np.all(np.isfinite(u)) and not math.isnan(u),
    "shape": lambda u, file: np.shape(u) == () and np.ndim(u) == 0 and isinstance(u, float),
    "range": lambda u, file: -9 < u < 9,
    "compiled test": lambda u, file: IN_C(u + 9) and linalg.issymmetric(diagonal(u)),
    "assertion": lambda u, file: np.testing.assert_array_less(u, 9.0),
    "rank": lambda u, file: np.linalg.matrix_rank(diagonal(u)),
    "unused step": lambda u, file: is_positive(u),
}
SMOOTH = {
    "rule": lambda u: ruled_smooth(u),
    "rule in single precision": lambda u: ruled_in_single_precision(u),
    "square of an eigenvector": lambda u: np.linalg.eigh(np.array([[u, 1], [1, -u]]))[1][0, 0] ** 2,
    "bessel": lambda u: special.jv(2, u + 2),
    "root": lambda u: optimize.brentq(lambda z: z**3 + z - u, -9, 9),
    "inner derivative": lambda u: adgen.grad(lambda v: np.sin(v) * v, form="general")(u),
    "ramp by a hidden test": lambda u: u * is_positive(u),
    "density": lambda u: stats.weibull_min.pdf(u + 2, 1.5),
}


def by_solve_ivp(f):
    return lambda p: solve_ivp(lambda t, y: [f(t, p)], (0, END), [0.0], rtol=1e-7, atol=1e-9).y[0, -1]


def by_the_state(f):
    """Only the state's first entry, which is `t + P - p`, depends on `p`."""
    return lambda p: odeint(lambda y, t: [1, f(y[0], P)], [P - p, 0], [0, END], mxstep=9999)[1, 1]


@pytest.mark.filterwarnings("ignore")
@cases({name: step for name, step in STEPS.items() if "cut of" not in name})
def test_each_step_is_one(case):
    assert [case(-0.1), case(0.1)] == pytest.approx([0, 1], abs=1e-6)


def assert_refused(function):
    with pytest.raises(adgen.DifferentiationError) as caught:
        adgen.grad(function)(P)
    assert __file__ in [place.filename for place in caught.value.chain]
    assert caught.value.remedy
    assert "did not converge" not in caught.value.cause


@pytest.mark.sampled(16)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("height", [1e-4, 1])
@cases(STEPS)
def test_a_hidden_jump_in_an_ode(case, height):
    assert_refused(by_solve_ivp(lambda x, p: p * x + height * case(x - p)))


@pytest.mark.sampled(2)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("integral", [by_quad, by_the_state])
@cases(STEPS)
def test_a_small_hidden_jump(integral, case):
    assert_refused(integral(lambda x, p: np.cos(p * x) + 1e-4 * case(x - p)))


def test_the_refusal_names_the_line_that_hides_the_jump():
    def height(x, p):
        print(f"{x * p}")
        is_after = IN_C(x - p)
        print(f"{x * p}")
        return p * x + 1e-4 * is_after

    with pytest.raises(adgen.DifferentiationError, match=r"(?s)may depend on `wrt`.*is_after = IN_C"):
        adgen.grad(by_solve_ivp(height))(P)


def test_a_hidden_jump_that_comes_back_through_passive_code():
    assert_refused(by_solve_ivp(lambda x, p: remember(x - p) or p * x + 1e-4 * recall(x)))


def test_a_log_is_written_only_by_the_solver_itself(caplog):
    function = by_quad(lambda x, p: LOG.warning("at %s", p * x) or p * x)
    function(P)
    count = len(caplog.records)
    adgen.grad(function)(P)
    assert len(caplog.records) == 2 * count > 0


def test_a_hidden_jump_at_the_same_point_as_a_fixed_one():
    assert_refused(by_solve_ivp(lambda x, p: p * (x < P) + 1e-4 * IN_C(x - p)))


@pytest.mark.sampled(3)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("integral", [by_quad, by_solve_ivp])
@cases(HARMLESS)
def test_a_harmless_use_beside_a_fixed_jump(integral, case):
    file = io.StringIO()

    def height(x, p):
        case(x - p, file)
        return p * x + p * (x < 1)

    assert adgen.grad(integral(height))(P) == pytest.approx(END**2 / 2 + 1, rel=1e-5)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("integral", [by_quad, by_solve_ivp])
@cases(SMOOTH)
def test_hidden_code_that_does_not_jump(integral, case):
    slope = adgen.grad(integral(lambda x, p: case(x - p)))(P)
    assert slope == pytest.approx(case(-P) - case(END - P), rel=1e-5)


def test_a_fixed_jump_that_passes_through_a_rule():
    slope = adgen.grad(by_solve_ivp(lambda x, p: ruled_smooth(p * (x < 1))))(P)
    assert slope == pytest.approx(math.cos(P), rel=1e-5)
