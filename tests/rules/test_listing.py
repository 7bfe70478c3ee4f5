"""The page of supported functions follows the table of rules."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "docs" / "list_functions.py"


def test_the_page_is_current():
    script = runpy.run_path(str(SCRIPT))
    if script["VERSIONS"] not in script["PAGE"].read_text(encoding="utf-8"):
        pytest.skip("the page lists the names of other versions of NumPy and SciPy")
    # Other tests add rules of their own to this process's table.
    result = subprocess.run([sys.executable, SCRIPT, "--check"])
    assert result.returncode == 0, "run `python docs/list_functions.py`"
