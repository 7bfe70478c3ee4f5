"""Replaces itself with the double's `cupyx` when imported."""

import sys

from cupy_double.modules import build_modules

sys.modules.update(build_modules())
