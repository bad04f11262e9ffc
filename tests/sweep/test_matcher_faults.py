"""A user's matcher that fails on one image costs that image, and one that changes is refused."""

import sys

import numpy as np
import pytest
import xarray as xr
from PIL import Image
from support import command, edit, rows_of, save_rows

import dfm

MATCHER = """
import errno, os, signal, sys, time
from pathlib import Path
import numpy as np
import helper

def misbehave(how):
    if how == "raise":
        raise KeyError("no eyes")
    if how == "hang":
        time.sleep(40)
        raise KeyError("nobody stopped it")
    if how == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if how == "exit":
        sys.exit(0)
    if how == "disk":
        raise OSError(errno.EIO, "Input/output error")
    if how == "eat":
        held = [(bytes(range(256)) * 80_000, time.sleep(0.01)) for _ in range(100)]
        raise KeyError("nobody stopped it")
    return float("nan")

class Thumbnail:
    version = 1

    def prepare(self, photograph):
        return helper.scaled(photograph.crop(8, 8)) * float(Path("weights.txt").read_text())

class Fragile:
    '''Fails on the images whose first pixel is marked.'''
    time_limit = 2

    def __init__(self, how="raise", place="prepare"):
        self.how, self.place = how, place

    def prepare(self, photograph):
        mark = photograph.rgb[0, 0, 0] == 255
        if self.place == "everywhere" or (mark and self.place == "prepare"):
            misbehave(self.how)
        if mark and self.place == "result":
            return {"short": [1, 2], "empty": []}[self.how]
        if Path("broken").exists() and mark:
            Path("all broken").touch()
        if Path("all broken").exists():
            misbehave(self.how)
        return np.append(photograph.crop(8, 8), mark)

    def score(self, gallery, probe):
        marks = gallery[-1] + probe[-1]
        if (self.place, marks) == ("pair", 2) or (self.place == "score" and marks):
            return misbehave(self.how)
        return np.abs(gallery - probe).sum()

class Unversioned:
    def prepare(self, photograph):
        return helper.scaled(photograph.crop(8, 8))

class Colour:
    def prepare(self, photograph):
        return photograph.rgb.mean((0, 1))
"""


@pytest.fixture(autouse=True)
def matchers(tmp_path, monkeypatch):
    (tmp_path / "theirs.py").write_text(MATCHER)
    (tmp_path / "helper.py").write_text("def scaled(crop):\n    return crop / 255\n")
    (tmp_path / "weights.txt").write_text("1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    forget_code()


def forget_code():
    for module in ("theirs", "helper"):
        sys.modules.pop(module, None)


def mark(manifest, *names):
    for name in names:
        pixels = np.array(Image.open(manifest.with_name(name)))
        pixels[0, 0] = 255
        Image.fromarray(pixels).save(manifest.with_name(name))


def fragile(quick, manifest, **settings):
    return quick(manifest, "s", solver="theirs:Fragile", settings=settings).isel(config=0)


@pytest.mark.parametrize(
    ("how", "place", "name", "reason"),
    [
        ("raise", "prepare", "0000-0.png", "raised KeyError: 'no eyes'"),
        ("exit", "prepare", "0003-1.png", "raised SystemExit"),
        ("hang", "prepare", "0003-1.png", "time_limit of 2 s"),
        ("eat", "prepare", "0003-1.png", "more memory"),
        ("crash", "score", "0003-0.png", "Segmentation fault"),
        ("raise", "score", "0003-1.png", "raised KeyError"),
        ("short", "result", "0000-0.png", "the shape (2,), and (65,)"),
        ("empty", "result", "0003-1.png", "prepared 0 values"),
        ("nan", "score", "0000-0.png", "NaN"),
    ],
)
def test_one_image_costs_its_row_or_column(manifest, quick, monkeypatch, how, place, name, reason):
    if how == "eat":
        monkeypatch.setattr("dfm.sweep.isolation._free_bytes", lambda: 6 * 10**8)
    mark(manifest, name)
    ds = fragile(quick, manifest, how=how, place=place)
    ((path, _, stored),) = ds.dfm.failures().values
    assert path == name and reason in stored
    assert (ds.score.isnull() == ((ds.probe == name) | (ds.gallery == name))).all()


@pytest.mark.slow
def test_a_crash_on_a_local_cluster_names_the_image(manifest):
    mark(manifest, "0003-1.png")
    options = "--solver", "theirs:Fragile", "--set", "how=crash", "--workers", 1
    done = command("run", manifest, "--out", "s", *options, "--patience", "20s")
    assert done.returncode == 3 and "Traceback" not in done.stderr
    assert "0003-1.png (probe): the matcher ended its process" in done.stdout
    assert dfm.status("s")["pairs_done"] == 20 * 7


@pytest.mark.parametrize("how", ["raise", "crash"])
def test_a_fault_on_one_pair_costs_that_pair(manifest, quick, capsys, how):
    mark(manifest, "0003-0.png", "0004-1.png")
    settings = {"how": how, "place": "pair"}
    ds = quick(manifest, "s", solver="theirs:Fragile", settings=settings, quiet=False)
    assert ds.score.isnull().sum() == 1 and dfm.status("s")["pairs_failed"] == 1
    assert "0004-1.png and 0003-0.png: the matcher" in capsys.readouterr().err


def test_a_fault_on_every_image_stops_with_its_traceback_until_it_is_mended(
    manifest, call, client, tmp_path
):
    run = "run", manifest, "--out", "s", "--cluster", client.scheduler.address
    run += "--solver", "theirs:Fragile", "--set", "place=everywhere"
    status, _, errors = call(*run)
    assert status == 1 and "fails on every image" in errors and "in misbehave" in errors
    assert dfm.status("s")["pairs_failed"] == 0
    edit(tmp_path / "theirs.py", 'self.place == "everywhere" or ', "")
    forget_code()
    assert call(*run)[0] == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"how": "disk"}, "Input/output"), ({"place": "nowhere"}, "has stopped working")],
)
def test_a_fault_of_the_matchers_machine_is_no_result(manifest, quick, tmp_path, settings, message):
    mark(manifest, "0003-1.png")
    if "place" in settings:
        (tmp_path / "broken").touch()
    with pytest.raises(dfm.DfmError, match=message):
        fragile(quick, manifest, **settings)
    assert dfm.status("s")["failed_images"] == []


@pytest.mark.parametrize("where", [{"yaw": 5}, None], ids=["half done", "finished"])
@pytest.mark.parametrize(
    ("file", "old", "new"), [("helper.py", "/ 255", "** 0.5"), ("weights.txt", "1", "2")]
)
def test_changed_imports_and_weights_are_refused(
    manifest, quick, client, tmp_path, where, file, old, new
):
    before = quick(manifest, "s", solver="theirs:Thumbnail", settings={}, where=where).compute()
    edit(tmp_path / file, old, new)
    forget_code()
    with pytest.raises(dfm.InputError, match=r"no longer prepares 0000-0\.png"):
        dfm.resume("s", solver="theirs:Thumbnail", client=client, quiet=True)
    with pytest.raises(dfm.InputError, match="no longer prepares"):
        new_image = np.array(Image.open(manifest.with_name("0001-1.png")))[::-1]
        dfm.match("0000-0.png", new_image, "theirs:Thumbnail", model="s")
    xr.testing.assert_equal(dfm.open("s").compute(), before)


def test_without_a_version_any_edit_of_an_import_is_refused(manifest, quick, tmp_path):
    for solver in ("theirs:Thumbnail", "theirs:Unversioned"):
        quick(manifest, "s", solver=solver, settings={}, where={"yaw": 5})
    edit(tmp_path / "helper.py", "crop / 255", "crop / 255 if crop.min() < 200 else crop")
    quick(manifest, "s", solver="theirs:Thumbnail", settings={})
    with pytest.raises(dfm.InputError, match=r"the module helper, .* has changed"):
        quick(manifest, "s", solver="theirs:Unversioned", settings={})


def test_arrays_keep_their_colour_as_files_do(manifest, quick):
    rows = rows_of(manifest)[:2]
    arrays = [np.array(Image.open(manifest.with_name(name))) for name in rows.path]
    arrays = [np.dstack([grey, grey // (2 + n), 255 - grey]) for n, grey in enumerate(arrays)]
    for name, rgb in zip(rows.path, arrays, strict=True):
        Image.fromarray(rgb).save(manifest.with_name(name))
    files = [manifest.with_name(name) for name in rows.path]
    for solver in ("theirs:Colour", "none"):
        assert dfm.match(*arrays, solver).score == dfm.match(*files, solver).score

    quick(save_rows(rows, manifest), "s", solver="theirs:Colour", settings={})
    Image.fromarray(arrays[1][..., ::-1]).save("new.png")
    new_forms = "new.png", arrays[1][..., ::-1], Image.open("new.png")
    scores = {dfm.match(files[0], new, "theirs:Colour", model="s").score for new in new_forms}
    assert scores == {dfm.match(files[0], "new.png", "theirs:Colour").score}
