"""The disk cache is private, bounded, and safe to share."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import adgen
from adgen import cache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ADGEN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_the_oldest_entries_are_dropped(folder, monkeypatch):
    folder.mkdir(mode=0o700)
    for age, name in enumerate(["adgen_new.py", "adgen_old.py", "notes.txt"]):
        (folder / name).write_text("#" * 100)
        os.utime(folder / name, (1000 - age,) * 2)
    monkeypatch.setattr(cache, "MOST_BYTES", 150)
    entry = cache.load("answer = 1\n", "f", {})
    assert set(os.listdir(folder)) == {"adgen_new.py", "notes.txt", os.path.basename(entry.__file__)}


def test_writers_at_once_leave_one_private_entry(folder):
    with ThreadPoolExecutor(4) as pool:
        answers = set(pool.map(lambda _: cache.load("answer = 1\n" * 1000, "f", {}).answer, range(8)))
    (entry,) = folder.iterdir()
    assert answers == {1}
    assert folder.stat().st_mode & 0o077 == entry.stat().st_mode & 0o077 == 0


def squares(x):
    return np.sum(x * x)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_truncated_kernel_is_compiled_again(suffix, folder):
    adgen.grad(squares, backend="numba")(np.ones(2))
    stored = {file: file.stat().st_mtime_ns for file in folder.rglob(f"*.{suffix}")}
    adgen.grad(squares, backend="numba")(np.ones(2))
    assert stored and stored == {file: file.stat().st_mtime_ns for file in stored}
    for file in stored:
        file.write_bytes(file.read_bytes()[:-20])
    assert adgen.grad(squares, backend="numba")(np.ones(2)).tolist() == [2, 2]
