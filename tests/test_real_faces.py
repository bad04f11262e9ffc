import cv2
import numpy as np
import pytest

import dfm


@pytest.mark.parametrize("solver", ["p2dw-fose", "rgt"])
def test_london(real_data, solver, tmp_path, client):
    where = {"view": ["front", "three-quarter"], "split": "check"}
    manifest = real_data / "london/pose.csv"
    ds = dfm.run(
        manifest,
        tmp_path / "s",
        solver=solver,
        where=where,
        fields="none",
        client=client,
        quiet=True,
    )
    rates = ds.dfm.rank1(by="probe_view").sel(config=solver)
    assert rates.sel(probe_view="front") >= 0.99
    assert rates.sel(probe_view="three-quarter") >= 0.85


def test_warping_helps_on_orl(real_data, tmp_path, client):
    manifest, solvers = real_data / "orl/one-shot.csv", ["none", "p2dw-fose"]
    ds = dfm.run(manifest, tmp_path / "s", solver=solvers, fields="none", client=client, quiet=True)
    rigid, warped = ds.dfm.rank1().values
    assert warped > max(rigid, 0.75)


@pytest.mark.parametrize(("solver", "scene"), [("rgt", "RubberWhale"), ("heuristic", "Venus")])
def test_middlebury(real_data, solver, scene):
    folder = real_data / "middlebury" / scene
    truth = cv2.readOpticalFlow(str(folder / "flow10.flo"))[..., ::-1]
    field = dfm.match(folder / "frame10.png", folder / "frame11.png", solver, crop=False).field
    known = np.abs(truth).max(axis=-1) < 1e9
    assert np.linalg.norm((field - truth)[known], axis=-1).mean() < 0.6
