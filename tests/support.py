import json
import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from rich.console import Console

import dfm
from dfm.api.given_images import given_image
from dfm.faces.face import Face
from dfm.methods.configs import expand_configs
from dfm.methods.in_memory import InMemory
from dfm.store.schema import fill_value
from dfm.sweep import tasks
from dfm.synthetic.heads import Head, Pose

ROOT = Path(__file__).parents[1]
FORMAT_1 = "12a0a2f"
DFM = [sys.executable, "-m", "dfm"]
FAULTY = [sys.executable, str(Path(__file__).with_name("faulty_dfm.py"))]
# Settings under which a sweep of the heads takes a fraction of a second.
QUICK = {"rows": 24, "columns": 20, "face_height": 32, "align": False, "side": "full"}


def slow_but_for(cases, *quick):
    """Parameters of a test, of which `make test` runs only some."""
    return [pytest.param(case, marks=[] if case in quick else pytest.mark.slow) for case in cases]


def command(*arguments, **options):
    return subprocess.run([*DFM, *map(str, arguments)], capture_output=True, text=True, **options)


def face_of(person, yaw=0, shot=0):
    view = Head(person).render(Pose(yaw), shot)
    return Face.locate(view.pixels.astype(np.float32), view.box)


def image_of(person, yaw=0, shot=0):
    view = Head(person).render(Pose(yaw), shot)
    return given_image(view.pixels, view.box)


def fitted(solver, images, preset=None, **settings):
    (config,) = expand_configs([solver], preset, {key: [value] for key, value in settings.items()})
    return InMemory(config.method).fit(images)


def texture(shape, seed=0):
    noise = np.random.default_rng(seed).uniform(0, 255, shape).astype(np.float32)
    return cv2.GaussianBlur(noise, (0, 0), 1.2)


def in_turn(sweep):
    """Run a planned sweep's jobs one after the other, in this thread."""

    def work(jobs):
        for job in jobs:
            work(job.then(tasks.perform(job.run, job.function, job.arguments)))

    store = sweep.claim(Console(quiet=True))
    for phase in sweep.phases(sweep.config_runs()):
        work(phase)
    store.consolidate()
    return dfm.open(store.path)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def raw(ds, config="p2dw-fose"):
    stored = xr.open_zarr(ds.attrs["store"], group=config, mask_and_scale=False)
    return unpacked(stored.load()) if "slot" in stored.dims else stored


def unpacked(stored):
    """As docs/store.md describes packed rows."""
    places = stored["gallery-place"].values
    rows, slots = np.nonzero(places >= 0)
    stored = stored.drop_vars("gallery-place")
    for name, packed in list(stored.data_vars.items()):
        if "slot" in packed.dims:
            values = np.full_like(packed.values, fill_value(packed.dtype))
            values[rows, places[rows, slots]] = packed.values[rows, slots]
            stored[name] = ("probe", "gallery", *packed.dims[2:]), values
    return stored


def assert_same_bits(ds, other, names=("score", "energy", "status"), config="p2dw-fose"):
    left, right = raw(ds, config), raw(other, config)
    for name in names:
        np.testing.assert_array_equal(left[name].values, right[name].values, name)


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def rows_of(manifest):
    return pd.read_csv(manifest, dtype=str)


def save_rows(rows, manifest):
    rows.to_csv(manifest, index=False)
    return manifest


def write_profile(folder, **changes):
    values = {"scheduler": "slurm", "jobs": 1, "cores": 2, "memory_gb": 4, "wall_minutes": 1}
    values |= {"retire_seconds": 30, "interface": "lo", "shared_folder": str(folder)} | changes
    path = folder / "profile.toml"
    path.write_text("\n".join(f"{key} = {json.dumps(value)}" for key, value in values.items()))
    return path


def released_stores(folder, kinds):
    """Fill a folder with stores that the release's own code makes."""
    (code := folder / "code").mkdir(parents=True)
    source = subprocess.run(["git", "archive", FORMAT_1], cwd=ROOT, capture_output=True)
    if source.returncode:
        pytest.skip(f"this checkout lacks the commit {FORMAT_1}")
    subprocess.run(["tar", "-x", "-C", code], input=source.stdout, check=True)
    settings = {"PYTHONPATH": str(code), "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False"}
    settings["NUMBA_OPT"] = "0"  # compiling takes far longer than these few pairs
    script = [sys.executable, "-Wignore", ROOT / "tests/store/release_stores.py", folder, *kinds]
    subprocess.run(script, env=os.environ | settings, check=True)
    return folder


def free_port():
    """Below the range from which the system gives outgoing connections their ports."""
    while True:
        port = 20000 + secrets.randbelow(12000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def listeners(process):
    """The hosts and ports at which a process and its children listen."""
    found = (c for p in (process, *process.children(recursive=True)) for c in p.net_connections())
    return [connection.laddr for connection in found if connection.status == "LISTEN"]
