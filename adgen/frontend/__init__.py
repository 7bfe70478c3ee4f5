"""Finds source, resolves names, and lowers Python to the IR."""
