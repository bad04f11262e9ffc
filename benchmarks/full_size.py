"""A sweep of FERET's size through the command, and the same at ten times the pairs.

    python benchmarks/full_size.py feret FOLDER    # about a quarter of an hour, and 6 GB
    python benchmarks/full_size.py tenfold FOLDER
    python benchmarks/full_size.py scheduler FOLDER    # after tenfold

FOLDER keeps the rendered heads for the next time. Memory is each process's peak resident size.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from dfm.methods.matching import Matching
from dfm.methods.stored import continue_method
from dfm.store.root import Store
from dfm.synthetic.heads import Head, Pose

GALLERY, PROBES = 1196, 2111
TENFOLD = 3782, 6676
DFM = [sys.executable, "-m", "dfm"]


def render(folder: Path, role: str, n: int) -> str:
    person, path = n % GALLERY, folder / f"{role}-{n}.png"
    pose = Pose(0 if role == "gallery" else (-25, -10, 10, 25)[n % 4])
    view = Head(person).render(pose, 1 + n // GALLERY if role == "probe" else 0)
    Image.fromarray(view.pixels).save(path, compress_level=1)
    return ",".join(map(str, view.box))


def manifest(folder: Path, gallery: int, probes: int) -> Path:
    """Beyond FERET's numbers, rows are links to the same images."""
    images, boxes = folder / "heads", folder / "boxes.json"
    rows = [("gallery", n) for n in range(GALLERY)] + [("probe", n) for n in range(PROBES)]
    if not boxes.exists():
        images.mkdir(parents=True, exist_ok=True)
        with ProcessPoolExecutor() as pool:
            found = pool.map(render, [images] * len(rows), *zip(*rows, strict=True), chunksize=50)
            boxes.write_text(json.dumps(list(found)))
    box = dict(zip(rows, json.loads(boxes.read_text()), strict=True))
    lines = ["path,subject,role,x,y,w,h"]
    for role, count, rendered in (("gallery", gallery, GALLERY), ("probe", probes, PROBES)):
        for n in range(count):
            path, original = images / f"{role}-{n}.png", n % rendered
            if not path.exists():
                path.hardlink_to(images / f"{role}-{original}.png")
            lines.append(f"{path},{original % GALLERY},{role},{box[role, original]}")
    path = folder / f"{gallery}x{probes}.csv"
    path.write_text("\n".join(lines))
    return path


def watch(*arguments: object) -> dict[str, float]:
    start, peaks = time.monotonic(), {}
    driver = psutil.Popen([*DFM, *map(str, arguments)], stderr=subprocess.DEVNULL)
    while driver.poll() is None:
        try:
            for process in (driver, *driver.children(recursive=True)):
                peaks[process.pid] = max(peaks.get(process.pid, 0), process.memory_info().rss / 1e9)
        except psutil.NoSuchProcess:
            continue
        time.sleep(min(2, (time.monotonic() - start) / 100))
    seconds, own = time.monotonic() - start, peaks.pop(driver.pid)
    figures = {"seconds": seconds, "driver GB": own, "worker GB": max(peaks.values(), default=0)}
    return {"exit": driver.returncode} | {name: round(n, 2) for name, n in figures.items()}


def size(store: Path) -> str:
    sizes = [path.stat().st_size for path in store.rglob("*") if path.is_file()]
    return f"{sum(sizes) / 1e9:.2f} GB in {len(sizes):,} files"


def bare_rate(store: Path) -> float:
    """Pairs a second of the solver alone, fields included, on images that are in memory."""
    config = Store(store).config(None)
    matching = Matching(
        continue_method(config.name, config.spec).load_states(config.model.states())
    )
    gallery, probes = (
        config.images[a].load(np.arange(n)) for a, n in (("gallery", 128), ("probe", 16))
    )
    seconds = []
    for _ in range(5):
        start = time.perf_counter()
        matching.match(gallery, probes, np.divmod(np.arange(2048), 128)[::-1], fields=True)
        seconds.append(time.perf_counter() - start)
    return 2048 / float(np.median(seconds))


def feret(folder: Path) -> None:
    options = "--preset", "paper", "--fields", "all"
    for workers, probes in ((2, PROBES), (1, PROBES // 16)):
        source, out = manifest(folder, GALLERY, probes), folder / f"feret-{workers}.zarr"
        shutil.rmtree(out, ignore_errors=True)
        figures = watch("run", source, "--out", out, "--workers", workers, *options)
        rate, bare = GALLERY * probes / figures["seconds"], bare_rate(out)
        print(
            f"{workers} workers, {probes} probes: {figures}; {size(out)}; {rate:.0f} pairs/s; "
            f"bare solver {bare:.0f}; share for each core {rate / workers / bare:.2f}",
            flush=True,
        )


def tenfold(folder: Path) -> None:
    options = "--solver", "none", "--fields", "none", "--workers", "2", "--set", "align=false"
    options += "--set", "side=full", "--set", "rows=24", "--set", "columns=24"
    for gallery, probes in ((GALLERY, 256), TENFOLD):
        source, out = manifest(folder, gallery, probes), folder / f"none-{gallery}.zarr"
        shutil.rmtree(out, ignore_errors=True)
        if probes > PROBES:
            print(
                "stopped early:", watch("run", source, "--out", out, *options, "--max-time", "30s")
            )
            print("status:", watch("status", out))
            print("a resume, up to its first task:", watch("resume", out, "--max-time", "0s"))
        print(f"{gallery} x {probes}:", watch("run", source, "--out", out, *options), size(out))
        print("status:", watch("status", out), flush=True)


def scheduler(folder: Path) -> None:
    """What the driver and its scheduler spend on one task."""
    from dfm.sweep import tasks
    from dfm.sweep.cluster import ClusterOptions
    from dfm.sweep.driver import Driver
    from dfm.sweep.jobs import Job
    from dfm.sweep.worker_state import ConfigRun

    config = Store(next(folder.glob("none-*.zarr"))).config(None)
    config = config.take_over(config.run.renamed("timing"))
    work = ConfigRun(config, ConfigRun.key_of(config))
    with ClusterOptions(workers=2).connect(2) as connection:
        for count in (10, 4000):
            start = time.process_time()
            jobs = (Job(work, tasks.check_worker, ()) for _ in range(count))
            Driver(connection, lambda *_: None).run(jobs)
        print(
            f"{1e3 * (time.process_time() - start) / count:.2f} ms of the driver's CPU for a task"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (feret, tenfold, scheduler)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    parts[args.part](args.folder.resolve())
