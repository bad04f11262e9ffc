"""What an edit of a store of FERET's size costs, and what a listed pair costs.

    python benchmarks/edits.py updates FOLDER    # about twelve minutes
    python benchmarks/edits.py lists FOLDER

FOLDER keeps the rendered heads for the next time. Each figure is a ratio to a matrix in this run.
"""

import argparse
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from full_size import GALLERY, PROBES, manifest, size, watch
from rich.console import Console

from dfm.api import sweeps
from dfm.data.source import open_source
from dfm.sweep import tasks
from dfm.sweep.jobs import Job
from dfm.sweep.local import ALLOCATOR

LISTED = 6000  # pairs, as in LFW
MATRIX_PROBES = {"none": 64, "p2dw-fose": 64, "rgt": 16}  # a few seconds of each


def updates(folder: Path, solver: str) -> None:
    rows = pd.read_csv(manifest(folder, GALLERY, PROBES), dtype=str)
    source, out = folder / "edited.csv", folder / "edited.zarr"
    shutil.rmtree(out, ignore_errors=True)

    def run(edited: pd.DataFrame, *options: str) -> float:
        edited.to_csv(source, index=False)
        figures = watch("run", source, "--out", out, "--solver", solver, "--workers", 2, *options)
        assert figures["exit"] == 0, figures
        return figures["seconds"]

    first = run(rows.drop(index=range(50, GALLERY, 100)))
    print(f"first run: {first:.0f} s; {size(out)}", flush=True)
    relabelled = rows.copy()
    relabelled.loc[GALLERY + 5, "subject"] = "9"
    moved = relabelled.copy()
    moved.loc[5, "x"] = str(float(moved.x[5]) + 2)
    edits = {
        "nothing": rows.drop(index=range(50, GALLERY, 100)),
        "1% more gallery images": rows,
        "a probe's label": relabelled,
        "a gallery image's box": moved,
        "the first gallery image removed": moved.drop(index=0),
    }
    for name, edited in edits.items():
        seconds = run(edited, "--update")
        print(f"{name}: {seconds:.1f} s, {seconds / first:.1%} of the first run", flush=True)


def matching_seconds(source: Path, out: Path, solver: str, pairs: Path | None = None) -> float:
    """For each pair, in all the tasks that match, read and store, on one core."""
    shutil.rmtree(out, ignore_errors=True)
    sweep, spent = sweeps.plan(open_source(source, pairs=pairs), out, solver), 0.0

    def work(jobs: Iterator[Job]) -> None:
        nonlocal spent
        for job in jobs:
            start = time.perf_counter()
            tasks.perform(job.run, job.function, job.arguments)
            if job.function.__module__ == tasks.__name__:
                spent += time.perf_counter() - start
            work(job.then())

    sweep.claim(Console(quiet=True))
    runs = sweep.config_runs()
    fits, *phases = sweep.phases(runs)
    work(fits)
    tasks.perform(runs[solver], tasks.check_worker, ())  # it loads the kernels
    for phase in phases:
        work(phase)
    return spent / sweep.plans[0].pairs_total


def lists(folder: Path, solver: str) -> None:
    source, rng = manifest(folder, GALLERY, PROBES), np.random.default_rng(0)
    rows = pd.read_csv(source, dtype=str)
    probes = rng.integers(PROBES, size=LISTED)
    is_genuine = rng.random(LISTED) < 0.5
    gallery = np.where(is_genuine, probes % GALLERY, rng.integers(GALLERY, size=LISTED))
    paths, pairs = rows.path.to_numpy(), folder / "pairs.csv"
    pd.DataFrame({"gallery": paths[gallery], "probe": paths[GALLERY + probes]}).to_csv(
        pairs, index=False
    )
    few = manifest(folder, GALLERY, MATRIX_PROBES[solver])
    before = matching_seconds(few, folder / "matrix.zarr", solver)
    listed = matching_seconds(source, folder / "list.zarr", solver, pairs)
    in_matrix = (before + matching_seconds(few, folder / "matrix.zarr", solver)) / 2
    print(
        f"{solver}: {1e3 * in_matrix:.3f} ms in a matrix, {1e3 * listed:.3f} ms in a list, "
        f"{listed / in_matrix:.2f} times as much; {size(folder / 'list.zarr' / solver)}"
    )


if __name__ == "__main__":
    as_in_workers = {name: str(value) for name, value in ALLOCATOR.items()}
    if (
        not as_in_workers.items() <= os.environ.items()
    ):  # the allocator reads them only at the start
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | as_in_workers)
    parts = {part.__name__: part for part in (updates, lists)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--solver", default="p2dw-fose", choices=MATRIX_PROBES)
    args = parser.parse_args()
    parts[args.part](args.folder.resolve(), args.solver)
