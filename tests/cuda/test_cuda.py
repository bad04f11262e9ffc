"""The GPU path: under the simulator, as PTX, and on hardware where there is some."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from support import assert_same_bits, command, fitted, image_of

import dfm
from dfm.cuda.device import Gpu, Hardware, numba_type, parameters
from dfm.scoring import projective

TINY = {"rows": 9, "columns": 8, "face_height": 12, "warp_range": 2, "align": False, "side": "full"}
THESIS = TINY | {"iterations": 1, "shape_modes": 2}
EDGES = {"data_term": "edges", "texture": "lbp", "window": 4}
# The solver, its settings, and the simulated GPU.
SIMULATED = [
    ("p2dw", TINY, {"capability": (8, 0)}),
    ("p2dw-fose", TINY | {"deviation_penalty": 0.02, "side": "left"}, {}),
    ("p2dw-fose", TINY | {"step_penalty": 0, "margin": 0}, {"shared_memory": 64}),
    ("rgt", THESIS | EDGES | {"warp_range": 5}, {}),
    ("heuristic", THESIS, {"capability": (8, 0), "shared_memory": 32}),
    ("p2dw", TINY | {"descriptor": "edges", "score": "fusion", "shape_modes": 2}, {}),
    ("ctrw-s", TINY | {"iterations": 1}, {}),
]
CPU_SCHEDULES = {"_pack_images", "interleave", "solve_strips"}
needs_compiler = pytest.mark.skipif(not find_spec("numba_cuda"), reason="needs the cuda extra")


def small_match(solver, settings, preset=None):
    """Gives the function that matches three pairs."""
    faces = [image_of(person) for person in range(4)]
    work = fitted(solver, faces, preset, **settings)
    gallery = work.prepare(faces[:3], "gallery")
    probes = work.prepare([image_of(0, 25, 1), image_of(1, -5, 1)], "probe")
    pairs = np.array([0, 2, 1]), np.array([0, 0, 1])
    return lambda: work.matching.match(gallery, probes, pairs, fields=True)


def assert_same_on(gpu, match):
    expected = match()
    with gpu.in_use():
        found = match()
    np.testing.assert_array_equal(found.field, expected.field)
    assert found.values.keys() == expected.values.keys()
    for name, values in expected.values.items():
        np.testing.assert_array_equal(found.values[name], values, name)


@needs_compiler
@pytest.mark.slow
def test_the_simulator_gives_the_bits_of_the_cpu():
    environment = os.environ | {
        "NUMBA_ENABLE_CUDASIM": "1",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    subprocess.run([sys.executable, __file__], env=environment, check=True)


class Compiling(Gpu):
    """Compiles each kernel the first time that it is launched, and runs nothing."""

    def __init__(self, capability):
        super().__init__(np, Hardware("none", "", capability, 1, 10**10, 2**16))
        self.ptx = {}

    def get(self, array):
        return array

    def launch(self, kernel, args, launch):
        from dfm.cuda.compiler import assemble, compile_ptx

        if kernel not in self.ptx:
            capability = self.hardware.capability
            ptx = compile_ptx(kernel, tuple(map(numba_type, args)), capability, launch.most_threads)
            assert assemble(ptx, capability).startswith(b"\x7fELF")
            declared = re.findall(r"\.param \.[a-z](\d+)", re.search(r"\.entry[^)]*", ptx)[0])
            assert declared == [str(8 * value.itemsize) for value in parameters(args, id)]
            self.ptx[kernel] = ptx


@needs_compiler
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # of results that nothing computed
@pytest.mark.slow
def test_every_kernel_compiles_to_ptx():
    new, old = Compiling((9, 0)), Compiling((7, 5))
    for gpu, case in ((new, 1), (new, 3), (new, 6), (old, 0), (old, 4)):
        match = small_match(*SIMULATED[case][:2])
        with gpu.in_use():
            match()
    match = small_match("rgt", THESIS)
    with new.in_use():
        match()
    files = (path for f in ("solvers", "scoring") for path in Path(*dfm.__path__, f).rglob("*.py"))
    cpu_only = "subproblems", "embeddings", "products", "strip_kernels"
    files = (path for path in files if path.stem not in cpu_only)
    kernels = {
        name for path in files for name in re.findall(r"@kernel\ndef (\w+)", path.read_text())
    }
    assert kernels - {kernel.__name__ for kernel in new.ptx} == CPU_SCHEDULES
    assert not any("fma." in ptx for ptx in new.ptx.values())
    assert "mul.rn.f64" in new.ptx[projective._fit_all]
    assert not any("16x2" in ptx for ptx in old.ptx.values())


@needs_compiler
def test_a_failed_compilation_leaves_numba_cuda_as_it_was():
    from dfm.cuda.compiler import compile_ptx, dispatcher, nvvm

    before = dispatcher.get_current_device, nvvm.compile_ir
    with pytest.raises(AttributeError, match="py_func"):
        compile_ptx("no kernel", (), (9, 0), threads=32)
    assert (dispatcher.get_current_device, nvvm.compile_ir) == before


def gpu_or_skip():
    from dfm.cuda.discovery import first_gpu

    try:
        return first_gpu()
    except dfm.InputError as error:
        if os.environ.get("DFM_NEEDS_GPU"):
            raise
        pytest.skip(str(error))


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize(
    ("solver", "settings"),
    [
        *(case[:2] for case in SIMULATED),
        ("none", {}),
        ("p2dw-fose", {"warp_range": "unlimited", "delta": 20, "components": 9, "context": 3}),
        ("p2dw-fose", {"rows": 256, "step_penalty": 1, "side": "right"}),
        ("block", {"data_term": "grey"}),
        ("deformable-block", {}),
    ],
)
def test_hardware_gives_the_bits_of_the_cpu(solver, settings, paired, monkeypatch):
    gpu = gpu_or_skip()
    if not paired:
        monkeypatch.setattr("dfm.cuda.device.PAIRED_FROM", (99, 0))
    assert_same_on(gpu, small_match(solver, settings))


def test_cpu_and_gpu_workers_finish_each_others_sweeps(heads, clean, tmp_path):
    gpu_or_skip()
    for first, second in (("cpu", "cuda"), ("cuda", "cpu")):
        out = tmp_path / f"{first}.zarr"
        dfm.run(heads, out, where={"yaw": 5}, fields="all", device=first, workers=1, quiet=True)
        ds = dfm.resume(out, device=second, workers=1, quiet=True)
        assert_same_bits(ds, clean, ("score", "energy", "status", "field"))


def test_cuda_without_a_gpu_is_an_error(heads, tmp_path, client):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = command("run", heads, "--out", tmp_path / "a.zarr", "--device", "cuda", env=hidden)
    assert done.returncode == 2 and "device cuda needs" in done.stderr
    assert not (tmp_path / "a.zarr").exists()
    if not find_spec("cupy"):
        with pytest.raises(dfm.InputError, match="device cuda needs the extra"):
            dfm.run(heads, tmp_path / "b.zarr", device="cuda", client=client)
        assert dfm.status(tmp_path / "b.zarr")["pairs_done"] == 0


if __name__ == "__main__":
    from cuda_simulation import SimulatedGpu

    sys.setswitchinterval(1e-4)  # the simulator's barrier spins
    for solver, settings, hardware in SIMULATED:
        assert_same_on(SimulatedGpu(**hardware), small_match(solver, settings))
