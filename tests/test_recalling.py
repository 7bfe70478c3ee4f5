"""What the Numba backend wrote is recalled from the disk cache, and only for the very same program."""

import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

import adgen
from adgen import decisions, recalling

pytest.importorskip("numba")

SCRIPT = """
import sys
import numpy as np
import adgen

def energy(x):
    return np.sum(2.0 * x**2)

print(adgen.grad(energy, backend="numba")(np.arange(2.0)).tolist())
print("adgen.backends.numba" in sys.modules)
"""


@pytest.fixture
def writes(empty_cache, monkeypatch):
    """Has an item for each time that the backend runs."""
    found, write = [], decisions.write_function

    def counted(*args):
        found.append(args)
        return write(*args)

    monkeypatch.setattr(decisions, "write_function", counted)
    return found


def compiled(function, *args):
    return adgen.grad(function, backend="numba").specialisation(*args)


def test_a_second_process_needs_no_backend(empty_cache):
    (script := empty_cache.with_name("model.py")).write_text(SCRIPT)
    outputs = [subprocess.check_output([sys.executable, script], text=True).splitlines() for _ in range(2)]
    assert outputs == [["[0.0, 4.0]", "True"], ["[0.0, 4.0]", "False"]]


class Point(NamedTuple):
    x: np.ndarray


class Other(NamedTuple):
    x: np.ndarray


def applied(point, activation, scale=2.0):
    return np.sum(scale * activation(point.x))


def test_the_recalled_module_is_the_same_and_keeps_its_lines(writes):
    first, second = (compiled(applied, Point(np.ones(3)), np.sin) for _ in range(2))
    assert len(writes) == 1
    assert first.source == second.source
    lines = [
        {number: [context.origin.quote() for context in contexts] for number, contexts in by_line.items()}
        for by_line in (found.line_map.by_line(found.source) for found in (first, second))
    ]
    assert lines[0] and lines[0] == lines[1]


def test_what_changes_without_an_edit_gives_new_code(writes, monkeypatch):
    x = np.ones(3)
    sources = [
        compiled(applied, Point(x), np.sin).source,
        compiled(applied, Point(x), np.cos).source,
        compiled(applied, Other(x), np.sin).source,
        compiled(applied, Point(x.astype(np.float32)), np.sin).source,
        compiled(applied, Point(np.ones((3, 2))), np.sin).source,
    ]
    monkeypatch.setattr(applied, "__defaults__", (3.0,))
    sources.append(compiled(applied, Point(x), np.sin).source)
    assert len(set(sources)) == len(writes) == 6


def noisy(x):
    return np.sum(x * np.random.normal(size=3))


def test_the_state_of_the_global_generator_does_not_count(writes):
    for _ in range(2):
        np.random.normal()
        compiled(noisy, np.ones(3))
    assert len(writes) == 1


def test_a_local_class_is_written_each_time(writes):
    class Local(NamedTuple):
        x: np.ndarray

    assert all(compiled(applied, Local(np.ones(3)), np.sin).run for _ in range(2))
    assert len(writes) == 2


def test_a_truncated_entry_is_written_again(writes, empty_cache):
    source = compiled(noisy, np.ones(3)).source
    (entry,) = empty_cache.glob("*.pickle")
    entry.write_bytes(entry.read_bytes()[:-50])
    assert [compiled(noisy, np.ones(3)).source for _ in range(2)] == [source] * 2
    assert len(writes) == 2


def test_a_changed_compiler_recalls_nothing(writes, tmp_path, monkeypatch):
    def count_after(text, loaded_later):
        if text:
            (package / "backend.py").write_text(text)
        changed = os.stat(package / "backend.py").st_ctime_ns
        monkeypatch.setattr(recalling, "LOADED_AT", changed + (10**9 if loaded_later else -1))
        compiled(noisy, np.ones(3))
        return len(writes)

    (package := tmp_path / "package").mkdir()
    monkeypatch.setattr(recalling, "PACKAGE", str(package))
    monkeypatch.setattr(recalling, "_own_files", recalling._own_files.__wrapped__)
    assert [count_after("old", True), count_after(None, True), count_after("newer", True)] == [1, 1, 2]
    assert [count_after("still newer", False), count_after(None, False)] == [3, 4]
