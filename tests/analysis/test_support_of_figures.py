"""A figure is given only where the trials support it, and for what was asked."""

import json
from itertools import product

import coverage_simulation as simulation
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import binom
from support import QUICK, rows_of, save_rows
from test_metrics import dataset, random_dataset

import dfm


def with_hits(hits, subjects):
    """One probe for each of `hits`, of the subjects in turn."""
    probes, gallery = np.arange(len(hits)) % subjects, np.arange(subjects)
    scores = np.where(probes[:, None] == gallery, np.where(hits, 0, 2)[:, None], 1)
    return simulation.dataset(scores[None], probes, gallery).isel(config=0)


def bounds(figure):
    return figure.low.item(), figure.high.item()


@pytest.mark.parametrize("subjects", [15, 51, 200])
@pytest.mark.parametrize("probes_each", [1, 3])
def test_rank_intervals_cover_every_rate(subjects, probes_each):
    """Exactly, where each subject's probes all succeed or all fail: the hardest case."""
    counts = np.arange(subjects // 4, subjects + 1)
    hits = (np.tile(np.arange(subjects) < count, probes_each) for count in counts)
    low, high = np.transpose(
        [bounds(with_hits(h, subjects).dfm.rank1(interval=True)) for h in hits]
    )
    assert (np.diff(low) > 0).all()
    for rate in np.linspace(0.5, 1, 101):
        assert binom.pmf(counts, subjects, rate)[(low <= rate) & (rate <= high)].sum() >= 0.93


@pytest.mark.slow
@pytest.mark.parametrize(
    ("experiment", "subjects", "repeats"),
    [
        (simulation.identification, 15, 60),
        (simulation.identification, 200, 15),
        (simulation.verification, 15, 25),
    ],
)
def test_intervals_cover_the_truth_in_a_simulation(experiment, subjects, repeats):
    """Over several populations at once. `make coverage` has the repeats to judge each alone."""
    cases = product([0.5, 0.8, 0.97], ["alike", "uneven"])
    shares = [simulation.coverage(experiment, subjects, *case, repeats) for case in cases]
    assert pd.DataFrame(shares).mean().min() >= 0.93


def test_fewer_errors_never_give_a_worse_interval():
    hits = np.arange(51) > 0
    assert with_hits(hits, 51).dfm.rank1(interval=True).low == pytest.approx(0.8955, abs=1e-4)
    highs = [bounds(with_hits(np.arange(510) >= n, 51).dfm.eer(interval=True))[1] for n in (0, 3)]
    assert highs[0] < highs[1]


def test_intervals_narrow_with_independent_probes_and_with_many_subjects():
    rng = np.random.default_rng(0)
    for subjects, probes in ((100, 1000), (2000, 4000)):
        low, high = bounds(with_hits(rng.random(probes) < 0.8, subjects).dfm.rank1(interval=True))
        of_independent_trials = 2 * 1.96 * (0.8 * 0.2 / probes) ** 0.5
        assert 0.9 < (high - low) / of_independent_trials < 1.5


@pytest.mark.parametrize("figure", ["fnmr", "dir"])
def test_a_rate_too_low_for_the_trials_gives_no_figure(figure):
    accessor = random_dataset(0).dfm
    options = {"interval": True} if figure == "fnmr" else {}
    with pytest.warns(UserWarning, match="needs 1,000,000"):
        found = getattr(accessor, figure)(1e-6, **options)
    assert np.isnan([found.item(), *(bounds(found) if options else ())]).all()
    assert found.needed_trials == 10**6 > found.trials


def test_a_report_says_how_many_trials_a_figure_needs():
    report = random_dataset(0).isel(probe=slice(30)).dfm.report()
    assert (
        report.figures["c"]["fnmr_at_fmr_0.001"] is report.figures["c"]["dir_at_far_0.01"] is None
    )
    assert "needs 1,000 impostor trials" in report.text() and "needs 100 probes" in report.text()


def test_a_mask_of_pairs_gives_no_ranks(tmp_path):
    ds = random_dataset(0)
    chance = xr.DataArray(
        np.random.default_rng(0).random(ds.score.shape[1:]), dims=ds.score.dims[1:]
    )
    masked = ds.where((chance < 0.1) | (ds.probe_subject == ds.gallery_subject)).dfm
    figures = masked.report().figures["c"]
    assert figures["rank1"] is figures["rank5"] is None and figures["eer"] == masked.eer()
    for figure in (masked.rank1, masked.cmc, masked.errors, lambda: masked.dir(0.2)):
        with pytest.raises(dfm.InputError, match="masks some pairs"):
            figure()
    with pytest.raises(dfm.InputError, match="masks some pairs"):
        masked.export("pyeer", tmp_path / "scores")

    rows, columns = ds.probe_subject < "2", ds.gallery_subject < "3"
    whole_rows = ds.sel(probe=rows, gallery=columns).dfm.rank1()
    assert ds.where(rows & columns).dfm.rank1().equals(whole_rows)


@pytest.mark.parametrize("loaded", ["neither", "second", "both"])
def test_joined_stores_give_nothing_of_the_wrong_store(manifest, quick, tmp_path, loaded):
    first, rows = quick(manifest, tmp_path / "a", solver="p2dw"), rows_of(manifest)
    rows["y"] = (rows.y.astype(int) + 5 * (rows.role == "probe")).astype(str)
    second = quick(save_rows(rows, manifest), tmp_path / "b", solver="p2dw")
    first = first.compute() if loaded == "both" else first
    second = second if loaded == "neither" else second.compute()
    options = {"coords": "minimal", "compat": "override"}
    both = xr.concat([first, second], "config", **options)
    with pytest.raises(dfm.InputError, match="two configs are named"):
        both.dfm.report()
    assert both.assign_coords(config=["a", "b"]).dfm.report().figures.keys() == {"a", "b"}

    own = both.isel(config=0).dfm.field(probe=3, gallery=1)
    assert own.equals(first.dfm.field(probe=3, gallery=1))
    other = both.isel(config=1).dfm
    halves = xr.concat([first.isel(probe=slice(9)), second.isel(probe=slice(9, None))], "probe")
    for detail in (
        lambda: other.field(probe=3, gallery=1),
        lambda: other.prepared(gallery=0),
        other.model,
        lambda: halves.dfm.field(probe=12, gallery=1),
    ):
        with pytest.raises(dfm.InputError, match="their own store"):
            detail()
    assert other.settings().empty
    assert len(first.assign_coords(probe=range(21)).dfm.settings()) == 1


def test_every_export_holds_the_protocols_claims(tmp_path):
    ds = dataset([[3, 1, 1], [9, 8, 2], [7, 6, 9]], "abz").assign_attrs(impostors="outsider")
    ds = ds.assign_coords(probe_outsider=("probe", [False, False, True]))
    ds.dfm.export("bee", tmp_path / "s.mtx")
    assert (tmp_path / "s.mask").read_bytes()[-6:] == bytes([255, 0, 0, 255, 127, 127])
    similarities = np.frombuffer((tmp_path / "s.mtx").read_bytes()[-24:], "<f4")
    assert similarities.tolist() == [-3, -1, -9, -2, -7, -6]


@pytest.fixture(scope="module")
def labelled(heads, client, tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("labelled"), rows_of(heads)
    rows["Head pose"] = rows.yaw.map({"-40": "left", "5": "front", "35": "right"})
    rows["probe"] = np.where(rows.subject < "0002", "early", "late")
    rows["session"] = np.where(rows.subject < "0003", "1.1", "1.10")
    rows.loc[rows.yaw == "35", "yaw"] = ""
    options = {"settings": QUICK, "data": heads.parent, "client": client, "quiet": True}
    return dfm.run(save_rows(rows, folder / "faces.csv"), folder / "s", solver="none", **options)


@pytest.mark.parametrize(
    ("columns", "counts"),
    [
        (["Head pose"], {"front": 7, "left": 7, "right": 7}),
        (["yaw"], {"-40.0": 7, "5.0": 7, "(empty)": 7}),
        (["probe"], {"early": 6, "late": 15}),
        (["session"], {"1.1": 9, "1.10": 12}),
        (
            ["probe", "session"],
            {
                "probe early, session 1.1": 6,
                "probe late, session 1.1": 3,
                "probe late, session 1.10": 12,
            },
        ),
    ],
)
def test_a_report_is_split_as_it_was_typed(labelled, call, columns, counts):
    options = [f"--by={name}" for name in columns]
    (figures,) = json.loads(call("report", labelled.attrs["store"], "--json", *options)[1]).values()
    assert {key: part["probes"] for key, part in figures["by"].items()} == counts
    rates = labelled.dfm.rank1(by=columns)
    assert rates.ndim == 1 + len(columns) and rates.probes.sum() == 21


def test_probes_with_an_empty_cell_are_plotted(labelled):
    figure = labelled.dfm.plot.rank1("yaw")
    figure.draw_without_rendering()
    assert "(empty)" in [label.get_text() for label in figure.axes[0].get_xticklabels()]


def test_fusing_a_component_that_a_config_lacks_is_refused():
    with_texture, without = dataset([[1, 2, 3]], "a"), dataset([[3, 2, 1]], "a")
    ds = xr.concat([with_texture, without.assign_coords(config=["d"])], "config")
    ds["texture"] = ds.score.where(ds.config == "c")
    assert ds.dfm.fuse({"c:texture": 1, "d": 0.5}).dfm.rank1().item() == 1
    with pytest.raises(dfm.InputError, match="d has no component 'texture'"):
        ds.dfm.fuse({"d:texture": 1})


def test_a_masked_selection_is_not_shared_whole(labelled, tmp_path):
    with pytest.raises(dfm.InputError, match="whole stored configs"):
        labelled.where(labelled.probe_probe == "early").dfm.export("zarr", tmp_path / "shared")


@pytest.mark.parametrize(
    "fit",
    [
        lambda ds: ds.dfm.t_norm([]),
        lambda ds: ds.dfm.t_norm("g0"),
        lambda ds: ds.dfm.z_norm(),
        lambda ds: ds.dfm.fit_fusion("c", "c"),
    ],
)
def test_nothing_is_fitted_on_too_little(fit):
    with pytest.raises(dfm.InputError, match=r"needs two scores|no rank-1 to fit"):
        fit(dataset([[1, 2, 3], [3, 2, 1]], "za", roles=["dev", "probe"]))


def test_misses_that_are_only_ties_are_counted():
    ds = dataset([[1, 1, 3], [2, 1, 3], [1, 2, 3]], "aaa")
    assert ds.dfm.rank1().tied_probes.item() == 1 and "ties 1 probes" in ds.dfm.report().text()
