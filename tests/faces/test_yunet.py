import hashlib

import cv2
import huggingface_hub
import numpy as np
import pandas as pd
import pytest
from support import rows_of, save_rows, texture

import dfm
from dfm.analysis.page import render_page
from dfm.errors import ImageError
from dfm.faces import yunet_file
from dfm.faces.face import Face
from dfm.faces.five_points import FIVE_POINTS, fit_head
from dfm.faces.yunet import Yunet

SMALL = {"rows": 24, "columns": 20, "face_height": 32}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A stand-in for the hub, which serves `hub.file`."""

    def download(repository, name, revision, token):
        download.calls += 1
        return download.file

    download.calls, download.file = 0, tmp_path / "absent"
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    yunet_file._from_hub.cache_clear()
    yield download
    yunet_file._from_hub.cache_clear()


def test_the_hubs_file_counts_only_with_its_digest(hub, tmp_path, monkeypatch):
    with pytest.raises(yunet_file.NoWeightsError, match="cannot be fetched"):
        yunet_file.weights()
    hub.file.write_bytes(b"weights")
    yunet_file._from_hub.cache_clear()
    with pytest.raises(yunet_file.NoWeightsError, match="another digest"):
        yunet_file.weights()
    monkeypatch.setattr(yunet_file, "SHA256", hashlib.sha256(b"weights").hexdigest())
    yunet_file._from_hub.cache_clear()
    assert yunet_file.weights() == yunet_file.weights() == b"weights" and hub.calls == 3


def test_a_named_file_that_is_no_yunet_is_refused(quick, manifest, tmp_path, monkeypatch):
    for path, cause in ((tmp_path / "absent", "cannot be read"), (manifest, "not a YuNet model")):
        monkeypatch.setenv("DFM_YUNET", str(path))
        with pytest.raises(dfm.InputError, match=cause):
            quick(manifest, tmp_path / "s")


def test_a_store_settles_its_detector_once(quick, manifest, tmp_path, yunet, monkeypatch, capsys):
    save_rows(rows_of(manifest).drop(columns=list("xywh")).query("yaw != '-40'"), manifest)
    options = {"detect": True, "quiet": False}
    whole = quick(manifest, tmp_path / "whole", **options)
    quick(manifest, tmp_path / "s", where={"yaw": 5}, **options)
    monkeypatch.delenv("DFM_YUNET")
    assert quick(manifest, tmp_path / "s", **options).score.equals(whole.score)
    assert capsys.readouterr().out.count("Detector: yunet") == 3
    quick(manifest, tmp_path / "other", where={"yaw": 5}, **options)
    assert "Detector: builtin, since YuNet's weights cannot" in capsys.readouterr().out


def test_the_large_central_face_is_taken_and_counted(quick, manifest, tmp_path, yunet, capsys):
    folder, rows = manifest.parent, rows_of(manifest)
    group = np.full((260, 420), 128, np.uint8)
    group[50:210, 150:278] = cv2.imread(str(folder / "0001-2.png"), 0)
    group[100:220, :96] = cv2.resize(cv2.imread(str(folder / "0002-2.png"), 0), (96, 120))
    cv2.imwrite(str(folder / "0001-2.png"), group)
    cv2.imwrite(str(folder / "0003-2.png"), texture((160, 128)).astype(np.uint8))
    save_rows(rows.drop(columns=list("xywh")).query("yaw in ('0', '5')"), manifest)
    ds = quick(manifest, tmp_path / "s", detect=True, settings=SMALL, quiet=False)
    assert "central one is taken: 1 (0001-2.png)" in capsys.readouterr().out
    faces = ds.dfm.faces().set_index("path")
    face = faces.loc["0001-2.png"]
    assert face.faces == 2 and abs(face.x + face.w / 2 - 214) < 12
    assert faces.failure[faces.failure != ""].to_dict() == {"0003-2.png": "no face found"}


def test_turned_pictures_and_small_faces_are_found(real_data, yunet):
    network = Yunet(yunet_file.weights())
    photo = cv2.imread(str(real_data / "london/neutral_front/002_03.jpg"), 0)[:, 60:].astype("f4")
    upright = fit_head(network.main_face(photo)[0].points).placement
    columns, rows = np.meshgrid(*map(np.arange, photo.shape[::-1]))
    for turns in (1, 2, 3):
        head = fit_head(network.main_face(np.rot90(photo, turns))[0].points)
        for point in ([0, 0, 1], [0.2, 0.3, 1]):
            x, y = np.rint(head.placement @ point)[:2].astype(int)
            source = [np.rot90(places, turns)[y, x] for places in (columns, rows)]
            np.testing.assert_allclose(source, (upright @ point)[:2], atol=6)

    large = np.full((3000, 4000), 128, np.float32)
    large[1000:1100, 900:990] = cv2.resize(photo, (90, 100), interpolation=cv2.INTER_AREA)
    np.testing.assert_allclose(network.main_face(large)[0].centre, (940, 1050), atol=10)


def test_five_points_in_another_order_fail_by_name():
    pixels, points = texture((160, 128)), 90 * FIVE_POINTS[:, :2] + (64, 80)
    assert Face.given(pixels, points=tuple(points.ravel())).head.explained > 0.99
    with pytest.raises(ImageError, match="in that order"):
        Face.given(pixels, points=tuple(points[[0, 1, 3, 4, 2]].ravel()))


def test_a_box_that_holds_no_face_fails_by_name(quick, manifest, tmp_path, yunet, call, capsys):
    cv2.imwrite(str(manifest.parent / "0003-2.png"), texture((160, 128)).astype(np.uint8))
    ds = quick(manifest, tmp_path / "s", settings=SMALL)
    assert ds.dfm.failures().path.tolist() == ["0003-2.png"]
    assert "holds no face" in ds.dfm.failures().reason[0]
    code, said, _ = call("check", manifest, "--sheet", tmp_path / "sheet.png")
    assert code == 3 and "Unusable images (1): 0003-2.png (its crop holds no face" in said

    lenient = quick(manifest, tmp_path / "t", settings=SMALL | {"require_face": False}, quiet=False)
    assert "shows: 1 (0003-2.png)" in capsys.readouterr().out
    faces = lenient.dfm.faces()
    assert faces.path[faces.fit.idxmin()] == "0003-2.png"
    pages = [render_page(lenient.dfm.report(), faces=shown) for shown in (False, True)]
    assert [page.count("fit a face worst") for page in pages] == [1, 3]


def test_the_table_of_faces_has_the_rendered_poses(clean, heads):
    faces, rows = clean.dfm.faces().set_index("path"), pd.read_csv(heads, index_col="path")
    np.testing.assert_allclose(faces.yaw, rows.yaw[faces.index], atol=13)
    np.testing.assert_array_equal(faces[list("xywh")], rows.loc[faces.index, list("xywh")])
    assert set(faces.placed_by) == {"box"} and faces.fit.between(0.4, 1.2).all()
    assert clean.isel(probe=0, gallery=[1, 2]).dfm.faces().role.tolist().count("gallery") == 2


def test_a_gallery_of_real_profiles_gets_right_crops(quick, real_data, tmp_path, yunet):
    rows = pd.read_csv(real_data / "london/pose.csv", dtype={"subject": str})
    rows = rows[rows.subject.isin(rows.subject[rows.split == "check"].unique()[:6])]
    rows["role"] = np.where(rows.path.str.contains("left_profile"), "gallery", "probe")
    manifest = save_rows(rows.drop(columns=list("xywh")), tmp_path / "m.csv")
    ds = quick(manifest, tmp_path / "s", data=real_data / "london", detect=True, settings=SMALL)
    found = ds.dfm.faces().set_index("path")
    given = rows.set_index("path").loc[found.index]
    for corner, size in ("xw", "yh"):
        apart = found[corner] + found[size] / 2 - given[corner] - given[size] / 2
        assert (apart.abs() < 0.2 * given.h).all()
    assert (found.h / given.h).between(0.8, 1.25).all()
    assert (found.yaw[given.view == "profile"].abs() > 60).all()
