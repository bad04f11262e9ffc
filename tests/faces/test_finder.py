import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import texture

import dfm
from dfm.data import images
from dfm.data.manifest_reading import read_manifest
from dfm.faces.face import Face


def paste_anywhere(manifest, rows):
    """Move some rows' heads onto a large textured canvas, and take their boxes away."""
    table, rng = pd.read_csv(manifest, dtype={"subject": str}), np.random.default_rng(0)
    for row in table.query(rows).itertuples():
        head, zoom = Image.open(manifest.with_name(row.path)), rng.uniform(0.8, 1.6)
        canvas = Image.fromarray(texture((330, 400), row.Index).astype(np.uint8))
        corner = rng.integers(0, 190), rng.integers(0, 70)
        canvas.paste(head.resize((round(128 * zoom), round(160 * zoom))), corner)
        canvas.save(manifest.with_name(row.path))
        table.loc[row.Index, ["x", "y", "w", "h"]] = np.nan
    table.to_csv(manifest, index=False)


@pytest.mark.parametrize(
    "rows", ["role != ''", pytest.param("role == 'probe'", marks=pytest.mark.slow)]
)
def test_turned_faces_are_found_and_an_empty_picture_fails(sweep, manifest, rows):
    paste_anywhere(manifest, rows)
    Image.fromarray(texture((300, 300)).astype(np.uint8)).save(manifest.with_name("0003-2.png"))
    ds = sweep(detect=True, fields="none")
    assert ds.dfm.failures().values.tolist() == [["0003-2.png", "probe", "no face found"]]
    assert ds.dfm.rank1().item() == 20 / 21

    stranger = np.asarray(Image.open(manifest.with_name("0001-3.png")))[3:]
    found = dfm.match("0001-0.png", stranger, model=sweep.out)
    assert found.score < ds.score.sel(gallery="0001-0.png").where(ds.probe_subject != "0001").min()


def test_eyes_frame_a_face_as_its_box_does(real_data):
    manifest = read_manifest(real_data / "london/pose.csv")
    points = pd.read_csv(real_data / "london/five-points.csv", index_col="path")
    motions = []
    for entry in map(manifest.entry, manifest.rows("gallery")[1::2]):
        pixels, eyes = images.decode(entry.path.read_bytes()), tuple(points.loc[entry.label][:4])
        by_box, by_eyes = Face.locate(pixels, entry.box), Face.locate(pixels, points=eyes)
        motions.append(np.linalg.solve(by_box.placement, by_eyes.placement) - np.eye(3))
    assert np.abs(np.mean(motions, axis=0)).max() < 0.02
