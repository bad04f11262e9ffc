"""What grows with a gallery, at two sizes: python benchmarks/growth.py FOLDER [PART]...

FOLDER keeps the generated images. Metrics and embeddings at 100 million and a billion pairs are
in scale.py.
"""

import argparse
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from crowd import Thumbnail, write_crowd
from measuring import command, size_of
from rich.console import Console

import dfm
from dfm.api import sweeps
from dfm.data.source import open_source
from dfm.store.root import Store
from dfm.sweep import tasks
from dfm.sweep.narrowing import PairSelection
from dfm.sweep.shortlists import Shortlists

CHEAP = "crowd:Thumbnail"
QUICK = ("--set=rows=24", "--set=columns=20", "--set=face_height=32", "--set=align=false")


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def in_families(folder: Path, gallery: int, probes: int, size: int) -> Path:
    """A crowd in which every `size` images are one subject's."""
    rows = pd.read_csv(write_crowd(folder, gallery, probes))
    rows["subject"] = "p" + (rows.subject.str[1:].astype(int) // size).astype(str)
    rows.to_csv(manifest := folder / f"{gallery}x{probes}-by-{size}.csv", index=False)
    return manifest


def mates(folder: Path, store: Path, scale: int) -> str:
    (plan,) = sweeps.plan(
        open_source(in_families(folder, 10**4 * scale, 50, 2)), store, "rgt"
    ).plans
    rows = plan.rows["gallery"]
    blocks = [rows[block].tolist() for block in plan.spec.image_blocks("gallery", len(rows))]
    return f"{len(rows):,} images: {seconds(lambda: list(map(plan.mates.of, blocks))):.2f} s"


def shortlists(folder: Path, store: Path, scale: int) -> str:
    manifest, wanted = write_crowd(folder, 10**4 * scale, 50), PairSelection(None, 20, CHEAP)
    dfm.run(manifest, store, solver=Thumbnail, quiet=True)
    sweep = sweeps.plan(open_source(manifest), store, "rgt", wanted=wanted)
    plan = sweep.plans[-1]
    config = sweep.claim(Console(quiet=True)).config(plan.name)
    bands = plan.spec.bands(plan.shape[0])
    taken = seconds(lambda: [Shortlists(config, band, plan.chosen(band)) for band in bands])
    return f"{plan.shape[1]:,} images: {taken:.3f} s"


def field_jobs(folder: Path, store: Path, scale: int) -> str:
    """The driver's share of the second pass, which follows the last tile of each band."""
    sweep = sweeps.plan(open_source(write_crowd(folder, 10**4 * scale, 50)), store)
    sweep.claim(Console(quiet=True))
    jobs = [job for phase in sweep.phases(sweep.config_runs()) for job in phase]
    *others, last = (job for job in jobs if job.function is tasks.match_tile)
    for job in others:
        list(job.then(tasks.TaskResult()))
    taken = seconds(lambda: list(last.then(tasks.TaskResult())))
    return f"{sweep.plans[0].shape[1]:,} images: {taken * 1e6:.0f} microseconds for a band"


def idle_resume(folder: Path, store: Path, scale: int) -> str:
    penalties = ",".join(str(n / 100) for n in range(1, 20 * scale + 1))
    swept = ("--solver", "p2dw", *QUICK, f"--set=step_penalty={penalties}")
    command("run", write_crowd(folder, 100, 50), "--out", store, *swept)
    return f"{20 * scale} configs of 5,000 pairs: {command('resume', store)}"


def dry_run(folder: Path, store: Path, scale: int) -> str:
    run = ("run", write_crowd(folder, 10**5 * scale, 1000), "--out", store, "--dry-run")
    default, cheap = command(*run), command(*run, "--solver", CHEAP)
    return f"{10**5 * scale:,} rows: {default} by default; {cheap} for an embedding"


def estimate(folder: Path, store: Path, scale: int) -> str:
    """A fifth of the pairs are genuine, and so keep their fields."""
    run = ("run", in_families(folder, 100 * scale, 100, 20 * scale), "--out", store)
    (said,) = re.findall("about .*", command(*run, "--dry-run").printed)
    taken = command(*run, "--workers", 1).seconds
    return (
        f"{100 * scale:,} images: {said}. It took {size_of(store)[0] / 1e6:.1f} MB, {taken:.0f} s"
    )


def pilot(folder: Path, store: Path, scale: int) -> str:
    tiles = []
    for probes in (2, 100 * scale):
        command("run", write_crowd(folder, 100, probes), "--out", store, "--solver", "none", *QUICK)
        tiles.append(Store(store).config(None).spec.tile_shape)
    assert np.all(dfm.open(store).status == 1)
    return f"2 probes in tiles of {tiles[0]}, then {100 * scale:,} in tiles of {tiles[1]}"


PARTS = (mates, shortlists, field_jobs, idle_resume, dry_run, estimate, pilot)

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*")
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    for part in (part for part in PARTS if part.__name__ in (options.parts or [part.__name__])):
        for scale in (1, 10):
            with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
                found = part(
                    options.folder.resolve(), Path(scratch).resolve() / "store.zarr", scale
                )
            print(f"{part.__name__}, {found}", flush=True)
