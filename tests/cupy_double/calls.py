"""Runs a NumPy or SciPy function as its CuPy counterpart would."""

import warnings

import numpy as np

from cupy_double.array import check_device, check_overlap, map_leaves, ndarray
from cupy_double.device import DEVICE
from cupy_double.table import names


def _numpy_names(words):
    return {f"numpy.{word}" for word in words.split()}


UPLOAD = _numpy_names("array asarray asanyarray")
INSPECT = _numpy_names(
    "can_cast iscomplexobj isrealobj isscalar min_scalar_type ndim result_type shape size common_type"
)
NEED_NO_ARRAY = _numpy_names(
    """arange bartlett blackman diag_indices einsum empty eye fft.fftfreq fft.rfftfreq fromfunction fromiter
    full hamming hanning identity indices ix_ kaiser linspace logspace ones real imag tri tril_indices
    triu_indices zeros atleast_1d atleast_2d atleast_3d"""
) | {f"scipy.{word}" for word in ("special.polygamma", "fft.fftfreq", "fft.rfftfreq", "fft.next_fast_len")}
TAKE_SEQUENCE = _numpy_names(
    "column_stack concat concatenate dstack hstack ravel_multi_index row_stack select stack vstack"
) | {"scipy.linalg.lu_solve"}
TAKE_LISTS_OF_FLOATS = _numpy_names("pad percentile quantile histogram")
RETURN_ARRAY_FOR_PYTHON_SCALAR = _numpy_names("allclose array_equal array_equiv count_nonzero")
ALWAYS_WAIT = _numpy_names(
    """argwhere bincount compress extract flatnonzero histogram interp nanmax nanmin nonzero percentile
    quantile unique ndarray.compress ndarray.nonzero"""
)
FAIL_SILENTLY = _numpy_names("linalg.cholesky linalg.inv linalg.matrix_power linalg.pinv linalg.solve")
FAIL_SILENTLY |= {"scipy.linalg.solve_triangular"}
WRAP_INDICES = _numpy_names("take put ndarray.take ndarray.put ravel_multi_index")


def leaves(tree):
    found = []
    map_leaves(found.append, tree)
    return found


def check_keywords(dotted, args, kwargs):
    if rejected := names.missing_keywords(dotted, kwargs):
        raise TypeError(f"{names.counterpart(dotted)}() got an unexpected keyword argument {rejected[0]!r}")
    if required := names.missing_arguments(dotted, len(args), kwargs):
        raise TypeError(f"{names.counterpart(dotted)}() missing required argument {required[0]!r}")


def run(function, args, kwargs, launches=1):
    """Calls with the host arrays behind the device arrays, and puts the results on the device."""
    DEVICE.launches += launches
    inputs = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, ndarray)]
    if launches:
        check_device(*inputs)

    def wrap(result):
        if not isinstance(result, np.ndarray | np.generic):
            return result
        same = next((array for array in inputs if array._host is result), None)
        return ndarray._around(result, inputs[0] if inputs else None) if same is None else same

    args, kwargs = map_leaves(lambda x: x._host if isinstance(x, ndarray) else x, (args, kwargs))
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Mean of empty|Degrees of freedom|All-NaN")
        return map_leaves(wrap, function(*args, **kwargs))


def call(dotted, function, args, kwargs):
    check_keywords(dotted, args, kwargs)
    if dotted in UPLOAD:
        return _upload(function, *args, **kwargs)
    if dotted in INSPECT:
        return run(function, args, kwargs, launches=0)
    _check_operands(dotted, args, kwargs)
    if _waits(dotted, args, kwargs):
        DEVICE.wait(dotted)
    if dotted in WRAP_INDICES and not any(isinstance(argument, str) for argument in args):
        kwargs = {"mode": "wrap", **kwargs}
    if dotted == "scipy.linalg.solve_triangular":
        kwargs = {"check_finite": False, **kwargs}
    if dotted == "numpy.take_along_axis":
        axis = args[2] if len(args) > 2 else kwargs["axis"]
        args = (args[0], args[1] % (args[0].size if axis is None else args[0].shape[axis]), *args[2:])
    if dotted == "numpy.copyto" and isinstance(args[1], ndarray):
        check_overlap(args[0]._host, args[1]._host)
    if dotted in FAIL_SILENTLY:
        return _run_linear_algebra(dotted, function, args, kwargs)
    result = run(function, args, kwargs)
    is_python_scalar = dotted in RETURN_ARRAY_FOR_PYTHON_SCALAR and not isinstance(result, ndarray)
    return ndarray._around(result) if is_python_scalar else result


def _upload(function, a, *args, **kwargs):
    on_device = [isinstance(leaf, ndarray) for leaf in leaves(a)]
    if any(on_device) and not all(on_device):
        raise TypeError(
            "Implicit conversion to a NumPy array is not allowed: device arrays mixed with others"
        )
    if not any(on_device):
        DEVICE.uploads += 1
        a = np.array(a)
    return run(function, (a, *args), kwargs)


def _check_operands(dotted, args, kwargs):
    """Stricter than CuPy, which hands a few host arrays, as in `sum`, back to NumPy."""
    name = names.counterpart(dotted)
    if any(isinstance(leaf, np.ndarray) for leaf in leaves((args, kwargs))):
        raise TypeError(f"{name}: unsupported type numpy.ndarray")
    if dotted.startswith("numpy.random."):
        return
    if args and dotted not in NEED_NO_ARRAY:
        operands = args[0] if dotted in TAKE_SEQUENCE and isinstance(args[0], list | tuple) else args[:1]
        if not all(isinstance(x, ndarray) for x in operands):
            raise TypeError(f"{name}: the first argument must be on the device")
    sequences = [argument for argument in args[1:] if isinstance(argument, list | tuple)]
    if dotted not in TAKE_LISTS_OF_FLOATS and any(isinstance(x, float | complex) for x in leaves(sequences)):
        raise TypeError(f"{name}: unsupported type list")


def _waits(dotted, args, kwargs):
    later_array = any(isinstance(leaf, ndarray) for leaf in leaves((args[1:], kwargs)))
    if dotted in _numpy_names("repeat ndarray.repeat average gradient"):
        return later_array
    return dotted in ALWAYS_WAIT or (dotted == "numpy.where" and len(args) == 1)


def _run_linear_algebra(dotted, function, args, kwargs):
    if DEVICE.raises_linalg_errors:
        DEVICE.wait(dotted)
        return run(function, args, kwargs)
    try:
        return run(function, args, kwargs)
    except np.linalg.LinAlgError:
        matrix = args[0]._host
        if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
            raise
        identity = np.broadcast_to(np.eye(matrix.shape[-1], dtype=matrix.dtype), matrix.shape)
        result = run(function, (identity, *args[1:]), kwargs)
        result._host[...] = np.nan
        return result


def device_function(dotted, function):
    def on_device(*args, **kwargs):
        return call(dotted, function, args, kwargs)

    on_device.__module__, _, on_device.__name__ = names.counterpart(dotted).rpartition(".")
    on_device.__qualname__ = on_device.__name__
    return on_device
