"""This checkout beside an earlier commit: a sweep over one setting, and each solver's pairs.

    python benchmarks/stages.py FOLDER [--against COMMIT] [--part sharing|pairs] [--repeats N]

`sharing` needs DFM_DATA. FOLDER keeps the rendered heads and the earlier code for the next time.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from full_size import manifest
from yardstick import SOLVERS, heading, row

from dfm.methods.configs import parse_config
from dfm.sweep.local import ALLOCATOR

HERE = Path(__file__).parents[1]
RUN_SECONDS = 0.5  # roughly, of matching: many short turns even out a shared machine's noise
# Run by either code. For each line that it reads, it prints the seconds of one sweep's tiles.
PAIR_TIMER = """
import sys, tempfile
import dfm
from distributed import Client, get_task_stream

local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
with Client(processes=False, n_workers=1, threads_per_worker=1, **local) as client:
    for line in sys.stdin:
        name, source = line.rstrip().split(" ", 1)
        solver, _, preset = name.partition("@")
        settings = {"side": "full", "align": False}  # poses would take most of the time
        options = {"solver": solver, "preset": preset or None, "settings": settings}
        with tempfile.TemporaryDirectory() as out, get_task_stream(client) as stream:
            dfm.run(source, out, fields="all", client=client, quiet=True, **options)
        tiles = [task for task in stream.data if task["key"].startswith("match_tile")]
        spans = [s for task in tiles for s in task["startstops"] if s["action"] == "compute"]
        print(sum(span["stop"] - span["start"] for span in spans), flush=True)
"""


def checked_out(commit: str, folder: Path) -> Path:
    code = folder / commit
    if not code.exists():
        code.mkdir(parents=True)
        archive = subprocess.check_output(["git", "archive", commit], cwd=HERE)
        subprocess.run(["tar", "-x", "-C", code], input=archive, check=True)
    return code


def using(code: Path) -> dict:
    settings = {"PYTHONPATH": str(code), "OPENBLAS_NUM_THREADS": "1"}
    settings |= {name: str(value) for name, value in ALLOCATOR.items()}
    settings["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"
    return {"env": os.environ | settings, "cwd": code}


def sweep(code: Path, source: Path, out: Path, deltas: str) -> tuple[float, float]:
    """Seconds from command to exit, and megabytes on disk."""
    shutil.rmtree(out, ignore_errors=True)
    line = ["run", source, "--out", out, "--set", f"delta={deltas}", "--fields", "none"]
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "dfm", *line], check=True, capture_output=True, **using(code)
    )
    seconds = time.perf_counter() - start
    return seconds, sum(path.stat().st_blocks for path in out.rglob("*")) * 512 / 1e6


def sharing(args, earlier: Path) -> None:
    source, out = Path(os.environ["DFM_DATA"], "pointing04/pose.csv"), args.folder / "sweep.zarr"
    six = "0,1,2,3,4,5"
    for code in (earlier, HERE):
        sweep(code, manifest(args.folder, 4, 4), out, six)  # compiles
    heading("Code", "`delta`", "s", "Of the first row", "MB", "Of the last row")
    cases = [(args.against, earlier, six), ("this", HERE, six), ("this", HERE, "3")]
    found = [sweep(code, source, out, deltas) for _, code, deltas in cases]
    for (name, _, deltas), (seconds, size) in zip(cases, found, strict=True):
        row(name, deltas, seconds, seconds / found[0][0], size, size / found[-1][1])


def pairs(args, earlier: Path) -> None:
    """The two take turns, and each one's quickest run counts."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    line = [sys.executable, "-c", PAIR_TIMER]

    def timed(timer: subprocess.Popen, name: str, source: Path) -> float:
        print(name, source, file=timer.stdin)
        return float(timer.stdout.readline())

    heading("Config", f"ms a pair, {args.against}", "ms a pair, this", "Ratio")
    with (
        subprocess.Popen(line, **pipes, **using(earlier)) as before,
        subprocess.Popen(line, **pipes, **using(HERE)) as now,
    ):
        for name in args.configs or [
            *SOLVERS,
            *(f"{solver}@paper" for solver in SOLVERS),
        ]:
            probes = int(np.clip(RUN_SECONDS / parse_config(name).method.pair_seconds / 32, 1, 64))
            source = manifest(args.folder, 32, probes)
            runs = [
                [timed(each, name, source) for each in (before, now)] for _ in range(args.repeats)
            ]
            first, second = 1e3 * np.min(runs, axis=0) / (32 * probes)
            row(f"`{name}`", first, second, second / first)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (sharing, pairs)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("--against", default="12a0a2f")
    parser.add_argument("--part", action="append", choices=parts)
    parser.add_argument("--config", action="append", dest="configs")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    for part in args.part or parts:
        parts[part](args, checked_out(args.against, args.folder))
