import shutil
from functools import cache

import mock_databases as mock
import numpy as np
import pytest
from mock_databases import DECOY, Shot
from support import slow_but_for

import dfm
from dfm.api import sweeps
from dfm.data.protocols import read_protocol, shipped
from dfm.data.source import open_source
from dfm.methods.configs import expand_configs

PROTOCOLS = {
    "feret": (mock.feret, {}),
    "feret-color": (mock.feret, {}),
    "feret-pose": (mock.feret, {}),
    "pie-pose": (mock.pie, {}),
    "pie-illumination": (mock.pie, {}),
    "multipie-pose": (mock.multipie, {}),
    "xm2vts": (mock.xm2vts, {}),
    "xm2vts-ii": (mock.xm2vts, {}),
    "xm2vts-rotation": (mock.xm2vts, {"pattern": "rotation/{subject}-{pose}.ppm"}),
    "ar": (mock.ar, {}),
    "soil47": (mock.soil, {"pattern": "A/obj{subject}-{view}", "gallery": {"view": [10]}}),
    "orl": (mock.orl, {}),
    "pointing04": (mock.pointing, {}),
}


@pytest.fixture(scope="session")
def tree(tmp_path_factory):
    @cache
    def make(layout, few):
        return mock.write(tmp_path_factory.mktemp("tree"), layout(few), pictures=few is not None)

    return make


def names(tmp_path, *paths):
    return mock.write(tmp_path / "data", {p: DECOY for p in paths if isinstance(p, str)}, False)


def test_every_protocol_is_tested_and_its_settings_are_valid():
    assert shipped().keys() == {*PROTOCOLS, "folder", "lfw", "cfp-fp", "cfp-ff"}  # test_pair_lists
    for protocol in map(read_protocol, shipped().values()):
        for solver, changes in protocol.paper.items():
            settings = expand_configs([solver], "paper", {}, protocol.paper)[0].settings
            assert changes.items() <= dict(settings).items()
        assert protocol.differences or not protocol.paper


@pytest.mark.parametrize("name", PROTOCOLS)
def test_a_whole_database_has_the_expected_counts_and_no_decoy(tree, name):
    layout, options = PROTOCOLS[name]
    source = open_source(name, tree(layout, None), **options)
    assert source.about()["incomplete"] == ""
    assert all(tally.expected for tally in source.tallies)
    contents, columns = layout(None), source.manifest.columns
    people = {
        (s, contents[p].person) for p, s in zip(columns["path"], columns["subject"], strict=True)
    }
    assert DECOY.person not in {person for _, person in people}
    assert len(people) == len(dict(people)) == len({person for _, person in people})


DISTINCT = sorted(PROTOCOLS.keys() - {"xm2vts-ii"})  # which has xm2vts's images


@pytest.mark.parametrize("name", slow_but_for(DISTINCT, "feret", "orl"))
def test_part_of_a_database_runs_and_is_labelled(tree, name, client, tmp_path, capsys):
    layout, options = PROTOCOLS[name]
    data, contents = tree(layout, 3), layout(3)
    options = options | {"settings": {"frontalise": name == "orl"}}  # poses take the most time
    ds = dfm.run(name, tmp_path / "s", data=data, fields="none", client=client, **options)
    assert "[incomplete database]" in capsys.readouterr().out
    assert ds.attrs["incomplete"].startswith("gallery") and dfm.status(tmp_path / "s")["incomplete"]
    near = [abs(contents[path].yaw) <= 35 for path in ds.probe.values]
    assert ds.sel(probe=near).dfm.rank1().item() == 1


def test_ferets_overlapping_sets_are_flags_on_one_row_each(tree):
    manifest = open_source("feret", tree(mock.feret, None)).manifest
    assert len(manifest.rows("probe")) == 1195 + 194 + 722
    assert [manifest.columns[n].sum() for n in ("fb", "fc", "dup1", "dup2")] == [
        1195,
        194,
        722,
        234,
    ]
    assert manifest.select({"dup1": ["true"], "dup2": [False]})[0].sum() == 722 - 234
    placed, unplaced = manifest.entry(0), manifest.entry(1196)
    assert (placed.points, placed.detect) == ((81, 70, 46, 70), False)
    assert (unplaced.points, unplaced.detect) == (None, True)


def test_feret_converted_and_flattened_with_csu_files(tmp_path):
    a, b, c = "00001fa010_930831", "00001fb010_930831", "00002fa001d_931230"
    layout = dict.fromkeys(
        [f"{a}.PGM", f"old/{a}.jpg", f"{b}.png", f"{c}.png", f"._{b}.tif"], DECOY
    )
    layout |= {f"{name}.srt": "" for name in ("fafc", "dup1", "dup2")}
    layout |= {
        "feret_gallery.srt": f"{a}.sfi\n{c}.sfi",
        "fafb.srt": f"{b}.sfi 00001fb011_930831.sfi",
    }
    layout["coords.3368"] = f"{b} 101 167 163 166 134 202 133 234\n"
    source = open_source("feret", mock.write(tmp_path, layout, False))
    assert source.manifest.columns["path"].tolist() == [f"{a}.PGM", f"{c}.png", f"{b}.png"]
    assert source.manifest.entry(2).points == (101, 167, 163, 166)
    assert source.tallies[1].missing == ["00001fb011_930831"]


def test_the_preset_takes_the_protocols_experiment(tree, tmp_path):
    source = open_source("pie-pose", tree(mock.pie, None))
    plans = sweeps.plan(source, tmp_path / "s", preset="paper", settings={"delta": 1}).plans
    assert plans[0].name == "p2dw-fose@paper,delta=1"
    assert {"warp_range": "unlimited", "side": "best"}.items() <= plans[0].spec.settings.items()


def test_absent_subjects_are_named(tree):
    gallery = open_source("pie-illumination", tree(mock.pie, 3)).tallies[0]
    assert len(gallery.missing) == 65 and gallery.missing[0] == "subject 04003 (0 of 1)"


def test_one_folder_per_person_needs_no_pattern(tmp_path):
    data = names(tmp_path, "Zoë/10.jpg", "Zoë/2.jpg", "007/a.PNG", "007/b.png", "007/notes.txt")
    (data / "007/loop").symlink_to(data)
    columns = open_source(data).manifest.columns
    assert list(zip(columns["path"], columns["subject"], columns["role"], strict=True)) == [
        ("007/a.PNG", "007", "gallery"),
        ("Zoë/2.jpg", "Zoë", "gallery"),
        ("007/b.png", "007", "probe"),
        ("Zoë/10.jpg", "Zoë", "probe"),
    ]


def test_a_users_own_protocol(tmp_path):
    data = names(tmp_path, "x/p01a.png", "x/p01b.png", "x/p02a.png", "x/p02c.png")
    (tmp_path / "mine.toml").write_text(
        'title = "Mine"\npattern = "p{subject:2}{take}"\n'
        '[[sets]]\nrole = "gallery"\nwhere = { take = "a" }\n'
        '[[sets]]\nrole = "probe"\nwhere = { take = "b" }\ncount = 2\n'
    )
    source = open_source(tmp_path / "mine.toml", data)
    assert source.about()["incomplete"] == "probe 1 of 2"
    assert source.tallies[1].missing == ["subject 02 (0 of 1)"]
    (tmp_path / "mine.toml").write_text('extends = "orl"\n[[sets]]\nrole = "galery"\n')
    with pytest.raises(dfm.InputError, match=r"sets\.1\.role"):
        open_source(tmp_path / "mine.toml", data)


@pytest.mark.parametrize(
    ("source", "paths", "options", "message"),
    [
        ("feret", ["a.png"], {}, "no image named like 00001fa010"),
        ("feret", ["00001fa010_930831.tif"], {}, "none of the lists gallery.names"),
        ("xm2vts", ["a/003_1_1.ppm", "b/003_1_1.ppm"], {}, "both a/003_1_1.ppm and b/"),
        ("soil47", ["1-1.png"], {"pattern": "{subject}-{view}"}, "needs --gallery"),
        ("xm2vts-rotation", ["1-1.png"], {}, "needs a --pattern"),
        ("xm2vts-rotation", ["1-1.png"], {"pattern": "{subject}-{view}"}, "needs a field 'pose'"),
        ("folder", ["ann/day1/a.png", "bob/day1/a.png"], {}, "either folder could be"),
        ("folder", ["a/day1/a.png", "b/day1/a.png"], {"pattern": "{subject}/*"}, "be one person"),
        ("folder", ["gallery/ann.png", "probes/ann.png"], {}, "named like sets"),
        ("folder", ["ann/a.png"], {}, "is a probe image"),
        ("folder", ["ann/a.png"], {"pattern": "{name}/*"}, "has no {subject}"),
        ("ferret", ["a.png"], {}, "dfm protocols"),
    ],
)
def test_unusable_folders_name_the_cause(tmp_path, source, paths, options, message):
    with pytest.raises(dfm.InputError, match=message):
        open_source(source, names(tmp_path, *paths), **options)


@pytest.mark.parametrize(
    "text",
    [
        "path,x,y,w,h\ns1/2.jpg,1,2,30,40\n",
        "Boxes\nPATH;X;Y;W;H\ns1\\2;1,0;2;30;40\n",
        "subject,shot,x,y,w,h\ns1,02,1,2,30,40\n",
    ],
)
def test_boxes_join_by_path_or_by_columns(tmp_path, text):
    data = names(tmp_path, "s1/1.pgm", "s1/2.pgm", "s2/2.pgm")
    (tmp_path / "boxes.csv").write_text(text)
    manifest = open_source("orl", data, faces=tmp_path / "boxes.csv", detect=True).manifest
    placed = [(entry.box, entry.detect) for entry in map(manifest.entry, range(3))]
    assert placed == [(None, True), ((1, 2, 30, 40), False), (None, True)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("2.pgm,1,2,3,4", "fits both s1/2.pgm and s2/2.pgm"),
        ("s1/2,1,2,3,4\ns1/2.pgm,1,2,3,5", "row 3: row 2 places the same face"),
        ("s7/2.pgm,1,2,3,4", "no row matches"),
    ],
)
def test_ambiguous_joins_are_refused(tmp_path, rows, message):
    data = names(tmp_path, "s1/1.pgm", "s1/2.pgm", "s2/2.pgm")
    (tmp_path / "boxes.csv").write_text(f"path,x,y,w,h\n{rows}\n")
    with pytest.raises(dfm.InputError, match=message):
        open_source("orl", data, faces=tmp_path / "boxes.csv")


def test_check_reports_counts_copies_and_faces(call, tmp_path):
    layout = {f"s{n}/{k}.pgm": Shot(n, 0, k) for n in (1, 2, 3) for k in (1, 2, 3)}
    data = mock.write(tmp_path / "data", layout)
    shutil.copy(data / "s1/1.pgm", data / "s2/4.pgm")
    (data / "s3/2.pgm").write_bytes(b"P5 200 200 255\n" + bytes(40000))
    sheet = tmp_path / "sheet.png"
    code, printed, _ = call("check", "orl", "--data", data, "--detect", "--sheet", sheet)
    assert code == 3 and sheet.read_bytes().startswith(b"\x89PNG")
    for line in (
        "gallery 3 of 40",
        "subject s1 (2 of 3)",
        "s2/4.pgm = s1/1.pgm",
        "s3/2.pgm (no face",
    ):
        assert line in printed
    assert "pie-pose" in call("protocols")[1]


@pytest.mark.parametrize(("name", "path"), [("orl", "one-shot.csv"), ("pointing04", "pose.csv")])
def test_real_folders_give_their_manifests(real_data, name, path):
    found, given = (
        open_source(s, real_data / name).manifest for s in (name, real_data / name / path)
    )
    order = [np.argsort(manifest.columns["path"]) for manifest in (found, given)]
    for column, cells in given.columns.items():
        np.testing.assert_array_equal(found.columns[column][order[0]], cells[order[1]], column)
