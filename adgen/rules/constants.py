"""Functions whose result does not move when their arguments move a little."""

import math
import operator

import numpy as np

from adgen.ir import intrinsics
from adgen.rules.registry import constant
from adgen.runtime import helpers

constant(operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne, operator.not_)
constant(operator.is_, operator.is_not, operator.contains, operator.floordiv, operator.truth)
constant(len, int, bool, round, str, repr, format, intrinsics.dim, intrinsics.formatted)
constant(math.floor, math.ceil, math.trunc, math.isnan, math.isinf, math.isfinite, math.isclose)
constant(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
constant(np.logical_and, np.logical_or, np.logical_not, np.logical_xor, np.any, np.all)
constant(np.isnan, np.isinf, np.isfinite, np.isposinf, np.isneginf, np.signbit, np.isin)
constant(np.isclose, np.allclose, np.array_equal, np.isreal, np.iscomplex, np.isrealobj, np.iscomplexobj)
constant(np.floor, np.ceil, np.trunc, np.rint, np.round, np.around, np.fix, np.floor_divide)
constant(np.argmax, np.argmin, np.nanargmax, np.nanargmin, np.argsort, np.argpartition, np.lexsort)
constant(np.nonzero, np.flatnonzero, np.argwhere, np.count_nonzero, np.searchsorted, np.digitize)
constant(np.shape, np.ndim, np.size, np.isscalar, np.result_type, np.linalg.matrix_rank)
constant(np.zeros, np.ones, np.empty, np.eye, np.identity, np.tri, np.indices)
constant(np.zeros_like, np.ones_like, np.empty_like, np.may_share_memory, np.shares_memory)
constant(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from)
constant(helpers.constant, helpers.zeros_for, helpers.outline, helpers.fits, helpers.overlaps)
constant(helpers.are_floats, helpers.are_plain, helpers.has_nan)
constant(np.spacing, np.array_equiv, np.broadcast_shapes, np.iterable, np.can_cast, math.ulp)
constant(np.unravel_index, np.ravel_multi_index, np.diag_indices, np.tril_indices, np.triu_indices)
