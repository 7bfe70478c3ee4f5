"""Rewrites a NumPy module for CuPy, and leaves every other byte as it was."""

from adgen.retarget.result import Note, Retargeted

__all__ = ["Note", "Retargeted", "retarget"]


def retarget(source: bytes, filename: str) -> Retargeted:
    """The module for CuPy, with notes on what was left behind or would behave differently.

    Raises SyntaxError if the source does not parse or is nested too deeply.
    """
    # libcst takes a third of a second to import.
    from adgen.retarget.pipeline import rewrite

    return rewrite(source, filename)
