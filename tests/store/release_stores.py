"""Makes a store of each kind, and records what can be read from it. An earlier release runs it.

python tests/store/release_stores.py FOLDER KIND...
"""

import pickle
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from distributed import Client

import dfm

SMALL = {"rows": 24, "columns": 20, "face_height": 32, "frontalise": False}
MATCHER = """
class Thumbnail:
    def prepare(self, photograph):
        return photograph.crop(8, 8)
"""
HALF = {"where": {"yaw": [20, -45]}}
KINDS = {
    "whole": {"solver": ["p2dw-fose", "rgt"], "fields": "best:1"},
    "partial": {"solver": ["p2dw-fose", "rgt"], **HALF},
    "best": {"best": 2, **HALF},
    "shortlist": {"shortlist": 2, "shortlist_by": "none@paper", **HALF},
    "matcher": {"solver": "released:Thumbnail", "settings": {}, **HALF},
    "failed": {},
    "turned": {"settings": {"rows": 24, "columns": 20, "face_height": 32}, **HALF},
    # The release gave each of these a wrong number.
    "blank": HALF,
    "deep": HALF,
    "copy": HALF,
    "leak": {"solver": "rgt", **HALF},
}


def spoil(kind, folder):
    rows = pd.read_csv(folder / "faces.csv", dtype=str)
    probe = folder / "0001-3.png"
    if kind == "failed":
        probe.write_text("no picture")
        (folder / "0002-0.png").rename(folder / "absent.png")
    if kind == "blank":
        cv2.imwrite(str(probe), np.zeros((160, 128), np.uint8))
    if kind == "deep":
        cv2.imwrite(str(probe), 4 * cv2.imread(str(probe)).astype(np.uint16))
    if kind == "copy":
        shutil.copy(folder / "0001-0.png", probe)
    if kind == "leak":
        rows = pd.concat([rows, rows[rows.path == probe.name].assign(role="gallery")])
    rows.assign(note="").to_csv(folder / "faces.csv", index=False)


def contents(store):
    ds = dfm.open(store)
    found = {name: ds[name].values for name in ds.variables if name != "raw_score"}
    found["rank1"] = ds.dfm.rank1().values
    for config in map(str, ds.config.values):
        done = np.argwhere(ds.status.sel(config=config).values == 1)[[0, 1, -1]].tolist()
        found[f"{config} crop"] = ds.dfm.prepared(config, probe=done[0][0])["picture"]
        found[f"{config} failures"] = ds.dfm.failures(config).values
        if ":" not in config:
            found[f"{config} fields"] = [ds.dfm.field(config, *pair).values for pair in done]
            found[f"{config} source"] = ds.dfm.to_source(3, 4, config, probe=done[0][0])
    return found


def options_of(kind):
    return {"settings": SMALL, "quiet": True} | KINDS[kind]


def main():
    folder = Path(sys.argv[1])
    (folder / "released.py").write_text(MATCHER)
    sys.path.append(str(folder))
    heads = dfm.rendered_heads(folder / "heads", people=4).parent
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with Client(processes=False, n_workers=1, threads_per_worker=1, **local) as client:
        for kind in sys.argv[2:]:
            spoil(kind, shutil.copytree(heads, folder / kind))
            store = folder / f"{kind}.zarr"
            dfm.run(folder / kind / "faces.csv", store, client=client, **options_of(kind))
            (folder / f"{kind}.pickle").write_bytes(pickle.dumps(contents(store)))


if __name__ == "__main__":
    main()
