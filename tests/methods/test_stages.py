"""Stages that are swapped, built-in ones and users' own."""

import re
import subprocess
import sys

import numpy as np
import pytest
from support import QUICK, ROOT, command, edit, fitted, image_of, rows_of, save_rows

import dfm
from dfm.methods.catalogue import CATALOGUE, offered
from dfm.methods.configs import expand_configs
from dfm.methods.users.code import CodeReference, UserClass, refer_to

PAGE = (ROOT / "docs/stages.md").read_text()
EXAMPLES = [
    code for code in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL) if "class " in code
]
SMALL = {key: QUICK[key] for key in ("rows", "columns", "face_height")}


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """The examples of the docs, as the module `mine`."""
    (tmp_path / "mine.py").write_text("\n".join(EXAMPLES))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield tmp_path / "mine.py"
    sys.modules.pop("mine", None)


def cell(code, name):
    """A class as a notebook's cell defines it."""
    namespace = {"__name__": "__main__", "np": np}
    exec(code, namespace)
    return namespace[name]


def one_pair(*arguments, **options):
    first, second = image_of(1), image_of(1, 15, 1)
    boxes = {"template_box": first.box, "target_box": second.box}
    return dfm.match(first.colours, second.colours, *arguments, **boxes, **options)


@pytest.mark.parametrize("descriptor", offered("descriptor"))
@pytest.mark.parametrize("solver", ["p2dw", "heuristic"])
def test_any_descriptor_and_score_work_with_either_kind_of_solver(descriptor, solver):
    faces = [image_of(person) for person in range(4)]
    for score in offered("score"):
        work = fitted(solver, faces, aligner="none", descriptor=descriptor, score=score)
        probes = work.prepare([image_of(person, 4) for person in range(4)], "probe")
        pairs = np.divmod(np.arange(16), 4)
        found = work.matching.match(work.prepare(faces, "gallery"), probes, pairs, fields=False)
        assert found.values["score"].reshape(4, 4).argmin(axis=0).tolist() == [0, 1, 2, 3]


def test_texture_along_a_pseudo_2d_field_equals_a_plain_sum():
    faces, first = [image_of(1), image_of(2, 15)], np.zeros(1, np.intp)
    work = fitted("p2dw", faces[:1], aligner="none", score="fusion", side="right")
    gallery, probes = work.prepare(faces[:1], "gallery"), work.prepare(faces[1:], "probe")
    found = work.matching.match(gallery, probes, (first, first), fields=True)
    y, x = np.nonzero(found.field[0, ..., 0] > -99)
    dy, dx = found.field[0, y, x].T
    own = gallery["descriptors"][0, y + 2, x + 2].astype(int)
    distances = np.abs(own - probes["descriptors"][0, y + dy + 8, x + dx + 8]).sum(axis=1)
    assert x.min() > 0 and np.ptp(dx)
    assert found.values["texture"][0] == pytest.approx(distances.clip(0, 152).mean() / 127)


def test_a_recipe_is_only_its_stages():
    swapped = one_pair("block", settings={"solver": "rgt", "aligner": "shift"})
    assert swapped.score == one_pair("rgt", settings={"frontalise": False}).score


def test_no_built_in_stage_is_a_kind_of_another():
    kinds = {listing.kind for listings in CATALOGUE.values() for listing in listings.values()}
    assert not [kind for kind in kinds if kinds & set(kind.__mro__[1:])]


def test_a_key_reaches_every_stage_that_has_it_unless_it_names_one():
    settings = {"threshold": [1], "score.threshold": [0.5], "rgt.descriptor.cell": [4]}
    (config,) = expand_configs(["rgt"], None, settings)
    parts = config.method.spec.parts
    assert config.name == "rgt@descriptor.cell=4,score.threshold=0.5,threshold=1"
    assert [parts[stage].settings["threshold"] for stage in ("solver", "score")] == [1, 0.5]
    assert (config.settings["cell"], config.settings["score.threshold"]) == (4, 0.5)


def test_a_key_sweeps_only_the_stages_that_have_it(mine):
    settings = {"descriptor": ["sift", "mine:Gradients"], "bins": ["4", "8"]}
    assert [config.name for config in expand_configs(["none"], None, settings)] == [
        "none@descriptor=sift",
        "none@bins=4,descriptor=mine:Gradients",
        "none@bins=8,descriptor=mine:Gradients",
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"descriptor": "hog"}, "no descriptor 'hog'; there are sift, edges, grey, lbp, and"),
        ({"descriptor": "picture"}, "no descriptor 'picture'"),
        ({"descriptor": "mine:Median"}, "a `describe` method; .* --set score=mine:Median"),
        ({"descriptor": "lbp", "cell": 4}, "no setting 'cell' in rgt with descriptor=lbp"),
        ({"descripter": "lbp"}, "there is 'descriptor'"),
        ({"rows": 30, "frame.rows": 40}, "rows=30 of rgt cannot act beside frame.rows"),
        ({"solver.cell": 4}, "no setting 'solver.cell'"),
        ({"descriptor": "mine:Gradients", "descriptor.bins": "many"}, "bins='many'"),
        ({"descriptor": "lbp", "data_term": "edges"}, "cannot act with descriptor=lbp"),
        ({"aligner": "none", "frontalise": False}, "cannot act with aligner=none"),
        ({"detector": "mine:Brightest"}, "cannot act where every face has a box"),
        ({"descriptor": object()}, "give the class itself"),
        (
            {
                "descriptor": cell(
                    "class A:\n def __init__(s, window=1): 0\n def describe(s): 0", "A"
                ),
                "window": 3,
            },
            "ambiguous: say descriptor.window or score.window",
        ),
    ],
)
def test_a_choice_that_cannot_work_names_the_cause(mine, settings, message):
    with pytest.raises(dfm.InputError, match=message):
        one_pair("rgt", settings=settings)


@pytest.mark.slow
def test_the_documented_stages_run_together_and_are_named_again(mine, manifest, call, client):
    rows = rows_of(manifest)
    save_rows(rows[rows.yaw.isin(["0", "5"])].drop(columns=["x", "y", "w", "h"]), manifest)
    stages = {"detector": "Brightest", "aligner": "Centred", "descriptor": "Standardised"}
    stages |= {"solver": "BestShift", "score": "Median"}
    named = [word for stage, name in stages.items() for word in ("--set", f"{stage}=mine:{name}")]
    cluster = "--cluster", client.scheduler.address
    run = "run", manifest, "--out", "s", "--where", "subject=0001", "--set", "warp_range=4"
    assert call(*run, *named, *cluster)[0] == 0
    sys.modules.pop("mine")
    assert call("report", "s", "--html", "report.html")[0] == 0 and "mine" not in sys.modules
    status, _, errors = call("resume", "s", *named[:-2], *cluster)
    assert status == 2 and "name it again: --set score=mine:Median" in errors
    assert call("resume", "s", *named, *cluster)[0] == 0
    for other in ("descriptor=lbp", "descriptor=mine:Gradients", "score=mine:Centred"):
        status, _, errors = call(
            "match", "0001-0.png", "0001-1.png", "--model", "s", "--set", other
        )
        assert status == 2 and "fixes its stages" in errors

    ds = dfm.open("s").isel(config=0)
    assert ds.score.notnull().all() and ds.dfm.model()["descriptor_spread"] > 0
    template, target = (
        ds.dfm.prepared(**{a: 2})["descriptors"] / 127 for a in ("gallery", "probe")
    )
    dy, dx = ds.dfm.field(probe=2, gallery=2)[0, 0].values.astype(int)
    distances = np.abs(template - target[4 + dy :, 4 + dx :][:68, :60]).sum(axis=2)
    assert ds.raw_score[2, 2].values == pytest.approx(np.median(distances))
    assert ds.energy[2, 2].values == pytest.approx(distances.clip(0, 152 / 127).sum())
    edit(mine, "np.median", "np.mean")
    status, _, errors = call(*run, *named, *cluster)
    assert status == 2 and "results version" in errors


@pytest.mark.slow
def test_the_documented_descriptor_recognises_orl(mine, real_data, client, tmp_path):
    rows = rows_of(real_data / "orl/one-shot.csv")
    rows = rows[(rows.role == "gallery") | (rows.index % 7 == 0)]
    options = {"data": real_data / "orl", "client": client, "quiet": True, "fields": "none"}
    ds = dfm.run(
        save_rows(rows, tmp_path / "orl.csv"),
        "s",
        solver=["p2dw-fose", "rgt"],
        settings={"descriptor": "mine:Gradients"},
        **options,
    )
    assert (ds.dfm.rank1() >= 0.65).all()


NOTEBOOK = """
import sys
import numpy as np
import dfm

GAIN = {gain}

def slopes(crop):
    return np.stack(np.gradient(GAIN * crop), axis=-1)

class Slopes:
    def describe(self, crop):
        return slopes(crop)

class Mean:
    def prepare(self, photograph):
        return photograph.crop(4, 4)

settings = {{"descriptor": Slopes, "align": False, "side": "full"}}
ds = dfm.run(sys.argv[1], "s", solver=["none", Mean], settings=settings, quiet=True, {options})
print(*ds.config.values, int(ds.score.isnull().sum()))
"""


@pytest.mark.slow
def test_a_class_without_a_file_runs_on_a_cluster_and_resumes(heads, client, tmp_path):
    def kernel(gain, options):
        line = [sys.executable, "-c", NOTEBOOK.format(gain=gain, options=options), heads]
        done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
        return done.stdout + done.stderr

    cluster = f"cluster={client.scheduler.address!r}"
    names = "none@align=false,descriptor=Slopes,side=full Mean"
    assert kernel(1, f"where={{'yaw': 5}}, {cluster}") == f"{names} 196\n"
    assert "results version" in kernel(2, cluster)
    refusal = command("resume", tmp_path / "s").stderr
    assert 'in Python, settings={"descriptor": Slopes}' in refusal
    assert kernel(1, cluster) == f"{names} 0\n"
    assert dfm.open(tmp_path / "s").dfm.field(0, 20, 1).shape == (68, 60, 2)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[1, 2]", "[1, 3]"),
        ("np.ones(2)", "np.ones(3)"),
        ("n + 1", "n + 2"),
        ("k=1", "k=2"),
        ("int = 1", "int = 2"),
        ("return 5", "return 6"),
        ("{'a', 'b'}", "{'a', 'c'}"),
    ],
)
def test_a_cells_version_follows_all_that_its_class_uses(old, new):
    code = (
        "TABLE, WEIGHTS, UNUSED = [1, 2], np.ones(2), 0\n"
        "def helper(n, k=1): return [helper(n + 1) for _ in TABLE if k in {'a', 'b'}]\n"
        "class Base:\n @staticmethod\n def five(): return 5\n"
        "class A(Base):\n limit: int = 1\n def describe(self, crop): return helper(WEIGHTS)\n"
    )

    def version(text):
        return refer_to(cell(text, "A")).traits().version

    assert version(code) == version("\n# moved\n" + code.replace("), 0", "), 1"))
    assert version(code) != version(code.replace(old, new))


@pytest.mark.parametrize(
    ("stage", "method", "returned", "expected"),
    [
        ("detector", "find(self, rgb): return 1, 2, 3", r"the tuple \(1, 2, 3\)", "a box"),
        ("aligner", "align(self, face): return 0, 0, -5, 5", "the tuple .*-5", "above 0"),
        ("descriptor", "describe(self, crop): return crop[2:]", r".*\(38, 36\)", r"\(40, 36, ch"),
        ("descriptor", "describe(self, crop): return crop * np.nan", ".*NaN", "finite"),
        ("descriptor", "describe(self, crop): crop += 1", "None", "floats"),
        ("descriptor", "describe(self, crop): return 0 * crop", "the same values", "vary"),
        ("descriptor", "describe(s): 0\n def fit(self, crops): return 3", "the int 3", "a dict"),
        ("solver", "solve(self, a, b): return a", r".*\(24, 20, 30\)", r"\(24, 20, 2\)"),
        ("solver", "solve(self, a, b): return a[..., :2] * 0 + 9", "a displacement of 9", "-8..8"),
        ("score", "score(self, a, b, field): return 'good'", "the str 'good'", "one finite"),
    ],
)
def test_a_broken_contract_says_what_came_and_what_was_expected(stage, method, returned, expected):
    settings = SMALL | {"aligner": "none", stage: cell(f"class Mine:\n def {method}", "Mine")}
    message = f"your {stage} Mine returned {returned}.*; expected .*{expected}"
    with pytest.raises(dfm.InputError, match=message):
        dfm.match(image_of(1).colours, image_of(2).colours, "p2dw", settings=settings)


def test_a_broken_contract_stops_a_sweep_until_it_is_mended(heads, quick, tmp_path):
    code = "class Mine:\n def describe(self, crop): return crop[1:]"
    with pytest.raises(dfm.InputError, match=r"your descriptor Mine returned .*; expected"):
        quick(heads, tmp_path / "s", settings=QUICK | {"descriptor": cell(code, "Mine")})
    mended = cell(code.replace("[1:]", ""), "Mine")
    ds = quick(heads, tmp_path / "s", settings=QUICK | {"descriptor": mended})
    assert ds.score.notnull().all() and dfm.verify(tmp_path / "s") == []


def test_a_class_may_name_types_that_are_never_imported():
    kind = cell("class Mine:\n def __init__(self, bins: Count = 8): pass", "Mine")
    assert UserClass(CodeReference("Mine"), kind).arguments_type().bins == 8
    with pytest.raises(dfm.InputError, match="'Count' is not defined"):
        refer_to(kind)  # a cell's class must be pickled


def test_a_class_sees_its_notebooks_later_edits(heads, quick, tmp_path):
    namespace = {"__name__": "__main__", "np": np}
    exec("POWER = 1\nclass Mine:\n def describe(self, crop): return crop**POWER", namespace)
    settings, pair = (
        QUICK | {"descriptor": namespace["Mine"]},
        sorted(heads.parent.glob("0001*"))[:2],
    )

    def scores(out):
        swept = quick(heads, tmp_path / out, settings=settings).score.values.sum()
        return swept, dfm.match(*pair, "none", settings=settings).score

    before = scores("first")
    namespace["POWER"] = 3
    assert all(np.not_equal(before, scores("second")))
    with pytest.raises(dfm.InputError, match="results version"):
        scores("first")


def test_a_module_that_was_edited_after_its_import_is_refused(mine, heads, quick):
    settings = QUICK | {"descriptor": "mine:Gradients"}
    expand_configs(["none"], None, {"descriptor": ["mine:Gradients"]})
    edit(mine, "bins=8", "bins=12")
    with pytest.raises(dfm.DfmError, match="edited after it was imported: reload"):
        quick(heads, "s", settings=settings)


@pytest.mark.slow
def test_a_config_without_results_takes_an_edited_module(mine, heads, quick):
    settings = QUICK | {"descriptor": ["mine:Gradients", "mine:Standardised"]}
    edit(mine, "crop.std()", "crop.stdev()")
    with pytest.raises(dfm.DfmError, match="stdev"):
        quick(heads, "s", settings=settings)
    assert dfm.open("s").dfm.model(0) and dfm.status("s")["pairs_done"] == 0
    edit(mine, "crop.stdev()", "crop.std()")
    assert quick(heads, "s", settings=settings).score.notnull().all() and dfm.verify("s") == []


def test_a_fitted_state_comes_back_as_it_was_returned(heads, quick, tmp_path):
    code = """
STATE = {"mask": np.array([False, True]), "levels": np.uint8([[0, 9]]), "gain": 1.5, "count": 2}
class Mine:
    def fit(self, crops):
        return STATE
    def describe(self, crop):
        for name, value in STATE.items():
            np.testing.assert_array_equal(self.state[name], value, strict=True)
        return crop
"""
    ds = quick(heads, tmp_path / "s", settings=QUICK | {"descriptor": cell(code, "Mine")})
    assert ds.score.notnull().all()


def test_a_stage_that_fails_on_one_image_costs_that_image(manifest, quick, tmp_path):
    rows = rows_of(manifest)
    rows.loc[rows.path.isin(["0000-0.png", "0003-1.png"]), "h"] = "97"
    code = "class Picky:\n def align(self, face): return face.box[: 3 + (face.box[3] != 97)]"
    settings = SMALL | {"aligner": cell(code, "Picky")}
    ds = quick(save_rows(rows, manifest), tmp_path / "s", settings=settings)
    failures = ds.dfm.failures()
    assert failures.path.tolist() == ["0000-0.png", "0003-1.png"]
    assert failures.reason.str.match("your aligner Picky returned the tuple").all()
    assert ds.score.notnull().sum() == 20 * 6
