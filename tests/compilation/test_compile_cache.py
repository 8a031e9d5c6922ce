"""Compiled code is reused when it is intact, and nothing depends on it."""

import errno
import os
import re
import runpy
from pathlib import Path

import numba
import pytest

import lightning_perceptra as lp
from lightning_perceptra.engine.fused import compiled, deep, line, shallow
from lightning_perceptra.engine.rules import trace
from lightning_perceptra.solvers import active_set, branch, knots, sweeps

SOURCE = """
from lightning_perceptra.compilation.jit import kernel

@kernel()
def times(x):
    return {} * x
"""


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))


def run(factor=3):
    """The result of a freshly imported kernel, and whether it came from the cache."""
    Path("mine.py").write_text(SOURCE.format(factor))
    times = runpy.run_path(str(Path("mine.py").absolute()))["times"]
    return times(2.0), bool(times.stats.cache_hits)


def entries():
    return list(Path().rglob("*.nbc*"))


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:300] + bytes(512) + b[812:]],
    ids=["empty", "truncated", "a sector of zeros"],
)
def test_a_damaged_entry_is_replaced(damage):
    assert run() == (6, False)
    (entry,) = entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [run(), run()] == [(6, False), (6, True)]


def test_a_full_disk_never_brings_old_code_back(monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    run()
    monkeypatch.setattr(os, "fsync", full)
    assert [run(5), run(5)] == [(10, False)] * 2
    assert len(entries()) == 1


def test_a_read_only_install_uses_the_home():
    Path("__pycache__").touch()  # a file in a folder's place stops root too
    assert [run(), run()] == [(6, False), (6, True)]
    assert [entry.parts[0] for entry in entries()] == ["home"]


@pytest.mark.parametrize("home", ["unwritable", "unknown"])
def test_a_read_only_install_runs_with_no_home(home, monkeypatch):
    Path("__pycache__").touch()
    Path("home").touch()
    if home == "unknown":
        monkeypatch.delenv("HOME")
        monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert [run(), run()] == [(6, False)] * 2
    assert not entries()


def test_a_rule_is_cached_where_the_user_says(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    variant = trace(lambda g: g).update, "float64", 1
    assert [compiled.compile_rule.__wrapped__(*variant).cache_hits for _ in "12"] == [0, 1]
    assert [entry.parts[0] for entry in entries()] == ["cache"]


def test_nothing_uses_numbas_own_cache():
    source_paths = Path(lp.__file__).parent.rglob("*.py")
    assert not [path for path in source_paths if re.search(r"\bcache=True", path.read_text())]


def test_code_that_may_reorder_sums_has_one_copy_whether_cached_or_not():
    modules = active_set, branch, knots, sweeps, line, shallow, deep
    options = [getattr(f, "targetoptions", {}) for m in modules for f in vars(m).values()]
    loose = [own for own in options if isinstance(own, dict) and own.get("fastmath")]
    assert len(loose) > 10 and all(own.get("forceinline") for own in loose)
