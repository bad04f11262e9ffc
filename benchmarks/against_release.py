"""This checkout beside the first release, each in its own processes, taking turns.

    python benchmarks/against_release.py FOLDER [PART]... [--config NAME]... [--repeats N]

Both run at the release's settings, and each one's quickest turn counts. `command` and `sharing`
need DFM_DATA. FOLDER keeps the rendered heads and the earlier code for the next time.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from full_size import manifest
from kernel_speed import without_avx512
from yardstick import heading, row

from dfm.methods.configs import parse_config
from dfm.sweep.local import ALLOCATOR

RELEASE = "12a0a2f"
HERE = Path(__file__).parents[1]
RUN_SECONDS = 0.5  # roughly, of matching: many short turns even out a shared machine's noise
PAPERS = ("p2dw-fose@paper", "rgt@paper", "heuristic@paper", "block@paper")
RELEASED_FRAME = {"rows": 60, "columns": 52, "face_height": 92, "threshold": 1.15}


def checked_out(commit: str, folder: Path) -> Path:
    code = folder / commit
    if not code.exists():
        code.mkdir(parents=True)
        archive = subprocess.check_output(["git", "archive", commit], cwd=HERE)
        subprocess.run(["tar", "-x", "-C", code], input=archive, check=True)
    return code


def using(code: Path, **variables: str) -> dict:
    settings = {"PYTHONPATH": str(code), "OPENBLAS_NUM_THREADS": "1"} | variables
    settings |= {name: str(value) for name, value in ALLOCATOR.items()}
    settings["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"
    return {"env": os.environ | settings, "cwd": code}


def released_settings(code: Path) -> dict:
    return RELEASED_FRAME | ({"calibrate": False} if code == HERE else {})


@contextmanager
def timers(earlier: Path, **variables: str) -> Iterator[Callable[..., float]]:
    """Gives a function that has one of the two codes time something of `release_timer.py`."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    line = [sys.executable, "-P", HERE / "benchmarks/release_timer.py"]
    with ExitStack() as stack:
        processes = {
            code: stack.enter_context(subprocess.Popen(line, **pipes, **using(code, **variables)))
            for code in (earlier, HERE)
        }

        def timed(code: Path, *request: object) -> float:
            print(json.dumps(request, default=str), file=processes[code].stdin)
            return float(processes[code].stdout.readline())

        yield timed


def compare(label: str, measure: Callable[[Path], float], earlier: Path, repeats: int) -> None:
    turns = [[measure(code) for code in (earlier, HERE)] for _ in range(repeats)]
    before, now = 1e3 * np.min(turns, axis=0)
    row(label, before, now, before / now)


def pairs(args, earlier: Path, **variables: str) -> None:
    def measure(name: str, code: Path) -> float:
        solver, _, preset = name.partition("@")
        probes = int(np.clip(RUN_SECONDS / parse_config(name).method.pair_seconds / 32, 1, 64))
        settings = {"side": "full", "align": False}  # poses would take most of the time
        settings |= {} if preset else released_settings(code)
        options = {"solver": solver, "preset": preset or None, "settings": settings}
        sources = [manifest(args.folder, 32, probes)]
        return (
            timed(code, "tasks", "match_tile", sources, options | {"fields": "all"}) / 32 / probes
        )

    with timers(earlier, **variables) as timed:
        for name in args.configs or PAPERS:
            label = f"A pair of `{name}`{', without AVX-512' * bool(variables)}"
            compare(label, partial(measure, name), earlier, args.repeats)


def avx2(args, earlier: Path) -> None:
    pairs(args, earlier, NUMBA_CPU_FEATURES=without_avx512())


def images(args, earlier: Path, added: int = 64) -> None:
    def measure(code: Path) -> float:
        sources = [manifest(args.folder, 8, probes) for probes in (1, 1 + added)]
        options = {"settings": released_settings(code), "fields": "none"}
        return timed(code, "tasks", "prepare_images", sources, options) / added

    with timers(earlier) as timed:
        compare("Preparing an image that has a box", measure, earlier, args.repeats)


def matches(args, earlier: Path) -> None:
    pair = pd.read_csv(manifest(args.folder, 1, 1)).to_dict("records")

    def faces(solver: str, code: Path) -> float:
        return timed(code, "match", solver, RELEASED_FRAME, pair)

    def whole(code: Path) -> float:
        settings = {"threshold": RELEASED_FRAME["threshold"]}
        return timed(code, "match", "rgt", settings, pair, (641, 479))

    with timers(earlier) as timed:
        for solver in ("p2dw-fose", "rgt"):
            compare(f"`dfm.match`, `{solver}`", partial(faces, solver), earlier, 4 * args.repeats)
        compare("`dfm.match`, `rgt`, `crop=False`, 641 x 479", whole, earlier, args.repeats)


def sweep(code: Path, source: Path, out: Path, *options: str, **variables: str) -> float:
    """Seconds from command to exit."""
    shutil.rmtree(out, ignore_errors=True)
    line = [sys.executable, "-m", "dfm", "run", source, "--out", out, *options]
    start = time.perf_counter()
    subprocess.run(line, check=True, capture_output=True, **using(code, **variables))
    return time.perf_counter() - start


def command(args, earlier: Path) -> None:
    source, out = Path(os.environ["DFM_DATA"], "orl/one-shot.csv"), args.folder / "sweep.zarr"

    def cached(code: Path, **variables: str) -> float:
        options = (f"--set={key}={value}" for key, value in released_settings(code).items())
        return sweep(code, source, out, *options, **variables)

    def uncached(code: Path) -> float:
        with tempfile.TemporaryDirectory() as empty:
            return cached(code, NUMBA_CACHE_DIR=empty)

    compare("`dfm run` on ORL", cached, earlier, args.repeats)
    compare("... with no kernel cached", uncached, earlier, min(2, args.repeats))


def sharing(args, earlier: Path) -> None:
    """With each code's own defaults."""
    source, out = Path(os.environ["DFM_DATA"], "pointing04/pose.csv"), args.folder / "sweep.zarr"
    six, found = "0,1,2,3,4,5", []
    for code in (earlier, HERE):
        sweep(code, manifest(args.folder, 4, 4), out, f"--set=delta={six}")  # compiles
    cases = [(RELEASE, earlier, six), ("this", HERE, six), ("this", HERE, "3")]
    for _, code, deltas in cases:
        seconds = sweep(code, source, out, f"--set=delta={deltas}", "--fields=none")
        found.append((seconds, sum(path.stat().st_blocks for path in out.rglob("*")) * 512 / 1e6))
    heading("Code", "`delta`", "s", "Of the first row", "MB", "Of the last row")
    for (name, _, deltas), (seconds, size) in zip(cases, found, strict=True):
        row(name, deltas, seconds, seconds / found[0][0], size, size / found[-1][1])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (pairs, avx2, images, matches, command, sharing)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("parts", nargs="*", choices=parts)
    parser.add_argument("--config", action="append", dest="configs")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    heading("Work", "ms, the release", "ms, this", "Times as fast")
    for part in args.parts or parts:
        parts[part](args, checked_out(RELEASE, args.folder))
