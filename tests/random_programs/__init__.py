"""Seeded random programs that are smooth and well conditioned. Start from `run.py`."""
