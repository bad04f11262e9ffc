import cv2
import numpy as np
import pytest

import dfm


def test_london(real_data, tmp_path, client):
    where = {"view": "three-quarter", "facing": "left", "split": "check"}
    options = {"where": where, "fields": "none", "client": client, "quiet": True}
    ds = dfm.run(
        real_data / "london/pose.csv", tmp_path / "s", solver=["p2dw-fose", "rgt"], **options
    )
    assert (ds.dfm.rank1() >= 0.95).all()
    raw_eer = ds.assign(score=ds.raw_score).dfm.eer()
    assert (ds.dfm.eer() < raw_eer).all()


@pytest.mark.parametrize(
    ("manifest", "where", "least"),
    [
        (
            "orl/one-shot.csv",
            {"path": [f"s{n}/{k}.pgm" for n in range(1, 41) for k in (4, 9)]},
            0.9,
        ),
        ("pointing04/pose.csv", {"pan": [-45, 30], "tilt": [-15, 15]}, 0.85),
    ],
)
@pytest.mark.slow
def test_boxes_of_whole_heads_and_of_inner_faces(
    real_data, tmp_path, client, manifest, where, least
):
    options = {"where": where, "fields": "none", "client": client, "quiet": True}
    assert dfm.run(real_data / manifest, tmp_path / "s", **options).dfm.rank1() >= least


@pytest.mark.slow
@pytest.mark.parametrize(("solver", "scene"), [("rgt", "RubberWhale"), ("heuristic", "Venus")])
def test_middlebury(real_data, solver, scene):
    folder = real_data / "middlebury" / scene
    truth = cv2.readOpticalFlow(str(folder / "flow10.flo"))[..., ::-1]
    field = dfm.match(folder / "frame10.png", folder / "frame11.png", solver, crop=False).field
    known = np.abs(truth).max(axis=-1) < 1e9
    assert np.linalg.norm((field - truth)[known], axis=-1).mean() < 0.6
