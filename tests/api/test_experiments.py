import re
from functools import cache
from pathlib import Path

import mock_databases as mock
import numpy as np
import pytest
from support import rows_of

import dfm
from dfm.data import experiments, protocols
from dfm.methods.configs import parse_config

EXPERIMENTS = {name: experiments.read_experiment(p) for name, p in experiments.shipped().items()}
TREES = {
    "ar": (mock.ar, {}),
    "pie-pose": (mock.pie, {}),
    "pie-illumination": (mock.pie, {}),
    "feret-pose": (mock.feret, {}),
    "xm2vts-rotation": (mock.xm2vts, {"pattern": "rotation/{subject}-{pose}.ppm"}),
    "xm2vts": (mock.xm2vts, {}),
    "soil47": (mock.soil, {"pattern": "A/obj{subject}-{view}", "gallery": {"view": [10]}}),
}
OWN = """
source = "Our paper, Table 1"
title = "Rank-1 & time"
protocol = "{manifest}"
figure = "curve"
measures = [
    {{ label = "left", metric = "error", where = {{ yaw = -40 }} }},
    {{ label = "behind", metric = "rank1", where = {{ yaw = 180 }} }},
    {{ label = "EER", metric = "eer", where = {{ yaw = [-40, 5] }} }},
    {{ label = "time", metric = "time", relative_to = "none@{small}" }},
]
methods = [
    {{ label = "rigid $1", config = "none@{small}", published = [12.5, nan, 3, 1] }},
    {{ label = "warped", config = "p2dw@{small}" }},
    {{ label = "theirs", published = [1, 2, 3, 4] }},
]
"""
SMALL = "rows=24,columns=20,face_height=32,align=false,side=full"


@pytest.fixture(scope="session")
def place(tmp_path_factory):
    """A mock tree, and one folder for all its experiments, which share their configs."""

    @cache
    def make(layout):
        folder = tmp_path_factory.mktemp("experiments")
        return mock.write(folder / "data", layout(4)), folder / "out"

    return make


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_experiment_fills_its_cells_on_a_mock_tree(name, place, client, yunet):
    experiment = EXPERIMENTS[name]
    layout, options = TREES[experiment.protocol]
    data, out = place(layout)
    found = dfm.reproduce(name, out, data=data, client=client, quiet=True, **options)
    assert "INCOMPLETE DATABASE" in found.text() and "that failed" not in found.text()
    assert "INCOMPLETE CELLS" not in found.text()
    assert (out / f"{name}.png").exists() == bool(experiment.figure)
    if experiment.has_table:
        ours = found.numbers.xs("ours", level="source")
        undefined = sum(len(method.undefined) for method in experiment.methods)
        assert ours.isna().to_numpy().sum() == undefined
        assert experiment.for_each or ours.size == len(list(experiment.own_cells())) + undefined
        assert experiment.source in (out / f"{name}.md").read_text()


def test_every_experiment_names_valid_configs_and_is_documented():
    page = (Path(__file__).parents[2] / "docs/papers.md").read_text()
    assert set(re.findall(r"`((?:fose|thesis)-[a-z]+[-.0-9]*)`", page)) == EXPERIMENTS.keys()
    cells = [cell for experiment in EXPERIMENTS.values() for cell in experiment.own_cells()]
    for protocol, config in {
        (c.protocol, n) for c in cells for n in (c.config, c.relative_to) if n
    }:
        changes = protocols.read_protocol(protocols.shipped()[protocol]).paper
        assert parse_config(config, changes).name.startswith(config.partition(",")[0])


def test_the_fose_papers_groups_give_what_it_quotes_of_the_thesis():
    table, groups = EXPERIMENTS["thesis-table-6.3"], EXPERIMENTS["fose-table-2"].measures[:2]
    cameras = [measure.where["camera"] for measure in table.measures]
    rates = dict(zip(cameras, table.methods[-1].published, strict=True))
    errors = [100 - np.mean([rates[c] for c in group.where["camera"]]) for group in groups]
    np.testing.assert_allclose(errors, [1.22, 10.39], atol=0.12)


def test_a_users_own_experiment_has_the_stores_figures(manifest, client, tmp_path):
    file = tmp_path / "mine.toml"
    file.write_text(OWN.format(manifest=manifest, small=SMALL))
    found = dfm.reproduce(file, tmp_path / "out", client=client, quiet=True)
    (store,) = (tmp_path / "out").glob("*.zarr")
    ds, ours = dfm.open(store), found.numbers.xs("ours", level="source")
    np.testing.assert_allclose(ours.left, 100 - 100 * ds.dfm.rank1("yaw").sel(probe_yaw=-40))
    np.testing.assert_allclose(ours.EER, 100 * ds.sel(probe=ds.probe_yaw < 30).dfm.eer())
    assert ours.time.iloc[0] == 1 and ours.time.iloc[1] > 0
    assert found.table.cells.behind.tolist() == ["no probes", "-", "no probes", "2"]
    assert found.notes[:2] == [
        "INCOMPLETE CELLS: no probe has yaw=180.",
        "Probes: left 7; behind 0; EER 14; time 21.",
    ]
    assert r"| rigid \$1 | published | 12.5 | - |" in (tmp_path / "out/mine.md").read_text()


def test_only_the_probes_that_a_table_needs_are_matched(manifest, client, tmp_path):
    file = tmp_path / "mine.toml"
    text = OWN.format(manifest=manifest, small=SMALL)
    file.write_text(text.replace("measures =", "probes = 2\nmeasures =", 1))
    dfm.reproduce(file, tmp_path / "out", client=client, quiet=True)
    (store,) = (tmp_path / "out").glob("*.zarr")
    rows, ds = rows_of(manifest), dfm.open(store)
    matched = ds.probe[ds.score[0].notnull().all("gallery").values]
    assert sorted(matched.values) == sorted(rows.path[[1, 2, 5]])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[1, 2, 3, 4]", "[1]", "one published figure for each measure"),
        ('"theirs"', '"warped"', "appears 2 times"),
        (", published = [1, 2, 3, 4]", "", "needs a config or published figures"),
        ('"eer"', '"auc"', "measures.3.metric"),
        ('metric = "eer",', "", "needs a metric"),
        ("yaw = -40", "pan = -40", "needs a field 'pan'"),
        ("p2dw@", "p3dw@", "no solver 'p3dw'"),
        ('"eer"', '"hter"', "needs `dev` probes"),
        ('label = "warped",', 'label = "warped", score = ["shape"],', "no component 'shape'"),
    ],
)
def test_a_faulty_experiment_is_refused_before_any_work(manifest, tmp_path, call, old, new, cause):
    file = tmp_path / "mine.toml"
    file.write_text(OWN.format(manifest=manifest, small=SMALL).replace(old, new))
    status, _, errors = call("reproduce", file, "--out", tmp_path / "out")
    assert status == 2 and cause in errors and not (tmp_path / "out").exists()


def test_a_report_fills_the_published_rows_of_its_configs(place, client, tmp_path):
    data, _ = place(mock.pie)
    options = {"data": data, "solver": "none", "client": client, "quiet": True, "detect": False}
    ds = dfm.run("pie-pose", tmp_path / "s", preset="pie-pose", **options)
    _, table = ds.dfm.report().tables()
    is_near = ds.probe_camera.isin(["05", "07", "09", "11", "29", "37"])
    error = 100 - 100 * ds.sel(probe=is_near).dfm.rank1().item()
    assert table.cells["near frontal"].tolist() == [f"{error:.2f}", "40.69"]
    assert table.cells[""].tolist() == ["ours", "published"]
    _, part = ds.sel(probe=is_near).dfm.report().tables()
    assert part.cells["near profile"][0] == "no probes"


def test_ars_preset_matches_detections_and_leaves_the_eyes_unused(client, tmp_path, capsys):
    layout = mock.ar(2)
    layout |= {path.replace(".raw", ".pos"): "440 250 320 250\n" for path in layout}
    data = mock.write(tmp_path / "data", layout)
    options = {"data": data, "solver": "none", "client": client, "preset": "paper"}
    dfm.run("ar", tmp_path / "s", **options)
    assert "none@paper leaves the given eyes unused" in capsys.readouterr().out
    ds = dfm.run("ar", tmp_path / "s", settings={"use_eyes": True}, **options)
    assert [set(ds.dfm.faces(n).placed_by) for n in (0, 1)] == [{"search"}, {"eyes"}]
    corners = ds.dfm.to_source([-0.5, 63.5], [-0.5, 63.5], 0, probe=0)
    square = ds.dfm.faces(0).set_index("path").loc[ds.probe.values[0]]
    np.testing.assert_allclose(corners[1], [square.y, square.y + square.h], atol=1)


def test_a_protocols_name_is_a_preset_for_any_source():
    config = parse_config("p2dw-fose@pie-pose")
    assert config.method.spec.parts["aligner"].name == "upright"
    assert config.settings["side"] == "best" and config.settings["calibrate"] is False
    assert parse_config("p2dw@pie-pose,align=true").method.spec.parts["aligner"].name == "shift"
    with pytest.raises(dfm.InputError, match="it has paper, feret-pose"):
        parse_config("rgt@ar")


@pytest.mark.slow
def test_a_report_puts_each_config_in_its_own_row_of_a_curve(client, tmp_path):
    data, settings = mock.write(tmp_path / "data", mock.ar(2)), {"warp_range": [2, 3]}
    ds = dfm.run("ar", tmp_path / "s", data=data, preset="paper", settings=settings, client=client)
    _, curve, table = ds.dfm.report().tables()
    assert curve.cells[["W", ""]].to_numpy().tolist() == [["2", "ours"]]
    assert table.cells[""].str.contains("other settings").tolist() == [True, True, False]
