import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
from mock_network import write_network
from support import QUICK, rows_of, save_rows

import dfm
from dfm.data.geometry import EYES, NOSE_AND_MOUTH
from dfm.faces.network_crop import network_crop

POINTS = np.array([[47.0, 70], [80, 68], [64, 88], [51, 106], [77, 105]])


@pytest.fixture
def pointed(manifest):
    """Tinted, so that the channels' order matters, and placed by five points."""
    rows = rows_of(manifest)
    for n, path in enumerate(rows.path):
        file = str(manifest.parent / path)
        cv2.imwrite(file, (cv2.imread(file) * [0.3, 0.7, 1 - n / 60]).astype(np.uint8))
    points = POINTS.ravel() + np.random.default_rng(0).integers(-3, 4, (len(rows), 10))
    columns = pd.DataFrame(points, columns=[*EYES, *NOSE_AND_MOUTH])
    return save_rows(pd.concat([rows, columns], axis=1), manifest)


def test_scores_equal_opencvs_recogniser(quick, pointed, tmp_path):
    model = write_network(tmp_path / "net.onnx", shape=(1, 3, 112, 112))
    settings = {"model": model, "mean": 0, "std": 1}
    ds = quick(pointed, tmp_path / "s", solver="onnx", settings=settings).isel(config=0)
    assert ds.config == "onnx@mean=0,model=net.onnx,std=1"
    peer, rows = cv2.FaceRecognizerSF.create(str(model), ""), pd.read_csv(pointed, index_col="path")

    def embedded(path):
        face = np.r_[0, 0, 1, 1, rows.loc[path, [*EYES, *NOSE_AND_MOUTH]], 1].astype(np.float32)
        found = peer.feature(peer.alignCrop(cv2.imread(str(pointed.parent / path)), face))[0]
        return found / np.linalg.norm(found)

    probes, gallery = (np.array(list(map(embedded, ds[a].values))) for a in ("probe", "gallery"))
    np.testing.assert_allclose(ds.score, 1 - probes @ gallery.T, rtol=0.01, atol=1e-4)


@pytest.mark.slow
def test_layouts_and_batches_give_the_same_scores(quick, manifest, tmp_path):
    shapes = [("N", 3, 112, 96), (1, 3, 112, 96), (5, 112, 96, 3)]
    models = [write_network(tmp_path / f"{n}.onnx", shape) for n, shape in enumerate(shapes)]
    ds = quick(manifest, tmp_path / "s", solver="onnx", settings={"model": models})
    assert ds.score.notnull().all()
    np.testing.assert_allclose(ds.score, ds.score[[0, 0, 0]], atol=2e-4)
    image = np.random.default_rng(0).integers(0, 256, (160, 128, 3), np.uint8)
    narrow, square = (network_crop(image, POINTS, (112, columns)) for columns in (96, 112))
    np.testing.assert_allclose(narrow, square[:, 8:-8], atol=1)


def test_a_store_needs_no_file_and_serves_as_a_shortlist_and_in_fusion(sweep, tmp_path):
    model = write_network(tmp_path / "nets/grey.onnx", ("N", 1, 64, 64))
    name, options = "onnx@model=grey.onnx", {"solver": "none", "settings": QUICK}
    sweep(solver="onnx", settings={"model": model}, where={"yaw": 5})
    moved = shutil.move(model.parent, tmp_path / "moved") / model.name
    ds = sweep(shortlist=3, shortlist_by=f"onnx@model={moved}", **options)
    assert ds.score.notnull().sum("gallery").values.tolist() == [[7] * 21, [3] * 21]
    moved.unlink()
    ds = sweep(**options)
    pair = sweep.out.parent / "heads/0001-0.png", cv2.imread(str(tmp_path / "heads/0002-1.png"))
    found = dfm.match(*pair, model=sweep.out, config=name)
    assert found.score == ds.score.sel(config=name, gallery="0001-0.png", probe="0002-1.png")
    (dense,) = (each for each in ds.config.values if name not in each)
    assert ds.dfm.fuse({name: 1, dense: 0.1}).score.notnull().all()
    with pytest.raises(dfm.InputError, match="has no fields"):
        ds.dfm.field(name, 0, 0)
    with pytest.raises(dfm.InputError, match="weights="):
        sweep(solver="onnx", settings={"model": write_network(moved, seed=1)})


def test_what_is_no_such_network_is_refused_before_any_work(sweep, tmp_path):
    (tmp_path / "text.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    twins = [write_network(tmp_path / f"{n}/model.onnx", seed=n) for n in range(2)]
    for model, cause in (
        ("", "needs a network's file"),
        (tmp_path / "absent.onnx", "cannot read the network"),
        (tmp_path / "text.onnx", "not a whole ONNX network"),
        (write_network(tmp_path / "two.onnx", outputs=2), "no face recognition network"),
        (write_network(tmp_path / "deep.onnx", ("N", 16, 16, 4)), "1 or 3 channels"),
        (twins, "two files would both give"),
    ):
        with pytest.raises(dfm.InputError, match=cause):
            sweep(solver="onnx", settings={"model": model})
    assert not sweep.out.exists()
