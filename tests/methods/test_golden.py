"""Every bit of every built-in recipe's results, which may change only with a stage's version.

After raising a version, running this file records the new results. It never replaces the
record of unchanged versions.
"""

import hashlib
import json
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client

import dfm
from dfm.synthetic.heads import Pose, write_heads

RECORD = Path(__file__).with_name("golden.json")
SOLVERS = ("none", "p2dw", "p2dw-fose", "block", "deformable-block", "heuristic", "rgt")
# Each is one run: a manifest, and the options.
RUNS = {
    "defaults": ("boxes", {"solver": SOLVERS}),
    "paper": ("boxes", {"solver": [*SOLVERS[:3], "rgt"], "preset": "paper"}),
    "blocks": ("boxes", {"solver": SOLVERS[3:6], "preset": "paper"}),
    "calibrated": ("cohort", {"solver": ["p2dw-fose", "block"]}),
    "rivals": ("boxes", {"solver": ["ctrw-s", "pixelwise"]}),
    "upright": ("boxes", {"solver": "none", "preset": "pie-pose"}),
    "finder": ("search", {"solver": ["p2dw-fose", "rgt"]}),
    "landmarks": ("boxes", {"solver": "rgt", "settings": {"init": "landmarks"}}),
    "landmarks in place": (
        "boxes",
        {"solver": "heuristic", "settings": {"init": "landmarks", "frontalise": False}},
    ),
    "sides": (
        "boxes",
        {"solver": "p2dw", "settings": {"align": False, "side": ["auto", "best", "left"]}},
    ),
    "reversed": (
        "boxes",
        {"solver": "p2dw", "settings": {"frontalise": False, "direction": "probe-to-gallery"}},
    ),
    "edges": ("boxes", {"solver": "rgt", "settings": {"frontalise": False, "data_term": "edges"}}),
}
WHOLE = {"p2dw-fose": None, "rgt": None, "heuristic": "paper"}  # presets, for crop=False
IMAGE_ARRAYS = ("picture", "transform", "side", "pose", "prototype", "landmarks")


def write_manifests(folder):
    """Two of the four people have a second gallery image, and so a prototype.

    For a cohort, all four need one.
    """
    rows = pd.read_csv(write_heads(folder, 4, [Pose(8), Pose(40, 10)]), dtype=str)
    rows.loc[rows.path.isin(["0000-1.png", "0001-1.png"]), "role"] = "gallery"
    cohort = rows.assign(role=rows.role.where(rows.yaw == "40", "gallery"))
    cohort[:-1].to_csv(folder / "cohort.csv", index=False)
    rows = rows[~rows.path.isin(["0001-2.png", "0002-1.png"])]
    rows.to_csv(folder / "boxes.csv", index=False)
    rows.loc[rows.role == "probe", ["x", "y", "w", "h"]] = ""
    rows.assign(detect=True).to_csv(folder / "search.csv", index=False)
    return folder


def digest(*arrays):
    content = b"".join(np.ascontiguousarray(array).tobytes() for array in arrays)
    return hashlib.sha256(content).hexdigest()[:12]


def versions_of(ds, config):
    return ds.dfm.versions().stages[config]


def config_results(ds, config):
    stored = xr.open_zarr(ds.attrs["store"], group=config, mask_and_scale=False).load()
    images = [ds.dfm.prepared(config, gallery=n) for n in range(ds.sizes["gallery"])]
    images += [ds.dfm.prepared(config, probe=n) for n in range(ds.sizes["probe"])]
    model = ds.dfm.model(config)
    assert stored.has_field.all()
    return {
        "versions": versions_of(ds, config),
        "scores": " ".join(map(str, stored.score.values.ravel())),
        "values": digest(*(stored[name] for name in sorted(stored.data_vars) if name != "field")),
        "fields": digest(stored.field),
        "images": digest(*(each[name] for each in images for name in IMAGE_ARRAYS if name in each)),
        "model": digest(*(model[name] for name in sorted(model))),
    }


def run_results(name, folder, client):
    manifest, options = RUNS[name]
    out = folder / f"{name}.zarr"
    ds = dfm.run(
        folder / f"{manifest}.csv", out, fields="all", client=client, quiet=True, **options
    )
    found = {config: config_results(ds, config) for config in map(str, ds.config.values)}
    for solver, preset in WHOLE.items():
        config = f"{solver}@{preset}" if preset else solver
        if manifest == "boxes" and config in found:
            pair = folder / "0000-0.png", folder / "0000-1.png"
            match = dfm.match(*pair, solver, preset=preset, crop=False, settings={"warp_range": 8})
            found[config]["whole"] = digest(match.field, match.score, match.energy)
    return {f"{name}: {config}": results for config, results in found.items()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_manifests(tmp_path_factory.mktemp("golden"))


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n == "blocks")) for n in RUNS]
)
def test_results_change_only_with_a_version(name, folder, client):
    record = json.loads(RECORD.read_text())
    for config, found in run_results(name, folder, client).items():
        assert found["versions"] == record[config]["versions"], f"record {config} again"
        assert found == record[config], f"raise the version of the stage that changed {config}"


def main():
    os.environ.pop("DFM_YUNET", None)  # as in the tests
    os.environ["HF_HUB_OFFLINE"] = "1"
    record = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with tempfile.TemporaryDirectory() as holder, Client(n_workers=1, **local) as client:
        folder = write_manifests(Path(holder))
        for name in RUNS:
            for config, found in run_results(name, folder, client).items():
                if record.get(config, {}).get("versions") != found["versions"]:
                    record[config] = found
    RECORD.write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()
