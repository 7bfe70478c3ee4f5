"""Prints the IR as Python that calls CuPy, and means what the NumPy code means."""
