"""Tests a function's derivatives against the function itself."""

from adgen.checking.report import CheckFailed, CheckWarning, Finding, Report, Verdict
from adgen.checking.run import check

__all__ = ["CheckFailed", "CheckWarning", "Finding", "Report", "Verdict", "check"]
