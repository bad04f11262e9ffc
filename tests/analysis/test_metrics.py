import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from matrices import random_matrix

import dfm.analysis.accessor
from dfm.store.schema import Status

PENDING, FAILED, SKIPPED = -1, -2, -3


def dataset(rows, subjects, probes=None, roles=None, gallery="abb"):
    """Scores of one config; subjects are characters."""
    values = np.array([rows], float)
    cases = [values == PENDING, values == FAILED, values == SKIPPED]
    status = np.select(cases, [0, Status.FAILED, Status.SKIPPED], Status.DONE)
    dimensions = ("config", "probe", "gallery")
    return xr.Dataset(
        {
            "score": (dimensions, np.where(values < 0, np.nan, values)),
            "status": (dimensions, status),
        },
        {
            "config": ["c"],
            "probe": probes or [f"p{n}" for n in range(len(rows))],
            "probe_subject": ("probe", list(subjects)),
            "probe_role": ("probe", roles or ["probe"] * len(rows)),
            "gallery": [f"g{n}" for n in range(len(gallery))],
            "gallery_subject": ("gallery", list(gallery)),
        },
    )


@pytest.mark.parametrize(
    ("row", "subject", "expected"),
    [
        ([1, 2, 3], "a", 1),
        ([2, 3, 1], "b", 1),
        ([2, 3, 1], "a", 0),
        ([1, 1, 3], "a", 0),
        ([FAILED] * 3, "a", 0),
        ([FAILED, 1, 2], "a", 0),
        ([1, FAILED, 2], "a", 1),
        ([1, PENDING, 2], "a", np.nan),
        ([1, 2, 3], "z", np.nan),
        ([1, SKIPPED, SKIPPED], "a", 1),
        ([SKIPPED, 1, SKIPPED], "a", 0),
        ([1, SKIPPED, PENDING], "a", np.nan),
    ],
)
def test_one_probe(row, subject, expected):
    np.testing.assert_equal(dataset([row], subject).dfm.rank1().item(), expected)


def test_an_image_is_not_compared_with_itself():
    assert dataset([[1, 0, 2]], "b", probes=["./g1"]).dfm.rank1().item() == 0


def test_ranks_are_given_only_as_far_as_the_kept_pairs_tell():
    rows = [[SKIPPED, 1, 2, 3, SKIPPED], [2, 1, SKIPPED, SKIPPED, FAILED], [FAILED] * 5]
    ds = dataset(rows, "aaa", gallery="abbcd")
    np.testing.assert_allclose(ds.dfm.cmc(2)[0], [0, 1 / 3])
    assert ds.dfm.failure_rate().item() == 6 / 15
    np.testing.assert_equal(ds.dfm.errors()["rank"].values, [np.nan, np.inf, 2])
    with pytest.raises(dfm.InputError, match=r"rank 3 needs pairs that c skipped.* up to 2"):
        ds.dfm.rank(3)
    with pytest.raises(dfm.InputError, match="up to 0"):
        ds.isel(gallery=[0, 4]).dfm.rank1()


@pytest.mark.parametrize(
    "figure",
    [
        lambda ds, _: ds.dfm.eer(),
        lambda ds, _: ds.dfm.fnmr(0.1),
        lambda ds, _: ds.dfm.roc(),
        lambda ds, _: ds.dfm.hter(),
        lambda ds, _: ds.dfm.cmc(),
        lambda ds, _: ds.dfm.dir(0.1, rank=2),
        lambda ds, _: ds.dfm.compare("c", "c", rank=2),
        lambda ds, _: ds.dfm.z_norm(),
        lambda ds, _: ds.dfm.t_norm(),
        lambda ds, _: ds.dfm.fuse({"c": 1}).dfm.eer(),
        lambda ds, _: ds.dfm.plot.distributions(),
        lambda ds, folder: ds.dfm.export("bee", folder / "scores.mtx"),
        lambda ds, folder: ds.dfm.export("bob", folder / "scores.csv"),
        lambda ds, folder: ds.dfm.export("pyeer", folder / "scores"),
    ],
)
def test_a_figure_that_needs_skipped_pairs_says_so(figure, tmp_path):
    rows = [[SKIPPED, 1, SKIPPED], [1, SKIPPED, SKIPPED]]
    with pytest.raises(dfm.InputError, match="skipped"):
        figure(dataset(rows, "aa", roles=["probe", "dev"]), tmp_path)
    assert not any(tmp_path.iterdir())


def test_dev_probes_are_not_test_probes():
    ds = dataset([[1, 2, 3], [3, 2, 1]], "aa", roles=["probe", "dev"])
    assert ds.dfm.rank1().item() == 1
    assert ds.dfm.rank1(by="probe_role").sel(config="c").values.tolist() == [0, 1]


def test_selections_and_groups():
    ds = dataset([[1, 2, 3], [2, 3, 1], [3, 2, 1]], "aab")
    assert ds.dfm.rank1(by="probe_subject").sel(config="c").values.tolist() == [0.5, 1]
    assert ds.sel(config="c").dfm.rank1(by="subject").dims == ("probe_subject",)
    assert ds.isel(gallery=[0, 1]).dfm.rank1().item() == 1
    assert ds.sel(config="c", probe="p1").dfm.rank1().item() == 0
    assert ds.where(ds.probe_subject == "a").dfm.rank1().item() == 0.5
    with pytest.raises(dfm.InputError, match="probe_subject"):
        ds.dfm.rank1(by="view")


def random_dataset(seed, dev=0):
    scores, probes, gallery = random_matrix(seed)
    roles = ["dev"] * dev + ["probe"] * (len(probes) - dev)
    ds = dataset(scores + 10.0, map(str, probes), roles=roles, gallery=list(map(str, gallery)))
    return ds.assign(score=ds.score.copy(data=scores[None]), status=ds.status)


@pytest.mark.parametrize("seed", range(24))
def test_metrics_agree_with_bob_and_scikit_learn(seed):
    peers = json.loads(Path(__file__).with_name("peer_metrics.json").read_text())[seed]
    ours, split = (random_dataset(seed, dev).sel(config="c").dfm for dev in (0, 40))
    assert ours.eer().item() == pytest.approx(peers["eer"])
    assert [ours.fnmr(rate).item() for rate in (0, 0.01, 0.1)] == pytest.approx(peers["fnmr"])
    assert ours.cmc(4).values == pytest.approx(peers["cmc"])
    assert ours.rank(3).item() == pytest.approx(peers["cmc"][2])
    assert ours.dir(0.2).item() == pytest.approx(peers["dir"])
    errors, curve = split.hter(), ours.roc()
    assert [errors.far.item(), errors.frr.item()] == pytest.approx(peers["far_frr"])
    assert np.trapezoid(1 - curve.fnmr, curve.fmr) == pytest.approx(peers["auc"], abs=1e-3)


def test_failures_are_rejections_and_pending_rows_are_left_out():
    ds = dataset([[1, 5, 6], [FAILED] * 3, [9, 1, PENDING], [7, 8, 9]], "aabz")
    found = ds.dfm.fnmr(1.0)
    assert (found.item(), found.probes.item(), found.pending_probes.item()) == (0.5, 3, 1)
    assert ds.dfm.failure_rate().item() == pytest.approx(1 / 3)
    assert ds.dfm.dir(0).item() == 0.5
    assert ds.dfm.errors().probe.tolist() == ["p1"]
    nothing = ds.isel(probe=[2]).dfm
    assert np.isnan([nothing.eer(), nothing.fnmr(0.1), nothing.dir(0.1), nothing.rank1()]).all()


def test_thresholds_come_from_the_evaluation_set():
    rows, roles = [[1, 14], [4, 11], [2, 15], [5, 12]], ["dev", "dev", "probe", "probe"]
    ds = dataset(rows, "abab", roles=roles, gallery="ab")
    assert (ds.dfm.hter().hter.item(), ds.dfm.hter(per_client=True).hter.item()) == (0.5, 0)
    with pytest.raises(dfm.InputError, match="evaluation set"):
        ds.isel(probe=[2, 3]).dfm.hter()


def test_named_impostors_alone_make_false_claims_of_subjects():
    ds = dataset([[3, 1, 1], [9, 8, 2], [7, 6, 9]], "abz").assign_attrs(impostors="outsider")
    ds = ds.assign_coords(probe_outsider=("probe", [False, False, True]))
    assert ds.dfm.eer().item() == 0 < ds.drop_attrs().dfm.eer().item()


def test_intervals_resample_subjects_not_probes():
    ds = random_dataset(0)
    repeated = xr.concat([ds] * 9, "probe")
    for metric in (lambda d: d.dfm.rank1(interval=True), lambda d: d.dfm.eer(interval=True)):
        once, often = metric(ds), metric(repeated)
        assert once.low < once < once.high
        assert (often.high - often.low).item() == pytest.approx(
            (once.high - once.low).item(), rel=0.1
        )


def test_a_perfect_rate_is_still_uncertain():
    ds = dataset([[1, 3, 3], [3, 1, 2]], "ab")
    assert ds.dfm.rank1(interval=True).low.item() == pytest.approx(0.025**0.5)
    assert 1 - 0.025**0.5 <= ds.dfm.eer(interval=True).high.item() < 1


def test_paired_test_counts_subjects():
    good, bad = (dataset([row] * 10, "aaaaabbbbb", gallery="ab") for row in ([1, 2], [2, 2]))
    ds = xr.concat([good, bad.assign_coords(config=["d"])], "config")
    found = ds.dfm.compare("c", "d")
    assert (found["difference"], found["only_first"], found["only_second"]) == (0.5, 5, 0)
    assert found["p_value"] == 1  # five probes, but of one person
    sharp = random_dataset(0)
    sharp["score"] = sharp.score - 3 * (sharp.probe_subject == sharp.gallery_subject)
    both = xr.concat([sharp, random_dataset(0).assign_coords(config=["d"])], "config")
    assert both.dfm.compare("c", "d")["p_value"] < 0.001


def test_fusion_keeps_pending_and_failed_pairs_apart():
    a, b = dataset([[1, PENDING, FAILED]], "a"), dataset([[3, 2, PENDING]], "a")
    fused = xr.concat([a, b.assign_coords(config=["d"])], "config").dfm.fuse({"c": 2, "d": 0.5})
    assert fused.config.item() == "2 c + 0.5 d"
    np.testing.assert_equal(fused.score.values.ravel(), [3.5, np.nan, np.nan])
    assert fused.status.values.ravel().tolist() == [Status.DONE, Status.PENDING, Status.FAILED]


def test_what_is_fitted_on_test_probes_is_asked_for_and_labelled():
    ds = random_dataset(0)
    ds["noise"] = ds.score.copy(data=np.random.default_rng(0).normal(size=ds.score.shape))
    for call in (ds.dfm.z_norm, lambda: ds.dfm.fit_fusion("score", "noise")):
        with pytest.raises(dfm.InputError, match="pass 'test probes'"):
            call()
    fitted = ds.dfm.fit_fusion("score", "noise", on="test probes")
    assert fitted.dfm.rank1().item() >= ds.dfm.rank1().item()
    normalised = ds.dfm.z_norm("test probes")
    renamed = normalised.dfm.fuse({normalised.config.item(): 1}, name="mine")
    assert all("test probes" in d.dfm.report().text() for d in (fitted, normalised, renamed))


def test_normalisation_removes_offsets_without_test_data():
    ds = random_dataset(0, dev=40)
    rng = np.random.default_rng(0)
    for axis, normalise in (
        ("gallery", lambda d: d.dfm.z_norm()),
        ("probe", lambda d: d.dfm.t_norm()),
    ):
        shifted = ds.assign(
            score=ds.score + xr.DataArray(rng.normal(size=ds.sizes[axis]), dims=axis)
        )
        xr.testing.assert_allclose(normalise(shifted).score, normalise(ds).score, atol=1e-5)
        xr.testing.assert_allclose(
            normalise(ds.isel(probe=slice(50))), normalise(ds).isel(probe=slice(50))
        )
