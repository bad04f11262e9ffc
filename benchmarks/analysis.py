"""Reading and reporting on a store of FERET's size, and of ten times the pairs.

The stores have the real layout, filled with random scores and one tile of random fields. Each
timing is a fresh process, less its imports; the peer is plain xarray loading the whole matrix.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from yardstick import heading, row

from dfm.data.columns import TEXT
from dfm.data.manifest import Manifest
from dfm.methods.configs import expand_configs
from dfm.store.cells import cells_of
from dfm.store.root import Store
from dfm.store.schema import Run
from dfm.sweep.specs import describe

TIMER = """
import sys, time
import dfm, xarray, dfm.analysis.dataset, dfm.analysis.page, dfm.analysis.plots
from dfm.api import sweeps
store = sys.argv[1]
{}
start = time.perf_counter()
{}
print(time.perf_counter() - start)
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1e6)
"""
WORK = {
    "plain xarray, all scores": (
        "",
        "xarray.open_zarr(store, group='p2dw-fose@paper').score.load()",
    ),
    "open and one row": ("", "dfm.open(store).score[0, 1000].compute()"),
    "one field": ("ds = dfm.open(store)", "ds.dfm.field(0, 1, 2)"),
    "rank-1": ("", "dfm.open(store).dfm.rank1()"),
    "EER with its interval": ("", "dfm.open(store).dfm.eer(interval=True)"),
    "report": ("", "dfm.open(store).dfm.report().text()"),
    "report and page": ("", "dfm.analysis.page.render_page(dfm.open(store).dfm.report())"),
}


def fill(path: Path, gallery: int, probes: int) -> None:
    rng, config = np.random.default_rng(0), expand_configs(["p2dw-fose"], "paper", {})[0]
    subjects = np.concatenate([np.arange(gallery), rng.integers(gallery, size=probes)])
    columns = {
        "path": [f"{n}.png" for n in range(len(subjects))],
        "subject": subjects,
        "role": ["gallery"] * gallery + ["probe"] * probes,
    }
    manifest = Manifest(
        {name: np.array(cells).astype(TEXT) for name, cells in columns.items()}, path
    )
    spec = describe(config, manifest, position=0, image_block=64)
    run = Run(id="", fields="none", folder="")
    store = Store.create(path, manifest, [""] * len(subjects), {config.name: spec}, run, {})
    stored = store.claim(config.name, spec, run)
    genuine = subjects[gallery:, None] == subjects[:gallery]
    stored.pairs["score"][:] = rng.standard_normal(genuine.shape, np.float32) - 4 * genuine
    stored.pairs["energy"][:] = stored.pairs["score"][:]
    stored.pairs["status"][:] = 1
    tile, cells = tuple(slice(0, n) for n in spec.tile_shape), np.ones(spec.tile_shape, bool)
    stored.results.save_fields(
        cells_of(tile, cells), rng.integers(-8, 9, (cells.size, 64, 64, 2), np.int16)
    )


def analysis(_args) -> None:
    heading("Store", "Work", "s", "P", "Peak, GB")
    for gallery, probes in ((1196, 2111), (3782, 6676)):
        with tempfile.TemporaryDirectory() as folder:
            store = f"{folder}/store.zarr"
            fill(Path(store), gallery, probes)
            peer = None
            for name, code in WORK.items():
                printed = subprocess.check_output(
                    [sys.executable, "-c", TIMER.format(*code), store]
                )
                seconds, peak = map(float, printed.split())
                peer = peer or seconds
                row(f"{gallery:,} x {probes:,}", name, seconds, seconds / peer, round(peak, 1))
