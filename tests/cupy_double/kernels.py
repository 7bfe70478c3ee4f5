"""User-defined kernels, whose bodies are compiled as host C++ and run in a plain loop."""

import ctypes
import functools
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from cupy_double.array import UndefinedOnDevice, check_device, ndarray
from cupy_double.device import DEVICE
from cupy_double.ufuncs import flush_denormals

C_TYPES = {"bool": "bool", "int32": "int", "int64": "long long", "float32": "float", "float64": "double"}
_UNARY = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh asin acos atan asinh
acosh atanh floor ceil trunc rint fabs erf erfc"""
_BINARY = "pow hypot atan2 copysign fmod fmax fmin"
_DEFINED = {}  # each kernel's C++, and its function once it is compiled


def _prelude():
    """What CUDA declares without a header. Including <cmath> would take most of the time."""
    lines = [
        "#define __device__",
        "#define CUDART_INF __builtin_inf()",
        '#define CUDART_NAN __builtin_nan("")',
    ]
    for own, suffix in (("double", ""), ("float", "f")):
        for name in _UNARY.split():
            lines.append(f"inline {own} {name}({own} x) {{ return __builtin_{name}{suffix}(x); }}")
        for name in _BINARY.split():
            lines.append(
                f"inline {own} {name}({own} x, {own} y) {{ return __builtin_{name}{suffix}(x, y); }}"
            )
        for name in ("isnan", "isinf", "isfinite"):
            lines.append(f"inline bool {name}({own} x) {{ return __builtin_{name}(x); }}")
    return "\n".join(lines)


def _compile_pending():
    """All of a module's kernels at once, since starting the compiler is what takes the time."""
    if not shutil.which("g++"):
        raise RuntimeError("the CuPy double runs kernels as host C++, so it needs g++")
    pending = [source for source, function in _DEFINED.items() if function is None]
    parts = [f"namespace k{i} {{\n{source.replace('@', f'run{i}')}\n}}" for i, source in enumerate(pending)]
    text = "\n".join(["namespace cuda {", _prelude(), *parts, "}"])
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernels.so")
        command = [
            "g++",
            "-x",
            "c++",
            "-",
            "-std=c++17",
            "-shared",
            "-fPIC",
            "-nostdlib",
            "-lm",
            "-o",
            library,
        ]
        done = subprocess.run(command, input=text, capture_output=True, text=True)
        if done.returncode:
            for source in pending:
                del _DEFINED[source]
            raise SyntaxError(f"a kernel does not compile:\n{done.stderr}")
        loaded = ctypes.CDLL(str(library))
    _DEFINED.update({source: loaded[f"run{i}"] for i, source in enumerate(pending)})


def _run(source, arrays, *counts):
    DEVICE.launches += 1
    if _DEFINED.setdefault(source) is None:
        _compile_pending()
    addresses = (ctypes.c_void_p * len(arrays))(*[array.ctypes.data for array in arrays])
    _DEFINED[source](addresses, *map(ctypes.c_long, counts))


def _parameters(text):
    pairs = [part.split() for part in text.split(",")]
    for _, name in pairs:
        if name in ("i", "n") or name.startswith("_"):
            raise ValueError(f"{name} is reserved in a kernel")
    return [(np.dtype(dtype), name) for dtype, name in pairs]


def _bindings(parameters, index, first=0, qualifier="const "):
    """The C++ that gives each parameter its element."""
    types = [C_TYPES[dtype.name] for dtype, _ in parameters]
    return "\n".join(
        f"{qualifier}{own} &{name} = (({own} *)_arrays[{position}])[{index}];"
        for position, (own, (_, name)) in enumerate(zip(types, parameters, strict=True), first)
    )


def _host_arguments(parameters, args):
    """An array must have its parameter's very dtype, and a number is converted."""
    if not any(isinstance(x, ndarray) for x in args):
        raise ValueError("Loop size is undecided.")
    check_device(*args)
    hosts = []
    for (dtype, name), x in zip(parameters, args, strict=False):
        if isinstance(x, ndarray) and x.dtype != dtype:
            raise TypeError(f"Type is mismatched. {name} {x.dtype} {dtype}")
        if not isinstance(x, ndarray | int | float | np.number | np.bool_):
            raise TypeError(f"Unsupported type {type(x)}")
        hosts.append(x._host if isinstance(x, ndarray) else np.asarray(x).astype(dtype))
    return hosts


def _spread(host, shape):
    return np.ascontiguousarray(host if host.shape == shape else np.broadcast_to(host, shape))


class _Kernel:
    def __init__(self, in_params, out_params, name):
        if not re.fullmatch("[a-zA-Z_][a-zA-Z_0-9]*", name):
            raise ValueError(f'Invalid kernel name: "{name}"')
        self._inputs, self._outputs, self.name = _parameters(in_params), _parameters(out_params), name


class ElementwiseKernel(_Kernel):
    __module__ = "cupy"

    def __init__(self, in_params, out_params, operation, name="kernel", *, preamble="", options=()):
        super().__init__(in_params, out_params, name)
        self._source = f"""{preamble}
            extern "C" void @(void **_arrays, long n) {{
                for (long i = 0; i < n; i++) {{
                    {_bindings(self._inputs, "i")}
                    {_bindings(self._outputs, "i", len(self._inputs), "")}
                    {operation};
                }}
            }}"""
        _DEFINED.setdefault(self._source)

    def __call__(self, *args):
        count = len(self._inputs)
        if len(args) not in (count, count + len(self._outputs)):
            raise TypeError(f"Wrong number of arguments for {self.name}")
        hosts = _host_arguments(self._inputs + self._outputs, args)
        inputs, given = hosts[:count], hosts[count:]
        shape = np.broadcast_shapes(*(host.shape for host in hosts))
        if not all(isinstance(x, ndarray) and x.shape == shape for x in args[count:]):
            raise ValueError("Out shape is mismatched")
        if any(np.shares_memory(host, out) for host in inputs for out in given):
            raise UndefinedOnDevice("a kernel's input overlaps its output")
        outputs = [out.copy() for out in given] or [np.full(shape, 77, dtype) for dtype, _ in self._outputs]
        _run(self._source, [*(_spread(host, shape) for host in inputs), *outputs], outputs[0].size)
        for out, computed in zip(given, outputs, strict=False):
            out[...] = computed
        results = [flush_denormals(out) for out in args[count:] or map(ndarray._around, outputs)]
        return results[0] if len(results) == 1 else tuple(results)


class ReductionKernel(_Kernel):
    __module__ = "cupy"

    def __init__(
        self,
        in_params,
        out_params,
        map_expr,
        reduce_expr,
        post_map_expr,
        identity,
        name="kernel",
        *,
        preamble="",
        options=(),
    ):
        super().__init__(in_params, out_params, name)
        if any(name in ("a", "b") for _, name in self._inputs + self._outputs):
            raise ValueError("a and b are reserved in a reduction")
        own = C_TYPES[self._outputs[0][0].name]
        self._source = f"""{preamble}
            extern "C" void @(void **_arrays, long _rows, long _columns) {{
                for (long _row = 0; _row < _rows; _row++) {{
                    {own} a = {identity};
                    for (long _j = _row * _columns; _j < (_row + 1) * _columns; _j++) {{
                        {_bindings(self._inputs, "_j")}
                        {own} b = {map_expr};
                        a = {reduce_expr};
                    }}
                    {_bindings(self._outputs, "_row", len(self._inputs), "")}
                    {post_map_expr};
                }}
            }}"""
        _DEFINED.setdefault(self._source)

    def __call__(self, *args, axis=None, keepdims=False):
        if len(args) != len(self._inputs):
            raise TypeError(f"Wrong number of arguments for {self.name}")
        hosts = _host_arguments(self._inputs, args)
        shape = np.broadcast_shapes(*(host.shape for host in hosts))
        axes = (
            range(len(shape)) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, len(shape))
        )
        to_end = functools.partial(np.moveaxis, source=tuple(axes), destination=range(-len(axes), 0))
        inputs = [np.ascontiguousarray(to_end(np.broadcast_to(host, shape))) for host in hosts]
        kept = [1 if i in axes else length for i, length in enumerate(shape) if keepdims or i not in axes]
        result = np.empty(kept, self._outputs[0][0])
        _run(self._source, [*inputs, result], result.size, int(np.prod([shape[i] for i in axes])))
        return flush_denormals(ndarray._around(result))
