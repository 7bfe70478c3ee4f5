"""Runs a NumPy or SciPy function as its CuPy counterpart would."""

import warnings

import numpy as np

from cupy_double.array import UndefinedOnDevice, check_device, check_overlap, map_leaves, ndarray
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
# What follows is from the source of CuPy 14.3.
ALWAYS_WAIT = _numpy_names(
    """argwhere asarray_chkfinite bincount choose compress delete diag_indices_from extract flatnonzero
    histogram histogram2d histogramdd intersect1d linalg.cond linalg.lstsq linalg.pinv mask_indices nanmax
    nanmin nonzero place real_if_close roots setdiff1d setxor1d tril_indices tril_indices_from trim_zeros
    triu_indices triu_indices_from union1d unique unravel_index ndarray.choose ndarray.compress
    ndarray.nonzero"""
) | {"scipy.linalg.expm", "scipy.linalg.lu_solve"}
ALWAYS_WAIT |= {f"scipy.special.{name}" for name in ("log_softmax", "logsumexp", "multigammaln")}
WAIT_FOR_LATER_ARRAYS = _numpy_names("average gradient percentile quantile repeat ndarray.repeat")
WAIT_WITH_OPTION = {"numpy.array_equal": "equal_nan", "scipy.linalg.lu_factor": "check_finite"}
TAKE_TWO_ARRAYS = _numpy_names("array_equal dot inner kron linalg.solve outer tensordot vdot")
FAIL_SILENTLY = _numpy_names("linalg.cholesky linalg.inv linalg.matrix_power linalg.pinv linalg.solve")
FAIL_SILENTLY |= {"numpy.linalg.svd", "scipy.linalg.solve_triangular"}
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
        result = function(*args, **kwargs)
    is_decomposition = type(result).__module__.startswith("numpy.linalg")  # CuPy's have no field names
    return map_leaves(wrap, tuple(result) if is_decomposition else result)


def call(dotted, function, args, kwargs):
    check_keywords(dotted, args, kwargs)
    if dotted in UPLOAD:
        return _upload(function, *args, **kwargs)
    if dotted in INSPECT:
        return run(function, args, kwargs, launches=0)
    _check_operands(dotted, args, kwargs)
    _check_restrictions(dotted, args, kwargs)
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


def _holds_array(tree):
    return any(isinstance(leaf, ndarray) for leaf in leaves(tree))


def _check_restrictions(dotted, args, kwargs):
    """What CuPy's own function rejects, though NumPy's takes it."""
    if dotted in TAKE_TWO_ARRAYS and not all(isinstance(x, ndarray) for x in args[:2]):
        raise TypeError(f"{names.counterpart(dotted)}: both operands must be on the device")
    match dotted.removeprefix("numpy."), args:
        case "linalg.solve", (a, b) if b.ndim > 1 and a.shape[:-1] != b.shape[:-1]:
            raise ValueError("cupy.linalg.solve does not broadcast")
        case "linalg.matrix_power", (_, n) if not isinstance(n, int):
            raise TypeError("cupy.linalg.matrix_power: the exponent must be an int")
        case "interp", (x, xp, fp, *_) if not (x.flags.c_contiguous and xp.ndim == fp.ndim == 1):
            raise NotImplementedError("cupy.interp: x must be contiguous")
        case "searchsorted", (_, v, *_) if not isinstance(v, ndarray | int | float | complex):
            raise NotImplementedError("cupy.searchsorted takes only arrays and Python's numbers")
        case "select", (_, choices, *default):
            if _holds_array((default, kwargs)) or not all(isinstance(x, ndarray) for x in choices):
                raise TypeError("cupy.select takes arrays to choose from, and a number for its default")
        case "pad", (_, *rest) if _holds_array((rest, kwargs)):
            raise TypeError("cupy.pad takes its widths and constants from the host")
        case "arange", _ if _holds_array((args, kwargs)):
            raise UndefinedOnDevice("cupy.arange takes an array for an integer, whatever it holds")


def _waits(dotted, args, kwargs):
    if dotted in WAIT_FOR_LATER_ARRAYS:
        return _holds_array((args[1:], kwargs))
    if dotted in WAIT_WITH_OPTION:
        return kwargs.get(WAIT_WITH_OPTION[dotted], dotted.startswith("scipy"))
    if dotted in WRAP_INDICES:
        return any(mode == "raise" for mode in (*args, *kwargs.values()) if isinstance(mode, str))
    if dotted == "numpy.linspace":
        return _holds_array(args)
    return dotted in ALWAYS_WAIT or (dotted == "numpy.where" and len(args) == 1)


def _run_linear_algebra(dotted, function, args, kwargs):
    if DEVICE.raises_linalg_errors:
        DEVICE.wait(dotted)
        return run(function, args, kwargs)
    try:
        return run(function, args, kwargs)
    except np.linalg.LinAlgError:
        matrix = args[0]._host
        if matrix.ndim < 2 or (matrix.shape[-1] != matrix.shape[-2] and dotted != "numpy.linalg.svd"):
            raise
        identity = np.broadcast_to(np.eye(*matrix.shape[-2:], dtype=matrix.dtype), matrix.shape)
        result = run(function, (identity, *args[1:]), kwargs)
        for part in leaves(result):
            part._host[...] = np.nan
        return result


def device_function(dotted, function):
    def on_device(*args, **kwargs):
        return call(dotted, function, args, kwargs)

    on_device.__module__, _, on_device.__name__ = names.counterpart(dotted).rpartition(".")
    on_device.__qualname__ = on_device.__name__
    return on_device
