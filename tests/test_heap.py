"""A tape's pages stay with the process between calls, unless the user has tuned the allocator."""

import os
import platform
import subprocess
import sys

import pytest

PROGRAM = """
import resource
import numpy as np
import adgen

def wander(x):
    for _ in range(150):
        x = np.sin(x)
    return np.sum(x)

gradient, x = adgen.grad(wander), np.ones(100_000)
gradient(x)
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
gradient(x)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")
def test_a_second_call_faults_few_pages_in(tmp_path):
    (script := tmp_path / "wander.py").write_text(PROGRAM)
    untuned = {name: value for name, value in os.environ.items() if not name.startswith(("MALLOC", "GLIBC"))}
    kept, returned = (
        int(subprocess.check_output([sys.executable, script], env=untuned | settings))
        for settings in ({}, {"MALLOC_TRIM_THRESHOLD_": "0"})
    )
    assert 20 * kept < returned
