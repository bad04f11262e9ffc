"""Probes' labels never reach a score, and no image is compared with itself."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import rows_of, save_rows, slow_but_for

import dfm
from dfm.methods.recipes import DENSE_RECIPES

SAME = 4


def both_roles(manifest):
    """Of each person: two images in the gallery alone, one in both roles, one as a probe alone.

    The probe's row of the one in both is its path, a link, a copy or a conversion in turn.
    """
    rows = rows_of(manifest)[:16]
    shot = rows.path.str[5]
    rows["role"] = np.where(shot == "3", "probe", "gallery")
    twins, folder = rows[shot == "2"].assign(role="probe"), manifest.parent
    (folder / "link.png").symlink_to("0001-2.png")
    shutil.copy(folder / "0002-2.png", folder / "copy.png")
    Image.open(folder / "0003-2.png").save(folder / "converted.bmp")
    twins["path"] = ["0000-2.png", "link.png", "copy.png", "converted.bmp"]
    rows = pd.concat([rows, twins], ignore_index=True)
    return rows, (rows.role == "probe") | rows.path.str.endswith("-2.png")


@pytest.mark.parametrize("solver", slow_but_for(DENSE_RECIPES, "p2dw-fose", "rgt"))
def test_permuting_the_probes_labels_changes_no_bit(manifest, quick, tmp_path, solver):
    rows, is_probe = both_roles(manifest)
    rng, found = np.random.default_rng(list(solver.encode())), []
    labels = rows.subject[is_probe].to_numpy()
    for n, given in enumerate([labels, rng.permutation(labels), np.arange(len(labels)) + 100]):
        rows.loc[is_probe, "subject"] = list(map(str, given))
        ds = quick(save_rows(rows, manifest), tmp_path / f"{n}.zarr", solver=solver, fields="none")
        found.append({name: ds[name].values.tobytes() for name in ds.data_vars})
    assert found[0] == found[1] == found[2]
    assert np.isfinite(ds.score).sum() == 8 * 12 - 4
    if (
        DENSE_RECIPES[solver].score == "fusion"
    ):  # the images that are in the gallery alone still have mates
        assert ds.dfm.prepared(gallery="0000-0.png")["prototype"].any()


@pytest.mark.parametrize("twin", ["absolute", "link", "copy", "conversion"])
@pytest.mark.parametrize(
    "options", [{}, {"best": 1}, {"shortlist": 1, "shortlist_by": "none@paper"}]
)
def test_a_gallery_image_under_another_name_is_no_hit(manifest, quick, tmp_path, twin, options):
    rows, original = rows_of(manifest)[:12], manifest.with_name("0001-0.png")
    path = original if twin == "absolute" else manifest.with_name("twin.tif")
    if twin == "link":
        path.symlink_to(original)
    elif twin == "copy":
        shutil.copy(original, path)
    elif twin == "conversion":
        Image.open(original).save(path)
    rows.loc[len(rows)] = rows.loc[4].to_dict() | {"path": str(path), "role": "probe"}
    ds = quick(save_rows(rows, manifest), tmp_path / "s", **options).isel(config=-1)
    pair = ds.sel(probe=str(path), gallery=original.name)
    assert pair.score.isnull() and pair.status == SAME
    assert ds.score.sel(probe=str(path)).notnull().any()
    assert ds.dfm.rank1().probes == 9


def test_two_faces_in_one_picture_are_compared(manifest, quick, tmp_path):
    sides = [np.array(Image.open(manifest.with_name(f"0000-{shot}.png"))) for shot in (0, 2)]
    for name in ("left.png", "right.png"):
        Image.fromarray(np.hstack(sides)).save(manifest.with_name(name))
    manifest.write_text(
        "path,subject,role,x,y,w,h\nleft.png,a,gallery,24,32,78,96\nright.png,a,probe,152,32,78,96\n"
    )
    assert quick(manifest, tmp_path / "s").score.values.item() > 0


def test_a_gallery_image_that_becomes_a_probe_leaves_the_prototypes(manifest, quick, tmp_path):
    rows, _ = both_roles(manifest)
    options = {"solver": "rgt", "fields": "none"}
    quick(save_rows(rows[:16], manifest), tmp_path / "s", **options)
    added = quick(save_rows(rows, manifest), tmp_path / "s", **options)
    assert added.score.equals(quick(manifest, tmp_path / "fresh", **options).score)


def test_a_copy_of_a_probe_cannot_be_trained_on(manifest, quick, tmp_path):
    shutil.copy(manifest.with_name("0001-1.png"), manifest.with_name("copy.png"))
    manifest.write_text(manifest.read_text() + "copy.png,x,train\n")
    with pytest.raises(dfm.InputError, match=r"0001-1\.png and the train image copy\.png"):
        quick(manifest, tmp_path / "s")


def test_a_probe_that_was_trained_on_in_another_format_fails(manifest, quick, tmp_path):
    Image.open(manifest.with_name("0001-1.png")).save(manifest.with_name("converted.bmp"))
    manifest.write_text(manifest.read_text() + "converted.bmp,x,train\n")
    failures = quick(manifest, tmp_path / "s").dfm.failures()
    assert failures.values.tolist() == [
        ["0001-1.png", "probe", "it is the train image converted.bmp"]
    ]
