"""The one harness for rules and whole programs: `verify`, and `verify_call` for one-liners."""

from harness.derivatives import import_file, is_refusal
from harness.differences import NotSmooth
from harness.trees import Mismatch
from harness.verification import check_sound, verify, verify_call

__all__ = ["Mismatch", "NotSmooth", "check_sound", "import_file", "is_refusal", "verify", "verify_call"]
