"""The disk cache is shared between processes, private, bounded, and never trusted when damaged."""

import collections
import linecache
import os
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import adgen
from adgen import cache

SCRIPT = """
import adgen

def cube(x):
    return {factor} * x**3

print(adgen.grad(cube)(2.0))
"""


def run_script(empty_cache, factor=1.0):
    script = empty_cache.with_name("model.py")
    script.write_text(SCRIPT.format(factor=factor))
    return float(subprocess.check_output([sys.executable, script], text=True))


def entries(empty_cache):
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in empty_cache.glob("*.py")}


def test_a_second_process_reuses_the_entry_until_the_function_is_edited(empty_cache):
    assert run_script(empty_cache) == 12.0
    first = entries(empty_cache)
    assert run_script(empty_cache) == 12.0
    assert entries(empty_cache) == first
    assert run_script(empty_cache, 2.0) == 24.0
    assert (len(first), len(entries(empty_cache))) == (1, 2)


def test_a_truncated_entry_is_written_again(empty_cache):
    run_script(empty_cache)
    (entry,) = empty_cache.glob("*.py")
    text = entry.read_text()
    entry.write_text(text[: len(text) // 2])
    assert run_script(empty_cache) == 12.0
    assert entry.read_text() == text


def product(x, y):
    return np.sum(x @ y)


def failing_frame():
    with pytest.raises(ValueError, match="matmul") as caught:
        adgen.grad(product)(np.ones(2), np.ones(3))
    return next(frame for frame in traceback.extract_tb(caught.tb) if frame.name == "product_b")


def test_tracebacks_show_the_generated_line(empty_cache):
    frame = failing_frame()
    assert Path(frame.filename).parent == empty_cache
    assert "x @ y" in frame.line


def read_only(folder):
    if not hasattr(os, "getuid") or os.getuid() == 0:
        pytest.skip("permissions do not bind this user")
    folder.mkdir(mode=0o500)


def open_to_others(folder):
    folder.mkdir()
    folder.chmod(0o777)


@pytest.mark.parametrize("spoil", [read_only, open_to_others, Path.touch])
def test_without_a_usable_folder_code_lives_in_memory(empty_cache, spoil):
    spoil(empty_cache)
    assert adgen.grad(product)(np.ones(2), np.arange(2.0)).tolist() == [0.0, 1.0]
    assert "x @ y" in failing_frame().line
    assert entries(empty_cache) == {}


def test_generated_steps_outlive_pythons_cache_of_lines():
    first = adgen.grad(lambda x: np.arcsinh(collections.deque([x])[0]))
    first(0.75)
    linecache.clearcache()
    assert adgen.grad(first)(0.75) == pytest.approx(-0.75 / 1.25**3)


def test_the_oldest_entries_are_dropped(empty_cache, monkeypatch):
    empty_cache.mkdir(mode=0o700)
    for age, name in enumerate(["adgen_new.py", "adgen_old.py", "notes.txt"]):
        (empty_cache / name).write_text("#" * 100)
        os.utime(empty_cache / name, (1000 - age,) * 2)
    monkeypatch.setattr(cache, "MOST_BYTES", 150)
    entry = cache.load("answer = 1\n", "f", {})
    assert set(os.listdir(empty_cache)) == {"adgen_new.py", "notes.txt", os.path.basename(entry.__file__)}


def test_writers_at_once_leave_one_private_entry(empty_cache):
    with ThreadPoolExecutor(4) as pool:
        answers = set(pool.map(lambda _: cache.load("answer = 1\n" * 1000, "f", {}).answer, range(8)))
    (entry,) = empty_cache.iterdir()
    assert answers == {1}
    assert empty_cache.stat().st_mode & 0o077 == entry.stat().st_mode & 0o077 == 0


def squares(x):
    return np.sum(x * x)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_truncated_kernel_is_compiled_again(suffix, empty_cache):
    adgen.grad(squares, backend="numba")(np.ones(2))
    stored = {file: file.stat().st_mtime_ns for file in empty_cache.rglob(f"*.{suffix}")}
    adgen.grad(squares, backend="numba")(np.ones(2))
    assert stored and stored == {file: file.stat().st_mtime_ns for file in stored}
    for file in stored:
        file.write_bytes(file.read_bytes()[:-20])
    assert adgen.grad(squares, backend="numba")(np.ones(2)).tolist() == [2, 2]
