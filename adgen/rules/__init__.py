"""Derivatives of NumPy, SciPy and `math`, each written once for both modes and every backend."""

from adgen.rules.registry import load_core_rules

load_core_rules()
