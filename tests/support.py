import subprocess
import sys

import numpy as np
import xarray as xr

from dfm.data.faces import Face
from dfm.data.heads import Head, Pose

DFM = [sys.executable, "-m", "dfm"]


def command(*arguments, **options):
    return subprocess.run([*DFM, *map(str, arguments)], capture_output=True, text=True, **options)


def face_of(person, yaw=0, shot=0):
    view = Head(person).render(Pose(yaw), shot)
    return Face.locate(view.pixels.astype(np.float32), view.box)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def raw(ds, config="p2dw-fose"):
    return xr.open_zarr(ds.attrs["store"], group=config, mask_and_scale=False)


def assert_same_bits(ds, other, names=("score", "energy", "status"), config="p2dw-fose"):
    left, right = raw(ds, config), raw(other, config)
    for name in names:
        np.testing.assert_array_equal(left[name].values, right[name].values, name)


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
