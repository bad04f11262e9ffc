import os
import subprocess
import sys

from dfm import jit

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


def test_an_unwritable_cache_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    assert compilations(tmp_path / "file/cache", [4]) == 1


def test_kernels_align_their_stack(monkeypatch):
    monkeypatch.setattr(jit, "cache_folder", lambda: None)
    double = jit.kernel(lambda n: 2 * n)
    assert double(2) == 4 and "alignstack=64" in double.inspect_llvm(double.signatures[0])
