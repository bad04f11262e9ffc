"""A GPU beside one CPU core: the same bits on London, and pairs a second.

    python benchmarks/gpu.py [--solver NAME]... [--preset paper|default] [--sweep]

The rate is that of matching and scoring whole faces whose prepared images are on the device, in a
job of the size that a sweep would give it. `--sweep` also times a whole sweep of FERET's size.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from full_size import GALLERY, PROBES, manifest, watch

from dfm.api.locating import image_of
from dfm.cuda.discovery import first_gpu
from dfm.data.manifest import Manifest
from dfm.data.manifest_reading import read_manifest
from dfm.methods.configs import expand_configs
from dfm.methods.in_memory import InMemory
from dfm.sweep import specs

CHECKED_PROBES = 6


def seconds(match, *arguments, **options) -> float:
    """The second of two runs, so without compilation."""
    for _ in range(2):
        start = time.perf_counter()
        match(*arguments, **options)
    return time.perf_counter() - start


def measure(config, gallery_faces, probe_faces) -> None:
    gpu, method = first_gpu(), config.method
    work = InMemory(method).fit(gallery_faces[:16])
    gallery, probes = work.prepare(gallery_faces, "gallery"), work.prepare(probe_faces, "probe")
    match, on_device = work.matching.match, work.matching.device_arrays("gallery")
    pairs = np.divmod(np.arange(len(gallery_faces) * len(probe_faces)), len(gallery_faces))[::-1]
    expected = match(gallery, probes, pairs, fields=True)
    with gpu.in_use():
        found = match(gallery, probes, pairs, fields=True)
    np.testing.assert_array_equal(found.field, expected.field)
    for name, values in expected.values.items():
        np.testing.assert_array_equal(found.values[name], values, name)

    probes["side"][:] = 0
    few = [indices[:128] for indices in pairs]
    core = 128 / seconds(match, gallery, probes, few, fields=False)
    roles = np.array(["gallery"] * GALLERY + ["probe"] * PROBES)
    manifest = Manifest({"path": roles, "role": roles}, Path())
    spec, rates = specs.describe(config, manifest, position=0, image_block=64), []
    for fields in (False, True):
        span = specs.job_span(
            method, spec, GALLERY, gpu.hardware.memory, fields=fields, left_in_tile=1
        )
        rows, columns = np.minimum(np.multiply(span, spec.tile_shape), [PROBES, GALLERY])
        sides = [
            {
                k: (gpu.put if k in on_device else np.asarray)(v[np.arange(n) % len(v)])
                for k, v in s.items()
            }
            for s, n in ((gallery, columns), (probes, rows))
        ]
        job = np.divmod(np.arange(rows * columns), columns)[::-1]
        with gpu.in_use():
            rates.append(rows * columns / seconds(match, *sides, job, fields=fields))
    print(
        f"| `{config.name}` | {len(pairs[0])} | {core:,.0f} | {rates[0]:,.0f} | "
        f"{rates[0] / core:.0f} | {rates[1]:,.0f} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--solver", action="append")
    parser.add_argument("--preset", default="paper")
    parser.add_argument("--sweep", action="store_true")
    args = parser.parse_args()
    cv2.setNumThreads(1)
    london = read_manifest(Path(os.environ["DFM_DATA"], "london/pose.csv"))
    rows = (
        london.rows("gallery"),
        london.rows("probe")[:: len(london.rows("probe")) // CHECKED_PROBES],
    )
    faces = [[image_of(e) for e in map(london.entry, r)] for r in rows]
    print(first_gpu().hardware.name)
    print("| Config | Pairs with equal bits | One core | GPU | Times | GPU, with fields |")
    print("|---|---|---|---|---|---|")
    solvers = args.solver or ["p2dw", "p2dw-fose", "rgt", "heuristic"]
    for config in expand_configs(solvers, None if args.preset == "default" else args.preset, {}):
        measure(config, *faces)
    if args.sweep:
        first_gpu().xp.get_default_memory_pool().free_all_blocks()
        with tempfile.TemporaryDirectory() as folder:
            source, out = manifest(Path(folder), GALLERY, PROBES), Path(folder, "run.zarr")
            print("Sweep:", watch("run", source, "--out", out, "--preset=paper", "--device=cuda"))


if __name__ == "__main__":
    main()
