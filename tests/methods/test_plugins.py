import re
import sys

import numpy as np
import pytest
from PIL import Image
from support import ROOT, command, edit

import dfm

EXAMPLE = re.search(r"```python\n(.*?)```", (ROOT / "docs/matchers.md").read_text(), re.DOTALL)[1]
OTHERS = """
class Picky:
    def prepare(self, photograph):
        x, y, w, h = map(int, photograph.box)
        if photograph.rgb.max() > 1:
            return photograph.rgb[y : y + h, x : x + w].mean((0, 1))

class Broken(Picky):
    def score(self, gallery, probe):
        return float("nan")

class Ragged:
    def prepare(self, photograph):
        return np.ones(int(photograph.box[2]))
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(EXAMPLE + OTHERS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield tmp_path / "mine.py"
    sys.modules.pop("mine", None)


@pytest.mark.slow
def test_the_documented_matcher_runs_and_is_named_again_to_resume(mine, heads, call):
    run = "run", heads, "--out", "run.zarr", "--solver", "mine:Correlation", "--set", "size=24"
    assert command(*run, "--where", "yaw=5", "--workers", 1).returncode == 0
    status, _, errors = call("resume", "run.zarr")
    assert status == 2 and "--solver mine:Correlation" in errors
    assert call("report", "run.zarr", "--html", "report.html")[0] == 0
    assert "mine" not in sys.modules

    edit(mine, "size=32", "size=33")
    status, _, errors = call("resume", "run.zarr", "--solver", "mine:Correlation")
    assert status == 2 and "results version" in errors


def test_scores_are_the_matchers_own(mine, sweep, manifest, client):
    sweep(solver="mine:Correlation", where={"yaw": 5})
    ds = dfm.resume(sweep.out, solver="mine:Correlation", client=client, quiet=True)
    matcher = sys.modules["mine"].Correlation()
    features = (ds.dfm.prepared(**{axis: 2})["features"] for axis in ("gallery", "probe"))
    assert ds.score[0, 2, 2] == np.float32(matcher.score(*features))
    assert ds.score.notnull().all()
    pair = ds.gallery.values[2], ds.probe.values[2]
    assert dfm.match(*pair, "mine:Correlation", model=sweep.out).score == ds.score[0, 2, 2]
    with pytest.raises(dfm.InputError, match="no fields"):
        ds.dfm.field(probe=0, gallery=0)


def test_a_matchers_settings_are_those_of_its_solver(mine, heads):
    pair = heads.with_name("0000-0.png"), heads.with_name("0000-1.png"), "mine:Correlation"
    bare, named = (dfm.match(*pair, settings={key: 9}).score for key in ("size", "solver.size"))
    assert bare == named != dfm.match(*pair).score
    with pytest.raises(dfm.InputError, match="no setting"):
        dfm.match(*pair, settings={"descriptor.size": 9})


def test_an_embedding_sees_colour_and_may_refuse_an_image(mine, sweep, manifest, monkeypatch):
    (package := mine.with_name("mine-1.dist-info")).mkdir()
    (package / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[dfm.solvers]\npicky = mine:Picky\n")
    monkeypatch.syspath_prepend(mine.parent)
    stripes = np.indices((160, 128), np.uint8)[0] % 2
    Image.fromarray(stripes).save(manifest.with_name("0000-0.png"))
    Image.fromarray(stripes[..., None] * np.uint8([18, 40, 200])).save(
        manifest.with_name("0001-1.png")
    )
    ds = sweep(solver="picky")
    assert ds.dfm.failures().path.tolist() == ["0000-0.png"]
    colour, grey = ds.dfm.prepared(probe="0001-1.png"), ds.dfm.prepared(gallery=1)
    assert colour["features"].tolist() == [9, 20, 100]
    expected = np.linalg.norm(colour["features"] - grey["features"])
    assert ds.score.sel(probe="0001-1.png")[0, 1].values == pytest.approx(expected)


@pytest.mark.parametrize(
    ("solver", "message"),
    [
        ("mine:Broken", "NaN"),
        ("mine:Ragged", "same shape"),
        ("mine:Absent", "cannot load"),
        ("mine:np", "must be a class"),
    ],
)
def test_a_faulty_matcher_is_named_with_its_fault(mine, sweep, solver, message):
    with pytest.raises(dfm.DfmError, match=message):
        sweep(solver=solver)
