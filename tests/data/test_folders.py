"""Folders, names and tables of faces as people keep them: nothing is dropped in silence."""

import os
import shutil
import unicodedata
from unittest import mock

import pytest
from PIL import Image
from support import command, rows_of, save_rows, slow_but_for

import dfm
from dfm.data.scan import natural_order
from dfm.data.source import open_source


@pytest.fixture
def folder(heads, tmp_path):
    """Makes a folder from paths. Each is another of the heads, unless it is mapped to one."""

    def make(*paths, **same):
        shots = dict(zip(paths, sorted(heads.parent.glob("*.png")), strict=False))
        for path, source in (shots | {p: shots[other] for p, other in same.items()}).items():
            target = tmp_path / "data" / path
            target.parent.mkdir(parents=True, exist_ok=True)
            Image.open(source).save(target, Image.registered_extensions().get(target.suffix, "GIF"))
        return tmp_path / "data"

    return make


def people_of(source):
    columns = source.manifest.columns
    return dict(zip(columns["path"].tolist(), columns["subject"].tolist(), strict=True))


def planned(call, data, *options):
    with mock.patch("dfm.sweep.trial.estimate_lines", return_value=[]):  # which takes seconds
        return call("run", data, "--out", data.with_name("s"), "--dry-run", *options)[1]


@pytest.mark.parametrize(
    "names",
    [
        ["1.png", "2.png", "10.png"],
        ["s01/2.png", "s1/1.png", "s1/3.png"],
        ["B.png", "a.png"],
        ["f.png", "e\u03011.png", "\u00e92.png"],
        ["a3", "ab", "a\u00b2", "a\u0662"],
        ["a1", "a b", "a-b", "a.b", "a/b", "a_b"],
    ],
    ids=["numbers", "leading zeros", "case", "accents", "other digits", "separators"],
)
def test_the_order_of_files_which_picks_the_gallery_is_fixed(names):
    backwards = names[::-1]  # so that a tie would show
    assert sorted(backwards, key=natural_order) == names


def test_every_picture_is_read_or_fails_by_name(folder, quick, tmp_path):
    data = folder("ann/1.jfif", "ann/2.jpg", "ann/2.png", "cy/1.avif", "cy/2.avif")
    (data / "ann/3.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(40))
    ds = quick(data, tmp_path / "s")
    assert ds.gallery.values.tolist() == ["ann/1.jfif", "cy/1.avif"]
    assert sorted(ds.probe.values) == ["ann/2.jpg", "ann/2.png", "ann/3.HEIC", "cy/2.avif"]
    assert ds.dfm.failures().path.tolist() == ["ann/3.HEIC"]


def test_all_that_is_passed_over_is_counted(folder, call):
    copies = {"ann/2.jpg": "ann/2.png", "ann/2.png.bak": "ann/2.png"}
    data = folder("ann/1.png", "ann/2.png", "cover.png", "ann/.3.png", **copies)
    (data / "ann/notes.txt").write_text("no picture")
    (data / "cy").symlink_to("unmounted/cy")
    (data / "alias").symlink_to("ann")
    assert list(people_of(open_source(data))) == ["ann/1.png", "ann/2.png"]
    checked = call("check", data, "--sheet", data.with_name("sheet.png"))
    assert checked[0] == 3 and "INCOMPLETE" in planned(call, data)
    for printed in (checked[1], planned(call, data)):
        for part in ("1 (ann/2.jpg)", "1 (cover.png)", "1 (ann/.3.png)", "1 (cy)", "1 (alias/)"):
            assert part in printed
        assert "2 (ann/2.png.bak, ann/notes.txt)" in printed


@pytest.mark.parametrize("wrapper", ["", "unpacked/faces/"])
def test_the_first_level_names_the_person(folder, wrapper):
    wanted = {"ann/a.png": "ann", "ann/old/b.png": "ann", "bob/2019/may/c.png": "bob"}
    wanted = {wrapper + path: person for path, person in wanted.items()}
    added = ("ann/@eaDir/a.png/thumb.jpg", "$RECYCLE.BIN/S-1/d.png", "#recycle/e.png")
    data = folder(*wanted, *(wrapper + path for path in added), "__MACOSX/f.png")
    assert people_of(open_source(data)) == wanted


def test_a_pattern_finds_pictures_without_a_known_suffix(folder):
    data = folder("subject01.normal", "subject01.sad", "subject02.normal", "subject02.wink.gif")
    (data / "subject01.txt").write_text("notes")
    source = open_source(data, pattern="subject{subject}.{look}", gallery={"look": ["normal"]})
    assert source.manifest.columns["look"].tolist() == ["normal", "normal", "sad", "wink"]
    assert len(open_source(data, pattern="subject{subject}.*").manifest) == 4


def test_a_pattern_does_not_cut_two_names_to_one(folder):
    data = folder("Ann_Lee_01.png", "Ann_Lee_02.png", "Ann_Ray_01.png", "Jo_van_Dam_01.png")
    with pytest.raises(dfm.InputError, match="would both be 'Ann'"):
        open_source(data, pattern="{subject}_*")
    for pattern, people in (("{subject}_{n:2}", 3), ("{subject}_*_*", 2)):
        assert len(set(people_of(open_source(data, pattern=pattern)).values())) == people
    with pytest.raises(dfm.InputError, match="no image has n=22"):
        open_source(data, pattern="{subject}_{n:2}", gallery={"n": [1, 22]})


def test_repeated_files_and_nested_people_are_named(folder, call):
    copies = {"bob/2.png": "ann/1.png", "ann/old/3.png": "ann/2.png"}
    printed = planned(call, folder("ann/1.png", "ann/2.png", "bob/1.png", **copies))
    assert "under two subjects: 1 (ann/1.png = bob/2.png)" in printed
    assert "twice in one role: 1 (ann/2.png = ann/old/3.png)" in printed
    assert "each taken as one person: ann\n" in printed


@pytest.mark.parametrize("cell", ["ann/2.png", "C:\\faces\\ann\\2.png", "/mnt/faces/ann/2.png"])
def test_a_detectors_file_names_are_paths(folder, tmp_path, cell):
    (tmp_path / "boxes.csv").write_text(f"filename,subject,x,y,w,h\n{cell},ann,1,2,30,40\n")
    manifest = open_source(folder("ann/1.png", "ann/2.png"), faces=tmp_path / "boxes.csv").manifest
    assert [manifest.entry(row).box for row in (0, 1)] == [None, (1, 2, 30, 40)]


def test_the_title_says_how_the_gallery_was_picked(folder):
    data = folder("ann_05.png", "ann_11.png")
    title = open_source(data, pattern="{subject}_{pose}", gallery={"pose": [11]}).about()["title"]
    assert "pose=11" in title and "first" not in title and "{subject}_{pose}" in title


def test_strangers_and_framing_are_counted(manifest, call, client, tmp_path):
    rows = rows_of(manifest)
    rows.loc[[1, 2], "subject"] = "visitor"
    rows.loc[3, ["x", "y", "w", "h"]] = ""
    run = "run", save_rows(rows, manifest), "--out", tmp_path / "s", "--solver", "none"
    printed = call(*run, "--preset", "paper", "--cluster", client.scheduler.address)[1]
    assert "not in the gallery, left out of rank-1: 2 (of visitor)" in printed
    assert "27 by box, 1 filling the image" in printed and "of 19 probes (2 more" in printed
    assert "left out of the ranks: 2" in call("report", tmp_path / "s")[1]


@pytest.mark.parametrize(
    ("table", "named"),
    [
        ("path,x,y,w,h\nann/1.png,1,2,30,40\nAnn2.png,1,2,30,40\n", "row 3: .* path 'Ann2.png'"),
        ("subject,x,y,w,h\nbob,1,2,30,40\nanne,1,2,30,40\n", "row 3: .* subject 'anne'"),
        ("subject,x,y,w,h\nann,1,2,30,40\n", "row 2: it would place all its subject's images"),
    ],
)
def test_rows_of_faces_that_match_no_image_are_refused(folder, tmp_path, table, named):
    (tmp_path / "boxes.csv").write_text(table)
    with pytest.raises(dfm.InputError, match=named):
        open_source(folder("ann/1.png", "ann/2.png", "bob/1.png"), faces=tmp_path / "boxes.csv")


def test_a_table_of_faces_may_cover_more_than_the_sweep(folder, call, tmp_path):
    data = folder("s1/1.png", "s1/2.png", "s1/2.jpg", "spare.png")
    lines = (f"{name},{n},2,40,50" for n, name in enumerate(["spare", "s1/2.png", "s1/2.jpg"]))
    (tmp_path / "boxes.csv").write_text("\n".join(["path,x1,y1,x2,y2", *lines]))
    manifest = open_source(data, faces=tmp_path / "boxes.csv").manifest
    boxes = {entry.label: entry.box for entry in map(manifest.entry, range(3))}
    assert boxes == {"s1/1.png": None, "s1/2.png": (1, 2, 39, 48), "s1/2.jpg": (2, 2, 38, 48)}
    assert "of other images: 1" in planned(call, data, "--faces", tmp_path / "boxes.csv")


@pytest.mark.parametrize("kind", ["zip", "gztar", "tar"])
def test_an_archive_is_called_one(folder, tmp_path, kind):
    data = folder("ann/1.png", "ann/2.png")
    archive = shutil.make_archive(tmp_path / "faces", kind, data)
    for arguments in ({"source": archive}, {"source": "orl", "data": archive}):
        with pytest.raises(dfm.InputError, match="is an archive: unpack it"):
            open_source(**arguments)


@pytest.mark.parametrize("heading", ["images", "a long heading " * 20], ids=["images", "long"])
def test_any_heading_becomes_a_coordinate(manifest, quick, tmp_path, heading):
    ds = quick(save_rows(rows_of(manifest).assign(**{heading: "a"}), manifest), tmp_path / "s")
    assert ds.dfm.rank1(by=heading).probes.values.tolist() == [[21]]
    assert dfm.verify(tmp_path / "s") == [] and ds.dfm.prepared(probe=0)
    ds.dfm.export("zarr", tmp_path / "shared")
    assert dfm.open(tmp_path / "shared").score.equals(ds.score)


@pytest.mark.parametrize("cell", slow_but_for(["unknown", "", "2.5"], "unknown"))
def test_added_probes_may_change_a_columns_type(manifest, quick, tmp_path, cell):
    rows = rows_of(manifest)
    quick(save_rows(rows[:-1], manifest), tmp_path / "s", solver=["none", "p2dw"])
    rows.loc[len(rows) - 1, "yaw"] = cell
    ds = quick(save_rows(rows, manifest), tmp_path / "s").isel(config=0)
    assert sorted(ds.dfm.rank1(by="yaw").probes.values) == [1, 6, 7, 7]
    assert dfm.verify(tmp_path / "s") == []


@pytest.mark.slow
def test_names_match_in_any_unicode_form_and_under_any_locale(manifest, quick, tmp_path):
    rows = rows_of(manifest)[:8]
    clean = quick(save_rows(rows, manifest), tmp_path / "clean", settings={}, preset="paper")
    on_disk = manifest.with_name(unicodedata.normalize("NFD", "Zoë"))
    on_disk.mkdir()
    for name in rows.path:
        manifest.with_name(name).rename(on_disk / f"é{name}")
    rows["path"] = unicodedata.normalize("NFD", "é") + rows.path
    rows = rows.assign(path="Zoë/" + rows.path, größe="groß")
    data = save_rows(rows, manifest).parent.rename(tmp_path / "données")

    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    options = "--solver", "none", "--preset", "paper", "--where", "größe=groß", "--workers", 1
    done = command("run", data / manifest.name, "--out", tmp_path / "s", *options, env=ascii_only)
    assert done.returncode == 0, done.stderr
    assert dfm.verify(tmp_path / "s") == []
    assert (
        dfm.resume(tmp_path / "s", quiet=True).score.values.tobytes()
        == clean.score.values.tobytes()
    )
