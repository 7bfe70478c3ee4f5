"""Derivatives of NumPy, SciPy and `math`, each written once for both modes and every backend."""

from adgen.rules import constants, elementwise, linalg, methods, products, reductions, shapes

__all__ = ["constants", "elementwise", "linalg", "methods", "products", "reductions", "shapes"]
