"""Derivatives of NumPy, SciPy and `math`, each written once for both modes and every backend."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
