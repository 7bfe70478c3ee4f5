"""The one harness for rules and whole programs: `verify`, `verify_call` and `verify_transform`."""

from harness.derivatives import import_file, is_refusal
from harness.differences import NotSmooth
from harness.memory import peak_memory
from harness.reading import checked_source
from harness.transforms import TRANSFORMS, Inapplicable, verify_transform, verify_transform_or_skip
from harness.trees import Mismatch
from harness.verification import check_sound, named_call, verify, verify_call

__all__ = [
    "TRANSFORMS",
    "Inapplicable",
    "Mismatch",
    "NotSmooth",
    "check_sound",
    "checked_source",
    "import_file",
    "is_refusal",
    "named_call",
    "peak_memory",
    "verify",
    "verify_call",
    "verify_transform",
    "verify_transform_or_skip",
]
