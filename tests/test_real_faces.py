import dfm


def test_london(real_data, tmp_path, client):
    where = {"view": ["front", "three-quarter"], "split": "check"}
    manifest = real_data / "london/pose.csv"
    ds = dfm.run(manifest, tmp_path / "s", where=where, fields="none", client=client, quiet=True)
    rates = ds.dfm.rank1(by="probe_view").sel(config="p2dw-fose")
    assert rates.sel(probe_view="front") >= 0.99
    assert rates.sel(probe_view="three-quarter") >= 0.9


def test_warping_helps_on_orl(real_data, tmp_path, client):
    manifest, solvers = real_data / "orl/one-shot.csv", ["none", "p2dw-fose"]
    ds = dfm.run(manifest, tmp_path / "s", solver=solvers, fields="none", client=client, quiet=True)
    rigid, warped = ds.dfm.rank1().values
    assert warped > max(rigid, 0.75)
