"""A fault of the machine is no result, and an image that returns leaves a clean run's bits."""

import shutil
from contextlib import suppress

import numpy as np
import pytest
import xarray as xr
from PIL import Image
from support import edit, rows_of, save_rows

import dfm
from dfm.data import images


def hide(folder, pattern):
    """Returns the function that brings the files back."""
    moved = {path.rename(path.with_suffix(".hidden")): path for path in list(folder.glob(pattern))}
    return lambda: [hidden.rename(path) for hidden, path in moved.items()]


def assert_same_results(ds, other):
    xr.testing.assert_equal(ds.drop_attrs(), other.drop_attrs())


@pytest.mark.parametrize("absent", ["000[1-6]-0.png", "0003-0.png"], ids=["most", "one"])
def test_a_model_is_fitted_on_the_images_that_return(manifest, quick, client, tmp_path, absent):
    clean, restore = quick(manifest, tmp_path / "clean"), hide(manifest.parent, absent)
    with suppress(dfm.DfmError):
        quick(manifest, tmp_path / "s")
    restore()
    assert_same_results(dfm.resume(tmp_path / "s", client=client, quiet=True), clean)
    assert dfm.verify(tmp_path / "s") == []


def test_starting_again_is_said_and_keeps_the_earlier_scores(manifest, quick, tmp_path, capsys):
    restore = hide(manifest.parent, "0003-0.png")
    earlier = quick(manifest, tmp_path / "s", quiet=False).score.compute()
    assert "Left out of the model: 0003-0.png" in capsys.readouterr().out
    restore()
    quick(manifest, tmp_path / "s", quiet=False)
    printed = capsys.readouterr()
    assert "starts again, since its model was fitted without 0003-0.png" in printed.out
    kept = printed.err.partition("are kept in ")[2].splitlines()[0]
    xr.testing.assert_equal(dfm.open(kept).score, earlier)


@pytest.mark.parametrize(
    "options",
    [{"solver": "rgt"}, {"shortlist": 2, "shortlist_by": "none@paper"}],
    ids=["prototypes", "shortlists"],
)
@pytest.mark.slow
def test_what_else_was_made_without_an_image_is_made_again(manifest, quick, tmp_path, options):
    rows = rows_of(manifest)
    rows.loc[rows.path.str.endswith("-1.png"), "role"] = "train"
    rows.loc[rows.path == "0002-2.png", "role"] = "gallery"
    save_rows(rows, manifest)
    clean, restore = (
        quick(manifest, tmp_path / "clean", **options),
        hide(manifest.parent, "0002-2.*"),
    )
    quick(manifest, tmp_path / "s", **options)
    restore()
    assert_same_results(quick(manifest, tmp_path / "s", **options), clean)


@pytest.mark.parametrize("name", ["0002-1.png", "0002-0.png"])
def test_a_file_that_only_the_driver_sees_stays_pending(
    manifest, quick, tmp_path, monkeypatch, name
):
    read, seen = images.read_bytes, set()

    def only_once(path):
        if path.name == name and name in seen:
            path = path.with_name("not mounted")
        seen.add(path.name)
        return read(path)

    with monkeypatch.context() as patch, pytest.raises(dfm.DfmError, match=f"worker tcp.*{name}"):
        patch.setattr(images, "read_bytes", only_once)
        quick(manifest, tmp_path / "s")
    status = dfm.status(tmp_path / "s")
    assert status["pairs_pending"] and not status["pairs_failed"] and not status["failed_images"]
    assert_same_results(quick(manifest, tmp_path / "s"), quick(manifest, tmp_path / "clean"))


@pytest.mark.parametrize("mount_point", [False, True])
def test_a_vanished_folder_leaves_its_probes_pending(manifest, quick, tmp_path, mount_point):
    rows = rows_of(manifest)
    rows.loc[rows.yaw == "35", "path"] = "disk2/faces/" + rows.path
    if mount_point:
        manifest.with_name("disk2").mkdir()
    with pytest.raises(dfm.DfmError, match=r"cannot read .*disk2/faces/0000-3\.png"):
        quick(save_rows(rows, manifest), tmp_path / "s")
    status = dfm.status(tmp_path / "s")
    assert (status["pairs_done"], status["pairs_pending"]) == (14 * 7, 7 * 7)


def spoil(manifest, name, kind):
    path = manifest.with_name(name)
    if kind == "off the image":
        rows = rows_of(manifest)
        rows.loc[rows.path == name, ["x", "y", "w", "h"]] = "80", "105", "90", "100"
        save_rows(rows, manifest)
    elif kind == "tiny":
        Image.fromarray(np.uint8([[int(name[5])]])).save(path)
        rows = rows_of(manifest)
        rows.loc[rows.path == name, ["x", "y", "w", "h"]] = ""
        save_rows(rows, manifest)
    else:
        pixels = np.full((160, 128), 0 if kind == "black" else 90 + int(name[5]), np.uint8)
        pixels[40:44, 30:50] += 99 * (kind == "captioned")
        Image.fromarray(pixels).save(path)


@pytest.mark.parametrize("kind", ["black", "flat", "captioned", "tiny", "off the image"])
def test_an_image_that_shows_no_face_fails(manifest, quick, tmp_path, kind):
    for name in ("0001-0.png", "0002-1.png"):
        spoil(manifest, name, kind)
    ds = quick(manifest, tmp_path / "s")
    assert ds.dfm.failures().path.tolist() == ["0001-0.png", "0002-1.png"]
    assert ds.raw_score.min() > 0 and ds.dfm.rank1().probes == 21


def test_a_single_match_refuses_a_blank_face(heads):
    with pytest.raises(dfm.InputError, match="blank"):
        dfm.match(heads.with_name("0000-0.png"), np.zeros((40, 30)))


def test_a_later_run_keeps_the_stored_choice_of_fields(manifest, quick, client, tmp_path):
    quick(manifest, tmp_path / "s", fields="all", where={"yaw": 5})
    quick(manifest, tmp_path / "s", where={"yaw": 35})
    assert dfm.resume(tmp_path / "s", client=client, quiet=True).has_field.all()


def test_a_completed_database_is_no_longer_called_incomplete(heads, quick, tmp_path):
    data, protocol = shutil.copytree(heads.parent, tmp_path / "data"), tmp_path / "mine.toml"
    protocol.write_text(
        'title = "Mine"\npattern = "{subject}-{shot}"\n[[sets]]\nrole = "gallery"\n'
        'where = { shot = 0 }\n[[sets]]\nrole = "probe"\ncount = 21\n'
    )
    (data / "0001-1.png").unlink()
    assert quick(protocol, tmp_path / "s", data=data).attrs["incomplete"] == "probe 20 of 21"
    shutil.copy(heads.with_name("0001-1.png"), data)
    assert quick(protocol, tmp_path / "s", data=data).attrs["incomplete"] == ""
    edit(protocol, "21", "22")
    assert quick(protocol, tmp_path / "s", data=data).attrs["incomplete"] == "probe 21 of 22"
