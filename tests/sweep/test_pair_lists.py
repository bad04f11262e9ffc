"""Lists of pairs: their scores, their figures, and the protocols that bring their own."""

import json
from itertools import product

import mock_databases as mock
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.metrics import accuracy_score, roc_auc_score, roc_curve
from support import QUICK, raw, rows_of, save_rows, slow_but_for

import dfm
import dfm.analysis.dataset
from dfm.data.source import open_source
from dfm.methods.recipes import DENSE_RECIPES


def listed(manifest, pairs, **columns):
    table = pd.DataFrame(pairs, columns=["gallery", "probe"]).assign(**columns)
    return save_rows(table, manifest.with_name("pairs.csv"))


def some_pairs(rows, count=30):
    everyone = list(product(*(rows.path[rows.role == role] for role in ("gallery", "probe"))))
    return [everyone[n] for n in np.random.default_rng(0).permutation(len(everyone))[:count]]


def reference_figures(ds):
    """By scikit-learn, for which a failed pair has the lowest similarity."""
    similarity, genuine = np.nan_to_num(-ds.score.values, nan=-1e9), ds.genuine.values
    accuracies = []
    for fold in np.unique(ds.fold):
        own = ds.fold.values == fold
        *_, thresholds = roc_curve(genuine[~own], similarity[~own], drop_intermediate=False)
        rates = [np.mean((similarity[~own] >= t) == genuine[~own]) for t in thresholds if t > -1e9]
        accuracies.append(
            accuracy_score(genuine[own], similarity[own] >= thresholds[np.argmax(rates)])
        )
    error = np.std(accuracies, ddof=1) / len(accuracies) ** 0.5
    auc = roc_auc_score(genuine, similarity)
    return {"auc": auc, "accuracy": np.mean(accuracies), "accuracy_se": error}


@pytest.mark.usefixtures("remembered_poses")
@pytest.mark.parametrize("solver", slow_but_for(DENSE_RECIPES, "p2dw-fose", "rgt"))
def test_listed_pairs_have_the_bits_of_the_matrix(manifest, quick, tmp_path, solver, matched):
    rows = rows_of(manifest)[:20]
    rows.loc[[2, 6], "role"] = "gallery"  # for prototypes
    options = {"solver": solver, "settings": {} if solver == "p2dw-fose" else QUICK}
    whole = quick(save_rows(rows, manifest), tmp_path / "matrix", fields="all", **options)
    matched.clear()
    ds = quick(manifest, tmp_path / "list", pairs=listed(manifest, some_pairs(rows)), **options)
    assert ds.score.dims == ("config", "pair") and sum(matched) == 30
    places = {axis: xr.DataArray(ds[axis].values, dims="pair") for axis in ("probe", "gallery")}
    for name in set(ds.data_vars) - {"has_field"}:
        np.testing.assert_array_equal(ds[name], whole[name].sel(places), name)
    np.testing.assert_array_equal(ds.has_field[0], ds.genuine)
    for pair in (int(ds.genuine.values.argmax()), int(ds.genuine.values.argmin())):
        one = ds.isel(pair=pair)
        assert one.dfm.field().equals(whole.dfm.field(0, one.probe.item(), one.gallery.item()))
    assert raw(ds, ds.config.item()).score.shape == (30,) and not dfm.verify(tmp_path / "list")


def test_no_label_of_a_fold_reaches_a_score(manifest, quick, tmp_path):
    rows = rows_of(manifest)[:16].drop(columns="role")
    pairs = listed(manifest, list(zip(rows.path[:8], rows.path[8:], strict=True)), fold=[1, 2] * 4)
    found = []
    for n, subjects in enumerate((rows.subject, np.roll(rows.subject, 1))):
        source = save_rows(rows.assign(subject=subjects), manifest)
        found.append(quick(source, tmp_path / f"{n}", solver="block", pairs=pairs).score.values)
    np.testing.assert_array_equal(*found)


def test_a_list_is_reported_exported_and_edited(manifest, quick, tmp_path, call, capsys):
    rows = rows_of(manifest)
    pairs = [*some_pairs(rows, 59), ("0001-1.png", "0001-1.png"), ("0002-1.png", "0002-0.png")]
    manifest.with_name("0003-2.png").write_bytes(b"")
    table, out = listed(manifest, pairs, fold=np.arange(61) % 3, kind="a"), tmp_path / "s"
    ds = quick(manifest, out, pairs=table, solver=["none", "p2dw"], where={"fold": 1}, quiet=False)
    assert "accuracy n/a" in capsys.readouterr().out and ((ds.status > 0) == (ds.fold == 1)).all()
    ds = quick(manifest, out, pairs=table, solver=["none", "p2dw"])
    assert ds.status[0, 59] == 4 and (ds.status == 2).any()
    status, text, _ = call(
        "report", out, "--json", "--by", "fold", "--html", tmp_path / "page.html"
    )
    figures = json.loads(text)[ds.config.values[1]]
    expected = reference_figures(ds.isel(config=1).drop_isel(pair=59))
    assert status == 0 and {key: figures[key] for key in expected} == pytest.approx(expected)
    assert np.mean([fold["accuracy"] for fold in figures["by"].values()]) == figures["accuracy"]
    assert figures["pairs"] == 60 and figures["eer_interval"][0] <= figures["eer"]
    assert ds.dfm.compare(*ds.config.values)["pairs"] == 60
    assert ds.dfm.fuse({ds.config.values[1]: 2}).dfm.auc().item() == figures["auc"]
    with pytest.raises(dfm.InputError, match="has no ranks"):
        ds.dfm.rank1()
    ds.dfm.export("zarr", tmp_path / "shared")
    assert dfm.open(tmp_path / "shared").dfm.report().figures == ds.dfm.report().figures

    with pytest.raises(dfm.InputError, match="give --pairs again"):
        quick(manifest, out)
    with pytest.raises(dfm.InputError, match=r"'fold' of the pair of .* was 0 and is now 1"):
        quick(manifest, out, pairs=listed(manifest, pairs, fold=np.arange(1, 62) % 3, kind="a"))


@pytest.mark.parametrize("seed", range(10))
def test_auc_and_accuracy_equal_scikit_learns_with_ties_and_failures(seed):
    rng, count = np.random.default_rng(seed), 120
    genuine = rng.random(count) < 0.5
    score = (rng.normal(size=count) - genuine * rng.uniform(0, 2)).round(1).astype(np.float32)
    score[rng.random(count) < 0.05] = np.nan
    coordinates = {
        "probe": [f"p{n}" for n in range(count)],
        "gallery": [f"g{n}" for n in range(count)],
        "probe_subject": np.arange(count),
        "gallery_subject": np.arange(count) + ~genuine,
        "probe_role": ["probe"] * count,
        "genuine": genuine,
        "fold": rng.integers(4, size=count),
        "pair": np.arange(count),
    }
    ds = xr.Dataset(
        {"score": ("pair", score), "status": ("pair", 1 + np.isnan(score))},
        {"config": "c"} | {name: ("pair", cells) for name, cells in coordinates.items()},
    )
    accuracy = ds.dfm.accuracy()
    found = {"auc": ds.dfm.auc(), "accuracy": accuracy, "accuracy_se": accuracy.accuracy_se}
    assert {key: float(value) for key, value in found.items()} == pytest.approx(
        reference_figures(ds)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gallery,probe\n", "lists no pair"),
        ("first,second\na,b", "no column 'gallery'"),
        ("gallery,probe\n0000-0.png,x.png\ny.png,x.png", r"row 2: .* lacks: 2 \(x\.png, y\.png\)"),
        ("gallery,probe\n0000-0.png,", "'probe' is empty"),
        ("gallery,probe,fold\n0000-0.png,0000-1.png,", "names no fold"),
        (
            "gallery,probe,fold\n0000-0.png,0000-1.png,01\n0000-0.png,0000-2.png,1",
            "only in spelling",
        ),
        ("gallery,probe,fold\n0000-0.png,0000-1.png,1\n0000-0.png,0000-2.png,l", "all by numbers"),
        ("gallery,probe\n0000-0.png,0006-3.png", "is a train image"),
    ],
)
def test_bad_lists_are_refused(manifest, text, message):
    rows = rows_of(manifest)
    rows.loc[27, "role"] = "train"
    (table := manifest.with_name("pairs.csv")).write_text(text)
    with pytest.raises(dfm.InputError, match=message):
        open_source(save_rows(rows, manifest), pairs=table)


@pytest.mark.parametrize("name", ["lfw", "cfp-fp", "cfp-ff"])
def test_a_protocol_of_pairs_runs_as_its_makers_ship_it(name, client, tmp_path):
    layout = (mock.lfw if name == "lfw" else mock.cfp)(3)
    data = mock.write(tmp_path / "data", layout)
    if name == "lfw":  # its list is a download of its own
        data /= "lfw"
    options = {"settings": QUICK, "solver": "none", "client": client, "quiet": True}
    ds = dfm.run(name, tmp_path / "s", data=data, **options).isel(config=0)
    shots = [
        [layout[f"{'lfw/' * (name == 'lfw')}{p}"] for p in ds[a].values]
        for a in ("gallery", "probe")
    ]
    assert ds.genuine.values.tolist() == [a.person == b.person for a, b in zip(*shots, strict=True)]
    assert ds.genuine.mean() == 0.5 and ds.attrs["incomplete"].startswith("pairs")
    assert all(abs(shot.yaw) > 60 for shot in shots[1]) == (name == "cfp-fp")
    expected, figures = reference_figures(ds), ds.dfm.report().figures[ds.config.item()]
    assert {key: figures[key] for key in expected} == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "pairs"), [("lfw", 6000), ("cfp-fp", 7000), ("cfp-ff", 7000)])
def test_a_whole_database_of_pairs_is_complete(name, pairs, tmp_path):
    layout = (mock.lfw if name == "lfw" else mock.cfp)(None)
    source = open_source(name, mock.write(tmp_path, layout, pictures=False))
    assert source.incomplete == "" and len(source.manifest.pairs) == pairs
    assert np.bincount(source.manifest.pairs.columns["fold"]).tolist() == [0, *[pairs // 10] * 10]


def test_faults_of_the_makers_files_are_named(tmp_path):
    layout = mock.lfw(3)
    data = mock.write(tmp_path, layout, pictures=False)
    used = open_source("lfw", data).manifest.labels("probe")[0]
    (data / used).unlink()
    source = open_source("lfw", data)
    assert source.tallies[1].missing == [used] and used in source.manifest.labels("probe")
    (data / "pairs.txt").write_text(layout["pairs.txt"].rpartition("\n")[0].rpartition("\n")[0])
    with pytest.raises(dfm.InputError, match=r"pairs\.txt has .* and promises"):
        open_source("lfw", data)
    (data / "pairs.txt").unlink()
    with pytest.raises(dfm.InputError, match=r"no pairs\.txt"):
        open_source("lfw", data)
    mock.write(tmp_path, {p.replace("lfw/", "funneled/"): c for p, c in layout.items()}, False)
    with pytest.raises(dfm.InputError, match="narrower --data"):
        open_source("lfw", data)
