"""Large galleries: python benchmarks/scale.py FOLDER [million|faiss|shortlist|scheduler]...

FOLDER keeps the generated images, which take 4 GB, and needs 25 GB more while it runs.
`faiss` needs `pip install faiss-cpu`.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from crowd import Thumbnail, write_crowd
from distributed import Client
from measuring import command, size_of

import dfm
from dfm.store.root import Store
from dfm.sweep import tasks
from dfm.sweep.cluster import ClusterOptions
from dfm.sweep.driver import Driver
from dfm.sweep.jobs import Job
from dfm.sweep.local import start_local
from dfm.sweep.worker_state import ConfigRun

CHEAP = "crowd:Thumbnail"
CORES = len(os.sched_getaffinity(0))
BEST, SHORTLIST, TRIES = 100, 20, 3


def show_size(folder: Path) -> None:
    size, files = size_of(folder)
    print(f"  {folder.name}: {size / 1e6:,.1f} MB in {files:,} files")


def million(folder: Path, store: Path, gallery: int = 10**6) -> None:
    manifest = write_crowd(folder, gallery, 1000)
    run = ("run", manifest, "--out", store, "--solver", CHEAP)
    dry = command(*run, "--dry-run")
    print(f"dry run: {dry}\n{dry.printed}")

    def is_well_begun() -> bool:
        return len(list((store / CHEAP / "status").glob("c.*"))) >= gallery // 10**4

    print(f"run, until every process is killed: {command(*run, kill_when=is_well_begun)}")
    print(command("status", store).printed)
    resumed = command("resume", store, "--solver", CHEAP)
    print(f"resume: {resumed}, of which the driver's CPU {resumed.own_cpu_seconds:.0f} s")
    print(resumed.printed.splitlines()[-1])
    show_size(store)
    show_size(store / CHEAP)
    report = command("report", store)
    print(f"report: {report}\n{report.printed}")
    print(f"resume with nothing to do: {command('resume', store, '--solver', CHEAP)}")
    print(f"--best {BEST}, on the prepared images: {command(*run, '--best', BEST)}")
    show_size(store / f"{CHEAP}@best={BEST}")


def faiss(folder: Path, store: Path, gallery: int = 10**5, probes: int = 4096) -> None:
    """Both start with their embeddings made and their workers or threads running."""
    import faiss

    manifest, original, timed = write_crowd(folder, gallery, probes), Driver.run, []

    def prepared_first(driver: Driver, jobs: list[Job], **_: object) -> None:
        jobs = list(jobs)
        original(driver, (job for job in jobs if job.function is not tasks.match_tile))
        began = time.perf_counter()
        original(driver, (job for job in jobs if job.function is tasks.match_tile))
        timed.append(time.perf_counter() - began)

    faiss.omp_set_num_threads(CORES)
    with start_local(CORES, CORES, "cpu") as cluster, Client(cluster) as client:
        # The next larger counts are new configs, whose images have been described.
        for best in range(BEST, BEST + TRIES):
            timed.clear()
            with patch.object(Driver, "run", prepared_first):
                dfm.run(manifest, store, solver=Thumbnail, best=best, client=client, quiet=True)
            config = list(Store(store).configs().values())[-1]
            index, images = faiss.IndexFlatL2(512), config.images
            index.add(images["gallery"].load(np.arange(gallery), ["features"])["features"])
            queries = images["probe"].load(np.arange(probes), ["features"])["features"]
            began = time.perf_counter()
            _, found = index.search(queries, best)
            theirs, ours = time.perf_counter() - began, sum(timed)
            cells = np.arange(probes).repeat(best), found.ravel()
            agreed = np.mean(config.results.take("status", cells) == 1)
            print(
                f"{probes:,} x {gallery:,}, best {best}: dfm {ours:.2f} s, Faiss {theirs:.2f} s; "
                f"{theirs / ours:.2f} of its speed, with {agreed:.4%} of its pairs"
            )


def shortlist(folder: Path, store: Path, gallery: int = 10**5) -> None:
    run = ("run", write_crowd(folder, gallery, 50), "--out", store)
    print(f"the cheap pass: {command(*run, '--solver', CHEAP)}")
    dense = command(*run, "--solver", "rgt", "--shortlist", SHORTLIST, "--shortlist-by", CHEAP)
    print(f"rgt on its shortlists: {dense}", *dense.printed.splitlines()[-2:], sep="\n")
    config = list(Store(store).configs().values())[-1]
    print(f"  gallery images prepared: {np.count_nonzero(config.image_notes('gallery', 'status'))}")
    show_size(config.folder)


def scheduler(folder: Path, store: Path, jobs: int = 3000) -> None:
    """Jobs that do nothing, through the driver."""
    dfm.run(write_crowd(folder, 8, 2), store, solver="none", quiet=True)
    config = Store(store).config(None)
    run = ConfigRun(config, ConfigRun.key_of(config))
    with ClusterOptions().connect(CORES) as connection:
        driver = Driver(connection, lambda *_: None)
        for count in (100, jobs):  # the first are for the workers' checks
            began = time.process_time()
            driver.run(Job(run, tasks.check_worker, ()) for _ in range(count))
        each = (time.process_time() - began) / jobs
    print(f"a job takes {each * 1e3:.2f} ms of the process that holds the driver and the scheduler")


PARTS = {part.__name__: part for part in (million, faiss, shortlist, scheduler)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    for name in options.parts:
        with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
            PARTS[name](options.folder.resolve(), Path(scratch).resolve() / "store.zarr")
