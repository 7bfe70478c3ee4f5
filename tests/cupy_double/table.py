"""adgen's table of CuPy's names, loaded by path so that using the double does not import adgen."""

import importlib.util
from pathlib import Path

_spec = importlib.util.spec_from_file_location(
    "cupy_names", Path(__file__).resolve().parents[2] / "adgen/backends/cupy/names.py"
)
names = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(names)
