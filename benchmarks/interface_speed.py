"""Single matches, start-up and the store, as users meet them."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from full_size import DFM, manifest
from yardstick import SOLVERS, beside_farneback, heading, row, seconds

import dfm
from dfm.files import write_durably
from dfm.store.cells import cells_of
from dfm.store.root import Store
from dfm.synthetic.heads import Head, Pose


def command(*arguments, **options) -> float:
    run = partial(subprocess.run, check=True, capture_output=True, **options)
    return seconds(lambda: run([*DFM, *map(str, arguments)]))


def first_pair(out: Path, *arguments, **options) -> float:
    """Seconds from typing `dfm run` until the store has a finished pair more."""

    def finished() -> int:
        return len(list(out.glob("*/status/c.*")))

    before, start = finished(), time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*DFM, *map(str, arguments)], **quiet, **options) as run:
        while finished() == before:
            assert run.poll() is None, "the run ended without a pair"
            time.sleep(0.02)
        took = time.perf_counter() - start
        run.terminate()
    return took


def interfaces(args) -> None:
    heading("Call", "s", "F")

    def show(label: str, measure, repeats: int = args.repeats) -> None:
        row(label, *map(float, beside_farneback(measure, repeats)))

    def warm(label: str, work) -> None:
        work()
        show(label, partial(seconds, work, 3))

    a, b = Head(5000).render(Pose()), Head(5000).render(Pose(20), 1)
    boxes = {"template_box": a.box, "target_box": b.box}
    for solver in SOLVERS:
        warm(f"`dfm.match`, `{solver}`", partial(dfm.match, a.pixels, b.pixels, solver, **boxes))
    for solver in ("p2dw-fose", "rgt"):
        match = partial(dfm.match, a.pixels, b.pixels, solver, preset="paper", **boxes)
        warm(f"`dfm.match`, `{solver}@paper`", match)
    for size in ((97, 131), (641, 479)):
        whole = [cv2.resize(view.pixels, size) for view in (a, b)]
        label = "`dfm.match`, `rgt`, `crop=False`, {} x {}".format(*size)
        warm(label, partial(dfm.match, *whole, "rgt", crop=False))

    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run.zarr")

        def fresh(gallery: int, probes: int, *arguments: str, **options) -> float:
            shutil.rmtree(out, ignore_errors=True)
            source = manifest(args.folder, gallery, probes)
            return first_pair(out, "run", source, "--out", out, *arguments, **options)

        show("`dfm --help`", partial(command, "--help"))
        show(
            "`python -c pass`", lambda: seconds(lambda: subprocess.run([sys.executable, "-c", ""]))
        )
        cold = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/cache"}
        show("First pair of a first run, 15 x 15", partial(fresh, 15, 15, env=cold), 1)
        show("... of a second run", partial(fresh, 15, 15, env=cold))
        show("... with `--solver rgt`", partial(fresh, 15, 15, "--solver=rgt"))
        show("... of 68 x 68", partial(fresh, 68, 68))
        show("... of 1,196 x 2,111", partial(fresh, 1196, 2111))
        show("... with `--preset paper`", partial(fresh, 1196, 2111, "--preset=paper"))
        show("... of its resume", partial(first_pair, out, "resume", out))
        for name in ("status", "report"):
            show(f"`dfm {name}` of that store", partial(command, name, out))
        images = (args.folder / "heads" / f"{role}-0.png" for role in ("gallery", "probe"))
        show("`dfm match --solver rgt`", partial(command, "match", *images, "--solver=rgt"))
        show("`dfm demo`", partial(command, "demo", cwd=folder), 1)


def store(args) -> None:
    """The peer writes the same raw bytes to one file and flushes it, or reads them."""
    heading("One tile of", "Work", "ms", "MB", "Times a plain file")
    for solver, probes in (("p2dw-fose", 16), ("rgt", 8)):
        with tempfile.TemporaryDirectory() as folder:
            out, plain = Path(folder, "run.zarr"), Path(folder, "plain")
            options = {"solver": solver, "preset": "paper", "fields": "all", "quiet": True}
            dfm.run(manifest(args.folder, 128, probes), out, **options)
            config = Store(out).config(None)
            config, tile = (
                config.take_over(config.run),
                tuple(slice(0, n) for n in config.spec.tile_shape),
            )
            cells = np.ones(config.spec.tile_shape, bool)
            fields = config.pairs.read("field", tile)[cells].astype(np.int16)
            values = {name: config.pairs.read(name, tile)[cells] for name in config.spec.values}
            gallery = partial(config.images["gallery"].load, np.arange(cells.shape[1]))
            works = {
                "write fields": (
                    partial(config.results.save_fields, cells_of(tile, cells), fields),
                    fields.size,
                ),
                "write scores": (
                    partial(config.results.save_values, tile, cells, values),
                    4 * cells.size * (1 + len(values)),
                ),
                "read fields": (partial(config.pairs.read, "field", tile), fields.size),
                "read gallery images": (gallery, sum(a.nbytes for a in gallery().values())),
            }
            for label, (work, size) in works.items():
                write = partial(write_durably, plain, os.urandom(size), lambda: None)
                write()
                peer = seconds(write if label.startswith("write") else plain.read_bytes, 5)
                took = seconds(work, 5)
                row(f"`{config.name}`", label, 1e3 * took, size / 1e6, took / peer)
