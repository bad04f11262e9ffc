import errno
import os
import subprocess
import sys
from unittest.mock import Mock

import numba
import pytest

from dfm import jit, kernel_cache

SCRIPT = """
import numpy as np
from dfm.solvers.simd.device import Batch
from dfm.solvers.simd.distances import interleave
from dfm.solvers.simd.lanes import Lanes
source = np.arange(12 * {width}, dtype=np.int16)
table = Batch(Lanes({width}, 16), {width}).images(9)(source, 9 * np.arange({width}))
assert (table[:9].T.ravel() == source[: 9 * {width}]).all()
print(sum(interleave.stats.cache_misses.values()))
"""


def compilations(cache, widths):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", SCRIPT.format(width=width)],
            env=environment,
            stdout=subprocess.PIPE,
        )
        for width in widths
    ]
    return sum(int(process.communicate()[0]) for process in processes)


def test_racing_processes_compile_each_variant_once(tmp_path):
    assert compilations(tmp_path, [4, 8, 4]) == 2
    assert compilations(tmp_path, [4, 8]) == 0


@pytest.mark.slow
def test_an_unwritable_cache_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    assert compilations(tmp_path / "file/cache", [4]) == 1


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    kernel_cache.cache_folder.cache_clear()
    yield tmp_path
    kernel_cache.cache_folder.cache_clear()


def times_compiled():
    double = jit.kernel(lambda n: 2 * n)
    assert double(2) == 4
    return sum(double.stats.cache_misses.values())


def test_a_damaged_entry_is_compiled_again(cache):
    assert [times_compiled(), times_compiled()] == [1, 0]
    entry = max(cache.glob("*/*"), key=lambda path: path.stat().st_size)
    entry.write_bytes(entry.read_bytes()[:-1])
    assert [times_compiled(), times_compiled()] == [1, 0]


@pytest.mark.parametrize(
    ("function", "number", "again"),
    [
        ("fcntl.flock", errno.ENOLCK, 0),
        ("fcntl.flock", errno.EAGAIN, 0),
        ("os.fsync", errno.EDQUOT, 1),
    ],
)
def test_no_lock_and_no_room_cost_only_time(cache, monkeypatch, function, number, again):
    monkeypatch.setattr(function, Mock(side_effect=OSError(number, "refused")))
    monkeypatch.setattr(kernel_cache, "LONGEST_WAIT_SECONDS", 0.1)
    assert [times_compiled(), times_compiled()] == [1, again]


def test_only_our_own_unused_folders_are_pruned(cache):
    locks = {"old": "dfm.a.lock", "used": "dfm.a.lock", "theirs": "other.lock"}
    for name, lock in locks.items():
        (folder := cache / f"{name}-{'0' * 16}").mkdir()
        (folder / lock).touch()
        os.utime(folder / lock, None if name == "used" else (0, 0))
    times_compiled()
    assert {path.name.split("-")[0] for path in cache.iterdir()} == {"kernels", "used", "theirs"}


def test_kernels_align_their_stack(monkeypatch):
    monkeypatch.setattr(kernel_cache, "cache_folder", lambda: None)
    double = jit.kernel(lambda n: 2 * n)
    assert double(2) == 4 and "alignstack=64" in double.inspect_llvm(double.signatures[0])
