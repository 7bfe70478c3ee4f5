"""Prints the IR as Python that calls NumPy. The other backends build on it."""
