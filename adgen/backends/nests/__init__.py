"""Loop nests over buffers, and the passes over them that the Numba and CuPy backends share."""
