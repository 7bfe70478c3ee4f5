"""Worked examples. Run one from the top of the repository: `python -m examples.first_steps`."""
